/* normalize.c: softmax and the normalisations, all along the last axis. */
#include <math.h>

#include "import/tflite/quantized.h"
#include "ops/map.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/table.h"

static int last_axis(rn_builder *b, const rn_value *x)
{
    return rn_check_axis(b, -1, x->shape.rank);
}

static rn_value *row_sum(rn_builder *b, rn_value *x)
{
    return rn_reduce(b, x, RN_REDUCE_SUM, rn_axis(last_axis(b, x)));
}

/* ---- Softmax ---- */

/* The terms of a quantised softmax, as integers, whose sum is the same in any order. */
typedef struct {
    rn_value *gaps;   /* steps below the largest of the row */
    rn_value *powers; /* exp(-beta * gap) * 2^bits */
    rn_value *sum;
    int bits;
} exponentials;

static exponentials exponentiate(rn_builder *b, const rn_tfl_node *n, float beta)
{
    /* Rows this short, and results of 8 bits, leave enough of 32 bits for the fraction. */
    enum { SHORT_ROW = 2047, NARROW_BITS = 20, WIDE_BITS = 30 };
    rn_value *x = n->in[0];
    rn_axes last = rn_axis(last_axis(b, x));
    bool narrow = rn_dim(x, -1) <= SHORT_ROW && rn_type_bits(rn_tfl_output(b, n, 0)->type) == 8;
    exponentials e = {.bits = narrow ? NARROW_BITS : WIDE_BITS};

    rn_value *gaps = rn_every_number(b, rn_type_bits(x->type) == 8 ? RN_U8 : RN_U16);
    float rate = -beta * rn_tfl_input_affine(b, n, 0).scale;
    rn_value *table = rn_with_scalar(b, RN_EXPR_MUL, rn_cast(b, gaps, RN_F32), rate);
    table = rn_with_scalar(b, RN_EXPR_MUL, rn_unary(b, RN_EXPR_EXP, table), 1 << e.bits);
    table = rn_cast(b, rn_unary(b, RN_EXPR_ROUND, table), narrow ? RN_I32 : RN_I64);

    rn_value *largest = rn_reduce(b, x, RN_REDUCE_MAX, last);
    e.gaps = rn_sub(b, rn_cast(b, largest, RN_I32), rn_cast(b, x, RN_I32));
    e.powers = rn_look_up(b, table, e.gaps);
    e.sum = row_sum(b, e.powers);
    return e;
}

static rn_value *lower_softmax(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    float beta = rn_tfl_float(b, n, "beta");
    if (!rn_tfl_is_quantized(n, 0)) {
        x = beta == 1 ? x : rn_with_scalar(b, RN_EXPR_MUL, x, beta);
        return rn_softmax(b, x, last_axis(b, x), false);
    }
    rn_tfl_affine to = rn_tfl_output_affine(b, n);
    double steps = round(1.0 / to.scale);
    if (beta < 0 || steps > ldexp(2, rn_type_bits(to.type)) || fabs(steps * to.scale - 1) > 1e-3)
        rn_refuse(b, "an integer softmax cannot have beta %g and output scale %g", beta, to.scale);
    exponentials e = exponentiate(b, n, beta);
    rn_value *y = rn_tfl_divide_rounding(b, rn_with_scalar(b, RN_EXPR_MUL, e.powers, steps), e.sum);
    return rn_tfl_store(b, y, to, RN_TFL_NO_ACTIVATION);
}

/* The logarithm of a row's sum in units of 1 / `resolution`, by counting the thresholds below it.
 */
static rn_value *log_of_sum(rn_builder *b, const exponentials *e, int resolution)
{
    int64_t count = (int64_t)(log((double)rn_dim(e->powers, -1) + 1) * resolution) + 1;
    double *thresholds = RN_NEW(b, double, count);
    for (int64_t i = 0; i < count; i++)
        thresholds[i] = ldexp(exp(((double)i + 0.5) / resolution), e->bits);
    rn_value *table = rn_from_shape(rn_constant(b, RN_F64, RN_SHAPE(count), thresholds));
    return row_sum(b, rn_cast(b, rn_less(b, rn_cast(b, table, e->sum->type), e->sum), RN_I32));
}

