/* cast.h: ONNX's rules for converting numbers. */
#ifndef RN_IMPORT_ONNX_CAST_H
#define RN_IMPORT_ONNX_CAST_H

#include "import/model.h"

/* Converts as Cast does, under the node's attributes "saturate" and "round_mode". */
rn_value *rn_onnx_convert(rn_builder *b, const rn_source_node *node, rn_value *x, rn_type type);

#endif
