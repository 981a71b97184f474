/* test_line_kernels.c: the kernels of reductions, softmax, norms, resizing and recurrent cells. */
#include <math.h>
#include <string.h>

#include "cpu/harness.h"
#include "ops/evaluate.h"

enum { LENGTHS = 70, LONG_LENGTH = 5000 };

/* Every tail, and then a few lines that are summed in two levels. */
static size_t length_of(size_t index)
{
    return index < LENGTHS - 2 ? index + 1 : LONG_LENGTH + index;
}

static void *fold_input(size_t count, bool integer)
{
    if (integer)
        return guarded_bytes(count, RN_WORD);
    float *numbers = guarded_floats(count, -1, random_size(0, 1) ? 1 : -0.5f);
    if (random_size(0, 3) == 0)
        numbers[random_size(0, count - 1)] = NAN;
    return numbers;
}

static void expect_fold(const rn_fold_job *job, size_t output, rn_fold_kind kind, bool integer)
{
    size_t count = job->counts[0] * job->counts[1];
    size_t first = output / job->columns * job->grid_step + output % job->columns;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t at =
            first + i / job->counts[1] * job->pitches[0] + i % job->counts[1] * job->pitches[1];
        double x = rn_load_float(integer ? RN_I32 : RN_F32, job->in, at);
        bool wins = i == 0 || isnan(x) || (kind == RN_FOLD_MIN ? x < total : x > total);
        total = kind == RN_FOLD_SUM ? total + x : wins ? x : total;
    }
    if (integer)
        expect_word(((uint32_t *)job->out)[output], (uint32_t)(int64_t)total, output);
    else if (kind == RN_FOLD_SUM)
        expect_close(((float *)job->out)[output], total / job->divisor, 1e-6 * (double)count,
                     output);
    else
        expect_close(((float *)job->out)[output], total, 0, output);
}

KERNEL_TEST(fold_rows, 6 * LENGTHS)
{
    bool integer = round % 2;
    rn_fold_kind kind = round / 2 % RN_FOLD_COUNT;
    size_t count = length_of(round / 6);
    rn_fold_job job = {blank(1, RN_WORD), fold_input(count, integer), {1, count}, {0, 1}, 1, 1};
    kernels->fold_row[integer][kind](job.out, job.in, count);
    expect_fold(&job, 0, kind, integer);
}

KERNEL_TEST(fold_columns, 6 * LENGTHS)
{
    bool integer = round % 2;
    rn_fold_kind kind = round / 2 % RN_FOLD_COUNT;
    rn_fold_job job = {.counts = {random_size(1, 3)}, .columns = 1 + round / 6, .divisor = 3};
    job.counts[1] = random_size(0, 9) ? random_size(1, 4) : random_size(120, 260);
    job.pitches[1] = job.columns + random_size(0, 2);
    size_t span = span_of(job.counts[1], job.columns, job.pitches[1]);
    job.pitches[0] = span + random_size(0, 2);
    job.grids = random_size(1, 3), job.grid_step = random_size(0, 9);
    span = span_of(job.counts[0], span, job.pitches[0]);
    job.in = fold_input(span_of(job.grids, span, job.grid_step), integer);
    job.out = blank(job.grids * job.columns, RN_WORD);
    kernels->fold_columns[integer][kind](&job);
    for (size_t i = 0; i < job.grids * job.columns; i++)
        expect_fold(&job, i, kind, integer);
}

/* Few distinct words, so that ties are common. As floats the last three are -0, infinity and NaN.
 */
static const int32_t *tied_words(size_t count)
{
    static const int32_t choices[] = {0,         1,         0x3f800000, -0x40800000,
                                      -0x800000, INT32_MIN, 0x7f800000, INT32_MAX};
    size_t first = random_size(0, RN_COUNT_OF(choices) - 1);
    size_t last = random_size(first, RN_COUNT_OF(choices) - 1);
    int32_t *words = blank(count, RN_WORD);
    for (size_t i = 0; i < count; i++)
        words[i] = choices[random_size(0, 9) ? first : random_size(first, last)];
    return words;
}

