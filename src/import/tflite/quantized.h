/* quantized.h: the integer arithmetic of quantised operators, and the activations that are fused
 * into float and integer operators alike.
 *
 * Formulas follow LiteRT's reference kernels, rounding for rounding. */
#ifndef RN_IMPORT_TFLITE_QUANTIZED_H
#define RN_IMPORT_TFLITE_QUANTIZED_H

#include "import/tflite/operators.h"
#include "ops/map.h"

/* ---- Scales ---- */

/* real = scale * (stored - zero) */
typedef struct {
    rn_type type;
    float scale; /* positive */
    int32_t zero;
} rn_tfl_affine;

/* Whether an input holds 8-bit or 16-bit integers that stand for real numbers. */
bool rn_tfl_is_quantized(const rn_tfl_node *n, int input);

/* Each raises unless the tensor has one scale. The output is the first. */
rn_tfl_affine rn_tfl_affine_of(rn_builder *b, const rn_port *port);
rn_tfl_affine rn_tfl_input_affine(rn_builder *b, const rn_tfl_node *n, int input);
rn_tfl_affine rn_tfl_output_affine(rn_builder *b, const rn_tfl_node *n);

/* ---- Activations ---- */

typedef enum {
    RN_TFL_NO_ACTIVATION,
    RN_TFL_RELU,
    RN_TFL_RELU_N1_TO_1,
    RN_TFL_RELU6,
    RN_TFL_TANH,
    RN_TFL_RELU_0_TO_1, /* only as an operator of its own */
} rn_tfl_activation;

/* The node's option "activation". */
rn_tfl_activation rn_tfl_fused_activation(rn_builder *b, const rn_tfl_node *n);

/* For floats and plain integers. */
rn_value *rn_tfl_activate(rn_builder *b, rn_value *x, rn_tfl_activation activation);

/* ---- Fixed point ---- */

/* A factor of multiplier * 2^(shift - 31). */
typedef struct {
    int32_t multiplier, shift;
} rn_tfl_factor;

rn_tfl_factor rn_tfl_factor_of(rn_builder *b, double real);

/* x - zero as RN_I32. */
rn_value *rn_tfl_centered(rn_builder *b, rn_value *x, rn_tfl_affine affine);

/* RN_I32 or RN_I64 `x` times one factor, or one for each position on its last axis, as RN_I32. */
rn_value *rn_tfl_rescale_each(rn_builder *b, rn_value *x, const rn_tfl_factor *factors,
                              int64_t count);
rn_value *rn_tfl_rescale(rn_builder *b, rn_value *x, double factor);

/* The same with a single rounding, ties away from zero. It stands in for arithmetic in float64, and
 * differs from that only where the product lies within |x| / 2^31 of a tie, or, for RN_I32 and a
 * factor below 2^-13, within that factor of one. */
rn_value *rn_tfl_rescale_closely(rn_builder *b, rn_value *x, const double *factors, int64_t count);

/* x / 2^bits, ties away from zero, for RN_I32 of magnitude at most 2^30. */
rn_value *rn_tfl_shift_rounding(rn_builder *b, rn_value *x, int bits);

/* x / divisor for integers and a positive divisor, ties away from zero. */
rn_value *rn_tfl_divide_rounding(rn_builder *b, rn_value *x, rn_value *divisor);

/* RN_I32 `x` times 2^bits / sqrt(square), where `square` is RN_I32 too. */
rn_value *rn_tfl_divide_by_root(rn_builder *b, rn_value *x, rn_value *square, int bits);

/* Clamps stored numbers, of any integer type, to the activation's range and casts them. */
rn_value *rn_tfl_saturate(rn_builder *b, rn_value *x, rn_tfl_affine to,
                          rn_tfl_activation activation);

/* The same after adding the zero point. With a rescale before it, this is the sequence that back
 * ends recognise after an integer conv or matmul. */
rn_value *rn_tfl_store(rn_builder *b, rn_value *x, rn_tfl_affine to, rn_tfl_activation activation);

/* ---- Conversions ---- */

rn_value *rn_tfl_quantize(rn_builder *b, rn_value *x, rn_tfl_affine to);
rn_value *rn_tfl_dequantize(rn_builder *b, rn_value *x, rn_tfl_affine from);

/* An input with any kind of quantisation, as real = scale * (stored - zero). The three broadcast,
 * to the input's shape but for a last axis that may be cut into blocks. */
typedef struct {
    rn_value *stored, *scale, *zero;
} rn_tfl_scaled;

rn_tfl_scaled rn_tfl_scaled_input(rn_builder *b, const rn_tfl_node *n, int input);

/* The same for the weights of a float operator. */
rn_tfl_scaled rn_tfl_scaled_weights(rn_builder *b, const rn_tfl_node *n, int input);

/* Either of those as floats, however it is stored; NULL if it is absent. */
rn_value *rn_tfl_real_input(rn_builder *b, const rn_tfl_node *n, int input);
rn_value *rn_tfl_real_weights(rn_builder *b, const rn_tfl_node *n, int input);

#endif
