/* products.c: rules by which conv, deconv, matmul and pool absorb their neighbours.
 *
 * New weights are only described here, as more nodes on constants. Their recipes must not depend on
 * the shapes of the inputs, since a recipe is a key in the weight cache. */
#include "passes/products.h"

#include <math.h>

#include "ops/blocks.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/reshape.h"
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/rewrite.h"

/* Permuting more weights than this at start-up takes longer than a small transpose ever saves. */
#define MAX_PERMUTED_WEIGHTS ((int64_t)1 << 22)

const rn_node *rn_product_of(const rn_value *value)
{
    const rn_node *node = value->producer;
    bool is_product =
        node && (node->op == &rn_op_conv || node->op == &rn_op_deconv || node->op == &rn_op_matmul);
    return is_product && node->expr.count == 0 ? node : NULL;
}

int rn_channel_axis_from_end(const rn_node *product)
{
    if (product->op != &rn_op_matmul)
        return product->in[RN_PRODUCT_WEIGHTS]->shape.rank;
    return ((const rn_matmul_attrs *)product->attrs)->transpose_b ? 2 : 1;
}

/* ---- Padding ---- */

static bool padding_fits(const rn_window_axis *axis)
{
    return axis->before <= INT32_MAX && axis->after <= INT32_MAX;
}

/* If `x` is padded with `fill` along its spatial axes only: adds that to the window's padding, and
 * returns the pad node. Otherwise NULL. */
static const rn_node *widen_window(rn_builder *b, const rn_value *x, double fill, rn_window *window)
{
    const rn_node *pad = rn_made_by(x, &rn_op_pad);
    const rn_pad_attrs *attrs = pad ? pad->attrs : NULL;
    if (!attrs || attrs->mode != RN_PAD_CONSTANT || rn_count(pad->in[0]) == 0)
        return NULL;
    if (rn_dim(x, 0) != rn_dim(pad->in[0], 0) || rn_dim(x, -1) != rn_dim(pad->in[0], -1) ||
        !rn_is_number(b, pad->in[1], fill))
        return NULL;

    for (int k = 0; k < window->rank; k++) {
        rn_window_axis *axis = &window->axes[k];
        axis->before += attrs->before[k + 1];
        axis->after += attrs->after[k + 1];
        if (!padding_fits(axis))
            return NULL;
    }
    return pad;
}

/* conv(pad(x, 0)) = conv(x) with more padding. */
static rn_value *pad_into_conv(rn_builder *b, const rn_node *conv)
{
    rn_conv_attrs attrs = *(const rn_conv_attrs *)conv->attrs;
    const rn_node *pad = widen_window(b, conv->in[0], attrs.x_zero, &attrs.window);
    if (!pad)
        return NULL;
    return rn_conv(b, pad->in[0], conv->in[RN_PRODUCT_WEIGHTS], conv->in[RN_PRODUCT_BIAS], &attrs);
}

/* pool(pad(x, 0)) = pool(x) with more padding, which a mean counts. Zeros could win a maximum. */
static rn_value *pad_into_pool(rn_builder *b, const rn_node *pool)
{
    rn_pool_attrs attrs = *(const rn_pool_attrs *)pool->attrs;
    const rn_node *pad =
        attrs.kind == RN_POOL_MAX ? NULL : widen_window(b, pool->in[0], 0, &attrs.window);
    if (!pad)
        return NULL;

    const rn_pad_attrs *amounts = pad->attrs;
    for (int k = 0; k < attrs.window.rank; k++) {
        attrs.counted_before[k] += amounts->before[k + 1];
        attrs.counted_after[k] += amounts->after[k + 1];
    }
    return rn_pooling(b, pad->in[0], &attrs);
}

/* Lessens an axis's padding so that only `count` outputs from `start` on remain; false if that
 * would take some of the input too. */
static bool crop_window(rn_window_axis *axis, int64_t extent, int64_t start, int64_t count)
{
    axis->before -= start * axis->stride;
    int64_t reach = (count - 1) * axis->stride + rn_window_span(axis);
    axis->after = rn_clamp_i64(reach - extent - axis->before, 0, axis->after);
    return axis->before >= 0 && rn_window_outputs(axis, extent) == count;
}

/* slice(conv(x)) = conv(x) with less padding, and slice(deconv(x)) = deconv(x) with more. Models
 * often make a conv causal by padding both ends and cutting one off. */
