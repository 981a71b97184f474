/* auto.c: the device "auto", which gives each session the CPU or a GPU by estimated cost. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "api/device.h"
#include "api/parts.h"

/* Loading a GPU driver takes a good part of a second, which work this short never wins back. */
#define NEGLIGIBLE_SECONDS 1e-3

/* A GPU run also copies in and out and waits, which costs about as much as this many steps. */
#define ROUND_TRIP_STEPS 10

/* Adding threads gains less than it costs, as long as steps are small. */
#define THREAD_EFFICIENCY 0.7

typedef struct {
    rn_device device;
    rn_device *cpu;
    char *cache_dir;
    rn_mutex lock; /* guards what follows */
    bool has_searched;
    rn_device *gpu;
} chooser;

static void close_chooser(rn_device *device)
{
    chooser *c = (chooser *)device;
    rn_device_free(c->cpu);
    rn_device_free(c->gpu);
    rn_mutex_destroy(&c->lock);
    free(c->cache_dir);
    free(c);
}

static const rn_backend no_backend = {.close = close_chooser};

static rn_status open_chooser(int index, const rn_device_options *options, rn_device **out)
{
    (void)index;
    chooser *c = calloc(1, sizeof *c);
    if (!c)
        return rn_out_of_memory();
    c->device = (rn_device){.backend = &no_backend,
                            .name = "auto",
                            .description = "the CPU or a GPU, chosen for each session"};
    rn_mutex_init(&c->lock);

    rn_status status = rn_device_open(rn_host_device_name, NULL, &c->cpu);
    if (status == RN_OK && options->cache_dir) {
        size_t size = strlen(options->cache_dir) + 1;
        if ((c->cache_dir = malloc(size)))
            memcpy(c->cache_dir, options->cache_dir, size);
        else
            status = rn_out_of_memory();
    }
    if (status == RN_OK)
        *out = &c->device;
    else
        close_chooser(&c->device);
    return status;
}

const rn_device_kind rn_auto_kind = {"auto", NULL, open_chooser};

bool rn_device_is_auto(const rn_device *device)
{
    return device->backend == &no_backend;
}

rn_device *rn_auto_cpu(rn_device *device)
{
    return ((chooser *)device)->cpu;
}

static rn_device *find_gpu(chooser *c)
{
    rn_mutex_lock(&c->lock);
    if (!c->has_searched) /* without a GPU, the CPU is the answer and nothing has failed */
        (void)rn_device_open_gpu(&(rn_device_options){c->cache_dir}, &c->gpu);
    c->has_searched = true;
    rn_mutex_unlock(&c->lock);
    return c->gpu;
}

/* Counts only the operators that take an epilogue: most others fuse into them or vanish. */
static double estimate_seconds(const rn_device *device, const rn_graph *graph, double speedup)
{
    double seconds = 0;
    for (int i = 0; i < graph->node_count; i++) {
        const rn_node *node = graph->nodes[i];
        if (!node->op->takes_epilogue || node->out[0]->constant)
            continue;
        double bytes = (double)rn_byte_size(node->out[0]);
        for (int k = 0; k < node->in_count; k++)
            bytes += node->in[k] ? (double)rn_byte_size(node->in[k]) : 0;
        double work =
            fmax(rn_node_flops(node) / device->flops_per_second, bytes / device->bytes_per_second);
        seconds += device->seconds_per_step + work / speedup;
    }
    return seconds;
}

rn_device *rn_auto_choose(rn_device *device, const rn_graph *graph, int threads)
{
    chooser *c = (chooser *)device;
    double on_cpu = estimate_seconds(c->cpu, graph, 1 + THREAD_EFFICIENCY * (threads - 1));
    rn_device *gpu = on_cpu > NEGLIGIBLE_SECONDS ? find_gpu(c) : NULL;
    if (!gpu)
        return c->cpu;
    double on_gpu = estimate_seconds(gpu, graph, 1) + ROUND_TRIP_STEPS * gpu->seconds_per_step;
    return on_gpu < on_cpu ? gpu : c->cpu;
}
