/* Known calls to threads, locks, files and libnuma. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <numa.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, quiet = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static volatile int is_awaited, is_done;
static char bytes[1000];

#define HOLD_AFTER(condition)              \
    do {                                   \
        while (!(condition)) usleep(1000); \
        usleep(200000);                    \
    } while (0)

static void *hold(void *unused) {
    pthread_setname_np(pthread_self(), "holder");
    pthread_mutex_lock(&mutex);
    pthread_rwlock_wrlock(&lock);
    pthread_barrier_wait(&barrier);
    /* Each wait is timed from when glibc shows a waiter: by a lock word of 2, and by a count of readers. */
    HOLD_AFTER(__atomic_load_n(&mutex.__data.__lock, __ATOMIC_RELAXED) == 2);
    pthread_mutex_unlock(&mutex);
    HOLD_AFTER(__atomic_load_n(&lock.__data.__readers, __ATOMIC_RELAXED) >> 3);
    pthread_rwlock_unlock(&lock);
    HOLD_AFTER(is_awaited && __atomic_load_n(&quiet.__data.__lock, __ATOMIC_RELAXED) == 0);
    pthread_mutex_lock(&quiet);
    is_done = 1;
    pthread_mutex_unlock(&quiet);
    pthread_cond_signal(&condition);
    return unused;
}

int main(void) {
    pthread_t holder;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&holder, NULL, hold, NULL);
    pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&mutex);
    pthread_rwlock_rdlock(&lock);
    pthread_mutex_lock(&quiet);
    is_awaited = 1;
    while (!is_done) pthread_cond_wait(&condition, &quiet);
    pthread_join(holder, NULL);

    int file = open("data", O_CREAT | O_RDWR, 0600), ends[2];
    long moved = write(file, bytes, 1000) + write(file, bytes, 500) + pread(file, bytes, 1000, 1200) + fsync(file);
    moved += fread(bytes, 8, 10, fopen("data", "r")) + pipe(ends) + write(ends[1], bytes, 1);
    numa_free(numa_alloc_onnode(1 << 20, 0), 1 << 20);
    printf("%ld %p\n", moved, (void *)&mutex);
}
