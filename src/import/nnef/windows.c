/* windows.c: convolutions and pools. Tensors are [N, C, spatial...], and a pool may span any axis.
 */
#include "import/nnef/operators.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* A window over any number of axes. */
typedef struct {
    int rank;
    rn_window_axis axes[RN_MAX_RANK];
    bool is_automatic; /* the padding is yet to be worked out */
} window;

static window read_window(const rn_nnef_call *c, int rank, const int64_t *sizes)
{
    const int64_t *strides = rn_nnef_ints_or(c, "stride", rank, 1);
    const int64_t *dilations = rn_nnef_ints_or(c, "dilation", rank, 1);
    const int64_t *padding = rn_nnef_ints_or(c, "padding", 2 * rank, 0);
    window w = {rank, .is_automatic = rn_nnef_ints(c, "padding").count == 0};
    for (int i = 0; i < rank; i++, padding += 2) {
        w.axes[i] = (rn_window_axis){sizes[i], strides[i], dilations[i], padding[0], padding[1]};
        rn_window_check(c->b, &(rn_window){1, {w.axes[i]}});
    }
    return w;
}

static window window_over(const rn_nnef_call *c, int rank, const int64_t *sizes,
                          const int64_t *extents)
{
    window w = read_window(c, rank, sizes);
    for (int i = 0; i < rank && w.is_automatic; i++)
        rn_window_pad_same(&w.axes[i], extents[i], false);
    return w;
}

/* For a transposed operation: its `after` comes to be whatever gives the wanted extents. Tract
 * lists only the spatial ones. */
static window window_onto(const rn_nnef_call *c, int rank, const int64_t *sizes,
                          const int64_t *inputs)
{
    window w = read_window(c, rank, sizes);
    rn_nnef_list wanted = rn_nnef_ints(c, "output_shape");
    rn_require(c->b, wanted.count == 0 || wanted.count >= rank, "'output_shape' is too short");
    for (int i = 0; i < rank && (wanted.count > 0 || w.is_automatic); i++) {
        rn_window_axis *axis = &w.axes[i];
        int64_t outputs = wanted.count > 0 ? wanted.at[wanted.count - rank + i]
                                           : rn_check_product(c->b, inputs[i], axis->stride);
        rn_require(c->b, outputs >= 0 && outputs <= INT32_MAX, "an extent is %" PRId64, outputs);
        if (w.is_automatic)
            rn_window_pad_same(axis, outputs, false);
        int64_t reach = rn_check_product(c->b, inputs[i] - 1, axis->stride);
        axis->after = rn_check_sum(c->b, reach, rn_window_span(axis)) - axis->before - outputs;
    }
    return w;
}

static rn_window core_window(rn_builder *b, const window *w, int first, int count)
{
    if (count > RN_MAX_SPATIAL)
        rn_refuse(b, "a window spans more than %d axes", RN_MAX_SPATIAL);
    rn_window core = {count};
    memcpy(core.axes, w->axes + first, (size_t)count * sizeof *core.axes);
    return core;
}

static bool border_is(const rn_nnef_call *c, const char *name)
{
    return !strcmp(rn_nnef_string(c, "border"), name);
}

/* Takes the window's padding out and applies it to x's last axes: all of it, or else only what is
 * negative, which no core window has. */
static rn_value *pad_ahead(const rn_nnef_call *c, rn_value *x, window *w, bool all, rn_value *fill)
{
    rn_pad_attrs attrs = {0};
    bool pads = false;
    for (int i = 0, axis = x->shape.rank - w->rank; i < w->rank; i++, axis++) {
        attrs.before[axis] = all ? w->axes[i].before : rn_min_i64(w->axes[i].before, 0);
        attrs.after[axis] = all ? w->axes[i].after : rn_min_i64(w->axes[i].after, 0);
        w->axes[i].before -= attrs.before[axis];
        w->axes[i].after -= attrs.after[axis];
        pads |= attrs.before[axis] != 0 || attrs.after[axis] != 0;
    }
    return pads ? rn_nnef_pad(c, x, attrs, fill) : x;
}

