/* tiling.h: how a product is shared out among groups and warps, and what each way should cost. */
#ifndef RN_GPU_MMA_TILING_H
#define RN_GPU_MMA_TILING_H

#include "gpu/mma/product.h"

/* The depthwise convolution or pool that follows a product in one kernel. */
typedef struct {
    rn_window_axis axes[2]; /* without dilation */
    int64_t outputs[2];
} rn_follower;

/* kernels/mma_product.clh and mma_conv_window.cl say what these mean. */
typedef struct {
    int row_tiles, column_tiles, warps_down, warps_across, split, depth;
    bool staged;
    int tile[2], patch[2], strip; /* only with a follower */

    int local_bytes;
    int resident;       /* groups that should fit on a unit together */
    double nanoseconds; /* an estimate */
} rn_tiling;

#define RN_MAX_TILINGS 24

/* Fills `best`, cheapest first, and returns how many there are: at most `capacity`, and at least
 * one if `follower` is NULL. Where shapes vary, the result depends only on their size class. */
int rn_choose_tilings(const rn_draft *draft, const rn_mma_product *product,
                      const rn_follower *follower, rn_tiling *best, int capacity);

/* The nanoseconds of the best; infinite if there is none. */
double rn_estimate_product(const rn_draft *draft, const rn_mma_product *product,
                           const rn_follower *follower);

static inline int rn_tiling_rows(const rn_tiling *tiling)
{
    return tiling->warps_down * tiling->row_tiles * RN_MMA_TILE_ROWS;
}
static inline int rn_tiling_columns(const rn_tiling *tiling)
{
    return tiling->warps_across * tiling->column_tiles * RN_MMA_TILE_COLUMNS;
}
static inline int rn_tiling_warps(const rn_tiling *tiling)
{
    return tiling->warps_down * tiling->warps_across * tiling->split;
}

/* For each of the product's channel groups. */
int64_t rn_tiling_groups(const rn_tiling *tiling, const rn_mma_product *product,
                         const rn_follower *follower);

#endif
