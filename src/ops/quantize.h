/* quantize.h: affine quantisation, kept as operators of their own so that passes can turn the work
 * between a dequantize and a quantize into integer kernels. Passes expand whatever is left to maps,
 * so back ends never see them.
 *
 * Inputs: x; a float scale; a zero point of the integer type. Both broadcast to x's shape. */
#ifndef RN_OPS_QUANTIZE_H
#define RN_OPS_QUANTIZE_H

#include "graph/builder.h"

extern const rn_op rn_op_quantize, rn_op_dequantize;

/* saturate(round(x / scale) + zero), ties to even, in zero's type. */
rn_value *rn_quantize(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero);

/* (x - zero) * scale, in scale's type. */
rn_value *rn_dequantize(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero);

/* The result of either node, spelled out as maps. */
rn_value *rn_expand_quantization(rn_builder *b, const rn_node *node);

#endif
