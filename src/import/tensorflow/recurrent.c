/* recurrent.c: the fused LSTM and GRU cells. Their weights are [inputs + units, gates]. */
#include <inttypes.h>
#include <math.h>

#include "import/tensorflow/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/pad.h"
#include "ops/recurrent.h"
#include "ops/reshape.h"

enum { X, CELL, HIDDEN, WEIGHTS, PEEP_I, PEEP_F, PEEP_O, BIAS }; /* an LSTM's inputs */
enum { OUT_I, OUT_CELL, OUT_F, OUT_O, OUT_G, OUT_SQUASHED, OUT_HIDDEN, OUT_COUNT };

/* The variant is the order of the gates. */
enum { IGFO, IFGO };

typedef struct {
    rn_value *const *in;
    rn_value *input_weights, *hidden_weights, *bias; /* with the gates as i, f, g, o */
    float cell_limit;
    bool has_peepholes;
} lstm;

static rn_value *gate(rn_builder *b, rn_value *gates, int index, int count)
{
    int last = rn_check_axis(b, -1, gates->shape.rank);
    rn_require(b, rn_dim(gates, last) % count == 0, "the weights do not hold %d gates", count);
    int64_t units = rn_dim(gates, last) / count;
    return rn_slice(b, gates, last, index * units, units);
}

static rn_value *in_core_order(rn_builder *b, rn_value *gates, int order, float forget_bias)
{
    rn_value *forget = gate(b, gates, order == IGFO ? 2 : 1, 4);
    rn_value *parts[] = {gate(b, gates, 0, 4),
                         forget_bias != 0 ? rn_with_scalar(b, RN_EXPR_ADD, forget, forget_bias)
                                          : forget,
                         gate(b, gates, order == IGFO ? 1 : 2, 4), gate(b, gates, 3, 4)};
    return rn_concat(b, parts, 4, gates->shape.rank - 1);
}

static lstm read_lstm(rn_builder *b, const rn_tf_node *n, rn_value *const *in)
{
    bool is_first_version = n->variant == IGFO;
    rn_tf_require_rank(b, in[WEIGHTS], 2, "the weights");
    rn_tf_require_rank(b, in[HIDDEN], 2, "the state");
    rn_value *weights = in_core_order(b, in[WEIGHTS], n->variant, 0);
    int64_t units = rn_dim(in[HIDDEN], 1), inputs = rn_dim(weights, 0) - units;
    float forget_bias = rn_attr_float(b, n->source, "forget_bias", is_first_version ? 1 : 0);
    return (lstm){in,
                  rn_slice(b, weights, 0, 0, inputs),
                  rn_slice(b, weights, 0, inputs, units),
                  in_core_order(b, in[BIAS], n->variant, forget_bias),
                  rn_attr_float(b, n->source, "cell_clip", is_first_version ? 3 : 0),
                  rn_tf_int(b, n, "use_peephole")};
}

static rn_value *open_gate(rn_builder *b, const lstm *l, rn_value *sum, int peephole,
                           rn_value *cell)
{
    if (l->has_peepholes)
        sum = rn_add(b, sum, rn_mul(b, cell, l->in[peephole]));
    return rn_unary(b, RN_EXPR_SIGMOID, sum);
}

/* `gates` is the input's share. */
static void step(rn_builder *b, const lstm *l, rn_value *gates, rn_value *cell, rn_value *hidden,
                 rn_value **out)
{
    gates = rn_add(b, gates, rn_matmul(b, hidden, l->hidden_weights, NULL, NULL));
    out[OUT_I] = open_gate(b, l, gate(b, gates, 0, 4), PEEP_I, cell);
    out[OUT_F] = open_gate(b, l, gate(b, gates, 1, 4), PEEP_F, cell);
    out[OUT_G] = rn_unary(b, RN_EXPR_TANH, gate(b, gates, 2, 4));
    cell = rn_add(b, rn_mul(b, out[OUT_G], out[OUT_I]), rn_mul(b, cell, out[OUT_F]));
    out[OUT_CELL] = l->cell_limit > 0 ? rn_clamp(b, cell, -l->cell_limit, l->cell_limit) : cell;
    out[OUT_O] = open_gate(b, l, gate(b, gates, 3, 4), PEEP_O, out[OUT_CELL]);
    out[OUT_SQUASHED] = rn_unary(b, RN_EXPR_TANH, out[OUT_CELL]);
    out[OUT_HIDDEN] = rn_mul(b, out[OUT_SQUASHED], out[OUT_O]);
}

static rn_value *lower_lstm_cell(rn_builder *b, const rn_tf_node *n)
{
    lstm l = read_lstm(b, n, n->in);
    step(b, &l, rn_matmul(b, n->in[X], l.input_weights, l.bias, NULL), n->in[CELL], n->in[HIDDEN],
         n->out);
    return n->out[0];
}

