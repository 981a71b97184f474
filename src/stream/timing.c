/* timing.c: finds the time axes by comparing probes, and measures them at any length. */
#include "stream/timing.h"

#include <assert.h>
#include <stdlib.h>

#include "ops/reshape.h"
#include "stream/axis_map.h"

static int time_at(const rn_timing *timing, int axis)
{
    for (int i = 0; i < timing->count; i++)
        if (timing->times[i].axis == axis)
            return i;
    return RN_AXIS_MIXED;
}

int rn_follow_time(const rn_timeline *timeline, const rn_node *node, int input, int which,
                   int output)
{
    const rn_timing *from = rn_timing_of(timeline, node->in[input]);
    const rn_timing *to = rn_timing_of(timeline, node->out[output]);
    const rn_time *time = &from->times[which];
    bool reshapes = node->op == &rn_op_reshape;
    int found = !reshapes ? time_at(to, rn_follow_axis(node, input, time->axis, output))
                : from->count == to->count ? which
                                           : RN_AXIS_MIXED;
    if (found == RN_AXIS_MIXED || to->times[found].growth != time->growth ||
        (!reshapes && to->times[found].outer != time->outer))
        return RN_AXIS_MIXED;
    return found;
}

/* How many sequences lie end to end along an axis of a node's output; 0 if time is cut apart. */
static int64_t find_outer(const rn_timeline *timeline, const rn_node *node, int output, int which,
                          int axis)
{
    if (node->op == &rn_op_reshape) {
        const rn_timing *from = rn_timing_of(timeline, node->in[0]);
        if (which >= from->count)
            return 0;
        const rn_time *time = &from->times[which];
        int64_t before = rn_shape_product(&node->in[0]->shape, 0, time->axis) * time->outer;
        int64_t apart = rn_shape_product(&node->out[0]->shape, 0, axis);
        return apart > 0 && before % apart == 0 ? before / apart : 0;
    }
    for (int i = 0; i < node->in_count; i++) {
        const rn_timing *from = rn_timing_of(timeline, node->in[i]);
        for (const rn_time *time = from->times; time < from->times + from->count; time++)
            if (rn_follow_axis(node, i, time->axis, output) == axis)
                return time->outer;
    }
    return 1;
}

static rn_status time_value(rn_timeline *timeline, const rn_value *value, int output)
{
    const rn_node *node = value->producer;
    const rn_value *twin = timeline->in_second[value->id];
    rn_timing timing = {0};
    for (int axis = 0; axis < value->shape.rank; axis++) {
        int64_t extent = rn_dim(value, axis), growth = rn_dim(twin, axis) - extent;
        if (growth == 0)
            continue;
        if (growth < 0 || timing.count == 2)
            return rn_fail(RN_ERR_UNSUPPORTED, "its shape is no sequence of frames");
        int64_t outer = node ? find_outer(timeline, node, output, timing.count, axis) : 1;
        if (outer == 0 || extent % outer != 0 || growth % outer != 0)
            return rn_fail(RN_ERR_UNSUPPORTED, "it cuts the time axis apart");
        timing.times[timing.count++] = (rn_time){axis, outer, extent / outer, growth / outer};
    }
    timeline->timings[value->id] = timing;
    return RN_OK;
}

static rn_status time_node(rn_timeline *timeline, const rn_node *node)
{
    bool is_timed = false;
    for (int i = 0; i < node->in_count; i++) {
        if (node->in[i] && !node->in[i]->producer)
            RN_TRY(time_value(timeline, node->in[i], 0));
        is_timed |= rn_timing_of(timeline, node->in[i])->count > 0 && rn_count(node->in[i]) > 0;
    }
    for (int i = 0; i < node->out_count; i++) {
        if (is_timed && rn_count(node->out[i]) == 0) /* longer probes may help */
            return rn_fail(RN_ERR_UNSUPPORTED, "its result is empty");
        RN_TRY(time_value(timeline, node->out[i], i));
    }
    return RN_OK;
}

/* Lowers at `multiple` times the spacing and `extra` frames of the slowest input. */
static rn_status lower_at(rn_timeline *timeline, int multiple, int extra, rn_graph *graph)
{
    int count = timeline->source.model->main.input_count;
    int64_t slowest = 0;
    for (int i = 0; i < count; i++)
        slowest = rn_gcd(slowest, timeline->source.feeds[i].axis < 0 ? 0 : timeline->spacing[i]);
    assert(slowest > 0);
    for (int i = 0; i < count; i++)
        timeline->scratch[i] = timeline->spacing[i] / slowest * (multiple * slowest + extra);
    return rn_probe_lower(&timeline->source, timeline->scratch, graph);
}

static rn_status lower_probes(rn_timeline *timeline)
{
    rn_graph *first = &timeline->first;
    RN_TRY(lower_at(timeline, 2, 0, first));
    RN_TRY(lower_at(timeline, 3, 0, &timeline->second));
    size_t count = (size_t)first->value_count;
    timeline->in_second = RN_ARENA_NEW(&first->arena, rn_value *, count);
    timeline->in_ragged = RN_ARENA_NEW(&first->arena, rn_value *, count);
    timeline->timings = RN_ARENA_NEW(&first->arena, rn_timing, count);
    if (!timeline->in_second || !timeline->in_ragged || !timeline->timings)
        return RN_ERR_MEMORY;
    RN_TRY(rn_probe_pair(first, &timeline->second, timeline->in_second));

    rn_status status = lower_at(timeline, 2, 1, &timeline->ragged);
    if (status == RN_OK)
        status = rn_probe_pair(first, &timeline->ragged, timeline->in_ragged);
    if (status != RN_OK) /* a flush at such a length will say why */
        timeline->in_ragged = timeline->in_second;
    return status == RN_ERR_MEMORY ? status : RN_OK;
}

