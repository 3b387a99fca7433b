/* Stands in for rocprofiler-sdk, and for what HIP and HSA do behind it: two processors, two GPUs and a hidden GPU. */
#include "work.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "rocm_layouts.h"
#include "rocm_runtime.h"

enum { OK, FAILED, STOPPED = 8, NO_SUCH_OPERATION = 5, LOCKED = 16, TOO_MANY = 38 };
enum { COPY_RECORD = 10, KERNEL_RECORD = 11, ALLOCATION_RECORD = VERSION >= 10000 ? 16 : 17 };
enum { GET_DEVICE, LAUNCH, MEMCPY, MALLOC, MALLOC_MANAGED, FREE, SET_DEVICE, CREATE_STREAM, RECORD, WAIT_EVENT, SYNCHRONISE,
       MEMSET, GRAPH, CREATE_MEMORY, MAP, UNMAP, LAUNCH_CONFIGURED, OPERATION_COUNT, NEW_OPERATION = 512 };
enum { SCALE = 7, COLLECTIVE, FILL, CONSUME };
#define COUNT(array) (sizeof array / sizeof *array)

#if VERSION < 10000
#define rocprofiler_create_counter_config rocprofiler_create_profile_config
#endif
#if VERSION < 500
#define rocprofiler_configure_callback_dispatch_counting_service rocprofiler_configure_callback_dispatch_profile_counting_service
#define rocprofiler_configure_device_counting_service rocprofiler_configure_agent_profile_counting_service
#define rocprofiler_sample_device_counting_service rocprofiler_sample_agent_profile_counting_service
#endif

static const char *OPERATIONS[15][OPERATION_COUNT] = {
    [HIP] = {"hipGetDevice", "hipLaunchKernel", "hipMemcpy", "hipMalloc", "hipMallocManaged", "hipFree", "hipSetDevice",
             "hipStreamCreate", "hipEventRecord", "hipStreamWaitEvent", "hipStreamSynchronize", "hipMemsetAsync", "hipGraphLaunch",
             "hipMemCreate", "hipMemMap", "hipMemUnmap", "hipDrvLaunchKernelEx"},
    [HSA_AMD] = {"hsa_amd_pointer_info", "hsa_amd_memory_async_copy"},
    [SCRATCH] = {"SCRATCH_MEMORY_NONE", "SCRATCH_MEMORY_ALLOC"},
    [RCCL] = {VERSION >= 500 ? "ncclAllReduce" : 0},
};
#define GPU(number, driver_id, visibility) \
    {.id = {31 + number}, .type = 2, .gpu_id = driver_id, .drm_render_minor = 128 + number, .name = "gfx950", .product_name = "Stand-in", \
     .runtime_visibility = VERSION >= 10000 ? visibility : 0}
static Agent AGENTS[] = {
    {.id = {29}, .type = 1, .name = "processor"}, {.id = {30}, .type = 1, .name = "processor"}, GPU(0, 12605, 15), GPU(1, 54552, 15), GPU(2, 6421, 0),
};
static Agent *const GPUS = AGENTS + 2, *const HIDDEN = AGENTS + 4;
/* Instance i has the value first + i. */
static const struct { const char *name, *expression; int instances; double first; } COUNTERS[] = {
    {"SQ_WAVES", "", 100, 0}, {"MemUnitBusy", "x", 3, 79}, {"VALUBusy", "x", 1, 10},
    {"FETCH_SIZE", "x", 1, 3000}, {"WRITE_SIZE", "x", 1, 1000}, {"GRBM_COUNT", "", 2, 500},
    {"TCC_HIT_sum", "x", 1, 300}, {"TCC_MISS_sum", "x", 1, 100},
};

typedef void OnCallback(Callback, uint64_t *, void *);
typedef int OnRequest(uint64_t, Id, int, uint32_t, uint64_t, uint64_t *, void *);
typedef void OnBuffer(Id, Id, Header **, size_t, void *, uint64_t);
typedef struct { OnBuffer *callback; void *data; Header *headers[512]; size_t count; } Buffer;
typedef struct { Id buffer, agent; void (*on_start)(Id, Id, int (*)(Id, Id), void *); void *data; uint64_t set; int lock; } Context;

