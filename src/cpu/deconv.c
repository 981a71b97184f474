/* deconv.c: transposed convolution. A product gives what each input pixel adds through each tap,
 * and each output pixel then sums its share. */
#include "cpu/drivers.h"
#include "cpu/gemm.h"
#include "ops/conv.h"

enum { MAX_SOURCES = 1024 };

typedef struct {
    int products, bias, out;
    int64_t groups, columns, taps;
    bool taps_last; /* products are [pixel, group, column, tap], else [pixel, group, tap, column] */
    bool integer;
    const float *ones;
} deconv_state;

/* Lists pixel * groups * taps + tap for each input pixel and tap that reach an output pixel. With
 * the taps last, a pixel counts once for each column. */
static int64_t list_sources(const rn_node *node, const deconv_state *s, const int64_t *output,
                            int32_t sources[MAX_SOURCES])
{
    const rn_window *window = &((const rn_conv_attrs *)node->attrs)->window;
    int64_t count = 1, pixel_step = s->groups * s->taps * (s->taps_last ? s->columns : 1),
            tap_step = 1;
    sources[0] = 0;
    for (int k = window->rank - 1; k >= 0; k--) {
        const rn_window_axis *axis = &window->axes[k];
        int64_t extent = rn_dim(node->in[0], k + 1), steps[MAX_SOURCES], found = 0;
        int64_t reach = output[k + 1] + axis->before;
        bool plain = axis->dilation == 1 && reach >= 0;
        for (int64_t t = reach % axis->stride, from = reach / axis->stride;
             plain && t < axis->size && from >= 0; t += axis->stride, from--) {
            if (from < extent)
                steps[found++] = from * pixel_step + t * tap_step;
        }
        for (int64_t t = 0; !plain && t < axis->size; t++) {
            int64_t at = reach - t * axis->dilation;
            if (at >= 0 && at % axis->stride == 0 && at / axis->stride < extent)
                steps[found++] = at / axis->stride * pixel_step + t * tap_step;
        }
        for (int64_t j = found - 1; j >= 0; j--)
            for (int64_t i = 0; i < count; i++)
                sources[j * count + i] = (int32_t)(sources[i] + steps[j]);
        count *= found, pixel_step *= extent, tap_step *= axis->size;
    }
    for (int64_t i = 0; i < count; i++)
        sources[i] += (int32_t)(output[0] * pixel_step);
    return count;
}

static void sum_thin(const deconv_state *s, float *out, const float *products,
                     const int32_t *sources, int64_t count)
{
    for (int64_t column = 0; column < s->groups * s->columns; column++) {
        float sum = 0;
        for (int64_t i = 0; i < count; i++)
            sum += products[sources[i] + column * s->taps];
        out[column] = sum;
    }
}

static void sum_floats(const deconv_state *s, const rn_cpu_range *range, float *out,
                       const int32_t *sources, int64_t count)
{
    const float *products = rn_cpu_at(range, s->products), *bias = rn_cpu_at(range, s->bias);
    if (s->taps_last)
        sum_thin(s, out, products, sources, count);
    for (int64_t g = 0; g < s->groups && !s->taps_last; g++)
        range->kernels->blend(out + g * s->columns, products + g * s->taps * s->columns, s->columns,
                              sources, s->ones, count);
    for (int64_t c = 0; c < s->groups * s->columns && bias; c++)
        out[c] += bias[c];
}

/* Unsigned, so that sums wrap. */
static void sum_integers(const deconv_state *s, const rn_cpu_range *range, uint32_t *out,
                         const int32_t *sources, int64_t count)
{
    const uint32_t *products = rn_cpu_at(range, s->products), *bias = rn_cpu_at(range, s->bias);
    for (int64_t c = 0; c < s->groups * s->columns; c++)
        out[c] = bias ? bias[c] : 0;
    for (int64_t g = 0; g < s->groups; g++, out += s->columns) {
        for (int64_t i = 0; i < count; i++) {
            const uint32_t *terms = products + (g * s->taps + sources[i]) * s->columns;
            for (int64_t c = 0; c < s->columns; c++)
                out[c] += terms[c];
        }
    }
}

static void sum_pixels(const void *state, const rn_cpu_range *range)
{
    const deconv_state *s = state;
    const rn_node *node = range->step->node;
    const int64_t channels = s->groups * s->columns;
    rn_shape pixels = node->out[0]->shape;
    pixels.rank--;
    int64_t index[RN_MAX_RANK] = {0};
    for (int64_t k = pixels.rank - 1, rest = range->first; k >= 0; rest /= pixels.dims[k--])
        index[k] = rest % pixels.dims[k];

    for (int64_t pixel = range->first; pixel < range->end; pixel++, rn_next_index(&pixels, index)) {
        int32_t sources[MAX_SOURCES];
        int64_t count = list_sources(node, s, index, sources);
        void *out = (char *)rn_cpu_at(range, s->out) + pixel * channels * RN_WORD;
        if (s->integer)
            sum_integers(s, range, out, sources, count);
        else
            sum_floats(s, range, out, sources, count);
    }
}

