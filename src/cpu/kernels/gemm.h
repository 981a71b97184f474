/* gemm.h: the product of rows and panels, a tile of sums in registers at a time.
 *
 * Integers are multiplied as int16 into int32, so nothing saturates. */
#ifndef RN_CPU_KERNELS_GEMM_H
#define RN_CPU_KERNELS_GEMM_H

#include "cpu/kernels/fold.h"
#include "cpu/kernels/sink.h"

enum {
    PANEL_COLUMNS = PANEL_VECTORS * LANES,
    PANEL_STEP = PANEL_COLUMNS * RN_WORD,
    WIDE_VECTORS = 8, /* a lone row takes several panels at once, to hide the latency of a sum */
    BUSY_ROWS = 4,    /* fewer rows than this wait for their sums */
    STEPS_PER_FETCH = 2,
    UNROLLED_BYTES = 4 * RN_WORD,
    FETCH_BYTES = 64,
};

/* Brings the next job's panels into the cache, spread evenly over this one. */
typedef struct {
    const char *next;
    size_t step;
} fetcher;

INLINE size_t panel_bytes(const rn_gemm_job *job)
{
    return job->run_count * job->depth * PANEL_STEP;
}

INLINE void multiply_step(tile t, const char *const *a, size_t offset, const char *b,
                          size_t next_panel)
{
    vi weights[WIDE_VECTORS];
    UNROLLED
    for (int v = 0; v < t.vectors; v++)
        weights[v] = vi_load(b + v / PANEL_VECTORS * next_panel + v % PANEL_VECTORS * sizeof(vi));
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        int32_t word = load_word(a[r] + offset);
        vi *sums = t.sums + r * t.vectors;
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            sums[v] = vi_add_products(sums[v], word, weights[v], t.integer);
    }
}

/* A tile's results and addends are a line in each of several rows, which hardware does not foresee.
 */
INLINE void fetch_rows(tile t, const void *words, ptrdiff_t pitch)
{
    const int32_t *first = (const int32_t *)words + t.row * pitch + t.column;
    UNROLLED
    for (int r = 0; r < t.rows; r++)
        __builtin_prefetch(first + r * pitch);
}

INLINE void multiply_tile(const rn_gemm_job *job, fetcher *fetch, size_t row, size_t column,
                          int rows, int vectors, bool integer)
{
    vi sums[MAX_SUMS];
    const tile t = {sums, rows, vectors, row, column, integer, job->out_rows};
    clear_tile(t);
    if (!integer && job->distant) {
        fetch_rows(t, job->sink.out, job->sink.pitch);
        if (job->sink.addend)
            fetch_rows(t, job->sink.addend, job->sink.addend_pitch);
    }

    const size_t next_panel = panel_bytes(job), run_bytes = job->depth * RN_WORD;
    const char *b = (const char *)job->panels + column / PANEL_COLUMNS * next_panel;
    const char *a[TILE_ROWS];
    UNROLLED
    for (int r = 0; r < rows; r++)
        a[r] = job->rows[row + r];

    const bool unrolls = FAVOUR_SPEED || !integer; /* a plain integer step is long as it is */
    fetcher ahead = *fetch;
    for (size_t run = 0; run < job->run_count; run++) {
        size_t offset = (size_t)job->runs[run], end = offset + run_bytes;
        for (; unrolls && offset + UNROLLED_BYTES <= end; offset += UNROLLED_BYTES) {
            UNROLLED
            for (size_t k = 0; k < UNROLLED_BYTES / RN_WORD; k++, b += PANEL_STEP) {
                if (k % STEPS_PER_FETCH == 0 && rows > 1)
                    __builtin_prefetch(ahead.next, 0, 2), ahead.next += ahead.step;
                multiply_step(t, a, offset + k * RN_WORD, b, next_panel);
            }
        }
        for (; offset < end; offset += RN_WORD, b += PANEL_STEP)
            multiply_step(t, a, offset, b, next_panel);
    }
    fetch->next = ahead.next;
    sink_tile(&job->sink, t, rows, job->columns - column);
}

INLINE void multiply_rows(const rn_gemm_job *job, fetcher *fetch, size_t row, int rows,
                          bool integer)
{
    size_t column = 0;
    for (; rows == 1 && column + WIDE_VECTORS * LANES <= job->columns;
         column += WIDE_VECTORS * LANES)
        multiply_tile(job, fetch, row, column, 1, WIDE_VECTORS, integer);
    for (; column + PANEL_COLUMNS / 2 < job->columns; column += PANEL_COLUMNS)
        multiply_tile(job, fetch, row, column, rows, PANEL_VECTORS, integer);
    if (column < job->columns)
        multiply_tile(job, fetch, row, column, rows, PANEL_VECTORS / 2, integer);
}

