/* sink.h: the last step of products and convolutions, done while sums are in registers. */
#ifndef RN_CPU_KERNELS_SINK_H
#define RN_CPU_KERNELS_SINK_H

#include "cpu/kernels/vector.h"

/* `width` is the number of columns that exist from `column` on, in both functions. */
INLINE vi sink_bias(const rn_sink *sink, size_t column, size_t width)
{
    return sink->bias ? vi_load_some((const int32_t *)sink->bias + column, width) : vi_splat(0);
}

INLINE vi sink_value(const rn_sink *sink, vi sum, vi bias, size_t row, size_t column, size_t width,
                     bool integer)
{
    if (integer)
        return vi_add(sum, bias);
    vf value = (vf)sum + (vf)bias;
    if (sink->addend)
        value += vf_load_some(sink->addend + row * sink->addend_pitch + column, width);
    return (vi)vf_clamp(value, vf_splat(sink->low), vf_splat(sink->high));
}

INLINE int32_t *sink_row(const rn_sink *sink, size_t row)
{
    return (int32_t *)sink->out + row * sink->pitch;
}

/* Sends one vector from each of `count` rows, from `row` on. */
INLINE void sink_vectors(const rn_sink *shared, const vi *sums, size_t count, size_t row,
                         size_t column, size_t width, bool integer)
{
    const rn_sink sink = *shared; /* which the stores cannot alias */
    vi bias = sink_bias(&sink, column, width);
    if (!sink.addend) { /* a loop of its own, without the test */
        UNROLLED
        for (size_t i = 0; i < count; i++)
            vi_store_some(sink_row(&sink, row + i) + column,
                          sink_value(&sink, sums[i], bias, row + i, column, width, integer), width);
        return;
    }
    UNROLLED
    for (size_t i = 0; i < count; i++)
        vi_store_some(sink_row(&sink, row + i) + column,
                      sink_value(&sink, sums[i], bias, row + i, column, width, integer), width);
}

/* The same for the edges of a result, where speed matters less than the size of the code. */
static __attribute__((noinline)) void sink_edge(const rn_sink *sink, const vi *sums, size_t count,
                                                size_t row, size_t column, size_t width,
                                                bool integer)
{
    for (size_t i = 0; i < count; i++)
        sink_vectors(sink, sums + i, 1, row + i, column, width, integer);
}

#endif
