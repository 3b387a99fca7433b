/* OpenMP whose true answers are known, on two threads. As a library, `count_threads` shows a mix-up of runtimes. */
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

/* Thread 1 waits 0.2 s at the end, five times. */
KEEP void unbalanced(void) {
#pragma omp parallel for schedule(static) num_threads(2)
    for (int i = 0; i < 2; i++) usleep(i == 0 ? 50000 : 10000);
}

/* Thread 0 waits 0.2 s inside. */
KEEP void with_barrier(void) {
#pragma omp parallel num_threads(2)
    {
        if (omp_get_thread_num() == 1) usleep(200000);
#pragma omp barrier
        usleep(1000);
    }
}

/* Eight tasks of 25 ms, which run in the last barrier. */
KEEP void with_tasks(void) {
#pragma omp parallel num_threads(2)
#pragma omp master
    for (int i = 0; i < 8; i++) {
#pragma omp task
        usleep(25000);
    }
}

KEEP long sums(void) {
    long sum = 0;
#pragma omp parallel for schedule(dynamic, 7) reduction(+ : sum) num_threads(2)
    for (long i = 0; i < 1000; i++) sum += i;
#pragma omp parallel reduction(task, + : sum) num_threads(2)
    {
#pragma omp task in_reduction(+ : sum)
        sum += 1;
#pragma omp parallel num_threads(1)
        {
#pragma omp taskwait
        }
    }
    return sum;
}

int count_threads(void) {
    int seen = 0;
#pragma omp parallel reduction(| : seen) num_threads(2)
    seen |= 1 << omp_get_thread_num();
    return __builtin_popcount(seen);
}

int main(void) {
    for (int round = 0; round < 5; round++) unbalanced();
    /* A worker stays in its barrier meanwhile, which is no wait for a partner. */
    usleep(500000);
    with_barrier();
    with_tasks();
    printf("%ld\n", sums());
}
