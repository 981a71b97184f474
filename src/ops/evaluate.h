/* evaluate.h: the meaning of each elementwise operation, on dense arrays.
 *
 * Float functions are worked out in double and rounded once. Back ends call these for the
 * operations that are too rare to deserve a kernel of their own. */
#ifndef RN_OPS_EVALUATE_H
#define RN_OPS_EVALUATE_H

#include "graph/expr.h"

/* An element of a wide type (see rn_wide_type). */
typedef union {
    double real;
    int64_t integer;
} rn_wide;

/* Computes `count` elements of any term but RN_EXPR_INPUT and RN_EXPR_RESULT. `args` holds an
 * aligned array for each operand, in that operand's compute type, and `operand_type` is the first
 * one's. `out` may be one of them if it has the same type. */
void rn_evaluate_term(const rn_term *term, rn_type operand_type, void *out,
                      const void *const args[3], int64_t count);

/* into[i] = op(into[i], other[i]), for an operation on two numbers of the compute type `type`. */
void rn_combine(rn_expr_op op, rn_type type, void *into, const void *other, int64_t count);

/* The value that leaves others of `type` unchanged under RN_EXPR_ADD, MUL, MIN or MAX, `count`
 * times, in the wide type. */
void rn_fill_identity(rn_expr_op op, rn_type type, void *wide, int64_t count);

/* A number that sorts as `x` does, with NaN above everything and both zeros equal. */
uint64_t rn_order_key(rn_type wide_type, rn_wide x);

/* RN_EXPR_SIGMOID and RN_EXPR_RESCALE of one element. */
double rn_sigmoid(double x);
int32_t rn_rescale_int(int32_t x, int32_t multiplier, int32_t shift);

#endif
