/* Stands in for NVML, with the declarations of NVIDIA's real header. With -DOLD, it lacks the newer calls. */
#include <nvml.h>
#include <stdio.h>

#define OK NVML_SUCCESS
#define OK_IF(condition) ((condition) ? OK : NVML_ERROR_INVALID_ARGUMENT)

nvmlReturn_t nvmlInit_v2(void) { return OK; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, OK; }
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) { return OK_IF(index == 0); }
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned room) { return sprintf(name, "Stand-in"), OK_IF(room >= NVML_DEVICE_NAME_V2_BUFFER_SIZE); }
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned room) { return sprintf(uuid, "GPU-12-34"), OK_IF(room >= NVML_DEVICE_UUID_V2_BUFFER_SIZE); }
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *busy) { return *busy = (nvmlUtilization_t){.gpu = 80, .memory = 5}, OK; }
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) { return *milliwatts = 250000, OK; }
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) { return *millijoules = 1, OK; }
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) { return *memory = (nvmlMemory_t){.total = 9000, .free = 4000, .used = 5000}, OK; }

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock) {
    return *clock = type == NVML_CLOCK_SM ? 2100 : 900, OK_IF(type == NVML_CLOCK_SM || type == NVML_CLOCK_MEM);
}

#ifdef OLD
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *degrees) { return *degrees = 61, OK_IF(sensor == NVML_TEMPERATURE_GPU); }
#else
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *sensor) {
    return sensor->temperature = 61, OK_IF(sensor->version == nvmlTemperature_v1 && sensor->sensorType == NVML_TEMPERATURE_GPU);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    return memory->total = 9000, memory->reserved = 904, memory->free = 4000, memory->used = 4096, OK_IF(memory->version == nvmlMemory_v2);
}
#endif
