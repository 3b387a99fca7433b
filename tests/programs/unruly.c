/* Programs that notice when a profiler touches their signals, timers, descriptors or threads. */
#include "work.h"

#include <dirent.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/time.h>

static void sleeps(void) {
    int epoll = epoll_create1(0);
    struct epoll_event event;
    for (int i = 0; i < 100; i++) {
        double before = milliseconds(CLOCK_MONOTONIC);
        burn(1);
        REQUIRE(poll(0, 0, 1) == 0);
        burn(1);
        REQUIRE(epoll_wait(epoll, &event, 1, 1) == 0);
        nap(1);
        REQUIRE(milliseconds(CLOCK_MONOTONIC) - before >= 5);
    }
}

static void big_fork(void) {
    const size_t bytes = 2500ul << 20;
    char *memory = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    /* Reading fills the page tables, which is what makes a fork slow, and takes no memory. */
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    memory[0] = 1;
    for (size_t at = 0; at < bytes; at += 4096) ((volatile char *)memory)[at];
    for (int i = 0; i < 3; i++) {
        if (fork() == 0) _exit(0);
        REQUIRE(wait(0) > 0);
    }
}

static volatile sig_atomic_t caught[NSIG];
static void count_signal(int signal) { caught[signal]++; }

static void own_signals(void) {
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, 0, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction inherited = {0};
        if (sigaction(number, 0, &inherited) == 0) printf("%d%d", inherited.sa_handler == SIG_IGN, sigismember(&blocked, number));
        signal(number, count_signal);
    }
    struct itimerval once = {.it_value.tv_usec = 20000};
    setitimer(ITIMER_PROF, &once, 0);
    setitimer(ITIMER_VIRTUAL, &once, 0);
    setitimer(ITIMER_REAL, &once, 0);
    while (!caught[SIGPROF] || !caught[SIGVTALRM] || !caught[SIGALRM]) burn(30);
    for (int number = 1; number < NSIG; number++) printf(" %d", caught[number]);
}

static void own_descriptors(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    printf("limit %ld, open:", (long)limit.rlim_cur);
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        if (fcntl(descriptor, F_GETFD) != -1) printf(" %d", descriptor);
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    errno = EDOM;
    taut_begin("after closing");
    taut_end();
    REQUIRE(errno == EDOM && dlerror() == 0);
    printf(", next %d\n", dup(0));
}

static void clean_up(void *text) { printf("%s", (char *)text); }

static void *cancelled(void *ready) {
    pthread_cleanup_push(clean_up, "cleaned up ");
    taut_begin("cancelled");
    pthread_barrier_wait(ready);
    for (;;) burn(5), pthread_testcancel();
    pthread_cleanup_pop(0);
}

static void own_threads(void) {
    pthread_barrier_t ready;
    pthread_barrier_init(&ready, 0, 2);
    for (int i = 0; i < 10; i++) {
        void *result;
        pthread_t thread = start(cancelled, &ready);
        pthread_barrier_wait(&ready);
        /* glibc does this with a signal to each thread. */
        REQUIRE(setuid(getuid()) == 0);
        pthread_cancel(thread);
        REQUIRE(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    }
}

/* Prints each signal that it gets, until SIGTERM. */
static void echo_signals(void) {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR1), sigaddset(&awaited, SIGINT), sigaddset(&awaited, SIGTERM), sigaddset(&awaited, SIGXCPU);
    sigprocmask(SIG_BLOCK, &awaited, 0);
    say("ready");
    for (int number; (number = sigwaitinfo(&awaited, 0)) != SIGTERM;) say(sigabbrev_np(number));
}

/* Fills Taut's shared memory with noise. */
static void scribble(void) {
    taut_begin("before");
    taut_end();
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    for (unsigned *from, *to; fgets(line, sizeof line, maps);)
        if (strstr(line, "memfd:taut") && strstr(line, " rw-s ") && sscanf(line, "%p-%p", &from, &to) == 2)
            while (from < to) *from++ = rand();
    burn(50);
    taut_begin("after");
    taut_end();
}

/* Tells a test where the shared memory is and what the clocks say, and waits for it to fill the rings. */
static void lend(void) {
    printf("%s %d %.0f %llu\n", getenv("TAUT_ARENA"), getpid(), milliseconds(CLOCK_MONOTONIC) * 1e6, __builtin_ia32_rdtsc());
    fflush(stdout);
    getchar();
}

int main(int count, char **arguments) {
    if (SCENARIO("sleeps")) sleeps(), big_fork();
    if (SCENARIO("signals")) own_signals();
    if (SCENARIO("small-stack")) sigaltstack(&(stack_t){.ss_sp = malloc(2048), .ss_size = 2048}, 0), burn(50);
    if (SCENARIO("descriptors")) own_descriptors();
    if (SCENARIO("threads")) own_threads();
    if (SCENARIO("preload")) printf("%d\n", dlsym(RTLD_DEFAULT, "preloaded") != 0);
    if (SCENARIO("echo")) echo_signals();
    if (SCENARIO("scribble")) scribble();
    if (SCENARIO("lend")) lend();
    return 3;
}
