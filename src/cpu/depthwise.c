/* depthwise.c: depthwise convolution over one or two axes.
 *
 * A thread takes a patch of the output and a block of channels, and slides a ring of padded input
 * rows down it. The rows are copied from the input, or computed on the spot where a pointwise
 * convolution makes that input, which then never reaches memory. Bytes become floats, in which
 * their sums are exact. A transposed convolution is a plain one with its taps reversed, over an
 * input with zeros between its pixels.
 *
 * Rows of very few outputs, as in a stream, share too little to be worth a ring. Without padding,
 * their windows are read where they lie. */
#include <string.h>

#include "cpu/drivers.h"
#include "cpu/gemm.h"
#include "ops/conv.h"

enum {
    BLOCK = RN_DEPTHWISE_CHANNELS,
    PIXEL_BYTES = BLOCK * RN_WORD,
    BATCH_PIXELS = RN_CPU_BUFFER_WORDS / BLOCK, /* outputs of one call of the kernel, at most */
    MAX_RING_ROWS = 256,
    MAX_RING_BYTES = 4 << 20,
    BAND_ROWS = 28,
    MAX_SPREAD = 16, /* zeros for each pixel of a transposed convolution */
    POINTWISE_ROWS = 240,
    DIRECT_WIDTH = 4, /* of the output, at most */
    DIRECT_PIXELS = 16,
    CYCLES_PER_MOVE = 4, /* of a vector */
};

/* One spatial axis, cut into parts. */
typedef struct {
    rn_window_axis window;
    int64_t inputs, outputs;
    int64_t spacing; /* of the node's own input among `inputs` */
    int64_t part, parts;
} cut_axis;

typedef struct {
    cut_axis y, x;
    int64_t channels, blocks;
    int64_t batch_rows, ring_rows, ring_pixels;
    rn_cpu_private ring;
    int weights;
    rn_cpu_epilogue epilogue;

    int source;
    rn_cpu_ring *frames; /* if not NULL, a stream's ring has the input's rows instead */
    int64_t source_channels, source_size;
    rn_mover *convert; /* NULL with a pointwise convolution */
    int32_t zero;
    rn_cpu_panels pointwise;
    rn_cpu_epilogue pointwise_epilogue;
} depthwise_state;

typedef struct {
    const depthwise_state *s;
    const rn_cpu_range *range;
    float *ring; /* `ring_rows` rows, and one of zeros */
    int64_t image, channel, channels;
    int64_t x, width;               /* in the output */
    int64_t source_x, source_width; /* the input pixels that exist */
    int64_t left;                   /* pixels of padding before them */
} patch;

static int64_t reach(const cut_axis *axis, int64_t outputs)
{
    return (outputs - 1) * axis->window.stride + rn_window_span(&axis->window);
}

static float *ring_row(const patch *p, int64_t slot)
{
    return p->ring + slot * p->s->ring_pixels * BLOCK;
}

/* Where the input's row `y` goes. */
static float *first_pixel(const patch *p, int64_t y)
{
    return ring_row(p, y % p->s->ring_rows) + p->left * BLOCK;
}

/* Lanes beyond the last channel are never stored, but stale bits in them could be slow. */
static bool has_idle_lanes(const patch *p)
{
    return p->channels % (p->s->pointwise_epilogue.formula ? BLOCK : p->range->kernels->lanes) != 0;
}

static void place_patch(patch *p, int64_t part)
{
    const depthwise_state *s = p->s;
    p->x = part * s->x.part;
    p->width = rn_min_i64(s->x.part, s->x.outputs - p->x);
    int64_t start = p->x * s->x.window.stride - s->x.window.before, needed = reach(&s->x, p->width);
    p->left = rn_clamp_i64(-start, 0, needed);
    p->source_x = rn_clamp_i64(start, 0, s->x.inputs);
    p->source_width = rn_clamp_i64(start + needed, 0, s->x.inputs) - p->source_x;

    int64_t kept = has_idle_lanes(p) ? 0 : p->source_width;
    memset(p->ring, 0, (size_t)p->left * PIXEL_BYTES);
    for (int64_t slot = 0; slot < s->ring_rows; slot++) /* up to the next row's first pixel */
        memset(ring_row(p, slot) + (p->left + kept) * BLOCK, 0,
               (size_t)(s->ring_pixels - kept) * PIXEL_BYTES);
    memset(ring_row(p, s->ring_rows), 0, (size_t)s->ring_pixels * PIXEL_BYTES);
}

