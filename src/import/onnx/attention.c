/* attention.c: Attention, spelled out in core operators. */
#include "import/onnx/attention.h"

#include <inttypes.h>
#include <math.h>

#include "import/onnx/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/softmax.h"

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

/* ---- Attention ---- */

static rn_value *both(rn_builder *b, rn_value *x, rn_value *y)
{
    return x && y ? rn_binary(b, RN_EXPR_AND, x, y) : x ? x : y;
}

rn_value *rn_onnx_band(rn_builder *b, const rn_value *query, const rn_value *key, rn_value *offset,
                       int64_t left, int64_t right)
{
    if (left < 0 && right < 0)
        return NULL;
    rn_value *queries = rn_add(b, rn_axis_index(b, RN_I64, &query->shape, TOKENS), offset);
    rn_value *ahead = rn_sub(b, rn_iota(b, RN_I64, rn_dim(key, TOKENS)), queries);
    return both(
        b, left < 0 ? NULL : rn_binary(b, RN_EXPR_LE, rn_scalar_int(b, RN_I64, -left), ahead),
        right < 0 ? NULL : rn_binary(b, RN_EXPR_LE, ahead, rn_scalar_int(b, RN_I64, right)));
}

/* A product in which the heads of `x` that share a head of `shared` are rows of one matrix. */
static rn_value *grouped_product(rn_builder *b, rn_value *x, rn_value *shared, bool transposed)
{
    rn_shape shape = x->shape;
    int64_t heads = shape.dims[HEADS], groups = rn_dim(shared, HEADS);
    rn_require(b, groups >= 1 && heads % groups == 0, "%" PRId64 " heads cannot share %" PRId64,
               heads, groups);
    x = rn_reshape(b, x,
                   RN_SHAPE(shape.dims[BATCH], groups, heads / groups * shape.dims[TOKENS],
                            shape.dims[WIDTH]));
    rn_value *y = rn_matmul(b, x, shared, NULL, &(rn_matmul_attrs){.transpose_b = transposed});
    shape.dims[WIDTH] = rn_dim(y, WIDTH);
    return rn_reshape(b, y, shape);
}

static rn_value *softmax_with_sinks(rn_builder *b, rn_value *scores, rn_value *sinks)
{
    sinks = rn_along_axis(b, rn_cast(b, sinks, scores->type), HEADS, 4);
    rn_value *best = rn_max(b, rn_reduce(b, scores, RN_REDUCE_MAX, rn_axis(WIDTH)), sinks);
    rn_value *weights = rn_unary(b, RN_EXPR_EXP, rn_sub(b, scores, best));
    rn_value *sum = rn_reduce(b, weights, RN_REDUCE_SUM, rn_axis(WIDTH));
    return rn_div(b, weights, rn_add(b, sum, rn_unary(b, RN_EXPR_EXP, rn_sub(b, sinks, best))));
}

rn_value *rn_onnx_attend(rn_builder *b, const rn_onnx_attention *a,
                         rn_value *steps[RN_ONNX_ATTENTION_STEPS])
{
    rn_onnx_check_rank(b, a->query, "the query", 4, 4);
    rn_onnx_check_rank(b, a->key, "the key", 4, 4);
    rn_onnx_check_rank(b, a->value, "the value", 4, 4);
    /* Scores are float32 at least: before scaling, they would overflow a half. */
    double scale = a->scale != 0 ? a->scale : 1 / sqrt((double)rn_dim(a->query, WIDTH));
    rn_value *x = grouped_product(b, rn_onnx_widen(b, a->query), a->key, true);
    steps[RN_ONNX_PRODUCTS] = x = rn_with_scalar(b, RN_EXPR_MUL, x, scale);
    if (a->softcap > 0) {
        x = rn_unary(b, RN_EXPR_TANH, rn_with_scalar(b, RN_EXPR_DIV, x, a->softcap));
        x = rn_with_scalar(b, RN_EXPR_MUL, x, a->softcap);
    }
    steps[RN_ONNX_CAPPED] = x;
    steps[RN_ONNX_BIASED] = a->bias ? rn_add(b, x, rn_cast(b, a->bias, x->type)) : x;
    rn_onnx_check_shape(b, steps[RN_ONNX_BIASED], "the sum of mask and scores", x->shape);
    steps[RN_ONNX_WEIGHTS] = x = a->sinks ? softmax_with_sinks(b, steps[RN_ONNX_BIASED], a->sinks)
                                          : rn_softmax(b, steps[RN_ONNX_BIASED], WIDTH, false);
    x = rn_cast(b, x, rn_compute_type(a->value->type));
    return rn_cast(b, grouped_product(b, x, a->value, false), a->query->type);
}

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_LENGTHS };

