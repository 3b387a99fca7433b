// Threads that live in the loader, the allocator and the unwinder, where profilers deadlock.
#include "work.h"

#include <stdexcept>

static void *churn(void *) {
    double end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + 12;
    for (int round = 0; milliseconds(CLOCK_THREAD_CPUTIME_ID) < end; round++) {
        taut::Region region("round");
        void *library = dlopen("./plugin.so", RTLD_NOW);
        REQUIRE(library && dlclose(library) == 0);
        void *volatile memory = malloc(round * 997 % 300000);
        free(memory);
        try {
            throw std::runtime_error("thrown");
        } catch (const std::exception &) {
        }
    }
    return nullptr;
}

int main() {
    pthread_t threads[] = {start(churn, 0), start(churn, 0), start(churn, 0)};
    for (pthread_t thread : threads) pthread_join(thread, 0);
}
