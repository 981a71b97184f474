/* strips.h: products with weights that stay narrow in memory, and their expansion into panels.
 *
 * Codes are multiplied as they are stored. A group's scale and zero point apply afterwards:
 *
 *     sum(x * (code - zero) * scale) = (sum(x * code) - zero * sum(x)) * scale */
#ifndef RN_CPU_KERNELS_STRIPS_H
#define RN_CPU_KERNELS_STRIPS_H

#include "cpu/kernels/gemm.h"
#include "cpu/strip_jobs.h"

enum {
    STRIP_COLUMNS = RN_STRIP_VECTORS * LANES,
    STRIP_SUMS = RN_STRIP_ROWS * RN_STRIP_VECTORS,
    GROUP_VECTORS = 32 / LANES,
    MAX_JOINED_GROUPS = 8, /* of one block, which a lone row of floats scales together */
    STRIP_FETCH_BYTES =
        8192, /* two pages ahead, which hides their misses of the address cache too */
};

/* Where code number `k` lies in its word. */
INLINE int code_shift(size_t k)
{
    return (int)(k % 4 * 8 + k / 4 * 4);
}

INLINE vf load_floats(const void *from, size_t index, rn_type type)
{
    if (type == RN_F32)
        return vf_load((const float *)from + index);
    const uint16_t *halves = (const uint16_t *)from + index;
    return type == RN_F16 ? (vf)vi_load_narrow(halves, RN_F16)
                          : (vf)((vu)vi_load_narrow(halves, RN_U16) << 16);
}

/* The parameters of a vector of columns; `index` counts elements of their parts. */
INLINE vf load_scales(const rn_strip_weights *w, size_t index)
{
    return load_floats(w->scales, index, w->scale_type == RN_F32 ? RN_F32 : RN_F16);
}

INLINE vf load_zeros(const rn_strip_weights *w, size_t index)
{
    vf zero = vf_splat(w->zero);
    return w->zeros ? zero + load_floats(w->zeros, index, w->zero_type == RN_F32 ? RN_F32 : RN_F16)
                    : zero;
}

/* Into the second cache, which takes more requests at once than the first. Of a row of a strip,
 * only the vectors `v` that start a line need ask. */
INLINE void fetch_ahead(const void *at, size_t bytes, int v)
{
    if (v * sizeof(vi) % FETCH_BYTES == 0)
        __builtin_prefetch((const char *)at + bytes, 0, 2);
}

/* ---- Rows ---- */

/* Returns the size of a step. A NaN or an infinity makes it, and so the row's results, NaN. */
INLINE float round_group(vf x[GROUP_VECTORS], int8_t *to, size_t count)
{
    vf largest = vf_splat(0);
    UNROLLED
    for (int v = 0; v < GROUP_VECTORS; v++)
        largest = vf_max(largest, vf_abs(x[v]));
    float extent = ((vf)combine_lanes((vi)largest, RN_FOLD_MAX, false))[0];
    float factor = extent > 0x1p-120f ? INT8_MAX / extent : 0;
    int8_t bytes[GROUP_VECTORS * LANES];
    UNROLLED
    for (int v = 0; v < GROUP_VECTORS; v++) {
        x[v] = vf_round(x[v] * factor);
        vi_store_narrow(bytes + v * LANES, vf_to_int(x[v]), RN_I8);
    }
    for (size_t k = 0; k < count; k += 8)
        memcpy(to + k, bytes + k, 8);
    return extent / INT8_MAX;
}

/* The product masks a code where it lies in its word or half of it, which saves a shift. These undo
 * that, for codes of 4 and of 8 bits. */
#define TWICE(...) __VA_ARGS__, __VA_ARGS__
static const float code_weights[2][32] = {
    {TWICE(TWICE(TWICE(1, 0x1p-8f), TWICE(0x1p-4f, 0x1p-12f)))},
    {TWICE(TWICE(TWICE(1, 0x1p-8f, 0x1p-16f, 1)))},
};

