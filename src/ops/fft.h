/* fft.h: the discrete Fourier transform of floats [..., length, 2], of any length. The last axis
 * holds real and imaginary parts. */
#ifndef RN_OPS_FFT_H
#define RN_OPS_FFT_H

#include "graph/builder.h"

#define RN_TWO_PI 6.28318530717958647692

typedef struct {
    bool inverse; /* divides by the length too */
} rn_fft_attrs;

extern const rn_op rn_op_fft;

rn_value *rn_fft(rn_builder *b, rn_value *x, bool inverse);

/* The least prime that divides a number above 1. */
int64_t rn_smallest_factor(int64_t n);

#endif
