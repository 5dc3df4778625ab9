/* What `--pmix` preloads: it puts the rank's seat into PMIx once the rank's own PMIx_Init has succeeded.
 * It is also preloaded where the shim has asked PRRTE about the rank, to check that the rank finalizes.
 *
 * Every child of the rank loads it too, so it has no constructor and needs no library. It uses only
 * parts of PMIx that have been the same since version 2, and so builds without PMIx's headers. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Before glibc 2.34 these are in libdl, which any process that has libpmix has too, but no other needs. */
#pragma weak dladdr
#pragma weak dlclose
#pragma weak dlopen
#pragma weak dlsym
/* Only glibc has it, and the packages are built with the headers of musl. */
int on_exit(void (*handler)(int, void *), void *argument);
#pragma weak on_exit

enum { PMIX_SUCCESS = 0, PMIX_ERR_INIT = -31, PMIX_STRING = 3, PMIX_GLOBAL = 3 };

struct value {
  uint16_t type;
  const char *string;
  void *rest_of_the_union[7];
};

struct name {
  char job[256];
  uint32_t rank;
};
/* Larger ranks stand for groups of them. */
#define PMIX_RANK_VALID (UINT32_MAX - 50)
#define UUID_KEY "gpubroker.gpu.uuid"

enum call { COMMIT, FENCE, FENCE_NB, GET, GET_NB, CALLS };
static const char *const NAMES[CALLS] = {"PMIx_Commit", "PMIx_Fence", "PMIx_Fence_nb", "PMIx_Get", "PMIx_Get_nb"};
/* Found at each PMIx_Init, since MPI calls some for every peer. */
static void *real[CALLS];
static uint32_t own_rank;
static atomic_bool is_uncommitted;
/* Only the last PMIx_Finalize reaches the server, and MPI_Init itself makes a pair of calls. Forks owe none. */
static int finalizes_owed;
static pid_t connected;

/* Each key, and the variable that has its value. */
static const char *const KEYS[][2] = {
    {UUID_KEY, "GPUBROKER_LEASE_UUIDS"},
    {"gpubroker.lease", "GPUBROKER_LEASE"},
    {"gpubroker.gpus", "GPUBROKER_LEASE_GPUS"},
    {"gpubroker.gpu.pci", "GPUBROKER_LEASE_GPU_PCI"},
    {"gpubroker.nics", "GPUBROKER_LEASE_NICS"},
    {"gpubroker.nic.pci", "GPUBROKER_LEASE_NIC_PCI"},
    {"gpubroker.cpus", "GPUBROKER_LEASE_CPUS"},
};

/* Looks in a library that is already loaded, and in those that it needs. */
static void *find_in(const char *file, const char *name) {
  void *library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return NULL;
  void *function = dlsym(library, name);
  dlclose(library);
  /* The main program's scope has this library in it. */
  Dl_info found, own;
  return dladdr(function, &found) && dladdr(KEYS, &own) && found.dli_fbase != own.dli_fbase ? function : NULL;
}

/* The function that `caller` would have got without us. Plugins and Python's modules bring their libpmix
 * into a scope of their own, where RTLD_NEXT does not look. */
static void *find(const char *name, const void *caller) {
  if (!dlsym) return NULL;
  Dl_info object;
  void *function = dlsym(RTLD_NEXT, name);
  if (!function && dladdr(caller, &object)) function = find_in(object.dli_fname, name);
  /* After a tail call, `caller` is someone else. */
  return function ? function : find_in("libpmix.so.2", name);
}

/* A launch inside the rank inherits its variables, but has a namespace of its own. */
static bool names_this_launch(const char *variable) {
  const char *named = getenv(variable), *own = getenv("PMIX_NAMESPACE");
  return named && own && strcmp(named, own) == 0;
}

static bool is_the_rank(void) { return names_this_launch("GPUBROKER_LEASE_PMIX"); }

static void check(int status) {
  if (status == PMIX_SUCCESS) return;
  dprintf(2, "gpubroker: PMIx does not take this rank's seat (status %d); read GPUBROKER_LEASE_* instead\n", status);
}

static int put_seat(const void *caller) {
  int (*put)(uint8_t, const char *, struct value *) = find("PMIx_Put", caller);
  int status = put ? PMIX_SUCCESS : PMIX_ERR_INIT;
  for (size_t index = 0; status == PMIX_SUCCESS && index < sizeof KEYS / sizeof *KEYS; index++) {
    /* A peer would wait for a key that is left out. */
    const char *text = getenv(KEYS[index][1]);
    status = put(PMIX_GLOBAL, KEYS[index][0], &(struct value){.type = PMIX_STRING, .string = text ? text : ""});
  }
  return status;
}

