/* musl has no unwind tables for its own functions. */
#include "../work.h"

APART void in_handler(int signal) { burn(100); }
APART static int compare(const void *a, const void *b) { return burn(100), 0; }
APART void *in_thread(void *unused) { return qsort((int[]){1, 2}, 2, sizeof(int), compare), unused; }

int main(void) {
    pthread_join(start(in_thread, 0), 0);
    signal(SIGUSR1, in_handler), raise(SIGUSR1);
}
