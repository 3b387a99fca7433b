/* Stands in for CUPTI, and for the driver behind it, with the structures of NVIDIA's real headers.
 * The build names the newest version of each record, as in -DKERNEL=CUpti_ActivityKernel10. */
#include "work.h"

#include <cupti.h>

static CUpti_CallbackFunc callback;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUpti_TimestampCallbackFunc now;
static char is_call_on[CUPTI_DRIVER_TRACE_CBID_SIZE], is_kind_on[CUPTI_ACTIVITY_KIND_COUNT];
enum { FIRST_STREAM_OF_PEER = 30 };
static _Atomic uint32_t correlation;
/* What the thread's next call does between its entry and its exit. */
static __thread void (*within_call)(void);
static _Atomic int finalised;
static char is_resource_on[CUPTI_CBID_RESOURCE_SIZE];
/* A node's handle is its id. Those of a captured graph count from 1, and those of its instance follow them. */
static uintptr_t is_capturing, nodes;

typedef union {
    CUpti_Activity any;
    KERNEL kernel;
    COPY copy;
    PEER_COPY peer;
    FILL fill;
    MEMORY memory;
    DEVICE device;
    PAGING paging;
} Record;

static Record pending[64];
static size_t pending_count;
static int is_holding_back, is_driver_ready, is_paging_on[CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_COUNT], was_counted;
extern int stand_in_is_counting __attribute__((weak));
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t flushed = PTHREAD_COND_INITIALIZER;

#define CALLS(X)                                                                                        \
    X(cuLaunchKernel) X(cuGraphLaunch) X(cuMemcpyHtoD_v2) X(cuMemcpyPeer) X(cuMemsetD8_v2)              \
    X(cuMemAlloc_v2) X(cuEventRecord) X(cuStreamWaitEvent_ptsz) X(cuStreamSynchronize) X(cuCtxGetDevice) \
    X(cuMemAllocManaged) X(cuMemFree_v2) X(cuProfilerStart) X(cuProfilerStop)                           \
    X(cuStreamBeginCapture_v2) X(cuStreamEndCapture) X(cuMemAllocPitch_v2) X(cuMemAllocAsync)            \
    X(cuMemFreeAsync) X(cuMemCreate) X(cuMemMap) X(cuMemUnmap) X(cuMemAllocHost_v2) X(cuDevicePrimaryCtxReset_v2) \
    X(cuLibraryLoadData) X(cuGraphInstantiateWithFlags)
#define ID(name) CUPTI_DRIVER_TRACE_CBID_##name
#define OK CUPTI_SUCCESS

CUptiResult cuptiGetVersion(uint32_t *version) { return *version = CUPTI_API_VERSION, OK; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *data) {
    return callback ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : (callback = function, *handle = (void *)&callback, OK);
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    memset(is_call_on, 0, sizeof is_call_on);
    memset(is_resource_on, 0, sizeof is_resource_on);
    return callback = 0, OK;
}

/* As the real one, it ends the subscription and counts calls anew. */
CUptiResult cuptiFinalize(void) {
    REQUIRE(!is_capturing && pending_count == 0);
    memset(is_kind_on, 0, sizeof is_kind_on);
    return request = 0, correlation = 0, finalised++, cuptiUnsubscribe(0);
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    REQUIRE(domain == CUPTI_CB_DOMAIN_DRIVER_API || domain == CUPTI_CB_DOMAIN_RESOURCE);
    return (domain == CUPTI_CB_DOMAIN_RESOURCE ? is_resource_on : is_call_on)[id] = on, OK;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
#define NAME_OF(call) if (id == ID(call)) return *name = #call, OK;
    CALLS(NAME_OF)
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) { return now = clock, OK; }

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc first, CUpti_BuffersCallbackCompleteFunc second) {
    return request = first, complete = second, OK;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    if (kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER && !is_driver_ready) return CUPTI_ERROR_NOT_READY;
    return is_kind_on[kind] = 1, OK;
}

CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *config, uint32_t count) {
    memset(is_paging_on, 0, sizeof is_paging_on);
    for (; count > 0; count--, config++) {
        REQUIRE(config->scope == CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES);
        is_paging_on[config->kind] = config->enable;
    }
    return OK;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *device) { return *device = 2, OK; }
CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) { return *id = (uintptr_t)node, OK; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return is_kind_on[kind] = 0, OK; }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) { return *count = 0, OK; }

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t per_thread, uint32_t *id) {
    if (context && (uintptr_t)stream / 16 >= FIRST_STREAM_OF_PEER) return CUPTI_ERROR_INVALID_STREAM;
    return *id = stream ? (uintptr_t)stream / 16 : per_thread ? 14 : 7, OK;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t bytes, CUpti_Activity **record) {
    *record = *record ? &((Record *)*record + 1)->any : (CUpti_Activity *)buffer;
    return (uint8_t *)*record < buffer + bytes ? OK : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    uint8_t *buffer;
    size_t bytes, limit;
    pthread_mutex_lock(&lock);
    if (pending_count && !is_holding_back) {
        request(&buffer, &bytes, &limit);
        complete(0, 0, memcpy(buffer, pending, pending_count * sizeof(Record)), bytes, pending_count * sizeof(Record));
        pending_count = 0;
        pthread_cond_signal(&flushed);
    }
    pthread_mutex_unlock(&lock);
    return OK;
}

static void emit(Record record) {
    pthread_mutex_lock(&lock);
    if (is_kind_on[record.any.kind]) pending[pending_count++] = record;
    pthread_mutex_unlock(&lock);
}

static void tell_of_node(CUpti_CallbackId id, uintptr_t node, uintptr_t original) {
    CUpti_GraphData graph = {.node = (CUgraphNode)node, .originalNode = (CUgraphNode)original};
    if (is_resource_on[id]) callback(0, CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){.resourceDescriptor = &graph});
}

static void call(CUpti_CallbackId id, const void *parameters, CUresult result) {
    CUpti_CallbackData data = {.functionParams = parameters, .functionReturnValue = &result, .context = (CUcontext)&callback, .contextUid = 1};
    uint64_t kept;
    data.correlationId = ++correlation, data.correlationData = &kept, data.symbolName = "_Z5scalePfi", is_driver_ready = 1;
    cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &data.functionName);
    for (data.callbackSite = CUPTI_API_ENTER; is_call_on[id] && data.callbackSite <= CUPTI_API_EXIT; data.callbackSite++) {
        was_counted = &stand_in_is_counting && stand_in_is_counting;
        callback(0, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
        if (within_call && data.callbackSite == CUPTI_API_ENTER) within_call();
        if (is_capturing && id == ID(cuLaunchKernel) && data.callbackSite == CUPTI_API_ENTER)
            tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, ++nodes, 0);
    }
}

#define WORK(from, length) \
    .start = (from), .end = (from) + (length), .deviceId = 2, .contextId = 1, .streamId = 7, .correlationId = correlation

static void kernel(const char *symbol, uint64_t start, uint64_t length, uint32_t graph) {
    emit((Record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, WORK(start, length), .name = symbol,
        .gridX = 4, .gridY = 3, .gridZ = 2, .blockX = 128, .blockY = 5, .blockZ = 6, .registersPerThread = 40,
        .staticSharedMemory = 1000, .dynamicSharedMemory = 24, .graphId = graph, .graphNodeId = graph * 11}});
}

void stand_in_profile(int is_on) { call(is_on ? ID(cuProfilerStart) : ID(cuProfilerStop), 0, CUDA_SUCCESS); }

void stand_in_start(void) {
    REQUIRE(((int (*)(void))dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection"))());
    emit((Record){.device = {.kind = CUPTI_ACTIVITY_KIND_DEVICE, .id = 2, .uuid.bytes = {0x12, [15] = 0x34}, .name = "Stand-in",
        .globalMemorySize = 4000000000}});
}

/* The device's clock is a little behind, so the kernel seems to start before its launch. */
void stand_in_launch(void) {
    uint64_t too_early = now() - 5000;
    call(ID(cuCtxGetDevice), 0, CUDA_SUCCESS);
    call(ID(cuLaunchKernel), 0, CUDA_SUCCESS);
    if (!is_capturing) kernel("_Z5scalePfi", was_counted ? 0 : too_early, was_counted ? 0 : 1000, 0);
}

/* Returns how often the tool has finalised CUPTI, or -1 while it traces kernels. */
int stand_in_wait(void) {
    call(ID(cuStreamSynchronize), &(cuStreamSynchronize_params){0}, CUDA_SUCCESS);
    cuptiActivityFlushAll(0);
    return is_kind_on[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL] ? -1 : finalised;
}

/* Waits for the tool's own next flush, and lets no later one through. */
void stand_in_hold_back(void) {
    pthread_mutex_lock(&lock);
    while (pending_count) pthread_cond_wait(&flushed, &lock);
    is_holding_back = 1;
    pthread_mutex_unlock(&lock);
}

/* Launches under capture run nothing. */
void stand_in_begin_capture(void) {
    call(ID(cuStreamBeginCapture_v2), 0, CUDA_SUCCESS);
    is_capturing = 1, nodes = 0;
}

void stand_in_instantiate(void) {
    call(ID(cuStreamEndCapture), 0, CUDA_SUCCESS);
    is_capturing = 0;
    for (uintptr_t node = 1; node <= nodes; node++) {
        tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, nodes + node, 0);
        tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, nodes + node, node);
    }
}

