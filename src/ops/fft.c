/* fft.c: a mixed-radix Stockham transform. Its cost is the length times the sum of the length's
 * prime factors. */
#include "ops/fft.h"

#include <math.h>

#include "ops/rules.h"

typedef struct {
    double re, im;
} phasor;

static void infer(rn_builder *b, rn_node *node)
{
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_expect_float(b, "a Fourier transform's input", x);
    rn_require(b, x->shape.rank >= 2 && rn_dim(x, -1) == 2,
               "a Fourier transform takes [..., length, 2], not %s", rn_shape_text(&x->shape).text);
    rn_add_output(b, node, x->type, x->shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_fft_attrs *attrs = node->attrs;
    rn_text_add(text, attrs->inverse ? "inverse" : "forward");
}

/* The roots of unity, and two signals. */
static size_t scratch_bytes(const rn_node *node)
{
    return rn_wide_bytes(3 * 2 * rn_dim(node->in[0], -2));
}

int64_t rn_smallest_factor(int64_t n)
{
    for (int64_t factor = 2; factor * factor <= n; factor++)
        if (n % factor == 0)
            return factor;
    return n;
}

/* Splits each of `lanes` interleaved transforms into `radix` shorter ones. */
static void split(phasor *to, const phasor *from, const phasor *roots, int64_t length,
                  int64_t lanes, int64_t radix)
{
    int64_t shorter = length / lanes / radix;
    for (int64_t j = 0; j < shorter; j++) {
        for (int64_t r = 0; r < radix; r++) {
            for (int64_t lane = 0; lane < lanes; lane++) {
                phasor sum = {0, 0};
                int64_t turn = lanes * j * r;
                for (int64_t k = 0; k < radix; k++) {
                    phasor x = from[lane + lanes * (j + k * shorter)], root = roots[turn];
                    sum.re += x.re * root.re - x.im * root.im;
                    sum.im += x.re * root.im + x.im * root.re;
                    turn += lanes * shorter * r;
                    turn -= turn >= length ? length : 0;
                }
                to[lane + lanes * (radix * j + r)] = sum;
            }
        }
    }
}

/* Returns whichever of the two arrays ends up with the result. */
static phasor *transform(phasor *signal, phasor *spare, const phasor *roots, int64_t length)
{
    for (int64_t lanes = 1; lanes < length;) {
        int64_t radix = rn_smallest_factor(length / lanes);
        split(spare, signal, roots, length, lanes, radix);
        lanes *= radix;
        phasor *result = spare;
        spare = signal;
        signal = result;
    }
    return signal;
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_fft_attrs *attrs = node->attrs;
    rn_type type = node->in[0]->type, out_type = node->out[0]->type;
    int64_t length = rn_dim(node->in[0], -2), total = rn_count(node->in[0]);
    phasor *roots = call->scratch, *signal = roots + length;
    for (int64_t i = 0; i < length; i++) {
        double angle = (attrs->inverse ? RN_TWO_PI : -RN_TWO_PI) * (double)i / (double)length;
        roots[i] = (phasor){cos(angle), sin(angle)};
    }
    for (int64_t first = 0; first < total; first += 2 * length) {
        rn_convert(RN_F64, signal, type, rn_element(type, call->in[0], first), 2 * length);
        phasor *result = transform(signal, signal + length, roots, length);
        for (int64_t i = 0; attrs->inverse && i < length; i++)
            result[i] = (phasor){result[i].re / (double)length, result[i].im / (double)length};
        rn_convert(out_type, rn_element(out_type, call->out[0], first), RN_F64, result, 2 * length);
    }
    return RN_OK;
}

/* The customary 5 n log2(n) for each signal. */
static double flops(const rn_node *node)
{
    return 2.5 * (double)rn_count(node->in[0]) * log2(fmax((double)rn_dim(node->in[0], -2), 2));
}

const rn_op rn_op_fft = {
    .name = "fft",
    .attrs_size = sizeof(rn_fft_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

rn_value *rn_fft(rn_builder *b, rn_value *x, bool inverse)
{
    return rn_emit(b, &rn_op_fft, &(rn_fft_attrs){inverse}, &x, 1)->out[0];
}
