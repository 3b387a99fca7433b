/* Work and waits of known length, for the test programs. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "taut.h"

/* Keeps a function in one piece, under its own name. */
#ifdef __clang__
#define APART __attribute__((noinline, disable_tail_calls))
#else
#define APART __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif
#define INLINED static inline __attribute__((always_inline))

#define REQUIRE(condition)                                                              \
    do {                                                                                \
        if (!(condition)) {                                                             \
            fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno);   \
            exit(99);                                                                   \
        }                                                                               \
    } while (0)

INLINED double milliseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Uses this much CPU time, however busy the machine is. */
INLINED void burn(double length) {
    unsigned long value = 1;
    double end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + length;
    while (milliseconds(CLOCK_THREAD_CPUTIME_ID) < end)
        for (int i = 0; i < 100000; i++) { value = value * 6364136223846793005ul + 1; __asm__ volatile("" : "+r"(value)); } /* HOT */
}

INLINED void nap(long length) {
    struct timespec time = {length / 1000, length % 1000 * 1000000};
    REQUIRE(nanosleep(&time, 0) == 0);
}

INLINED pthread_t start(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, 0, routine, argument) == 0);
    return thread;
}

INLINED void say(const char *line) {
    puts(line);
    fflush(stdout);
}

#define SCENARIO(name) (count > 1 && strcmp(arguments[1], name) == 0)