static bool pads_with_zeros(const rn_nnef_call *c)
{
    return border_is(c, "constant") || border_is(c, "ignore");
}

static rn_value *channels_last(rn_builder *b, rn_value *x)
{
    return rn_move_axis(b, x, 1, x->shape.rank - 1);
}

static rn_value *channels_first(rn_builder *b, rn_value *x)
{
    return rn_move_axis(b, x, x->shape.rank - 1, 1);
}

/* ---- Convolutions ---- */

static void check_filter(rn_builder *b, const rn_value *x, const rn_value *filter)
{
    rn_nnef_check_rank(b, x, "the input", 3, 2 + RN_MAX_SPATIAL);
    rn_nnef_check_rank(b, filter, "the filter", x->shape.rank, x->shape.rank);
}

/* Float weights of any width serve as they are. */
static rn_value *weights_for(rn_builder *b, const rn_value *x, rn_value *filter)
{
    return rn_types_mix(x->type, filter->type) ? filter : rn_cast(b, filter, x->type);
}

static rn_value *lower_conv(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c), *filter = rn_nnef_tensor(c, "filter");
    check_filter(b, x, filter);
    rn_value *bias = rn_nnef_bias(c, x, filter, rn_dim(filter, 0));
    window w = window_over(c, x->shape.rank - 2, filter->shape.dims + 2, x->shape.dims + 2);
    x = pad_ahead(c, x, &w, !pads_with_zeros(c), NULL);
    int64_t groups = rn_nnef_int(c, "groups");
    rn_conv_attrs attrs = {core_window(b, &w, 0, w.rank), groups == 0 ? rn_dim(x, 1) : groups};
    filter = channels_last(b, weights_for(b, x, filter));
    return channels_first(b, rn_conv(b, channels_last(b, x), filter, bias, &attrs));
}

/* From the standard's [C, M / groups, taps...] to tract's [M, C / groups, taps...]. */
static rn_value *exchange_channels(rn_builder *b, rn_value *filter, int64_t groups)
{
    rn_shape shape = filter->shape;
    rn_require(b, groups >= 1 && shape.dims[0] % groups == 0,
               "cannot split %" PRId64 " channels into %" PRId64 " groups", shape.dims[0], groups);
    rn_shape split = RN_SHAPE(groups, shape.dims[0] / groups, shape.dims[1],
                              rn_shape_product(&shape, 2, shape.rank));
    shape.dims[0] = groups * split.dims[2];
    shape.dims[1] = split.dims[1];
    return rn_reshape(b, rn_move_axis(b, rn_reshape(b, filter, split), 2, 1), shape);
}

static rn_value *lower_deconv(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c), *filter = rn_nnef_tensor(c, "filter");
    check_filter(b, x, filter);
    if (!pads_with_zeros(c))
        rn_refuse(b, "the border '%s' is not supported", rn_nnef_string(c, "border"));
    window w = window_onto(c, x->shape.rank - 2, filter->shape.dims + 2, x->shape.dims + 2);
    rn_conv_attrs attrs = {core_window(b, &w, 0, w.rank), rn_nnef_int(c, "groups")};
    if (attrs.groups == 0) { /* one for each channel of the result */
        rn_nnef_list wanted = rn_nnef_ints(c, "output_shape");
        attrs.groups = wanted.count == x->shape.rank ? wanted.at[1] : rn_dim(filter, 0);
    }
    rn_value *weights = c->is_tract ? filter : exchange_channels(b, filter, attrs.groups);
    rn_value *bias = rn_nnef_bias(c, x, filter, rn_dim(weights, 0));
    weights = channels_last(b, weights_for(b, x, weights));
    return channels_first(b, rn_deconv(b, channels_last(b, x), weights, bias, &attrs));
}

/* ---- Pools ---- */

static const int64_t *sizes_for(const rn_nnef_call *c, const rn_value *x)
{
    rn_require(c->b, rn_nnef_ints(c, "size").count == x->shape.rank,
               "'size' needs a number for each axis of %s", rn_shape_text(&x->shape).text);
    return rn_nnef_ints_or(c, "size", x->shape.rank, 1);
}