static void unroll(rn_builder *b, const lstm *l, rn_value *gates, rn_value **out)
{
    enum { MOST_STEPS = 100000 };
    if (rn_dim(gates, 0) < 1 || rn_dim(gates, 0) > MOST_STEPS)
        rn_refuse(b, "cannot unroll %" PRId64 " steps", rn_dim(gates, 0));
    int steps = (int)rn_dim(gates, 0);
    rn_value **history = RN_NEW(b, rn_value *, (int64_t)OUT_COUNT * steps);
    rn_value *last[OUT_COUNT] = {[OUT_CELL] = l->in[CELL], [OUT_HIDDEN] = l->in[HIDDEN]};
    for (int t = 0; t < steps; t++) {
        rn_value *share = rn_squeeze(b, rn_slice(b, gates, 0, t, 1), rn_axis(0));
        step(b, l, share, last[OUT_CELL], last[OUT_HIDDEN], last);
        for (int i = 0; i < OUT_COUNT; i++)
            history[i * steps + t] = last[i];
    }
    for (int i = 0; i < OUT_COUNT; i++)
        out[i] = rn_stack(b, history + (size_t)i * (size_t)steps, steps, 0);
}

/* The first input is the number of steps to make; later ones give zeros. The core operator serves
 * unless the inner values of each step are wanted. */
static rn_value *lower_block_lstm(rn_builder *b, const rn_tf_node *n)
{
    lstm l = read_lstm(b, n, n->in + 1);
    rn_tf_require_rank(b, l.in[X], 3, "the input");
    int64_t steps = rn_read_int(b, n->in[0]);
    rn_value *gates =
        rn_matmul(b, rn_slice(b, l.in[X], 0, 0, steps), l.input_weights, l.bias, NULL);

    bool is_plain = !l.has_peepholes;
    for (int i = 0; i < OUT_HIDDEN; i++)
        is_plain = is_plain && !rn_tf_wants(b, n, i);
    if (is_plain) {
        rn_value *in[RN_RECURRENT_INPUT_COUNT] = {gates, rn_move_axis(b, l.hidden_weights, 0, 1),
                                                  l.in[HIDDEN], l.in[CELL]};
        rn_recurrent_attrs attrs = {RN_CELL_LSTM, .cell_limit = fmaxf(l.cell_limit, 0)};
        n->out[OUT_HIDDEN] = rn_recurrent(b, in, &attrs)->out[0];
    } else {
        unroll(b, &l, gates, n->out);
    }
    rn_pad_attrs rest = {RN_PAD_CONSTANT, .after = {rn_dim(l.in[X], 0) - steps}};
    for (int i = 0; i < OUT_COUNT; i++)
        n->out[i] = n->out[i] ? rn_pad(b, n->out[i], &rest, NULL) : NULL;
    return n->out[0];
}

static rn_value *project(rn_builder *b, rn_value *x, rn_value *hidden, rn_value *weights,
                         rn_value *bias)
{
    return rn_matmul(b, rn_concat(b, (rn_value *[]){x, hidden}, 2, 1), weights, bias, NULL);
}

static rn_value *lower_gru_cell(rn_builder *b, const rn_tf_node *n)
{
    enum { GATE_WEIGHTS = 2, NEW_WEIGHTS, GATE_BIAS, NEW_BIAS };
    rn_value *x = n->in[0], *hidden = n->in[1];
    rn_value *gates =
        rn_unary(b, RN_EXPR_SIGMOID, project(b, x, hidden, n->in[GATE_WEIGHTS], n->in[GATE_BIAS]));
    rn_value *reset = gate(b, gates, 0, 2), *update = gate(b, gates, 1, 2);
    rn_value *fresh =
        rn_unary(b, RN_EXPR_TANH,
                 project(b, x, rn_mul(b, hidden, reset), n->in[NEW_WEIGHTS], n->in[NEW_BIAS]));
    n->out[1] = update;
    n->out[2] = fresh;
    n->out[3] = rn_add(b, rn_mul(b, update, rn_sub(b, hidden, fresh)), fresh);
    return reset;
}

static const char lstm_outputs[] = "i cs f o ci co h";

const rn_tf_operator rn_tf_recurrent_operators[] = {
    {"LSTMBlockCell", lower_lstm_cell, 8, IGFO, .outputs = lstm_outputs},
    {"BlockLSTM", lower_block_lstm, 9, IGFO, .outputs = lstm_outputs},
    {"BlockLSTMV2", lower_block_lstm, 9, IFGO, .outputs = lstm_outputs},
    {"GRUBlockCell", lower_gru_cell, 6, .outputs = "r u c h"},
    {0},
};
