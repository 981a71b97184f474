/* strips.c: matmul and gather on weights that stay narrow in memory (plan/strips.h).
 *
 * A few rows multiply the weights as they stream by. For many rows, each thread expands one panel
 * at a time for the float kernel. Rows that may be rounded to 8 bits always take the first way. */
#include "plan/strips.h"

#include "cpu/drivers.h"
#include "cpu/gemm.h"
#include "cpu/strip_jobs.h"
#include "ops/gather.h"
#include "ops/matmul.h"

enum {
    FEW_ROWS = 2 * RN_STRIP_ROWS,
    MAX_BLOCK_ROWS = 192,
    BLOCK_BYTES = 32 << 10, /* of weights */
    BLOCKS_PER_THREAD = 4,
    BYTES_PER_CYCLE = 8, /* from memory */
};

typedef struct {
    int codes, scales, zeros;
    rn_strip_weights form;
} operands;

static int64_t strip_width(const rn_cpu_kernels *kernels)
{
    return RN_STRIP_VECTORS * kernels->lanes;
}

static int read_part(rn_cpu_draft *d, const rn_strip_part *part)
{
    if (!part->source)
        return RN_NO_OPERAND;
    char layout[RN_STRIP_LAYOUT_BYTES];
    rn_strip_layout(part, layout);
    return rn_cpu_pack(d,
                       &(rn_cpu_packing){layout, RN_NO_OPERAND, part->source, part->strips,
                                         rn_strip_bytes(part), rn_strip_pack, part, sizeof *part});
}

static operands read_strips(rn_cpu_draft *d, const rn_strips *s)
{
    operands o = {.form = {.type = s->type,
                           .scale_type = s->scales.type,
                           .zero_type = s->zeros.type,
                           .depth = s->padded_depth,
                           .group = s->group,
                           .block = s->block,
                           .blocks = s->scales.length,
                           .zero = (float)s->zero,
                           .int8 = s->allows_int8 && d->kernels->strips_take_int8}};
    o.codes = read_part(d, &s->codes);
    o.scales = read_part(d, &s->scales);
    o.zeros = read_part(d, &s->zeros);
    return o;
}

static rn_strip_weights locate(const operands *o, const rn_cpu_range *range)
{
    rn_strip_weights weights = o->form;
    weights.codes = rn_cpu_at(range, o->codes);
    weights.scales = rn_cpu_at(range, o->scales);
    weights.zeros = rn_cpu_at(range, o->zeros);
    return weights;
}

/* ---- Products ---- */

typedef struct {
    operands weights;
    int floats, rows; /* the left factor as it is, and as the product takes it */
    int64_t row_count, row_bytes, depth, columns;
    int64_t block_rows, block_columns;
    bool expands;
    rn_cpu_private panel;
    rn_cpu_epilogue epilogue;
} product;

static void prepare_rows(const void *state, const rn_cpu_range *range)
{
    const product *p = state;
    const float *from = rn_cpu_at(range, p->floats);
    char *to = rn_cpu_at(range, p->rows);
    for (int64_t row = range->first; row < range->end; row++)
        range->kernels->strip_prepare(&p->weights.form, from + row * p->depth, p->depth,
                                      to + row * p->row_bytes);
}

static void multiply_panel(const product *p, const rn_cpu_range *range, const rn_strip_job *job)
{
    float *panel = rn_cpu_own(range, p->panel);
    const char *rows[MAX_BLOCK_ROWS];
    for (size_t row = 0; row < job->row_count; row++)
        rows[row] = (const char *)job->rows + row * p->row_bytes;
    range->kernels->strip_expand(job->weights, job->first_column, job->columns, panel);
    range->kernels->gemm[RN_WORDS_FLOAT](&(rn_gemm_job){.rows = rows,
                                                        .row_count = job->row_count,
                                                        .runs = &rn_cpu_single_run,
                                                        .run_count = 1,
                                                        .depth = p->depth,
                                                        .panels = panel,
                                                        .columns = job->columns,
                                                        .sink = job->sink});
}

