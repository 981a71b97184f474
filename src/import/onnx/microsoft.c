/* microsoft.c: the com.microsoft operators that ONNX Runtime's optimiser and quantiser write into
 * files. Each is taken apart again into standard operators, and passes fuse them their own way. */
#include "import/onnx/operators.h"

#include <string.h>

#include "import/onnx/activation.h"
#include "import/onnx/attention.h"
#include "import/onnx/matrix.h"
#include "import/onnx/norm.h"
#include "import/onnx/quantized.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/norm.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

#define MICROSOFT "com.microsoft."
#define NEWEST_OPSET INT32_MAX

/* Lowers a standard operator with one output on `count` inputs, under this node's attributes. */
static rn_value *apply(rn_builder *b, const rn_source_node *node, const char *name, int version,
                       rn_value *const *inputs, int count)
{
    /* A loop's body would outlive this copy, so the operator must not make one. */
    rn_source_node standard = *node;
    const rn_onnx_op *op = rn_onnx_find_op(name);
    standard.op = name;
    standard.version = version;
    standard.input_count = count;
    standard.output_count = 1;
    standard.detail = op;
    rn_value **in = RN_NEW(b, rn_value *, count + RN_LOWER_SLOTS), *out[RN_LOWER_SLOTS] = {0};
    for (int i = 0; i < count; i++) {
        rn_require(b, inputs[i] || i >= op->inputs.least, "an input is missing");
        in[i] = inputs[i];
    }
    op->lower(b, &standard, in, out);
    return out[0];
}

static rn_value *add_optional(rn_builder *b, rn_value *x, rn_value *y)
{
    return y ? rn_add(b, x, y) : x;
}

/* ---- Fused products and activations ---- */

static rn_value *activate(rn_builder *b, const rn_source_node *node, rn_value *x)
{
    const char *name = rn_attr_string(b, node, "activation", "");
    if (!*name)
        return x;
    rn_onnx_activation activation = rn_onnx_activation_named(b, name);
    const rn_attr *list = rn_attr_optional(b, node, "activation_params", RN_ATTR_FLOATS);
    activation.alpha = list && list->count > 0
                           ? list->floats[0]
                           : rn_attr_float(b, node, "activation_alpha", activation.alpha);
    activation.beta = list && list->count > 1
                          ? list->floats[1]
                          : rn_attr_float(b, node, "activation_beta", activation.beta);
    return rn_onnx_activate(b, x, activation);
}

static void lower_fused_conv(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    out[0] = activate(b, node, add_optional(b, apply(b, node, "Conv", NEWEST_OPSET, in, 3), in[3]));
}

static void lower_fused_gemm(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    out[0] = activate(b, node, apply(b, node, "Gemm", NEWEST_OPSET, in, 3));
}

static void lower_fused_matmul(rn_builder *b, const rn_source_node *node, rn_value **in,
                               rn_value **out)
{
    for (int i = 0; i < 2; i++)
        if (rn_attr_int(b, node, i == 0 ? "transBatchA" : "transBatchB", 0))
            in[i] = rn_move_axis(b, in[i], 0, rn_check_axis(b, -2, in[i]->shape.rank));
    rn_matmul_attrs attrs = {rn_attr_int(b, node, "transA", 0), rn_attr_int(b, node, "transB", 0)};
    rn_value *y = rn_onnx_matmul(b, in[0], in[1], NULL, attrs);
    out[0] = rn_with_scalar(b, RN_EXPR_MUL, y, rn_attr_float(b, node, "alpha", 1));
}

enum { EXACT, TANH_FORM };

static void lower_gelu(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    out[0] = rn_gelu(b, add_optional(b, in[0], in[1]), rn_onnx_variant(node) == TANH_FORM);
}

static void lower_gemm_gelu(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    (void)node;
    out[0] = rn_gelu(b, rn_onnx_matmul(b, in[0], in[1], in[2], (rn_matmul_attrs){0}), true);
}

static void lower_split_gelu(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    (void)node;
    rn_value *halves[2], *x = rn_add(b, in[0], in[1]);
    rn_onnx_check_rank(b, x, "the input", 3, 3);
    rn_onnx_split(b, x, 2, NULL, rn_dim(x, 2) / 2, 2, halves);
    out[0] = rn_mul(b, halves[0], rn_gelu(b, halves[1], false));
}

static void lower_bias_add(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    out[0] = rn_add(b, rn_add(b, in[0], in[1]), in[2]);
}