static size_t expected_extreme(const rn_extremes_job *job, size_t first, size_t step)
{
    rn_type type = job->integer ? RN_I32 : RN_F32;
    size_t position = 0;
    for (size_t i = 1; i < job->length; i++) {
        double best = rn_load_float(type, job->in, first + position * step);
        double x = rn_load_float(type, job->in, first + i * step);
        bool ties = x == best || (isnan(x) && isnan(best));
        if (ties ? job->last_wins : isnan(x) || (job->largest ? x > best : x < best))
            position = i;
    }
    return position;
}

KERNEL_TEST(extremes, 16 * LENGTHS)
{
    bool columns = round & 1;
    rn_extremes_job job = {.integer = round & 2, .largest = round & 4, .last_wins = round & 8};
    job.count = columns ? 1 + round / 16 : random_size(1, 3);
    job.length = columns ? random_size(1, 30) : length_of(round / 16);
    job.pitch = columns ? job.count + random_size(0, 2) : 1;
    job.in =
        tied_words(columns ? span_of(job.length, job.count, job.pitch) : job.count * job.length);
    job.out = blank(job.count, RN_WORD);
    (columns ? kernels->column_extremes : kernels->row_extremes)(&job);
    for (size_t line = 0; line < job.count; line++)
        expect_word(job.out[line],
                    expected_extreme(&job, columns ? line : line * job.length, job.pitch), line);
}

KERNEL_TEST(blend, 35)
{
    static const int32_t positions[] = {2, 0, 1, 2};
    size_t columns = 1 + round, taps = random_size(0, RN_COUNT_OF(positions));
    float *in = guarded_floats(3 * columns, -1, 1), *weights = guarded_floats(taps, -1, 1);
    float *out = blank(columns, RN_WORD);
    kernels->blend(out, in, columns, positions, weights, taps);
    for (size_t column = 0; column < columns; column++) {
        double sum = 0;
        for (size_t t = 0; t < taps; t++)
            sum += (double)weights[t] * in[positions[t] * columns + column];
        expect_close(out[column], sum, 1e-6, column);
    }
}

/* Rows have a pitch of 0 here. */
static rn_lines_job random_lines(size_t round, float low, float high)
{
    bool columns = round % 2;
    size_t index = round / 4;
    rn_lines_job job = {.group = columns ? random_size(1, 5) : 1, .epsilon = 1e-3f};
    job.log = job.centered = round / 2 % 2;
    job.count = columns ? (index + 1) * job.group : random_size(1, 3);
    job.length = !columns ? length_of(index) : index % 16 ? random_size(1, 6) : 300;
    job.pitch = columns ? job.count + random_size(0, 2) : 0;
    size_t count = columns ? span_of(job.length, job.count, job.pitch) : job.count * job.length;
    job.in = guarded_floats(count, low, high);
    job.out = blank(count, RN_WORD);
    return job;
}

/* Element i of `group` neighbouring lines from `line` on. */
static size_t element_of(const rn_lines_job *job, size_t line, size_t group, size_t i)
{
    return job->pitch ? i / group * job->pitch + line + i % group : line * job->length + i;
}

KERNEL_TEST(softmax, 4 * LENGTHS)
{
    rn_lines_job job = random_lines(round, round % 3 ? 995 : 900, 1000);
    ((float *)job.in)[0] = round % 5 ? -INFINITY : NAN;
    (job.pitch ? kernels->softmax_columns : kernels->softmax_rows)(&job);
    for (size_t line = 0; line < job.count; line++) {
        double largest = -INFINITY, total = 0;
        for (size_t i = 0; i < job.length; i++)
            largest = fmax(largest, job.in[element_of(&job, line, 1, i)]);
        for (size_t i = 0; i < job.length; i++)
            total += exp(job.in[element_of(&job, line, 1, i)] - largest);
        for (size_t i = 0; i < job.length; i++) {
            size_t at = element_of(&job, line, 1, i);
            double want =
                job.log ? job.in[at] - largest - log(total) : exp(job.in[at] - largest) / total;
            expect_close(job.out[at], want, 2e-6 * (fabs(want) + (job.log ? 1 : 1e-30)), at);
        }
    }
    if (job.pitch)
        expect_blank_gaps(job.out, job.length, job.count, job.pitch, RN_WORD);
}

