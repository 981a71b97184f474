/* attention.c: attention, a block of keys at a time, so that no matrix of scores is ever stored.
 *
 * The queries of all heads that share a head of keys are that head's rows. Many rows go through the
 * keys a panel at a time. A few go one by one, and then threads share the keys instead. */
#include "ops/attention.h"

#include <math.h>
#include <string.h>

#include "cpu/drivers.h"
#include "cpu/ring.h"
#include "ops/copy.h"

enum { QUERY, KEY, VALUE, BIAS, FROM, UNTIL };
enum { BATCH, HEADS, TOKENS, WIDTH };

enum {
    BLOCK = 64, /* keys; a multiple of any vector and tile */
    MAX_PANEL = 2 * RN_MAX_LANES,
    ENOUGH_ITEMS = 16,       /* fixed, so that results do not depend on the number of threads */
    PANELS_WORTH_A_COPY = 3, /* of keys that lie far apart, and so crowd a few sets of a cache */
    PEAK = 0,                /* a partial result is these two, and then the sums */
    TOTAL,
    SUMS,
};

typedef struct {
    rn_attention_sizes sizes;
    rn_attention_attrs attrs;
    rn_cpu_view in[BIAS + 1];           /* each has dense rows of floats or halves */
    const rn_cpu_ring *rings[BIAS + 1]; /* if not NULL, a view's lanes are its rows */
    int from, until, out;
    rn_type out_type;
    int64_t rows;      /* of a head of keys */
    int64_t panel;     /* rows that are worked on together */
    int64_t splits;    /* of a head's keys, when rows go one by one */
    bool copies_heads; /* a worker makes a dense copy of each head of keys and values */
    int partials;
    rn_cpu_private scratch;
} attention;

typedef struct {
    int64_t sequence, head, token;
} place;

/* A thread's scratch memory, and what it needs throughout. */
typedef struct {
    const attention *a;
    const rn_cpu_range *range;
    float *queries, *sums, *scores, *bias, *keys, *values, *rows;
} worker;

/* Shares out `memory`, which may be NULL, and returns how many floats that takes. */
static int64_t lay_out(worker *w, float *memory)
{
    const attention *a = w->a;
    int64_t width = a->sizes.width, value_width = a->sizes.value_width, used = 0;
    int64_t held = a->copies_heads ? a->sizes.keys : BLOCK;
    const struct {
        float **part;
        int64_t count;
    } parts[] = {
        {&w->queries, a->panel * rn_round_up(width, RN_MAX_LANES)},
        {&w->sums, a->panel * rn_round_up(value_width, RN_MAX_LANES)},
        {&w->scores, a->panel * BLOCK},
        {&w->bias, a->panel * BLOCK},
        {&w->keys, held * width},
        {&w->values, held * value_width},
        {&w->rows, a->panel * rn_max_i64(BLOCK, rn_max_i64(width, value_width))},
    };
    for (size_t i = 0; i < RN_COUNT_OF(parts); i++) {
        *parts[i].part = memory ? memory + used : NULL;
        used += rn_round_up(parts[i].count, RN_MAX_LANES);
    }
    return used;
}

static worker start_worker(const attention *a, const rn_cpu_range *range)
{
    worker w = {a, range};
    lay_out(&w, rn_cpu_own(range, a->scratch));
    return w;
}

/* `shared` counts the heads of keys across sequences. A token's heads are neighbouring rows, since
 * they see the same keys. */
static place place_of(const attention *a, int64_t shared, int64_t row)
{
    int64_t group = a->sizes.heads / a->sizes.key_heads;
    return (place){shared / a->sizes.key_heads, shared % a->sizes.key_heads * group + row % group,
                   row / group};
}

static int64_t offset_of(place at, const int64_t *strides)
{
    return at.sequence * strides[BATCH] + at.head * strides[HEADS] + at.token * strides[TOKENS];
}

static void *element(const worker *w, int input, place at, int64_t column)
{
    const rn_cpu_view *view = &w->a->in[input];
    int64_t index = view->offset + offset_of(at, view->strides) + column;
    const rn_cpu_ring *ring = w->a->rings[input];
    if (ring)
        return (char *)rn_cpu_locate_row(ring, w->range, index / ring->run_length).line +
               index % ring->run_length * RN_WORD;
    return (char *)rn_cpu_at(w->range, view->operand) +
           index * (view->type == RN_F32 ? RN_WORD : 2);
}

