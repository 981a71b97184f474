/* gemm.h: the product of rows and panels, a tile of sums in registers at a time.
 */
#ifndef RN_CPU_KERNELS_GEMM_H
#define RN_CPU_KERNELS_GEMM_H

#include "cpu/kernels/fold.h"
#include "cpu/kernels/sink.h"

enum {
    PANEL_COLUMNS = PANEL_VECTORS * LANES,
    PANEL_STEP = PANEL_COLUMNS * RN_WORD,
    WIDE_VECTORS = 8, /* a lone row takes several panels at once, to hide the latency of a sum */
    BUSY_ROWS = 4,    /* fewer rows than this wait for their sums */
    STEPS_PER_FETCH = PANEL_STEP > 64 ? 1 : 2, /* so that two tiles can fetch a whole panel */
    UNROLLED_STEPS = 4,
    UNROLLED_BYTES = UNROLLED_STEPS * RN_WORD,
    FETCH_BYTES = 64,
    HALF_SPAN = RN_HALF_STEPS * RN_WORD,
};

/* Brings the next job's panels into the cache, spread evenly over this one. */
typedef struct {
    const char *next;
    size_t step;
} fetcher;

INLINE size_t panel_bytes(const rn_gemm_job *job, rn_words words)
{
    return (job->run_count * job->depth + (words == RN_WORDS_BYTES)) * PANEL_STEP;
}

INLINE vi load_weights(const char *b, size_t next_panel, int vector)
{
    return vi_load(b + vector / PANEL_VECTORS * next_panel + vector % PANEL_VECTORS * sizeof(vi));
}

/* The sums of bytes start from what the zero points contribute. */
INLINE void start_bytes(tile t, const char *b, size_t next_panel, const int32_t *row_terms)
{
    UNROLLED
    for (int i = 0; i < t.rows * t.vectors; i++)
        t.sums[i] = load_weights(b, next_panel, i % t.vectors);
    if (!row_terms)
        return;
    UNROLLED
    for (int i = 0; i < t.rows * t.vectors; i++)
        t.sums[i] = (vi)((vu)t.sums[i] - (vu)vi_splat(row_terms[t.row + i / t.vectors]));
}

#ifdef MULTIPLIES_BY_LANE
/* Multiplies word `k` of each row by two vectors of weights, for the sums of vectors `v` and
 * `v + 1`. Of split pairs, those are the first and the second elements of eight columns. */
INLINE void multiply_by_lane(tile t, const vi *rows, int k, int v, const vi *weights,
                             rn_words words)
{
    UNROLLED
    for (int i = 0; i < 2 * t.rows; i++) {
        const int second = i / t.rows, r = i % t.rows;
        const int element =
            words == RN_WORDS_PAIRS || words == RN_WORDS_HALVES ? 2 * k + second : k;
        vi *sums = t.sums + r * t.vectors + v;
        if (words == RN_WORDS_PAIRS) {
            sums[0] = vi_add_wide_products(sums[0], rows[r], element, weights[second], false);
            sums[1] = vi_add_wide_products(sums[1], rows[r], element, weights[second], true);
        } else {
            sums[second] =
                vi_add_element_products(sums[second], rows[r], element, weights[second], words);
        }
    }
}

/* Takes one word of each row, or a vector of them. That leaves registers for only two vectors of
 * weights at a time. */
INLINE void multiply_steps(tile t, const char *const *a, ptrdiff_t offset, int count, const char *b,
                           size_t next_panel, rn_words words)
{
    vi rows[TILE_ROWS];
    UNROLLED
    for (int r = 0; r < t.rows; r++)
        rows[r] = count == 1 ? (vi){load_word(a[r] + offset)} : vi_load(a[r] + offset);
    UNROLLED
    for (int k = 0; k < count; k++, b += PANEL_STEP) {
        UNROLLED
        for (int v = 0; v < t.vectors; v += 2) {
            const vi weights[] = {load_weights(b, next_panel, v),
                                  load_weights(b, next_panel, v + 1)};
            multiply_by_lane(t, rows, k, v, weights, words);
        }
    }
}

/* Moves sums of halves into floats, before they lose their precision. The registers are full, so
 * the floats are in memory. Two vectors hold the two sums of the same eight columns. */
