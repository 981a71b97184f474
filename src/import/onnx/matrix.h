/* matrix.h: ONNX's matrix products, for the operators that are built on them. */
#ifndef RN_IMPORT_ONNX_MATRIX_H
#define RN_IMPORT_ONNX_MATRIX_H

#include "ops/matmul.h"

/* NumPy's product, in which either operand may be a vector. Integers of 32 bits or more keep their
 * type. `bias` may be NULL. */
rn_value *rn_onnx_matmul(rn_builder *b, rn_value *left, rn_value *right, rn_value *bias,
                         rn_matmul_attrs attrs);

#endif