/* Copies `rows` rows of an input, from `at` on, as floats. */
static void widen(const worker *w, int input, place at, int64_t column, int64_t rows,
                  int64_t columns, float *to)
{
    const rn_cpu_view *view = &w->a->in[input];
    rn_cpu_widener(w->range->kernels, view->type)(
        &(rn_move_job){to, columns, element(w, input, at, column), view->strides[TOKENS],
                       (size_t)rows, (size_t)columns});
}

/* Copies part of a row of the queries or the bias, as floats. */
static void load_row(const worker *w, int input, place at, int64_t first, int64_t count, float *to)
{
    bool repeats = input == BIAS && w->a->sizes.bias[WIDTH] == 0;
    widen(w, input, at, repeats ? 0 : first, 1, repeats ? 1 : count, to);
    for (int64_t k = 1; k < count && repeats; k++)
        to[k] = to[0];
}

static const float *rows_as_floats(const worker *w, int input, place at, int64_t count,
                                   int64_t width, float *room, ptrdiff_t *pitch)
{
    *pitch = width;
    if (w->a->copies_heads)
        return room + at.token * width;
    if (w->a->in[input].type != RN_F32) {
        widen(w, input, at, 0, count, width, room);
        return room;
    }
    *pitch = w->a->in[input].strides[TOKENS];
    return element(w, input, at, 0);
}

/* A job with the block of keys and values from `first` on. */
static rn_attend_job block_job(const worker *w, int64_t shared, int64_t first, int64_t end)
{
    const rn_attention_sizes *s = &w->a->sizes;
    place at = {shared / s->key_heads, shared % s->key_heads, first};
    int64_t count = rn_min_i64(BLOCK, end - first);
    rn_attend_job job = {.count = (size_t)count,
                         .width = (size_t)s->width,
                         .value_width = (size_t)s->value_width,
                         .softcap = (float)w->a->attrs.softcap,
                         .first = (int32_t)first,
                         .scores = w->scores};
    job.keys = rows_as_floats(w, KEY, at, count, s->width, w->keys, &job.key_pitch);
    job.values = rows_as_floats(w, VALUE, at, count, s->value_width, w->values, &job.value_pitch);
    return job;
}

/* Finds the place and the bounds of `count` rows, and returns the keys that any of them sees. */
static rn_key_range locate_rows(const worker *w, int64_t shared, int64_t first_row, int64_t count,
                                place *places, int32_t *from, int32_t *until)
{
    const attention *a = w->a;
    rn_key_range all = {a->sizes.keys, 0};
    int64_t group = a->sizes.heads / a->sizes.key_heads, first_head = place_of(a, shared, 0).head;
    place at = place_of(a, shared, first_row);
    for (int64_t r = 0; r < count; r++) {
        places[r] = at;
        rn_key_range seen = rn_visible_keys(&a->sizes, rn_cpu_at(w->range, a->from),
                                            rn_cpu_at(w->range, a->until), at.sequence, at.token);
        from[r] = (int32_t)seen.first;
        until[r] = (int32_t)seen.end;
        all = (rn_key_range){rn_min_i64(all.first, seen.first), rn_max_i64(all.end, seen.end)};
        if (++at.head == first_head + group)
            at = (place){at.sequence, first_head, at.token + 1};
    }
    return all;
}

static void store_row(const worker *w, place at, const float *row)
{
    const attention *a = w->a;
    void *to = rn_element(a->out_type, rn_cpu_at(w->range, a->out), offset_of(at, a->sizes.out));
    rn_cpu_narrower(w->range->kernels,
                    a->out_type)(&(rn_move_job){to, 0, row, 0, 1, (size_t)a->sizes.value_width});
}

/* ---- A panel of rows ---- */

typedef struct {
    int64_t count;
    place places[MAX_PANEL];
} panel_rows;

/* Makes a panel of `columns` of the queries' or the bias's, from `first` on, times `scale`. */
static void load_panel(const worker *w, int input, const panel_rows *p, int64_t first,
                       int64_t columns, float scale, float *panel)
{
    bool in_place = w->a->in[input].type == RN_F32 && (input != BIAS || w->a->sizes.bias[WIDTH]);
    float *rows[MAX_PANEL], scales[MAX_PANEL];
    for (int r = 0; r < MAX_PANEL; r++)
        scales[r] = scale;
    for (int64_t r = 0; r < p->count; r++) {
        rows[r] = in_place ? element(w, input, p->places[r], first) : w->rows + r * columns;
        if (!in_place)
            load_row(w, input, p->places[r], first, columns, rows[r]);
    }
    w->range->kernels->rows_to_panel(
        &(rn_panel_job){panel, rows, (size_t)p->count, (size_t)columns, scales});
}