static const char *source_row(const patch *p, int64_t y)
{
    const depthwise_state *s = p->s;
    if (s->frames) {
        rn_cpu_ring_row at = rn_cpu_locate_row(s->frames, p->range, p->image * s->y.inputs + y);
        return at.line + rn_cpu_run_offset(s->frames, at.slot, 0) +
               p->source_x * s->source_channels * s->source_size;
    }
    int64_t pixel = (p->image * s->y.inputs + y) * s->x.inputs + p->source_x;
    return (const char *)rn_cpu_at(p->range, s->source) +
           pixel * s->source_channels * s->source_size;
}

static void compute_rows(const patch *p, int64_t first, int64_t end)
{
    const depthwise_state *s = p->s;
    const char *rows[POINTWISE_ROWS];
    void *out_rows[POINTWISE_ROWS];
    const float *bias = rn_cpu_at(p->range, s->pointwise_epilogue.bias);
    int64_t upcoming = rn_min_i64(s->channels - p->channel - p->channels, BLOCK);
    rn_gemm_job job = {.rows = rows,
                       .runs = &rn_cpu_single_run,
                       .run_count = 1,
                       .depth = s->source_channels,
                       .panels = rn_cpu_panel(&s->pointwise, p->range, 0, p->channel),
                       .columns = p->channels,
                       .upcoming_bytes = upcoming * s->source_channels * RN_WORD,
                       .sink = {.bias = bias ? bias + p->channel : NULL,
                                .low = s->pointwise_epilogue.low,
                                .high = s->pointwise_epilogue.high},
                       .out_rows = out_rows};
    const int64_t pixel_bytes = s->source_channels * RN_WORD;
    const char *line = source_row(p, first);
    for (int64_t y = first, slot = first % s->ring_rows; y < end; y++) {
        const char *from = line + (y - first) * s->x.inputs * pixel_bytes;
        float *to = ring_row(p, slot) + p->left * BLOCK;
        slot = slot + 1 == s->ring_rows ? 0 : slot + 1;
        for (int64_t left = p->source_width; left > 0;) {
            size_t count = job.row_count, stop = rn_min_i64((int64_t)count + left, POINTWISE_ROWS);
            left -= (int64_t)(stop - count);
            for (; count < stop; count++, from += pixel_bytes, to += BLOCK)
                rows[count] = from, out_rows[count] = to;
            job.row_count = count;
            if (count == POINTWISE_ROWS || (y == end - 1 && left == 0)) {
                rn_cpu_multiply(&s->pointwise, p->range, &job);
                job.row_count = 0;
            }
        }
    }
}

static void fill_rows(const patch *p, int64_t first, int64_t end)
{
    const depthwise_state *s = p->s;
    if (!s->convert)
        compute_rows(p, first, end);
    for (int64_t y = first; y < end && s->pointwise_epilogue.formula && p->source_width > 0; y++)
        rn_formula_apply(s->pointwise_epilogue.formula, p->range, first_pixel(p, y),
                         p->source_width * BLOCK);
    for (int64_t y = first; y < end && s->convert && p->source_width > 0; y++)
        s->convert(&(rn_move_job){first_pixel(p, y), BLOCK,
                                  source_row(p, y) + p->channel * s->source_size, s->channels,
                                  p->source_width, p->channels, s->zero});
}

static rn_sweep sweep(const cut_axis *axis, int64_t outputs)
{
    return (rn_sweep){outputs, axis->window.size, axis->window.stride, axis->window.dilation};
}

