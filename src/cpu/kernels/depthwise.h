/* depthwise.h: depthwise convolution, a strip of neighbouring outputs in registers at a time. */
#ifndef RN_CPU_KERNELS_DEPTHWISE_H
#define RN_CPU_KERNELS_DEPTHWISE_H

#include "cpu/kernels/sink.h"

enum { PIXEL = RN_DEPTHWISE_CHANNELS, LONG_STRIP = 8, SHORT_STRIP = RN_DEPTHWISE_SLACK + 1 };
enum { MAX_FIXED_SIZE = 5 };

/* With the window's width and stride known, each pixel is loaded once for all of its taps. */
INLINE void add_fixed_row(vf *sums, const float *in, const float *weights, int strip, int size,
                          int stride)
{
    vf taps[MAX_FIXED_SIZE];
    UNROLLED
    for (int t = 0; t < size; t++)
        taps[t] = vf_load(weights + t * PIXEL);
    UNROLLED
    for (int at = 0; at < (strip - 1) * stride + size; at++) {
        vf x = vf_load(in + at * PIXEL);
        UNROLLED
        for (int t = 0; t < size; t++)
            if (at >= t && (at - t) % stride == 0 && (at - t) / stride < strip)
                sums[(at - t) / stride] = vf_fma(x, taps[t], sums[(at - t) / stride]);
    }
}

INLINE void add_any_row(vf *sums, const float *in, const float *weights, int strip,
                        const rn_sweep *x)
{
    for (size_t t = 0; t < x->size; t++, in += x->dilation * PIXEL) {
        vf tap = vf_load(weights + t * PIXEL);
        UNROLLED
        for (int i = 0; i < strip; i++)
            sums[i] = vf_fma(vf_load(in + i * x->stride * PIXEL), tap, sums[i]);
    }
}

INLINE void store_strip(const rn_depthwise_job *job, const vf *sums, int strip, size_t y, size_t x,
                        size_t channel)
{
    size_t pixel = y * job->x.outputs + x, width = job->channels - channel;
    size_t count = least(strip, job->x.outputs - x);
    vi words[LONG_STRIP];
    UNROLLED
    for (int i = 0; i < strip; i++)
        words[i] = job->integer ? __builtin_convertvector(sums[i], vi) : (vi)sums[i];

    if (count < (size_t)strip || width < LANES) {
        vi spilled[LONG_STRIP];
        UNROLLED
        for (int i = 0; i < strip; i++)
            spilled[i] = words[i];
        sink_edge(&job->sink, spilled, count, pixel, channel, width, job->integer);
    } else if (job->integer) {
        sink_vectors(&job->sink, words, strip, pixel, channel, LANES, true);
    } else {
        sink_vectors(&job->sink, words, strip, pixel, channel, LANES, false);
    }
}

/* A `size` of 0 stands for any window. */
INLINE void convolve_strip(const rn_depthwise_job *job, size_t y, size_t x, int strip, int size,
                           int stride)
{
    for (size_t channel = 0; channel < job->channels; channel += LANES) {
        vf sums[LONG_STRIP];
        UNROLLED
        for (int i = 0; i < strip; i++)
            sums[i] = vf_splat(0);
        const float *const *row = job->rows + y * job->y.stride;
        const float *weights = job->weights + channel;
        size_t offset = x * job->x.stride * PIXEL + channel;
        for (size_t t = 0; t < job->y.size; t++, weights += job->x.size * PIXEL) {
            const float *in = row[t * job->y.dilation] + offset;
            if (size)
                add_fixed_row(sums, in, weights, strip, size, stride);
            else
                add_any_row(sums, in, weights, strip, &job->x);
        }
        store_strip(job, sums, strip, y, x, channel);
    }
}

/* Two lengths of long strip cover most widths without a remainder. */
INLINE void convolve_rows(const rn_depthwise_job *job, int size, int stride)
{
    for (size_t y = 0; y < job->y.outputs; y++) {
        for (size_t x = 0; x < job->x.outputs;) {
            size_t left = job->x.outputs - x;
            if (left >= LONG_STRIP && (left % LONG_STRIP == 0 || left % (LONG_STRIP - 1) != 0))
                convolve_strip(job, y, x, LONG_STRIP, size, stride), x += LONG_STRIP;
            else if (left > SHORT_STRIP)
                convolve_strip(job, y, x, LONG_STRIP - 1, size, stride), x += LONG_STRIP - 1;
            else
                convolve_strip(job, y, x, SHORT_STRIP, size, stride), x += SHORT_STRIP;
        }
    }
}

static void depthwise(const rn_depthwise_job *job)
{
    /* Special cases only pay where sums stay in vector registers. */
    size_t size = TILE_ROWS > 2 && job->x.dilation == 1 ? job->x.size : 0;
    if (size == 3 && job->x.stride == 1)
        convolve_rows(job, 3, 1);
    else if (size == 3 && job->x.stride == 2)
        convolve_rows(job, 3, 2);
    else if (size == 5 && job->x.stride == 1)
        convolve_rows(job, 5, 1);
    else
        convolve_rows(job, 0, 0);
}

#endif