static rn_value *slice_into_conv(rn_builder *b, const rn_node *copy)
{
    const rn_value *y = copy->in[0];
    const rn_node *conv = rn_product_of(y);
    if (!conv || conv->op == &rn_op_matmul || !rn_used_once(y))
        return NULL;

    const rn_copy_attrs *slice = copy->attrs;
    rn_conv_attrs attrs = *(const rn_conv_attrs *)conv->attrs;
    for (int k = 0; k < y->shape.rank; k++) {
        int64_t start = slice->start[k], count = slice->shape.dims[k];
        if (slice->axis[k] != k || slice->step[k] != 1)
            return NULL;
        if (count == rn_dim(y, k))
            continue;
        if (k == 0 || k == y->shape.rank - 1)
            return NULL;
        rn_window_axis *axis = &attrs.window.axes[k - 1];
        if (conv->op == &rn_op_deconv) {
            axis->before += start;
            axis->after += rn_dim(y, k) - start - count;
        } else if (!crop_window(axis, rn_dim(conv->in[0], k), start, count)) {
            return NULL;
        }
        if (!padding_fits(axis))
            return NULL;
    }
    return rn_remake(b, conv, &attrs, conv->in);
}

/* ---- Transposes ---- */

/* `x` with its last two axes swapped, if that undoes the transpose that makes it. Else NULL. */
static rn_value *untransposed(rn_builder *b, rn_value *x)
{
    if (!rn_is_transpose(x->producer) || rn_count(x) == 0)
        return NULL;

    rn_value *source = x->producer->in[0];
    rn_order order = rn_copy_order(x->producer);
    int last = order.rank - 1, second_last_axis = order.axis[last - 1];
    order.axis[last - 1] = order.axis[last];
    order.axis[last] = second_last_axis;
    return rn_order_moves(&order, &source->shape) ? NULL : rn_reorder(b, source, &order);
}

/* matmul(transpose(x), y) = matmul(x, y) with a flag, and the same for y. */
static rn_value *transpose_into_matmul(rn_builder *b, const rn_node *matmul)
{
    rn_value *left = untransposed(b, matmul->in[0]);
    rn_value *right = untransposed(b, matmul->in[1]);
    if (!left && !right)
        return NULL;

    rn_matmul_attrs attrs = *(const rn_matmul_attrs *)matmul->attrs;
    attrs.transpose_a ^= left != NULL;
    attrs.transpose_b ^= right != NULL;
    return rn_matmul(b, left ? left : matmul->in[0], right ? right : matmul->in[1],
                     matmul->in[RN_PRODUCT_BIAS], &attrs);
}

/* matmul(x, cast(w)) = matmul(x, w) and gather(cast(w)) = cast(gather(w)), for block-quantised
 * weights, maybe transposed, that a model rounds to 16 bits. Back ends then find them. */
static rn_value *uncast_blocks(rn_builder *b, const rn_node *node)
{
    int side = node->op == &rn_op_matmul;
    rn_value *weights = node->in[side];
    const rn_node *outer = rn_is_transpose(weights->producer) ? weights->producer : NULL;
    const rn_node *cast = rn_computed_by(outer ? outer->in[0] : weights, RN_EXPR_CAST);
    if (!cast || (weights->type != RN_F16 && weights->type != RN_BF16))
        return NULL;
    rn_value *wide = cast->in[0];
    if (!rn_made_by(rn_is_transpose(wide->producer) ? wide->producer->in[0] : wide, &rn_op_blocks))
        return NULL;
    rn_value **in = rn_copy_inputs(b, node);
    in[side] = outer ? rn_copy(b, wide, outer->attrs) : wide;
    return rn_cast(b, rn_remake(b, node, node->attrs, in), node->out[0]->type);
}

/* reshape(matmul(x, w)) = matmul(reshape(x), w), where the reshape splits the rows into a batch.
 * The batch's axes can then change their order. */
static rn_value *unflatten_rows(rn_builder *b, const rn_node *reshape)
{
    const rn_value *y = reshape->in[0], *out = reshape->out[0];
    const rn_node *matmul = rn_plain(y, &rn_op_matmul);
    if (!matmul || !rn_used_once(y) || !rn_works_by_rows(matmul) || out->type != y->type ||
        out->shape.rank <= y->shape.rank || rn_dim(out, -1) != rn_dim(y, -1))
        return NULL;
    rn_shape shape = out->shape;
    shape.dims[shape.rank - 1] = rn_dim(matmul->in[0], -1);
    return rn_matmul(b, rn_reshape(b, matmul->in[0], shape), matmul->in[RN_PRODUCT_WEIGHTS],
                     matmul->in[RN_PRODUCT_BIAS], matmul->attrs);
}

/* The first of the last axes of a transpose that hold `count` elements together, if it leaves all
 * axes before those in place; else -1. */