static void add_products(rn_cpu_draft *d, const deconv_state *s, int64_t pixels)
{
    const rn_conv_attrs *attrs = d->node->attrs;
    rn_value *x = d->node->in[0], *weights = d->node->in[1];
    int64_t channels = rn_dim(weights, -1), group_stride = s->columns * s->taps * channels;
    rn_shape batch = RN_SHAPE(s->groups, s->taps_last ? 1 : s->taps);
    rn_cpu_matrices matrices = {.matrices = {batch, {group_stride, channels}},
                                .columns = s->taps_last ? s->columns * s->taps : s->columns,
                                .column_stride = s->taps_last ? channels : s->taps * channels,
                                .run_count = 1,
                                .run_length = channels,
                                .row_stride = 1,
                                .zero = attrs->weight_zero,
                                .row_zero = attrs->x_zero,
                                .row_type = s->integer ? x->type : RN_TYPE_UNKNOWN};
    rn_cpu_view stored = rn_cpu_read_weights(d, weights);
    rn_cpu_panels panels = rn_cpu_pack_panels(d, weights, &stored, &matrices);
    int rows = s->integer ? rn_cpu_read_rows(d, x, x->shape.rank - 1, &panels).operand
                          : rn_cpu_read_words(d, x);
    rn_cpu_gemm gemm = {.operand = rows,
                        .batches = {batch, {channels, 0}},
                        .rows = rn_cpu_line(pixels, rn_dim(x, -1)),
                        .panels = panels,
                        .matrices = rn_cpu_line(rn_shape_count(&batch), 1),
                        .epilogue =
                            rn_cpu_no_epilogue(s->products, s->groups * s->columns * s->taps),
                        .side_by_side = true};
    rn_cpu_add_gemm(d, &gemm);
}

/* How many input pixels may reach one output. A long window, as of an inverse STFT, has few. */
static int64_t most_sources(const rn_node *node)
{
    const rn_window *window = &((const rn_conv_attrs *)node->attrs)->window;
    int64_t count = 1;
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis *axis = &window->axes[k];
        int64_t taps = axis->dilation == 1 ? rn_ceil_div(axis->size, axis->stride) : axis->size;
        count *= rn_min_i64(taps, rn_dim(node->in[0], k + 1));
    }
    return count;
}

bool rn_cpu_deconv(rn_cpu_draft *d)
{
    enum { CYCLES_PER_PIXEL = 50 };
    const rn_node *node = d->node;
    const rn_conv_attrs *attrs = node->attrs;
    if (!rn_cpu_can_multiply(node, attrs->x_zero, attrs->weight_zero, attrs->sum_type))
        return false;
    if (rn_cpu_depthwise(d))
        return true;
    int64_t channels = rn_dim(node->out[0], -1);
    int64_t pixels = rn_count(node->in[0]) / rn_dim(node->in[0], -1);
    deconv_state s = {.groups = attrs->groups,
                      .columns = channels / attrs->groups,
                      .taps = rn_window_taps(&attrs->window),
                      .integer = !rn_type_is_float(node->in[0]->type)};
    double products = (double)pixels * (double)s.taps * (double)channels;
    const int64_t sources = most_sources(node);
    if (sources > MAX_SOURCES || products > INT32_MAX)
        return false;

    rn_cpu_begin(d, "gemm and sum");
    float *ones = rn_draft_alloc(d->draft, (size_t)sources * sizeof *ones);
    for (int64_t t = 0; t < sources && ones; t++)
        ones[t] = 1;
    s.ones = ones;
    s.taps_last = !s.integer && s.columns < d->kernels->lanes;
    s.products = rn_cpu_scratch(d, (int64_t)products * RN_WORD);
    s.bias = rn_cpu_read_words(d, node->in[2]);
    add_products(d, &s, pixels);
    rn_cpu_result result = rn_cpu_declare_result(d);
    s.out = result.words;
    int64_t outputs = rn_count(node->out[0]) / channels;
    rn_cpu_phase(d, sum_pixels, &s, sizeof s, outputs,
                 products / 4 + (double)outputs * CYCLES_PER_PIXEL);
    rn_cpu_finish_result(d, result);
    return true;
}