static void convolve_band(const patch *p, int64_t first, int64_t end)
{
    const depthwise_state *s = p->s;
    const float *rows[MAX_RING_ROWS];
    const float *weights = rn_cpu_at(p->range, s->weights);
    rn_cpu_buffer buffer;
    rn_depthwise_job job = {.rows = rows,
                            .x = sweep(&s->x, p->width),
                            .channels = p->channels,
                            .weights = weights + p->channel * s->y.window.size * s->x.window.size,
                            .integer = s->source_size == 1};
    for (int64_t y = first, filled = 0; y < end; y += s->batch_rows) {
        int64_t height = rn_min_i64(s->batch_rows, end - y), needed = reach(&s->y, height);
        int64_t top = y * s->y.window.stride - s->y.window.before;
        fill_rows(p, rn_max_i64(filled, top), rn_min_i64(top + needed, s->y.inputs));
        filled = rn_max_i64(top + needed, 0);
        for (int64_t i = 0, slot = rn_max_i64(top, 0) % s->ring_rows; i < needed; i++) {
            bool exists = top + i >= 0 && top + i < s->y.inputs;
            rows[i] = ring_row(p, exists ? slot : s->ring_rows);
            if (exists && ++slot == s->ring_rows)
                slot = 0;
        }
        rn_cpu_block block = {(p->image * s->y.outputs + y) * s->x.outputs + p->x,
                              height * p->width, p->channel, p->channels};
        job.y = sweep(&s->y, height);
        job.sink = rn_cpu_sink(&s->epilogue, p->range, block, &buffer);
        p->range->kernels->depthwise(&job);
        rn_cpu_finish_block(&s->epilogue, p->range, block, &buffer);
    }
}

static void convolve_patches(const void *state, const rn_cpu_range *range)
{
    const depthwise_state *s = state;
    patch p = {s, range, rn_cpu_own(range, s->ring), .x = -1};
    for (int64_t item = range->first; item < range->end; item++) {
        int64_t place = item / s->blocks, part = place % s->x.parts, band = place / s->x.parts;

        p.image = band / s->y.parts;
        p.channel = item % s->blocks * BLOCK;
        p.channels = rn_min_i64(BLOCK, s->channels - p.channel);
        if (p.x != part * s->x.part || has_idle_lanes(&p))
            place_patch(&p, part);
        int64_t y = band % s->y.parts * s->y.part;
        convolve_band(&p, y, rn_min_i64(y + s->y.part, s->y.outputs));
    }
}

typedef struct {
    int source, weights;
    rn_direct_depthwise_job job;
    rn_walk windows; /* in bytes */
    int64_t pixels, block_pixels, channels, block_channels, blocks;
    rn_cpu_epilogue epilogue;
    const rn_cpu_ring *frames; /* if not NULL, it has the windows and the taps instead */
    rn_cpu_private taps;
} direct_state;

/* In a stream's ring each window wraps in its own place, and so is a job of its own. */
static void convolve_in_ring(const direct_state *s, const rn_cpu_range *range, rn_cpu_block block,
                             rn_direct_depthwise_job job)
{
    const rn_cpu_ring ring = *s->frames;
    ptrdiff_t *taps = rn_cpu_own(range, s->taps);
    const char *window;
    job.windows = &window, job.window_count = 1, job.taps = taps;
    for (int64_t i = 0; i < block.rows; i++) {
        rn_cpu_ring_row at = rn_cpu_locate_row(&ring, range, block.row + i);
        window = at.line + block.column * ring.size;
        for (int64_t tap = 0; tap < ring.run_count; tap++)
            taps[tap] = rn_cpu_run_offset(&ring, at.slot, tap);
        range->kernels->direct_depthwise(&job);
        job.sink.out = (int32_t *)job.sink.out + job.sink.pitch;
        if (job.sink.addend)
            job.sink.addend += job.sink.addend_pitch;
    }
}

