/* A program of which only a part is to be recorded. */
#include "work.h"

#include <poll.h>
#include <sys/prctl.h>

APART void hidden(void) { taut_begin("hidden"), burn(100), taut_end(); }
APART void shown(void) { taut_begin("shown"), burn(100), taut_end(); }
APART void *helper(void *unused) { return taut_begin("helper"), burn(50), taut_end(), unused; }
APART void *sleeper(void *unused) { return pause(), unused; }

static int has_line(void) { return poll(&(struct pollfd){0, POLLIN}, 1, 0) > 0; }

APART void tick(void) { burn(5); }

static void *tick_until_line(void *unused) {
    char name[32];
    for (int number = 0; !has_line(); number++) sprintf(name, "tick %d", number), taut_begin(name), tick(), taut_end();
    return unused;
}

static void *churn(void *unused) {
    for (;;) pthread_join(start(helper, 0), 0);
    return unused;
}

int main(int count, char **arguments) {
    int (*roctx_pause)(long) = dlsym(RTLD_DEFAULT, "roctxProfilerPause");
    int (*roctx_resume)(long) = dlsym(RTLD_DEFAULT, "roctxProfilerResume");
    long (*range_start)(const char *) = dlsym(RTLD_DEFAULT, "roctxRangeStartA");
    if (SCENARIO("pauses")) {
        hidden(), taut_resume(), shown(), taut_pause(), hidden();
        roctx_resume(0), shown(), roctx_pause(0), hidden();
    }
    if (SCENARIO("pool")) {
        int orders[2], answers[2];
        char byte = pipe(orders) | pipe(answers);
        if (fork() == 0) {
            for (int task = 0; read(orders[0], &byte, 1) && task < 3; task++) (task == 1 ? shown : hidden)(), write(answers[1], "", 1);
            _exit(0);
        }
        for (int task = 0; task < 4; task++) {
            if (task == 1) taut_resume();
            if (task == 2) taut_pause();
            if (write(orders[1], "", 1) && task < 3) read(answers[0], &byte, 1);
        }
        wait(0);
    }
    if (SCENARIO("regions")) {
        for (int round = 0; round < 2; round++) {
            hidden();
            taut_begin("chosen"), taut_begin("chosen"), taut_end(), shown(), pthread_join(start(helper, 0), 0), taut_end();
        }
        long range = range_start("range");
        shown();
        pthread_join(start(dlsym(RTLD_DEFAULT, "roctxRangeStop"), (void *)range), 0);
        if (fork() == 0) taut_begin("chosen"), shown(), _exit(0);
        wait(0), nap(300), hidden();
    }
    if (SCENARIO("undumpable")) prctl(PR_SET_DUMPABLE, 0), say("ready"), pause();
    if (SCENARIO("ticks")) tick_until_line(0);
    if (SCENARIO("flight")) {
        pthread_join(start(helper, 0), 0), start(sleeper, 0);
        for (int i = 0; i < 3000000; i++) taut_begin("old"), taut_end();
        taut_begin("lasting"), tick_until_line(0), taut_end();
    }
    if (SCENARIO("tree")) {
        /* Where Yama is on, only ancestors may read a process's memory. */
        int is_child = fork() == 0;
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        if (is_child) churn(0);
        start(sleeper, 0), say("ready");
        pthread_join(start(tick_until_line, 0), 0);
        shown(), say("done");
    }
    return 3;
}
