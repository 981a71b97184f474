/* map.c: the elementwise operator, and builders for maps of one operation. */
#include "ops/map.h"

#include "ops/writer.h"

static void infer(rn_builder *b, rn_node *node)
{
    rn_require(b, node->in_count > 0 && node->expr.count > 0,
               "a map needs an input and an expression");
    rn_shape shape = RN_SCALAR_SHAPE;
    for (int i = 0; i < node->in_count; i++) {
        rn_require(b, node->in[i], "a map lacks input %d", i);
        rn_shape so_far = shape;
        rn_require(b, rn_shape_broadcast(&so_far, &node->in[i]->shape, &shape),
                   "shapes %s and %s do not broadcast", rn_shape_text(&so_far).text,
                   rn_shape_text(&node->in[i]->shape).text);
    }
    rn_add_output(b, node, node->expr.terms[node->expr.count - 1].type, shape);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    rn_write_expression(node, call);
    return RN_OK;
}

const rn_op rn_op_map = {.name = "map", .infer = infer, .reference = reference};

/* Emits `operation` applied to `in`, in order. */
static rn_value *emit(rn_builder *b, rn_term operation, rn_value *const *in, int count,
                      rn_type type)
{
    rn_term terms[4];
    for (int i = 0; i < count; i++) {
        terms[i] = (rn_term){RN_EXPR_INPUT, rn_compute_type(in[i]->type), .input = i};
        operation.args[i] = i;
    }
    terms[count] = operation;
    return rn_emit_fused(b, &rn_op_map, NULL, in, count, 0, &(rn_expr){count + 1, terms}, type)
        ->out[0];
}

static bool is_coefficient(const rn_value *x)
{
    return x->constant && !x->producer && x->shape.rank == 0 && x->type == rn_compute_type(x->type);
}

static rn_type stored_type(rn_type computed, rn_value *const *in, int count)
{
    for (int i = 0; i < count; i++)
        if (rn_compute_type(in[i]->type) == computed && !is_coefficient(in[i]))
            return in[i]->type;
    return computed;
}

static _Noreturn void refuse_types(rn_builder *b, rn_expr_op op, rn_value *const *in, int count)
{
    const char *names[3] = {"", "", ""};
    for (int i = 0; i < count; i++)
        names[i] = rn_type_name(in[i]->type);
    rn_raise(b, RN_ERR_MODEL, "%s does not take %s%s%s%s%s", rn_expr_op_name(op), names[0],
             count > 1 ? " and " : "", names[1], count > 2 ? " and " : "", names[2]);
}

static rn_value *apply(rn_builder *b, rn_expr_op op, rn_value *const *in, int count)
{
    rn_type operands[3] = {0};
    for (int i = 0; i < count; i++)
        operands[i] = rn_compute_type(in[i]->type);
    rn_type type = rn_expr_result_type(op, operands);
    if (type == RN_TYPE_UNKNOWN || rn_expr_arity(op) != count)
        refuse_types(b, op, in, count);
    return emit(b, (rn_term){op, type}, in, count, stored_type(type, in, count));
}

rn_value *rn_unary(rn_builder *b, rn_expr_op op, rn_value *x)
{
    return apply(b, op, &x, 1);
}

rn_value *rn_binary(rn_builder *b, rn_expr_op op, rn_value *x, rn_value *y)
{
    return apply(b, op, (rn_value *[]){x, y}, 2);
}

rn_value *rn_select(rn_builder *b, rn_value *condition, rn_value *yes, rn_value *no)
{
    return apply(b, RN_EXPR_SELECT, (rn_value *[]){condition, yes, no}, 3);
}

rn_value *rn_rescale(rn_builder *b, rn_value *x, rn_value *multiplier, rn_value *shift)
{
    return apply(b, RN_EXPR_RESCALE, (rn_value *[]){x, multiplier, shift}, 3);
}

rn_value *rn_cast(rn_builder *b, rn_value *x, rn_type type)
{
    if (x->type == type)
        return x;
    if (!rn_type_is_real(x->type) || !rn_type_is_real(type))
        rn_refuse(b, "cannot cast %s to %s", rn_type_name(x->type), rn_type_name(type));
    return emit(b, (rn_term){RN_EXPR_CAST, rn_compute_type(type), .cast_to = type}, &x, 1, type);
}

rn_value *rn_with_scalar(rn_builder *b, rn_expr_op op, rn_value *x, double number)
{
    return rn_binary(b, op, x, rn_scalar_like(b, x, number));
}

rn_expr_op rn_map_operation(const rn_node *node)
{
    if (!node || node->op != &rn_op_map || node->expr.count != node->in_count + 1)
        return RN_EXPR_OP_COUNT;
    const rn_term *terms = node->expr.terms, *last = &terms[node->in_count];
    if (rn_expr_arity(last->op) != node->in_count)
        return RN_EXPR_OP_COUNT;
    for (int i = 0; i < node->in_count; i++)
        if (terms[i].op != RN_EXPR_INPUT || terms[i].input != i || last->args[i] != i)
            return RN_EXPR_OP_COUNT;
    return last->op;
}
