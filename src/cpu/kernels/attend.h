/* attend.h: attention over one block of keys, with a softmax that is kept up as blocks come. Keys
 * and values are read where they lie. */
#ifndef RN_CPU_KERNELS_ATTEND_H
#define RN_CPU_KERNELS_ATTEND_H

#include "cpu/kernels/fold.h"
#include "cpu/kernels/math.h"

enum {
    QUERY_VECTORS = 2,
    QUERY_LANES = QUERY_VECTORS * LANES,
    ATTEND_ROWS = LANES == 16 ? 8 : 4, /* sums of a tile, for each vector of queries */
    VALUE_VECTORS = 4,
    LINE_BYTES = 64,
};

/* What to subtract from scores before their exponential: never minus infinity from itself. */
INLINE vf finite_peak(vf peak)
{
    return (vf)((vi)peak & (peak > -INFINITY));
}

INLINE vf greater(vf x, vf peak) /* a NaN shows in the total instead */
{
    return vf_select(x > peak, x, peak);
}

/* ---- A query in each lane ---- */

/* A matrix of single numbers, times a panel whose rows have QUERY_LANES floats. */
typedef struct {
    const float *numbers;
    size_t rows, depth;
    ptrdiff_t row_step, depth_step;
    const float *panel;
    float *out;        /* a panel too */
    const float *keep; /* by lane, the share of `out` that the product is added to; NULL for none */
} panel_product;

INLINE void multiply_vectors(const panel_product p, int vectors)
{
    for (size_t row = 0; row < p.rows; row += ATTEND_ROWS) {
        const float *a[ATTEND_ROWS];
        vf sums[ATTEND_ROWS][QUERY_VECTORS];
        UNROLLED
        for (size_t r = 0; r < ATTEND_ROWS; r++) {
            a[r] = opaque(p.numbers + (ptrdiff_t)least(row + r, p.rows - 1) * p.row_step);
            UNROLLED
            for (int v = 0; v < vectors; v++) {
                const float *old = p.out + (row + r) * QUERY_LANES + v * LANES;
                sums[r][v] = p.keep ? vf_load(old) * vf_load(p.keep + v * LANES) : vf_splat(0);
            }
        }
        const float *b = p.panel, *end = b + p.depth * QUERY_LANES;
        ptrdiff_t at = 0;
        do {
            UNROLLED
            for (int i = 0; i < ATTEND_ROWS * vectors; i++) {
                int r = i / vectors, v = i % vectors;
                sums[r][v] = vf_dot(vf_splat(a[r][at]), vf_load(b + v * LANES), sums[r][v]);
            }
            at += p.depth_step;
        } while ((b += QUERY_LANES) < end);
        UNROLLED
        for (int i = 0; i < ATTEND_ROWS * vectors; i++) {
            int r = i / vectors, v = i % vectors;
            vf_store(p.out + (row + r) * QUERY_LANES + v * LANES, sums[r][v]);
        }
    }
}

static __attribute__((noinline)) void multiply_panel(const panel_product *p, size_t queries)
{
    if (queries > LANES)
        multiply_vectors(*p, QUERY_VECTORS);
    else
        multiply_vectors(*p, 1);
}

static void rows_to_panel(const rn_panel_job *job)
{
    for (size_t lane = 0; lane < job->count; lane += LANES) {
        vf scales = vf_load(job->scales + lane);
        for (size_t column = 0; column < job->columns; column += LANES) {
            vi square[LANES];
            UNROLLED
            for (size_t r = 0; r < LANES; r++)
                square[r] = vi_load_some(job->rows[least(lane + r, job->count - 1)] + column,
                                         job->columns - column);
            vi_transpose(square);
            UNROLLED
            for (size_t i = 0; i < LANES; i++)
                vf_store(job->panel + (column + i) * QUERY_LANES + lane, (vf)square[i] * scales);
        }
    }
}

static void panel_to_rows(const rn_panel_job *job)
{
    for (size_t lane = 0; lane < job->count; lane += LANES) {
        vf scales = vf_load(job->scales + lane);
        for (size_t column = 0; column < job->columns; column += LANES) {
            vi square[LANES];
            UNROLLED
            for (size_t i = 0; i < LANES; i++)
                square[i] = (vi)(vf_load(job->panel + (column + i) * QUERY_LANES + lane) * scales) &
                            (scales != 0);
            vi_transpose(square);
            for (size_t r = 0; r < least(LANES, job->count - lane); r++)
                vi_store_some(job->rows[lane + r] + column, square[r], job->columns - column);
        }
    }
}

static __attribute__((noinline)) void cap_scores(float *scores, size_t count, float softcap)
{
    for (size_t i = 0; i < count && softcap > 0; i += LANES)
        vf_store(scores + i, vf_tanh(vf_load(scores + i) / softcap) * softcap);
}

/* Turns the scores of one vector of queries into weights. Returns what earlier sums shrink by. */
INLINE vf weigh_lanes(const rn_attend_job *job, size_t lane)
{
    const size_t count = job->count;
    const float *bias = job->bias;
    const bool bias_by_key = job->bias_by_key;
    const vi from = vi_load(job->from + lane), until = vi_load(job->until + lane);
    float *scores = job->scores + lane;
    vf old_peak = vf_load(job->peaks + lane), peak = old_peak, total = vf_splat(0);
    vf other_peak = peak; /* the two take turns, which hides their latency */
    vi key = vi_splat(job->first);
    for (size_t k = 0; k < count; k++, key += 1) {
        vf x = vf_load(scores + k * QUERY_LANES);
        if (bias)
            x += bias_by_key ? vf_splat(bias[k]) : vf_load(bias + k * QUERY_LANES + lane);
        x = vf_select((key >= from) & (key < until), x, vf_splat(-INFINITY));
        vf_store(scores + k * QUERY_LANES, x);
        x = greater(x, other_peak);
        other_peak = peak, peak = x;
    }
    peak = greater(other_peak, peak);
    vf_store(job->peaks + lane, peak);
    peak = finite_peak(peak);
    for (size_t k = 0; k < count; k++) {
        vf weight = vf_exp_falling(vf_load(scores + k * QUERY_LANES) - peak);
        vf_store(scores + k * QUERY_LANES, weight);
        total += weight;
    }
    vf keep = vf_exp_falling(old_peak - peak);
    vf_store(job->totals + lane, vf_fma(vf_load(job->totals + lane), keep, total));
    return keep;
}

