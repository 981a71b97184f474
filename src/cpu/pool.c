/* pool.c: pooling, a run of like windows at a time.
 *
 * A pass takes one or two axes. Windows are boxes, so more axes only need more passes. */
#include "ops/pool.h"

#include <string.h>

#include "cpu/drivers.h"
#include "cpu/epilogue.h"
#include "cpu/move.h"

enum { BYTE_LANES = 16 };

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
    int64_t size;   /* of an element as the kernel takes it */
    int64_t stride; /* along the last axis */
    int64_t pixels, taps, channels, inputs[2], outputs[2], dilations[2];
    const reach *reaches[2];
} pool_state;

static inline void keep_larger(uint8_t *restrict best, const uint8_t *bytes, uint8_t flip)
{
    for (int i = 0; i < BYTE_LANES; i++) {
        uint8_t next = bytes[i] ^ flip;
        best[i] = next > best[i] ? next : best[i];
    }
}

/* A fold of bytes as they are, where pitches count bytes. Every instruction set has the maximum of
 * sixteen unsigned ones, which flipping the top bit makes of the signed. */
static inline void max_of_bytes(const rn_fold_job *shared, uint8_t flip)
{
    const rn_fold_job job = *shared;
    for (size_t grid = 0; grid < job.grids; grid++) {
        for (size_t column = 0; column < job.columns; column += BYTE_LANES) {
            column = rn_min_i64(column, job.columns - BYTE_LANES); /* the last ones overlap */
            const uint8_t *in = (const uint8_t *)job.in + grid * job.grid_step + column;
            uint8_t best[BYTE_LANES] = {0};
            for (size_t y = 0; y < job.counts[0]; y++)
                for (size_t x = 0; x < job.counts[1]; x++)
                    keep_larger(best, in + y * job.pitches[0] + x * job.pitches[1], flip);
            for (int i = 0; i < BYTE_LANES; i++)
                best[i] ^= flip;
            memcpy((uint8_t *)job.out + grid * job.columns + column, best, sizeof best);
        }
    }
}

static void max_of_uint8(const rn_fold_job *job)
{
    max_of_bytes(job, 0);
}

static void max_of_int8(const rn_fold_job *job)
{
    max_of_bytes(job, 0x80);
}

