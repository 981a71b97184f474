/* rings.c: gives the step the frames of earlier steps. */
#include <assert.h>
#include <string.h>

#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/quantize.h"
#include "ops/reshape.h"
#include "ops/ring.h"
#include "stream/rewriter.h"

/* One step's new frames of a sequence. */
typedef struct {
    rn_value *x;
    int axis;
    int64_t outer;
    rn_frames frames;
    const rn_value *clock; /* the sequence in the probe */
} arrivals;

/* Adds the ring, whose type is still that of its frames, and returns it as the step finds it. */
static rn_value *add_ring(rn_rewriter *rw, rn_ring ring, bool feeds_layer)
{
    rn_builder *b = rw->b;
    rn_pulsed *pulsed = rw->pulsed;
    size_t index = (size_t)pulsed->ring_count++, port = (size_t)b->graph->input_count;
    ring.name = b->name;
    ring.type = rw->options->stored_as(ring.type, feeds_layer, rw->options->context);
    pulsed->rings = rn_grow(b, pulsed->rings, index, sizeof ring);
    pulsed->rings[index] = ring;
    rw->stores = rn_grow(b, rw->stores, index, sizeof(rn_value *));
    pulsed->ports = rn_grow(b, pulsed->ports, port, sizeof *pulsed->ports);
    pulsed->ports[port] = (rn_step_port){RN_PORT_RING, (int)index};
    int64_t dims[] = {rw->options->lanes, ring.outer, ring.slots, ring.inner};
    return rn_input(b, ring.type, rn_check_shape(b, dims, RN_COUNT_OF(dims)));
}

static rn_value *zero_of(rn_builder *b, rn_type type)
{
    return rn_constant(b, type, RN_SCALAR_SHAPE, &(uint64_t){0});
}

/* Writes the new frames into a ring of their own, and reads `read`, whose `first` may be negative.
 */
static rn_value *through_ring(rn_rewriter *rw, const arrivals *in, rn_ring_read_attrs read,
                              rn_value *fill, bool feeds_layer)
{
    rn_builder *b = rw->b;
    rn_shape shape = in->x->shape;
    rn_ring ring = {.type = in->x->type,
                    .outer = rn_shape_product(&shape, 0, in->axis) * in->outer,
                    .slots = rn_check_sum(b, -read.first, in->frames.count),
                    .inner = rn_shape_product(&shape, in->axis + 1, shape.rank),
                    .rate = in->frames.rate,
                    .delay = in->frames.delay,
                    .history = -read.first,
                    .initial = fill};
    rn_signal cursor = {RN_SIGNAL_CURSOR, RN_I32, in->frames, fill ? in->clock->id : RN_ENDLESS,
                        .slots = ring.slots};
    cursor.frames.delay = fill ? cursor.frames.delay : 0;
    rn_value *cursors = rn_signal_input(rw, &cursor), *store = add_ring(rw, ring, feeds_layer);
    rn_value *frames = rn_reshape(b, in->x, RN_SHAPE(1, ring.outer, in->frames.count, ring.inner));
    store = rn_ring_write(b, store, cursors, frames, fill ? fill : zero_of(b, in->x->type));
    rw->stores[rw->pulsed->ring_count - 1] = store;

    read.first = read.from_zero ? 0 : ring.slots + read.first;
    read.type = in->x->type;
    shape.dims[in->axis] = in->outer * read.count * read.taps;
    return rn_reshape(b, rn_ring_read(b, store, cursors, &read), shape);
}

/* The same for attention, which wants each key in one piece even if they come transposed. */
static rn_value *through_slots(rn_rewriter *rw, arrivals in, rn_ring_read_attrs read,
                               rn_value *fill)
{
    if (in.axis == 0 || in.axis < in.x->shape.rank - 1 || in.outer != 1)
        return through_ring(rw, &in, read, fill, true);
    in.x = rn_move_axis(rw->b, in.x, in.axis--, -2);
    rn_value *slots = through_ring(rw, &in, read, fill, true);
    rw->pulsed->rings[rw->pulsed->ring_count - 1].is_turned = true;
    return rn_move_axis(rw->b, slots, -1, -2);
}

/* The same window, out of a run of frames that holds all of it. */
static rn_value *pick_taps(rn_builder *b, rn_value *x, int axis, const rn_ring_read_attrs *read)
{
    if (read->count == 1 || read->taps == 1) {
        rn_copy_attrs attrs = rn_copy_identity(&x->shape);
        attrs.start[axis] = read->first;
        attrs.step[axis] = read->count == 1 ? read->dilation : read->stride;
        attrs.shape.dims[axis] = read->count * read->taps;
        return rn_copy(b, x, &attrs);
    }
    int32_t *picks = RN_NEW(b, int32_t, read->count * read->taps);
    for (int64_t i = 0; i < read->count * read->taps; i++)
        picks[i] = (int32_t)(read->first + i / read->taps * read->stride +
                             i % read->taps * read->dilation);
    return rn_gather(b, x, rn_constant(b, RN_I32, RN_SHAPE(read->count * read->taps), picks), axis,
                     0);
}

