/* rocprofiler-sdk's structures, in the version that -DVERSION names (400, 500, 600 or 10000 and up).
 * With -DPUBLISHED, those that AMD's headers have are held against them. */
#include <stddef.h>
#include <stdint.h>

typedef struct { uint64_t handle; } Id;
typedef struct { uint32_t x, y, z; } Sizes;
typedef struct { uint64_t internal, external; } AsyncCorrelation;
#if VERSION >= 10000
typedef struct { uint64_t internal, external, ancestor; } Correlation;
typedef struct { size_t size; const char *name; uint32_t handle; } Client;
#else
typedef AsyncCorrelation Correlation;
typedef struct { const char *name; uint32_t handle; } Client;
#endif

typedef struct { size_t size; int (*initialize)(void *, void *); void (*finalize)(void *); void *tool_data; } Tool;
typedef struct { uint32_t category, kind; void *payload; } Header;

typedef struct {
    Id context_id;
    uint64_t thread_id;
    Correlation correlation_id;
    uint32_t kind, operation, phase;
    void *payload;
} Callback;

typedef struct {
    uint64_t size;
    Id id;
    uint32_t type;
    char unused[96];
    uint32_t drm_render_minor;
    char more_unused[72];
    uint64_t gpu_id;
    char also_unused[48];
    const char *name, *vendor_name, *product_name, *model_name;
    uint32_t node_ids[3], runtime_visibility;
} Agent;

typedef struct {
    uint64_t size, kernel_id, code_object_id;
    const char *kernel_name;
    uint64_t kernel_object;
    uint32_t sizes[4], sgpr_count, arch_vgpr_count, accum_vgpr_count;
} Symbol;

typedef struct {
    uint64_t size;
    Id agent_id, queue_id;
    uint64_t kernel_id, dispatch_id;
    uint32_t private_segment_size, group_segment_size;
    Sizes workgroup_size, grid_size;
    char reserved[56];
} Dispatch;

#define TRACED(Kind) uint64_t size; uint32_t kind, operation; Kind correlation_id; uint64_t thread_id, start_timestamp, end_timestamp
typedef struct { TRACED(AsyncCorrelation); Dispatch dispatch_info; } Kernel;
typedef struct { TRACED(AsyncCorrelation); Id dst_agent_id, src_agent_id; uint64_t bytes; } Copy;
typedef struct { TRACED(Correlation); Id agent_id; uint64_t address, allocation_size; } Allocation;
typedef struct { uint64_t size, start_timestamp, end_timestamp; Dispatch dispatch_info; } Enqueue;
typedef struct { uint64_t size, args[2], retval; } Call;
typedef struct { uint64_t size, args[9]; } HipCall;

typedef struct { Id id; const char *name, *description, *block, *expression; uint8_t flags; } CounterInfo;

typedef struct {
    uint64_t id;
    double counter_value;
    uint64_t dispatch_id, user_data;
#if VERSION >= 600
    Id agent_id;
#endif
} Value;

typedef struct {
    uint64_t size;
    AsyncCorrelation correlation_id;
#if VERSION >= 500
    uint64_t start_timestamp, end_timestamp;
#endif
    Dispatch dispatch_info;
} Counted;

enum { HSA_AMD = 2, HIP = 5, MARKER = 7, CODE_OBJECT = 10, SCRATCH = 11, DISPATCH = 12, RCCL = 14 };
enum { COPY_REQUEST = 10, KERNEL_REQUEST = 11 };
enum { ENTER = 1, EXIT = 2 };

#ifdef PUBLISHED
#include <rocprofiler-sdk/agent.h>
#include <rocprofiler-sdk/buffer_tracing.h>
#include <rocprofiler-sdk/callback_tracing.h>
#include <rocprofiler-sdk/external_correlation.h>
#include <rocprofiler-sdk/registration.h>

