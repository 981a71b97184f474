/* image_fit.c: the layout, size and scaling that a model's input asks of an image. */
#include "api/image_fit.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "graph/type.h"

bool rn_parse_channel_values(const char *text, rn_channel_values *out)
{
    for (out->count = 0; out->count < RN_MAX_IMAGE_CHANNELS;) {
        const char *end;
        double value = rn_parse_number(text, &end);
        if (end == text || !isfinite(value))
            return false;
        out->values[out->count++] = value;
        if (*end != ',')
            return *end == '\0';
        text = end + 1;
    }
    return false;
}

/* ---- Geometry ---- */

/* How likely an axis of this extent is to be the channels. */
static int channel_likelihood(int64_t extent)
{
    return extent == 3 ? 4 : extent == 1 ? 3 : extent == 4 ? 2 : extent < 0 ? 1 : 0;
}

static rn_status find_layout(const rn_model *model, const rn_port *port, rn_image_fit *out)
{
    int rank = port->rank;
    if (rank < 0)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' declares no shape: give the option 'shapes'",
                       port->name);
    if (rank < 2 || rank > 4)
        return rn_fail(RN_ERR_ARGUMENT, "an image has 2 to 4 axes, and input '%s' has %d",
                       port->name, rank);
    if (rank == 2) {
        *out = (rn_image_fit){1, port->shape[0], port->shape[1], 1, true, rank};
        return RN_OK;
    }

    const int64_t *axes = port->shape + rank - 3;
    int64_t batch = rank == 4 ? port->shape[0] : 1;
    int first = channel_likelihood(axes[0]), last = channel_likelihood(axes[2]);
    if (first == 0 && last == 0)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' has no axis of 1, 3 or 4 channels for an image",
                       port->name);
    const char *format = rn_model_format(model);
    bool format_has_them_first = strcmp(format, "onnx") == 0 || strcmp(format, "nnef") == 0;
    if (first > last || (first == last && format_has_them_first))
        *out = (rn_image_fit){batch, axes[1], axes[2], axes[0], true, rank};
    else
        *out = (rn_image_fit){batch, axes[0], axes[1], axes[2], false, rank};
    if (rank == 3 && out->channels_first && axes[0] < 0 && last == 0)
        out->channels = 1; /* a batch of grey images */
    return RN_OK;
}

static int64_t in_proportion(int64_t extent, int64_t from, int64_t to)
{
    return (int64_t)fmin(fmax(round((double)extent * (double)to / (double)from), 1), INT32_MAX);
}

/* A free side keeps the image's size, or its proportions if the other side is fixed. */
static void settle_shape(int64_t height, int64_t width, rn_image_fit *fit)
{
    if (fit->batch < 0)
        fit->batch = 1;
    if (fit->channels < 0)
        fit->channels = 3;
    if (fit->height < 0)
        fit->height = fit->width < 0 ? height : in_proportion(height, width, fit->width);
    if (fit->width < 0)
        fit->width = in_proportion(width, height, fit->height);

    const int64_t first[] = {fit->batch, fit->channels, fit->height, fit->width};
    const int64_t last[] = {fit->batch, fit->height, fit->width, fit->channels};
    for (int i = 0; i < fit->rank; i++)
        fit->shape[i] = (fit->channels_first ? first : last)[4 - fit->rank + i];
}

static void choose_mix(bool bgr, rn_image_fit *fit)
{
    static const double luma[] = {0.299, 0.587, 0.114, 0}; /* BT.601 */
    if (fit->channels == 1) {
        memcpy(fit->mix[0], luma, sizeof luma);
        return;
    }
    for (int channel = 0; channel < fit->channels; channel++)
        fit->mix[channel][bgr && channel < 3 ? 2 - channel : channel] = 1;
}

/* ---- Scaling ---- */

static rn_channel_values all_channels(double value)
{
    return (rn_channel_values){{value}, 1};
}

static void scale_by_default(const rn_port *port, rn_image_fit *fit)
{
    bool is_byte = rn_type_is_byte(port->type);
    fit->origin = "the default";
    fit->quantise = !is_byte && (rn_type_is_float(port->type) || port->quantization->count > 0);
    if (!fit->quantise) {
        fit->mean = all_channels(port->type == RN_I8 ? 128 : 0);
        fit->std = all_channels(1);
    } else if (fit->channels != 3) {
        fit->mean = all_channels(0);
        fit->std = all_channels(255);
    } else if (fit->channels_first) { /* ImageNet's statistics, as PyTorch's models expect */
        fit->mean = (rn_channel_values){{123.675, 116.28, 103.53}, 3};
        fit->std = (rn_channel_values){{58.395, 57.12, 57.375}, 3};
    } else {
        fit->mean = fit->std = all_channels(127.5);
    }
}

static rn_status scale_by_metadata(const rn_model *model, rn_image_fit *fit)
{
    const rn_metadata *entry;
    for (size_t i = 0; (entry = rn_model_metadata(model, i)); i++) {
        bool is_mean = strcmp(entry->key, "input_mean") == 0;
        if (!is_mean && strcmp(entry->key, "input_std") != 0)
            continue;
        fit->origin = "the model's metadata";
        if (!rn_parse_channel_values(entry->value, is_mean ? &fit->mean : &fit->std))
            return rn_fail(RN_ERR_MODEL, "the model's %s is not a list of numbers: '%.40s'",
                           entry->key, entry->value);
    }
    return RN_OK;
}

static rn_status check_scaling(const rn_image_fit *fit)
{
    if ((fit->mean.count != 1 && fit->mean.count != fit->channels) ||
        (fit->std.count != 1 && fit->std.count != fit->channels))
        return rn_fail(RN_ERR_ARGUMENT, "%d means and %d stds (%s) do not fit %d channels",
                       fit->mean.count, fit->std.count, fit->origin, (int)fit->channels);
    for (int64_t i = 0; i < fit->channels; i++)
        if (rn_channel_value(&fit->std, i) == 0)
            return rn_fail(RN_ERR_ARGUMENT, "std must not be 0 (%s)", fit->origin);
    return RN_OK;
}

static rn_status choose_scaling(const rn_model *model, const rn_port *port,
                                const rn_image_recipe *recipe, rn_image_fit *fit)
{
    if (recipe->mean.count || recipe->std.count) {
        fit->mean = recipe->mean.count ? recipe->mean : all_channels(0);
        fit->std = recipe->std.count ? recipe->std : all_channels(1);
        fit->origin = "as given";
        fit->quantise = true;
    } else {
        scale_by_default(port, fit);
        if (fit->quantise) /* an input of bytes has its scaling in its quantisation */
            RN_TRY(scale_by_metadata(model, fit));
    }
    return check_scaling(fit);
}

rn_status rn_fit_image(const rn_model *model, const rn_port *port, const rn_image_recipe *recipe,
                       int64_t height, int64_t width, rn_image_fit *out)
{
    if (port->flags || !(rn_type_is_float(port->type) || rn_type_is_integer(port->type)))
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' is %s, which cannot hold an image", port->name,
                       port->flags ? "no plain tensor" : rn_type_name(port->type));
    RN_TRY(find_layout(model, port, out));
    settle_shape(height, width, out);
    choose_mix(recipe->bgr, out);
    return choose_scaling(model, port, recipe, out);
}
