/* kernels.c: times the micro-kernels of every instruction set present, on data that stays in a near
 * cache, and gives the best set's speed-up over the one before it.
 *
 *     build/dev/tests/bench_kernels */
#include <math.h>
#include <stdio.h>

#include "base/system.h"
#include "cpu/kernels.h"

enum { ROWS = 48, COLUMNS = 64, DEPTH = 128, WORDS = 16384, MAX_LEVELS = 4 };

static _Alignas(64) float in[WORDS], weights[WORDS], out[WORDS];

static rn_sink dense_sink(size_t columns)
{
    return (rn_sink){out, (ptrdiff_t)columns, .low = 0, .high = INFINITY};
}

static void multiply(void (*kernel)(const rn_gemm_job *), size_t rows, size_t depth, size_t columns)
{
    const char *starts[ROWS];
    for (size_t row = 0; row < rows; row++)
        starts[row] = (const char *)(in + row * depth);
    kernel(&(rn_gemm_job){starts, rows, &(ptrdiff_t){0}, 1, depth, weights, columns,
                          .sink = dense_sink(columns)});
}

static void float_gemm(const rn_cpu_kernels *k)
{
    multiply(k->gemm[RN_WORDS_FLOAT], ROWS, DEPTH, COLUMNS);
}

static void integer_gemm(const rn_cpu_kernels *k)
{
    bool bytes = k->gemm[RN_WORDS_BYTES];
    multiply(k->gemm[bytes ? RN_WORDS_BYTES : RN_WORDS_PAIRS], ROWS, DEPTH / (bytes ? 4 : 2),
             COLUMNS);
}

static void matrix_vector(const rn_cpu_kernels *k)
{
    multiply(k->gemm[RN_WORDS_FLOAT], 1, DEPTH, 2 * COLUMNS);
}

static void thin_gemm(const rn_cpu_kernels *k)
{
    multiply(k->thin_gemm, ROWS, DEPTH, 2);
}

static void depthwise(const rn_cpu_kernels *k)
{
    const float *rows[] = {in, in + WORDS / 4, in + WORDS / 2};
    k->depthwise(&(rn_depthwise_job){rows,
                                     {1, 3, 1, 1},
                                     {ROWS, 3, 1, 1},
                                     RN_DEPTHWISE_CHANNELS,
                                     weights,
                                     false,
                                     dense_sink(RN_DEPTHWISE_CHANNELS)});
}

static void winograd(const rn_cpu_kernels *k)
{
    const float *pixels[6 * 6];
    for (size_t i = 0; i < RN_COUNT_OF(pixels); i++)
        pixels[i] = in + i * COLUMNS;
    float *points = out + WORDS / 2;
    k->winograd_input[1](points, COLUMNS, pixels, COLUMNS);
    k->winograd_output[1](
        &(rn_winograd_tile){points, COLUMNS, COLUMNS, 4, 4, 4, dense_sink(COLUMNS)});
}

static void requantize(const rn_cpu_kernels *k)
{
    k->requantize(&(rn_requantize_job){(uint8_t *)out,
                                       COLUMNS,
                                       (const int32_t *)in,
                                       ROWS,
                                       COLUMNS,
                                       {&(int32_t){1234567890}},
                                       {&(int32_t){-9}},
                                       0,
                                       0,
                                       UINT8_MAX});
}

static void widen(const rn_cpu_kernels *k)
{
    k->convert[RN_U8][RN_F32](&(rn_move_job){out, COLUMNS, in, COLUMNS, ROWS, COLUMNS});
}

static void transpose(const rn_cpu_kernels *k)
{
    k->transpose(&(rn_move_job){out, ROWS, in, COLUMNS, ROWS, COLUMNS});
}

static void max_pool(const rn_cpu_kernels *k)
{
    k->fold_columns[false][RN_FOLD_MAX](
        &(rn_fold_job){out, in, {3, 3}, {ROWS * COLUMNS, COLUMNS}, COLUMNS, 1, ROWS / 2, COLUMNS});
}

static void blend(const rn_cpu_kernels *k)
{
    k->blend(out, in, ROWS * COLUMNS, (const int32_t[]){0, 1}, weights, 2);
}

static void softmax(const rn_cpu_kernels *k)
{
    k->softmax_rows(&(rn_lines_job){out, in, ROWS / 2, DEPTH});
}

static void norm(const rn_cpu_kernels *k)
{
    k->norm_rows(&(rn_lines_job){out, in, ROWS / 2, DEPTH, .centered = true, .epsilon = 1e-5f});
}

static void lstm(const rn_cpu_kernels *k)
{
    k->lstm(&(rn_cell_job){in, weights, NULL, out, out + DEPTH, DEPTH, 1});
}

static void apply(const rn_cpu_kernels *k, rn_expr_op op)
{
    const rn_lanes x = {in, RN_GROUP * RN_WORD};
    k->lanewise[false][op](out, (const rn_lanes[]){x, x, x}, ROWS * COLUMNS);
}

static const struct {
    const char *name;
    void (*call)(const rn_cpu_kernels *k); /* or NULL to apply `op` */
    rn_expr_op op;
} cases[] = {
    {"float gemm", float_gemm},
    {"integer gemm", integer_gemm},
    {"matrix-vector", matrix_vector},
    {"thin gemm", thin_gemm},
    {"depthwise 3x3", depthwise},
    {"winograd 4x4", winograd},
    {"requantize", requantize},
    {"bytes to floats", widen},
    {"transpose", transpose},
    {"max pool 3x3", max_pool},
    {"resize", blend},
    {"softmax", softmax},
    {"norm", norm},
    {"lstm cell", lstm},
    {"add", NULL, RN_EXPR_ADD},
    {"exp", NULL, RN_EXPR_EXP},
    {"sigmoid", NULL, RN_EXPR_SIGMOID},
    {"tanh", NULL, RN_EXPR_TANH},
    {"erf", NULL, RN_EXPR_ERF},
};

/* The least of several batches. */
static double nanoseconds(size_t index, const rn_cpu_kernels *kernels)
{
    enum { BATCHES = 50, CALLS = 20 };
    double least = INFINITY;
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = rn_now();
        for (int call = 0; call < CALLS; call++) {
            if (cases[index].call)
                cases[index].call(kernels);
            else
                apply(kernels, cases[index].op);
        }
        least = fmin(least, rn_now() - start);
    }
    return 1e9 * least / CALLS;
}

int main(void)
{
    for (int i = 0; i < WORDS; i++)
        in[i] = sinf((float)i + 0.5f), weights[i] = cosf((float)i);
    int levels = 0;
    printf("%-16s", "ns a call");
    for (; levels < MAX_LEVELS && rn_cpu_kernels_at(levels); levels++)
        printf("%10s", rn_cpu_kernels_at(levels)->name);
    printf("%10s\n", "speed-up");

    for (size_t i = 0; i < RN_COUNT_OF(cases); i++) {
        double previous = NAN, latest = NAN;
        printf("%-16s", cases[i].name);
        for (int level = 0; level < levels; level++) {
            previous = latest, latest = nanoseconds(i, rn_cpu_kernels_at(level));
            printf("%10.0f", latest);
        }
        printf("%9.2fx\n", previous / latest);
    }
    return 0;
}
