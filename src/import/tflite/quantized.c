/* quantized.c: scales, fused activations, fixed-point formulas and conversions. */
#include "import/tflite/quantized.h"

#include <inttypes.h>
#include <math.h>

#include "ops/formulas.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* ---- Scales ---- */

bool rn_tfl_is_quantized(const rn_tfl_node *n, int input)
{
    const rn_port *port = &rn_tfl_input(n, input)->port;
    return rn_type_is_integer(port->type) && rn_type_bits(port->type) <= 16 &&
           port->quantization->count > 0 && port->quantization->scales[0] != 0;
}

rn_tfl_affine rn_tfl_affine_of(rn_builder *b, const rn_port *port)
{
    const rn_quantization *quantization = port->quantization;
    rn_require(b, quantization->count == 1 && quantization->scales[0] > 0,
               "%s tensor '%s' must be quantised with one positive scale", rn_type_name(port->type),
               port->name);
    return (rn_tfl_affine){port->type, quantization->scales[0],
                           (int32_t)quantization->zero_points[0]};
}

rn_tfl_affine rn_tfl_input_affine(rn_builder *b, const rn_tfl_node *n, int input)
{
    return rn_tfl_affine_of(b, &rn_tfl_input(n, input)->port);
}

rn_tfl_affine rn_tfl_output_affine(rn_builder *b, const rn_tfl_node *n)
{
    return rn_tfl_affine_of(b, rn_tfl_output(b, n, 0));
}

/* ---- Activations ---- */

static const struct {
    float low, high;
} activation_ranges[] = {
    [RN_TFL_NO_ACTIVATION] = {-INFINITY, INFINITY},
    [RN_TFL_RELU] = {0, INFINITY},
    [RN_TFL_RELU_N1_TO_1] = {-1, 1},
    [RN_TFL_RELU6] = {0, 6},
    [RN_TFL_RELU_0_TO_1] = {0, 1},
};

rn_tfl_activation rn_tfl_fused_activation(rn_builder *b, const rn_tfl_node *n)
{
    int64_t code = rn_tfl_int(b, n, "activation");
    if (code < RN_TFL_NO_ACTIVATION || code > RN_TFL_TANH)
        rn_refuse(b, "fused activation %" PRId64 " is not supported", code);
    return (rn_tfl_activation)code;
}

rn_value *rn_tfl_activate(rn_builder *b, rn_value *x, rn_tfl_activation activation)
{
    if (activation == RN_TFL_NO_ACTIVATION)
        return x;
    if (activation == RN_TFL_TANH)
        return rn_unary(b, RN_EXPR_TANH, x);
    return rn_clamp(b, x, activation_ranges[activation].low, activation_ranges[activation].high);
}

/* ---- Fixed point ---- */

rn_tfl_factor rn_tfl_factor_of(rn_builder *b, double real)
{
    int shift = 0;
    rn_require(b, isfinite(real), "the scales give a factor of %g", real);
    int64_t multiplier = llround(ldexp(frexp(real, &shift), 31));
    if (multiplier > INT32_MAX) {
        multiplier /= 2;
        shift++;
    }
    if (shift < -31)
        return (rn_tfl_factor){0, 0};
    if (shift > 30)
        return (rn_tfl_factor){INT32_MAX, 30};
    return (rn_tfl_factor){(int32_t)multiplier, shift};
}

rn_value *rn_tfl_centered(rn_builder *b, rn_value *x, rn_tfl_affine affine)
{
    x = rn_cast(b, x, RN_I32);
    return affine.zero ? rn_with_scalar(b, RN_EXPR_SUB, x, affine.zero) : x;
}

typedef struct {
    rn_value *multiplier, *shift;
} factor_constants;

static factor_constants make_constants(rn_builder *b, const rn_tfl_factor *factors, int64_t count)
{
    int32_t *multipliers = RN_NEW(b, int32_t, count), *shifts = RN_NEW(b, int32_t, count);
    for (int64_t i = 0; i < count; i++) {
        multipliers[i] = factors[i].multiplier;
        shifts[i] = factors[i].shift;
    }
    rn_shape shape = count == 1 ? RN_SCALAR_SHAPE : RN_SHAPE(count);
    return (factor_constants){rn_constant(b, RN_I32, shape, multipliers),
                              rn_constant(b, RN_I32, shape, shifts)};
}

/* Sums of 64 bits leave room for only the high half of a multiplier. Takes such a product to
 * RN_I32, ties upward. */
