/* api.h: the part of OpenCL 1.2 that runnel calls, declared here so that building needs no SDK. A
 * test defines RN_VENDOR_HEADERS, and compares it with Khronos's headers. */
#ifndef RN_GPU_OPENCL_API_H
#define RN_GPU_OPENCL_API_H

#include "gpu/symbols.h"

#define RN_OPENCL_CONSTANTS(X)                       \
    X(CL_SUCCESS, 0)                                 \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)          \
    X(CL_OUT_OF_HOST_MEMORY, -6)                     \
    X(CL_FALSE, 0)                                   \
    X(CL_TRUE, 1)                                    \
    X(CL_COMPLETE, 0)                                \
    X(CL_MEM_READ_WRITE, 1)                          \
    X(CL_MEM_READ_ONLY, 4)                           \
    X(CL_MEM_ALLOC_HOST_PTR, 16)                     \
    X(CL_MAP_READ, 1)                                \
    X(CL_MAP_WRITE, 2)                               \
    X(CL_MAP_WRITE_INVALIDATE_REGION, 4)             \
    X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)     \
    X(CL_DEVICE_TYPE_CPU, 2)                         \
    X(CL_DEVICE_TYPE_GPU, 4)                         \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8)                 \
    X(CL_FP_DENORM, 1)                               \
    X(CL_FP_INF_NAN, 2)                              \
    X(CL_FP_ROUND_TO_NEAREST, 4)                     \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128)      \
    X(CL_PLATFORM_VERSION, 0x0901)                   \
    X(CL_PLATFORM_NAME, 0x0902)                      \
    X(CL_DEVICE_TYPE, 0x1000)                        \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)           \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)         \
    X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)         \
    X(CL_DEVICE_MAX_CLOCK_FREQUENCY, 0x100C)         \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)          \
    X(CL_DEVICE_IMAGE_SUPPORT, 0x1016)               \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)            \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)              \
    X(CL_DEVICE_COMPILER_AVAILABLE, 0x1028)          \
    X(CL_DEVICE_NAME, 0x102B)                        \
    X(CL_DRIVER_VERSION, 0x102D)                     \
    X(CL_DEVICE_PROFILE, 0x102E)                     \
    X(CL_DEVICE_VERSION, 0x102F)                     \
    X(CL_DEVICE_EXTENSIONS, 0x1030)                  \
    X(CL_DEVICE_HALF_FP_CONFIG, 0x1033)              \
    X(CL_DEVICE_HOST_UNIFIED_MEMORY, 0x1035)         \
    X(CL_DEVICE_IMAGE_MAX_BUFFER_SIZE, 0x1040)       \
    X(CL_DEVICE_EXTENSIONS_WITH_VERSION_KHR, 0x1060) \
    X(CL_CONTEXT_PLATFORM, 0x1084)                   \
    X(CL_QUEUE_CONTEXT, 0x1090)                      \
    X(CL_QUEUE_DEVICE, 0x1091)                       \
    X(CL_QUEUE_PROPERTIES, 0x1093)                   \
    X(CL_RGBA, 0x10B5)                               \
    X(CL_HALF_FLOAT, 0x10DD)                         \
    X(CL_FLOAT, 0x10DE)                              \
    X(CL_MEM_OBJECT_IMAGE1D_BUFFER, 0x10F6)          \
    X(CL_MEM_SIZE, 0x1102)                           \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)               \
    X(CL_PROGRAM_BINARIES, 0x1166)                   \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)                  \
    X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)             \
    X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3)     \
    X(CL_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR, 0x2067) \
    X(CL_IMPORT_TYPE_ARM, 0x40B2)                    \
    X(CL_IMPORT_TYPE_DMA_BUF_ARM, 0x40B4)

#ifndef RN_VENDOR_HEADERS
enum { RN_OPENCL_CONSTANTS(RN_CONSTANT_ENUMERATOR) };

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef intptr_t cl_context_properties;
typedef struct cl_platform_st *cl_platform_id;
typedef struct cl_device_st *cl_device_id;
typedef struct cl_context_st *cl_context;
typedef struct cl_queue_st *cl_command_queue;
typedef struct cl_mem_st *cl_mem;
typedef struct cl_program_st *cl_program;
typedef struct cl_kernel_st *cl_kernel;
typedef struct cl_event_st *cl_event;
typedef struct cl_command_buffer_st *cl_command_buffer_khr;
typedef struct cl_mutable_command_st *cl_mutable_command_khr;

typedef struct {
    cl_uint image_channel_order, image_channel_data_type;
} cl_image_format;

typedef struct {
    cl_uint image_type;
    size_t image_width, image_height, image_depth, image_array_size;
    size_t image_row_pitch, image_slice_pitch;
    cl_uint num_mip_levels, num_samples;
    cl_mem buffer;
} cl_image_desc;

/* Headers have these only for some versions of the provisional extension. */
enum {
    CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR = 1,
    CL_COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR = 4,
    CL_COMMAND_BUFFER_FLAGS_KHR = 0x1293,
    CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR = 0x12A9,
};
#endif

/* The number is the function's place in the dispatch table of an installable client driver (ICD).
 */
