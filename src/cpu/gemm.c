/* gemm.c: cuts products into blocks that suit the caches and the threads.
 *
 * A block of rows stays in L2 while blocks of panels pass by, each fetched during the one before.
 * Where the panels outweigh the rows, each thread gets its own section of them. */
#include "cpu/gemm.h"

#include "base/integers.h"

enum {
    MAX_BLOCK_ROWS = 256,
    MIN_BLOCK_ROWS = 64, /* enough work on a panel to hide its way from memory */
    BLOCKS_PER_THREAD = 4,
    CACHE_LINE = 64,
    LONE_ROW_PANELS = 4, /* that the kernel takes at once */
};

typedef struct {
    rn_cpu_gemm gemm;
    int64_t row_count, block_rows, block_columns;
    int64_t row_blocks, section_blocks, sections;
    bool distant;
    rn_cpu_private copies; /* of a block of rows, if they have any bytes */

    /* With masks or a ring: the address of each run of a block's rows, and what the kernel takes
     * with them. Rows that all start in one slot of a ring share the runs' offsets instead. */
    rn_cpu_private addresses;
    const ptrdiff_t *no_offsets;
    const char *zeros;
    bool shares_runs;
} gemm_state;

static void find_rows(const rn_walk *walk, const char *base, int64_t size, rn_cpu_block block,
                      const char **rows)
{
    int64_t step = walk->strides[walk->shape.rank - 1] * size;
    for (int64_t i = 0; i < block.rows;) {
        const char *first = base + rn_cpu_offset(walk, block.row + i) * size;
        int64_t count = rn_cpu_run_length(walk, block.row + i, block.rows - i);
        for (int64_t k = 0; k < count; k++)
            rows[i++] = first + k * step;
    }
}

static void find_rows_in_ring(const gemm_state *s, const rn_cpu_range *range, int64_t first,
                              const char **rows, rn_gemm_job *job)
{
    const rn_cpu_ring ring = *s->gemm.ring;
    const int64_t count = (int64_t)job->row_count;
    ptrdiff_t *runs = rn_cpu_own(range, s->addresses);
    const char **addresses = rn_cpu_own(range, s->addresses);
    for (int64_t i = 0; i < count; i++) {
        rn_cpu_ring_row at = rn_cpu_locate_row(&ring, range, first + i);
        rows[i] = at.line;
        for (int64_t run = 0; run < ring.run_count && s->shares_runs && i == 0; run++)
            runs[run] = rn_cpu_run_offset(&ring, at.slot, run);
        for (int64_t run = 0; run < ring.run_count && !s->shares_runs; run++)
            addresses[run * count + i] = at.line + rn_cpu_run_offset(&ring, at.slot, run);
    }
    if (s->shares_runs)
        job->runs = runs;
    else
        job->rows = addresses, job->runs = s->no_offsets, job->padding = s->zeros;
}

static void copy_rows(const gemm_state *s, const rn_cpu_range *range, const char **rows,
                      int64_t count)
{
    const int64_t depth = s->gemm.panels.depth;
    char *to = rn_cpu_own(range, s->copies);
    for (int64_t i = 0; i < count; i++, to += depth * RN_WORD + CACHE_LINE) {
        range->kernels->convert[RN_F32][RN_F32](&(rn_move_job){to, 0, rows[i], 0, 1, depth});
        rows[i] = to;
    }
}

/* Gives the job an address for each run of each row. */
static void find_runs(const gemm_state *s, const rn_cpu_range *range, const char *const *rows,
                      rn_cpu_block block, rn_gemm_job *job)
{
    const rn_cpu_gemm *g = &s->gemm;
    assert(g->runs);
    const char **addresses = rn_cpu_own(range, s->addresses);
    for (int64_t i = 0, at = block.row % g->mask_count; i < block.rows; i++) {
        const uint64_t mask = g->masks[at];
        for (int64_t run = 0; run < g->panels.run_count; run++)
            addresses[run * block.rows + i] = mask >> run & 1 ? rows[i] + g->runs[run] : s->zeros;
        at = at + 1 == g->mask_count ? 0 : at + 1;
    }
    job->rows = addresses, job->runs = s->no_offsets, job->padding = s->zeros;
}

