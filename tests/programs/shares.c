/* One thread computes, sleeps and calls the kernel for known times, then a second computes. */
#include "work.h"

APART void heavy(void) { burn(300); }
APART void light(void) { burn(100); }
APART void recurse(int depth) { depth ? recurse(depth - 1) : light(); }
APART void doze(void) { nap(400); }
APART void aside(void) { burn(200); }

APART void load(double length) {
    static char bytes[1 << 18];
    static int random;
    if (!random) random = open("/dev/urandom", O_RDONLY);
    double end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + length;
    while (milliseconds(CLOCK_THREAD_CPUTIME_ID) < end) REQUIRE(read(random, bytes, sizeof bytes) > 0);
}

APART void parse(void) { burn(2); }

APART void touch_pages(void) {
    const long pages = 20000;
    char *memory = mmap(0, pages << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages << 12, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) memory[page << 12] = 1;
}

/* A quarter of each millisecond, by the clock. */
APART void first_quarter(double until) { while (milliseconds(CLOCK_MONOTONIC) < until) {} }
APART void the_rest(double until) { while (milliseconds(CLOCK_MONOTONIC) < until) {} }

static void paced(void) {
    while (milliseconds(CLOCK_THREAD_CPUTIME_ID) < 1000) {
        double start = (long)milliseconds(CLOCK_MONOTONIC);
        first_quarter(start + 0.25);
        the_rest(start + 1);
    }
}

static void *second(void *unused) {
    pthread_setname_np(pthread_self(), "second");
    aside();
    return unused;
}

int main(int count, char **arguments) {
    if (SCENARIO("faults")) touch_pages(), light(), nap(300);
    if (SCENARIO("kernel")) load(200);
    while (SCENARIO("rounds")) load(8), parse(), taut_progress("rounds");
    if (SCENARIO("paced")) paced();
    if (SCENARIO("short")) heavy();
    if (count > 1) return 0;
    taut_begin("heavy");
    heavy();
    taut_end();
    recurse(5);
    doze();
    pthread_join(start(second, 0), 0);
}
