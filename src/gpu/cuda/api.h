/* api.h: the part of the CUDA driver and of NVRTC that runnel calls, declared here so that building
 * needs no toolkit. A test defines RN_VENDOR_HEADERS, and compares it with NVIDIA's headers. */
#ifndef RN_GPU_CUDA_API_H
#define RN_GPU_CUDA_API_H

#include "gpu/symbols.h"

#define RN_CUDA_CONSTANTS(X)                                     \
    X(CUDA_SUCCESS, 0)                                           \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                               \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)              \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)        \
    X(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13)                        \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)              \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                 \
    X(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)           \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)          \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)          \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
    X(CU_EVENT_DISABLE_TIMING, 2)                                \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)        \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                \
    X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                    \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)  \
    X(CU_MEMORYTYPE_HOST, 1)                                     \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                       \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                    \
    X(CU_STREAM_NON_BLOCKING, 1)                                 \
    X(CU_STREAM_SET_CAPTURE_DEPENDENCIES, 1)                     \
    X(NVRTC_SUCCESS, 0)

#ifndef RN_VENDOR_HEADERS
enum { RN_CUDA_CONSTANTS(RN_CONSTANT_ENUMERATOR) };

typedef int CUresult, CUdevice, CUdevice_attribute, CUfunction_attribute, CUstreamCaptureMode;
typedef int CUpointer_attribute, CUstreamCaptureStatus, nvrtcResult;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphEdgeData_st CUgraphEdgeData;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct nvrtc_program *nvrtcProgram;

typedef struct {
    int id;
    union {
        uint64_t pad[8];
        int programmaticStreamSerializationAllowed;
    } value;
} CUlaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    CUstream hStream;
    CUlaunchAttribute *attrs;
    unsigned numAttrs;
} CUlaunchConfig;
#endif

/* clang-format off */
#define RN_CUDA_SYMBOLS(X) \
    X(CUresult, cuInit, (unsigned)) \
    X(CUresult, cuDriverGetVersion, (int *)) \
    X(CUresult, cuGetErrorString, (CUresult, const char **)) \
    X(CUresult, cuDeviceGetCount, (int *)) \
    X(CUresult, cuDeviceGet, (CUdevice *, int)) \
    X(CUresult, cuDeviceGetName, (char *, int, CUdevice)) \
    X(CUresult, cuDeviceGetAttribute, (int *, CUdevice_attribute, CUdevice)) \
    X(CUresult, cuDeviceTotalMem_v2, (size_t *, CUdevice)) \
    X(CUresult, cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice)) \
    X(CUresult, cuDevicePrimaryCtxRelease_v2, (CUdevice)) \
    X(CUresult, cuCtxPushCurrent_v2, (CUcontext)) \
    X(CUresult, cuCtxPopCurrent_v2, (CUcontext *)) \
    X(CUresult, cuMemAlloc_v2, (CUdeviceptr *, size_t)) \
    X(CUresult, cuMemFree_v2, (CUdeviceptr)) \
    X(CUresult, cuMemAllocHost_v2, (void **, size_t)) \
    X(CUresult, cuMemFreeHost, (void *)) \
    X(CUresult, cuPointerGetAttributes, (unsigned, CUpointer_attribute *, void **, CUdeviceptr)) \
    X(CUresult, cuMemcpyHtoDAsync_v2, (CUdeviceptr, const void *, size_t, CUstream)) \
    X(CUresult, cuMemcpyDtoHAsync_v2, (void *, CUdeviceptr, size_t, CUstream)) \
    X(CUresult, cuMemcpyDtoDAsync_v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream)) \
    X(CUresult, cuStreamCreate, (CUstream *, unsigned)) \
    X(CUresult, cuStreamDestroy_v2, (CUstream)) \
    X(CUresult, cuStreamSynchronize, (CUstream)) \
    X(CUresult, cuStreamWaitEvent, (CUstream, CUevent, unsigned)) \
    X(CUresult, cuEventCreate, (CUevent *, unsigned)) \
    X(CUresult, cuEventRecord, (CUevent, CUstream)) \
    X(CUresult, cuEventDestroy_v2, (CUevent)) \
    X(CUresult, cuStreamBeginCapture_v2, (CUstream, CUstreamCaptureMode)) \
    X(CUresult, cuStreamEndCapture, (CUstream, CUgraph *)) \
    X(CUresult, cuGraphInstantiateWithFlags, (CUgraphExec *, CUgraph, unsigned long long)) \
    X(CUresult, cuGraphLaunch, (CUgraphExec, CUstream)) \
    X(CUresult, cuGraphDestroy, (CUgraph)) \
    X(CUresult, cuGraphExecDestroy, (CUgraphExec)) \
    X(CUresult, cuModuleLoadData, (CUmodule *, const void *)) \
    X(CUresult, cuModuleUnload, (CUmodule)) \
    X(CUresult, cuModuleGetFunction, (CUfunction *, CUmodule, const char *)) \
    X(CUresult, cuFuncGetAttribute, (int *, CUfunction_attribute, CUfunction)) \
    X(CUresult, cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int)) \
    X(CUresult, cuLaunchKernelEx, (const CUlaunchConfig *, CUfunction, void **, void **))

/* These came with CUDA 12.3, and may be NULL. */
#define RN_CUDA_OPTIONAL_SYMBOLS(X) \
    X(CUresult, cuStreamGetCaptureInfo_v3, (CUstream, CUstreamCaptureStatus *, cuuint64_t *, \
                                            CUgraph *, const CUgraphNode **, \
                                            const CUgraphEdgeData **, size_t *)) \
    X(CUresult, cuStreamUpdateCaptureDependencies_v2, (CUstream, CUgraphNode *, \
                                                       const CUgraphEdgeData *, size_t, unsigned))

#define RN_NVRTC_SYMBOLS(X) \
    X(nvrtcResult, nvrtcVersion, (int *, int *)) \
    X(const char *, nvrtcGetErrorString, (nvrtcResult)) \
    X(nvrtcResult, nvrtcCreateProgram, (nvrtcProgram *, const char *, const char *, int, \
                                        const char *const *, const char *const *)) \
    X(nvrtcResult, nvrtcDestroyProgram, (nvrtcProgram *)) \
    X(nvrtcResult, nvrtcCompileProgram, (nvrtcProgram, int, const char *const *)) \
    X(nvrtcResult, nvrtcGetProgramLogSize, (nvrtcProgram, size_t *)) \
    X(nvrtcResult, nvrtcGetProgramLog, (nvrtcProgram, char *)) \
    X(nvrtcResult, nvrtcGetCUBINSize, (nvrtcProgram, size_t *)) \
    X(nvrtcResult, nvrtcGetCUBIN, (nvrtcProgram, char *))
/* clang-format on */

typedef struct {
    RN_CUDA_SYMBOLS(RN_SYMBOL_FIELD)
    RN_CUDA_OPTIONAL_SYMBOLS(RN_SYMBOL_FIELD)
} rn_cuda_api;

typedef struct {
    RN_NVRTC_SYMBOLS(RN_SYMBOL_FIELD)
} rn_nvrtc_api;

#endif
