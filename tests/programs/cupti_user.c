/* Drives the stand-in for CUPTI as a CUDA program drives the real one. */
#include "work.h"

void stand_in_start(void), stand_in_launch(void), stand_in_graph(void), stand_in_the_rest(void), stand_in_hold_back(void),
    stand_in_backward(void), stand_in_capture(void), stand_in_page(void *), stand_in_profile(int);
int cudaMallocManaged(void **, size_t, unsigned);
int cudaMalloc(void **, size_t), cudaFree(void *);
void stand_in_allocate_otherwise(void), stand_in_waiting_kernel(void), stand_in_two_devices(void);
int cuptiSubscribe(void **, void (*)(void), void *);

APART static void grids(void) {
    void *grid;
    for (int turn = 0; turn < 4; turn++) {
        cudaMalloc(&grid, 300000000); /* HOLDS */
        if (turn == 0) cudaFree(grid);
    }
}

/* Steps of 20 launches, until CUPTI has been finalised twice. Prints how many. */
static int steps(void) {
    int count = 0, stand_in_wait(void);
    for (int finalised = 0; finalised < 2; count++) {
        taut_begin("step");
        for (int i = 0; i < 20; i++) stand_in_launch();
        nap(1);
        finalised = stand_in_wait();
        taut_end();
    }
    return printf("%d\n", count) < 0;
}

int main(int count, char **arguments) {
    void *subscriber, *grid;
    stand_in_start();
    if (SCENARIO("steps")) return steps();
    if (SCENARIO("waiting")) return stand_in_waiting_kernel(), 0;
    if (SCENARIO("two-devices")) return stand_in_two_devices(), 0;
    taut_begin("outer");
    for (int i = 0; i < 4; i++) {
        taut_begin("inner");
        stand_in_launch();
        taut_end();
        nap(1);
    }
    stand_in_graph();
    taut_end();
    nap(1);
    stand_in_the_rest();
    nap(70);
    if (SCENARIO("backward")) taut_begin("backward"), taut_begin("backward"), stand_in_backward(), taut_end(), taut_end();
    if (SCENARIO("paging")) cudaMallocManaged(&grid, 1 << 20, 1), stand_in_page(grid);
    if (SCENARIO("profiled")) stand_in_profile(1), stand_in_launch(), stand_in_launch(), stand_in_profile(0), stand_in_launch();
    if (SCENARIO("captured")) stand_in_capture(), taut_begin("replays"), stand_in_graph(), stand_in_graph(), taut_end();
    if (SCENARIO("memory")) return stand_in_allocate_otherwise(), grids(), cudaMalloc(&grid, 500000000);
    if (SCENARIO("_exit")) _exit(0);
    if (SCENARIO("kill")) stand_in_hold_back(), stand_in_launch(), stand_in_launch(), raise(SIGKILL);
    if (SCENARIO("own-profiler")) {
        REQUIRE(cuptiSubscribe(&subscriber, abort, 0) == 0);
        stand_in_launch();
    }
}