rn_status rn_timeline_new(rn_timeline *timeline, const rn_source *source, int64_t base)
{
    rn_graph *first = &timeline->first;
    size_t inputs = (size_t)source->model->main.input_count;
    timeline->source = *source;
    timeline->spacing = RN_ARENA_NEW(&first->arena, int64_t, inputs);
    timeline->scratch = RN_ARENA_NEW(&first->arena, int64_t, inputs);
    if (!timeline->spacing || !timeline->scratch)
        return RN_ERR_MEMORY;
    RN_TRY(rn_probe_spacing(source, base, timeline->spacing));
    RN_TRY(lower_probes(timeline));

    for (int i = 0; i < first->input_count; i++)
        RN_TRY(time_value(timeline, first->inputs[i], 0));
    for (int i = 0; i < first->node_count; i++) {
        rn_status status = time_node(timeline, first->nodes[i]);
        if (status != RN_OK)
            return rn_fail_within(status, "node '%s' cannot stream", first->nodes[i]->name);
    }
    return RN_OK;
}

void rn_timeline_free(rn_timeline *timeline)
{
    rn_graph_free(&timeline->first);
    rn_graph_free(&timeline->second);
    rn_graph_free(&timeline->ragged);
    *timeline = (rn_timeline){0};
}

/* ---- Measuring ---- */

static rn_status check_probe(const rn_timeline *timeline, const rn_graph *probe, rn_value **twins)
{
    RN_TRY(rn_probe_pair(&timeline->first, probe, twins));
    for (int i = 0; i < timeline->first.node_count; i++) {
        const rn_node *node = timeline->first.nodes[i];
        rn_status status = rn_check_twin(timeline, node, twins);
        if (status != RN_OK)
            return rn_fail_within(status, "node '%s'", node->name);
    }
    return RN_OK;
}

static int64_t in_proportion(const rn_timeline *timeline, rn_value *const *twins, int64_t periods,
                             const rn_value *value)
{
    assert(value);
    const rn_time *time = rn_timing_of(timeline, value)->times;
    return rn_dim(twins[value->id], time->axis) / time->outer + periods * time->growth;
}

/* A sequence that would have fewer than no frames has none, and what is made of it has that many
 * more. */
static void extrapolate(const rn_timeline *timeline, rn_value *const *twins, int64_t periods,
                        int64_t *frames)
{
    const rn_graph *graph = &timeline->first;
    for (int i = 0; i < graph->input_count; i++)
        if (rn_timing_of(timeline, graph->inputs[i])->count > 0)
            frames[graph->inputs[i]->id] =
                in_proportion(timeline, twins, periods, graph->inputs[i]);
    for (int n = 0; n < graph->node_count; n++) {
        const rn_node *node = graph->nodes[n];
        for (rn_value *const *out = node->out; out < node->out + node->out_count; out++) {
            const rn_timing *timing = rn_timing_of(timeline, *out);
            int64_t surplus = 0;
            for (int i = 0; timing->count > 0 && i < node->in_count; i++) {
                const rn_value *in = node->in[i];
                const rn_timing *from = rn_timing_of(timeline, in);
                if (from->count > 0 && !in->constant)
                    surplus = rn_max_i64(
                        surplus, (frames[in->id] - in_proportion(timeline, twins, periods, in)) *
                                     timing->times[0].growth / from->times[0].growth);
            }
            if (timing->count > 0)
                frames[(*out)->id] =
                    rn_max_i64(in_proportion(timeline, twins, periods, *out) + surplus, 0);
        }
    }
}

/* Measures a probe that is `periods` spacings shorter than `lengths`. */
static rn_status measure_probe(rn_timeline *timeline, const int64_t *lengths, int64_t periods,
                               int64_t *frames)
{
    for (int i = 0; i < timeline->first.input_count; i++)
        timeline->scratch[i] = lengths[i] - periods * timeline->spacing[i];
    rn_value **twins = calloc((size_t)timeline->first.value_count, sizeof(rn_value *));
    if (!twins)
        return rn_out_of_memory();
    rn_graph probe = {0};
    rn_status status = rn_probe_lower(&timeline->source, timeline->scratch, &probe);
    if (status == RN_OK)
        status = check_probe(timeline, &probe, twins);
    if (status == RN_OK)
        extrapolate(timeline, twins, periods, frames);
    rn_graph_free(&probe);
    free(twins);
    return status;
}

rn_status rn_timeline_measure(rn_timeline *timeline, const int64_t *lengths, int64_t *frames)
{
    int pacer = timeline->source.pacer;
    int64_t periods = lengths[pacer] / timeline->spacing[pacer] - 2;

    /* Extents stop at zero, so a short run is measured as it is, unless it is so short that nodes
     * vanish or windows do not fit. */
    if (periods < 0 && measure_probe(timeline, lengths, 0, frames) == RN_OK)
        return RN_OK;
    return measure_probe(timeline, lengths, periods, frames);
}
