/* test_product_kernels.c: the kernels of matmul and conv. */
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "cpu/harness.h"
#include "cpu/strip_jobs.h"
#include "ops/evaluate.h"

#define SUM_TOLERANCE 2e-5

static rn_sink random_sink(size_t rows, size_t columns, bool integer)
{
    rn_sink sink = {.pitch = columns + random_size(0, 2), .low = -INFINITY, .high = INFINITY};
    sink.out = blank(span_of(rows, columns, sink.pitch), RN_WORD);
    if (random_size(0, 1))
        sink.bias = integer ? guarded_bytes(columns, RN_WORD) : guarded_floats(columns, -1, 1);
    if (!integer && random_size(0, 1)) {
        sink.addend_pitch = columns * random_size(0, 1);
        float *addend = guarded_floats(span_of(rows, columns, sink.addend_pitch), -1, 1);
        addend[random_size(0, columns - 1)] = NAN;
        sink.addend = addend;
    }
    if (random_size(0, 1))
        sink.low = -1, sink.high = 2;
    return sink;
}

static void expect_sum(const rn_sink *sink, size_t row, size_t column, double sum, bool integer)
{
    size_t at = row * sink->pitch + column;
    if (integer) {
        uint32_t bias = sink->bias ? ((const uint32_t *)sink->bias)[column] : 0;
        expect_word(((uint32_t *)sink->out)[at], (uint32_t)(int64_t)sum + bias, at);
        return;
    }
    sum += sink->bias ? ((const float *)sink->bias)[column] : 0;
    sum += sink->addend ? sink->addend[row * sink->addend_pitch + column] : 0;
    sum = sum < sink->low ? sink->low : sum > sink->high ? sink->high : sum;
    expect_close(((float *)sink->out)[at], sum, SUM_TOLERANCE, at);
}

static void *random_words(size_t count, rn_words words)
{
    if (words == RN_WORDS_FLOAT)
        return guarded_floats(count, -1, 1);
    int16_t *numbers = guarded_bytes(count, RN_WORD);
    /* Sums of RN_HALF_STEPS products of such whole numbers are exact in halves, and no more. */
    for (size_t i = 0; i < 2 * count && words == RN_WORDS_HALVES; i++)
        numbers[i] = (int16_t)rn_f16_from_float((float)random_size(4, 8));
    return numbers;
}

/* `type` is that of a's elements if they are bytes. */
static double product_of_words(const void *a, int32_t b, rn_words words, rn_type type)
{
    union {
        float real;
        int16_t pair[2];
        uint16_t halves[2];
        int8_t bytes[RN_WORD];
        uint8_t unsigned_bytes[RN_WORD];
    } x, y;
    memcpy(&x, a, RN_WORD), memcpy(&y, &b, RN_WORD);
    double sum = words == RN_WORDS_FLOAT ? (double)x.real * y.real : 0;
    for (int i = 0; i < 2 && words == RN_WORDS_PAIRS; i++)
        sum += (double)x.pair[i] * y.pair[i];
    for (int i = 0; i < 2 && words == RN_WORDS_HALVES; i++)
        sum += rn_f16_to_float(x.halves[i]) * rn_f16_to_float(y.halves[i]);
    for (int i = 0; i < RN_WORD && words == RN_WORDS_BYTES; i++)
        sum += (type == RN_U8 ? x.unsigned_bytes[i] : x.bytes[i]) * y.bytes[i];
    return sum;
}

static int32_t word_of_column(const rn_cpu_kernels *kernels, const int32_t *panel_row,
                              size_t column, rn_words kind)
{
    if (kind != RN_WORDS_PAIRS && kind != RN_WORDS_HALVES)
        return panel_row[column];
    const uint16_t *elements = (const uint16_t *)panel_row;
    return (int32_t)(elements[rn_pair_position(kernels, column, 0)] |
                     (uint32_t)elements[rn_pair_position(kernels, column, 1)] << 16);
}

