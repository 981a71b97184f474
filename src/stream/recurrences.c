/* recurrences.c: streams the nodes that carry a state forward through time. The junk that a delay
 * puts before the first frame must leave that state as it is. */
#include <string.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/gated_delta.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/recurrent.h"
#include "ops/reshape.h"
#include "stream/rewriter.h"
#include "stream/scan.h"

static bool starts_with_junk(const rn_rewriter *rw, rn_frames frames)
{
    return frames.delay != 0 || rw->expects_lead;
}

/* Gathers along axis 0 by one of the signals that move a step's real frames. */
static rn_value *move_frames(rn_rewriter *rw, const rn_value *value, rn_frames frames,
                             rn_signal_kind kind, rn_value *x)
{
    if (frames.delay == 0 || frames.count == 1)
        return x;
    return rn_gather(rw->b, x, rn_signal_input(rw, &(rn_signal){kind, RN_I32, frames, value->id}),
                     0, 0);
}

void rn_stream_recurrent(rn_rewriter *rw, const rn_node *node)
{
    rn_builder *b = rw->b;
    const rn_recurrent_attrs *attrs = node->attrs;
    const rn_value *gates = node->in[RN_RECURRENT_GATES];
    const rn_time *time = rn_sole_time(rw, node, 1);
    if (attrs->reverse)
        rn_refuse(b, "it runs backward through time");
    if (node->in[RN_RECURRENT_LENGTHS] && !rn_has_full_lengths(b->graph->arena.limits, node))
        rn_refuse(b, "its rows have lengths of their own");

    rn_frames frames = rn_step_frames(rw, time, rn_delay_of(rw, gates));
    rn_value *in[RN_RECURRENT_INPUT_COUNT] = {
        [RN_RECURRENT_GATES] = move_frames(rw, gates, frames, RN_SIGNAL_TO_FRONT,
                                           rn_frames_at(rw, gates, frames.delay)),
        [RN_RECURRENT_WEIGHTS] = rn_still(rw, node->in[RN_RECURRENT_WEIGHTS]),
        [RN_RECURRENT_RESET_BIAS] = rn_still(rw, node->in[RN_RECURRENT_RESET_BIAS])};
    if (starts_with_junk(rw, frames)) {
        rn_value *begun =
            rn_signal_input(rw, &(rn_signal){RN_SIGNAL_BEGUN, RN_I32, frames, gates->id});
        in[RN_RECURRENT_LENGTHS] = rn_broadcast(b, begun, RN_SHAPE(rn_dim(gates, 1)));
    }
    rn_carry carries[2];
    for (int i = 0; i + 1 < node->out_count; i++) {
        carries[i] =
            rn_carry_in(rw, gates, frames, rn_initial(rw, node->in[RN_RECURRENT_HIDDEN + i]));
        in[RN_RECURRENT_HIDDEN + i] = carries[i].state;
    }
    const rn_node *made = rn_recurrent(b, in, attrs);
    for (int i = 0; i + 1 < node->out_count; i++)
        rn_carry_out(rw, &carries[i], made->out[1 + i]);
    rn_set_track(rw, node->out[0], move_frames(rw, gates, frames, RN_SIGNAL_TO_BACK, made->out[0]),
                 frames.delay);
}

/* One step's frames, with `fill` for any junk before the first. */
static rn_value *clean_frames(rn_rewriter *rw, const rn_value *value, rn_frames frames, double fill)
{
    rn_value *x = rn_frames_at(rw, value, frames.delay);
    if (!starts_with_junk(rw, frames))
        return x;
    return rn_replace_junk(rw, value, 0, frames, x, rn_scalar_like(rw->b, x, fill));
}

void rn_stream_cumulative(rn_rewriter *rw, const rn_node *node)
{
    rn_builder *b = rw->b;
    rn_cumulative_attrs attrs = *(const rn_cumulative_attrs *)node->attrs;
    const rn_time *time = rn_sole_time(rw, node, 1);
    if (attrs.reverse)
        rn_refuse(b, "it runs backward through time");
    rn_frames frames = rn_step_frames(rw, time, rn_delay_of(rw, node->in[0]));
    rn_value *x = clean_frames(rw, node->in[0], frames, attrs.product);

    /* The total so far goes in front, and is kept as wide as sums are. */
    rn_type wide = rn_compute_type(x->type);
    rn_shape shape = x->shape;
    shape.dims[attrs.axis] = 1;
    rn_carry carry = rn_carry_in(rw, node->in[0], frames, rn_fill(b, wide, shape, attrs.product));
    rn_value *all = rn_concat(b, (rn_value *[]){carry.state, rn_cast(b, x, wide)}, 2, attrs.axis);
    all = rn_cumulative(b, all, &(rn_cumulative_attrs){attrs.axis, attrs.product});
    rn_carry_out(rw, &carry, rn_slice(b, all, attrs.axis, frames.count, 1));
    rn_value *y = rn_slice(b, all, attrs.axis, !attrs.exclusive, frames.count);
    rn_set_track(rw, node->out[0], rn_cast(b, y, x->type), frames.delay);
}

