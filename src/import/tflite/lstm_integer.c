/* lstm_integer.c: the fully quantised LSTM, with LiteRT's arithmetic bit for bit.
 *
 * Sums of gates have 3 integer bits out of 16, and open gates none; the cell's scale is a power of
 * two. The gates are computed side by side, as [B, gates * units], to keep the steps few. */
#include <inttypes.h>
#include <math.h>

#include "import/tflite/gate_tables.h"
#include "import/tflite/lstm.h"
#include "import/tflite/quantized.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/table.h"

enum {
    GATE_INTEGER_BITS = 3,
    SUM_FRACTION_BITS = 12,
    GATE_FRACTION_BITS = 15,
    NORM_FRACTION_BITS = 10,

    /* The node's intermediates: each gate's sum before its norm, then the unprojected output. */
    UNPROJECTED = RN_TFL_GATES,
    INTERMEDIATE_COUNT,
};

static const rn_tfl_affine sixteen_bits = {RN_I16, 1, 0};

/* Weights for all gates, and the factors that bring each of their sums to its gate's scale. */
typedef struct {
    rn_value *weights;
    rn_tfl_factor *factors;
    int32_t zero; /* of what they multiply */
} joined_weights;

typedef struct {
    const rn_tfl_node *n;
    int first_gate;
    int64_t units;
    bool has_norms;
    int cell_integer_bits;
    joined_weights recurrent;
    rn_value *sigmoid, *gate_tanh, *cell_tanh;
    rn_value *hidden, *cell;
} lstm;

static rn_tfl_affine intermediate(rn_builder *b, const rn_tfl_node *n, int index)
{
    int number = n->detail->intermediates[index];
    rn_require(b, number != RN_ABSENT, "intermediate tensor %d is missing", index);
    return rn_tfl_affine_of(b, &n->values[number].port);
}

static rn_tfl_affine affine(rn_builder *b, const lstm *l, int input)
{
    rn_tfl_required(b, l->n, input);
    return rn_tfl_input_affine(b, l->n, input);
}

static float sum_scale(rn_builder *b, const lstm *l, int gate)
{
    return l->has_norms ? intermediate(b, l->n, gate).scale : ldexpf(1, -SUM_FRACTION_BITS);
}

static rn_value *widen(rn_builder *b, rn_value *x)
{
    return rn_cast(b, x, RN_I32);
}

static rn_value *narrow(rn_builder *b, rn_value *x)
{
    return rn_tfl_saturate(b, x, sixteen_bits, RN_TFL_NO_ACTIVATION);
}

/* The inputs for all gates from `first` on, as one. */
static rn_value *join(rn_builder *b, const lstm *l, int first)
{
    for (int gate = l->first_gate; gate < RN_TFL_GATES; gate++) {
        rn_value *part = rn_tfl_required(b, l->n, first + gate);
        rn_require(b, part->shape.rank > 0 && rn_dim(part, 0) == l->units,
                   "input %d does not have %" PRId64 " units", first + gate, l->units);
    }
    return rn_concat(b, l->n->in + first + l->first_gate, RN_TFL_GATES - l->first_gate, 0);
}

static joined_weights join_weights(rn_builder *b, const lstm *l, int first, rn_tfl_affine operand)
{
    joined_weights joined = {join(b, l, first), .zero = operand.zero};
    rn_tf_require_rank(b, joined.weights, 2, "the weights");
    rn_tfl_factor *next = joined.factors = RN_NEW(b, rn_tfl_factor, rn_dim(joined.weights, 0));
    for (int gate = l->first_gate; gate < RN_TFL_GATES; gate++) {
        float scale = affine(b, l, first + gate).scale * operand.scale;
        rn_tfl_factor factor = rn_tfl_factor_of(b, scale / sum_scale(b, l, gate));
        for (int64_t i = 0; i < l->units; i++)
            *next++ = factor;
    }
    return joined;
}

static rn_value *multiply(rn_builder *b, rn_value *x, const joined_weights *joined, rn_value *bias)
{
    rn_matmul_attrs attrs = {.transpose_b = true, .a_zero = joined->zero};
    rn_value *sums = rn_matmul(b, x, joined->weights, bias, &attrs);
    return rn_tfl_rescale_each(b, sums, joined->factors, rn_dim(sums, -1));
}

static rn_value *row_sum(rn_builder *b, rn_value *x)
{
    return rn_reduce(b, x, RN_REDUCE_SUM, rn_axis(1));
}

