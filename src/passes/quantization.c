/* quantization.c: turns the work between a dequantize and a quantize into integer work.
 *
 * A dequantize moves down and a quantize up, until they meet or reach a product. A product of
 * dequantized operands is itself the dequantize of an integer product; a quantize of that is a
 * requantisation, which fusion later makes the product's epilogue. */
#include <math.h>

#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/products.h"
#include "passes/rewrite.h"
#include "passes/terms.h"

enum { DATA, SCALE, ZERO }; /* the inputs of both operators */

/* No sum of this many products of two differences of 8-bit numbers leaves half of 32 bits. */
#define MAX_SUMMED ((INT32_MAX / 2) / (255 * 255))

/* A bias counts as having the scale of a sum if it is this close: exporters multiply in float32 or
 * in float64. */
#define SCALE_TOLERANCE 1e-6

typedef struct {
    double scale, zero;
} affine;

/* Whether the node has one known, positive float32 scale and one zero point. */
static bool is_per_tensor(rn_builder *b, const rn_node *node, affine *parameters)
{
    return node->in[SCALE]->type == RN_F32 && rn_count(node->in[SCALE]) == 1 &&
           rn_count(node->in[ZERO]) == 1 && rn_is_uniform(b, node->in[SCALE], &parameters->scale) &&
           isnormal((float)parameters->scale) && parameters->scale > 0 &&
           rn_is_uniform(b, node->in[ZERO], &parameters->zero);
}

static bool same_parameters(rn_builder *b, const rn_node *x, const rn_node *y)
{
    affine first, second;
    return x->in[ZERO]->type == y->in[ZERO]->type && is_per_tensor(b, x, &first) &&
           is_per_tensor(b, y, &second) && first.scale == second.scale && first.zero == second.zero;
}

/* The dequantize that makes `value` from integers of 8 or 16 bits, or NULL. */
static const rn_node *dequantize_of(const rn_value *value)
{
    const rn_node *node = rn_made_by(value, &rn_op_dequantize);
    rn_type type = node ? node->in[DATA]->type : RN_TYPE_UNKNOWN;
    return rn_type_is_byte(type) || type == RN_I16 || type == RN_U16 ? node : NULL;
}

static rn_value *as_scalar(rn_builder *b, rn_value *x)
{
    return rn_reshape(b, x, RN_SCALAR_SHAPE);
}

/* A quantize or dequantize per tensor, applied to another value. */
static rn_value *apply_to(rn_builder *b, const rn_node *node, rn_value *x)
{
    rn_value *in[] = {x, as_scalar(b, node->in[SCALE]), as_scalar(b, node->in[ZERO])};
    return rn_remake(b, node, NULL, in);
}

/* ---- Moving past other operators ---- */

/* Whether each window of a max pool is sure to hold an element. */
static bool never_empty(const rn_window *window)
{
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis *axis = &window->axes[k];
        int64_t allowed = axis->dilation == 1 ? axis->size - 1 : 0;
        if (axis->before > allowed || axis->after > allowed)
            return false;
    }
    return true;
}

/* Whether each element of the node's result is one of its first input, or zero padding. */
static bool only_selects(rn_builder *b, const rn_node *node)
{
    if (node->op == &rn_op_pool) {
        const rn_pool_attrs *attrs = node->attrs;
        return attrs->kind == RN_POOL_MAX && never_empty(&attrs->window);
    }
    if (node->op == &rn_op_pad)
        return !node->in[1] || rn_is_number(b, node->in[1], 0);
    if (node->op == &rn_op_resize)
        return !node->in[2];
    return node->in[0]->type == node->out[0]->type;
}

/* The same node on `x`, which has its first input's shape but another type. */
static rn_value *select_from(rn_builder *b, const rn_node *node, rn_value *x, rn_value *fill)
{
    if (node->op == &rn_op_reshape)
        return rn_reshape(b, x, node->out[0]->shape);
    rn_value **in = rn_copy_inputs(b, node);
    in[0] = x;
    if (node->op == &rn_op_pad && in[1])
        in[1] = as_scalar(b, fill);
    return rn_remake(b, node, node->attrs, in);
}