static void lower_quick_gelu(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    out[0] = rn_onnx_swish(b, in[0], rn_attr_float(b, node, "alpha", 1.702f));
}

/* ---- Channels last ---- */

static rn_value *apply_channels_last(rn_builder *b, const rn_source_node *node, const char *name,
                                     rn_value **in, int count)
{
    in[0] = rn_onnx_channels_first(b, in[0]);
    return rn_onnx_channels_last(b, apply(b, node, name, NEWEST_OPSET, in, count));
}

enum { PLAIN_WEIGHTS, CHANNELS_LAST_WEIGHTS };

static void lower_nhwc_conv(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    if (rn_onnx_variant(node) == CHANNELS_LAST_WEIGHTS)
        in[1] = rn_onnx_channels_first(b, in[1]);
    out[0] = activate(b, node, add_optional(b, apply_channels_last(b, node, "Conv", in, 3), in[3]));
}

static void lower_nhwc_max_pool(rn_builder *b, const rn_source_node *node, rn_value **in,
                                rn_value **out)
{
    out[0] = apply_channels_last(b, node, "MaxPool", in, 1);
}

/* ---- Norms ---- */

static void lower_group_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    enum { X, GAIN, BIAS, SKIP, SKIP_BIAS };
    bool channels_last = rn_attr_int(b, node, "channels_last", 1);
    rn_onnx_check_rank(b, in[X], "the input", 4, 4);
    if (in[SKIP] && !channels_last)
        rn_refuse(b, "'skip' is supported only with 'channels_last'");
    if (in[SKIP] && in[SKIP]->shape.rank == 2)
        in[SKIP] = rn_unsqueeze(b, in[SKIP], rn_axes_range(1, 3));
    rn_value *x = out[1] = add_optional(b, add_optional(b, in[X], in[SKIP]), in[SKIP_BIAS]);
    x = rn_onnx_group_norm(b, node, channels_last ? rn_onnx_channels_first(b, x) : x,
                           rn_onnx_required_int(b, node, "groups"), in[GAIN], in[BIAS]);
    if (rn_attr_int(b, node, "activation", 0))
        x = rn_onnx_swish(b, x, 1);
    out[0] = rn_cast(b, channels_last ? rn_onnx_channels_last(b, x) : x, in[X]->type);
}

static rn_value *layer_norm(rn_builder *b, const rn_source_node *node, rn_value *x, bool centered,
                            rn_value *gain, rn_value *bias)
{
    rn_norm_attrs attrs = {rn_axis(rn_check_axis(b, -1, x->shape.rank)), centered,
                           rn_attr_float(b, node, "epsilon", 1e-12f)};
    return add_optional(b, rn_mul(b, rn_norm(b, x, &attrs), gain), bias);
}

enum { UNCENTERED, CENTERED };

static void lower_skip_layer_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                                  rn_value **out)
{
    if (rn_onnx_wants(node, 1) || rn_onnx_wants(node, 2))
        rn_refuse(b, "the outputs for training are not supported");
    bool centered = rn_onnx_variant(node) == CENTERED;
    out[3] = rn_add(b, add_optional(b, in[0], in[centered ? 4 : 3]), in[1]);
    out[0] = layer_norm(b, node, out[3], centered, in[2], centered ? in[3] : NULL);
}

enum { FLOAT_TABLES, QUANTIZED_TABLES };

static void lower_embed_layer_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                                   rn_value **out)
{
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAIN, BIAS, MASK, POSITION_IDS };
    enum { TO_SCALE = 6, TO_ZERO = 11 }; /* from a quantised input */
    bool quantized = rn_onnx_variant(node) == QUANTIZED_TABLES;
    rn_require(b, in[WORDS] && in[POSITIONS] && in[GAIN], "an input is missing");
    rn_onnx_check_rank(b, in[IDS], "'input_ids'", 2, 2);
    in[WORDS] = rn_gather(b, in[WORDS], in[IDS], 0, 0);
    in[POSITIONS] = in[POSITION_IDS] && !quantized
                        ? rn_gather(b, in[POSITIONS], in[POSITION_IDS], 0, 0)
                        : rn_slice(b, in[POSITIONS], 0, 0, rn_dim(in[IDS], 1));
    in[SEGMENTS] =
        in[SEGMENT_IDS] && in[SEGMENTS] ? rn_gather(b, in[SEGMENTS], in[SEGMENT_IDS], 0, 0) : NULL;
    for (int i = WORDS; quantized && i <= BIAS; i++) {
        if (!in[i])
            continue;
        rn_require(b, in[i + TO_SCALE], "the scale of input %d is missing", i);
        in[i] = rn_onnx_dequantize(b, in[i], in[i + TO_SCALE], in[i + TO_ZERO], 0);
    }
    rn_value *sum = add_optional(b, rn_add(b, in[WORDS], in[POSITIONS]), in[SEGMENTS]);
    out[0] = layer_norm(b, node, sum, true, in[GAIN], in[BIAS]);
    out[1] = in[MASK] ? rn_squeeze(b, rn_reduce(b, in[MASK], RN_REDUCE_SUM, rn_axis(1)), rn_axis(1))
                      : rn_fill(b, RN_I32, RN_SHAPE(rn_dim(in[IDS], 0)), 0);
    out[2] = sum;
}

