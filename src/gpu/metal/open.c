/* open.c: loads Metal, and lists and opens its devices. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/gpu.h"
#include "gpu/metal/metal.h"

#define LIBRARY_VARIABLE "RUNNEL_METAL_LIBRARY"
#define CAVEAT "runnel's Metal driver has not yet run on Apple hardware"
#define FRAMEWORK(name) "/System/Library/Frameworks/" name ".framework/" name

#define MAX_DEVICES 16
#define MAX_GROUP_SIZE 1024
#define APPLE_SIMD_WIDTH 32
#define VECTOR_ACCUMULATORS 16

/* Metal reports neither cores nor rates. These are an M1's published ones, and guesses. */
#define FLOPS_PER_CORE 325e9
#define BYTES_PER_CORE 8.5e9
#define BUSY_THREADS_PER_CORE 768
#define SECONDS_PER_DISPATCH 2e-5

typedef struct {
    id items[MAX_DEVICES]; /* retained */
    int count;
} device_list;

static rn_status open_libraries(rn_dylib **runtime, rn_dylib **metal)
{
    const char *chosen = getenv(LIBRARY_VARIABLE);
    if (chosen && *chosen) {
        if (rn_dylib_open(chosen, runtime) != RN_OK)
            return rn_fail_within(RN_ERR_DEVICE, LIBRARY_VARIABLE);
        *metal = *runtime;
        return RN_OK;
    }
#ifdef __APPLE__
    rn_dylib *other;
    RN_TRY(rn_dylib_open("/usr/lib/libobjc.A.dylib", runtime));
    RN_TRY(rn_dylib_open(FRAMEWORK("Foundation"), &other));
    RN_TRY(rn_dylib_open(FRAMEWORK("CoreGraphics"), &other)); /* else there is no default device */
    return rn_dylib_open(FRAMEWORK("Metal"), metal);
#else
    return rn_fail(RN_ERR_DEVICE, "it needs macOS; " CAVEAT);
#endif
}

static rn_status bind(rn_metal_api *api)
{
    rn_dylib *library, *metal;
    RN_TRY(open_libraries(&library, &metal));
    const char *missing = NULL;
    RN_OBJC_SYMBOLS(RN_SYMBOL_BIND)
    library = metal;
    RN_METAL_SYMBOLS(RN_SYMBOL_BIND)
    if (missing)
        return rn_fail(RN_ERR_DEVICE, "the Metal library lacks %s", missing);

#define SELECTOR(result, name, rest, parameters) #name rest,
    static const char *const selectors[] = {RN_METAL_MESSAGES(SELECTOR)};
    for (int i = 0; i < RN_MESSAGE_COUNT; i++)
        api->selectors[i] = api->sel_registerName(selectors[i]);
    return RN_OK;
}

/* Asking for the default device makes a laptop with two GPUs switch, so it is the last resort. */
static rn_status find_devices(rn_metal_api *api, device_list *list)
{
    RN_TRY(bind(api));
    void *pool = api->objc_autoreleasePoolPush();
    id all = api->MTLCopyAllDevices();
    list->count = (int)rn_min_i64((int64_t)RN_SEND(api, all, count), MAX_DEVICES);
    for (int i = 0; i < list->count; i++)
        list->items[i] = RN_SEND(api, RN_SEND(api, all, objectAtIndex, (NSUInteger)i), retain);
    RN_SEND(api, all, release);
    if (list->count == 0) {
        list->items[0] = api->MTLCreateSystemDefaultDevice();
        list->count = list->items[0] != NULL;
    }
    api->objc_autoreleasePoolPop(pool);
    return list->count ? RN_OK : rn_fail(RN_ERR_DEVICE, "Metal reports no device");
}

static void release_devices(const rn_metal_api *api, const device_list *list)
{
    for (int i = 0; i < list->count; i++)
        RN_SEND(api, list->items[i], release);
}

