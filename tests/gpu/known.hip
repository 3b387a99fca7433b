// Work whose counts and sizes are known: `known [managed]`.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(call) ((call) == hipSuccess ? (void)0 : (std::puts(#call), std::exit(1)))

constexpr size_t FLOATS = 1 << 26, BYTES = 4 * FLOATS;

__global__ void copy(float *to, const float *from) {
    size_t at = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    to[at] = from[at];
}

static void bounce(int device) {
    float *shared;
    CHECK(hipMallocManaged(&shared, BYTES));
    for (size_t at = 0; at < FLOATS; at++) shared[at] = 1;
    for (int way = 0; way < 6; way++) {
        CHECK(hipMemPrefetchAsync(shared, BYTES, way % 2 ? hipCpuDeviceId : device, 0));
        CHECK(hipDeviceSynchronize());
    }
    CHECK(hipFree(shared));
}

int main(int count, char **) {
    float *from, *to, *host;
    CHECK(hipMalloc(&from, BYTES)), CHECK(hipMalloc(&to, BYTES)), CHECK(hipHostMalloc(&host, BYTES));
    host[0] = 42;
    CHECK(hipMemcpy(from, host, BYTES, hipMemcpyHostToDevice));
    for (int round = 0; round < 1000; round++) copy<<<FLOATS / 256, 256>>>(to, from);
    CHECK(hipMemcpy(host + 1, to, 4, hipMemcpyDeviceToHost));
    if (count > 1) bounce(0);
    std::printf("%.0f\n", host[1]);
}
