/* sampling.c: operators that read an image at coordinates which are data. Each is a few gathers of
 * whole pixels, weighted and combined. */
#include "import/onnx/operators.h"

#include <inttypes.h>
#include <math.h>

#include "import/lower.h"
#include "import/onnx/conv.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* ---- Taps ---- */

enum { MOST_TAPS = 4 };

/* Where the samples read along one axis. All positions and weights broadcast together. */
typedef struct {
    int count;
    rn_value *positions[MOST_TAPS]; /* whole numbers; clamped to the axis when they are read */
    rn_value *weights[MOST_TAPS];   /* NULL for 1 */
} taps;

static rn_value *plus(rn_builder *b, rn_value *x, double number)
{
    return number == 0 ? x : rn_with_scalar(b, RN_EXPR_ADD, x, number);
}

static rn_value *times(rn_builder *b, rn_value *x, double number)
{
    return number == 1 ? x : rn_with_scalar(b, RN_EXPR_MUL, x, number);
}

static taps one_tap(rn_value *position)
{
    return (taps){1, {position}};
}

static taps linear_taps(rn_builder *b, rn_value *x)
{
    rn_value *low = rn_unary(b, RN_EXPR_FLOOR, x), *fraction = rn_sub(b, x, low);
    return (taps){
        2, {low, plus(b, low, 1)}, {rn_sub(b, rn_scalar_like(b, x, 1), fraction), fraction}};
}

static taps cubic_taps(rn_builder *b, rn_value *x)
{
    const double a = -0.75;
    taps linear = linear_taps(b, x), t = {4};
    for (int i = 0; i < t.count; i++)
        t.positions[i] = plus(b, linear.positions[0], i - 1);
    for (int side = 0; side < 2; side++) {
        /* d is the distance to this side's nearer tap, and rest is 1 - d. */
        rn_value *d = linear.weights[1 - side], *rest = linear.weights[side];
        rn_value *slope = plus(b, times(b, d, a + 2), -(a + 3));
        t.weights[1 + side] = plus(b, rn_mul(b, slope, rn_mul(b, d, d)), 1);
        t.weights[3 * side] = rn_mul(b, times(b, d, a), rn_mul(b, rest, rest));
    }
    return t;
}

static rn_value *within(rn_builder *b, rn_value *x, double low, double high)
{
    return rn_equal(b, rn_clamp(b, x, low, high), x);
}

static void zero_unless(rn_builder *b, rn_value **weight, rn_value *mask, rn_type type)
{
    *weight = *weight ? rn_onnx_keep_where(b, mask, *weight, 0) : rn_cast(b, mask, type);
}

static taps zero_outside(rn_builder *b, taps t, int64_t extent)
{
    for (int i = 0; i < t.count; i++)
        zero_unless(b, &t.weights[i], within(b, t.positions[i], 0, (double)(extent - 1)),
                    t.positions[i]->type);
    return t;
}

static rn_value *for_all_channels(rn_builder *b, rn_value *x)
{
    return rn_unsqueeze(b, x, rn_axis(x->shape.rank));
}

typedef struct {
    rn_value *image;  /* [axes..., C] */
    const taps *axes; /* for all but the last */
    rn_expr_op combine;
} sampler;

/* Goes through the taps of `axis` and all later ones, from a flat position on the earlier ones. */
static rn_value *sample_from(rn_builder *b, const sampler *s, int axis, rn_value *position,
                             rn_value *weight)
{
    const rn_shape *shape = &s->image->shape;
    if (axis == shape->rank - 1) {
        rn_shape rows = RN_SHAPE(rn_shape_product(shape, 0, axis), shape->dims[axis]);
        rn_value *pixels = rn_gather(b, rn_reshape(b, s->image, rows), position, 0, 0);
        return weight ? rn_mul(b, pixels, for_all_channels(b, weight)) : pixels;
    }
    const taps *t = &s->axes[axis];
    double extent = (double)shape->dims[axis];
    rn_value *total = NULL;
    for (int i = 0; i < t->count; i++) {
        rn_value *at = rn_cast(b, t->positions[i], RN_I32), *w = t->weights[i];
        if (position) /* the first axis is the batch, on which a bad index must fail */
            at = rn_add(b, times(b, position, extent), rn_clamp(b, at, 0, extent - 1));
        rn_value *part = sample_from(b, s, axis + 1, at,
                                     weight && w ? rn_mul(b, weight, w)
                                     : w         ? w
                                                 : weight);
        total = total ? rn_binary(b, s->combine, total, part) : part;
    }
    return total;
}