static void multiply_blocks(const void *state, const rn_cpu_range *range)
{
    const product *p = state;
    const rn_strip_weights weights = locate(&p->weights, range);
    const int64_t column_blocks = rn_ceil_div(p->columns, p->block_columns);
    rn_cpu_buffer buffer;
    for (int64_t item = range->first; item < range->end; item++) {
        rn_cpu_block block = {.row = item / column_blocks * p->block_rows,
                              .column = item % column_blocks * p->block_columns};
        block.rows = rn_min_i64(p->block_rows, p->row_count - block.row);
        block.columns = rn_min_i64(p->block_columns, p->columns - block.column);
        rn_strip_job job = {
            &weights,      (const char *)rn_cpu_at(range, p->rows) + block.row * p->row_bytes,
            block.rows,    block.column,
            block.columns, rn_cpu_sink(&p->epilogue, range, block, &buffer)};
        if (p->expands)
            multiply_panel(p, range, &job);
        else
            range->kernels->strip_product(&job);
        rn_cpu_finish_block(&p->epilogue, range, block, &buffer);
    }
}

/* Blocks of rows are whole tiles, so that a row's result does not depend on them. */
static void choose_blocks(const rn_cpu_draft *d, product *p, const rn_strips *strips, int threads)
{
    const int64_t width = strip_width(d->kernels);
    if (p->expands) {
        p->block_columns = d->kernels->panel_columns;
        int64_t most = rn_min_i64(MAX_BLOCK_ROWS, RN_CPU_BUFFER_WORDS / p->block_columns);
        p->block_rows = rn_cpu_even_part(p->row_count, most, d->kernels->tile_rows);
        return;
    }
    p->block_rows = rn_cpu_even_part(p->row_count, MAX_BLOCK_ROWS, RN_STRIP_ROWS);
    int64_t count = rn_min_i64(BLOCK_BYTES / rn_strip_bytes(&strips->codes),
                               RN_CPU_BUFFER_WORDS / (p->block_rows * width));
    if (threads > 1)
        count = rn_min_i64(count, strips->codes.strips / (threads * BLOCKS_PER_THREAD));
    p->block_columns = rn_max_i64(count, 1) * width;
}

/* The bytes of a dynamic-range model, if they have one zero point. Where there are always several
 * rows, the time goes to arithmetic, and floats are faster. */
static bool find_bytes(const rn_cpu_draft *d, int64_t rows, rn_strips *out)
{
    enum { MIN_BYTES = 1 << 15 };
    const rn_value *weights = d->node->in[1];
    bool transposed = ((const rn_matmul_attrs *)d->node->attrs)->transpose_b;
    if ((rows > 1 && !d->draft->graph->varies) || rn_count(weights) < MIN_BYTES ||
        !rn_strips_of_bytes(weights, transposed, strip_width(d->kernels), out) ||
        out->columns < strip_width(d->kernels))
        return false;
    rn_value *zeros = weights->producer->in[2];
    const void *numbers = rn_count(zeros) <= out->columns ? rn_draft_fold(d->draft, zeros) : NULL;
    if (!numbers)
        return false;
    for (int64_t i = 1; i < rn_count(zeros); i++)
        if (rn_load_int(zeros->type, numbers, i) != rn_load_int(zeros->type, numbers, 0))
            return false;
    out->zero += rn_load_int(zeros->type, numbers, 0);
    return true;
}

/* Where a model never has few rows, or the matrix is small, halves are better widened once. */
static bool find_strips(const rn_cpu_draft *d, int64_t rows, rn_strips *out)
{
    enum { MIN_HALVES = 1 << 14 };
    const rn_matmul_attrs *attrs = d->node->attrs;
    rn_value *weights = d->node->in[1];
    int64_t width = strip_width(d->kernels);
    if ((attrs->transpose_b && rn_strips_of_blocks(weights, width, out)) ||
        find_bytes(d, rows, out))
        return true;
    if (d->draft->settings->half && d->kernels->gemm[RN_WORDS_HALVES])
        return false; /* the general panels are 16-bit too, and multiply faster */
    return (rows <= FEW_ROWS || d->draft->graph->varies) && rn_count(weights) >= MIN_HALVES &&
           rn_strips_of_halves(weights, attrs->transpose_b, width, out) && out->columns >= width;
}

