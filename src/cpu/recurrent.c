/* recurrent.c: recurrent cells. The rows of a batch are independent, so a thread takes a few of
 * them through all of time: a product with the weights, and then the cell's kernel, for each step.
 */
#include "ops/recurrent.h"

#include <math.h>
#include <string.h>

#include "cpu/drivers.h"
#include "cpu/panels.h"

enum { MAX_ROWS = 24, SLICE_BYTES = 64 << 10, SLICE_GRANULE = 64, SHARED_STEP_BYTES = 384 << 10 };
enum { EVERY_HIDDEN, LAST_HIDDEN, LAST_CELL };

typedef struct {
    rn_recurrent_attrs attrs;
    int in[RN_RECURRENT_INPUT_COUNT], out[RN_MAX_OUTPUTS];
    int64_t steps, batch, size, width; /* `width` spans all gates */
    int64_t block_rows, slice_columns;
    bool shares_steps; /* threads split each step's product, for want of rows to split */
    rn_cpu_panels weights;
    rn_cpu_panels candidate_weights; /* of a GRU that resets before its product */
    bool resets_first;
    rn_cpu_private scratch;
    void (*cell)(const rn_cell_job *job);
} recurrent_state;

/* The rows of a block that take part in one step. */
typedef struct {
    rn_cell_job jobs[MAX_ROWS];
    float *outputs[MAX_ROWS];
    size_t count;
    int64_t step;
} step_rows;

/* One step's product, in slices of columns. */
typedef struct {
    const rn_cpu_range *range;
    const rn_cpu_panels *panels;
    rn_gemm_job job;
    int64_t slice_columns;
} product;

static void multiply_slice(void *context, size_t slice, int thread)
{
    (void)thread;
    const product *p = context;
    int64_t column = (int64_t)slice * p->slice_columns;
    rn_gemm_job job = p->job;
    job.panels = rn_cpu_panel(p->panels, p->range, 0, column);
    job.columns = rn_min_i64(p->slice_columns, p->panels->columns - column);
    job.sink.out = (float *)job.sink.out + column;
    rn_cpu_multiply(p->panels, p->range, &job);
}

/* Multiplies each row's hidden state into its q, or for the candidate its reset hidden state.
 * Weights too many for one core's cache are shared between cores, or else walked back and forth, so
 * that each step starts with what the last one left there. */
static void multiply(const recurrent_state *s, const rn_cpu_range *range, const step_rows *active,
                     bool candidate)
{
    const char *rows[MAX_ROWS];
    for (size_t i = 0; i < active->count; i++)
        rows[i] = (const char *)(candidate ? active->jobs[i].cell : active->jobs[i].hidden);
    float *q = (float *)rn_cpu_own(range, s->scratch) + (candidate ? s->weights.columns : 0);
    product p = {range,
                 candidate ? &s->candidate_weights : &s->weights,
                 {rows, active->count, &rn_cpu_single_run, 1, s->size,
                  .sink = {q, s->width, .low = -INFINITY, .high = INFINITY}},
                 s->slice_columns};
    size_t slices = (size_t)rn_ceil_div(p.panels->columns, s->slice_columns);
    if (s->shares_steps && range->idle_pool) {
        rn_pool_run(range->idle_pool, slices, multiply_slice, &p);
        return;
    }
    for (size_t i = 0; i < slices; i++)
        multiply_slice(&p, active->step % 2 ? slices - 1 - i : i, 0);
}

static void take_step(const recurrent_state *s, const rn_cpu_range *range, const step_rows *active)
{
    multiply(s, range, active, false);
    if (s->resets_first) {
        for (size_t i = 0; i < active->count; i++)
            range->kernels->gru_reset(&active->jobs[i]);
        multiply(s, range, active, true);
    }
    for (size_t i = 0; i < active->count; i++) {
        s->cell(&active->jobs[i]);
        memcpy(active->outputs[i], active->jobs[i].hidden, (size_t)s->size * RN_WORD);
    }
}

