/* large.h: products that are large enough for their time to be the matrix unit's or the memory's,
 * and not the launch's. */
#ifndef RN_GPU_MMA_LARGE_H
#define RN_GPU_MMA_LARGE_H

#include "gpu/mma/product.h"

bool rn_suits_warpgroups(const rn_draft *draft, const rn_mma_product *product);

/* As rn_mma_plan_product, with kernels/wgmma_conv.cl. An input that cannot be copied in octets of
 * halves is first rewritten by a step of its own. */
rn_status rn_plan_for_warpgroups(rn_draft *draft, const rn_mma_product *product,
                                 const rn_node *node);

#endif
