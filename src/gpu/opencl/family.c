/* family.c: the tables of GPU families and of drivers' faults.
 *
 * Only NVIDIA's row was measured. The others follow vendors' guides and published benchmarks, and
 * lean towards the smaller members of each family. */
#include "gpu/opencl/family.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define MAX_DISPATCH_MS 60000

enum { CPU, OTHER_CARD, OTHER_INTEGRATED };
enum {
    SMALL_GPU = RN_USE_DOTS | RN_USE_HALVES | RN_USE_REPLAY,
    MOBILE = SMALL_GPU | RN_USE_SHARING
};

/* The first row with a matching mark wins. Watchdogs allow as little as 500 ms, and the limit on a
 * dispatch leaves room for an estimate that is ten times too low. No row has fewer than six
 * sums: with its factors, a tile of 3 x 2 vectors takes one register more than one of 4 x 1, and
 * loads a sixth less. */
/* clang-format off */
static const rn_family families[] = {
    /*               group sums emulated busy flush ms lanes bytes/s  s/step */
    [CPU] =
    {"cpu",          1024,  8, true,  512, 16,  0,  32,  15e9,  50e-6, RN_USE_DOTS | RN_USE_REPLAY},
    [OTHER_CARD] =
    {"card",         1024, 16, false, 512, 16,  0,  64, 200e9,   6e-6},
    [OTHER_INTEGRATED] =
    {"integrated",    256,  6, true,  512, 16, 50,  32,  15e9,  50e-6, MOBILE},
    {"nvidia",       1024, 16, false, 512, 16,  0,  64, 200e9,   6e-6, 0, {"NVIDIA"}},
    {"intel",         256,  8, false,  64, 16, 50,   8,  20e9,  20e-6, SMALL_GPU, {"Intel"}},
    {"mali-midgard",   64,  6, true,  256, 24, 50,   8,   7e9,  80e-6, MOBILE, {"Mali-T", "Mali T"}},
    {"mali-bifrost",   64,  6, true,  384, 24, 50,  12,   8e9,  60e-6, MOBILE,
     {"Mali-G31", "Mali-G51", "Mali-G52", "Mali-G71", "Mali-G72", "Mali-G76"}},
    {"mali-valhall",   64,  6, true,  512, 24, 50,  48,  25e9,  30e-6, MOBILE, {"Mali", "Immortalis"}},
    {"adreno",        128,  8, false, 1024, 16, 50, 64,  20e9, 100e-6, MOBILE | RN_USE_IMAGES,
     {"Adreno", "QUALCOMM"}},
    {"powervr",        32,  8, true,  512, 16, 50,  16,   2e9, 100e-6, MOBILE, {"PowerVR"}},
    {"vivante",        64,  6, true,  256, 16, 50,   8,   5e9, 200e-6, MOBILE, {"Vivante"}},
    {"videocore",      64,  6, true,  512, 16, 20,   8,   2e9, 200e-6, MOBILE, {"V3D", "VideoCore"}},
};
/* clang-format on */

static const struct {
    const char *mark;
    rn_quirks quirks;
} drivers[] = {
    {"Oclgrind", {.runs_on_cpu = true, .serial_compiler = true}},
    {"llvmpipe", {.runs_on_cpu = true}},
    {"softpipe", {.runs_on_cpu = true}},
    {"SwiftShader", {.runs_on_cpu = true}},
    {"rusticl", {.distrusts_finish = true}}, /* seen in Mesa 22 */
};

/* A mark that ends in a number must match all of it: a Mali-G710 is no Mali-G71. */
static bool has_mark(const char *label, const char *mark)
{
    const char *found = strstr(label, mark);
    if (!found)
        return false;
    const unsigned char *end = (const unsigned char *)found + strlen(mark);
    return !isdigit(end[-1]) || !isdigit(end[0]);
}

rn_quirks rn_quirks_of(const char *label)
{
    rn_quirks all = {0};
    for (size_t i = 0; i < RN_COUNT_OF(drivers); i++) {
        if (!has_mark(label, drivers[i].mark))
            continue;
        all.runs_on_cpu |= drivers[i].quirks.runs_on_cpu;
        all.serial_compiler |= drivers[i].quirks.serial_compiler;
        all.distrusts_finish |= drivers[i].quirks.distrusts_finish;
    }
    return all;
}

const rn_family *rn_family_of(const char *label, bool is_real_gpu, bool shares_memory)
{
    if (!is_real_gpu)
        return &families[CPU];
    for (size_t i = 0; i < RN_COUNT_OF(families); i++) {
        for (int k = 0; k < RN_FAMILY_MAX_MARKS && families[i].marks[k]; k++) {
            if (has_mark(label, families[i].marks[k]))
                return &families[i];
        }
    }
    return &families[shares_memory ? OTHER_INTEGRATED : OTHER_CARD];
}

static rn_status find_by_name(const char *name, rn_family *out)
{
    for (size_t i = 0; i < RN_COUNT_OF(families); i++) {
        if (strcmp(name, families[i].name) == 0) {
            *out = families[i];
            return RN_OK;
        }
    }
    rn_text names = {0};
    for (size_t i = 0; i < RN_COUNT_OF(families); i++)
        rn_text_printf(&names, "%s%s", i ? ", " : "", families[i].name);
    rn_set_error("RUNNEL_OPENCL_FAMILY: '%s' is none of %s", name, rn_text_string(&names));
    rn_text_free(&names);
    return RN_ERR_DEVICE;
}

static rn_status set_dispatch_limit(const char *limit, rn_family *family)
{
    char *end;
    double ms = strtod(limit, &end);
    if (*end || !(ms >= 0 && ms <= MAX_DISPATCH_MS))
        return rn_fail(RN_ERR_DEVICE,
                       "RUNNEL_OPENCL_DISPATCH_MS: '%s' is not a number from 0 to %d", limit,
                       MAX_DISPATCH_MS);
    family->dispatch_ms = (float)ms;
    return RN_OK;
}

static rn_status apply_switch(const char *variable, unsigned use, rn_family *family)
{
    const char *choice = getenv(variable);
    if (!choice || !*choice)
        return RN_OK;
    if (strcmp(choice, "0") != 0 && strcmp(choice, "1") != 0)
        return rn_fail(RN_ERR_DEVICE, "%s: '%s' is neither 0 nor 1", variable, choice);
    family->demanded |= *choice == '1' ? use : 0;
    family->uses = (family->uses & ~use) | family->demanded;
    return RN_OK;
}

rn_status rn_family_override(rn_family *family)
{
    const char *name = getenv("RUNNEL_OPENCL_FAMILY"), *limit = getenv("RUNNEL_OPENCL_DISPATCH_MS");
    if (name && *name)
        RN_TRY(find_by_name(name, family));
    if (limit && *limit)
        RN_TRY(set_dispatch_limit(limit, family));
    RN_TRY(apply_switch("RUNNEL_OPENCL_DOTS", RN_USE_DOTS, family));
    RN_TRY(apply_switch("RUNNEL_OPENCL_HALVES", RN_USE_HALVES, family));
    RN_TRY(apply_switch("RUNNEL_OPENCL_IMAGES", RN_USE_IMAGES, family));
    RN_TRY(apply_switch("RUNNEL_OPENCL_SHARING", RN_USE_SHARING, family));
    return apply_switch("RUNNEL_OPENCL_REPLAY", RN_USE_REPLAY, family);
}