static bool is_idle(const rn_window_axis *axis)
{
    return axis->size == 1 && axis->stride == 1 && axis->before == 0 && axis->after == 0;
}

/* x is [N, spatial..., C], and the window's spatial axes start at `first`. */
static rn_value *pool(const rn_nnef_call *c, rn_value *x, rn_pool_kind kind, const window *w,
                      int first)
{
    rn_pool_attrs attrs = {kind, core_window(c->b, w, first, x->shape.rank - 2)};
    for (int i = 0; i < attrs.window.rank && kind == RN_POOL_MEAN && !border_is(c, "ignore"); i++) {
        attrs.counted_before[i] = attrs.window.axes[i].before;
        attrs.counted_after[i] = attrs.window.axes[i].after;
    }
    return rn_pooling(c->b, x, &attrs);
}

static rn_shape around_axis(const rn_shape *shape, int axis)
{
    return RN_SHAPE(rn_shape_product(shape, 0, axis), shape->dims[axis],
                    rn_shape_product(shape, axis + 1, shape->rank));
}

/* Tract's maximum never sees the border, whatever the file says. */
static bool maximum_ignores_border(const rn_nnef_call *c)
{
    return border_is(c, "ignore") || (c->is_tract && border_is(c, "constant"));
}

/* The mean of quantised numbers, from the sums of their codes. NULL if x is something else, or
 * padded. */
static rn_value *mean_of_codes(const rn_nnef_call *c, const rn_value *x, const window *w)
{
    enum { MOST_TAPS = 1 << 16 }; /* whose sum is exact in a float */
    rn_builder *b = c->b;
    const rn_node *real = rn_made_by(x, &rn_op_dequantize);
    if (!real || rn_type_bits(real->in[0]->type) != 8 || rn_count(real->in[1]) != 1 ||
        rn_count(real->in[2]) != 1)
        return NULL;
    int64_t taps = 1;
    for (int i = 0; i < w->rank; i++)
        if (w->axes[i].before != 0 || w->axes[i].after != 0 ||
            (taps *= w->axes[i].size) > MOST_TAPS)
            return NULL;
    rn_value *sums = pool(c, channels_last(b, real->in[0]), RN_POOL_SUM, w, 2);
    rn_value *zero = rn_with_scalar(b, RN_EXPR_MUL, rn_cast(b, real->in[2], RN_I32), (double)taps);
    return rn_dequantize(b, sums, rn_with_scalar(b, RN_EXPR_DIV, real->in[1], (double)taps), zero);
}

static rn_value *lower_pool(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_pool_kind kind = (rn_pool_kind)c->variant;
    int rank = x->shape.rank;
    window w = window_over(c, rank, sizes_for(c, x), x->shape.dims);
    x = pad_ahead(c, x, &w, kind == RN_POOL_MAX ? !maximum_ignores_border(c) : !pads_with_zeros(c),
                  NULL);
    if (rank >= 3 && is_idle(&w.axes[0]) && is_idle(&w.axes[1])) {
        rn_value *mean = kind == RN_POOL_MEAN ? mean_of_codes(c, x, &w) : NULL;
        return channels_first(b, mean ? mean : pool(c, channels_last(b, x), kind, &w, 2));
    }
    if (rank >= 3 && is_idle(&w.axes[0]) && is_idle(&w.axes[rank - 1]))
        return pool(c, x, kind, &w, 1);

    /* All three kinds can be taken one axis after the other. */
    for (int axis = 0; axis < rank; axis++) {
        if (is_idle(&w.axes[axis]))
            continue;
        rn_shape shape = x->shape;
        x = pool(c, rn_reshape(b, x, around_axis(&shape, axis)), kind, &w, axis);
        shape.dims[axis] = rn_dim(x, 1);
        x = rn_reshape(b, x, shape);
    }
    return x;
}

