/* Twenty NVTX domains. Each in turn has a range around one of the default domain. Then all have one open at once,
   and these end in the order in which they began. Last, 70,000 ranges are open at once. */
#include <assert.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

enum { DOMAINS = 20, RANGES = 70000 };

static int push(nvtxDomainHandle_t domain, const char *name) {
    nvtxEventAttributes_t range = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    range.messageType = NVTX_MESSAGE_TYPE_ASCII, range.message.ascii = name;
    return nvtxDomainRangePushEx(domain, &range);
}

int main(void) {
    nvtxDomainHandle_t domains[DOMAINS];
    char names[DOMAINS][16];
    for (int n = 0; n < DOMAINS; n++) {
        sprintf(names[n], "domain %02d", n);
        domains[n] = nvtxDomainCreateA(names[n]);
        push(domains[n], "outer");
        nvtxRangePushA("inner");
        nvtxRangePop();
        nvtxDomainRangePop(domains[n]);
    }
    for (int n = 0; n < DOMAINS; n++) assert(push(domains[n], names[n]) == 0);
    for (int n = 0; n < DOMAINS; n++) {
        assert(push(domains[n], "second") == 1 && nvtxDomainRangePop(domains[n]) == 1);
        assert(nvtxDomainRangePop(domains[n]) == 0 && nvtxDomainRangePop(domains[n]) < 0);
    }
    static nvtxRangeId_t ids[RANGES];
    for (int n = 0; n < RANGES; n++) ids[n] = nvtxRangeStartA("request");
    for (int n = 0; n < RANGES; n++) nvtxRangeEnd(ids[n]);
}
