/* attention.c: attention for few queries over many keys. The keys are split between groups, so that
 * one query fills the device, and only those that it sees are read. */
#include "ops/attention.h"
#include "gpu/embedded.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"

#define BLOCK 64 /* of keys, for a team of RN_TEAM_GROUP_SIZE */
#define MAX_SPLITS 32
#define MAX_MADE_WIDTH 256

enum { BATCH, HEADS, TOKENS };

static void launch_sizes(rn_launch *launch, const rn_attention_sizes *s, int splits)
{
    rn_launch_constant(launch, "SPLITS", splits);
    rn_launch_constant(launch, "VALUE_WIDTH", s->value_width);
    rn_launch_extent(launch, "HEADS", s->heads);
    rn_launch_extent(launch, "QUERIES", s->queries);
}

static void launch_masks(rn_launch *launch, const rn_node *node, const rn_attention_sizes *s)
{
    static const struct {
        const char *operand, *is_given, *batch, *token;
    } bounds[] = {
        {"from", "HAS_FROM", "FROM_BATCH", "FROM_TOKEN"},
        {"until", "HAS_UNTIL", "UNTIL_BATCH", "UNTIL_TOKEN"},
    };
    for (int i = 0; i < 2; i++) {
        rn_value *bound = node->in[RN_ATTENTION_FROM + i];
        const int64_t *strides = i == 0 ? s->from : s->until;
        rn_launch_constant(launch, bounds[i].is_given, bound != NULL);
        if (!bound)
            continue;
        rn_launch_read(launch, bounds[i].operand, bound);
        rn_launch_number(launch, bounds[i].batch, strides[BATCH]);
        rn_launch_number(launch, bounds[i].token, strides[TOKENS]);
    }
    rn_value *bias = node->in[RN_ATTENTION_BIAS];
    rn_launch_constant(launch, "HAS_BIAS", bias != NULL);
    if (bias) {
        rn_launch_read(launch, "bias", bias);
        rn_launch_list(launch, "BIAS_STRIDES", s->bias, 4, RN_BIND_NUMBER);
    }
}

/* The map before it, which is mostly a rotation, is cheap enough to repeat in each group. */
static void launch_query(rn_launch *launch, rn_value *query)
{
    const rn_node *map = rn_claimable_map(launch->draft, query);
    int64_t width = rn_dim(query, -1);
    bool makes = map && width % 4 == 0 && width <= MAX_MADE_WIDTH;
    rn_launch_constant(launch, "MAKES_QUERY", makes);
    if (makes)
        rn_launch_inner(launch, map);
    else
        rn_launch_read(launch, "q", query);
}

static int64_t round_quads(int64_t width)
{
    int64_t quads = 1;
    while (4 * quads < width)
        quads *= 2;
    return quads;
}

static rn_status plan(rn_draft *draft, const rn_node *node)
{
    const rn_attention_attrs *attrs = node->attrs;
    rn_attention_sizes s = rn_attention_measure(node);
    int64_t rows = s.batch * s.heads * s.queries;
    int64_t blocks = rn_ceil_div(rn_size_class(draft, s.keys), BLOCK);
    int splits =
        rn_team_size(draft, rn_size_class(draft, rows) * BLOCK, rn_min_i64(blocks, MAX_SPLITS));
    rn_value *partials =
        rn_draft_temporary(draft, RN_F32, RN_SHAPE(rows * splits, s.value_width + 2));

    rn_launch launch;
    rn_launch_begin(&launch, draft, "attention", rn_kernel_attention);
    launch_query(&launch, node->in[RN_ATTENTION_QUERY]);
    rn_launch_read(&launch, "k", node->in[RN_ATTENTION_KEY]);
    rn_launch_read(&launch, "v", node->in[RN_ATTENTION_VALUE]);
    launch_masks(&launch, node, &s);
    rn_launch_write(&launch, "partials", partials);
    launch_sizes(&launch, &s, splits);
    rn_launch_constant(&launch, "MEMBERS_ADJACENT", true);
    rn_launch_constant(&launch, "WIDTH", s.width);
    rn_launch_constant(&launch, "ROUND_QUADS", round_quads(s.value_width));
    rn_launch_constant(&launch, "SHARING", s.heads / s.key_heads);
    rn_launch_extent(&launch, "KEYS", s.keys);
    rn_launch_float(&launch, "SCALE", (float)attrs->scale);
    rn_launch_constant(&launch, "HAS_SOFTCAP", attrs->softcap > 0);
    rn_launch_float(&launch, "SOFTCAP", (float)attrs->softcap);
    RN_TRY(rn_launch_teams(&launch, rows * splits, RN_TEAM_GROUP_SIZE, RN_TEAM_GROUP_SIZE));

    rn_launch_begin(&launch, draft, "attention_merge", rn_kernel_attention_merge);
    rn_launch_read(&launch, "partials", partials);
    rn_launch_write(&launch, "y", node->out[0]);
    launch_sizes(&launch, &s, splits);
    rn_launch_extent(&launch, "ROWS", rows);
    rn_launch_list(&launch, "Y_STRIDES", s.out, 3, RN_BIND_NUMBER);
    rn_launch_constant(&launch, "ZERO_BLIND", attrs->zeros == RN_ZERO_BLIND);
    rn_launch_constant(&launch, "ZERO_NAN", attrs->zeros == RN_ZERO_NAN);
    return rn_launch_items(&launch, rows * s.value_width);
}

const rn_variant rn_portable_attention = {&rn_op_attention, NULL, plan};
