/* normalize.h: softmax and norms, along rows or down columns. */
#ifndef RN_CPU_KERNELS_NORMALIZE_H
#define RN_CPU_KERNELS_NORMALIZE_H

#include "cpu/kernels/fold.h"
#include "cpu/kernels/math.h"

/* A sequence of vectors: pieces of one row, or one piece of many rows. */
typedef struct {
    float *out;
    const float *in;
    size_t vectors, step;
    size_t width, last_width;
} strand;

INLINE strand row_strand(const rn_lines_job *job, size_t row)
{
    size_t vectors = (job->length + LANES - 1) / LANES, first = row * job->length;
    size_t last_width = job->length - (vectors - 1) * LANES;
    return (strand){job->out + first, job->in + first, vectors, LANES, LANES, last_width};
}

INLINE strand column_strand(const rn_lines_job *job, size_t column, size_t end)
{
    size_t width = least(end - column, LANES);
    return (strand){job->out + column, job->in + column, job->length, job->pitch, width, width};
}

typedef enum { DIFFERENCE, SQUARE, EXPONENTIAL, PEAK, BELOW_PEAK } summand;

/* Exponentials are also stored. PEAK and BELOW_PEAK are the exponentials at the centre and
 * elsewhere. Lanes beyond the width give zero. */
INLINE vf summand_at(strand l, size_t i, size_t width, vf center, summand kind)
{
    vf x = vf_load_some(l.in + i * l.step, width) - center;
    if (kind == SQUARE)
        x *= x;
    if (kind == EXPONENTIAL)
        vf_store_some(l.out + i * l.step, x = vf_exp_falling(x), width);
    if (kind == PEAK)
        x = vf_select(x == 0, vf_splat(1), vf_splat(0));
    if (kind == BELOW_PEAK)
        x = vf_select(x == 0, vf_splat(0), vf_exp_falling(x));
    return width < LANES ? (vf)((vi)x & vi_first(width)) : x;
}

/* Sums a function of each element's distance from `center`, lane by lane. */
INLINE vf sum_strand(strand l, vf center, summand kind)
{
    vf total = summand_at(l, l.vectors - 1, l.last_width, center, kind);
    for (size_t i = 0; i + 1 < l.vectors;) {
        vf part = vf_splat(0);
        for (size_t end = least(i + FOLD_CHUNK, l.vectors - 1); i < end; i++)
            part += summand_at(l, i, l.width, center, kind);
        total += part;
    }
    return total;
}

/* out = (from - center) * scale + offset */
INLINE void adjust_strand(strand l, const float *from, vf center, vf scale, vf offset)
{
    for (size_t i = 0; i < l.vectors; i++) {
        size_t width = i + 1 < l.vectors ? l.width : l.last_width;
        vf x = vf_load_some(from + i * l.step, width) - center;
        vf_store_some(l.out + i * l.step, vf_fma(x, scale, offset), width);
    }
}

INLINE vf sum_lanes(vf x)
{
    return (vf)combine_lanes((vi)x, RN_FOLD_SUM, false);
}

INLINE vf sum_line(strand l, vf center, summand kind, bool is_row)
{
    vf sums = sum_strand(l, center, kind);
    return is_row ? sum_lanes(sums) : sums;
}

INLINE void finish_softmax(strand l, vf largest, bool is_row, bool log)
{
    if (!log) {
        vf total = sum_line(l, largest, EXPONENTIAL, is_row);
        adjust_strand(l, l.out, vf_splat(0), 1 / total, vf_splat(0));
        return;
    }
    /* log(1 + rest), corrected for what the sum rounds away: that is all of a small rest. */
    vf rest = sum_line(l, largest, PEAK, is_row) - 1 + sum_line(l, largest, BELOW_PEAK, is_row);
    vf total = 1 + rest;
    adjust_strand(l, l.in, largest, vf_splat(1), (total - 1 - rest) / total - vf_log(total));
}

static void softmax_rows(const rn_lines_job *job)
{
    for (size_t row = 0; row < job->count; row++) {
        strand l = row_strand(job, row);
        vf largest = (vf)fold_row(l.in, job->length, RN_FOLD_MAX, false);
        finish_softmax(l, largest, true, job->log);
    }
}

