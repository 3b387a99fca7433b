/* Stands in for rocprofiler-sdk, and for the HIP and HSA behind it: a processor and two GPUs. */
#include "work.h"

#include "rocm_layouts.h"

enum { OK, FAILED, LOCKED = 16, TOO_MANY = 38 };
enum { COPY_RECORD = 10, KERNEL_RECORD = 11, ALLOCATION_RECORD = VERSION >= 10000 ? 16 : 17 };
enum { GET_DEVICE, LAUNCH, MEMCPY, MALLOC, MALLOC_MANAGED, FREE, SET_DEVICE };
#define COUNT(array) (sizeof array / sizeof *array)

#if VERSION < 10000
#define rocprofiler_create_counter_config rocprofiler_create_profile_config
#endif
#if VERSION < 500
#define rocprofiler_configure_callback_dispatch_counting_service rocprofiler_configure_callback_dispatch_profile_counting_service
#define rocprofiler_configure_device_counting_service rocprofiler_configure_agent_profile_counting_service
#define rocprofiler_sample_device_counting_service rocprofiler_sample_agent_profile_counting_service
#endif

static const char *OPERATIONS[15][7] = {
    [HIP] = {"hipGetDevice", "hipLaunchKernel", "hipMemcpy", "hipMalloc", "hipMallocManaged", "hipFree", "hipSetDevice"},
    [HSA_AMD] = {"hsa_amd_pointer_info", "hsa_amd_memory_async_copy"},
    [SCRATCH] = {"SCRATCH_MEMORY_NONE", "SCRATCH_MEMORY_ALLOC"},
    [RCCL] = {VERSION >= 500 ? "ncclAllReduce" : 0},
};
static const Agent AGENTS[] = {
    {.id = {30}, .type = 1, .name = "processor"},
    {.id = {31}, .type = 2, .gpu_id = 12605, .name = "gfx950", .product_name = "Stand-in"},
    {.id = {32}, .type = 2, .gpu_id = 54552, .name = "gfx950", .product_name = "Stand-in"},
};
/* Instance i has the value first + i. */
static const struct { const char *name, *expression; int instances; double first; } COUNTERS[] = {
    {"SQ_WAVES", "", 100, 0}, {"MemUnitBusy", "x", 3, 79}, {"VALUBusy", "x", 1, 10},
    {"FETCH_SIZE", "x", 1, 3000}, {"WRITE_SIZE", "x", 1, 1000}, {"GRBM_COUNT", "", 2, 500},
};

typedef void OnCallback(Callback, uint64_t *, void *);
typedef void OnBuffer(Id, Id, Header **, size_t, void *, uint64_t);
typedef struct { OnBuffer *callback; void *data; Header *headers[512]; size_t count; } Buffer;
typedef struct { Id buffer, agent; void (*on_start)(Id, Id, int (*)(Id, Id), void *); void *data; uint64_t set; } Context;

static Tool *tool;
static int is_configuring, is_running, is_holding_back, context_count, buffer_count;
static uint64_t traced_operations[15], traced_records, correlation, dispatches, samples;
static OnCallback *on_callback;
static void (*on_dispatch)(Counted, Id *, uint64_t *, void *), (*on_values)(Counted, Value *, size_t, uint64_t, void *);
static Buffer buffers[4];
static Context contexts[4];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t flushed = PTHREAD_COND_INITIALIZER;

uint64_t stand_in_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

int rocprofiler_create_context(Id *context) { return is_configuring && !context->handle ? (context->handle = ++context_count, OK) : LOCKED; }
int rocprofiler_stop_context(Id context) { return contexts[context.handle].set = 0, OK; }
static int choose_set(Id context, Id set) { return contexts[context.handle].set = set.handle, OK; }

int rocprofiler_start_context(Id id) {
    Context *context = &contexts[id.handle];
    REQUIRE(is_running || !context->on_start);
    if (context->on_start) context->on_start(id, context->agent, choose_set, context->data);
    return OK;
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
    while (count--) traced_operations[kind] |= 1 << operations[count];
    return on_callback = callback, OK;
}

int rocprofiler_query_buffer_tracing_kind_name(int kind, const char **name, uint64_t *length) {
    const char *names[21] = {[COPY_RECORD] = "MEMORY_COPY", [KERNEL_RECORD] = "KERNEL_DISPATCH", [ALLOCATION_RECORD] = VERSION >= 600 ? "MEMORY_ALLOCATION" : 0};
    return kind < 21 && names[kind] ? (*name = names[kind], OK) : FAILED;
}

int rocprofiler_query_callback_tracing_kind_operation_name(int kind, int operation, const char **name, uint64_t *length) {
    return operation < 7 && OPERATIONS[kind][operation] ? (*name = OPERATIONS[kind][operation], OK) : FAILED;
}

int rocprofiler_query_available_agents(int version, int (*callback)(int, const Agent **, size_t, void *), size_t size, void *data) {
    return version == 1 && size <= sizeof(Agent) ? callback(1, (const Agent *[]){AGENTS, AGENTS + 1, AGENTS + 2}, 3, data) : FAILED;
}

int rocprofiler_iterate_agent_supported_counters(Id agent, int (*callback)(Id, Id *, size_t, void *), void *data) {
    return callback(agent, (Id[]){{0}, {1}, {2}, {3}, {4}, {5}}, COUNT(COUNTERS), data);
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
    return getenv("REFUSE_COUNTERS") ? FAILED : (on_dispatch = first, on_values = second, OK);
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
    REQUIRE(context->set);
    for (size_t at = 0, count = read_set(context->set, 0, values); at < count; at++)
        emit(&buffers[context->buffer.handle], 3, 2, &values[at], sizeof *values);
    return __atomic_add_fetch(&samples, 1, __ATOMIC_RELAXED), OK;
}

