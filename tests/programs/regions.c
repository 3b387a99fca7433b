/* Regions in known numbers, and the ways in which a program can end inside one. */
#include "work.h"

static long flood_count;

static void *flood(void *unused) {
    for (long i = 0; i < flood_count; i++) {
        taut_begin("tick");
        taut_end();
    }
    return unused;
}

static void nest(void) {
    char name[32];
    for (int step = 0; step < 20; step++) {
        taut_begin("step");
        /* The same buffer holds another name each time. */
        sprintf(name, "part %d", step % 2);
        taut_begin(name);
        strcpy(name, "overwritten");
        nap(5);
        taut_begin("step");
        taut_end();
        taut_end();
        taut_end();
        taut_progress("steps");
    }
    taut_end();
}

static void strange_names(void) {
    static char templates[100001];
    for (int i = 0; i < 100000; i++) templates[i] = i < 50000 ? "a<"[i % 2] : '>';
    const char *names[] = {"line\nbreak\r\x1b[31m\a", "<b>&\"';,\t|", "bad \xff\xfe utf", "=1+1", "", templates};
    pthread_setname_np(pthread_self(), "\x1b[2J;\xff");
    for (int i = 0; i < 6; i++) {
        taut_begin(names[i]);
        taut_end();
    }
}

/* Its symbol is renamed to something hostile after the build. */
APART void renamed(void) { burn(100); }

static void roctx(void) {
    int (*push)(const char *) = dlsym(RTLD_DEFAULT, "roctxRangePushA"), (*pop)(void) = dlsym(RTLD_DEFAULT, "roctxRangePop");
    unsigned long (*range_start)(const char *) = dlsym(RTLD_DEFAULT, "roctxRangeStartA");
    void (*mark)(const char *) = dlsym(RTLD_DEFAULT, "roctxMarkA");
    REQUIRE(push("outer") == 0 && push("inner") == 1 && pop() == 1 && pop() == 0 && pop() < 0);
    pthread_join(start(dlsym(RTLD_DEFAULT, "roctxRangeStop"), (void *)range_start("handed over")), 0);
    mark("here");
}

static void ranges(void) {
    unsigned long (*range_start)(const char *) = dlsym(RTLD_DEFAULT, "roctxRangeStartA");
    void (*range_stop)(unsigned long) = dlsym(RTLD_DEFAULT, "roctxRangeStop");
    for (long i = 0; i < flood_count; i++) range_stop(range_start("tick"));
}

/* The mark takes one word, so the ring fills with an odd number left as well as an even one. */
static void towers(void) {
    for (long i = 0; i < flood_count; i++) {
        for (int depth = 0; depth < 9; depth++) taut_begin("tick");
        for (int depth = 0; depth < 9; depth++) taut_end();
        taut_progress("towers");
    }
}

/* Each library's region ends inside the other's, for ever. */
static void leapfrog(void) {
    int (*push)(const char *) = dlsym(RTLD_DEFAULT, "roctxRangePushA"), (*pop)(void) = dlsym(RTLD_DEFAULT, "roctxRangePop");
    taut_begin("tick");
    for (long i = 0; i < flood_count; i++) push("tock"), taut_end(), taut_begin("tick"), pop();
}

int main(int count, char **arguments) {
    if (SCENARIO("nest")) nest();
    if (SCENARIO("names")) strange_names(), renamed();
    if (SCENARIO("roctx")) roctx();
    if (count < 3) return 0;
    flood_count = atol(arguments[2]);
    if (SCENARIO("flood")) return flood(0), say("done"), 0;
    if (SCENARIO("ranges")) return ranges(), 0;
    if (SCENARIO("towers")) return towers(), 0;
    if (SCENARIO("leapfrog")) return leapfrog(), 0;
    taut_begin("open");
    flood(0);
    if (SCENARIO("kill")) raise(SIGKILL);
    if (SCENARIO("segv")) *(volatile int *)8 = 0;
    if (SCENARIO("abort")) abort();
    if (SCENARIO("_exit")) _exit(7);
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
    flood(0);
    say("done");
}
