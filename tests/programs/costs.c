// Ways of spending CPU time that samples and switch records are apt to miscount. Each prints the true shares.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static _Atomic long heavy_ns, light_ns;
static long rounds;
static pthread_barrier_t start;

static long cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

#define WORK(name, factor)                                                                                             \
    __attribute__((noipa)) unsigned long name(long count) {                                                            \
        unsigned long x = 1;                                                                                           \
        for (long i = 0; i < count; i++) x = (x * factor + i) % 1000003;                                               \
        return x;                                                                                                      \
    }
WORK(heavy, 31)
WORK(light, 37)

static void timed(unsigned long (*work)(long), long count, _Atomic long *sum) {
    long before = cpu_ns();
    work(count);
    *sum += cpu_ns() - before;
}

static void *both(void *unused) {
    timed(heavy, 3 * rounds, &heavy_ns);
    timed(light, rounds, &light_ns);
    return unused;
}

static void *together(void *unused) {
    pthread_barrier_wait(&start);
    return both(unused);
}

// The same work in 16 pieces of random kinds, so that no kind is tied to a moment of the thread's life.
static void *mixed_together(void *unused) {
    unsigned seed = gettid();
    pthread_barrier_wait(&start);
    for (int i = 0; i < 16; i++) {
        if (rand_r(&seed) % 4) timed(heavy, rounds / 4, &heavy_ns);
        else timed(light, rounds / 4, &light_ns);
    }
    return unused;
}

__attribute__((noipa)) void *naps_then_work(void *unused) {
    for (int i = 0; i < 100; i++) usleep(100);
    heavy(rounds);
    return unused;
}

static void all_at_once(int count, void *(*body)(void *)) {
    pthread_t threads[count];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 18);
    pthread_barrier_init(&start, 0, count);
    for (int i = 0; i < count; i++) pthread_create(threads + i, &attributes, body, 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
}

static void storm(int turns) {
    int there[2], back[2];
    char byte = 0;
    if (pipe(there) || pipe(back)) exit(1);
    int is_child = !fork();
    for (int i = 0; i < turns; i++) {
        if (is_child ? read(there[0], &byte, 1) + write(back[1], &byte, 1) < 2
                     : write(there[1], &byte, 1) + read(back[0], &byte, 1) < 2)
            exit(1);
    }
    if (is_child) _exit(0);
    wait(0);
}

int main(int argc, char **argv) {
    // How many rounds take a millisecond.
    timed(heavy, 1000000, &heavy_ns);
    long per_ms = 1000000000000 / heavy_ns, count = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(argv[1], "crowd")) {
        rounds = 2 * per_ms;
        all_at_once(count, mixed_together);
    } else if (!strcmp(argv[1], "phases")) {
        rounds = 2 * per_ms;
        all_at_once(count, together);
    } else if (!strcmp(argv[1], "short")) {
        rounds = per_ms / 8;
        for (int i = 0; i < count; i++) {
            all_at_once(1, both);
            timed(light, rounds, &light_ns);
        }
    } else if (!strcmp(argv[1], "naps")) {
        rounds = 100 * per_ms;
        all_at_once(count, naps_then_work);
    } else if (!strcmp(argv[1], "storm")) {
        storm(count);
    } else if (!strcmp(argv[1], "spin")) {
        // It works until told to stop, and says when it has had each second of CPU time.
        for (long second = 0; second < count; second++) {
            puts("working");
            fflush(stdout);
            while (cpu_ns() < (second + 1) * 1000000000) timed(heavy, per_ms, &heavy_ns);
        }
    }
    printf("%.4f %.4f\n", heavy_ns / 1e9, light_ns / 1e9);
}
