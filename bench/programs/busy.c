/* busy THREADS CALLS STEPS: each thread calls a function of so many steps. Prints the nanoseconds for each call. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long calls, steps;

__attribute__((noipa)) unsigned long leaf(unsigned long state) {
    for (long step = 0; step < steps; step++) state = state * state + 1;
    return state;
}

static void *work(void *unused) {
    unsigned long state = 3;
    for (long call = 0; call < calls; call++) state = leaf(state);
    return (void *)state;
}

int main(int count, char **arguments) {
    int thread_count = atoi(arguments[1]);
    pthread_t threads[thread_count];
    struct timespec start, end;
    calls = atol(arguments[2]), steps = atol(arguments[3]);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < thread_count; i++) pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; i < thread_count; i++) pthread_join(threads[i], 0);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%g\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / calls);
}
