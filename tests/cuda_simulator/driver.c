/* driver.c: stands in for libcuda and NVRTC, so that kernels written in PTX are tested without a
 * card. It claims to be a Hopper with few multiprocessors, which small cases can fill, compiles
 * with compile.sh, and does all work at once on the host.
 *
 * SIMULATOR_SOURCES is this folder, and SIMULATOR_FOLDER one in which it leaves each kernel. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "block.h"
#include "gpu/cuda/api.h"

#define FAILED 999
#define BUFFER_ALIGNMENT 256

static const char *failure = "the simulator failed";

// NOLINTBEGIN(misc-unused-parameters, bugprone-macro-parentheses): NVIDIA's signatures, and aliases

/* ---- The device ---- */

int cuDriverGetVersion(int *version)
{
    *version = 13000;
    return 0;
}

int cuGetErrorString(int result, const char **text)
{
    *text = failure;
    return 0;
}

int cuDeviceGetCount(int *count)
{
    *count = 1;
    return 0;
}

int cuDeviceGetName(char *name, int size, int device)
{
    snprintf(name, (size_t)size, "Simulator");
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    static const int attributes[128] = {
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_BLOCK_SIZE,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = MAX_LOCAL_BYTES,
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 4,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2619000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
    };
    *value = attributes[attribute];
    return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    *bytes = INT_MAX;
    return 0;
}

/* ---- Memory: it starts as NaN, and is followed by a page that cannot be touched ---- */

static size_t round_up(size_t size, size_t step)
{
    return (size + step - 1) / step * step;
}

/* Lies at the start of the page before a buffer's first. */
typedef struct {
    size_t mapped_bytes;
} allocation;

static allocation *allocation_of(char *pointer)
{
    size_t page = (size_t)getpagesize();
    return (allocation *)(pointer - (size_t)pointer % page - page);
}