/* select(dequantize(x)) = dequantize(select(x)) */
static rn_value *select_before_dequantize(rn_builder *b, const rn_node *node)
{
    const rn_node *dequantize = dequantize_of(node->in[0]);
    affine parameters;
    if (!dequantize || rn_count(node->in[0]) == 0 || !is_per_tensor(b, dequantize, &parameters) ||
        !only_selects(b, node))
        return NULL;
    return apply_to(b, dequantize,
                    select_from(b, node, dequantize->in[DATA], dequantize->in[ZERO]));
}

/* transpose(dequantize(x, s, z)) = dequantize(transpose(x), transpose(s), transpose(z)) */
static rn_value *transpose_before_dequantize(rn_builder *b, const rn_node *copy)
{
    const rn_node *dequantize = dequantize_of(copy->in[0]);
    if (!dequantize || !rn_is_transpose(copy))
        return NULL;
    rn_order order = rn_copy_order(copy);
    return rn_dequantize(b, rn_reorder(b, dequantize->in[DATA], &order),
                         rn_reorder(b, dequantize->in[SCALE], &order),
                         rn_reorder(b, dequantize->in[ZERO], &order));
}

/* The same for a reshape that the axis of the scales survives. */
static rn_value *reshape_before_dequantize(rn_builder *b, const rn_node *reshape)
{
    const rn_node *dequantize = dequantize_of(reshape->in[0]);
    if (!dequantize || !only_selects(b, reshape))
        return NULL;

    const rn_shape *from = &reshape->in[0]->shape, *to = &reshape->out[0]->shape;
    rn_shape scale_shape, zero_shape;
    if (!rn_operand_through_reshape(&dequantize->in[SCALE]->shape, from, to, &scale_shape) ||
        !rn_operand_through_reshape(&dequantize->in[ZERO]->shape, from, to, &zero_shape))
        return NULL;
    return rn_dequantize(b, rn_reshape(b, dequantize->in[DATA], *to),
                         rn_reshape(b, dequantize->in[SCALE], scale_shape),
                         rn_reshape(b, dequantize->in[ZERO], zero_shape));
}

/* concat(dequantize(x), dequantize(y)) = dequantize(concat(x, y)), with equal parameters. */
static rn_value *concat_before_dequantize(rn_builder *b, const rn_node *concat)
{
    const rn_node *first = dequantize_of(concat->in[0]);
    for (int i = 0; i < concat->in_count; i++) {
        const rn_node *dequantize = dequantize_of(concat->in[i]);
        if (!dequantize || !same_parameters(b, first, dequantize))
            return NULL;
    }
    rn_value **in = rn_copy_inputs(b, concat);
    for (int i = 0; i < concat->in_count; i++)
        in[i] = in[i]->producer->in[DATA];
    return apply_to(b, first, rn_remake(b, concat, concat->attrs, in));
}

/* quantize(dequantize(x)) = x, with equal parameters. */
static rn_value *cancel_round_trip(rn_builder *b, const rn_node *quantize)
{
    const rn_node *dequantize = dequantize_of(quantize->in[DATA]);
    return dequantize && same_parameters(b, dequantize, quantize) ? dequantize->in[DATA] : NULL;
}

/* quantize(select(x)) = select(quantize(x)), for a reshape or a transpose. */
static rn_value *quantize_before_movement(rn_builder *b, const rn_node *quantize)
{
    const rn_value *x = quantize->in[DATA];
    const rn_node *node = x->producer;
    affine parameters;
    if (!node || (node->op != &rn_op_reshape && !rn_is_transpose(node)) || !rn_used_once(x) ||
        !only_selects(b, node) || !is_per_tensor(b, quantize, &parameters))
        return NULL;
    return select_from(b, node, apply_to(b, quantize, node->in[0]), NULL);
}

