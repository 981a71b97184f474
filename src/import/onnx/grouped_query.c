/* grouped_query.c: com.microsoft's GroupQueryAttention, which is a decoder's whole attention: norms
 * and rotation of queries and keys, the update of the cache, and the attention itself. */
#include "import/lower.h"
#include "import/onnx/attention.h"
#include "import/onnx/operators.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/norm.h"
#include "ops/overwrite.h"
#include "ops/reshape.h"

enum { BATCH, HEADS, TOKENS, WIDTH };

/* clang-format off */
enum {
    QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, LAST_POSITIONS, TOTAL_LENGTH, COSINES, SINES,
    POSITIONS, BIAS, SINKS, KEY_SCALE, VALUE_SCALE, QUERY_GAIN, KEY_GAIN, QUERY_COUNTS, INPUTS
};
/* clang-format on */

static void refuse_unsupported(rn_builder *b, const rn_source_node *node, rn_value *const *in)
{
    if (in[KEY_SCALE] || in[VALUE_SCALE] || (in[PAST_KEY] && in[PAST_KEY]->type != in[QUERY]->type))
        rn_refuse(b, "a quantised cache is not supported");
    if (rn_onnx_wants(node, 3))
        rn_refuse(b, "'output_qk' is not supported");
}

static void split_heads(rn_builder *b, const rn_source_node *node, rn_value **in)
{
    int64_t shared = rn_onnx_required_int(b, node, "kv_num_heads");
    const int64_t heads[] = {rn_onnx_required_int(b, node, "num_heads"), shared, shared};
    rn_require(b, !in[KEY] == !in[VALUE], "keys and values must come together");
    if (!in[KEY]) {
        int64_t all = rn_check_sum(b, heads[QUERY], rn_check_product(b, 2, shared));
        rn_onnx_split(b, rn_onnx_split_heads(b, in[QUERY], all), HEADS, heads, 0, 3, in);
        return;
    }
    for (int i = QUERY; i <= VALUE; i++)
        in[i] = rn_onnx_split_heads(b, in[i], heads[i]);
}

static void normalize(rn_builder *b, const rn_source_node *node, rn_value **in)
{
    float epsilon = rn_attr_float(b, node, "qk_norm_epsilon", 1e-6f);
    for (int i = QUERY; i <= KEY && in[QUERY_GAIN + i]; i++) {
        const char *own = i == QUERY ? "q_norm_epsilon" : "k_norm_epsilon";
        rn_norm_attrs attrs = {rn_axis(WIDTH), false, rn_attr_float(b, node, own, epsilon)};
        in[i] = rn_mul(b, rn_norm(b, in[i], &attrs), in[QUERY_GAIN + i]);
    }
}

/* `places` [batch, 1, tokens, 1] serve unless the node is given positions. */
static void rotate(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value *places)
{
    rn_require(b, in[COSINES] && in[SINES], "'do_rotary' needs the cosines and sines");
    rn_value *positions =
        in[POSITIONS] ? in[POSITIONS] : rn_squeeze(b, places, rn_axis(HEADS) | rn_axis(WIDTH));
    rn_value *cosines = rn_gather(b, in[COSINES], positions, 0, 0);
    rn_value *sines = rn_gather(b, in[SINES], positions, 0, 0);
    bool interleaved = rn_attr_int(b, node, "rotary_interleaved", 0);
    for (int i = QUERY; i <= KEY; i++)
        if (rn_count(in[i]) > 0)
            in[i] = rn_onnx_rotate(b, in[i], cosines, sines, interleaved);
}

/* An integer for each sequence, as RN_I32 [batch, 1, 1, 1]. */
static rn_value *per_sequence(rn_builder *b, rn_value *numbers, const rn_value *query)
{
    return rn_reshape(b, rn_cast(b, numbers, RN_I32), RN_SHAPE(rn_dim(query, BATCH), 1, 1, 1));
}

/* Passes merge equal iotas, but not equal extents. So this way all layers share their positions. */
static rn_value *token_count(rn_builder *b, const rn_value *x)
{
    return rn_slice(b, rn_iota(b, RN_I32, rn_dim(x, TOKENS) + 1), 0, rn_dim(x, TOKENS), 1);
}

