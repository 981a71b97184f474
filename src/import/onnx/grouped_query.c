/* grouped_query.c: com.microsoft's GroupQueryAttention, which is a decoder's whole attention: norms
 * and rotation of queries and keys, the update of the cache, and the attention itself. */
#include <math.h>

#include "import/onnx/attention.h"
#include "import/onnx/operators.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/norm.h"
#include "ops/pad.h"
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
    if (rn_attr_int(b, node, "sliding_window_cache", 0) || rn_onnx_wants(node, 3))
        rn_refuse(b, "'sliding_window_cache' and 'output_qk' are not supported");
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

static rn_value *pad_to(rn_builder *b, rn_value *x, int axis, int64_t extent)
{
    rn_pad_attrs pad = {.mode = RN_PAD_CONSTANT};
    pad.after[axis] = extent - rn_dim(x, axis);
    return rn_pad(b, x, &pad, NULL);
}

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
    rn_value *fresh = in[QUERY_COUNTS] ? per_sequence(b, in[QUERY_COUNTS], in[QUERY])
                                       : rn_cast(b, rn_onnx_extent(b, in[QUERY], TOKENS), RN_I32);
    rn_value *starts = rn_with_scalar(b, RN_EXPR_MAX, rn_sub(b, lengths, fresh), 0);
    rn_value *places = rn_add(b, starts, rn_axis_index(b, RN_I32, &in[QUERY]->shape, TOKENS));
    if (rn_attr_int(b, node, "do_rotary", 0))
        rotate(b, node, in, places);

    for (int i = KEY; i <= VALUE; i++) {
        rn_value *past = in[PAST_KEY + i - KEY];
        out[i] = in[i];
        if (!past)
            continue;
        rn_onnx_check_rank(b, past, "the cache", 4, 4);
        past = pad_to(b, past, TOKENS,
                      rn_max_i64(rn_dim(past, TOKENS), rn_read_int(b, in[TOTAL_LENGTH])));
        out[i] = rn_scatter_elements(b, past, rn_broadcast(b, places, in[i]->shape), in[i], TOKENS,
                                     RN_SCATTER_REPLACE);
    }

    rn_value *until = lengths, *keys = rn_iota(b, RN_I32, rn_dim(out[KEY], TOKENS));
    if (rn_attr_int(b, node, "causal", 1))
        until = rn_min(b, rn_with_scalar(b, RN_EXPR_ADD, places, 1), lengths);
    rn_value *visible = rn_less(b, keys, until);
    int64_t window = rn_attr_int(b, node, "local_window_size", -1);
    if (window >= 0)
        visible = rn_binary(
            b, RN_EXPR_AND, visible,
            rn_binary(b, RN_EXPR_LE,
                      rn_with_scalar(b, RN_EXPR_SUB, until, (double)rn_min_i64(window, INT32_MAX)),
                      keys));
    rn_value *bias = rn_scalar(b, RN_F32, 0);
    if (in[BIAS]) {
        rn_onnx_check_rank(b, in[BIAS], "the bias", 4, 4);
        bias = pad_to(b, in[BIAS], WIDTH, rn_count(keys));
    }
    rn_onnx_attention a = {in[QUERY],
                           out[KEY],
                           out[VALUE],
                           rn_onnx_keep_where(b, visible, bias, -INFINITY),
                           rn_attr_float(b, node, "scale", 0),
                           rn_attr_float(b, node, "softcap", 0),
                           in[SINKS]};
    if (!a.sinks && rn_attr_int(b, node, "smooth_softmax", 0) == 1)
        a.sinks = rn_scalar(b, RN_F32, 0);
    rn_value *steps[RN_ONNX_ATTENTION_STEPS];
    out[0] = rn_onnx_merge_heads(b, rn_onnx_attend(b, &a, steps));
}

const rn_onnx_op rn_onnx_grouped_query_ops[] = {
    {"com.microsoft.GroupQueryAttention", 1, {1, INPUTS}, lower_grouped_query},
    {0},
};
