// Stands in for PyTorch's allocator of GPU memory. It takes one segment of 1 GB, and reports as the real one does.
#include <cstddef>
#include <cstdint>

extern "C" int cudaMalloc(void **, size_t);

namespace c10 {
struct Device {
    int8_t type = 1, index = 2;
};
void reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, Device);
void reportOutOfMemoryToProfiler(int64_t, size_t, size_t, Device);
}

static const size_t RESERVED = 1000000000;
static size_t allocated;
static char *next;

extern "C" void *stand_in_allocate(int64_t bytes) {
    if (!next) cudaMalloc(reinterpret_cast<void **>(&next), RESERVED);
    if (allocated + bytes > RESERVED) return c10::reportOutOfMemoryToProfiler(bytes, allocated, RESERVED, {}), nullptr;
    c10::reportMemoryUsageToProfiler(++next, bytes, allocated += bytes, RESERVED, {});
    return next;
}

extern "C" void stand_in_free(void *block, int64_t bytes) {
    c10::reportMemoryUsageToProfiler(block, -bytes, allocated -= bytes, RESERVED, {});
}
