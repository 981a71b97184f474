/* margins.c: streams what adds frames before a sequence's start or after its end. */
#include <assert.h>
#include <string.h>

#include "ops/concat.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "stream/rewriter.h"

/* How far into the sequence its first frame of padding looks. */
static int64_t reach_of(const rn_margin *margin)
{
    if (margin->mode == RN_PAD_CONSTANT || margin->before == 0)
        return -margin->before;
    return margin->mode == RN_PAD_EDGE ? 0 : margin->before - (margin->mode == RN_PAD_SYMMETRIC);
}

static void set_margin(rn_rewriter *rw, const rn_value *value, rn_value *frames, int64_t delay,
                       rn_margin margin)
{
    *rn_track_of(rw, value) =
        (rn_track){frames, delay, margin, .delays = {delay + reach_of(&margin)}};
}

void rn_stream_pad(rn_rewriter *rw, const rn_node *node)
{
    const rn_value *x = node->in[0];
    int axis = rn_sole_time(rw, node, 1)->axis;
    rn_pad_attrs others = *(const rn_pad_attrs *)node->attrs;
    if (others.mode == RN_PAD_WRAP)
        rn_refuse(rw->b, "it pads the start with the end");
    rn_value *fill = rn_still(rw, node->in[1]);
    rn_margin margin = {x, others.mode, others.before[axis], others.after[axis],
                        fill ? rn_reshape(rw->b, fill, RN_SCALAR_SHAPE) : NULL};
    others.before[axis] = others.after[axis] = 0;
    int64_t delay = rn_delay_of(rw, x);
    set_margin(rw, node->out[0], rn_pad(rw->b, rn_frames_at(rw, x, delay), &others, fill), delay,
               margin);
}

/* The one number that fills a constant, or NULL. */
static rn_value *uniform_number(rn_builder *b, rn_value *x)
{
    if (!x->constant || x->type == RN_C64)
        return NULL;
    if (rn_count(x) == 0)
        return rn_scalar(b, x->type, 0);
    const char *bytes = rn_read(b, x);
    size_t size = rn_type_size(x->type);
    bool is_uniform = memcmp(bytes, bytes + size, (size_t)rn_byte_size(x) - size) == 0;
    return is_uniform ? rn_constant(b, x->type, RN_SCALAR_SHAPE, bytes) : NULL;
}

/* One sequence, between parts of fixed length such as a cache that starts it. */
void rn_stream_concat(rn_rewriter *rw, const rn_node *node)
{
    rn_builder *b = rw->b;
    int axis = ((const rn_concat_attrs *)node->attrs)->axis, count = 0;
    rn_value **fixed = RN_NEW(b, rn_value *, node->in_count);
    rn_margin margin = {0};
    for (int i = 0; i < node->in_count; i++) {
        const rn_value *part = node->in[i];
        const rn_timing *timing = rn_timing_of(rw->timeline, part);
        if (timing->count == 0) {
            fixed[count++] = margin.source ? rn_still(rw, part) : rn_initial(rw, part);
            *(margin.source ? &margin.after : &margin.before) += rn_dim(part, axis);
        } else if (margin.source || timing->count > 1 || timing->times[0].outer > 1) {
            rn_refuse(b, "it puts one sequence after the end of another");
        } else {
            margin.source = part;
        }
    }
    assert(margin.source); /* the result has time */
    int64_t delay = rn_delay_of(rw, margin.source);
    rn_value *x = rn_frames_at(rw, margin.source, delay), *ends = rn_concat(b, fixed, count, axis);
    if ((margin.fill = uniform_number(b, ends))) {
        set_margin(rw, node->out[0], x, delay, margin);
        return;
    }

    rn_frames frames = rn_step_frames(rw, rn_time_of(rw, node->out[0]), delay - margin.before);
    rn_signal picks = {
        RN_SIGNAL_MARGIN,           RN_I32, frames, margin.source->id, .start = margin.before,
        .slots = rn_dim(ends, axis)};
    rn_value *outside = rn_gather(b, ends, rn_signal_input(rw, &picks), axis, 0);
    frames.delay = delay;
    rn_set_track(rw, node->out[0], rn_replace_junk(rw, margin.source, 0, frames, x, outside),
                 delay - margin.before);
}
