/* resample.c: streams gathers and resizes along time, whose tables repeat with a period.
 *
 * That covers framing for an STFT, unfolded windows, repeats, and resampling by a fixed ratio. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "graph/edit.h"

#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "stream/rewriter.h"

/* A table's weights come from float32 coordinates, whose error grows with the position. */
#define WEIGHT_ERROR 4e-7

typedef struct {
    const int64_t *positions; /* [rows, taps] */
    const double *weights;    /* or NULL */
    int64_t rows, taps;
    int64_t length;          /* of the sequence that it reads */
    int64_t period, advance; /* so many rows later, the positions are so much further on */
    int64_t lowest;          /* of its positions, at which it may be clamped */
    int64_t sample;          /* the first row of a period in the middle */
} table;

/* Where `table` has the entry that stands for `tap` of any row. */
static int64_t entry_of(const table *t, int64_t row, int64_t tap)
{
    return (t->sample + rn_floor_mod(row, t->period)) * t->taps + tap;
}

static int64_t position_of(const table *t, int64_t row, int64_t tap)
{
    return t->positions[entry_of(t, row, tap)] +
           rn_floor_div(row - t->sample, t->period) * t->advance;
}

/* A row's weighted sum over a sequence with no pattern to it. */
static double response(const table *t, int64_t row, bool predicted)
{
    double sum = 0;
    for (int64_t tap = 0; tap < t->taps; tap++) {
        int64_t at = predicted ? rn_clamp_i64(position_of(t, row, tap), 0, t->length - 1)
                               : t->positions[row * t->taps + tap];
        sum += t->weights[predicted ? entry_of(t, row, tap) : row * t->taps + tap] *
               fmod((double)at * 0.6180339887, 1);
    }
    return sum;
}

static bool row_repeats(const table *t, int64_t row)
{
    if (t->weights) {
        int64_t reach = rn_max_i64(row, t->sample) / t->period * t->advance + t->taps + 8;
        return fabs(response(t, row, true) - response(t, row, false)) <=
               WEIGHT_ERROR * (double)reach;
    }
    for (int64_t tap = 0; tap < t->taps; tap++)
        if (t->positions[row * t->taps + tap] !=
            rn_clamp_i64(position_of(t, row, tap), t->lowest, t->length - 1))
            return false;
    return true;
}

static bool is_inside(const table *t, int64_t row)
{
    for (int64_t i = row * t->taps; i < (row + t->period) * t->taps; i++)
        if (t->positions[i] <= t->lowest)
            return false;
    return true;
}

static table read_table(rn_rewriter *rw, const rn_node *node, rn_value *positions,
                        rn_value *weights)
{
    const rn_time *from = rn_time_of(rw, node->in[0]), *to = rn_time_of(rw, node->out[0]);
    if (to->frames == 0)
        rn_refuse(rw->b, "it makes no frames of a long sequence");
    int64_t divisor = rn_gcd(from->growth, to->growth);
    assert(divisor > 0);
    table t = {rn_read_ints(rw->b, positions),
               weights ? rn_read_floats(rw->b, weights) : NULL,
               to->frames,
               rn_count(positions) / to->frames,
               from->frames,
               to->growth / divisor,
               from->growth / divisor};
    assert(t.period > 0 && t.advance > 0); /* time axes grow */
    t.lowest = weights ? 0 : t.length - 1;
    for (int64_t i = 0; i < t.rows * t.taps; i++)
        t.lowest = rn_clamp_i64(t.positions[i], 0, t.lowest);
    if (t.rows > 1 && !weights) { /* a hop that does not divide the spacing looks irregular */
        const int64_t *middle = &t.positions[(t.rows - 1) / 2 * t.taps];
        int64_t hop = middle[t.taps] - middle[0];
        if (hop > 1 && llabs(hop * to->growth - from->growth) < hop)
            rn_need_stride(rw, node->in[0], hop);
    }
    while (t.sample + 2 * t.period <= t.rows && !is_inside(&t, t.sample))
        t.sample += t.period;
    bool repeats = t.sample + 2 * t.period <= t.rows;
    for (int64_t row = 0; repeats && row < t.rows; row++)
        repeats = row_repeats(&t, row);
    if (!repeats)
        rn_refuse(rw->b, "the frames that it reads do not move on with time at a fixed rate");
    return t;
}

/* The lowest and the highest position that rows from `first` on read. */
static void bounds_of(const table *t, int64_t first, int64_t rows, int64_t *low, int64_t *high)
{
    *low = INT64_MAX;
    *high = INT64_MIN;
    for (int64_t row = first; row < first + rows; row++) {
        for (int64_t tap = 0; tap < t->taps; tap++) {
            *low = rn_min_i64(*low, position_of(t, row, tap));
            *high = rn_max_i64(*high, position_of(t, row, tap));
        }
    }
}

/* The least delay at which no row comes before the frames that it reads, if those have `delay`. */
static int64_t table_delay(const table *t, int64_t delay)
{
    int64_t least = INT64_MIN, low, high;
    for (int64_t row = 0; row < t->period; row++) {
        bounds_of(t, row, 1, &low, &high);
        least = rn_max_i64(least, rn_floor_div(high + delay, t->advance) * t->period - row);
    }
    return least;
}

/* How far the table would reach beyond either end if it were not clamped. A longer sequence may end
 * in any phase of the period. */
