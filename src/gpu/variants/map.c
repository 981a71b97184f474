/* map.c: elementwise work. */
#include "ops/map.h"

#include "gpu/embedded.h"
#include "gpu/variants/portable.h"

static rn_status plan_map(rn_draft *draft, const rn_node *node)
{
    int64_t count = rn_count(node->out[0]);
    rn_launch launch;
    rn_launch_begin(&launch, draft, "map", rn_kernel_map);
    rn_launch_extent(&launch, "COUNT", count);
    rn_launch_result(&launch, node);
    return rn_launch_items(&launch, rn_ceil_div(count, 4));
}

const rn_variant rn_portable_map = {&rn_op_map, NULL, plan_map};
