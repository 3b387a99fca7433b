/* Threads and processes that depend on each other in different ways. */
#include "shape.h"

#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static const char *shape;
#define IS(name) (strcmp(shape, name) == 0)

static pthread_barrier_t barrier;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t semaphores[2];
static int flags[2], pipes[2][2];

/* Lets one side go on, by the means that the shape names. */
static void post(int side) {
    if (IS("pipe") || IS("socket")) {
        if (write(pipes[side][1], "", 1) != 1) exit(0);
    } else if (IS("condition")) {
        pthread_mutex_lock(&mutex);
        flags[side] = 1;
        pthread_cond_broadcast(&condition);
        pthread_mutex_unlock(&mutex);
    } else if (IS("futex") || IS("spin")) {
        __atomic_store_n(&flags[side], 1, __ATOMIC_RELEASE);
        syscall(SYS_futex, &flags[side], FUTEX_WAKE_PRIVATE, 1);
    } else {
        sem_post(&semaphores[side]);
    }
}

static void await(int side) {
    char byte;
    if (IS("pipe") || IS("socket")) {
        if (read(pipes[side][0], &byte, 1) != 1) exit(0);
    } else if (IS("condition")) {
        pthread_mutex_lock(&mutex);
        while (!flags[side]) pthread_cond_wait(&condition, &mutex);
        flags[side] = 0;
        pthread_mutex_unlock(&mutex);
    } else if (IS("futex") || IS("spin")) {
        while (!__atomic_exchange_n(&flags[side], 0, __ATOMIC_ACQUIRE))
            if (IS("futex")) syscall(SYS_futex, &flags[side], FUTEX_WAIT_PRIVATE, 0, 0);
    } else {
        sem_wait(&semaphores[side]);
    }
}

APART static void critical_caller(void) { target(10); }
APART static void idle_caller(void) { other(4); }

static void locked_round(void) {
    other(3);
    pthread_mutex_lock(&mutex);
    target(6);
    visit();
    pthread_mutex_unlock(&mutex);
}

static void serve_request(void) {
    double start = now();
#ifdef WITH_COZ
    COZ_BEGIN("visit");
#else
    taut_latency_begin("visit");
#endif
    other(2);
    post(1);
    await(0);
#ifdef WITH_COZ
    COZ_END("visit");
#else
    taut_latency_end("visit");
#endif
    count(now() - start);
    usleep(3000);
}

static void *second_side(void *unused) {
    for (;;) {
        if (IS("barrier")) other(7), pthread_barrier_wait(&barrier);
        else if (IS("helper")) idle_caller(), pthread_barrier_wait(&barrier);
        else if (IS("lock")) locked_round();
        else if (IS("pipeline")) await(1), target(10), post(0);
        else if (IS("sleep")) target(10);
        else await(1), target(6), post(0);
    }
}

int main(int argument_count, char **arguments) {
    pthread_t thread;
    shape = arguments[1];
    read_arguments(arguments);
    pthread_barrier_init(&barrier, 0, 2);
    for (int side = 0; side < 2; side++) {
        sem_init(&semaphores[side], 0, IS("pipeline") && side == 1 ? 4 : 0);
        if (IS("socket") ? socketpair(AF_UNIX, SOCK_STREAM, 0, pipes[side]) : pipe(pipes[side])) return 1;
    }
    if (!IS("pipe")) pthread_create(&thread, 0, second_side, 0);
    else if (fork() == 0) close(pipes[1][1]), second_side(0);
    for (;;) {
        if (IS("barrier")) target(10), pthread_barrier_wait(&barrier), visit();
        else if (IS("helper")) critical_caller(), pthread_barrier_wait(&barrier), visit();
        else if (IS("lock")) locked_round();
        /* Four items can be on their way. */
        else if (IS("pipeline")) await(0), other(7), post(1), visit();
        else if (IS("sleep")) usleep(6000), other(2), visit();
        else if (IS("latency")) serve_request();
        /* The two sides take turns. */
        else other(4), post(1), await(0), visit();
    }
}
