/* fit_image.c: resizes, scales and lays out an image to be a model's input. */
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "inputs.h"

typedef struct {
    int64_t batch, height, width, channels;
    bool channels_first;
} geometry;

/* A pixel becomes (pixel - mean) / std. */
typedef struct {
    channel_values mean, std;
    const char *origin;
    bool quantise; /* the result is a real value, not a stored one */
} scaling;

/* ---- Geometry ---- */

/* How likely an axis of this extent is to be the channels. */
static int channel_likelihood(int64_t extent)
{
    return extent == 3 ? 4 : extent == 1 ? 3 : extent == 4 ? 2 : extent < 0 ? 1 : 0;
}

static int64_t in_proportion(int64_t extent, int64_t from, int64_t to)
{
    return (int64_t)fmin(fmax(round((double)extent * (double)to / (double)from), 1), INT32_MAX);
}

/* A free side keeps the image's size, or its proportions if the other side is fixed. */
static void settle_free_axes(const picture *image, geometry *size)
{
    if (size->batch < 0)
        size->batch = 1;
    if (size->channels < 0)
        size->channels = 3;
    if (size->height < 0)
        size->height = size->width < 0 ? image->height
                                       : in_proportion(image->height, image->width, size->width);
    if (size->width < 0)
        size->width = in_proportion(image->width, image->height, size->height);
}

static rn_status find_geometry(const rn_model *model, const input *target, geometry *out)
{
    const char *name = target->port->name;
    int rank = target->rank;
    if (rank < 0)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' declares no shape: give --shapes", name);
    if (rank < 2 || rank > 4)
        return rn_fail(RN_ERR_ARGUMENT, "an image has 2 to 4 axes, and input '%s' has %d", name,
                       rank);
    if (rank == 2) {
        *out = (geometry){1, target->shape[0], target->shape[1], 1};
        return RN_OK;
    }

    const int64_t *axes = target->shape + rank - 3;
    int64_t batch = rank == 4 ? target->shape[0] : 1;
    int first = channel_likelihood(axes[0]), last = channel_likelihood(axes[2]);
    if (first == 0 && last == 0)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' has no axis of 1, 3 or 4 channels for an image",
                       name);
    bool format_has_them_first = strcmp(rn_model_format(model), "onnx") == 0;
    if (first > last || (first == last && format_has_them_first))
        *out = (geometry){batch, axes[1], axes[2], axes[0], true};
    else
        *out = (geometry){batch, axes[0], axes[1], axes[2], false};
    if (rank == 3 && out->channels_first && axes[0] < 0 && last == 0)
        out->channels = 1; /* a batch of grey images */
    return RN_OK;
}

static rn_status allocate(rn_arena *arena, const geometry *size, input *target)
{
    const int64_t first[] = {size->batch, size->channels, size->height, size->width};
    const int64_t last[] = {size->batch, size->height, size->width, size->channels};
    const int64_t *shape = size->channels_first || target->rank == 2 ? first : last;
    return array_new(arena, target->port->type, target->rank, shape + 4 - target->rank,
                     &target->array);
}

/* ---- Scaling ---- */

static bool is_byte(rn_type type)
{
    return type == RN_U8 || type == RN_I8;
}

static scaling default_scaling(const rn_port *port, const geometry *size)
{
    const char *origin = "the default";
    if (is_byte(port->type) || (!type_is_float(port->type) && port->quantization->count == 0))
        return (scaling){{{port->type == RN_I8 ? 128 : 0}, 1}, {{1}, 1}, origin, false};
    if (size->channels != 3)
        return (scaling){{{0}, 1}, {{255}, 1}, origin, true};
    if (size->channels_first) /* ImageNet's statistics, as PyTorch's models expect */
        return (scaling){
            {{123.675, 116.28, 103.53}, 3}, {{58.395, 57.12, 57.375}, 3}, origin, true};
    return (scaling){{{127.5}, 1}, {{127.5}, 1}, origin, true};
}

static rn_status apply_metadata(const rn_model *model, const char *key, channel_values *values,
                                scaling *scale)
{
    const rn_metadata *entry = find_metadata(model, key);
    if (!entry)
        return RN_OK;
    scale->origin = "the model's metadata";
    if (!parse_channel_values(entry->value, values))
        return rn_fail(RN_ERR_MODEL, "the model's %s is not a list of numbers: '%.40s'", key,
                       entry->value);
    return RN_OK;
}

static double value_for(const channel_values *values, int64_t channel)
{
    return values->values[values->count == 1 ? 0 : channel];
}