static void store_panel(const worker *w, const panel_rows *p, float *totals)
{
    const attention *a = w->a;
    int64_t width = a->sizes.value_width;
    bool in_place = a->out_type == RN_F32;
    float *rows[MAX_PANEL], *out = rn_cpu_at(w->range, a->out);
    for (int64_t r = 0; r < p->count; r++) {
        rows[r] = in_place ? out + offset_of(p->places[r], a->sizes.out) : w->rows + r * width;
        totals[r] = rn_gives_zeros(a->attrs.zeros, totals[r]) ? 0 : 1 / totals[r];
    }
    w->range->kernels->panel_to_rows(
        &(rn_panel_job){w->sums, rows, (size_t)p->count, (size_t)width, totals});
    for (int64_t r = 0; r < p->count && !in_place; r++)
        store_row(w, p->places[r], rows[r]);
}

static void add_panel_bias(const worker *w, const panel_rows *p, rn_attend_job *job)
{
    const int64_t *strides = w->a->sizes.bias;
    job->bias = w->bias;
    job->bias_by_key = strides[HEADS] == 0 && strides[TOKENS] == 0;
    if (job->bias_by_key)
        load_row(w, BIAS, p->places[0], job->first, (int64_t)job->count, w->bias);
    else
        load_panel(w, BIAS, p, job->first, (int64_t)job->count, 1, w->bias);
}

static void attend_panel(const worker *w, int64_t shared, int64_t first_row)
{
    const attention *a = w->a;
    panel_rows p;
    p.count = rn_min_i64(a->panel, a->rows - first_row);
    int32_t from[MAX_PANEL] = {0}, until[MAX_PANEL] = {0};
    float peaks[MAX_PANEL], totals[MAX_PANEL] = {0};
    for (int r = 0; r < MAX_PANEL; r++)
        peaks[r] = -INFINITY;
    rn_key_range keys = locate_rows(w, shared, first_row, p.count, p.places, from, until);
    load_panel(w, QUERY, &p, 0, a->sizes.width, (float)a->attrs.scale, w->queries);
    memset(w->sums, 0,
           (size_t)(a->panel * rn_round_up(a->sizes.value_width, RN_MAX_LANES)) * RN_WORD);

    for (int64_t first = keys.first; first < keys.end; first += BLOCK) {
        rn_attend_job job = block_job(w, shared, first, keys.end);
        job.queries = w->queries, job.query_count = (size_t)p.count;
        job.from = from, job.until = until;
        job.peaks = peaks, job.totals = totals, job.sums = w->sums;
        if (a->in[BIAS].operand != RN_NO_OPERAND)
            add_panel_bias(w, &p, &job);
        w->range->kernels->attend_lanes(&job);
    }
    store_panel(w, &p, totals);
}

static void attend_panels(const void *state, const rn_cpu_range *range)
{
    worker w = start_worker(state, range);
    const rn_attention_sizes *s = &w.a->sizes;
    int64_t panels = rn_ceil_div(w.a->rows, w.a->panel);
    for (int64_t item = range->first; item < range->end; item++) {
        int64_t shared = item / panels;
        if (w.a->copies_heads && (item == range->first || item % panels == 0)) {
            place head = {shared / s->key_heads, shared % s->key_heads};
            widen(&w, KEY, head, 0, s->keys, s->width, w.keys);
            widen(&w, VALUE, head, 0, s->keys, s->value_width, w.values);
        }
        attend_panel(&w, shared, item % panels * w.a->panel);
    }
}

/* ---- Row by row ---- */

static float *partial_of(const worker *w, int64_t item, int64_t row)
{
    return (float *)rn_cpu_at(w->range, w->a->partials) +
           (item * w->a->rows + row) * (SUMS + w->a->sizes.value_width);
}

/* Memory is idle while a block's later rows are worked on, so each row fetches a share of the next
 * block. After a head's last, that is likely the first of the same `keys` in the next head. */
