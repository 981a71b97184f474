/* ring.c: works out the places of a window's rows when planning, and turns them into addresses. */
#include "cpu/ring.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"

static int64_t run_within(const rn_walk *walk, int64_t run)
{
    for (int k = 0; k < walk->shape.rank; k++)
        run = rn_gcd(run, walk->shape.dims[k] > 1 ? llabs(walk->strides[k]) : 0);
    return run;
}

static rn_ring_place distance(const rn_ring_view *view, rn_ring_place from, int64_t index)
{
    rn_ring_place to = rn_ring_locate(view, index);
    return (rn_ring_place){to.row - from.row,
                           (int32_t)rn_floor_mod(to.slot - from.slot, view->slots),
                           to.offset - from.offset};
}

rn_cpu_ring *rn_cpu_find_ring(rn_cpu_draft *d, const rn_value *value, const rn_walk *batches,
                              const rn_walk *rows, const rn_walk *runs, int64_t length)
{
    rn_ring_view view;
    if (!rn_find_ring_view(value, &view) || view.store->type != value->type)
        return NULL;
    int64_t run = run_within(batches, run_within(rows, run_within(runs, rn_gcd(view.run, length))));
    int64_t pieces = length / run, each = rn_shape_count(&rows->shape);
    int64_t row_count = rn_shape_count(&batches->shape) * each;
    int64_t run_count = rn_shape_count(&runs->shape) * pieces;
    rn_cpu_ring *ring = rn_draft_alloc(d->draft, sizeof *ring);
    rn_ring_place *places =
        rn_draft_alloc(d->draft, (size_t)(row_count + run_count) * sizeof *places);
    if (!ring || !places)
        return NULL;

    rn_ring_place *steps = places + row_count;
    for (int64_t r = 0; r < row_count; r++) {
        int64_t start = rn_cpu_offset(batches, r / each) + rn_cpu_offset(rows, r % each);
        places[r] = rn_ring_locate(&view, start);
        for (int64_t i = 0; i < run_count && places[r].row == 0; i++) { /* all lanes are alike */
            rn_ring_place step = distance(
                &view, places[r], start + rn_cpu_offset(runs, i / pieces) + i % pieces * run);
            if (step.row != 0 || (r > 0 && memcmp(&step, &steps[i], sizeof step) != 0))
                return NULL;
            steps[i] = step;
        }
    }
    *ring = (rn_cpu_ring){view,
                          .size = (int64_t)rn_type_size(value->type),
                          .rows = places,
                          .runs = steps,
                          .row_count = row_count,
                          .run_count = run_count,
                          .run_length = run};
    return places[0].row == 0 ? ring : NULL;
}

rn_cpu_ring *rn_cpu_find_ring_lines(rn_cpu_draft *d, const rn_value *value, int64_t length)
{
    const rn_walk one = rn_cpu_line(1, 0), lines = rn_cpu_line(rn_count(value) / length, length);
    return rn_cpu_find_ring(d, value, &one, &lines, &one, length);
}

void rn_cpu_read_ring(rn_cpu_draft *d, rn_cpu_ring *ring)
{
    ring->store = rn_draft_read(d->draft, ring->view.store);
    ring->cursors = rn_draft_read(d->draft, ring->view.cursors);
}

rn_cpu_ring_row rn_cpu_locate_row(const rn_cpu_ring *ring, const rn_cpu_range *range, int64_t row)
{
    const rn_ring_view *view = &ring->view;
    rn_ring_place place = ring->rows[row];
    rn_cursor cursor = ((const rn_cursor *)rn_step_pointer(range->step, ring->cursors))[place.row];
    int64_t lane = rn_max_i64(cursor.lane, 0) * view->outer * view->slots * view->inner;
    return (rn_cpu_ring_row){(const char *)rn_step_pointer(range->step, ring->store) +
                                 (lane + place.offset) * ring->size,
                             view->is_whole ? 0
                                            : rn_ring_wrap(cursor.head + place.slot, view->slots)};
}

/* ---- Moving ---- */

typedef struct {
    const rn_cpu_ring *ring;
    rn_cpu_view to;
    rn_walk rows;
    rn_mover *convert; /* or NULL */
    int32_t zero;
} move_state;

static void move_rows(const void *state, const rn_cpu_range *range)
{
    const move_state *m = state;
    const rn_cpu_ring *ring = m->ring;
    for (int64_t row = range->first; row < range->end; row++) {
        rn_cpu_ring_row at = rn_cpu_locate_row(ring, range, row);
        int64_t index = m->to.offset + rn_cpu_offset(&m->rows, row);
        for (int64_t run = 0; run < ring->run_count; run++, index += ring->run_length) {
            void *to = rn_element(m->to.type, rn_step_pointer(range->step, m->to.operand), index);
            const char *from = at.line + rn_cpu_run_offset(ring, at.slot, run);
            if (m->convert)
                m->convert(&(rn_move_job){to, 0, from, 0, 1, (size_t)ring->run_length, m->zero});
            else
                memcpy(to, from, (size_t)(ring->run_length * ring->size));
        }
    }
}

bool rn_cpu_move_from_ring(rn_cpu_draft *d, const rn_value *value, const rn_cpu_view *to,
                           int32_t zero)
{
    enum { SHORTEST_RUN = 4 };
    move_state m = {NULL, *to, rn_walk_strided(&value->shape, to->strides), .zero = zero};
    int last = m.rows.shape.rank - 1;
    rn_cpu_ring *ring = m.rows.strides[last] == 1
                            ? rn_cpu_find_ring_lines(d, value, m.rows.shape.dims[last])
                            : NULL;
    if (!ring || ring->run_length < SHORTEST_RUN)
        return false;
    m.ring = ring;
    m.rows.shape.dims[last] = 1;
    m.convert = value->type == to->type ? NULL : d->kernels->convert[value->type][to->type];
    rn_cpu_read_ring(d, ring);
    rn_cpu_phase(d, move_rows, &m, sizeof m, ring->row_count, 0.25 * (double)rn_count(value));
    return true;
}
