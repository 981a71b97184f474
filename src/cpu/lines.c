/* lines.c: reduce, softmax and norm, which work along lines of a tensor seen as
 * [outer, length, inner]. Lines are rows if `inner` is 1, and else columns. */
#include "cpu/drivers.h"
#include "cpu/epilogue.h"
#include "cpu/move.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

enum { STRIP = 32 }; /* columns in an item, about */

typedef struct {
    int in, out;
    int64_t outer, length, inner;
    int64_t group;         /* neighbouring columns that also belong together */
    int64_t strip, strips; /* an item is a row, or a strip of columns */

    void (*kernel)(const rn_lines_job *job);
    rn_lines_job job;

    rn_fold_kind fold;
    bool integer, mean, largest, last_wins;
} lines_state;

/* False unless the axes are neighbours, apart from the group's at the very end. */
static bool find_lines(const rn_shape *shape, rn_axes axes, lines_state *s)
{
    enum { OUTER, LENGTH, INNER, GROUP, PARTS };
    int64_t extents[PARTS] = {1, 1, 1, 1};
    for (int k = 0, part = OUTER; k < shape->rank; k++) {
        if (shape->dims[k] == 1)
            continue;
        if (rn_axes_has(axes, k) != part % 2 && ++part == PARTS)
            return false;
        extents[part] *= shape->dims[k];
    }
    s->outer = extents[OUTER], s->length = extents[LENGTH], s->group = extents[GROUP];
    s->inner = extents[INNER] * s->group;
    s->strip = rn_round_up(STRIP, s->group);
    s->strips = rn_ceil_div(s->inner, s->strip);
    return true;
}

/* Takes neighbouring items from `item` on, and returns how many. `columns` counts their lines. */
static int64_t take_lines(const lines_state *s, int64_t item, int64_t end, rn_cpu_block *block)
{
    if (s->inner == 1) {
        *block = (rn_cpu_block){.row = item, .columns = end - item};
        return block->columns;
    }
    int64_t count = rn_min_i64(end - item, s->strips - item % s->strips);
    block->row = item / s->strips;
    block->column = item % s->strips * s->strip;
    block->columns = rn_min_i64(count * s->strip, s->inner - block->column);
    return count;
}

static void normalize_lines(const void *state, const rn_cpu_range *range)
{
    const lines_state *s = state;
    rn_lines_job job = s->job;
    job.length = s->length, job.pitch = s->inner, job.group = s->group;
    for (int64_t item = range->first; item < range->end;) {
        rn_cpu_block block;
        item += take_lines(s, item, range->end, &block);
        int64_t offset = block.row * s->length * s->inner + block.column;
        job.in = (const float *)rn_cpu_at(range, s->in) + offset;
        job.out = (float *)rn_cpu_at(range, s->out) + offset;
        job.count = block.columns;
        s->kernel(&job);
    }
}

static void fold_rows(const void *state, const rn_cpu_range *range)
{
    const lines_state *s = state;
    const float *in = rn_cpu_at(range, s->in);
    float *out = rn_cpu_at(range, s->out);
    for (int64_t row = range->first; row < range->end; row++) {
        range->kernels->fold_row[s->integer][s->fold](out + row, in + row * s->length, s->length);
        if (s->mean)
            out[row] /= (float)s->length;
    }
}

static void fold_columns(const void *state, const rn_cpu_range *range)
{
    const lines_state *s = state;
    for (int64_t item = range->first; item < range->end;) {
        rn_cpu_block block;
        item += take_lines(s, item, range->end, &block);
        range->kernels->fold_columns[s->integer][s->fold](&(rn_fold_job){
            .out = (float *)rn_cpu_at(range, s->out) + block.row * s->inner + block.column,
            .in = (const float *)rn_cpu_at(range, s->in) + block.row * s->length * s->inner +
                  block.column,
            .counts = {1, s->length},
            .pitches = {0, s->inner},
            .columns = block.columns,
            .divisor = s->mean ? (float)s->length : 1,
            .grids = 1});
    }
}