static Tool *tool;
static OnRequest *on_request;
/* The context that counts kernels, and while it runs the process that has its thread. */
static _Atomic int counting_context, counting_process;
static _Atomic int ending_state;
static int is_configuring, is_running, is_holding_back, context_count, buffer_count;
static uint64_t traced_operations[15], traced_records, correlation, dispatches;
static OnCallback *on_callback;
static void (*on_dispatch)(Counted, Id *, uint64_t *, void *), (*on_values)(Counted, Value *, size_t, uint64_t, void *);
static Buffer buffers[5];
static Context contexts[5];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t flushed = PTHREAD_COND_INITIALIZER;

int rocprofiler_create_context(Id *context) { return is_configuring && !context->handle ? (context->handle = ++context_count, OK) : LOCKED; }
int rocprofiler_is_finalized(int *state) { return *state = ending_state, OK; }

int rocprofiler_configure_external_correlation_id_request_service(Id context, int *kinds, size_t count, OnRequest *callback, void *data) {
    REQUIRE(is_configuring && count == 2 && kinds[0] == COPY_REQUEST && kinds[1] == KERNEL_REQUEST);
    return on_request = callback, OK;
}

static uint64_t tag(int kind) {
    uint64_t value = 0;
    return on_request && on_request(gettid(), (Id){1}, kind, 0, 0, &value, 0) == 0 ? value : 0;
}

int rocprofiler_stop_context(Id context) {
    if (context.handle == counting_context) counting_process = 0;
    if (contexts[context.handle].lock) close(contexts[context.handle].lock);
    return contexts[context.handle].set = contexts[context.handle].lock = 0, OK;
}

static int choose_set(Id context, Id set) { return contexts[context.handle].set = set.handle, OK; }

int rocprofiler_start_context(Id id) {
    Context *context = &contexts[id.handle];
    REQUIRE(is_running || !context->on_start);
    if (ending_state) return LOCKED;
    if (id.handle == counting_context) counting_process = getpid();
    if (!context->on_start) return OK;
    if (context->agent.handle == HIDDEN->id.handle) return FAILED;
    /* A start would reset the counters under another process. */
    char name[32];
    sprintf(name, "counters of %lu", context->agent.handle);
    REQUIRE(flock(context->lock = creat(name, 0600), LOCK_EX | LOCK_NB) == 0);
    return context->on_start(id, context->agent, choose_set, context->data), OK;
}

int rocprofiler_create_buffer(Id context, size_t size, size_t watermark, int policy, OnBuffer *callback, void *data, Id *id) {
    REQUIRE(is_configuring && watermark < size && policy == 2 && !id->handle);
    buffers[id->handle = ++buffer_count] = (Buffer){callback, data};
    return OK;
}

static void *hand_in(void *argument) {
    Buffer *buffer = argument;
    buffer->callback((Id){1}, (Id){buffer - buffers}, buffer->headers, buffer->count, buffer->data, 0);
    return 0;
}

int rocprofiler_flush_buffer(Id id) {
    pthread_mutex_lock(&lock);
    if (buffers[id.handle].count && !is_holding_back) pthread_join(start(hand_in, &buffers[id.handle]), 0), buffers[id.handle].count = 0;
    pthread_cond_signal(&flushed);
    return pthread_mutex_unlock(&lock);
}

static void emit(Buffer *buffer, uint32_t category, uint32_t kind, const void *record, size_t size) {
    if (category == 1 && !(traced_records >> kind & 1)) return;
    Header *header = malloc(sizeof *header);
    *header = (Header){category, kind, memcpy(malloc(size), record, size)};
    pthread_mutex_lock(&lock);
    buffer->headers[buffer->count++] = header;
    pthread_mutex_unlock(&lock);
}

int rocprofiler_configure_buffer_tracing_service(Id context, int kind, int *operations, size_t count, Id buffer) {
    return is_configuring ? (traced_records |= 1 << kind, OK) : LOCKED;
}

