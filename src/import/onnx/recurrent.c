/* recurrent.c: RNN, GRU and LSTM. The usual cells are the core operator; those with peepholes,
 * clipping or other activations are a loop. */
#include "import/onnx/operators.h"

#include <math.h>

#include "import/lower.h"
#include "import/onnx/activation.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/iota.h"
#include "ops/matmul.h"
#include "ops/recurrent.h"
#include "ops/reshape.h"

enum { IN_X, IN_W, IN_R, IN_BIAS, IN_LENGTHS, IN_HIDDEN, IN_CELL, IN_PEEPHOLES };
enum { ALL_HIDDEN, LAST_HIDDEN, LAST_CELL, OUTPUT_COUNT };
enum { MOST_ACTIVATIONS = 3 };

/* What the attributes say about one direction. */
typedef struct {
    rn_recurrent_attrs core;
    rn_onnx_activation activations[MOST_ACTIVATIONS];
    double clip;
    bool coupled; /* an LSTM's forget gate is 1 - its input gate */
    bool usual;
} cell;

enum { FORWARD, REVERSE, BIDIRECTIONAL };

static int direction_of(rn_builder *b, const rn_source_node *node)
{
    static const char *const names[] = {"forward", "reverse", "bidirectional", NULL};
    return rn_attr_choice(b, node, "direction", names);
}

/* Each activation that has an alpha or a beta takes the next one of those lists. */
static rn_onnx_activation activation_at(rn_builder *b, const rn_source_node *node,
                                        const rn_attr *names, int position)
{
    const rn_attr *alphas = rn_attr_optional(b, node, "activation_alpha", RN_ATTR_FLOATS);
    const rn_attr *betas = rn_attr_optional(b, node, "activation_beta", RN_ATTR_FLOATS);
    rn_require(b, position < names->count, "there are too few activations");
    int alpha = 0, beta = 0;
    for (int i = 0; i < position; i++) {
        int taken = rn_onnx_activation_named(b, names->strings[i]).parameter_count;
        alpha += taken >= 1;
        beta += taken == 2;
    }
    rn_onnx_activation activation = rn_onnx_activation_named(b, names->strings[position]);
    if (alphas && alpha < alphas->count)
        activation.alpha = alphas->floats[alpha];
    if (betas && beta < betas->count)
        activation.beta = betas->floats[beta];
    return activation;
}

static cell read_cell(rn_builder *b, const rn_source_node *node, int direction)
{
    rn_cell kind = (rn_cell)rn_onnx_variant(node);
    cell c = {.core = {kind, direction == 1 || direction_of(b, node) == REVERSE,
                       rn_attr_int(b, node, "linear_before_reset", 0)},
              .clip = rn_attr_float(b, node, "clip", INFINITY),
              .coupled = rn_attr_int(b, node, "input_forget", 0)};
    c.usual = isinf(c.clip) && !c.coupled;

    const rn_attr *names = rn_attr_optional(b, node, "activations", RN_ATTR_STRINGS);
    int count = kind == RN_CELL_LSTM ? 3 : kind == RN_CELL_GRU ? 2 : 1;
    for (int i = 0; i < count; i++) {
        rn_onnx_activation usual = {i == 0 && count > 1 ? RN_ONNX_SIGMOID : RN_ONNX_TANH};
        c.activations[i] =
            names && names->count ? activation_at(b, node, names, direction * count + i) : usual;
        if (count == 1 && c.activations[i].kind == RN_ONNX_RELU)
            c.core.cell = RN_CELL_RELU;
        else if (c.activations[i].kind != usual.kind)
            c.usual = false;
    }
    return c;
}

/* Share number `index` of `count` equal ones along an axis. */
static rn_value *share(rn_builder *b, rn_value *x, int axis, int index, int count)
{
    int64_t size = rn_dim(x, axis) / count;
    return rn_slice(b, x, axis, index * size, size);
}

static rn_value *times_transposed(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias)
{
    return rn_matmul(b, x, weights, bias, &(rn_matmul_attrs){.transpose_b = true});
}

/* ---- A cell spelled out. Gates are in the core operator's order. ---- */

