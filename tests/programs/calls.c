/* Functions whose calls are known: `calls SCENE [COUNT]`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa, optimize("no-optimize-sibling-calls")))

extern int (*all[])(int) __attribute__((weak));
static volatile long sink;

APART void tiny(void) { sink++; }
APART void never(void) { sink--; }
APART void nap(void) { usleep(2000); }
APART long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
APART void step(void) { tiny(), nap(), tiny(); }

APART void burn(void) {
    struct timespec now;
    do tiny(), clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    while (now.tv_nsec < 100000000 && now.tv_sec == 0);
}

APART void flood(long count) { while (count--) tiny(); }
APART void *flooder(void *count) { flood((long)count); return 0; }

APART void touch(void) {
    char *memory = mmap(0, 4000 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, 4000 * 4096, MADV_NOHUGEPAGE);
    for (int page = 0; page < 4000; page++) memory[page * 4096] = 1;
}

APART void copy(int depth) {
    static char buffer[1000];
    int zero = open("/dev/zero", O_RDWR);
    sink = read(zero, buffer, 1000) + write(zero, buffer, 300) + close(zero);
    if (depth > 1) copy(depth - 1);
}

int main(int argument_count, char **arguments) {
    const char *scene = arguments[1];
    long count = argument_count > 2 ? atol(arguments[2]) : 0;
    if (!strcmp(scene, "steps")) {
        for (int i = 0; i < 10; i++) step();
        printf("%ld\n", fibonacci(15));
    } else if (!strcmp(scene, "flood")) {
        flood(count), nap();
    } else if (!strcmp(scene, "workers")) {
        pthread_t threads[4];
        int is_child = fork() == 0;
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, flooder, (void *)count);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
        if (is_child) execl(arguments[0], arguments[0], "steps", NULL);
        wait(0);
    } else if (!strcmp(scene, "measures")) {
        nap(), burn(), touch(), copy(3);
    } else if (!strcmp(scene, "prologues")) {
        for (int i = 0; all[i]; i++) printf("%d %d\n", all[i](0), all[i](5));
    } else if (!strcmp(scene, "plugins")) {
        for (int i = 0; i < 6; i++) {
            void *plugin = dlopen(i % 2 ? "./second.so" : "./first.so", RTLD_NOW);
            ((void (*)(void))dlsym(plugin, "run"))();
            dlclose(plugin);
        }
    } else {
        never();
    }
}
