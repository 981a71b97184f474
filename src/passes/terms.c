/* terms.c: puts an expression together. */
#include "passes/terms.h"

#include <assert.h>

bool rn_same_term(const rn_term *x, const rn_term *y)
{
    if (x->op != y->op || x->type != y->type)
        return false;
    if (x->op == RN_EXPR_INPUT)
        return x->input == y->input;
    if (x->op == RN_EXPR_CONSTANT)
        return x->integer == y->integer; /* by their bits, which tells 0 from -0 */
    if (x->op == RN_EXPR_CAST && x->cast_to != y->cast_to)
        return false;
    for (int i = 0; i < rn_expr_arity(x->op); i++)
        if (x->args[i] != y->args[i])
            return false;
    return true;
}

static int append(rn_terms *terms, rn_term term)
{
    assert(terms->count < RN_EXPR_MAX_TERMS);
    terms->terms[terms->count] = term;
    return terms->count++;
}

int rn_terms_add(rn_terms *terms, rn_term term)
{
    for (int i = 0; i < terms->count; i++)
        if (rn_same_term(&terms->terms[i], &term))
            return i;
    return append(terms, term);
}

rn_expr rn_terms_finish(rn_terms *terms, int result)
{
    if (result != terms->count - 1)
        append(terms, terms->terms[result]);
    return (rn_expr){terms->count, terms->terms};
}
