/* expr.c: the names and typing rules of elementwise operations. */
#include "graph/expr.h"

#include <inttypes.h>

enum { FLOATS = 1, INTEGERS = 2, BOOLS = 4, NUMBERS = FLOATS | INTEGERS };

static const struct {
    const char *name;
    int arity;
    int takes;
} operations[RN_EXPR_OP_COUNT] = {
    [RN_EXPR_INPUT] = {"input", 0},
    [RN_EXPR_RESULT] = {"result", 0},
    [RN_EXPR_CONSTANT] = {"constant", 0},
    [RN_EXPR_CAST] = {"cast", 1},
    [RN_EXPR_NEG] = {"neg", 1, NUMBERS},
    [RN_EXPR_ABS] = {"abs", 1, NUMBERS},
    [RN_EXPR_SIGN] = {"sign", 1, NUMBERS},
    [RN_EXPR_FLOOR] = {"floor", 1, FLOATS},
    [RN_EXPR_CEIL] = {"ceil", 1, FLOATS},
    [RN_EXPR_TRUNC] = {"trunc", 1, FLOATS},
    [RN_EXPR_ROUND] = {"round", 1, FLOATS},
    [RN_EXPR_SQRT] = {"sqrt", 1, FLOATS},
    [RN_EXPR_EXP] = {"exp", 1, FLOATS},
    [RN_EXPR_EXPM1] = {"expm1", 1, FLOATS},
    [RN_EXPR_LOG] = {"log", 1, FLOATS},
    [RN_EXPR_LOG1P] = {"log1p", 1, FLOATS},
    [RN_EXPR_SIN] = {"sin", 1, FLOATS},
    [RN_EXPR_COS] = {"cos", 1, FLOATS},
    [RN_EXPR_TAN] = {"tan", 1, FLOATS},
    [RN_EXPR_ASIN] = {"asin", 1, FLOATS},
    [RN_EXPR_ACOS] = {"acos", 1, FLOATS},
    [RN_EXPR_ATAN] = {"atan", 1, FLOATS},
    [RN_EXPR_SINH] = {"sinh", 1, FLOATS},
    [RN_EXPR_COSH] = {"cosh", 1, FLOATS},
    [RN_EXPR_TANH] = {"tanh", 1, FLOATS},
    [RN_EXPR_ASINH] = {"asinh", 1, FLOATS},
    [RN_EXPR_ACOSH] = {"acosh", 1, FLOATS},
    [RN_EXPR_ATANH] = {"atanh", 1, FLOATS},
    [RN_EXPR_ERF] = {"erf", 1, FLOATS},
    [RN_EXPR_SIGMOID] = {"sigmoid", 1, FLOATS},
    [RN_EXPR_NOT] = {"not", 1, INTEGERS | BOOLS},
    [RN_EXPR_ADD] = {"add", 2, NUMBERS},
    [RN_EXPR_SUB] = {"sub", 2, NUMBERS},
    [RN_EXPR_MUL] = {"mul", 2, NUMBERS},
    [RN_EXPR_DIV] = {"div", 2, NUMBERS},
    [RN_EXPR_REM] = {"rem", 2, NUMBERS},
    [RN_EXPR_POW] = {"pow", 2, NUMBERS},
    [RN_EXPR_MIN] = {"min", 2, NUMBERS},
    [RN_EXPR_MAX] = {"max", 2, NUMBERS},
    [RN_EXPR_ATAN2] = {"atan2", 2, FLOATS},
    [RN_EXPR_AND] = {"and", 2, INTEGERS | BOOLS},
    [RN_EXPR_OR] = {"or", 2, INTEGERS | BOOLS},
    [RN_EXPR_XOR] = {"xor", 2, INTEGERS | BOOLS},
    [RN_EXPR_SHL] = {"shl", 2, INTEGERS},
    [RN_EXPR_SHR] = {"shr", 2, INTEGERS},
    [RN_EXPR_EQ] = {"eq", 2, NUMBERS | BOOLS},
    [RN_EXPR_NE] = {"ne", 2, NUMBERS | BOOLS},
    [RN_EXPR_LT] = {"lt", 2, NUMBERS | BOOLS},
    [RN_EXPR_LE] = {"le", 2, NUMBERS | BOOLS},
    [RN_EXPR_SELECT] = {"select", 3, NUMBERS | BOOLS},
    [RN_EXPR_RESCALE] = {"rescale", 3, INTEGERS},
};

const char *rn_expr_op_name(rn_expr_op op)
{
    return operations[op].name;
}

int rn_expr_arity(rn_expr_op op)
{
    return operations[op].arity;
}

static int family_of(rn_type type)
{
    if (rn_type_is_float(type))
        return FLOATS;
    if (rn_type_is_integer(type))
        return INTEGERS;
    return type == RN_BOOL ? BOOLS : 0;
}

rn_type rn_expr_result_type(rn_expr_op op, const rn_type *operands)
{
    if (!operations[op].takes || (op == RN_EXPR_SELECT && operands[0] != RN_BOOL))
        return RN_TYPE_UNKNOWN;

    int first = op == RN_EXPR_SELECT ? 1 : 0;
    rn_type type = op == RN_EXPR_RESCALE ? RN_I32 : operands[first];
    for (int i = first; i < operations[op].arity; i++)
        if (operands[i] != type)
            return RN_TYPE_UNKNOWN;
    if (!(family_of(type) & operations[op].takes))
        return RN_TYPE_UNKNOWN;
    return rn_expr_is_comparison(op) ? RN_BOOL : type;
}

static void describe_term(const rn_term *term, rn_text *text)
{
    rn_text_printf(text, "%s:%s", rn_expr_op_name(term->op), rn_type_name(term->type));
    for (int i = 0; i < rn_expr_arity(term->op); i++)
        rn_text_printf(text, " t%d", term->args[i]);

    if (term->op == RN_EXPR_INPUT)
        rn_text_printf(text, " %d", term->input);
    else if (term->op == RN_EXPR_CAST)
        rn_text_printf(text, " to %s", rn_type_name(term->cast_to));
    else if (term->op == RN_EXPR_CONSTANT && rn_type_is_float(term->type))
        rn_text_printf(text, " %.17g", term->real);
    else if (term->op == RN_EXPR_CONSTANT)
        rn_text_printf(text, " %" PRId64, term->integer);
}

void rn_expr_describe(const rn_expr *expr, rn_text *text)
{
    for (int i = 0; i < expr->count; i++) {
        rn_text_printf(text, "%st%d=", i ? "; " : "", i);
        describe_term(&expr->terms[i], text);
    }
}
