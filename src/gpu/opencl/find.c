/* find.c: looks for OpenCL devices, with or without an ICD loader.
 *
 * Boards often lack the loader, or have one that knows nothing of the vendor's driver, so libraries
 * are tried in turn until one of them has a real GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "gpu/opencl/opencl.h"

#define MAX_PLATFORMS 16
#define ICD_FOLDER "/etc/OpenCL/vendors"

static const char *const loaders[] = {
    "libOpenCL.so.1",
    "libOpenCL.so",
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
};

static const char *const vendor_libraries[] = {
    "libnvidia-opencl.so.1",
    "/usr/local/nvidia/lib64/libnvidia-opencl.so.1",
    "libmali.so.1",
    "libmali.so",
    "libMali.so",
    "libGLES_mali.so",
    "libPVROCL.so",
};

typedef cl_int list_platforms(cl_uint capacity, cl_platform_id *platforms, cl_uint *count);

typedef struct {
    rn_opencl_devices *found;
    bool has_gpu;
    rn_dylib *exporter; /* for the devices that are being added */
    rn_text absent;     /* the libraries that would not load */
    rn_text useless;    /* those that did, and what was wrong with each */
} search;

/* ---- One library ---- */

static bool bind_exports(rn_dylib *library, rn_opencl_api *api)
{
    const char *missing = NULL;
#define BIND_EXPORT(slot, result, name, parameters) RN_SYMBOL_BIND(result, name, parameters)
    RN_OPENCL_SYMBOLS(BIND_EXPORT)
    return !missing;
}

/* Each object of an ICD starts with a pointer to its table of functions. */
static const rn_function *dispatch_table(cl_platform_id platform)
{
    return *(const rn_function *const *)platform;
}

static bool bind_dispatch_table(cl_platform_id platform, rn_opencl_api *api)
{
    const rn_function *table = dispatch_table(platform);
    bool complete = true;
#define BIND_SLOT(slot, result, name, parameters)       \
    memcpy(&api->name, &table[slot], sizeof api->name); \
    complete &= api->name != NULL;
    RN_OPENCL_SYMBOLS(BIND_SLOT)
    return complete;
}

rn_function rn_opencl_later_function(const rn_opencl_device *device, int slot, const char *name)
{
    return device->library ? rn_dylib_find(device->library, name)
                           : dispatch_table(device->platform)[slot];
}

static list_platforms *find_icd_entry(rn_dylib *library)
{
    static const char name[] = "clIcdGetPlatformIDsKHR";
    typedef rn_function find_extension(const char *name);
    find_extension *find =
        (find_extension *)rn_dylib_find(library, "clGetExtensionFunctionAddress");
    rn_function entry = rn_dylib_find(library, name);
    return (list_platforms *)(entry || !find ? entry : find(name));
}

