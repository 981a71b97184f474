/* self_check.c: a GPU must get a small network right before "auto" trusts it. */
#include <math.h>

#include "api/device.h"
#include "graph/edit.h"
#include "ops/conv.h"
#include "ops/formulas.h"
#include "ops/softmax.h"
#include "plan/plan.h"

/* Odd sizes, so that the kernels' tails are reached too. */
enum { SIDE = 7, CHANNELS = 10, TAPS = 3 };
enum { ELEMENTS = SIDE * SIDE * CHANNELS, WEIGHTS = CHANNELS * TAPS * TAPS * CHANNELS };

#define TOLERANCE 1e-4f

static void fill(float *numbers, int count)
{
    for (int i = 0; i < count; i++)
        numbers[i] = (float)(i * 37 % 61 - 30) / 100;
}

static void build_network(rn_builder *b, void *context)
{
    (void)context;
    float *numbers = RN_NEW(b, float, WEIGHTS);
    fill(numbers, WEIGHTS);
    rn_value *weights = rn_constant(b, RN_F32, RN_SHAPE(CHANNELS, TAPS, TAPS, CHANNELS), numbers);
    rn_window_axis axis = {TAPS, 1, 1, TAPS / 2, TAPS / 2};
    rn_conv_attrs attrs = {.window = {2, {axis, axis}}, .groups = 1};

    rn_value *x = rn_input(b, RN_F32, RN_SHAPE(1, SIDE, SIDE, CHANNELS));
    rn_value *y = rn_clamp(b, rn_add(b, rn_conv(b, x, weights, NULL, &attrs), x), 0, 6);
    b->graph->outputs = RN_NEW(b, rn_value *, 1);
    b->graph->outputs[b->graph->output_count++] = rn_softmax(b, y, 3, false);
    rn_graph_tidy(b);
}

typedef struct {
    rn_engine engine;
    rn_graph graph;
    rn_plan *plan;
    rn_block input, output;
    float numbers[ELEMENTS]; /* the input */
} trial;

static rn_status run_trial(trial *t, rn_device *device, rn_device *host, float *result)
{
    RN_TRY(rn_engine_start(&t->engine, device, host, &(rn_settings){.threads = 1, .strict = true}));
    RN_TRY(rn_build(&(rn_builder){.graph = &t->graph, .name = "self-check"}, build_network, NULL));
    RN_TRY(rn_plan_new(&t->engine, &t->graph, &t->plan));

    rn_site *site = rn_main_site(&t->engine);
    RN_TRY(rn_block_reserve(site, &t->input, sizeof t->numbers, 0));
    RN_TRY(rn_block_reserve(site, &t->output, sizeof t->numbers, 0));
    rn_span input = {t->input.handle}, output = {t->output.handle};
    fill(t->numbers, ELEMENTS);
    RN_TRY(rn_site_upload(site, input, t->numbers, sizeof t->numbers));
    RN_TRY(rn_plan_run(t->plan, &input, &output));
    return rn_site_download(site, result, output, sizeof t->numbers);
}

static rn_status run_network(rn_device *device, rn_device *host, float *result)
{
    trial t = {0};
    rn_site *site = rn_main_site(&t.engine);
    rn_status status = run_trial(&t, device, host, result);
    if (site->queue && rn_site_wait(site) != RN_OK)
        status = RN_ERR_DEVICE;
    rn_plan_free(t.plan);
    rn_graph_free(&t.graph);
    rn_block_free(site, &t.input);
    rn_block_free(site, &t.output);
    rn_engine_stop(&t.engine);
    return status;
}

static rn_status compare_with(rn_device *device, rn_device *reference)
{
    float got[ELEMENTS] = {0}, wanted[ELEMENTS] = {0};
    RN_TRY(run_network(device, reference, got));
    RN_TRY(run_network(reference, reference, wanted));
    for (int i = 0; i < ELEMENTS; i++)
        if (!(fabsf(got[i] - wanted[i]) <= TOLERANCE))
            return rn_fail(RN_ERR_DEVICE, "%s fails its self-check: %g instead of %g", device->name,
                           got[i], wanted[i]);
    return RN_OK;
}

rn_status rn_device_self_check(rn_device *device)
{
    rn_device *reference;
    RN_TRY(rn_device_open("reference", NULL, &reference));
    rn_status status = compare_with(device, reference);
    rn_device_free(reference);
    return status;
}
