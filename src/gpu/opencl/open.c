/* open.c: lists and opens OpenCL devices. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/gpu.h"
#include "gpu/opencl/opencl.h"

#define LOCAL_BYTES_PER_THREAD 32 /* a vector of 64-bit integers */
#define TEXT_BYTES 256

/* Some drivers report a clock of a few megahertz. */
#define LOWEST_CREDIBLE_MEGAHERTZ 100
#define USUAL_MEGAHERTZ 600

/* Each of these gives zero or an empty text if the driver does not answer. */

static cl_uint query_uint(const rn_opencl_device *device, cl_uint what)
{
    cl_uint value = 0;
    device->api.clGetDeviceInfo(device->id, what, sizeof value, &value, NULL);
    return value;
}

static cl_ulong query_ulong(const rn_opencl_device *device, cl_uint what)
{
    cl_ulong value = 0;
    device->api.clGetDeviceInfo(device->id, what, sizeof value, &value, NULL);
    return value;
}

/* The first of a list of sizes. */
static size_t query_size(const rn_opencl_device *device, cl_uint what)
{
    size_t values[8] = {0};
    device->api.clGetDeviceInfo(device->id, what, sizeof values, values, NULL);
    return values[0];
}

typedef struct {
    char text[TEXT_BYTES];
} short_text;

static short_text query_text(const rn_opencl_device *device, cl_uint what)
{
    short_text value = {""};
    device->api.clGetDeviceInfo(device->id, what, TEXT_BYTES - 1, value.text, NULL);
    return value;
}

static short_text query_platform(const rn_opencl_device *device, cl_uint what)
{
    short_text value = {""};
    device->api.clGetPlatformInfo(device->platform, what, TEXT_BYTES - 1, value.text, NULL);
    return value;
}

bool rn_opencl_has_extension(const rn_opencl_device *device, const char *name)
{
    size_t size = 0;
    device->api.clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, 0, NULL, &size);
    char *names = calloc(size + 1, 1);
    if (!names)
        return false;
    device->api.clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, size, names, NULL);
    bool found = strstr(names, name) != NULL;
    free(names);
    return found;
}

rn_function rn_opencl_extension_function(const rn_opencl_device *device, const char *name)
{
    void *address = device->api.clGetExtensionFunctionAddressForPlatform(device->platform, name);
    rn_function function;
    memcpy(&function, &address, sizeof function);
    return function;
}

static short_text describe(const rn_opencl_device *device)
{
    short_text description;
    snprintf(description.text, sizeof description.text, "%s (%.32s, driver %.56s, family %.16s)",
             device->model, query_platform(device, CL_PLATFORM_NAME).text,
             query_text(device, CL_DRIVER_VERSION).text, device->family.name);
    return description;
}

/* The build option that tells the prelude which dot product there is; empty for none. */
static const char *dot_option(const rn_opencl_device *device)
{
    if (!(device->family.uses & RN_USE_DOTS))
        return "";
    if (rn_opencl_has_extension(device, "cl_arm_integer_dot_product_int8"))
        return " -DARM_DOTS";
    return rn_opencl_has_extension(device, "cl_khr_integer_dot_product") ? " -DKHR_DOTS" : "";
}

/* Without subnormal halves, products below 6e-5 would vanish, and without infinities an overflow
 * would go unseen. NVIDIA's compiler has halves but does not say so. */
static bool has_sound_halves(const rn_opencl_device *device)
{
    const cl_ulong needed = CL_FP_DENORM | CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST;
    if (device->family.demanded & RN_USE_HALVES)
        return true;
    return device->family.uses & RN_USE_HALVES && rn_opencl_has_extension(device, "cl_khr_fp16") &&
           (query_ulong(device, CL_DEVICE_HALF_FP_CONFIG) & needed) == needed;
}

static int largest_image(const rn_opencl_device *device)
{
    if (!(device->family.uses & RN_USE_IMAGES) || !query_uint(device, CL_DEVICE_IMAGE_SUPPORT))
        return 0;
    size_t pixels = query_size(device, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE);
    return pixels < INT32_MAX ? (int)pixels : INT32_MAX;
}