static bool is_zero(rn_builder *b, rn_value *fill)
{
    return fill->type != RN_C64 && rn_read_float(b, fill) == 0;
}

/* Keeps the integers behind a dequantised `in`, so that the layer after the ring runs on them. */
static const rn_node *take_integers(rn_builder *b, arrivals *in, rn_value **fill)
{
    const rn_node *copy = rn_made_by(in->x, &rn_op_copy);
    const rn_node *node = rn_made_by(copy ? copy->in[0] : in->x, &rn_op_dequantize);
    if (!node || (*fill && !is_zero(b, *fill)))
        return NULL;
    for (int i = 1; i < node->in_count; i++)
        if (!node->in[i]->constant || rn_count(node->in[i]) != 1)
            return NULL;
    in->x = copy ? rn_copy(b, node->in[0], copy->attrs) : node->in[0];
    *fill = *fill ? rn_reshape(b, node->in[2], RN_SCALAR_SHAPE) : NULL;
    return node;
}

/* `read.first` counts from the first new frame. */
static rn_value *read_window(rn_rewriter *rw, arrivals in, rn_ring_read_attrs read, rn_value *fill,
                             bool feeds_layer)
{
    rn_builder *b = rw->b;
    if (read.first >= 0 && !read.from_zero) {
        rn_signal is_real = {RN_SIGNAL_IS_REAL, RN_BOOL, in.frames, in.clock->id};
        if (fill) {
            rn_value *mask = rn_along_time(b, rn_signal_input(rw, &is_real),
                                           &(rn_time){in.axis, in.outer}, in.x->shape.rank);
            in.x = rn_select(b, mask, in.x, fill);
        }
        return in.outer == 1 ? pick_taps(b, in.x, in.axis, &read) : in.x;
    }
    const rn_node *scaling = take_integers(b, &in, &fill);
    rn_value *window = read.from_zero ? through_slots(rw, in, read, fill)
                                      : through_ring(rw, &in, read, fill, feeds_layer);
    return scaling ? rn_dequantize(b, window, rn_reshape(b, scaling->in[1], RN_SCALAR_SHAPE),
                                   rn_reshape(b, scaling->in[2], RN_SCALAR_SHAPE))
                   : window;
}

/* The frames that a track holds, without its margin. */
static arrivals held_by(rn_rewriter *rw, const rn_value *value)
{
    const rn_track *track = rn_track_of(rw, value);
    const rn_time *time = rn_time_of(rw, value);
    return (arrivals){track->frames, time->axis, time->outer,
                      rn_step_frames(rw, time, track->frames_delay),
                      track->margin.source ? track->margin.source : value};
}

static arrivals arriving_at(rn_rewriter *rw, const rn_value *value, int64_t delay)
{
    const rn_time *time = rn_time_of(rw, value);
    return (arrivals){rn_frames_at(rw, value, delay), time->axis, time->outer,
                      rn_step_frames(rw, time, delay), value};
}

/* A run of frames, as they are. Convolutions want channels last, and a ring cannot change its
 * layout with theirs, so where the channels seem to come before time it takes theirs beforehand. */
static rn_value *read_run(rn_rewriter *rw, arrivals in, int64_t delay, int64_t count)
{
    rn_ring_read_attrs read = {in.frames.delay - delay, 1, 1, count, 1};
    if (read.first >= 0 || in.axis < 2)
        return read_window(rw, in, read, NULL, false);
    in.x = rn_move_axis(rw->b, in.x, 1, -1);
    in.axis--;
    return rn_move_axis(rw->b, read_window(rw, in, read, NULL, false), -1, 1);
}

/* A run of a sequence that is padded with its own frames. */
static rn_value *read_mirrored(rn_rewriter *rw, arrivals in, const rn_margin *margin,
                               rn_frames frames)
{
    int64_t back = margin->before + (margin->mode == RN_PAD_EDGE ? 1 : 2) * margin->after;
    rn_frames window = {frames.rate, rn_max_i64(frames.delay + back, in.frames.delay)};
    window.count = window.delay - in.frames.delay + in.frames.count;
    rn_signal sources = {
        RN_SIGNAL_SOURCE, RN_I32,         frames,           in.clock->id,
        margin->mode,     margin->before, .window = window, .lowest = margin->lowest};
    return rn_gather(rw->b, read_run(rw, in, window.delay, window.count),
                     rn_signal_input(rw, &sources), in.axis, 0);
}

