/* arithmetic.c: rules for maps. Each leaves less work, or moves a reshape further down. */
#include "ops/copy.h"
#include "ops/norm.h"
#include "ops/quantize.h"
#include "ops/reshape.h"
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/rewrite.h"

/* The least value that broadcasts to `x`. */
static rn_value *without_repeats(rn_builder *b, rn_value *x)
{
    const rn_node *copy = rn_made_by(x, &rn_op_copy);
    if (!copy)
        return x;

    rn_copy_attrs attrs = *(const rn_copy_attrs *)copy->attrs;
    for (int k = 0; k < attrs.shape.rank; k++) {
        if (attrs.step[k] == 0) {
            attrs.shape.dims[k] = 1;
            attrs.step[k] = 1;
        }
    }
    return rn_shape_equal(&attrs.shape, &x->shape) ? x : rn_copy(b, copy->in[0], &attrs);
}

/* map(broadcast(x), y) = broadcast(map(x, y)), where the outer broadcast usually does nothing. */
static rn_value *absorb_broadcasts(rn_builder *b, const rn_node *map)
{
    rn_value **in = NULL;
    for (int i = 0; i < map->in_count; i++) {
        rn_value *least = without_repeats(b, map->in[i]);
        if (least == map->in[i])
            continue;
        in = in ? in : rn_copy_inputs(b, map);
        in[i] = least;
    }
    return in ? rn_broadcast(b, rn_remake(b, map, NULL, in), map->out[0]->shape) : NULL;
}

/* Reading takes time, so only literal numbers are tried, and vectors after a norm: exporters spell
 * group norm as an instance norm whose gain is all ones and whose bias is all zeros. */
static bool is_neutral(rn_builder *b, rn_value *x, rn_value *operand, double neutral)
{
    if (!rn_unshaped(operand)->producer && rn_is_number(b, operand, neutral))
        return true;
    double number;
    return rn_plain(rn_unshaped(x), &rn_op_norm) && operand->shape.rank >= 2 &&
           rn_varies_only_along(operand, 2) && rn_is_uniform(b, operand, &number) &&
           number == neutral;
}

/* x + 0 = x - 0 = x * 1 = x / 1 = x */
static rn_value *drop_neutral_operand(rn_builder *b, const rn_node *map)
{
    rn_expr_op op = rn_last_operation(map);
    bool commutes = op == RN_EXPR_ADD || op == RN_EXPR_MUL;
    if ((!commutes && op != RN_EXPR_SUB && op != RN_EXPR_DIV) || rn_map_operation(map) != op)
        return NULL;

    const rn_value *out = map->out[0];
    double neutral = op == RN_EXPR_ADD || op == RN_EXPR_SUB ? 0 : 1;
    for (int side = 0; side <= commutes; side++) {
        rn_value *x = map->in[side], *operand = map->in[1 - side];
        if (operand->constant && x->type == out->type && rn_count(x) == rn_count(out) &&
            is_neutral(b, x, operand, neutral))
            return rn_reshape(b, x, out->shape);
    }
    return NULL;
}

static rn_value *reciprocal(rn_builder *b, rn_value *x)
{
    return rn_div(b, rn_scalar_like(b, x, 1), x);
}

static rn_value *simple_power(rn_builder *b, rn_value *x, double exponent)
{
    if (exponent == 1)
        return x;
    if (exponent == 2)
        return rn_mul(b, x, x);
    if (exponent == 3)
        return rn_mul(b, rn_mul(b, x, x), x);
    if (!rn_type_is_float(x->type))
        return NULL;
    if (exponent == 0.5)
        return rn_unary(b, RN_EXPR_SQRT, x);
    if (exponent == -0.5)
        return reciprocal(b, rn_unary(b, RN_EXPR_SQRT, x));
    return exponent == -1 ? reciprocal(b, x) : NULL;
}

/* pow(x, 2) = x * x, pow(x, 0.5) = sqrt(x), and the like. */
static rn_value *simplify_power(rn_builder *b, const rn_node *map)
{
    double exponent;
    if (!rn_computed_by(map->out[0], RN_EXPR_POW) || rn_count(map->in[1]) != 1 ||
        !rn_same_form(map->in[0], map->out[0]) || !rn_is_uniform(b, map->in[1], &exponent))
        return NULL;
    rn_value *power = simple_power(b, map->in[0], exponent);
    return power && power->type == map->out[0]->type ? power : NULL;
}

