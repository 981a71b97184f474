/* causal_conv.c: the causal depthwise convolution with a state. */
#include "ops/causal_conv.h"

#include <inttypes.h>

#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/map.h"
#include "ops/products.h"
#include "ops/reshape.h"
#include "ops/rules.h"

enum { BATCH, TOKENS, CHANNELS };

rn_value *rn_causal_conv(rn_builder *b, rn_value *const in[RN_CAUSAL_INPUT_COUNT],
                         const rn_causal_conv_attrs *attrs, rn_value **present)
{
    rn_value *x = in[RN_CAUSAL_X], *weights = in[RN_CAUSAL_WEIGHTS], *past = in[RN_CAUSAL_PAST];
    rn_expect_rank(b, "the input", x, 3);
    rn_expect_rank(b, "the weight tensor", weights, 2);
    int64_t batch = rn_dim(x, BATCH), tokens = rn_dim(x, TOKENS), channels = rn_dim(x, CHANNELS);
    rn_conv_attrs conv = {{1, {{rn_dim(weights, 1), 1, attrs->dilation}}}, .groups = channels};
    rn_window_check(b, &conv.window);
    rn_expect_shape(b, "the weight tensor", weights, RN_SHAPE(channels, rn_dim(weights, 1)));

    int64_t reach = rn_window_span(&conv.window.axes[0]) - 1;
    if (!past)
        past = rn_fill(b, x->type, RN_SHAPE(batch, reach, channels), 0);
    rn_expect_rank(b, "the past state", past, 3);
    rn_expect_type(b, "the past state", past, x->type);
    int64_t kept = rn_dim(past, TOKENS);
    rn_require(b, kept >= reach, "the past state holds %" PRId64 " tokens, not %" PRId64, kept,
               reach);

    weights = rn_unsqueeze(b, weights, rn_axis(2));
    rn_value *joined = rn_concat(b, (rn_value *[]){rn_cast(b, past, x->type), x}, 2, TOKENS);
    *present = rn_cast(b, rn_slice(b, joined, TOKENS, tokens, kept), past->type);
    rn_value *y = rn_conv(b, rn_slice(b, joined, TOKENS, kept - reach, reach + tokens), weights,
                          in[RN_CAUSAL_BIAS], &conv);
    if (!attrs->silu)
        return y;
    y = rn_cast(b, y, rn_compute_type(y->type));
    return rn_cast(b, rn_mul(b, y, rn_unary(b, RN_EXPR_SIGMOID, y)), x->type);
}

/* ---- The core operator ---- */

rn_causal_sizes rn_causal_sizes_of(const rn_node *node)
{
    const rn_causal_conv_attrs *attrs = node->attrs;
    const rn_value *x = node->in[RN_CAUSAL_X];
    rn_causal_sizes n = {rn_dim(x, BATCH), rn_dim(x, TOKENS), rn_dim(x, CHANNELS),
                         rn_dim(node->in[RN_CAUSAL_WEIGHTS], 0),
                         rn_dim(node->in[RN_CAUSAL_PAST], attrs->channels_first ? 2 : 1)};
    n.unread = n.kept - (n.taps - 1) * attrs->dilation;
    n.token_stride = attrs->channels_first ? 1 : n.channels;
    n.channel_stride = attrs->channels_first ? n.kept : 1;
    return n;
}