/* Each height of tile is a function of its own, which keeps register allocation simple. */
typedef void rows_multiplier(const rn_gemm_job *job, fetcher *fetch, size_t row);

#define ROWS_MULTIPLIERS(rows)                                                               \
    static void multiply_floats_##rows(const rn_gemm_job *job, fetcher *fetch, size_t row)   \
    {                                                                                        \
        multiply_rows(job, fetch, row, rows, false);                                         \
    }                                                                                        \
    static void multiply_integers_##rows(const rn_gemm_job *job, fetcher *fetch, size_t row) \
    {                                                                                        \
        multiply_rows(job, fetch, row, rows, true);                                          \
    }
#define ROWS_ENTRY(rows) {multiply_floats_##rows, multiply_integers_##rows},

#if TILE_ROWS == 2
#define FOR_EACH_HEIGHT(X) X(1) X(2)
#elif TILE_ROWS == 6
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)
#elif TILE_ROWS == 8
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#endif

FOR_EACH_HEIGHT(ROWS_MULTIPLIERS)

static void multiply(const rn_gemm_job *job, bool integer)
{
    static rows_multiplier *const by_height[TILE_ROWS][2] = {FOR_EACH_HEIGHT(ROWS_ENTRY)};
    size_t bytes = (job->columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS * panel_bytes(job);
    fetcher fetch = {job->panels};
    if (job->upcoming_bytes) {
        size_t tiles = (job->row_count + TILE_ROWS - 1) / TILE_ROWS;
        size_t fetches = tiles * bytes / (PANEL_STEP * STEPS_PER_FETCH) + 1;
        fetch = (fetcher){fetch.next + bytes, least(job->upcoming_bytes / fetches, FETCH_BYTES)};
    }
    for (size_t row = 0, rows; row < job->row_count; row += rows) {
        size_t left = job->row_count - row;
        bool share = left > TILE_ROWS && left < TILE_ROWS + BUSY_ROWS;
        rows = least(share ? (left + 1) / 2 : left, TILE_ROWS);
        by_height[rows - 1][integer](job, &fetch, row);
    }
}

static void gemm_floats(const rn_gemm_job *job)
{
    multiply(job, false);
}

static void gemm_integers(const rn_gemm_job *job)
{
    multiply(job, true);
}

enum { THIN_ROWS = 4 };

INLINE void add_thin_step(tile t, const char *const *a, ptrdiff_t offset, const float *b,
                          size_t width)
{
    vf weights = vf_load_some(b, width);
    UNROLLED
    for (int r = 0; r < THIN_ROWS; r++)
        t.sums[r] = (vi)vf_dot((vf)vi_load_some(a[r] + offset, width), weights, (vf)t.sums[r]);
}

/* With too few columns to fill a vector, the vectors run along the rows instead. */
static void thin_gemm(const rn_gemm_job *job)
{
    const size_t depth = job->depth, whole = depth / LANES * LANES;
    for (size_t row = 0; row < job->row_count; row += THIN_ROWS) {
        const char *a[THIN_ROWS];
        UNROLLED
        for (int r = 0; r < THIN_ROWS; r++)
            a[r] = job->rows[least(row + r, job->row_count - 1)];
        const float *b = job->panels;
        for (size_t column = 0; column < job->columns; column++) {
            vi sums[THIN_ROWS];
            tile t = {sums, THIN_ROWS, 1, row, column, false, job->out_rows};
            clear_tile(t);
            for (size_t run = 0; run < job->run_count; run++, b += depth) {
                for (size_t k = 0; k < whole; k += LANES)
                    add_thin_step(t, a, job->runs[run] + k * RN_WORD, b + k, LANES);
                if (whole < depth)
                    add_thin_step(t, a, job->runs[run] + whole * RN_WORD, b + whole, depth - whole);
            }
            UNROLLED
            for (int r = 0; r < THIN_ROWS; r++)
                sums[r] = combine_lanes(sums[r], RN_FOLD_SUM, false);
            sink_tile(&job->sink, t, job->row_count - row, 1);
        }
    }
}

#endif
