/* causal_conv.c: the causal depthwise convolution with a state. */
#include "ops/causal_conv.h"

#include <inttypes.h>

#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/map.h"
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
    int64_t kept = rn_dim(past, TOKENS);
    rn_require(b, kept >= reach, "the past state holds %" PRId64 " tokens, not %" PRId64, kept,
               reach);

    rn_value *joined = rn_concat(b, (rn_value *[]){past, x}, 2, TOKENS);
    *present = rn_slice(b, joined, TOKENS, tokens, kept);
    rn_value *y = rn_conv(b, rn_slice(b, joined, TOKENS, kept - reach, reach + tokens),
                          rn_unsqueeze(b, weights, rn_axis(2)), in[RN_CAUSAL_BIAS], &conv);
    if (!attrs->silu)
        return y;
    y = rn_cast(b, y, rn_compute_type(y->type));
    return rn_cast(b, rn_mul(b, y, rn_unary(b, RN_EXPR_SIGMOID, y)), x->type);
}
