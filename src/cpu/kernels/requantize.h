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

/* Whether the factors are below a half and not negative, as nearly all are. Both roundings are then
 * one number added to the product, and even a zero point fits in that. */
INLINE bool only_shrink(vi multiplier, vi shift)
{
    enum { MAX_SHIFT = 21 };
    vi fits = (multiplier >= 0) & (shift < 0) & (shift >= -MAX_SHIFT);
    return combine_lanes(fits, RN_FOLD_MAX, true)[0];
}

/* vi_rescale(x) + zero for such factors, and a byte's zero. Unless `signs_matter`, a tie below zero
 * may round the wrong way. */
INLINE vi vi_shrink(vi x, vi multiplier, vi shift, vi zero, bool signs_matter)
{
    vi offset = (vi)((vu)(2 * zero + 1) << (vu)-shift) + 1;
    if (signs_matter)
        offset += 2 * (x >> 31);
    return vi_mul_high(x, multiplier, offset) >> ~shift;
}

INLINE vi load_column_words(rn_column_words words, size_t column, size_t width)
{
    return words.per_column ? vi_load_some((const int32_t *)words.values + column, width)
                            : vi_load_splat(words.values);
}

typedef enum { BY_FLOAT, BY_FINITE_FLOAT, BY_RESCALE, BY_SHRINKING, BY_RECTIFYING } scaling;

INLINE bool can_shrink(const rn_requantize_job *job, size_t column, vi shift)
{
    return job->zero >= INT8_MIN && job->zero <= UINT8_MAX &&
           only_shrink(load_column_words(job->multipliers, column, LANES), shift);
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
        if (how == BY_SHRINKING || how == BY_RECTIFYING) {
            x = vi_shrink(x, multiplier, shift, zero, how == BY_SHRINKING);
            x = vi_min(vi_max(x, low), high);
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
        else if (!can_shrink(job, column, shift))
            requantize_columns(job, column, LANES, shift, BY_RESCALE);
        else if (FAVOUR_SPEED && job->low >= job->zero) /* all that is negative gets clamped */
            requantize_columns(job, column, LANES, shift, BY_RECTIFYING);
        else
            requantize_columns(job, column, LANES, shift, BY_SHRINKING);
    }
}

#endif
