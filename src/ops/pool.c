/* pool.c: the maximum, mean or sum of each window. */
#include "ops/pool.h"

#include "ops/evaluate.h"
#include "ops/rules.h"
#include "ops/writer.h"

static const char *const kind_names[] = {"max", "mean", "sum"};

static void infer(rn_builder *b, rn_node *node)
{
    const rn_pool_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_require(b, (size_t)attrs->kind < RN_COUNT_OF(kind_names), "unknown kind of pooling");
    if (attrs->kind == RN_POOL_MEAN)
        rn_expect_float(b, "the input of a mean pool", x);
    else
        rn_expect_number(b, "a pool's input", x);

    rn_shape shape = rn_window_slide(b, &attrs->window, x);
    for (int k = 0; k < attrs->window.rank; k++) {
        int64_t before = attrs->counted_before[k], after = attrs->counted_after[k];
        rn_require(b, before >= 0 && before <= INT32_MAX && after >= 0 && after <= INT32_MAX,
                   "the padding that a pool counts is out of range");
    }
    bool integer_sum = attrs->kind == RN_POOL_SUM && rn_type_is_integer(x->type);
    rn_add_output(b, node, integer_sum ? RN_I32 : x->type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_pool_attrs *attrs = node->attrs;
    rn_text_printf(text, "%s ", kind_names[attrs->kind]);
    rn_window_describe(&attrs->window, text);
    if (attrs->kind == RN_POOL_MEAN) {
        rn_text_add(text, " counted=");
        rn_text_add_ints(text, attrs->counted_before, attrs->window.rank);
        rn_text_add_ints(text, attrs->counted_after, attrs->window.rank);
    }
}

static size_t scratch_bytes(const rn_node *node)
{
    return rn_wide_bytes(2 * rn_dim(node->in[0], -1));
}

/* Combines the window of the output pixel at `index` in `totals`, which has room for two pixels. */
static void combine_window(const rn_node *node, const void *data, const int64_t *index,
                           rn_wide *totals)
{
    const rn_pool_attrs *attrs = node->attrs;
    const rn_value *x = node->in[0];
    rn_expr_op op = attrs->kind == RN_POOL_MAX ? RN_EXPR_MAX : RN_EXPR_ADD;
    rn_type wide = rn_wide_type(x->type);
    int64_t channels = rn_dim(x, -1), first[RN_MAX_SPATIAL], tap[RN_MAX_RANK] = {0};
    rn_fill_identity(op, x->type, totals, channels);

    rn_shape inside = {attrs->window.rank};
    for (int k = 0; k < inside.rank; k++)
        inside.dims[k] = rn_window_taps_within(&attrs->window.axes[k], index[k + 1], 0,
                                               rn_dim(x, k + 1), &first[k]);
    if (rn_shape_count(&inside) == 0)
        return;
    do {
        int64_t pixel = index[0];
        for (int k = 0; k < inside.rank; k++) {
            const rn_window_axis *axis = &attrs->window.axes[k];
            pixel = pixel * rn_dim(x, k + 1) + index[k + 1] * axis->stride - axis->before +
                    (first[k] + tap[k]) * axis->dilation;
        }
        rn_convert(wide, totals + channels, x->type, rn_element(x->type, data, pixel * channels),
                   channels);
        rn_combine(op, wide, totals, totals + channels, channels);
    } while (rn_next_index(&inside, tap));
}

static int64_t divisor_at(const rn_node *node, const int64_t *index)
{
    const rn_pool_attrs *attrs = node->attrs;
    int64_t divisor = 1, first;
    for (int k = 0; k < attrs->window.rank; k++)
        divisor *=
            rn_window_taps_within(&attrs->window.axes[k], index[k + 1], -attrs->counted_before[k],
                                  rn_dim(node->in[0], k + 1) + attrs->counted_after[k], &first);
    return divisor;
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_pool_attrs *attrs = node->attrs;
    rn_shape pixels = node->out[0]->shape;
    int64_t channels = pixels.dims[--pixels.rank], index[RN_MAX_RANK] = {0};
    rn_wide *totals = call->scratch;
    rn_writer writer;
    rn_writer_start(&writer, node, call);
    do {
        combine_window(node, call->in[0], index, totals);
        int64_t divisor = attrs->kind == RN_POOL_MEAN ? divisor_at(node, index) : 0;
        for (int64_t c = 0; divisor > 0 && c < channels; c++)
            totals[c].real /= (double)divisor;
        rn_writer_put(&writer, rn_wide_type(node->in[0]->type), totals, channels);
    } while (rn_next_index(&pixels, index));
    return RN_OK;
}

static double flops(const rn_node *node)
{
    const rn_pool_attrs *attrs = node->attrs;
    return (double)rn_count(node->out[0]) * (double)rn_window_taps(&attrs->window);
}

const rn_op rn_op_pool = {
    .name = "pool",
    .attrs_size = sizeof(rn_pool_attrs),
    .takes_epilogue = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

rn_value *rn_pooling(rn_builder *b, rn_value *x, const rn_pool_attrs *attrs)
{
    return rn_emit(b, &rn_op_pool, attrs, &x, 1)->out[0];
}
