/* rewrite.c: walks the probe, applies the rule for each node, and looks for probes that serve. */
#include <string.h>

#include "graph/edit.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/gated_delta.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "ops/softmax.h"
#include "stream/axis_map.h"
#include "stream/rewriter.h"
#include "stream/scan.h"

/* Spacings of the probes, in the order tried. The first has the usual strides for factors and is
 * long enough for most windows; longer ones serve sound, shorter ones models with position tables.
 */
static const int64_t spacings[] = {1680, 80640, 1290240, 240, 48, 16, 720720, 4};

#define MAX_SPACING ((int64_t)1 << 28)

static const struct {
    const rn_op *op;
    rn_stream_rule *rule;
    const char *refusal; /* if there is no rule, or no time axis is left */
} rules[] = {
    {&rn_op_conv, rn_stream_window},
    {&rn_op_pool, rn_stream_window, "it pools all of time"},
    {&rn_op_deconv, rn_stream_deconv},
    {&rn_op_copy, rn_stream_slice, "it takes frames from a fixed place in the sequence"},
    {&rn_op_reshape, rn_stream_reshape},
    {&rn_op_gather, rn_stream_gather, "it takes frames from a fixed place in the sequence"},
    {&rn_op_resize, rn_stream_resize, "it resizes the whole sequence to a fixed length"},
    {&rn_op_pad, rn_stream_pad},
    {&rn_op_concat, rn_stream_concat},
    {&rn_op_recurrent, rn_stream_recurrent},
    {&rn_op_cumulative, rn_stream_cumulative},
    {&rn_op_gated_delta, rn_stream_gated_delta},
    {&rn_op_scan, rn_stream_scan, "its trips are not the frames of a sequence"},
    {&rn_op_scan_result, rn_stream_scan_result},
    {&rn_op_matmul, rn_stream_attention, "it sums over all of time"},
    {&rn_op_reduce, rn_stream_peak, "it reduces over all of time"},
    {&rn_op_softmax, NULL, "its softmax runs over all of time"},
    {&rn_op_norm, NULL, "it normalises over all of time"},
};

const rn_time *rn_sole_time(rn_rewriter *rw, const rn_node *node, int first_still)
{
    const rn_timing *timing = rn_timing_of(rw->timeline, node->in[0]);
    bool is_plain = timing->count == 1 && timing->times[0].outer == 1;
    for (int i = first_still; i < node->in_count; i++)
        is_plain &= !rn_is_timed(rw, node->in[i]);
    if (!is_plain)
        rn_refuse(rw->b, "it works along time, which is mixed with another axis there");
    return timing->times;
}

/* The probes of a strided node are only alike if its stride divides their spacing. */
static void check_strides(rn_rewriter *rw, const rn_node *node)
{
    if (node->in_count == 0 || rn_timing_of(rw->timeline, node->in[0])->count != 1)
        return;
    int axis = rn_time_of(rw, node->in[0])->axis;
    const rn_window *window = node->op == &rn_op_deconv ? NULL : rn_window_of(node);
    if (window && axis >= 1 && axis <= window->rank)
        rn_need_stride(rw, node->in[0], window->axes[axis - 1].stride);
    const rn_copy_attrs *copy = node->op == &rn_op_copy ? node->attrs : NULL;
    for (int k = 0; copy && k < copy->shape.rank; k++)
        if (copy->axis[k] == axis && copy->step[k] > 1)
            rn_need_stride(rw, node->in[0], copy->step[k]);
}

static void apply_rule(rn_rewriter *rw, const rn_node *node)
{
    for (size_t i = 0; i < RN_COUNT_OF(rules); i++) {
        if (rules[i].op != node->op)
            continue;
        if (rules[i].rule && rn_is_timed(rw, node->out[0])) {
            rules[i].rule(rw, node);
            return;
        }
        if (rules[i].refusal)
            rn_refuse(rw->b, "%s", rules[i].refusal);
    }
    rn_refuse(rw->b, "its %s works along all of time", node->op->name);
}

