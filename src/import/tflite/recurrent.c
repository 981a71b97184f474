/* recurrent.c: plain recurrent layers and SVDF, and the frame that LSTMs share with them. */
#include "import/tflite/recurrent.h"

#include <inttypes.h>

#include "import/tflite/quantized.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/matmul.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

#define MAX_UNROLLED_STEPS 16384

static int slot_of(const rn_tfl_node *n, int input)
{
    const rn_tfl_tensor *tensor = rn_tfl_input(n, input)->detail;
    return tensor->slot;
}

rn_value *rn_tfl_load_state(rn_builder *b, const rn_tfl_node *n, int input, rn_shape shape)
{
    rn_value *state = rn_tfl_required(b, n, input);
    const rn_port *port = &rn_tfl_input(n, input)->port;
    if (slot_of(n, input) != RN_ABSENT && !rn_state_get(b, slot_of(n, input)))
        return rn_tfl_initial_state(b, port, shape);
    rn_require(b, rn_count(state) == rn_shape_count(&shape),
               "state '%s' has shape %s, but this input needs %s; reset the session to change that",
               port->name, rn_shape_text(&state->shape).text, rn_shape_text(&shape).text);
    return rn_reshape(b, state, shape);
}

void rn_tfl_save_state(rn_builder *b, const rn_tfl_node *n, int input, rn_value *state)
{
    if (slot_of(n, input) != RN_ABSENT)
        rn_state_set(b, slot_of(n, input), rn_cast(b, state, rn_tfl_input(n, input)->port.type));
}

/* ---- Layers ---- */

static rn_value *swap_if_batch_major(rn_builder *b, rn_value *x, bool time_major)
{
    rn_tf_require_rank(b, x, 3, "a sequence");
    return time_major ? x : rn_move_axis(b, x, 0, 1);
}

rn_value *rn_tfl_lower_layer(rn_builder *b, const rn_tfl_node *n, rn_tfl_pass_lowering *lower_pass,
                             int extra_input, int extra_weights)
{
    if (rn_tfl_variant(n) == RN_TFL_ONE_STEP) {
        rn_tf_require_rank(b, n->in[0], 2, "the input");
        rn_tfl_pass pass = {.x = rn_unsqueeze(b, n->in[0], rn_axis(0))};
        return rn_squeeze(b, lower_pass(b, n, &pass), rn_axis(0));
    }
    bool time_major = rn_tfl_int(b, n, "time_major");
    rn_tfl_pass forward = {.x = swap_if_batch_major(b, n->in[0], time_major)};
    if (rn_tfl_variant(n) == RN_TFL_ONE_WAY)
        return swap_if_batch_major(b, lower_pass(b, n, &forward), time_major);

    rn_tfl_pass backward = {true, forward.x};
    if (n->in[extra_input] && n->in[extra_weights])
        forward.extra = backward.extra = swap_if_batch_major(b, n->in[extra_input], time_major);
    else if (n->in[extra_input])
        backward.x = swap_if_batch_major(b, n->in[extra_input], time_major);
    n->out[0] = swap_if_batch_major(b, lower_pass(b, n, &forward), time_major);
    n->out[1] = swap_if_batch_major(b, lower_pass(b, n, &backward), time_major);
    return rn_tfl_int(b, n, "merge_outputs") ? rn_concat(b, n->out, 2, 2) : n->out[0];
}

rn_value *rn_tfl_dense(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias)
{
    rn_require(b, weights, "some weights are missing");
    rn_tf_require_rank(b, weights, 2, "the weights");
    return rn_matmul(b, x, weights, bias, &(rn_matmul_attrs){.transpose_b = true});
}

rn_value *rn_tfl_unroll(rn_builder *b, rn_value *x, bool backward, rn_tfl_step *step, void *cell)
{
    int64_t count = rn_dim(x, 0);
    if (count < 1 || count > MAX_UNROLLED_STEPS)
        rn_refuse(b, "a cell of this kind runs for 1 to %d steps, not %" PRId64, MAX_UNROLLED_STEPS,
                  count);
    rn_value **outputs = RN_NEW(b, rn_value *, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t time = backward ? count - 1 - i : i;
        outputs[time] = step(b, cell, rn_squeeze(b, rn_slice(b, x, 0, time, 1), rn_axis(0)));
    }
    return rn_stack(b, outputs, (int)count, 0);
}