/* ---- Attention ---- */

/* Which keys count, from lengths [B], ends and starts [2 B], or a mask [B, keys] or [B, queries,
 * keys]. */
static rn_value *visible_keys(rn_builder *b, rn_value *mask, const rn_value *key)
{
    int64_t batch = rn_dim(key, 0);
    int rank = mask->shape.rank;
    if (rank == 2 || rank == 3)
        return rn_unsqueeze(b, rn_less(b, rn_scalar_like(b, mask, 0), mask),
                            rn_axes_range(1, 5 - rank));
    if (rank != 1 || (rn_count(mask) != batch && rn_count(mask) != 2 * batch))
        rn_refuse(b, "a mask of shape %s is not supported", rn_shape_text(&mask->shape).text);
    rn_value *bounds = rn_along_axis(b, mask, 0, 4), *keys = rn_iota(b, mask->type, rn_dim(key, 2));
    rn_value *visible = rn_less(b, keys, rn_slice(b, bounds, 0, 0, batch));
    if (rn_count(mask) == batch)
        return visible;
    return rn_binary(b, RN_EXPR_AND, visible,
                     rn_binary(b, RN_EXPR_LE, rn_slice(b, bounds, 0, batch, batch), keys));
}

/* `parts` are the queries, keys and values. */
static rn_value *attend_heads(rn_builder *b, const rn_source_node *node, rn_value *const parts[3],
                              rn_value *mask, rn_value *bias)
{
    rn_value *query = parts[0], *key = parts[1], *in[RN_ATTENTION_INPUTS] = {query, key, parts[2]};
    if (mask) {
        double penalty = rn_attr_float(b, node, "mask_filter_value", -10000);
        rn_value *visible = visible_keys(b, mask, key);
        bias =
            add_optional(b, rn_onnx_keep_where(b, visible, rn_scalar(b, RN_F32, 0), penalty), bias);
    }
    in[RN_ATTENTION_BIAS] = bias ? rn_onnx_score_bias(b, bias, 0) : NULL;
    if (rn_attr_int(b, node, "unidirectional", 0)) {
        rn_value *offset = rn_sub(b, rn_onnx_extent(b, key, 2), rn_onnx_extent(b, query, 2));
        in[RN_ATTENTION_UNTIL] = rn_onnx_key_bound(b, query, offset, 1);
    }
    rn_attention_attrs attrs = rn_onnx_attention_attrs(b, node, query);
    return rn_onnx_merge_heads(b, rn_attention(b, in, &attrs));
}

/* `projected` holds the queries, keys and values side by side; `past` the keys above the values. */
static void attend(rn_builder *b, const rn_source_node *node, rn_value *projected, rn_value *mask,
                   rn_value *past, rn_value *bias, rn_value **out)
{
    if (rn_attr_int(b, node, "do_rotary", 0) ||
        rn_attr_int(b, node, "past_present_share_buffer", 0))
        rn_refuse(b, "'do_rotary' and 'past_present_share_buffer' are not supported");
    rn_onnx_check_rank(b, projected, "the input", 3, 3);
    rn_value *parts[3];
    const int64_t *sizes =
        rn_onnx_ints_or(b, node, "qkv_hidden_sizes", 3, rn_dim(projected, 2) / 3);
    rn_onnx_split(b, projected, 2, sizes, 0, 3, parts);
    for (int i = 0; i < 3; i++) {
        parts[i] = rn_onnx_split_heads(b, parts[i], rn_onnx_required_int(b, node, "num_heads"));
        if (i > 0 && past)
            parts[i] = rn_onnx_append_tokens(
                b, rn_onnx_take(b, past, rn_scalar_int(b, RN_I64, i - 1), 0), parts[i]);
    }

    out[0] = attend_heads(b, node, parts, mask, bias);
    if (rn_onnx_wants(node, 1))
        out[1] = rn_stack(b, &parts[1], 2, 0);
}