static void rewrite_node(rn_builder *b, void *context)
{
    rn_rewriter *rw = (rn_rewriter *)b;
    const rn_node *node = context;
    bool reads_time = false, gives_time = rn_is_timed(rw, node->out[0]);
    if (node->out[0]->constant && !gives_time)
        return;
    for (int i = 0; i < node->in_count; i++) {
        reads_time |= rn_is_timed(rw, node->in[i]);
        if (node->in[i] && rn_track_of(rw, node->in[i])->is_final)
            rn_refuse(b, "it needs a state that is only known when the sequence has ended; "
                         "the option 'outputs' can leave that out");
    }
    if (!gives_time && node->op == &rn_op_scan_result) {
        rn_track_of(rw, node->out[0])->is_final = true;
        return;
    }

    check_strides(rw, node);
    if (gives_time && rn_is_per_frame(rw, node))
        rn_stream_per_frame(rw, node);
    else if (reads_time || gives_time || node->op == &rn_op_scan)
        apply_rule(rw, node);
    rn_check(b, rn_check_twin(rw->timeline, node, rw->timeline->in_second));
    rn_check(b, rn_check_twin(rw->timeline, node, rw->timeline->in_ragged));
    for (int i = 0; reads_time && i < node->out_count; i++)
        rn_track_of(rw, node->out[i])->is_final = !rn_is_timed(rw, node->out[i]);
}

/* ---- The step's inputs and outputs ---- */

static rn_terminal terminal_of(rn_rewriter *rw, const rn_value *value, rn_value *made,
                               int64_t delay)
{
    if (!rn_is_timed(rw, value))
        return (rn_terminal){made, -1};
    const rn_time *time = rn_time_of(rw, value);
    return (rn_terminal){made, time->axis, rn_step_frames(rw, time, 0).rate, delay, value->id};
}

static void add_inputs(rn_rewriter *rw)
{
    const rn_graph *probe = &rw->timeline->first;
    rn_pulsed *pulsed = rw->pulsed;
    pulsed->inputs = RN_NEW(rw->b, rn_terminal, probe->input_count);
    for (int i = 0; i < probe->input_count; i++) {
        const rn_value *value = probe->inputs[i];
        rn_selection step = {0};
        if (rn_is_timed(rw, value))
            step.frames = rn_step_frames(rw, rn_time_of(rw, value), 0);
        rn_value *input = rn_input(rw->b, value->type, rn_selected_shape(rw, value, &step));
        pulsed->ports = rn_grow(rw->b, pulsed->ports, (size_t)i, sizeof *pulsed->ports);
        pulsed->ports[i] = (rn_step_port){RN_PORT_FEED, i};
        pulsed->inputs[i] = terminal_of(rw, value, input, 0);
        if (rn_is_timed(rw, value))
            rn_set_track(rw, value, input, 0);
        else
            rw->copies[value->id] = input;
    }
}

static void add_outputs(rn_rewriter *rw)
{
    rn_builder *b = rw->b;
    const rn_graph *probe = &rw->timeline->first;
    rn_pulsed *pulsed = rw->pulsed;
    pulsed->outputs = RN_NEW(b, rn_terminal, probe->output_count);
    for (int i = 0; i < probe->output_count; i++) {
        const rn_value *value = probe->outputs[i];
        const rn_timing *timing = rn_timing_of(rw->timeline, value);
        const rn_model *model = rw->lowering.model;
        b->name = model->values[model->main.outputs[i]].port.name;
        if (timing->count != 1 || timing->times[0].outer != 1)
            rn_refuse(b, "output '%s' has %s; leave it out with the option 'outputs'", b->name,
                      timing->count == 0 ? "no time axis" : "time mixed with another axis");
        int64_t delay = rn_max_i64(rn_delay_of(rw, value), 0);
        rn_value *frames = rn_cast(b, rn_frames_at(rw, value, delay), value->type);
        pulsed->outputs[i] = terminal_of(rw, value, frames, delay);
    }

    rn_graph *graph = b->graph;
    graph->output_count = probe->output_count + pulsed->ring_count;
    graph->outputs = RN_NEW(b, rn_value *, graph->output_count);
    for (int i = 0; i < graph->output_count; i++)
        graph->outputs[i] = i < probe->output_count ? pulsed->outputs[i].value
                                                    : rw->stores[i - probe->output_count];
}

static void mark_initial_inputs(rn_rewriter *rw)
{
    const rn_graph *probe = &rw->timeline->first;
    for (int i = probe->node_count - 1; i >= 0; i--) {
        const rn_node *node = probe->nodes[i];
        bool is_live = false;
        for (int k = 0; k < node->out_count; k++)
            is_live |= rn_track_of(rw, node->out[k])->is_live;
        for (int k = 0; is_live && k < node->in_count; k++)
            if (node->in[k])
                rn_track_of(rw, node->in[k])->is_live = true;
    }
    for (int i = 0; i < probe->input_count; i++)
        rw->pulsed->inputs[i].is_initial =
            !rn_is_timed(rw, probe->inputs[i]) && !rn_track_of(rw, probe->inputs[i])->is_live;
}