/* quantize(concat(x, y)) = concat(quantize(x), quantize(y)), if that adds no step. */
static rn_value *quantize_before_concat(rn_builder *b, const rn_node *quantize)
{
    const rn_node *concat = rn_made_by(quantize->in[DATA], &rn_op_concat);
    affine parameters;
    if (!concat || !rn_used_once(concat->out[0]) || !is_per_tensor(b, quantize, &parameters))
        return NULL;
    for (int i = 0; i < concat->in_count; i++)
        if (!concat->in[i]->constant && !rn_invites_fusion(rn_unshaped(concat->in[i])))
            return NULL;

    rn_value **in = rn_copy_inputs(b, concat);
    for (int i = 0; i < concat->in_count; i++)
        in[i] = apply_to(b, quantize, in[i]);
    return rn_remake(b, concat, concat->attrs, in);
}

/* ---- Integer products ---- */

/* Whether `value` is dequantized from 8 bits with a single known zero point, and which. */
static bool is_integer_operand(rn_builder *b, const rn_value *value, int32_t *zero)
{
    const rn_node *node = dequantize_of(value);
    double number;
    if (!node || !rn_type_is_byte(node->in[DATA]->type) || value->type != RN_F32 ||
        !rn_is_uniform(b, node->in[ZERO], &number))
        return false;
    *zero = (int32_t)number;
    return true;
}

static rn_value *integer_product(rn_builder *b, const rn_node *product, int32_t x_zero,
                                 int32_t weight_zero)
{
    rn_value *in[] = {product->in[RN_PRODUCT_X]->producer->in[DATA],
                      product->in[RN_PRODUCT_WEIGHTS]->producer->in[DATA], NULL};
    if (product->op == &rn_op_matmul) {
        rn_matmul_attrs attrs = *(const rn_matmul_attrs *)product->attrs;
        attrs.a_zero = x_zero;
        attrs.b_zero = weight_zero;
        return rn_remake(b, product, &attrs, in);
    }
    rn_conv_attrs attrs = *(const rn_conv_attrs *)product->attrs;
    attrs.x_zero = x_zero;
    attrs.weight_zero = weight_zero;
    return rn_remake(b, product, &attrs, in);
}

static int64_t summed_count(const rn_node *product)
{
    const rn_value *weights = product->in[RN_PRODUCT_WEIGHTS];
    return product->op == &rn_op_matmul ? rn_matmul_measure(product).k
                                        : rn_count(weights) / rn_dim(weights, 0);
}

/* A scale of one element as a scalar, any other as a vector. */
static rn_value *by_channel(rn_builder *b, rn_value *scale)
{
    int64_t count = rn_count(scale);
    return rn_reshape(b, rn_unshaped(scale), count == 1 ? RN_SCALAR_SHAPE : RN_SHAPE(count));
}

/* product(dequantize(x, s), dequantize(w, t), bias) = dequantize(product(x, w), s * t) + bias */
static rn_value *product_before_dequantize(rn_builder *b, const rn_node *product)
{
    const rn_value *x = product->in[RN_PRODUCT_X], *weights = product->in[RN_PRODUCT_WEIGHTS];
    int32_t x_zero, weight_zero;
    if (!is_integer_operand(b, x, &x_zero) || !is_integer_operand(b, weights, &weight_zero))
        return NULL;
    rn_value *x_scale = x->producer->in[SCALE], *weight_scale = weights->producer->in[SCALE];
    if (rn_count(x_scale) != 1 || summed_count(product) > MAX_SUMMED ||
        !rn_varies_only_along(weight_scale, rn_channel_axis_from_end(product)))
        return NULL;

    rn_value *scale = rn_mul(b, by_channel(b, x_scale), by_channel(b, weight_scale));
    rn_value *y = rn_dequantize(b, integer_product(b, product, x_zero, weight_zero), scale,
                                rn_scalar_int(b, RN_I32, 0));
    rn_value *bias = product->in[RN_PRODUCT_BIAS];
    return bias ? rn_add(b, y, bias) : y;
}