static void expect_product(const rn_cpu_kernels *kernels, const rn_gemm_job *job, size_t width,
                           rn_words kind)
{
    size_t words = job->run_count * job->depth, start = kind == RN_WORDS_BYTES;
    for (size_t i = 0; i < job->row_count * job->columns; i++) {
        size_t row = i / job->columns, column = i % job->columns, lane = column % width;
        const int32_t *panel = (const int32_t *)job->panels + (column - lane) * (start + words);
        double sum = (start ? panel[lane] : 0.0) - (job->row_terms ? job->row_terms[row] : 0);
        for (size_t k = 0; k < words; k++) {
            size_t run = k / job->depth;
            const char *a = job->rows[row + (job->padding ? run * job->row_count : 0)] +
                            job->runs[run] + k % job->depth * RN_WORD;
            int32_t b = word_of_column(kernels, panel + (start + k) * width, lane, kind);
            sum += product_of_words(a, b, kind, kernels->row_bytes);
        }
        expect_sum(&job->sink, row, column, sum, rn_words_are_integers(kind));
    }
    expect_blank_gaps(job->sink.out, job->row_count, job->columns, job->sink.pitch, RN_WORD);
}

enum { MAX_ROWS = 14, MAX_COLUMNS = 35, MAX_RUNS = 3 };

/* Gives each run of each row an address, and makes none, some or all of a run's rows padding. */
static void pad_runs(rn_gemm_job *job, const char **rows, ptrdiff_t *runs)
{
    job->padding = memset(blank(job->depth, RN_WORD), 0, job->depth * RN_WORD);
    for (size_t run = job->run_count; run-- > 0; runs[run] = 0) {
        size_t eighths = random_size(0, 10);
        for (size_t row = 0; row < job->row_count; row++)
            rows[run * job->row_count + row] =
                random_size(0, 7) < eighths ? job->padding : rows[row] + runs[run];
    }
}

/* Integers span their whole types, where any narrower sum would saturate. */
KERNEL_TEST(gemm, RN_WORDS_KINDS *MAX_ROWS *MAX_COLUMNS)
{
    rn_words kind = (rn_words)(round % RN_WORDS_KINDS);
    if (!kernels->gemm[kind])
        return;
    round /= RN_WORDS_KINDS;
    const char *rows[MAX_RUNS * MAX_ROWS];
    void *out_rows[MAX_ROWS];
    ptrdiff_t runs[MAX_RUNS];
    rn_gemm_job job = {rows, 1 + round % MAX_ROWS, runs, random_size(1, MAX_RUNS)};
    job.depth = random_size(1, kind == RN_WORDS_HALVES && round % 5 == 0 ? 3 * RN_HALF_STEPS : 13);
    job.columns = 1 + round / MAX_ROWS + (job.row_count == 1 ? 56 * random_size(0, 2) : 0);
    size_t words = job.run_count * job.depth;
    for (size_t run = 0; run < job.run_count; run++)
        runs[run] = (job.run_count - 1 - run) * job.depth * RN_WORD;
    const char *left = random_words(job.row_count * words, kind);
    job.panels = random_words(rn_round_up(job.columns, kernels->panel_columns) *
                                  (words + (kind == RN_WORDS_BYTES)),
                              kind);
    job.upcoming_bytes = 256 * random_size(0, 1); /* in the guard page, and so only ever fetched */
    job.sink = random_sink(job.row_count, job.columns, rn_words_are_integers(kind));
    if (kind == RN_WORDS_HALVES) /* whose sums are large */
        job.sink.bias = job.sink.addend = NULL;
    for (size_t row = 0; row < job.row_count; row++) {
        rows[row] = left + (job.row_count - 1 - row) * words * RN_WORD;
        out_rows[row] = (float *)job.sink.out + row * job.sink.pitch;
    }
    if (kind == RN_WORDS_BYTES && random_size(0, 1))
        job.row_terms = guarded_bytes(job.row_count, RN_WORD);
    if (kind == RN_WORDS_FLOAT && random_size(0, 1))
        pad_runs(&job, rows, runs);
    job.distant = random_size(0, 1);
    rn_gemm_job given = job;
    if (random_size(0, 1))
        given.out_rows = out_rows, given.sink.out = NULL, given.distant = false;
    kernels->gemm[kind](&given);
    expect_product(kernels, &job, kernels->panel_columns, kind);
}

