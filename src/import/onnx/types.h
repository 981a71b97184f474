/* types.h: ONNX's numbering of element types. */
#ifndef RN_IMPORT_ONNX_TYPES_H
#define RN_IMPORT_ONNX_TYPES_H

#include "graph/type.h"

/* RN_TYPE_UNKNOWN for a type that we do not have. */
rn_type rn_onnx_type(int64_t code);

/* Says which type is lacking, for such a code. */
const char *rn_onnx_type_problem(int64_t code);

#endif
