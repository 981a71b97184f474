/* variant.h: the ways in which a GPU can run an operator.
 *
 * A variant is a kernel file in kernels/, a file in variants/ that plans its launches (launch.h),
 * and a row in the table in variant.c. docs/gpu.md walks through one. */
#ifndef RN_GPU_VARIANT_H
#define RN_GPU_VARIANT_H

#include "gpu/launch.h"

typedef struct {
    const rn_op *op;

    /* Whether the variant can and should run this node on this device. NULL for always. */
    bool (*suits)(const rn_draft *draft, const rn_node *node);

    /* As rn_backend's `plan`. */
    rn_status (*plan)(rn_draft *draft, const rn_node *node);
} rn_variant;

/* Plans the node with the first variant in the table that suits it. */
rn_status rn_variant_plan(rn_draft *draft, const rn_node *node);

/* The extent by which to choose tiles and group sizes. Where shapes vary, it is the same for a
 * whole class of extents (1, up to 32, up to 512, and so on), which then share their programs. */
int64_t rn_size_class(const rn_draft *draft, int64_t extent);

#endif
