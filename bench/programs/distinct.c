/* `distinct names COUNT` opens that many regions, each with a name of its own.
 * `distinct stacks SECONDS` recurses 40 deep along a new path each time, as a search or a parser does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <taut.h>
#include <time.h>

static volatile long sink;
static void left(int depth, unsigned long path), right(int depth, unsigned long path);

/* A macro, since an inlined function would double the depth. */
#define DESCEND(step)                                         \
    if (depth == 0)                                           \
        for (int turn = 0; turn < 5000; turn++) sink += step; \
    else                                                      \
        (path & 1 ? left : right)(depth - 1, path >> 1);      \
    sink += step

__attribute__((noinline)) static void left(int depth, unsigned long path) { DESCEND(1); }
__attribute__((noinline)) static void right(int depth, unsigned long path) { DESCEND(2); }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long amount = atol(argv[2]);
    if (strcmp(argv[1], "names") == 0) {
        for (long number = 0; number < amount; number++) {
            char name[64];
            snprintf(name, sizeof name, "request %ld", number);
            taut_begin(name);
            taut_end();
        }
        return 0;
    }
    unsigned long path = 88172645463325252ul;
    while (clock() < amount * CLOCKS_PER_SEC) {
        for (int turn = 0; turn < 1000; turn++) {
            path ^= path << 13, path ^= path >> 7, path ^= path << 17;
            left(40, path);
        }
    }
}
