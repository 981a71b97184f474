/* fit_image.c: resizes, scales and lays out an image to be a model's input. */
#include "api/image_fit.h"
#include "base/text.h"
#include "inputs.h"

static void fill_pixel(const picture *image, const rn_image_fit *fit, int64_t batch, int64_t at,
                       input *target)
{
    double rgba[4];
    picture_sample(image, rn_source_position(at % fit->width, fit->width, image->width),
                   rn_source_position(at / fit->width, fit->height, image->height), rgba);
    int64_t area = fit->height * fit->width;
    for (int64_t c = 0; c < fit->channels; c++) {
        double value = -rn_channel_value(&fit->mean, c);
        for (int i = 0; i < 4; i++)
            value += fit->mix[c][i] * rgba[i];
        int64_t index = fit->channels_first ? c * area + at : at * fit->channels + c;
        array_set(&target->array, (size_t)(batch * fit->channels * area + index),
                  fit->quantise ? target->port->quantization : NULL,
                  value / rn_channel_value(&fit->std, c));
    }
}

static void add_values(rn_text *text, const char *flag, const rn_channel_values *values)
{
    rn_text_add(text, flag);
    for (int i = 0; i < values->count; i++)
        rn_text_printf(text, "%s%g", i ? "," : " ", values->values[i]);
}

static rn_status write_note(const input_set *inputs, const picture *image, bool bgr,
                            const rn_image_fit *fit, input *target)
{
    rn_text text = {0};
    rn_text_printf(&text, "%lldx%lld image as %lldx%lld %s%s", (long long)image->width,
                   (long long)image->height, (long long)fit->width, (long long)fit->height,
                   fit->channels == 1 ? "grey"
                   : bgr              ? "BGR"
                                      : "RGB",
                   fit->channels == 4 ? "A" : "");
    add_values(&text, "; mean", &fit->mean);
    add_values(&text, ", std", &fit->std);
    rn_text_printf(&text, " (%s)", fit->origin);
    if (!type_is_float(target->port->type) && target->port->quantization->count > 0)
        rn_text_add(&text, fit->quantise ? ", then quantised" : ", stored as it is");
    if (rn_text_status(&text) == RN_OK)
        target->note = rn_arena_string(inputs->arena, text.data, text.length);
    rn_text_free(&text);
    return target->note ? RN_OK : RN_ERR_MEMORY;
}

static rn_status read_recipe(const request *asked, rn_image_recipe *recipe)
{
    rn_options *options;
    rn_status status = request_options(asked, NULL, &options);
    *recipe = rn_options_image_recipe(options);
    rn_options_free(options);
    return status;
}

rn_status fit_image(const input_set *inputs, const picture *image, input *target)
{
    rn_port wanted = *target->port;
    wanted.rank = target->rank;
    wanted.shape = target->shape;
    rn_image_recipe recipe;
    rn_image_fit fit;
    RN_TRY(read_recipe(inputs->asked, &recipe));
    RN_TRY(rn_fit_image(inputs->model, &wanted, &recipe, image->height, image->width, &fit));
    RN_TRY(array_new(inputs->arena, wanted.type, fit.rank, fit.shape, &target->array));
    for (int64_t batch = 0; batch < fit.batch; batch++)
        for (int64_t at = 0; at < fit.height * fit.width; at++)
            fill_pixel(image, &fit, batch, at, target);
    return write_note(inputs, image, recipe.bgr, &fit, target);
}
