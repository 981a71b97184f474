/* product.h: a convolution or a matmul with constant weights, as kernels/mma_product.clh sees it.
 */
#ifndef RN_GPU_MMA_PRODUCT_H
#define RN_GPU_MMA_PRODUCT_H

#include "gpu/launch.h"
#include "ops/window.h"

/* The kernels' own constants. */
#define RN_WARP_SIZE 32
#define RN_MMA_TILE_ROWS 8
#define RN_MMA_TILE_COLUMNS 16
#define RN_MMA_STEP 32
#define RN_MMA_OCTET 8
#define RN_WARPGROUP_TILE 64 /* rows, columns and terms */

#define RN_MMA_PTX_LEVEL 80
#define RN_MMA_MAX_PARTS 3

/* A spatial axis: down the image, or across it. */
typedef struct {
    rn_window_axis window;
    int64_t inputs, outputs;
    int64_t stride; /* in x, of one input from the next */
} rn_mma_axis;

/* Several matmuls of one input can be one product, with their columns side by side. */
typedef struct {
    rn_value *weights, *bias;
    bool columns_last; /* the weights are [terms, columns], not [columns, terms] */
    int64_t columns;
} rn_mma_part;

/* As in kernels/warp.clh. The weights that go with either kind of bytes are signed. */
typedef enum { RN_MMA_HALVES, RN_MMA_BFLOATS, RN_MMA_SIGNED, RN_MMA_UNSIGNED } rn_mma_factors;

typedef struct {
    rn_value *x;    /* perhaps further up than the node's own input */
    rn_type x_type; /* as it is stored, which differs in some rings */
    int64_t start, image_stride, channel_stride;
    bool gathers; /* x has to be read an element at a time */

    /* Other factors pass for halves on their way to the unit: bytes in pairs, which all strides and
     * `channels` then count. */
    rn_mma_factors factors;
    int32_t x_zero;

    int64_t images;
    rn_mma_axis axes[2];
    int64_t groups, channels, columns; /* the last two are for each group */
    bool splits_sum; /* the groups share out one matmul's terms, and the first has its bias */

    rn_mma_part parts[RN_MMA_MAX_PARTS];
    int part_count; /* 0 for the identity */
} rn_mma_product;

/* Whether this session lets the matrix unit round `value` to halves. */
bool rn_mma_takes(const rn_draft *draft, const rn_value *value);

/* False unless `node`, which may be NULL, is a product that the matrix unit can and may run. */
bool rn_mma_describe(const rn_draft *draft, const rn_node *node, rn_mma_product *out);

/* The same, and also for bfloat16 and for bytes, which only kernels/mma_conv.cl takes. */
bool rn_mma_describe_any(const rn_draft *draft, const rn_node *node, rn_mma_product *out);

/* The product that leaves a dense image [N, (H,) W, C] as it is. */
rn_mma_product rn_mma_identity(rn_value *image);

/* Adds the columns of `other`, if both are matmuls that read the same. */
bool rn_mma_join(rn_mma_product *product, const rn_mma_product *other);

/* The axes of a window of rank 1 or 2, as those of an image. */
void rn_window_as_image(const rn_window *window, rn_window_axis axes[2]);

/* Declares `x`, COLUMNS, and all that kernels/mma_pixels.clh needs. */
void rn_mma_declare_input(rn_launch *launch, const rn_mma_product *product);

/* Where channels lie far apart, as in a planar image, the sum goes through taps fastest. */
static inline bool rn_mma_takes_taps_first(const rn_mma_product *product)
{
    return product->gathers && product->channel_stride != 1;
}

static inline bool rn_mma_has_bytes(const rn_mma_product *product)
{
    return product->factors >= RN_MMA_SIGNED;
}

/* Whether padding has to be read as something other than zero bits. */
static inline bool rn_mma_fills(const rn_mma_product *product)
{
    bool has_window = false;
    for (int k = 0; k < 2; k++) {
        const rn_window_axis *window = &product->axes[k].window;
        has_window = has_window || window->size > 1 || window->before > 0 || window->after > 0;
    }
    return has_window && product->x_zero != 0;
}

static inline int64_t rn_mma_pixels(const rn_mma_product *product)
{
    return product->axes[0].outputs * product->axes[1].outputs;
}
static inline int64_t rn_mma_taps(const rn_mma_product *product)
{
    return product->axes[0].window.size * product->axes[1].window.size;
}
static inline int64_t rn_mma_terms(const rn_mma_product *product)
{
    return rn_mma_taps(product) * product->channels;
}
static inline int64_t rn_mma_steps(const rn_mma_product *product)
{
    return rn_ceil_div(rn_mma_terms(product), RN_MMA_STEP);
}

#endif