KERNEL_TEST(thin_gemm, 9 * 26)
{
    const char *rows[MAX_ROWS];
    rn_gemm_job job = {rows, 1 + round % 9, .run_count = 2, .depth = 1 + round / 9,
                       .columns = random_size(1, 3)};
    job.runs = (const ptrdiff_t[]){job.depth * RN_WORD, 0};
    for (size_t row = 0; row < job.row_count; row++)
        rows[row] = random_words(2 * job.depth, RN_WORDS_FLOAT);
    job.panels = random_words(2 * job.depth * job.columns, RN_WORDS_FLOAT);
    job.sink = random_sink(job.row_count, job.columns, false);
    kernels->thin_gemm(&job);
    expect_product(kernels, &job, 1, RN_WORDS_FLOAT);
}

KERNEL_TEST(grouped_gemm, 4 * MAX_ROWS)
{
    const size_t lanes = kernels->lanes, group = (size_t)1 << round % 4;
    if (group >= lanes)
        return;
    const char *rows[MAX_ROWS];
    const ptrdiff_t runs[] = {lanes * RN_WORD, 0};
    const float *weights = guarded_floats(2 * group * lanes, -1, 1);
    rn_gemm_job job = {rows, 1 + round / 4, runs, 2, group, weights, lanes};
    for (size_t row = 0; row < job.row_count; row++) {
        float *words = guarded_floats(2 * lanes, -1, 1);
        words[random_size(0, lanes)] = NAN; /* which must stay within its group */
        rows[row] = (const char *)words;
    }
    job.sink = random_sink(job.row_count, lanes, false);
    kernels->grouped_gemm(&job);
    for (size_t i = 0; i < job.row_count * lanes; i++) {
        double sum = 0;
        for (size_t k = 0; k < 2 * group; k++)
            sum += (double)weights[k * lanes + i % lanes] *
                   ((const float *)(rows[i / lanes] + runs[k / group]))[i % lanes ^ k % group];
        expect_sum(&job.sink, i / lanes, i % lanes, sum, false);
    }
    expect_blank_gaps(job.sink.out, job.row_count, lanes, job.sink.pitch, RN_WORD);
}

static size_t reach(rn_sweep sweep, size_t slack)
{
    return (sweep.outputs + slack - 1) * sweep.stride + (sweep.size - 1) * sweep.dilation + 1;
}

static float *random_pixels(size_t count, bool whole)
{
    float *numbers = guarded_floats(count * RN_DEPTHWISE_CHANNELS, -1, 1);
    for (size_t i = 0; i < count * RN_DEPTHWISE_CHANNELS && whole; i++)
        numbers[i] = roundf(numbers[i] * UINT8_MAX);
    return numbers;
}

