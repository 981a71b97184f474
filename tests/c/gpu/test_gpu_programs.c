/* How programs are shared, fitted to the device and cached on disk. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for mkdtemp */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "expect.h"
#include "gpu/samples.h"
#include "ops/map.h"
#include "ops/softmax.h"

static fake_gpu_report run_encoder(rn_device *device, int64_t tokens, bool varies)
{
    fake_gpu_report report;
    fake_gpu_work work = {sample_encoder, &tokens, .varies = varies};
    expect_ok(fake_gpu_run(device, &work, &report));
    return report;
}

static void a_device_compiles_each_program_once(void **state)
{
    (void)state;
    rn_device *device = fake_gpu_open(&(fake_gpu_options){0});
    assert_true(run_encoder(device, 20, false).compiled > 0);
    assert_int_equal(run_encoder(device, 20, false).compiled, 0);
    assert_true(run_encoder(device, 21, false).compiled > 0);
    fake_gpu_close(device);
}

static void varying_lengths_fall_into_a_few_classes(void **state)
{
    (void)state;
    rn_device *device = fake_gpu_open(&(fake_gpu_options){0});
    int compiling_lengths = 0;
    for (int64_t tokens = 1; tokens <= 512; tokens += 1 + tokens / 32)
        compiling_lengths += run_encoder(device, tokens, true).compiled > 0;
    assert_in_range(compiling_lengths, 2, 5);
    fake_gpu_close(device);
}

typedef struct {
    rn_type type;
    int64_t count;
} vector;

static rn_value *negation(rn_builder *b, const void *context)
{
    const vector *v = context;
    return rn_unary(b, RN_EXPR_NEG, rn_input(b, v->type, RN_SHAPE(v->count)));
}

static rn_status negate(const fake_gpu_options *options, vector v, fake_gpu_report *report)
{
    rn_device *device = fake_gpu_open(options);
    rn_status status = fake_gpu_run(device, &(fake_gpu_work){negation, &v}, report);
    fake_gpu_close(device);
    return status;
}

static void groups_shrink_to_a_kernels_limit(void **state)
{
    (void)state;
    const fake_gpu_options options = {.group_limit = 12};
    fake_gpu_report report;
    expect_ok(negate(&options, (vector){RN_F32, 1000}, &report));
    assert_int_equal(report.largest_group, 8);
    assert_int_equal(report.groups, rn_ceil_div(1000, 4 * 8));

    rn_device *device = fake_gpu_open(&options);
    assert_int_equal(run_encoder(device, 3, false).largest_group, 8);
    fake_gpu_close(device);
}

static void refusals_name_their_cause(void **state)
{
    (void)state;
    const fake_gpu_options options = {0};
    fake_gpu_report report;
    expect_failure(negate(&options, (vector){RN_F64, 4}, &report), RN_ERR_UNSUPPORTED, "float64");
    expect_failure(negate(&options, (vector){RN_I64, 4}, &report), RN_ERR_UNSUPPORTED,
                   "no 64-bit integers");
    expect_failure(negate(&options, (vector){RN_I8, INT32_MAX}, &report), RN_ERR_UNSUPPORTED,
                   "32-bit indices");
}

static rn_status refuse_source(const char *source)
{
    (void)source;
    return rn_fail(RN_ERR_DEVICE, "the compiler's log");
}

static void a_failed_build_carries_the_log(void **state)
{
    (void)state;
    rn_device *device = fake_gpu_open(&(fake_gpu_options){.check_source = refuse_source});
    fake_gpu_report report;
    for (int attempt = 0; attempt < 2; attempt++)
        expect_failure(fake_gpu_run(device, &gpu_samples[0], &report), RN_ERR_DEVICE,
                       "the compiler's log");
    fake_gpu_close(device);
}

/* ---- The disk cache ---- */

#define PATH_BYTES 256

typedef struct {
    char root[32], kernels[48];
    void (*edit)(const char *path);
} cache;

static size_t compile_with(fake_gpu_options options, const cache *c)
{
    options.cache_dir = c->root;
    rn_device *device = fake_gpu_open(&options);
    size_t compiled = run_encoder(device, 8, false).compiled;
    fake_gpu_close(device);
    return compiled;
}

static size_t compile_cached(const cache *c)
{
    return compile_with((fake_gpu_options){0}, c);
}

static void visit_file(void *context, const char *name)
{
    const cache *c = context;
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", c->kernels, name);
    c->edit(path);
}

static void edit_files(cache *c, void (*edit)(const char *path))
{
    c->edit = edit;
    rn_folder_list(c->kernels, visit_file, c);
}

static void delete_file(const char *path)
{
    assert_int_equal(remove(path), 0);
}

/* Keeps `size` bytes at most, and flips a bit of the last. */
static void spoil(const char *path, size_t size)
{
    uint8_t bytes[64];
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size = fread(bytes, 1, size < sizeof bytes ? size : sizeof bytes, file);
    fclose(file);
    if (size > 0)
        bytes[size - 1] ^= 1;
    expect_ok(rn_file_write(path, &(rn_bytes){bytes, size}, 1));
}

static void flip_a_bit(const char *path)
{
    spoil(path, SIZE_MAX);
}

static void cut_short(const char *path)
{
    spoil(path, 20);
}

static void make_empty(const char *path)
{
    spoil(path, 0);
}

/* Gives each file the content of the one before it, and the first none. */
static void pass_on(const char *path)
{
    static char previous[PATH_BYTES];
    if (*previous)
        (void)rename(path, previous);
    snprintf(previous, sizeof previous, "%s", path);
}