/* Sets the job's row terms, which are the same for every matrix. */
static void find_row_terms(const rn_cpu_panels *panels, const rn_cpu_range *range, rn_gemm_job *job,
                           int32_t *terms)
{
    rn_gemm_job sums = {job->rows,  job->row_count, job->runs,          job->run_count,
                        job->depth, .columns = 1,   .sink = {terms, 1}, .padding = job->padding};
    sums.panels = rn_cpu_panel(panels, range, 0, rn_round_up(panels->columns, panels->width));
    rn_cpu_multiply(panels, range, &sums);
    job->row_terms = terms;
}

static void multiply_blocks(const void *state, const rn_cpu_range *range)
{
    const gemm_state *s = state;
    const rn_cpu_gemm *g = &s->gemm;
    const int64_t size = (int64_t)rn_type_size(g->panels.row_type);
    const char *rows[MAX_BLOCK_ROWS];
    int32_t row_terms[MAX_BLOCK_ROWS];
    rn_cpu_buffer buffer;
    rn_gemm_job job = {.rows = rows,
                       .runs = g->runs ? g->runs : &rn_cpu_single_run,
                       .run_count = g->panels.run_count,
                       .depth = g->panels.depth,
                       .distant = s->distant};

    for (int64_t item = range->first; item < range->end; item++) {
        int64_t within = item % s->section_blocks, sweep = item / s->section_blocks;
        int64_t section = sweep / s->row_blocks % s->sections;
        int64_t batch = sweep / s->row_blocks / s->sections;
        rn_cpu_block block = {.row = sweep % s->row_blocks * s->block_rows,
                              .column = (section * s->section_blocks + within) * s->block_columns};
        int64_t columns_left = g->panels.columns - block.column;
        if (columns_left <= 0)
            continue;
        block.rows = rn_min_i64(s->block_rows, s->row_count - block.row);
        block.columns = rn_min_i64(s->block_columns, columns_left);
        int64_t matrix = rn_cpu_offset(&g->matrices, batch);
        job.row_count = block.rows;
        if (within == 0 || item == range->first) {
            int64_t offset = g->offset + rn_cpu_offset(&g->batches, batch);
            if (g->ring)
                find_rows_in_ring(s, range, batch * s->row_count + block.row, rows, &job);
            else
                find_rows(&g->rows, (const char *)rn_cpu_at(range, g->operand) + offset * size,
                          size, block, rows);
            if (s->copies.bytes)
                copy_rows(s, range, rows, block.rows);
            if (g->masks)
                find_runs(s, range, rows, block, &job);
            if (g->panels.has_row_terms)
                find_row_terms(&g->panels, range, &job, row_terms);
        }
        job.columns = block.columns;
        job.panels = rn_cpu_panel(&g->panels, range, matrix, block.column);
        int64_t upcoming = rn_min_i64(columns_left - block.columns, s->block_columns);
        job.upcoming_bytes = upcoming / g->panels.width * g->panels.panel_bytes;

        if (g->side_by_side)
            block.column += batch * g->panels.columns;
        else
            block.row += batch * s->row_count;
        job.sink = rn_cpu_sink(&g->epilogue, range, block, &buffer);
        rn_cpu_multiply(&g->panels, range, &job);
        rn_cpu_finish_block(&g->epilogue, range, block, &buffer);
    }
}

