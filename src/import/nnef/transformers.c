/* transformers.c: the operations of tract's registry for language models. */
#include "import/nnef/operators.h"

#include <inttypes.h>
#include <math.h>

#include "ops/causal_conv.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gated_delta.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/matmul.h"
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
static rn_value *apply_mask(rn_builder *b, rn_value *scores, rn_value *mask)
{
    if (mask->type == RN_BOOL)
        mask =
            rn_select(b, mask, rn_scalar_like(b, scores, 0), rn_scalar_like(b, scores, -INFINITY));
    return rn_add(b, scores, rn_cast(b, mask, scores->type));
}

static rn_value *lower_masked_softmax(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c), *mask = rn_nnef_tensor(c, "mask");
    x = apply_mask(b, rn_with_scalar(b, RN_EXPR_MUL, x, rn_nnef_real(c, "scale")), mask);
    x = rn_softmax(b, x, rn_check_axis(b, -1, x->shape.rank), false);
    return rn_nnef_int(c, "post_softmax_mask") ? rn_select(b, mask, x, rn_scalar_like(b, x, 0)) : x;
}

/* Tensors are [batch, heads, tokens, width]. The last query stands at the last key. */
static rn_value *causal_mask(rn_builder *b, const rn_value *query, const rn_value *key)
{
    rn_value *past = rn_from_shape(rn_scalar_int(b, RN_I64, rn_dim(key, -2) - rn_dim(query, -2)));
    rn_value *rows = rn_along_axis(b, rn_iota(b, RN_I64, rn_dim(query, -2)), 0, 2);
    return rn_binary(b, RN_EXPR_LE, rn_iota(b, RN_I64, rn_dim(key, -2)), rn_add(b, rows, past));
}

/* The heads of x that share a head of `shared` are rows of one matrix. */
static rn_value *grouped_product(rn_builder *b, rn_value *x, rn_value *shared, bool transposed)
{
    rn_shape shape = x->shape, grouped = shape;
    int heads = shape.rank - 3;
    int64_t groups = rn_dim(shared, heads);
    rn_require(b, groups >= 1 && shape.dims[heads] % groups == 0,
               "%" PRId64 " heads cannot share %" PRId64, shape.dims[heads], groups);
    grouped.dims[heads] = groups;
    grouped.dims[heads + 1] *= shape.dims[heads] / groups;
    rn_matmul_attrs attrs = {.transpose_b = transposed};
    rn_value *y = rn_matmul(b, rn_reshape(b, x, grouped), shared, NULL, &attrs);
    shape.dims[shape.rank - 1] = rn_dim(y, -1);
    return rn_reshape(b, y, shape);
}

static rn_value *lower_sdpa(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *q = rn_nnef_operand(c), *k = rn_nnef_tensor(c, "k"), *v = rn_nnef_tensor(c, "v");
    rn_nnef_check_rank(b, q, "the query", 3, 4);
    rn_nnef_check_rank(b, k, "the key", q->shape.rank, q->shape.rank);
    rn_nnef_check_rank(b, v, "the value", q->shape.rank, q->shape.rank);
    double scale =
        rn_nnef_given(c, "scale") ? rn_nnef_real(c, "scale") : 1 / sqrt((double)rn_dim(q, -1));
    rn_value *scores = grouped_product(b, rn_cast(b, q, rn_compute_type(q->type)), k, true);
    scores = rn_with_scalar(b, RN_EXPR_MUL, scores, scale);
    if (rn_nnef_int(c, "is_causal"))
        scores = apply_mask(b, scores, causal_mask(b, q, k));
    else if (rn_nnef_given(c, "mask"))
        scores = apply_mask(b, scores, rn_nnef_tensor(c, "mask"));
    rn_nnef_check_rank(b, scores, "the mask", q->shape.rank, q->shape.rank);
    rn_value *weights = rn_softmax(b, scores, scores->shape.rank - 1, false);
    return rn_cast(b, grouped_product(b, weights, v, false), q->type);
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
