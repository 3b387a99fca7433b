/* Sets a variable, and starts itself in each way that libc has. Each child prints its arguments inside a region. */
#include "work.h"

#include <spawn.h>

#define MANY "child", "1", "2", "3", "4", "5", "6"

static void start_by(int way, char *self) {
    char *arguments[] = {self, MANY, 0}, line[256];
    pid_t child;
    switch (way) {
    case 0: execve(self, arguments, environ); break;
    case 1: execv(self, arguments); break;
    case 2: execvp(self, arguments); break;
    case 3: execvpe(self, arguments, environ); break;
    case 4: execl(self, self, MANY, NULL); break;
    case 5: execlp(self, self, MANY, NULL); break;
    case 6: execle(self, self, MANY, NULL, environ); break;
    case 7: REQUIRE(posix_spawn(&child, self, 0, 0, arguments, environ) == 0); break;
    case 8: REQUIRE(posix_spawnp(&child, self, 0, 0, arguments, environ) == 0); break;
    case 9: if (vfork() == 0) execv(self, arguments); break;
    case 10: snprintf(line, sizeof line, "%s child system", self); REQUIRE(system(line) == 0); break;
    case 11: snprintf(line, sizeof line, "%s child popen", self); REQUIRE(pclose(popen(line, "w")) == 0); break;
    case 12: fexecve(open(self, O_RDONLY), arguments, environ); break;
    case 13: execveat(AT_FDCWD, self, arguments, environ, 0); break;
    }
    for (int status; wait(&status) > 0;) REQUIRE(status == 0);
}

int main(int count, char **arguments) {
    if (SCENARIO("child")) {
        taut_begin("child");
        printf("%d %s, plug-in: %d\n", count, arguments[count - 1], dlsym(RTLD_DEFAULT, "preloaded") != 0);
        taut_end();
        return 0;
    }
    REQUIRE(execl("/absent", "absent", MANY, NULL) == -1 && errno == ENOENT);
    putenv(arguments[2]);
    for (int way = 0, status; way < atoi(arguments[1]); way++) {
        if (fork() == 0) start_by(way, arguments[0]), _exit(0);
        REQUIRE(wait(&status) > 0 && status == 0);
    }
    return 3;
}
