// CUDA work whose true counts, sizes and times are known. The argument picks the scenario.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <unistd.h>

#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>

#include "taut.h"

#define CHECK(call)                                                          \
    if (cudaError_t error = (call)) {                                        \
        fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error));       \
        exit(1);                                                             \
    }

// The global timer can be as coarse as a microsecond.
__device__ void spin_for(long ns) {
    long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < ns);
}

__global__ void spin(long ns) { spin_for(ns); }
__global__ void beside(long ns) { spin_for(ns); }
__global__ void tiny() {}
template <int N> __global__ void node() { spin_for(20000); }

// Lets the next kernel of its stream start at once.
__global__ void overlapped(long ns) {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    spin_for(ns);
}

static void copies() {
    taut::Region region("copies");
    const size_t bytes = 1 << 20;
    void *host, *device;
    CHECK(cudaMallocHost(&host, bytes));
    CHECK(cudaMalloc(&device, 64 * bytes));
    for (int i = 0; i < 10; i++) CHECK(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
    for (int i = 0; i < 3; i++) CHECK(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
    CHECK(cudaMemset(device, 1, 2 * bytes));
    CHECK(cudaFree(device));
}

static void two_streams(cudaStream_t first, cudaStream_t second) {
    nvtxRangePushA("two streams");
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    beside<<<1, 1, 0, first>>>(50000000);
    beside<<<1, 1, 0, second>>>(50000000);
    CHECK(cudaEventRecord(event, first));
    CHECK(cudaStreamWaitEvent(second, event));
    CHECK(cudaStreamSynchronize(second));
    nvtxRangePop();
}

static void graph(cudaStream_t stream) {
    cudaGraph_t captured;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    node<1><<<1, 1, 0, stream>>>();
    node<2><<<1, 1, 0, stream>>>();
    node<3><<<1, 1, 0, stream>>>();
    CHECK(cudaStreamEndCapture(stream, &captured));
    CHECK(cudaGraphInstantiate(&executable, captured, 0));
    taut::Region region("replays");
    for (int i = 0; i < 5; i++) CHECK(cudaGraphLaunch(executable, stream));
}

static void known(cudaStream_t first, cudaStream_t second) {
    taut_begin("spins");
    for (int i = 0; i < 100; i++) spin<<<dim3(4, 2, 1), 64>>>(1000000);
    taut_end();
    CHECK(cudaDeviceSynchronize());
    copies();
    two_streams(first, second);
    graph(first);
}

static void around_idle(cudaStream_t stream) {
    for (int i = 0; i < 1000; i++) tiny<<<1, 1, 0, stream>>>();
    sleep(5);
    for (int i = 0; i < 1000; i++) tiny<<<1, 1, 0, stream>>>();
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {dim3(1), dim3(1), 0, stream, &early, 1};
    for (int i = 0; i < 50; i++) CHECK(cudaLaunchKernelEx(&config, overlapped, 200000L));
}

// Three seconds of launches, with work always queued.
static void steady() {
    for (int i = 0; i < 30000; i++) spin<<<1, 1>>>(100000);
}

__attribute__((noinline)) static void prepare() {
    for (volatile long step = 0; step < 10000000; step = step + 1) {}
}

// The host's work is all that limits the launches.
static void host_bound() {
    for (time_t end = time(0) + 5; time(0) < end;) prepare(), tiny<<<1, 1>>>();
}

static void profiled() {
    for (int i = 0; i < 60; i++) {
        if (i == 20) CHECK(cudaProfilerStart());
        if (i == 40) CHECK(cudaProfilerStop());
        spin<<<1, 1>>>(100000);
    }
}

// Holds 300 MiB at the peak and 100 MiB at the end. The last allocation fails.
static int memory() {
    void *kept, *scratch, *pooled, *huge;
    CHECK(cudaMalloc(&kept, 100 << 20));
    for (int i = 0; i < 3; i++) {
        CHECK(cudaMalloc(&scratch, 150 << 20));
        CHECK(cudaMallocAsync(&pooled, 50 << 20, 0));
        CHECK(cudaFreeAsync(pooled, 0));
        CHECK(cudaFree(scratch));
    }
    return cudaMalloc(&huge, 1L << 42) != cudaSuccess;
}

int main(int, char **arguments) {
    const std::string scenario = arguments[1];
    cudaStream_t first, second;
    CHECK(cudaStreamCreate(&first));
    CHECK(cudaStreamCreate(&second));
    if (scenario == "memory") return memory();
    if (scenario == "known") known(first, second);
    if (scenario == "idle") around_idle(first);
    if (scenario == "kill" || scenario == "_exit") steady();
    if (scenario == "kill") raise(SIGKILL);
    if (scenario == "profiled") profiled();
    if (scenario == "host") host_bound();
    if (scenario == "flood") for (int i = 0; i < 1000000; i++) tiny<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
    if (scenario == "_exit") _exit(0);
}
