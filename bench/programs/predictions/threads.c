/* Ways in which threads depend on each other. `threads SHAPE PERCENT` does PERCENT less work in `target`. */
#include "../causal/shape.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

#define SHAPE(name) !strcmp(arguments[1], name)
#define ROUNDS(count) for (int round = 0; round < (count); round++)

static int there[2], back[2], next_task, finished, generation;
static atomic_int turn, next_free_task, is_done;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER, is_finished = PTHREAD_COND_INITIALIZER;

static void put(int descriptor) {
    if (write(descriptor, "", 1) != 1) exit(1);
}

static void get(int descriptor) {
    char byte;
    if (read(descriptor, &byte, 1) != 1) exit(1);
}

static void together(int count, void *(*bodies[])(void *)) {
    pthread_t threads[count];
    for (long i = 0; i < count; i++) pthread_create(threads + i, 0, bodies[i], (void *)i);
    for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
}
#define TOGETHER(...)                                                                                                  \
    together(sizeof((void *(*[])(void *)){__VA_ARGS__}) / sizeof(void *), (void *(*[])(void *)){__VA_ARGS__})
#define THREAD(name) APART static void *name(void *place)

THREAD(writer) { ROUNDS(100) target(6), put(there[0]), other(1); return place; }
THREAD(reader) { ROUNDS(100) get(there[1]), other(2); return place; }

THREAD(asker) { ROUNDS(100) put(there[1]), target(8), get(back[0]), other(1); return place; }
THREAD(answerer) { ROUNDS(100) get(there[0]), other(6), put(back[1]); return place; }

THREAD(first_spinner) {
    ROUNDS(60) {
        target(9), turn = 1;
        while (turn) {}
    }
    return place;
}

THREAD(second_spinner) {
    ROUNDS(60) {
        while (!turn) __builtin_ia32_pause();
        other(5), turn = 0;
    }
    return place;
}

THREAD(alone_in_target) { return target(400), place; }
THREAD(alone_in_other) { return other(200), place; }

static void run_task(int task) { task ? other(10) : target(600); }

THREAD(queue_worker) {
    for (;;) {
        pthread_mutex_lock(&mutex);
        int task = next_task++;
        pthread_mutex_unlock(&mutex);
        if (task > 70) return place;
        run_task(task);
    }
}

THREAD(counter_worker) {
    for (int task; (task = next_free_task++) <= 70;) run_task(task);
    return place;
}

static void with_lock(void (*inside)(double), double units) {
    pthread_mutex_lock(&mutex), inside(units), pthread_mutex_unlock(&mutex);
}

THREAD(lock_bound) { ROUNDS(150) target(1), with_lock(other, 2); return place; }
THREAD(long_with_lock) { ROUNDS(200) target(3.7), with_lock(other, 0.2); return place; }
THREAD(short_with_lock) { ROUNDS(150) other(2), with_lock(other, 0.3); return place; }

THREAD(latch_worker) {
    ROUNDS(20) {
        pthread_mutex_lock(&mutex);
        while (generation <= round) pthread_cond_wait(&has_work, &mutex);
        pthread_mutex_unlock(&mutex);
        place == (void *)1 ? target(30) : other(20);
        pthread_mutex_lock(&mutex);
        if (++finished == 2 * (round + 1)) pthread_cond_signal(&is_finished);
        pthread_mutex_unlock(&mutex);
    }
    return place;
}

THREAD(latch_master) {
    ROUNDS(20) {
        pthread_mutex_lock(&mutex);
        generation++, pthread_cond_broadcast(&has_work);
        while (finished < 2 * (round + 1)) pthread_cond_wait(&is_finished, &mutex);
        pthread_mutex_unlock(&mutex);
        other(10);
    }
    return place;
}

THREAD(flag_setter) { return target(600), is_done = 1, other(100), place; }
THREAD(flag_poller) {
    while (!is_done) usleep(5000);
    return other(200), place;
}

static void frames(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    ROUNDS(80) {
        target(6);
        if ((deadline.tv_nsec += 10000000) >= 1000000000) deadline.tv_nsec -= 1000000000, deadline.tv_sec++;
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, 0) == EINTR) {}
    }
}

APART static void parallel_target(void) {
#pragma omp parallel num_threads(2)
    work(4 * scale);
}

int main(int count, char **arguments) {
    scale = 1 - atof(arguments[2]) / 100;
    if (SHAPE("socket") ? socketpair(AF_UNIX, SOCK_STREAM, 0, there) : pipe(there) || pipe(back)) return 1;
    if (SHAPE("socket")) TOGETHER(writer, reader);
    if (SHAPE("filled")) TOGETHER(asker, answerer);
    if (SHAPE("spin")) TOGETHER(first_spinner, second_spinner);
    if (SHAPE("five")) TOGETHER(alone_in_target, alone_in_target, alone_in_other, alone_in_other, alone_in_other);
    if (SHAPE("four")) TOGETHER(alone_in_other, alone_in_other, alone_in_other, alone_in_other);
    if (SHAPE("queue")) TOGETHER(queue_worker, queue_worker);
    if (SHAPE("counter")) TOGETHER(counter_worker, counter_worker);
    if (SHAPE("lock")) TOGETHER(lock_bound, lock_bound);
    if (SHAPE("light")) TOGETHER(long_with_lock, short_with_lock);
    if (SHAPE("latch")) TOGETHER(latch_master, latch_worker, latch_worker);
    if (SHAPE("flag")) TOGETHER(flag_setter, flag_poller);
    if (SHAPE("deadline")) frames();
    if (SHAPE("sleep")) ROUNDS(80) target(6), usleep(4000);
    if (SHAPE("team")) ROUNDS(120) parallel_target(), other(2);
    if (SHAPE("dynamic"))
#pragma omp parallel for num_threads(2) schedule(dynamic)
        for (int task = 0; task <= 70; task++) run_task(task);
}
