/* dot.h: the planning side of kernels/product_dot.clh. */
#ifndef RN_GPU_VARIANTS_DOT_H
#define RN_GPU_VARIANTS_DOT_H

#include "gpu/variants/parts.h"

/* Whether the value is of bytes, and its zero point is one too. */
bool rn_holds_bytes(const rn_value *value, int32_t zero);

/* Whether the device and the factors of a conv or a matmul allow it. `depth` is of one tap. */
bool rn_suits_byte_dots(const rn_draft *draft, const rn_node *node, int64_t depth, int32_t x_zero,
                        int32_t b_zero);

/* Takes the place of rn_launch_matrices. */
void rn_launch_byte_dots(rn_launch *launch, const rn_node *node, const rn_matrices *matrices,
                         int32_t x_zero, int32_t b_zero);

#endif