/* (x - mean) / deviation, with NORM_FRACTION_BITS. A flat row gets `flat_variance`. */
static rn_value *standardize(rn_builder *b, rn_value *x, double flat_variance)
{
    const int64_t one = 1 << NORM_FRACTION_BITS, units = rn_max_i64(rn_dim(x, 1), 1);
    const int64_t share = one * one / units;
    rn_value *wide = rn_cast(b, x, RN_I64);
    rn_value *mean = rn_with_scalar(b, RN_EXPR_MUL, row_sum(b, wide), (double)one);
    mean = rn_with_scalar(b, RN_EXPR_DIV, mean, (double)units);
    rn_value *variance =
        rn_with_scalar(b, RN_EXPR_MUL, row_sum(b, rn_mul(b, wide, wide)), (double)share);
    variance = rn_sub(b, variance, rn_mul(b, mean, mean));
    variance = widen(b, rn_with_scalar(b, RN_EXPR_DIV, variance, (double)(one * one)));
    variance = rn_select(b, rn_with_scalar(b, RN_EXPR_LT, variance, 1),
                         rn_scalar(b, RN_I32, flat_variance), variance);

    x = rn_sub(b, rn_with_scalar(b, RN_EXPR_MUL, widen(b, x), (double)one), widen(b, mean));
    return rn_tfl_divide_by_root(b, x, variance, 0);
}

static rn_value *normalize(rn_builder *b, const lstm *l, rn_value *x, int gate)
{
    const float flat_variance_per_scale = 10000;
    float scale = affine(b, l, RN_TFL_LSTM_NORM_GAINS + gate).scale;
    x = standardize(b, x, fmaxf(1, flat_variance_per_scale * scale));
    rn_value *gain = rn_cast(b, l->n->in[RN_TFL_LSTM_NORM_GAINS + gate], RN_I64);
    rn_value *bias = rn_cast(b, rn_tfl_required(b, l->n, RN_TFL_LSTM_BIASES + gate), RN_I64);
    x = rn_add(b, rn_mul(b, rn_cast(b, x, RN_I64), gain), bias);
    x = rn_tfl_divide_rounding(b, x, rn_scalar_int(b, RN_I64, 1 << NORM_FRACTION_BITS));
    return narrow(b, rn_tfl_rescale(b, widen(b, x), ldexp(scale, SUM_FRACTION_BITS)));
}

static rn_value *open_gate(rn_builder *b, const lstm *l, rn_value *sums, int gate)
{
    rn_value *x = rn_slice(b, sums, 1, (gate - l->first_gate) * l->units, l->units);
    int peephole = rn_tfl_peephole(gate);
    if (gate != RN_TFL_CELL_GATE && l->n->in[peephole]) {
        float scale =
            ldexpf(affine(b, l, peephole).scale, l->cell_integer_bits - GATE_FRACTION_BITS);
        rn_value *seen = rn_mul(b, widen(b, l->cell), widen(b, l->n->in[peephole]));
        seen = rn_tfl_rescale(b, seen, scale / sum_scale(b, l, gate));
        x = narrow(b, rn_add(b, widen(b, x), seen));
    }
    if (l->has_norms)
        x = normalize(b, l, x, gate);
    return widen(b, rn_look_up(b, gate == RN_TFL_CELL_GATE ? l->gate_tanh : l->sigmoid, x));
}

/* Clamps stored numbers to the magnitude that the option gives for real ones. */
static rn_value *limit(rn_builder *b, const lstm *l, rn_value *x, const char *option, float scale)
{
    double steps =
        fmin(truncf(rn_tfl_float(b, l->n, option) / scale), (double)rn_type_max(x->type));
    return steps > 0 ? rn_clamp(b, x, -steps, steps) : x;
}

static void update_cell(rn_builder *b, lstm *l, rn_value *sums)
{
    rn_value *forget = open_gate(b, l, sums, RN_TFL_FORGET_GATE);
    rn_value *input = l->first_gate == RN_TFL_INPUT_GATE
                          ? open_gate(b, l, sums, RN_TFL_INPUT_GATE)
                          : rn_sub(b, rn_scalar_int(b, RN_I32, INT16_MAX), forget);
    rn_value *update = rn_mul(b, input, open_gate(b, l, sums, RN_TFL_CELL_GATE));
    update = rn_tfl_shift_rounding(b, update, GATE_FRACTION_BITS + l->cell_integer_bits);
    rn_value *kept = rn_mul(b, forget, widen(b, l->cell));
    kept = rn_tfl_shift_rounding(b, kept, GATE_FRACTION_BITS);
    l->cell = limit(b, l, narrow(b, rn_add(b, kept, update)), "cell_clip",
                    affine(b, l, RN_TFL_LSTM_CELL).scale);
}

static rn_value *project(rn_builder *b, const lstm *l, rn_value *x, rn_tfl_affine from)
{
    rn_value *const *in = l->n->in;
    rn_tfl_affine to = affine(b, l, RN_TFL_LSTM_HIDDEN);
    float scale = affine(b, l, RN_TFL_LSTM_PROJECTION).scale * from.scale;
    rn_matmul_attrs attrs = {.transpose_b = true, .a_zero = from.zero};
    x = rn_matmul(b, x, in[RN_TFL_LSTM_PROJECTION], in[RN_TFL_LSTM_PROJECTION_BIAS], &attrs);
    x = rn_tfl_store(b, rn_tfl_rescale(b, x, scale / to.scale), to, RN_TFL_NO_ACTIVATION);
    return limit(b, l, x, "proj_clip", rn_tfl_output_affine(b, l->n).scale);
}