/* The result has the taps' shape, and then the channels. */
static rn_value *sample(rn_builder *b, rn_value *image, const taps *axes, rn_expr_op combine)
{
    if (rn_shape_product(&image->shape, 0, image->shape.rank - 1) > INT32_MAX)
        rn_refuse(b, "the image %s is too large", rn_shape_text(&image->shape).text);
    return sample_from(b, &(sampler){image, axes, combine}, 0, NULL, NULL);
}

/* Entry `index` along the last axis. */
static rn_value *component(rn_builder *b, rn_value *x, int index)
{
    return rn_onnx_take(b, x, rn_scalar_int(b, RN_I64, index), x->shape.rank - 1);
}

/* ---- GridSample and AffineGrid ---- */

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };

static rn_value *reflect(rn_builder *b, rn_value *x, double low, double high)
{
    if (high <= low)
        return times(b, x, 0);
    rn_value *phase = rn_with_scalar(b, RN_EXPR_REM, plus(b, x, -low), 2 * (high - low));
    rn_value *from_high =
        rn_unary(b, RN_EXPR_ABS, plus(b, rn_unary(b, RN_EXPR_ABS, phase), low - high));
    return rn_sub(b, rn_scalar_like(b, x, high), from_high);
}

static taps grid_taps(rn_builder *b, const rn_source_node *node, rn_value *grid, int64_t extent)
{
    static const char *const mode_names[] = {"linear",   "nearest", "cubic",
                                             "bilinear", "bicubic", NULL};
    static const int modes[] = {LINEAR, NEAREST, CUBIC, LINEAR, CUBIC};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    int mode = modes[rn_attr_choice(b, node, "mode", mode_names)];
    int padding = rn_attr_choice(b, node, "padding_mode", paddings);

    /* -1 and 1 stand for these. */
    double low = rn_attr_int(b, node, "align_corners", 0) ? 0 : -0.5,
           high = (double)extent - 1 - low;
    rn_value *x = plus(b, times(b, plus(b, grid, 1), (high - low) / 2), low);
    if (padding == BORDER && mode == LINEAR)
        x = rn_clamp(b, x, low, high);
    if (padding == REFLECTION && mode == NEAREST)
        x = reflect(b, x, low, high);
    taps t = mode == LINEAR  ? linear_taps(b, x)
             : mode == CUBIC ? cubic_taps(b, x)
                             : one_tap(rn_unary(b, RN_EXPR_ROUND, x));
    for (int i = 0; i < t.count && padding == REFLECTION && mode != NEAREST; i++)
        t.positions[i] = reflect(b, t.positions[i], low, high);
    return padding == ZEROS ? zero_outside(b, t, extent) : t;
}

