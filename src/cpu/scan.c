/* scan.c: sort and cumulative, which go through each line of [outer, length, inner] in order. */
#include <string.h>

#include "cpu/drivers.h"
#include "ops/cumulative.h"
#include "ops/sort.h"

/* An item is a line. */
typedef struct {
    int in, out, positions;
    int64_t lines, length, inner;
    bool integer;
    rn_cpu_private entries;
    int64_t capacity; /* `entries` has room for twice as many */
} scan_state;

/* False unless the input and the first output are both float32 or both int32. */
static bool measure_lines(const rn_node *node, int axis, scan_state *s)
{
    const rn_value *x = node->in[0];
    s->length = rn_dim(x, axis);
    s->lines = rn_count(x) / s->length;
    s->inner = rn_shape_product(&x->shape, axis + 1, x->shape.rank);
    s->integer = x->type == RN_I32;
    return (s->integer || x->type == RN_F32) && node->out[0]->type == x->type;
}

/* Where a line starts in a tensor whose lines have `length` elements. */
static int64_t line_start(const scan_state *s, int64_t line, int64_t length)
{
    return line / s->inner * length * s->inner + line % s->inner;
}

/* ---- Sorting ---- */

/* A key in the upper half and a position in the lower, so that entries sort stably. */
typedef uint64_t entry;
enum { POSITION_BITS = 32, FEW = 32, GLANCE = 16 };

/* Sorts as the word does, with NaN above everything and both zeros equal. */
static uint32_t order_key(uint32_t word, bool integer)
{
    const uint32_t sign = 1u << 31, infinity = 0x7f800000, size = word & ~sign;
    if (integer)
        return word ^ sign;
    uint32_t negative = -(word >> 31); /* a mask, since no processor can predict a sign */
    return size > infinity ? UINT32_MAX : sign + ((size ^ negative) - negative);
}

static void merge(entry *out, const entry *in, int64_t middle, int64_t end)
{
    int64_t left = 0, right = middle;
    while (left < middle && right < end) {
        bool from_right = in[right] < in[left];
        *out++ = from_right ? in[right] : in[left];
        right += from_right, left += !from_right;
    }
    while (left < middle)
        *out++ = in[left++];
    while (right < end)
        *out++ = in[right++];
}

/* `spare` has room for `count` entries too. */
static void merge_sort(entry *entries, entry *spare, int64_t count)
{
    entry *from = entries, *to = spare;
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t i = 0; i < count; i += 2 * run)
            merge(to + i, from + i, rn_min_i64(run, count - i), rn_min_i64(2 * run, count - i));
        entry *merged = to;
        to = from, from = merged;
    }
    if (from != entries)
        memcpy(entries, from, (size_t)count * sizeof *entries);
}

/* The best entries of a line so far. Most of the remaining ones fail the bar at a glance. */
typedef struct {
    entry *entries, bar;
    int64_t count, keep, capacity;
} selection;

/* For a few, which are kept in order. */
static void insert(selection *s, entry next)
{
    int64_t at = s->count < s->keep ? s->count++ : s->keep - 1;
    for (; at > 0 && s->entries[at - 1] > next; at--)
        s->entries[at] = s->entries[at - 1];
    s->entries[at] = next;
    if (s->count == s->keep)
        s->bar = s->entries[s->keep - 1];
}

/* For many. Whenever the entries fill up, the worst are dropped. */
static void append(selection *s, entry next)
{
    if (s->count == s->capacity) {
        merge_sort(s->entries, s->entries + s->capacity, s->count);
        s->count = s->keep;
        s->bar = s->entries[s->keep - 1];
    }
    s->entries[s->count++] = next;
}

/* Whether a GLANCE of floats are all on the wrong side of `bar`. NaN never is. */
static bool all_fail(const void *floats, float bar, bool descending)
{
    typedef float quad __attribute__((vector_size(4 * sizeof(float))));
    typedef int32_t mask __attribute__((vector_size(sizeof(quad))));
    const float sign = descending ? 1 : -1;
    mask failing = {-1, -1, -1, -1};
    for (size_t at = 0; at < GLANCE * sizeof(float); at += sizeof(quad)) {
        quad x;
        memcpy(&x, (const char *)floats + at, sizeof x);
        failing &= x * sign < bar * sign;
    }
    return failing[0] & failing[1] & failing[2] & failing[3];
}

/* Leaves the first `keep` of a line in `entries`. */
static void select_first(const scan_state *s, const rn_sort_attrs *attrs, const uint32_t *line,
                         entry *entries)
{
    const uint32_t flip = attrs->descending ? UINT32_MAX : 0;
    const bool are_few = attrs->keep <= FEW, can_glance = !s->integer && s->inner == 1;
    selection best = {entries, UINT64_MAX, 0, attrs->keep, s->capacity};
    for (int64_t first = 0; first < s->length; first += GLANCE) {
        if (can_glance && best.bar != UINT64_MAX && first + GLANCE <= s->length) {
            float bar;
            memcpy(&bar, &line[(uint32_t)best.bar], sizeof bar);
            if (all_fail(line + first, bar, attrs->descending))
                continue;
        }
        for (int64_t i = first; i < rn_min_i64(first + GLANCE, s->length); i++) {
            uint32_t key = order_key(line[i * s->inner], s->integer) ^ flip;
            entry next = (entry)key << POSITION_BITS | (entry)i;
            if (next < best.bar)
                (are_few ? insert : append)(&best, next);
        }
    }
    if (!are_few)
        merge_sort(entries, entries + s->capacity, best.count);
}