const rn_rule rn_arithmetic_rules[] = {
    {&rn_op_map, absorb_broadcasts, .on_constants = true},
    {&rn_op_map, drop_neutral_operand},
    {&rn_op_map, simplify_power},
    {0},
};

/* The operand, or the value behind a reshaped one, that the node is likeliest to fuse with. One
 * that has other readers may still be the top of a diamond. NULL if it needs no reshape out of the
 * way. */
static rn_value *source_to_fuse_with(const rn_node *node)
{
    rn_value *source = NULL;
    int best = 0;
    for (int i = 0; i < node->in_count; i++) {
        rn_value *operand = node->in[i], *unshaped = rn_unshaped(operand);
        if (!rn_can_fuse(unshaped) || rn_count(operand) != rn_count(node->out[0]))
            continue;
        int merit = 1 + 2 * rn_used_once(unshaped) + (unshaped == operand);
        if (merit > best) {
            best = merit;
            source = unshaped == operand ? NULL : unshaped;
        }
    }
    return source;
}

/* map(reshape(x), y) = reshape(map(x, reshape(y))), if y's broadcast can follow. */
static rn_value *map_before_reshape(rn_builder *b, const rn_node *node)
{
    rn_value *source = source_to_fuse_with(node);
    if (!source)
        return NULL;

    const rn_shape *from = &node->out[0]->shape;
    rn_value **in = rn_copy_inputs(b, node);
    for (int i = 0; i < node->in_count; i++) {
        rn_shape shape = source->shape;
        if (rn_count(in[i]) != rn_count(source) &&
            !rn_operand_through_reshape(&in[i]->shape, from, &source->shape, &shape))
            return NULL;
        in[i] = rn_reshape(b, rn_unshaped(in[i]), shape);
    }
    return rn_reshape(b, rn_remake(b, node, node->attrs, in), *from);
}

/* map(reshape(transpose(x))) = reshape(transpose(map(x))), if all other operands are single
 * numbers. Without the reshape, the choice of layouts has done this. */
static rn_value *map_before_transpose(rn_builder *b, const rn_node *map)
{
    rn_value *operand = map->in[map->in[0]->constant && map->in_count > 1];
    const rn_node *transpose = rn_unshaped(operand)->producer;
    if (!rn_used_once(operand) || !rn_is_transpose(transpose) || !rn_used_once(transpose->out[0]) ||
        !rn_invites_fusion(rn_unshaped(transpose->in[0])))
        return NULL;
    for (int i = 0; i < map->in_count; i++)
        if (map->in[i] != operand && rn_count(map->in[i]) != 1)
            return NULL;

    rn_value *x = rn_unshaped(transpose->in[0]), **in = rn_copy_inputs(b, map);
    for (int i = 0; i < map->in_count; i++)
        in[i] = in[i] == operand ? x : rn_reshape(b, in[i], RN_SCALAR_SHAPE);
    rn_value *y = rn_reshape(b, rn_remake(b, map, NULL, in), transpose->in[0]->shape);
    return rn_reshape(b, rn_copy(b, y, transpose->attrs), map->out[0]->shape);
}

/* map(x, reshape(s)) = map(x, s), for one number that another map makes. */
static rn_value *drop_reshape_of_number(rn_builder *b, const rn_node *map)
{
    for (int i = 0; i < map->in_count; i++) {
        rn_value *number = rn_unshaped(map->in[i]);
        if (number == map->in[i] || number->constant || rn_count(number) != 1 ||
            !rn_made_by(number, &rn_op_map) || number->shape.rank > map->out[0]->shape.rank)
            continue;
        rn_value **in = rn_copy_inputs(b, map);
        in[i] = number;
        return rn_reshape(b, rn_remake(b, map, NULL, in), map->out[0]->shape);
    }
    return NULL;
}

const rn_rule rn_fusion_rules[] = {
    {&rn_op_map, map_before_reshape, .once = true},
    {&rn_op_map, map_before_transpose, .once = true},
    {&rn_op_map, drop_reshape_of_number, .once = true},
    {&rn_op_quantize, map_before_reshape, .once = true},
    {&rn_op_dequantize, map_before_reshape, .once = true},
    {0},
};
