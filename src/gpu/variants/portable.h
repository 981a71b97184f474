/* portable.h: the variants that run on any GPU. Each operator has one that suits all of its nodes.
 */
#ifndef RN_GPU_VARIANTS_PORTABLE_H
#define RN_GPU_VARIANTS_PORTABLE_H

#include "gpu/variant.h"

extern const rn_variant rn_portable_map, rn_portable_pool, rn_portable_recurrent,
    rn_portable_resize;

/* delta.c */
extern const rn_variant rn_portable_causal_conv, rn_portable_gated_delta;

/* matvec.c */
extern const rn_variant rn_portable_matvec, rn_portable_packed_gather, rn_portable_packed_matmul;

/* attention.c */
extern const rn_variant rn_portable_attention;

/* move.c */
extern const rn_variant rn_portable_overwrite;
extern const rn_variant rn_portable_concat, rn_portable_copy, rn_portable_gather, rn_portable_pad,
    rn_portable_ring_read, rn_portable_ring_write, rn_portable_scatter;

/* product.c */
extern const rn_variant rn_portable_conv_dot, rn_portable_matmul_dot;
extern const rn_variant rn_portable_conv_half, rn_portable_matmul_half;
extern const rn_variant rn_portable_conv, rn_portable_deconv, rn_portable_depthwise,
    rn_portable_matmul;

/* rows.c */
extern const rn_variant rn_portable_cumulative, rn_portable_norm, rn_portable_reduce,
    rn_portable_softmax;

#endif
