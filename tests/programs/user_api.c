/* A program that was written for ROCm Systems Profiler. It compiles as C and as C++. */
#include "work.h"

#include <rocprofiler-systems/causal.h>
#include <rocprofiler-systems/user.h>

static rocprofsys_user_callbacks_t before;
static int pushes;

static int custom_push_region(const char *name) { return pushes++, before.push_region(name); }

APART long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
APART void slow(void) { burn(6); }

static void *work(void *unused) {
    for (int step = 0; step < 20; step++) {
        rocprofsys_user_push_region("step");
        rocprofsys_user_push_region("inner");
        slow(), fibonacci(2);
        rocprofsys_user_pop_region("inner");
        rocprofsys_user_pop_region("step");
        ROCPROFSYS_CAUSAL_PROGRESS_NAMED("steps")
    }
    return unused;
}

static void cross(void) {
    rocprofsys_user_push_region("first"), rocprofsys_user_push_region("second"), nap(1);
    rocprofsys_user_pop_region("first"), nap(1);
    rocprofsys_user_push_region("third"), nap(1);
    rocprofsys_user_pop_region("unknown"), nap(1);
    rocprofsys_user_pop_region("third"), nap(1);
    rocprofsys_user_pop_region("second");
}

int main(int count, char **arguments) {
    rocprofsys_user_callbacks_t own = ROCPROFSYS_USER_CALLBACKS_INIT;
    own.push_region = custom_push_region;
    REQUIRE(rocprofsys_user_configure(ROCPROFSYS_USER_UNION_CONFIG, own, &before) == ROCPROFSYS_USER_SUCCESS);
    if (SCENARIO("stop-thread")) rocprofsys_user_stop_thread_trace();
    if (SCENARIO("stop")) rocprofsys_user_stop_trace();
    if (SCENARIO("crossed")) cross();
    for (int tick = 0; SCENARIO("ticks") && tick < 1600; tick++) rocprofsys_user_progress("tick"), nap(1);
    pthread_join(start(work, 0), 0);
    work(0);
    printf("%d pushes, %s\n", pushes, rocprofsys_user_error_string(rocprofsys_user_start_trace()));
    return SCENARIO("fail");
}