static void convolve_directly(const void *state, const rn_cpu_range *range)
{
    const direct_state *s = state;
    const char *windows[DIRECT_PIXELS], *source = rn_cpu_at(range, s->source);
    rn_cpu_buffer buffer;
    rn_direct_depthwise_job job = s->job;
    job.windows = windows;
    for (int64_t item = range->first; item < range->end; item++) {
        rn_cpu_block block = {.row = item / s->blocks * s->block_pixels,
                              .column = item % s->blocks * s->block_channels};
        job.window_count = block.rows = rn_min_i64(s->block_pixels, s->pixels - block.row);
        job.channels = block.columns = rn_min_i64(s->block_channels, s->channels - block.column);
        for (int64_t i = 0; i < block.rows && !s->frames; i++)
            windows[i] = source + rn_cpu_offset(&s->windows, block.row + i) +
                         block.column * (job.type == RN_F32 ? RN_WORD : 1);
        job.weights = (const float *)rn_cpu_at(range, s->weights) + block.column * job.tap_count;
        job.sink = rn_cpu_sink(&s->epilogue, range, block, &buffer);
        if (s->frames)
            convolve_in_ring(s, range, block, job);
        else
            range->kernels->direct_depthwise(&job);
        rn_cpu_finish_block(&s->epilogue, range, block, &buffer);
    }
}

typedef struct {
    rn_type type;
    int64_t channels, taps;
    int32_t zero;
    bool reversed;
} weight_packer;

static void pack_block(const void *state, const void *source, void *packed, int64_t block)
{
    const weight_packer *w = state;
    float *to = packed;
    for (int64_t t = 0; t < w->taps; t++)
        for (int64_t c = block * BLOCK; c < (block + 1) * BLOCK; c++)
            *to++ = c < w->channels
                        ? (float)(rn_load_float(w->type, source,
                                                c * w->taps + (w->reversed ? w->taps - 1 - t : t)) -
                                  w->zero)
                        : 0;
}

static int pack_weights(rn_cpu_draft *d, const depthwise_state *s, int32_t zero)
{
    rn_value *weights = d->node->in[1];
    rn_cpu_view stored = rn_cpu_read_weights(d, weights);
    weight_packer w = {stored.type, s->channels, s->y.window.size * s->x.window.size, zero,
                       d->node->op == &rn_op_deconv};
    char layout[RN_CPU_LAYOUT_BYTES];
    rn_cpu_name_layout(layout, "depthwise", (int64_t[]){w.channels, zero, w.reversed}, 3);
    return rn_cpu_pack(d, &(rn_cpu_packing){layout, stored.operand,
                                            weights->constant ? weights : NULL, s->blocks,
                                            w.taps * PIXEL_BYTES, pack_block, &w, sizeof w});
}

/* The convolution that makes the node's input, if its pixels are worth computing row by row. */
static const rn_node *pointwise_producer(const rn_node *node, const depthwise_state *s)
{
    enum { MAX_SPAN = 8 }; /* patches overlap by this much, which is then computed twice */
    const rn_node *conv = rn_made_by(node->in[0], &rn_op_conv);
    if (!conv || node->op != &rn_op_conv || !rn_used_once(node->in[0]) || node->in[0]->constant ||
        rn_dim(node->in[0], -1) != s->channels || reach(&s->y, 1) > MAX_SPAN ||
        reach(&s->x, 1) > MAX_SPAN || !rn_cpu_can_compute(conv) || rn_count(conv->in[0]) == 0 ||
        conv->in_count > conv->own_count || !rn_type_is_float(conv->in[0]->type) ||
        conv->out[0]->type != RN_F32)
        return NULL;
    const rn_conv_attrs *attrs = conv->attrs;
    for (int k = 0; k < attrs->window.rank; k++) {
        const rn_window_axis *axis = &attrs->window.axes[k];
        if (axis->size != 1 || axis->stride != 1 || axis->before || axis->after)
            return NULL;
    }
    return attrs->groups == 1 ? conv : NULL;
}

