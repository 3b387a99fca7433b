/* What the stand-in for HIP and HSA offers. As in ROCm, each call goes through a table, which the SDK fills. */
#define RUNTIME_CALLS(X)                                                                                            \
    X(stand_in_start_hsa) X(stand_in_kernel) X(stand_in_the_rest) X(stand_in_streams) X(stand_in_hold_back)         \
    X(stand_in_wait_for_samples) X(stand_in_segments) X(hipMallocManaged) X(hipSetDevice) X(hipMalloc) X(hipFree)

#define AS_FIELD(name) void (*name)(uint64_t, uint64_t);
typedef struct { RUNTIME_CALLS(AS_FIELD) } RuntimeTable;

static inline uint64_t stand_in_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}
