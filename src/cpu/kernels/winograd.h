/* winograd.h: the transforms of tiles for Winograd's convolution.
 *
 * The points come in the order 0, +a, -a, (+b, -b), infinity, where a is 1 for m = 2. A transformed
 * input is its dot product with the polynomial that vanishes at all other finite points; the scale
 * factors of the interpolation are in the weights. */
#ifndef RN_CPU_KERNELS_WINOGRAD_H
#define RN_CPU_KERNELS_WINOGRAD_H

#include "cpu/kernels/sink.h"

enum { MAX_TILE = 4, MAX_POINTS = MAX_TILE + 2 };

INLINE vf add_scaled(vf sum, float factor, vf x)
{
    return vf_fma(x, vf_splat(factor), sum);
}

INLINE void transform_input(vf *out, const vf *d, int m)
{
    if (m == 2) {
        out[0] = d[2] - d[0];
        out[1] = d[2] + d[1];
        out[2] = d[2] - d[1];
        out[3] = d[3] - d[1];
        return;
    }
    const float a = RN_WINOGRAD_NEAR, b = RN_WINOGRAD_FAR, aa = a * a, bb = b * b;
    vf near_even = add_scaled(d[4], -bb, d[2]), near_odd = add_scaled(d[3], -bb, d[1]);
    vf far_even = add_scaled(d[4], -aa, d[2]), far_odd = add_scaled(d[3], -aa, d[1]);
    out[0] = add_scaled(add_scaled(d[4], -aa - bb, d[2]), aa * bb, d[0]);
    out[1] = add_scaled(near_even, a, near_odd);
    out[2] = add_scaled(near_even, -a, near_odd);
    out[3] = add_scaled(far_even, b, far_odd);
    out[4] = add_scaled(far_even, -b, far_odd);
    out[5] = add_scaled(add_scaled(d[5], -aa - bb, d[3]), aa * bb, d[1]);
}

INLINE void transform_output(vf *out, const vf *p, int m)
{
    vf near_even = p[1] + p[2], near_odd = p[1] - p[2];
    if (m == 2) {
        out[0] = p[0] + near_even;
        out[1] = p[3] + near_odd;
        return;
    }
    const float a = RN_WINOGRAD_NEAR, b = RN_WINOGRAD_FAR;
    vf far_even = p[3] + p[4], far_odd = p[3] - p[4];
    out[0] = p[0] + near_even + far_even;
    out[1] = add_scaled(near_odd * a, b, far_odd);
    out[2] = add_scaled(near_even * (a * a), b * b, far_even);
    out[3] = add_scaled(add_scaled(p[5], a * a * a, near_odd), b * b * b, far_odd);
}

INLINE void input_tile(float *out, size_t pitch, const float *const *pixels, size_t channels, int m)
{
    const int points = m + 2;
    for (size_t channel = 0; channel < channels; channel += LANES) {
        vf half[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
        for (int y = 0; y < points; y++) {
            UNROLLED
            for (int x = 0; x < points; x++) {
                const float *pixel = pixels[y * points + x];
                line[x] = pixel ? vf_load_some(pixel + channel, channels - channel) : vf_splat(0);
            }
            transform_input(half[y], line, m);
        }
        for (int x = 0; x < points; x++) {
            UNROLLED
            for (int y = 0; y < points; y++)
                line[y] = half[y][x];
            transform_input(result, line, m);
            UNROLLED
            for (int y = 0; y < points; y++)
                vf_store(out + (y * points + x) * pitch + channel, result[y]);
        }
    }
}

INLINE void output_tile(const rn_winograd_tile *job, int m)
{
    const int points = m + 2;
    for (size_t channel = 0; channel < job->channels; channel += LANES) {
        vf half[MAX_POINTS][MAX_TILE], line[MAX_POINTS], result[MAX_TILE];
        for (int x = 0; x < points; x++) {
            UNROLLED
            for (int y = 0; y < points; y++)
                line[y] = vf_load(job->in + (y * points + x) * job->pitch + channel);
            transform_output(half[x], line, m);
        }

        for (size_t y = 0; y < job->height; y++) {
            UNROLLED
            for (int x = 0; x < points; x++)
                line[x] = half[x][y];
            transform_output(result, line, m);
            vi words[MAX_TILE];
            UNROLLED
            for (int x = 0; x < m; x++)
                words[x] = (vi)result[x];
            sink_tile(&job->sink, (tile){words, m, 1, y * job->image_width, channel}, job->width,
                      job->channels - channel);
        }
    }
}

static void winograd_input_2(float *out, size_t pitch, const float *const *pixels, size_t channels)
{
    input_tile(out, pitch, pixels, channels, 2);
}

static void winograd_input_4(float *out, size_t pitch, const float *const *pixels, size_t channels)
{
    input_tile(out, pitch, pixels, channels, 4);
}

static void winograd_output_2(const rn_winograd_tile *job)
{
    output_tile(job, 2);
}

static void winograd_output_4(const rn_winograd_tile *job)
{
    output_tile(job, 4);
}

#endif
