/* gather.c: gather and resize, which build each row of their result from rows that a table names.
 */
#include "ops/gather.h"

#include <string.h>

#include "cpu/drivers.h"
#include "cpu/epilogue.h"
#include "cpu/move.h"
#include "ops/resize.h"

/* From [outer, extent, row] to [outer, picks, row]. */
typedef struct {
    int in, out, positions, weights;
    bool wide;     /* positions are int64 */
    int64_t share; /* this many of `outer` use the same positions */
    int64_t extent, picks, taps, row_bytes;
} pick_state;

static int64_t position_at(const void *positions, bool wide, int64_t i)
{
    return wide ? ((const int64_t *)positions)[i] : ((const int32_t *)positions)[i];
}

/* Inlined with a constant size, each memcpy is one instruction. */
static inline void copy_rows(const pick_state *s, char *out, const char *in, const void *positions,
                             int64_t first, int64_t count, int64_t bytes)
{
    for (int64_t i = 0; i < count; i++) {
        int64_t position = position_at(positions, s->wide, first + i);
        memcpy(out + i * bytes, in + (position < 0 ? position + s->extent : position) * bytes,
               (size_t)bytes);
    }
}

static void blend_rows(const pick_state *s, const rn_cpu_range *range, float *out, const float *in,
                       int64_t first, int64_t count)
{
    const int32_t *positions = (const int32_t *)rn_cpu_at(range, s->positions) + first * s->taps;
    const float *weights = (const float *)rn_cpu_at(range, s->weights) + first * s->taps;
    int64_t columns = s->row_bytes / RN_WORD;
    for (int64_t i = 0; i < count; i++, positions += s->taps, weights += s->taps) {
        if (columns > 1) {
            range->kernels->blend(out + i * columns, in, columns, positions, weights, s->taps);
            continue;
        }
        float sum = 0;
        for (int64_t t = 0; t < s->taps; t++)
            sum += in[positions[t]] * weights[t];
        out[i] = sum;
    }
}

static void pick_rows(const void *state, const rn_cpu_range *range)
{
    const pick_state s = *(const pick_state *)state;
    const void *positions = rn_cpu_at(range, s.positions);
    for (int64_t row = range->first, count; row < range->end; row += count) {
        int64_t outer = row / s.picks, first = outer / s.share * s.picks + row % s.picks;
        const char *in = (const char *)rn_cpu_at(range, s.in) + outer * s.extent * s.row_bytes;
        char *out = (char *)rn_cpu_at(range, s.out) + row * s.row_bytes;
        count = rn_min_i64(s.picks - row % s.picks, range->end - row);
        if (s.weights != RN_NO_OPERAND)
            blend_rows(&s, range, (float *)out, (const float *)in, first, count);
        else if (s.row_bytes == RN_WORD)
            copy_rows(&s, out, in, positions, first, count, RN_WORD);
else if (s.row_bytes == 1)
copy_rows(&s, out, in, positions, first, count, 1);
        else
            copy_rows(&s, out, in, positions, first, count, s.row_bytes);
    }
}

static void add_picks(rn_cpu_draft *d, const pick_state *s, int64_t outer)
{
    enum { CYCLES_PER_ROW = 4, BYTES_PER_CYCLE = 16 };
    int64_t rows = outer * s->picks;
    rn_cpu_phase(d, pick_rows, s, sizeof *s, rows,
                 (double)rows * (double)s->taps *
                     (CYCLES_PER_ROW + (double)s->row_bytes / BYTES_PER_CYCLE));
}

enum { GATHER_IN, GATHER_INDICES, GATHER_OUT }; /* the operands */

/* Leaves it to the reference kernel to describe an index that is out of range. */
static rn_status run_gather(const rn_step *step, rn_queue *queue)
{
    const rn_node *node = step->node;
    const void *in[] = {rn_step_pointer(step, GATHER_IN), rn_step_pointer(step, GATHER_INDICES)};
    int64_t extent = rn_dim(node->in[0], ((const rn_gather_attrs *)node->attrs)->axis);
    for (int64_t i = 0, count = rn_count(node->in[1]); i < count; i++) {
        int64_t position = position_at(in[GATHER_INDICES], node->in[1]->type == RN_I64, i);
        if (position < -extent || position >= extent)
            return node->op->reference(
                node, &(rn_call){in, (void *[]){rn_step_pointer(step, GATHER_OUT)}});
    }
    return rn_cpu_run(step, queue);
}

bool rn_cpu_gather(rn_cpu_draft *d)
{
    const rn_gather_attrs *attrs = d->node->attrs;
    rn_value *x = d->node->in[0], *indices = d->node->in[1];
    if (x->type != d->node->out[0]->type)
        return false;
    rn_cpu_begin(d, "pick rows");
    d->step->run = run_gather;
    rn_draft_read(d->draft, x);
    rn_draft_read(d->draft, indices);
    rn_draft_write(d->draft, d->node->out[0]);
    pick_state s = {.in = GATHER_IN,
                    .out = GATHER_OUT,
                    .positions = GATHER_INDICES,
                    .weights = RN_NO_OPERAND,
                    .wide = indices->type == RN_I64,
                    .share = rn_shape_product(&x->shape, attrs->batch_rank, attrs->axis),
                    .extent = rn_dim(x, attrs->axis),
                    .picks =
                        rn_shape_product(&indices->shape, attrs->batch_rank, indices->shape.rank),
                    .taps = 1,
                    .row_bytes = rn_shape_product(&x->shape, attrs->axis + 1, x->shape.rank) *
                                 (int64_t)rn_type_size(x->type)};
    add_picks(d, &s, rn_shape_product(&x->shape, 0, attrs->axis));
    return true;
}

/* Goes through the axes from the last, whose short rows are the slowest, while there are few. */
bool rn_cpu_resize(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    const rn_resize_attrs *attrs = node->attrs;
    rn_shape shape = node->in[0]->shape;
    bool as_stored =
        !node->in[2] && node->expr.count == 0 && node->in[0]->type == node->out[0]->type;
    int64_t size = as_stored ? (int64_t)rn_type_size(node->in[0]->type) : RN_WORD;
    int last = attrs->axes[attrs->count - 1];
    if ((double)rn_count(node->in[0]) / (double)shape.dims[last] *
            (double)rn_dim(node->out[0], last) >
        (double)RN_MAX_ELEMENTS)
        return false;

    rn_cpu_begin(d, node->in[2] ? "blend rows" : "pick rows");
    int in = as_stored ? rn_draft_read(d->draft, node->in[0]) : rn_cpu_read_words(d, node->in[0]);
    rn_cpu_result result = as_stored ? (rn_cpu_result){rn_draft_write(d->draft, node->out[0])}
                                     : rn_cpu_declare_result(d);
    for (int i = attrs->count - 1; i >= 0; i--) {
        rn_value *positions = node->in[1 + 2 * i];
        int axis = attrs->axes[i];
        pick_state s = {.in = in,
                        .share = rn_shape_product(&shape, 0, axis),
                        .extent = shape.dims[axis],
                        .picks = rn_dim(positions, 0),
                        .taps = rn_dim(positions, 1),
                        .row_bytes = rn_shape_product(&shape, axis + 1, shape.rank) * size};
        shape.dims[axis] = s.picks;
        s.positions = rn_draft_read(d->draft, positions);
        s.weights = rn_cpu_read_words(d, node->in[2 + 2 * i]);
        in = s.out = i == 0 ? result.words : rn_cpu_scratch(d, rn_shape_count(&shape) * size);
        add_picks(d, &s, s.share);
    }
    if (!as_stored)
        rn_cpu_finish_result(d, result);
    return true;
}