static void strip_prepare(const rn_strip_weights *w, const float *row, size_t length, void *out)
{
    const size_t group = w->group;
    rn_strip_group *groups = out;
    void *elements = groups + w->depth / group;
    for (size_t first = 0; first < w->depth; first += group) {
        const size_t count = least(group, length - first);
        vf x[GROUP_VECTORS], sum = vf_splat(0);
        float scale = 1;
        UNROLLED
        for (size_t v = 0; v < GROUP_VECTORS; v++)
            x[v] = v * LANES < count ? vf_load_some(row + first + v * LANES, count - v * LANES)
                                     : vf_splat(0);
        if (FAVOUR_SPEED && w->int8)
            scale = round_group(x, (int8_t *)elements + first, group);
        else
            for (size_t k = 0; k < group; k += LANES)
                vf_store_some((float *)elements + first + k,
                              x[k / LANES] * vf_load(code_weights[w->type == RN_U8] + k),
                              group - k);
        UNROLLED
        for (int v = 0; v < GROUP_VECTORS; v++)
            sum += x[v];
        sum = (vf)combine_lanes((vi)sum, RN_FOLD_SUM, false);
        *groups++ = (rn_strip_group){scale, sum[0] * scale};
    }
}

/* ---- Products ---- */

/* What rows hold. The last is bytes too, for a processor with the instructions of neondot. */
typedef enum { ROWS_OF_FLOATS, ROWS_OF_BYTES, ROWS_FOR_DOTS } strip_rows;

/* One strip times `count` rows. All but `rows` are constants. */
typedef struct {
    const char *rows[RN_STRIP_ROWS];
    int count;
    rn_type type;
    strip_rows kind;
} strip_tile;

/* Loops with `i` over the sums of a tile. */
#define FOR_EACH_SUM(t) UNROLLED for (int i = 0; i < (t)->count * RN_STRIP_VECTORS; i++)

/* Adds a vector of weights times each row's float at `offset`. */
INLINE void add_step(const strip_tile *t, size_t offset, vf weights, int v, vf *sums)
{
    UNROLLED
    for (int r = 0; r < t->count; r++) {
        vf *sum = &sums[r * RN_STRIP_VECTORS + v];
        *sum = vf_dot((vf)vi_load_splat(t->rows[r] + offset), weights, *sum);
    }
}

/* A lone row has spare sums, which hide the latency of its own. */
INLINE vf *sums_for_step(const strip_tile *t, vf *sums, int step)
{
    return t->count == 1 ? sums + step % RN_STRIP_ROWS * RN_STRIP_VECTORS : sums;
}

INLINE void gather_spare_sums(const strip_tile *t, vf *sums)
{
    if (t->count > 1)
        return;
    UNROLLED
    for (int i = RN_STRIP_VECTORS; i < STRIP_SUMS; i++)
        sums[i % RN_STRIP_VECTORS] += sums[i];
}

/* These three give the sums of a group, whose words start at `words` and whose rows at `offset`. */

INLINE void sum_floats(const strip_tile *t, const char *words, size_t offset, size_t group, vf *out)
{
    const int per_word = t->type == RN_U8 ? 4 : 8;
    const uint32_t mask = t->type == RN_U8 ? 0xff : 0xf;
    vf sums[STRIP_SUMS] = {0};
    for (size_t end = offset + group * RN_WORD; offset < end; offset += per_word * RN_WORD) {
        UNROLLED
        for (int v = 0; v < RN_STRIP_VECTORS; v++, words += sizeof(vi)) {
            vu word = (vu)vi_load(words);
            fetch_ahead(words, STRIP_FETCH_BYTES, v);
            UNROLLED
            for (int k = 0; k < per_word; k++) {
                vu code = word >> (code_shift(k) & 16) & mask << code_shift(k) % 16;
                if (t->type == RN_U8)
                    code = k < 3 ? word & mask << code_shift(k) : word >> code_shift(k);
                add_step(t, offset + k * RN_WORD, vi_to_float((vi)code), v,
                         sums_for_step(t, sums, k));
            }
        }
    }
    gather_spare_sums(t, sums);
    FOR_EACH_SUM(t) out[i] = sums[i];
}

