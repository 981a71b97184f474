/* products.h: the sums of products that matmul, conv and their kin share. Floats are summed in
 * double, and integers in 64 bits that wrap. */
#ifndef RN_OPS_PRODUCTS_H
#define RN_OPS_PRODUCTS_H

#include "graph/builder.h"
#include "ops/evaluate.h"

/* Checks the types of a node whose inputs are two factors and a bias, and returns its result's. */
rn_type rn_product_type(rn_builder *b, const rn_node *node, bool has_zero_points, rn_type sum_type);

/* Prints nothing for floats. */
void rn_product_describe(const rn_node *node, int32_t left_zero, int32_t right_zero,
                         rn_type sum_type, rn_text *text);

/* A tensor whose elements stand for their value minus `zero`. */
typedef struct {
    rn_type type;
    const void *data;
    int32_t zero; /* 0 for floats */
} rn_factor;

/* RN_F64 or RN_I64: the type of the rn_wide elements below. */
static inline rn_type rn_sum_type(const rn_factor *factor)
{
    return rn_type_is_float(factor->type) ? RN_F64 : RN_I64;
}

/* to[i] = factor[first + i] */
void rn_factor_read(const rn_factor *factor, int64_t first, int64_t count, rn_wide *to);

/* *sum += x[i] * factor[first + i], for every i */
void rn_add_dot(rn_wide *sum, const rn_wide *x, const rn_factor *factor, int64_t first,
                int64_t count);

/* sums[i] += x * factor[first + i] */
void rn_add_scaled(rn_wide *sums, rn_wide x, const rn_factor *factor, int64_t first, int64_t count);

/* Sets the sums to the bias of such a node, or to zero if it has none. */
void rn_start_sums(const rn_node *node, const rn_call *call, rn_wide *sums, int64_t count);

#endif
