/* Many threads and processes, started in every way. */
#include "work.h"

#include <spawn.h>

static pthread_barrier_t all_there;

static void *brief(void *name) {
    taut_begin(name);
    taut_end();
    return 0;
}

static void *together(void *unused) {
    brief("together");
    pthread_barrier_wait(&all_there);
    return unused;
}

APART void the_last(void) { burn(100); }

static void *last(void *unused) {
    the_last();
    return unused;
}

static void threads(int one_by_one, int at_once) {
    for (int i = 0; i < one_by_one; i++) pthread_join(start(brief, "brief"), 0);
    pthread_t *crowd = calloc(at_once, sizeof *crowd);
    pthread_barrier_init(&all_there, 0, at_once);
    for (int i = 0; i < at_once; i++) crowd[i] = start(together, 0);
    for (int i = 0; i < at_once; i++) pthread_join(crowd[i], 0);
    pthread_join(start(last, 0), 0);
}

static void spawn_all(char *self) {
    pid_t child;
    brief("parent");
    taut_begin("open in parent");
    if (fork() == 0) brief("fork"), taut_end(), _exit(0);
    if (vfork() == 0) execl(self, self, "worker", "vfork", NULL);
    REQUIRE(posix_spawn(&child, self, 0, 0, (char *[]){self, "worker", "posix_spawn", 0}, environ) == 0);
    while (wait(0) > 0) {}
    taut_end();
    execl(self, self, "worker", "exec", NULL);
}

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

APART void take_both(int first) {
    pthread_mutex_lock(&locks[first]);
    pthread_barrier_wait(&all_there);
    pthread_mutex_lock(&locks[!first]);
}

APART void *left_then_right(void *unused) { return take_both(0), unused; }
APART void right_then_left(void) { take_both(1); }

static void deadlock(void) {
    pthread_barrier_init(&all_there, 0, 2);
    start(left_then_right, 0);
    taut_begin("stuck");
    right_then_left();
}

/* Each library takes the addresses that the one before gave up. */
static void plugins(char **names) {
    for (; *names; names++) {
        char path[64];
        sprintf(path, "./%s.so", *names);
        void *library = dlopen(path, RTLD_NOW);
        ((void (*)(double))dlsym(library, *names))(150);
        dlclose(library);
    }
}

static void rounds(const char *name) {
    char path[64];
    sprintf(path, "./%s.so", name);
    burn(300);
    for (void (*late)(double) = dlsym(dlopen(path, RTLD_NOW), name);; taut_end()) taut_begin("round"), late(5);
}

int main(int count, char **arguments) {
    if (SCENARIO("threads")) threads(atoi(arguments[2]), atoi(arguments[3]));
    if (SCENARIO("spawn")) spawn_all(arguments[0]);
    if (SCENARIO("worker")) brief(arguments[2]);
    if (SCENARIO("last")) the_last();
    if (SCENARIO("deadlock")) deadlock();
    if (SCENARIO("rounds")) rounds(arguments[2]);
    if (SCENARIO("plugins")) plugins(arguments + 2);
}
