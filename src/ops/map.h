/* map.h: elementwise work. The node's `expr` is applied to its inputs, broadcast as in NumPy.
 *
 * A map has no attributes and no own inputs (own_count is 0). Its output has the broadcast shape of
 * all of its inputs, of which there is at least one. */
#ifndef RN_OPS_MAP_H
#define RN_OPS_MAP_H

#include "graph/builder.h"

extern const rn_op rn_op_map;

/* Operands must share a compute type. The result has the type of the first operand that is not a
 * rank-0 constant made by rn_scalar_like, so float16 times such a coefficient is float16. */
rn_value *rn_unary(rn_builder *b, rn_expr_op op, rn_value *x);
rn_value *rn_binary(rn_builder *b, rn_expr_op op, rn_value *x, rn_value *y);
rn_value *rn_select(rn_builder *b, rn_value *condition, rn_value *yes, rn_value *no);
rn_value *rn_rescale(rn_builder *b, rn_value *x, rn_value *multiplier, rn_value *shift);

/* Returns `x` itself if it has that type. A cast to a narrow type rounds even when it is fused. */
rn_value *rn_cast(rn_builder *b, rn_value *x, rn_type type);

static inline rn_value *rn_add(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_binary(b, RN_EXPR_ADD, x, y);
}
static inline rn_value *rn_sub(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_binary(b, RN_EXPR_SUB, x, y);
}
static inline rn_value *rn_mul(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_binary(b, RN_EXPR_MUL, x, y);
}
static inline rn_value *rn_div(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_binary(b, RN_EXPR_DIV, x, y);
}
static inline rn_value *rn_min(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_binary(b, RN_EXPR_MIN, x, y);
}
static inline rn_value *rn_max(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_binary(b, RN_EXPR_MAX, x, y);
}
static inline rn_value *rn_less(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_binary(b, RN_EXPR_LT, x, y);
}
static inline rn_value *rn_equal(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_binary(b, RN_EXPR_EQ, x, y);
}

/* `x` op `number`, with the number made by rn_scalar_like. */
rn_value *rn_with_scalar(rn_builder *b, rn_expr_op op, rn_value *x, double number);

/* The operation of a map that is one operation on its inputs in order, as the functions above make
 * it; RN_EXPR_OP_COUNT for any other node, and for NULL. */
rn_expr_op rn_map_operation(const rn_node *node);

#endif
