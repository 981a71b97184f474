/* driver_faults.c: stands between the library and OpenCL or CUDA, wherever a function is looked up.
 *
 * These functions take only integers and pointers, which every Linux ABI passes alike. One
 * signature with more parameters than any of them has thus serves for all. */
#include <stdatomic.h>
#include <string.h>

#include "base/system.h"
#include "faults.h"

enum { OPENCL_FAILURE = -5 /* CL_OUT_OF_RESOURCES */, CUDA_FAILURE = 999, MAX_TRANSFERS = 256 };

typedef enum {
    ACTS,      /* returns an error code */
    ACQUIRES,  /* likewise, and makes an object */
    CREATES,   /* returns an object, and the code through the argument at `place` */
    RETAINS,   /* cannot fail, */
    RELEASES,  /* and nor can this */
    TRANSFERS, /* uses the host memory at `place` until the next wait */
    WAITS,     /* reports a failure of the work, which has ended all the same */
} behaviour;

#define FUNCTIONS(X)                             \
    X(clGetPlatformIDs, ACTS, 0)                 \
    X(clGetPlatformInfo, ACTS, 0)                \
    X(clGetDeviceIDs, ACTS, 0)                   \
    X(clGetDeviceInfo, ACTS, 0)                  \
    X(clCreateContext, CREATES, 5)               \
    X(clRetainContext, RETAINS, 0)               \
    X(clReleaseContext, RELEASES, 0)             \
    X(clCreateCommandQueue, CREATES, 3)          \
    X(clRetainCommandQueue, RETAINS, 0)          \
    X(clReleaseCommandQueue, RELEASES, 0)        \
    X(clCreateBuffer, CREATES, 4)                \
    X(clCreateImage, CREATES, 5)                 \
    X(clRetainMemObject, RETAINS, 0)             \
    X(clReleaseMemObject, RELEASES, 0)           \
    X(clGetMemObjectInfo, ACTS, 0)               \
    X(clCreateProgramWithSource, CREATES, 4)     \
    X(clCreateProgramWithBinary, CREATES, 6)     \
    X(clReleaseProgram, RELEASES, 0)             \
    X(clBuildProgram, ACTS, 0)                   \
    X(clGetProgramInfo, ACTS, 0)                 \
    X(clGetProgramBuildInfo, ACTS, 0)            \
    X(clCreateKernel, CREATES, 2)                \
    X(clReleaseKernel, RELEASES, 0)              \
    X(clSetKernelArg, ACTS, 0)                   \
    X(clGetKernelWorkGroupInfo, ACTS, 0)         \
    X(clEnqueueMarkerWithWaitList, ACQUIRES, 0)  \
    X(clGetEventInfo, ACTS, 0)                   \
    X(clReleaseEvent, RELEASES, 0)               \
    X(clWaitForEvents, WAITS, 0)                 \
    X(clFinish, WAITS, 0)                        \
    X(clFlush, ACTS, 0)                          \
    X(clEnqueueReadBuffer, TRANSFERS, 5)         \
    X(clEnqueueWriteBuffer, TRANSFERS, 5)        \
    X(clEnqueueCopyBuffer, ACTS, 0)              \
    X(clEnqueueNDRangeKernel, ACTS, 0)           \
    X(clCreateCommandBufferKHR, CREATES, 3)      \
    X(clCommandNDRangeKernelKHR, ACTS, 0)        \
    X(clFinalizeCommandBufferKHR, ACTS, 0)       \
    X(clEnqueueCommandBufferKHR, ACTS, 0)        \
    X(clReleaseCommandBufferKHR, RELEASES, 0)    \
    X(cuInit, ACTS, 0)                           \
    X(cuDriverGetVersion, ACTS, 0)               \
    X(cuDeviceGetCount, ACTS, 0)                 \
    X(cuDeviceGet, ACTS, 0)                      \
    X(cuDeviceGetName, ACTS, 0)                  \
    X(cuDeviceGetAttribute, ACTS, 0)             \
    X(cuDeviceTotalMem_v2, ACTS, 0)              \
    X(cuDevicePrimaryCtxRetain, ACQUIRES, 0)     \
    X(cuDevicePrimaryCtxRelease_v2, RELEASES, 0) \
    X(cuMemAlloc_v2, ACQUIRES, 0)                \
    X(cuMemFree_v2, RELEASES, 0)                 \
    X(cuMemAllocHost_v2, ACQUIRES, 0)            \
    X(cuMemFreeHost, RELEASES, 0)                \
    X(cuMemcpyHtoDAsync_v2, ACTS, 0)             \
    X(cuMemcpyDtoHAsync_v2, ACTS, 0)             \
    X(cuMemcpyDtoDAsync_v2, ACTS, 0)             \
    X(cuStreamCreate, ACQUIRES, 0)               \
    X(cuStreamDestroy_v2, RELEASES, 0)           \
    X(cuStreamSynchronize, WAITS, 0)             \
    X(cuStreamBeginCapture_v2, ACTS, 0)          \
    X(cuModuleLoadData, ACQUIRES, 0)             \
    X(cuModuleUnload, RELEASES, 0)               \
    X(cuModuleGetFunction, ACTS, 0)              \
    X(cuFuncGetAttribute, ACTS, 0)               \
    X(cuFuncSetAttribute, ACTS, 0)               \
    X(cuLaunchKernelEx, ACTS, 0)                 \
    X(nvrtcVersion, ACTS, 0)                     \
    X(nvrtcCreateProgram, ACQUIRES, 0)           \
    X(nvrtcDestroyProgram, RELEASES, 0)          \
    X(nvrtcCompileProgram, ACTS, 0)              \
    X(nvrtcGetCUBINSize, ACTS, 0)                \
    X(nvrtcGetCUBIN, ACTS, 0)

