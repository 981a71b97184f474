/* linear_attention.c: the operators of a gated delta layer, in ONNX's forms and ONNX Runtime's. */
#include "import/onnx/operators.h"

#include <inttypes.h>
#include <math.h>

#include "ops/causal_conv.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gated_delta.h"
#include "ops/norm.h"
#include "ops/reshape.h"

#define MICROSOFT "com.microsoft."

enum { STANDARD, CONTRIBUTED };

/* Refuses an attribute that serves speculative decoding or ragged batches, unless it is unused. */
static void require_default(rn_builder *b, const rn_source_node *node, const char *name,
                            int64_t usual)
{
    if (rn_attr_int(b, node, name, usual) != usual)
        rn_refuse(b, "'%s' other than %" PRId64 " is not supported", name, usual);
}

/* ---- The causal convolution ---- */

/* From the node's layout to [batch, tokens, channels]. */
static rn_value *tokens_by_channels(rn_builder *b, rn_value *x, const char *what, bool already)
{
    if (!x)
        return NULL;
    rn_onnx_check_rank(b, x, what, 3, already ? RN_MAX_RANK : 3);
    return already ? rn_onnx_three_axes(b, x, 1, 2) : rn_onnx_channels_last(b, x);
}

static rn_value *as_given(rn_builder *b, rn_value *x, rn_shape shape, bool channels_last)
{
    shape.dims[1] = rn_dim(x, 1);
    return channels_last ? rn_reshape(b, x, shape) : rn_onnx_channels_first(b, x);
}

static void lower_causal_conv(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    enum { X, WEIGHTS, BIAS, PAST };
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    static const char *const unused[] = {"state_window", "state_update_capacity", "state_length",
                                         "input_channels", "input_channel_offset"};
    for (size_t i = 0; i < RN_COUNT_OF(unused); i++)
        require_default(b, node, unused[i], 0);
    require_default(b, node, "state_channels_last", -1);
    require_default(b, node, "ndim", 1);

    bool channels_last = rn_attr_int(b, node, "channels_last", 0);
    rn_causal_conv_attrs attrs = {rn_attr_int(b, node, "dilation", 1),
                                  rn_attr_choice(b, node, "activation", activations) != 0};
    rn_onnx_check_rank(b, in[WEIGHTS], "the weight tensor", 3, 3);
    rn_value *present,
        *conv[] = {tokens_by_channels(b, in[X], "the input", channels_last),
                   rn_squeeze(b, in[WEIGHTS], rn_axis(1)),
                   tokens_by_channels(b, in[PAST], "the past state", channels_last), in[BIAS]};
    out[0] = as_given(b, rn_causal_conv(b, conv, &attrs, &present), in[X]->shape, channels_last);
    out[1] = as_given(b, present, in[X]->shape, channels_last);
    int64_t reach = (rn_dim(in[WEIGHTS], 2) - 1) * attrs.dilation;
    rn_require(b, rn_dim(present, 1) == reach,
               "the past state holds %" PRId64 " tokens, not %" PRId64, rn_dim(present, 1), reach);
}

/* ---- The recurrence ---- */

/* The attribute, after checking that the gates are those of the node's update rule. */
static double checked_scale(rn_builder *b, const rn_source_node *node, rn_value *const *delta)
{
    enum { GATED_DELTA, GATED, DELTA };
    static const char *const rules[] = {"gated_delta", "gated", "delta", "linear", NULL};
    int rule = rn_attr_choice(b, node, "update_rule", rules);
    rn_require(b,
               (rule == GATED_DELTA || rule == GATED) == (delta[RN_DELTA_DECAY] != NULL) &&
                   (rule == GATED_DELTA || rule == DELTA) == (delta[RN_DELTA_BETA] != NULL),
               "'decay' and 'beta' do not match the update rule");
    double scale = rn_attr_float(b, node, "scale", 0);
    return scale != 0 ? scale : 1 / sqrt((double)rn_dim(delta[RN_DELTA_QUERY], -1));
}

/* From [batch, tokens, heads * width] to [batch, tokens, heads, width]. */
static rn_value *unpack_heads(rn_builder *b, rn_value *x, const char *what, int64_t heads)
{
    rn_onnx_check_rank(b, x, what, 3, 3);
    rn_require(b, heads >= 1 && rn_dim(x, 2) >= heads && rn_dim(x, 2) % heads == 0,
               "cannot split %s %s into %" PRId64 " heads", what, rn_shape_text(&x->shape).text,
               heads);
    return rn_reshape(b, x, RN_SHAPE(rn_dim(x, 0), rn_dim(x, 1), heads, rn_dim(x, 2) / heads));
}

/* The inputs come in the core operator's order. ONNX Runtime's kv_num_heads counts value heads; its
 * key heads are as many as fit. */
