/* Stands in for CUDA's runtime under a real build of PyTorch, on a machine with no GPU. It has 40 GB, and runs nothing.
 * The benchmark adds each other function that PyTorch imports, as one that succeeds. */
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static const size_t CAPACITY = 40e9;

cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t *left, size_t *all) { return *left = *all = CAPACITY, cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *most) { return *least = 0, *most = -3, cudaSuccess; }
cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) { return *address = calloc(bytes, 1), cudaSuccess; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    *address = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){
        .name = "Empty", .major = 9, .totalGlobalMem = CAPACITY, .warpSize = 32, .multiProcessorCount = 132,
        .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048, .maxBlocksPerMultiProcessor = 32,
        .sharedMemPerBlock = 49152, .regsPerBlock = 65536, .regsPerMultiprocessor = 65536,
        .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {2147483647, 65535, 65535}};
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel, int size, size_t bytes,
                                                                   unsigned flags) {
    return *blocks = 2, cudaSuccess;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { return *flags = 0, *is_active = 1, 0; }
int cuCtxGetCurrent(void **context) { return *context = malloc, 0; }
int cublasCreate_v2(void **handle) { return *handle = malloc(8), 0; }

static int succeed(void) { return 0; }

/* The headers of CUDA 12.0 do not declare it, and later ones do. */
int find_in_driver(const char *name, void **function, unsigned version, long flags, int *status)
    __asm__("cudaGetDriverEntryPointByVersion");

int find_in_driver(const char *name, void **function, unsigned version, long flags, int *status) {
    *function = dlsym(RTLD_DEFAULT, name) ?: succeed;
    return status && (*status = 0);
}