#define PARAMETERS                                                                            \
    void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j, \
        void *k, void *l
typedef intptr_t any_function(PARAMETERS);

typedef struct {
    const char *name;
    behaviour does;
    int place;
    any_function *proxy, *real;
} function;

static atomic_long objects;

/* A script has one queue at work, on one thread. */
static _Thread_local const char *transfers[MAX_TRANSFERS];
static _Thread_local int transfer_count;

long driver_objects_alive(void)
{
    return objects;
}

void require_no_transfer(const void *memory, size_t bytes)
{
    for (int i = 0; i < transfer_count; i++)
        if ((uintptr_t)transfers[i] - (uintptr_t)memory < bytes)
            give_up("memory is freed while a transfer may still use it");
}

static intptr_t intercept(const function *f, void *const *a)
{
    int failure = strncmp(f->name, "cl", 2) == 0 ? OPENCL_FAILURE : CUDA_FAILURE;
    bool fails = f->does != RETAINS && f->does != RELEASES && fault_strikes(FAULT_DRIVER);
    if (fails && f->does == CREATES) {
        *(int32_t *)a[f->place] = failure;
        return 0;
    }
    if (fails && f->does != WAITS)
        return failure;

    intptr_t result =
        f->real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
    bool succeeded = f->does == CREATES ? result != 0 : (int32_t)result == 0;
    if (succeeded && (f->does == ACQUIRES || f->does == CREATES || f->does == RETAINS))
        objects++;
    if (f->does == RELEASES)
        objects--;
    if (succeeded && f->does == TRANSFERS && transfer_count < MAX_TRANSFERS)
        transfers[transfer_count++] = a[f->place];
    if (f->does == WAITS)
        transfer_count = 0;
    return fails ? failure : result;
}

#define DEFINE(name, does, place)                                                       \
    static any_function name##_proxy;                                                   \
    static function name = {#name, does, place, name##_proxy};                          \
    static intptr_t name##_proxy(PARAMETERS)                                            \
    {                                                                                   \
        return intercept(&(name), (void *const[]){a, b, c, d, e, f, g, h, i, j, k, l}); \
    }
FUNCTIONS(DEFINE)

#define ADDRESS(name, does, place) &(name),
static function *const functions[] = {FUNCTIONS(ADDRESS)};

static rn_function proxy_for(const char *name, rn_function real)
{
    for (size_t i = 0; real && i < RN_COUNT_OF(functions); i++) {
        if (strcmp(functions[i]->name, name) == 0) {
            functions[i]->real = (any_function *)real;
            return (rn_function)functions[i]->proxy;
        }
    }
    return real;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap prescribes these names
#define WRAP_FINDER(finder)                                     \
    rn_function __real_##finder(void *where, const char *name); \
    rn_function __wrap_##finder(void *where, const char *name); \
    rn_function __wrap_##finder(void *where, const char *name)  \
    {                                                           \
        return proxy_for(name, __real_##finder(where, name));   \
    }
WRAP_FINDER(rn_dylib_find)
WRAP_FINDER(rn_opencl_extension_function)
// NOLINTEND(bugprone-reserved-identifier)
