/* per_frame.c: nodes that treat each frame by itself run unchanged on fewer frames. */
#include <math.h>

#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/softmax.h"
#include "stream/axis_map.h"
#include "stream/rewriter.h"

static const rn_timing *timing_of(const rn_rewriter *rw, const rn_value *value)
{
    return rn_timing_of(rw->timeline, value);
}

static bool is_key_softmax(const rn_rewriter *rw, const rn_node *node)
{
    return node->op == &rn_op_softmax && timing_of(rw, node->in[0])->count == 2;
}

static int follow(const rn_rewriter *rw, const rn_node *node, int input, int which)
{
    return is_key_softmax(rw, node) ? which : rn_follow_time(rw->timeline, node, input, which, 0);
}

bool rn_is_per_frame(const rn_rewriter *rw, const rn_node *node)
{
    int count = timing_of(rw, node->out[0])->count;
    if (count == 0 || (count == 2 && node->out_count > 1) || rn_pads_time(rw->timeline, node))
        return false;

    unsigned reached = 0;
    for (int i = 0; i < node->in_count; i++) {
        for (int which = 0; which < timing_of(rw, node->in[i])->count; which++) {
            int to = follow(rw, node, i, which);
            if (to == RN_AXIS_MIXED)
                return false;
            reached |= 1u << to;
        }
    }
    /* Ranges, broadcasts and slices of tables make time axes of their own. */
    return reached == (1u << count) - 1 || node->op == &rn_op_iota || node->op == &rn_op_copy;
}

rn_node *rn_repeat_node(rn_builder *b, const rn_node *node, rn_value *const *in, rn_shape shape)
{
    if (node->op == &rn_op_reshape) {
        rn_reshape_attrs attrs = *(const rn_reshape_attrs *)node->attrs;
        attrs.shape = shape;
        return rn_emit(b, node->op, &attrs, in, 1);
    }
    if (node->op == &rn_op_copy) {
        rn_copy_attrs attrs = *(const rn_copy_attrs *)node->attrs;
        attrs.shape = shape;
        for (int k = 0; k < shape.rank; k++) /* as rn_copy leaves it */
            attrs.step[k] = shape.dims[k] == 1 ? 1 : attrs.step[k];
        return rn_emit(b, node->op, &attrs, in, 1);
    }
    if (node->expr.count > 0)
        return rn_emit_fused(b, node->op, node->attrs, in, node->in_count, node->own_count,
                             &node->expr, node->out[0]->type);
    return rn_emit(b, node->op, node->attrs, in, node->in_count);
}

static int64_t count_of(const rn_selection *selection)
{
    return selection->given ? rn_count(selection->given) : selection->frames.count;
}

rn_shape rn_selected_shape(const rn_rewriter *rw, const rn_value *value,
                           const rn_selection *selections)
{
    const rn_timing *timing = timing_of(rw, value);
    rn_shape shape = value->shape;
    for (int i = 0; i < timing->count; i++)
        shape.dims[timing->times[i].axis] =
            rn_check_product(rw->b, timing->times[i].outer, count_of(&selections[i]));
    return rn_check_shape(rw->b, shape.dims, shape.rank);
}

void rn_select_input(const rn_rewriter *rw, const rn_node *node, int input,
                     const rn_selection *selections, rn_selection *out)
{
    for (int which = 0; which < timing_of(rw, node->in[input])->count; which++)
        out[which] = selections[follow(rw, node, input, which)];
}

static rn_value *positions(rn_rewriter *rw, const rn_value *clock, const rn_selection *selection,
                           rn_type type)
{
    if (selection->given)
        return rn_cast(rw->b, selection->given, type);
    return rn_signal_input(rw,
                           &(rn_signal){RN_SIGNAL_POSITION, type, selection->frames, clock->id});
}

/* Where a copy takes a time axis out of a table, the rows for these frames are looked up first. */
static rn_value *make_copy(rn_rewriter *rw, const rn_node *node, rn_value *x,
                           const rn_selection *selections)
{
    const rn_timing *timing = timing_of(rw, node->out[0]);
    rn_copy_attrs attrs = *(const rn_copy_attrs *)node->attrs;
    for (int i = 0; i < timing->count; i++) {
        int k = timing->times[i].axis, from = attrs.axis[k];
        const rn_value *twin = rw->timeline->in_second[node->in[0]->id];
        if (attrs.step[k] == 0 || rn_dim(node->in[0], from) != rn_dim(twin, from))
            continue;
        rn_value *rows = positions(rw, node->out[0], &selections[i], RN_I32);
        rows = rn_with_scalar(rw->b, RN_EXPR_MUL, rows, (double)attrs.step[k]);
        rows = rn_with_scalar(rw->b, RN_EXPR_ADD, rows, (double)attrs.start[k]);
        x = rn_gather(rw->b, x, rows, from, 0);
        attrs.start[k] = 0;
        attrs.step[k] = 1;
    }
    attrs.shape = rn_selected_shape(rw, node->out[0], selections);
    return rn_copy(rw->b, x, &attrs);
}

