/* What the programs of the causal benchmark share. Each runs as `PROGRAM SHAPE SECONDS PERCENT`, does PERCENT
 * less work in `target`, and prints the mean time for each visit. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "taut.h"
#ifdef WITH_COZ
#include <coz.h>
#endif

#define APART __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static double length, scale, began;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void read_arguments(char **arguments) {
    length = atof(arguments[2]), scale = 1 - atof(arguments[3]) / 100, began = now();
}

/* A unit is two million ticks of the time-stamp counter, about a millisecond, of running undisturbed. A fixed number
 * of instructions would not do: the cores of a virtual machine change speed apart from each other, which moves the
 * true gain. An interruption counts for almost nothing, so pauses and signals lengthen this as they do any work. */
#define WORK(units)                                                                                   \
    for (long left = (units) * 2e6, last = __builtin_ia32_rdtsc(), tick; left > 0; last = tick)       \
        tick = __builtin_ia32_rdtsc(), left -= tick - last < 500 ? tick - last : 0

APART static void work(double units) { WORK(units); }

/* Coz counts a sample only for its innermost line. */
#ifdef WITH_COZ
#define work WORK
#endif
APART static void target(double units) { work(units * scale); } /* TARGET */
#undef work
APART static void other(double units) { work(units); }

/* Takes the length of one visit. The first quarter of the run lets queues fill. */
static void count(double seconds) {
    static double sum, visits;
    if (now() > began + length / 4) sum += seconds, visits++;
    if (now() < began + length) return;
    printf("%g\n", sum / visits);
    exit(0);
}

static void visit(void) {
    static double last;
#ifdef WITH_COZ
    COZ_PROGRESS_NAMED("visit");
#else
    taut_progress("visit");
#endif
    double before = last;
    count((last = now()) - before);
}