static void choose_blocks(const rn_cpu_draft *d, gemm_state *s, int64_t batches, int threads)
{
    const rn_cpu_kernels *kernels = d->kernels;
    const rn_caches caches = rn_cpu_caches(d);
    const rn_cpu_panels *panels = &s->gemm.panels;
    const int64_t width = panels->width, row_bytes = panels->panel_bytes / width;
    int64_t granule = s->row_count == 1 ? LONE_ROW_PANELS * width : width;
    int64_t max_columns = caches.first / row_bytes;
    int64_t max_rows =
        rn_clamp_i64(caches.second / 2 / (panels->depth * RN_WORD), MIN_BLOCK_ROWS, MAX_BLOCK_ROWS);
    int64_t wanted = threads == 1 ? 1 : rn_ceil_div(threads * BLOCKS_PER_THREAD, batches);
    bool by_columns = panels->columns > s->row_count;
    if (by_columns)
        max_columns = rn_min_i64(max_columns, rn_ceil_div(panels->columns, wanted));
    else if (threads > 1)
        max_rows =
            rn_ceil_div(s->row_count, rn_round_up(rn_ceil_div(s->row_count, max_rows), threads));
    bool buffered = rn_cpu_is_buffered(&s->gemm.epilogue);
    if (buffered)
        max_columns = rn_min_i64(max_columns, RN_CPU_BUFFER_WORDS / (4 * kernels->tile_rows));
    s->block_columns = rn_cpu_even_part(panels->columns, max_columns, granule);

    int64_t column_blocks = rn_ceil_div(panels->columns, s->block_columns);
    max_rows = rn_min_i64(max_rows, rn_ceil_div(s->row_count, rn_ceil_div(wanted, column_blocks)));
    max_rows = rn_min_i64(rn_round_up(max_rows, kernels->tile_rows), MAX_BLOCK_ROWS);
    if (buffered)
        max_rows = rn_min_i64(max_rows, RN_CPU_BUFFER_WORDS / s->block_columns);
    s->block_rows = rn_cpu_even_part(s->row_count, max_rows, kernels->tile_rows);
    s->row_blocks = rn_ceil_div(s->row_count, s->block_rows);
    s->sections = by_columns && batches == 1 ? rn_min_i64(threads, column_blocks) : 1;
    s->section_blocks = rn_ceil_div(column_blocks, s->sections);
}

/* Rows that are whole pages apart fall into one set of L1, and evict each other. With many columns,
 * a copy with another pitch pays. */
static bool rows_collide(const rn_cpu_draft *d, const gemm_state *s)
{
    enum { PAGE = 4096, MIN_COLUMNS = 256 };
    const rn_cpu_gemm *g = &s->gemm;
    int64_t pitch =
        g->rows.strides[g->rows.shape.rank - 1] * (int64_t)rn_type_size(g->panels.row_type);
    return pitch != 0 && pitch % PAGE == 0 && g->panels.run_count == 1 &&
           s->row_count >= d->kernels->tile_rows &&
           s->section_blocks * s->block_columns >= MIN_COLUMNS;
}

/* Where a ring turns on the contracted axis, a lane's rows wrap together, and blocks keep to them.
 */
static void fit_blocks_to_ring(const rn_cpu_draft *d, gemm_state *s)
{
    const rn_cpu_ring *ring = s->gemm.ring;
    int64_t alike = s->row_count;
    for (int64_t r = 1; r < ring->row_count; r++)
        if (ring->rows[r].row != ring->rows[r - 1].row ||
            ring->rows[r].slot != ring->rows[r - 1].slot)
            alike = rn_gcd(alike, r);
    s->shares_runs = alike == s->row_count || alike >= 2 * d->kernels->tile_rows;
    if (s->shares_runs && alike < s->row_count) {
        while (alike % s->block_rows != 0)
            s->block_rows--;
        s->row_blocks = s->row_count / s->block_rows;
    }
}

void rn_cpu_add_gemm(rn_cpu_draft *d, const rn_cpu_gemm *gemm)
{
    enum { LEAST_ROWS = 4 }; /* with fewer, the time goes to reading the panels */
    gemm_state s = {*gemm, rn_shape_count(&gemm->rows.shape)};
    const rn_cpu_panels *panels = &gemm->panels;
    int64_t batches = rn_shape_count(&gemm->batches.shape);
    double per_element = (double)(panels->run_count * panels->depth) / (2 * d->kernels->lanes) +
                         (gemm->epilogue.formula ? gemm->epilogue.formula->cycles : 0.25);
    double cycles = per_element * (double)batches * (double)rn_max_i64(s.row_count, LEAST_ROWS) *
                    (double)rn_round_up(panels->columns, rn_ceil_div(panels->width, 2));
    s.distant = !rn_cpu_is_buffered(&gemm->epilogue) &&
                s.row_count * panels->columns > rn_cpu_caches(d).second / 2 / RN_WORD;
    choose_blocks(d, &s, batches, rn_cpu_threads_for(d, cycles));
    if (gemm->ring)
        fit_blocks_to_ring(d, &s);
    if (gemm->masks || gemm->ring) {
        int64_t count = (s.shares_runs ? 1 : s.block_rows) * panels->run_count;
        s.addresses = rn_cpu_private_scratch(d, count * (int64_t)sizeof(char *));
        s.no_offsets = rn_draft_alloc(d->draft, (size_t)panels->run_count * sizeof(ptrdiff_t));
        s.zeros = rn_draft_alloc(d->draft, (size_t)panels->depth * RN_WORD);
    } else if (rows_collide(d, &s)) {
        s.copies = rn_cpu_private_scratch(d, s.block_rows * (panels->depth * RN_WORD + CACHE_LINE));
    }
    rn_cpu_phase(d, multiply_blocks, &s, sizeof s,
                 batches * s.sections * s.row_blocks * s.section_blocks, cycles);
}

