/* lstm.c: float LSTMs. The common cell is one core operator; peepholes, projections, layer norms
 * and other activations are spelled out step by step. */
#include "import/tflite/lstm.h"

#include "import/tflite/quantized.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/norm.h"
#include "ops/recurrent.h"

#define NORM_EPSILON 1e-8

/* With two directions, the inputs are the sequence, two sets of weights and biases, two pairs of
 * states, a second sequence, and two sets of weights for it. */
enum { SET_SIZE = 17, BOTH_STATES = 35, EXTRA_INPUT = 39, EXTRA_WEIGHTS };

typedef struct {
    rn_value *weights; /* recurrent */
    rn_value *peephole, *gain, *bias_after_norm;
} gate;

typedef struct {
    gate gates[RN_TFL_GATES];
    rn_value *projection, *projection_bias;
    rn_value *hidden, *cell;
    rn_tfl_activation activation;
    float cell_limit, projection_limit;
} lstm;

/* Where the node has what a layer with one direction has as `input`. */
static int locate(const rn_tfl_node *n, const rn_tfl_pass *pass, int input)
{
    if (rn_tfl_variant(n) != RN_TFL_BOTH_WAYS)
        return input;
    if (input >= RN_TFL_LSTM_HIDDEN)
        return BOTH_STATES + 2 * pass->backward + input - RN_TFL_LSTM_HIDDEN;
    return input + SET_SIZE * pass->backward;
}

static rn_value *operand(rn_builder *b, const rn_tfl_node *n, const rn_tfl_pass *pass, int input)
{
    if (input >= RN_TFL_LSTM_NORM_GAINS && rn_tfl_variant(n) == RN_TFL_BOTH_WAYS)
        return NULL;
    return rn_tfl_real_weights(b, n, locate(n, pass, input));
}

/* The four inputs from `first` on, as one. A missing input gate is sigmoid(-f) = 1 - sigmoid(f). */
static rn_value *join_gates(rn_builder *b, const rn_tfl_node *n, int first)
{
    rn_value *parts[RN_TFL_GATES];
    for (int i = RN_TFL_GATES - 1; i >= 0; i--) {
        if (i == RN_TFL_INPUT_GATE && !n->in[first]) {
            parts[i] = rn_unary(b, RN_EXPR_NEG, parts[RN_TFL_FORGET_GATE]);
        } else {
            rn_tfl_required(b, n, first + i);
            parts[i] = rn_tfl_real_weights(b, n, first + i);
        }
    }
    return rn_concat(b, parts, RN_TFL_GATES, 0);
}

/* The share of the gates that does not depend on the state, [T, B, 4 * units]. */
static rn_value *input_sums(rn_builder *b, const rn_tfl_node *n, const rn_tfl_pass *pass,
                            bool with_bias)
{
    rn_value *weights = join_gates(b, n, locate(n, pass, RN_TFL_LSTM_WEIGHTS));
    rn_value *bias = with_bias ? join_gates(b, n, locate(n, pass, RN_TFL_LSTM_BIASES)) : NULL;
    rn_value *sums = rn_tfl_dense(b, pass->x, weights, bias);
    if (!pass->extra)
        return sums;
    weights = join_gates(b, n, EXTRA_WEIGHTS + RN_TFL_GATES * pass->backward);
    return rn_add(b, sums, rn_tfl_dense(b, pass->extra, weights, NULL));
}

static rn_value *limit(rn_builder *b, rn_value *x, float magnitude)
{
    return magnitude > 0 ? rn_clamp(b, x, -magnitude, magnitude) : x;
}

static rn_value *quarter(rn_builder *b, rn_value *sums, int index)
{
    int64_t units = rn_dim(sums, 1) / RN_TFL_GATES;
    return rn_slice(b, sums, 1, index * units, units);
}