static rn_value *round_wide(rn_builder *b, rn_value *product, rn_value *shift)
{
    rn_value *all_but_one_bit = rn_sub(b, rn_scalar_int(b, RN_I64, 14), rn_cast(b, shift, RN_I64));
    rn_value *halves = rn_binary(b, RN_EXPR_SHR, product, all_but_one_bit);
    halves = rn_with_scalar(b, RN_EXPR_ADD, halves, 1);
    return rn_cast(b, rn_with_scalar(b, RN_EXPR_SHR, halves, 1), RN_I32);
}

rn_value *rn_tfl_rescale_each(rn_builder *b, rn_value *x, const rn_tfl_factor *factors,
                              int64_t count)
{
    factor_constants c = make_constants(b, factors, count);
    if (x->type != RN_I64)
        return rn_rescale(b, x, c.multiplier, c.shift);
    rn_value *high = rn_with_scalar(b, RN_EXPR_ADD, rn_cast(b, c.multiplier, RN_I64), 1 << 15);
    high = rn_with_scalar(b, RN_EXPR_MIN, rn_with_scalar(b, RN_EXPR_SHR, high, 16), INT16_MAX);
    return round_wide(b, rn_mul(b, x, high), c.shift);
}

rn_value *rn_tfl_rescale_closely(rn_builder *b, rn_value *x, const double *factors, int64_t count)
{
    /* The second rounding is that of the shift, so the multiplier takes the shift over while that
     * costs it less precision than it gains. */
    enum { LONGEST_ABSORBED_SHIFT = 13 };
    rn_tfl_factor *fixed = RN_NEW(b, rn_tfl_factor, count);
    for (int64_t i = 0; i < count; i++) {
        rn_tfl_factor *f = &fixed[i];
        *f = rn_tfl_factor_of(b, factors[i]);
        if (x->type != RN_I64 && f->shift < 0 && f->shift >= -LONGEST_ABSORBED_SHIFT)
            *f = (rn_tfl_factor){(int32_t)lround(ldexp(factors[i], 31)), 0};
        /* Only an exact factor meets ties, and a little excess takes them away from zero. */
        bool exact = ldexp(f->multiplier, f->shift - 31) == factors[i];
        f->multiplier += exact && f->multiplier > 0 && f->multiplier < INT32_MAX;
    }
    if (x->type != RN_I64)
        return rn_tfl_rescale_each(b, x, fixed, count);

    factor_constants c = make_constants(b, fixed, count);
    rn_value *multiplier = rn_cast(b, c.multiplier, RN_I64);
    rn_value *high = rn_mul(b, x, rn_with_scalar(b, RN_EXPR_SHR, multiplier, 16));
    rn_value *low = rn_mul(b, x, rn_with_scalar(b, RN_EXPR_AND, multiplier, UINT16_MAX));
    return round_wide(b, rn_add(b, high, rn_with_scalar(b, RN_EXPR_SHR, low, 16)), c.shift);
}

rn_value *rn_tfl_rescale(rn_builder *b, rn_value *x, double factor)
{
    rn_tfl_factor fixed = rn_tfl_factor_of(b, factor);
    return rn_tfl_rescale_each(b, x, &fixed, 1);
}

rn_value *rn_tfl_shift_rounding(rn_builder *b, rn_value *x, int bits)
{
    /* The largest multiplier leaves such numbers unchanged. */
    return rn_tfl_rescale_each(b, x, &(rn_tfl_factor){INT32_MAX, -bits}, 1);
}

rn_value *rn_tfl_divide_rounding(rn_builder *b, rn_value *x, rn_value *divisor)
{
    rn_value *half = rn_with_scalar(b, RN_EXPR_SHR, divisor, 1);
    return rn_div(b, rn_add(b, x, rn_mul(b, rn_unary(b, RN_EXPR_SIGN, x), half)), divisor);
}

/* The product of fixed-point numbers; their integer bits add up. */
static rn_value *fixed_product(rn_builder *b, rn_value *x, rn_value *y)
{
    return rn_rescale(b, x, y, rn_scalar_int(b, RN_I32, 0));
}

/* Writes `square` as normal * 4^-*quarterings, with `normal` in [2^27, 2^29). */
static rn_value *normalize_square(rn_builder *b, rn_value *square, rn_value **quarterings)
{
    enum { BOUND_COUNT = 14 };
    int32_t bounds[BOUND_COUNT];
    for (int i = 0; i < BOUND_COUNT; i++)
        bounds[i] = 1 << (3 + 2 * i);
    rn_axes last = rn_axis(square->shape.rank);
    rn_value *below = rn_less(b, rn_unsqueeze(b, square, last),
                              rn_constant(b, RN_I32, RN_SHAPE(BOUND_COUNT), bounds));
    rn_value *count = rn_reduce(b, rn_cast(b, below, RN_I32), RN_REDUCE_SUM, last);
    *quarterings = rn_with_scalar(b, RN_EXPR_SUB, rn_squeeze(b, count, last), 1);

    rn_value *raised =
        rn_binary(b, RN_EXPR_SHL, square, rn_with_scalar(b, RN_EXPR_MUL, *quarterings, 2));
    return rn_select(b, rn_with_scalar(b, RN_EXPR_LT, *quarterings, 0),
                     rn_with_scalar(b, RN_EXPR_SHR, square, 2), raised);
}

