/* test_attention_kernels.c: attention over blocks of keys, and the moves to and from its panels. */
#include <math.h>

#include "cpu/harness.h"

enum { ROUNDS = 70, BLOCKS = 2, MOST_KEYS = 64, MOST_LANES = 2 * RN_MAX_LANES };

static size_t whole(size_t rows)
{
    return (rows + RN_MAX_LANES - 1) / RN_MAX_LANES * RN_MAX_LANES;
}

KERNEL_TEST(panels, ROUNDS)
{
    size_t lanes = 2 * (size_t)kernels->lanes, count = random_size(1, lanes), columns = 1 + round;
    float *rows[MOST_LANES], *back[MOST_LANES], *scales = guarded_floats(lanes, 1, 2);
    for (size_t r = 0; r < count; r++) {
        rows[r] = guarded_floats(columns, -1, 1);
        back[r] = blank(columns, RN_WORD);
    }
    float *panel = blank(whole(columns) * lanes, RN_WORD);
    kernels->rows_to_panel(&(rn_panel_job){panel, rows, count, columns, scales});
    panel[0] = NAN;
    scales[0] = 0;
    kernels->panel_to_rows(&(rn_panel_job){panel, back, count, columns, scales});
    for (size_t r = 0; r < count; r++)
        for (size_t i = 0; i < columns; i++)
            expect_close(back[r][i], rows[r][i] * scales[r] * scales[r], 1e-6, r * columns + i);
}

static double weight_of(const rn_attend_job *job, size_t lanes, size_t lane, size_t key)
{
    int32_t number = job->first + (int32_t)key;
    if (lanes > 1 && (number < job->from[lane] || number >= job->until[lane]))
        return 0;
    double score = 0;
    for (size_t i = 0; i < job->width; i++)
        score += (double)job->queries[i * lanes + lane] * job->keys[key * job->key_pitch + i];
    if (job->softcap > 0)
        score = job->softcap * tanh(score / job->softcap);
    return exp(score + (!job->bias ? 0 : job->bias[job->bias_by_key ? key : key * lanes + lane]));
}

/* Sums and totals are compared without the peak that they are kept relative to. */
static void expect_attention(const rn_attend_job *jobs, size_t lanes, size_t lane)
{
    size_t width = jobs->value_width;
    double total = 0, sums[ROUNDS] = {0}, unit = exp((double)jobs->peaks[lane]);
    for (const rn_attend_job *job = jobs; job < jobs + BLOCKS; job++) {
        for (size_t key = 0; key < job->count; key++) {
            double weight = weight_of(job, lanes, lane, key);
            total += weight;
            for (size_t i = 0; i < width; i++)
                sums[i] += weight * job->values[key * job->value_pitch + i];
        }
    }
    expect_close((float)(jobs->totals[lane] * unit), total, 1e-5 * total, lane);
    for (size_t i = 0; i < width; i++)
        expect_close((float)(jobs->sums[i * lanes + lane] * unit), sums[i], 1e-5 * total, i);
}

static void check_attention(void (*attend)(const rn_attend_job *), size_t lanes, size_t round)
{
    int32_t from[MOST_LANES], until[MOST_LANES];
    rn_attend_job job = {
        .width = 1 + round, .value_width = ROUNDS - round, .from = from, .until = until};
    job.queries = guarded_floats(job.width * lanes, -1, 1);
    job.query_count = random_size(1, lanes);
    job.key_pitch = (ptrdiff_t)(job.width + random_size(0, 3));
    job.value_pitch = (ptrdiff_t)(job.value_width + random_size(0, 3));
    job.softcap = random_size(0, 1) ? 2 : 0;
    job.peaks = blank(lanes, RN_WORD);
    job.totals = guarded_floats(lanes, 0, 0);
    job.sums = guarded_floats(lanes > 1 ? whole(job.value_width) * lanes : job.value_width, 0, 0);
    for (size_t lane = 0; lane < lanes; lane++) {
        job.peaks[lane] = -INFINITY;
        from[lane] = (int32_t)random_size(0, MOST_KEYS / 2);
        until[lane] = (int32_t)random_size(0, BLOCKS * MOST_KEYS);
    }

    rn_attend_job jobs[BLOCKS];
    for (int i = 0; i < BLOCKS; i++, job.first += (int32_t)job.count) {
        job.count = random_size(1, MOST_KEYS);
        job.keys = guarded_floats(span_of(job.count, job.width, (size_t)job.key_pitch), -1, 1);
        job.values =
            guarded_floats(span_of(job.count, job.value_width, (size_t)job.value_pitch), -1, 1);
        job.bias_by_key = random_size(0, 1);
        job.bias = random_size(0, 2)
                       ? guarded_floats(job.count * (job.bias_by_key ? 1 : lanes), -3, 3)
                       : NULL;
        job.scores = blank(whole(job.count) * lanes, RN_WORD);
        jobs[i] = job;
        attend(&job);
    }
    for (size_t lane = 0; lane < job.query_count; lane++)
        expect_attention(jobs, lanes, lane);
}

KERNEL_TEST(a_panel_of_queries, ROUNDS)
{
    check_attention(kernels->attend_lanes, 2 * (size_t)kernels->lanes, round);
}

KERNEL_TEST(one_query, ROUNDS)
{
    check_attention(kernels->attend_one, 1, round);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(panels),
        cmocka_unit_test(a_panel_of_queries),
        cmocka_unit_test(one_query),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
