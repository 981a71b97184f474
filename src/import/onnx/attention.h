/* attention.h: scaled dot-product attention, for the operators that are built
 * on them. Tensors are [batch, heads, tokens, width]. */
#ifndef RN_IMPORT_ONNX_ATTENTION_H
#define RN_IMPORT_ONNX_ATTENTION_H

#include "graph/builder.h"

/* From [batch, tokens, heads * width], and back. */
rn_value *rn_onnx_split_heads(rn_builder *b, rn_value *x, int64_t heads);
rn_value *rn_onnx_merge_heads(rn_builder *b, rn_value *x);

/* `past`, which may be NULL, followed by the tokens of `x`. */
rn_value *rn_onnx_append_tokens(rn_builder *b, rn_value *past, rn_value *x);

/* Turns pairs among the leading features of x. `cosines` and `sines` are [batch, tokens, pairs]. */
rn_value *rn_onnx_rotate(rn_builder *b, rn_value *x, rn_value *cosines, rn_value *sines,
                         bool interleaved);

/* Which keys each query may see: those at most `left` before and `right` after it, where a negative
 * bound is none. The first query stands at key number `offset`, an RN_I64 that broadcasts to the
 * scores. NULL if there is no bound. */
rn_value *rn_onnx_band(rn_builder *b, const rn_value *query, const rn_value *key, rn_value *offset,
                       int64_t left, int64_t right);

typedef struct {
    rn_value *query, *key, *value; /* neighbouring query heads may share a key head */
    rn_value *bias;                /* added to the scores; may be NULL */
    double scale;                  /* 0 for 1 / sqrt(width) */
    double softcap;                /* 0 for none */
    rn_value *sinks;               /* a score for each head that draws weight to no key, or NULL */
} rn_onnx_attention;

/* The steps on the way to the result, each [batch, heads, queries, keys]. */
enum { RN_ONNX_PRODUCTS, RN_ONNX_CAPPED, RN_ONNX_BIASED, RN_ONNX_WEIGHTS, RN_ONNX_ATTENTION_STEPS };

rn_value *rn_onnx_attend(rn_builder *b, const rn_onnx_attention *a,
                         rn_value *steps[RN_ONNX_ATTENTION_STEPS]);

#endif
