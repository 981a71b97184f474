/* conv.c: plans products on the matrix unit, alone or with the window that reads them. */
#include "ops/conv.h"
#include <assert.h>
#include <math.h>

#include "gpu/embedded.h"
#include "gpu/mma/large.h"
#include "gpu/mma/mma.h"
#include "gpu/mma/tiling.h"
#include "gpu/mma/weights.h"
#include "ops/matmul.h"
#include "ops/pool.h"
#include "ops/reduce.h"

/* The kernel unrolls the window. */
#define MAX_WINDOW_TAPS 64

/* As in kernels/mma_conv_window.cl. */
typedef enum { WINDOW_WEIGHTED, WINDOW_MAX, WINDOW_MEAN } window_kind;

typedef struct {
    rn_mma_product product;
    rn_follower follower;
    window_kind kind;
} fusion;

static void declare_product(rn_launch *launch, const rn_mma_product *product)
{
    rn_mma_declare_input(launch, product);
    /* With a tile of rows or less, time goes to reading weights, which a second group speeds up. */
    launch->spreads = product->images * rn_mma_pixels(product) > RN_MMA_TILE_ROWS;
    rn_launch_constant(launch, "IDENTITY_PRODUCT", product->part_count == 0);
    rn_mma_declare_weights(launch, "weights", "bias", product, rn_plain_weight_layout(product));
}

static rn_status launch_tiling(rn_launch launch, const rn_mma_product *product,
                               const rn_follower *follower, const rn_tiling *tiling)
{
    rn_launch_constant(&launch, "ROW_TILES", tiling->row_tiles);
    rn_launch_constant(&launch, "COLUMN_TILES", tiling->column_tiles);
    rn_launch_constant(&launch, "WARPS_DOWN", tiling->warps_down);
    rn_launch_constant(&launch, "WARPS_ACROSS", tiling->warps_across);
    rn_launch_constant(&launch, "SPLIT", tiling->split);
    rn_launch_constant(&launch, "DEPTH", tiling->depth);
    rn_launch_constant(&launch, "STAGED", tiling->staged);
    rn_launch_constant(&launch, "RESIDENT", tiling->resident);
    rn_launch_local(&launch, tiling->local_bytes);
    if (follower) {
        rn_launch_constant(&launch, "TILE_H", tiling->tile[0]);
        rn_launch_constant(&launch, "TILE_W", tiling->tile[1]);
        rn_launch_constant(&launch, "PATCH_H", tiling->patch[0]);
        rn_launch_constant(&launch, "PATCH_W", tiling->patch[1]);
        rn_launch_constant(&launch, "STRIP", tiling->strip);
    }
    return rn_launch_grid(&launch, rn_tiling_groups(tiling, product, follower), product->groups, 1,
                          rn_tiling_warps(tiling) * RN_WARP_SIZE);
}

/* Ends the launch with the likeliest tiling, and for tuning with its rivals too. */
static rn_status launch_tilings(const rn_launch *launch, const rn_mma_product *product,
                                const rn_follower *follower)
{
    rn_tiling tilings[RN_MAX_TILINGS];
    int wanted = launch->draft->settings->tune ? RN_MAX_TILINGS : 1;
    for (int i = rn_choose_tilings(launch->draft, product, follower, tilings, wanted); i-- > 0;)
        RN_TRY(launch_tiling(*launch, product, follower, &tilings[i]));
    return RN_OK;
}

/* ---- A product alone ---- */

rn_status rn_mma_plan_product(rn_draft *draft, const rn_mma_product *product, const rn_node *node)
{
    if (rn_suits_warpgroups(draft, product))
        return rn_plan_for_warpgroups(draft, product, node);

    rn_launch launch;
    rn_launch_begin(&launch, draft, "mma_conv", rn_kernel_mma_conv);
    declare_product(&launch, product);
    rn_launch_extent(&launch, "ROWS", product->images * rn_mma_pixels(product));
    rn_launch_result(&launch, node);
    return launch_tilings(&launch, product, NULL);
}