/* The loop's carried values, then its invariant ones. An RNN or a GRU carries CELL unchanged. */
enum { HIDDEN, CELL, CARRIED, GATES = CARRIED, WEIGHTS, RESET_BIAS, PEEPHOLES, VALID, STEP_INPUTS };

static rn_value *activate(rn_builder *b, const cell *c, int which, rn_value *x)
{
    return rn_onnx_activate(b, rn_clamp(b, x, -c->clip, c->clip), c->activations[which]);
}

static rn_value *one_minus(rn_builder *b, rn_value *x)
{
    return rn_sub(b, rn_scalar_like(b, x, 1), x);
}

static rn_value *gru_step(rn_builder *b, const cell *c, rn_value *p, rn_value *const *in)
{
    rn_value *h = in[HIDDEN], *gates[2];
    for (int i = 0; i < 2; i++) {
        rn_value *q = times_transposed(b, h, share(b, in[WEIGHTS], 0, i, 3), NULL);
        gates[i] = activate(b, c, 0, rn_add(b, share(b, p, 1, i, 3), q));
    }
    rn_value *update = gates[0], *reset = gates[1], *weights = share(b, in[WEIGHTS], 0, 2, 3);
    rn_value *q = c->core.linear_before_reset
                      ? rn_mul(b, reset, times_transposed(b, h, weights, in[RESET_BIAS]))
                      : times_transposed(b, rn_mul(b, reset, h), weights, NULL);
    rn_value *candidate = activate(b, c, 1, rn_add(b, share(b, p, 1, 2, 3), q));
    return rn_add(b, rn_mul(b, one_minus(b, update), candidate), rn_mul(b, update, h));
}

static rn_value *lstm_gate(rn_builder *b, const cell *c, rn_value *sum, rn_value *peepholes,
                           int peephole, rn_value *memory)
{
    if (peepholes)
        sum = rn_add(b, sum, rn_mul(b, share(b, peepholes, 0, peephole, 3), memory));
    return activate(b, c, 0, sum);
}

static rn_value *lstm_step(rn_builder *b, const cell *c, rn_value *sums, rn_value *peepholes,
                           rn_value **memory)
{
    enum { PEEP_INPUT, PEEP_OUTPUT, PEEP_FORGET };
    rn_value *input = lstm_gate(b, c, share(b, sums, 1, 0, 4), peepholes, PEEP_INPUT, *memory);
    rn_value *forget =
        c->coupled ? one_minus(b, input)
                   : lstm_gate(b, c, share(b, sums, 1, 1, 4), peepholes, PEEP_FORGET, *memory);
    rn_value *candidate = activate(b, c, 1, share(b, sums, 1, 2, 4));
    *memory = rn_add(b, rn_mul(b, forget, *memory), rn_mul(b, input, candidate));
    rn_value *output = lstm_gate(b, c, share(b, sums, 1, 3, 4), peepholes, PEEP_OUTPUT, *memory);
    return rn_mul(b, output, rn_onnx_activate(b, *memory, c->activations[2]));
}

static void step(rn_builder *b, const cell *c, rn_value *index, rn_value *const *in, rn_value **out)
{
    rn_value *p = rn_onnx_take(b, in[GATES], index, 0), *h, *memory = in[CELL];
    if (c->core.cell == RN_CELL_GRU) {
        h = gru_step(b, c, p, in);
    } else {
        rn_value *sums = rn_add(b, p, times_transposed(b, in[HIDDEN], in[WEIGHTS], NULL));
        h = c->core.cell == RN_CELL_LSTM ? lstm_step(b, c, sums, in[PEEPHOLES], &memory)
                                         : activate(b, c, 0, sums);
    }
    rn_value *valid = in[VALID] ? rn_onnx_take(b, in[VALID], index, 0) : NULL;
    out[1 + HIDDEN] = valid ? rn_select(b, valid, h, in[HIDDEN]) : h;
    out[1 + CELL] = valid ? rn_select(b, valid, memory, in[CELL]) : memory;
    out[1 + CARRIED] = valid ? rn_onnx_keep_where(b, valid, h, 0) : h;
}

