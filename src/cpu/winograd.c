/* winograd.c: 3x3 convolution with fewer multiplications.
 *
 * Tiles of m x m outputs are transformed so that the convolution becomes (m + 2)^2 independent
 * matrix products over channels. A thread transforms a block of tiles, and then multiplies and
 * transforms back one panel of output channels at a time. An infinite input gives NaN throughout
 * its tile, not only in the windows that hold it. */
#include <math.h>
#include <string.h>

#include "cpu/drivers.h"
#include "cpu/gemm.h"
#include "ops/conv.h"

enum {
    TAPS = 3,
    MAX_POINTS = 6,
    MAX_PANEL = RN_MAX_PANEL_COLUMNS,
    MIN_CHANNELS = 16,
    MAX_BLOCK_TILES = 64,
    MIN_BLOCK_TILES = 18,
    CACHE_LINE_WORDS = 16,
};

typedef struct {
    int m, points; /* per axis */
    int64_t height, width, channels, top, left;
    int64_t out_height, out_width;
    int64_t tiles_y, tiles_x, tiles, block_tiles;
    int64_t panels, section_panels, sections;
    int64_t row_pitch, point_pitch, sum_pitch;
    int source, weights;
    rn_cpu_private scratch;
    rn_cpu_epilogue epilogue;
} winograd_state;

typedef struct {
    int64_t image, y, x; /* of the first output */
} tile_place;

static tile_place place_of(const winograd_state *s, int64_t tile)
{
    int64_t row = tile / s->tiles_x;
    return (tile_place){row / s->tiles_y, row % s->tiles_y * s->m, tile % s->tiles_x * s->m};
}

static void transform_inputs(const winograd_state *s, const rn_cpu_range *range, float *to,
                             const tile_place *places, int64_t count)
{
    const float *source = rn_cpu_at(range, s->source);
    for (int64_t i = 0; i < count; i++) {
        const float *pixels[MAX_POINTS * MAX_POINTS], **next = pixels;
        int64_t top = places[i].y - s->top, left = places[i].x - s->left;
        for (int64_t y = top; y < top + s->points; y++) {
            for (int64_t x = left; x < left + s->points; x++) {
                bool exists = y >= 0 && y < s->height && x >= 0 && x < s->width;
                int64_t pixel = (places[i].image * s->height + y) * s->width + x;
                *next++ = exists ? source + pixel * s->channels : NULL;
            }
        }
        range->kernels->winograd_input[s->m == 4](to + i * s->row_pitch, s->point_pitch, pixels,
                                                  s->channels);
    }
}

static void multiply_panel(const winograd_state *s, const rn_cpu_range *range, float *sums,
                           const char *const *rows, int64_t count, int64_t panel)
{
    const int64_t width = range->kernels->panel_columns, points = s->points * s->points;
    const int64_t bytes = s->channels * width * RN_WORD;
    const char *weights = (const char *)rn_cpu_at(range, s->weights) + panel * points * bytes;
    ptrdiff_t run;
    rn_gemm_job job = {rows,
                       count,
                       &run,
                       1,
                       s->channels,
                       .columns = width,
                       .sink = {.pitch = width, .low = -INFINITY, .high = INFINITY}};
    for (int64_t point = 0; point < points; point++) {
        run = point * s->point_pitch * RN_WORD;
        job.panels = weights + point * bytes;
        job.upcoming_bytes = point + 1 < points || panel + 1 < s->panels ? bytes : 0;
        job.sink.out = sums + point * s->sum_pitch;
        range->kernels->gemm[RN_WORDS_FLOAT](&job);
    }
}

static void transform_outputs(const winograd_state *s, const rn_cpu_range *range, const float *sums,
                              const tile_place *places, int64_t count, int64_t panel)
{
    const int64_t width = range->kernels->panel_columns;
    rn_winograd_tile tile = {.pitch = s->sum_pitch,
                             .channels = rn_min_i64(width, s->epilogue.columns - panel * width),
                             .image_width = s->out_width};
    for (int64_t i = 0; i < count; i++) {
        tile_place at = places[i];
        rn_cpu_block block = {.row = (at.image * s->out_height + at.y) * s->out_width + at.x,
                              .column = panel * width};
        tile.in = sums + i * width;
        tile.height = rn_min_i64(s->m, s->out_height - at.y);
        tile.width = rn_min_i64(s->m, s->out_width - at.x);
        tile.sink = rn_cpu_sink(&s->epilogue, range, block, NULL);
        range->kernels->winograd_output[s->m == 4](&tile);
    }
}

