/* weights.h: packs a product's weights as the matrix unit reads them. */
#ifndef RN_GPU_MMA_WEIGHTS_H
#define RN_GPU_MMA_WEIGHTS_H

#include "gpu/mma/product.h"

typedef struct {
    bool for_warpgroups;        /* kernels/wgmma_conv.cl, and not kernels/mma_product.clh */
    int64_t down, across, next; /* how many terms lie between two taps, and two channels */
    int64_t terms;              /* in all; those that no weight falls on are zero */
} rn_weight_layout;

/* The terms as kernels/mma_pixels.clh numbers them. */
rn_weight_layout rn_plain_weight_layout(const rn_mma_product *product);

/* Declares the weights and the bias under these names, unless the product is the identity. */
void rn_mma_declare_weights(rn_launch *launch, const char *weights_name, const char *bias_name,
                            const rn_mma_product *product, rn_weight_layout layout);

#endif
