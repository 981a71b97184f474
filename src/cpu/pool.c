/* pool.c: pooling over one or two axes, a run of like windows at a time. */
#include "ops/pool.h"

#include "cpu/drivers.h"
#include "cpu/epilogue.h"
#include "cpu/move.h"

/* The taps of one output position along one axis. */
typedef struct {
    int64_t first;   /* input position */
    int64_t count;   /* at least 1 */
    int64_t counted; /* towards a mean's divisor */
    int64_t alike;   /* this many positions from here on differ only by the stride */
} reach;

typedef struct {
    int in, out;
    void (*kernel)(const rn_fold_job *job);
    bool mean;
    int64_t stride; /* along the last axis */
    int64_t channels, inputs[2], outputs[2], dilations[2];
    const reach *reaches[2];
} pool_state;

static void pool_rows(const void *state, const rn_cpu_range *range)
{
    const pool_state *s = state;
    const int32_t *in = rn_cpu_at(range, s->in);
    int32_t *out = rn_cpu_at(range, s->out);
    rn_fold_job job = {
        .pitches = {s->dilations[0] * s->inputs[1] * s->channels, s->dilations[1] * s->channels},
        .columns = s->channels,
        .divisor = 1,
        .grid_step = s->stride * s->channels};
    for (int64_t pixel = range->first; pixel < range->end;) {
        int64_t row = pixel / s->outputs[1];
        const reach *y = &s->reaches[0][row % s->outputs[0]];
        int64_t top = (row / s->outputs[0] * s->inputs[0] + y->first) * s->inputs[1];
        for (int64_t i = pixel % s->outputs[1]; i < s->outputs[1] && pixel < range->end;) {
            const reach *x = &s->reaches[1][i];
            job.out = out + pixel * s->channels;
            job.in = in + (top + x->first) * s->channels;
            job.counts[0] = y->count, job.counts[1] = x->count;
            job.grids = rn_min_i64(x->alike, range->end - pixel);
            if (s->mean)
                job.divisor = (float)(y->counted * x->counted);
            s->kernel(&job);
            i += job.grids, pixel += job.grids;
        }
    }
}

static void count_alike(reach *reaches, int64_t count, int64_t stride)
{
    reaches[count - 1].alike = 1;
    for (reach *r = reaches + count - 1; r > reaches; r--) {
        bool same = r[-1].count == r->count && r[-1].counted == r->counted &&
                    r[-1].first + stride == r->first;
        r[-1].alike = same ? r->alike + 1 : 1;
    }
}

/* False if a window misses the input. An axis of -1 has one element. */
static bool measure_axis(rn_cpu_draft *d, pool_state *s, int slot, int k)
{
    static const reach single = {0, 1, 1, 1};
    const rn_pool_attrs *attrs = d->node->attrs;
    s->inputs[slot] = s->outputs[slot] = s->dilations[slot] = 1;
    s->reaches[slot] = &single;
    if (k < 0)
        return true;

    const rn_window_axis *axis = &attrs->window.axes[k];
    int64_t extent = s->inputs[slot] = rn_dim(d->node->in[0], k + 1);
    s->outputs[slot] = rn_dim(d->node->out[0], k + 1);
    s->dilations[slot] = rn_min_i64(axis->dilation, extent);
    reach *reaches = rn_draft_alloc(d->draft, (size_t)s->outputs[slot] * sizeof *reaches);
    if (!reaches)
        return false;
    for (int64_t i = 0, tap; i < s->outputs[slot]; i++) {
        reaches[i].counted = rn_window_taps_within(axis, i, -attrs->counted_before[k],
                                                   extent + attrs->counted_after[k], &tap);
        reaches[i].count = rn_window_taps_within(axis, i, 0, extent, &tap);
        reaches[i].first = i * axis->stride + tap * axis->dilation - axis->before;
        if (reaches[i].count == 0)
            return false;
    }
    count_alike(reaches, s->outputs[slot], axis->stride);
    s->reaches[slot] = reaches;
    s->stride = rn_min_i64(axis->stride, extent);
    return true;
}

bool rn_cpu_pooling(rn_cpu_draft *d)
{
    enum { CYCLES_PER_WINDOW = 20, MAX_AXIS = 1 << 20 };
    const rn_node *node = d->node;
    const rn_pool_attrs *attrs = node->attrs;
    int rank = attrs->window.rank;
    pool_state s = {.mean = attrs->kind == RN_POOL_MEAN, .channels = rn_dim(node->in[0], -1)};
    if (rank > 2 || rn_dim(node->out[0], 1) > MAX_AXIS || rn_dim(node->out[0], rank) > MAX_AXIS ||
        !measure_axis(d, &s, 0, rank - 2) || !measure_axis(d, &s, 1, rank - 1))
        return false;

    rn_cpu_begin(d, "fold windows");
    bool integer = !rn_type_is_float(node->in[0]->type);
    s.kernel =
        d->kernels->fold_columns[integer][attrs->kind == RN_POOL_MAX ? RN_FOLD_MAX : RN_FOLD_SUM];
    s.in = rn_cpu_read_words(d, node->in[0]);
    rn_cpu_result result = rn_cpu_declare_result(d);
    s.out = result.words;
    int64_t pixels = rn_count(node->out[0]) / s.channels;
    double vectors = (double)rn_ceil_div(s.channels, d->kernels->lanes);
    rn_cpu_phase(d, pool_rows, &s, sizeof s, pixels,
                 (double)pixels *
                     (CYCLES_PER_WINDOW + vectors * (double)rn_window_taps(&attrs->window)));
    rn_cpu_finish_result(d, result);
    return true;
}
