/* The calls that the agent wraps to learn who woke whom must behave as they do bare. Prints what it finds. */
#include "work.h"

#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* As a program has them that was linked before glibc 2.3.2, or without libpthread. */
int old_init(pthread_cond_t *, void *), old_wait(pthread_cond_t *, pthread_mutex_t *), old_signal(pthread_cond_t *);
int old_destroy(pthread_cond_t *);
__asm__(".symver old_init, pthread_cond_init@GLIBC_2.2.5\n.symver old_wait, pthread_cond_wait@GLIBC_2.2.5\n"
        ".symver old_signal, pthread_cond_signal@GLIBC_2.2.5\n.symver old_destroy, pthread_cond_destroy@GLIBC_2.2.5");

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, robust;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER, old;
static sem_t ready, empty;
static int ends[2], cleanups, is_told;

static void clean_up(void *unlocks) {
    cleanups++;
    if (unlocks) pthread_mutex_unlock(&mutex);
}

static void *be_cancelled(void *way) {
    char byte;
    if (way == (void *)0) pthread_mutex_lock(&mutex);
    pthread_cleanup_push(clean_up, (void *)(long)(way == (void *)0));
    sem_post(&ready);
    if (way == (void *)0) for (;;) pthread_cond_wait(&never, &mutex);
    if (way == (void *)1) REQUIRE(read(ends[0], &byte, 1) < 0);
    if (way == (void *)2) sem_wait(&empty);
    if (way == (void *)3) poll(0, 0, -1);
    if (way == (void *)4) sleep(1000);
    pthread_cleanup_pop(0);
    return 0;
}

static void *tell(void *unused) {
    pthread_mutex_lock(&mutex), is_told = 1, old_signal(&old), pthread_mutex_unlock(&mutex);
    return unused;
}

static void *die_holding(void *unused) { return pthread_mutex_lock(&robust), unused; }

APART void wait_in_a_wrapper(void) { nap(200); }

int main(void) {
    char byte = 0;
    int word = 0, pair[2];
    struct timespec soon = {0, 1000000};
    REQUIRE(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    sem_init(&ready, 0, 0), sem_init(&empty, 0, 0);
    for (long way = 0; way < 5; way++) {
        void *result;
        pthread_t thread = start(be_cancelled, (void *)way);
        sem_wait(&ready), pthread_cancel(thread), pthread_join(thread, &result);
        printf("cancelled %d, with %d cleanups\n", result == PTHREAD_CANCELED, cleanups);
    }

#define SHOW(call) errno = 77, printf("%s: %ld", #call, (long)(call)), printf(", errno %d\n", errno)
    SHOW(write(pair[0], &byte, 1));
    SHOW(recv(pair[1], &byte, 1, MSG_PEEK));
    SHOW(read(pair[1], &byte, 1));
    SHOW(recv(pair[1], &byte, 1, MSG_DONTWAIT));
    SHOW(read(-1, &byte, 1));
    SHOW(write(INT_MAX, &byte, 1));
    SHOW(nanosleep((void *)8, 0));
    SHOW(sem_timedwait(&empty, &soon));
    SHOW(syscall(SYS_futex, &word, FUTEX_WAIT, 0, &soon));
    SHOW(syscall(SYS_futex, &word, FUTEX_WAIT, 1, (void *)8));
    SHOW(syscall(SYS_futex, &word, FUTEX_WAKE, 1));
    SHOW(waitpid(-1, 0, WNOHANG));

    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes), pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &attributes), pthread_join(start(die_holding, 0), 0);
    SHOW(pthread_mutex_lock(&robust));

    old_init(&old, 0), pthread_mutex_lock(&mutex);
    pthread_t teller = start(tell, 0);
    while (!is_told) old_wait(&old, &mutex);
    pthread_mutex_unlock(&mutex), pthread_join(teller, 0);
    SHOW(old_destroy(&old));

    fflush(stdout);
    if (fork() == 0) _exit(write(pair[0], &byte, 1) != 1);
    SHOW(read(pair[1], &byte, 1));
    wait(0);
    wait_in_a_wrapper();
}