static void lower_grid_sample(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    rn_value *x = in[0];
    rn_onnx_check_rank(b, x, "the input", 3, 2 + RN_MAX_SPATIAL);
    rn_onnx_check_rank(b, in[1], "the grid", x->shape.rank, x->shape.rank);
    int spatial = x->shape.rank - 2;
    rn_require(b, rn_dim(in[1], 0) == rn_dim(x, 0) && rn_dim(in[1], -1) == spatial,
               "the grid %s does not fit the input %s", rn_shape_text(&in[1]->shape).text,
               rn_shape_text(&x->shape).text);
    rn_type real = x->type == RN_F64 ? RN_F64 : RN_F32;
    rn_value *grid = rn_cast(b, in[1], real);
    taps axes[1 + RN_MAX_SPATIAL] = {
        one_tap(rn_along_axis(b, rn_iota(b, RN_I32, rn_dim(x, 0)), 0, 1 + spatial))};
    for (int i = 0; i < spatial; i++)
        axes[1 + i] = grid_taps(b, node, component(b, grid, spatial - 1 - i), rn_dim(x, 2 + i));
    rn_value *y = sample(b, rn_cast(b, rn_onnx_channels_last(b, x), real), axes, RN_EXPR_ADD);
    out[0] = rn_onnx_channels_first(b, rn_cast(b, y, x->type));
}

static void lower_affine_grid(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    rn_shape image = rn_check_shape(b, rn_read_ints(b, in[1]), rn_count(in[1]));
    rn_require(b, image.rank == 4 || image.rank == 5, "'size' needs 4 or 5 entries");
    int spatial = image.rank - 2;
    rn_onnx_check_shape(b, in[0], "'theta'", RN_SHAPE(image.dims[0], spatial, spatial + 1));
    rn_shape points = {spatial}, result = RN_SHAPE(image.dims[0]);
    for (int i = 0; i < spatial; i++) {
        points.dims[i] = image.dims[2 + i];
        rn_push_dim(b, &result, points.dims[i]);
    }
    rn_push_dim(b, &result, spatial);

    rn_type type = rn_compute_type(in[0]->type);
    bool corners = rn_attr_int(b, node, "align_corners", 0);
    rn_value *base[4];
    for (int i = 0; i < spatial; i++) {
        double step = 2.0 / (double)rn_max_i64(points.dims[i] - corners, 1);
        rn_value *x = plus(b, rn_axis_index(b, type, &points, i), corners ? 0 : 0.5);
        base[spatial - 1 - i] = rn_broadcast(b, plus(b, times(b, x, step), -1), points);
    }
    base[spatial] = rn_fill(b, type, points, 1);
    rn_value *rows = rn_reshape(b, rn_stack(b, base, spatial + 1, spatial),
                                RN_SHAPE(rn_shape_count(&points), spatial + 1));
    rn_value *grid = rn_matmul(b, rows, in[0], NULL, &(rn_matmul_attrs){.transpose_b = true});
    out[0] = rn_reshape(b, rn_cast(b, grid, in[0]->type), result);
}

/* ---- DeformConv ---- */

/* Where the undeformed window meets spatial axis `i`, as [1, outputs, taps, 1]. */
static rn_value *window_positions(rn_builder *b, const rn_window *window, const rn_shape *outputs,
                                  int i, rn_type type)
{
    const rn_window_axis *axis = &window->axes[i];
    rn_shape sizes = {window->rank};
    for (int k = 0; k < window->rank; k++)
        sizes.dims[k] = window->axes[k].size;
    rn_value *starts = rn_broadcast(b, rn_axis_index(b, type, outputs, i), *outputs);
    starts = plus(b, times(b, starts, (double)axis->stride), (double)-axis->before);
    rn_value *steps =
        times(b, rn_broadcast(b, rn_axis_index(b, type, &sizes, i), sizes), (double)axis->dilation);
    return rn_add(b, rn_reshape(b, starts, RN_SHAPE(1, rn_count(starts), 1, 1)),
                  rn_reshape(b, steps, RN_SHAPE(rn_count(steps), 1)));
}

