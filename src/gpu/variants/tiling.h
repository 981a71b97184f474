/* tiling.h: shares out a product (kernels/product.clh) among threads. */
#ifndef RN_GPU_VARIANTS_TILING_H
#define RN_GPU_VARIANTS_TILING_H

#include "gpu/launch.h"

typedef struct {
    int64_t batches, rows, taps, depth, columns;
    bool x_transposed;
    bool own_arithmetic; /* dot products or halves, which the staged loop does not have */
} rn_product;

/* Ends the launch of a conv, deconv or matmul whose factors have been declared. */
rn_status rn_launch_product(rn_launch *launch, const rn_node *node, const rn_product *product);

#endif