#define SAME(Ours, theirs, field) static_assert(offsetof(Ours, field) == offsetof(rocprofiler_##theirs##_t, field), #field);
#define SAME_SIZE(Ours, theirs) static_assert(sizeof(Ours) == sizeof(rocprofiler_##theirs##_t), #Ours);
#define SAME_NUMBER(ours, theirs) static_assert((int)ours == (int)ROCPROFILER_##theirs, #theirs);
SAME(Client, client_id, name) SAME(Tool, tool_configure_result, finalize) SAME_SIZE(Tool, tool_configure_result)
SAME(Header, record_header, kind) SAME(Header, record_header, payload) SAME_SIZE(Callback, callback_tracing_record)
SAME(Callback, callback_tracing_record, correlation_id) SAME(Callback, callback_tracing_record, kind)
SAME(Callback, callback_tracing_record, phase) SAME(Callback, callback_tracing_record, payload)
SAME(Agent, agent_v0, id) SAME(Agent, agent_v0, type) SAME(Agent, agent_v0, gpu_id) SAME(Agent, agent_v0, name)
SAME(Agent, agent_v0, product_name) SAME_SIZE(Dispatch, kernel_dispatch_info) SAME(Dispatch, kernel_dispatch_info, kernel_id)
SAME(Dispatch, kernel_dispatch_info, group_segment_size) SAME(Dispatch, kernel_dispatch_info, grid_size)
SAME(Symbol, callback_tracing_code_object_kernel_symbol_register_data, kernel_name)
SAME(Symbol, callback_tracing_code_object_kernel_symbol_register_data, arch_vgpr_count)
SAME(Kernel, buffer_tracing_kernel_dispatch_record, start_timestamp) SAME(Kernel, buffer_tracing_kernel_dispatch_record, dispatch_info)
SAME(Call, callback_tracing_marker_api_data, args) SAME(HipCall, callback_tracing_hip_api_data, args)
SAME(Agent, agent_v0, drm_render_minor) SAME(Agent, agent_v0, runtime_visibility)
SAME(AsyncCorrelation, async_correlation_id, external) SAME(Kernel, buffer_tracing_kernel_dispatch_record, correlation_id)
static_assert(offsetof(rocprofiler_callback_tracing_marker_api_data_t, retval) + 8 == sizeof(rocprofiler_callback_tracing_marker_api_data_t), "");
static_assert(offsetof(rocprofiler_hip_api_args_t, hipMallocManaged.size) == 8, "");
#define IN_WORD(word, field) static_assert(offsetof(rocprofiler_hip_api_args_t, field) == 8 * word, #field);
IN_WORD(0, hipStreamWaitEvent.stream) IN_WORD(1, hipStreamWaitEvent.event) IN_WORD(1, hipEventRecord.stream)
IN_WORD(0, hipStreamCreateWithPriority.stream) IN_WORD(2, hipMemCreate.prop) IN_WORD(3, hipMemMap.handle)
static_assert(offsetof(hipMemAllocationProp, location.id) == 12 && hipMemLocationTypeDevice == 1, "");
SAME_NUMBER(HSA_AMD, CALLBACK_TRACING_HSA_AMD_EXT_API) SAME_NUMBER(HIP, CALLBACK_TRACING_HIP_RUNTIME_API)
SAME_NUMBER(MARKER, CALLBACK_TRACING_MARKER_CORE_API) SAME_NUMBER(CODE_OBJECT, CALLBACK_TRACING_CODE_OBJECT)
SAME_NUMBER(SCRATCH, CALLBACK_TRACING_SCRATCH_MEMORY) SAME_NUMBER(DISPATCH, CALLBACK_TRACING_KERNEL_DISPATCH)
SAME_NUMBER(RCCL, CALLBACK_TRACING_RCCL_API) SAME_NUMBER(ENTER, CALLBACK_PHASE_LOAD) SAME_NUMBER(EXIT, CALLBACK_PHASE_EXIT)
SAME_NUMBER(1, KERNEL_DISPATCH_ENQUEUE) SAME_NUMBER(2, CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER) SAME_NUMBER(2, AGENT_TYPE_GPU)
SAME_NUMBER(COPY_REQUEST, EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY) SAME_NUMBER(KERNEL_REQUEST, EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH)
SAME_NUMBER(1, BUFFER_CATEGORY_TRACING) SAME_NUMBER(3, BUFFER_CATEGORY_COUNTERS) SAME_NUMBER(2, BUFFER_POLICY_LOSSLESS)
#endif
