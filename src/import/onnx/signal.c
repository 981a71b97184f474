/* signal.c: Fourier transforms, their windows, and the mel filter bank. */
#include "import/onnx/operators.h"

#include <inttypes.h>
#include <math.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/fft.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reshape.h"

static int64_t read_length(rn_builder *b, rn_value *x, const char *what)
{
    int64_t length = rn_read_int(b, x);
    rn_require(b, length >= 1 && length <= INT32_MAX, "%s is %" PRId64, what, length);
    return length;
}

/* ---- Transforms, of [..., length, 1 or 2] ---- */

/* Crops or pads to [..., length, 2]. */
static rn_value *as_complex(rn_builder *b, rn_value *x, int64_t length)
{
    int last = x->shape.rank - 1;
    rn_require(b, rn_dim(x, last) == 1 || rn_dim(x, last) == 2,
               "the last axis of %s holds neither real nor complex numbers",
               rn_shape_text(&x->shape).text);
    rn_pad_attrs pad = {.mode = RN_PAD_CONSTANT};
    pad.after[last - 1] = length - rn_dim(x, last - 1);
    pad.after[last] = 2 - rn_dim(x, last);
    return rn_pad(b, x, &pad, NULL);
}

static rn_value *forward(rn_builder *b, rn_value *x, int64_t length, bool one_sided)
{
    rn_value *y = rn_fft(b, as_complex(b, x, length), false);
    int64_t bins = one_sided ? length / 2 + 1 : length;
    y = rn_slice(b, y, y->shape.rank - 2, 0, bins);
    if (rn_dim(x, -1) == 2 || length % 2 != 0)
        return y;
    /* A real signal's middle bin is real. Rounding noise there would flip its phase at random. */
    rn_value *parts = rn_reshape(b, rn_iota(b, RN_I64, 2 * bins), RN_SHAPE(bins, 2));
    return rn_onnx_keep_where(b, rn_with_scalar(b, RN_EXPR_NE, parts, (double)length + 1), y, 0);
}

/* The real signal of a one-sided spectrum, whose other side is its mirrored conjugate. */
static rn_value *inverse_real(rn_builder *b, rn_value *x, int64_t length)
{
    int axis = rn_check_axis(b, -2, x->shape.rank);
    x = as_complex(b, x, length / 2 + 1);
    rn_value *mirror = rn_flip(b, rn_slice(b, x, axis, 1, (length - 1) / 2), rn_axis(axis));
    rn_value *signs = rn_cast(b, rn_constant(b, RN_F32, RN_SHAPE(2), (float[]){1, -1}), x->type);
    rn_value *whole = rn_concat(b, (rn_value *[]){x, rn_mul(b, mirror, signs)}, 2, axis);
    return rn_slice(b, rn_fft(b, whole, true), axis + 1, 0, 1);
}

static void lower_dft(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int rank = in[0]->shape.rank;
    int64_t named = node->version < 20 ? rn_attr_int(b, node, "axis", 1)
                    : in[2]            ? rn_read_int(b, in[2])
                                       : -2;
    int axis = rn_check_axis(b, named, rank);
    rn_require(b, axis < rank - 1, "cannot transform along the last axis");
    bool inverse = rn_attr_int(b, node, "inverse", 0),
         one_sided = rn_attr_int(b, node, "onesided", 0);
    int64_t length = rn_dim(in[0], axis);
    if (in[1])
        length = read_length(b, in[1], "'dft_length'");
    else if (inverse && one_sided)
        length = 2 * (length - 1);
    rn_require(b, length >= 1, "the signal is empty");

    rn_value *x = rn_move_axis(b, in[0], axis, rank - 2);
    if (!inverse)
        x = forward(b, x, length, one_sided);
    else
        x = one_sided ? inverse_real(b, x, length) : rn_fft(b, as_complex(b, x, length), true);
    out[0] = rn_move_axis(b, x, rank - 2, axis);
}

