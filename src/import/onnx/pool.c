/* pool.c: pooling, and the operators that undo a window: MaxUnpool and Col2Im. */
#include "import/onnx/operators.h"

#include "import/onnx/conv.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* ---- Pooling ---- */

/* Extends the end for a last, partial window, unless that would start in the padding. */
static void round_outputs_up(rn_window_axis *axis, int64_t extent)
{
    int64_t reach = extent + axis->before, span = rn_window_span(axis);
    int64_t room = reach + axis->after - span + axis->stride - 1;
    if (room < 0)
        return;
    int64_t last_start = room - room % axis->stride;
    if (last_start >= reach)
        last_start -= axis->stride;
    axis->after = rn_max_i64(last_start + span - reach, 0);
}

static rn_pool_attrs pool_attrs(rn_builder *b, const rn_source_node *node, const rn_value *x,
                                rn_pool_kind kind)
{
    rn_attr_required(b, node, "kernel_shape", RN_ATTR_INTS);
    rn_pool_attrs attrs = {kind, rn_onnx_window(b, node, &x->shape, NULL)};
    bool round_up = rn_attr_int(b, node, "ceil_mode", 0);
    bool count_padding = rn_attr_int(b, node, "count_include_pad", 0);
    for (int i = 0; i < attrs.window.rank; i++) {
        rn_window_axis *axis = &attrs.window.axes[i];
        int64_t declared_after = axis->after;
        if (round_up)
            round_outputs_up(axis, rn_dim(x, 2 + i));
        if (count_padding) {
            attrs.counted_before[i] = axis->before;
            attrs.counted_after[i] = declared_after;
        }
    }
    return attrs;
}

static rn_value *pool(rn_builder *b, rn_value *x, const rn_pool_attrs *attrs)
{
    return rn_onnx_channels_first(b, rn_pooling(b, rn_onnx_channels_last(b, x), attrs));
}

static void lower_average_pool(rn_builder *b, const rn_source_node *node, rn_value **in,
                               rn_value **out)
{
    rn_pool_attrs attrs = pool_attrs(b, node, in[0], RN_POOL_MEAN);
    out[0] = pool(b, in[0], &attrs);
}

static rn_axes spatial_axes(rn_builder *b, const rn_value *x)
{
    rn_onnx_check_rank(b, x, "the input", 2, RN_MAX_RANK);
    return rn_axes_range(2, x->shape.rank);
}

static void lower_global_pool(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    out[0] = rn_reduce(b, in[0], (rn_reduce_kind)rn_onnx_variant(node), spatial_axes(b, in[0]));
}

enum { WINDOWED, GLOBAL };

static void lower_lp_pool(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    double p = (double)rn_attr_int(b, node, "p", 2);
    rn_value *x = rn_unary(b, RN_EXPR_ABS, rn_onnx_widen(b, in[0]));
    x = rn_with_scalar(b, RN_EXPR_POW, x, p);
    if (rn_onnx_variant(node) == GLOBAL) {
        x = rn_reduce(b, x, RN_REDUCE_SUM, spatial_axes(b, x));
    } else {
        rn_pool_attrs attrs = pool_attrs(b, node, x, RN_POOL_SUM);
        x = pool(b, x, &attrs);
    }
    out[0] = rn_cast(b, rn_with_scalar(b, RN_EXPR_POW, x, 1 / p), in[0]->type);
}

/* ---- Windows by position ---- */

#define IN_PADDING (-1)

/* Where each tap of each window lies in one channel of an image. */
typedef struct {
    int64_t windows, taps;
    int32_t *positions; /* [windows, taps]; row-major, or IN_PADDING */
} tap_table;

static int32_t tap_position(const rn_window *window, const int64_t *extents, const int64_t *output,
                            const int64_t *tap)
{
    int64_t position = 0;
    for (int i = 0; i < window->rank; i++) {
        const rn_window_axis *axis = &window->axes[i];
        int64_t at = output[i] * axis->stride + tap[i] * axis->dilation - axis->before;
        if (at < 0 || at >= extents[i])
            return IN_PADDING;
        position = position * extents[i] + at;
    }
    return (int32_t)position;
}