static void softmax_columns(const rn_lines_job *job)
{
    for (size_t column = 0; column < job->count; column += LANES) {
        strand l = column_strand(job, column, job->count);
        vf largest = vf_splat(-INFINITY);
        for (size_t i = 0; i < l.vectors; i++)
            largest = vf_max(largest, vf_load_some(l.in + i * l.step, l.width));
        finish_softmax(l, largest, false, job->log);
    }
}

/* A mean is found as a distance from the first element, so that a large offset costs no precision.
 */
INLINE vf pivot_of(vf first)
{
    return (vf)((vi)first & (vf_abs(first) < INFINITY));
}

static void norm_rows(const rn_lines_job *job)
{
    const float length = (float)job->length;
    for (size_t row = 0; row < job->count; row++) {
        strand l = row_strand(job, row);
        vf mean = vf_splat(0);
        if (job->centered) {
            vf pivot = pivot_of(vf_splat(l.in[0]));
            mean = pivot + sum_lanes(sum_strand(l, pivot, DIFFERENCE)) / length;
        }
        vf variance = sum_lanes(sum_strand(l, mean, SQUARE)) / length;
        adjust_strand(l, l.in, mean, 1 / vf_sqrt(variance + job->epsilon), vf_splat(0));
    }
}

/* Replaces each column's number with the mean of its group's. */
static void share_in_groups(float *numbers, size_t count, size_t group)
{
    for (size_t first = 0; first < count && group > 1; first += group) {
        double sum = 0;
        for (size_t i = first; i < first + group; i++)
            sum += numbers[i];
        for (size_t i = first; i < first + group; i++)
            numbers[i] = (float)(sum / (double)group);
    }
}

/* A few rows of a strand. Columns take turns at these, so that memory is read nearly in order. */
enum { BAND_ROWS = 64 };
INLINE strand band_of(strand l, size_t row)
{
    l.in += row * l.step, l.out += row * l.step;
    l.vectors = least(l.vectors - row, BAND_ROWS);
    return l;
}

/* Adds to `means` each column's mean of the function. */
INLINE void average_columns(float *means, const rn_lines_job *job, size_t first, size_t end,
                            const float *centers, summand kind)
{
    float sums[RN_MAX_NORM_GROUP] = {0};
    for (size_t row = 0; row < job->length; row += BAND_ROWS) {
        for (size_t i = 0; first + i < end; i += LANES) {
            strand l = band_of(column_strand(job, first + i, end), row);
            vf_store(sums + i, vf_load(sums + i) + sum_strand(l, vf_load(centers + i), kind));
        }
    }
    for (size_t i = 0; first + i < end; i += LANES)
        vf_store(means + i, vf_load(means + i) + vf_load(sums + i) / (float)job->length);
    share_in_groups(means, end - first, job->group);
}

static void norm_groups(const rn_lines_job *job, size_t first, size_t end)
{
    float means[RN_MAX_NORM_GROUP] = {0}, variances[RN_MAX_NORM_GROUP] = {0};
    if (job->centered) {
        for (size_t i = 0; first + i < end; i += LANES)
            vf_store(means + i, pivot_of(vf_load_some(job->in + first + i, end - first - i)));
        average_columns(means, job, first, end, means, DIFFERENCE);
    }
    average_columns(variances, job, first, end, means, SQUARE);
    for (size_t row = 0; row < job->length; row += BAND_ROWS) {
        for (size_t i = 0; first + i < end; i += LANES) {
            strand l = band_of(column_strand(job, first + i, end), row);
            vf scale = 1 / vf_sqrt(vf_load(variances + i) + job->epsilon);
            adjust_strand(l, l.in, vf_load(means + i), scale, vf_splat(0));
        }
    }
}

static void norm_columns(const rn_lines_job *job)
{
    size_t step = RN_MAX_NORM_GROUP / job->group * job->group;
    for (size_t first = 0; first < job->count; first += step)
        norm_groups(job, first, least(first + step, job->count));
}

#endif