/* Samples each window into [N, outputs, taps, C], and convolves that along the taps. */
static void lower_deform_conv(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    rn_value *x = in[0], *weights = in[1], *mask = in[4];
    rn_conv_attrs attrs = rn_onnx_conv_attrs(b, node, x, weights);
    int spatial = attrs.window.rank;
    int64_t n = rn_dim(x, 0), channels = rn_dim(x, 1),
            groups = rn_attr_int(b, node, "offset_group", 1);
    rn_require(b, groups >= 1 && groups <= channels && channels % groups == 0,
               "cannot split %" PRId64 " channels into %" PRId64 " offset groups", channels,
               groups);
    rn_shape outputs = {spatial}, grouped = RN_SHAPE(n, groups, channels / groups);
    rn_shape result = RN_SHAPE(n, rn_dim(weights, 0));
    for (int i = 0; i < spatial; i++) {
        outputs.dims[i] = rn_window_outputs(&attrs.window.axes[i], rn_dim(x, 2 + i));
        rn_push_dim(b, &grouped, rn_dim(x, 2 + i));
        rn_push_dim(b, &result, outputs.dims[i]);
    }
    outputs = rn_check_shape(b, outputs.dims, outputs.rank);
    int64_t count = rn_shape_count(&outputs), size = rn_window_taps(&attrs.window);

    rn_value *offsets =
        rn_reshape(b, rn_onnx_widen(b, in[2]), RN_SHAPE(n, groups, size, spatial, count));
    offsets = rn_transpose(b, offsets, (int[]){0, 4, 2, 1, 3});
    taps axes[2 + RN_MAX_SPATIAL] = {one_tap(rn_along_axis(b, rn_iota(b, RN_I32, n), 0, 4)),
                                     one_tap(rn_iota(b, RN_I32, groups))};
    if (mask)
        axes[0].weights[0] = rn_transpose(b, rn_reshape(b, mask, RN_SHAPE(n, groups, size, count)),
                                          (int[]){0, 3, 2, 1});
    for (int i = 0; i < spatial; i++) {
        rn_value *at = window_positions(b, &attrs.window, &outputs, i, offsets->type);
        at = rn_add(b, at, component(b, offsets, i));
        axes[2 + i] = zero_outside(b, linear_taps(b, at), rn_dim(x, 2 + i));
    }
    rn_value *image = rn_move_axis(b, rn_reshape(b, x, grouped), 2, grouped.rank - 1);
    rn_value *patches =
        rn_reshape(b, sample(b, image, axes, RN_EXPR_ADD), RN_SHAPE(n, count, size, channels));

    weights = rn_reshape(b, rn_onnx_channels_last(b, weights),
                         RN_SHAPE(rn_dim(weights, 0), 1, size, rn_dim(weights, 1)));
    attrs.window = (rn_window){2, {{1, 1, 1}, {size, 1, 1}}};
    out[0] = rn_reshape(b, rn_onnx_channels_first(b, rn_conv(b, patches, weights, in[3], &attrs)),
                        result);
}

/* ---- Regions of interest ----
 *
 * Each region is cut into bins, and each bin holds a grid of samples. A loop takes one sample of
 * every bin a trip, so that memory does not grow with the grids. Its values are [regions, rows,
 * columns], and those of the second axis follow those of the first. */

enum {
    TOTAL,
    IMAGE,
    BATCH,
    WIDEST,
    START,
    STEP = START + 2,
    GRID = STEP + 2,
    REGION_INPUTS = GRID + 2
};
enum { ALIGNED, SNAPPED };

static bool takes_maximum(rn_builder *b, const rn_source_node *node)
{
    static const char *const modes[] = {"avg", "max", NULL};
    return rn_onnx_variant(node) == SNAPPED || rn_attr_choice(b, node, "mode", modes);
}