void stand_in_capture(void) {
    stand_in_begin_capture();
    for (int node = 0; node < 3; node++) stand_in_launch();
    stand_in_instantiate();
}

/* The captured kernels, of 100 microseconds each. */
void stand_in_replay(void) {
    call(ID(cuGraphLaunch), 0, CUDA_SUCCESS);
    for (uintptr_t node = 1; node <= nodes; node++)
        emit((Record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, WORK(now(), 100000), .name = "replayed",
            .graphId = 2, .graphNodeId = nodes + node}});
}

/* Three kernels that overlap on one stream, 40 microseconds in all. */
void stand_in_graph(void) {
    call(ID(cuGraphLaunch), 0, CUDA_SUCCESS);
    uint64_t start = now();
    for (int node = 0; node < 3; node++) kernel("node", start + node * 10000, 20000, 9);
}

static void *backward_pass(void *unused) {
    pthread_setname_np(pthread_self(), "pt_autograd_0");
    nap(300);
    stand_in_graph();
    return unused;
}

/* As PyTorch does, it launches from a thread of its own while the caller waits. */
void stand_in_backward(void) { pthread_join(start(backward_pass, 0), 0); }

void stand_in_the_rest(void) {
    call(ID(cuLaunchKernel), 0, CUDA_ERROR_INVALID_VALUE);
    call(ID(cuMemAlloc_v2), &(cuMemAlloc_v2_params){.dptr = &(CUdeviceptr){0x7000}, .bytesize = 4096}, CUDA_SUCCESS);
    emit((Record){.memory = {.kind = CUPTI_ACTIVITY_KIND_MEMORY2, .correlationId = correlation, .deviceId = 2,
        .memoryOperationType = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
        .address = 0x7000, .bytes = 4096, .timestamp = now()}});
    call(ID(cuMemcpyHtoD_v2), 0, CUDA_SUCCESS);
    uint64_t start = now();
    emit((Record){.copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY, WORK(start, 2000), .bytes = 100,
        .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, .graphId = 9, .graphNodeId = 99}});
    call(ID(cuMemcpyPeer), 0, CUDA_SUCCESS);
    emit((Record){.peer = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2, WORK(start + 50000000, 3000), .bytes = 200, .graphId = 9, .graphNodeId = 99}});
    call(ID(cuMemsetD8_v2), 0, CUDA_SUCCESS);
    emit((Record){.fill = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, WORK(start + 60000000, 4000), .bytes = 300, .graphId = 9, .graphNodeId = 99}});
    call(ID(cuEventRecord), &(cuEventRecord_params){.hEvent = (CUevent)555, .hStream = (CUstream)(21 * 16)}, CUDA_SUCCESS);
    call(ID(cuStreamWaitEvent_ptsz), &(cuStreamWaitEvent_ptsz_params){.hEvent = (CUevent)555}, CUDA_SUCCESS);
    call(ID(cuStreamSynchronize), &(cuStreamSynchronize_params){0}, CUDA_SUCCESS);
}

static void *launch_beside(void *unused) { return call(ID(cuLaunchKernel), 0, CUDA_SUCCESS), unused; }
static void wait_for_other_launch(void) { pthread_join(start(launch_beside, 0), 0); }

/* A counted launch returns only when its kernel has ended, and this kernel waits for another thread's. */
void stand_in_waiting_kernel(void) {
    within_call = wait_for_other_launch;
    call(ID(cuLaunchKernel), 0, CUDA_SUCCESS);
}

static uint64_t peer_ends;
static void wait_for_peer(void) { while (now() < peer_ends) nap(1); }

/* One thread drives two GPUs, and waits for a stream of the one that is not current. */
void stand_in_two_devices(void) {
    call(ID(cuLibraryLoadData), 0, CUDA_SUCCESS);
    call(ID(cuGraphInstantiateWithFlags), &(cuGraphInstantiateWithFlags_params){.flags = CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH}, CUDA_SUCCESS);
    call(ID(cuLaunchKernel), 0, CUDA_SUCCESS);
    uint64_t start = now();
    emit((Record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = "on_peer", .start = start, .end = start + 400000000,
        .deviceId = 1, .contextId = 2, .streamId = FIRST_STREAM_OF_PEER, .correlationId = correlation}});
    peer_ends = start + 401000000, within_call = wait_for_peer;
    call(ID(cuStreamSynchronize), &(cuStreamSynchronize_params){(CUstream)(FIRST_STREAM_OF_PEER * 16)}, CUDA_SUCCESS);
}

