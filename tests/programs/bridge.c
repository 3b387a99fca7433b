/* Native code between two Python functions. */
#include <pthread.h>
#include <unistd.h>

static void *idle(void *unused) { return pause(), unused; }

void start_idle_threads(int count) {
    for (pthread_t thread; count--;) pthread_create(&thread, 0, idle, 0);
}

int bridge(void (*callback)(void)) { return callback(), 1; }
