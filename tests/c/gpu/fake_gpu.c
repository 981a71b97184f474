/* fake_gpu.c: a driver that runs nothing. Its binary for a kernel is a hash of its name. */
#include "gpu/fake_gpu.h"

#include <stdlib.h>
#include <string.h>

#include "expect.h"
#include "gpu/embedded.h"
#include "graph/edit.h"
#include "plan/plan.h"
#include "plan/reference.h"
#include "plan/weights.h"

#define MAX_INPUTS 64

typedef struct {
    rn_gpu gpu;
    rn_driver driver;
    fake_gpu_options options;
    fake_gpu_report report;
} fake_gpu;

static void close_device(rn_gpu *gpu)
{
    free(gpu);
}

static rn_status alloc_buffer(rn_gpu *gpu, size_t bytes, void **buffer)
{
    (void)gpu, (void)bytes;
    *buffer = malloc(1);
    return *buffer ? RN_OK : rn_out_of_memory();
}

static void free_buffer(rn_gpu *gpu, void *buffer)
{
    (void)gpu;
    free(buffer);
}

static rn_status queue_new(rn_gpu *gpu, rn_gpu_queue **out)
{
    (void)gpu;
    *out = calloc(1, sizeof **out);
    return *out ? RN_OK : rn_out_of_memory();
}

static void queue_free(rn_gpu_queue *queue)
{
    free(queue);
}

static rn_status upload(rn_gpu_queue *queue, rn_span to, const void *from, size_t bytes)
{
    (void)queue, (void)to, (void)from, (void)bytes;
    return RN_OK;
}

static rn_status download(rn_gpu_queue *queue, void *to, rn_span from, size_t bytes)
{
    (void)queue, (void)from;
    memset(to, 0, bytes);
    return RN_OK;
}

static rn_status copy(rn_gpu_queue *queue, rn_span to, rn_span from, size_t bytes)
{
    (void)queue, (void)to, (void)from, (void)bytes;
    return RN_OK;
}

static rn_status launch(rn_gpu_queue *queue, const rn_dispatch *dispatch)
{
    fake_gpu_report *report = &((fake_gpu *)queue->gpu)->report;
    assert_non_null(dispatch->kernel);
    report->largest_group = (int)rn_max_i64(report->largest_group, dispatch->group_size);
    report->groups = dispatch->groups[0];
    report->last_group = dispatch->group_size;
    int fastest = ((fake_gpu *)queue->gpu)->options.fastest_group;
    if (fastest && dispatch->group_size != fastest)
        rn_sleep(2e-3);
    return RN_OK;
}

static rn_status wait_for_nothing(rn_gpu_queue *queue)
{
    (void)queue;
    return RN_OK;
}

static rn_hash binary_of(const char *name)
{
    rn_hash hash = {0};
    rn_hash_add_string(&hash, name);
    return hash;
}

static rn_status compile(rn_gpu *gpu, const char *source, const char *name, rn_text *binary,
                         rn_gpu_kernel **out)
{
    const fake_gpu_options *options = &((fake_gpu *)gpu)->options;
    if (options->check_source)
        RN_TRY(options->check_source(source));
    rn_hash hash = binary_of(name);
    if (binary)
        rn_text_add_bytes(binary, &hash, sizeof hash);
    return alloc_buffer(gpu, 1, (void **)out);
}

/* A real driver may crash on a damaged binary, so none must reach it. */
static rn_status load(rn_gpu *gpu, rn_bytes binary, const char *name, rn_gpu_kernel **out)
{
    rn_hash hash = binary_of(name);
    if (binary.size != sizeof hash || memcmp(binary.data, &hash, sizeof hash) != 0)
        abort();
    if (((fake_gpu *)gpu)->options.refuses_binaries)
        return rn_fail(RN_ERR_DEVICE, "the binary is for another driver");
    return alloc_buffer(gpu, 1, (void **)out);
}