INLINE void carry_halves(tile t, float *totals)
{
    UNROLLED
    for (int i = 0; i < t.rows * t.vectors; i++) {
        vf sum = vf_widen_halves(t.sums[i & ~1], i % 2) + vf_widen_halves(t.sums[i | 1], i % 2);
        vf_store(totals + i * LANES, vf_load(totals + i * LANES) + sum);
    }
    clear_tile(t);
}
#else
INLINE void multiply_steps(tile t, const char *const *a, ptrdiff_t offset, int count, const char *b,
                           size_t next_panel, rn_words words)
{
    UNROLLED
    for (int k = 0; k < count; k++, b += PANEL_STEP) {
        vi weights[WIDE_VECTORS];
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            weights[v] = load_weights(b, next_panel, v);
        UNROLLED
        for (int r = 0; r < t.rows; r++) {
            int32_t word = load_word(a[r] + offset + k * RN_WORD);
            vi *sums = t.sums + r * t.vectors;
            UNROLLED
            for (int v = 0; v < t.vectors; v++)
                sums[v] = vi_add_products(sums[v], word, weights[v], words);
        }
    }
}

#define carry_halves(t, totals) (void)(totals)
#endif

/* A tile's results and addends are a line or two in each of several rows, which hardware does not
 * foresee. A caller's tensor may not start on a line. */
INLINE void fetch_rows(tile t, const void *words, ptrdiff_t pitch)
{
    const char *row = (const char *)((const int32_t *)words + t.row * pitch + t.column);
    for (int r = 0; r < t.rows; r++, row += pitch * RN_WORD) {
        UNROLLED
        for (size_t at = 0; at < t.vectors * sizeof(vi); at += FETCH_BYTES)
            __builtin_prefetch(row + at);
        __builtin_prefetch(row + t.vectors * sizeof(vi) - 1);
    }
}

/* Takes the words from `offset` to `end` of each row, and returns where it left the panel. */
INLINE const char *multiply_span(tile t, const char *const *a, ptrdiff_t offset, ptrdiff_t end,
                                 const char *b, size_t next_panel, fetcher *ahead, rn_words words)
{
    const bool unrolls = FAVOUR_SPEED || !t.integer; /* a plain integer step is long as it is */
    for (; unrolls && offset + UNROLLED_BYTES <= end; offset += UNROLLED_BYTES) {
        UNROLLED
        for (int k = 0; k < UNROLLED_STEPS; k += STEPS_PER_FETCH)
            if (t.rows > 1)
                __builtin_prefetch(ahead->next, 0, 2), ahead->next += ahead->step;
        multiply_steps(t, a, offset, UNROLLED_STEPS, b, next_panel, words);
        b += UNROLLED_STEPS * PANEL_STEP;
    }
    for (; offset < end; offset += RN_WORD, b += PANEL_STEP)
        multiply_steps(t, a, offset, 1, b, next_panel, words);
    return b;
}

/* Finds where `count` rows start for a run. False if they are all padding. */
INLINE bool find_run(const char **a, const rn_gemm_job *job, size_t row, int count, size_t run)
{
    const char *const *rows = job->rows + run * job->row_count + row;
    UNROLLED
    for (int r = 0; r < count; r++)
        a[r] = rows[r];
    for (int r = 0; r < count; r++)
        if (rows[r] != job->padding)
            return true;
    return false;
}

INLINE void multiply_tile(const rn_gemm_job *job, fetcher *fetch, size_t row, size_t column,
                          int rows, int vectors, rn_words words)
{
    vi sums[MAX_SUMS];
    const tile t = {sums, rows, vectors, row, column, rn_words_are_integers(words), job->out_rows};
    clear_tile(t);
    if (!t.integer && job->distant) {
        fetch_rows(t, job->sink.out, job->sink.pitch);
        if (job->sink.addend)
            fetch_rows(t, job->sink.addend, job->sink.addend_pitch);
    }

    const size_t next_panel = panel_bytes(job, words);
    const char *b = (const char *)job->panels + column / PANEL_COLUMNS * next_panel;
    if (words == RN_WORDS_BYTES)
        start_bytes(t, b, next_panel, job->row_terms), b += PANEL_STEP;
    const char *a[TILE_ROWS];
    UNROLLED
    for (int r = 0; r < rows; r++)
        a[r] = job->rows[row + r];
    float totals[MAX_SUMS * LANES];
    if (words == RN_WORDS_HALVES)
        memset(totals, 0, rows * vectors * sizeof(vf));

    fetcher ahead = *fetch;
    for (size_t run = 0; run < job->run_count; run++) {
        if (job->padding && !find_run(a, job, row, rows, run)) {
            b += job->depth * PANEL_STEP;
            continue;
        }
        ptrdiff_t offset = job->runs[run], end = offset + (ptrdiff_t)job->depth * RN_WORD;
        if (words != RN_WORDS_HALVES)
            b = multiply_span(t, a, offset, end, b, next_panel, &ahead, words);
        for (; words == RN_WORDS_HALVES && offset < end; offset += HALF_SPAN) {
            b = multiply_span(t, a, offset, rn_min_i64(offset + HALF_SPAN, end), b, next_panel,
                              &ahead, words);
            carry_halves(t, (float *)opaque(totals));
        }
    }
    fetch->next = ahead.next;
    if (words == RN_WORDS_HALVES)
        add_to_tile((tile){sums, rows, vectors}, totals, vectors * LANES);
    sink_tile(&job->sink, t, rows, job->columns - column);
}

