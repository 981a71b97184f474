/* large_tiling.h: how a large product is shared out among warpgroups. */
#ifndef RN_GPU_MMA_LARGE_TILING_H
#define RN_GPU_MMA_LARGE_TILING_H

#include "gpu/mma/product.h"

#define RN_WARPGROUP_SIZE 128
#define RN_FEW_ROWS 256 /* up to here, a product mostly waits for its weights */
#define RN_MAX_LARGE_TILINGS 16

/* kernels/wgmma_conv.cl says what these mean. */
typedef struct {
    int warpgroups, column_tiles, depth;
    bool overlaps, fetch_early;
    int reach; /* 0 unless taps share a patch */

    int weight_slots, patch_slots, local_bytes;
    int resident;       /* groups that fit on a unit together */
    double nanoseconds; /* an estimate */
} rn_large_tiling;

/* Fills `best`, cheapest first, and returns how many there are: at least one. `node` is the one
 * whose result the product is, and the sum goes on for `added_steps` over another input. */
int rn_rank_large_tilings(const rn_draft *draft, const rn_mma_product *product, const rn_node *node,
                          int64_t added_steps, rn_large_tiling best[RN_MAX_LARGE_TILINGS]);

int64_t rn_large_groups(const rn_large_tiling *tiling, int64_t rows, int64_t columns);

#endif