static void look_ahead(const worker *w, int64_t shared, int64_t row, rn_key_range keys,
                       rn_attend_job *job)
{
    const attention *a = w->a;
    int64_t first = job->first + BLOCK;
    if (first >= keys.end && shared + 1 < a->sizes.batch * a->sizes.key_heads) {
        shared++;
        first = keys.first;
    }
    int64_t each = rn_ceil_div(rn_clamp_i64(keys.end - first, 0, BLOCK), a->rows);
    place at = {shared / a->sizes.key_heads, shared % a->sizes.key_heads, first + row * each};
    for (int i = KEY; i <= VALUE; i++) {
        int64_t width = i == KEY ? a->sizes.width : a->sizes.value_width;
        bool helps = at.token < keys.end && a->in[i].strides[TOKENS] == width;
        job->upcoming[i - KEY] = helps ? element(w, i, at, 0) : NULL;
        job->upcoming_bytes[i - KEY] =
            helps ? (size_t)(each * width) * rn_type_size(a->in[i].type) : 0;
    }
}

static void attend_split(const worker *w, int64_t item)
{
    const attention *a = w->a;
    int64_t shared = item / a->splits;
    place places[MAX_PANEL];
    int32_t from[MAX_PANEL], until[MAX_PANEL];
    const rn_key_range all = locate_rows(w, shared, 0, a->rows, places, from, until);
    int64_t share = rn_round_up(rn_ceil_div(all.end - all.first, a->splits), BLOCK);
    int64_t start = all.first + item % a->splits * share;
    const rn_key_range keys = {start, rn_min_i64(all.end, start + share)};
    for (int64_t r = 0; r < a->rows; r++) {
        float *partial = partial_of(w, item, r);
        memset(partial, 0, (size_t)(SUMS + a->sizes.value_width) * sizeof *partial);
        partial[PEAK] = -INFINITY;
        if (keys.first >= keys.end)
            continue;
        load_row(w, QUERY, places[r], 0, a->sizes.width, w->rows);
        w->range->kernels->blend(w->queries + r * a->sizes.width, w->rows, (size_t)a->sizes.width,
                                 &(int32_t){0}, &(float){(float)a->attrs.scale}, 1);
    }

    for (int64_t first = keys.first; first < keys.end; first += BLOCK) {
        const rn_attend_job block = block_job(w, shared, first, keys.end);
        for (int64_t r = 0; r < a->rows; r++) {
            int64_t skipped = rn_max_i64(from[r] - first, 0);
            int64_t count = rn_min_i64(until[r] - first, (int64_t)block.count) - skipped;
            if (count <= 0)
                continue;
            float *partial = partial_of(w, item, r);
            rn_attend_job job = block;
            job.queries = w->queries + r * a->sizes.width;
            job.keys += skipped * job.key_pitch, job.values += skipped * job.value_pitch;
            job.count = (size_t)count;
            job.peaks = partial + PEAK, job.totals = partial + TOTAL, job.sums = partial + SUMS;
            if (a->in[BIAS].operand != RN_NO_OPERAND) {
                load_row(w, BIAS, places[r], first + skipped, count, w->bias);
                job.bias = w->bias;
            }
            look_ahead(w, shared, r, all, &job);
            w->range->kernels->attend_one(&job);
        }
    }
}

static void attend_splits(const void *state, const rn_cpu_range *range)
{
    worker w = start_worker(state, range);
    for (int64_t item = range->first; item < range->end; item++)
        attend_split(&w, item);
}

static void merge_row(const worker *w, int64_t shared, int64_t row)
{
    const attention *a = w->a;
    size_t columns = (size_t)(SUMS + a->sizes.value_width), count = 0;
    const float *partials = partial_of(w, shared * a->splits, row);
    int32_t picked[ENOUGH_ITEMS];
    float weights[ENOUGH_ITEMS], peak = -INFINITY, total = 0;
    for (int32_t i = 0; i < a->splits * a->rows; i += (int32_t)a->rows) {
        const float *partial = partials + i * columns;
        if (partial[TOTAL] != 0)
            picked[count++] = i;
        peak = partial[PEAK] > peak ? partial[PEAK] : peak;
    }
    for (size_t i = 0; i < count; i++) {
        const float *partial = partials + picked[i] * columns;
        weights[i] = expf(partial[PEAK] - peak);
        total += weights[i] * partial[TOTAL];
    }
    for (size_t i = 0; i < count; i++)
        weights[i] /= total;

    if (rn_gives_zeros(a->attrs.zeros, total)) {
        count = 0;
    } else if (count == 0) { /* zero over zero */
        picked[0] = 0;
        weights[count++] = NAN;
    }
    w->range->kernels->blend(w->rows, partials, columns, picked, weights, count);
    store_row(w, place_of(a, shared, row), w->rows + SUMS);
}