static void sort_lines(const void *state, const rn_cpu_range *range)
{
    const scan_state s = *(const scan_state *)state;
    const rn_sort_attrs *attrs = range->step->node->attrs;
    uint32_t *values = rn_cpu_at(range, s.out), *positions = rn_cpu_at(range, s.positions);
    entry *entries = rn_cpu_own(range, s.entries);
    assert(entries);
    for (int64_t line = range->first; line < range->end; line++) {
        const uint32_t *in = (uint32_t *)rn_cpu_at(range, s.in) + line_start(&s, line, s.length);
        select_first(&s, attrs, in, entries);
        int64_t at = line_start(&s, line, attrs->keep);
        for (int64_t i = 0; i < attrs->keep; i++, at += s.inner) {
            positions[at] = (uint32_t)entries[i];
            values[at] = in[positions[at] * s.inner];
        }
    }
}

bool rn_cpu_sort(rn_cpu_draft *d)
{
    enum { CYCLES_PER_ELEMENT = 2, CYCLES_PER_KEPT = 200 };
    const rn_sort_attrs *attrs = d->node->attrs;
    scan_state s = {0};
    if (!measure_lines(d->node, attrs->axis, &s) || attrs->keep == 0)
        return false;
    rn_cpu_begin(d, "select and merge");
    s.in = rn_draft_read(d->draft, d->node->in[0]);
    s.out = rn_draft_write(d->draft, d->node->out[0]);
    s.positions = rn_draft_write(d->draft, d->node->out[1]);
    s.capacity = rn_min_i64(2 * attrs->keep, s.length);
    s.entries = rn_cpu_private_scratch(d, 2 * s.capacity * (int64_t)sizeof(entry));
    rn_cpu_phase(d, sort_lines, &s, sizeof s, s.lines,
                 (double)s.lines *
                     (double)(s.length * CYCLES_PER_ELEMENT + attrs->keep * CYCLES_PER_KEPT));
    return true;
}

/* ---- Running sums ---- */

#define DEFINE_RUNNING_SUM(name, element, sum)                                               \
    static void name(void *out, const void *in, int64_t count, int64_t step, bool exclusive) \
    {                                                                                        \
        sum total = 0;                                                                       \
        for (int64_t i = 0; i < count; i++) {                                                \
            sum before = total;                                                              \
            total += ((const element *)in)[i * step];                                        \
            ((element *)out)[i * step] = (element)(exclusive ? before : total);              \
        }                                                                                    \
    }

DEFINE_RUNNING_SUM(sum_floats, float, double)
DEFINE_RUNNING_SUM(sum_integers, uint32_t, uint32_t)
DEFINE_RUNNING_SUM(sum_longs, uint64_t, uint64_t)

static void sum_lines(const void *state, const rn_cpu_range *range)
{
    const scan_state *s = state;
    const rn_cumulative_attrs *attrs = range->step->node->attrs;
    int64_t step = attrs->reverse ? -s->inner : s->inner;
    int64_t first = attrs->reverse ? (s->length - 1) * s->inner : 0;
    const rn_type type = range->step->node->in[0]->type;
    const int64_t size = (int64_t)rn_type_size(type);
    for (int64_t line = range->first; line < range->end; line++) {
        int64_t offset = (line_start(s, line, s->length) + first) * size;
        const void *in = (const char *)rn_cpu_at(range, s->in) + offset;
        void *out = (char *)rn_cpu_at(range, s->out) + offset;
        if (type == RN_I64)
            sum_longs(out, in, s->length, step, attrs->exclusive);
        else if (type == RN_I32)
            sum_integers(out, in, s->length, step, attrs->exclusive);
        else
            sum_floats(out, in, s->length, step, attrs->exclusive);
    }
}

bool rn_cpu_cumulative(rn_cpu_draft *d)
{
    /* With more lines side by side, the reference kernel wins: it takes them all at once. */
    enum { MAX_INNER = 16, CYCLES_PER_ELEMENT = 4 };
    const rn_cumulative_attrs *attrs = d->node->attrs;
    scan_state s = {0};
    bool is_summed = measure_lines(d->node, attrs->axis, &s) || d->node->in[0]->type == RN_I64;
    if (!is_summed || attrs->product || s.inner > MAX_INNER)
        return false;
    rn_cpu_begin(d, "running sums");
    s.in = rn_draft_read(d->draft, d->node->in[0]);
    s.out = rn_draft_write(d->draft, d->node->out[0]);
    rn_cpu_phase(d, sum_lines, &s, sizeof s, s.lines,
                 (double)rn_count(d->node->in[0]) * CYCLES_PER_ELEMENT);
    return true;
}
