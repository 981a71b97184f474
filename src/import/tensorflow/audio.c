/* audio.c: complex numbers, Fourier transforms, and the front end of speech models. */
#include <inttypes.h>
#include <math.h>

#include "import/tensorflow/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/fft.h"
#include "ops/formulas.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/window.h"

#define PI 3.14159265358979323846

/* ---- Complex numbers and their transforms ---- */

static rn_value *lower_complex(rn_builder *b, const rn_tf_node *n)
{
    rn_shape shape = n->in[0]->shape;
    rn_require(b, rn_shape_broadcast(&shape, &n->in[1]->shape, &shape),
               "the parts do not broadcast");
    rn_require(b, n->in[0]->type == RN_F32, "the parts must be float32");
    rn_value *parts[] = {rn_broadcast(b, n->in[0], shape), rn_broadcast(b, n->in[1], shape)};
    return rn_tf_from_pairs(b, rn_stack(b, parts, 2, shape.rank));
}

static rn_value *conjugate(rn_builder *b, rn_value *pairs)
{
    return rn_mul(b, pairs, rn_constant(b, RN_F32, RN_SHAPE(2), (float[]){1, -1}));
}

static rn_value *lower_conj(rn_builder *b, const rn_tf_node *n)
{
    return rn_tf_from_pairs(b, conjugate(b, rn_tf_to_pairs(b, n->in[0])));
}

static rn_value *lower_angle(rn_builder *b, const rn_tf_node *n)
{
    rn_value *imaginary =
        rn_tf_part(b, &(rn_tf_node){n->source, n->in, .variant = RN_TF_IMAGINARY});
    return rn_binary(b, RN_EXPR_ATAN2, imaginary, rn_tf_real_part(b, n->in[0]));
}

static rn_value *lower_fft(rn_builder *b, const rn_tf_node *n)
{
    return rn_tf_from_pairs(b, rn_fft(b, rn_tf_to_pairs(b, n->in[0]), n->variant));
}

/* Crops the axis, or pads it with zeros. */
static rn_value *fit(rn_builder *b, rn_value *x, int axis, int64_t length)
{
    rn_require(b, length > 0 && length <= RN_MAX_ELEMENTS,
               "a transform cannot have length %" PRId64, length);
    rn_pad_attrs attrs = {RN_PAD_CONSTANT};
    attrs.after[axis] = length - rn_dim(x, axis);
    return rn_pad(b, x, &attrs, NULL);
}

/* Along the last axis; gives the pairs of the half that is not redundant. */
static rn_value *real_transform(rn_builder *b, rn_value *x, int64_t length)
{
    int axis = rn_check_axis(b, -1, x->shape.rank);
    rn_require(b, x->type != RN_F64, "the input must be float32");
    rn_value *pairs = rn_tf_to_pairs(b, rn_tf_to_complex(b, fit(b, x, axis, length)));
    return rn_slice(b, rn_fft(b, pairs, false), axis, 0, length / 2 + 1);
}

static rn_value *lower_rfft(rn_builder *b, const rn_tf_node *n)
{
    return rn_tf_from_pairs(b, real_transform(b, n->in[0], rn_read_int(b, n->in[1])));
}

static rn_value *lower_irfft(rn_builder *b, const rn_tf_node *n)
{
    int axis = rn_check_axis(b, -1, n->in[0]->shape.rank);
    int64_t length = rn_read_int(b, n->in[1]);
    rn_value *half = fit(b, rn_tf_to_pairs(b, n->in[0]), axis, length / 2 + 1);
    rn_value *mirrored = rn_flip(b, rn_slice(b, half, axis, 1, (length - 1) / 2), rn_axis(axis));
    rn_value *whole = rn_concat(b, (rn_value *[]){half, conjugate(b, mirrored)}, 2, axis);
    return rn_tf_real_part(b, rn_tf_from_pairs(b, rn_fft(b, whole, true)));
}

/* ---- Speech features ---- */