static void turn_into_a_folder(const char *path)
{
    delete_file(path);
    expect_ok(rn_folder_create(path));
}

static int make_cache(void **state)
{
    static cache c;
    snprintf(c.root, sizeof c.root, "/tmp/runnel-test-XXXXXX");
    if (!mkdtemp(c.root))
        return -1;
    snprintf(c.kernels, sizeof c.kernels, "%s/kernels", c.root);
    *state = &c;
    return 0;
}

static int remove_cache(void **state)
{
    cache *c = *state;
    edit_files(c, delete_file);
    (void)remove(c->kernels);
    return remove(c->root);
}

static void a_damaged_cache_is_rebuilt(void **state)
{
    void (*const damages[])(const char *) = {flip_a_bit, cut_short, make_empty, pass_on};
    size_t programs = compile_cached(*state);
    assert_true(programs > 1);
    for (size_t i = 0; i < RN_COUNT_OF(damages); i++) {
        assert_int_equal(compile_cached(*state), 0);
        edit_files(*state, damages[i]);
        assert_int_equal(compile_cached(*state), programs);
    }
}

static void a_stale_cache_is_rebuilt(void **state)
{
    size_t programs = compile_cached(*state);
    assert_int_equal(compile_with((fake_gpu_options){.version = "newer"}, *state), programs);
    assert_int_equal(compile_with((fake_gpu_options){.refuses_binaries = true}, *state), programs);
    assert_int_equal(compile_cached(*state), 0);
}

/* Permissions would not stop the superuser, so these put things in the way instead. */
static void a_cache_that_cannot_be_written_only_costs_time(void **state)
{
    cache *c = *state;
    expect_ok(rn_file_write(c->kernels, &(rn_bytes){(const uint8_t *)"?", 1}, 1));
    size_t programs = compile_cached(c);
    assert_int_equal(compile_cached(c), programs);

    delete_file(c->kernels);
    assert_int_equal(compile_cached(c), programs);
    edit_files(c, turn_into_a_folder);
    assert_int_equal(compile_cached(c), programs);
    assert_int_equal(compile_cached(c), programs);
}

static void *rewrite_cache(void *context)
{
    for (int round = 0; round < 5; round++)
        compile_with((fake_gpu_options){.refuses_binaries = true}, context);
    return NULL;
}

static void writers_may_share_a_cache(void **state)
{
    pthread_t writers[3];
    for (size_t i = 0; i < RN_COUNT_OF(writers); i++)
        assert_int_equal(pthread_create(&writers[i], NULL, rewrite_cache, *state), 0);
    for (size_t i = 0; i < RN_COUNT_OF(writers); i++)
        pthread_join(writers[i], NULL);
    assert_int_equal(compile_cached(*state), 0);
}

/* ---- Tuning ---- */

typedef struct {
    size_t calls, first_done, last_done, total;
    bool is_compiling;
} progress;

static void note_progress(void *context, const char *activity, size_t done, size_t total)
{
    progress *p = context;
    bool was_compiling = p->is_compiling;
    p->is_compiling = activity && strstr(activity, "compiling");
    if (p->is_compiling || was_compiling)
        return;
    assert_true(p->calls == 0 || done > p->last_done);
    if (p->calls++ == 0)
        p->first_done = done;
    p->last_done = done;
    p->total = total;
}

/* Two steps, of which the last is much the larger. */
static rn_value *small_then_large(rn_builder *b, const void *context)
{
    (void)context;
    rn_value *row =
        rn_softmax(b, rn_unary(b, RN_EXPR_NEG, rn_input(b, RN_F32, RN_SHAPE(64))), 0, false);
    return rn_add(b, rn_input(b, RN_F32, RN_SHAPE(1000, 64)), row);
}

/* Each call is like a new process. Groups of 32 are the fastest, and not the usual. */
static progress tune(const char *folder, double seconds, fake_gpu_report *report)
{
    progress seen = {0};
    rn_device *device =
        fake_gpu_open(&(fake_gpu_options){.cache_dir = folder, .fastest_group = 32});
    fake_gpu_work work = {small_then_large, .tune = true,
                          .tuning = {seconds, note_progress, &seen}};
    expect_ok(fake_gpu_run(device, &work, report));
    fake_gpu_close(device);
    return seen;
}

static void tuning_takes_the_costliest_first_and_goes_on_next_time(void **state)
{
    const char *folder = ((const cache *)*state)->root;
    fake_gpu_report report;
    progress seen = tune(folder, 1e-9, &report);
    assert_true(seen.first_done == 0 && seen.last_done == 1 && seen.total == 2);
    assert_int_equal(report.last_group, 32);

    seen = tune(folder, 0, &report);
    assert_true(seen.last_done == 1 && seen.total == 1);

    assert_int_equal(tune(folder, 0, &report).calls, 0);
    assert_int_equal(report.last_group, 32);
    assert_int_equal(report.compiled, 0);
}

#define CACHE_TEST(test) cmocka_unit_test_setup_teardown(test, make_cache, remove_cache)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_device_compiles_each_program_once),
        cmocka_unit_test(varying_lengths_fall_into_a_few_classes),
        cmocka_unit_test(groups_shrink_to_a_kernels_limit),
        cmocka_unit_test(refusals_name_their_cause),
        cmocka_unit_test(a_failed_build_carries_the_log),
        CACHE_TEST(a_damaged_cache_is_rebuilt),
        CACHE_TEST(a_stale_cache_is_rebuilt),
        CACHE_TEST(a_cache_that_cannot_be_written_only_costs_time),
        CACHE_TEST(writers_may_share_a_cache),
        CACHE_TEST(tuning_takes_the_costliest_first_and_goes_on_next_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