KERNEL_TEST(norm, 4 * LENGTHS)
{
    rn_lines_job job = random_lines(round, 1, 4);
    (job.pitch ? kernels->norm_columns : kernels->norm_rows)(&job);
    size_t count = job.length * job.group;
    for (size_t line = 0; line < job.count; line += job.group) {
        double mean = 0, variance = job.epsilon;
        for (size_t i = 0; i < count && job.centered; i++)
            mean += job.in[element_of(&job, line, job.group, i)] / (double)count;
        for (size_t i = 0; i < count; i++)
            variance += pow(job.in[element_of(&job, line, job.group, i)] - mean, 2) / (double)count;
        for (size_t i = 0; i < count; i++) {
            size_t at = element_of(&job, line, job.group, i);
            expect_close(job.out[at], (job.in[at] - mean) / sqrt(variance), 1e-5, at);
        }
    }
    if (job.pitch)
        expect_blank_gaps(job.out, job.length, job.count, job.pitch, RN_WORD);
}

#define CELL_TOLERANCE 2e-6

/* `before` gets the first hidden state, followed by the first cell. */
static rn_cell_job random_cell(size_t size, size_t gates, float **before)
{
    rn_cell_job job = {guarded_floats(gates * size, -3, 3), .size = size};
    job.q = guarded_floats(gates * size, -3, 3);
    *before = guarded_floats(2 * size, -2, 2);
    job.hidden = memcpy(blank(size, RN_WORD), *before, size * RN_WORD);
    job.cell = memcpy(blank(size, RN_WORD), *before + size, size * RN_WORD);
    return job;
}

static double gate(const rn_cell_job *job, size_t number, size_t i)
{
    return (double)job->p[number * job->size + i] + job->q[number * job->size + i];
}

KERNEL_TEST(lstm, 2 * 19)
{
    float *before;
    rn_cell_job job = random_cell(1 + round / 2, 4, &before);
    job.cell_limit = round % 2 ? 0.75f : 0;
    kernels->lstm(&job);
    for (size_t i = 0; i < job.size; i++) {
        double cell = rn_sigmoid(gate(&job, 1, i)) * before[job.size + i] +
                      rn_sigmoid(gate(&job, 0, i)) * tanh(gate(&job, 2, i));
        cell = job.cell_limit > 0 ? fmin(fmax(cell, -job.cell_limit), job.cell_limit) : cell;
        expect_close(job.cell[i], cell, CELL_TOLERANCE, i);
        expect_close(job.hidden[i], rn_sigmoid(gate(&job, 3, i)) * tanh(cell), CELL_TOLERANCE, i);
    }
}

KERNEL_TEST(gru, 3 * 19)
{
    float *before;
    rn_cell_job job = random_cell(1 + round / 3, 3, &before);
    job.reset_applied = round % 3 == 0;
    job.reset_bias = round % 3 == 1 ? guarded_floats(job.size, -1, 1) : NULL;
    kernels->gru_reset(&job);
    kernels->gru(&job);
    for (size_t i = 0; i < job.size; i++) {
        double update = rn_sigmoid(gate(&job, 0, i)), reset = rn_sigmoid(gate(&job, 1, i));
        double q = job.q[2 * job.size + i] + (job.reset_bias ? job.reset_bias[i] : 0.0);
        double candidate = tanh(job.p[2 * job.size + i] + (job.reset_applied ? q : reset * q));
        expect_close(job.cell[i], reset * before[i], CELL_TOLERANCE, i);
        expect_close(job.hidden[i], (1 - update) * candidate + update * before[i], CELL_TOLERANCE,
                     i);
    }
}

KERNEL_TEST(rnn, 2 * 19)
{
    float *before;
    rn_cell_job job = random_cell(1 + round / 2, 1, &before);
    (round % 2 ? kernels->rnn_relu : kernels->rnn_tanh)(&job);
    for (size_t i = 0; i < job.size; i++)
        expect_close(job.hidden[i], round % 2 ? fmax(gate(&job, 0, i), 0) : tanh(gate(&job, 0, i)),
                     CELL_TOLERANCE, i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fold_rows), cmocka_unit_test(fold_columns), cmocka_unit_test(extremes),
        cmocka_unit_test(blend),     cmocka_unit_test(softmax),      cmocka_unit_test(norm),
        cmocka_unit_test(lstm),      cmocka_unit_test(gru),          cmocka_unit_test(rnn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