int cuMemAlloc_v2(char **pointer, size_t bytes)
{
    size_t page = (size_t)getpagesize();
    bytes = round_up(bytes, BUFFER_ALIGNMENT);
    size_t usable = page + round_up(bytes, page);
    char *start = mmap(NULL, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memset(start, 0xff, usable);
    *(allocation *)start = (allocation){usable + page};
    *pointer = start + usable - bytes;
    return 0;
}

int cuMemFree_v2(char *pointer)
{
    return munmap(allocation_of(pointer), allocation_of(pointer)->mapped_bytes);
}

#define MAX_PINNED 256
static struct {
    const char *start, *end;
} pinned[MAX_PINNED];

size_t simulator_pinned_bytes;   /* at present */
size_t simulator_blocking_bytes; /* copied from or to ordinary memory */

/* MAX_PINNED if there is no such entry. NULL finds an unused one. */
static int find_pinned(const char *pointer)
{
    int i = 0;
    while (i < MAX_PINNED && pointer != pinned[i].start &&
           (pointer < pinned[i].start || pointer >= pinned[i].end))
        i++;
    return i;
}

int cuMemAllocHost_v2(char **pointer, size_t bytes)
{
    int i = find_pinned(NULL);
    if (i == MAX_PINNED || cuMemAlloc_v2(pointer, bytes) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pinned[i].start = *pointer;
    pinned[i].end = *pointer + bytes;
    simulator_pinned_bytes += bytes;
    return 0;
}

int cuMemFreeHost(char *pointer)
{
    int i = find_pinned(pointer);
    if (i == MAX_PINNED)
        abort();
    simulator_pinned_bytes -= (size_t)(pinned[i].end - pinned[i].start);
    pinned[i].start = pinned[i].end = NULL;
    return cuMemFree_v2(pointer);
}

int cuPointerGetAttributes(unsigned count, const int *attributes, unsigned **types, char *pointer)
{
    *types[0] = find_pinned(pointer) < MAX_PINNED ? CU_MEMORYTYPE_HOST : 0;
    return 0;
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream)
{
    memcpy(to, from, bytes);
    return 0;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream)
{
    simulator_blocking_bytes += find_pinned(from) < MAX_PINNED ? 0 : bytes;
    return cuMemcpyDtoDAsync_v2(to, from, bytes, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream)
{
    simulator_blocking_bytes += find_pinned(to) < MAX_PINNED ? 0 : bytes;
    return cuMemcpyDtoDAsync_v2(to, from, bytes, stream);
}

/* ---- Streams: a journal shows tests the order in which things were put on them ---- */

char simulator_journal[256];

static void note(const char *what, const char *stream)
{
    enum { LEGACY_STREAM = 1 }; /* CUDA's handle for it, which is no name */
    if ((size_t)stream == LEGACY_STREAM)
        stream = "legacy";
    size_t used = strlen(simulator_journal);
    snprintf(simulator_journal + used, sizeof simulator_journal - used, "%s %s; ", what, stream);
}

/* A stream is its name. */
int cuStreamCreate(const char **stream, unsigned flags)
{
    *stream = "own";
    return 0;
}

int cuEventRecord(void *event, const char *stream)
{
    note("mark", stream);
    return 0;
}

int cuStreamWaitEvent(const char *stream, void *event, unsigned flags)
{
    note("hold", stream);
    return 0;
}

int cuStreamSynchronize(const char *stream)
{
    note("finish", stream);
    return 0;
}

/* ---- Kernels: a binary is the path of a shared object ---- */

int nvrtcVersion(int *major, int *minor)
{
    *major = 13;
    *minor = 0;
    return 0;
}

const char *nvrtcGetErrorString(int result)
{
    return "the host's compiler failed";
}

int nvrtcCreateProgram(char **path, const char *source, const char *name, int count, void *headers,
                       void *names)
{
    if (asprintf(path, "%s/XXXXXX.cu", getenv("SIMULATOR_FOLDER")) < 0)
        return FAILED;
    FILE *file = fdopen(mkstemps(*path, (int)strlen(".cu")), "w");
    return file && fputs(source, file) >= 0 && fclose(file) == 0 ? 0 : FAILED;
}

int nvrtcCompileProgram(const char *path, int count, void *options)
{
    char command[2 * PATH_MAX];
    snprintf(command, sizeof command, "sh '%s/compile.sh' '%s'", SIMULATOR_SOURCES, path);
    return system(command) == 0 ? 0 : FAILED;
}

int nvrtcGetCUBINSize(const char *path, size_t *size)
{
    *size = strlen(path) + sizeof ".so";
    return 0;
}

int nvrtcGetCUBIN(const char *path, char *binary)
{
    snprintf(binary, strlen(path) + sizeof ".so", "%s.so", path);
    return 0;
}

int nvrtcDestroyProgram(char **path)
{
    free(*path);
    return 0;
}

int cuModuleLoadData(void **module, const char *path)
{
    *module = dlopen(path, RTLD_NOW);
    return *module ? 0 : FAILED;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    *function = dlsym(module, "enter");
    return *function ? 0 : FAILED;
}

int cuFuncGetAttribute(int *value, int attribute, void *function)
{
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? MAX_BLOCK_SIZE : 0;
    return 0;
}

int cuLaunchKernelEx(const CUlaunchConfig *config, void (*function)(void **), void **parameters,
                     void **extra)
{
    simulated_launch launch = {function, parameters, config->blockDimX, config->sharedMemBytes};
    note("launch", (const char *)config->hStream);
    unsigned across = config->gridDimX, down = config->gridDimY;
    for (unsigned i = 0; i < across * down * config->gridDimZ; i++) {
        simulated_index block = {i % across, i / across % down, i / across / down};
        const char *broken_rule = simulate_block(&launch, block);
        if (broken_rule) {
            failure = broken_rule;
            return FAILED;
        }
    }
    return 0;
}

/* ---- The rest ---- */

static int succeed(void)
{
    return 0;
}

/* Without graphs, runnel launches its kernels one by one. */
int cuStreamBeginCapture_v2(void *stream, int mode)
{
    failure = "the simulator has no graphs";
    return FAILED;
}

#define ALIAS(name, target) __typeof__(target) name __attribute__((alias(#target)));
ALIAS(cuFuncSetAttribute, succeed)
ALIAS(cuInit, succeed)
ALIAS(cuDeviceGet, succeed)
ALIAS(cuDevicePrimaryCtxRetain, succeed)
ALIAS(cuDevicePrimaryCtxRelease_v2, succeed)
ALIAS(cuCtxPushCurrent_v2, succeed)
ALIAS(cuCtxPopCurrent_v2, succeed)
ALIAS(cuStreamDestroy_v2, succeed)
ALIAS(cuEventCreate, succeed)
ALIAS(cuEventDestroy_v2, succeed)
ALIAS(cuStreamEndCapture, succeed)
ALIAS(cuGraphInstantiateWithFlags, succeed)
ALIAS(cuGraphLaunch, succeed)
ALIAS(cuGraphDestroy, succeed)
ALIAS(cuGraphExecDestroy, succeed)
ALIAS(cuModuleUnload, succeed)
ALIAS(nvrtcGetProgramLogSize, succeed)
ALIAS(nvrtcGetProgramLog, succeed)

// NOLINTEND(misc-unused-parameters, bugprone-macro-parentheses)
