/* recurrent.h: a float RNN, GRU or LSTM over time, in one direction.
 *
 * The input's share of the gates, x W + bias, does not depend on the state, so it is a matmul of
 * its own and arrives here as `gates`. With p = gates[t] and q = h R^T, each split in the order
 * below:
 *
 *     RNN                 h = tanh(p + q), or relu
 *     GRU   z, r, n       z, r = sigmoid(p + q);  h = (1 - z) * n + z * h
 *                         n = tanh(p + r * (q + reset_bias))      if linear_before_reset
 *                         n = tanh(p + (r * h) R^T)               otherwise
 *     LSTM  i, f, g, o    i, f, o = sigmoid(p + q);  c = f * c + i * tanh(p + q);  h = o * tanh(c)
 *
 * Outputs: every h [T, B, H]; the last h [B, H]; for an LSTM the last c [B, H]. Importers unroll
 * rarer cells, such as those with peepholes. */
#ifndef RN_OPS_RECURRENT_H
#define RN_OPS_RECURRENT_H

#include "graph/builder.h"

typedef enum { RN_CELL_TANH, RN_CELL_RELU, RN_CELL_GRU, RN_CELL_LSTM } rn_cell;

typedef struct {
    rn_cell cell;
    bool reverse; /* walks each row from its last valid step to step 0 */
    bool linear_before_reset;
    double cell_limit; /* if positive, an LSTM's c is clamped to this magnitude */
} rn_recurrent_attrs;

enum {
    RN_RECURRENT_GATES,      /* [T, B, G * H] */
    RN_RECURRENT_WEIGHTS,    /* R, [G * H, H] */
    RN_RECURRENT_HIDDEN,     /* the first h, [B, H] */
    RN_RECURRENT_CELL,       /* the first c, [B, H]; NULL unless an LSTM */
    RN_RECURRENT_RESET_BIAS, /* [H] or NULL */
    RN_RECURRENT_LENGTHS, /* RN_I32 [B], clamped to [0, T], or NULL. Past its length a row keeps its
                             state, and its output is 0. */
    RN_RECURRENT_INPUT_COUNT
};

extern const rn_op rn_op_recurrent;

/* G: 1, 3 or 4. */
int rn_cell_gates(rn_cell cell);

rn_node *rn_recurrent(rn_builder *b, rn_value *const in[RN_RECURRENT_INPUT_COUNT],
                      const rn_recurrent_attrs *attrs);

#endif