static void read_pointwise(rn_cpu_draft *d, depthwise_state *s, const rn_node *conv)
{
    rn_draft_claim(d->draft, conv);
    s->source = rn_cpu_read_words(d, conv->in[0]);
    s->source_channels = rn_dim(conv->in[0], -1);
    s->source_size = RN_WORD;
    s->pointwise = rn_cpu_pack_rows_as_columns(d, conv->in[1], 0, s->channels);
    s->pointwise_epilogue = rn_cpu_plan_activation(d, conv);
}

/* With a multiplier, each channel of the input is first repeated, and for a transposed convolution
 * its pixels are spread out. */
static void read_input(rn_cpu_draft *d, depthwise_state *s)
{
    rn_value *x = d->node->in[0];
    rn_type type = rn_type_is_float(x->type) ? RN_F32 : x->type;
    if (s->frames)
        rn_cpu_read_ring(d, s->frames);
    else
        s->source = type == RN_F32 ? rn_cpu_read_words(d, x) : rn_draft_read(d->draft, x);
    s->source_channels = s->channels;
    s->source_size = (int64_t)rn_type_size(type);
    s->convert = d->kernels->convert[type][RN_F32];
    int64_t images = rn_dim(x, 0), multiplier = s->channels / rn_dim(x, -1);
    bool spreads = s->y.spacing > 1 || s->x.spacing > 1;
    if (multiplier == 1 && !spreads)
        return;

    enum { IMAGE, Y, X, CHANNEL, COPY };
    rn_shape shape = RN_SHAPE(images, s->y.inputs, s->x.inputs, rn_dim(x, -1), multiplier);
    rn_cpu_view to =
        rn_cpu_dense(rn_cpu_scratch(d, rn_shape_count(&shape) * s->source_size), type, &shape);
    if (spreads)
        rn_cpu_move(d, &shape, &to, &(rn_cpu_view){RN_NO_OPERAND, type}, 0);
    to.strides[Y] *= s->y.spacing, to.strides[X] *= s->x.spacing;
    shape.dims[Y] = rn_ceil_div(s->y.inputs, s->y.spacing),
    shape.dims[X] = rn_ceil_div(s->x.inputs, s->x.spacing);
    rn_shape stored = shape;
    stored.dims[COPY] = 1;
    rn_cpu_view from = rn_cpu_dense(s->source, type, &stored);
    from.strides[COPY] = 0;
    rn_cpu_move(d, &shape, &to, &from, 0);
    s->source = to.operand;
}

static cut_axis axis_of(const rn_node *node, int k)
{
    if (k < 0)
        return (cut_axis){{1, 1, 1}, 1, 1, 1};
    cut_axis axis = {((const rn_conv_attrs *)node->attrs)->window.axes[k],
                     rn_dim(node->in[0], k + 1), rn_dim(node->out[0], k + 1), 1};
    if (node->op == &rn_op_deconv) {
        axis.spacing = axis.window.stride;
        axis.inputs = (axis.inputs - 1) * axis.spacing + 1;
        axis.window.stride = 1;
        axis.window.before = rn_window_span(&axis.window) - 1 - axis.window.before;
    }
    return axis;
}

/* A batch's new input rows should stay in L1. False if the ring would be too large. */
static bool size_ring(depthwise_state *s, rn_caches caches)
{
    enum { STRIP = 8 };
    s->x.part = rn_min_i64(rn_cpu_even_part(s->x.outputs, BATCH_PIXELS, STRIP), s->x.outputs);
    s->x.parts = rn_ceil_div(s->x.outputs, s->x.part);
    s->ring_pixels = reach(&s->x, s->x.part + RN_DEPTHWISE_SLACK);
    if (s->ring_pixels > MAX_RING_BYTES / PIXEL_BYTES)
        return false;
    int64_t fitting = caches.first * 3 / 4 / (s->ring_pixels * PIXEL_BYTES * s->y.window.stride);
    int64_t most = s->x.parts > 1 ? 1 : rn_min_i64(fitting, BATCH_PIXELS / s->x.part);
    s->batch_rows = rn_cpu_even_part(s->y.outputs, most, 1);
    s->ring_rows = reach(&s->y, s->batch_rows);
    return s->ring_rows <= MAX_RING_ROWS &&
           s->ring_rows * s->ring_pixels <= MAX_RING_BYTES / PIXEL_BYTES;
}