/* The frames at which all of a node's timed inputs can be had; they must run along with `time`. */
static rn_frames common_frames(rn_rewriter *rw, const rn_node *node, const rn_time *time)
{
    int64_t delay = rn_least_delay(time);
    for (int i = 0; i < node->in_count; i++) {
        const rn_timing *timing = rn_timing_of(rw->timeline, node->in[i]);
        if (timing->count == 0)
            continue;
        if (timing->count > 1 || timing->times[0].outer > 1 ||
            timing->times[0].growth != time->growth)
            rn_refuse(rw->b, "its inputs do not run along one time axis");
        delay = rn_max_i64(delay, rn_delay_of(rw, node->in[i]));
    }
    return rn_step_frames(rw, time, delay);
}

void rn_stream_gated_delta(rn_rewriter *rw, const rn_node *node)
{
    const rn_value *query = node->in[RN_DELTA_QUERY];
    if (rn_sole_time(rw, node, node->in_count)->axis != 1)
        rn_refuse(rw->b, "time is not on its tokens");
    rn_frames frames = common_frames(rw, node, rn_time_of(rw, query));
    rn_value *state = rn_initial(rw, node->in[RN_DELTA_STATE]), *in[RN_DELTA_INPUT_COUNT] = {0};
    rn_carry carry =
        rn_carry_in(rw, query, frames, rn_cast(rw->b, state, rn_compute_type(state->type)));
    for (int i = 0; i < RN_DELTA_INPUT_COUNT; i++)
        if (node->in[i])
            in[i] = i == RN_DELTA_STATE ? carry.state : clean_frames(rw, node->in[i], frames, 0);
    const rn_node *made = rn_gated_delta(rw->b, in, node->attrs);
    rn_carry_out(rw, &carry, made->out[RN_DELTA_LAST_STATE]);
    for (int i = 0; i < node->out_count; i++)
        if (i != RN_DELTA_LAST_STATE)
            rn_set_track(rw, node->out[i], rn_cast(rw->b, made->out[i], node->out[i]->type),
                         frames.delay);
}

/* ---- Loops, which are unrolled over the frames of a step ---- */

static rn_value *scan_input(rn_rewriter *rw, const rn_node *node, int i, rn_frames frames)
{
    int use = ((const rn_scan_attrs *)node->attrs)->uses[i];
    const rn_value *value = node->in[i];
    if (!rn_is_timed(rw, value) && use < 0)
        return rn_still(rw, value);
    if (!rn_is_timed(rw, value) || (use != rn_time_of(rw, value)->axis && use != RN_SCAN_UNUSED))
        rn_refuse(rw->b, "a trip reads more of a sequence than its own frame");
    return rn_frames_at(rw, value, frames.delay);
}

void rn_stream_scan(rn_rewriter *rw, const rn_node *node)
{
    rn_builder *b = rw->b;
    const rn_repetition *repetition = &((const rn_scan_attrs *)node->attrs)->repetition;
    const rn_value *clock = node->out[0];
    int carried = repetition->loop.carried_count, collected = repetition->loop.collected_count;
    rn_frames frames = common_frames(rw, node, rn_time_of(rw, clock));
    rn_value **in = RN_NEW(b, rn_value *, node->in_count);
    rn_carry *carries = RN_NEW(b, rn_carry, carried);
    for (int i = 0; i < node->in_count; i++) {
        if (i < carried)
            carries[i] = rn_carry_in(rw, clock, frames, rn_initial(rw, node->in[i]));
        in[i] = i < carried ? carries[i].state : scan_input(rw, node, i, frames);
    }

    rn_value *is_real = NULL, **out = RN_NEW(b, rn_value *, 1 + carried + collected);
    if (starts_with_junk(rw, frames))
        is_real = rn_signal_input(rw, &(rn_signal){RN_SIGNAL_IS_REAL, RN_BOOL, frames, clock->id});
    rn_value **history = RN_NEW(b, rn_value *, rn_check_product(b, collected, frames.count));
    for (int64_t trip = 0; trip < frames.count; trip++) {
        rn_lower_trip(&rw->lowering, repetition, rn_scalar_int(b, RN_I64, trip), in, out);
        rn_value *flag =
            is_real ? rn_squeeze(b, rn_slice(b, is_real, 0, trip, 1), rn_axis(0)) : NULL;
        for (int i = 0; i < carried; i++)
            in[i] = flag ? rn_select(b, flag, out[1 + i], in[i]) : out[1 + i];
        for (int i = 0; i < collected; i++)
            history[i * frames.count + trip] = out[1 + carried + i];
    }

    rn_value **results = RN_NEW(b, rn_value *, carried + collected);
    for (int i = 0; i < carried; i++)
        rn_carry_out(rw, &carries[i], in[i]);
    for (int i = 0; i < collected; i++)
        results[carried + i] = rn_stack(b, &history[i * frames.count], (int)frames.count, 0);
    rn_set_track(rw, clock, NULL, frames.delay);
    rn_track_of(rw, clock)->results = results;
}

void rn_stream_scan_result(rn_rewriter *rw, const rn_node *node)
{
    const rn_track *scan = rn_track_of(rw, node->in[0]);
    rn_set_track(rw, node->out[0],
                 scan->results[((const rn_scan_result_attrs *)node->attrs)->index],
                 scan->frames_delay);
}