static tap_table list_taps(rn_builder *b, const rn_window *window, const rn_shape *image)
{
    if (rn_shape_product(image, 2, image->rank) >= INT32_MAX)
        rn_refuse(b, "the image %s is too large", rn_shape_text(image).text);
    rn_shape outputs = {window->rank}, taps = {window->rank};
    for (int i = 0; i < window->rank; i++) {
        outputs.dims[i] = rn_window_outputs(&window->axes[i], image->dims[2 + i]);
        taps.dims[i] = window->axes[i].size;
    }
    outputs = rn_check_shape(b, outputs.dims, outputs.rank);
    taps = rn_check_shape(b, taps.dims, taps.rank);
    tap_table table = {rn_shape_count(&outputs), rn_shape_count(&taps)};
    int64_t count = rn_check_product(b, table.windows, table.taps);
    table.positions = RN_NEW(b, int32_t, count);

    int64_t output[RN_MAX_RANK] = {0}, tap[RN_MAX_RANK] = {0};
    for (int64_t i = 0; i < count; i++) {
        table.positions[i] = tap_position(window, &image->dims[2], output, tap);
        if (!rn_next_index(&taps, tap))
            rn_next_index(&outputs, output);
    }
    return table;
}

static rn_value *table_constant(rn_builder *b, const tap_table *table)
{
    return rn_from_shape(
        rn_constant(b, RN_I32, RN_SHAPE(table->windows, table->taps), table->positions));
}

/* Has taps in the padding repeat their window's first real one, so that they change no arg-max. */
static void avoid_padding(tap_table *table)
{
    for (int64_t window = 0; window < table->windows; window++) {
        int32_t *row = &table->positions[window * table->taps], first = 0;
        for (int64_t tap = table->taps - 1; tap >= 0; tap--)
            first = row[tap] == IN_PADDING ? first : row[tap];
        for (int64_t tap = 0; tap < table->taps; tap++)
            row[tap] = row[tap] == IN_PADDING ? first : row[tap];
    }
}

/* For each row-major position in one channel of `image`, the column-major one. */
static rn_value *column_major_positions(rn_builder *b, const rn_shape *image)
{
    rn_shape reversed = {image->rank - 2};
    int permutation[RN_MAX_RANK];
    for (int i = 0; i < reversed.rank; i++) {
        reversed.dims[i] = image->dims[image->rank - 1 - i];
        permutation[i] = reversed.rank - 1 - i;
    }
    rn_value *positions = rn_reshape(b, rn_iota(b, RN_I32, rn_shape_count(&reversed)), reversed);
    return rn_reshape(b, rn_transpose(b, positions, permutation), RN_SHAPE(rn_count(positions)));
}

/* The flat positions in x of the windows' maxima, as [N * C, windows, 1]. */
static rn_value *max_positions(rn_builder *b, rn_value *x, const rn_window *window,
                               bool column_major)
{
    tap_table table = list_taps(b, window, &x->shape);
    avoid_padding(&table);
    rn_value *taps = table_constant(b, &table);
    int64_t plane = rn_shape_product(&x->shape, 2, x->shape.rank);
    rn_value *planes = rn_reshape(b, x, RN_SHAPE(rn_dim(x, 0) * rn_dim(x, 1), plane));
    rn_value *patches = rn_gather(b, planes, taps, 1, 0);
    rn_value *best = rn_arg_reduce(b, patches, RN_REDUCE_ARG_MAX, 2, false);
    rn_value *found = rn_gather_elements(b, rn_broadcast(b, taps, patches->shape), best, 2);
    if (column_major)
        found = rn_gather(b, column_major_positions(b, &x->shape), found, 0, 0);
    rn_value *starts =
        rn_with_scalar(b, RN_EXPR_MUL, rn_axis_index(b, RN_I64, &found->shape, 0), (double)plane);
    return rn_add(b, rn_cast(b, found, RN_I64), starts);
}

static void lower_max_pool(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_pool_attrs attrs = pool_attrs(b, node, in[0], RN_POOL_MAX);
    out[0] = pool(b, in[0], &attrs);
    if (rn_onnx_wants(node, 1)) {
        bool column_major = rn_attr_int(b, node, "storage_order", 0);
        out[1] = rn_reshape(b, max_positions(b, in[0], &attrs.window, column_major), out[0]->shape);
    }
}

static void lower_max_unpool(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    rn_window window = rn_onnx_window(b, node, &in[0]->shape, NULL);
    rn_shape shape = in[0]->shape;
    for (int i = 0; i < window.rank; i++) {
        const rn_window_axis *axis = &window.axes[i];
        shape.dims[2 + i] =
            rn_check_sum(b, rn_check_product(b, shape.dims[2 + i] - 1, axis->stride),
                         axis->size - axis->before - axis->after);
    }
    if (in[2])
        rn_onnx_check_shape(b, in[2], "'output_shape'", RN_SHAPE(shape.rank));
    shape = rn_check_shape(b, in[2] ? rn_read_ints(b, in[2]) : shape.dims, shape.rank);
    int64_t count = rn_count(in[0]);
    rn_value *zeros = rn_fill(b, in[0]->type, RN_SHAPE(rn_shape_count(&shape), 1), 0);
    rn_value *flat = rn_scatter(b, zeros, rn_reshape(b, in[1], RN_SHAPE(count)),
                                rn_reshape(b, in[0], RN_SHAPE(count, 1)), RN_SCATTER_REPLACE);
    out[0] = rn_reshape(b, flat, shape);
}

