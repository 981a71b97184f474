/* twins.c: checks that a node does the same at another length, but for more or fewer frames. */
#include <string.h>

#include "graph/fold.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/recurrent.h"
#include "ops/resize.h"
#include "ops/window.h"
#include "stream/axis_map.h"
#include "stream/scan.h"
#include "stream/timing.h"

static rn_status require_same(bool is_same, const char *what)
{
    return is_same ? RN_OK : rn_fail(RN_ERR_UNSUPPORTED, "%s on the total length", what);
}

/* Compares the first `bytes` of two constants. */
static rn_status check_numbers(const rn_limits *limits, rn_value *value, rn_value *twin,
                               int64_t bytes)
{
    rn_hash key, twin_key;
    RN_TRY(rn_fold_key(value, &key));
    RN_TRY(rn_fold_key(twin, &twin_key));
    if (bytes == 0 || rn_hash_equal(key, twin_key))
        return RN_OK;
    rn_folded folded = {0}, twin_folded = {0};
    rn_status status = rn_fold(limits, value, &folded);
    if (status == RN_OK)
        status = rn_fold(limits, twin, &twin_folded);
    if (status == RN_OK)
        status = require_same(memcmp(folded.data, twin_folded.data, (size_t)bytes) == 0,
                              "it uses a number that depends");
    rn_folded_free(&folded);
    rn_folded_free(&twin_folded);
    return status;
}

bool rn_has_full_lengths(const rn_limits *limits, const rn_node *node)
{
    const rn_value *given = node->in[RN_RECURRENT_LENGTHS];
    rn_folded lengths = {0};
    bool is_full = given->constant && rn_fold(limits, given, &lengths) == RN_OK;
    for (int64_t i = 0; is_full && i < rn_count(given); i++)
        is_full = rn_load_int(RN_I32, lengths.data, i) >= rn_dim(node->in[RN_RECURRENT_GATES], 0);
    rn_folded_free(&lengths);
    return is_full;
}

static rn_status check_constant(const rn_timeline *timeline, const rn_node *node,
                                const rn_node *twin, int input)
{
    const rn_limits *limits = &timeline->source.model->limits;
    rn_value *value = node->in[input], *other = twin->in[input];
    const rn_timing *timing = rn_timing_of(timeline, value);
    if (node->op == &rn_op_recurrent && input == RN_RECURRENT_LENGTHS &&
        rn_has_full_lengths(limits, node) && rn_has_full_lengths(limits, twin))
        return RN_OK;
    if (timing->count == 0) {
        RN_TRY(require_same(rn_shape_equal(&value->shape, &other->shape), "a shape depends"));
        return check_numbers(limits, value, other, rn_byte_size(value));
    }

    /* Tables of positions in time must start alike; towards their ends they may be clamped. */
    const rn_value *source = node->in[0];
    bool gathers_frames = node->op == &rn_op_gather && source && !source->constant;
    bool resamples = input > 0 && (node->op == &rn_op_resize || gathers_frames);
    if (!resamples || timing->times[0].axis != 0)
        return RN_OK;
    int64_t rows = rn_min_i64(rn_dim(value, 0), rn_dim(other, 0)) / 2;
    return check_numbers(limits, value, other, rn_byte_size(value) / rn_dim(value, 0) * rows);
}

static bool is_time(const rn_timing *timing, int axis)
{
    return (timing->count > 0 && timing->times[0].axis == axis) ||
           (timing->count > 1 && timing->times[1].axis == axis);
}

static bool copies_alike(const rn_copy_attrs *a, const rn_copy_attrs *b)
{
    /* rn_copy forgets the start of an empty result, and the step of a single element. */
    for (int k = 0; k < a->shape.rank && rn_shape_count(&b->shape) > 0; k++)
        if (a->axis[k] != b->axis[k] || a->start[k] != b->start[k] ||
            (a->step[k] != b->step[k] && b->shape.dims[k] > 1))
            return false;
    return true;
}

/* A constant may pad the end of time by any amount, since it stands wherever frames have ended. */
static bool pads_alike(const rn_pad_attrs *a, const rn_pad_attrs *b, const rn_timing *timing)
{
    for (int k = 0; k < RN_MAX_RANK; k++) {
        bool may_differ = a->mode == RN_PAD_CONSTANT && is_time(timing, k);
        if (a->before[k] != b->before[k] || (a->after[k] != b->after[k] && !may_differ))
            return false;
    }
    return true;
}

