/* A stand-in for libnvidia-ml.so.1, driven by nvml.py. Layouts and codes are those of nvml.h. */

#include "stand_in.h"

enum { OK, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE };
enum { VERSION_MISMATCH = 25 };

typedef unsigned long long big;
typedef long device;
typedef struct { big total, free, used; } memory_v1;
typedef struct { unsigned version; big total, reserved, free, used; } memory_v2;
#ifdef EARLY_535
typedef struct { unsigned pid; big used; unsigned gpu_instance, compute_instance; big cc; } process;
#else
typedef struct { unsigned pid; big used; unsigned gpu_instance, compute_instance; } process;
int nvmlDeviceGetRunningProcessDetailList(void) { return NOT_SUPPORTED; }
#endif
int nvmlDeviceGetConfComputeMemSizeInfo(void) { return NOT_SUPPORTED; }
typedef struct { char old[16]; unsigned domain, bus, device, id, subsystem; char name[32]; } pci;
typedef struct { unsigned units, engines[5], slices[2]; big megabytes; } attributes;

static int started;

/* The error that the file sets for this call on this device, or for all of its calls. */
static int fault(device of, const char *call) {
    return !started ? UNINITIALIZED : text(of, call) ? number(of, call) : number(of, "every");
}
#define CHECK(of) do { int code = fault(of, __func__); if (code) return code; } while (0)

static int copy(device of, const char *key, char *to, unsigned size) {
    if (strlen(text(of, key)) >= size) return INSUFFICIENT_SIZE;
    strcpy(to, text(of, key));
    return OK;
}

static int give(device of, const char *key, unsigned *to) {
    if (!text(of, key)) return NOT_SUPPORTED;
    *to = number(of, key);
    return OK;
}

static int processes(device of, const char *kind, unsigned *count, process *to) {
    unsigned room = *count;
    *count = 0;
    for (unsigned at = 0; nth(of, "pid", at); at++) {
        if (!nth(of, kind, at)) continue;
        if (*count < room) to[*count] = (process){nth(of, "pid", at), nth(of, "held", at), -1, -1};
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlInitWithFlags(unsigned flags) {
    start("STAND_IN_NVML");
    started = !number(0, __func__);
    return number(0, __func__);
}

int nvmlShutdown(void) { CHECK(0); started = 0; return OK; }
const char *nvmlErrorString(int code) { return "Unknown Error"; }

/* Each of a probe's answers begins with this call, so a process that stays sees the file change. */
int nvmlSystemGetDriverVersion(char *to, unsigned n) {
    refresh("STAND_IN_NVML");
    CHECK(0);
    return copy(0, "driver", to, n);
}

int nvmlSystemGetCudaDriverVersion(unsigned *to) { CHECK(0); return give(0, "cuda", to); }
int nvmlDeviceGetCount_v2(unsigned *to) { CHECK(0); return give(0, "count", to); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *to) {
    if (index >= number(0, "count")) return INVALID_ARGUMENT;
    CHECK(index + 1);
    *to = index + 1;
    return OK;
}

int nvmlDeviceGetUUID(device d, char *to, unsigned n) { CHECK(d); return copy(d, "uuid", to, n); }
int nvmlDeviceGetName(device d, char *to, unsigned n) { CHECK(d); return copy(d, "name", to, n); }
int nvmlDeviceGetComputeMode(device d, unsigned *to) { CHECK(d); return give(d, "mode", to); }
int nvmlDeviceGetUtilizationRates(device d, unsigned *to) { CHECK(d); return give(d, "busy", to); }
int nvmlDeviceGetNumGpuCores(device d, unsigned *to) { CHECK(d); return give(d, "cores", to); }
int nvmlDeviceGetGpuInstanceId(device d, unsigned *to) { CHECK(d); return give(d, "gi", to); }
int nvmlDeviceGetComputeInstanceId(device d, unsigned *to) { CHECK(d); return give(d, "ci", to); }

int nvmlDeviceGetMaxClockInfo(device d, unsigned clock, unsigned *to) {
    CHECK(d);
    return give(d, clock == 1 ? "megahertz" : "another clock", to);
}

int nvmlDeviceGetCudaComputeCapability(device d, unsigned *major, unsigned *minor) {
    CHECK(d);
    return give(d, "major", major) ?: give(d, "minor", minor);
}

int nvmlDeviceGetPciInfo_v3(device d, pci *to) {
    CHECK(d);
    memset(to, 0, sizeof *to);
    return give(d, "bus", &to->bus);
}

int nvmlDeviceGetMemoryInfo(device d, memory_v1 *to) {
    CHECK(d);
    big total = number(d, "memory"), used = number(d, "used") + number(d, "reserve");
    *to = (memory_v1){total, total - used, used};
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(device d, memory_v2 *to) {
    CHECK(d);
    if (to->version != (sizeof *to | 2 << 24)) return VERSION_MISMATCH;
    big total = number(d, "memory"), used = number(d, "used"), reserve = number(d, "reserve");
    big told = used + (atoi(text(0, "driver")) < 540 ? reserve : 0); /* as older headers say */
    *to = (memory_v2){to->version, total, reserve, total - used - reserve, told};
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device d, unsigned *count, process *to) {
    CHECK(d);
    return processes(d, "computes", count, to);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(device d, unsigned *count, process *to) {
    CHECK(d);
    return processes(d, "draws", count, to);
}

int nvmlDeviceGetMigMode(device d, unsigned *current, unsigned *pending) {
    CHECK(d);
    return give(d, "mig", current) ?: give(d, "mig", pending);
}

int nvmlDeviceGetMaxMigDeviceCount(device d, unsigned *to) {
    CHECK(d);
    *to = text(d, "mig") ? 7 : 0;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device d, unsigned index, device *to) {
    CHECK(d);
    return (*to = nth(d, "instance", index)) ? OK : NOT_FOUND;
}

int nvmlDeviceGetAttributes_v2(device d, attributes *to) {
    CHECK(d);
    *to = (attributes){.megabytes = number(d, "memory") >> 20};
    return give(d, "units", &to->units);
}