KERNEL_TEST(depthwise, 8 * 2 * 23)
{
    enum { PIXEL = RN_DEPTHWISE_CHANNELS };
    const float *rows[8];
    rn_depthwise_job job = {rows, .x = {1 + round / 16, 1 + round % 8, 1 + round / 8 % 2, 1}};
    job.y = (rn_sweep){random_size(1, 2), random_size(1, 3), random_size(1, 2), random_size(1, 2)};
    job.x.dilation += random_size(0, 4) == 0;
    job.channels = random_size(1, PIXEL);
    job.integer = random_size(0, 1);
    for (size_t y = 0; y < reach(job.y, 0); y++)
        rows[y] = random_pixels(reach(job.x, RN_DEPTHWISE_SLACK), job.integer);
    size_t taps = job.y.size * job.x.size, pixels = job.y.outputs * job.x.outputs;
    job.weights = random_pixels(taps, job.integer);
    job.sink = random_sink(pixels, job.channels, job.integer);
    kernels->depthwise(&job);

    for (size_t i = 0; i < pixels * job.channels; i++) {
        size_t pixel = i / job.channels, c = i % job.channels;
        double sum = 0;
        for (size_t t = 0; t < taps; t++) {
            size_t y = pixel / job.x.outputs * job.y.stride + t / job.x.size * job.y.dilation;
            size_t x = pixel % job.x.outputs * job.x.stride + t % job.x.size * job.x.dilation;
            sum += (double)rows[y][x * PIXEL + c] * job.weights[t * PIXEL + c];
        }
        expect_sum(&job.sink, pixel, c, sum, job.integer);
    }
    expect_blank_gaps(job.sink.out, pixels, job.channels, job.sink.pitch, RN_WORD);
}

KERNEL_TEST(direct_depthwise, 3 * 70)
{
    enum { PIXEL = RN_DEPTHWISE_CHANNELS, MAX_WINDOWS = 3, MAX_TAPS = 5 };
    const char *windows[MAX_WINDOWS];
    ptrdiff_t taps[MAX_TAPS];
    const rn_type type = (const rn_type[]){RN_F32, RN_I8, RN_U8}[round % 3];
    const bool integer = type != RN_F32;
    rn_direct_depthwise_job job = {
        windows, random_size(1, MAX_WINDOWS), taps, random_size(1, MAX_TAPS), 1 + round / 3, type};
    job.zero = integer ? (int32_t)random_size(0, INT8_MAX) : 0;
    size_t count = job.tap_count * job.channels;
    for (size_t i = 0; i < job.window_count; i++)
        windows[i] = integer ? guarded_bytes(count, 1) : guarded_floats(count, -1, 1);
    for (size_t t = 0; t < job.tap_count; t++)
        taps[t] = (job.tap_count - 1 - t) * job.channels * rn_type_size(type);
    job.weights = random_pixels(rn_ceil_div(job.channels, PIXEL) * job.tap_count, integer);
    job.sink = random_sink(job.window_count, job.channels, integer);
    kernels->direct_depthwise(&job);

    for (size_t i = 0; i < job.window_count * job.channels; i++) {
        size_t row = i / job.channels, c = i % job.channels;
        double sum = 0;
        for (size_t t = 0; t < job.tap_count; t++)
            sum += (rn_load_float(type, windows[row] + taps[t], c) - job.zero) *
                   job.weights[(c / PIXEL * job.tap_count + t) * PIXEL + c % PIXEL];
        expect_sum(&job.sink, row, c, sum, integer);
    }
    expect_blank_gaps(job.sink.out, job.window_count, job.channels, job.sink.pitch, RN_WORD);
}

/* What tap t contributes to the weight of point j. */
static double winograd_factor(int points, int j, int t)
{
    double near = points == 4 ? 1 : RN_WINOGRAD_NEAR;
    const double at[] = {0, near, -near, RN_WINOGRAD_FAR, -RN_WINOGRAD_FAR};
    if (j == points - 1)
        return t == 2;
    double factor = pow(at[j], t);
    for (int k = 0; k < points - 1; k++)
        factor /= k == j ? 1 : at[j] - at[k];
    return factor;
}