/* The dequantize that makes `value` from 32-bit integers, by channel and with no zero point. */
static const rn_node *scaled_integers(rn_builder *b, const rn_value *value)
{
    const rn_node *node = rn_made_by(value, &rn_op_dequantize);
    double zero;
    bool matches = node && node->in[DATA]->type == RN_I32 && value->type == RN_F32 &&
                   rn_varies_only_along(node->in[SCALE], 1) &&
                   rn_is_uniform(b, node->in[ZERO], &zero) && zero == 0;
    return matches ? node : NULL;
}

/* Whether a known bias of integers has a sum's scales, and cannot make that sum overflow. */
static bool bias_fits(rn_builder *b, const rn_node *bias, rn_value *sum_scale)
{
    rn_value *data = bias->in[DATA], *scale = bias->in[SCALE];
    if (!rn_is_known(b, data) || !rn_is_known(b, scale) || !rn_is_known(b, sum_scale))
        return false;

    const int32_t *integers = rn_read(b, data);
    for (int64_t i = 0; i < rn_count(data); i++)
        if (integers[i] > INT32_MAX / 2 || integers[i] < INT32_MIN / 2)
            return false;

    const float *own = rn_read(b, scale), *wanted = rn_read(b, sum_scale);
    int64_t own_count = rn_count(scale), wanted_count = rn_count(sum_scale);
    for (int64_t i = 0; i < rn_max_i64(own_count, wanted_count); i++) {
        double ratio = (double)own[i % own_count] / wanted[i % wanted_count];
        if (!(fabs(ratio - 1) <= SCALE_TOLERANCE))
            return false;
    }
    return true;
}

/* dequantize(product(x, w), s) + dequantize(bias, s) = dequantize(product(x, w, bias), s) */
static rn_value *bias_into_integer_product(rn_builder *b, const rn_node *add)
{
    if (!rn_computed_by(add->out[0], RN_EXPR_ADD))
        return NULL;
    int side = add->in[0]->constant;
    rn_value *y = add->in[side], *addend = add->in[1 - side];
    const rn_node *sum = scaled_integers(b, y);
    const rn_node *product = sum ? rn_product_of(sum->in[DATA]) : NULL;
    if (!product || product->in[RN_PRODUCT_BIAS] || summed_count(product) > MAX_SUMMED ||
        !rn_used_once(y) || !rn_used_once(sum->in[DATA]) || !rn_same_form(y, add->out[0]))
        return NULL;

    const rn_node *bias = scaled_integers(b, rn_unshaped(addend));
    if (!bias || !rn_varies_only_along(addend, 1) || !bias_fits(b, bias, sum->in[SCALE]))
        return NULL;
    return rn_dequantize(b, rn_add_to_bias(b, product, bias->in[DATA]), sum->in[SCALE],
                         sum->in[ZERO]);
}

/* ---- Requantisation ---- */

/* What a quantize makes of `number`, before it saturates. */
static double quantized(const affine *parameters, double number)
{
    return nearbyintf((float)number / (float)parameters->scale) + parameters->zero;
}

/* Looks past a ReLU or another clamp of `x`, and narrows [*low, *high] to have the same effect. */
static const rn_value *past_clamp(rn_builder *b, const rn_value *x, const affine *parameters,
                                  double *low, double *high)
{
    for (int side = 0; side < 2; side++) {
        const rn_node *upper = rn_computed_by(x, RN_EXPR_MIN);
        const rn_node *map = upper ? upper : rn_computed_by(x, RN_EXPR_MAX);
        double bound;
        if (!map || !rn_same_form(map->in[0], x) || !rn_is_uniform(b, map->in[1], &bound) ||
            isnan(bound))
            continue;
        double limited = fmin(fmax(quantized(parameters, bound), *low), *high);
        *(upper ? high : low) = limited;
        x = map->in[0];
    }
    return x;
}