static int first_flattened_axis(const rn_node *transpose, int64_t count)
{
    const rn_copy_attrs *attrs = transpose->attrs;
    for (int k = 0; k < attrs->shape.rank; k++) {
        if (rn_shape_product(&attrs->shape, k, attrs->shape.rank) == count &&
            (attrs->axis[k] != k || attrs->shape.dims[k] != 1))
            return k;
        if (attrs->axis[k] != k)
            break;
    }
    return -1;
}

/* matmul(flatten(transpose(x)), w) = matmul(flatten(x), w with its rows permuted) */
static rn_value *transpose_into_weights(rn_builder *b, const rn_node *matmul)
{
    const rn_matmul_attrs *attrs = matmul->attrs;
    rn_value *flat = matmul->in[0], *weights = matmul->in[RN_PRODUCT_WEIGHTS];
    rn_value *transposed = rn_unshaped(flat);
    if (attrs->transpose_a || !rn_is_transpose(transposed->producer) || !rn_used_once(flat) ||
        !rn_used_once(transposed) || rn_count(flat) == 0 || transposed->shape.rank == RN_MAX_RANK)
        return NULL;
    if (!weights->constant || weights->shape.rank != 2 || !rn_used_once(weights) ||
        rn_count(weights) > MAX_PERMUTED_WEIGHTS || rn_made_by(weights, &rn_op_blocks))
        return NULL;
    int first = first_flattened_axis(transposed->producer, rn_dim(flat, -1));
    if (first < 0)
        return NULL;

    rn_order forth = rn_copy_order(transposed->producer), back = rn_order_inverse(&forth);
    int flattened = back.rank - first, offset = attrs->transpose_b;
    int channel_axis = attrs->transpose_b ? 0 : flattened;
    rn_shape split = {.rank = flattened + 1};
    rn_order order = {.rank = flattened + 1};
    split.dims[channel_axis] = rn_dim(matmul->out[0], -1);
    order.axis[channel_axis] = channel_axis;
    for (int k = 0; k < flattened; k++) {
        split.dims[offset + k] = rn_dim(transposed, first + k);
        order.axis[offset + k] = offset + back.axis[first + k] - first;
    }
    rn_value *permuted = rn_reorder(b, rn_reshape(b, weights, split), &order);
    return rn_matmul(b, rn_reshape(b, transposed->producer->in[0], flat->shape),
                     rn_reshape(b, permuted, weights->shape), matmul->in[RN_PRODUCT_BIAS], attrs);
}

/* ---- Arithmetic on each channel ---- */

static bool is_weight(const rn_value *value)
{
    return value->constant && !value->from_shape;
}

static rn_value *as_vector(rn_builder *b, rn_value *x)
{
    return rn_reshape(b, rn_unshaped(x), RN_SHAPE(rn_count(x)));
}

/* Sums of coefficients are kept in the compute type, so that they lose nothing. */
static rn_value *widened(rn_builder *b, rn_value *x)
{
    return rn_cast(b, x, rn_compute_type(x->type));
}

rn_value *rn_add_to_bias(rn_builder *b, const rn_node *product, rn_value *vector)
{
    rn_value *bias = product->in[RN_PRODUCT_BIAS];
    vector = as_vector(b, vector);
    if (bias)
        vector = rn_add(b, widened(b, bias), widened(b, vector));
    else if (rn_count(vector) == 1)
        vector = rn_broadcast(b, vector, RN_SHAPE(rn_dim(product->out[0], -1)));
    return rn_remake(b, product, product->attrs,
                     (rn_value *[]){product->in[0], product->in[RN_PRODUCT_WEIGHTS], vector});
}

/* weights * factor. Batch norm scales twice, and the weights should be gone over once. */
static rn_value *scale_weights(rn_builder *b, rn_value *weights, rn_value *factor)
{
    const rn_node *earlier = rn_computed_by(weights, RN_EXPR_MUL);
    if (earlier && rn_same_form(earlier->in[0], weights) && rn_same_form(earlier->in[1], factor))
        return rn_mul(b, earlier->in[0], rn_mul(b, earlier->in[1], factor));
    return rn_mul(b, weights, factor);
}

static bool is_finite(rn_builder *b, rn_value *value)
{
    if (!rn_is_known(b, value))
        return false;
    const void *data = rn_read(b, value);
    for (int64_t i = 0; i < rn_count(value); i++)
        if (!isfinite(rn_load_float(value->type, data, i)))
            return false;
    return true;
}

/* product(x, w, bias) * c = product(x, w * c, bias * c). Narrow weights would be rounded again,
 * quantised ones unpacked and shared ones stored twice, so they are left to the epilogue, as is a
 * single factor. */