/* Both transforms, around a product with one 3x3 filter, are a convolution with it. */
KERNEL_TEST(winograd, 2 * 4 * 19)
{
    int m = round % 2 ? 4 : 2, points = m + 2;
    size_t channels = 1 + round / 8, pitch = rn_round_up(channels, kernels->lanes);
    const float *pixels[6 * 6], *filter = guarded_floats(9, -1, 1);
    for (int i = 0; i < points * points; i++)
        pixels[i] = random_size(0, 5) ? guarded_floats(channels, -1, 1) : NULL;
    float *transformed = blank(points * points * pitch, RN_WORD);
    kernels->winograd_input[m == 4](transformed, pitch, pixels, channels);
    for (int i = 0; i < points * points; i++) {
        double weight = 0;
        for (int t = 0; t < 9; t++)
            weight += filter[t] * winograd_factor(points, i / points, t / 3) *
                      winograd_factor(points, i % points, t % 3);
        for (size_t c = 0; c < pitch; c++)
            transformed[i * pitch + c] *= (float)weight;
    }
    rn_winograd_tile tile = {transformed, pitch, channels, random_size(1, m), 1 + round / 2 % m};
    tile.image_width = tile.width;
    tile.sink = random_sink(tile.height * tile.width, channels, false);
    kernels->winograd_output[m == 4](&tile);

    for (size_t i = 0; i < tile.height * tile.width * channels; i++) {
        size_t at = i / channels, c = i % channels;
        double sum = 0;
        for (size_t t = 0; t < 9; t++) {
            const float *pixel =
                pixels[(at / tile.width + t / 3) * points + at % tile.width + t % 3];
            sum += pixel ? (double)pixel[c] * filter[t] : 0;
        }
        expect_sum(&tile.sink, at, c, sum, false);
    }
    expect_blank_gaps(tile.sink.out, tile.height * tile.width, channels, tile.sink.pitch, RN_WORD);
}

static int32_t column_word(rn_column_words words, size_t column)
{
    return ((const int32_t *)words.values)[words.per_column ? column : 0];
}

/* Round multipliers give ties, and wild parameters every kind of overflow. */
static void draw_fixed_point(rn_requantize_job *job, size_t count, size_t style)
{
    int32_t *multipliers = guarded_bytes(count, RN_WORD), *shifts = blank(count, RN_WORD);
    for (size_t i = 0; i < count; i++) {
        bool wild = style == 0;
        shifts[i] = wild ? (int32_t)random_size(0, 70) - 35
                         : -(int32_t)random_size(style != 2, style == 3 ? 23 : 12);
        multipliers[i] =
            wild ? multipliers[i] : (style == 1 ? 0 : multipliers[i] & INT32_MAX) | 1 << 30;
    }
    job->multipliers.values = multipliers;
    job->shifts = (rn_column_words){shifts, job->multipliers.per_column};
}

static const float *draw_scales(size_t count, bool makes_ties)
{
    float *scales =
        makes_ties ? guarded_floats(count, 0.25f, 0.25f) : guarded_floats(count, -0.1f, 0.1f);
    if (random_size(0, 3) == 0)
        scales[random_size(0, count - 1)] = NAN;
    return scales;
}

KERNEL_TEST(requantize, 12 * 41)
{
    rn_requantize_job job = {.rows = random_size(1, 9), .columns = 1 + round / 12};
    job.pitch = job.columns + random_size(0, 2);
    job.out = blank(span_of(job.rows, job.columns, job.pitch), 1);
    int32_t *sums = guarded_bytes(job.rows * job.columns, RN_WORD),
            least = round % 2 ? INT8_MIN : 0;
    for (size_t i = 0; i < job.rows * job.columns; i++)
        sums[i] >>= random_size(0, 7) ? random_size(14, 28) : 0;
    job.sums = sums;
    job.zero = least + (int32_t)random_size(0, 200);
    job.low = random_size(0, 1) ? least : job.zero;
    job.high = least + (int32_t)random_size(200, UINT8_MAX);
    job.multipliers.per_column = random_size(0, 1);
    size_t count = job.multipliers.per_column ? job.columns : 1, style = round / 2 % 6;
    if (style < 4)
        draw_fixed_point(&job, count, style);
    else
        job.multipliers.values = draw_scales(count, style == 4);
    kernels->requantize(&job);

    for (size_t i = 0; i < job.rows * job.columns; i++) {
        size_t column = i % job.columns, at = i / job.columns * job.pitch + column;
        int64_t want;
        if (job.shifts.values) {
            int32_t scaled = rn_rescale_int(sums[i], column_word(job.multipliers, column),
                                            column_word(job.shifts, column));
            want = (int32_t)((uint32_t)scaled + (uint32_t)job.zero);
        } else {
            float scale = ((const float *)job.multipliers.values)[count > 1 ? column : 0];
            if (isnan(scale)) {
                expect_word(job.out[at], 0, at);
                continue;
            }
            want = llrintf((float)sums[i] * scale) + job.zero;
        }
        expect_word(job.out[at], (uint8_t)rn_clamp_i64(want, job.low, job.high), at);
    }
    expect_blank_gaps(job.out, job.rows, job.columns, job.pitch, 1);
}