static void tell(int kind, int operation, int phase, uint64_t id, void *payload, uint64_t *kept) {
    if (traced_operations[kind] >> operation & 1) on_callback((Callback){{1}, gettid(), {id}, kind, operation, phase, payload}, kept, 0);
}

#define TRACE(kind, operation, work, ...)                        \
    do {                                                         \
        Call call = {sizeof call, __VA_ARGS__};                  \
        uint64_t id = ++correlation, kept = 0;                   \
        tell(kind, operation, ENTER, id, &call, &kept);          \
        work;                                                    \
        tell(kind, operation, EXIT, id, &call, &kept);           \
    } while (0)

static void finalize(void) { tool->finalize(tool->tool_data); }

/* As rocprofiler-register does, it loads the tool before the runtime starts. */
int hsa_init(void) {
    const char *path = getenv("ROCP_TOOL_LIBRARIES");
    if (path) {
        Tool *(*configure)(uint32_t, const char *, uint32_t, Client *) = dlsym(dlopen(path, RTLD_LOCAL | RTLD_LAZY), "rocprofiler_configure");
        Client client = {0};
        REQUIRE(configure && getenv("ROCPROFILER_REGISTER_LIBRARY"));
        if ((tool = configure(VERSION, "", 0, &client))) {
            REQUIRE(!strcmp(client.name, "taut") && tool->size == sizeof *tool);
            is_configuring = 1, tool->initialize(0, tool->tool_data), is_configuring = 0;
            atexit(finalize);
        }
    }
    is_running = 1;
    tell(CODE_OBJECT, 2, ENTER, 0, &(Symbol){.kernel_id = 7, .kernel_name = "_Z5scalePfi.kd", .arch_vgpr_count = 24}, &(uint64_t){0});
    tell(CODE_OBJECT, 2, ENTER, 0, &(Symbol){.kernel_id = 8, .kernel_name = "ncclDevKernel.kd"}, &(uint64_t){0});
    return 0;
}

static void dispatch(uint64_t id, uint64_t kernel, int gpu, uint64_t length) {
    Dispatch info = {72, AGENTS[1 + gpu].id, {16}, kernel, ++dispatches, 0, 1024, {64, 2, 1}, {640, 6, 1}};
    uint64_t start = stand_in_now();
    Counted counted = {.correlation_id = {id}, .dispatch_info = info};
#if VERSION >= 500
    counted.start_timestamp = start, counted.end_timestamp = start + length;
#endif
    Id set = {0};
    Value values[128];
    for (int phase = ENTER; phase <= EXIT; phase++) tell(DISPATCH, 1, phase, id, &(Enqueue){.dispatch_info = info}, &(uint64_t){0});
    if (on_dispatch) on_dispatch(counted, &set, &(uint64_t){0}, 0);
    if (set.handle) on_values(counted, values, read_set(set.handle, dispatches, values), 0, 0);
    emit(&buffers[1], 1, KERNEL_RECORD, &(Kernel){0, KERNEL_RECORD, 2, {id}, gettid(), start, start + length, info}, sizeof(Kernel));
}

void stand_in_launch(int gpu, uint64_t length) {
    TRACE(HIP, GET_DEVICE, );
    TRACE(HIP, LAUNCH, dispatch(id, 7, gpu, length));
}

void hipMallocManaged(void **address, size_t bytes) {
    TRACE(HIP, MALLOC_MANAGED, *address = (void *)0x7f0000000000, {(uintptr_t)address, bytes});
}

void hipSetDevice(int device) { TRACE(HIP, SET_DEVICE, , {device}); }
void hipMalloc(void **address, size_t bytes) { TRACE(HIP, MALLOC, *address = (void *)0x9000, {(uintptr_t)address, bytes}); }
void hipFree(void *address) { TRACE(HIP, FREE, , {(uintptr_t)address}); }

static void allocation(uint64_t id, int operation, Id agent, uint64_t bytes) {
    Allocation record = {0, ALLOCATION_RECORD, operation, {id}, gettid(), stand_in_now(), stand_in_now(), agent, 0x7000, bytes};
    emit(&buffers[1], 1, ALLOCATION_RECORD, &record, sizeof record);
}

static void copy(uint64_t id) {
    uint64_t start = stand_in_now();
    emit(&buffers[1], 1, COPY_RECORD, &(Copy){0, COPY_RECORD, 2, {id}, gettid(), start, start + 2000, AGENTS[2].id, AGENTS[0].id, 100}, sizeof(Copy));
}

void stand_in_the_rest(void) {
    TRACE(HIP, LAUNCH, /* It fails, and so dispatches nothing. */);
    TRACE(HIP, MALLOC, allocation(id, 1, AGENTS[2].id, 4096));
    TRACE(HIP, MEMCPY, TRACE(HSA_AMD, 1, copy(id)));
    TRACE(HIP, FREE, allocation(id, 3, (Id){0}, 0));
    TRACE(SCRATCH, 1, );
    TRACE(MARKER, 1, , {(uintptr_t) "pushed"});
    TRACE(MARKER, 3, , {(uintptr_t) "started"}, 5);
    TRACE(RCCL, 0, dispatch(id, 8, 1, 5000));
    TRACE(MARKER, 2, );
    TRACE(MARKER, 4, , {5});
}

/* Waits for the tool's own next flush, and lets no later one through. */
void stand_in_hold_back(void) {
    pthread_mutex_lock(&lock);
    while (buffers[1].count) pthread_cond_wait(&flushed, &lock);
    is_holding_back = 1;
    pthread_mutex_unlock(&lock);
}

void stand_in_wait_for_samples(uint64_t count) {
    while (__atomic_load_n(&samples, __ATOMIC_RELAXED) < count) nap(1);
}
