/* grouped.h: convolution whose groups are so small that a vector of channels holds several.
 *
 * The job is a product's, with one vector of columns. Each run of a row is a whole vector too, and
 * `depth` is the size of a group: a power of two below LANES. Row k of a run's weights multiplies
 * the input's lane i ^ k into lane i, so no group ever meets another's numbers. */
#ifndef RN_CPU_KERNELS_GROUPED_H
#define RN_CPU_KERNELS_GROUPED_H

#include "cpu/kernels/sink.h"

INLINE void add_group_run(tile t, const vf *x, const float *weights, size_t group)
{
    UNROLLED
    for (int k = 0; k < LANES / 2; k++) {
        if (k > 0 && (k & (k - 1)) == 0 && group == (size_t)k)
            return;
        const vf w = vf_load(weights + k * LANES);
        UNROLLED
        for (int r = 0; r < t.rows; r++) {
            vf partner;
            UNROLLED
            for (int i = 0; i < LANES; i++)
                partner[i] = x[r][i ^ k];
            t.sums[r] = (vi)vf_dot(partner, w, (vf)t.sums[r]);
        }
    }
}

static void grouped_gemm(const rn_gemm_job *job)
{
    for (size_t row = 0; row < job->row_count; row += TILE_ROWS) {
        const char *a[TILE_ROWS];
        UNROLLED
        for (int r = 0; r < TILE_ROWS; r++)
            a[r] = job->rows[least(row + r, job->row_count - 1)];
        vi sums[TILE_ROWS];
        const tile t = {sums, TILE_ROWS, 1, row};
        clear_tile(t);
        const float *weights = job->panels;
        for (size_t run = 0; run < job->run_count; run++, weights += job->depth * LANES) {
            vf x[TILE_ROWS];
            UNROLLED
            for (int r = 0; r < TILE_ROWS; r++)
                x[r] = (vf)vi_load(a[r] + job->runs[run]);
            add_group_run(t, x, weights, job->depth);
        }
        sink_tile(&job->sink, t, job->row_count - row, LANES);
    }
}

#endif
