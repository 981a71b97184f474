/* recurrent.c: tract's fused GRU and LSTM operations. */
#include "import/nnef/operators.h"

#include "ops/copy.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/recurrent.h"
#include "ops/reshape.h"

/* Gate number `index` of those that lie side by side on the last axis. */
static rn_value *lower_gate(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int64_t hidden = rn_nnef_int(c, "hidden");
    return rn_slice(b, x, rn_check_axis(b, -1, x->shape.rank),
                    rn_check_product(b, hidden, rn_nnef_int(c, "index")), hidden);
}

/* Takes the state's bias [3 * hidden], or NULL. The last gate's is kept apart, and the rest is
 * added to `bias`, which may be NULL too, and so to the gates. */
static const rn_node *emit_gru(rn_builder *b, rn_value **in, rn_value *bias, rn_value *state_bias,
                               bool reverse)
{
    int64_t hidden = rn_dim(in[RN_RECURRENT_HIDDEN], 1);
    if (state_bias) {
        in[RN_RECURRENT_RESET_BIAS] = rn_slice(b, state_bias, 0, 2 * hidden, hidden);
        rn_value *rest = rn_pad(b, rn_slice(b, state_bias, 0, 0, 2 * hidden),
                                &(rn_pad_attrs){.after = {hidden}}, NULL);
        bias = bias ? rn_add(b, bias, rest) : rest;
    }
    rn_value *gates = in[RN_RECURRENT_GATES];
    in[RN_RECURRENT_GATES] = rn_move_axis(b, bias ? rn_add(b, gates, bias) : gates, 1, 0);
    return rn_recurrent(b, in, &(rn_recurrent_attrs){RN_CELL_GRU, reverse, true});
}

/* Tract computes the state's share of the gates apart. Where that is h R^T + bias, as it writes it,
 * the step is a sequence of one; otherwise it is `spelled_out`. */
static rn_value *lower_gru_step(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *share = rn_nnef_tensor(c, "rh"), *h = rn_nnef_tensor(c, "h_prev"), *bias = NULL;
    if (rn_map_operation(share->producer) == RN_EXPR_ADD && share->producer->in[1]->constant) {
        bias = share->producer->in[1];
        share = share->producer->in[0];
    }
    const rn_node *product = rn_made_by(share, &rn_op_matmul);
    const rn_matmul_attrs *attrs = product ? product->attrs : NULL;
    if (!attrs || attrs->transpose_a || product->in[0] != h || product->in[2] ||
        product->in[1]->shape.rank != 2 || h->shape.rank != 2 || h->type != RN_F32 ||
        rn_dim(share, 1) != 3 * rn_dim(h, 1) ||
        (bias && (rn_count(bias) != rn_dim(share, 1) || rn_dim(bias, -1) != rn_count(bias))))
        return rn_nnef_tensor(c, "spelled_out");

    rn_value *in[RN_RECURRENT_INPUT_COUNT] = {
        [RN_RECURRENT_GATES] =
            rn_reshape(b, rn_nnef_operand(c), RN_SHAPE(rn_dim(h, 0), 1, rn_dim(share, 1))),
        [RN_RECURRENT_WEIGHTS] = rn_move_axis(b, product->in[1], !attrs->transpose_b, 0),
        [RN_RECURRENT_HIDDEN] = h,
    };
    bias = bias ? rn_reshape(b, bias, RN_SHAPE(rn_count(bias))) : NULL;
    return rn_reshape(b, emit_gru(b, in, NULL, bias, false)->out[0], h->shape);
}

/* x is [batch, time, features]. The bias is the input's for each gate, and then the state's. */
static rn_value *lower_gru(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_nnef_check_rank(b, x, "the input", 3, 3);
    int64_t hidden = rn_nnef_int(c, "hidden"), width = rn_check_product(b, hidden, 3);
    bool is_projected = rn_nnef_int(c, "projected");
    rn_value *in[RN_RECURRENT_INPUT_COUNT] = {
        [RN_RECURRENT_WEIGHTS] = rn_reshape(b, rn_nnef_tensor(c, "r"), RN_SHAPE(width, hidden)),
        [RN_RECURRENT_HIDDEN] =
            rn_reshape(b, rn_nnef_tensor(c, "initial_h"), RN_SHAPE(rn_dim(x, 0), hidden)),
    };
    rn_value *bias = NULL, *state_bias = NULL;
    if (rn_nnef_int(c, "has_bias")) {
        rn_value *both = rn_reshape(b, rn_nnef_tensor(c, "b"), RN_SHAPE(2 * width));
        bias = is_projected ? NULL : rn_slice(b, both, 0, 0, width);
        state_bias = rn_slice(b, both, 0, width, width);
    }
    if (!is_projected) {
        rn_value *weights = rn_reshape(b, rn_nnef_tensor(c, "w"), RN_SHAPE(width, rn_dim(x, 2)));
        x = rn_matmul(b, x, weights, NULL, &(rn_matmul_attrs){.transpose_b = true});
    }
    in[RN_RECURRENT_GATES] = x;
    const rn_node *node = emit_gru(b, in, bias, state_bias, rn_nnef_int(c, "chunk") < 0);
    c->out[1] = rn_unsqueeze(b, node->out[1], rn_axis(1));
    rn_value *y = rn_move_axis(b, node->out[0], 0, 1);
    return rn_nnef_int(c, "emit_y") ? y : rn_slice(b, y, 1, 0, 0);
}

const rn_nnef_op rn_nnef_recurrent_ops[] = {
    {"tract_core_gru_seq(x, w = 0, r, b = 0, initial_h, hidden, chunk, has_bias = 0, "
     "reset_every_turn = 0, emit_y = 1, projected = 0)",
     lower_gru, 0, 1},
    {"_gate(x, hidden, index)", lower_gate},
    {"_like(x, model) = reshape(x, shape_of(model))"},
    {"_blend(z, n, h) = n + z * (h - n)"},
    {"_gru_step(x, r, h, n) = _blend(sigmoid(_gate(x, n, 0) + _gate(r, n, 0)), tanh(_gate(x, n, 2) "
     "+ sigmoid(_gate(x, n, 1) + _gate(r, n, 1)) * _gate(r, n, 2)), h)"},
    {"_gru_epilogue(xh, rh, h_prev, spelled_out)", lower_gru_step},
    {"tract_core_gru_epilogue(xh, rh, h_prev, hidden) = _gru_epilogue(xh, rh, h_prev, "
     "_like(_gru_step("
     "reshape(xh, [-1, 3 * hidden]), reshape(rh, [-1, 3 * hidden]), reshape(h_prev, [-1, hidden]), "
     "hidden), h_prev))"},
    {"_lstm_results(o, c, model) = (_like(sigmoid(o) * tanh(c), model), _like(c, model))"},
    {"_lstm_step(x, c, n) = _lstm_results(_gate(x, n, 1), sigmoid(_gate(x, n, 2)) * "
     "reshape(c, [-1, n]) + sigmoid(_gate(x, n, 0)) * tanh(_gate(x, n, 3)), c)"},
    {"tract_core_lstm_epilogue(preact, c_prev, hidden) = "
     "_lstm_step(reshape(preact, [-1, 4 * hidden]), c_prev, hidden)"},
    {0},
};