/* Along each axis, a deconv with a filter of ones. */
static rn_value *lower_debox(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int rank = x->shape.rank;
    if (!pads_with_zeros(c))
        rn_refuse(b, "the border '%s' is not supported", rn_nnef_string(c, "border"));
    window w = window_onto(c, rank, sizes_for(c, x), x->shape.dims);
    for (int axis = 0; axis < rank; axis++) {
        if (is_idle(&w.axes[axis]))
            continue;
        rn_shape shape = x->shape, three = around_axis(&shape, axis);
        int64_t size = w.axes[axis].size;
        rn_value *taps = rn_fill(b, x->type, RN_SHAPE(three.dims[2], size, 1),
                                 rn_nnef_int(c, "normalize") ? 1 / (double)size : 1);
        rn_conv_attrs attrs = {core_window(b, &w, axis, 1), three.dims[2]};
        x = rn_deconv(b, rn_reshape(b, x, three), taps, NULL, &attrs);
        shape.dims[axis] = rn_dim(x, 1);
        x = rn_reshape(b, x, shape);
    }
    return x;
}

/* ---- Pools with indices, which count through a window in row-major order ---- */

/* Each window's elements along one more axis. x has been padded. */
static rn_value *windows_of(rn_builder *b, rn_value *x, const window *w)
{
    x = rn_unsqueeze(b, x, rn_axis(w->rank));
    for (int axis = 0; axis < w->rank; axis++) {
        const rn_window_axis *a = &w->axes[axis];
        if (is_idle(a))
            continue;
        x = rn_move_axis(b, rn_nnef_frames(b, x, axis, a->size, a->stride, a->dilation), axis + 1,
                         w->rank + 1);
        rn_shape shape = x->shape;
        shape.dims[w->rank] *= shape.dims[--shape.rank];
        x = rn_reshape(b, x, shape);
    }
    return x;
}

static rn_value *padded_windows(const rn_nnef_call *c, rn_value *x, double outside)
{
    window w = window_over(c, x->shape.rank, sizes_for(c, x), x->shape.dims);
    rn_value *fill = rn_scalar(c->b, x->type, maximum_ignores_border(c) ? outside : 0);
    return windows_of(c->b, pad_ahead(c, x, &w, true, fill), &w);
}

static rn_value *pick(rn_builder *b, rn_value *windows, rn_value *index)
{
    int last = windows->shape.rank - 1;
    index = rn_nnef_extend(b, rn_cast(b, index, RN_I64), last + 1);
    return rn_squeeze(b, rn_gather_elements(b, windows, index, last), rn_axis(last));
}

static rn_value *positions_in(rn_builder *b, rn_shape shape)
{
    return rn_reshape(b, rn_iota(b, RN_I64, rn_shape_count(&shape)), shape);
}

/* Tract gives positions within a channel's plane instead. */
static rn_value *lower_argmax_pool(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int rank = x->shape.rank;
    rn_value *index =
        rn_arg_reduce(b, padded_windows(c, x, -INFINITY), RN_REDUCE_ARG_MAX, rank, false);
    index = rn_cast(b, rn_squeeze(b, index, rn_axis(rank)), RN_I64);
    if (!c->is_tract || rank < 2)
        return index;
    rn_value *plane = rn_scalar_int(b, RN_I64, rn_shape_product(&x->shape, 2, rank));
    rn_value *positions = rn_binary(b, RN_EXPR_REM, positions_in(b, x->shape), plane);
    return pick(b, padded_windows(c, positions, 0), index);
}

static rn_value *lower_sample(rn_builder *b, const rn_nnef_call *c)
{
    return pick(b, padded_windows(c, rn_nnef_operand(c), 0), rn_nnef_tensor(c, "index"));
}