int PMIx_Init(struct name *process, void *info, size_t count) {
  const void *caller = __builtin_return_address(0);
  __typeof__(PMIx_Init) *init = find("PMIx_Init", caller);
  if (!init) return PMIX_ERR_INIT;
  for (enum call call = 0; call < CALLS; call++) real[call] = find(NAMES[call], caller);
  int status = init(process, info, count);
  if (status == PMIX_SUCCESS && is_the_rank()) {
    own_rank = process ? process->rank : PMIX_RANK_VALID;
    check(put_seat(caller));
    is_uncommitted = true;
  }
  if (status == PMIX_SUCCESS && names_this_launch("GPUBROKER_LEASE_PMIX_ASKED")) {
    finalizes_owed++;
    connected = getpid();
  }
  return status;
}

int PMIx_Finalize(const void *info, size_t count) {
  __typeof__(PMIx_Finalize) *finalize = find("PMIx_Finalize", __builtin_return_address(0));
  if (finalizes_owed > 0) finalizes_owed--;
  return finalize ? finalize(info, count) : PMIX_ERR_INIT;
}

/* PRRTE ends a job whose rank exits with 0 and has not finalized, so that the others do not wait for ever. It
 * takes the shim's PMIx_Finalize for the rank's, but still heeds a failure. */
static void fail_if_not_finalized(int status, void *unused) {
  (void)unused;
  if ((status & 0xff) != 0 || finalizes_owed == 0 || connected != getpid()) return;
  fflush(NULL);
  dprintf(2, "gpubroker: this rank exits without MPI_Finalize or PMIx_Finalize, which fails its job; call it first\n");
  _exit(1);
}

/* A handler that is added this late runs after every destructor, any of which may finalize. */
__attribute__((destructor)) static void check_at_exit(void) {
  if (finalizes_owed > 0 && on_exit) on_exit(fail_if_not_finalized, NULL);
}

/* Calls libpmix's own `function`, which a tool or a server uses without PMIx_Init. */
#define FORWARD(call, function, ...) \
  __typeof__(function) *next = real[call] ? real[call] : find(NAMES[call], __builtin_return_address(0)); \
  return next ? next(__VA_ARGS__) : PMIX_ERR_INIT

int PMIx_Commit(void) {
  is_uncommitted = false;
  FORWARD(COMMIT, PMIx_Commit);
}

/* For a client that has nothing of its own to commit. It must not come sooner: a peer takes a rank's first
 * commit for all its data, and MPI_Init would then find no addresses. */
static void commit_seat(void) {
  int (*commit)(void) = real[COMMIT];
  /* Two threads may both commit, which does no harm. An atomic exchange would need libgcc on aarch64. */
  if (!commit || !is_uncommitted) return;
  is_uncommitted = false;
  check(commit());
}

int PMIx_Fence(const struct name *processes, size_t size, const void *info, size_t count) {
  commit_seat();
  FORWARD(FENCE, PMIx_Fence, processes, size, info, count);
}

int PMIx_Fence_nb(const struct name *processes, size_t size, const void *info, size_t count, void *callback,
                  void *data) {
  commit_seat();
  FORWARD(FENCE_NB, PMIx_Fence_nb, processes, size, info, count, callback, data);
}

/* The key to ask for. PMIx 4 lets a rank put one of the standard's keys and then never finds it, so ours
 * stands in for PMIX_DEVICE_ID. */
static const char *prepare_get(const struct name *process, const char *key) {
  bool is_device_id = key && strcmp(key, "pmix.dev.id") == 0;
  bool is_ours = key && strncmp(key, "gpubroker.", strlen("gpubroker.")) == 0;
  if (!(is_device_id || is_ours) || !is_the_rank()) return key;
  if (process && (process->rank >= PMIX_RANK_VALID || strcmp(process->job, getenv("PMIX_NAMESPACE")))) return key;
  if (process && process->rank != own_rank) commit_seat();
  return is_device_id ? UUID_KEY : key;
}

int PMIx_Get(const struct name *process, const char *key, const void *info, size_t count, void *value) {
  FORWARD(GET, PMIx_Get, process, prepare_get(process, key), info, count, value);
}

int PMIx_Get_nb(const struct name *process, const char *key, const void *info, size_t count, void *callback,
                void *data) {
  FORWARD(GET_NB, PMIx_Get_nb, process, prepare_get(process, key), info, count, callback, data);
}

/* AddressSanitizer ends a program that has any library ahead of it. This one replaces none of its functions. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