/* By how much the total length exceeds the past cache's extent. */
static rn_value *lacking_positions(rn_builder *b, rn_value *const *in)
{
    rn_value *total = rn_onnx_scalar(b, rn_cast(b, in[TOTAL_LENGTH], RN_I64));
    return rn_sub(b, total, rn_onnx_extent(b, in[PAST_KEY], TOKENS));
}

/* The positions that a cache of `kept` needs: as many as it has, if it has room to spare. */
static int64_t cache_extent(rn_builder *b, rn_value *const *in, int64_t kept, rn_value **starts)
{
    rn_value *lacking = lacking_positions(b, in);
    if (lacking->constant || b->resolve) /* what is read must not change with every token */
        return rn_check_sum(b, kept, rn_read_int(b, rn_with_scalar(b, RN_EXPR_MAX, lacking, 0)));

    /* A graph for many lengths cannot read it. That one grows, and fails if the total says no. */
    int64_t fresh = rn_dim(in[KEY], TOKENS);
    *starts = rn_onnx_keep_where(b, rn_equal(b, lacking, rn_onnx_extent(b, in[KEY], TOKENS)),
                                 *starts, -1);
    return kept + fresh;
}

/* Writes the new keys and values into the caches. Returns whether those have room to spare. */
static bool update_caches(rn_builder *b, rn_value *const *in, rn_value *starts, rn_value **out)
{
    out[KEY] = in[KEY];
    out[VALUE] = in[VALUE];
    if (!in[PAST_KEY])
        return false;
    rn_onnx_check_rank(b, in[PAST_KEY], "the past keys", 4, 4);
    int64_t kept = rn_dim(in[PAST_KEY], TOKENS), extent = cache_extent(b, in, kept, &starts);
    for (int i = KEY; i <= VALUE; i++) {
        /* Exports leave the width of a cache open, so an empty one may have any. */
        rn_value *past = kept > 0 ? in[PAST_KEY + i - KEY] : rn_slice(b, in[i], TOKENS, 0, 0);
        out[i] = rn_overwrite(b, past, in[i], starts, TOKENS, extent);
    }
    return extent == kept;
}

/* ---- Caches that keep little more than the window ---- */

/* One that is shorter than the window has to grow. So does one that holds the whole past of a
 * session with a capacity: it is then written in place, where sliding would move it for each token.
 */
static bool slides(rn_builder *b, const rn_source_node *node, rn_value *const *in, int64_t window)
{
    if (!rn_attr_int(b, node, "sliding_window_cache", 0) || !in[PAST_KEY])
        return false;
    rn_require(b, window > 0, "'sliding_window_cache' needs a window");
    rn_onnx_check_rank(b, in[PAST_KEY], "the past keys", 4, 4);
    rn_value *grows = rn_equal(b, lacking_positions(b, in), rn_onnx_extent(b, in[KEY], TOKENS));
    if (rn_state_has_capacity(b) && (!(grows->constant || b->resolve) || rn_read_int(b, grows)))
        return false;
    return rn_dim(in[PAST_KEY], TOKENS) >= window;
}

/* The position in a cache's first row after `count` tokens. When it is full, all goes at once that
 * the next token does not see. */
static rn_value *first_kept(rn_builder *b, rn_value *count, int64_t extent, int64_t window)
{
    double stride = (double)(extent - window + 1);
    rn_value *steps = rn_with_scalar(b, RN_EXPR_SUB, count, (double)window);
    steps = rn_with_scalar(b, RN_EXPR_DIV, rn_with_scalar(b, RN_EXPR_MAX, steps, 0), stride);
    return rn_with_scalar(b, RN_EXPR_MUL, steps, stride);
}

/* Attention reads the past with the new rows behind it, and its bounds are moved to match. The
 * present is what is left of that. */
