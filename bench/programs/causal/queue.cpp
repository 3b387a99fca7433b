// A producer and a consumer, which is the slower, with a bounded queue between them.
#include "shape.h"

#include <condition_variable>
#include <mutex>
#include <thread>

static std::mutex mutex;
static std::condition_variable &changed = *new std::condition_variable;
static int queued;

static void change_by(int step) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return queued + step >= 0 && queued + step <= 3; });
    queued += step;
    changed.notify_all();
}

int main(int, char **arguments) {
    read_arguments(arguments);
    std::thread([] { for (;;) other(6), change_by(1); }).detach();
    for (;;) change_by(-1), target(9), visit();
}
