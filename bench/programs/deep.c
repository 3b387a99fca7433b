/* Two busy threads, 32 frames deep, on chains of dependent multiplications. Prints its own wall time. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "taut.h"

static long steps;

__attribute__((noipa)) static unsigned long descend(int depth) {
    volatile unsigned long kept = depth;
    if (depth > 0) return descend(depth - 1) + kept;
    unsigned long value = 3;
    for (long done = 0; done < steps; done += 5000000) {
        for (long step = 0; step < 5000000; step++) value = value * value + 1;
        taut_progress("steps");
    }
    return value;
}

__attribute__((noipa)) static void *work(void *unused) { return (void *)(descend(31) + 1); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    steps = atol(arguments[1]);
    double start = now();
    pthread_t other;
    pthread_create(&other, 0, work, 0);
    work(0);
    pthread_join(other, 0);
    printf("%f\n", now() - start);
}