/* Newton's iteration y = 3/2 y - x/2 y^3 for 1 / sqrt(x), in numbers with 3 integer bits. */
static rn_value *inverse_root(rn_builder *b, rn_value *x)
{
    enum { ONE = 1 << 28, ITERATIONS = 5, LARGEST_CUBE = INT32_MAX >> 6 };
    rn_value *half_x = rn_tfl_shift_rounding(b, x, 1);
    rn_value *three_halves = rn_scalar_int(b, RN_I32, ONE + ONE / 2);
    rn_value *y = rn_scalar_int(b, RN_I32, ONE);
    for (int i = 0; i < ITERATIONS; i++) {
        rn_value *cube = fixed_product(b, fixed_product(b, y, y), y);
        cube = rn_with_scalar(b, RN_EXPR_MIN, cube, LARGEST_CUBE);
        cube = rn_with_scalar(b, RN_EXPR_SHL, cube, 6);
        y = rn_sub(b, fixed_product(b, y, three_halves), fixed_product(b, half_x, cube));
        y = rn_with_scalar(b, RN_EXPR_SHL, y, 3);
    }
    return y;
}

rn_value *rn_tfl_divide_by_root(rn_builder *b, rn_value *x, rn_value *square, int bits)
{
    enum { HALF_ROOT_OF_TWO = 1518500250, NORMAL_SHIFT = 11 };
    rn_value *quarterings;
    rn_value *normal = normalize_square(b, square, &quarterings);
    rn_value *multiplier = inverse_root(b, rn_with_scalar(b, RN_EXPR_SHR, normal, 1));
    multiplier = fixed_product(b, multiplier, rn_scalar_int(b, RN_I32, HALF_ROOT_OF_TWO));

    /* A shift to the left goes into the multiplier, which has bits to spare. */
    rn_value *shift = rn_with_scalar(b, RN_EXPR_SUB, quarterings, NORMAL_SHIFT);
    multiplier = rn_binary(b, RN_EXPR_SHL, multiplier, rn_with_scalar(b, RN_EXPR_MAX, shift, 0));
    multiplier = rn_select(b, rn_with_scalar(b, RN_EXPR_LE, square, 1),
                           rn_scalar_int(b, RN_I32, INT32_MAX), multiplier);
    shift = rn_with_scalar(b, RN_EXPR_ADD, rn_with_scalar(b, RN_EXPR_MIN, shift, 0), bits);
    return rn_rescale(b, x, multiplier, shift);
}

static double stored_bound(rn_tfl_affine to, float real)
{
    double stored = to.zero + (double)roundf(real / to.scale);
    return fmin(fmax(stored, (double)rn_type_min(to.type)), (double)rn_type_max(to.type));
}

rn_value *rn_tfl_saturate(rn_builder *b, rn_value *x, rn_tfl_affine to,
                          rn_tfl_activation activation)
{
    if (activation == RN_TFL_TANH)
        rn_refuse(b, "an integer operator cannot have TANH fused into it");
    x = rn_with_scalar(b, RN_EXPR_MAX, x, stored_bound(to, activation_ranges[activation].low));
    x = rn_with_scalar(b, RN_EXPR_MIN, x, stored_bound(to, activation_ranges[activation].high));
    return rn_cast(b, x, to.type);
}

rn_value *rn_tfl_store(rn_builder *b, rn_value *x, rn_tfl_affine to, rn_tfl_activation activation)
{
    return rn_tfl_saturate(b, rn_with_scalar(b, RN_EXPR_ADD, x, to.zero), to, activation);
}

/* ---- Conversions ---- */

rn_value *rn_tfl_quantize(rn_builder *b, rn_value *x, rn_tfl_affine to)
{
    rn_value *steps = rn_round_away(b, rn_with_scalar(b, RN_EXPR_DIV, x, to.scale));
    return rn_cast(b, rn_with_scalar(b, RN_EXPR_ADD, steps, to.zero), to.type);
}

rn_value *rn_tfl_dequantize(rn_builder *b, rn_value *x, rn_tfl_affine from)
{
    rn_value *steps = rn_cast(b, rn_tfl_centered(b, x, from), RN_F32);
    return rn_with_scalar(b, RN_EXPR_MUL, steps, from.scale);
}

