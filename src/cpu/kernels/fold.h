/* fold.h: sums, extremes and weighted sums, for reductions, pooling and resizing. */
#ifndef RN_CPU_KERNELS_FOLD_H
#define RN_CPU_KERNELS_FOLD_H

#include "cpu/kernels/vector.h"

enum {
    FOLD_VECTORS = 4,
    FOLD_CHUNK = 128, /* long sums go in two levels, which keeps their rounding error small */
};

INLINE vi combine(vi a, vi b, rn_fold_kind kind, bool integer)
{
    if (kind == RN_FOLD_SUM)
        return add_words(a, b, integer);
    if (kind == RN_FOLD_MIN)
        return integer ? vi_min(a, b) : (vi)vf_min((vf)a, (vf)b);
    return integer ? vi_max(a, b) : (vi)vf_max((vf)a, (vf)b);
}

INLINE vi identity(rn_fold_kind kind, bool integer)
{
    if (kind == RN_FOLD_SUM)
        return vi_splat(0);
    if (integer)
        return vi_splat(kind == RN_FOLD_MIN ? INT32_MAX : INT32_MIN);
    return (vi)vf_splat(kind == RN_FOLD_MIN ? INFINITY : -INFINITY);
}

/* Puts the combination of all lanes in each. */
INLINE vi combine_lanes(vi x, rn_fold_kind kind, bool integer)
{
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        vi partner;
        UNROLLED
        for (int i = 0; i < LANES; i++)
            partner[i] = x[i ^ distance];
        x = combine(x, partner, kind, integer);
    }
    return x;
}

/* Combines `count` rows of `vectors` vectors into `totals`. */
INLINE void fold_chunk(vi *totals, const int32_t *in, size_t count, ptrdiff_t pitch, int vectors,
                       size_t width, rn_fold_kind kind, bool integer)
{
    for (size_t row = 0; row < count; row++) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            totals[v] = combine(vi_load_some(in + row * pitch + v * LANES, width), totals[v], kind,
                                integer);
    }
}

INLINE void fold_rows(vi *totals, const int32_t *in, size_t count, ptrdiff_t pitch, int vectors,
                      size_t width, rn_fold_kind kind, bool integer)
{
    size_t row = 0;
    for (; kind == RN_FOLD_SUM && !integer && count - row > FOLD_CHUNK; row += FOLD_CHUNK) {
        vi part[FOLD_VECTORS] = {{0}};
        fold_chunk(part, in + row * pitch, FOLD_CHUNK, pitch, vectors, width, kind, integer);
        UNROLLED
        for (int v = 0; v < vectors; v++)
            totals[v] = combine(totals[v], part[v], kind, integer);
    }
    fold_chunk(totals, in + row * pitch, count - row, pitch, vectors, width, kind, integer);
}

INLINE void fold_strip(const rn_fold_job *job, size_t grid, size_t column, int vectors,
                       size_t width, rn_fold_kind kind, bool integer)
{
    const int32_t *in = (const int32_t *)job->in + grid * job->grid_step + column;
    vi totals[FOLD_VECTORS];
    UNROLLED
    for (int v = 0; v < vectors; v++)
        totals[v] = identity(kind, integer);
    for (size_t i = 0; i < job->counts[0]; i++)
        fold_rows(totals, in + i * job->pitches[0], job->counts[1], job->pitches[1], vectors, width,
                  kind, integer);
    int32_t *out = (int32_t *)job->out + grid * job->columns + column;
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        if (kind == RN_FOLD_SUM && !integer)
            totals[v] = (vi)((vf)totals[v] / job->divisor);
        vi_store_some(out + v * LANES, totals[v], width);
    }
}

INLINE void fold_columns(const rn_fold_job *shared, rn_fold_kind kind, bool integer)
{
    const rn_fold_job job = *shared;
    for (size_t grid = 0; grid < job.grids; grid++) {
        size_t column = 0;
        for (; column + FOLD_VECTORS * LANES <= job.columns; column += FOLD_VECTORS * LANES)
            fold_strip(&job, grid, column, FOLD_VECTORS, LANES, kind, integer);
        for (; column + 2 * LANES <= job.columns; column += 2 * LANES)
            fold_strip(&job, grid, column, 2, LANES, kind, integer);
        for (; column < job.columns; column += LANES)
            fold_strip(&job, grid, column, 1, job.columns - column, kind, integer);
    }
}

/* The result is in every lane. */
INLINE vi fold_row(const void *words, size_t count, rn_fold_kind kind, bool integer)
{
    const int32_t *in = words;
    const size_t strip = FOLD_VECTORS * LANES;
    const vi none = identity(kind, integer);
    vi total = none;
    if (count >= strip) {
        vi totals[FOLD_VECTORS] = {none, none, none, none};
        fold_rows(totals, in, count / strip, strip, FOLD_VECTORS, LANES, kind, integer);
        total = combine(combine(totals[0], totals[1], kind, integer),
                        combine(totals[2], totals[3], kind, integer), kind, integer);
    }
    for (size_t i = count / strip * strip; i < count; i += LANES) {
        size_t width = least(count - i, LANES);
        vi x = vi_select(vi_first(width), vi_load_some(in + i, width), none);
        total = combine(total, x, kind, integer);
    }
    return combine_lanes(total, kind, integer);
}

#define DEFINE_FOLDS(name, kind, integer)                           \
    static void name##_columns(const rn_fold_job *job)              \
    {                                                               \
        fold_columns(job, kind, integer);                           \
    }                                                               \
    static void name##_row(void *out, const void *in, size_t count) \
    {                                                               \
        vi_store_part(out, fold_row(in, count, kind, integer), 1);  \
    }

DEFINE_FOLDS(float_sum, RN_FOLD_SUM, false)
DEFINE_FOLDS(float_min, RN_FOLD_MIN, false)
DEFINE_FOLDS(float_max, RN_FOLD_MAX, false)
DEFINE_FOLDS(integer_sum, RN_FOLD_SUM, true)
DEFINE_FOLDS(integer_min, RN_FOLD_MIN, true)
DEFINE_FOLDS(integer_max, RN_FOLD_MAX, true)

static void blend(float *out, const float *in, size_t columns, const int32_t *positions,
                  const float *weights, size_t taps)
{
    for (size_t column = 0; column < columns; column += LANES) {
        vf sum = vf_splat(0);
        for (size_t t = 0; t < taps; t++) {
            vf x = vf_load_some(in + (size_t)positions[t] * columns + column, columns - column);
            sum = vf_fma(x, vf_splat(weights[t]), sum);
        }
        vf_store_some(out + column, sum, columns - column);
    }
}

#endif