static void step_first_direction(rn_builder *b, const rn_source_node *node, rn_value *index,
                                 rn_value *const *in, rn_value **out)
{
    cell c = read_cell(b, node, 0);
    step(b, &c, index, in, out);
}

static void step_second_direction(rn_builder *b, const rn_source_node *node, rn_value *index,
                                  rn_value *const *in, rn_value **out)
{
    cell c = read_cell(b, node, 1);
    step(b, &c, index, in, out);
}

static void run_as_loop(rn_builder *b, const rn_source_node *node, int direction,
                        rn_value *const *core, rn_value *peepholes, rn_value **out)
{
    rn_axes flipped = read_cell(b, node, direction).core.reverse ? rn_axis(0) : 0;
    rn_value *gates = core[RN_RECURRENT_GATES], *lengths = core[RN_RECURRENT_LENGTHS];
    rn_value *hidden = core[RN_RECURRENT_HIDDEN];
    rn_value *in[STEP_INPUTS] = {hidden,
                                 core[RN_RECURRENT_CELL] ? core[RN_RECURRENT_CELL] : hidden,
                                 rn_flip(b, gates, flipped),
                                 core[RN_RECURRENT_WEIGHTS],
                                 core[RN_RECURRENT_RESET_BIAS],
                                 peepholes};
    if (lengths) {
        rn_value *time = rn_flip(b, rn_axis_index(b, RN_I32, &gates->shape, 0), flipped);
        in[VALID] = rn_less(b, time, rn_along_axis(b, lengths, 1, 3));
    }
    rn_loop loop = {node,
                    direction == 0 ? step_first_direction : step_second_direction,
                    rn_onnx_extent(b, gates, 0),
                    NULL,
                    in,
                    CARRIED,
                    STEP_INPUTS - CARRIED,
                    1};
    rn_value *results[CARRIED + 1];
    rn_lower_loop(b, &loop, results);
    out[ALL_HIDDEN] = rn_flip(b, results[CARRIED], flipped);
    out[LAST_HIDDEN] = results[HIDDEN];
    out[LAST_CELL] = results[CELL];
}

/* ---- A layer ---- */

/* One direction's part of an input, whose other axes must be `shape`. NULL if it is absent. */
static rn_value *direction_part(rn_builder *b, const rn_source_node *node, rn_value *x,
                                const char *what, int direction, rn_shape shape)
{
    if (!x)
        return NULL;
    rn_shape whole = RN_SHAPE(direction_of(b, node) == BIDIRECTIONAL ? 2 : 1);
    for (int axis = 0; axis < shape.rank; axis++)
        rn_push_dim(b, &whole, shape.dims[axis]);
    rn_onnx_check_shape(b, x, what, whole);
    return rn_reshape(b, rn_slice(b, x, 0, direction, 1), shape);
}

/* ONNX orders an LSTM's gates i, o, f, g. */
static rn_value *in_core_order(rn_builder *b, rn_cell kind, rn_value *x)
{
    if (!x || kind != RN_CELL_LSTM)
        return x;
    return rn_concat(
        b, (rn_value *[]){share(b, x, 0, 0, 4), share(b, x, 0, 1, 2), share(b, x, 0, 1, 4)}, 3, 0);
}

/* Adds the input's bias and the state's, except for the part that a GRU's reset gate scales. */
static rn_value *merge_biases(rn_builder *b, const cell *c, rn_value *both, rn_value **reset_bias)
{
    rn_value *of_input = share(b, both, 0, 0, 2),
             *sum = rn_add(b, of_input, share(b, both, 0, 1, 2));
    if (c->core.cell != RN_CELL_GRU || !c->core.linear_before_reset)
        return in_core_order(b, c->core.cell, sum);
    *reset_bias = share(b, both, 0, 5, 6);
    rn_value *parts[] = {share(b, sum, 0, 0, 3), share(b, sum, 0, 1, 3),
                         share(b, of_input, 0, 2, 3)};
    return rn_concat(b, parts, 3, 0);
}