rn_status rn_mma_plan_bare_product(rn_draft *draft, const rn_mma_product *product,
                                   const rn_node *node, rn_type type, rn_value **out)
{
    rn_node *bare = rn_draft_alloc(draft, sizeof *bare);
    if (!bare)
        return RN_ERR_MEMORY;
    rn_shape shape =
        RN_SHAPE(product->images * rn_mma_pixels(product), product->groups * product->columns);
    *bare = *node;
    bare->expr.count = 0;
    bare->out[0] = *out = rn_draft_temporary(draft, type, shape);
    return rn_mma_plan_product(draft, product, bare);
}

static bool suits_product(const rn_draft *draft, const rn_node *node)
{
    rn_mma_product product;
    return rn_mma_describe_any(draft, node, &product);
}

static rn_status plan_product(rn_draft *draft, const rn_node *node)
{
    rn_mma_product product;
    rn_mma_describe_any(draft, node, &product);
    return rn_mma_plan_product(draft, &product, node);
}

const rn_variant rn_variant_mma_conv = {&rn_op_conv, suits_product, plan_product};
const rn_variant rn_variant_mma_matmul = {&rn_op_matmul, suits_product, plan_product};

/* ---- A product and a window ---- */

static bool find_depthwise(const rn_node *node, rn_window *window, window_kind *kind)
{
    const rn_conv_attrs *attrs = node->attrs;
    *window = attrs->window;
    *kind = WINDOW_WEIGHTED;
    return attrs->groups == rn_dim(node->in[0], -1) && attrs->groups == rn_dim(node->out[0], -1) &&
           rn_is_weight(node->in[1]) && (!node->in[2] || rn_is_weight(node->in[2]));
}

static bool find_pool(const rn_node *node, rn_window *window, window_kind *kind)
{
    const rn_pool_attrs *attrs = node->attrs;
    *window = attrs->window;
    *kind = attrs->kind == RN_POOL_MAX ? WINDOW_MAX : WINDOW_MEAN;
    bool padded = false;
    for (int k = 0; k < window->rank; k++)
        padded = padded || window->axes[k].before > 0 || window->axes[k].after > 0;
    return attrs->kind == RN_POOL_MAX || (attrs->kind == RN_POOL_MEAN && !padded);
}

/* A reduction over the image is a pool whose window is the image. */
static bool find_reduction(const rn_node *node, rn_window *window, window_kind *kind)
{
    const rn_reduce_attrs *attrs = node->attrs;
    window->rank = node->in[0]->shape.rank - 2;
    for (int k = 0; k < window->rank; k++)
        window->axes[k] = (rn_window_axis){rn_dim(node->in[0], k + 1), .stride = 1, .dilation = 1};
    *kind = attrs->kind == RN_REDUCE_MAX ? WINDOW_MAX : WINDOW_MEAN;
    return attrs->axes == rn_axes_range(1, window->rank + 1) &&
           (attrs->kind == RN_REDUCE_MAX || attrs->kind == RN_REDUCE_MEAN);
}

static bool find_window(const rn_draft *draft, const rn_node *node, rn_window *window,
                        window_kind *kind)
{
    if (node->op == &rn_op_conv)
        return find_depthwise(node, window, kind);
    if (node->op == &rn_op_pool)
        return find_pool(node, window, kind);
    return !draft->graph->varies && find_reduction(node, window, kind);
}

static bool find_follower(const rn_draft *draft, const rn_node *node, fusion *out)
{
    int rank = node->in[0]->shape.rank - 2;
    rn_window window;
    if (rank < 1 || rank > 2 || !rn_mma_takes(draft, node->in[0]) ||
        !find_window(draft, node, &window, &out->kind) || rn_window_taps(&window) > MAX_WINDOW_TAPS)
        return false;

    rn_window_as_image(&window, out->follower.axes);
    out->follower.outputs[0] = rank == 2 ? rn_dim(node->out[0], 1) : 1;
    out->follower.outputs[1] = rn_dim(node->out[0], -2);
    return out->follower.axes[0].dilation == 1 && out->follower.axes[1].dilation == 1;
}