static void lower_stft(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_value *signal = in[0], *window = in[2];
    rn_onnx_check_rank(b, signal, "the signal", 2, 3);
    if (signal->shape.rank == 2)
        signal = rn_unsqueeze(b, signal, rn_axis(2));
    int64_t step = read_length(b, in[1], "'frame_step'"), samples = rn_dim(signal, 1);
    int64_t length = in[3]    ? read_length(b, in[3], "'frame_length'")
                     : window ? rn_count(window)
                              : samples;
    rn_require(b, length >= 1 && length <= samples,
               "a frame of %" PRId64 " does not fit a signal of %" PRId64, length, samples);

    rn_value *starts = rn_iota(b, RN_I64, (samples - length) / step + 1);
    starts = rn_along_axis(b, rn_with_scalar(b, RN_EXPR_MUL, starts, (double)step), 0, 2);
    rn_value *frames = rn_gather(b, signal, rn_add(b, starts, rn_iota(b, RN_I64, length)), 1, 0);
    if (window)
        frames = rn_mul(b, frames, rn_reshape(b, window, RN_SHAPE(length, 1)));
    out[0] = forward(b, frames, length, rn_attr_int(b, node, "onesided", 1));
}

/* ---- Tables ---- */

static rn_value *table(rn_builder *b, const rn_source_node *node, rn_shape shape,
                       const double *numbers)
{
    rn_type type = rn_onnx_type_attr(b, node, "output_datatype", RN_F32);
    return rn_cast(b, rn_constant(b, RN_F64, shape, numbers), type);
}

enum { HANN, HAMMING, BLACKMAN };

/* a - b cos(t) + c cos(2t), for t from 0 to a full turn. */
static void lower_window(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    static const double terms[][3] = {
        [HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *term = terms[rn_onnx_variant(node)];
    double constant = term[0], first = term[1], second = term[2];
    if (rn_onnx_variant(node) == HAMMING && node->version >= 29) {
        constant = rn_attr_float(b, node, "alpha", 0.54f);
        first = rn_attr_float(b, node, "beta", 0.46f);
    }
    int64_t size = read_length(b, in[0], "the size");
    double period = (double)(size - !rn_attr_int(b, node, "periodic", 1)), turn = 2 * acos(-1);
    double *numbers = RN_NEW(b, double, size);
    for (int64_t i = 0; i < size; i++) {
        double t = turn * (double)i / period;
        numbers[i] = constant - first * cos(t) + second * cos(2 * t);
    }
    out[0] = table(b, node, RN_SHAPE(size), numbers);
}

/* The mel scale is proportional to log(1 + hertz / MEL_KNEE). */
#define MEL_KNEE 700.0

static double triangle(double x, double low, double peak, double high)
{
    if (x == peak)
        return 1;
    return x <= low || x >= high ? 0
           : x < peak            ? (x - low) / (peak - low)
                                 : (high - x) / (high - peak);
}

static void lower_mel_weights(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    int64_t bands = read_length(b, in[0], "'num_mel_bins'");
    int64_t length = read_length(b, in[1], "'dft_length'"), bins = length / 2 + 1;
    double rate = (double)read_length(b, in[2], "'sample_rate'");
    double low = log1p(rn_read_float(b, in[3]) / MEL_KNEE);
    double step = (log1p(rn_read_float(b, in[4]) / MEL_KNEE) - low) / (double)(bands + 2);
    double *numbers = RN_NEW(b, double, bins *bands), *edges = RN_NEW(b, double, bands + 2);
    for (int64_t i = 0; i < bands + 2; i++)
        edges[i] = floor((double)(length + 1) * MEL_KNEE * expm1(low + (double)i * step) / rate);
    for (int64_t bin = 0; bin < bins; bin++)
        for (int64_t i = 0; i < bands; i++)
            numbers[bin * bands + i] = triangle((double)bin, edges[i], edges[i + 1], edges[i + 2]);
    out[0] = table(b, node, RN_SHAPE(bins, bands), numbers);
}

const rn_onnx_op rn_onnx_signal_ops[] = {
    {"BlackmanWindow", 17, {1, 1}, lower_window, BLACKMAN},
    {"DFT", 17, {1, 3}, lower_dft},
    {"HammingWindow", 17, {1, 1}, lower_window, HAMMING},
    {"HannWindow", 17, {1, 1}, lower_window, HANN},
    {"MelWeightMatrix", 17, {5, 5}, lower_mel_weights},
    {"STFT", 17, {2, 4}, lower_stft},
    {0},
};
