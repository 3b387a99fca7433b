/* Stands in for CUPTI's counters, with the structures of NVIDIA's real headers, and for the driver that lists devices. */
#include "work.h"

#include <cupti.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

/* A newer header may have more fields, so the size must reach the last that is used. */
#define CALL(function, Type, last) \
    static CUptiResult body_##function(CUpti_##Type##_Params *p); \
    CUptiResult cupti##function(CUpti_##Type##_Params *p) { \
        REQUIRE(p->structSize == offsetof(CUpti_##Type##_Params, last) + sizeof p->last && !p->pPriv); \
        return body_##function(p); \
    } \
    static CUptiResult body_##function(CUpti_##Type##_Params *p)
#define HOST(function, last) CALL(ProfilerHost##function, Profiler_Host_##function, last)
#define RANGE(function, last) CALL(RangeProfiler##function, RangeProfiler_##function, last)
#define SAMPLING(function, last) CALL(PmSampling##function, PmSampling_##function, last)
#define OK CUPTI_SUCCESS

int stand_in_is_counting;
static const char *NAMES[][2] = {{"dram__bytes_read", "dram__bytes_write"}, {"lts__t_sector_hit_rate"}, {"sm__throughput", "gpu__compute_memory_throughput"}};
static const char *SUFFIXES[][4] = {{".sum", ".avg", ".min", ".max"}, {".pct", ".ratio"}, {".avg.pct_of_peak_sustained_elapsed"}};
static const struct { const char *start; double value; } VALUES[] = {
    {"gpu__time_duration", 2000}, {"dram__bytes_read", 3000}, {"dram__bytes_write", 1000}, {"lts__", 50}, {"sm__throughput", 90}, {"gpu__compute", 20},
};
static int decodes;

static double value_of(const char *name) {
    for (size_t at = 0; at < sizeof VALUES / sizeof *VALUES; at++)
        if (!strncmp(name, VALUES[at].start, strlen(VALUES[at].start))) return VALUES[at].value;
    return 0;
}

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = 3, CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = 13000, CUDA_SUCCESS; }

CALL(ProfilerInitialize, Profiler_Initialize, pPriv) { return getenv("REFUSE_COUNTERS") ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : OK; }
CALL(DeviceGetChipName, Device_GetChipName, pChipName) { return p->pChipName = getenv("CHIP") ?: "chip", OK; }
HOST(Initialize, pHostObject) { return p->pHostObject = (CUpti_Profiler_Host_Object *)NAMES, OK; }
HOST(Deinitialize, pHostObject) { return OK; }
HOST(GetBaseMetrics, numMetrics) { return p->ppMetricNames = NAMES[p->metricType], p->numMetrics = NAMES[p->metricType][1] ? 2 : 1, OK; }
HOST(GetSubMetrics, ppSubMetrics) { return p->ppSubMetrics = SUFFIXES[p->metricType], p->numOfSubmetrics = 4 >> p->metricType, OK; }
HOST(GetMetricProperties, metricType) { return p->pDescription = "What it counts", p->pDimUnit = strstr(p->pMetricName, "bytes") ? "bytes" : "", OK; }
HOST(GetConfigImageSize, configImageSize) { return p->configImageSize = 10, OK; }
HOST(GetConfigImage, pConfigImage) { return memset(p->pConfigImage, 1, p->configImageSize), OK; }
HOST(GetNumOfPasses, numOfPasses) { return p->numOfPasses = getenv("CUDA_INJECTION64_PATH") ? 4 : 1, OK; }

HOST(ConfigAddMetrics, numMetrics) {
    for (size_t at = 0; at < p->numMetrics; at++)
        if (!value_of(p->ppMetricNames[at])) return CUPTI_ERROR_INVALID_METRIC_NAME;
    return OK;
}

HOST(EvaluateToGpuValues, pMetricValues) {
    for (size_t at = 0; at < p->numMetrics; at++) p->pMetricValues[at] = value_of(p->ppMetricNames[at]);
    return OK;
}

RANGE(Enable, pRangeProfilerObject) { return p->pRangeProfilerObject = (CUpti_RangeProfiler_Object *)NAMES, OK; }
RANGE(Disable, pRangeProfilerObject) { return OK; }
RANGE(GetCounterDataSize, counterDataSize) { return p->counterDataSize = 20, OK; }
CALL(RangeProfilerCounterDataImageInitialize, RangeProfiler_CounterDataImage_Initialize, pCounterData) { return OK; }
RANGE(Start, pRangeProfilerObject) { return stand_in_is_counting = 1, OK; }
RANGE(Stop, isAllPassSubmitted) { return stand_in_is_counting = 0, OK; }
RANGE(DecodeData, numOfRangeDropped) { return OK; }
RANGE(GetCounterDataInfo, numTotalRanges) { return p->numTotalRanges = 1, OK; }

RANGE(SetConfig, targetNestingLevel) {
    REQUIRE(p->configSize == 10 && p->pConfig[9] == 1 && p->counterDataImageSize == 20 && p->pCounterDataImage);
    REQUIRE(p->range == CUPTI_AutoRange && p->replayMode == CUPTI_KernelReplay && p->maxRangesPerPass == 1 && p->targetNestingLevel == 1);
    return OK;
}

SAMPLING(Enable, pPmSamplingObject) { return p->deviceIndex == 2 ? OK : CUPTI_ERROR_HARDWARE_BUSY; }
SAMPLING(Disable, pPmSamplingObject) { return OK; }
SAMPLING(Start, pPmSamplingObject) { return OK; }
SAMPLING(Stop, pPmSamplingObject) { return OK; }
SAMPLING(GetCounterDataSize, counterDataSize) { return p->counterDataSize = 20, OK; }
CALL(PmSamplingCounterDataImageInitialize, PmSampling_CounterDataImage_Initialize, pCounterData) { return OK; }
SAMPLING(GetCounterDataInfo, numCompletedSamples) { return p->numCompletedSamples = decodes > 1, OK; }

SAMPLING(DecodeData, overflow) {
    p->decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
    return decodes++ == 0 && getenv("OVERFLOW") ? CUPTI_ERROR_OUT_OF_MEMORY : OK;
}

SAMPLING(SetConfig, hwBufferAppendMode) {
    const char *chip = getenv("CHIP") ?: "";
    bool has_timer = strcmp(chip, "TU104") && strcmp(chip, "GA100");
    bool is_by_time = p->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL;
    return p->samplingInterval == 2000000 && is_by_time == has_timer ? OK : CUPTI_ERROR_NOT_SUPPORTED;
}

CALL(PmSamplingCounterDataGetSampleInfo, PmSampling_CounterData_GetSampleInfo, endTimestamp) {
    p->endTimestamp = milliseconds(CLOCK_REALTIME) * 1e6, p->startTimestamp = p->endTimestamp - 2000000;
    return OK;
}
