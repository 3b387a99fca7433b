/* `solve` takes as many milliseconds as the argument says, and `same` always 200. A second argument is time asleep. */
#include "work.h"

INLINED void spin(double length) {
    double end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + length;
    while (milliseconds(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 20000; i++) {}
}

APART void solve(double length) { spin(length); }
APART void same(void) { spin(10); }

int main(int count, char **arguments) {
    for (int step = 0; step < 20; step++) {
        taut_begin("step");
        solve(atof(arguments[1]) / 20);
        taut_end();
        same();
    }
    if (count > 2) nap(atol(arguments[2]));
}
