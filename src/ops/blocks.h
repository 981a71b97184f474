/* blocks.h: block-quantised weights. Each block of a row has a scale and a zero point:
 *
 *     out[n, k] = (codes[n, k] - zero - zeros[n, k / block]) * scales[n, k / block]
 *
 * Inputs: codes [N, K], integers of 2, 4 or 8 bits; scales [N, ceil(K / block)], floats; zeros of
 * that shape, floats or integers like the codes, or NULL. The result is RN_F32.
 *
 * On constants the node is a recipe like any other, and so right wherever it is used. But back ends
 * never fold it for these two readers, and keep the codes packed instead:
 *
 *     rn_matmul(b, x, weights, bias, &(rn_matmul_attrs){.transpose_b = true})
 *     rn_gather(b, weights, indices, 0, 0)
 *
 * That takes a block that is a multiple of 8, or a whole row. The codes may be made in any way, but
 * load fastest straight from rn_unpack. */
#ifndef RN_OPS_BLOCKS_H
#define RN_OPS_BLOCKS_H

#include "graph/builder.h"

enum { RN_BLOCKS_CODES, RN_BLOCKS_SCALES, RN_BLOCKS_ZEROS };

typedef struct {
    int64_t block;
    int32_t zero;
    bool allows_int8; /* a matmul may round its other factor to 8 bits, a block or less at a time */
} rn_blocks_attrs;

extern const rn_op rn_op_blocks;

rn_value *rn_dequantize_blocks(rn_builder *b, rn_value *codes, rn_value *scales, rn_value *zeros,
                               const rn_blocks_attrs *attrs);

/* Whether the node takes codes of this type. */
static inline bool rn_is_code_type(rn_type type)
{
    return rn_type_is_integer(type) && rn_type_bits(type) <= 8;
}

#endif
