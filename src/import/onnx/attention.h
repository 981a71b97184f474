/* attention.h: scaled dot-product attention, for the operators that are built
 * on them. Tensors are [batch, heads, tokens, width]. */
#ifndef RN_IMPORT_ONNX_ATTENTION_H
#define RN_IMPORT_ONNX_ATTENTION_H

#include "import/model.h"
#include "ops/attention.h"

/* From [batch, tokens, heads * width], and back. */
rn_value *rn_onnx_split_heads(rn_builder *b, rn_value *x, int64_t heads);
rn_value *rn_onnx_merge_heads(rn_builder *b, rn_value *x);

/* `past`, which may be NULL, followed by the tokens of `x`. */
rn_value *rn_onnx_append_tokens(rn_builder *b, rn_value *past, rn_value *x);

/* Turns pairs among the leading features of x. `cosines` and `sines` are [batch, tokens, pairs]. */
rn_value *rn_onnx_rotate(rn_builder *b, rn_value *x, rn_value *cosines, rn_value *sines,
                         bool interleaved);

/* The attribute "scale", which by default is 1 / sqrt(width), and "softcap". */
rn_attention_attrs rn_onnx_attention_attrs(rn_builder *b, const rn_source_node *node,
                                           const rn_value *query);

/* Each query's place among the keys, plus `shift`, as a bound for attention. The first stands at
 * `offset`, an RN_I64 for all sequences or [batch, 1, 1, 1]. */
rn_value *rn_onnx_key_bound(rn_builder *b, const rn_value *query, rn_value *offset, int64_t shift);

/* A mask or a bias as a bias of rank 4 over `keys` keys, where those that it lacks are masked. */
rn_value *rn_onnx_score_bias(rn_builder *b, rn_value *mask, int64_t keys);

#endif