int rocprofiler_configure_callback_tracing_service(Id context, int kind, int *operations, size_t count, OnCallback *callback, void *data) {
    REQUIRE(is_configuring && count > 0);
    on_callback = callback;
    for (size_t at = 0; at < count; at++) {
        if (operations[at] >= NEW_OPERATION) return NO_SUCH_OPERATION;
        traced_operations[kind] |= 1 << operations[at];
    }
    return OK;
}

int rocprofiler_query_buffer_tracing_kind_name(int kind, const char **name, uint64_t *length) {
    const char *names[21] = {[COPY_RECORD] = "MEMORY_COPY", [KERNEL_RECORD] = "KERNEL_DISPATCH", [ALLOCATION_RECORD] = VERSION >= 600 ? "MEMORY_ALLOCATION" : 0};
    return kind < 21 && names[kind] ? (*name = names[kind], OK) : FAILED;
}

int rocprofiler_query_callback_tracing_kind_operation_name(int kind, int operation, const char **name, uint64_t *length) {
    if (kind == HIP && operation == NEW_OPERATION && getenv("NEWER_HIP")) return *name = "hipExtHostAlloc", OK;
    return operation < OPERATION_COUNT && OPERATIONS[kind][operation] ? (*name = OPERATIONS[kind][operation], OK) : FAILED;
}

int rocprofiler_query_available_agents(int version, int (*callback)(int, const Agent **, size_t, void *), size_t size, void *data) {
    if (getenv("RADEON")) GPUS[0].name = GPUS[1].name = "gfx1100";
    return version == 1 && size <= sizeof(Agent) ? callback(1, (const Agent *[]){AGENTS, AGENTS + 1, GPUS, GPUS + 1, HIDDEN}, 5, data) : FAILED;
}

