/* Threads that do little but take one lock, and prints the seconds that they took: `locks THREADS`. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned long shared;

static void *take(void *rounds) {
    unsigned long own = 1;
    for (long round = 0; round < (long)rounds; round++) {
        for (int i = 0; i < 60; i++) own = own * 6364136223846793005ul + (own >> 33);
        pthread_mutex_lock(&mutex);
        shared += own;
        pthread_mutex_unlock(&mutex);
    }
    return 0;
}

int main(int count, char **arguments) {
    struct timespec start, end;
    long threads = count > 1 ? atol(arguments[1]) : 1;
    pthread_t all[threads];
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < threads; i++) pthread_create(all + i, 0, take, (void *)(4000000 / threads));
    for (int i = 0; i < threads; i++) pthread_join(all[i], 0);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%g\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
}
