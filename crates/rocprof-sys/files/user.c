/* The library behind user.h, under the names of ROCm Systems Profiler and of Omnitrace. It calls Taut's agent. */
#include "user.h"

#define AGENT __attribute__((weak)) void
AGENT taut_begin_named(const char *), taut_end_named(const char *), taut_trace_functions(int, int);
AGENT taut_progress(const char *), taut_warn(const char *);
AGENT taut_latency_begin(const char *), taut_latency_end(const char *);

#define WARN_ONCE(text)                                                      \
    do {                                                                     \
        static int has_warned;                                               \
        if (!__atomic_exchange_n(&has_warned, 1, __ATOMIC_RELAXED)) taut_warn(text); \
    } while (0)

/* These switch the tracing of functions, and leave regions and samples as they are. */
static int trace(int is_on, int also_in_later_threads) {
    if (taut_trace_functions) taut_trace_functions(is_on, also_in_later_threads);
    return !taut_trace_functions;
}

static int start(void) { return trace(1, 1); }
static int stop(void) { return trace(0, 1); }
static int start_thread(void) { return trace(1, 0); }
static int stop_thread(void) { return trace(0, 0); }

/* In a causal run, a region is also a request whose latency is measured. */
static int push(const char *name) {
    if (taut_latency_begin) taut_latency_begin(name);
    if (taut_begin_named) taut_begin_named(name);
    return !taut_begin_named;
}

static int pop(const char *name) {
    if (taut_end_named) taut_end_named(name);
    if (taut_latency_end) taut_latency_end(name);
    return !taut_end_named;
}

static int progress(const char *name) {
    if (taut_progress) taut_progress(name);
    return !taut_progress;
}

#define ANNOTATED(plain)                                                                           \
    static int annotated_##plain(const char *name, rocprofsys_annotation_t *annotations, size_t count) { \
        if (taut_warn && annotations && count) WARN_ONCE("the annotations of regions are not recorded"); \
        return plain(name);                                                                        \
    }
ANNOTATED(push) ANNOTATED(pop) ANNOTATED(progress)

static rocprofsys_user_callbacks_t callbacks = {
    start, stop, start_thread, stop_thread, push, pop, progress, annotated_push, annotated_pop, annotated_progress,
};

#define ALSO_FOR_OMNITRACE(name) \
    extern __typeof__(rocprofsys_user_##name) omnitrace_user_##name __attribute__((alias("rocprofsys_user_" #name)));

#define FORWARD(name, parameters, arguments)                                          \
    int rocprofsys_user_##name parameters {                                           \
        return callbacks.name ? callbacks.name arguments : ROCPROFSYS_USER_ERROR_NO_BINDING; \
    }                                                                                 \
    ALSO_FOR_OMNITRACE(name)

#define PLAIN(X, name) X(name, (void), ())
#define NAMED(X, name) X(name, (const char *label), (label))
#define WITH_ANNOTATIONS(X, name) X(name, (const char *label, rocprofsys_annotation_t *list, size_t count), (label, list, count))
#define CALLBACKS(X)                                                                                   \
    PLAIN(X, start_trace) PLAIN(X, stop_trace) PLAIN(X, start_thread_trace) PLAIN(X, stop_thread_trace) \
    NAMED(X, push_region) NAMED(X, pop_region) NAMED(X, progress) WITH_ANNOTATIONS(X, push_annotated_region) \
    WITH_ANNOTATIONS(X, pop_annotated_region) WITH_ANNOTATIONS(X, annotated_progress)

CALLBACKS(FORWARD)

int rocprofsys_user_get_callbacks(rocprofsys_user_callbacks_t *present) {
#define COPY(name, ...) present->name = callbacks.name;
    if (!present) return ROCPROFSYS_USER_ERROR_BAD_VALUE;
    CALLBACKS(COPY)
    return ROCPROFSYS_USER_SUCCESS;
}

int rocprofsys_user_configure(rocprofsys_user_configure_mode_t mode, rocprofsys_user_callbacks_t given,
                              rocprofsys_user_callbacks_t *before) {
#define MERGE(name, ...)                                                                     \
    if (mode == ROCPROFSYS_USER_INTERSECT_CONFIG) callbacks.name = callbacks.name == given.name ? given.name : 0; \
    else if (mode == ROCPROFSYS_USER_REPLACE_CONFIG || given.name) callbacks.name = given.name;
    if ((unsigned)mode >= ROCPROFSYS_USER_CONFIGURE_MODE_LAST) return ROCPROFSYS_USER_ERROR_INVALID_CATEGORY;
    rocprofsys_user_get_callbacks(before);
    CALLBACKS(MERGE)
    return ROCPROFSYS_USER_SUCCESS;
}

const char *rocprofsys_user_error_string(int error) {
    static const char *const texts[] = {"success", "no profiler is attached", "bad value", "invalid category", "internal error"};
    return (unsigned)error < ROCPROFSYS_USER_ERROR_LAST ? texts[error] : "unknown error";
}

ALSO_FOR_OMNITRACE(get_callbacks) ALSO_FOR_OMNITRACE(configure) ALSO_FOR_OMNITRACE(error_string)

/* These return -1 where there is no profiler. */
int rocprofsys_causal_begin(const char *name) { return -push(name); }
int rocprofsys_causal_end(const char *name) { return -pop(name); }
int rocprofsys_causal_progress(const char *name) { return -progress(name); }
int rocprofsys_causal_annotated_progress(const char *name, rocprofsys_annotation_t *annotations, size_t count) {
    return -annotated_progress(name, annotations, count);
}