static rn_margin overhang_of(const table *t, const rn_value *x)
{
    int64_t low, high, unused;
    bounds_of(t, 0, t->period, &low, &unused);
    bounds_of(t, t->rows - t->period, t->period, &unused, &high);
    bool is_clamped = low < t->lowest || high >= t->length || t->weights;
    return (rn_margin){is_clamped ? x : NULL, RN_PAD_EDGE,
                       .after = rn_max_i64(high - t->length + 1, 0) + t->advance,
                       .lowest = t->lowest};
}

/* One step's part of a table, and the frames that it indexes. */
typedef struct {
    int64_t delay, rows;
    rn_value *frames;
    int32_t *positions; /* NULL if the frames already are the rows' taps, in order */
    float *weights;
} excerpt;

static bool is_regular(const table *t)
{
    for (int64_t tap = 1; tap < t->taps; tap++)
        if (position_of(t, 0, tap) !=
            position_of(t, 0, 0) + tap * (position_of(t, 0, 1) - position_of(t, 0, 0)))
            return false;
    return t->period == 1 && !t->weights &&
           (t->taps == 1 || position_of(t, 0, 1) > position_of(t, 0, 0));
}

static excerpt take_excerpt(rn_rewriter *rw, const rn_node *node, const table *t)
{
    const rn_value *x = node->in[0];
    const rn_time *to = rn_time_of(rw, node->out[0]);
    rn_margin edges = overhang_of(t, x);
    int64_t delay = rn_delay_of(rw, x), low, high;
    excerpt e = {rn_max_i64(table_delay(t, delay), rn_least_delay(to)),
                 rn_step_frames(rw, to, 0).count};
    if (edges.source) /* the first row waits for the first frame */
        e.delay = rn_max_i64(e.delay, rn_floor_div(delay + t->lowest, t->advance) * t->period);
    bounds_of(t, -e.delay, e.rows, &low, &high);
    rn_taps taps = {rn_step_frames(rw, rn_time_of(rw, x), -low), 1, high - low + 1, 1};
    taps.frames.count = 1;
    if (!edges.source && is_regular(t) && node->op == &rn_op_gather) {
        taps = (rn_taps){taps.frames, t->advance, t->taps,
                         t->taps > 1 ? position_of(t, 0, 1) - position_of(t, 0, 0) : 1};
        taps.frames.count = e.rows;
        e.frames = rn_read_taps(rw, x, &taps);
        return e;
    }

    e.frames = edges.source ? rn_read_padded(rw, &edges, &taps) : rn_read_taps(rw, x, &taps);
    e.positions = RN_NEW(rw->b, int32_t, e.rows * t->taps);
    e.weights = t->weights ? RN_NEW(rw->b, float, e.rows * t->taps) : NULL;
    for (int64_t i = 0; i < e.rows * t->taps; i++) {
        int64_t row = i / t->taps - e.delay, tap = i % t->taps;
        e.positions[i] = (int32_t)(position_of(t, row, tap) - low);
        if (e.weights)
            e.weights[i] = (float)t->weights[entry_of(t, row, tap)];
    }
    return e;
}

void rn_stream_gather(rn_rewriter *rw, const rn_node *node)
{
    rn_builder *b = rw->b;
    const rn_gather_attrs *attrs = node->attrs;
    rn_value *indices = node->in[1];
    const rn_timing *timing = rn_timing_of(rw->timeline, indices);
    if (rn_sole_time(rw, node, 2)->axis != attrs->axis || !indices->constant ||
        timing->count != 1 || timing->times[0].outer != 1 || attrs->batch_rank != 0)
        rn_refuse(b, "the frames that it reads do not follow from the position alone");

    int index_axis = timing->times[0].axis;
    rn_value *rows_first = rn_move_axis(b, rn_graph_import(b, indices, rw->copies), index_axis, 0);
    table t = read_table(rw, node, rows_first, NULL);
    excerpt e = take_excerpt(rw, node, &t);
    rn_value *y = e.frames;
    if (e.positions)
        y = rn_gather(b, y, rn_constant(b, RN_I32, RN_SHAPE(e.rows * t.taps), e.positions),
                      attrs->axis, 0);

    rn_shape shape = node->out[0]->shape;
    for (int k = 0; k < indices->shape.rank; k++)
        shape.dims[attrs->axis + k] = k == 0 ? e.rows : rn_dim(rows_first, k);
    y = rn_move_axis(b, rn_reshape(b, y, shape), attrs->axis, attrs->axis + index_axis);
    rn_set_track(rw, node->out[0], y, e.delay);
}

void rn_stream_resize(rn_rewriter *rw, const rn_node *node)
{
    rn_builder *b = rw->b;
    const rn_resize_attrs *attrs = node->attrs;
    int axis = rn_sole_time(rw, node, node->in_count)->axis;
    int first = attrs->axes[0] == axis ? 1 : 3;
    rn_value **in = RN_NEW(b, rn_value *, node->in_count);
    for (int i = 1; i < node->in_count; i++)
        in[i] = node->in[i] ? rn_graph_import(b, node->in[i], rw->copies) : NULL;

    table t = read_table(rw, node, in[first], in[first + 1]);
    excerpt e = take_excerpt(rw, node, &t);
    in[0] = e.frames;
    in[first] = rn_constant(b, RN_I32, RN_SHAPE(e.rows, t.taps), e.positions);
    in[first + 1] = e.weights ? rn_constant(b, RN_F32, RN_SHAPE(e.rows, t.taps), e.weights) : NULL;
    rn_set_track(rw, node->out[0], rn_emit(b, node->op, attrs, in, node->in_count)->out[0],
                 e.delay);
}
