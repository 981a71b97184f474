/* sampling.c: operators that read an image at coordinates which are data. Each is a few gathers of
 * whole pixels, weighted and combined. */
#include "import/onnx/operators.h"

#include <inttypes.h>
#include <math.h>

#include "import/lower.h"
#include "import/onnx/conv.h"
#include "import/taps.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* ---- GridSample and AffineGrid ---- */

static void lower_grid_sample(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    static const char *const mode_names[] = {"linear",   "nearest", "cubic",
                                             "bilinear", "bicubic", NULL};
    static const rn_filter modes[] = {RN_FILTER_LINEAR, RN_FILTER_NEAREST, RN_FILTER_CUBIC,
                                      RN_FILTER_LINEAR, RN_FILTER_CUBIC};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    rn_grid_rules rules = {modes[rn_attr_choice(b, node, "mode", mode_names)],
                           rn_attr_choice(b, node, "padding_mode", paddings),
                           rn_attr_int(b, node, "align_corners", 0)};
    out[0] = rn_grid_sample(b, in[0], in[1], &rules);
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
        rn_value *x = rn_plus(b, rn_axis_index(b, type, &points, i), corners ? 0 : 0.5);
        base[spatial - 1 - i] = rn_broadcast(b, rn_plus(b, rn_times(b, x, step), -1), points);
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
    starts = rn_plus(b, rn_times(b, starts, (double)axis->stride), (double)-axis->before);
    rn_value *steps = rn_times(b, rn_broadcast(b, rn_axis_index(b, type, &sizes, i), sizes),
                               (double)axis->dilation);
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
    rn_taps axes[2 + RN_MAX_SPATIAL] = {rn_one_tap(rn_along_axis(b, rn_iota(b, RN_I32, n), 0, 4)),
                                        rn_one_tap(rn_iota(b, RN_I32, groups))};
    if (mask)
        axes[0].weights[0] = rn_transpose(b, rn_reshape(b, mask, RN_SHAPE(n, groups, size, count)),
                                          (int[]){0, 3, 2, 1});
    for (int i = 0; i < spatial; i++) {
        rn_value *at = window_positions(b, &attrs.window, &outputs, i, offsets->type);
        at = rn_add(b, at, rn_component(b, offsets, i));
        axes[2 + i] = rn_zero_outside(b, rn_linear_taps(b, at), rn_dim(x, 2 + i));
    }
    rn_value *image = rn_move_axis(b, rn_reshape(b, x, grouped), 2, grouped.rank - 1);
    rn_value *patches =
        rn_reshape(b, rn_sample(b, image, axes, RN_EXPR_ADD), RN_SHAPE(n, count, size, channels));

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
    rn_taps axes[3] = {rn_one_tap(in[BATCH])};
    rn_value *in_grid[2];
    for (int i = 0; i < 2; i++) {
        rn_value *k = rn_cast(b, cell[i], in[START]->type);
        rn_value *x = rn_add(b, in[START + i], rn_mul(b, k, in[STEP + i]));
        in_grid[i] = rn_less(b, k, in[GRID + i]);
        if (rn_onnx_variant(node) == SNAPPED) {
            axes[1 + i] = rn_one_tap(x);
            continue;
        }
        double extent = (double)rn_dim(in[IMAGE], 1 + i);
        rn_taps *t = &axes[1 + i];
        *t = rn_linear_taps(b, rn_clamp(b, x, 0, extent - 1));
        for (int tap = 0; tap < t->count; tap++)
            rn_zero_unless(b, &t->weights[tap], rn_within(b, x, -1, extent), x->type);
    }
    rn_expr_op combine = takes_maximum(b, node) ? RN_EXPR_MAX : RN_EXPR_ADD;
    rn_value *total = rn_binary(b, combine, in[TOTAL], rn_sample(b, in[IMAGE], axes, combine));
    rn_value *counts = rn_for_all_channels(b, rn_binary(b, RN_EXPR_AND, in_grid[0], in_grid[1]));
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
    samples = rn_for_all_channels(b, samples);
    y = rn_onnx_keep_where(b, rn_less(b, rn_scalar_like(b, y, 0), samples),
                           maximum ? y : rn_div(b, y, samples), 0);
    return rn_onnx_channels_first(b, rn_cast(b, y, x->type));
}

/* A column of the regions' table, as [regions, 1, 1]. */
static rn_value *region_column(rn_builder *b, rn_value *regions, int column)
{
    return rn_along_axis(b, rn_component(b, rn_onnx_widen(b, regions), column), 0, 3);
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
            rn_plus(b, rn_times(b, region_column(b, in[1], 1 - i), scale), shifted ? -0.5 : 0);
        rn_value *end =
            rn_plus(b, rn_times(b, region_column(b, in[1], 3 - i), scale), shifted ? -0.5 : 0);
        rn_value *size = rn_clamp(b, rn_sub(b, end, start), shifted ? -INFINITY : 1, INFINITY);
        rn_value *bin = rn_with_scalar(b, RN_EXPR_DIV, size, (double)bins[i]);
        loop[GRID + i] =
            ratio > 0 ? rn_scalar_like(b, bin, (double)ratio) : rn_unary(b, RN_EXPR_CEIL, bin);
        loop[STEP + i] = rn_div(b, bin, loop[GRID + i]);
        start = rn_add(b, start, rn_mul(b, bin_numbers(b, bins, i, bin->type), bin));
        loop[START + i] = rn_add(b, start, rn_times(b, loop[STEP + i], 0.5));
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
        rn_value *first = rn_round_away(b, rn_times(b, region_column(b, in[1], 2 - i), scale));
        rn_value *last = rn_round_away(b, rn_times(b, region_column(b, in[1], 4 - i), scale));
        rn_value *size = rn_clamp(b, rn_plus(b, rn_sub(b, last, first), 1), 1, INFINITY);
        rn_value *bin = rn_with_scalar(b, RN_EXPR_DIV, size, (double)bins[i]);
        rn_value *number = bin_numbers(b, bins, i, bin->type);
        rn_value *start = rn_unary(b, RN_EXPR_FLOOR, rn_mul(b, number, bin));
        rn_value *end = rn_unary(b, RN_EXPR_CEIL, rn_mul(b, rn_plus(b, number, 1), bin));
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
