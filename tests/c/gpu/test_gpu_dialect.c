/* Compiles every kernel file as CUDA, as OpenCL C 1.2 and as Metal, none of which needs a GPU. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for popen */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "expect.h"
#include "gpu/cuda/nvrtc.h"
#include "gpu/embedded.h"
#include "gpu/samples.h"
#include "gpu/source.h"

#define OPENCL_COMPILER "clang -x cl -cl-std=CL1.2 -Xclang -cl-ext=-cl_khr_fp64"
#define CHECK_ONLY \
    " -fsyntax-only -Werror -Wno-tautological-compare -Wno-constant-logical-operand -"

#define NEWEST_NVRTC 14
#define HOPPER 90
#define TURING 75
#define ORIN 87
#define SAMPLES_OF_PRODUCTS 8 /* the first in samples.c */

typedef struct {
    const char *name, *text;
} kernel_file;

#define KERNEL_FILE(name) {#name, rn_kernel_##name},
static const kernel_file files[] = {RN_KERNEL_FILES(KERNEL_FILE)};
static rn_text texts[RN_COUNT_OF(files)]; /* with what they include */
static atomic_bool covered[RN_COUNT_OF(files)];

static const rn_gpu_caps card = {.compute_units = 132,
                                 .busy_threads = 132 * 512,
                                 .max_group_size = 1024,
                                 .local_bytes = 49152,
                                 .dynamic_local_bytes = 101376,
                                 .vector_accumulators = 16,
                                 .int64 = true,
                                 .exact_division = true};

static const rn_gpu_caps board = {.compute_units = 4,
                                  .busy_threads = 4 * 512,
                                  .max_group_size = 64,
                                  .local_bytes = 4096,
                                  .vector_accumulators = 4,
                                  .byte_dots = true,
                                  .half_products = true,
                                  .slow_compiler = true,
                                  .image_quads = 65536,
                                  .int64 = true};

static rn_nvrtc nvrtc;
static int capability;

/* A program ends with its kernel file. */
static void note_file(const char *source)
{
    size_t length = strlen(source);
    for (size_t i = 0; i < RN_COUNT_OF(files); i++) {
        size_t own = texts[i].length;
        if (own <= length && strcmp(source + length - own, texts[i].data) == 0)
            covered[i] = true;
    }
}

static rn_status pipe_to(const char *command, const char *source)
{
    note_file(source);
    FILE *compiler = popen(command, "w"); /* NOLINT(bugprone-command-processor) */
    if (!compiler)
        return rn_fail(RN_ERR_DEVICE, "cannot start %s", command);
    fputs(source, compiler);
    return pclose(compiler) == 0 ? RN_OK : rn_fail(RN_ERR_DEVICE, "see the messages above");
}

static rn_status check_opencl(const char *source)
{
    return pipe_to(OPENCL_COMPILER CHECK_ONLY, source);
}

static rn_status check_metal(const char *source)
{
    return pipe_to(COMPILE_METAL " --check", source);
}

static rn_status check_cuda(const char *source)
{
    note_file(source);
    rn_text cubin = {0};
    rn_status status = rn_nvrtc_compile(&nvrtc, source, capability, &cubin);
    rn_text_free(&cubin);
    return status;
}

static void compile_samples(const fake_gpu_options *options, size_t limit)
{
    rn_device *device = fake_gpu_open(options);
    for (size_t i = 0; gpu_samples[i].make && i < limit; i++) {
        fake_gpu_report report;
        expect_ok(fake_gpu_run(device, &gpu_samples[i], &report));
    }
    fake_gpu_close(device);
}

/* Only a file with assembly in it may be left to CUDA. */
static void compile_all(const fake_gpu_options *options)
{
    for (size_t i = 0; i < RN_COUNT_OF(files); i++)
        covered[i] = false;
    compile_samples(options, SIZE_MAX);
    for (size_t i = 0; i < RN_COUNT_OF(files); i++) {
        if (!covered[i] && (options->caps.ptx_level || !strstr(texts[i].data, "asm")))
            fail_msg("no graph in samples.c reaches the kernel file %s", files[i].name);
    }
}

static void need_clang(void)
{
    if (system("clang++ --version > /dev/null 2>&1") != 0) {
        print_message("clang is not installed\n");
        skip();
    }
}

static void need_nvrtc(int target)
{
    capability = target;
    if (rn_nvrtc_open(NEWEST_NVRTC, &nvrtc) != RN_OK) {
        print_message("%s\n", rn_last_error());
        skip();
    }
}

static void kernels_are_opencl(void **state)
{
    (void)state;
    need_clang();
    compile_all(&(fake_gpu_options){rn_dialect_opencl, board, .check_source = check_opencl});
}

static void kernels_are_metal(void **state)
{
    (void)state;
    need_clang();
    fake_gpu_options options = {rn_dialect_metal, card, .check_source = check_metal};
    options.caps.subgroup_size = 32;
    compile_all(&options);
}

static void kernels_are_cuda(void **state)
{
    (void)state;
    need_nvrtc(HOPPER);
    fake_gpu_options options = {rn_dialect_cuda, card, .check_source = check_cuda};
    options.caps.ptx_level = capability;
    options.caps.warpgroups = rn_nvrtc_has_warpgroups(&nvrtc, capability);
    compile_all(&options);
}

/* Ampere and Orin have matrix units, but no warpgroups. */
static void matrix_kernels_build_for_orin(void **state)
{
    (void)state;
    need_nvrtc(ORIN);
    fake_gpu_options options = {rn_dialect_cuda, card, .check_source = check_cuda};
    options.caps.ptx_level = capability;
    compile_samples(&options, SAMPLES_OF_PRODUCTS);
}

static void half_precision_builds_for_older_cards(void **state)
{
    (void)state;
    need_nvrtc(TURING);
    fake_gpu_options options = {rn_dialect_cuda, card, .check_source = check_cuda};
    options.caps.ptx_level = capability;
    compile_samples(&options, 1);
}

int main(void)
{
    for (size_t i = 0; i < RN_COUNT_OF(files); i++)
        rn_source_add(&texts[i], files[i].text);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_are_opencl),
        cmocka_unit_test(kernels_are_metal),
        cmocka_unit_test(kernels_are_cuda),
        cmocka_unit_test(matrix_kernels_build_for_orin),
        cmocka_unit_test(half_precision_builds_for_older_cards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
