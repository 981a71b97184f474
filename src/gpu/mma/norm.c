/* norm.c: plans a norm whose rows fit in a warp's registers. */
#include <assert.h>

#include "ops/norm.h"

#include "gpu/embedded.h"
#include "gpu/mma/mma.h"

#define MAX_WIDTH 1536 /* with its gain and bias, a lane's share takes 144 registers */
#define MAX_WARPS 4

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

static bool suits(const rn_draft *draft, const rn_node *node)
{
    int64_t width = row_width(node);
    return rn_caps(draft)->ptx_level >= RN_MMA_PTX_LEVEL && width > 0 && width % 4 == 0 &&
           width <= MAX_WIDTH && width_is_fixed(draft, node);
}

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

    rn_launch launch;
    rn_launch_begin(&launch, draft, "warp_norm", rn_kernel_warp_norm);
    rn_launch_extent(&launch, "ROWS", rows);
    rn_launch_constant(&launch, "WIDTH", width);
    rn_launch_constant(&launch, "LANES", lanes);
    rn_launch_constant(&launch, "CENTERED", attrs->centered);
    rn_launch_float(&launch, "EPSILON", (float)attrs->epsilon);
    rn_launch_read(&launch, "x", node->in[0]);
    rn_launch_result(&launch, node);
    return rn_launch_grid(&launch, rn_ceil_div(rows * lanes, group_size), 1, 1, group_size);
}

const rn_variant rn_variant_warp_norm = {&rn_op_norm, suits, plan};
