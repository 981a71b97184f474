/* extremes.h: the positions of the largest or the smallest words along lines. */
#ifndef RN_CPU_KERNELS_EXTREMES_H
#define RN_CPU_KERNELS_EXTREMES_H

#include "cpu/kernels/fold.h"

/* What a job asks for, as masks, so that one loop serves all kinds. */
typedef struct {
    vi floats, smallest, last_wins;
} contest;

/* The best of each lane so far. */
typedef struct {
    vi rank, position;
} leader;

INLINE contest contest_of(const rn_extremes_job *job)
{
    return (contest){vi_splat(-!job->integer), vi_splat(-!job->largest), vi_splat(-job->last_wins)};
}

/* An integer that is larger for a better word. Both zeros are equal, and NaN is the best. */
INLINE vi rank_of(contest c, vi words)
{
    vi magnitude = words & INT32_MAX;
    vi rank = vi_select(c.floats & words >> 31, -magnitude, words) ^ c.smallest;
    return vi_select(c.floats & (magnitude > (vi)vf_splat(INFINITY)), vi_splat(INT32_MAX), rank);
}

INLINE void challenge(contest c, leader *best, vi words, vi position, vi present)
{
    vi rank = rank_of(c, words);
    vi wins = ((rank > best->rank) | ((rank == best->rank) & c.last_wins)) & present;
    best->position = vi_select(wins, position, best->position);
    best->rank = vi_max(best->rank, vi_select(present, rank, vi_splat(INT32_MIN)));
}

static void column_extremes(const rn_extremes_job *shared)
{
    const rn_extremes_job job = *shared;
    const contest c = contest_of(&job);
    for (size_t column = 0; column < job.count; column += LANES) {
        const int32_t *in = (const int32_t *)job.in + column;
        leader best = {vi_splat(INT32_MIN)};
        for (size_t i = 0; i < job.length; i++)
            challenge(c, &best, vi_load_some(in + i * job.pitch, job.count - column),
                      vi_splat((int32_t)i), vi_splat(-1));
        vi_store_some(job.out + column, best.position, job.count - column);
    }
}

static void row_extremes(const rn_extremes_job *shared)
{
    const rn_extremes_job job = *shared;
    const contest c = contest_of(&job);
    for (size_t row = 0; row < job.count; row++) {
        const int32_t *in = (const int32_t *)job.in + row * job.length;
        leader best = {vi_splat(INT32_MIN)};
        vi position = vi_lane_numbers();
        size_t i = 0;
        for (; i + LANES <= job.length; i += LANES, position = vi_add(position, vi_splat(LANES)))
            challenge(c, &best, vi_load(in + i), position, vi_splat(-1));
        if (i < job.length)
            challenge(c, &best, vi_load_part(in + i, job.length - i), position,
                      vi_first(job.length - i));

        /* Inverting the positions makes the first one the largest. */
        vi tied = best.rank == combine_lanes(best.rank, RN_FOLD_MAX, true);
        vi order = vi_select(tied, best.position ^ ~c.last_wins, vi_splat(INT32_MIN));
        job.out[row] = (combine_lanes(order, RN_FOLD_MAX, true) ^ ~c.last_wins)[0];
    }
}

#endif
