/* terms.h: puts an expression together. Equal terms are stored once. */
#ifndef RN_PASSES_TERMS_H
#define RN_PASSES_TERMS_H

#include "graph/expr.h"

/* The caller sets `count` to 0 to begin, and stays within RN_EXPR_MAX_TERMS. */
typedef struct {
    int count;
    rn_term terms[RN_EXPR_MAX_TERMS];
} rn_terms;

bool rn_same_term(const rn_term *x, const rn_term *y);

/* Returns the number of the term. */
int rn_terms_add(rn_terms *terms, rn_term term);

/* The expression whose result is term number `result`. It borrows `terms`. */
rn_expr rn_terms_finish(rn_terms *terms, int result);

#endif
