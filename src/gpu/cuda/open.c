/* open.c: lists and opens CUDA devices. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/cuda/cuda.h"
#include "gpu/gpu.h"

#define LANES_PER_MULTIPROCESSOR 128
#define BUSY_THREADS_PER_MULTIPROCESSOR 512
#define VECTOR_ACCUMULATORS 16
#define SECONDS_PER_GRAPH_NODE 2e-6

static rn_status bind(rn_cuda_api *api)
{
    rn_dylib *library;
    if (rn_dylib_open("libcuda.so.1", &library) != RN_OK)
        return rn_fail_within(RN_ERR_DEVICE, "no NVIDIA driver");
    const char *missing = NULL;
    RN_CUDA_SYMBOLS(RN_SYMBOL_BIND)
    if (missing)
        return rn_fail(RN_ERR_DEVICE, "the NVIDIA driver lacks %s; it needs to support CUDA 11.8",
                       missing);
    RN_CUDA_OPTIONAL_SYMBOLS(RN_SYMBOL_BIND)
    return RN_OK;
}

/* Fills what all devices have in common. */
static rn_status start(rn_cuda *cuda, int *device_count)
{
    const rn_cuda_api *api = &cuda->api;
    RN_TRY(bind(&cuda->api));
    RN_TRY(rn_cuda_check(api, api->cuInit(0), "cuInit"));
    RN_TRY(rn_cuda_check(api, api->cuDeviceGetCount(device_count), "cuDeviceGetCount"));
    if (*device_count == 0)
        return rn_fail(RN_ERR_DEVICE, "the NVIDIA driver reports no device");
    api->cuDriverGetVersion(&cuda->driver_version);
    return rn_nvrtc_open(cuda->driver_version / 1000, &cuda->nvrtc);
}

/* 0 if the driver does not know it. */
static int attribute(const rn_cuda *cuda, CUdevice_attribute which)
{
    int value = 0;
    cuda->api.cuDeviceGetAttribute(&value, which, cuda->device);
    return value;
}

static rn_status describe(rn_cuda *cuda, int index)
{
    const rn_cuda_api *api = &cuda->api;
    rn_device *device = &cuda->gpu.device;
    char model[128] = "";
    RN_TRY(rn_cuda_check(api, api->cuDeviceGet(&cuda->device, index), "cuDeviceGet"));
    api->cuDeviceGetName(model, sizeof model - 1, cuda->device);
    api->cuDeviceTotalMem_v2(&device->max_buffer_bytes, cuda->device);

    int units = attribute(cuda, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    cuda->gpu.caps = (rn_gpu_caps){
        .compute_units = units,
        .busy_threads = units * BUSY_THREADS_PER_MULTIPROCESSOR,
        .max_group_size = attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        .local_bytes = attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
        .vector_accumulators = VECTOR_ACCUMULATORS,
        .dynamic_local_bytes =
            attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .int64 = true,
        .exact_division = true,
        .ptx_level = 10 * attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                     attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
    };

    rn_gpu_caps *caps = &cuda->gpu.caps;
    caps->warpgroups = rn_nvrtc_has_warpgroups(&cuda->nvrtc, caps->ptx_level);
    if (!device->max_buffer_bytes || !units || !caps->max_group_size || !caps->local_bytes)
        return rn_fail(RN_ERR_DEVICE, "the NVIDIA driver does not tell the device's limits");

    /* Clocks come in kHz. A multiply-add counts two, and memory moves data twice a cycle. */
    double hertz = 1e3 * attribute(cuda, CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
    double memory_hertz = 1e3 * attribute(cuda, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
    double bus_bytes = attribute(cuda, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8.0;
    device->flops_per_second =
        RN_GPU_USUAL_EFFICIENCY * 2 * LANES_PER_MULTIPROCESSOR * units * hertz;
    device->bytes_per_second = RN_GPU_USUAL_EFFICIENCY * 2 * bus_bytes * memory_hertz;
    device->seconds_per_step = SECONDS_PER_GRAPH_NODE;
    device->is_real_gpu = true;

    snprintf(device->name, sizeof device->name, "cuda:%d", index);
    snprintf(device->description, sizeof device->description, "%s (sm_%d, CUDA %d.%d, NVRTC %d.%d)",
             model, cuda->gpu.caps.ptx_level, cuda->driver_version / 1000,
             cuda->driver_version % 1000 / 10, cuda->nvrtc.major, cuda->nvrtc.minor);
    return RN_OK;
}

static rn_status list_devices(rn_device_visitor *visit, void *context)
{
    rn_cuda cuda = {0};
    int count;
    RN_TRY(start(&cuda, &count));
    for (int i = 0; i < count; i++) {
        RN_TRY(describe(&cuda, i));
        visit(context, i, cuda.gpu.device.description, true);
    }
    return RN_OK;
}

static rn_status connect_device(rn_cuda *cuda, int index)
{
    const rn_cuda_api *api = &cuda->api;
    int count;
    RN_TRY(start(cuda, &count));
    if (index >= count)
        return rn_fail(RN_ERR_DEVICE, "there is no cuda:%d; the last is cuda:%d", index, count - 1);
    RN_TRY(describe(cuda, index < 0 ? 0 : index)); /* CUDA numbers the fastest first */
    cuda->gpu.driver = &rn_cuda_driver;
    cuda->gpu.device.sharing = &rn_cuda_sharing;
    rn_hash_add_string(&cuda->gpu.compiler, cuda->gpu.device.description);
    return rn_cuda_check(api, api->cuDevicePrimaryCtxRetain(&cuda->context, cuda->device),
                         "cuDevicePrimaryCtxRetain");
}

static rn_status open_device(int index, const rn_device_options *options, rn_device **out)
{
    rn_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return rn_out_of_memory();
    rn_status status = connect_device(cuda, index);
    if (status == RN_OK)
        *out = rn_gpu_init(&cuda->gpu, options);
    else
        free(cuda);
    return status;
}

const rn_device_kind rn_cuda_kind = {"cuda", list_devices, open_device};
