/* A library whose one function is called NAME. */
#include "work.h"

APART void NAME(double length) { burn(length); }

#ifdef EAGER
#include <threads.h>

APART static int early(void *unused) {
    taut_begin("early");
    burn(200);
    taut_end();
    return 7;
}

__attribute__((constructor)) static void on_load(void) {
    thrd_t thread;
    int result;
    REQUIRE(thrd_create(&thread, early, 0) == thrd_success && thrd_join(thread, &result) == thrd_success && result == 7);
}
#endif