int rocprofiler_iterate_agent_supported_counters(Id agent, int (*callback)(Id, Id *, size_t, void *), void *data) {
    return callback(agent, (Id[]){{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}, COUNT(COUNTERS), data);
}

int rocprofiler_query_counter_info(Id id, int version, CounterInfo *info) {
    return *info = (CounterInfo){id, COUNTERS[id.handle].name, "What it counts", "", COUNTERS[id.handle].expression}, OK;
}

int rocprofiler_query_record_counter_id(uint64_t instance, Id *counter) { return counter->handle = instance >> 48, OK; }

/* A set's id has a bit for each counter. */
int rocprofiler_create_counter_config(Id agent, Id *counters, size_t count, Id *set) {
    REQUIRE(is_running && !set->handle);
    if (count > 3) return TOO_MANY;
    while (count--) set->handle |= 1 << counters[count].handle;
    return OK;
}

int rocprofiler_configure_callback_dispatch_counting_service(Id context, void *first, void *data, void *second, void *more) {
    return getenv("REFUSE_COUNTERS") ? FAILED : (counting_context = context.handle, on_dispatch = first, on_values = second, OK);
}

int rocprofiler_configure_device_counting_service(Id context, Id buffer, Id agent, void *on_start, void *data) {
    return contexts[context.handle] = (Context){buffer, agent, on_start, data}, OK;
}

static size_t read_set(uint64_t set, uint64_t dispatch, Value *values) {
    size_t count = 0;
    for (uint64_t counter = 0; counter < COUNT(COUNTERS); counter++)
        for (int instance = 0; set >> counter & 1 && instance < COUNTERS[counter].instances; instance++)
            values[count++] = (Value){counter << 48 | instance, COUNTERS[counter].first + instance, dispatch};
    return count;
}

int rocprofiler_sample_device_counting_service(Id id, uint64_t tag, int flags) {
    Context *context = &contexts[id.handle];
    Value values[128];
    if (ending_state) return STOPPED;
    REQUIRE(context->set);
    for (size_t at = 0, count = read_set(context->set, 0, values); at < count; at++)
        emit(&buffers[context->buffer.handle], 3, 2, &values[at], sizeof *values);
    FILE *samples = fopen("samples", "a");
    fprintf(samples, "%2d %12d\n", (int)context->agent.handle, getpid());
    return fclose(samples), OK;
}

static void tell(int kind, int operation, int phase, uint64_t id, void *payload, uint64_t *kept) {
    if (traced_operations[kind] >> operation & 1) on_callback((Callback){{1}, gettid(), {id}, kind, operation, phase, payload}, kept, 0);
}

#define TRACE(kind, operation, work, ...)                        \
    do {                                                         \
        HipCall call = {sizeof call, __VA_ARGS__};               \
        uint64_t id = ++correlation, kept = 0;                   \
        tell(kind, operation, ENTER, id, &call, &kept);          \
        work;                                                    \
        tell(kind, operation, EXIT, id, &call, &kept);           \
    } while (0)

/* The contexts are stopped by the time that the tool is told. The real SDK hangs where this requirement fails. */
static void finalize(void) {
    REQUIRE(!counting_process || counting_process == getpid());
    ending_state = -1, tool->finalize(tool->tool_data), ending_state = 1;
}

static void stand_in_start_hsa(void) {
    static const char *SYMBOLS[] = {[SCALE] = "_Z5scalePfi.kd", "ncclDevKernel.kd", "__amd_rocclr_fillBufferAligned.kd", "consume.kd"};
    is_running = 1;
    for (int kernel = SCALE; kernel <= CONSUME; kernel++)
        tell(CODE_OBJECT, 2, ENTER, 0, &(Symbol){.kernel_id = kernel, .kernel_name = SYMBOLS[kernel], .arch_vgpr_count = 24}, &(uint64_t){0});
}

static void dispatch_at(uint64_t id, uint64_t kernel, int gpu, uint64_t start, uint64_t length) {
    Dispatch info = {72, GPUS[gpu].id, {16}, kernel, ++dispatches, 0, 1024, {64, 2, 1}, {640, 6, 1}};
    Counted counted = {.correlation_id = {id}, .dispatch_info = info};
#if VERSION >= 500
    counted.start_timestamp = start, counted.end_timestamp = start + length;
#endif
    Id set = {0};
    Value values[128];
    for (int phase = ENTER; phase <= EXIT; phase++) tell(DISPATCH, 1, phase, id, &(Enqueue){.dispatch_info = info}, &(uint64_t){0});
    if (counting_process) on_dispatch(counted, &set, &(uint64_t){0}, 0);
    if (set.handle && !getenv("KERNELS_WAIT")) on_values(counted, values, read_set(set.handle, dispatches, values), 0, 0);
    emit(&buffers[1], 1, KERNEL_RECORD, &(Kernel){0, KERNEL_RECORD, 2, {id, tag(KERNEL_REQUEST)}, gettid(), start, start + length, info}, sizeof(Kernel));
}

static void dispatch(uint64_t id, uint64_t kernel, int gpu, uint64_t length) { dispatch_at(id, kernel, gpu, stand_in_now(), length); }

static void stand_in_kernel(int gpu, uint64_t length) {
    TRACE(HIP, SET_DEVICE, , {gpu});
    TRACE(HIP, GET_DEVICE, );
    TRACE(HIP, LAUNCH, dispatch(id, SCALE, gpu, length));
}

static void hipMallocManaged(void **address, size_t bytes) {
    TRACE(HIP, MALLOC_MANAGED, *address = (void *)0x7f0000000000, {(uintptr_t)address, bytes});
}

static void hipSetDevice(int device) { TRACE(HIP, SET_DEVICE, , {device}); }
static void hipMalloc(void **address, size_t bytes) { TRACE(HIP, MALLOC, *address = (void *)0x9000, {(uintptr_t)address, bytes}); }
static void hipFree(void *address) { TRACE(HIP, FREE, , {(uintptr_t)address}); }

static void allocation(uint64_t id, int operation, Id agent, uint64_t bytes) {
    Allocation record = {0, ALLOCATION_RECORD, operation, {id}, gettid(), stand_in_now(), stand_in_now(), agent, 0x7000, bytes};
    emit(&buffers[1], 1, ALLOCATION_RECORD, &record, sizeof record);
}

static void copy(uint64_t id) {
    uint64_t start = stand_in_now();
    emit(&buffers[1], 1, COPY_RECORD, &(Copy){0, COPY_RECORD, 2, {id, tag(COPY_REQUEST)}, gettid(), start, start + 2000, GPUS[1].id, AGENTS[1].id, 100}, sizeof(Copy));
}

static void stand_in_the_rest(void) {
    hipSetDevice(1);
    TRACE(HIP, LAUNCH, /* It fails, and so dispatches nothing. */);
    TRACE(HIP, MALLOC, allocation(id, 1, GPUS[1].id, 4096));
    TRACE(HIP, MEMCPY, TRACE(HSA_AMD, 1, copy(id)));
    TRACE(HIP, FREE, allocation(id, 3, (Id){0}, 0));
    TRACE(SCRATCH, 1, );
    TRACE(MARKER, 1, , {(uintptr_t) "pushed"});
    TRACE(MARKER, 3, , {(uintptr_t) "started", 0, 5});
    TRACE(RCCL, 0, dispatch(id, COLLECTIVE, 1, 5000));
    TRACE(MARKER, 2, );
    TRACE(MARKER, 4, , {5});
}

/* Waits for the tool's own next flush, and lets no later one through. */
static void stand_in_hold_back(void) {
    pthread_mutex_lock(&lock);
    while (buffers[1].count) pthread_cond_wait(&flushed, &lock);
    is_holding_back = 1;
    pthread_mutex_unlock(&lock);
}

/* Counts those of all processes. */
static void stand_in_wait_for_samples(uint64_t count) {
    enum { LINE_BYTES = 16 };
    for (struct stat samples; stat("samples", &samples) || samples.st_size < count * LINE_BYTES;) nap(1);
}

/* Two streams share a queue. The second waits for a kernel of the first, and the host for the second alone. */
static void stand_in_streams(void) {
    enum { EVENT = 0x5550, GRAPH_HANDLE = 0x6660, MILLISECOND = 1000000 };
    uint64_t first, second;
    TRACE(HIP, CREATE_STREAM, first = 0x1110, {(uintptr_t)&first});
    TRACE(HIP, CREATE_STREAM, second = 0x2220, {(uintptr_t)&second});
    uint64_t produced = stand_in_now() + 400 * MILLISECOND, consumed = produced + 11 * MILLISECOND;
    TRACE(HIP, LAUNCH, dispatch(id, SCALE, 0, produced - stand_in_now()), {[6] = first});
    TRACE(HIP, RECORD, , {EVENT, first});
    TRACE(HIP, WAIT_EVENT, , {second, EVENT});
    TRACE(HIP, LAUNCH_CONFIGURED, dispatch_at(id, CONSUME, 0, produced + MILLISECOND, 10 * MILLISECOND), {(uintptr_t)(uint64_t[]){[4] = second}});
    TRACE(HIP, SYNCHRONISE, while (stand_in_now() < consumed) nap(1), {second});
    TRACE(HIP, MEMSET, dispatch(id, FILL, 0, 1000), {[3] = 0});
    TRACE(HIP, GRAPH, (dispatch(id, COLLECTIVE, 0, 1000), dispatch(id, COLLECTIVE, 0, 1000)), {GRAPH_HANDLE, first});
}

/* As PyTorch's expandable segments do, it maps 4 MB twice and unmaps one. */
static void stand_in_segments(void) {
    for (uint64_t handle = 1; handle <= 2; handle++) {
        TRACE(HIP, CREATE_MEMORY, , {(uintptr_t)&handle, 4000000, (uintptr_t)(uint32_t[]){1, 0, 1, 1}});
        TRACE(HIP, MAP, , {handle << 32, 4000000, 0, handle});
    }
    TRACE(HIP, UNMAP, , {1ul << 32, 4000000});
}

void rocprofiler_set_api_table(RuntimeTable *table) {
#define FILL_IN(name) table->name = (void *)name;
    RUNTIME_CALLS(FILL_IN)
    Tool *(*configure)(uint32_t, const char *, uint32_t, Client *) = dlsym(dlopen(getenv("ROCP_TOOL_LIBRARIES"), RTLD_LOCAL | RTLD_LAZY), "rocprofiler_configure");
    Client client = {0};
    REQUIRE(configure);
    if ((tool = configure(VERSION, "", 0, &client))) {
        REQUIRE(!strcmp(client.name, "taut") && tool->size == sizeof *tool);
        is_configuring = 1, tool->initialize(0, tool->tool_data), is_configuring = 0;
        atexit(finalize);
    }
}