static void convolve_blocks(const void *state, const rn_cpu_range *range)
{
    const winograd_state *s = state;
    float *inputs = rn_cpu_own(range, s->scratch);
    float *sums = inputs + s->points * s->points * s->point_pitch;
    const char *rows[MAX_BLOCK_TILES];
    tile_place places[MAX_BLOCK_TILES];
    int64_t blocks = rn_ceil_div(s->tiles, s->block_tiles);
    for (int64_t item = range->first; item < range->end; item++) {
        int64_t first = item % blocks * s->block_tiles, panel = item / blocks * s->section_panels;
        int64_t count = rn_min_i64(s->block_tiles, s->tiles - first);
        for (int64_t i = 0; i < count; i++) {
            rows[i] = (const char *)(inputs + i * s->row_pitch);
            places[i] = place_of(s, first + i);
        }
        transform_inputs(s, range, inputs, places, count);
        for (int64_t end = rn_min_i64(panel + s->section_panels, s->panels); panel < end; panel++) {
            multiply_panel(s, range, sums, rows, count, panel);
            transform_outputs(s, range, sums, places, count, panel);
        }
    }
}

typedef struct {
    rn_type type;
    int points;
    int64_t channels, columns, width;
    float matrix[MAX_POINTS][TAPS];
} weight_packer;

/* Row j evaluates the taps at point j, over the product of its distances to the other points. */
static void fill_matrix(weight_packer *w)
{
    const double near = w->points == MAX_POINTS ? RN_WINOGRAD_NEAR : 1;
    const double points[] = {0, near, -near, RN_WINOGRAD_FAR, -RN_WINOGRAD_FAR};
    for (int j = 0; j < w->points - 1; j++) {
        double factor = 1;
        for (int k = 0; k < w->points - 1; k++)
            factor /= k == j ? 1 : points[j] - points[k];
        for (int t = 0; t < TAPS; t++, factor *= points[j])
            w->matrix[j][t] = (float)factor;
    }
    w->matrix[w->points - 1][TAPS - 1] = 1;
}

/* Four columns at a time, which compilers turn into vectors. */
static void mix(float *restrict to, const float *factors, const float *restrict from, size_t pitch,
                int64_t width)
{
    const float a = factors[0], b = factors[1], c = factors[2];
    for (int64_t first = 0; first < width; first += 4)
        for (int k = 0; k < 4; k++)
            to[first + k] =
                a * from[first + k] + b * from[pitch + first + k] + c * from[2 * pitch + first + k];
}

/* A panel is [points, points, channels, width]. */
static void pack_panel(const void *state, const void *source, void *packed, int64_t panel)
{
    const weight_packer *w = state;
    int64_t columns = rn_min_i64(w->width, w->columns - panel * w->width);
    float taps[TAPS * TAPS][MAX_PANEL] = {{0}}, half[TAPS][MAX_PANEL];
    for (int64_t c = 0; c < w->channels; c++) {
        for (int64_t column = 0; column < columns; column++) {
            for (int t = 0; t < TAPS * TAPS; t++) {
                int64_t at = ((panel * w->width + column) * TAPS * TAPS + t) * w->channels + c;
                taps[t][column] = w->type == RN_F32 ? ((const float *)source)[at]
                                                    : (float)rn_load_float(w->type, source, at);
            }
        }
        for (int y = 0; y < w->points; y++) {
            for (int x = 0; x < TAPS; x++)
                mix(half[x], w->matrix[y], (const float *)taps + x * MAX_PANEL, TAPS * MAX_PANEL,
                    w->width);
            for (int x = 0; x < w->points; x++)
                mix((float *)packed + ((y * w->points + x) * w->channels + c) * w->width,
                    w->matrix[x], (const float *)half, MAX_PANEL, w->width);
        }
    }
}

static int pack_weights(rn_cpu_draft *d, const winograd_state *s)
{
    rn_value *weights = d->node->in[1];
    weight_packer w = {weights->type, s->points, s->channels, rn_dim(weights, 0),
                       d->kernels->panel_columns};
    fill_matrix(&w);
    char layout[RN_CPU_LAYOUT_BYTES];
    rn_cpu_name_layout(layout, "winograd", (int64_t[]){s->m, w.width, w.channels}, 3);
    int64_t bytes = s->points * s->points * s->channels * w.width * RN_WORD;
    return rn_cpu_pack(d, &(rn_cpu_packing){layout, RN_NO_OPERAND, weights, s->panels, bytes,
                                            pack_panel, &w, sizeof w});
}

/* The cost in multiply-adds of tiles of m x m, where 1 means the direct convolution. Weights come
 * from memory, which takes as long as using them on some number of tiles. */
static double cost_of(const rn_node *node, int m)
{
    enum { TILES_PER_FETCH = 20, TRANSFORM_COST = 7 };
    const rn_value *out = node->out[0];
    double tiles =
        (double)(rn_dim(out, 0) * rn_ceil_div(rn_dim(out, 1), m) * rn_ceil_div(rn_dim(out, 2), m));
    double in_channels = (double)rn_dim(node->in[0], -1), out_channels = (double)rn_dim(out, -1);
    double transforms = m == 1 ? 0 : TRANSFORM_COST * tiles * (in_channels + out_channels);
    return (m + 2) * (m + 2) *
           (fmax(tiles, TILES_PER_FETCH) * in_channels * out_channels + transforms);
}

