/* resize.c: resampling by tables of positions and weights. */
#include "ops/resize.h"

#include <string.h>

#include "ops/copy.h"
#include "ops/products.h"
#include "ops/rules.h"
#include "ops/writer.h"

static int positions_input(int table)
{
    return 1 + 2 * table;
}

static int weights_input(int table)
{
    return 2 + 2 * table;
}

/* Returns the number of outputs. */
static int64_t check_table(rn_builder *b, const rn_node *node, int table, int64_t extent)
{
    const rn_value *positions = node->in[positions_input(table)];
    const rn_value *weights = node->in[weights_input(table)];
    rn_require(b, positions && positions->constant, "resize needs constant positions");
    rn_expect_type(b, "resize's positions", positions, RN_I32);
    rn_expect_rank(b, "resize's positions", positions, 2);
    rn_require(b, !weights == !node->in[weights_input(0)], "resize lacks weights for one axis");
    if (weights) {
        rn_require(b, weights->constant, "resize needs constant weights");
        rn_expect_type(b, "resize's weights", weights, RN_F32);
        rn_expect_shape(b, "resize's weights", weights, positions->shape);
    }
    int64_t outputs = rn_dim(positions, 0), taps = rn_dim(positions, 1);
    rn_require(b, weights ? taps >= 1 : taps == 1, "resize has the wrong number of taps");
    rn_require(b, extent > 0 || outputs == 0, "cannot resize an empty axis");
    return outputs;
}

