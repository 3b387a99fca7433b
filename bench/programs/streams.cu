// GPU work that can really be shortened: `streams SHAPE NAME PERCENT` prints the seconds that its steps take.
#include <chrono>
#include <cstdio>
#include <string>

#include "taut.h"

__device__ void spin(long ns) {
    long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < ns);
}

__global__ void longest(long ns) { spin(ns); }
__global__ void chain(long ns) { spin(ns); }
__global__ void last(long ns) { spin(ns); }

static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

__attribute__((noinline)) void prepare(long ns) {
    for (double end = now() + ns / 1e9; now() < end;) {}
}

int main(int, char **arguments) {
    std::string shape = arguments[1];
    auto ns = [&](std::string name, double us) { return long(1e3 * us * (name == arguments[2] ? 1 - atof(arguments[3]) / 100 : 1)); };
    cudaStream_t first, second;
    cudaEvent_t forked, joined;
    for (auto stream : {&first, &second}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    for (auto event : {&forked, &joined}) cudaEventCreateWithFlags(event, cudaEventDisableTiming);
    const size_t bytes = 64 << 20;
    void *host, *device;
    cudaMallocHost(&host, bytes), cudaMalloc(&device, bytes);

    // The longest kernel hides beside a chain of shorter ones.
    auto overlap = [&] {
        cudaEventRecord(forked, first), cudaStreamWaitEvent(second, forked);
        longest<<<1, 1, 0, second>>>(ns("longest", 3000));
        for (int link = 0; link < 5; link++) chain<<<1, 1, 0, first>>>(ns("chain", 1000));
        cudaEventRecord(joined, second), cudaStreamWaitEvent(first, joined);
        last<<<1, 1, 0, first>>>(ns("last", 500));
    };
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal), overlap(), cudaStreamEndCapture(first, &graph);
    cudaGraphInstantiate(&executable, graph, 0);

    auto step = [&] {
        if (shape == "queue") {
            // The host runs ahead until the driver's queue is full.
            for (int link = 0; link < 50; link++) prepare(ns("prepare", 50)), chain<<<1, 1, 0, first>>>(ns("chain", 100));
            return;
        }
        prepare(ns("prepare", 1500));
        if (shape == "streams") overlap();
        if (shape == "graph") cudaGraphLaunch(executable, first);
        if (shape == "copies") {
            cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, second);
            chain<<<1, 1, 0, first>>>(ns("chain", 3000));
            cudaEventRecord(joined, second), cudaStreamWaitEvent(first, joined);
            cudaMemcpyAsync(host, device, bytes / 4, cudaMemcpyDeviceToHost, first);
        }
        cudaStreamSynchronize(first);
    };
    step(), cudaDeviceSynchronize();
    double start = now();
    taut_begin("measured");
    for (int round = 0; round < 100; round++) step();
    if (cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess) return 1;
    taut_end();
    printf("%g\n", now() - start);
}
