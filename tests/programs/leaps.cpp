// Every way to leave a function, and to pass it arguments. Each function named `t_*` counts its own calls, and
// the program prints those counts and its results.
#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <immintrin.h>
#include <map>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define APART extern "C" __attribute__((noinline))
#else
#define APART extern "C" __attribute__((noinline, noclone, no_icf))
#endif
#define COUNT static Counter counter{__func__}; counter.add()

static struct Counter *counters;
struct Counter {
    const char *name;
    Counter *next = nullptr;
    long calls = 0;
    __attribute__((always_inline, no_instrument_function)) void add() {
        if (__atomic_fetch_add(&calls, 1, __ATOMIC_RELAXED) == 0) next = __atomic_exchange_n(&counters, this, __ATOMIC_RELAXED);
    }
};

static volatile long one = 1, destroyed;

APART void t_cleanup() { COUNT; destroyed = destroyed + 1; }
struct Guard { ~Guard() { t_cleanup(); } };

APART long t_throw(long depth) {
    COUNT;
    Guard guard;
    if (depth == 0) throw std::runtime_error("thrown");
    return t_throw(depth - one) + 1;
}

APART void t_rethrow() {
    COUNT;
    try { t_throw(3); } catch (...) { t_cleanup(); throw; }
}

// It sleeps after the catch, which is no time of the calls that the exception left.
APART long t_catch(long microseconds) {
    COUNT;
    try { t_rethrow(); } catch (const std::exception &error) { usleep(microseconds); return strlen(error.what()); }
    return 0;
}

static sigjmp_buf landing;
APART long t_jump(long depth) {
    COUNT;
    if (depth == 0) siglongjmp(landing, 7);
    return t_jump(depth - one) + one;
}

APART long t_land(long microseconds) {
    COUNT;
    if (sigsetjmp(landing, 1) == 0) t_jump(4);
    usleep(microseconds);
    return 7;
}

static ucontext_t home, fibres[2];
static long fibre_sum;
APART void t_yield(int fibre) { COUNT; swapcontext(&fibres[fibre], &home); fibre_sum += fibre + one; }
APART void t_fibre(int fibre) { COUNT; for (int turn = 0; turn < 5; turn++) t_yield(fibre); }
APART void t_resume(int fibre) { COUNT; swapcontext(&home, &fibres[fibre]); fibre_sum *= 2 * one; }

APART long t_odd(long left, long sum);
APART long t_even(long left, long sum) { COUNT; return left == 0 ? sum : t_odd(left - 1, sum * 3 + 1); }
APART long t_odd(long left, long sum) { COUNT; return t_even(left - 1, sum ^ left); }

APART __attribute__((target("avx"))) __m256d t_wide(__m256d a, __m256d b) { COUNT; return _mm256_mul_pd(a, b); }
APART __attribute__((target("avx"))) double t_vectors(double seed) {
    COUNT;
    double parts[4];
    _mm256_storeu_pd(parts, t_wide(_mm256_set_pd(seed, 2, 3, 4), _mm256_set_pd(5, seed, 7, 8)));
    return parts[0] + parts[1] + parts[2] + parts[3];
}

APART long double t_long(long double a, __int128 b) { COUNT; return a * 1.5L + (long)(b >> 64); }
APART long t_many(long a, long b, long c, long d, long e, long f, long g, long h, double i) {
    COUNT;
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + i;
}

APART double t_variadic(int count, ...) {
    COUNT;
    va_list arguments;
    va_start(arguments, count);
    double sum = 0;
    while (count--) sum += va_arg(arguments, double);
    va_end(arguments);
    return sum;
}

APART void t_handler(int) { COUNT; t_cleanup(); }
APART void t_quit() {
    COUNT;
    // glibc unwinds for this with GCC's unwinder, which a program that has another cannot follow.
#ifndef NO_THREAD_EXIT
    pthread_exit(nullptr);
#endif
}

APART void *t_thread(void *) { COUNT; Guard guard; t_quit(); return nullptr; }
APART int t_fork() { COUNT; return fork() * one; }

// These need their true return address.
APART void *own_caller() { return __builtin_return_address(0); }
APART void *next_puts(void *handle) { return dlsym(handle, "puts"); }

int main(int argument_count, char **) {
    for (int round = 0; round < 20; round++) printf("%ld %ld\n", t_catch(round ? 0 : 200000), t_land(round ? 0 : 200000));
    static char stacks[2][1 << 16];
    for (int fibre = 0; fibre < 2; fibre++) {
        getcontext(&fibres[fibre]);
        fibres[fibre].uc_stack = {stacks[fibre], 0, sizeof stacks[fibre]}, fibres[fibre].uc_link = &home;
        makecontext(&fibres[fibre], (void (*)())t_fibre, 1, fibre);
    }
    for (int turn = 0; turn < 12; turn++) t_resume(turn % 2);
    printf("%ld %ld\n", fibre_sum, t_even(2000 * one, one));
    double sum = 0;
    // Enough for the careful path to come up in the middle of each.
    for (long i = 0; i < 30000; i++)
        sum += t_vectors(i) + t_long(i, (__int128)i << 64) + t_many(i, one, i, one, i, one, i, one, i) + t_variadic(3 * one, 1.0, 2.0, i * 0.5);
    signal(SIGUSR1, t_handler);
    raise(SIGUSR1);
    pthread_t thread;
    pthread_create(&thread, nullptr, t_thread, nullptr);
    pthread_join(thread, nullptr);
    int status, child = t_fork();
    if (child == 0) _exit(3);
    waitpid(child, &status, 0);
    Dl_info caller, program;
    dladdr(own_caller(), &caller), dladdr(&home, &program);
    printf("%.1f %ld %d %d %d\n", sum, destroyed, status, caller.dli_fbase == program.dli_fbase, next_puts(RTLD_NEXT) != nullptr);
    for (Counter *counter = counters; counter; counter = counter->next) printf("count %s %ld\n", counter->name, counter->calls);
}
