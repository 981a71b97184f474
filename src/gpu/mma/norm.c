/* norm.c: plans a norm whose rows fit in a warp's registers. */
#include <assert.h>

#include "ops/norm.h"

#include "gpu/embedded.h"
#include "gpu/mma/large.h"
#include "gpu/mma/mma.h"
#include "gpu/mma/tiling.h"
#include "gpu/variants/parts.h"
#include "gpu/view.h"
#include "ops/matmul.h"

#define MAX_WIDTH 1536 /* with its gain and bias, a lane's share takes 144 registers */
#define MAX_WARPS 4

#define MAX_PARTS 4
#define MAX_PART_FLOATS 4096 /* of a row */
#define PART_NANOSECONDS 150

/* The elements of a row, if the norm's axes are the last ones, else 0. */
static int64_t row_width(const rn_node *node)
{
    const rn_shape *shape = &node->in[0]->shape;
    rn_axes axes = ((const rn_norm_attrs *)node->attrs)->axes;
    for (int first = 0; first < shape->rank; first++) {
        if (axes == rn_axes_range(first, shape->rank))
            return rn_shape_product(shape, first, shape->rank);
    }
    return 0;
}

/* The width is baked in. Where shapes vary, only a gain or a bias shows that it does not. */
static bool width_is_fixed(const rn_draft *draft, const rn_node *node)
{
    bool fixed = !draft->graph->varies;
    for (int i = node->own_count; i < node->in_count; i++)
        fixed = fixed || (rn_is_weight(node->in[i]) && rn_count(node->in[i]) == row_width(node));
    return fixed;
}

/* Then the epilogue's loads can precede the wait for earlier kernels. */
static bool fetches_only_constants(const rn_node *node)
{
    for (int i = 0; i < node->expr.count; i++) {
        const rn_term *term = &node->expr.terms[i];
        if (term->op == RN_EXPR_INPUT && !node->in[term->input]->constant)
            return false;
    }
    return true;
}

static bool suits(const rn_draft *draft, const rn_node *node)
{
    int64_t width = row_width(node);
    return rn_caps(draft)->ptx_level >= RN_MMA_PTX_LEVEL && width > 0 && width % 4 == 0 &&
           width <= MAX_WIDTH && width_is_fixed(draft, node);
}

/* ---- The matmul before it ---- */

/* With few rows and a long sum, a matmul waits for each unit to read all terms of its tile. It is
 * quicker with the terms shared out too, if the norm adds up the parts; the more so if that makes
 * it one for warpgroups. False if it is not. */
static bool find_split_product(const rn_draft *draft, const rn_node *matmul, int64_t width,
                               rn_mma_product *best)
{
    rn_mma_product whole;
    if (!rn_mma_describe(draft, matmul, &whole) || whole.columns != width || whole.gathers ||
        rn_suits_warpgroups(draft, &whole) || !rn_can_claim(draft, matmul))
        return false;
    double least = rn_estimate_product(draft, &whole, NULL);
    *best = whole;
    for (int parts = 2; parts <= MAX_PARTS && parts * width <= MAX_PART_FLOATS; parts++) {
        if (whole.channels % ((int64_t)parts * RN_MMA_STEP) != 0)
            continue;
        rn_mma_product split = whole;
        split.splits_sum = true;
        split.groups = parts;
        split.channels /= parts;
        double nanoseconds =
            rn_suits_warpgroups(draft, &split)
                ? 0
                : rn_estimate_product(draft, &split, NULL) + parts * PART_NANOSECONDS;
        if (nanoseconds <= least) {
            least = nanoseconds;
            *best = split;
        }
    }
    return best->splits_sum;
}

/* ---- The norm ---- */

static rn_status plan(rn_draft *draft, const rn_node *node)
{
    const rn_norm_attrs *attrs = node->attrs;
    int64_t width = row_width(node);
    assert(width > 0);
    int64_t rows = rn_count(node->in[0]) / width;
    int lanes = RN_WARP_SIZE;
    while (lanes * 2 >= width)
        lanes /= 2;
    int64_t warps_per_unit =
        rn_size_class(draft, rows) * lanes / RN_WARP_SIZE / rn_caps(draft)->compute_units;
    int group_size = (int)rn_clamp_i64(warps_per_unit, 1, MAX_WARPS) * RN_WARP_SIZE;

    rn_value *x = node->in[0];
    const rn_node *matmul = rn_sole_producer(x, &rn_op_matmul);
    rn_mma_product product;
    bool adds_parts = find_split_product(draft, matmul, width, &product);
    if (adds_parts)
        RN_TRY(rn_mma_plan_bare_product(draft, &product, matmul, RN_F32, &x));

    rn_launch launch;
    rn_launch_begin(&launch, draft, "warp_norm", rn_kernel_warp_norm);
    rn_launch_extent(&launch, "ROWS", rows);
    rn_launch_constant(&launch, "WIDTH", width);
    rn_launch_constant(&launch, "LANES", lanes);
    rn_launch_constant(&launch, "CENTERED", attrs->centered);
    rn_launch_constant(&launch, "FETCHES_CONSTANTS",
                       warps_per_unit <= MAX_WARPS && fetches_only_constants(node));
    rn_launch_float(&launch, "EPSILON", (float)attrs->epsilon);
    rn_launch_constant(&launch, "PARTS", adds_parts ? product.groups : 1);
    rn_launch_read(&launch, "x", x);
    if (adds_parts)
        rn_launch_inner(&launch, matmul);
    rn_launch_result(&launch, node);
    return rn_launch_grid(&launch, rn_ceil_div(rows * lanes, group_size), 1, 1, group_size);
}

const rn_variant rn_variant_warp_norm = {&rn_op_norm, suits, plan};