/* ---- Narrow weights ---- */

static void *random_floats(size_t count, rn_type type, float low, float high)
{
    void *floats = blank(count, rn_type_size(type));
    rn_convert(type, floats, RN_F32, guarded_floats(count, low, high), (int64_t)count);
    return floats;
}

/* `padded` counts the columns of all strips. */
static rn_strip_weights random_strips(rn_type type, size_t length, size_t padded)
{
    if (rn_type_is_float(type))
        return (rn_strip_weights){random_floats(length * padded, type, -1, 1), .type = type,
                                  .depth = length};
    rn_strip_weights w = {.type = type, .group = (size_t)8 << random_size(0, 2)};
    float codes = type == RN_U8 ? 256 : 16;
    w.block = w.group * random_size(1, 3);
    w.depth = rn_round_up(length, w.group);
    w.blocks = rn_ceil_div(length, w.block);
    w.zero = codes / 2;
    w.scale_type = random_size(0, 1) ? RN_F32 : RN_F16;
    w.zero_type = random_size(0, 1) ? RN_F32 : RN_F16;
    w.codes = guarded_bytes(w.depth * padded * rn_type_bits(type) / 8, 1);
    w.scales = random_floats(w.blocks * padded, w.scale_type, -1 / codes, 1 / codes);
    if (random_size(0, 1))
        w.zeros = random_floats(w.blocks * padded, w.zero_type, -w.zero, w.zero);
    return w;
}

static double strip_weight(const rn_strip_weights *w, size_t width, size_t column, size_t k)
{
    size_t strip = column / width, lane = column % width;
    if (!w->scales)
        return rn_load_float(w->type, w->codes, (strip * w->depth + k) * width + lane);
    size_t per_word = 32 / rn_type_bits(w->type);
    size_t word = (strip * w->depth + k) / per_word * width + lane;
    uint8_t byte = ((const uint8_t *)w->codes)[word * RN_WORD + k % 4];
    int code = w->type == RN_U8 ? byte : k % 8 < 4 ? byte % 16 : byte / 16;
    size_t block = (strip * w->blocks + k / w->block) * width + lane;
    double zero = w->zero + (w->zeros ? rn_load_float(w->zero_type, w->zeros, block) : 0);
    return (code - zero) * rn_load_float(w->scale_type, w->scales, block);
}

/* Element `k` of a row, as it is once its group has been rounded to 8 bits. */
static double rounded_in_group(const float *row, size_t length, size_t group, size_t k)
{
    float extent = 0;
    for (size_t i = k / group * group; i < length && i / group == k / group; i++)
        extent = fmaxf(extent, fabsf(row[i]));
    return rintf(row[k] * (INT8_MAX / extent)) * (double)extent / INT8_MAX;
}

static const rn_type strip_types[] = {RN_U4, RN_U8, RN_F16, RN_BF16};

