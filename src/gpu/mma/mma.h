/* mma.h: the variants that run halves on the matrix units of NVIDIA's GPUs. */
#ifndef RN_GPU_MMA_MMA_H
#define RN_GPU_MMA_MMA_H

#include "gpu/mma/product.h"
#include "gpu/variant.h"

/* A conv, or a matmul with constant weights. */
extern const rn_variant rn_variant_mma_conv, rn_variant_mma_matmul;

/* A depthwise conv, a pool or a reduction over the image, with the conv that it reads. */
extern const rn_variant rn_variant_mma_depthwise, rn_variant_mma_pool, rn_variant_mma_reduce;

/* The last matmul of an attention, or the transpose of its result, with all of the attention. */
extern const rn_variant rn_variant_mma_attention, rn_variant_mma_attention_transposed;

extern const rn_variant rn_variant_warp_norm;

/* The map that ends a squeeze-excite block, with all of the block. */
extern const rn_variant rn_variant_squeeze_excite;

/* Drafts a step that computes `product` as the result of `node`, through its epilogue. */
rn_status rn_mma_plan_product(rn_draft *draft, const rn_mma_product *product, const rn_node *node);

/* The same without the epilogue, into a temporary [rows, groups * columns] of `type`. */
rn_status rn_mma_plan_bare_product(rn_draft *draft, const rn_mma_product *product,
                                   const rn_node *node, rn_type type, rn_value **out);

#endif