static int choose_tile(const rn_cpu_draft *d)
{
    enum { MANY_WEIGHTS = 256 * 256 };
    const rn_node *node = d->node;
    if (d->draft->graph->varies) /* deep layers tend to have few pixels */
        return rn_dim(node->in[0], -1) * rn_dim(node->out[0], -1) > MANY_WEIGHTS ? 2 : 4;
    int best = 1;
    for (int m = 2; m <= 4; m += 2)
        if (cost_of(node, m) < 0.9 * cost_of(node, best))
            best = m;
    return best;
}

static bool applies(const rn_node *node)
{
    const rn_conv_attrs *attrs = node->attrs;
    for (int k = 0; k < attrs->window.rank; k++) {
        const rn_window_axis *axis = &attrs->window.axes[k];
        if (axis->size != TAPS || axis->stride != 1 || axis->dilation != 1)
            return false;
    }
    return attrs->window.rank == 2 && attrs->groups == 1 && node->in[1]->constant &&
           rn_type_is_float(node->in[0]->type) && rn_dim(node->in[0], -1) >= MIN_CHANNELS &&
           rn_dim(node->out[0], -1) >= MIN_CHANNELS;
}

/* A block's transformed input takes half of L2. */
static void choose_blocks(const rn_cpu_draft *d, winograd_state *s, int threads)
{
    const rn_cpu_kernels *kernels = d->kernels;
    s->row_pitch = rn_round_up(s->channels, kernels->lanes);
    int64_t tile_bytes = s->points * s->points * s->row_pitch * RN_WORD;
    int64_t most =
        rn_clamp_i64(rn_cpu_caches(d).second / 2 / tile_bytes, MIN_BLOCK_TILES, MAX_BLOCK_TILES);
    int64_t blocks = rn_ceil_div(s->tiles, most);
    if (blocks >= threads)
        blocks = rn_round_up(blocks, threads);
    s->block_tiles = rn_ceil_div(s->tiles, blocks);
    s->section_panels = rn_ceil_div(s->panels, rn_ceil_div(threads, blocks));
    s->sections = rn_ceil_div(s->panels, s->section_panels);

    /* The extra line keeps the points of a tile in different sets of the cache. */
    s->point_pitch =
        rn_round_up(s->block_tiles * s->row_pitch, 2 * CACHE_LINE_WORDS) + CACHE_LINE_WORDS;
    s->sum_pitch = rn_round_up(s->block_tiles * kernels->panel_columns, 2 * CACHE_LINE_WORDS) +
                   CACHE_LINE_WORDS;
}

bool rn_cpu_winograd(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    int m = applies(node) ? choose_tile(d) : 1;
    if (m == 1)
        return false;
    const rn_window *window = &((const rn_conv_attrs *)node->attrs)->window;
    rn_value *x = node->in[0], *out = node->out[0];
    winograd_state s = {.m = m,
                        .points = m + 2,
                        .height = rn_dim(x, 1),
                        .width = rn_dim(x, 2),
                        .channels = rn_dim(x, 3),
                        .top = window->axes[0].before,
                        .left = window->axes[1].before,
                        .out_height = rn_dim(out, 1),
                        .out_width = rn_dim(out, 2),
                        .tiles_y = rn_ceil_div(rn_dim(out, 1), m),
                        .tiles_x = rn_ceil_div(rn_dim(out, 2), m),
                        .panels = rn_ceil_div(rn_dim(out, 3), d->kernels->panel_columns)};
    s.tiles = rn_dim(out, 0) * s.tiles_y * s.tiles_x;
    double cycles = cost_of(node, m) / (2 * d->kernels->lanes);
    choose_blocks(d, &s, rn_cpu_threads_for(d, cycles));

    rn_cpu_begin(d, m == 2 ? "winograd 2x2" : "winograd 4x4");
    s.source = rn_cpu_read_words(d, x);
    s.weights = pack_weights(d, &s);
    s.scratch =
        rn_cpu_private_scratch(d, s.points * s.points * (s.point_pitch + s.sum_pitch) * RN_WORD);
    bool fits_sink = rn_cpu_fits_sink(node);
    rn_cpu_result result = {0};
    if (fits_sink) {
        s.epilogue = rn_cpu_plan_epilogue(d);
    } else {
        result = rn_cpu_declare_result(d);
        s.epilogue = rn_cpu_no_epilogue(result.words, rn_dim(out, 3));
        s.epilogue.bias = rn_cpu_read_words(d, node->in[2]);
    }
    rn_cpu_phase(d, convolve_blocks, &s, sizeof s, rn_ceil_div(s.tiles, s.block_tiles) * s.sections,
                 cycles);
    if (!fits_sink)
        rn_cpu_finish_result(d, result);
    return true;
}