/* ---- RNN ---- */

/* Inputs. The backward direction has a second set of the four that follow the sequence. */
enum { RNN_WEIGHTS = 1, RNN_RECURRENT_WEIGHTS, RNN_BIAS, RNN_STATE, RNN_BACKWARD = 4 };
enum { RNN_EXTRA_INPUT = 9, RNN_EXTRA_WEIGHTS };

typedef struct {
    rn_value *weights, *state;
    rn_tfl_activation activation;
} rnn_cell;

static rn_value *rnn_step(rn_builder *b, void *context, rn_value *x)
{
    rnn_cell *cell = context;
    rn_value *sum = rn_add(b, rn_tfl_dense(b, cell->state, cell->weights, NULL), x);
    return cell->state = rn_tfl_activate(b, sum, cell->activation);
}

static rn_value *lower_rnn_pass(rn_builder *b, const rn_tfl_node *n, const rn_tfl_pass *pass)
{
    int set = pass->backward ? RNN_BACKWARD : 0;
    rn_value *sums = rn_tfl_dense(b, pass->x, rn_tfl_real_weights(b, n, set + RNN_WEIGHTS),
                                  n->in[set + RNN_BIAS]);
    if (pass->extra) {
        rn_value *weights = rn_tfl_real_weights(b, n, RNN_EXTRA_WEIGHTS + pass->backward);
        sums = rn_add(b, sums, rn_tfl_dense(b, pass->extra, weights, NULL));
    }
    rn_shape state_shape = RN_SHAPE(rn_dim(sums, 1), rn_dim(sums, 2));
    rnn_cell cell = {rn_tfl_real_weights(b, n, set + RNN_RECURRENT_WEIGHTS),
                     rn_tfl_load_state(b, n, set + RNN_STATE, state_shape),
                     rn_tfl_fused_activation(b, n)};
    rn_value *outputs;
    if (cell.activation == RN_TFL_TANH || cell.activation == RN_TFL_RELU) {
        rn_recurrent_attrs attrs = {cell.activation == RN_TFL_TANH ? RN_CELL_TANH : RN_CELL_RELU,
                                    pass->backward};
        rn_value *in[RN_RECURRENT_INPUT_COUNT] = {sums, cell.weights, cell.state};
        rn_node *node = rn_recurrent(b, in, &attrs);
        outputs = node->out[0];
        cell.state = node->out[1];
    } else {
        outputs = rn_tfl_unroll(b, sums, pass->backward, rnn_step, &cell);
    }
    rn_tfl_save_state(b, n, set + RNN_STATE, cell.state);
    return outputs;
}

static rn_value *lower_rnn(rn_builder *b, const rn_tfl_node *n)
{
    return rn_tfl_lower_layer(b, n, lower_rnn_pass, RNN_EXTRA_INPUT, RNN_EXTRA_WEIGHTS);
}

/* ---- SVDF ----
 *
 * Each filter turns the input into one feature, remembers the latest few, and weighs them over
 * time. A unit is the sum of `rank` filters. */

enum { SVDF_FEATURE_WEIGHTS = 1, SVDF_TIME_WEIGHTS, SVDF_BIAS, SVDF_STATE };

/* Appends `features` [B, filters] to the state, and returns it as [B, filters, memory]. */
static rn_value *remember(rn_builder *b, const rn_tfl_node *n, rn_value *features)
{
    rn_tf_require_rank(b, features, 2, "the features");
    rn_tf_require_rank(b, n->in[SVDF_TIME_WEIGHTS], 2, "the time weights");
    int64_t batch = rn_dim(features, 0), memory = rn_dim(n->in[SVDF_TIME_WEIGHTS], 1);
    rn_shape shape = rn_check_shape(b, (int64_t[]){batch, rn_dim(features, 1), memory}, 3);
    rn_value *parts[] = {rn_slice(b, rn_tfl_load_state(b, n, SVDF_STATE, shape), 2, 1, memory - 1),
                         rn_unsqueeze(b, features, rn_axis(2))};
    rn_value *state = rn_concat(b, parts, 2, 2);
    rn_tfl_save_state(b, n, SVDF_STATE,
                      rn_reshape(b, state, RN_SHAPE(batch, rn_shape_product(&shape, 1, 3))));
    return state;
}