static rn_value *open_gate(rn_builder *b, const lstm *l, rn_value *sums, int index)
{
    const gate *g = &l->gates[index];
    rn_require(b, g->weights, "gate %d lacks its recurrent weights", index);
    bool diagonal = g->weights->shape.rank == 1;
    rn_value *x =
        diagonal ? rn_mul(b, l->hidden, g->weights) : rn_tfl_dense(b, l->hidden, g->weights, NULL);
    x = rn_add(b, x, quarter(b, sums, index));
    if (g->peephole)
        x = rn_add(b, x, rn_mul(b, l->cell, g->peephole));
    if (g->gain)
        x = rn_mul(b, rn_norm(b, x, &(rn_norm_attrs){rn_axis(1), true, NORM_EPSILON}), g->gain);
    if (g->bias_after_norm)
        x = rn_add(b, x, g->bias_after_norm);
    return index == RN_TFL_CELL_GATE ? rn_tfl_activate(b, x, l->activation)
                                     : rn_unary(b, RN_EXPR_SIGMOID, x);
}

static rn_value *step(rn_builder *b, void *context, rn_value *sums)
{
    lstm *l = context;
    rn_value *forget = open_gate(b, l, sums, RN_TFL_FORGET_GATE);
    rn_value *input = l->gates[RN_TFL_INPUT_GATE].weights
                          ? open_gate(b, l, sums, RN_TFL_INPUT_GATE)
                          : rn_sub(b, rn_scalar_like(b, forget, 1), forget);
    rn_value *update = rn_mul(b, input, open_gate(b, l, sums, RN_TFL_CELL_GATE));
    l->cell = limit(b, rn_add(b, rn_mul(b, forget, l->cell), update), l->cell_limit);

    rn_value *output = open_gate(b, l, sums, RN_TFL_OUTPUT_GATE);
    l->hidden = rn_mul(b, output, rn_tfl_activate(b, l->cell, l->activation));
    if (l->projection)
        l->hidden = limit(b, rn_tfl_dense(b, l->hidden, l->projection, l->projection_bias),
                          l->projection_limit);
    return l->hidden;
}

static lstm read_lstm(rn_builder *b, const rn_tfl_node *n, const rn_tfl_pass *pass)
{
    lstm l = {.projection = operand(b, n, pass, RN_TFL_LSTM_PROJECTION),
              .projection_bias = operand(b, n, pass, RN_TFL_LSTM_PROJECTION_BIAS),
              .activation = rn_tfl_fused_activation(b, n),
              .cell_limit = rn_tfl_float(b, n, "cell_clip"),
              .projection_limit = rn_tfl_float(b, n, "proj_clip")};
    for (int i = 0; i < RN_TFL_GATES; i++) {
        gate *g = &l.gates[i];
        g->weights = operand(b, n, pass, RN_TFL_LSTM_RECURRENT_WEIGHTS + i);
        g->peephole = i == RN_TFL_CELL_GATE ? NULL : operand(b, n, pass, rn_tfl_peephole(i));
        g->gain = operand(b, n, pass, RN_TFL_LSTM_NORM_GAINS + i);
        g->bias_after_norm = g->gain ? operand(b, n, pass, RN_TFL_LSTM_BIASES + i) : NULL;
    }
    return l;
}

static bool is_common_cell(const lstm *l)
{
    const gate *g = &l->gates[RN_TFL_FORGET_GATE];
    return l->activation == RN_TFL_TANH && !l->projection && !g->peephole && !g->gain &&
           g->weights && g->weights->shape.rank == 2;
}

static rn_value *lower_pass(rn_builder *b, const rn_tfl_node *n, const rn_tfl_pass *pass)
{
    if (!rn_type_is_float(pass->x->type) && rn_tfl_variant(n) != RN_TFL_BOTH_WAYS)
        return rn_tfl_lower_integer_lstm(b, n, pass);
    lstm l = read_lstm(b, n, pass);
    rn_value *sums = input_sums(b, n, pass, !l.gates[RN_TFL_FORGET_GATE].gain);

    int64_t batch = rn_dim(sums, 1), units = rn_dim(sums, 2) / RN_TFL_GATES;
    if (l.projection)
        rn_tf_require_rank(b, l.projection, 2, "the projection");
    int hidden = locate(n, pass, RN_TFL_LSTM_HIDDEN), cell = locate(n, pass, RN_TFL_LSTM_CELL);
    int64_t width = l.projection ? rn_dim(l.projection, 0) : units;
    l.hidden = rn_tfl_load_state(b, n, hidden, rn_check_shape(b, (int64_t[]){batch, width}, 2));
    l.cell = rn_tfl_load_state(b, n, cell, RN_SHAPE(batch, units));

    rn_value *outputs;
    if (is_common_cell(&l)) {
        rn_value *weights = join_gates(b, n, locate(n, pass, RN_TFL_LSTM_RECURRENT_WEIGHTS));
        rn_value *in[RN_RECURRENT_INPUT_COUNT] = {sums, weights, l.hidden, l.cell};
        rn_recurrent_attrs attrs = {RN_CELL_LSTM, pass->backward, .cell_limit = l.cell_limit};
        rn_node *node = rn_recurrent(b, in, &attrs);
        outputs = node->out[0];
        l.hidden = node->out[1];
        l.cell = node->out[2];
    } else {
        outputs = rn_tfl_unroll(b, sums, pass->backward, step, &l);
    }
    rn_tfl_save_state(b, n, hidden, l.hidden);
    rn_tfl_save_state(b, n, cell, l.cell);
    return outputs;
}

