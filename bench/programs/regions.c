/* Prints the nanoseconds that one region takes, then those of two rdtsc, then the time at which it ends. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <x86intrin.h>

#include "taut.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static double two_rdtsc(void) {
    const long pairs = 2000000;
    double start = now();
    for (long i = 0; i < pairs; i++) __rdtsc(), __rdtsc();
    return (now() - start) / pairs;
}

int main(int count, char **arguments) {
    long regions = atol(arguments[1]);
    double before = two_rdtsc(), start = now();
    for (long i = 0; i < regions; i++) {
        taut_begin("solve");
        taut_end();
    }
    double each = (now() - start) / regions, after = two_rdtsc();
    printf("%f %f %f\n", each, (before + after) / 2, now() / 1e9);
}