bool rn_cpu_strip_matmul(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    const int64_t rows = rn_count(node->out[0]) / rn_dim(node->out[0], -1);
    rn_strips strips;
    if (((const rn_matmul_attrs *)node->attrs)->transpose_a || !find_strips(d, rows, &strips))
        return false;
    bool int8 = strips.allows_int8 && d->kernels->strips_take_int8;
    product p = {.row_count = rows,
                 .row_bytes = strips.depth * (int64_t)sizeof(float),
                 .depth = strips.depth,
                 .columns = strips.columns,
                 .expands = rows > FEW_ROWS && !int8};
    rn_cpu_begin(d, int8 ? RN_STRIP_INT8_KERNEL : p.expands ? "packed_gemm" : "packed_matvec");
    p.weights = read_strips(d, &strips);
    p.rows = p.floats = rn_cpu_read_words(d, node->in[0]);
    if (p.expands) {
        p.panel =
            rn_cpu_private_scratch(d, strips.padded_depth * d->kernels->panel_columns * RN_WORD);
    } else if (strips.scales.source) {
        p.row_bytes = (int64_t)rn_strip_row_bytes(&p.weights.form);
        p.rows = rn_cpu_scratch(d, rows * p.row_bytes);
        rn_cpu_phase(d, prepare_rows, &p, sizeof p, rows, (double)rn_count(node->in[0]));
    }
    p.epilogue = rn_cpu_plan_epilogue(d);

    double cycles =
        (double)(strips.codes.strips * rn_strip_bytes(&strips.codes)) / BYTES_PER_CYCLE +
        rn_node_flops(node) / (4 * d->kernels->lanes);
    choose_blocks(d, &p, &strips, rn_cpu_threads_for(d, cycles));
    rn_cpu_phase(d, multiply_blocks, &p, sizeof p,
                 rn_ceil_div(rows, p.block_rows) * rn_ceil_div(p.columns, p.block_columns), cycles);
    return true;
}

/* ---- Rows of a table, which are columns of the strips ---- */

typedef struct {
    rn_type index_type;
    int64_t extent, depth;
    int out, indices;
    operands table;
} lookup;

static float parameter_at(const void *part, rn_type type, size_t index)
{
    return part ? (float)rn_load_float(type, part, (int64_t)index) : 0;
}

static void read_column(const rn_strip_weights *w, size_t width, size_t column, size_t depth,
                        float *to)
{
    const size_t strip = column / width, lane = column % width, narrow = w->type == RN_U4;
    const uint32_t *words = (const uint32_t *)w->codes + strip * (w->depth / 4 >> narrow) * width;
    for (size_t k = 0, block = strip * w->blocks; k < depth; block++) {
        float scale = parameter_at(w->scales, w->scale_type, block * width + lane);
        float zero = w->zero + parameter_at(w->zeros, w->zero_type, block * width + lane);
        for (size_t end = k + w->block; k < end && k < depth; k++) {
            uint32_t byte = words[(k / 4 >> narrow) * width + lane] >> k % 4 * 8;
            to[k] = ((float)(narrow ? byte >> (k & 4) & 0xf : byte & 0xff) - zero) * scale;
        }
    }
}

static void pick_columns(const void *state, const rn_cpu_range *range)
{
    const lookup *l = state;
    const rn_strip_weights table = locate(&l->table, range);
    for (int64_t pick = range->first; pick < range->end; pick++) {
        int64_t index = rn_load_int(l->index_type, rn_cpu_at(range, l->indices), pick);
        read_column(&table, strip_width(range->kernels), index < 0 ? index + l->extent : index,
                    l->depth, (float *)rn_cpu_at(range, l->out) + pick * l->depth);
    }
}

bool rn_cpu_strip_gather(rn_cpu_draft *d)
{
    enum { CYCLES_PER_ELEMENT = 4 };
    const rn_node *node = d->node;
    rn_strips strips;
    if (((const rn_gather_attrs *)node->attrs)->axis != 0 || node->out[0]->type != RN_F32 ||
        !rn_strips_of_blocks(node->in[0], strip_width(d->kernels), &strips))
        return false;
    rn_cpu_begin(d, "packed_gather");
    d->step->run = rn_cpu_run_indexed;
    lookup l = {node->in[1]->type, strips.columns, strips.depth};
    l.out = rn_draft_write(d->draft, node->out[0]);
    l.indices = rn_draft_read(d->draft, node->in[1]);
    l.table = read_strips(d, &strips);
    rn_cpu_phase(d, pick_columns, &l, sizeof l, rn_count(node->in[1]),
                 (double)rn_count(node->out[0]) * CYCLES_PER_ELEMENT);
    return true;
}