static rn_value *lower_log_softmax(rn_builder *b, const rn_tfl_node *n)
{
    enum { RESOLUTION = 1024 };
    if (!rn_tfl_is_quantized(n, 0))
        return rn_softmax(b, n->in[0], last_axis(b, n->in[0]), true);
    rn_tfl_affine from = rn_tfl_input_affine(b, n, 0), to = rn_tfl_output_affine(b, n);
    exponentials e = exponentiate(b, n, 1);
    rn_value *gaps = rn_tfl_rescale(b, e.gaps, (double)from.scale * RESOLUTION);
    rn_value *total = rn_add(b, gaps, log_of_sum(b, &e, RESOLUTION));
    rn_value *y = rn_tfl_rescale(b, total, -1.0 / RESOLUTION / to.scale);
    return rn_tfl_store(b, y, to, RN_TFL_NO_ACTIVATION);
}

/* ---- Normalisations ---- */

static rn_value *lower_l2_normalization(rn_builder *b, const rn_tfl_node *n)
{
    enum { FRACTION_BITS = 7 }; /* of a quantised result */
    const float smallest_norm = 1e-6f;
    rn_value *x = n->in[0];
    if (!rn_tfl_is_quantized(n, 0)) {
        rn_value *norm = rn_unary(b, RN_EXPR_SQRT, row_sum(b, rn_mul(b, x, x)));
        x = rn_div(b, x, rn_with_scalar(b, RN_EXPR_MAX, norm, smallest_norm));
        return rn_tfl_activate(b, x, rn_tfl_fused_activation(b, n));
    }
    rn_tfl_affine to = rn_tfl_output_affine(b, n);
    if (rn_type_bits(x->type) != 8 || to.scale != ldexpf(1, -FRACTION_BITS))
        rn_refuse(b, "an integer L2 normalisation needs 8 bits and an output scale of 1/128");
    x = rn_tfl_centered(b, x, rn_tfl_input_affine(b, n, 0));
    rn_value *square = row_sum(b, rn_mul(b, x, x));
    /* The two types round at different points. */
    rn_value *y = to.type == RN_U8
                      ? rn_tfl_divide_by_root(
                            b, rn_with_scalar(b, RN_EXPR_MUL, x, 1 << FRACTION_BITS), square, 0)
                      : rn_tfl_divide_by_root(b, x, square, FRACTION_BITS);
    return rn_tfl_store(b, y, to, rn_tfl_fused_activation(b, n));
}

static rn_value *lower_local_response_normalization(rn_builder *b, const rn_tfl_node *n)
{
    return rn_tf_local_norm(b, n->in[0], rn_tfl_int(b, n, "radius"), rn_tfl_float(b, n, "bias"),
                            rn_tfl_float(b, n, "alpha"), rn_tfl_float(b, n, "beta"));
}

const rn_tfl_operator rn_tfl_normalize_operators[] = {
    {"SOFTMAX", lower_softmax, 1, RN_TFL_OPTIONS({"beta", RN_TFL_FLOAT, 0})},
    {"LOG_SOFTMAX", lower_log_softmax, 1},
    {"L2_NORMALIZATION", lower_l2_normalization, 1, RN_TFL_OPTIONS({"activation", RN_TFL_BYTE, 0})},
    {"LOCAL_RESPONSE_NORMALIZATION", lower_local_response_normalization, 1,
     RN_TFL_OPTIONS({"radius", RN_TFL_INT, 0}, {"bias", RN_TFL_FLOAT, 1},
                    {"alpha", RN_TFL_FLOAT, 2}, {"beta", RN_TFL_FLOAT, 3})},
    {0},
};