/* From [samples, channels] to [channels, frames, bins], under a periodic Hann window. */
static rn_value *lower_spectrogram(rn_builder *b, const rn_tf_node *n)
{
    rn_tf_require_rank(b, n->in[0], 2, "the sound");
    rn_window window = {1, {{rn_tf_int(b, n, "window_size"), rn_tf_int(b, n, "stride"), 1}}};
    rn_window_check(b, &window);
    int64_t size = window.axes[0].size, length = 1;
    while (length < size)
        length *= 2;
    rn_value *angles = rn_with_scalar(b, RN_EXPR_MUL, rn_iota(b, RN_F32, size), PI / (double)size);
    rn_value *sines = rn_unary(b, RN_EXPR_SIN, angles);

    rn_value *frames = rn_tf_unfold(b, rn_move_axis(b, n->in[0], 0, 1), 1, &window.axes[0], NULL);
    rn_value *pairs = real_transform(b, rn_mul(b, frames, rn_mul(b, sines, sines)), length);
    rn_value *power =
        rn_squeeze(b, rn_reduce(b, rn_mul(b, pairs, pairs), RN_REDUCE_SUM, rn_axis(3)), rn_axis(3));
    return rn_tf_int(b, n, "magnitude_squared") ? power : rn_unary(b, RN_EXPR_SQRT, power);
}

static double mel(double hertz)
{
    return 1127 * log1p(hertz / 700);
}

/* [bins, bands]: triangles that are evenly spaced in mels. The bin nearest to the lower limit is
 * left out. */
static rn_value *mel_filters(rn_builder *b, const rn_tf_node *n, int64_t bins, int64_t bands)
{
    double low = rn_attr_float(b, n->source, "lower_frequency_limit", 20);
    double high = rn_attr_float(b, n->source, "upper_frequency_limit", 4000);
    double rate = rn_read_float(b, n->in[1]);
    rn_require(b, bins > 1 && rate > 0 && low >= 0 && high > low, "the frequencies make no sense");
    double bin_width = rate / 2 / (double)(bins - 1),
           spacing = (mel(high) - mel(low)) / ((double)bands + 1);
    rn_shape shape = rn_check_shape(b, (int64_t[]){bins, bands}, 2);
    float *weights = RN_NEW(b, float, rn_shape_count(&shape));
    for (int64_t bin = 0; bin < bins; bin++) {
        if ((double)bin < floor(1.5 + low / bin_width) || (double)bin > high / bin_width)
            continue;
        double place = (mel((double)bin * bin_width) - mel(low)) / spacing;
        for (int64_t band = 0; band < bands; band++)
            weights[bin * bands + band] = (float)fmax(1 - fabs(place - (double)band - 1), 0);
    }
    return rn_constant(b, RN_F32, shape, weights);
}

static rn_value *cosine_transform(rn_builder *b, int64_t bands, int64_t count)
{
    rn_shape shape = rn_check_shape(b, (int64_t[]){bands, count}, 2);
    float *weights = RN_NEW(b, float, rn_shape_count(&shape));
    for (int64_t band = 0; band < bands; band++)
        for (int64_t i = 0; i < count; i++)
            weights[band * count + i] =
                (float)(sqrt(2 / (double)bands) *
                        cos(PI / (double)bands * (double)i * ((double)band + 0.5)));
    return rn_constant(b, RN_F32, shape, weights);
}

/* Takes squared magnitudes, and the sample rate. */
static rn_value *lower_mfcc(rn_builder *b, const rn_tf_node *n)
{
    const double least_energy = 1e-12;
    rn_tf_require_rank(b, n->in[0], 3, "the spectrogram");
    int64_t bands = rn_attr_int(b, n->source, "filterbank_channel_count", 40);
    int64_t count = rn_attr_int(b, n->source, "dct_coefficient_count", 13);
    rn_require(b, bands > 0 && count > 0,
               "filterbank_channel_count and dct_coefficient_count must be positive");
    rn_value *filters = mel_filters(b, n, rn_dim(n->in[0], 2), bands);
    rn_value *energy = rn_matmul(b, rn_unary(b, RN_EXPR_SQRT, n->in[0]), filters, NULL, NULL);
    energy = rn_unary(b, RN_EXPR_LOG, rn_clamp(b, energy, least_energy, INFINITY));
    return rn_matmul(b, energy, cosine_transform(b, bands, count), NULL, NULL);
}

const rn_tf_operator rn_tf_audio_operators[] = {
    {"Complex", lower_complex, 2},
    {"Real", rn_tf_part, 1, RN_TF_REAL},
    {"Imag", rn_tf_part, 1, RN_TF_IMAGINARY},
    {"ComplexAbs", rn_tf_complex_abs, 1},
    {"Angle", lower_angle, 1},
    {"Conj", lower_conj, 1},
    {"FFT", lower_fft, 1, false},
    {"IFFT", lower_fft, 1, true},
    {"RFFT", lower_rfft, 2},
    {"IRFFT", lower_irfft, 2},
    {"RFFT2D", rn_tf_rfft2d, 2},
    {"AudioSpectrogram", lower_spectrogram, 1},
    {"Mfcc", lower_mfcc, 2},
    {0},
};