static void choose_step(rn_rewriter *rw)
{
    const rn_timeline *timeline = rw->timeline;
    for (int id = 0; id < timeline->first.value_count; id++)
        for (int i = 0; i < timeline->timings[id].count; i++)
            rw->spacing_units = rn_gcd(rw->spacing_units, timeline->timings[id].times[i].growth);
    const rn_time *pacer = rn_time_of(rw, timeline->first.inputs[timeline->source.pacer]);
    rw->pulsed->units = rn_ceil_div(rw->options->pulse, rn_step_frames(rw, pacer, 0).rate);
}

static void rewrite(rn_builder *b, void *context)
{
    rn_rewriter *rw = context;
    const rn_graph *probe = &rw->timeline->first;
    rn_lowering_start(&rw->lowering);
    rw->tracks = RN_NEW(b, rn_track, probe->value_count);
    rw->copies = RN_NEW(b, rn_value *, probe->value_count);
    choose_step(rw);
    add_inputs(rw);
    for (int i = 0; i < probe->node_count; i++) {
        b->name = probe->nodes[i]->name;
        rn_status status = rn_build(b, rewrite_node, probe->nodes[i]);
        if (status != RN_OK)
            rn_reraise(b, rn_fail_within(status, "node '%s' cannot stream", probe->nodes[i]->name));
    }
    add_outputs(rw);
    mark_initial_inputs(rw);
    rn_graph_tidy(b);
}

/* ---- Trying ---- */

static void drop_step(rn_pulsed *pulsed)
{
    rn_graph_free(&pulsed->graph);
    *pulsed = (rn_pulsed){pulsed->timeline};
}

/* Rewrites until no rule asks for a longer unit, and any lead was expected. */
static rn_status rewrite_timeline(const rn_stream_options *options, rn_pulsed *pulsed,
                                  int64_t *wanted_spacing)
{
    int64_t unit = 1;
    for (bool expects_lead = false;; drop_step(pulsed)) {
        rn_rewriter rw = {.lowering = {{&pulsed->graph}, pulsed->timeline.source.model},
                          .b = &rw.lowering.b,
                          .options = options,
                          .pulsed = pulsed,
                          .timeline = &pulsed->timeline,
                          .unit = unit,
                          .expects_lead = expects_lead};
        rn_status status = rn_build(rw.b, rewrite, &rw);
        *wanted_spacing = rw.wanted_spacing;
        if (rw.wanted_unit && unit < MAX_SPACING / rw.wanted_unit)
            unit *= rw.wanted_unit;
        else if (status == RN_OK && pulsed->lead > 0 && !expects_lead)
            expects_lead = true;
        else
            return status;
    }
}

/* Sets *is_final unless other probes might fare better. */
static rn_status try_spacing(const rn_source *source, const rn_stream_options *options,
                             int64_t spacing, rn_pulsed *pulsed, bool *is_final)
{
    for (;;) {
        int64_t wanted = 0;
        rn_pulsed_free(pulsed);
        rn_status status = rn_timeline_new(&pulsed->timeline, source, spacing);
        *is_final = status == RN_OK || status == RN_ERR_MEMORY;
        if (status == RN_OK)
            status = rewrite_timeline(options, pulsed, &wanted);
        if (wanted == 0 || spacing > MAX_SPACING / wanted)
            return status;
        spacing *= wanted;
    }
}

rn_status rn_pulse(const rn_source *source, const rn_stream_options *options, rn_pulsed *out)
{
    bool is_final;
    rn_status status = try_spacing(source, options, spacings[0], out, &is_final);
    for (size_t i = 1; !is_final && i < RN_COUNT_OF(spacings); i++)
        status = try_spacing(source, options, spacings[i], out, &is_final);
    /* The first failure is the one to report. */
    return is_final ? status : try_spacing(source, options, spacings[0], out, &is_final);
}

void rn_pulsed_free(rn_pulsed *pulsed)
{
    rn_timeline_free(&pulsed->timeline);
    drop_step(pulsed);
}
