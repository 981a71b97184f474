/* quantized.h: ONNX's quantised arithmetic, for the operators that are built on it. A zero point
 * may be NULL everywhere, and then is 0. */
#ifndef RN_IMPORT_ONNX_QUANTIZED_H
#define RN_IMPORT_ONNX_QUANTIZED_H

#include "ops/blocks.h"

/* To float32 and back. Scale and zero point have one element, or one for each slice of `axis`. */
rn_value *rn_onnx_dequantize(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero, int axis);
rn_value *rn_onnx_quantize(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero,
                           rn_type otherwise);

/* Sets out[0] to out[2] as DynamicQuantizeLinear does. */
void rn_onnx_quantize_dynamically(rn_builder *b, rn_value *x, rn_value **out);

/* MatMulInteger. */
rn_value *rn_onnx_integer_matmul(rn_builder *b, rn_value *left, rn_value *right,
                                 rn_value *left_zero, rn_value *right_zero);

/* Codes or small floats of any rank, in blocks along `axis`, as float32. The scale and the zero
 * point, which may be NULL, broadcast along the other axes. */
rn_value *rn_onnx_dequantize_blocks(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero,
                                    int axis, const rn_blocks_attrs *attrs);

#endif
