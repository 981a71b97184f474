/* gather.c: gather, scatter and resize, which move or blend the rows that a table names. */
#include "ops/gather.h"

#include <string.h>

#include "cpu/drivers.h"
#include "cpu/epilogue.h"
#include "cpu/move.h"
#include "ops/resize.h"
#include "ops/scatter.h"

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

/* The operands of a gather or a scatter are its inputs, and then its output. */
enum { SOURCE, INDICES, UPDATES };

rn_status rn_cpu_run_indexed(const rn_step *step, rn_queue *queue)
{
    const rn_node *node = step->node;
    int axis = node->op == &rn_op_gather ? ((const rn_gather_attrs *)node->attrs)->axis : 0;
    int64_t extent = rn_dim(node->in[SOURCE], axis), count = rn_count(node->in[INDICES]);
    const void *indices = rn_step_pointer(step, INDICES);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = position_at(indices, node->in[INDICES]->type == RN_I64, i);
        if (position < -extent || position >= extent)
            return rn_bad_index(position, extent);
    }
    return rn_cpu_run(step, queue);
}

static pick_state begin_indexed(rn_cpu_draft *d, const char *kernel)
{
    const rn_node *node = d->node;
    rn_cpu_begin(d, kernel);
    d->step->run = rn_cpu_run_indexed;
    for (int i = 0; i < node->in_count; i++)
        rn_draft_read(d->draft, node->in[i]);
    return (pick_state){.in = SOURCE,
                        .out = rn_draft_write(d->draft, node->out[0]),
                        .positions = INDICES,
                        .weights = RN_NO_OPERAND,
                        .wide = node->in[INDICES]->type == RN_I64,
                        .taps = 1};
}

bool rn_cpu_gather(rn_cpu_draft *d)
{
    const rn_gather_attrs *attrs = d->node->attrs;
    rn_value *x = d->node->in[0], *indices = d->node->in[1];
    if (x->type != d->node->out[0]->type)
        return false;
    pick_state s = begin_indexed(d, "pick rows");
    s.share = rn_shape_product(&x->shape, attrs->batch_rank, attrs->axis);
    s.extent = rn_dim(x, attrs->axis);
    s.picks = rn_shape_product(&indices->shape, attrs->batch_rank, indices->shape.rank);
    s.row_bytes = rn_shape_product(&x->shape, attrs->axis + 1, x->shape.rank) *
                  (int64_t)rn_type_size(x->type);
    add_picks(d, &s, rn_shape_product(&x->shape, 0, attrs->axis));
    return true;
}

static void add_floats(float *sums, const float *terms, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] += terms[i];
}

/* In order, since the last update of a row wins. */
static void update_rows(const void *state, const rn_cpu_range *range)
{
    const pick_state s = *(const pick_state *)state;
    const void *positions = rn_cpu_at(range, s.positions);
    const char *updates = rn_cpu_at(range, UPDATES);
    char *out = rn_cpu_at(range, s.out);
    bool adds = ((const rn_scatter_attrs *)range->step->node->attrs)->kind == RN_SCATTER_ADD;
    memcpy(out, rn_cpu_at(range, s.in), (size_t)(s.extent * s.row_bytes));
    for (int64_t i = 0; i < s.picks; i++, updates += s.row_bytes) {
        int64_t position = position_at(positions, s.wide, i);
        char *row = out + (position < 0 ? position + s.extent : position) * s.row_bytes;
        if (adds)
            add_floats((float *)row, (const float *)updates, s.row_bytes / RN_WORD);
        else if (s.row_bytes == RN_WORD)
            memcpy(row, updates, RN_WORD);
        else
            memcpy(row, updates, (size_t)s.row_bytes);
    }
}

bool rn_cpu_scatter(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    rn_type type = node->out[0]->type;
    rn_scatter_kind kind = ((const rn_scatter_attrs *)node->attrs)->kind;
    if (!(kind == RN_SCATTER_REPLACE || (kind == RN_SCATTER_ADD && type == RN_F32)) ||
        node->in[SOURCE]->type != type || node->in[UPDATES]->type != type)
        return false;
    pick_state s = begin_indexed(d, "update rows");
    s.extent = rn_dim(node->out[0], 0);
    s.picks = rn_count(node->in[INDICES]);
    s.row_bytes = rn_dim(node->out[0], 1) * (int64_t)rn_type_size(type);
    rn_cpu_phase(d, update_rows, &s, sizeof s, 1, 0);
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