static rn_value *pick_mirrored(rn_rewriter *rw, arrivals in, const rn_margin *margin,
                               const rn_taps *taps)
{
    rn_ring_read_attrs read = {0, taps->frames.count, taps->stride, taps->taps, taps->dilation};
    rn_frames run = taps->frames;
    run.count = (read.count - 1) * read.stride + (read.taps - 1) * read.dilation + 1;
    return pick_taps(rw->b, read_mirrored(rw, in, margin, run), in.axis, &read);
}

rn_value *rn_read_padded(rn_rewriter *rw, const rn_margin *margin, const rn_taps *taps)
{
    assert(margin->source);
    return pick_mirrored(rw, arriving_at(rw, margin->source, rn_delay_of(rw, margin->source)),
                         margin, taps);
}

rn_value *rn_read_frames(rn_rewriter *rw, const rn_value *value, rn_frames frames)
{
    if (frames.fresh) {
        rn_ring_read_attrs all = {frames.fresh - frames.count, 1, 1, frames.count, 1, true};
        return read_window(rw, arriving_at(rw, value, frames.delay), all,
                           zero_of(rw->b, value->type), true);
    }
    const rn_margin *margin = &rn_track_of(rw, value)->margin;
    arrivals in = held_by(rw, value);
    if (!margin->source)
        return read_run(rw, in, frames.delay, frames.count);

    rn_need_lead(rw, frames);
    if (margin->mode != RN_PAD_CONSTANT)
        return read_mirrored(rw, in, margin, frames);
    rn_value *x = read_run(rw, in, frames.delay + margin->before, frames.count);
    rn_signal is_real = {RN_SIGNAL_IS_REAL, RN_BOOL, frames, in.clock->id, .start = margin->before};
    rn_value *mask =
        rn_along_time(rw->b, rn_signal_input(rw, &is_real), rn_time_of(rw, value), x->shape.rank);
    return rn_select(rw->b, mask, x, margin->fill);
}

bool rn_margin_merges(rn_rewriter *rw, const rn_value *value, rn_value *fill)
{
    const rn_margin *margin = &rn_track_of(rw, value)->margin;
    if (!margin->source || (margin->mode == RN_PAD_CONSTANT && !margin->fill->constant))
        return false;
    return !fill || (margin->mode == RN_PAD_CONSTANT &&
                     rn_read_float(rw->b, fill) == rn_read_float(rw->b, margin->fill));
}

rn_value *rn_read_taps(rn_rewriter *rw, const rn_value *value, const rn_taps *taps)
{
    const rn_margin *margin = &rn_track_of(rw, value)->margin;
    rn_ring_read_attrs read = {0, taps->frames.count, taps->stride, taps->taps, taps->dilation};
    if (!rn_margin_merges(rw, value, taps->fill)) {
        arrivals in = arriving_at(rw, value, rn_delay_of(rw, value));
        read.first = in.frames.delay - taps->frames.delay;
        return read_window(rw, in, read, taps->fill, taps->feeds_layer);
    }
    arrivals in = held_by(rw, value);
    if (margin->mode == RN_PAD_CONSTANT) {
        read.first = in.frames.delay - margin->before - taps->frames.delay;
        return read_window(rw, in, read, margin->fill, taps->feeds_layer);
    }
    return pick_mirrored(rw, in, margin, taps);
}

/* ---- States, which are rings of one slot ---- */

rn_carry rn_carry_in(rn_rewriter *rw, const rn_value *value, rn_frames frames, rn_value *initial)
{
    rn_builder *b = rw->b;
    rn_ring ring = {.type = initial->type,
                    .outer = 1,
                    .slots = 1,
                    .inner = rn_count(initial),
                    .history = 1,
                    .initial = initial->constant ? initial : NULL};
    rn_signal cursor = {RN_SIGNAL_CURSOR, RN_I32, {.count = 1}, RN_ENDLESS, .slots = 1};
    rn_carry carry = {rw->pulsed->ring_count, .cursor = rn_signal_input(rw, &cursor)};
    carry.store = add_ring(rw, ring, false);
    rn_ring_read_attrs read = {0, 1, 1, 1, 1, .type = initial->type};
    carry.state = rn_reshape(b, rn_ring_read(b, carry.store, carry.cursor, &read), initial->shape);
    if (!initial->constant) {
        rn_signal is_first = {RN_SIGNAL_IS_FIRST, RN_BOOL, frames, value->id};
        rn_value *flag = rn_reshape(b, rn_signal_input(rw, &is_first), RN_SCALAR_SHAPE);
        carry.state = rn_select(b, flag, initial, carry.state);
    }
    return carry;
}

void rn_carry_out(rn_rewriter *rw, const rn_carry *carry, rn_value *state)
{
    rn_builder *b = rw->b;
    rn_value *frame = rn_reshape(b, state, RN_SHAPE(1, 1, 1, rn_count(state)));
    rw->stores[carry->ring] =
        rn_ring_write(b, carry->store, carry->cursor, frame, zero_of(b, state->type));
}