static rn_gpu_caps query_caps(const rn_opencl_device *device)
{
    const rn_family *family = &device->family;
    size_t group_limit = query_size(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    size_t axis_limit = query_size(device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    cl_ulong local_bytes = query_ulong(device, CL_DEVICE_LOCAL_MEM_SIZE);
    size_t group_size = group_limit && axis_limit && local_bytes; /* 0 if one is unknown */
    while (group_size && 2 * group_size <= group_limit && 2 * group_size <= axis_limit &&
           2 * group_size * LOCAL_BYTES_PER_THREAD <= local_bytes)
        group_size *= 2;

    int units = (int)rn_max_i64(query_uint(device, CL_DEVICE_MAX_COMPUTE_UNITS), 1);
    bool embedded = strcmp(query_text(device, CL_DEVICE_PROFILE).text, "EMBEDDED_PROFILE") == 0;
    return (rn_gpu_caps){
        .compute_units = units,
        .busy_threads = units * family->busy_threads_per_unit,
        .max_group_size = (int)rn_min_i64((int64_t)group_size, family->group_size),
        .local_bytes = (int)rn_min_i64((int64_t)local_bytes, INT32_MAX),
        .emulated_local = family->emulated_local,
        .vector_accumulators = family->vector_accumulators,
        .byte_dots = family->demanded & RN_USE_DOTS || *dot_option(device),
        .half_products = has_sound_halves(device),
        .image_quads = largest_image(device),
        .slow_compiler = family->uses & RN_USE_SHARING,
        .int64 = !embedded || rn_opencl_has_extension(device, "cles_khr_int64"),
        .exact_division =
            query_ulong(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
    };
}

static void estimate_costs(const rn_opencl_device *found, rn_gpu *gpu)
{
    const rn_family *family = &found->family;
    cl_uint megahertz = query_uint(found, CL_DEVICE_MAX_CLOCK_FREQUENCY);
    double hertz = 1e6 * (megahertz < LOWEST_CREDIBLE_MEGAHERTZ ? USUAL_MEGAHERTZ : megahertz);
    gpu->device.flops_per_second =
        RN_GPU_USUAL_EFFICIENCY * 2 * family->lanes_per_unit * gpu->caps.compute_units * hertz;
    gpu->device.bytes_per_second = family->bytes_per_second;
    gpu->device.seconds_per_step = family->seconds_per_step;
}

static void fill_device(const rn_opencl_device *found, int index, rn_opencl *opencl)
{
    /* Kernels take an offset as 32 bits, in units of 16 bytes. */
    const cl_ulong addressable = SIZE_MAX > UINT32_MAX ? (cl_ulong)UINT32_MAX * 16 : SIZE_MAX;
    cl_ulong largest = query_ulong(found, CL_DEVICE_MAX_MEM_ALLOC_SIZE);

    rn_gpu *gpu = &opencl->gpu;
    snprintf(gpu->device.name, sizeof gpu->device.name, "opencl:%d", index);
    snprintf(gpu->device.description, sizeof gpu->device.description, "%s", describe(found).text);
    gpu->device.is_real_gpu = found->is_real_gpu;
    gpu->device.max_buffer_bytes = (size_t)(largest < addressable ? largest : addressable);
    gpu->device.opaque_buffers = true;
    gpu->device.sharing = &rn_opencl_sharing;
    gpu->driver = &rn_opencl_driver;
    gpu->caps = query_caps(found);
    gpu->serial_compiler = found->quirks.serial_compiler;
    estimate_costs(found, gpu);

    opencl->api = found->api;
    opencl->id = found->id;
    opencl->family = found->family;
    opencl->quirks = found->quirks;
    snprintf(opencl->build_options, sizeof opencl->build_options, "-cl-std=CL1.2 -w%s%s%s",
             gpu->caps.exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "",
             found->family.dispatch_ms > 0 ? " -DSPLIT_DISPATCHES" : "", dot_option(found));
    rn_hash_add_string(&gpu->compiler, opencl->build_options);
    rn_hash_add_string(&gpu->compiler, found->model);
    rn_hash_add_string(&gpu->compiler, query_text(found, CL_DEVICE_VERSION).text);
    rn_hash_add_string(&gpu->compiler, query_text(found, CL_DRIVER_VERSION).text);
    rn_hash_add_string(&gpu->compiler, query_platform(found, CL_PLATFORM_VERSION).text);
}

static rn_status list_devices(rn_device_visitor *visit, void *context)
{
    rn_opencl_devices found;
    RN_TRY(rn_opencl_find(&found));
    for (int i = 0; i < found.count; i++)
        visit(context, i, describe(&found.devices[i]).text, found.devices[i].is_real_gpu);
    return RN_OK;
}

/* A card before an integrated GPU, before anything else. */
static int merit(const rn_opencl_device *device)
{
    return !device->is_real_gpu ? 0 : device->shares_memory ? 1 : 2;
}

static int best_device(const rn_opencl_devices *found)
{
    int best = 0;
    for (int i = 1; i < found->count; i++) {
        if (merit(&found->devices[i]) > merit(&found->devices[best]))
            best = i;
    }
    return best;
}

/* Retains the context and the queue. */
static rn_status make_device(const rn_opencl_device *found, int index, cl_context context,
                             cl_command_queue queue, const rn_device_options *options,
                             rn_device **out)
{
    rn_opencl *opencl = calloc(1, sizeof *opencl);
    if (!opencl)
        return rn_out_of_memory();
    fill_device(found, index, opencl);
    if (!opencl->gpu.device.max_buffer_bytes || !opencl->gpu.caps.max_group_size) {
        free(opencl);
        return rn_fail(RN_ERR_DEVICE, "the OpenCL driver does not tell the device's limits");
    }
    found->api.clRetainContext(context);
    found->api.clRetainCommandQueue(queue);
    opencl->context = context;
    opencl->queue = queue;
    rn_dma_bufs_init(&opencl->dma_bufs, found);
    rn_images_init(&opencl->images);
    rn_replay_api_find(found, &opencl->replay);
    *out = rn_gpu_init(&opencl->gpu, options);
    /* Frames that take turns in several buffers are better launched afresh than copied. */
    (*out)->bakes_addresses = false;
    return RN_OK;
}

static rn_status open_device(int index, const rn_device_options *options, rn_device **out)
{
    rn_opencl_devices found;
    RN_TRY(rn_opencl_find(&found));
    if (index >= found.count)
        return rn_fail(RN_ERR_DEVICE, "there is no opencl:%d; the last is opencl:%d", index,
                       found.count - 1);
    if (index < 0)
        index = best_device(&found);

    const rn_opencl_device *device = &found.devices[index];
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)device->platform, 0};
    cl_int result;
    cl_context context =
        device->api.clCreateContext(properties, 1, &device->id, NULL, NULL, &result);
    RN_TRY(rn_opencl_check(result, "clCreateContext"));

    cl_command_queue queue = device->api.clCreateCommandQueue(context, device->id, 0, &result);
    rn_status status = rn_opencl_check(result, "clCreateCommandQueue");
    if (status == RN_OK) {
        status = make_device(device, index, context, queue, options, out);
        device->api.clReleaseCommandQueue(queue);
    }
    device->api.clReleaseContext(context);
    return status;
}

static rn_status inspect_queue(const rn_opencl_device *device, cl_command_queue queue,
                               cl_context *context)
{
    const rn_opencl_api *api = &device->api;
    cl_device_id id;
    cl_ulong properties;
    RN_TRY(RN_OPENCL_CALL(api, clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof(cl_device_id),
                          &id, NULL));
    RN_TRY(RN_OPENCL_CALL(api, clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof properties,
                          &properties, NULL));
    if (id != device->id)
        return rn_fail(RN_ERR_ARGUMENT, "the OpenCL queue belongs to another device");
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return rn_fail(RN_ERR_ARGUMENT,
                       "the OpenCL queue is out of order; runnel needs an in-order one");
    return RN_OPENCL_CALL(api, clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof(cl_context),
                          context, NULL);
}

/* Only the library that made a queue can be asked about it, and the device tells which that is. */
rn_status rn_opencl_adopt(void *id, void *queue, const rn_device_options *options, rn_device **out)
{
    rn_opencl_devices found;
    RN_TRY(rn_opencl_find(&found));
    for (int i = 0; i < found.count; i++) {
        if (found.devices[i].id != id)
            continue;
        cl_context context = NULL;
        RN_TRY(inspect_queue(&found.devices[i], queue, &context));
        RN_TRY(make_device(&found.devices[i], i, context, queue, options, out));
        ((rn_opencl *)*out)->is_adopted = true;
        return RN_OK;
    }
    return rn_fail(RN_ERR_DEVICE, "the cl_device_id is none of the devices that runnel finds; "
                                  "RUNNEL_OPENCL_LIBRARY can name the library that it came from");
}

const rn_device_kind rn_opencl_kind = {"opencl", list_devices, open_device};
