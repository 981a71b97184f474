/* windows.c: streams conv, pool, deconv, and slices and reshapes along time. */
#include <assert.h>
#include <math.h>

#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/map.h"
#include "ops/pool.h"
#include "ops/reshape.h"
#include "stream/axis_map.h"
#include "stream/rewriter.h"

static int64_t ceil_div(int64_t x, int64_t divisor)
{
    return -rn_floor_div(-x, divisor);
}

/* The least delay of the outputs of a window that slides over `x`. */
static int64_t window_delay(rn_rewriter *rw, const rn_value *x, const rn_window_axis *w,
                            rn_value *fill)
{
    const rn_track *track = rn_track_of(rw, x);
    bool merges = rn_margin_merges(rw, x, fill);
    int64_t delay = merges ? track->frames_delay - track->margin.before : rn_delay_of(rw, x);
    delay = ceil_div(delay + rn_window_span(w) - w->before - w->stride, w->stride);

    /* The first output also waits for the frames that the margin repeats. */
    if (merges && track->margin.mode != RN_PAD_CONSTANT)
        delay = rn_max_i64(delay, ceil_div(track->delays[0] + 1, w->stride) - 1);
    return delay;
}

/* Reads what one step's windows cover, and changes `w` to slide over that. */
static rn_value *read_windows(rn_rewriter *rw, const rn_node *node, rn_window_axis *w,
                              rn_value *fill, int64_t *delay)
{
    const rn_value *x = node->in[0];
    const rn_time *out = rn_time_of(rw, node->out[0]);
    *delay = rn_max_i64(window_delay(rw, x, w, fill), rn_least_delay(out));
    int64_t count = rn_step_frames(rw, out, 0).count;
    rn_taps taps = {rn_step_frames(rw, rn_time_of(rw, x), *delay * w->stride + w->before),
                    w->stride,
                    w->size,
                    w->dilation,
                    fill,
                    node->op != &rn_op_copy};
    taps.frames.count = count;

    int64_t covered = (count - 1) * w->stride + rn_window_span(w);
    if (count * w->size <= covered) {
        *w = (rn_window_axis){w->size, w->size, 1};
    } else { /* the windows overlap */
        taps.frames.count = taps.stride = taps.dilation = 1;
        taps.taps = covered;
        w->before = w->after = 0;
    }
    return rn_read_taps(rw, x, &taps);
}

static rn_value *padding_of(rn_builder *b, const rn_node *node)
{
    rn_type type = node->in[0]->type;
    if (node->op != &rn_op_pool)
        return rn_scalar_int(b, type, ((const rn_conv_attrs *)node->attrs)->x_zero);
    if (((const rn_pool_attrs *)node->attrs)->kind != RN_POOL_MAX)
        return rn_scalar_int(b, type, 0);
    return rn_type_is_float(type) ? rn_scalar(b, type, -INFINITY)
                                  : rn_scalar_int(b, type, rn_type_min(type));
}

static rn_window_axis window_along_time(rn_rewriter *rw, const rn_node *node)
{
    int axis = rn_sole_time(rw, node, 1)->axis;
    const rn_window *window = rn_window_of(node);
    if (axis > window->rank)
        rn_refuse(rw->b, "time is on its channels");
    return window->axes[axis - 1];
}

/* A mean over the padded window has counted taps that the whole run leaves out. */
static rn_value *correct_mean(rn_rewriter *rw, const rn_node *node, const rn_window_axis *w,
                              rn_value *mean, int64_t delay)
{
    const rn_pool_attrs *attrs = node->attrs;
    const rn_time *time = rn_time_of(rw, node->in[0]);
    int64_t before = attrs->counted_before[time->axis - 1],
            after = attrs->counted_after[time->axis - 1];
    if (w->same != RN_NOT_SAME && before + after > 0) /* all padding counts */
        return mean;
    rn_signal share = {RN_SIGNAL_SHARE,
                       RN_F32,
                       rn_step_frames(rw, time, delay * w->stride + w->before),
                       node->in[0]->id,
                       .start = -before,
                       .extra = before + after,
                       .stride = w->stride,
                       .taps = w->size,
                       .dilation = w->dilation};
    share.frames.count = rn_dim(mean, time->axis);
    rn_value *factors = rn_cast(rw->b, rn_signal_input(rw, &share), rn_compute_type(mean->type));
    return rn_mul(rw->b, mean, rn_along_axis(rw->b, factors, time->axis, mean->shape.rank));
}

/* How SAME pads the start depends on the length, which a stream cannot wait for. */
static void assume_whole_strides(rn_rewriter *rw, const rn_node *node, rn_window_axis *w)
{
    if (w->same == RN_NOT_SAME || w->stride == 1)
        return;
    rn_window_pad_same(w, 1, w->same == RN_SAME_EXTRA_FIRST);
    int64_t most = w->before;
    rn_window_pad_same(w, w->stride, w->same == RN_SAME_EXTRA_FIRST);
    if (w->before != most && !rw->pulsed->assumed)
        rw->pulsed->assumed = node->name;
}

