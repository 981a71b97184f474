/* pool.c: pooling. */
#include "ops/pool.h"

#include "gpu/embedded.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"

#define TAPS_PER_MEMBER 6 /* at least, so that a 3x3 window is never split */

static rn_status plan_pool(rn_draft *draft, const rn_node *node)
{
    const rn_pool_attrs *attrs = node->attrs;
    const rn_window *window = &attrs->window;
    RN_TRY(rn_check_window(node, window));
    int64_t channels = rn_dim(node->out[0], -1), pixels = rn_count(node->out[0]) / channels;
    int64_t quads = rn_ceil_div(channels, 4);

    rn_launch launch;
    rn_launch_begin(&launch, draft, "pool", rn_kernel_pool);
    rn_launch_read_in_place(&launch, "x", node->in[0]);
    rn_launch_result(&launch, node);
    rn_launch_window(&launch, node, window);
    rn_launch_combination(&launch, attrs->kind == RN_POOL_MAX ? RN_COMBINE_MAX : RN_COMBINE_SUM,
                          node->in[0]->type);
    rn_launch_extent(&launch, "PIXELS", pixels);
    rn_launch_extent(&launch, "CHANNELS", channels);
    rn_launch_number(&launch, "ALIGNED", channels % 4 == 0);
    rn_launch_constant(&launch, "MEAN", attrs->kind == RN_POOL_MEAN);
    if (attrs->kind == RN_POOL_MEAN) {
        rn_launch_list(&launch, "COUNTED_BEFORE", attrs->counted_before, window->rank,
                       RN_BIND_NUMBER);
        rn_launch_list(&launch, "COUNTED_AFTER", attrs->counted_after, window->rank,
                       RN_BIND_NUMBER);
    }
    int team_size = rn_team_size(draft, rn_size_class(draft, pixels * quads),
                                 rn_window_taps(window) / TAPS_PER_MEMBER);
    return rn_launch_teams(&launch, pixels * quads, team_size, RN_TEAM_GROUP_SIZE);
}

const rn_variant rn_portable_pool = {&rn_op_pool, NULL, plan_pool};