static void lower_linear_attention(rn_builder *b, const rn_source_node *node, rn_value **in,
                                   rn_value **out)
{
    require_default(b, node, "state_window", 0);
    rn_value *delta[RN_DELTA_INPUT_COUNT] = {[RN_DELTA_DECAY] = in[RN_DELTA_DECAY]};
    rn_value *q = delta[RN_DELTA_QUERY] = unpack_heads(
        b, in[RN_DELTA_QUERY], "the query", rn_onnx_required_int(b, node, "q_num_heads"));
    int64_t key_heads = rn_onnx_required_int(b, node, "kv_num_heads");
    int64_t heads = rn_attr_int(b, node, "v_num_heads", 0);
    heads = heads ? heads : key_heads;
    if (rn_onnx_variant(node) == CONTRIBUTED && in[RN_DELTA_KEY]->shape.rank == 3)
        key_heads = rn_dim(in[RN_DELTA_KEY], 2) / rn_dim(q, 3);
    delta[RN_DELTA_KEY] = unpack_heads(b, in[RN_DELTA_KEY], "the key", key_heads);
    rn_value *v = delta[RN_DELTA_VALUE] = unpack_heads(b, in[RN_DELTA_VALUE], "the value", heads);

    rn_shape state = RN_SHAPE(rn_dim(q, 0), heads, rn_dim(q, 3), rn_dim(v, 3));
    rn_shape gate = RN_SHAPE(rn_dim(q, 0), rn_dim(q, 1), heads);
    delta[RN_DELTA_STATE] =
        in[RN_DELTA_STATE] ? in[RN_DELTA_STATE] : rn_from_shape(rn_fill(b, q->type, state, 0));
    if (in[RN_DELTA_DECAY] && !rn_shape_equal(&in[RN_DELTA_DECAY]->shape, &gate))
        delta[RN_DELTA_DECAY] = unpack_heads(b, in[RN_DELTA_DECAY], "the decay", heads);
    if (in[RN_DELTA_BETA]) {
        rn_onnx_check_rank(b, in[RN_DELTA_BETA], "'beta'", 3, 3);
        delta[RN_DELTA_BETA] = rn_broadcast(b, in[RN_DELTA_BETA], gate);
    }

    rn_gated_delta_attrs attrs = {checked_scale(b, node, delta),
                                  .keeps_states = rn_onnx_wants(node, RN_DELTA_EVERY_STATE)};
    const rn_node *result = rn_gated_delta(b, delta, &attrs);
    for (int i = 0; i < result->out_count; i++)
        out[i] = result->out[i];
    out[0] = rn_onnx_three_axes(b, out[0], 1, 2);
}

/* ---- Gates ---- */

static void lower_attention_gate(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    enum { A, DT_BIAS, DECAY_SCALE, B };
    rn_value *step = rn_softplus(b, rn_add(b, rn_onnx_widen(b, in[A]), in[DT_BIAS]));
    out[0] = rn_cast(b, rn_mul(b, step, in[DECAY_SCALE]), in[A]->type);
    rn_require(b, in[B] || !rn_onnx_wants(node, 1), "the output 'beta' needs the input 'b'");
    if (in[B])
        out[1] = rn_unary(b, RN_EXPR_SIGMOID, in[B]);
}

static void lower_gated_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    enum { X, GAIN, GATE };
    enum { SIGMOID = 2 };
    static const char *const activations[] = {"silu", "swish", "sigmoid", NULL};
    rn_onnx_check_rank(b, in[X], "the input", 1, RN_MAX_RANK);
    rn_onnx_check_rank(b, in[GAIN], "the scale", 1, 1);
    rn_onnx_check_shape(b, in[GATE], "the gate", in[X]->shape);
    int64_t width = rn_count(in[GAIN]);
    rn_require(b, width >= 1 && rn_dim(in[X], -1) % width == 0,
               "cannot split %" PRId64 " features into groups of %" PRId64, rn_dim(in[X], -1),
               width);
    rn_shape groups = in[X]->shape;
    groups.dims[groups.rank - 1] /= width;
    rn_push_dim(b, &groups, width);

    rn_norm_attrs attrs = {rn_axis(groups.rank - 1), false,
                           rn_attr_float(b, node, "epsilon", 1e-5f)};
    rn_value *y = rn_mul(b, rn_norm(b, rn_reshape(b, in[X], groups), &attrs), in[GAIN]);
    rn_value *gate = rn_onnx_widen(b, rn_reshape(b, in[GATE], groups));
    gate = rn_attr_choice(b, node, "activation", activations) == SIGMOID
               ? rn_unary(b, RN_EXPR_SIGMOID, gate)
               : rn_onnx_swish(b, gate, 1);
    out[0] = rn_reshape(b, rn_cast(b, rn_mul(b, y, gate), in[X]->type), in[X]->shape);
}

/* ---- GatedDeltaNet, which has the gates built in and its state transposed ---- */

/* What ONNX Runtime adds to a head's squares, by the kind of gate. */
#define NET_EPSILON 1e-12
#define BOUNDED_NET_EPSILON 1e-6

typedef enum { GATE_AS_GIVEN, GATE_SOFTPLUS, GATE_BOUNDED } gate_kind;

enum { NET_LENGTHS = RN_DELTA_VALUE + 1, NET_DECAY, NET_BETA, NET_STATE, NET_A_LOG, NET_DT_BIAS };