/* The fewest that a chip of this name has had. */
static int guess_cores(const char *model)
{
    return strstr(model, " Ultra") ? 48
           : strstr(model, " Max") ? 24
           : strstr(model, " Pro") ? 14
                                   : 7;
}

static void describe(rn_metal *metal, const device_list *list, int index)
{
    const rn_metal_api *api = &metal->api;
    rn_device *device = &metal->gpu.device;
    id found = list->items[index];
    void *pool = api->objc_autoreleasePoolPush();
    const char *model = RN_SEND(api, RN_SEND(api, found, name), UTF8String);
    model = model ? model : "";

    /* Other GPUs vary their SIMD width, and a card would reach shared buffers over its bus. */
    bool is_apple_silicon = RN_SEND(api, found, supportsFamily, MTLGPUFamilyApple7);
    int cores = guess_cores(model);
    int local_bytes = (int)RN_SEND(api, found, maxThreadgroupMemoryLength);
    metal->gpu.caps = (rn_gpu_caps){
        .compute_units = cores,
        .busy_threads = cores * BUSY_THREADS_PER_CORE,
        .max_group_size = local_bytes >= 32 * MAX_GROUP_SIZE ? MAX_GROUP_SIZE : MAX_GROUP_SIZE / 2,
        .local_bytes = local_bytes,
        .vector_accumulators = VECTOR_ACCUMULATORS,
        .subgroup_size = is_apple_silicon ? APPLE_SIMD_WIDTH : 0,
        .int64 = true,
    };
    device->max_buffer_bytes = RN_SEND(api, found, maxBufferLength);
    device->flops_per_second = RN_GPU_USUAL_EFFICIENCY * FLOPS_PER_CORE * cores;
    device->bytes_per_second = RN_GPU_USUAL_EFFICIENCY * BYTES_PER_CORE * cores;
    device->seconds_per_step = SECONDS_PER_DISPATCH;
    device->is_real_gpu = is_apple_silicon;
    snprintf(device->name, sizeof device->name, "metal:%d", index);
    snprintf(device->description, sizeof device->description, "%.128s (" CAVEAT ")", model);
    api->objc_autoreleasePoolPop(pool);
}

static rn_status list_devices(rn_device_visitor *visit, void *context)
{
    rn_metal metal = {0};
    device_list list;
    RN_TRY(find_devices(&metal.api, &list));
    for (int i = 0; i < list.count; i++) {
        describe(&metal, &list, i);
        visit(context, i, metal.gpu.device.description, metal.gpu.device.is_real_gpu);
    }
    release_devices(&metal.api, &list);
    return RN_OK;
}

static rn_status connect_device(rn_metal *metal, int index)
{
    device_list list;
    RN_TRY(find_devices(&metal->api, &list));
    if (index < list.count) {
        describe(metal, &list, index);
        metal->device = RN_SEND(&metal->api, list.items[index], retain);
    }
    release_devices(&metal->api, &list);
    if (!metal->device)
        return rn_fail(RN_ERR_DEVICE, "there is no metal:%d; the last is metal:%d", index,
                       list.count - 1);
    metal->gpu.driver = &rn_metal_driver;
    metal->gpu.device.sharing = &rn_metal_sharing;
    metal->gpu.device.opaque_buffers = true;
    rn_hash_add_string(&metal->gpu.compiler, metal->gpu.device.description);
    return RN_OK;
}

static rn_status open_device(int index, const rn_device_options *options, rn_device **out)
{
    rn_metal *metal = calloc(1, sizeof *metal);
    if (!metal)
        return rn_out_of_memory();
    rn_status status = connect_device(metal, index < 0 ? 0 : index);
    if (status == RN_OK)
        *out = rn_gpu_init(&metal->gpu, options);
    else
        free(metal);
    return status;
}

const rn_device_kind rn_metal_kind = {"metal", list_devices, open_device};
