/* matmul.h: batched matrix product. Takes an epilogue.
 *
 * Inputs: a [..., M, K]; b [..., K, N]; a bias [N] or NULL. Both have a rank of 2 or more, and
 * their leading axes broadcast. The result is [..., M, N].
 *
 * Floats give a's type. Integers, of any mix of types, give sum((a - a_zero) * (b - b_zero)) + bias
 * in `sum_type`, which the bias has too; the sum wraps. */
#ifndef RN_OPS_MATMUL_H
#define RN_OPS_MATMUL_H

#include "graph/builder.h"

typedef struct {
    bool transpose_a; /* a is stored as [..., K, M] */
    bool transpose_b; /* b is stored as [..., N, K] */
    int32_t a_zero, b_zero;
    rn_type sum_type; /* for integers; RN_TYPE_UNKNOWN means RN_I32 */
} rn_matmul_attrs;

extern const rn_op rn_op_matmul;

/* NULL attributes are all zero. */
rn_value *rn_matmul(rn_builder *b, rn_value *left, rn_value *right, rn_value *bias,
                    const rn_matmul_attrs *attrs);

typedef struct {
    rn_shape batch; /* the result's leading axes */
    int64_t m, n, k;
} rn_matmul_sizes;

rn_matmul_sizes rn_matmul_measure(const rn_node *node);

#endif
