/* Stands in for NVIDIA's library. Card 1 has fallen off the bus, and card 3 is split into two MIG instances. */
#include <stdio.h>
#include <stdlib.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, LOST = 15, MISMATCH = 18 };

typedef struct { const char *uuid, *name; } Device;

static Device cards[] = {
    {"GPU-aa00", "NVIDIA GeForce RTX 4090"},
    {0},
    {"GPU-aa22", "NVIDIA H100 80GB HBM3"},
    {"GPU-bb33", "NVIDIA A100-SXM4-40GB"},
};
static Device instances[] = {
    {"MIG-cc00", "NVIDIA A100-SXM4-40GB MIG 3g.20gb"},
    {0},
    {"MIG-cc22", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"},
};

int nvmlInit_v2(void) { return getenv("FAKE_NVML_BROKEN") ? MISMATCH : 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return code == LOST ? "GPU is lost" : "Driver/library version mismatch"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, Device **card) { *card = cards + i; return cards[i].uuid ? 0 : LOST; }
int nvmlDeviceGetUUID(Device *device, char *text, unsigned size) { snprintf(text, size, "%s", device->uuid); return 0; }
int nvmlDeviceGetName(Device *device, char *text, unsigned size) { snprintf(text, size, "%s", device->name); return 0; }
int nvmlDeviceGetMaxMigDeviceCount(Device *card, unsigned *count) { *count = 3; return 0; }

int nvmlDeviceGetMigMode(Device *card, unsigned *current, unsigned *pending) {
    if (card == cards) return NOT_SUPPORTED;
    *current = *pending = card == cards + 3;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device *card, unsigned i, Device **instance) {
    *instance = instances + i;
    return instances[i].uuid ? 0 : NOT_FOUND;
}