static rn_status check_scaling(const scaling *scale, int64_t channels)
{
    if ((scale->mean.count != 1 && scale->mean.count != channels) ||
        (scale->std.count != 1 && scale->std.count != channels))
        return rn_fail(RN_ERR_ARGUMENT, "%d means and %d stds (%s) do not fit %d channels",
                       scale->mean.count, scale->std.count, scale->origin, (int)channels);
    for (int64_t i = 0; i < channels; i++) {
        if (value_for(&scale->std, i) == 0)
            return rn_fail(RN_ERR_ARGUMENT, "std must not be 0 (%s)", scale->origin);
    }
    return RN_OK;
}

static rn_status choose_scaling(const input_set *inputs, const rn_port *port, const geometry *size,
                                scaling *out)
{
    const request *asked = inputs->asked;
    if (asked->mean.count || asked->std.count) {
        *out =
            (scaling){asked->mean.count ? asked->mean : (channel_values){{0}, 1},
                      asked->std.count ? asked->std : (channel_values){{1}, 1}, "as given", true};
    } else {
        *out = default_scaling(port, size);
        if (out->quantise) { /* an input of bytes has its scaling in its quantisation */
            RN_TRY(apply_metadata(inputs->model, "input_mean", &out->mean, out));
            RN_TRY(apply_metadata(inputs->model, "input_std", &out->std, out));
        }
    }
    return check_scaling(out, size->channels);
}

/* ---- Pixels ---- */

static double source_position(int64_t index, int64_t extent, int64_t source_extent)
{
    return ((double)index + 0.5) * (double)source_extent / (double)extent - 0.5;
}

static void sample_channels(const picture *image, const geometry *size, bool bgr, int64_t x,
                            int64_t y, double values[4])
{
    picture_sample(image, source_position(x, size->width, image->width),
                   source_position(y, size->height, image->height), values);
    double red = values[0], green = values[1], blue = values[2];
    if (size->channels == 1) {
        values[0] = 0.299 * red + 0.587 * green + 0.114 * blue; /* BT.601 luma */
    } else if (bgr) {
        values[0] = blue;
        values[2] = red;
    }
}

static void fill(const picture *image, const geometry *size, const scaling *scale, bool bgr,
                 input *target)
{
    const rn_quantization *quantization = scale->quantise ? target->port->quantization : NULL;
    int64_t area = size->height * size->width, channels = size->channels;
    for (int64_t n = 0; n < size->batch; n++) {
        for (int64_t at = 0; at < area; at++) {
            double values[4];
            sample_channels(image, size, bgr, at % size->width, at / size->width, values);
            for (int64_t c = 0; c < channels; c++) {
                int64_t index = size->channels_first ? c * area + at : at * channels + c;
                array_set(&target->array, (size_t)(n * channels * area + index), quantization,
                          (values[c] - value_for(&scale->mean, c)) / value_for(&scale->std, c));
            }
        }
    }
}

static void add_values(rn_text *text, const char *flag, const channel_values *values)
{
    rn_text_add(text, flag);
    for (int i = 0; i < values->count; i++)
        rn_text_printf(text, "%s%g", i ? "," : " ", values->values[i]);
}

static rn_status write_note(const input_set *inputs, const picture *image, const geometry *size,
                            const scaling *scale, input *target)
{
    rn_text text = {0};
    rn_text_printf(&text, "%lldx%lld image as %lldx%lld %s%s", (long long)image->width,
                   (long long)image->height, (long long)size->width, (long long)size->height,
                   size->channels == 1  ? "grey"
                   : inputs->asked->bgr ? "BGR"
                                        : "RGB",
                   size->channels == 4 ? "A" : "");
    add_values(&text, "; mean", &scale->mean);
    add_values(&text, ", std", &scale->std);
    rn_text_printf(&text, " (%s)", scale->origin);
    if (!type_is_float(target->port->type) && target->port->quantization->count > 0)
        rn_text_add(&text, scale->quantise ? ", then quantised" : ", stored as it is");
    if (rn_text_status(&text) == RN_OK)
        target->note = rn_arena_string(inputs->arena, text.data, text.length);
    rn_text_free(&text);
    return target->note ? RN_OK : RN_ERR_MEMORY;
}

rn_status fit_image(const input_set *inputs, const picture *image, input *target)
{
    const rn_port *port = target->port;
    if (!type_is_number(port->type))
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' is %s, which cannot hold an image", port->name,
                       rn_type_name(port->type));
    geometry size;
    scaling scale;
    RN_TRY(find_geometry(inputs->model, target, &size));
    settle_free_axes(image, &size);
    RN_TRY(choose_scaling(inputs, port, &size, &scale));
    RN_TRY(allocate(inputs->arena, &size, target));
    if (array_count(&target->array) > 0)
        fill(image, &size, &scale, inputs->asked->bgr, target);
    return write_note(inputs, image, &size, &scale, target);
}