/* A constant with a number for each block of `blocks`; NULL if the value is no such thing. */
static rn_value *per_block(rn_builder *b, const rn_tfl_node *n, int number, const rn_value *blocks)
{
    const rn_source_tensor *stored = number == RN_ABSENT ? NULL : n->values[number].stored;
    rn_shape shape = blocks->shape;
    shape.dims[shape.rank - 1] = 1;
    if (!stored || rn_shape_count(&stored->shape) != rn_shape_count(&shape))
        return NULL;
    return rn_reshape(b, rn_model_constant(b, stored), shape);
}

static rn_tfl_scaled scaled_by_block(rn_builder *b, const rn_tfl_node *n, rn_value *x,
                                     const rn_tfl_tensor *tensor)
{
    rn_require(b, x->shape.rank > 0 && rn_dim(x, -1) % tensor->block_size == 0,
               "shape %s does not split into blocks of %" PRId64, rn_shape_text(&x->shape).text,
               tensor->block_size);
    rn_shape shape = x->shape;
    shape.dims[shape.rank - 1] /= tensor->block_size;
    rn_push_dim(b, &shape, tensor->block_size);
    rn_value *blocks = rn_reshape(b, x, shape);

    rn_value *scale = per_block(b, n, tensor->block_scales, blocks);
    rn_value *zero = per_block(b, n, tensor->block_zeros, blocks);
    rn_require(b, scale, "the scales do not fit the blocks of shape %s",
               rn_shape_text(&shape).text);
    /* Tensor 0 is also what a file says when it leaves the zero points out. */
    if (!zero || !rn_type_is_integer(zero->type))
        zero = rn_scalar_int(b, x->type, 0);
    return (rn_tfl_scaled){blocks, rn_cast(b, scale, RN_F32), rn_cast(b, zero, x->type)};
}

rn_tfl_scaled rn_tfl_scaled_input(rn_builder *b, const rn_tfl_node *n, int input)
{
    rn_value *x = n->in[input];
    const rn_source_value *value = rn_tfl_input(n, input);
    const rn_tfl_tensor *tensor = value->detail;
    if (tensor->block_size)
        return scaled_by_block(b, n, x, tensor);

    const rn_quantization *quantization = value->port.quantization;
    int64_t count = (int64_t)quantization->count;
    rn_require(b, count > 0, "%s tensor '%s' has no scale", rn_type_name(x->type),
               value->port.name);
    rn_shape shape = count == 1 ? RN_SCALAR_SHAPE : RN_SHAPE(count);
    rn_value *scale = rn_constant(b, RN_F32, shape, quantization->scales);
    rn_value *zero = rn_cast(b, rn_constant(b, RN_I64, shape, quantization->zero_points), x->type);
    if (count == 1)
        return (rn_tfl_scaled){x, scale, zero};

    int rank = x->shape.rank, axis = rn_check_axis(b, quantization->axis, rank);
    rn_require(b, rn_dim(x, axis) == count, "tensor '%s' of shape %s has %" PRId64 " scales",
               value->port.name, rn_shape_text(&x->shape).text, count);
    return (rn_tfl_scaled){x, rn_along_axis(b, scale, axis, rank),
                           rn_along_axis(b, zero, axis, rank)};
}

rn_tfl_scaled rn_tfl_scaled_weights(rn_builder *b, const rn_tfl_node *n, int input)
{
    rn_tfl_scaled scaled = rn_tfl_scaled_input(b, n, input);
    const rn_quantization *quantization = rn_tfl_input(n, input)->port.quantization;
    if (scaled.stored->type == RN_U8 && quantization->count == 1 &&
        quantization->zero_points[0] == 0) {
        /* Converters from before there was an int8 type declared signed weights as uint8. */
        scaled.stored = rn_reinterpret(b, scaled.stored, RN_I8, scaled.stored->shape);
        scaled.zero = rn_cast(b, scaled.zero, RN_I8);
    }
    return scaled;
}

static rn_value *to_real(rn_builder *b, rn_tfl_scaled scaled, rn_shape shape)
{
    return rn_reshape(b, rn_dequantize(b, scaled.stored, scaled.scale, scaled.zero), shape);
}

rn_value *rn_tfl_real_input(rn_builder *b, const rn_tfl_node *n, int input)
{
    rn_value *x = n->in[input];
    if (!x || rn_type_is_float(x->type))
        return x;
    return to_real(b, rn_tfl_scaled_input(b, n, input), x->shape);
}

rn_value *rn_tfl_real_weights(rn_builder *b, const rn_tfl_node *n, int input)
{
    rn_value *x = n->in[input];
    if (!x || rn_type_is_float(x->type))
        return x;
    return to_real(b, rn_tfl_scaled_weights(b, n, input), x->shape);
}