static rn_value *make_input(rn_rewriter *rw, const rn_node *node, int input,
                            const rn_selection *selections)
{
    const rn_value *value = node->in[input];
    if (!rn_is_timed(rw, value))
        return rn_still(rw, value);
    rn_selection own[2] = {0};
    rn_select_input(rw, node, input, selections, own);
    rn_value *x = rn_select_frames(rw, value, own);
    if (node->op == &rn_op_gather && input == 1 &&
        !value->constant) /* junk could be out of range */
        x = rn_replace_junk(rw, value, 0, own->frames, x, rn_scalar_int(rw->b, x->type, 0));
    return x;
}

/* Slots that hold no key, before the stream's start or past its end, get no weight. */
static rn_value *mask_missing_keys(rn_rewriter *rw, const rn_node *node, rn_value *scores,
                                   const rn_selection *selections)
{
    const rn_time *times = rn_time_of(rw, node->in[0]);
    int axis = ((const rn_softmax_attrs *)node->attrs)->axis, which = times[1].axis == axis;
    if (times[which].axis != axis)
        return scores;
    if (!selections[which].frames.fresh)
        rn_refuse(rw->b, "the softmax '%s' runs over all of time", node->name);
    return rn_replace_junk(rw, node->in[0], which, selections[which].frames, scores,
                           rn_scalar_like(rw->b, scores, -INFINITY));
}

static void make_outputs(rn_rewriter *rw, const rn_node *node, const rn_selection *selections,
                         rn_value **out)
{
    rn_builder *b = rw->b;
    rn_value **in = RN_NEW(b, rn_value *, node->in_count);
    for (int i = 0; i < node->in_count; i++)
        in[i] = make_input(rw, node, i, selections);
    const char *name = b->name;
    b->name = node->name;
    if (is_key_softmax(rw, node))
        in[0] = mask_missing_keys(rw, node, in[0], selections);

    if (node->op == &rn_op_iota) {
        out[0] = positions(rw, node->out[0], selections, node->out[0]->type);
    } else if (node->op == &rn_op_copy) {
        out[0] = make_copy(rw, node, in[0], selections);
    } else {
        rn_node *made =
            rn_repeat_node(b, node, in, rn_selected_shape(rw, node->out[0], selections));
        for (int i = 0; i < node->out_count; i++)
            out[i] = made->out[i];
    }
    b->name = name;
}

rn_value *rn_make_lazy(rn_rewriter *rw, const rn_node *node, const rn_selection *selections)
{
    rn_value *out[RN_MAX_OUTPUTS];
    make_outputs(rw, node, selections, out);
    return out[0];
}

/* A margin stays pending through a change of layout, so that the window behind it can take it. */
static bool passes_margin(rn_rewriter *rw, const rn_node *node)
{
    if (node->op != &rn_op_copy && node->op != &rn_op_reshape)
        return false;
    const rn_track *from = rn_track_of(rw, node->in[0]);
    bool permutes = false;
    for (int k = 0; rn_is_transpose(node) && k < node->out[0]->shape.rank; k++)
        permutes |= ((const rn_copy_attrs *)node->attrs)->axis[k] != k;
    if (!from->margin.source || !(permutes || node->op == &rn_op_reshape))
        return false;

    rn_selection selection = {rn_step_frames(rw, rn_time_of(rw, node->out[0]), 0)};
    rn_shape shape = rn_selected_shape(rw, node->out[0], &selection);
    *rn_track_of(rw, node->out[0]) =
        (rn_track){rn_repeat_node(rw->b, node, &from->frames, shape)->out[0], from->frames_delay,
                   from->margin, .delays = {from->delays[0]}};
    return node->out[0]->type == node->in[0]->type;
}

void rn_stream_per_frame(rn_rewriter *rw, const rn_node *node)
{
    const rn_timing *timing = timing_of(rw, node->out[0]);
    if (timing->count == 1 && passes_margin(rw, node))
        return;

    rn_track *track = rn_track_of(rw, node->out[0]);
    *track = (rn_track){.delays = {RN_ANY_DELAY, RN_ANY_DELAY}};
    for (int i = 0; i < node->in_count; i++) {
        for (int which = 0; which < timing_of(rw, node->in[i])->count; which++) {
            int64_t *delay = &track->delays[follow(rw, node, i, which)];
            *delay = rn_max_i64(*delay, rn_track_of(rw, node->in[i])->delays[which]);
        }
    }
    if (timing->count == 2 || (track->delays[0] == RN_ANY_DELAY && node->out_count == 1))
        return;

    int64_t delay = rn_delay_of(rw, node->out[0]);
    rn_value *out[RN_MAX_OUTPUTS] = {0};
    make_outputs(rw, node, &(rn_selection){rn_step_frames(rw, timing->times, delay)}, out);
    for (int i = 0; i < node->out_count; i++)
        rn_set_track(rw, node->out[i], out[i], delay);
}
