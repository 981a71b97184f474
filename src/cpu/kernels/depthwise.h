/* depthwise.h: depthwise convolution, a strip of neighbouring outputs in registers at a time. */
#ifndef RN_CPU_KERNELS_DEPTHWISE_H
#define RN_CPU_KERNELS_DEPTHWISE_H

#include "cpu/kernels/move.h"
#include "cpu/kernels/sink.h"

enum { PIXEL = RN_DEPTHWISE_CHANNELS, MAX_FIXED_SIZE = 7 };

/* Two lengths of long strip cover most widths without a remainder. */
enum { EVEN_STRIP = 8, ODD_STRIP = 7, SHORT_STRIP = RN_DEPTHWISE_SLACK + 1 };

/* With the window's width and stride known, each pixel is loaded once for all of its taps. */
INLINE void add_fixed_row(tile t, const float *in, const float *weights, int size, int stride)
{
    vf taps[MAX_FIXED_SIZE];
    UNROLLED
    for (int k = 0; k < size; k++)
        taps[k] = vf_load(weights + k * PIXEL);
    UNROLLED
    for (int at = 0; at < (t.rows - 1) * stride + size; at++) {
        vf x = vf_load(in + at * PIXEL);
        UNROLLED
        for (int k = 0; k < size; k++) {
            int i = (at - k) / stride;
            if (at >= k && (at - k) % stride == 0 && i < t.rows)
                t.sums[i] = (vi)vf_dot(x, taps[k], (vf)t.sums[i]);
        }
    }
}

INLINE void add_any_row(tile t, const float *in, const float *weights, rn_sweep x)
{
    for (size_t k = 0; k < x.size; k++) {
        const float *pixel = opaque(in + k * x.dilation * PIXEL);
        vf tap = vf_load(weights + k * PIXEL);
        UNROLLED
        for (int i = 0; i < t.rows; i++)
            t.sums[i] = (vi)vf_dot(vf_load(pixel + i * x.stride * PIXEL), tap, (vf)t.sums[i]);
    }
}

/* A `size` of 0 stands for any window. */
INLINE void convolve_strip(const rn_depthwise_job *job, size_t y, size_t x, int strip, int size,
                           int stride)
{
    const float *const *rows = job->rows + y * job->y.stride;
    const size_t offset = x * job->x.stride * PIXEL, pixel = y * job->x.outputs + x;
    for (size_t channel = 0; channel < job->channels; channel += LANES) {
        vi sums[EVEN_STRIP];
        tile t = {sums, strip, 1, pixel, channel};
        clear_tile(t);
        const float *weights = job->weights + channel;
        for (size_t k = 0; k < job->y.size;
             k++, weights += (size ? (size_t)size : job->x.size) * PIXEL) {
            const float *in = opaque(rows[k * job->y.dilation] + offset + channel);
            if (size)
                add_fixed_row(t, in, weights, size, stride);
            else
                add_any_row(t, in, weights, job->x);
        }
        if (!job->integer) {
            sink_tile(&job->sink, t, job->x.outputs - x, job->channels - channel);
            continue;
        }
        UNROLLED
        for (int i = 0; i < strip; i++)
            sums[i] = __builtin_convertvector((vf)sums[i], vi);
        t.integer = true;
        sink_tile(&job->sink, t, job->x.outputs - x, job->channels - channel);
    }
}

/* Each strip is a function of its own, which keeps register allocation simple. */
typedef void strip_convolver(const rn_depthwise_job *job, size_t y, size_t x);
typedef struct {
    size_t size, stride;
    strip_convolver *even, *odd, *last;
} strip_set;

#define DEFINE_STRIP(name, strip, size, stride)                                           \
    static void name##_##size##_##stride(const rn_depthwise_job *job, size_t y, size_t x) \
    {                                                                                     \
        convolve_strip(job, y, x, strip, size, stride);                                   \
    }