/* The given mask, the band and the keys' lengths as one bias; NULL if there is none. */
static rn_value *attention_bias(rn_builder *b, const rn_source_node *node, rn_value **in,
                                const rn_onnx_attention *a)
{
    rn_value *lengths = in[KEY_LENGTHS] ? rn_along_axis(b, in[KEY_LENGTHS], BATCH, 4) : NULL;
    rn_value *offset = in[PAST_KEY] ? rn_onnx_extent(b, in[PAST_KEY], TOKENS)
                       : lengths    ? rn_sub(b, lengths, rn_onnx_extent(b, a->query, TOKENS))
                                    : rn_scalar_int(b, RN_I64, 0);
    int64_t right =
        rn_attr_int(b, node, "is_causal", 0) ? 0 : rn_attr_int(b, node, "right_window_size", -1);
    rn_value *allowed = rn_onnx_band(b, a->query, a->key, offset,
                                     rn_attr_int(b, node, "left_window_size", -1), right);
    int64_t keys = rn_dim(a->key, TOKENS);
    if (lengths)
        allowed = both(b, allowed, rn_less(b, rn_iota(b, RN_I64, keys), lengths));

    rn_value *bias = in[MASK];
    if (bias) {
        rn_onnx_check_rank(b, bias, "the mask", 1, 4);
        rn_pad_attrs pad = {.mode = RN_PAD_CONSTANT};
        pad.after[bias->shape.rank - 1] = rn_max_i64(keys - rn_dim(bias, -1), 0);
        bias = rn_pad(b, bias, &pad,
                      bias->type == RN_BOOL ? NULL : rn_scalar(b, bias->type, -INFINITY));
    }
    if (bias && bias->type == RN_BOOL) {
        allowed = both(b, allowed, bias);
        bias = NULL;
    }
    if (!allowed)
        return bias;
    return rn_onnx_keep_where(b, allowed, bias ? bias : rn_scalar_like(b, a->query, 0), -INFINITY);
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
    rn_onnx_attention a = {in[QUERY], out[1], out[2], .scale = rn_attr_float(b, node, "scale", 0),
                           .softcap = rn_attr_float(b, node, "softcap", 0)};
    a.bias = attention_bias(b, node, in, &a);

    rn_value *steps[RN_ONNX_ATTENTION_STEPS], *y = rn_onnx_attend(b, &a, steps);
    if (in[MASK] || in[KEY_LENGTHS] || rn_attr_find(node, "left_window_size")) {
        /* A query that may see no key gives zeros. */
        rn_value *best = rn_reduce(b, a.bias ? a.bias : steps[RN_ONNX_BIASED], RN_REDUCE_MAX,
                                   rn_axis(a.bias ? a.bias->shape.rank - 1 : WIDTH));
        rn_value *sees = rn_with_scalar(b, RN_EXPR_NE, best, -INFINITY);
        y = rn_onnx_keep_where(b, sees, y, 0);
        steps[RN_ONNX_WEIGHTS] = rn_onnx_keep_where(b, sees, steps[RN_ONNX_WEIGHTS], 0);
    }
    out[0] = packed ? rn_onnx_merge_heads(b, y) : y;
    int64_t step = rn_attr_int(b, node, "qk_matmul_output_mode", 0);
    rn_require(b, step >= 0 && step < RN_ONNX_ATTENTION_STEPS,
               "'qk_matmul_output_mode' is %" PRId64, step);
    out[3] = rn_cast(b, steps[step], in[QUERY]->type);
}

const rn_onnx_op rn_onnx_attention_ops[] = {
    {"Attention", 23, {3, 7}, lower_attention},
    {0},
};