/* clang-format off */
#define RN_OPENCL_SYMBOLS(X) \
    X(1, cl_int, clGetPlatformInfo, (cl_platform_id, cl_uint, size_t, void *, size_t *)) \
    X(2, cl_int, clGetDeviceIDs, (cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)) \
    X(3, cl_int, clGetDeviceInfo, (cl_device_id, cl_uint, size_t, void *, size_t *)) \
    X(4, cl_context, clCreateContext, (const cl_context_properties *, cl_uint, \
        const cl_device_id *, void (*)(const char *, const void *, size_t, void *), void *, \
        cl_int *)) \
    X(6, cl_int, clRetainContext, (cl_context)) \
    X(7, cl_int, clReleaseContext, (cl_context)) \
    X(9, cl_command_queue, clCreateCommandQueue, (cl_context, cl_device_id, cl_ulong, cl_int *)) \
    X(10, cl_int, clRetainCommandQueue, (cl_command_queue)) \
    X(11, cl_int, clReleaseCommandQueue, (cl_command_queue)) \
    X(12, cl_int, clGetCommandQueueInfo, (cl_command_queue, cl_uint, size_t, void *, size_t *)) \
    X(14, cl_mem, clCreateBuffer, (cl_context, cl_ulong, size_t, void *, cl_int *)) \
    X(17, cl_int, clRetainMemObject, (cl_mem)) \
    X(18, cl_int, clReleaseMemObject, (cl_mem)) \
    X(20, cl_int, clGetMemObjectInfo, (cl_mem, cl_uint, size_t, void *, size_t *)) \
    X(26, cl_program, clCreateProgramWithSource, (cl_context, cl_uint, const char **, \
        const size_t *, cl_int *)) \
    X(27, cl_program, clCreateProgramWithBinary, (cl_context, cl_uint, const cl_device_id *, \
        const size_t *, const unsigned char **, cl_int *, cl_int *)) \
    X(29, cl_int, clReleaseProgram, (cl_program)) \
    X(30, cl_int, clBuildProgram, (cl_program, cl_uint, const cl_device_id *, const char *, \
        void (*)(cl_program, void *), void *)) \
    X(32, cl_int, clGetProgramInfo, (cl_program, cl_uint, size_t, void *, size_t *)) \
    X(33, cl_int, clGetProgramBuildInfo, (cl_program, cl_device_id, cl_uint, size_t, void *, \
        size_t *)) \
    X(34, cl_kernel, clCreateKernel, (cl_program, const char *, cl_int *)) \
    X(37, cl_int, clReleaseKernel, (cl_kernel)) \
    X(38, cl_int, clSetKernelArg, (cl_kernel, cl_uint, size_t, const void *)) \
    X(40, cl_int, clGetKernelWorkGroupInfo, (cl_kernel, cl_device_id, cl_uint, size_t, void *, \
        size_t *)) \
    X(41, cl_int, clWaitForEvents, (cl_uint, const cl_event *)) \
    X(42, cl_int, clGetEventInfo, (cl_event, cl_uint, size_t, void *, size_t *)) \
    X(44, cl_int, clReleaseEvent, (cl_event)) \
    X(46, cl_int, clFlush, (cl_command_queue)) \
    X(47, cl_int, clFinish, (cl_command_queue)) \
    X(48, cl_int, clEnqueueReadBuffer, (cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, \
        cl_uint, const cl_event *, cl_event *)) \
    X(49, cl_int, clEnqueueWriteBuffer, (cl_command_queue, cl_mem, cl_uint, size_t, size_t, \
        const void *, cl_uint, const cl_event *, cl_event *)) \
    X(50, cl_int, clEnqueueCopyBuffer, (cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, \
        cl_uint, const cl_event *, cl_event *)) \
    X(56, void *, clEnqueueMapBuffer, (cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, \
        size_t, cl_uint, const cl_event *, cl_event *, cl_int *)) \
    X(58, cl_int, clEnqueueUnmapMemObject, (cl_command_queue, cl_mem, void *, cl_uint, \
        const cl_event *, cl_event *)) \
    X(59, cl_int, clEnqueueNDRangeKernel, (cl_command_queue, cl_kernel, cl_uint, const size_t *, \
        const size_t *, const size_t *, cl_uint, const cl_event *, cl_event *)) \
    X(96, cl_mem, clCreateImage, (cl_context, cl_ulong, const cl_image_format *, \
        const cl_image_desc *, void *, cl_int *)) \
    X(105, cl_int, clEnqueueMarkerWithWaitList, (cl_command_queue, cl_uint, const cl_event *, \
        cl_event *)) \
    X(107, void *, clGetExtensionFunctionAddressForPlatform, (cl_platform_id, const char *))

#define RN_COMMAND_BUFFER_SYMBOLS(X) \
    X(cl_command_buffer_khr, clCreateCommandBufferKHR, (cl_uint, const cl_command_queue *, \
        const cl_ulong *, cl_int *)) \
    X(cl_int, clCommandNDRangeKernelKHR, (cl_command_buffer_khr, cl_command_queue, \
        const cl_ulong *, cl_kernel, cl_uint, const size_t *, const size_t *, const size_t *, \
        cl_uint, const cl_uint *, cl_uint *, cl_mutable_command_khr *)) \
    X(cl_int, clFinalizeCommandBufferKHR, (cl_command_buffer_khr)) \
    X(cl_int, clEnqueueCommandBufferKHR, (cl_uint, cl_command_queue *, cl_command_buffer_khr, \
        cl_uint, const cl_event *, cl_event *)) \
    X(cl_int, clReleaseCommandBufferKHR, (cl_command_buffer_khr))
/* clang-format on */

#define RN_OPENCL_FIELD(slot, result, name, parameters) RN_SYMBOL_FIELD(result, name, parameters)

typedef struct {
    RN_OPENCL_SYMBOLS(RN_OPENCL_FIELD)
} rn_opencl_api;

#endif
