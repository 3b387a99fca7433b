/* Stacks that are hard to unwind. */
#include "work.h"

APART void in_handler(int signal) { burn(100); }
APART void through_signal(void) { signal(SIGUSR1, in_handler), raise(SIGUSR1); }

APART void through_vdso(void) {
    double end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + 100;
    while (milliseconds(CLOCK_THREAD_CPUTIME_ID) < end)
        for (int i = 0; i < 10000; i++) milliseconds(CLOCK_MONOTONIC);
}

static int compare(const void *a, const void *b) { return burn(100), 0; }
APART void through_libc(void) { qsort((int[]){1, 2}, 2, sizeof(int), compare); }

APART void leaf(volatile char *memory) { memory[0] = 1, burn(100); }

/* GCC finds this frame through a pointer that it keeps on the stack. */
APART void through_realigned(int size, long b, long c, long d, long e, long f, long on_stack) {
    _Alignas(64) char aligned[64];
    char sized[size];
    aligned[0] = on_stack;
    __asm__ volatile("" : : "r"(aligned) : "memory");
    leaf(sized);
}

/* Deeper than the kernel will copy. */
APART void through_deep(int depth) {
    volatile char padding[1000];
    padding[0] = 0;
    depth ? through_deep(depth - 1) : (leaf(padding), leaf(padding), leaf(padding));
}

APART void through_stripped(void) {
    ((void (*)(double))dlsym(dlopen("./plugin.so", RTLD_NOW), "preloaded"))(100);
}

int main(void) {
    taut_begin("shallow");
    through_signal();
    through_vdso();
    through_libc();
    through_realigned(100, 2, 3, 4, 5, 6, 7);
    through_stripped();
    taut_end();
    through_deep(100);
}
