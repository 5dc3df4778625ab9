// A libnvidia-ml.so.1 with no driver behind it. Every call reads its answer afresh from the
// folder in FAKE_NVML_DIR, which fake_nvml.rs writes. It is compiled once for each driver release,
// with MAJOR, MINOR, VERSION and the HEADER that declares its functions.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include HEADER

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <unistd.h>

enum { MIG_SLOTS = 7, MAX_CARDS = 256, RESERVED_BYTES = 600 << 20 };

// A handle's bytes are the MIG slot, the card and the layout that it was made in. Slot 0 is the card itself.
#define HANDLE(card) ((nvmlDevice_t)(((uintptr_t)(card) + 1) << 8))
#define SLOT(device) ((unsigned)((uintptr_t)(device) & 255))
#define CARD(device) ((unsigned)((uintptr_t)(device) >> 8 & 255) - 1)
#define LAYOUT(device) ((uintptr_t)(device) >> 16)
#define PARENT(device) HANDLE(CARD(device))
#define NODE NULL
// An instance's ids are not its slot.
#define GPU_INSTANCE(slot) ((slot) ? (slot) + 6 : UINT_MAX)
#define COMPUTE_INSTANCE(slot) ((slot) ? 0 : UINT_MAX)

struct nvmlEventSet_st { int inotify; char registered[MAX_CARDS]; };

static atomic_int sessions, device_file = -1;

static char *locate(char *path, nvmlDevice_t device, const char *name) {
    const char *root = getenv("FAKE_NVML_DIR");
    if (!root) root = "/nonexistent";
    if (device == NODE) snprintf(path, PATH_MAX, "%s/%s", root, name);
    else if (!SLOT(device)) snprintf(path, PATH_MAX, "%s/cards/%u/%s", root, CARD(device), name);
    else snprintf(path, PATH_MAX, "%s/cards/%u/%u/%s", root, CARD(device), SLOT(device) - 1, name);
    return path;
}
#define PATH(device, name) locate((char[PATH_MAX]){0}, device, name)

static int has(nvmlDevice_t device, const char *name) { return access(PATH(device, name), F_OK) == 0; }

