/* recurrent.c: RNN, GRU and LSTM cells, one row of the batch after the other. */
#include "ops/recurrent.h"

#include <math.h>
#include <string.h>

#include "ops/products.h"
#include "ops/rules.h"

enum { OUT_SEQUENCE, OUT_HIDDEN, OUT_CELL };

static const struct {
    const char *name;
    int gates;
} cells[] = {
    [RN_CELL_TANH] = {"tanh", 1},
    [RN_CELL_RELU] = {"relu", 1},
    [RN_CELL_GRU] = {"gru", 3},
    [RN_CELL_LSTM] = {"lstm", 4},
};

int rn_cell_gates(rn_cell cell)
{
    return cells[cell].gates;
}

static void check_input(rn_builder *b, const char *what, const rn_value *x, rn_type type,
                        rn_shape shape)
{
    if (x) {
        rn_expect_type(b, what, x, type);
        rn_expect_shape(b, what, x, shape);
    }
}

static void infer(rn_builder *b, rn_node *node)
{
    const rn_recurrent_attrs *attrs = node->attrs;
    rn_require(b, (size_t)attrs->cell < RN_COUNT_OF(cells), "unknown recurrent cell");
    bool lstm = attrs->cell == RN_CELL_LSTM;
    rn_expect_inputs(b, node, RN_RECURRENT_CELL + lstm, RN_RECURRENT_INPUT_COUNT);
    rn_value *const *in = node->in;
    const rn_value *gates = in[RN_RECURRENT_GATES];
    rn_expect_float(b, "the gates", gates);
    rn_expect_rank(b, "the gates", gates, 3);
    rn_expect_rank(b, "the recurrent weights", in[RN_RECURRENT_WEIGHTS], 2);

    rn_type type = gates->type;
    int64_t steps = rn_dim(gates, 0), batch = rn_dim(gates, 1);
    int64_t size = rn_dim(in[RN_RECURRENT_WEIGHTS], 1), width = rn_cell_gates(attrs->cell) * size;
    rn_shape state = RN_SHAPE(batch, size);
    check_input(b, "the recurrent weights", in[RN_RECURRENT_WEIGHTS], type, RN_SHAPE(width, size));
    check_input(b, "the gates", gates, type, RN_SHAPE(steps, batch, width));
    check_input(b, "the hidden state", in[RN_RECURRENT_HIDDEN], type, state);
    check_input(b, "the cell state", in[RN_RECURRENT_CELL], type, state);
    check_input(b, "the reset bias", in[RN_RECURRENT_RESET_BIAS], type, RN_SHAPE(size));
    check_input(b, "the sequence lengths", in[RN_RECURRENT_LENGTHS], RN_I32, RN_SHAPE(batch));

    rn_add_output(b, node, type, RN_SHAPE(steps, batch, size));
    rn_add_output(b, node, type, state);
    if (lstm)
        rn_add_output(b, node, type, state);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_recurrent_attrs *attrs = node->attrs;
    rn_text_printf(text, "%s%s%s", cells[attrs->cell].name, attrs->reverse ? " reverse" : "",
                   attrs->linear_before_reset ? " linear_before_reset" : "");
    if (attrs->cell_limit > 0)
        rn_text_printf(text, " cell_limit=%.17g", attrs->cell_limit);
}

/* One row's work. Each array has `size` elements, except `gates`. */
typedef struct {
    const rn_node *node;
    const rn_call *call;
    int64_t size;
    rn_wide *hidden, *cell, *reset, *gates;
} row_state;

static size_t scratch_bytes(const rn_node *node)
{
    const rn_value *weights = node->in[RN_RECURRENT_WEIGHTS];
    return rn_wide_bytes(3 * rn_dim(weights, 1) + rn_dim(weights, 0));
}

/* Reads row `row` of an input, or zeros if it is absent. */
static void load(const row_state *s, int input, int64_t row, int64_t width, rn_wide *to)
{
    const rn_value *x = s->node->in[input];
    if (x)
        rn_factor_read(&(rn_factor){x->type, s->call->in[input]}, row * width, width, to);
    else
        memset(to, 0, rn_wide_bytes(width));
}

static void store(const row_state *s, int output, int64_t row, const rn_wide *from)
{
    rn_type type = s->node->out[output]->type;
    rn_convert(type, rn_element(type, s->call->out[output], row * s->size), RN_F64, from, s->size);
}

/* Adds to `sums` the product of `x` with one gate's weights. */
static void add_product(const row_state *s, int gate, const rn_wide *x, rn_wide *sums)
{
    rn_factor weights = {s->node->in[RN_RECURRENT_WEIGHTS]->type,
                         s->call->in[RN_RECURRENT_WEIGHTS]};
    for (int64_t j = 0; j < s->size; j++)
        rn_add_dot(&sums[j], x, &weights, (gate * s->size + j) * s->size, s->size);
}