/* `x`, whose first `token_axes` axes become [batch, tokens]. */
static rn_value *by_batch(rn_builder *b, rn_value *x, int token_axes, int64_t batch)
{
    if (!x)
        return NULL;
    rn_onnx_check_rank(b, x, "an input", token_axes + 1, token_axes + 2);
    rn_shape shape = RN_SHAPE(batch, rn_shape_product(&x->shape, 0, token_axes) / batch);
    for (int k = token_axes; k < x->shape.rank; k++)
        rn_push_dim(b, &shape, rn_dim(x, k));
    return rn_reshape(b, x, shape);
}

static gate_kind gate_of(rn_builder *b, const rn_source_node *node)
{
    static const char *const names[] = {"none", "softplus", "qwen", "sigmoid", "kda", NULL};
    static const gate_kind kinds[] = {GATE_AS_GIVEN, GATE_SOFTPLUS, GATE_SOFTPLUS, GATE_BOUNDED,
                                      GATE_BOUNDED};
    return kinds[rn_attr_choice(b, node, "gate_activation", names)];
}

static rn_value *activated_decay(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value *decay)
{
    if (gate_of(b, node) == GATE_AS_GIVEN || !decay)
        return decay;
    rn_require(b, in[NET_A_LOG] && in[NET_DT_BIAS], "the gate needs 'a_log' and 'dt_bias'");
    rn_shape heads = decay->shape.rank == 3 ? RN_SHAPE(-1) : RN_SHAPE(rn_dim(decay, 2), -1);
    rn_value *rate = rn_unary(b, RN_EXPR_EXP, rn_reshape(b, in[NET_A_LOG], heads));
    rn_value *x = rn_add(b, rn_onnx_widen(b, decay), rn_reshape(b, in[NET_DT_BIAS], heads));
    if (gate_of(b, node) == GATE_SOFTPLUS)
        return rn_mul(b, rn_softplus(b, x), rn_unary(b, RN_EXPR_NEG, rate));
    return rn_with_scalar(b, RN_EXPR_MUL, rn_unary(b, RN_EXPR_SIGMOID, rn_mul(b, x, rate)),
                          rn_attr_float(b, node, "gate_lower_bound", -5));
}

static void lower_delta_net(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    static const char *const beta_activations[] = {"none", "sigmoid", NULL};
    require_default(b, node, "state_update_capacity", 0);
    if (in[NET_LENGTHS] || !in[RN_DELTA_KEY] || !in[RN_DELTA_VALUE] || !in[NET_STATE])
        rn_refuse(b, "only the form with a key, a value, a state and no 'cu_seqlens' is supported");
    rn_onnx_check_rank(b, in[RN_DELTA_VALUE], "the value", 3, 4);
    rn_onnx_check_rank(b, in[NET_STATE], "the state", 4, 4);
    int token_axes = in[RN_DELTA_VALUE]->shape.rank - 2;
    int64_t batch = rn_dim(in[NET_STATE], 0);
    rn_require(b, batch >= 1, "the batch is empty");

    rn_value *delta[RN_DELTA_INPUT_COUNT];
    for (int i = 0; i <= RN_DELTA_VALUE; i++)
        delta[i] = by_batch(b, in[i], token_axes, batch);
    delta[RN_DELTA_STATE] = rn_move_axis(b, in[NET_STATE], 2, 3);
    delta[RN_DELTA_DECAY] =
        activated_decay(b, node, in, by_batch(b, in[NET_DECAY], token_axes, batch));
    delta[RN_DELTA_BETA] = by_batch(b, in[NET_BETA], token_axes, batch);

    rn_unit_length norm = {rn_attr_int(b, node, "qk_l2_norm", 0) != 0,
                           gate_of(b, node) == GATE_BOUNDED ? BOUNDED_NET_EPSILON : NET_EPSILON};
    rn_gated_delta_attrs attrs = {checked_scale(b, node, delta), norm, norm,
                                  rn_attr_choice(b, node, "beta_activation", beta_activations)};
    const rn_node *result = rn_gated_delta(b, delta, &attrs);
    out[0] = rn_reshape(b, result->out[RN_DELTA_OUTPUT], in[RN_DELTA_VALUE]->shape);
    out[1] = rn_move_axis(b, result->out[RN_DELTA_LAST_STATE], 2, 3);
}

const rn_onnx_op rn_onnx_linear_attention_ops[] = {
    {"CausalConvWithState", 27, {2, 4}, lower_causal_conv},
    {"LinearAttention", 27, {3, 6}, lower_linear_attention, STANDARD},
    {MICROSOFT "CausalConvWithState", 1, {2, 4}, lower_causal_conv},
    {MICROSOFT "GatedDeltaNet", 1, {1, 11}, lower_delta_net},
    {MICROSOFT "GatedRMSNorm", 1, {3, 3}, lower_gated_norm},
    {MICROSOFT "LinearAttention", 1, {3, 6}, lower_linear_attention, CONTRIBUTED},
    {MICROSOFT "LinearAttentionGate", 1, {3, 4}, lower_attention_gate},
    {0},
};
