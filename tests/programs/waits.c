/* Threads and processes whose critical path is known. Sleeps stand for work, since a busy machine stretches them least. */
#include "work.h"

#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define ROUNDS for (int round = 0; round < 4; round++)

static pthread_barrier_t barrier;
static sem_t request, reply;
static int requests[2], replies[2];
static volatile int is_over;

static void spend(const char *name, long length) {
    taut_begin(name);
    nap(length);
    taut_end();
}

static void *meet(void *unused) {
    ROUNDS spend("short", round % 2 ? 70 : 20), pthread_barrier_wait(&barrier);
    return unused;
}

static void *serve(void *unused) {
    ROUNDS sem_wait(&request), spend("long", 50), sem_post(&reply);
    return unused;
}

static void *end_early(void *unused) { return spend("short", 90), unused; }

static void *watch(void *unused) {
    while (!is_over) nap(10);
    return unused;
}

static void *serve_events(void *unused) {
    REQUIRE(poll(&(struct pollfd){requests[0], POLLIN}, 1, -1) == 1);
    is_over = 1;
    return unused;
}

static void *run_loop(void *loop) {
    ROUNDS {
        REQUIRE(epoll_wait(*(int *)loop, &(struct epoll_event){0}, 1, -1) == 1);
        spend("short", 20), sem_post(&reply);
    }
    return loop;
}

static void *delegate(void *thread) { return *(pthread_t *)thread = start(end_early, 0), thread; }

static void *read_socket(void *unused) {
    char byte;
    ROUNDS {
        REQUIRE(read(requests[1], &byte, 1) == 1);
        spend("short", 20);
    }
    return unused;
}

static void *answer_early(void *unused) {
    char byte;
    ROUNDS {
        REQUIRE(read(requests[0], &byte, 1) == 1);
        spend("short", 40);
        REQUIRE(write(replies[1], "", 1) == 1);
    }
    return unused;
}

static void *take_tasks(void *unused) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static int next;
    for (;;) {
        pthread_mutex_lock(&mutex);
        int task = next++;
        pthread_mutex_unlock(&mutex);
        if (task > 15) return unused;
        // A loop of sleeps around a lock would be a thread that polls.
        taut_begin(task ? "short" : "long"), burn(task ? 20 : 300), taut_end();
    }
}

static void *beat(void *unused) {
    for (;;) {
        nap(7);
        REQUIRE(write(requests[1], "b", 1) == 1);
    }
    return unused;
}

static void *serve_both(void *unused) {
    for (char kind; read(requests[0], &kind, 1) == 1;)
        if (kind == 'r') sem_post(&reply);
    return unused;
}

static void *compute_alone(void *unused) { return burn(100), unused; }

APART void compute(void) { burn(120); }
APART void *compute_less(void *unused) { burn(1); return nap(60), unused; }

int main(int count, char **arguments) {
    char byte;
    pthread_t thread;
    if (SCENARIO("barrier")) {
        pthread_barrier_init(&barrier, 0, 2);
        thread = start(meet, 0);
        ROUNDS spend("long", 80), pthread_barrier_wait(&barrier);
        pthread_join(thread, 0);
    }
    if (SCENARIO("semaphore")) {
        sem_init(&request, 0, 0), sem_init(&reply, 0, 0);
        thread = start(serve, 0);
        ROUNDS sem_post(&request), spend("short", 20), sem_wait(&reply), spend("serial", 25);
        pthread_join(thread, 0);
    }
    if (SCENARIO("pipe")) {
        REQUIRE(pipe(requests) == 0 && pipe(replies) == 0);
        if (fork() == 0) {
            ROUNDS {
                REQUIRE(read(requests[0], &byte, 1) == 1);
                spend("long", 50);
                REQUIRE(write(replies[1], "", 1) == 1);
            }
            return 0;
        }
        ROUNDS {
            REQUIRE(write(requests[1], "", 1) == 1);
            spend("short", 20);
            REQUIRE(read(replies[0], &byte, 1) == 1);
            spend("serial", 25);
        }
        wait(0);
    }
    if (SCENARIO("join")) thread = start(end_early, 0), spend("long", 200), pthread_join(thread, 0), spend("serial", 100);
    if (SCENARIO("delegated")) pthread_join(start(delegate, &thread), 0), pthread_join(thread, 0), spend("serial", 100);
    if (SCENARIO("children")) {
        if (fork() == 0) return spend("short", 90), 0;
        if (fork() == 0) return spend("long", 200), 0;
        while (wait(0) > 0) {}
        spend("serial", 100);
    }
    if (SCENARIO("polled")) {
        if (fork() == 0) return spend("long", 300), 0;
        while (waitpid(-1, 0, WNOHANG) == 0) nap(10);
    }
    if (SCENARIO("watched")) thread = start(watch, 0), spend("long", 300), is_over = 1, pthread_join(thread, 0);
    if (SCENARIO("stopped")) {
        REQUIRE(pipe(requests) == 0);
        thread = start(serve_events, 0);
        spend("long", 320);
        REQUIRE(write(requests[1], "", 1) == 1);
        while (!is_over) {}
        burn(1), pthread_join(thread, 0), nap(10);
    }
    if (SCENARIO("rearmed")) {
        int loop = epoll_create1(0), event = eventfd(0, 0);
        REQUIRE(eventfd_write(event, 1) == 0 && epoll_ctl(loop, EPOLL_CTL_ADD, event, &(struct epoll_event){0}) == 0);
        sem_init(&reply, 0, 0), thread = start(run_loop, &loop);
        ROUNDS {
            spend("long", 60);
            REQUIRE(epoll_ctl(loop, EPOLL_CTL_MOD, event, &(struct epoll_event){EPOLLIN | EPOLLET}) == 0);
            burn(2), sem_wait(&reply);
        }
        pthread_join(thread, 0);
    }
    if (SCENARIO("socket")) {
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, requests) == 0);
        thread = start(read_socket, 0);
        ROUNDS {
            spend("long", 60);
            REQUIRE(write(requests[0], "", 1) == 1);
            spend("serial", 5);
        }
        pthread_join(thread, 0);
    }
    if (SCENARIO("filled")) {
        REQUIRE(pipe(requests) == 0 && pipe(replies) == 0);
        thread = start(answer_early, 0);
        ROUNDS {
            REQUIRE(write(requests[1], "", 1) == 1);
            spend("long", 60);
            REQUIRE(read(replies[0], &byte, 1) == 1);
        }
        pthread_join(thread, 0);
    }
    if (SCENARIO("heartbeat")) {
        REQUIRE(pipe(requests) == 0);
        sem_init(&reply, 0, 0), start(serve_both, 0), start(beat, 0);
        ROUNDS {
            taut_begin("long"), burn(80), taut_end();
            REQUIRE(write(requests[1], "r", 1) == 1);
            sem_wait(&reply);
        }
    }
    if (SCENARIO("pool")) {
        pthread_t other = start(take_tasks, 0);
        pthread_join(start(take_tasks, 0), 0), pthread_join(other, 0);
    }
    if (SCENARIO("crowd")) {
        pthread_t threads[4];
        ROUNDS threads[round] = start(compute_alone, 0);
        ROUNDS pthread_join(threads[round], 0);
    }
    if (SCENARIO("sampled")) thread = start(compute_less, 0), compute(), pthread_join(thread, 0);
#ifdef _OPENMP
    if (SCENARIO("openmp")) ROUNDS {
#pragma omp parallel for num_threads(2) schedule(static)
        for (int share = 0; share < 2; share++) share ? spend("long", 50) : spend("short", 20);
        spend("serial", 25);
    }
#endif
}