static void infer(rn_builder *b, rn_node *node)
{
    const rn_resize_attrs *attrs = node->attrs;
    rn_require(b, attrs->count == 1 || (attrs->count == 2 && attrs->axes[0] < attrs->axes[1]),
               "resize takes one axis, or two in order");
    rn_expect_inputs(b, node, 1, positions_input(attrs->count));
    const rn_value *x = node->in[0];
    if (node->in[weights_input(0)])
        rn_expect_float(b, "the input of an interpolation", x);
    rn_shape shape = x->shape;
    for (int i = 0; i < attrs->count; i++) {
        rn_expect_axis(b, "resize", attrs->axes[i], shape.rank);
        shape.dims[attrs->axes[i]] = check_table(b, node, i, rn_dim(x, attrs->axes[i]));
    }
    rn_add_output(b, node, x->type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_resize_attrs *attrs = node->attrs;
    rn_text_add(text, "axes=");
    rn_text_add_ints(text, (int64_t[]){attrs->axes[0], attrs->axes[1]}, attrs->count);
}

/* The elements after the last resampled axis, which move together. */
static int64_t run_length(const rn_node *node)
{
    const rn_resize_attrs *attrs = node->attrs;
    return rn_lanes_along(node->in[0], attrs->axes[attrs->count - 1]).inner;
}

static size_t scratch_bytes(const rn_node *node)
{
    return rn_wide_bytes(run_length(node));
}

static int64_t taps_of(const rn_node *node, int table)
{
    const rn_resize_attrs *attrs = node->attrs;
    return table < attrs->count ? rn_dim(node->in[positions_input(table)], 1) : 1;
}

/* The run of the input that one tap of each table picks for the output run at `index`. */
static int64_t source_run(const rn_node *node, const rn_call *call, const int64_t *index,
                          const int64_t *tap, double *weight)
{
    const rn_resize_attrs *attrs = node->attrs;
    int64_t run = 0;
    *weight = 1;
    for (int k = 0, table = 0; table < attrs->count; k++) {
        int64_t extent = rn_dim(node->in[0], k), position = index[k];
        if (k == attrs->axes[table]) {
            int64_t entry = index[k] * taps_of(node, table) + tap[table];
            const int32_t *positions = call->in[positions_input(table)];
            const rn_value *weights = node->in[weights_input(table)];
            position = rn_clamp_i64(positions[entry], 0, extent - 1);
            if (weights)
                *weight *= rn_load_float(weights->type, call->in[weights_input(table)], entry);
            table++;
        }
        run = run * extent + position;
    }
    return run;
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_resize_attrs *attrs = node->attrs;
    rn_factor x = {node->in[0]->type, call->in[0]};
    rn_shape runs = node->out[0]->shape, taps = RN_SHAPE(taps_of(node, 0), taps_of(node, 1));
    runs.rank = attrs->axes[attrs->count - 1] + 1;
    int64_t length = run_length(node), index[RN_MAX_RANK] = {0}, tap[RN_MAX_RANK] = {0};
    rn_wide *sums = call->scratch, weight;
    rn_writer writer;
    rn_writer_start(&writer, node, call);
    do {
        if (node->in[weights_input(0)]) {
            memset(sums, 0, rn_wide_bytes(length));
            do {
                int64_t run = source_run(node, call, index, tap, &weight.real);
                rn_add_scaled(sums, weight, &x, run * length, length);
            } while (rn_next_index(&taps, tap));
            rn_writer_put(&writer, RN_F64, sums, length);
        } else {
            int64_t run = source_run(node, call, index, tap, &weight.real);
            rn_writer_put(&writer, x.type, rn_element(x.type, x.data, run * length), length);
        }
    } while (rn_next_index(&runs, index));
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return 2.0 * (double)rn_count(node->out[0]) * (double)taps_of(node, 0) *
           (double)taps_of(node, 1);
}

const rn_op rn_op_resize = {
    .name = "resize",
    .attrs_size = sizeof(rn_resize_attrs),
    .takes_epilogue = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

static rn_value *table_positions(rn_builder *b, const rn_resize_table *table, int64_t extent)
{
    rn_shape shape = rn_check_shape(b, (int64_t[]){table->outputs, table->taps}, 2);
    int64_t count = rn_shape_count(&shape);
    int32_t *positions = RN_NEW(b, int32_t, count);
    for (int64_t i = 0; i < count; i++)
        positions[i] = (int32_t)rn_clamp_i64(table->positions[i], 0, extent - 1);
    return rn_from_shape(rn_constant(b, RN_I32, shape, positions));
}

static rn_value *table_weights(rn_builder *b, const rn_resize_table *table)
{
    rn_shape shape = RN_SHAPE(table->outputs, table->taps);
    return rn_from_shape(table->weights ? rn_constant(b, RN_F32, shape, table->weights)
                                        : rn_fill(b, RN_F32, shape, 1));
}

static rn_value *emit(rn_builder *b, rn_value *x, const rn_resize_table *const *tables, int count)
{
    rn_resize_attrs attrs = {count};
    rn_value *in[5] = {x};
    bool weighted = tables[0]->weights || tables[count - 1]->weights;
    for (int i = 0; i < count; i++) {
        attrs.axes[i] = tables[i]->axis;
        in[positions_input(i)] = table_positions(b, tables[i], rn_dim(x, tables[i]->axis));
        in[weights_input(i)] = weighted ? table_weights(b, tables[i]) : NULL;
    }
    return rn_emit(b, &rn_op_resize, &attrs, in, positions_input(count))->out[0];
}

rn_value *rn_resize(rn_builder *b, rn_value *x, const rn_resize_table *tables, int count)
{
    rn_axes axes = 0;
    for (int i = 0; i < count; i++) {
        rn_expect_axis(b, "resize", tables[i].axis, x->shape.rank);
        rn_require(b, !rn_axes_has(axes, tables[i].axis), "resize names axis %d twice",
                   tables[i].axis);
        axes |= rn_axis(tables[i].axis);
    }
    const rn_resize_table *sorted[RN_MAX_RANK] = {0};
    for (int i = 0; i < count; i++)
        sorted[__builtin_popcount(axes & rn_axes_range(0, tables[i].axis))] = &tables[i];
    for (int i = 0; i < count; i += 2)
        x = emit(b, x, sorted + i, count - i > 1 ? 2 : 1);
    return x;
}
