/* cpu.c: the CPU device. Its queue is the session's thread pool. */
#include "cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/pool.h"
#include "cpu/drivers.h"
#include "cpu/formula.h"
#include "cpu/move.h"
#include "ops/attention.h"
#include "ops/causal_conv.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/fft.h"
#include "ops/gated_delta.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/scatter.h"
#include "ops/softmax.h"
#include "ops/sort.h"
#include "plan/host.h"

static const struct {
    const rn_op *op;
    rn_cpu_driver *driver;
    bool computes; /* else it is given elements of any type */
} drivers[] = {
    {&rn_op_conv, rn_cpu_conv, true},
    {&rn_op_matmul, rn_cpu_strip_matmul, true},
    {&rn_op_matmul, rn_cpu_matmul, true},
    {&rn_op_map, rn_cpu_byte_table, true},
    {&rn_op_map, rn_cpu_map, true},
    {&rn_op_deconv, rn_cpu_deconv, true},
    {&rn_op_pool, rn_cpu_pooling, true},
    {&rn_op_reduce, rn_cpu_reduce, true},
    {&rn_op_softmax, rn_cpu_softmax, true},
    {&rn_op_attention, rn_cpu_attention, true},
    {&rn_op_norm, rn_cpu_norm, true},
    {&rn_op_recurrent, rn_cpu_recurrent, true},
    {&rn_op_gated_delta, rn_cpu_gated_delta, true},
    {&rn_op_causal_conv, rn_cpu_causal_conv, true},
    {&rn_op_resize, rn_cpu_resize, true},
    {&rn_op_sort, rn_cpu_sort, true},
    {&rn_op_cumulative, rn_cpu_cumulative, false},
    {&rn_op_fft, rn_cpu_fft, true},
    {&rn_op_copy, rn_cpu_copy, false},
    {&rn_op_concat, rn_cpu_concat, false},
    {&rn_op_pad, rn_cpu_pad, false},
    {&rn_op_gather, rn_cpu_byte_table, false},
    {&rn_op_gather, rn_cpu_strip_gather, false},
    {&rn_op_gather, rn_cpu_gather, false},
    {&rn_op_scatter, rn_cpu_scatter, false},
};

static bool has_empty_input(const rn_node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && rn_count(node->in[i]) == 0)
            return true;
    return false;
}

/* A float convolution's vectors run along its channels, which may not fill more than half of one.
 * With still fewer, they run along its windows. */
static const rn_cpu_kernels *kernels_for(const rn_device *device, const rn_node *node)
{
    const rn_cpu_kernels *best = ((const rn_cpu_device *)device)->kernels;
    bool fills_half = best->narrower && node->op == &rn_op_conv &&
                      rn_type_is_float(node->in[0]->type) &&
                      rn_dim(node->out[0], -1) <= best->narrower->lanes &&
                      rn_dim(node->out[0], -1) > best->narrower->lanes / 2;
    return fills_half ? best->narrower : best;
}

static rn_status plan(rn_draft *draft, const rn_node *node)
{
    rn_cpu_draft d = {draft, node, kernels_for(draft->device, node), draft->settings->threads};
    for (size_t i = 0; i < RN_COUNT_OF(drivers); i++)
        if (drivers[i].op == node->op && !has_empty_input(node) &&
            (!drivers[i].computes || rn_cpu_can_compute(node)) && drivers[i].driver(&d))
            return draft->status;
    return rn_draft_reference(draft, node);
}

static void close_device(rn_device *device)
{
    free(device);
}

static rn_status new_queue(rn_device *device, const rn_settings *settings, rn_queue **out)
{
    (void)device;
    rn_pool *pool;
    rn_status status = rn_pool_new(settings->threads, &pool);
    *out = (rn_queue *)pool;
    return status;
}

static void free_queue(rn_queue *queue)
{
    rn_pool_free((rn_pool *)queue);
}

static const rn_backend backend = {
    .close = close_device,
    .alloc = rn_host_alloc,
    .free = rn_host_free,
    .queue_new = new_queue,
    .queue_free = free_queue,
    .upload = rn_host_upload,
    .download = rn_host_download,
    .copy = rn_host_copy,
    .wait = rn_host_wait,
    .plan = plan,
};

static rn_type_set types_without_words(void)
{
    rn_type_set types = 0;
    for (rn_type type = RN_F32; type < RN_TYPE_COUNT; type++)
        if (rn_cpu_word_type(type) == RN_TYPE_UNKNOWN && type != RN_BF16) /* that one is widened */
            types |= rn_only_type(type);
    return types;
}

/* Uses the best kernels that the processor runs, or those that RUNNEL_CPU_ISA names. */
static rn_status describe_device(rn_cpu_device *device)
{
    const char *wanted = getenv("RUNNEL_CPU_ISA");
    const rn_cpu_kernels *best = rn_cpu_kernels_at(0), *named = NULL, *next;
    for (int level = 0; (next = rn_cpu_kernels_at(level)); level++) {
        best = next;
        if (wanted && strcmp(wanted, next->name) == 0)
            named = next;
    }
    if (wanted && *wanted && !named)
        return rn_fail(RN_ERR_DEVICE,
                       "RUNNEL_CPU_ISA is '%s', but this processor runs from 'plain' up to '%s'",
                       wanted, best->name);

    *device = (rn_cpu_device){{.backend = &backend,
                               .name = "cpu",
                               .is_host = true,
                               .storage = RN_STORE_WIDE,
                               .slow_types = types_without_words(),
                               .alignment = RN_HOST_ALIGNMENT,
                               .max_buffer_bytes = SIZE_MAX / 2,
                               .bytes_per_second = 2e10,
                               .seconds_per_step = 2e-7},
                              named ? named : best,
                              rn_find_caches()};
    int cores = rn_usable_cores();
    device->base.flops_per_second = 8e9 * device->kernels->lanes; /* of one thread */
    snprintf(device->base.description, sizeof device->base.description, "%d core%s, %s kernels",
             cores, cores == 1 ? "" : "s", device->kernels->name);
    return RN_OK;
}

static rn_status list_devices(rn_device_visitor *visit, void *context)
{
    rn_cpu_device device;
    RN_TRY(describe_device(&device));
    visit(context, 0, device.base.description, false);
    return RN_OK;
}

static rn_status open_device(int index, const rn_device_options *options, rn_device **out)
{
    (void)index, (void)options;
    rn_cpu_device described;
    RN_TRY(describe_device(&described));
    rn_cpu_device *device = malloc(sizeof *device);
    if (!device)
        return rn_out_of_memory();
    *device = described;
    *out = &device->base;
    return RN_OK;
}

const rn_device_kind rn_cpu_kind = {"cpu", list_devices, open_device};
