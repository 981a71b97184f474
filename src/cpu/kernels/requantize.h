/* requantize.h: from the int32 sums of a quantised layer to its bytes. */
#ifndef RN_CPU_KERNELS_REQUANTIZE_H
#define RN_CPU_KERNELS_REQUANTIZE_H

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

INLINE void requantize_columns(const rn_requantize_job *shared, size_t column, size_t width,
                               bool fixed_point)
{
    const rn_requantize_job job = *shared;
    vi multiplier = load_column_words(job.multipliers, column, width);
    vi shift = fixed_point ? load_column_words(job.shifts, column, width) : vi_splat(0);
    vi zero = vi_splat(job.zero), low = vi_splat(job.low), high = vi_splat(job.high);
    for (size_t row = 0; row < job.rows; row++) {
        vi x = vi_load_some(job.sums + row * job.columns + column, width);
        if (fixed_point) {
            x = vi_min(vi_max(vi_add(vi_rescale(x, multiplier, shift), zero), low), high);
        } else {
            vf real = vf_round(vi_to_float(x) * (vf)multiplier) + vi_to_float(zero);
            x = vf_to_int(vf_clamp(real, vi_to_float(low), vi_to_float(high)));
        }
        char bytes[LANES];
        vi_store_narrow(bytes, x, RN_U8);
        copy_few((char *)job.out + row * job.pitch + column, bytes, width, 1);
    }
}

static void requantize(const rn_requantize_job *job)
{
    for (size_t column = 0; column < job->columns; column += LANES) {
        if (job->columns - column < LANES)
            requantize_columns(job, column, job->columns - column, job->shifts.values != NULL);
        else if (job->shifts.values)
            requantize_columns(job, column, LANES, true);
        else
            requantize_columns(job, column, LANES, false);
    }
}

#endif
