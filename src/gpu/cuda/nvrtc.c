/* nvrtc.c: finds NVRTC, and compiles with it. */
#include "gpu/cuda/nvrtc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/cuda/search.h"

#define OLDEST_MAJOR 11
#define HOPPER 90
#define WARPGROUPS_MAJOR 12

static rn_status bind(rn_dylib *library, rn_nvrtc_api *api)
{
    const char *missing = NULL;
    RN_NVRTC_SYMBOLS(RN_SYMBOL_BIND)
    return missing ? rn_fail(RN_ERR_DEVICE, "NVRTC lacks %s", missing) : RN_OK;
}

/* NVRTC loads its built-ins by bare name, which only works outside the loader's path if they are
 * loaded already. If they are not here, compiling says so. */
static void load_builtins(const char *nvrtc_path, const rn_nvrtc *nvrtc)
{
    const char *slash = strrchr(nvrtc_path, '/');
    if (!slash)
        return;
    rn_text path = {0};
    rn_text_printf(&path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - nvrtc_path), nvrtc_path,
                   nvrtc->major, nvrtc->minor);
    rn_dylib *builtins;
    (void)rn_dylib_open(rn_text_string(&path), &builtins);
    rn_text_free(&path);
}

static rn_status open_file(const char *path, void *context)
{
    rn_nvrtc *nvrtc = context;
    rn_dylib *library;
    RN_TRY(rn_dylib_open(path, &library));
    RN_TRY(bind(library, &nvrtc->api));
    nvrtc->api.nvrtcVersion(&nvrtc->major, &nvrtc->minor);
    load_builtins(path, nvrtc);
    return RN_OK;
}

rn_status rn_nvrtc_open(int newest, rn_nvrtc *out)
{
    const char *chosen = getenv("RUNNEL_NVRTC_LIBRARY");
    if (chosen && *chosen)
        return open_file(chosen, out) == RN_OK
                   ? RN_OK
                   : rn_fail_within(RN_ERR_DEVICE, "RUNNEL_NVRTC_LIBRARY");
    for (int major = newest; major >= OLDEST_MAJOR; major--) {
        char file[32];
        snprintf(file, sizeof file, "libnvrtc.so.%d%s", major, major == 11 ? ".2" : "");
        if (rn_cuda_search(file, "cuda_nvrtc", major, open_file, out))
            return RN_OK;
    }
    return rn_fail(
        RN_ERR_DEVICE,
        "found no NVRTC (libnvrtc.so.%d or older) on the loader's path, in NVIDIA's "
        "wheels, or under CUDA_HOME, CUDA_PATH, CONDA_PREFIX, /usr/local/cuda or "
        "/opt/cuda. Install it, name it in RUNNEL_NVRTC_LIBRARY, or use the same card as "
        "the device \"opencl\"",
        newest);
}

static rn_status fail_with_log(const rn_nvrtc_api *api, nvrtcProgram program, nvrtcResult result)
{
    size_t size = 0;
    api->nvrtcGetProgramLogSize(program, &size);
    char *log = calloc(size + 1, 1);
    if (!log)
        return rn_out_of_memory();
    api->nvrtcGetProgramLog(program, log);
    rn_set_error("%s\n%s", api->nvrtcGetErrorString(result), log);
    free(log);
    return RN_ERR_DEVICE;
}

bool rn_nvrtc_has_warpgroups(const rn_nvrtc *nvrtc, int capability)
{
    return capability == HOPPER && nvrtc->major >= WARPGROUPS_MAJOR;
}

static rn_status compile(const rn_nvrtc *nvrtc, nvrtcProgram program, int capability,
                         rn_text *cubin)
{
    const rn_nvrtc_api *api = &nvrtc->api;
    char target[48];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d%s", capability,
             rn_nvrtc_has_warpgroups(nvrtc, capability) ? "a" : "");
    const char *const options[] = {target, "--std=c++17", "--disable-warnings"};
    size_t size = 0;
    nvrtcResult result = api->nvrtcCompileProgram(program, (int)RN_COUNT_OF(options), options);
    if (result == NVRTC_SUCCESS)
        result = api->nvrtcGetCUBINSize(program, &size);
    if (result != NVRTC_SUCCESS)
        return fail_with_log(api, program, result);

    char *code = malloc(size + 1);
    if (!code)
        return rn_out_of_memory();
    result = api->nvrtcGetCUBIN(program, code);
    if (result == NVRTC_SUCCESS)
        rn_text_add_bytes(cubin, code, size);
    free(code);
    return result == NVRTC_SUCCESS ? rn_text_status(cubin) : fail_with_log(api, program, result);
}

rn_status rn_nvrtc_compile(const rn_nvrtc *nvrtc, const char *source, int capability,
                           rn_text *cubin)
{
    const rn_nvrtc_api *api = &nvrtc->api;
    nvrtcProgram program;
    nvrtcResult result = api->nvrtcCreateProgram(&program, source, "kernel", 0, NULL, NULL);
    if (result != NVRTC_SUCCESS)
        return rn_fail(RN_ERR_DEVICE, "%s", api->nvrtcGetErrorString(result));
    rn_status status = compile(nvrtc, program, capability, cubin);
    api->nvrtcDestroyProgram(&program);
    return status;
}