static int64_t largest_step(rn_type type, int32_t zero)
{
    return rn_max_i64(rn_type_max(type) - zero, zero - rn_type_min(type));
}

static bool sums_are_exact(const rn_node *node, int64_t taps)
{
    const rn_conv_attrs *attrs = node->attrs;
    const int64_t exact = 1 << 24;
    return rn_type_is_float(node->in[0]->type) ||
           taps <= exact / largest_step(node->in[0]->type, attrs->x_zero) /
                       largest_step(node->in[1]->type, attrs->weight_zero);
}

static bool is_unpadded(const cut_axis *axis)
{
    return axis->window.before == 0 && reach(axis, axis->outputs) <= axis->inputs;
}

/* These walk the input, of which a pixel counts as `pixel`. */
static rn_walk walk_taps(const depthwise_state *s, int64_t pixel)
{
    return (rn_walk){RN_SHAPE(s->y.window.size, s->x.window.size),
                     {rn_min_i64(s->y.window.dilation, s->y.inputs) * s->x.inputs * pixel,
                      rn_min_i64(s->x.window.dilation, s->x.inputs) * pixel}};
}

static rn_walk walk_windows(const rn_node *node, const depthwise_state *s, int64_t pixel)
{
    const int64_t row = s->x.inputs * pixel;
    const int64_t strides[RN_MAX_RANK] = {s->y.inputs * row,
                                          rn_min_i64(s->y.window.stride, s->y.inputs) * row,
                                          rn_min_i64(s->x.window.stride, s->x.inputs) * pixel};
    const rn_shape outputs = RN_SHAPE(rn_dim(node->out[0], 0), s->y.outputs, s->x.outputs);
    return rn_walk_strided(&outputs, strides);
}

/* The input in a stream's ring: as windows of whole pixels, or else as whole rows. */
static rn_cpu_ring *find_frames(rn_cpu_draft *d, const depthwise_state *s, bool as_windows)
{
    const rn_value *x = d->node->in[0];
    if (d->node->op != &rn_op_conv || rn_dim(x, -1) != s->channels ||
        (rn_type_is_float(x->type) && x->type != RN_F32))
        return NULL;
    const rn_walk one = rn_cpu_line(1, 0), taps = walk_taps(s, s->channels);
    const rn_walk windows = walk_windows(d->node, s, s->channels);
    int64_t length = as_windows ? s->channels : s->x.inputs * s->channels;
    rn_cpu_ring *ring = as_windows ? rn_cpu_find_ring(d, x, &one, &windows, &taps, length)
                                   : rn_cpu_find_ring_lines(d, x, length);
    return ring && ring->run_length == length ? ring : NULL;
}