void rn_stream_window(rn_rewriter *rw, const rn_node *node)
{
    rn_builder *b = rw->b;
    rn_window_axis w = window_along_time(rw, node), own;
    int index = rn_time_of(rw, node->in[0])->axis - 1;
    assume_whole_strides(rw, node, &w);
    own = w;

    /* A strided pool may round its length up, and so hang over the end at some lengths. */
    bool is_padded = w.before > 0 || w.after > 0 ||
                     (w.stride > 1 && (node->op == &rn_op_pool || w.same != RN_NOT_SAME));
    int64_t delay;
    rn_value *x = read_windows(rw, node, &own, is_padded ? padding_of(b, node) : NULL, &delay), *y;
    if (node->op == &rn_op_conv) {
        rn_conv_attrs attrs = *(const rn_conv_attrs *)node->attrs;
        attrs.window.axes[index] = own;
        y = rn_conv(b, x, rn_still(rw, node->in[1]), rn_still(rw, node->in[2]), &attrs);
    } else {
        rn_pool_attrs attrs = *(const rn_pool_attrs *)node->attrs;
        attrs.window.axes[index] = own;
        attrs.counted_before[index] = attrs.counted_after[index] = 0;
        y = rn_pooling(b, x, &attrs);
        if (attrs.kind == RN_POOL_MEAN && is_padded)
            y = correct_mean(rw, node, &w, y, delay);
    }
    rn_set_track(rw, node->out[0], y, delay);
}

/* Each step works out its outputs whole, from the inputs that reach them. Nothing is added across
 * steps, so the bias counts once and integer sums stay exact. */
void rn_stream_deconv(rn_rewriter *rw, const rn_node *node)
{
    const rn_value *x = node->in[0];
    rn_window_axis w = window_along_time(rw, node);
    int64_t span = rn_window_span(&w), earlier = (span - 1) / w.stride;
    int64_t delay = rn_delay_of(rw, x);
    rn_taps taps = {rn_step_frames(rw, rn_time_of(rw, x), delay + earlier), .stride = 1,
                    .dilation = 1, .fill = padding_of(rw->b, node), .feeds_layer = true};
    taps.taps = taps.frames.count + earlier;
    taps.frames.count = 1;

    rn_conv_attrs attrs = *(const rn_conv_attrs *)node->attrs;
    attrs.window.axes[rn_time_of(rw, x)->axis - 1] =
        (rn_window_axis){w.size, w.stride, w.dilation, earlier * w.stride, span - w.stride};
    rn_value *y = rn_deconv(rw->b, rn_read_taps(rw, x, &taps), rn_still(rw, node->in[1]),
                            rn_still(rw, node->in[2]), &attrs);
    rn_set_track(rw, node->out[0], y, delay * w.stride + w.before);
}

/* A slice is a window of one tap, whose padding is negative. */
void rn_stream_slice(rn_rewriter *rw, const rn_node *node)
{
    int axis = rn_sole_time(rw, node, 1)->axis, k = rn_time_of(rw, node->out[0])->axis;
    rn_copy_attrs attrs = *(const rn_copy_attrs *)node->attrs;
    if (attrs.axis[k] != axis || attrs.step[k] <= 0)
        rn_refuse(rw->b, "it does not walk forward through time");
    rn_window_axis w = {1, attrs.step[k], 1, -attrs.start[k]};
    int64_t delay;
    rn_value *x = read_windows(rw, node, &w, NULL, &delay);
    attrs.start[k] = 0;
    attrs.step[k] = 1;
    attrs.shape.dims[k] = rn_dim(x, axis);
    rn_set_track(rw, node->out[0], rn_copy(rw->b, x, &attrs), delay);
}

/* Frames are split or joined. Joining starts at a whole frame of the result. */
void rn_stream_reshape(rn_rewriter *rw, const rn_node *node)
{
    const rn_value *x = node->in[0], *out = node->out[0];
    if (rn_timing_of(rw->timeline, x)->count != 1)
        rn_refuse(rw->b, "it merges two time axes");
    int64_t from = rn_time_of(rw, x)->growth, to = rn_time_of(rw, out)->growth;
    assert(from > 0 && to > 0);
    int64_t joined = from / rn_gcd(from, to), split = to / rn_gcd(from, to);
    int64_t groups = ceil_div(rn_delay_of(rw, x), joined);
    rn_value *frames = rn_frames_at(rw, x, groups * joined);
    rn_selection selection = {rn_step_frames(rw, rn_time_of(rw, out), 0)};
    rn_shape shape = rn_selected_shape(rw, out, &selection);
    rn_set_track(rw, out, rn_repeat_node(rw->b, node, &frames, shape)->out[0], groups * split);
}