static rn_value *sum_units(rn_builder *b, const rn_tfl_node *n, rn_value *terms)
{
    int64_t rank = rn_tfl_int(b, n, "rank"), filters = rn_dim(terms, 1);
    rn_require(b, rank > 0 && filters % rank == 0,
               "cannot split %" PRId64 " filters into units of %" PRId64, filters, rank);
    rn_shape units =
        RN_SHAPE(rn_dim(terms, 0), filters / rank, rn_check_product(b, rank, rn_dim(terms, 2)));
    rn_value *sum = rn_reduce(b, rn_reshape(b, terms, units), RN_REDUCE_SUM, rn_axis(2));
    sum = rn_squeeze(b, sum, rn_axis(2));
    return n->in[SVDF_BIAS] ? rn_add(b, sum, n->in[SVDF_BIAS]) : sum;
}

/* LiteRT leaves the activation to the range of the output here. */
static rn_value *lower_integer_svdf(rn_builder *b, const rn_tfl_node *n)
{
    rn_tfl_required(b, n, SVDF_STATE);
    rn_tfl_affine from = rn_tfl_input_affine(b, n, 0), to = rn_tfl_output_affine(b, n);
    rn_tfl_affine kept = rn_tfl_input_affine(b, n, SVDF_STATE);
    float feature_scale = from.scale * rn_tfl_input_affine(b, n, SVDF_FEATURE_WEIGHTS).scale;
    float sum_scale = kept.scale * rn_tfl_input_affine(b, n, SVDF_TIME_WEIGHTS).scale;

    rn_value *features = rn_matmul(b, n->in[0], n->in[SVDF_FEATURE_WEIGHTS], NULL,
                                   &(rn_matmul_attrs){.transpose_b = true, .a_zero = from.zero});
    features = rn_tfl_rescale(b, features, feature_scale / kept.scale);
    rn_value *state = remember(b, n, rn_tfl_store(b, features, kept, RN_TFL_NO_ACTIVATION));
    rn_value *terms =
        rn_mul(b, rn_tfl_centered(b, state, kept), rn_cast(b, n->in[SVDF_TIME_WEIGHTS], RN_I32));
    rn_value *sum = rn_tfl_rescale(b, sum_units(b, n, terms), sum_scale / to.scale);
    return rn_tfl_store(b, sum, to, RN_TFL_NO_ACTIVATION);
}

static rn_value *lower_svdf(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_type_is_float(n->in[0]->type))
        return lower_integer_svdf(b, n);
    rn_value *weights = rn_tfl_real_weights(b, n, SVDF_FEATURE_WEIGHTS);
    rn_value *state = remember(b, n, rn_tfl_dense(b, n->in[0], weights, NULL));
    rn_value *terms = rn_mul(b, state, rn_tfl_real_weights(b, n, SVDF_TIME_WEIGHTS));
    return rn_tfl_activate(b, sum_units(b, n, terms), rn_tfl_fused_activation(b, n));
}

const rn_tfl_operator rn_tfl_recurrent_operators[] = {
    {"RNN", lower_rnn, 5, RN_TFL_OPTIONS({"activation", RN_TFL_BYTE, 0}), RN_TFL_ONE_STEP},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", lower_rnn, 5,
     RN_TFL_OPTIONS({"time_major", RN_TFL_BYTE, 0}, {"activation", RN_TFL_BYTE, 1}),
     RN_TFL_ONE_WAY},
    {"BIDIRECTIONAL_SEQUENCE_RNN", lower_rnn, 9,
     RN_TFL_OPTIONS({"time_major", RN_TFL_BYTE, 0}, {"activation", RN_TFL_BYTE, 1},
                    {"merge_outputs", RN_TFL_BYTE, 2}),
     RN_TFL_BOTH_WAYS},
    {"SVDF", lower_svdf, 3,
     RN_TFL_OPTIONS({"rank", RN_TFL_INT, 0}, {"activation", RN_TFL_BYTE, 1})},
    {0},
};