static void infer(rn_builder *b, rn_node *node)
{
    static const char *const names[] = {"the input", "the weight tensor", "the past state",
                                        "the bias"};
    const rn_causal_conv_attrs *attrs = node->attrs;
    rn_value *const *in = node->in;
    rn_expect_inputs(b, node, RN_CAUSAL_PAST + 1, RN_CAUSAL_INPUT_COUNT);
    rn_expect_float(b, names[RN_CAUSAL_X], in[RN_CAUSAL_X]);
    for (int i = 0; i <= RN_CAUSAL_PAST; i++)
        rn_expect_rank(b, names[i], in[i], i == RN_CAUSAL_WEIGHTS ? 2 : 3);
    rn_require(b, attrs->dilation >= 1 && attrs->dilation <= RN_CAUSAL_MAX_PAST,
               "the dilation is out of range");

    rn_causal_sizes n = rn_causal_sizes_of(node);
    rn_require(b, n.taps >= 1 && n.unread >= 0 && n.kept >= 1 && n.kept <= RN_CAUSAL_MAX_PAST,
               "a past of %" PRId64 " tokens does not suit %" PRId64 " taps", n.kept, n.taps);
    const rn_shape shapes[] = {in[RN_CAUSAL_X]->shape, RN_SHAPE(n.taps, n.channels),
                               attrs->channels_first ? RN_SHAPE(n.batch, n.channels, n.kept)
                                                     : RN_SHAPE(n.batch, n.kept, n.channels),
                               RN_SHAPE(n.channels)};
    for (int i = 0; i < RN_CAUSAL_INPUT_COUNT; i++) {
        if (in[i]) {
            rn_expect_type(b, names[i], in[i], in[RN_CAUSAL_X]->type);
            rn_expect_shape(b, names[i], in[i], shapes[i]);
        }
    }
    rn_add_output(b, node, in[RN_CAUSAL_X]->type, shapes[RN_CAUSAL_X]);
    rn_add_output(b, node, in[RN_CAUSAL_PAST]->type, shapes[RN_CAUSAL_PAST]);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_causal_conv_attrs *attrs = node->attrs;
    rn_text_printf(text, "dilation=%" PRId64 "%s%s", attrs->dilation, attrs->silu ? " silu" : "",
                   attrs->channels_first ? " channels_first" : "");
}

static double element(const rn_node *node, const rn_call *call, int input, int64_t index)
{
    return node->in[input] ? rn_load_float(node->in[input]->type, call->in[input], index) : 0;
}

/* Slides a window of the past and one more token along one channel. */
static void run_channel(const rn_node *node, const rn_call *call, int64_t row, int64_t channel)
{
    const rn_causal_conv_attrs *attrs = node->attrs;
    rn_causal_sizes n = rn_causal_sizes_of(node);
    int64_t state = row * n.kept * n.channels + channel * n.channel_stride;
    double window[RN_CAUSAL_MAX_PAST + 1] = {0};
    for (int64_t i = 0; i < n.kept; i++)
        window[i] = element(node, call, RN_CAUSAL_PAST, state + i * n.token_stride);
    for (int64_t t = 0; t < n.tokens; t++) {
        int64_t at = (row * n.tokens + t) * n.channels + channel;
        window[n.kept] = element(node, call, RN_CAUSAL_X, at);
        double sum = element(node, call, RN_CAUSAL_BIAS, channel);
        for (int64_t j = 0; j < n.taps; j++)
            sum += element(node, call, RN_CAUSAL_WEIGHTS, j * n.channels + channel) *
                   window[n.unread + j * attrs->dilation];
        rn_store_float(node->out[RN_CAUSAL_Y]->type, call->out[RN_CAUSAL_Y], at,
                       attrs->silu ? sum * rn_sigmoid(sum) : sum);
        for (int64_t i = 0; i < n.kept; i++)
            window[i] = window[i + 1];
    }
    for (int64_t i = 0; i < n.kept; i++)
        rn_store_float(node->out[RN_CAUSAL_PRESENT]->type, call->out[RN_CAUSAL_PRESENT],
                       state + i * n.token_stride, window[i]);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    for (int64_t row = 0; row < rn_dim(node->in[RN_CAUSAL_X], BATCH); row++)
        for (int64_t channel = 0; channel < rn_dim(node->in[RN_CAUSAL_X], CHANNELS); channel++)
            run_channel(node, call, row, channel);
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return 2.0 * (double)rn_count(node->in[RN_CAUSAL_X]) *
           (double)rn_dim(node->in[RN_CAUSAL_WEIGHTS], 0);
}

static int updated_input(const rn_node *node, int output)
{
    (void)node;
    return output == RN_CAUSAL_PRESENT ? RN_CAUSAL_PAST : -1;
}

const rn_op rn_op_causal_conv = {
    .name = "causal_conv",
    .attrs_size = sizeof(rn_causal_conv_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .flops = flops,
    .updated_input = updated_input,
};