static void slide_caches(rn_builder *b, rn_value *const *in, rn_value *starts, rn_value *lengths,
                         int64_t window, rn_value **core, rn_value **out)
{
    if (in[BIAS])
        rn_refuse(b, "a bias is not supported with 'sliding_window_cache'");
    int64_t kept = rn_dim(in[PAST_KEY], TOKENS), extent = kept + rn_dim(in[KEY], TOKENS);
    rn_value *first = first_kept(b, starts, kept, window);
    rn_value *shifts = rn_sub(b, first_kept(b, lengths, kept, window), first);
    rn_value *rows = rn_add(b, rn_squeeze(b, shifts, rn_axis(HEADS) | rn_axis(TOKENS)),
                            rn_iota(b, RN_I32, kept));
    rows = rn_with_scalar(b, RN_EXPR_MIN, rows, (double)(extent - 1));
    for (int i = KEY; i <= VALUE; i++) {
        core[i] = rn_overwrite(b, in[PAST_KEY + i - KEY], in[i], rn_sub(b, starts, first), TOKENS,
                               extent);
        out[i] = rn_gather(b, core[i], rows, TOKENS, 1);
    }
    core[RN_ATTENTION_UNTIL] = rn_sub(b, core[RN_ATTENTION_UNTIL], first);
}

/* ---- The operator ---- */

static void lower_grouped_query(rn_builder *b, const rn_source_node *node, rn_value **in,
                                rn_value **out)
{
    rn_require(b, in[LAST_POSITIONS] && in[TOTAL_LENGTH], "the lengths are missing");
    rn_require(b, !in[PAST_KEY] == !in[PAST_VALUE], "past keys and values must come together");
    refuse_unsupported(b, node, in);
    split_heads(b, node, in);
    normalize(b, node, in);

    /* A prompt that is shorter than the batch's longest is padded on the right. */
    rn_value *lengths =
        rn_with_scalar(b, RN_EXPR_ADD, per_sequence(b, in[LAST_POSITIONS], in[QUERY]), 1);
    rn_value *fresh =
        in[QUERY_COUNTS] ? per_sequence(b, in[QUERY_COUNTS], in[QUERY]) : token_count(b, in[QUERY]);
    rn_value *starts = rn_with_scalar(b, RN_EXPR_MAX, rn_sub(b, lengths, fresh), 0);
    rn_value *places = rn_add(b, starts, rn_axis_index(b, RN_I32, &in[QUERY]->shape, TOKENS));
    if (rn_attr_int(b, node, "do_rotary", 0))
        rotate(b, node, in, places);

    rn_attention_attrs attrs = rn_onnx_attention_attrs(b, node, in[QUERY]);
    rn_value *core[RN_ATTENTION_INPUTS] = {in[QUERY]}, **until = &core[RN_ATTENTION_UNTIL];
    *until = lengths;
    if (rn_attr_int(b, node, "causal", 1))
        *until = rn_min(b, rn_with_scalar(b, RN_EXPR_ADD, places, 1), lengths);
    int64_t window = rn_min_i64(rn_attr_int(b, node, "local_window_size", -1), INT32_MAX);
    if (slides(b, node, in, window)) {
        slide_caches(b, in, starts, lengths, window, core, out);
        attrs.has_spare_keys = true;
    } else {
        attrs.has_spare_keys = update_caches(b, in, starts, out);
        core[KEY] = out[KEY];
        core[VALUE] = out[VALUE];
    }
    if (in[BIAS])
        core[RN_ATTENTION_BIAS] = rn_onnx_score_bias(b, in[BIAS], rn_dim(core[KEY], TOKENS));
    if (window >= 0)
        core[RN_ATTENTION_FROM] = rn_with_scalar(b, RN_EXPR_SUB, *until, (double)window);

    if (!in[SINKS] && rn_attr_int(b, node, "smooth_softmax", 0) == 1)
        in[SINKS] = rn_scalar(b, RN_F32, 0);
    out[0] = rn_onnx_merge_heads(b, in[SINKS] ? rn_spell_attention(b, core, &attrs, in[SINKS], NULL)
                                              : rn_attention(b, core, &attrs));
}

const rn_onnx_op rn_onnx_grouped_query_ops[] = {
    {"com.microsoft.GroupQueryAttention", 1, {1, INPUTS}, lower_grouped_query},
    {0},
};