rn_cpu_view rn_cpu_rows_scratch(rn_cpu_draft *d, rn_type type, const rn_shape *shape)
{
    int64_t bytes = rn_shape_count(shape) * (int64_t)rn_type_size(type) + RN_WORD;
    return rn_cpu_dense(rn_cpu_scratch(d, bytes), type, shape);
}

bool rn_cpu_read_rows_in_ring(rn_cpu_draft *d, rn_cpu_gemm *gemm, const rn_value *value,
                              const rn_walk *runs, int64_t length)
{
    rn_cpu_ring *ring = value->type == gemm->panels.row_type
                            ? rn_cpu_find_ring(d, value, &gemm->batches, &gemm->rows, runs, length)
                            : NULL;
    if (!ring || ring->run_length * ring->size % RN_WORD != 0)
        return false;
    rn_cpu_read_ring(d, ring);
    gemm->ring = ring;
    gemm->panels.run_count = ring->run_count; /* whole words, so the panels' layout is the same */
    gemm->panels.depth = ring->run_length * ring->size / RN_WORD;
    return true;
}

/* Reads a left side so that one move can bring it to the panels' type. */
static rn_cpu_view read_source(rn_cpu_draft *d, rn_value *value, const rn_cpu_panels *panels)
{
    if (panels->words == RN_WORDS_FLOAT)
        return rn_cpu_read_through(d, value);
    if (panels->words == RN_WORDS_HALVES)
        return rn_cpu_dense(rn_cpu_read_words(d, value), RN_F32, &value->shape);
    return rn_cpu_dense(rn_draft_read(d->draft, value), value->type, &value->shape);
}

void rn_cpu_move_source(rn_cpu_draft *d, rn_value *value, const rn_cpu_view *to,
                        const rn_cpu_panels *panels)
{
    bool is_one_move = value->type == RN_F32 || rn_words_are_integers(panels->words);
    if (is_one_move && rn_cpu_move_from_ring(d, value, to, panels->row_shift))
        return;
    rn_cpu_view from = read_source(d, value, panels);
    rn_cpu_move(d, &value->shape, to, &from, panels->row_shift);
}

rn_cpu_view rn_cpu_read_rows(rn_cpu_draft *d, rn_value *value, int axis,
                             const rn_cpu_panels *panels)
{
    rn_shape shape = value->shape;
    rn_type type = rn_words_are_integers(panels->words) ? value->type : RN_F32;
    rn_cpu_view view;
    if (type == panels->row_type &&
        panels->run_length * (int64_t)rn_type_size(type) % RN_WORD == 0) {
        view = read_source(d, value, panels);
    } else {
        view = rn_cpu_rows_scratch(d, panels->row_type, &shape);
        rn_cpu_move_source(d, value, &view, panels);
    }
    int last = shape.rank - 1;
    int64_t stride = view.strides[axis];
    view.strides[axis] = view.strides[last], view.strides[last] = stride;
    shape.dims[axis] = rn_dim(value, last), shape.dims[last] = rn_dim(value, axis);
    if (stride == 1 || shape.dims[last] == 1)
        return view;
    rn_cpu_view dense = rn_cpu_rows_scratch(d, view.type, &shape);
    rn_cpu_move(d, &shape, &dense, &view, 0);
    return dense;
}