#if FAVOUR_SPEED
/* Of codes of 8 bits, takes only the nibbles at `shift`. */
INLINE void sum_nibbles(const strip_tile *t, const char *words, size_t offset, size_t group,
                        int shift, vi *out)
{
    const int quads = t->type == RN_U8 ? 1 : 2;
    vi dots[STRIP_SUMS] = {0};
    for (size_t end = offset + group; offset < end; offset += quads * RN_WORD) {
        UNROLLED
        for (int v = 0; v < RN_STRIP_VECTORS; v++, words += sizeof(vi)) {
            vu word = (vu)vi_load(words);
            fetch_ahead(words, STRIP_FETCH_BYTES, v);
            UNROLLED
            for (int i = 0; i < quads * t->count; i++) {
                int quad = i / t->count, r = i % t->count;
                vi *dot = &dots[r * RN_STRIP_VECTORS + v];
                *dot = vi_add_nibble_dots(*dot, (vi)(word >> (shift + 4 * quad) & 0x0f0f0f0f),
                                          load_word(t->rows[r] + offset + quad * RN_WORD),
                                          t->kind == ROWS_FOR_DOTS);
            }
        }
    }
    FOR_EACH_SUM(t) out[i] = vi_total_nibble_dots(dots[i], t->kind == ROWS_FOR_DOTS);
}

INLINE void sum_bytes(const strip_tile *t, const char *words, size_t offset, size_t group, vf *out)
{
    vi low[STRIP_SUMS], high[STRIP_SUMS] = {0};
    sum_nibbles(t, words, offset, group, 0, low);
    if (t->type == RN_U8)
        sum_nibbles(t, words, offset, group, 4, high);
    FOR_EACH_SUM(t) out[i] = vi_to_float(low[i] + high[i] * 16);
}
#else
#define sum_bytes sum_floats /* without an instruction for them, bytes gain nothing */
#endif

INLINE void multiply_codes(const strip_tile *t, const rn_strip_weights *shared, size_t strip,
                           vf *totals)
{
    const bool int8 = t->kind != ROWS_OF_FLOATS;
    const rn_strip_weights w = *shared;
    const size_t groups = w.depth / w.group;
    const size_t group_bytes = w.group * STRIP_COLUMNS / (t->type == RN_U8 ? 1 : 2);
    const char *words = (const char *)w.codes + strip * groups * group_bytes;
    size_t offset = groups * sizeof(rn_strip_group), block = strip * w.blocks * STRIP_COLUMNS;
    const size_t joined = t->count == 1 && !int8 ? least(w.block / w.group, MAX_JOINED_GROUPS) : 1;
    for (size_t g = 0, in_block = 0, count = 1; g < groups; g += count) {
        if (t->count == 1 && !int8)
            count = in_block + joined * w.group <= w.block ? least(joined, groups - g) : 1;
        vf sums[STRIP_SUMS];
        if (int8)
            sum_bytes(t, words, offset, w.group, sums);
        else
            sum_floats(t, words, offset, count * w.group, sums);
        offset += count * w.group * (int8 ? 1 : RN_WORD), words += count * group_bytes;
        UNROLLED
        for (int v = 0; v < RN_STRIP_VECTORS; v++) {
            size_t at = block + v * LANES;
            fetch_ahead(w.scales, at * (w.scale_type == RN_F32 ? 4 : 2) + STRIP_FETCH_BYTES / 4, v);
            vf scales = load_scales(&w, at), zeros = load_zeros(&w, at);
            UNROLLED
            for (int r = 0; r < t->count; r++) {
                const rn_strip_group *row = (const rn_strip_group *)t->rows[r] + g;
                int i = r * RN_STRIP_VECTORS + v;
                float row_sum = row->sum;
                for (size_t k = 1; k < count; k++)
                    row_sum += row[k].sum;
                vf sum = vf_fma(-zeros, vf_splat(row_sum), int8 ? sums[i] * row->scale : sums[i]);
                totals[i] = vf_fma(sum, scales, totals[i]);
            }
        }
        if ((in_block += count * w.group) == w.block)
            in_block = 0, block += STRIP_COLUMNS;
    }
}

