// Kernels whose counters are known: `counted ROUNDS`. It prints a sum that a replay of a kernel must not change.
#include <cstdio>
#include <cstdlib>

constexpr size_t FLOATS = 1 << 28, SIDE = 1024;

// Reads 1 GiB and writes 1 GiB.
__global__ void copy(float4 *to, const float4 *from) {
    size_t at = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    to[at] = from[at];
}

// SIDE^3 fused multiply-adds.
__global__ void product(float *c, const float *a, const float *b) {
    size_t row = blockIdx.x, column = threadIdx.x;
    float sum = c[row * SIDE + column];
    for (size_t k = 0; k < SIDE; k++) sum = fmaf(a[row * SIDE + k], b[k * SIDE + column], sum);
    c[row * SIDE + column] = sum;
}

__global__ void arithmetic(float *values) {
    float x = threadIdx.x, y = blockIdx.x;
    for (int step = 0; step < 10000; step++) x = fmaf(x, 0.5f, 1), y = fmaf(y, 0.25f, 2);
    if (x + y == 0) values[0] = x;
}

// One thread, so it waits for each load.
__global__ void count_up(volatile float *values) {
    for (int step = 0; step < 1000; step++) values[0] += 1;
}

int main(int, char **arguments) {
    float *from, *to, *counter, sum;
    cudaMalloc(&from, 4 * FLOATS), cudaMalloc(&to, 4 * FLOATS), cudaMalloc(&counter, 4);
    cudaMemset(from, 1, 4 * FLOATS), cudaMemset(counter, 0, 4);
    for (int round = 0; round < atoi(arguments[1]); round++) {
        copy<<<FLOATS / 4 / 256, 256>>>((float4 *)to, (float4 *)from);
        product<<<SIDE, SIDE>>>(to, from, from);
        arithmetic<<<2048, 256>>>(to);
        count_up<<<1, 1>>>(counter);
    }
    if (cudaMemcpy(&sum, counter, 4, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
    std::printf("%.0f\n", sum);
}
