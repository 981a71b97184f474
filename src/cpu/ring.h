/* ring.h: reads a value right from the ring of which it is a window. */
#ifndef RN_CPU_RING_H
#define RN_CPU_RING_H

#include "cpu/move.h"
#include "ops/ring_view.h"

/* Rows of a value, each of which is the same runs of elements that lie side by side. */
typedef struct {
    rn_ring_view view;
    int store, cursors;
    int64_t size; /* of an element */
    const rn_ring_place *rows;
    const rn_ring_place *runs; /* from a row's place */
    int64_t row_count, run_count, run_length;
} rn_cpu_ring;

/* The rows start at the indices that `batches` and `rows` add up to, and `runs` of `length`
 * elements start so much later. These are cut where they would cross frames. NULL if the value is
 * no window of a ring, or its rows differ in how they lie. Declares nothing. */
rn_cpu_ring *rn_cpu_find_ring(rn_cpu_draft *d, const rn_value *value, const rn_walk *batches,
                              const rn_walk *rows, const rn_walk *runs, int64_t length);

/* The same, where a row is each `length` of the value's elements. */
rn_cpu_ring *rn_cpu_find_ring_lines(rn_cpu_draft *d, const rn_value *value, int64_t length);

/* Declares the operands. */
void rn_cpu_read_ring(rn_cpu_draft *d, rn_cpu_ring *ring);

/* Where a row is during this step. */
typedef struct {
    const char *line; /* as it would be in slot 0 */
    int64_t slot;
} rn_cpu_ring_row;

rn_cpu_ring_row rn_cpu_locate_row(const rn_cpu_ring *ring, const rn_cpu_range *range, int64_t row);

/* The bytes from a row's `line` to one of its runs. */
static inline ptrdiff_t rn_cpu_run_offset(const rn_cpu_ring *ring, int64_t slot, int64_t run)
{
    slot = rn_ring_wrap(slot + ring->runs[run].slot, ring->view.slots);
    return (slot * ring->view.inner + ring->runs[run].offset) * ring->size;
}

/* As rn_cpu_move from all of a value, which must be the view's type or bytes. False, having done
 * nothing, unless the value is a window with runs that are worth a call each. */
bool rn_cpu_move_from_ring(rn_cpu_draft *d, const rn_value *value, const rn_cpu_view *to,
                           int32_t zero);

#endif