INLINE void add_halves(const strip_tile *t, const uint16_t *halves, size_t k, vf *sums)
{
    halves += k * STRIP_COLUMNS;
    fetch_ahead(halves, STRIP_FETCH_BYTES, 0);
    UNROLLED
    for (int v = 0; v < RN_STRIP_VECTORS; v++)
        add_step(t, k * RN_WORD, load_floats(halves, v * LANES, t->type), v, sums);
}

INLINE void multiply_halves(const strip_tile *t, const rn_strip_weights *w, size_t strip, vf *sums)
{
    const size_t depth = w->depth;
    const uint16_t *halves = (const uint16_t *)w->codes + strip * depth * STRIP_COLUMNS;
    size_t k = 0;
    for (; t->count == 1 && k + RN_STRIP_ROWS <= depth; k += RN_STRIP_ROWS) {
        UNROLLED
        for (int step = 0; step < RN_STRIP_ROWS; step++)
            add_halves(t, halves, k + step, sums_for_step(t, sums, step));
    }
    for (; k < depth; k++)
        add_halves(t, halves, k, sums);
    gather_spare_sums(t, sums);
}

typedef void strip_multiplier(const rn_strip_weights *w, size_t strip, const char *const *rows,
                              vi *out);

INLINE void multiply_strip(const rn_strip_weights *w, size_t strip, const char *const *rows,
                           vi *out, int count, rn_type type, strip_rows kind)
{
    const strip_tile t = {{rows[0], rows[1], rows[2], rows[3]}, count, type, kind};
    vf sums[STRIP_SUMS] = {0};
    if (type == RN_U4 || type == RN_U8)
        multiply_codes(&t, w, strip, sums);
    else
        multiply_halves(&t, w, strip, sums);
    FOR_EACH_SUM(&t) out[i] = (vi)sums[i];
}

#define STRIP_MULTIPLIER(name, count, type, kind)                                               \
    static void name(const rn_strip_weights *w, size_t strip, const char *const *rows, vi *out) \
    {                                                                                           \
        multiply_strip(w, strip, rows, out, count, type, kind);                                 \
    }
