/* attention.c: the Attention operator, and what others of its kind share with it. */
#include "import/onnx/attention.h"

#include <inttypes.h>
#include <math.h>

#include "import/onnx/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reshape.h"

enum { BATCH, HEADS, TOKENS, WIDTH };

rn_value *rn_onnx_split_heads(rn_builder *b, rn_value *x, int64_t heads)
{
    rn_onnx_check_rank(b, x, "an input", 3, 3);
    rn_require(b, heads >= 1 && rn_dim(x, 2) % heads == 0,
               "cannot split %" PRId64 " features into %" PRId64 " heads", rn_dim(x, 2), heads);
    x = rn_reshape(b, x, RN_SHAPE(rn_dim(x, 0), rn_dim(x, 1), heads, rn_dim(x, 2) / heads));
    return rn_move_axis(b, x, 2, HEADS);
}

rn_value *rn_onnx_merge_heads(rn_builder *b, rn_value *x)
{
    return rn_onnx_three_axes(b, rn_move_axis(b, x, HEADS, 2), 1, 2);
}

rn_value *rn_onnx_append_tokens(rn_builder *b, rn_value *past, rn_value *x)
{
    return past ? rn_concat(b, (rn_value *[]){past, x}, 2, TOKENS) : x;
}

rn_attention_attrs rn_onnx_attention_attrs(rn_builder *b, const rn_source_node *node,
                                           const rn_value *query)
{
    double scale = rn_attr_float(b, node, "scale", 0);
    return (rn_attention_attrs){scale != 0 ? scale : 1 / sqrt((double)rn_dim(query, -1)),
                                rn_attr_float(b, node, "softcap", 0)};
}

static rn_value *as_bound(rn_builder *b, rn_value *position)
{
    position = rn_with_scalar(b, RN_EXPR_MAX, position, 0);
    return rn_cast(b, rn_with_scalar(b, RN_EXPR_MIN, position, INT32_MAX), RN_I32);
}

rn_value *rn_onnx_key_bound(rn_builder *b, const rn_value *query, rn_value *offset, int64_t shift)
{
    rn_value *places = rn_add(b, rn_axis_index(b, RN_I64, &query->shape, TOKENS), offset);
    return as_bound(b, rn_add(b, places, rn_scalar_int(b, RN_I64, shift)));
}

rn_value *rn_onnx_score_bias(rn_builder *b, rn_value *mask, int64_t keys)
{
    rn_onnx_check_rank(b, mask, "the mask", 1, 4);
    if (mask->type == RN_BOOL)
        mask = rn_onnx_keep_where(b, mask, rn_scalar(b, RN_F32, 0), -INFINITY);
    else if (!rn_type_is_float(mask->type))
        mask = rn_cast(b, mask, RN_F32);
    mask = rn_unsqueeze(b, mask, rn_axes_range(0, 4 - mask->shape.rank));
    rn_pad_attrs pad = {.mode = RN_PAD_CONSTANT};
    pad.after[WIDTH] = rn_max_i64(keys - rn_dim(mask, WIDTH), 0);
    return rn_pad(b, mask, &pad, rn_scalar(b, mask->type, -INFINITY));
}

/* ---- Attention ---- */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_LENGTHS };

/* Sets the bounds that the windows, causality and the keys' lengths make. */
static void bound_keys(rn_builder *b, const rn_source_node *node, rn_value *const *in,
                       rn_value **core)
{
    rn_value *lengths = in[KEY_LENGTHS] ? rn_along_axis(b, in[KEY_LENGTHS], BATCH, 4) : NULL;
    rn_value *offset = in[PAST_KEY] ? rn_onnx_extent(b, in[PAST_KEY], TOKENS)
                       : lengths    ? rn_sub(b, lengths, rn_onnx_extent(b, in[QUERY], TOKENS))
                                    : rn_scalar_int(b, RN_I64, 0);
    int64_t left = rn_attr_int(b, node, "left_window_size", -1);
    int64_t right =
        rn_attr_int(b, node, "is_causal", 0) ? 0 : rn_attr_int(b, node, "right_window_size", -1);
    if (left >= 0)
        core[RN_ATTENTION_FROM] =
            rn_onnx_key_bound(b, in[QUERY], offset, -rn_min_i64(left, INT32_MAX));
    rn_value *until =
        right < 0 ? NULL
                  : rn_onnx_key_bound(b, in[QUERY], offset, rn_min_i64(right, INT32_MAX) + 1);
    if (lengths)
        until = until ? rn_min(b, until, as_bound(b, lengths)) : as_bound(b, lengths);
    core[RN_ATTENTION_UNTIL] = until;
}

static void lower_attention(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    bool packed = in[QUERY]->shape.rank == 3;
    for (int i = QUERY; i <= VALUE; i++) {
        const char *heads = i == QUERY ? "q_num_heads" : "kv_num_heads";
        if (packed)
            in[i] = rn_onnx_split_heads(b, in[i], rn_onnx_required_int(b, node, heads));
        rn_onnx_check_rank(b, in[i], "an input", 4, 4);
    }
    rn_require(b, !in[PAST_KEY] == !in[PAST_VALUE], "past keys and values must come together");
    if (in[PAST_KEY])
        rn_onnx_check_rank(b, in[PAST_KEY], "the past keys", 4, 4);
    out[1] = rn_onnx_append_tokens(b, in[PAST_KEY], in[KEY]);
    out[2] = rn_onnx_append_tokens(b, in[PAST_VALUE], in[VALUE]);

    rn_value *core[RN_ATTENTION_INPUTS] = {in[QUERY], out[1], out[2]}, *steps[RN_SCORES_STEPS];
    if (in[MASK])
        core[RN_ATTENTION_BIAS] = rn_onnx_score_bias(b, in[MASK], rn_dim(out[1], TOKENS));
    bound_keys(b, node, in, core);
    rn_attention_attrs attrs = rn_onnx_attention_attrs(b, node, in[QUERY]);
    if (in[MASK] || in[KEY_LENGTHS] || rn_attr_find(node, "left_window_size"))
        attrs.zeros = RN_ZERO_BLIND;

    int64_t step = rn_attr_int(b, node, "qk_matmul_output_mode", 0);
    rn_require(b, step >= 0 && step < RN_SCORES_STEPS, "'qk_matmul_output_mode' is %" PRId64, step);
    if (rn_onnx_wants(node, 3)) {
        out[0] = rn_spell_attention(b, core, &attrs, NULL, steps);
        out[3] = rn_cast(b, steps[step], in[QUERY]->type);
    } else {
        out[0] = rn_attention(b, core, &attrs);
    }
    if (packed)
        out[0] = rn_onnx_merge_heads(b, out[0]);
}

const rn_onnx_op rn_onnx_attention_ops[] = {
    {"Attention", 23, {3, 7}, lower_attention},
    {0},
};