/* A strided pool may hang over the end by any amount, and SAME padding is assumed. */
static bool windows_alike(const rn_node *node, const rn_node *twin)
{
    const rn_window *a = rn_window_of(node), *b = rn_window_of(twin);
    for (int k = 0; k < a->rank; k++) {
        const rn_window_axis *x = &a->axes[k], *y = &b->axes[k];

        if (x->size != y->size || x->stride != y->stride || x->dilation != y->dilation ||
            (x->before != y->before && x->same == RN_NOT_SAME) ||
            (x->after != y->after &&
             (x->stride == 1 || (x->same == RN_NOT_SAME && node->op != &rn_op_pool))))
            return false;
    }
    return true;
}

static rn_status check_description(const rn_node *node, const rn_node *twin)
{
    rn_text text = {0}, other = {0};
    rn_node_describe(node, &text);
    rn_node_describe(twin, &other);
    rn_status status = text.failed ? rn_text_status(&text) : rn_text_status(&other);
    if (status == RN_OK)
        status = require_same(strcmp(rn_text_string(&text), rn_text_string(&other)) == 0,
                              "what it computes depends");
    rn_text_free(&text);
    rn_text_free(&other);
    return status;
}

static rn_status check_attributes(const rn_node *node, const rn_node *twin, const rn_timing *timing)
{
    if (node->op == &rn_op_copy)
        return require_same(copies_alike(node->attrs, twin->attrs), "where it starts depends");
    if (node->op == &rn_op_pad)
        return require_same(pads_alike(node->attrs, twin->attrs, timing), "its padding depends");
    if (rn_window_of(node))
        return require_same(windows_alike(node, twin), "its window depends");
    if (node->op == &rn_op_scan)
        return require_same(rn_hash_equal(((const rn_scan_attrs *)node->attrs)->extents,
                                          ((const rn_scan_attrs *)twin->attrs)->extents),
                            "its body depends");
    bool holds_extents = node->op->is_view || node->in_count == 0;
    return holds_extents ? RN_OK : check_description(node, twin);
}

bool rn_pads_time(const rn_timeline *timeline, const rn_node *node)
{
    const rn_timing *timing = rn_timing_of(timeline, node->out[0]);
    if (node->op != &rn_op_pad || timing->count != 1)
        return false;
    int axis = timing->times[0].axis;
    const rn_pad_attrs *first = node->attrs;
    const rn_pad_attrs *ragged = timeline->in_ragged[node->out[0]->id]->producer->attrs;
    bool is_idle = rn_shape_equal(&node->in[0]->shape, &node->out[0]->shape);
    return first->before[axis] || first->after[axis] || ragged->after[axis] ||
           (is_idle && timing->times[0].outer == 1);
}

/* Whether a constant serves only to say which frames gathers take. They examine the finished table,
 * whose end may be clamped to the length. */
static bool only_picks_frames(const rn_timeline *timeline, const rn_value *value)
{
    for (int i = 0; i < value->user_count; i++) {
        const rn_node *user = value->users[i];
        bool picks = user->op == &rn_op_gather && !user->in[0]->constant &&
                     is_time(rn_timing_of(timeline, user->in[0]),
                             ((const rn_gather_attrs *)user->attrs)->axis);
        if (!picks && (user->out_count > 1 || !user->out[0]->constant ||
                       !only_picks_frames(timeline, user->out[0])))
            return false;
    }
    return !value->is_output;
}

rn_status rn_check_twin(const rn_timeline *timeline, const rn_node *node, rn_value *const *twins)
{
    const rn_value *out = node->out[0];
    const rn_node *twin = twins[out->id]->producer;
    const rn_timing *timing = rn_timing_of(timeline, out);
    if (out->constant && timing->count == 0) /* its readers compare its numbers */
        return RN_OK;
    for (int axis = 0; axis < out->shape.rank; axis++)
        RN_TRY(
            require_same(is_time(timing, axis) || rn_dim(out, axis) == rn_dim(twin->out[0], axis),
                         "its shape depends"));
    RN_TRY(check_attributes(node, twin, timing));
    if (node->op == &rn_op_pad && !rn_pads_time(timeline, node))
        RN_TRY(check_description(node, twin));
    rn_status status = RN_OK;
    for (int i = 0; status == RN_OK && i < node->in_count; i++)
        if (node->in[i] && node->in[i]->constant)
            status = check_constant(timeline, node, twin, i);
    bool is_excused = status == RN_ERR_UNSUPPORTED && out->constant && node->out_count == 1 &&
                      only_picks_frames(timeline, out);
    return is_excused ? RN_OK : status;
}
