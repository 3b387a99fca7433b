/* Stands in for HIP and HSA, or with -DREGISTER for rocprofiler-register, which loads the SDK for them. */
#include "work.h"

#include <stdint.h>

#include "rocm_runtime.h"

int rocprofiler_register_library_api_table(const char *name, void *import, uint32_t version, void **tables, uint64_t count, uint64_t *id);

#ifdef REGISTER
int rocprofiler_register_library_api_table(const char *name, void *import, uint32_t version, void **tables, uint64_t count, uint64_t *id) {
    const char *named = getenv("ROCPROFILER_REGISTER_LIBRARY");
    if (!named && !getenv("ROCP_TOOL_LIBRARIES")) return 1;
    void (*set_table)(void *) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    if (!set_table) set_table = dlsym(dlopen(named ? named : "librocprofiler-sdk.so", RTLD_GLOBAL | RTLD_LAZY), "rocprofiler_set_api_table");
    REQUIRE(set_table && version == 7 && count == 1 && id);
    return set_table(*tables), 0;
}
#else
static RuntimeTable table;

/* HIP registers as it loads a library's kernels, which can be before any preloaded library has started. */
__attribute__((constructor)) static void load_kernels(void) {
    rocprofiler_register_library_api_table("hip", 0, 7, (void *[]){&table}, 1, &(uint64_t){0});
}

#define FORWARD(name) APART void name(uint64_t first, uint64_t second) { if (table.name) table.name(first, second); }
RUNTIME_CALLS(FORWARD)

int hsa_init(void) { return stand_in_start_hsa(0, 0), 0; }

/* As those of the stand-in for CUPTI. */
void stand_in_start(void) { hsa_init(); }
void stand_in_launch(void) { stand_in_kernel(0, 1000); }
#endif