static void region_trip(rn_builder *b, const rn_source_node *node, rn_value *index,
                        rn_value *const *in, rn_value **out)
{
    rn_value *cell[] = {rn_div(b, index, in[WIDEST]), rn_binary(b, RN_EXPR_REM, index, in[WIDEST])};
    taps axes[3] = {one_tap(in[BATCH])};
    rn_value *in_grid[2];
    for (int i = 0; i < 2; i++) {
        rn_value *k = rn_cast(b, cell[i], in[START]->type);
        rn_value *x = rn_add(b, in[START + i], rn_mul(b, k, in[STEP + i]));
        in_grid[i] = rn_less(b, k, in[GRID + i]);
        if (rn_onnx_variant(node) == SNAPPED) {
            axes[1 + i] = one_tap(x);
            continue;
        }
        double extent = (double)rn_dim(in[IMAGE], 1 + i);
        taps *t = &axes[1 + i];
        *t = linear_taps(b, rn_clamp(b, x, 0, extent - 1));
        for (int tap = 0; tap < t->count; tap++)
            zero_unless(b, &t->weights[tap], within(b, x, -1, extent), x->type);
    }
    rn_expr_op combine = takes_maximum(b, node) ? RN_EXPR_MAX : RN_EXPR_ADD;
    rn_value *total = rn_binary(b, combine, in[TOTAL], sample(b, in[IMAGE], axes, combine));
    rn_value *counts = for_all_channels(b, rn_binary(b, RN_EXPR_AND, in_grid[0], in_grid[1]));
    out[1 + TOTAL] = rn_select(b, counts, total, in[TOTAL]);
}

static rn_value *largest_grid(rn_builder *b, rn_value *grid)
{
    rn_value *largest = rn_reduce(b, grid, RN_REDUCE_MAX, rn_axes_range(0, grid->shape.rank));
    return rn_cast(b, rn_clamp(b, rn_onnx_scalar(b, largest), 1, INT32_MAX), RN_I64);
}

static rn_value *pool_regions(rn_builder *b, const rn_source_node *node, rn_value *x, rn_value **in,
                              const int64_t *bins)
{
    bool maximum = takes_maximum(b, node);
    rn_shape shape = RN_SHAPE(rn_dim(in[BATCH], 0), bins[0], bins[1], rn_dim(x, 1));
    in[IMAGE] = rn_onnx_channels_last(b, rn_onnx_widen(b, x));
    in[TOTAL] = rn_from_shape(rn_fill(b, in[IMAGE]->type, shape, maximum ? -INFINITY : 0));
    in[WIDEST] = largest_grid(b, in[GRID + 1]);
    rn_value *trips = rn_mul(b, largest_grid(b, in[GRID]), in[WIDEST]), *y;
    rn_lower_loop(b, &(rn_loop){node, region_trip, trips, NULL, in, 1, REGION_INPUTS - 1}, &y);

    rn_value *samples = rn_mul(b, rn_clamp(b, in[GRID], 0, INFINITY), in[GRID + 1]);
    samples = for_all_channels(b, samples);
    y = rn_onnx_keep_where(b, rn_less(b, rn_scalar_like(b, y, 0), samples),
                           maximum ? y : rn_div(b, y, samples), 0);
    return rn_onnx_channels_first(b, rn_cast(b, y, x->type));
}

/* A column of the regions' table, as [regions, 1, 1]. */
static rn_value *region_column(rn_builder *b, rn_value *regions, int column)
{
    return rn_along_axis(b, component(b, rn_onnx_widen(b, regions), column), 0, 3);
}

static rn_value *bin_numbers(rn_builder *b, const int64_t *bins, int axis, rn_type type)
{
    rn_require(b, bins[axis] >= 1 && bins[axis] <= INT32_MAX,
               "the output's extent is out of range");
    return rn_along_axis(b, rn_iota(b, type, bins[axis]), 1 + axis, 3);
}