static void lower_attention(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    rn_value *projected = rn_matmul(b, in[INPUT], in[WEIGHTS], in[BIAS], NULL);
    attend(b, node, projected, in[MASK], in[PAST], in[SCORE_BIAS], out);
}

/* Part `index` of [batch, tokens, heads, parts, width], as [batch, tokens, heads * width]. */
static rn_value *unpack(rn_builder *b, rn_value *packed, int index)
{
    return rn_onnx_three_axes(b, rn_slice(b, packed, 3, index, 1), 1, 2);
}

static void lower_multi_head_attention(rn_builder *b, const rn_source_node *node, rn_value **in,
                                       rn_value **out)
{
    enum { QUERY, KEY, VALUE, BIAS, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAMS };
    if (in[PAST_LENGTH] || in[BEAMS] || rn_onnx_wants(node, 3))
        rn_refuse(b, "'past_sequence_length', 'cache_indirection' and 'qk' are not supported");
    int first_packed = in[KEY] ? KEY : QUERY;
    rn_value *packed = in[first_packed];
    for (int i = first_packed; packed->shape.rank == 5 && i <= VALUE; i++)
        in[i] = unpack(b, packed, i - first_packed);
    rn_require(b, in[KEY] && in[VALUE], "the keys or values are missing");

    int64_t heads = rn_onnx_required_int(b, node, "num_heads"), first_bias = 0;
    for (int i = QUERY; i <= VALUE; i++) {
        if (i > QUERY && in[i]->shape.rank == 4) /* kept from an earlier run, bias and all */
            continue;
        rn_onnx_check_rank(b, in[i], "an input", 3, 3);
        if (in[BIAS])
            in[i] = rn_add(b, in[i], rn_slice(b, in[BIAS], 0, first_bias, rn_dim(in[i], 2)));
        first_bias += rn_dim(in[i], 2);
        in[i] = rn_onnx_split_heads(b, in[i], heads);
    }
    out[1] = in[KEY] = rn_onnx_append_tokens(b, in[PAST_KEY], in[KEY]);
    out[2] = in[VALUE] = rn_onnx_append_tokens(b, in[PAST_VALUE], in[VALUE]);
    out[0] = attend_heads(b, node, in, in[MASK], in[SCORE_BIAS]);
}

/* ---- Integer products with float results ---- */

/* Each operand is given as its integers, its scale and its zero point. */
static rn_value *real_product(rn_builder *b, rn_value *const left[3], rn_value *const right[3],
                              rn_value *bias)
{
    rn_value *sums = rn_onnx_integer_matmul(b, left[0], right[0], left[2], right[2]);
    rn_value *scale = rn_mul(b, left[1], right[1]);
    return add_optional(b, rn_cast(b, rn_mul(b, rn_cast(b, sums, RN_F32), scale), scale->type),
                        bias);
}

static void lower_dynamic_matmul(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    (void)node;
    rn_value *left[3];
    rn_onnx_quantize_dynamically(b, in[0], left);
    out[0] = real_product(b, left, &in[1], in[4]);
}

static void lower_matmul_to_float(rn_builder *b, const rn_source_node *node, rn_value **in,
                                  rn_value **out)
{
    (void)node;
    out[0] = real_product(b, (rn_value *[]){in[0], in[2], in[4]},
                          (rn_value *[]){in[1], in[3], in[5]}, in[6]);
}

