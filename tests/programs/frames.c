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

/* Keeps the caller's frames standing until the test has seen the mark, and so until their samples are unwound. */
APART void wait_for_test(void) { taut_progress("waiting"), getchar(); }

/* Deeper than the kernel will copy. */
APART void through_deep(int depth) {
    volatile char padding[1000];
    padding[0] = 0;
    depth ? through_deep(depth - 1) : (leaf(padding), leaf(padding), leaf(padding), wait_for_test());
}

/* One frame fills the copy, and the frames inside it are gone a moment later. */
APART void brief(int depth) { depth ? brief(depth - 1) : burn(0.1); }

APART void through_large(void) {
    volatile char padding[70000];
    padding[0] = 0;
    nap(200);
    for (double end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + 100; milliseconds(CLOCK_THREAD_CPUTIME_ID) < end;) brief(rand() % 8);
    wait_for_test();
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
    through_large();
    taut_end();
    through_deep(100);
}