static void lower_roi_align(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    static const char *const shifts[] = {"half_pixel", "output_half_pixel", NULL};
    bool shifted =
        node->version >= 16 && !rn_attr_choice(b, node, "coordinate_transformation_mode", shifts);
    int64_t bins[] = {rn_attr_int(b, node, "output_height", 1),
                      rn_attr_int(b, node, "output_width", 1)};
    double scale = rn_attr_float(b, node, "spatial_scale", 1);
    int64_t ratio = rn_attr_int(b, node, "sampling_ratio", 0);
    rn_require(b, ratio <= INT16_MAX, "'sampling_ratio' is %" PRId64, ratio);
    rn_onnx_check_rank(b, in[0], "the input", 4, 4);
    rn_onnx_check_shape(b, in[1], "'rois'", RN_SHAPE(rn_count(in[2]), 4));

    rn_value *loop[REGION_INPUTS] = {[BATCH] = rn_along_axis(b, in[2], 0, 3)};
    for (int i = 0; i < 2; i++) {
        rn_value *start =
            plus(b, times(b, region_column(b, in[1], 1 - i), scale), shifted ? -0.5 : 0);
        rn_value *end =
            plus(b, times(b, region_column(b, in[1], 3 - i), scale), shifted ? -0.5 : 0);
        rn_value *size = rn_clamp(b, rn_sub(b, end, start), shifted ? -INFINITY : 1, INFINITY);
        rn_value *bin = rn_with_scalar(b, RN_EXPR_DIV, size, (double)bins[i]);
        loop[GRID + i] =
            ratio > 0 ? rn_scalar_like(b, bin, (double)ratio) : rn_unary(b, RN_EXPR_CEIL, bin);
        loop[STEP + i] = rn_div(b, bin, loop[GRID + i]);
        start = rn_add(b, start, rn_mul(b, bin_numbers(b, bins, i, bin->type), bin));
        loop[START + i] = rn_add(b, start, times(b, loop[STEP + i], 0.5));
    }
    out[0] = pool_regions(b, node, in[0], loop, bins);
}

static void lower_max_roi_pool(rn_builder *b, const rn_source_node *node, rn_value **in,
                               rn_value **out)
{
    const int64_t *bins = rn_onnx_ints_or(b, node, "pooled_shape", 2, 0);
    double scale = rn_attr_float(b, node, "spatial_scale", 1);
    rn_onnx_check_rank(b, in[0], "the input", 4, 4);
    rn_onnx_check_shape(b, in[1], "'rois'", RN_SHAPE(rn_count(in[1]) / 5, 5));

    rn_value *loop[REGION_INPUTS] = {[BATCH] = region_column(b, in[1], 0)};
    for (int i = 0; i < 2; i++) {
        rn_value *first = rn_round_away(b, times(b, region_column(b, in[1], 2 - i), scale));
        rn_value *last = rn_round_away(b, times(b, region_column(b, in[1], 4 - i), scale));
        rn_value *size = rn_clamp(b, plus(b, rn_sub(b, last, first), 1), 1, INFINITY);
        rn_value *bin = rn_with_scalar(b, RN_EXPR_DIV, size, (double)bins[i]);
        rn_value *number = bin_numbers(b, bins, i, bin->type);
        rn_value *start = rn_unary(b, RN_EXPR_FLOOR, rn_mul(b, number, bin));
        rn_value *end = rn_unary(b, RN_EXPR_CEIL, rn_mul(b, plus(b, number, 1), bin));
        double extent = (double)rn_dim(in[0], 2 + i);
        loop[START + i] = rn_clamp(b, rn_add(b, start, first), 0, extent);
        loop[STEP + i] = rn_scalar_like(b, bin, 1);
        loop[GRID + i] = rn_sub(b, rn_clamp(b, rn_add(b, end, first), 0, extent), loop[START + i]);
    }
    out[0] = pool_regions(b, node, in[0], loop, bins);
}

const rn_onnx_op rn_onnx_sampling_ops[] = {
    {"AffineGrid", 20, {2, 2}, lower_affine_grid},
    {"DeformConv", 19, {3, 5}, lower_deform_conv},
    {"GridSample", 16, {2, 2}, lower_grid_sample},
    {"MaxRoiPool", 1, {2, 2}, lower_max_roi_pool, SNAPPED},
    {"RoiAlign", 10, {3, 3}, lower_roi_align, ALIGNED},
    {0},
};