static void identify(rn_opencl_device *device)
{
    const rn_opencl_api *api = &device->api;
    char platform[sizeof device->model] = "", label[2 * sizeof device->model];
    cl_ulong type = 0;
    cl_uint unified = 0;
    api->clGetDeviceInfo(device->id, CL_DEVICE_NAME, sizeof device->model - 1, device->model, NULL);
    api->clGetDeviceInfo(device->id, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    api->clGetDeviceInfo(device->id, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof unified, &unified, NULL);
    api->clGetPlatformInfo(device->platform, CL_PLATFORM_NAME, sizeof platform - 1, platform, NULL);
    snprintf(label, sizeof label, "%s %s", device->model, platform);

    device->quirks = rn_quirks_of(label);
    device->is_real_gpu =
        (type & CL_DEVICE_TYPE_GPU) && !(type & CL_DEVICE_TYPE_CPU) && !device->quirks.runs_on_cpu;
    device->shares_memory = unified;
    device->family = *rn_family_of(label, device->is_real_gpu, device->shares_memory);
}

static void add_device(search *s, const rn_opencl_api *api, cl_platform_id platform,
                       cl_device_id id)
{
    rn_opencl_devices *found = s->found;
    cl_uint has_compiler = 0;
    api->clGetDeviceInfo(id, CL_DEVICE_COMPILER_AVAILABLE, sizeof has_compiler, &has_compiler,
                         NULL);
    for (int i = 0; i < found->count; i++) {
        if (found->devices[i].id == id)
            return;
    }
    if (!has_compiler || found->count == RN_OPENCL_MAX_DEVICES)
        return;

    rn_opencl_device *device = &found->devices[found->count++];
    *device =
        (rn_opencl_device){.api = *api, .library = s->exporter, .platform = platform, .id = id};
    identify(device);
    s->has_gpu |= device->is_real_gpu;
}

static void add_platform(search *s, const rn_opencl_api *api, cl_platform_id platform)
{
    const cl_ulong types = CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR;
    cl_device_id ids[RN_OPENCL_MAX_DEVICES];
    cl_uint count = 0;
    if (api->clGetDeviceIDs(platform, types, RN_OPENCL_MAX_DEVICES, ids, &count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < count && i < RN_OPENCL_MAX_DEVICES; i++)
        add_device(s, api, platform, ids[i]);
}

/* Adds the library's devices, and returns what is wrong with it if it has none. */
static const char *add_library(search *s, rn_dylib *library)
{
    rn_opencl_api api = {0};
    list_platforms *list = (list_platforms *)rn_dylib_find(library, "clGetPlatformIDs");
    bool exported = list && bind_exports(library, &api);
    s->exporter = exported ? library : NULL;
    if (!exported)
        list = find_icd_entry(library);
    if (!list)
        return "is not an OpenCL 1.2 library";

    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    if (list(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS || count == 0)
        return "has no platform";
    for (cl_uint i = 0; i < count && i < MAX_PLATFORMS; i++) {
        if (exported || bind_dispatch_table(platforms[i], &api))
            add_platform(s, &api, platforms[i]);
    }
    return "has no device with a compiler";
}

/* ---- All of them ---- */

/* Returns whether the library loaded. */
static bool try_library(search *s, const char *name)
{
    rn_dylib *library;
    if (s->has_gpu)
        return false;
    if (rn_dylib_open(name, &library) != RN_OK) {
        rn_text_printf(&s->absent, "%s%s", s->absent.length ? ", " : "", name);
        return false;
    }
    rn_text_printf(&s->useless, "%s %s; ", name, add_library(s, library));
    return true;
}

/* A registration is a file that holds a library's name. */
static void try_registered(void *context, const char *file_name)
{
    rn_text path = {0}, name = {0};
    rn_bytes file;
    rn_text_printf(&path, ICD_FOLDER "/%s", file_name);
    if (rn_file_map(rn_text_string(&path), &file) == RN_OK) {
        if (file.size > 0)
            rn_text_add_bytes(&name, file.data, file.size);
        rn_file_unmap(file);
    }
    if (name.length > 0 && !name.failed) {
        name.data[strcspn(name.data, "\r\n")] = '\0';
        try_library(context, name.data);
    }
    rn_text_free(&name);
    rn_text_free(&path);
}

static rn_status search_everywhere(search *s)
{
    /* What the program has linked or preloaded comes first: that is how Oclgrind attaches. */
    rn_dylib *program;
    if (rn_dylib_open(NULL, &program) == RN_OK && rn_dylib_find(program, "clGetPlatformIDs"))
        add_library(s, program);

    bool has_loader = s->found->count > 0;
    for (size_t i = 0; i < RN_COUNT_OF(loaders) && !has_loader; i++)
        has_loader = try_library(s, loaders[i]);
    if (!has_loader)
        rn_folder_list(ICD_FOLDER, try_registered, s);
    for (size_t i = 0; i < RN_COUNT_OF(vendor_libraries); i++)
        try_library(s, vendor_libraries[i]);

    if (s->found->count > 0)
        return RN_OK;
    return rn_fail(RN_ERR_DEVICE,
                   "no OpenCL device: %scould not load %s. RUNNEL_OPENCL_LIBRARY can name a driver",
                   rn_text_string(&s->useless), rn_text_string(&s->absent));
}

static rn_status search_chosen(search *s, const char *name)
{
    rn_dylib *library;
    if (rn_dylib_open(name, &library) != RN_OK)
        return rn_fail_within(RN_ERR_DEVICE, "RUNNEL_OPENCL_LIBRARY");
    const char *problem = add_library(s, library);
    if (s->found->count == 0)
        return rn_fail(RN_ERR_DEVICE, "RUNNEL_OPENCL_LIBRARY: %s %s", name, problem);
    return RN_OK;
}

rn_status rn_opencl_find(rn_opencl_devices *out)
{
    /* Some drivers report no device to a second thread while the first is still starting them. */
    static rn_mutex lock = RN_MUTEX_INIT;

    const char *chosen = getenv("RUNNEL_OPENCL_LIBRARY");
    search s = {.found = out};
    out->count = 0;
    rn_mutex_lock(&lock);
    rn_status status = chosen && *chosen ? search_chosen(&s, chosen) : search_everywhere(&s);
    rn_mutex_unlock(&lock);
    rn_text_free(&s.absent);
    rn_text_free(&s.useless);
    for (int i = 0; i < out->count && status == RN_OK; i++)
        status = rn_family_override(&out->devices[i].family);
    return status;
}