/* Completes p + q for one gate. */
static const rn_wide *gate_sums(const row_state *s, int gate)
{
    rn_wide *sums = s->gates + gate * s->size;
    add_product(s, gate, s->hidden, sums);
    return sums;
}

static void step_plain(const row_state *s, bool relu)
{
    const rn_wide *sums = gate_sums(s, 0);
    for (int64_t j = 0; j < s->size; j++)
        s->hidden[j].real = !relu ? tanh(sums[j].real) : sums[j].real < 0 ? 0 : sums[j].real;
}

static void step_gru(const row_state *s, bool linear_before_reset)
{
    const rn_wide *z = gate_sums(s, 0), *r = gate_sums(s, 1);
    rn_wide *n = s->gates + 2 * s->size;
    if (linear_before_reset) {
        load(s, RN_RECURRENT_RESET_BIAS, 0, s->size, s->reset);
        add_product(s, 2, s->hidden, s->reset);
        for (int64_t j = 0; j < s->size; j++)
            n[j].real += rn_sigmoid(r[j].real) * s->reset[j].real;
    } else {
        for (int64_t j = 0; j < s->size; j++)
            s->reset[j].real = rn_sigmoid(r[j].real) * s->hidden[j].real;
        add_product(s, 2, s->reset, n);
    }
    for (int64_t j = 0; j < s->size; j++) {
        double kept = rn_sigmoid(z[j].real);
        s->hidden[j].real = (1 - kept) * tanh(n[j].real) + kept * s->hidden[j].real;
    }
}

static void step_lstm(const row_state *s, double limit)
{
    const rn_wide *i = gate_sums(s, 0), *f = gate_sums(s, 1);
    const rn_wide *g = gate_sums(s, 2), *o = gate_sums(s, 3);
    for (int64_t j = 0; j < s->size; j++) {
        double c =
            rn_sigmoid(f[j].real) * s->cell[j].real + rn_sigmoid(i[j].real) * tanh(g[j].real);
        if (limit > 0 && fabs(c) > limit)
            c = copysign(limit, c);
        s->cell[j].real = c;
        s->hidden[j].real = rn_sigmoid(o[j].real) * tanh(c);
    }
}

static void run_row(const row_state *s, int64_t row)
{
    const rn_recurrent_attrs *attrs = s->node->attrs;
    const rn_value *gates = s->node->in[RN_RECURRENT_GATES];
    const int32_t *lengths = s->call->in[RN_RECURRENT_LENGTHS];
    int64_t steps = rn_dim(gates, 0), batch = rn_dim(gates, 1);
    int64_t length = lengths ? rn_clamp_i64(lengths[row], 0, steps) : steps;

    memset(s->hidden, 0, rn_wide_bytes(s->size));
    for (int64_t t = length; t < steps; t++)
        store(s, OUT_SEQUENCE, t * batch + row, s->hidden);

    load(s, RN_RECURRENT_HIDDEN, row, s->size, s->hidden);
    load(s, RN_RECURRENT_CELL, row, s->size, s->cell);
    for (int64_t done = 0; done < length; done++) {
        int64_t t = attrs->reverse ? length - 1 - done : done;
        load(s, RN_RECURRENT_GATES, t * batch + row, rn_dim(gates, 2), s->gates);
        if (attrs->cell == RN_CELL_LSTM)
            step_lstm(s, attrs->cell_limit);
        else if (attrs->cell == RN_CELL_GRU)
            step_gru(s, attrs->linear_before_reset);
        else
            step_plain(s, attrs->cell == RN_CELL_RELU);
        store(s, OUT_SEQUENCE, t * batch + row, s->hidden);
    }
    store(s, OUT_HIDDEN, row, s->hidden);
    if (attrs->cell == RN_CELL_LSTM)
        store(s, OUT_CELL, row, s->cell);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    int64_t size = rn_dim(node->out[OUT_HIDDEN], 1);
    rn_wide *space = call->scratch;
    row_state state = {node, call, size, space, space + size, space + 2 * size, space + 3 * size};
    for (int64_t row = 0; row < rn_dim(node->out[OUT_HIDDEN], 0); row++)
        run_row(&state, row);
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return 2.0 * (double)rn_count(node->in[RN_RECURRENT_GATES]) *
           (double)rn_dim(node->out[OUT_HIDDEN], 1);
}

const rn_op rn_op_recurrent = {
    .name = "recurrent",
    .attrs_size = sizeof(rn_recurrent_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

rn_node *rn_recurrent(rn_builder *b, rn_value *const in[RN_RECURRENT_INPUT_COUNT],
                      const rn_recurrent_attrs *attrs)
{
    return rn_emit(b, &rn_op_recurrent, attrs, in, RN_RECURRENT_INPUT_COUNT);
}