static int float_term(rn_terms *terms, rn_expr_op op, int x, int y)
{
    return rn_terms_add(terms, (rn_term){op, RN_F32, .args = {x, y}});
}

static int with_number(rn_terms *terms, rn_expr_op op, int x, double number)
{
    rn_term constant = {RN_EXPR_CONSTANT, RN_F32, .real = number};
    return float_term(terms, op, x, rn_terms_add(terms, constant));
}

/* quantize(clamp(dequantize(sum, s)), t, z) = clamp(round(sum * (s / t)) + z)
 * Back ends match these terms, so it is one map, from which no rule drops a neutral operand. */
static rn_value *requantize(rn_builder *b, const rn_node *quantize)
{
    rn_type type = quantize->out[0]->type;
    affine parameters;
    if (!rn_type_is_byte(type) || !is_per_tensor(b, quantize, &parameters))
        return NULL;
    double low = (double)rn_type_min(type), high = (double)rn_type_max(type);
    const rn_node *sum =
        scaled_integers(b, past_clamp(b, quantize->in[DATA], &parameters, &low, &high));
    if (!sum)
        return NULL;

    rn_terms terms = {0};
    int x = rn_terms_add(&terms, (rn_term){RN_EXPR_INPUT, RN_I32, .input = 0});
    x = rn_terms_add(&terms, (rn_term){RN_EXPR_CAST, RN_F32, .args = {x}, .cast_to = RN_F32});
    int scale = rn_terms_add(&terms, (rn_term){RN_EXPR_INPUT, RN_F32, .input = 1});
    x = float_term(&terms, RN_EXPR_ROUND, float_term(&terms, RN_EXPR_MUL, x, scale), 0);
    x = with_number(&terms, RN_EXPR_ADD, x, parameters.zero);
    x = with_number(&terms, RN_EXPR_MAX, x, low);
    x = with_number(&terms, RN_EXPR_MIN, x, high);
    x = rn_terms_add(&terms, (rn_term){RN_EXPR_CAST, type, .args = {x}, .cast_to = type});
    rn_expr expr = rn_terms_finish(&terms, x);

    rn_value *ratio = rn_div(b, by_channel(b, sum->in[SCALE]), as_scalar(b, quantize->in[SCALE]));
    rn_value *in[] = {sum->in[DATA], ratio};
    return rn_emit_fused(b, &rn_op_map, NULL, in, 2, 0, &expr, type)->out[0];
}

const rn_rule rn_quantization_rules[] = {
    {&rn_op_copy, transpose_before_dequantize, .on_constants = true},
    {&rn_op_reshape, reshape_before_dequantize, .on_constants = true},
    {&rn_op_copy, select_before_dequantize},
    {&rn_op_gather, select_before_dequantize},
    {&rn_op_pad, select_before_dequantize},
    {&rn_op_pool, select_before_dequantize},
    {&rn_op_resize, select_before_dequantize},
    {&rn_op_concat, concat_before_dequantize},
    {&rn_op_conv, product_before_dequantize},
    {&rn_op_deconv, product_before_dequantize},
    {&rn_op_matmul, product_before_dequantize},
    {&rn_op_map, bias_into_integer_product},
    {&rn_op_quantize, cancel_round_trip},
    {&rn_op_quantize, requantize},
    {&rn_op_quantize, quantize_before_movement},
    {&rn_op_quantize, quantize_before_concat},
    {0},
};

const rn_rule rn_expansion_rules[] = {
    {&rn_op_quantize, rn_expand_quantization},
    {&rn_op_dequantize, rn_expand_quantization},
    {0},
};
