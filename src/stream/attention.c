/* attention.c: streams attention, whose mask decides how many keys a ring must hold.
 *
 * The scores and the mask are lazy. The step makes them for its own queries and for the ring's
 * slots, in the order in which those lie, since a softmax and a sum do not mind the order. */

#include <math.h>

#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "stream/axis_map.h"
#include "stream/mask.h"

/* The input whose zeros stay zeros in the node's output; NULL if there is none. */
static const rn_value *zero_keeping_input(rn_rewriter *rw, const rn_node *node)
{
    rn_expr_op op = rn_map_operation(node);
    if (op == RN_EXPR_SELECT) {
        for (int i = 1; i <= 2; i++) {
            const rn_value *other = node->in[3 - i];
            if (other->constant && rn_count(other) == 1 &&
                rn_read_float(rw->b, rn_still(rw, other)) == 0)
                return node->in[i];
        }
        return NULL;
    }
    if (op == RN_EXPR_MUL)
        return node->in[!rn_has_two_times(rw, node->in[0]) || node->in[0]->constant];
    bool keeps = op == RN_EXPR_CAST || rn_only_moves(node) || node->op == &rn_op_quantize ||
                 node->op == &rn_op_dequantize;
    return keeps ? node->in[0] : NULL;
}

static const rn_node *find_softmax(rn_rewriter *rw, const rn_value *weights)
{
    while (weights && rn_has_two_times(rw, weights) && weights->producer) {
        const rn_node *node = weights->producer;
        if (node->op == &rn_op_softmax && !((const rn_softmax_attrs *)node->attrs)->log)
            return node;
        weights = zero_keeping_input(rw, node);
    }
    rn_refuse(rw->b, "it sums over all of time");
}

/* The least delay of the queries at which no step needs a key that has yet to come. */
static int64_t query_delay(const rn_band *band, int64_t queries, int64_t keys)
{
    int64_t delay = rn_max_i64(queries, keys);
    while (delay - keys < band->ahead[rn_floor_mod(-delay - 1, band->period)])
        delay++;
    return delay;
}

/* Without a band, the ring holds every key, and a lane may only be so long. */
static int64_t claim_capacity(rn_rewriter *rw, const rn_time *keys, int64_t rate)
{
    int64_t capacity = rw->options->capacity;
    if (capacity == 0)
        rn_raise(rw->b, RN_ERR_ARGUMENT,
                 "its attention sees all of the past; give the option 'capacity' the most frames "
                 "that a lane will take");
    const rn_terminal *pacer = &rw->pulsed->inputs[rw->timeline->source.pacer];
    rw->pulsed->most_frames = capacity;
    return rn_ceil_div(capacity, pacer->rate) * rate + rn_max_i64(-rn_least_delay(keys), 0);
}

/* Selects a step's queries and the slots of their keys, for a value that has time axis number `key`
 * for the keys. These are to be had no sooner than at `delay`. */
static void select_band(rn_rewriter *rw, const rn_value *value, int key, const rn_band *band,
                        int64_t delay, rn_selection selections[2])
{
    const rn_time *times = rn_time_of(rw, value);
    rn_frames frames = rn_step_frames(rw, &times[key], 0);
    if (frames.rate % band->period != 0) { /* steps that end with a chunk need not look ahead */
        rw->wanted_unit = band->period / rn_gcd(band->period, frames.rate);
        rn_refuse(rw->b, "its chunks are too long");
    }

    const int64_t *delays = rn_track_of(rw, value)->delays;
    selections[0] = selections[1] = (rn_selection){frames};
    rn_frames *keys = &selections[key].frames, *queries = &selections[!key].frames;
    keys->delay = rn_max_i64(delays[key], delay);
    queries->delay = query_delay(band, delays[!key], keys->delay);
    keys->fresh = frames.count;
    keys->count += queries->delay - keys->delay;
    keys->count += band->behind == RN_ALL_THE_PAST ? claim_capacity(rw, &times[key], frames.rate)
                                                   : band->behind;
}

static void check_self_attention(rn_rewriter *rw, const rn_value *value, int key)
{
    const rn_time *times = rn_time_of(rw, value);
    if (times[key].outer != 1 || times[0].growth != times[1].growth ||
        times[0].frames != times[1].frames)
        rn_refuse(rw->b, "its queries and keys are sequences of different lengths");
}

void rn_stream_attention(rn_rewriter *rw, const rn_node *node)
{
    rn_builder *b = rw->b;
    int side = rn_has_two_times(rw, node->in[1]);
    const rn_value *weights = node->in[side], *values = node->in[!side];
    if (!rn_has_two_times(rw, weights) || rn_timing_of(rw->timeline, values)->count != 1)
        rn_refuse(b, "it sums over all of time");
    int key = rn_follow_time(rw->timeline, node, side, 0, 0) != RN_AXIS_MIXED;
    check_self_attention(rw, weights, key);

    const rn_node *softmax = find_softmax(rw, weights);
    const rn_value *scores = softmax->in[0];
    int axis = ((const rn_softmax_attrs *)softmax->attrs)->axis;
    rn_band band = rn_find_band(rw, scores, rn_time_of(rw, scores)[1].axis == axis);
    rn_selection selections[2];
    select_band(rw, weights, key, &band, rn_delay_of(rw, values), selections);

    rn_value *in[3] = {[2] = rn_still(rw, node->in[2])};
    in[side] = rn_select_frames(rw, weights, selections);
    in[!side] = rn_select_frames(rw, values, &selections[key]);
    if (!rn_track_of(rw, values)->frames) /* a ring does this as it is written */
        in[!side] = rn_replace_junk(rw, values, 0, selections[key].frames, in[!side],
                                    rn_scalar_like(b, values, 0));
    rn_set_track(rw, node->out[0], rn_repeat_node(b, node, in, node->out[0]->shape)->out[0],
                 selections[!key].frames.delay);
}

/* The greatest of a query's masked scores, by which attention tells whether it sees any key. */
void rn_stream_peak(rn_rewriter *rw, const rn_node *node)
{
    const rn_reduce_attrs *attrs = node->attrs;
    const rn_value *scores = node->in[0];
    if (attrs->kind != RN_REDUCE_MAX || !rn_has_two_times(rw, scores) ||
        !rn_type_is_float(scores->type))
        rn_refuse(rw->b, "it reduces over all of time");
    int key = rn_axes_has(attrs->axes, rn_time_of(rw, scores)[1].axis);
    check_self_attention(rw, scores, key);
    rn_band band = rn_find_band(rw, scores, key);
    rn_selection selections[2];
    select_band(rw, scores, key, &band, 0, selections);
    rn_value *x = rn_select_frames(rw, scores, selections);
    x = rn_replace_junk(rw, scores, key, selections[key].frames, x,
                        rn_scalar_like(rw->b, x, -INFINITY));
    rn_set_track(rw, node->out[0], rn_reduce(rw->b, x, attrs->kind, attrs->axes),
                 selections[!key].frames.delay);
}