/* The "basic" kernel is one step with one matrix, whose intermediate results are outputs too. */
static rn_value *lower_basic_lstm(rn_builder *b, const rn_tfl_node *n)
{
    enum { SEQUENCE, HIDDEN, WEIGHTS, BIAS, CELL };
    enum { INPUT_GATE, CELL_GATE, FORGET_GATE, OUTPUT_GATE };
    if (!rn_type_is_float(n->in[SEQUENCE]->type))
        rn_refuse(b, "the basic LSTM kernel is supported only for floats");
    rn_tf_require_rank(b, n->in[SEQUENCE], 2, "the input");
    rn_value *joined =
        rn_concat(b, (rn_value *[]){n->in[SEQUENCE], rn_tfl_required(b, n, HIDDEN)}, 2, 1);
    rn_value *sums = rn_tfl_dense(b, joined, n->in[WEIGHTS], n->in[BIAS]);

    rn_value *gates = rn_unary(b, RN_EXPR_SIGMOID, sums);
    rn_value *update = rn_unary(b, RN_EXPR_TANH, quarter(b, sums, CELL_GATE));
    rn_value *kept = rn_mul(b, quarter(b, gates, FORGET_GATE), rn_tfl_required(b, n, CELL));
    rn_value *cell = rn_add(b, kept, rn_mul(b, quarter(b, gates, INPUT_GATE), update));
    rn_value *hidden = rn_mul(b, quarter(b, gates, OUTPUT_GATE), rn_unary(b, RN_EXPR_TANH, cell));
    rn_tfl_save_state(b, n, HIDDEN, hidden);
    rn_tfl_save_state(b, n, CELL, cell);
    n->out[1] = cell;
    n->out[2] = joined;
    n->out[3] = sums;
    return hidden;
}

static rn_value *lower_lstm(rn_builder *b, const rn_tfl_node *n)
{
    if (rn_tfl_int(b, n, "basic_kernel"))
        return lower_basic_lstm(b, n);
    return rn_tfl_lower_layer(b, n, lower_pass, EXTRA_INPUT, EXTRA_WEIGHTS + RN_TFL_FORGET_GATE);
}

#define CELL_OPTIONS                                                \
    {"activation", RN_TFL_BYTE, 0}, {"cell_clip", RN_TFL_FLOAT, 1}, \
    {                                                               \
        "proj_clip", RN_TFL_FLOAT, 2                                \
    }

const rn_tfl_operator rn_tfl_lstm_operators[] = {
    {"LSTM", lower_lstm, 1, RN_TFL_OPTIONS(CELL_OPTIONS, {"basic_kernel", RN_TFL_BYTE, 3}),
     RN_TFL_ONE_STEP},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", lower_lstm, 1,
     RN_TFL_OPTIONS(CELL_OPTIONS, {"time_major", RN_TFL_BYTE, 3}), RN_TFL_ONE_WAY},
    {"BIDIRECTIONAL_SEQUENCE_LSTM", lower_lstm, 1,
     RN_TFL_OPTIONS(CELL_OPTIONS, {"merge_outputs", RN_TFL_BYTE, 3},
                    {"time_major", RN_TFL_BYTE, 4, .otherwise = true}),
     RN_TFL_BOTH_WAYS},
    {0},
};
