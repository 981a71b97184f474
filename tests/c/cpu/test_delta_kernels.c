/* test_delta_kernels.c: the kernels of the gated delta rule and of the causal conv. */
#include <math.h>
#include <string.h>

#include "cpu/harness.h"
#include "ops/products.h"

#define TOLERANCE 1e-5

static double unit_factor(const float *x, size_t count, float epsilon)
{
    double squares = epsilon;
    for (size_t i = 0; i < count; i++)
        squares += (double)x[i] * x[i];
    return epsilon < 0 ? 1 : 1 / sqrt(squares);
}

KERNEL_TEST(token_vectors, 2 * 35)
{
    size_t rows = 1 + round / 2, readers = random_size(1, 3);
    rn_delta_token_job job = {blank((RN_DELTA_READS + readers) * rows, RN_WORD),
                              .rows = rows,
                              .readers = readers,
                              .decay = -0.5f,
                              .scale = 0.75f,
                              .query_epsilon = round % 3 ? 0.25f : -1,
                              .key_epsilon = round % 4 ? 0 : -1};
    job.queries = guarded_floats(readers * rows, -1, 1);
    job.key = guarded_floats(rows, -1, 1);
    job.decays = round % 2 ? guarded_floats(rows, -3, 0) : NULL;
    kernels->delta_token(&job);
    for (size_t i = 0; i < rows; i++) {
        double kept = exp((double)(job.decays ? job.decays[i] : job.decay));
        double key = job.key[i] * unit_factor(job.key, rows, job.key_epsilon);
        expect_close(job.vectors[RN_DELTA_KEPT * rows + i], kept, TOLERANCE, i);
        expect_close(job.vectors[RN_DELTA_WRITE * rows + i], key, TOLERANCE, i);
        expect_close(job.vectors[RN_DELTA_RECALL * rows + i], kept * key, TOLERANCE, i);
        for (size_t r = 0; r < readers; r++) {
            const float *query = job.queries + r * rows;
            expect_close(job.vectors[(RN_DELTA_READS + r) * rows + i],
                         job.scale * unit_factor(query, rows, job.query_epsilon) * query[i],
                         TOLERANCE, i);
        }
    }
}

#define MAX_ROWS 9

static double dot(const double *column, const float *vector, size_t rows)
{
    double sum = 0;
    for (size_t i = 0; i < rows; i++)
        sum += column[i] * vector[i];
    return sum;
}

static void check_column(const rn_delta_job *job, const float *first, size_t j)
{
    size_t rows = job->rows;
    double column[MAX_ROWS];
    for (size_t i = 0; i < rows; i++)
        column[i] = first[i * job->columns + j];
    for (size_t t = 0; t < job->tokens; t++) {
        const float *token = job->vectors + t * (RN_DELTA_READS + job->readers) * rows;
        double update = job->values[t * job->value_pitch + j];
        if (job->betas)
            update = job->betas[t] * (update - dot(column, token + RN_DELTA_RECALL * rows, rows));
        for (size_t i = 0; i < rows; i++)
            column[i] = column[i] * token[RN_DELTA_KEPT * rows + i] +
                        token[RN_DELTA_WRITE * rows + i] * update;
        for (size_t r = 0; r < job->readers; r++)
            expect_close(job->out[t * job->out_pitch + r * job->columns + j],
                         dot(column, token + (RN_DELTA_READS + r) * rows, rows), TOLERANCE, j);
    }
    for (size_t i = 0; i < rows; i++)
        expect_close(job->to[i * job->columns + j], column[i], TOLERANCE, j);
}

KERNEL_TEST(state_updates, 2 * 70)
{
    rn_delta_job job = {.columns = 1 + round / 2};
    job.rows = random_size(1, MAX_ROWS);
    job.readers = random_size(1, 2);
    job.tokens = random_size(1, 4);
    job.value_pitch = job.columns + 3;
    job.out_pitch = job.readers * job.columns + 1;

    size_t size = job.rows * job.columns, out_columns = job.readers * job.columns;
    const float *first = guarded_floats(size, -1, 1);
    job.to = blank(size, RN_WORD);
    job.upcoming = job.from = random_bits() % 2 ? memcpy(job.to, first, size * RN_WORD) : first;
    job.strip = blank(job.rows * RN_DELTA_STRIP, RN_WORD);
    job.vectors = guarded_floats(job.tokens * (RN_DELTA_READS + job.readers) * job.rows, -1, 1);
    job.betas = round % 3 ? guarded_floats(job.tokens, 0, 1) : NULL;
    job.values = guarded_floats(span_of(job.tokens, job.columns, job.value_pitch), -1, 1);
    job.out = blank(span_of(job.tokens, out_columns, job.out_pitch), RN_WORD);
    kernels->delta(&job);
    for (size_t j = 0; j < job.columns; j++)
        check_column(&job, first, j);
    expect_blank_gaps(job.out, job.tokens, out_columns, job.out_pitch, RN_WORD);
}

KERNEL_TEST(taps, 2 * 35)
{
    enum { MAX_TAPS = 5 };
    const float *rows[MAX_TAPS];
    size_t columns = 1 + round / 2;
    rn_taps_job job = {blank(columns, RN_WORD), rows, .columns = columns,
                       .weight_pitch = columns + 2, .silu = round % 2};
    job.taps = random_size(1, MAX_TAPS);
    job.weights = guarded_floats(span_of(job.taps, columns, job.weight_pitch), -1, 1);
    job.bias = round % 3 ? guarded_floats(columns, -1, 1) : NULL;
    for (size_t t = 0; t < job.taps; t++)
        rows[t] = guarded_floats(columns, -2, 2);
    kernels->weigh_taps(&job);
    for (size_t i = 0; i < columns; i++) {
        double sum = job.bias ? job.bias[i] : 0;
        for (size_t t = 0; t < job.taps; t++)
            sum += (double)rows[t][i] * job.weights[t * job.weight_pitch + i];
        expect_close(job.out[i], job.silu ? sum * rn_sigmoid(sum) : sum, TOLERANCE, i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(token_vectors),
        cmocka_unit_test(state_updates),
        cmocka_unit_test(taps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