static rn_value *scale_product(rn_builder *b, const rn_node *product, rn_value *operand,
                               bool divide)
{
    rn_value *weights = product->in[RN_PRODUCT_WEIGHTS], *bias = product->in[RN_PRODUCT_BIAS];
    if (weights->type != RN_F32 || operand->type != RN_F32 || !rn_used_once(weights) ||
        rn_count(operand) == 1 || rn_made_by(weights, &rn_op_blocks))
        return NULL;
    rn_value *factor = as_vector(b, operand);
    if (divide)
        factor = rn_div(b, rn_scalar_like(b, factor, 1), factor);
    if (!is_finite(b, factor))
        return NULL;

    rn_value *by_channel = rn_along_axis(b, factor, 0, rn_channel_axis_from_end(product));
    rn_value *in[] = {product->in[0], scale_weights(b, weights, by_channel),
                      bias ? rn_mul(b, widened(b, bias), factor) : NULL};
    return rn_remake(b, product, product->attrs, in);
}

/* The product that makes `x`, if it could do the work of a map of x and `operand`. */
static const rn_node *absorbing_product(const rn_node *map, rn_value *x, const rn_value *operand)
{
    const rn_node *product = rn_product_of(x);
    if (!product || !rn_used_once(x) || !rn_same_form(x, map->out[0]) || !is_weight(operand) ||
        !rn_varies_only_along(operand, 1))
        return NULL;
    const rn_value *bias = product->in[RN_PRODUCT_BIAS];
    return is_weight(product->in[RN_PRODUCT_WEIGHTS]) && (!bias || is_weight(bias)) ? product
                                                                                    : NULL;
}

/* product(x) + c, - c, * c and / c = product(x) with other weights, for a c by channel. */
static rn_value *arithmetic_into_product(rn_builder *b, const rn_node *map)
{
    if (map->in_count != 2 || map->in[0]->constant == map->in[1]->constant)
        return NULL;
    int side = map->in[0]->constant;
    rn_value *operand = map->in[1 - side];
    const rn_node *product = absorbing_product(map, map->in[side], operand);
    if (!product)
        return NULL;

    rn_expr_op op = rn_map_operation(map);
    if (op == RN_EXPR_ADD)
        return rn_add_to_bias(b, product, operand);
    if (op == RN_EXPR_SUB && side == 0)
        return rn_add_to_bias(b, product, rn_unary(b, RN_EXPR_NEG, operand));
    if (op == RN_EXPR_MUL || (op == RN_EXPR_DIV && side == 0))
        return scale_product(b, product, operand, op == RN_EXPR_DIV);
    return NULL;
}

/* If `*x` is a float times or over one constant: takes that off, and multiplies it into `*factor`,
 * which may be NULL for 1. */
static void take_factor(rn_builder *b, rn_value **x, rn_value **factor)
{
    const rn_node *mul = rn_computed_by(*x, RN_EXPR_MUL);
    const rn_node *map = mul ? mul : rn_computed_by(*x, RN_EXPR_DIV);
    if (!map || (*x)->constant || !rn_used_once(*x) || !rn_type_is_float((*x)->type))
        return;
    int side = mul && map->in[0]->constant;
    rn_value *number = map->in[1 - side];
    if (!number->constant || rn_count(number) != 1 || !rn_same_form(map->in[side], *x))
        return;

    *x = map->in[side];
    number = widened(b, rn_reshape(b, number, RN_SCALAR_SHAPE));
    if (mul)
        *factor = *factor ? rn_mul(b, *factor, number) : number;
    else
        *factor = rn_div(b, *factor ? *factor : rn_scalar_like(b, number, 1), number);
}

/* matmul(x * c, y * d) = matmul(x, y) * (c * d), which an epilogue can do. Attention scales its
 * queries and keys so. */
static rn_value *factors_after_matmul(rn_builder *b, const rn_node *matmul)
{
    if (matmul->in[RN_PRODUCT_BIAS] || matmul->in[RN_PRODUCT_WEIGHTS]->constant)
        return NULL;
    rn_value *left = matmul->in[0], *right = matmul->in[1], *factor = NULL;
    take_factor(b, &left, &factor);
    take_factor(b, &right, &factor);
    return factor ? rn_mul(b, rn_matmul(b, left, right, NULL, matmul->attrs), factor) : NULL;
}

const rn_rule rn_product_rules[] = {
    {&rn_op_copy, slice_into_conv},
    {&rn_op_reshape, unflatten_rows},
    {&rn_op_matmul, factors_after_matmul},
    {&rn_op_conv, pad_into_conv},
    {&rn_op_pool, pad_into_pool},
    {&rn_op_matmul, uncast_blocks},
    {&rn_op_gather, uncast_blocks},
    {&rn_op_matmul, transpose_into_matmul},
    {&rn_op_matmul, transpose_into_weights},
    {&rn_op_map, arithmetic_into_product},
    {0},
};