static rn_value *step(rn_builder *b, void *context, rn_value *input_sums)
{
    lstm *l = context;
    rn_value *sums = multiply(b, l->hidden, &l->recurrent, NULL);
    sums = narrow(b, rn_add(b, sums, widen(b, input_sums)));
    update_cell(b, l, sums);

    rn_tfl_affine to = intermediate(b, l->n, UNPROJECTED);
    to.type = RN_I8;
    rn_value *squashed = widen(b, rn_look_up(b, l->cell_tanh, l->cell));
    rn_value *x = rn_mul(b, open_gate(b, l, sums, RN_TFL_OUTPUT_GATE), squashed);
    x = rn_tfl_rescale(b, x, ldexpf(1, -2 * GATE_FRACTION_BITS) / to.scale);
    x = rn_tfl_store(b, x, to, RN_TFL_NO_ACTIVATION);
    return l->hidden = l->n->in[RN_TFL_LSTM_PROJECTION] ? project(b, l, x, to) : x;
}

static void make_tables(rn_builder *b, lstm *l)
{
    rn_tfl_affine cell = affine(b, l, RN_TFL_LSTM_CELL);
    double bits = GATE_FRACTION_BITS + log2f(cell.scale);
    l->cell_integer_bits = (int)lround(bits);
    if (cell.type != RN_I16 || fabs(bits - l->cell_integer_bits) > 1e-3 ||
        l->cell_integer_bits < 0 || l->cell_integer_bits > RN_TFL_MAX_INTEGER_BITS)
        rn_refuse(b, "the cell must be int16 with a scale of 2^-15 to 2^-9, not %s with %g",
                  rn_type_name(cell.type), cell.scale);
    l->sigmoid = rn_tfl_sigmoid_table(b, GATE_INTEGER_BITS);
    l->gate_tanh = rn_tfl_tanh_table(b, GATE_INTEGER_BITS);
    l->cell_tanh = l->cell_integer_bits == GATE_INTEGER_BITS
                       ? l->gate_tanh
                       : rn_tfl_tanh_table(b, l->cell_integer_bits);
}

rn_value *rn_tfl_lower_integer_lstm(rn_builder *b, const rn_tfl_node *n, const rn_tfl_pass *pass)
{
    if (pass->x->type != RN_I8 || n->detail->intermediate_count != INTERMEDIATE_COUNT)
        rn_refuse(b, "an integer LSTM needs int8 inputs and 16-bit gates (%d intermediate tensors)",
                  INTERMEDIATE_COUNT);
    rn_value *forget_weights = rn_tfl_required(b, n, RN_TFL_LSTM_WEIGHTS + RN_TFL_FORGET_GATE);
    rn_tf_require_rank(b, forget_weights, 2, "the weights");
    lstm l = {n, n->in[RN_TFL_LSTM_WEIGHTS] ? RN_TFL_INPUT_GATE : RN_TFL_FORGET_GATE,
              rn_dim(forget_weights, 0),
              n->in[RN_TFL_LSTM_NORM_GAINS + RN_TFL_FORGET_GATE] != NULL};
    make_tables(b, &l);

    joined_weights weights = join_weights(b, &l, RN_TFL_LSTM_WEIGHTS, affine(b, &l, 0));
    rn_value *bias = l.has_norms ? NULL : join(b, &l, RN_TFL_LSTM_BIASES);
    rn_value *sums = multiply(b, pass->x, &weights, bias);
    sums = rn_tfl_store(b, sums, sixteen_bits, RN_TFL_NO_ACTIVATION);

    l.recurrent =
        join_weights(b, &l, RN_TFL_LSTM_RECURRENT_WEIGHTS, affine(b, &l, RN_TFL_LSTM_HIDDEN));
    int64_t batch = rn_dim(sums, 1), width = rn_dim(l.recurrent.weights, 1);
    l.hidden = rn_tfl_load_state(b, n, RN_TFL_LSTM_HIDDEN,
                                 rn_check_shape(b, (int64_t[]){batch, width}, 2));
    l.cell = rn_tfl_load_state(b, n, RN_TFL_LSTM_CELL, RN_SHAPE(batch, l.units));
    rn_value *outputs = rn_tfl_unroll(b, sums, false, step, &l);
    rn_tfl_save_state(b, n, RN_TFL_LSTM_HIDDEN, l.hidden);
    rn_tfl_save_state(b, n, RN_TFL_LSTM_CELL, l.cell);
    return outputs;
}