/* The same sums as a deconv that sends entry t to tap t. That is more work, but can stream. */
static rn_value *overlap_and_add(rn_builder *b, rn_value *columns, const rn_window *window,
                                 const rn_shape *image)
{
    int64_t taps = rn_window_taps(window);
    rn_conv_attrs attrs = {*window, 1};
    rn_shape patches = RN_SHAPE(image->dims[0] * image->dims[1], taps), kernel = RN_SHAPE(1);
    for (int i = 0; i < window->rank; i++) {
        rn_window_axis *axis = &attrs.window.axes[i];
        int64_t count = rn_window_outputs(axis, image->dims[2 + i]);
        axis->after =
            (count - 1) * axis->stride + rn_window_span(axis) - axis->before - image->dims[2 + i];
        rn_push_dim(b, &patches, count);
        rn_push_dim(b, &kernel, axis->size);
    }
    rn_push_dim(b, &kernel, taps);
    rn_value *entries = rn_iota(b, RN_I32, taps);
    rn_value *identity =
        rn_cast(b, rn_equal(b, rn_along_axis(b, entries, 0, 2), entries), columns->type);
    rn_value *x = rn_move_axis(b, rn_reshape(b, columns, patches), 1, -1);
    return rn_reshape(b, rn_deconv(b, x, rn_reshape(b, identity, kernel), NULL, &attrs), *image);
}

/* Adds each column entry to its place in the image. Those in the padding go to a spare last row. */
static void lower_col2im(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_check_rank(b, in[0], "the input", 3, 3);
    rn_onnx_check_shape(b, in[2], "'block_shape'", in[1]->shape);
    rn_shape image = RN_SHAPE(rn_dim(in[0], 0), 1);
    const int64_t *extents = rn_read_ints(b, in[1]);
    for (int64_t i = 0; i < rn_count(in[1]); i++)
        rn_push_dim(b, &image, extents[i]);
    image = rn_check_shape(b, image.dims, image.rank);
    rn_window window = rn_onnx_window(b, node, &image, rn_read_ints(b, in[2]));
    int64_t taps = 1;
    for (int i = 0; i < window.rank; i++)
        taps = rn_check_product(b, taps, window.axes[i].size);
    image.dims[1] = rn_dim(in[0], 1) / taps;
    if (b->graph->is_probe) {
        out[0] = overlap_and_add(b, in[0], &window, &image);
        return;
    }
    tap_table table = list_taps(b, &window, &image);
    rn_onnx_check_shape(b, in[0], "the input",
                        RN_SHAPE(image.dims[0], image.dims[1] * table.taps, table.windows));

    int64_t planes = image.dims[0] * image.dims[1], plane = rn_shape_product(&image, 2, image.rank);
    int64_t entries = table.windows * table.taps;
    rn_value *columns = rn_reshape(b, in[0], RN_SHAPE(planes, table.taps, table.windows));
    columns = rn_reshape(b, rn_transpose(b, columns, (int[]){2, 1, 0}), RN_SHAPE(entries, planes));
    rn_value *sums = rn_scatter(b, rn_fill(b, in[0]->type, RN_SHAPE(plane + 1, planes), 0),
                                rn_reshape(b, table_constant(b, &table), RN_SHAPE(entries)),
                                columns, RN_SCATTER_ADD);
    out[0] = rn_reshape(b, rn_move_axis(b, rn_slice(b, sums, 0, 0, plane), 0, 1), image);
}

const rn_onnx_op rn_onnx_pool_ops[] = {
    {"AveragePool", 1, {1, 1}, lower_average_pool},
    {"Col2Im", 18, {3, 3}, lower_col2im},
    {"GlobalAveragePool", 1, {1, 1}, lower_global_pool, RN_REDUCE_MEAN},
    {"GlobalLpPool", 2, {1, 1}, lower_lp_pool, GLOBAL},
    {"GlobalMaxPool", 1, {1, 1}, lower_global_pool, RN_REDUCE_MAX},
    {"LpPool", 2, {1, 1}, lower_lp_pool, WINDOWED},
    {"MaxPool", 1, {1, 1}, lower_max_pool},
    {"MaxUnpool", 9, {2, 3}, lower_max_unpool},
    {0},
};