static void run_block(const recurrent_state *s, const rn_cpu_range *range, int64_t first,
                      int64_t end)
{
    const float *gates = rn_cpu_at(range, s->in[RN_RECURRENT_GATES]);
    const int32_t *lengths = rn_cpu_at(range, s->in[RN_RECURRENT_LENGTHS]);
    float *every = rn_cpu_at(range, s->out[EVERY_HIDDEN]),
          *hidden = rn_cpu_at(range, s->out[LAST_HIDDEN]);
    float *cell = rn_cpu_at(range, s->out[LAST_CELL]), *q = rn_cpu_own(range, s->scratch);
    float *reset_hidden = q + s->block_rows * s->width;
    for (int64_t step = 0; step < s->steps; step++) {
        step_rows active;
        active.count = 0, active.step = step;
        for (int64_t row = first; row < end; row++) {
            int64_t length = lengths ? rn_clamp_i64(lengths[row], 0, s->steps) : s->steps;
            int64_t time = s->attrs.reverse && step < length ? length - 1 - step : step;
            float *output = every + (time * s->batch + row) * s->size;
            if (step >= length) {
                memset(output, 0, (size_t)s->size * RN_WORD);
                continue;
            }
            size_t i = active.count++;
            active.outputs[i] = output;
            active.jobs[i] =
                (rn_cell_job){.p = gates + (time * s->batch + row) * s->width,
                              .q = q + i * s->width,
                              .reset_bias = rn_cpu_at(range, s->in[RN_RECURRENT_RESET_BIAS]),
                              .hidden = hidden + row * s->size,
                              .cell = cell ? cell + row * s->size : reset_hidden + i * s->size,
                              .size = s->size,
                              .cell_limit = (float)s->attrs.cell_limit,
                              .reset_applied = s->resets_first};
        }
        take_step(s, range, &active);
    }
}

static void start_from(const rn_cpu_range *range, int to, int from, int64_t first, int64_t count)
{
    if (to != RN_NO_OPERAND)
        memcpy((float *)rn_cpu_at(range, to) + first, (const float *)rn_cpu_at(range, from) + first,
               (size_t)count * RN_WORD);
}

static void run_blocks(const void *state, const rn_cpu_range *range)
{
    const recurrent_state *s = state;
    for (int64_t block = range->first; block < range->end; block++) {
        int64_t first = block * s->block_rows, rows = rn_min_i64(s->block_rows, s->batch - first);
        start_from(range, s->out[LAST_HIDDEN], s->in[RN_RECURRENT_HIDDEN], first * s->size,
                   rows * s->size);
        start_from(range, s->out[LAST_CELL], s->in[RN_RECURRENT_CELL], first * s->size,
                   rows * s->size);
        run_block(s, range, first, first + rows);
    }
}

bool rn_cpu_recurrent(rn_cpu_draft *d)
{
    enum { CYCLES_PER_GATE = 3 };
    const rn_node *node = d->node;
    rn_value *gates = node->in[RN_RECURRENT_GATES], *weights = node->in[RN_RECURRENT_WEIGHTS];
    recurrent_state s = {.attrs = *(const rn_recurrent_attrs *)node->attrs,
                         .steps = rn_dim(gates, 0),
                         .batch = rn_dim(gates, 1),
                         .size = rn_dim(weights, 1),
                         .width = rn_dim(gates, 2)};
    rn_cell cell = s.attrs.cell;
    s.resets_first = cell == RN_CELL_GRU && !s.attrs.linear_before_reset;
    s.cell = cell == RN_CELL_LSTM   ? d->kernels->lstm
             : cell == RN_CELL_GRU  ? d->kernels->gru
             : cell == RN_CELL_TANH ? d->kernels->rnn_tanh
                                    : d->kernels->rnn_relu;

    rn_cpu_begin(d, "gemm and cell");
    for (int i = 0; i < RN_RECURRENT_INPUT_COUNT; i++)
        s.in[i] = rn_cpu_read_words(d, i == RN_RECURRENT_WEIGHTS ? NULL : node->in[i]);
    for (int i = 0; i < RN_MAX_OUTPUTS; i++)
        s.out[i] = i < node->out_count ? rn_cpu_write_words(d, node->out[i]) : RN_NO_OPERAND;
    s.weights = rn_cpu_pack_rows_as_columns(d, weights, 0, s.width - (s.resets_first ? s.size : 0));
    if (s.resets_first)
        s.candidate_weights = rn_cpu_pack_rows_as_columns(d, weights, s.weights.columns, s.size);

    double cycles =
        (double)rn_count(gates) * (CYCLES_PER_GATE + (double)s.size / d->kernels->lanes);
    int64_t per_thread = rn_ceil_div(s.batch, rn_cpu_threads_for(d, cycles));
    s.block_rows = rn_cpu_even_part(per_thread, MAX_ROWS, 1);
    s.slice_columns =
        rn_cpu_even_part(s.weights.columns, SLICE_BYTES / (s.size * RN_WORD), SLICE_GRANULE);
    s.shares_steps = d->threads > 1 && s.size * s.width * RN_WORD >= SHARED_STEP_BYTES;
    s.scratch = rn_cpu_private_scratch(d, s.block_rows * (s.width + s.size) * RN_WORD);
    rn_cpu_phase(d, run_blocks, &s, sizeof s, rn_ceil_div(s.batch, s.block_rows), cycles);
    for (int i = 0; i < node->out_count; i++)
        rn_cpu_narrow_output(d, node->out[i], s.out[i]);
    return true;
}
