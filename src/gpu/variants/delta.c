/* delta.c: the gated delta rule and the causal convolution, each with its loop over the tokens
 * inside one launch. */
#include "gpu/embedded.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"
#include "gpu/view.h"
#include "ops/causal_conv.h"
#include "ops/gated_delta.h"

enum {
    MAX_KEY_WIDTH = 1024,
    LEAST_ROWS = 8, /* of a thread: with fewer, the exchange of sums outweighs the products */
    LOCAL_BYTES_PER_THREAD = 48,
    SMALL_GROUP = 32,
    LARGE_GROUP = 128,
    CONV_RUN = RN_CAUSAL_MAX_PAST + 1,
};

/* Declares a query, key or value, in place if it is a slice of a wider projection. */
static void read_heads(rn_launch *launch, const char *name, const char *at, const char *aligned,
                       rn_value *value)
{
    rn_view view = rn_view_deepest(value);
    if (view.strides[3] != 1)
        view = rn_view_dense(value);
    rn_launch_read(launch, name, view.base);
    const int64_t numbers[] = {view.start, view.strides[0], view.strides[1], view.strides[2]};
    rn_launch_list(launch, at, numbers, RN_COUNT_OF(numbers), RN_BIND_NUMBER);
    rn_launch_constant(launch, aligned, rn_view_has_runs(&view, 4));
}

static float epsilon_of(rn_unit_length norm)
{
    return norm.applies ? (float)norm.epsilon : -1;
}

/* A few heads are spread over as many units as they can reach. Many make larger groups, whose
 * loads cover more of a row. */
static int group_size_for(const rn_draft *draft, int64_t threads, int team_size)
{
    const rn_gpu_caps *caps = rn_caps(draft);
    int size = SMALL_GROUP;
    while (size < team_size || (size < LARGE_GROUP && threads / (2 * size) >= caps->compute_units))
        size *= 2;
    while (size * LOCAL_BYTES_PER_THREAD > caps->local_bytes)
        size /= 2;
    return size;
}

static rn_status plan_gated_delta(rn_draft *draft, const rn_node *node)
{
    const rn_gated_delta_attrs *attrs = node->attrs;
    rn_delta_sizes n = rn_delta_sizes_of(node);
    if (n.key_width > MAX_KEY_WIDTH)
        return rn_fail(RN_ERR_UNSUPPORTED, "keys wider than %d do not fit a group's registers",
                       MAX_KEY_WIDTH);

    rn_launch launch;
    rn_launch_begin(&launch, draft, "gated_delta", rn_kernel_gated_delta);
    read_heads(&launch, "q", "Q_AT", "Q_ALIGNED", node->in[RN_DELTA_QUERY]);
    read_heads(&launch, "k", "K_AT", "K_ALIGNED", node->in[RN_DELTA_KEY]);
    read_heads(&launch, "v", "V_AT", "V_ALIGNED", node->in[RN_DELTA_VALUE]);
    rn_launch_read(&launch, "first_state", node->in[RN_DELTA_STATE]);
    if (n.decay_width > 0)
        rn_launch_read(&launch, "g", node->in[RN_DELTA_DECAY]);
    rn_launch_optional(&launch, "beta", "HAS_BETA", node->in[RN_DELTA_BETA]);
    rn_launch_write(&launch, "y", node->out[RN_DELTA_OUTPUT]);
    rn_launch_write(&launch, "last_state", node->out[RN_DELTA_LAST_STATE]);
    if (attrs->keeps_states)
        rn_launch_write(&launch, "every_state", node->out[RN_DELTA_EVERY_STATE]);

    rn_launch_extent(&launch, "BATCH", n.batch);
    rn_launch_extent(&launch, "TOKENS", n.tokens);
    rn_launch_constant(&launch, "HEADS", n.value_heads);
    rn_launch_constant(&launch, "READERS", n.output_heads / n.value_heads);
    rn_launch_constant(&launch, "QUERY_REPEATS", n.output_heads / n.query_heads);
    rn_launch_constant(&launch, "KEY_REPEATS", n.value_heads / n.key_heads);
    rn_launch_constant(&launch, "KEY_WIDTH", n.key_width);
    rn_launch_constant(&launch, "VALUE_WIDTH", n.value_width);
    rn_launch_constant(&launch, "DECAY_WIDTH", n.decay_width);
    rn_launch_constant(&launch, "BETA_IS_LOGIT", attrs->beta_is_logit);
    rn_launch_constant(&launch, "KEEPS_STATES", attrs->keeps_states);
    rn_launch_float(&launch, "SCALE", (float)attrs->scale);
    rn_launch_float(&launch, "QUERY_EPSILON", epsilon_of(attrs->query_norm));
    rn_launch_float(&launch, "KEY_EPSILON", epsilon_of(attrs->key_norm));

    /* The team does not depend on the tokens, so neither does the order of a sum. */
    int registers = rn_caps(draft)->vector_accumulators, team_size = 1;
    while (team_size * rn_max_i64(registers, LEAST_ROWS) < n.key_width)
        team_size *= 2;
    rn_launch_constant(&launch, "READS_AHEAD", n.tokens > 1 && registers > LEAST_ROWS);
    rn_launch_constant(&launch, "MEMBERS_ADJACENT", 0);
    int64_t teams = n.value_heads * rn_ceil_div(n.value_width, 4);
    int group_size =
        group_size_for(draft, rn_size_class(draft, n.batch) * teams * team_size, team_size);
    return rn_launch_teams(&launch, n.batch * teams, team_size, group_size);
}

static rn_status plan_causal_conv(rn_draft *draft, const rn_node *node)
{
    const rn_causal_conv_attrs *attrs = node->attrs;
    rn_causal_sizes n = rn_causal_sizes_of(node);
    int run = n.tokens == 1 ? 1 : CONV_RUN;

    rn_launch launch;
    rn_launch_begin(&launch, draft, "causal_conv", rn_kernel_causal_conv);
    rn_launch_read(&launch, "x", node->in[RN_CAUSAL_X]);
    rn_launch_read(&launch, "weights", node->in[RN_CAUSAL_WEIGHTS]);
    rn_launch_read(&launch, "past", node->in[RN_CAUSAL_PAST]);
    rn_launch_optional(&launch, "bias", "HAS_BIAS", node->in[RN_CAUSAL_BIAS]);
    rn_launch_write(&launch, "y", node->out[RN_CAUSAL_Y]);
    rn_launch_write(&launch, "present", node->out[RN_CAUSAL_PRESENT]);

    rn_launch_extent(&launch, "BATCH", n.batch);
    rn_launch_extent(&launch, "TOKENS", n.tokens);
    rn_launch_constant(&launch, "CHANNELS", n.channels);
    rn_launch_constant(&launch, "TAPS", n.taps);
    rn_launch_constant(&launch, "DILATION", attrs->dilation);
    rn_launch_constant(&launch, "KEPT", n.kept);
    rn_launch_constant(&launch, "UNREAD", n.unread);
    rn_launch_constant(&launch, "TOKEN_STRIDE", n.token_stride);
    rn_launch_constant(&launch, "CHANNEL_STRIDE", n.channel_stride);
    rn_launch_constant(&launch, "SILU", attrs->silu);
    rn_launch_constant(&launch, "RUN", run);
    return rn_launch_items(&launch, n.batch * rn_ceil_div(n.tokens, run) * n.channels);
}

const rn_variant rn_portable_gated_delta = {&rn_op_gated_delta, NULL, plan_gated_delta};
const rn_variant rn_portable_causal_conv = {&rn_op_causal_conv, NULL, plan_causal_conv};