KERNEL_TEST(strip_product, 4 * 9 * 10)
{
    const size_t width = RN_STRIP_VECTORS * kernels->lanes, length = random_size(1, 100);
    rn_strip_job job = {.row_count = 1 + round / 4 % 9,
                        .first_column = width * random_size(0, 1),
                        .columns = random_size(1, 70)};
    rn_strip_weights w = random_strips(strip_types[round % 4], length,
                                       job.first_column + rn_round_up(job.columns, width));
    w.int8 = w.scales && kernels->strips_take_int8 && random_size(0, 1);
    const float *x = guarded_floats(job.row_count * length, -1, 1);
    job.weights = &w;
    job.rows = x;
    job.sink = random_sink(job.row_count, job.columns, false);
    if (w.scales) {
        char *prepared = blank(job.row_count, rn_strip_row_bytes(&w));
        for (size_t r = 0; r < job.row_count; r++)
            kernels->strip_prepare(&w, x + r * length, length,
                                   prepared + r * rn_strip_row_bytes(&w));
        job.rows = prepared;
    }
    kernels->strip_product(&job);

    for (size_t r = 0; r < job.row_count; r++, x += length) {
        double sums[70] = {0};
        for (size_t k = 0; k < length; k++) {
            double left = w.int8 ? rounded_in_group(x, length, w.group, k) : x[k];
            for (size_t column = 0; column < job.columns; column++)
                sums[column] += left * strip_weight(&w, width, job.first_column + column, k);
        }
        for (size_t column = 0; column < job.columns; column++)
            expect_sum(&job.sink, r, column, sums[column], false);
    }
    expect_blank_gaps(job.sink.out, job.row_count, job.columns, job.sink.pitch, RN_WORD);
}

/* The largest codes times the largest bytes, which a 16-bit partial sum must still hold. */
KERNEL_TEST(strip_product_at_its_limits, 4)
{
    enum { DEPTH = 32, MOST_BYTES = DEPTH * RN_STRIP_VECTORS * RN_MAX_LANES };
    const float sign = round / 2 ? -1 : 1, largest = round % 2 ? 255 : 15;
    rn_strip_weights w = {blank(MOST_BYTES, 1),
                          guarded_floats(RN_STRIP_VECTORS * RN_MAX_LANES, 1, 1),
                          .type = strip_types[round % 2],
                          .scale_type = RN_F32,
                          .depth = DEPTH,
                          .group = DEPTH,
                          .block = DEPTH,
                          .blocks = 1,
                          .int8 = kernels->strips_take_int8};
    void *row = blank(1, rn_strip_row_bytes(&w));
    float sum;
    kernels->strip_prepare(&w, guarded_floats(DEPTH, sign * 127, sign * 127), DEPTH, row);
    kernels->strip_product(
        &(rn_strip_job){&w, row, 1, 0, 1, {&sum, .low = -INFINITY, .high = INFINITY}});
    expect_close(sum, sign * 127 * largest * DEPTH, 0, 0);
}

KERNEL_TEST(strip_expand, 4 * 20)
{
    const size_t width = RN_STRIP_VECTORS * kernels->lanes, pitch = kernels->panel_columns;
    const size_t first = kernels->lanes * random_size(0, 3), columns = random_size(1, pitch);
    rn_strip_weights w = random_strips(strip_types[round % 4], random_size(1, 100),
                                       rn_round_up(first + columns, width));
    float *panel = blank(w.depth * pitch, sizeof(float));
    kernels->strip_expand(&w, first, columns, panel);
    for (size_t i = 0; i < w.depth * pitch; i++)
        if (i % pitch < columns)
            expect_close(panel[i], strip_weight(&w, width, first + i % pitch, i / pitch), 1e-6, i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(gemm),
                                       cmocka_unit_test(thin_gemm),
                                       cmocka_unit_test(grouped_gemm),
                                       cmocka_unit_test(depthwise),
                                       cmocka_unit_test(direct_depthwise),
                                       cmocka_unit_test(winograd),
                                       cmocka_unit_test(requantize),
                                       cmocka_unit_test(strip_product),
                                       cmocka_unit_test(strip_product_at_its_limits),
                                       cmocka_unit_test(strip_expand)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