static nvmlReturn_t text(nvmlDevice_t device, const char *name, char *out, unsigned size) {
    FILE *file = fopen(PATH(device, name), "re");
    if (!file) return NVML_ERROR_NOT_SUPPORTED;
    out[fread(out, 1, size - 1, file)] = 0;
    int fits = fgetc(file) == EOF;
    fclose(file);
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

static unsigned long long number(nvmlDevice_t device, const char *name) {
    char digits[32] = "0";
    text(device, name, digits, sizeof digits);
    return strtoull(digits, NULL, 10);
}

// A call is added to the file "calls", if that exists, and then takes "delay" microseconds.
static void begin(nvmlDevice_t device, const char *call) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    int log = open(PATH(NODE, "calls"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log >= 0) {
        dprintf(log, "%d %s\n", device == NODE ? -1 : (int)CARD(device), call);
        close(log);
    }
    unsigned delay = number(NODE, "delay");
    if (!delay) return;
    int takes_turns = has(NODE, "serialised");
    if (takes_turns) pthread_mutex_lock(&turn);
    usleep(delay);
    if (takes_turns) pthread_mutex_unlock(&turn);
}

// A card has a file named after each call that it does not support.
static nvmlReturn_t check(nvmlDevice_t device, const char *call) {
    begin(device, call);
    while (has(PARENT(device), "hung")) usleep(5000);
    if (!sessions) return NVML_ERROR_UNINITIALIZED;
    if (has(PARENT(device), "lost")) return NVML_ERROR_GPU_IS_LOST;
    if (has(PARENT(device), "failing")) return NVML_ERROR_UNKNOWN;
    if (SLOT(device) && LAYOUT(device) != number(PARENT(device), "layout")) return NVML_ERROR_INVALID_ARGUMENT;
    return has(PARENT(device), call) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}
#define TRY(call) do { nvmlReturn_t status = (call); if (status != NVML_SUCCESS) return status; } while (0)
#define ANSWER(device, out, value) TRY(check(device, __func__)); *(out) = (value); return NVML_SUCCESS

// Only root may ask a card in MIG mode about all its instances.
static nvmlReturn_t check_usage(nvmlDevice_t device, const char *call) {
    TRY(check(device, call));
    return has(device, "mig") ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t code) {
    switch (code) {
    case NVML_ERROR_INVALID_ARGUMENT: return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED: return "Not Supported";
    case NVML_ERROR_NO_PERMISSION: return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND: return "Not Found";
    case NVML_ERROR_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
    default: return "Unknown Error";
    }
}

// A lock on the file "device" stands for the open device files.
nvmlReturn_t nvmlInit_v2(void) {
    begin(NODE, __func__);
    while (has(NODE, "hung")) usleep(5000);
    if (!has(NODE, "cards")) return NVML_ERROR_DRIVER_NOT_LOADED;
    if (sessions++ == 0) flock(device_file = open(PATH(NODE, "device"), O_RDONLY | O_CLOEXEC), LOCK_SH);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    int file = device_file;
    begin(NODE, __func__);
    if (!sessions) return NVML_ERROR_UNINITIALIZED;
    if (--sessions == 0) close(file);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    begin(NODE, __func__);
    snprintf(version, size, "%s", VERSION);
    return sessions ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    begin(NODE, __func__);
    for (*count = 0; has(HANDLE(*count), "bus_id"); ++*count) {}
    return sessions ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

static nvmlReturn_t handle(unsigned card, const char *call, nvmlDevice_t *device) {
    if (has(HANDLE(card), "denied")) return NVML_ERROR_NO_PERMISSION;
    TRY(check(HANDLE(card), call));
    *device = HANDLE(card);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    return has(HANDLE(index), "bus_id") ? handle(index, __func__, device) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *wanted, nvmlDevice_t *device) {
    char bus_id[32];
    for (unsigned card = 0; text(HANDLE(card), "bus_id", bus_id, sizeof bus_id) == NVML_SUCCESS; card++)
        if (!strcmp(bus_id, wanted)) return handle(card, __func__, device);
    return NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t parse_pci(const char *bus_id, nvmlPciInfo_t *pci) {
    unsigned function;
    *pci = (nvmlPciInfo_t){0};
    if (sscanf(bus_id, "%x:%x:%x.%x", &pci->domain, &pci->bus, &pci->device, &function) != 4)
        return NVML_ERROR_NOT_SUPPORTED;
    snprintf(pci->busId, sizeof pci->busId, "%08X:%02X:%02X.%X", pci->domain, pci->bus, pci->device, function);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    char bus_id[32];
    TRY(check(device, __func__));
    TRY(text(PARENT(device), "bus_id", bus_id, sizeof bus_id));
    return parse_pci(bus_id, pci);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *out, unsigned size) {
    TRY(check(device, __func__));
    return text(device, "uuid", out, size);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *out, unsigned size) {
    TRY(check(device, __func__));
    return text(device, "name", out, size);
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ANSWER(device, minor, number(PARENT(device), "minor"));
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    ANSWER(device, mode, number(device, "compute_mode"));
}

nvmlReturn_t nvmlDeviceGetDisplayActive(nvmlDevice_t device, nvmlEnableState_t *active) {
    ANSWER(device, active, has(device, "display"));
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    TRY(check(device, __func__));
    rates->gpu = rates->memory = number(device, "utilization");
    return has(PARENT(device), "mig") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

#if MAJOR >= 550
nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned *node) {
    TRY(check(device, __func__));
    *node = 1;
    return has(device, "numa_node") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}
#endif

// Each line of the file "processes" has a pid, its bytes, and its contexts as nvidia-smi shows them: C, G and M.
static int next_process(FILE *file, nvmlProcessInfo_v2_t *process, char contexts[4]) {
    if (file && fscanf(file, "%u %llu %3s", &process->pid, &process->usedGpuMemory, contexts) == 3) return 1;
    if (file) fclose(file);
    return 0;
}

static nvmlReturn_t memory(nvmlDevice_t device, const char *call, nvmlMemory_v2_t *out) {
    TRY(check_usage(device, call));
    if (!has(device, "memory")) return NVML_ERROR_NOT_SUPPORTED;
    out->total = number(device, "memory");
    out->reserved = SLOT(device) ? 0 : RESERVED_BYTES;
    out->used = number(device, "memory_used");
    nvmlProcessInfo_v2_t process;
    for (FILE *file = fopen(PATH(device, "processes"), "re"); next_process(file, &process, (char[4]){0});)
        if (process.usedGpuMemory != ULLONG_MAX) out->used += process.usedGpuMemory;
    out->free = out->total - out->reserved - out->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *out) {
    nvmlMemory_v2_t parts;
    TRY(memory(device, __func__, &parts));
    *out = (nvmlMemory_t){.total = parts.total, .free = parts.free, .used = parts.reserved + parts.used};
    return NVML_SUCCESS;
}

#if MAJOR >= 510
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *out) {
    return out->version == nvmlMemory_v2 ? memory(device, __func__, out) : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}
#endif

static nvmlReturn_t processes(nvmlDevice_t device, char context, unsigned *count, void *list, size_t entry_size) {
    if (has(PARENT(device), "no_process_lists")) return NVML_ERROR_NOT_SUPPORTED;
    if (has(device, "mig")) return NVML_ERROR_NO_PERMISSION;
    nvmlProcessInfo_v2_t process = {0, 0, GPU_INSTANCE(SLOT(device)), COMPUTE_INSTANCE(SLOT(device))};
    unsigned room = *count;
    char contexts[4];
    *count = 0;
    for (FILE *file = fopen(PATH(device, "processes"), "re"); next_process(file, &process, contexts);)
        if (strchr(contexts, context) && ++*count <= room)
            memcpy(memset((char *)list + (*count - 1) * entry_size, 0, entry_size), &process, sizeof process);
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(name, context, Entry, size) \
    nvmlReturn_t name(nvmlDevice_t device, unsigned *count, Entry *list) { \
        TRY(check(device, __func__)); \
        return processes(device, context, count, list, size); \
    }
#define LISTS(version, Entry, size) \
    LIST(nvmlDeviceGetComputeRunningProcesses_##version, 'C', Entry, size) \
    LIST(nvmlDeviceGetGraphicsRunningProcesses_##version, 'G', Entry, size) \
    LIST(nvmlDeviceGetMPSComputeRunningProcesses_##version, 'M', Entry, size)

LISTS(v2, nvmlProcessInfo_v2_t, sizeof *list)
#if MAJOR == 535 && MINOR == 54
LISTS(v3, nvmlProcessInfo_t, 32)
#elif MAJOR > 535
LISTS(v3, nvmlProcessInfo_t, sizeof *list)
#endif

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    if (SLOT(device)) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(device, current, *pending = has(device, "mig"));
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) { ANSWER(device, count, MIG_SLOTS); }

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot, nvmlDevice_t *instance) {
    TRY(check(device, __func__));
    *instance = (nvmlDevice_t)(uintptr_t)(number(device, "layout") << 16 | (uintptr_t)device | (slot + 1));
    return has(*instance, "uuid") ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    if (!SLOT(device)) return NVML_ERROR_NOT_SUPPORTED;
    ANSWER(device, id, GPU_INSTANCE(SLOT(device)));
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    if (!SLOT(device)) return NVML_ERROR_NOT_SUPPORTED;
    ANSWER(device, id, COMPUTE_INSTANCE(SLOT(device)));
}

// A link's file holds the bus id of the GPU at its other end, or "switch".
static nvmlReturn_t remote(nvmlDevice_t device, const char *call, unsigned link, char end[32]) {
    char name[32];
    TRY(check(device, call));
    snprintf(name, sizeof name, "link%u", link);
    return text(device, name, end, 32);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active) {
    *active = 1;
    return remote(device, __func__, link, (char[32]){0});
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *type) {
    char end[32];
    TRY(remote(device, __func__, link, end));
    *type = strcmp(end, "switch") ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    char end[32];
    TRY(remote(device, __func__, link, end));
    return parse_pci(end, pci);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    begin(NODE, __func__);
    if (!sessions) return NVML_ERROR_UNINITIALIZED;
    if (!(*set = calloc(1, sizeof **set))) return NVML_ERROR_UNKNOWN;
    (*set)->inotify = inotify_init1(IN_CLOEXEC);
    inotify_add_watch((*set)->inotify, PATH(NODE, "xids"), IN_MOVED_TO);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    begin(NODE, __func__);
    close(set->inotify);
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    if (SLOT(device) || types != nvmlEventTypeXidCriticalError) return NVML_ERROR_NOT_SUPPORTED;
    ANSWER(device, &set->registered[CARD(device)], 1);
}

// Takes the oldest of the files xids/<serial>-<card>-<slot>-<xid> that is for a registered card.
static int take_event(nvmlEventSet_t set, nvmlEventData_t *event) {
    struct dirent **entries = NULL;
    int count = scandir(PATH(NODE, "xids"), &entries, NULL, alphasort), taken = 0;
    for (int index = 0; index < count; index++) {
        unsigned card, slot, xid;
        char name[NAME_MAX + 8];
        snprintf(name, sizeof name, "xids/%s", entries[index]->d_name);
        free(entries[index]);
        if (taken || sscanf(name, "xids/%*u-%u-%u-%u", &card, &slot, &xid) != 3 || !set->registered[card]) continue;
        *event = (nvmlEventData_t){HANDLE(card), nvmlEventTypeXidCriticalError, xid, GPU_INSTANCE(slot), COMPUTE_INSTANCE(slot)};
        taken = unlink(PATH(NODE, name)) == 0;
    }
    free(entries);
    return taken;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
    struct pollfd changes = {.fd = set->inotify, .events = POLLIN};
    char ignored[4096];
    if (!sessions) return NVML_ERROR_UNINITIALIZED;
    while (!take_event(set, event)) {
        for (unsigned card = 0; card < MAX_CARDS; card++)
            if (set->registered[card] && has(HANDLE(card), "lost")) return NVML_ERROR_GPU_IS_LOST;
        // Without inotify, whose instances are rationed, come back soon instead.
        if (poll(&changes, 1, set->inotify < 0 ? 20 : (int)milliseconds) <= 0) return NVML_ERROR_TIMEOUT;
        if (read(set->inotify, ignored, sizeof ignored) < 0) return NVML_ERROR_UNKNOWN;
    }
    return NVML_SUCCESS;
}
