/* attention.h: scaled dot-product attention, on floats that compute in float32.
 *
 *     out = softmax(cap(scale * query key^T) + bias) value, over the keys in [from, until)
 *
 * Inputs: query [B, H, Q, width]; key [B, G, K, width]; value [B, G, K, value width], where each
 * H / G neighbouring query heads share a head. The rest are optional: a bias of rank 4 that
 * broadcasts to [B, H, Q, K], and the bounds, RN_I32 of rank 4 that broadcast to [B, 1, Q, 1] and
 * are clamped to [0, K]. The result is [B, H, Q, value width], in the query's type. */
#ifndef RN_OPS_ATTENTION_H
#define RN_OPS_ATTENTION_H

#include "graph/builder.h"

enum {
    RN_ATTENTION_QUERY,
    RN_ATTENTION_KEY,
    RN_ATTENTION_VALUE,
    RN_ATTENTION_BIAS,
    RN_ATTENTION_FROM,
    RN_ATTENTION_UNTIL,
    RN_ATTENTION_INPUTS
};

/* Which queries give zeros. Otherwise one that sees no key gives NaN, as softmax does. */
typedef enum {
    RN_ZERO_NONE,
    RN_ZERO_BLIND, /* those whose scores are all minus infinity */
    RN_ZERO_NAN,   /* those whose weights would be NaN for any reason */
} rn_attention_zeros;

typedef struct {
    double scale;
    double softcap; /* if positive, cap(x) = softcap * tanh(x / softcap) */
    rn_attention_zeros zeros;
    bool tokens_first; /* the result is [B, Q, H, value width] */

    /* Keys and values beyond a sequence's largest `until` are spare room in a cache. They may hold
     * anything, and must cost nothing, so such a node is never spelled out by a pass. */
    bool has_spare_keys;
} rn_attention_attrs;

extern const rn_op rn_op_attention;

/* Adds the node, or for float64 and in a probe graph what rn_spell_attention makes. */
rn_value *rn_attention(rn_builder *b, rn_value *const in[RN_ATTENTION_INPUTS],
                       const rn_attention_attrs *attrs);

/* The steps on the way to the result, each [B, H, Q, K]. */
enum { RN_SCORES_SCALED, RN_SCORES_CAPPED, RN_SCORES_BIASED, RN_SCORES_WEIGHTS, RN_SCORES_STEPS };

/* The same as matmuls, maps and a softmax. `sinks` is NULL, or has a score for each head that draws
 * weight to no key. `steps` may be NULL. */
rn_value *rn_spell_attention(rn_builder *b, rn_value *const in[RN_ATTENTION_INPUTS],
                             const rn_attention_attrs *attrs, rn_value *sinks,
                             rn_value *steps[RN_SCORES_STEPS]);

/* ---- For kernels ---- */

typedef struct {
    int64_t batch, heads, key_heads, queries, keys, width, value_width;

    /* Element strides along [B, H, Q, K or value width]; 0 where a tensor repeats or is absent. */
    int64_t bias[4], from[4], until[4], out[4];
} rn_attention_sizes;

rn_attention_sizes rn_attention_measure(const rn_node *node);

/* The keys that a query sees. `end` is never below `first`. */
typedef struct {
    int64_t first, end;
} rn_key_range;

rn_key_range rn_visible_keys(const rn_attention_sizes *sizes, const int32_t *from,
                             const int32_t *until, int64_t sequence, int64_t query);

/* Whether a query gives zeros, from the sum of its weights before they are normalised. */
static inline bool rn_gives_zeros(rn_attention_zeros zeros, double total)
{
    return zeros == RN_ZERO_BLIND ? total == 0 : zeros == RN_ZERO_NAN && !(total > 0);
}

#endif