#define DEFINE_STRIPS(size, stride)                    \
    DEFINE_STRIP(even_strip, EVEN_STRIP, size, stride) \
    DEFINE_STRIP(odd_strip, ODD_STRIP, size, stride)   \
    DEFINE_STRIP(short_strip, SHORT_STRIP, size, stride)
#define STRIPS_ENTRY(size, stride)                                            \
    {size, stride, even_strip_##size##_##stride, odd_strip_##size##_##stride, \
     short_strip_##size##_##stride},

#if FAVOUR_SPEED
#define FOR_EACH_WINDOW(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1) X(0, 0)
#else
#define FOR_EACH_WINDOW(X) X(0, 0)
#endif

FOR_EACH_WINDOW(DEFINE_STRIPS)

static void depthwise(const rn_depthwise_job *job)
{
    static const strip_set sets[] = {FOR_EACH_WINDOW(STRIPS_ENTRY)};
    const strip_set *set = sets;
    while (set->size &&
           (set->size != job->x.size || set->stride != job->x.stride || job->x.dilation != 1))
        set++;
    const size_t width = job->x.outputs;
    const bool odd = width % ODD_STRIP == 0 && width % EVEN_STRIP != 0;
    for (size_t y = 0; y < job->y.outputs; y++) {
        for (size_t x = 0; x < width;) {
            if (width - x >= EVEN_STRIP && !odd)
                set->even(job, y, x), x += EVEN_STRIP;
            else if (width - x > SHORT_STRIP)
                set->odd(job, y, x), x += ODD_STRIP;
            else
                set->last(job, y, x), x += SHORT_STRIP;
        }
    }
}

INLINE vf load_channels(const char *from, size_t width, rn_type type, int32_t zero)
{
    if (type == RN_F32)
        return (vf)vi_load_some(from, width);
    char bytes[LANES] = {0};
    if (width < LANES)
        copy_few(bytes, from, width, 1);
    return vi_to_float(vi_load_narrow(width < LANES ? bytes : from, type) - zero);
}

/* Takes one block of channels, or less than a block one vector at a time. */
INLINE void convolve_window(const rn_direct_depthwise_job *job, size_t row, size_t channel,
                            int vectors, size_t width, rn_type type)
{
    vi sums[PIXEL / LANES];
    tile t = {sums, 1, vectors, row, channel, type != RN_F32};
    clear_tile(t);
    const char *window = job->windows[row] + channel * size_of(type);
    const float *weights =
        job->weights + channel / PIXEL * PIXEL * job->tap_count + channel % PIXEL;
    for (size_t k = 0; k < job->tap_count; k++, weights += PIXEL) {
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            const char *from = window + job->taps[k] + v * LANES * size_of(type);
            sums[v] = (vi)vf_dot(load_channels(from, width, type, job->zero),
                                 vf_load(weights + v * LANES), (vf)sums[v]);
        }
    }
    UNROLLED
    for (int v = 0; v < vectors; v++)
        sums[v] = t.integer ? __builtin_convertvector((vf)sums[v], vi) : sums[v];
    sink_tile(&job->sink, t, 1, job->channels - channel);
}

INLINE void convolve_windows(const rn_direct_depthwise_job *job, rn_type type)
{
    for (size_t row = 0; row < job->window_count; row++) {
        size_t channel = 0;
        for (; FAVOUR_SPEED && channel + PIXEL <= job->channels; channel += PIXEL)
            convolve_window(job, row, channel, PIXEL / LANES, LANES, type);
        for (; channel < job->channels; channel += LANES)
            convolve_window(job, row, channel, 1, job->channels - channel, type);
    }
}

static void direct_depthwise(const rn_direct_depthwise_job *job)
{
    if (job->type == RN_F32)
        convolve_windows(job, RN_F32);
    else if (job->type == RN_I8)
        convolve_windows(job, RN_I8);
    else
        convolve_windows(job, RN_U8);
}

#endif