static void unload(rn_gpu *gpu, rn_gpu_kernel *kernel)
{
    free_buffer(gpu, kernel);
}

static int group_limit(rn_gpu *gpu, rn_gpu_kernel *kernel)
{
    (void)kernel;
    int limit = ((fake_gpu *)gpu)->options.group_limit;
    return limit ? limit : gpu->caps.max_group_size;
}

rn_device *fake_gpu_open(const fake_gpu_options *options)
{
    static const rn_gpu_caps small = {.compute_units = 2,
                                      .busy_threads = 1024,
                                      .max_group_size = 256,
                                      .local_bytes = 8192,
                                      .vector_accumulators = 4};
    fake_gpu *fake = calloc(1, sizeof *fake);
    assert_non_null(fake);
    fake->options = *options;
    fake->driver = (rn_driver){.prelude = options->prelude ? options->prelude : rn_dialect_opencl,
                               .close = close_device,
                               .alloc = alloc_buffer,
                               .free = free_buffer,
                               .queue_new = queue_new,
                               .queue_free = queue_free,
                               .upload = upload,
                               .download = download,
                               .copy = copy,
                               .launch = launch,
                               .wait = wait_for_nothing,
                               .compile = compile,
                               .load = load,
                               .unload = unload,
                               .group_limit = group_limit};
    fake->gpu.device = (rn_device){.name = "fake:0",
                                   .max_buffer_bytes = SIZE_MAX / 2,
                                   .flops_per_second = 1e9,
                                   .bytes_per_second = 1e9};
    fake->gpu.driver = &fake->driver;
    fake->gpu.caps = options->caps.compute_units ? options->caps : small;
    rn_hash_add_string(&fake->gpu.compiler, options->version ? options->version : "");

    rn_device *device = rn_gpu_init(&fake->gpu, &(rn_device_options){options->cache_dir});
    if (!options->cache_dir)
        rn_text_free(&fake->gpu.cache_folder);
    expect_ok(rn_weight_cache_new(&device->weights));
    return device;
}

void fake_gpu_close(rn_device *device)
{
    rn_weight_cache_free(device->weights);
    device->backend->close(device);
}

static void build_graph(rn_builder *b, void *context)
{
    const fake_gpu_work *work = context;
    rn_value *output = work->make(b, work->context);
    b->graph->outputs = RN_NEW(b, rn_value *, 1);
    b->graph->outputs[b->graph->output_count++] = output;
    rn_graph_tidy(b);
}

static rn_status plan_and_launch(rn_engine *engine, rn_graph *graph)
{
    static const rn_span nowhere[MAX_INPUTS];
    assert_in_range(graph->input_count, 0, MAX_INPUTS);
    rn_plan *plan;
    RN_TRY(rn_plan_new(engine, graph, &plan));
    rn_status status = rn_plan_run(plan, nowhere, nowhere);
    rn_plan_free(plan);
    return status;
}

rn_status fake_gpu_run(rn_device *device, const fake_gpu_work *work, fake_gpu_report *report)
{
    fake_gpu *fake = (fake_gpu *)device;
    rn_graph graph = {.varies = work->varies};
    rn_builder builder = {.graph = &graph, .name = "sample"};
    expect_ok(rn_build(&builder, build_graph, (void *)work));

    rn_engine engine;
    rn_settings settings = {.threads = 1,
                            .half = work->half,
                            .strict = true,
                            .tune = work->tune,
                            .tuning = work->tuning};
    rn_device *host;
    expect_ok(rn_reference_kind.open(0, &(rn_device_options){0}, &host));
    expect_ok(rn_engine_start(&engine, device, host, &settings));
    fake->report = (fake_gpu_report){0};
    rn_status status = plan_and_launch(&engine, &graph);
    *report = fake->report;
    report->compiled = engine.kernels_compiled;
    rn_engine_stop(&engine);
    host->backend->close(host);
    return status;
}
