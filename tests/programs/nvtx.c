/* NVTX as programs use it, through NVIDIA's own headers. */
#include "work.h"

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t registered = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    registered.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxNameOsThreadA(gettid(), "named by nvtx");
    for (int i = 0; i < 3; i++) {
        nvtxRangePushA("narrow");
        nvtxRangePushW(L"wid\u00e9");
        nvtxRangePop();
        /* Domains need not nest in one another. */
        nvtxDomainRangePushEx(domain, &registered);
        nvtxRangePop();
        i ? nvtxDomainRangePop(domain) : nvtxRangePopPayload(domain, NULL, 0);
    }
    nvtxRangeId_t first = nvtxRangeStartA("overlapping"), second = nvtxRangeStartA("overlapping");
    nvtxRangeEnd(first);
    nvtxRangeEnd(second);
    nvtxMarkA("here");
    nvtxMarkPayload(domain, NULL, 0);
    nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, NULL, 0), NULL, 0);
}
