/* For that many seconds, replaces random blocks among 20,000, from 4,096 different stacks. */
#include <stdlib.h>
#include <time.h>

static void *blocks[20000];

__attribute__((noinline, optimize("no-optimize-sibling-calls", "no-crossjumping", "no-tree-tail-merge")))
static void *allocate(int depth, long path, size_t bytes) {
    if (depth == 0) return malloc(bytes);
    if (path & 1) return (char *)allocate(depth - 1, path >> 1, bytes + 1) + 0;
    return allocate(depth - 1, path >> 1, bytes + 2);
}

int main(int count, char **arguments) {
    for (time_t end = time(0) + atoi(arguments[1]); time(0) < end;) {
        void **block = &blocks[random() % 20000];
        free(*block);
        *block = allocate(12, random(), 16 << random() % 14);
    }
}
