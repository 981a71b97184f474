/* gated_delta.h: linear attention by the gated delta rule, and its simpler relatives.
 *
 * Each value head has a state S of K x V. For one token after the other:
 *
 *     S = exp(g) * S                  unless g is NULL; a g for each key feature scales a row
 *     u = beta * (v - S^T k)          or v, if beta is NULL
 *     S = S + k u^T
 *     out = scale * S^T q
 *
 * Neighbouring heads share: with G times as many heads on one side, its head h pairs with the other
 * side's head h / G. Hk divides Hv, and of Hq and Hv one divides the other.
 *
 * A token whose k, v and g are all zero, with a finite beta, leaves the state as it is whatever the
 * attributes. The state is rounded to its type only when it is stored, not between tokens.
 *
 * Outputs: out [B, T, max(Hq, Hv), V] in q's type; the last state, which may be the first one's
 * bytes; if `keeps_states`, the state after each token [B, T, Hv, K, V]. */
#ifndef RN_OPS_GATED_DELTA_H
#define RN_OPS_GATED_DELTA_H

#include "graph/builder.h"

/* If `applies`, a head's x is first replaced by x / sqrt(sum(x * x) + epsilon), or by 0 where that
 * root is 0. */
typedef struct {
    bool applies;
    double epsilon;
} rn_unit_length;

typedef struct {
    double scale;
    rn_unit_length query_norm, key_norm;
    bool beta_is_logit; /* a sigmoid comes first */
    bool keeps_states;
} rn_gated_delta_attrs;

enum {
    RN_DELTA_QUERY, /* [B, T, Hq, K] */
    RN_DELTA_KEY,   /* [B, T, Hk, K] */
    RN_DELTA_VALUE, /* [B, T, Hv, V] */
    RN_DELTA_STATE, /* [B, Hv, K, V] */
    RN_DELTA_DECAY, /* g: [B, T, Hv], [B, T, Hv, K] or NULL */
    RN_DELTA_BETA,  /* [B, T, Hv] or NULL */
    RN_DELTA_INPUT_COUNT
};

enum { RN_DELTA_OUTPUT, RN_DELTA_LAST_STATE, RN_DELTA_EVERY_STATE };

extern const rn_op rn_op_gated_delta;

/* A node's extents, by name. Heads and widths are at least 1. */
typedef struct {
    int64_t batch, tokens;
    int64_t query_heads, key_heads, value_heads, output_heads;
    int64_t key_width, value_width;
    int64_t decay_width; /* of a head: 1 or key_width; 0 without a decay */
} rn_delta_sizes;

rn_delta_sizes rn_delta_sizes_of(const rn_node *node);

rn_node *rn_gated_delta(rn_builder *b, rn_value *const in[RN_DELTA_INPUT_COUNT],
                        const rn_gated_delta_attrs *attrs);

#endif