static void attend_lanes(const rn_attend_job *job)
{
    float keep[QUERY_LANES];
    multiply_panel(&(panel_product){job->keys, job->count, job->width, job->key_pitch, 1,
                                    job->queries, job->scores},
                   job->query_count);
    cap_scores(job->scores, job->count * QUERY_LANES, job->softcap);
    for (size_t lane = 0; lane < job->query_count; lane += LANES)
        vf_store(keep + lane, weigh_lanes(job, lane));
    multiply_panel(&(panel_product){job->values, job->value_width, job->count, 1, job->value_pitch,
                                    job->scores, job->sums, keep},
                   job->query_count);
}

/* ---- One query ---- */

/* Fetches the share of an upcoming run that goes with the block's keys from `first` to `end`. */
INLINE void fetch_share(const rn_attend_job *job, int run, size_t first, size_t end)
{
    size_t bytes = job->upcoming_bytes[run], each = bytes / job->count + 1;
    for (size_t at = first * each; at < least(end * each, bytes); at += LINE_BYTES)
        __builtin_prefetch(job->upcoming[run] + at, 0, 2);
}

/* The query's products with LANES keys from `first` on, of which the last may stand in for more. */
INLINE vf score_keys(const rn_attend_job *job, size_t first)
{
    const size_t whole = job->width / LANES * LANES;
    vi sums[LANES];
    UNROLLED
    for (size_t r = 0; r < LANES; r += 4) {
        const float *keys[4];
        vf parts[4] = {{0}};
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            keys[j] = job->keys + (ptrdiff_t)least(first + r + j, job->count - 1) * job->key_pitch;
        for (size_t i = 0; i < whole; i += LANES) {
            UNROLLED
            for (size_t j = 0; j < 4; j++)
                parts[j] = vf_dot(vf_load(job->queries + i), vf_load(keys[j] + i), parts[j]);
        }
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            sums[r + j] = (vi)parts[j];
    }
    vi_transpose(sums);
    vf scores = (vf)sums[0];
    UNROLLED
    for (int r = 1; r < LANES; r++)
        scores += (vf)sums[r];
    return scores;
}

/* Adds the block's values, by their weights, to `vectors` vectors of sums from `column` on. */
INLINE void add_values(const rn_attend_job *job, vf keep, size_t column, int vectors, size_t width)
{
    vf sums[VALUE_VECTORS] = {{0}};
    const float *values = job->values + column;
    for (size_t k = 0; k < job->count; k++) {
        if (column == 0 && k % LANES == 0)
            fetch_share(job, 1, k, k + LANES);
        vf weight = vf_splat(job->scores[k]);
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[v] = vf_dot(
                weight, vf_load_some(values + (ptrdiff_t)k * job->value_pitch + v * LANES, width),
                sums[v]);
    }
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        float *to = job->sums + column + v * LANES;
        vf_store_some(to, vf_fma(vf_load_some(to, width), keep, sums[v]), width);
    }
}

static void attend_one(const rn_attend_job *job)
{
    const size_t count = job->count;
    float *scores = job->scores;
    for (size_t k = 0; k < count; k += LANES) {
        fetch_share(job, 0, k, k + LANES);
        vf_store(scores + k, score_keys(job, k));
    }
    for (size_t i = job->width / LANES * LANES; i < job->width; i++)
        for (size_t k = 0; k < count; k++)
            scores[k] += job->queries[i] * job->keys[(ptrdiff_t)k * job->key_pitch + (ptrdiff_t)i];
    cap_scores(scores, count, job->softcap);

    vf old_peak = vf_splat(*job->peaks), peak = old_peak, total = vf_splat(0);
    for (size_t k = 0; k < count; k += LANES) {
        vf x = vf_load(scores + k) +
               (job->bias ? vf_load_some(job->bias + k, count - k) : vf_splat(0));
        x = vf_select(vi_first(least(count - k, LANES)), x, vf_splat(-INFINITY));
        vf_store(scores + k, x);
        peak = greater(x, peak);
    }
    peak = (vf)combine_lanes((vi)peak, RN_FOLD_MAX, false);
    *job->peaks = peak[0];
    peak = finite_peak(peak);
    for (size_t k = 0; k < count; k += LANES) {
        vf weight = vf_exp_falling(vf_load(scores + k) - peak);
        vf_store(scores + k, weight);
        total += weight;
    }
    vf keep = vf_exp_falling(old_peak - peak);
    *job->totals = *job->totals * keep[0] + ((vf)combine_lanes((vi)total, RN_FOLD_SUM, false))[0];

    size_t column = 0;
    for (; column + VALUE_VECTORS * LANES <= job->value_width; column += VALUE_VECTORS * LANES)
        add_values(job, keep, column, VALUE_VECTORS, LANES);
    for (; column < job->value_width; column += LANES)
        add_values(job, keep, column, 1, job->value_width - column);
}

#endif
