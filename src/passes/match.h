/* match.h: the questions that rules ask about values, and a way to make a node again. */
#ifndef RN_PASSES_MATCH_H
#define RN_PASSES_MATCH_H

#include "ops/map.h"

/* Whether two values have the same type and shape. */
static inline bool rn_same_form(const rn_value *x, const rn_value *y)
{
    return x->type == y->type && rn_shape_equal(&x->shape, &y->shape);
}

/* The node that makes `value` if it is an `op` without an epilogue, else NULL. */
static inline const rn_node *rn_plain(const rn_value *value, const rn_op *op)
{
    const rn_node *node = rn_made_by(value, op);
    return node && node->expr.count == 0 ? node : NULL;
}

/* The last operation of a map's expression: a quick test before a closer look. */
static inline rn_expr_op rn_last_operation(const rn_node *map)
{
    return map->expr.terms[map->expr.count - 1].op;
}

/* The map that makes `value` if it is just this operation, else NULL. */
static inline const rn_node *rn_computed_by(const rn_value *value, rn_expr_op op)
{
    const rn_node *map = rn_made_by(value, &rn_op_map);
    return map && rn_last_operation(map) == op && rn_map_operation(map) == op ? map : NULL;
}

/* The input of the reshape that makes `value`, if that keeps the type; else `value` itself. */
rn_value *rn_unshaped(rn_value *value);

/* Whether the node needs no step: it is a reshape, or a copy of one block of its input in order. */
bool rn_is_view(const rn_node *node);

/* Whether the node is a map, a quantize or a dequantize. */
bool rn_is_elementwise(const rn_node *node);

/* Whether a matmul applies one matrix to each row of its first input. */
bool rn_works_by_rows(const rn_node *matmul);

/* Whether maps that read `value` could become part of the node that makes it. */
bool rn_can_fuse(const rn_value *value);

/* The same, if it has one reader. */
static inline bool rn_invites_fusion(const rn_value *value)
{
    return rn_used_once(value) && rn_can_fuse(value);
}

/* Whether a rule may depend on the numbers in `value`: it is a constant that is quick to evaluate,
 * and will be the same in the next plan. */
bool rn_is_known(const rn_builder *b, const rn_value *value);

/* Whether `value` is known and has the same real number everywhere, and which. */
bool rn_is_uniform(rn_builder *b, rn_value *value, double *number);

/* Whether `value` is known and is a single element that equals `number`. */
bool rn_is_number(rn_builder *b, rn_value *value, double number);

/* Whether `operand`, broadcast to a larger rank, varies only along the axis `from_end` (1 for the
 * last). A single element does. */
bool rn_varies_only_along(const rn_value *operand, int from_end);

/* A copy of the node's list of inputs, to edit and pass to rn_remake. */
rn_value **rn_copy_inputs(rn_builder *b, const rn_node *node);

/* The result of a node like this one, with other attributes and inputs. */
rn_value *rn_remake(rn_builder *b, const rn_node *node, const void *attrs, rn_value *const *in);

#endif
