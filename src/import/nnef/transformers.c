/* transformers.c: the operations of tract's registry for language models. */
#include "import/nnef/operators.h"

#include <inttypes.h>
#include <math.h>

#include "ops/attention.h"
#include "ops/causal_conv.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gated_delta.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/softmax.h"

/* These operations broadcast as NumPy does. */

static rn_value *lower_rope(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_nnef_check_rank(b, x, "the input", 1, RN_MAX_RANK);
    int last = x->shape.rank - 1;
    int64_t half = rn_dim(x, last) / 2;
    rn_require(b, rn_dim(x, last) % 2 == 0, "the width %" PRId64 " is odd", rn_dim(x, last));
    rn_value *halves[] = {rn_unary(b, RN_EXPR_NEG, rn_slice(b, x, last, half, half)),
                          rn_slice(b, x, last, 0, half)};
    return rn_add(b, rn_mul(b, x, rn_nnef_tensor(c, "cos")),
                  rn_mul(b, rn_concat(b, halves, 2, last), rn_nnef_tensor(c, "sin")));
}

/* A mask is added, or says which scores to keep. */
static rn_value *as_bias(rn_builder *b, rn_value *mask, const rn_value *scores)
{
    if (mask->type != RN_BOOL)
        return rn_types_mix(mask->type, scores->type) ? mask : rn_cast(b, mask, scores->type);
    return rn_select(b, mask, rn_scalar_like(b, scores, 0), rn_scalar_like(b, scores, -INFINITY));
}

static rn_value *lower_masked_softmax(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c), *mask = rn_nnef_tensor(c, "mask");
    x = rn_add(b, rn_with_scalar(b, RN_EXPR_MUL, x, rn_nnef_real(c, "scale")), as_bias(b, mask, x));
    x = rn_softmax(b, x, rn_check_axis(b, -1, x->shape.rank), false);
    return rn_nnef_int(c, "post_softmax_mask") ? rn_select(b, mask, x, rn_scalar_like(b, x, 0)) : x;
}

static rn_value *with_four_axes(rn_builder *b, rn_value *x)
{
    rn_nnef_check_rank(b, x, "an argument", 0, 4);
    return rn_unsqueeze(b, x, rn_axes_range(0, 4 - x->shape.rank));
}

/* Tensors are [batch, heads, tokens, width], or have no heads. The last query stands at the last
 * key. */
static rn_value *lower_sdpa(rn_builder *b, const rn_nnef_call *c)
{
    static const char *const names[] = {"q", "k", "v"};
    rn_value *in[RN_ATTENTION_INPUTS] = {0};
    int rank = rn_nnef_operand(c)->shape.rank;
    rn_axes missing = rank == 3 ? rn_axis(1) : 0;
    for (int i = RN_ATTENTION_QUERY; i <= RN_ATTENTION_VALUE; i++) {
        in[i] = rn_unsqueeze(b, rn_nnef_tensor(c, names[i]), missing);
        rn_nnef_check_rank(b, in[i], names[i], 4, 4);
    }
    rn_value *query = in[RN_ATTENTION_QUERY];
    if (rn_nnef_int(c, "is_causal")) {
        int64_t first_end = rn_dim(in[RN_ATTENTION_KEY], 2) - rn_dim(query, 2) + 1;
        in[RN_ATTENTION_UNTIL] = rn_add(b, rn_axis_index(b, RN_I32, &query->shape, 2),
                                        rn_from_shape(rn_scalar_int(b, RN_I32, first_end)));
    } else if (rn_nnef_given(c, "mask")) {
        rn_value *mask = as_bias(b, rn_nnef_tensor(c, "mask"), query);
        in[RN_ATTENTION_BIAS] =
            with_four_axes(b, rn_unsqueeze(b, mask, mask->shape.rank == 3 ? missing : 0));
    }
    rn_attention_attrs attrs = {rn_nnef_given(c, "scale") ? rn_nnef_real(c, "scale")
                                                          : 1 / sqrt((double)rn_dim(query, 3))};
    return rn_squeeze(b, rn_attention(b, in, &attrs), missing);
}

static rn_value *lower_gated_delta(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *query = rn_nnef_operand(c), *value = rn_nnef_tensor(c, "value");
    rn_nnef_check_rank(b, query, "the query", 4, 4);
    rn_nnef_check_rank(b, value, "the value", 4, 4);
    rn_shape heads = RN_SHAPE(rn_dim(value, 0), rn_dim(value, 1), rn_dim(value, 2));
    rn_value *in[RN_DELTA_INPUT_COUNT] = {
        [RN_DELTA_QUERY] = query,
        [RN_DELTA_KEY] = rn_nnef_tensor(c, "key"),
        [RN_DELTA_VALUE] = value,
        [RN_DELTA_STATE] = rn_nnef_tensor(c, "initial_state"),
        [RN_DELTA_DECAY] = rn_reshape(b, rn_nnef_tensor(c, "log_decay"), heads),
        [RN_DELTA_BETA] = rn_reshape(b, rn_nnef_tensor(c, "beta"), heads),
    };
    rn_unit_length norm = {true, 1e-6};
    rn_gated_delta_attrs attrs = {1 / sqrt((double)rn_dim(query, 3)), norm, norm};
    const rn_node *node = rn_gated_delta(b, in, &attrs);
    c->out[1] = node->out[RN_DELTA_LAST_STATE];
    return node->out[RN_DELTA_OUTPUT];
}

/* Tensors are [batch, channels, tokens], and the state has as many tokens as the filter has taps.
 */
static rn_value *lower_causal_conv(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c), *state = rn_nnef_tensor(c, "initial_state");
    rn_nnef_check_rank(b, x, "the input", 3, 3);
    rn_nnef_check_rank(b, state, "the state", 3, 3);
    rn_value *in[RN_CAUSAL_INPUT_COUNT] = {
        [RN_CAUSAL_X] = rn_move_axis(b, x, 1, 2),
        [RN_CAUSAL_WEIGHTS] =
            rn_reshape(b, rn_nnef_tensor(c, "weight"), RN_SHAPE(rn_dim(x, 1), rn_dim(state, 2))),
        [RN_CAUSAL_PAST] = rn_cast(b, rn_move_axis(b, state, 1, 2), x->type),
    };
    rn_value *present, *y = rn_causal_conv(b, in, &(rn_causal_conv_attrs){1, true}, &present);
    c->out[1] = rn_cast(b, rn_move_axis(b, present, 2, 1), state->type);
    return rn_move_axis(b, y, 2, 1);
}

#define GATED_DELTA "_gdn_recurrent(query, key, value, log_decay, beta, initial_state)"
#define CAUSAL_CONV "_causal_conv1d_update(input, weight, initial_state)"

const rn_nnef_op rn_nnef_transformer_ops[] = {
    {"tract_transformers_apply_rope(input, cos, sin)", lower_rope},
    {"tract_transformers_scaled_masked_softmax(input, mask, scale, post_softmax_mask = false)",
     lower_masked_softmax},
    {"tract_transformers_sdpa(q, k, v, mask = false, scale = false, datum_type = '', "
     "acc_datum_type = '', is_causal = false)",
     lower_sdpa},
    {"tract_transformers" GATED_DELTA, lower_gated_delta, 0, 1},
    {"tract_qwen35" GATED_DELTA, lower_gated_delta, 0, 1},
    {"tract_transformers" CAUSAL_CONV, lower_causal_conv, 0, 1},
    {"tract_qwen35" CAUSAL_CONV, lower_causal_conv, 0, 1},
    {0},
};