static void lower_quantized_attention(rn_builder *b, const rn_source_node *node, rn_value **in,
                                      rn_value **out)
{
    enum { INPUT, WEIGHTS, BIAS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
    rn_value *input[] = {in[INPUT], in[INPUT_SCALE], in[INPUT_ZERO]};
    rn_value *weights[] = {in[WEIGHTS], in[WEIGHT_SCALE], in[WEIGHT_ZERO]};
    attend(b, node, real_product(b, input, weights, in[BIAS]), in[MASK], in[PAST], NULL, out);
}

/* Only the weights are quantised in the file, so the layer runs in float. */
static void lower_dynamic_lstm(rn_builder *b, const rn_source_node *node, rn_value **in,
                               rn_value **out)
{
    enum { W = 1, R = 2, LSTM_INPUTS = 8 };
    for (int i = W; i <= R; i++) {
        rn_value **pair = &in[LSTM_INPUTS + 2 * (i - W)];
        rn_require(b, pair[0] && pair[1], "a scale or zero point is missing");
        for (int k = 0; k < 2; k++) /* [directions] or [directions, gates] */
            pair[k] = rn_onnx_three_axes(b, pair[k], 1, 1);
        in[i] = rn_move_axis(b, rn_onnx_dequantize(b, in[i], pair[0], pair[1], 0), 1, 2);
    }
    rn_onnx_find_op("LSTM")->lower(b, node, in, out);
}

/* ---- Operators between a dequantize and a quantize ---- */

/* Input `first`, with its scale and zero point behind it. */
static rn_value *real_input(rn_builder *b, rn_value **in, int first, int axis)
{
    rn_require(b, in[first] && in[first + 1], "input %d or its scale is missing", first);
    return rn_onnx_dequantize(b, in[first], in[first + 1], in[first + 2], axis);
}

/* The variant is the number of operands. The result's scale and zero point follow theirs. */
static void lower_qlinear(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int count = rn_onnx_variant(node);
    bool channels_last = rn_attr_int(b, node, "channels_last", 0);
    rn_value *operands[2] = {0};
    for (int i = 0; i < count; i++)
        operands[i] = real_input(b, in, 3 * i, 0);
    if (channels_last)
        operands[0] = rn_onnx_channels_first(b, operands[0]);
    int version = (int)rn_clamp_i64(rn_attr_int(b, node, "opset", NEWEST_OPSET), 1, NEWEST_OPSET);
    rn_value *y = apply(b, node, node->op + strlen(MICROSOFT "QLinear"), version, operands, count);
    rn_require(b, in[3 * count], "the result's scale is missing");
    out[0] = rn_onnx_quantize(b, channels_last ? rn_onnx_channels_last(b, y) : y, in[3 * count],
                              in[3 * count + 1], in[0]->type);
}

static void lower_qlinear_concat(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    rn_require(b, node->input_count % 3 == 2, "each operand needs a scale and a zero point");
    int count = node->input_count / 3;
    rn_value **operands = RN_NEW(b, rn_value *, count);
    for (int i = 0; i < count; i++)
        operands[i] = real_input(b, in, 2 + 3 * i, 0);
    rn_value *y = apply(b, node, "Concat", NEWEST_OPSET, operands, count);
    out[0] = rn_onnx_quantize(b, y, in[0], in[1], in[2]->type);
}

static void lower_qlinear_where(rn_builder *b, const rn_source_node *node, rn_value **in,
                                rn_value **out)
{
    (void)node;
    rn_value *y = rn_select(b, in[0], real_input(b, in, 1, 0), real_input(b, in, 4, 0));
    out[0] = rn_onnx_quantize(b, y, in[7], in[8], in[1]->type);
}

static void lower_quantized_gemm(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    enum { A = 0, A_SCALE = 1, B = 3, B_SCALE = 4, C = 6, Y_SCALE = 7, Y_ZERO = 8 };
    int columns = rn_attr_int(b, node, "transB", 0) ? 0 : 1;
    rn_value *operands[3] = {real_input(b, in, A, 0), real_input(b, in, B, columns)};
    if (in[C]) {
        rn_value *scale = rn_mul(b, in[A_SCALE], in[B_SCALE]);
        scale = rn_with_scalar(b, RN_EXPR_MUL, scale, rn_attr_float(b, node, "alpha", 1));
        operands[2] = rn_onnx_dequantize(b, in[C], scale, NULL, -1);
    }
    rn_value *y = apply(b, node, "Gemm", NEWEST_OPSET, operands, 3);
    out[0] = in[Y_SCALE] ? rn_onnx_quantize(b, y, in[Y_SCALE], in[Y_ZERO], in[A]->type) : y;
}

/* Those that later became standard operators. Only QLinearConv has "channels_last". */
static void lower_adopted(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    const char *name = node->op + strlen(MICROSOFT);
    out[0] = rn_attr_int(b, node, "channels_last", 0)
                 ? apply_channels_last(b, node, name, in, node->input_count)
                 : apply(b, node, name, NEWEST_OPSET, in, node->input_count);
}

const rn_onnx_op rn_onnx_microsoft_ops[] = {
    {MICROSOFT "Attention", 1, {2, 7}, lower_attention},
    {MICROSOFT "BiasAdd", 1, {3, 3}, lower_bias_add},
    {MICROSOFT "BiasGelu", 1, {2, 2}, lower_gelu, EXACT},
    {MICROSOFT "BiasSplitGelu", 1, {2, 2}, lower_split_gelu},
    {MICROSOFT "DequantizeLinear", 1, {2, 3}, lower_adopted},
    {MICROSOFT "DynamicQuantizeLSTM", 1, {3, 12}, lower_dynamic_lstm, RN_CELL_LSTM},
    {MICROSOFT "DynamicQuantizeMatMul", 1, {3, 5}, lower_dynamic_matmul},
    {MICROSOFT "EmbedLayerNormalization", 1, {1, 9}, lower_embed_layer_norm, FLOAT_TABLES},
    {MICROSOFT "FastGelu", 1, {1, 2}, lower_gelu, TANH_FORM},
    {MICROSOFT "FusedConv", 1, {2, 4}, lower_fused_conv},
    {MICROSOFT "FusedGemm", 1, {2, 3}, lower_fused_gemm},
    {MICROSOFT "FusedMatMul", 1, {2, 2}, lower_fused_matmul},
    {MICROSOFT "Gelu", 1, {1, 1}, lower_gelu, EXACT},
    {MICROSOFT "GemmFastGelu", 1, {2, 3}, lower_gemm_gelu},
    {MICROSOFT "GridSample", 1, {2, 2}, lower_adopted},
    {MICROSOFT "GroupNorm", 1, {3, 3}, lower_group_norm},
    {MICROSOFT "MatMulIntegerToFloat", 1, {4, 7}, lower_matmul_to_float},
    {MICROSOFT "MultiHeadAttention", 1, {1, 10}, lower_multi_head_attention},
    {MICROSOFT "NhwcConv", 1, {2, 3}, lower_nhwc_conv, CHANNELS_LAST_WEIGHTS},
    {MICROSOFT "NhwcFusedConv", 1, {2, 4}, lower_nhwc_conv, PLAIN_WEIGHTS},
    {MICROSOFT "NhwcMaxPool", 1, {1, 1}, lower_nhwc_max_pool},
    {MICROSOFT "QAttention", 1, {5, 9}, lower_quantized_attention},
    {MICROSOFT "QEmbedLayerNormalization", 1, {1, 18}, lower_embed_layer_norm, QUANTIZED_TABLES},
    {MICROSOFT "QGemm", 1, {2, 9}, lower_quantized_gemm},
    {MICROSOFT "QLinearAdd", 1, {2, 8}, lower_qlinear, 2},
    {MICROSOFT "QLinearAveragePool", 1, {2, 5}, lower_qlinear, 1},
    {MICROSOFT "QLinearConcat", 1, {5, RN_ONNX_ANY}, lower_qlinear_concat},
    {MICROSOFT "QLinearConv", 1, {8, 9}, lower_adopted},
    {MICROSOFT "QLinearGlobalAveragePool", 1, {2, 5}, lower_qlinear, 1},
    {MICROSOFT "QLinearLeakyRelu", 1, {2, 5}, lower_qlinear, 1},
    {MICROSOFT "QLinearMul", 1, {2, 8}, lower_qlinear, 2},
    {MICROSOFT "QLinearSigmoid", 1, {2, 5}, lower_qlinear, 1},
    {MICROSOFT "QLinearSoftmax", 1, {2, 5}, lower_qlinear, 1},
    {MICROSOFT "QLinearWhere", 1, {9, 9}, lower_qlinear_where},
    {MICROSOFT "QuantizeLinear", 1, {2, 3}, lower_adopted},
    {MICROSOFT "QuickGelu", 1, {1, 1}, lower_quick_gelu},
    {MICROSOFT "SkipGroupNorm", 1, {4, 5}, lower_group_norm},
    {MICROSOFT "SkipLayerNormalization", 1, {3, 5}, lower_skip_layer_norm, CENTERED},
    {MICROSOFT "SkipSimplifiedLayerNormalization", 1, {3, 4}, lower_skip_layer_norm, UNCENTERED},
    {MICROSOFT "TransposeMatMul", 1, {2, 2}, lower_fused_matmul},
    {0},
};
