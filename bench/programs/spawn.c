/* `spawn COUNT` runs /bin/true that many times, one after the other, and prints the microseconds for each. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

extern char **environ;

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    char *command[] = {"/bin/true", NULL};
    double start = microseconds();
    for (int left = atoi(argv[1]); left > 0; left--) {
        pid_t child;
        if (posix_spawn(&child, command[0], NULL, NULL, command, environ) != 0) return 1;
        waitpid(child, NULL, 0);
    }
    printf("%f\n", (microseconds() - start) / atoi(argv[1]));
}
