/* image_fit.h: works out how an image of any size becomes a model's input.
 *
 * The `image` option and the runnel command both go by these rules; docs/options.md states them. */
#ifndef RN_API_IMAGE_FIT_H
#define RN_API_IMAGE_FIT_H

#include "base/error.h"

#define RN_MAX_IMAGE_CHANNELS 4

/* One number for every channel, or one each. Not given if `count` is 0. */
typedef struct {
    double values[RN_MAX_IMAGE_CHANNELS];
    int count;
} rn_channel_values;

/* Reads "1.5" or "1,2,3". */
bool rn_parse_channel_values(const char *text, rn_channel_values *out);

static inline double rn_channel_value(const rn_channel_values *values, int64_t channel)
{
    return values->values[values->count == 1 ? 0 : channel];
}

/* The options `mean`, `std` and `bgr`. */
typedef struct {
    rn_channel_values mean, std;
    bool bgr;
} rn_image_recipe;

rn_image_recipe rn_options_image_recipe(const rn_options *options);

typedef struct {
    int64_t batch, height, width, channels;
    bool channels_first;
    int rank; /* of the input, with the extents above in their places */
    int64_t shape[4];

    rn_channel_values mean, std; /* a pixel becomes (pixel - mean) / std */
    const char *origin;          /* of those, in words */
    bool quantise;               /* the result is a real value, not a stored one */

    /* The share of red, green, blue and alpha in each channel. */
    double mix[RN_MAX_IMAGE_CHANNELS][4];
} rn_image_fit;

/* `port` gives the input's name, type, shape and quantisation. Free sides follow the image's. */
rn_status rn_fit_image(const rn_model *model, const rn_port *port, const rn_image_recipe *recipe,
                       int64_t height, int64_t width, rn_image_fit *out);

/* Where pixel `index` of `extent` samples a side of `source_extent`, whose pixels have their
 * centres at whole coordinates. */
static inline double rn_source_position(int64_t index, int64_t extent, int64_t source_extent)
{
    return ((double)index + 0.5) * (double)source_extent / (double)extent - 0.5;
}

#endif
