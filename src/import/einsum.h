/* einsum.h: Einstein summation, for the formats that have it. */
#ifndef RN_IMPORT_EINSUM_H
#define RN_IMPORT_EINSUM_H

#include "graph/builder.h"

/* `equation` is NumPy's. Axes of one label broadcast. The result has the first operand's type. */
rn_value *rn_einsum(rn_builder *b, const char *equation, rn_value *const *in, int count);

#endif