static void add_direct_phase(rn_cpu_draft *d, const depthwise_state *s, double cycles)
{
    const rn_walk taps = walk_taps(s, s->channels * s->source_size);
    const int64_t count = rn_shape_count(&taps.shape);
    ptrdiff_t *offsets = rn_draft_alloc(d->draft, (size_t)count * sizeof *offsets);
    for (int64_t i = 0; i < count && offsets; i++)
        offsets[i] = rn_cpu_offset(&taps, i);

    direct_state direct = {s->source,
                           s->weights,
                           {.taps = offsets,
                            .tap_count = count,
                            .type = s->source_size == 1 ? d->node->in[0]->type : RN_F32,
                            .zero = s->zero},
                           walk_windows(d->node, s, s->channels * s->source_size),
                           .pixels = rn_count(d->node->out[0]) / s->channels,
                           .channels = s->channels,
                           .epilogue = s->epilogue,
                           .frames = s->frames};
    if (s->frames)
        direct.taps = rn_cpu_private_scratch(d, count * (int64_t)sizeof *offsets);
    direct.block_pixels = rn_cpu_even_part(direct.pixels, DIRECT_PIXELS, 1);
    direct.block_channels =
        rn_cpu_even_part(s->channels, RN_CPU_BUFFER_WORDS / direct.block_pixels, BLOCK);
    direct.blocks = rn_ceil_div(s->channels, direct.block_channels);
    rn_cpu_phase(d, convolve_directly, &direct, sizeof direct,
                 rn_ceil_div(direct.pixels, direct.block_pixels) * direct.blocks, cycles);
}

bool rn_cpu_depthwise(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    const rn_conv_attrs *attrs = node->attrs;
    int rank = attrs->window.rank;
    int64_t taps = rn_window_taps(&attrs->window), images = rn_dim(node->out[0], 0);
    if (attrs->groups == 1 || rn_dim(node->in[1], -1) != 1 || rank > 2 ||
        !sums_are_exact(node, taps))
        return false;
    depthwise_state s = {axis_of(node, rank - 2), axis_of(node, rank - 1), rn_dim(node->out[0], -1),
                         .zero = attrs->x_zero};
    s.blocks = rn_ceil_div(s.channels, BLOCK);
    if (s.x.inputs == 1 && s.x.outputs == 1 && s.x.window.size == 1 && s.x.window.before == 0)
        s.x = s.y, s.y = axis_of(node, -1); /* a column is a row */
    bool may_be_direct = is_unpadded(&s.y) && is_unpadded(&s.x);
    bool direct = may_be_direct && s.x.outputs <= DIRECT_WIDTH;
    s.frames = find_frames(d, &s, direct);
    if (!s.frames && may_be_direct && !direct) /* time runs along the rows */
        direct = (s.frames = find_frames(d, &s, true)) != NULL;
    /* The zeros between spread pixels have no zero point. */
    if (s.y.spacing * s.x.spacing > (rn_type_is_float(node->in[0]->type) ? MAX_SPREAD : 1) ||
        (!direct && !size_ring(&s, rn_cpu_caches(d))))
        return false;

    const rn_node *pointwise = direct ? NULL : pointwise_producer(node, &s);
    rn_cpu_begin(d, pointwise ? "gemm into depthwise"
                    : direct  ? "depthwise in place"
                              : "depthwise");
    if (pointwise)
        read_pointwise(d, &s, pointwise);
    else
        read_input(d, &s);
    s.weights = pack_weights(d, &s, attrs->weight_zero);
    s.epilogue = rn_cpu_plan_epilogue(d);
    double moves = (double)rn_count(node->in[0]) +
                   (double)rn_count(node->out[0]) * (rn_cpu_is_buffered(&s.epilogue) ? 3 : 1);
    double cycles = (d->step->info.flops / 2 + CYCLES_PER_MOVE * moves) / d->kernels->lanes;
    if (direct) {
        add_direct_phase(d, &s, cycles);
        return true;
    }

    s.ring = rn_cpu_private_scratch(d, (s.ring_rows + 1) * s.ring_pixels * PIXEL_BYTES);
    int threads = rn_cpu_threads_for(d, cycles);
    int64_t per_band = images * s.x.parts * s.blocks, bands = rn_ceil_div(s.y.outputs, BAND_ROWS);
    if (bands > 1 || per_band < 4 * threads)
        bands = rn_round_up(bands, threads);
    s.y.part = rn_ceil_div(s.y.outputs, bands);
    s.y.parts = rn_ceil_div(s.y.outputs, s.y.part);
    rn_cpu_phase(d, convolve_patches, &s, sizeof s, per_band * s.y.parts, cycles);
    return true;
}
