/* Calls one small function as often as it is told, and prints the nanoseconds for each call. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long total;

/* With a frame, since uftrace patches no function without a usual prologue. */
__attribute__((noipa, optimize("no-omit-frame-pointer"))) void leaf(long number) {
    volatile long kept[4];
    kept[number & 3] = number;
    total += kept[number & 3];
    __asm__ volatile("" : : : "rbx", "r12", "r13");
}

int main(int argument_count, char **arguments) {
    struct timespec start, end;
    long count = atol(arguments[1]);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long number = 0; number < count; number++) leaf(number);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%g\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count);
}