static rn_value *first_state(rn_builder *b, const rn_source_node *node, rn_value **in, int input,
                             int direction)
{
    rn_shape shape = RN_SHAPE(rn_dim(in[IN_X], 1), rn_dim(in[IN_R], 2));
    return in[input] ? direction_part(b, node, in[input], "an initial state", direction, shape)
                     : rn_from_shape(rn_fill(b, in[IN_X]->type, shape, 0));
}

static void run_direction(rn_builder *b, const rn_source_node *node, rn_value **in, int direction,
                          rn_value **out)
{
    cell c = read_cell(b, node, direction);
    rn_cell kind = c.core.cell;
    rn_value *x = in[IN_X], *core[RN_RECURRENT_INPUT_COUNT] = {0};
    int64_t width = rn_dim(in[IN_R], 2), rows = rn_cell_gates(kind) * width;
    rn_value *w = direction_part(b, node, in[IN_W], "W", direction, RN_SHAPE(rows, rn_dim(x, 2)));
    rn_value *r = direction_part(b, node, in[IN_R], "R", direction, RN_SHAPE(rows, width));
    rn_value *bias = direction_part(b, node, in[IN_BIAS], "B", direction, RN_SHAPE(2 * rows));
    rn_value *peepholes =
        direction_part(b, node, in[IN_PEEPHOLES], "P", direction, RN_SHAPE(3 * width));
    if (bias)
        bias = merge_biases(b, &c, bias, &core[RN_RECURRENT_RESET_BIAS]);

    core[RN_RECURRENT_GATES] = times_transposed(b, x, in_core_order(b, kind, w), bias);
    core[RN_RECURRENT_WEIGHTS] = in_core_order(b, kind, r);
    core[RN_RECURRENT_HIDDEN] = first_state(b, node, in, IN_HIDDEN, direction);
    if (kind == RN_CELL_LSTM)
        core[RN_RECURRENT_CELL] = first_state(b, node, in, IN_CELL, direction);
    if (in[IN_LENGTHS])
        core[RN_RECURRENT_LENGTHS] = rn_cast(b, in[IN_LENGTHS], RN_I32);

    if (!c.usual || peepholes) {
        run_as_loop(b, node, direction, core, peepholes, out);
        return;
    }
    rn_node *layer = rn_recurrent(b, core, &c.core);
    for (int i = 0; i < layer->out_count; i++)
        out[i] = layer->out[i];
}

static rn_value *batch_second(rn_builder *b, rn_value *x, const char *what, bool batch_first)
{
    rn_onnx_check_rank(b, x, what, 3, 3);
    return batch_first ? rn_move_axis(b, x, 0, 1) : x;
}

static void lower_recurrent(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    bool batch_first = rn_attr_int(b, node, "layout", 0);
    rn_onnx_check_rank(b, in[IN_R], "R", 3, 3);
    in[IN_X] = batch_second(b, in[IN_X], "X", batch_first);
    for (int i = IN_HIDDEN; i <= IN_CELL; i++)
        if (in[i])
            in[i] = batch_second(b, in[i], "an initial state", batch_first);

    int directions = direction_of(b, node) == BIDIRECTIONAL ? 2 : 1;
    rn_value *results[2][OUTPUT_COUNT] = {0};
    for (int direction = 0; direction < directions; direction++)
        run_direction(b, node, in, direction, results[direction]);
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        if (!rn_onnx_wants(node, i) || !results[0][i])
            continue;
        /* Exporters go on to put the directions beside the features, so they are joined there. */
        int last = results[0][i]->shape.rank - 1;
        rn_value *y = rn_stack(b, (rn_value *[]){results[0][i], results[1][i]}, directions, last);
        out[i] = rn_move_axis(b, y, last - 1, batch_first ? 0 : last);
    }
}

const rn_onnx_op rn_onnx_recurrent_ops[] = {
    {"GRU", 7, {3, 6}, lower_recurrent, RN_CELL_GRU},
    {"LSTM", 7, {3, 8}, lower_recurrent, RN_CELL_LSTM},
    {"RNN", 7, {3, 6}, lower_recurrent, RN_CELL_TANH},
    {0},
};