static void find_extremes(const void *state, const rn_cpu_range *range)
{
    const lines_state *s = state;
    rn_extremes_job job = {.length = s->length,
                           .pitch = s->inner,
                           .integer = s->integer,
                           .largest = s->largest,
                           .last_wins = s->last_wins};
    for (int64_t item = range->first; item < range->end;) {
        rn_cpu_block block;
        item += take_lines(s, item, range->end, &block);
        job.in = (const int32_t *)rn_cpu_at(range, s->in) + block.row * s->length * s->inner +
                 block.column;
        job.out = (int32_t *)rn_cpu_at(range, s->out) + block.row * s->inner + block.column;
        job.count = block.columns;
        (s->inner == 1 ? range->kernels->row_extremes : range->kernels->column_extremes)(&job);
    }
}

static bool add_lines(rn_cpu_draft *d, const char *kernel, rn_cpu_task *task, lines_state *s,
                      double cycles_per_element)
{
    enum { CYCLES_PER_ITEM = 30 };
    rn_cpu_begin(d, kernel);
    s->in = rn_cpu_read_words(d, d->node->in[0]);
    rn_cpu_result result = rn_cpu_declare_result(d);
    s->out = result.words;
    int64_t items = s->outer * s->strips;
    rn_cpu_phase(d, task, s, sizeof *s, items,
                 (double)rn_count(d->node->in[0]) * cycles_per_element +
                     (double)items * CYCLES_PER_ITEM);
    rn_cpu_finish_result(d, result);
    return true;
}

bool rn_cpu_reduce(rn_cpu_draft *d)
{
    const rn_reduce_attrs *attrs = d->node->attrs;
    const rn_value *x = d->node->in[0];
    rn_reduce_kind kind = attrs->kind;
    lines_state s = {.fold = kind == RN_REDUCE_MIN   ? RN_FOLD_MIN
                             : kind == RN_REDUCE_MAX ? RN_FOLD_MAX
                                                     : RN_FOLD_SUM,
                     .integer = !rn_type_is_float(x->type),
                     .mean = kind == RN_REDUCE_MEAN,
                     .largest = kind == RN_REDUCE_ARG_MAX,
                     .last_wins = attrs->last_wins};
    bool wraps_early = kind == RN_REDUCE_SUM && s.integer && x->type != RN_I32;
    if (!find_lines(&x->shape, attrs->axes, &s) || s.group > 1 || kind == RN_REDUCE_PRODUCT ||
        (s.mean && s.integer) || wraps_early)
        return false;
    if (kind == RN_REDUCE_ARG_MIN || kind == RN_REDUCE_ARG_MAX)
        return add_lines(d, "find extremes", find_extremes, &s, 0.4);
    return s.inner == 1 ? add_lines(d, "fold rows", fold_rows, &s, 0.15)
                        : add_lines(d, "fold columns", fold_columns, &s, 0.15);
}

bool rn_cpu_softmax(rn_cpu_draft *d)
{
    const rn_softmax_attrs *attrs = d->node->attrs;
    lines_state s = {.job = {.log = attrs->log}};
    find_lines(&d->node->in[0]->shape, rn_axis(attrs->axis), &s);
    s.kernel = s.inner == 1 ? d->kernels->softmax_rows : d->kernels->softmax_columns;
    return add_lines(d, s.inner == 1 ? "rows" : "columns", normalize_lines, &s, 1.5);
}

bool rn_cpu_norm(rn_cpu_draft *d)
{
    const rn_norm_attrs *attrs = d->node->attrs;
    lines_state s = {.job = {.centered = attrs->centered, .epsilon = (float)attrs->epsilon}};
    if (!find_lines(&d->node->in[0]->shape, attrs->axes, &s) || s.group > RN_MAX_NORM_GROUP)
        return false;
    s.kernel = s.inner == 1 ? d->kernels->norm_rows : d->kernels->norm_columns;
    return add_lines(d, s.inner == 1 ? "rows" : "columns", normalize_lines, &s, 0.8);
}
