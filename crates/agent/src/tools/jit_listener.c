/* The library that INTEL_JIT_PROFILER64 names. Its two functions have names too common to preload. */
__attribute__((weak)) void taut_generated_code(void *start, unsigned bytes, const char *name);

enum { SAMPLING_ON = 1, METHOD_LOAD_FINISHED = 13 };

/* The start of iJIT_Method_Load. */
struct method { unsigned id; const char *name; void *start; unsigned bytes; };

int Initialize(void) { return taut_generated_code ? SAMPLING_ON : 0; }

int NotifyEvent(int event, const struct method *method) {
    if (event == METHOD_LOAD_FINISHED && taut_generated_code) taut_generated_code(method->start, method->bytes, method->name);
    return 1;
}
