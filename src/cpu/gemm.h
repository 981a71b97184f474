/* gemm.h: the phase that matmul, conv and deconv share: a batch of products of rows and panels. */
#ifndef RN_CPU_GEMM_H
#define RN_CPU_GEMM_H

#include "cpu/epilogue.h"
#include "cpu/panels.h"
#include "cpu/ring.h"

typedef struct {
    /* The left side: as the panels want it, and each run can be read to the end of a word. */
    int operand;
    int64_t offset;
    rn_walk batches, rows;
    const ptrdiff_t *runs;   /* as in rn_gemm_job; NULL for a single run */
    const rn_cpu_ring *ring; /* if not NULL, it has the rows and the runs instead */

    /* For floats in whole panels, or NULL. Bit i of a row's mask says whether run i lies in the
     * operand; if not, it is zeros. The masks repeat after `mask_count` rows. */
    const uint64_t *masks;
    int64_t mask_count;

    rn_cpu_panels panels;
    rn_walk matrices; /* which matrix of the panels each batch uses */

    rn_cpu_epilogue epilogue;
    bool side_by_side; /* the batches' results are neighbouring columns, not rows */
} rn_cpu_gemm;

void rn_cpu_add_gemm(rn_cpu_draft *d, const rn_cpu_gemm *gemm);

/* Lets a product that has its panels and its walks read the left side from a ring, if `value` is a
 * window of one that needs no conversion. Each of `runs` has `length` elements. */
bool rn_cpu_read_rows_in_ring(rn_cpu_draft *d, rn_cpu_gemm *gemm, const rn_value *value,
                              const rn_walk *runs, int64_t length);

/* Moves a left side into a view of the panels' type. */
void rn_cpu_move_source(rn_cpu_draft *d, rn_value *value, const rn_cpu_view *to,
                        const rn_cpu_panels *panels);

/* Reads the left side of a product as the panels want it, with `axis` dense and last. */
rn_cpu_view rn_cpu_read_rows(rn_cpu_draft *d, rn_value *value, int axis,
                             const rn_cpu_panels *panels);

/* Dense scratch memory for a left side of the panels' type, with a spare word. */
rn_cpu_view rn_cpu_rows_scratch(rn_cpu_draft *d, rn_type type, const rn_shape *shape);

#endif
