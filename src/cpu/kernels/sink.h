/* sink.h: the last step of products and convolutions, done while sums are in registers. */
#ifndef RN_CPU_KERNELS_SINK_H
#define RN_CPU_KERNELS_SINK_H

#include "cpu/kernels/vector.h"

enum { MAX_SUMS = 24 };

/* Rows of vectors, and where they belong in a sink. `rows` and `vectors` are constants. */
typedef struct {
    vi *sums;
    int rows, vectors;
    size_t row, column;
    bool integer;
    void *const *out_rows; /* as in rn_gemm_job */
} tile;

INLINE int32_t *out_row(const rn_sink *sink, void *const *out_rows, size_t row)
{
    return out_rows ? out_rows[row] : (int32_t *)sink->out + row * sink->pitch;
}

INLINE void clear_tile(tile t)
{
    UNROLLED
    for (int i = 0; i < t.rows * t.vectors; i++)
        t.sums[i] = vi_splat(0);
}

INLINE void add_to_tile(tile t, const void *words, ptrdiff_t pitch)
{
    const int32_t *first = (const int32_t *)words + t.row * pitch + t.column;
    UNROLLED
    for (int i = 0; i < t.rows * t.vectors; i++)
        t.sums[i] = add_words(
            t.sums[i], vi_load(first + i / t.vectors * pitch + i % t.vectors * LANES), t.integer);
}

INLINE void bound_tile(tile t, float bound, bool is_low)
{
    UNROLLED
    for (int i = 0; i < t.rows * t.vectors; i++)
        t.sums[i] = (vi)(is_low ? vf_at_least((vf)t.sums[i], vf_splat(bound))
                                : vf_at_most((vf)t.sums[i], vf_splat(bound)));
}

/* With few terms to a sum this is much of the work, so each choice is made once for the tile. */
INLINE void sink_whole_rows(const rn_sink *sink, tile t, size_t rows)
{
    if (sink->bias)
        add_to_tile(t, sink->bias, 0);
    if (!t.integer && sink->addend)
        add_to_tile(t, sink->addend, sink->addend_pitch);
    if (!t.integer && sink->low > -INFINITY)
        bound_tile(t, sink->low, true);
    if (!t.integer && sink->high < INFINITY)
        bound_tile(t, sink->high, false);
    const ptrdiff_t pitch = sink->pitch;
    int32_t *first = out_row(sink, t.out_rows, t.row);
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        if (r > 0 && (size_t)r >= rows)
            break;
        int32_t *out = t.out_rows ? t.out_rows[t.row + r] : first + r * pitch;
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            vi_store(out + t.column + v * LANES, t.sums[r * t.vectors + v]);
    }
}

/* One copy serves the edges of all results. */
static __attribute__((noinline)) void sink_edge(const rn_sink *shared, const tile *edge,
                                                size_t columns)
{
    const rn_sink sink = *shared; /* which the stores cannot alias */
    const tile t = *edge;
    for (size_t v = 0; v < (size_t)t.vectors && v * LANES < columns; v++) {
        size_t column = t.column + v * LANES, width = columns - v * LANES;
        vi bias =
            sink.bias ? vi_load_some((const int32_t *)sink.bias + column, width) : vi_splat(0);
        for (size_t row = t.row; row < t.row + t.rows; row++) {
            vi x = t.sums[(row - t.row) * t.vectors + v];
            if (sink.bias)
                x = add_words(x, bias, t.integer);
            if (!t.integer && sink.addend)
                x = (vi)((vf)x +
                         vf_load_some(sink.addend + row * sink.addend_pitch + column, width));
            if (!t.integer)
                x = (vi)vf_clamp((vf)x, vf_splat(sink.low), vf_splat(sink.high));
            vi_store_some(out_row(&sink, t.out_rows, row) + column, x, width);
        }
    }
}

/* `rows` and `columns` are how many the result has from the tile's corner on. */
INLINE void sink_tile(const rn_sink *sink, tile t, size_t rows, size_t columns)
{
    if ((rows >= (size_t)t.rows || !sink->addend) && columns >= (size_t)t.vectors * LANES) {
        sink_whole_rows(sink, t, rows);
        return;
    }
    vi spilled[MAX_SUMS];
    UNROLLED
    for (int i = 0; i < t.rows * t.vectors; i++)
        spilled[i] = t.sums[i];
    sink_edge(sink,
              &(tile){spilled, (int)least(rows, t.rows), t.vectors, t.row, t.column, t.integer,
                      t.out_rows},
              columns);
}

#endif