#define STRIP_MULTIPLIERS(name, type, kind)     \
    STRIP_MULTIPLIER(name##_row, 1, type, kind) \
    STRIP_MULTIPLIER(name##_rows, RN_STRIP_ROWS, type, kind)

/* Plain kernels take one row at a time. */
#define BOTH_HEIGHTS(name) name##_row, FAVOUR_SPEED ? name##_rows : NULL

static __attribute__((noinline)) void
multiply_strips(const rn_strip_job *job, strip_multiplier *lone, strip_multiplier *several)
{
    const rn_strip_weights *w = job->weights;
    const size_t row_bytes = w->scales ? rn_strip_row_bytes(w) : w->depth * sizeof(float);
    for (size_t column = 0; column < job->columns; column += STRIP_COLUMNS) {
        for (size_t row = 0, count; row < job->row_count; row += count) {
            count = FAVOUR_SPEED ? least(RN_STRIP_ROWS, job->row_count - row) : 1;
            const char *rows[RN_STRIP_ROWS];
            for (size_t r = 0; r < RN_STRIP_ROWS; r++)
                rows[r] = (const char *)job->rows + (row + least(r, count - 1)) * row_bytes;
            vi sums[STRIP_SUMS];
            (count == 1 ? lone : several)(w, (job->first_column + column) / STRIP_COLUMNS, rows,
                                          sums);
            for (size_t r = 0; r < count; r++)
                sink_tile(&job->sink,
                          (tile){sums + r * RN_STRIP_VECTORS, 1, RN_STRIP_VECTORS, row + r, column},
                          1, job->columns - column);
        }
    }
}

STRIP_MULTIPLIERS(f16, RN_F16, ROWS_OF_FLOATS)
STRIP_MULTIPLIERS(bf16, RN_BF16, ROWS_OF_FLOATS)
STRIP_MULTIPLIERS(u4, RN_U4, ROWS_OF_FLOATS)
STRIP_MULTIPLIERS(u8, RN_U8, ROWS_OF_FLOATS)
STRIP_MULTIPLIERS(u4_bytes, RN_U4, ROWS_OF_BYTES)
STRIP_MULTIPLIERS(u8_bytes, RN_U8, ROWS_OF_BYTES)

static void strip_product(const rn_strip_job *job)
{
    const rn_type type = job->weights->type;
    const bool int8 = FAVOUR_SPEED && job->weights->int8;
    if (type == RN_F16)
        multiply_strips(job, BOTH_HEIGHTS(f16));
    else if (type == RN_BF16)
        multiply_strips(job, BOTH_HEIGHTS(bf16));
    else if (int8 && type == RN_U4)
        multiply_strips(job, BOTH_HEIGHTS(u4_bytes));
    else if (int8)
        multiply_strips(job, BOTH_HEIGHTS(u8_bytes));
    else if (type == RN_U4)
        multiply_strips(job, BOTH_HEIGHTS(u4));
    else
        multiply_strips(job, BOTH_HEIGHTS(u8));
}

/* ---- Panels ---- */

/* Of the vector of columns that starts at `column`, the index of element 0 in a part of `length`.
 */
INLINE size_t vector_start(size_t column, size_t length)
{
    return column / STRIP_COLUMNS * length * STRIP_COLUMNS + column % STRIP_COLUMNS;
}

INLINE void expand_halves(const rn_strip_weights *w, const size_t *columns, float *to, rn_type type)
{
    const size_t depth = w->depth;
    const uint16_t *from[PANEL_VECTORS];
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        from[v] = (const uint16_t *)w->codes + vector_start(columns[v], depth);
    for (size_t k = 0; k < depth; k++) {
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++, to += LANES) {
            if (v % RN_STRIP_VECTORS == 0)
                fetch_ahead(from[v] + k * STRIP_COLUMNS, STRIP_FETCH_BYTES, 0);
            vf_store(to, load_floats(from[v], k * STRIP_COLUMNS, type));
        }
    }
}

static void expand_codes(const rn_strip_weights *shared, size_t column, float *to)
{
    const rn_strip_weights w = *shared;
    const size_t per_word = w.type == RN_U8 ? 4 : 8;
    const uint32_t mask = w.type == RN_U8 ? 0xff : 0xf;
    const int32_t *words = (const int32_t *)w.codes + vector_start(column, w.depth / per_word);
    for (size_t k = 0, block = vector_start(column, w.blocks); k < w.depth;
         block += STRIP_COLUMNS) {
        vf scales = load_scales(&w, block), zeros = load_zeros(&w, block);
        for (size_t end = least(k + w.block, w.depth); k < end; k += per_word) {
            vu word = (vu)vi_load(words);
            fetch_ahead(words, STRIP_FETCH_BYTES, 0);
            for (size_t quad = 0; quad < per_word / 4; quad++, word >>= 4) {
                UNROLLED
                for (int j = 0; j < 4; j++, to += PANEL_COLUMNS)
                    vf_store(to, (vi_to_float((vi)(word >> 8 * j & mask)) - zeros) * scales);
            }
            words += STRIP_COLUMNS;
        }
    }
}

/* Vectors past the last column repeat the first. */
static void strip_expand(const rn_strip_weights *w, size_t first, size_t count, float *panel)
{
    size_t columns[PANEL_VECTORS];
    for (size_t v = 0; v < PANEL_VECTORS; v++)
        columns[v] = first + (v * LANES < count ? v * LANES : 0);
    if (w->type == RN_F16)
        expand_halves(w, columns, panel, RN_F16);
    else if (w->type == RN_BF16)
        expand_halves(w, columns, panel, RN_BF16);
    else
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            expand_codes(w, columns[v], panel + v * LANES);
}

#endif