static void merge_splits(const void *state, const rn_cpu_range *range)
{
    worker w = start_worker(state, range);
    for (int64_t item = range->first; item < range->end; item++)
        merge_row(&w, item / w.a->rows, item % w.a->rows);
}

/* ---- Planning ---- */

/* Sets *ring if the value is some lanes of one, as they lie. */
static int read_in_place(rn_cpu_draft *d, rn_value *value, const rn_cpu_ring **ring)
{
    rn_ring_view view;
    rn_cpu_ring *lanes = NULL;
    if (value->type == RN_F32 && rn_find_ring_view(value, &view) && view.is_whole &&
        view.copy_count == 0)
        lanes = rn_cpu_find_ring_lines(d, value, view.run);
    if (!lanes)
        return rn_draft_read(d->draft, value);
    rn_cpu_read_ring(d, lanes);
    *ring = lanes;
    return lanes->store;
}

/* Reads through a transpose or a slice that leaves rows dense. */
static rn_cpu_view read_rows(rn_cpu_draft *d, rn_value *value, const rn_cpu_ring **ring)
{
    const rn_node *copy = value->constant ? NULL : rn_made_by(value, &rn_op_copy);
    rn_cpu_view view = {.type = value->type};
    if (copy && rn_cpu_word_type(copy->in[0]->type) == RN_F32) {
        view.offset = rn_copy_strides(copy, view.strides);
        if (view.strides[WIDTH] == 1) {
            view.type = copy->in[0]->type;
            view.operand = read_in_place(d, copy->in[0], ring);
            return view;
        }
    }
    if (value->type == RN_F16 || value->type == RN_F32)
        return rn_cpu_dense(read_in_place(d, value, ring), value->type, &value->shape);
    return rn_cpu_dense(rn_cpu_read_words(d, value), RN_F32, &value->shape);
}

bool rn_cpu_attention(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    const rn_attention_sizes s = rn_attention_measure(node);
    attention a = {s, *(const rn_attention_attrs *)node->attrs, .out_type = node->out[0]->type,
                   .rows = s.heads / s.key_heads * s.queries, .panel = 2 * d->kernels->lanes};
    bool by_rows = a.rows <= a.panel / 4;
    rn_cpu_begin(d, by_rows ? "attention by rows" : "attention");
    for (int i = QUERY; i <= BIAS; i++)
        a.in[i] =
            node->in[i] ? read_rows(d, node->in[i], &a.rings[i]) : (rn_cpu_view){RN_NO_OPERAND};
    for (int k = BATCH; k < WIDTH; k++)
        a.in[BIAS].strides[k] *= s.bias[k] != 0;
    a.from = rn_cpu_read_words(d, node->in[FROM]);
    a.until = rn_cpu_read_words(d, node->in[UNTIL]);
    a.out = rn_draft_write(d->draft, node->out[0]);
    bool is_spread =
        a.in[KEY].strides[TOKENS] != s.width || a.in[VALUE].strides[TOKENS] != s.value_width;
    a.copies_heads = is_spread && a.rows >= PANELS_WORTH_A_COPY * a.panel;
    a.scratch = rn_cpu_private_scratch(d, lay_out(&(worker){&a}, NULL) * RN_WORD);

    int64_t shared = s.batch * s.key_heads;
    double cycles = node->op->flops(node) / (2.0 * d->kernels->lanes);
    if (!by_rows) {
        rn_cpu_phase(d, attend_panels, &a, sizeof a, shared * rn_ceil_div(a.rows, a.panel), cycles);
        return true;
    }
    a.splits = rn_min_i64(rn_ceil_div(ENOUGH_ITEMS, shared), rn_ceil_div(s.keys, BLOCK));
    int64_t floats = shared * a.splits * a.rows * (SUMS + s.value_width);
    a.partials = rn_cpu_scratch(d, floats * RN_WORD);
    rn_cpu_phase(d, attend_splits, &a, sizeof a, shared * a.splits, 2 * cycles);
    rn_cpu_phase(d, merge_splits, &a, sizeof a, shared * a.rows, (double)floats);
    return true;
}