static CUdeviceptr next_address(size_t bytes) {
    static CUdeviceptr next = 1ul << 40;
    return (next += bytes) - bytes;
}

/* It fails at 500 MB or more but for one segment of 1 GB, and then leaves the address as it was. */
APART cudaError_t cudaMalloc(void **address, size_t bytes) {
    CUresult result = bytes >= 5e8 && bytes != 1e9 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
    if (!result) *address = (void *)next_address(bytes);
    call(ID(cuMemAlloc_v2), &(cuMemAlloc_v2_params){.dptr = (CUdeviceptr *)address, .bytesize = bytes}, result);
    return (cudaError_t)result;
}

cudaError_t cudaFree(void *address) {
    return call(ID(cuMemFree_v2), &(cuMemFree_v2_params){.dptr = (CUdeviceptr)address}, CUDA_SUCCESS), cudaSuccess;
}

/* Resets the device, and leaves 1, 2 and 4 MB on it, by three other ways to allocate. */
APART void stand_in_allocate_otherwise(void) {
    CUdeviceptr address = next_address(1000000);
    call(ID(cuDevicePrimaryCtxReset_v2), &(cuDevicePrimaryCtxReset_v2_params){2}, CUDA_SUCCESS);
    call(ID(cuMemAllocPitch_v2), &(cuMemAllocPitch_v2_params){&address, &(size_t){1000}, 900, 1000, 4}, CUDA_SUCCESS);
    for (int turn = 0; turn < 2; turn++) {
        address = next_address(2000000);
        call(ID(cuMemAllocAsync), &(cuMemAllocAsync_params){.dptr = &address, .bytesize = 2000000}, CUDA_SUCCESS);
        if (turn == 0) call(ID(cuMemFreeAsync), &(cuMemFreeAsync_params){.dptr = address}, CUDA_SUCCESS);
    }
    CUmemAllocationProp where = {.location = {CU_MEM_LOCATION_TYPE_DEVICE, 2}};
    address = next_address(12000000);
    for (CUmemGenericAllocationHandle handle = 1; handle <= 3; handle++) {
        /* The third handle is a peer's. */
        if (handle < 3) call(ID(cuMemCreate), &(cuMemCreate_params){&handle, 4000000, &where}, CUDA_SUCCESS);
        call(ID(cuMemMap), &(cuMemMap_params){address + (handle - 1) * 4000000, 4000000, 0, handle}, CUDA_SUCCESS);
    }
    call(ID(cuMemUnmap), &(cuMemUnmap_params){address, 4000000}, CUDA_SUCCESS);
    call(ID(cuMemAllocHost_v2), &(cuMemAllocHost_v2_params){(void **)&address, 8000000}, CUDA_SUCCESS);
}

#define PAGES(what, ...)                                                                                  \
    if (is_paging_on[CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##what])                                  \
        emit((Record){.paging = {.kind = CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, .address = 0x101000, \
            .counterKind = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##what, .start = start, __VA_ARGS__}});
#define CAUSE(name) .flags = CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_##name

APART cudaError_t cudaMallocManaged(void **address, size_t bytes, unsigned flags) {
    *address = (void *)0x100000;
    call(ID(cuMemAllocManaged), &(cuMemAllocManaged_params){.dptr = (CUdeviceptr *)address, .bytesize = bytes}, CUDA_SUCCESS);
    return cudaSuccess;
}

void stand_in_page(CUdeviceptr address) {
    call(ID(cuLaunchKernel), 0, CUDA_SUCCESS);
    uint64_t start = now();
    kernel("pager", start, 100000, 0);
    for (int trip = 0; trip < 2; trip++) {
        start += 10000;
        PAGES(GPU_PAGE_FAULT, .end = start + 3000, .value = 5, .srcId = 2, .flags = CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_WRITE)
        PAGES(BYTES_TRANSFER_HTOD, .end = start + 1000, .value = 8192, .dstId = 2, CAUSE(COHERENCE))
        PAGES(CPU_PAGE_FAULT_COUNT, .value = 0x401234)
        PAGES(BYTES_TRANSFER_DTOH, .end = start + 2000, .value = 8192, .srcId = 2, CAUSE(COHERENCE))
    }
    PAGES(THRASHING, .value = 8192)
    nap(1);
    call(ID(cuMemFree_v2), &(cuMemFree_v2_params){.dptr = address}, CUDA_SUCCESS);
    start = now();
    PAGES(BYTES_TRANSFER_DTOD, .end = start + 1000, .value = 4096, .srcId = 2, .dstId = 1, CAUSE(USER))
}