INLINE void multiply_rows(const rn_gemm_job *job, fetcher *fetch, size_t row, int rows,
                          rn_words words)
{
    size_t column = 0;
    for (; rows == 1 && column + WIDE_VECTORS * LANES <= job->columns;
         column += WIDE_VECTORS * LANES)
        multiply_tile(job, fetch, row, column, 1, WIDE_VECTORS, words);
    for (; column + PANEL_COLUMNS / 2 < job->columns; column += PANEL_COLUMNS)
        multiply_tile(job, fetch, row, column, rows, PANEL_VECTORS, words);
    if (column < job->columns)
        multiply_tile(job, fetch, row, column, rows, PANEL_VECTORS / 2, words);
}

/* Each height of tile is a function of its own, which keeps register allocation simple. */
typedef void rows_multiplier(const rn_gemm_job *job, fetcher *fetch, size_t row);

static void multiply(const rn_gemm_job *job, rows_multiplier *const *by_height, rn_words words)
{
    size_t bytes = (job->columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS * panel_bytes(job, words);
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
        by_height[rows - 1](job, &fetch, row);
    }
}

#if TILE_ROWS == 2
#define FOR_EACH_HEIGHT(X, kind) X(1, kind) X(2, kind)
#elif TILE_ROWS == 6
#define FOR_EACH_HEIGHT(X, kind) X(1, kind) X(2, kind) X(3, kind) X(4, kind) X(5, kind) X(6, kind)
#elif TILE_ROWS == 8
#define FOR_EACH_HEIGHT(X, kind) \
    X(1, kind) X(2, kind) X(3, kind) X(4, kind) X(5, kind) X(6, kind) X(7, kind) X(8, kind)
#endif

/* On x86, GCC joins a tile's sums with their copies in other loops, and then runs out of registers:
 * the inner loop loads its weights again for every row. */
#if defined(__x86_64__) && !defined(__clang__) && FAVOUR_SPEED
#define KEEP_COPIES __attribute__((optimize("no-tree-coalesce-vars")))
#else
#define KEEP_COPIES
#endif

#define DEFINE_HEIGHT(rows, kind)                                                            \
    KEEP_COPIES static void multiply_##kind##_##rows(const rn_gemm_job *job, fetcher *fetch, \
                                                     size_t row)                             \
    {                                                                                        \
        multiply_rows(job, fetch, row, rows, RN_WORDS_##kind);                               \
    }
#define HEIGHT_ENTRY(rows, kind) multiply_##kind##_##rows,

/* Defines gemm_FLOAT, gemm_PAIRS, gemm_BYTES or gemm_HALVES. */
#define DEFINE_GEMM(kind)                                                                  \
    FOR_EACH_HEIGHT(DEFINE_HEIGHT, kind)                                                   \
    static void gemm_##kind(const rn_gemm_job *job)                                        \
    {                                                                                      \
        static rows_multiplier *const by_height[] = {FOR_EACH_HEIGHT(HEIGHT_ENTRY, kind)}; \
        multiply(job, by_height, RN_WORDS_##kind);                                         \
    }

DEFINE_GEMM(FLOAT)
#ifdef ROW_BYTES
DEFINE_GEMM(BYTES)
#else
DEFINE_GEMM(PAIRS)
#endif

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
        const float *b = job->panels;
        for (size_t column = 0; column < job->columns; column++) {
            vi sums[THIN_ROWS];
            tile t = {sums, THIN_ROWS, 1, row, column, false, job->out_rows};
            clear_tile(t);
            for (size_t run = 0; run < job->run_count; run++, b += depth) {
                const char *const *rows = job->rows + (job->padding ? run * job->row_count : 0);
                const char *a[THIN_ROWS];
                UNROLLED
                for (int r = 0; r < THIN_ROWS; r++)
                    a[r] = rows[least(row + r, job->row_count - 1)];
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