static void pool_rows(const void *state, const rn_cpu_range *range)
{
    const pool_state *s = state;
    const char *in = rn_cpu_at(range, s->in);
    char *out = rn_cpu_at(range, s->out);
    rn_fold_job job = {
        .pitches = {s->dilations[0] * s->inputs[1] * s->channels, s->dilations[1] * s->channels},
        .divisor = 1,
        .grid_step = s->stride * s->channels};
    for (int64_t pixel = range->first; pixel < range->end;) {
        int64_t row = pixel / s->outputs[1];
        const reach *y = &s->reaches[0][row % s->outputs[0]];
        int64_t top = (row / s->outputs[0] * s->inputs[0] + y->first) * s->inputs[1];
        for (int64_t i = pixel % s->outputs[1]; i < s->outputs[1] && pixel < range->end;) {
            const reach *x = &s->reaches[1][i];
            job.out = out + pixel * s->channels * s->size;
            job.in = in + (top + x->first) * s->channels * s->size;
            job.counts[0] = y->count, job.counts[1] = x->count;
            job.grids = rn_min_i64(x->alike, range->end - pixel);
            if (s->mean)
                job.divisor = (float)(y->counted * x->counted);
            i += job.grids, pixel += job.grids;
            job.columns = s->channels;
            if (s->stride == 1) /* neighbouring windows are just more columns */
                job.columns *= job.grids, job.grids = 1;
            s->kernel(&job);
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
    enum { MAX_AXIS = 1 << 20 };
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
    if (s->outputs[slot] > MAX_AXIS)
        return false;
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

/* Whether the bytes need not become words. */
static bool stays_in_bytes(const rn_node *node)
{
    const rn_value *x = node->in[0];
    return ((const rn_pool_attrs *)node->attrs)->kind == RN_POOL_MAX && node->expr.count == 0 &&
           rn_type_is_byte(x->type) && rn_dim(x, -1) >= BYTE_LANES;
}

/* Plans the pass over `count` axes from `first` on. Later axes are still as long as the input's,
 * and count as channels. */
static bool measure_pass(rn_cpu_draft *d, pool_state *s, int first, int count)
{
    const rn_pool_attrs *attrs = d->node->attrs;
    const rn_value *x = d->node->in[0];
    int last = first + count - 1;
    bool integer = !rn_type_is_float(x->type);
    *s = (pool_state){.mean = attrs->kind == RN_POOL_MEAN,
                      .pixels = rn_shape_product(&d->node->out[0]->shape, 0, last + 2),
                      .channels = rn_shape_product(&x->shape, last + 2, x->shape.rank),
                      .taps = attrs->window.axes[last].size *
                              (count == 2 ? attrs->window.axes[first].size : 1)};
    s->kernel =
        d->kernels->fold_columns[integer][attrs->kind == RN_POOL_MAX ? RN_FOLD_MAX : RN_FOLD_SUM];
    s->size = RN_WORD;
    if (stays_in_bytes(d->node))
        s->kernel = x->type == RN_I8 ? max_of_int8 : max_of_uint8, s->size = 1;
    return (double)s->pixels * (double)s->channels <= (double)RN_MAX_ELEMENTS &&
           measure_axis(d, s, 0, count == 2 ? first : -1) && measure_axis(d, s, 1, last);
}

/* Two axes share a pass where that saves a trip through memory. It does not pay for wide windows,
 * whose rows would be combined again and again, nor for channels too few to fill a vector. */
static int axes_in_pass(const rn_cpu_draft *d, int first)
{
    enum { MAX_JOINT_OVERLAP = 3 };
    const rn_window *window = &((const rn_pool_attrs *)d->node->attrs)->window;
    if (first != window->rank - 2 || rn_dim(d->node->in[0], -1) < d->kernels->lanes)
        return 1;
    const rn_window_axis *last = &window->axes[first + 1];
    return rn_ceil_div(last->size, last->stride) <= MAX_JOINT_OVERLAP ? 2 : 1;
}

/* Every window holds an element, so these have one each, and every element has one. */
static bool only_copies(const pool_state *s)
{
    return s->taps == 1 && s->inputs[0] == s->outputs[0] && s->inputs[1] == s->outputs[1];
}

bool rn_cpu_pooling(rn_cpu_draft *d)
{
    enum { CYCLES_PER_WINDOW = 20 };
    int rank = ((const rn_pool_attrs *)d->node->attrs)->window.rank, pass_count = 0;
    pool_state passes[RN_MAX_SPATIAL];
    for (int first = 0, count; first < rank; first += count) {
        count = axes_in_pass(d, first);
        if (!measure_pass(d, &passes[pass_count], first, count))
            return false;
        bool is_needed = pass_count == 0 && first + count == rank;
        pass_count += is_needed || !only_copies(&passes[pass_count]);
    }

    rn_cpu_begin(d, "fold windows");
    const bool bytes = stays_in_bytes(d->node);
    int in = bytes ? rn_draft_read(d->draft, d->node->in[0]) : rn_cpu_read_words(d, d->node->in[0]);
    rn_cpu_result result = bytes ? rn_cpu_declare_output(d) : rn_cpu_declare_result(d);
    for (int i = 0; i < pass_count; i++) {
        pool_state *s = &passes[i];
        s->in = in;
        in = s->out = i == pass_count - 1 ? result.words
                                          : rn_cpu_scratch(d, s->pixels * s->channels * s->size);
        double vectors = (double)rn_ceil_div(s->channels, d->kernels->lanes);
        rn_cpu_phase(d, pool_rows, s, sizeof *s, s->pixels,
                     (double)s->pixels * (CYCLES_PER_WINDOW + vectors * (double)s->taps));
    }
    rn_cpu_finish_result(d, result);
    return true;
}