/* Takes the conv before the window along, unless its sum is so long that the overlap of patches
 * would cost more than a kernel. Of windows on their own, only a depthwise conv gains by a patch.
 */
static bool find_fusion(const rn_draft *draft, const rn_node *node, fusion *out)
{
    if (!find_follower(draft, node, out))
        return false;
    rn_value *between = node->in[0];
    rn_mma_product identity = rn_mma_identity(between);
    double alone = rn_estimate_product(draft, &identity, &out->follower);
    if (rn_used_once(between) &&
        rn_mma_describe(draft, rn_made_by(between, &rn_op_conv), &out->product) &&
        !(out->product.gathers && rn_suits_warpgroups(draft, &out->product)) &&
        rn_estimate_product(draft, &out->product, &out->follower) <
            rn_estimate_product(draft, &out->product, NULL) + alone)
        return true;
    out->product = identity;
    return out->kind == WINDOW_WEIGHTED && isfinite(alone);
}

static bool suits_fusion(const rn_draft *draft, const rn_node *node)
{
    fusion f;
    return find_fusion(draft, node, &f);
}

/* As floats, [taps, channels], and then the bias. */
static void pack_filter(const void *context, const void *const *sources, void *packed)
{
    const rn_node *node = context;
    const rn_value *weights = node->in[1], *bias = node->in[2];
    int64_t channels = rn_dim(weights, 0), taps = rn_count(weights) / channels;
    float *to = packed;
    for (int64_t c = 0; c < channels; c++) {
        for (int64_t tap = 0; tap < taps; tap++)
            to[tap * channels + c] =
                (float)rn_load_float(weights->type, sources[0], c * taps + tap);
        if (bias)
            to[taps * channels + c] = (float)rn_load_float(bias->type, sources[1], c);
    }
}

static void declare_filter(rn_launch *launch, const rn_node *node)
{
    rn_value *weights = node->in[1];
    rn_packing packing = {
        .layout = "mma filter",
        .sources = {weights, node->in[2]},
        .bytes = (size_t)(rn_count(weights) + rn_dim(weights, 0)) * sizeof(float),
        .pack = pack_filter,
        .context = node,
    };
    rn_launch_packed(launch, "window_weights", RN_F32, &packing);
}

static rn_status plan_fusion(rn_draft *draft, const rn_node *node)
{
    fusion f;
    bool found = find_fusion(draft, node, &f);
    assert(found); /* `suits` has found it too */
    (void)found;
    rn_launch launch;
    rn_launch_begin(&launch, draft, f.product.part_count > 0 ? "mma_conv_window" : "patch_window",
                    rn_kernel_mma_conv_window);
    declare_product(&launch, &f.product);
    rn_launch_constant(&launch, "WINDOW", f.kind);
    for (int k = 0; k < 2; k++) {
        const rn_window_axis *axis = &f.follower.axes[k];
        rn_launch_constant(&launch, k ? "WINDOW_W" : "WINDOW_H", axis->size);
        rn_launch_constant(&launch, k ? "WINDOW_STRIDE_W" : "WINDOW_STRIDE_H", axis->stride);
        rn_launch_number(&launch, k ? "WINDOW_BEFORE_W" : "WINDOW_BEFORE_H", axis->before);
        rn_launch_extent(&launch, k ? "RESULT_W" : "RESULT_H", f.follower.outputs[k]);
    }
    if (f.kind == WINDOW_WEIGHTED)
        declare_filter(&launch, node);
    if (f.product.part_count > 0)
        rn_launch_inner(&launch, node->in[0]->producer);
    rn_launch_result(&launch, node);
    return launch_tilings(&launch, &f.product, &f.follower);
}

const rn_variant rn_variant_mma_depthwise = {&rn_op_conv, suits_fusion, plan_fusion};
const rn_variant rn_variant_mma_pool = {&rn_op_pool, suits_fusion, plan_fusion};
const rn_variant rn_variant_mma_reduce = {&rn_op_reduce, suits_fusion, plan_fusion};
