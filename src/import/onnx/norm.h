/* norm.h: group normalisation, for the operators that are built on it. */
#ifndef RN_IMPORT_ONNX_NORM_H
#define RN_IMPORT_ONNX_NORM_H

#include "import/model.h"

/* `x` is [N, C, spatial...]. `scale` and `bias` have a number for each channel, or as before opset
 * 21 for each group. The node gives "epsilon". */
rn_value *rn_onnx_group_norm(rn_builder *b, const rn_source_node *node, rn_value *x, int64_t groups,
                             rn_value *scale, rn_value *bias);

#endif