static rn_value *lower_desample(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    window w = window_onto(c, x->shape.rank, sizes_for(c, x), x->shape.dims);
    rn_shape whole = x->shape;
    rn_pad_attrs crop = {RN_PAD_CONSTANT};
    for (int i = 0; i < w.rank; i++) {
        int64_t reach = rn_check_product(b, whole.dims[i] - 1, w.axes[i].stride);
        whole.dims[i] = rn_check_sum(b, reach, rn_window_span(&w.axes[i]));
        crop.before[i] = -w.axes[i].before;
        crop.after[i] = -w.axes[i].after;
    }
    whole = rn_check_shape(b, whole.dims, whole.rank);
    rn_value *targets =
        pick(b, windows_of(b, positions_in(b, whole), &w), rn_nnef_tensor(c, "index"));
    rn_value *sums = rn_scatter(b, rn_fill(b, x->type, RN_SHAPE(rn_shape_count(&whole), 1), 0),
                                rn_reshape(b, targets, RN_SHAPE(rn_count(x))),
                                rn_reshape(b, x, RN_SHAPE(rn_count(x), 1)), RN_SCATTER_ADD);
    return rn_pad(b, rn_reshape(b, sums, whole), &crop, NULL);
}

#define SLIDING "border = 'constant', padding = [], stride = [], dilation = []"
#define SLID "border, padding, stride, dilation"

const rn_nnef_op rn_nnef_window_ops[] = {
    {"conv(input, filter, bias = 0.0, " SLIDING ", groups = 1)", lower_conv},
    {"deconv(input, filter, bias = 0.0, " SLIDING ", output_shape = [], groups = 1)", lower_deconv},
    {"max_pool(input, size, " SLIDING ")", lower_pool, RN_POOL_MAX},
    {"avg_pool(input, size, " SLIDING ")", lower_pool, RN_POOL_MEAN},
    {"_box(input, size, " SLID ")", lower_pool, RN_POOL_SUM},
    {"debox(input, size, " SLIDING ", output_shape = [], normalize = false)", lower_debox},
    {"argmax_pool(input, size, " SLIDING ")", lower_argmax_pool},
    {"sample(input, index, size, " SLIDING ")", lower_sample},
    {"desample(input, index, size, " SLIDING ", output_shape = [])", lower_desample},

    {"box(input, size, " SLIDING ", normalize = false) = avg_pool(input, size, " SLID ") "
     "if logical(normalize) else _box(input, size, " SLID ")"},
    {"max_pool_with_index(input, size, " SLIDING ") = "
     "(max_pool(input, size, " SLID "), argmax_pool(input, size, " SLID "))"},
    {"rms_pool(input, size, " SLIDING ") = sqrt(avg_pool(sqr(input), size, " SLID "))"},
    {"separable_conv(input, plane_filter, point_filter, bias = 0.0, " SLIDING ", groups = 1) = "
     "conv(conv(input, plane_filter, 0.0, " SLID ", 0), point_filter, bias, groups = groups)"},
    {"separable_deconv(input, plane_filter, point_filter, bias = 0.0, " SLIDING
     ", output_shape = [], groups = 1) = deconv(deconv(input, point_filter, groups = groups), "
     "plane_filter, bias, " SLID ", output_shape, 0)"},
    {"_downsample(input, size, factor) = avg_pool(input, [1, 1] + size, "
     "padding = [0] * (4 + 2 * length_of(factor)), stride = [1, 1] + factor)"},
    {"nearest_downsample(input, factor) = _downsample(input, [1] * length_of(factor), factor)"},
    {"area_downsample(input, factor) = _downsample(input, factor, factor)"},
    {"local_response_normalization(input, size, alpha = 1.0, beta = 0.5, bias = 1.0) = "
     "input / (avg_pool(sqr(input), size) * alpha + bias) ^ beta"},
    {"local_mean_normalization(input, size) = input - avg_pool(input, size)"},
    {"local_variance_normalization(input, size, bias = 0.0, epsilon = 0.0) = "
     "input / max(rms_pool(input, size) + bias, epsilon)"},
    {"local_contrast_normalization(input, size, bias = 0.0, epsilon = 0.0) = "
     "local_variance_normalization(local_mean_normalization(input, size), size, bias, epsilon)"},
    {"tract_onnx_lrn(input, alpha = 0.0001, beta = 0.75, bias = 1.0, size) = reshape("
     "local_response_normalization(reshape(input, [-1], 2), [1, size, 1], alpha, beta, bias), "
     "shape_of(input))"},
    {0},
};
