/* requantize.h: from the int32 sums of a quantised layer to its bytes. */
#ifndef RN_CPU_KERNELS_REQUANTIZE_H
#define RN_CPU_KERNELS_REQUANTIZE_H

#include "cpu/kernels/fold.h"
#include "cpu/kernels/move.h"

/* RN_EXPR_RESCALE. In a loop, what depends only on the shift is hoisted. */
INLINE vi vi_rescale(vi x, vi multiplier, vi shift)
{
    shift = vi_min(vi_max(shift, vi_splat(-31)), vi_splat(30));
    vi left = vi_max(shift, vi_splat(0));
    return vi_shift_round(vi_mul_q31((vi)((vu)x << (vu)left), multiplier), left - shift);
}

INLINE vi load_column_words(rn_column_words words, size_t column, size_t width)
{
    return words.per_column ? vi_load_some((const int32_t *)words.values + column, width)
                            : vi_load_splat(words.values);
}

typedef enum { BY_FLOAT, BY_FINITE_FLOAT, BY_RESCALE, BY_RECTIFIED_RESCALE } scaling;

/* Where all that is negative gets clamped, rounding need not mind the sign. Both roundings and the
 * zero are then one constant added to the product, provided that it fits. */
INLINE bool is_rectified(const rn_requantize_job *job, vi shift)
{
    enum { MAX_SHIFT = 21 };
    vi fits = (shift < 0) & (shift >= -MAX_SHIFT);
    return job->low >= job->zero && job->zero >= INT8_MIN && job->zero <= UINT8_MAX &&
           job->high <= UINT8_MAX && combine_lanes(fits, RN_FOLD_MAX, true)[0];
}

INLINE bool are_finite(rn_column_words floats, size_t column)
{
    vi finite = vf_abs((vf)load_column_words(floats, column, LANES)) < INFINITY;
    return combine_lanes(finite, RN_FOLD_MAX, true)[0];
}

INLINE void requantize_columns(const rn_requantize_job *shared, size_t column, size_t width,
                               vi shift, scaling how)
{
    const rn_requantize_job job = *shared;
    const vi multiplier = load_column_words(job.multipliers, column, width);
    const vi zero = vi_splat(job.zero), low = vi_splat(job.low), high = vi_splat(job.high);
    const int32_t *sums = job.sums + column;
    char *out = (char *)job.out + column;
    for (size_t row = 0; row < job.rows; row++) {
        vi x = vi_load_some(sums + row * job.columns, width);
        if (how == BY_RECTIFIED_RESCALE) {
            vi offset = (vi)((vu)(2 * zero + 1) << (vu)-shift) + 1;
            x = vi_min(vi_max(vi_mul_high(x, multiplier, offset) >> ~shift, low), high);
        } else if (how == BY_RESCALE) {
            x = vi_min(vi_max(vi_add(vi_rescale(x, multiplier, shift), zero), low), high);
        } else if (how == BY_FINITE_FLOAT) {
            /* The bounds are whole, so they may come first. Adding the rounder leaves a whole
             * number in the low bits, which are all that is stored. */
            vf real = vf_clamp(vi_to_float(x) * (vf)multiplier, vi_to_float(low - zero),
                               vi_to_float(high - zero));
            x = vi_add((vi)(real + 0x1.8p23f), zero);
        } else {
            vf real = vf_round(vi_to_float(x) * (vf)multiplier) + vi_to_float(zero);
            x = vf_to_int(vf_clamp(real, vi_to_float(low), vi_to_float(high)));
        }
        char bytes[LANES];
        vi_store_narrow(width == LANES ? out + row * job.pitch : bytes, x, RN_U8);
        if (width < LANES)
            copy_few(out + row * job.pitch, bytes, width, 1);
    }
}

static void requantize(const rn_requantize_job *job)
{
    for (size_t column = 0; column < job->columns; column += LANES) {
        if (column > 0) /* the last vector may overlap the one before it */
            column = least(column, job->columns - LANES);
        size_t width = job->columns - column;
        vi shift = job->shifts.values ? load_column_words(job->shifts, column, width) : vi_splat(0);
        if (width < LANES || (!job->shifts.values && !are_finite(job->multipliers, column)))
            requantize_columns(job, column, least(width, LANES), shift,
                               job->shifts.values ? BY_RESCALE : BY_FLOAT);
        else if (!job->shifts.values)
            requantize_columns(job, column, LANES, shift, BY_FINITE_FLOAT);
        else if (is_rectified(job, shift))
            requantize_columns(job, column, LANES, shift, BY_RECTIFIED_RESCALE);
        else
            requantize_columns(job, column, LANES, shift, BY_RESCALE);
    }
}

#endif
