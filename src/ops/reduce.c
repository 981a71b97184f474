/* reduce.c: sums, products, extremes and their positions along a set of axes. */
#include "ops/reduce.h"

#include <math.h>

#include "ops/evaluate.h"
#include "ops/rules.h"
#include "ops/writer.h"

#define CHUNK 256

static const struct {
    const char *name;
    rn_expr_op op;
} kinds[] = {
    [RN_REDUCE_SUM] = {"sum", RN_EXPR_ADD},         [RN_REDUCE_MEAN] = {"mean", RN_EXPR_ADD},
    [RN_REDUCE_PRODUCT] = {"product", RN_EXPR_MUL}, [RN_REDUCE_MIN] = {"min", RN_EXPR_MIN},
    [RN_REDUCE_MAX] = {"max", RN_EXPR_MAX},         [RN_REDUCE_ARG_MIN] = {"arg_min", RN_EXPR_MIN},
    [RN_REDUCE_ARG_MAX] = {"arg_max", RN_EXPR_MAX},
};

static bool gives_position(rn_reduce_kind kind)
{
    return kind == RN_REDUCE_ARG_MIN || kind == RN_REDUCE_ARG_MAX;
}

static void infer(rn_builder *b, rn_node *node)
{
    const rn_reduce_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_require(b, (size_t)attrs->kind < RN_COUNT_OF(kinds), "unknown kind of reduction");
    rn_expect_axes(b, "reduce", attrs->axes, x->shape.rank);
    rn_expr_op op = kinds[attrs->kind].op;
    if (x->type != RN_BOOL || op == RN_EXPR_ADD || op == RN_EXPR_MUL)
        rn_expect_number(b, "a reduction's input", x);

    rn_shape shape = x->shape;
    int64_t length = 1;
    for (int k = 0; k < shape.rank; k++) {
        if (rn_axes_has(attrs->axes, k)) {
            length *= shape.dims[k];
            shape.dims[k] = 1;
        }
    }
    if (gives_position(attrs->kind)) {
        rn_require(b, __builtin_popcount(attrs->axes) == 1 && length > 0,
                   "%s needs one axis, which must not be empty", kinds[attrs->kind].name);
        rn_expect_short_axis(b, kinds[attrs->kind].name, length);
    }
    rn_add_output(b, node, gives_position(attrs->kind) ? RN_I32 : x->type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_reduce_attrs *attrs = node->attrs;
    rn_text_printf(text, "%s axes=0x%x%s", kinds[attrs->kind].name, (unsigned)attrs->axes,
                   attrs->last_wins ? " last_wins" : "");
}

/* The input in an order in which each result's `length` elements follow one another. */
typedef struct {
    rn_walk walk;
    rn_type type, wide;
    const void *data;
    int64_t length;
} grouped_input;

static grouped_input group(const rn_value *x, const void *data, rn_axes axes)
{
    int64_t dense[RN_MAX_RANK], strides[RN_MAX_RANK] = {0}, length = 1;
    rn_shape_strides(&x->shape, dense);
    rn_shape shape = RN_SCALAR_SHAPE;
    for (int reduced = 0; reduced <= 1; reduced++) {
        for (int k = 0; k < x->shape.rank; k++) {
            if (rn_axes_has(axes, k) == reduced) {
                strides[shape.rank] = dense[k];
                shape.dims[shape.rank++] = rn_dim(x, k);
                length *= reduced ? rn_dim(x, k) : 1;
            }
        }
    }
    return (grouped_input){rn_walk_strided(&shape, strides), x->type, rn_wide_type(x->type), data,
                           length};
}

/* Widens up to CHUNK of the elements of `result`, from `first` on, and returns their number. */
static int64_t read_chunk(const grouped_input *in, int64_t result, int64_t first, rn_wide *chunk)
{
    int64_t count = rn_min_i64(CHUNK, in->length - first);
    rn_walk_read(&in->walk, in->wide, chunk, in->type, in->data, result * in->length + first,
                 count);
    return count;
}

static rn_wide combine_group(const grouped_input *in, int64_t result, rn_reduce_kind kind)
{
    rn_expr_op op = kinds[kind].op;
    rn_wide total, chunk[CHUNK];
    rn_fill_identity(op, in->type, &total, 1);
    for (int64_t first = 0; first < in->length; first += CHUNK) {
        /* Folds the chunk in half until one element is left. */
        for (int64_t left = read_chunk(in, result, first, chunk); left > 1; left -= left / 2)
            rn_combine(op, in->wide, chunk, chunk + (left - left / 2), left / 2);
        rn_combine(op, in->wide, &total, chunk, 1);
    }
    if (kind == RN_REDUCE_MEAN) {
        rn_store_int(in->wide, chunk, 0, in->length);
        rn_combine(RN_EXPR_DIV, in->wide, &total, chunk, 1);
    }
    return total;
}

static rn_wide find_position(const grouped_input *in, int64_t result, const rn_reduce_attrs *attrs)
{
    rn_wide chunk[CHUNK], position = {.integer = 0};
    uint64_t best = 0;
    for (int64_t first = 0; first < in->length; first += CHUNK) {
        int64_t count = read_chunk(in, result, first, chunk);
        for (int64_t i = 0; i < count; i++) {
            uint64_t merit = rn_order_key(in->wide, chunk[i]);
            if (attrs->kind == RN_REDUCE_ARG_MIN && !(in->wide == RN_F64 && isnan(chunk[i].real)))
                merit = ~merit;
            if (merit > best || (merit == best && attrs->last_wins)) {
                best = merit;
                position.integer = first + i;
            }
        }
    }
    return position;
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_reduce_attrs *attrs = node->attrs;
    grouped_input in = group(node->in[0], call->in[0], attrs->axes);
    bool position = gives_position(attrs->kind);
    rn_writer writer;
    rn_writer_start(&writer, node, call);
    for (int64_t i = 0; i < writer.total; i++) {
        rn_wide result =
            position ? find_position(&in, i, attrs) : combine_group(&in, i, attrs->kind);
        rn_writer_put(&writer, position ? RN_I64 : in.wide, &result, 1);
    }
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return (double)rn_count(node->in[0]);
}

const rn_op rn_op_reduce = {
    .name = "reduce",
    .attrs_size = sizeof(rn_reduce_attrs),
    .takes_epilogue = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .flops = flops,
};

rn_value *rn_reduce(rn_builder *b, rn_value *x, rn_reduce_kind kind, rn_axes axes)
{
    if (axes == 0 && !gives_position(kind))
        return x;
    return rn_emit(b, &rn_op_reduce, &(rn_reduce_attrs){kind, axes}, &x, 1)->out[0];
}

rn_value *rn_arg_reduce(rn_builder *b, rn_value *x, rn_reduce_kind kind, int axis, bool last_wins)
{
    rn_reduce_attrs attrs = {kind, rn_axis(rn_check_axis(b, axis, x->shape.rank)), last_wins};
    return rn_emit(b, &rn_op_reduce, &attrs, &x, 1)->out[0];
}
