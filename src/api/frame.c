/* frame.c: builds the nodes that turn a camera frame into a model's input. */
#include "api/frame.h"

#include <math.h>
#include <string.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/matmul.h"
#include "ops/reshape.h"
#include "ops/resize.h"

static const rn_frame_format formats[] = {
    {"rgb", "[height, width, 3]", 3},
    {"bgr", "[height, width, 3]", 3, true},
    {"rgba", "[height, width, 4]", 4},
    {"bgra", "[height, width, 4]", 4, true},
    {"nv12", "[height * 3 / 2, width], with an even height and width", 0},
};

const rn_frame_format *rn_frame_format_named(const char *name)
{
    for (size_t i = 0; i < RN_COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    return NULL;
}

rn_status rn_frame_check(const rn_frame_format *format, rn_type type, const rn_shape *shape)
{
    const int64_t *dims = shape->dims;
    bool fits = format->channels ? shape->rank == 3 && dims[2] == format->channels
                                 : shape->rank == 2 && dims[0] % 3 == 0 && dims[1] % 2 == 0;
    if (type == RN_U8 && fits && rn_shape_count(shape) > 0 && rn_shape_count(shape) <= INT32_MAX)
        return RN_OK;
    return rn_fail(RN_ERR_ARGUMENT, "an %s frame is uint8 %s, not %s%s", format->name,
                   format->layout, rn_type_name(type), rn_shape_text(shape).text);
}

static rn_resize_table bilinear_table(rn_builder *b, int axis, int64_t extent, int64_t outputs)
{
    int32_t *positions = RN_NEW(b, int32_t, 2 * outputs);
    float *weights = RN_NEW(b, float, 2 * outputs);
    for (int64_t i = 0; i < outputs; i++) {
        double position = rn_source_position(i, outputs, extent), before = floor(position);
        positions[2 * i] = (int32_t)before;
        positions[2 * i + 1] = (int32_t)before + 1;
        weights[2 * i] = (float)(1 - (position - before));
        weights[2 * i + 1] = (float)(position - before);
    }
    return (rn_resize_table){axis, outputs, 2, positions, weights};
}

/* Splits a table in two: one that only picks the pixels it reads, and one that blends the picks. */
static rn_resize_table split_picks(rn_builder *b, rn_resize_table *blend)
{
    rn_resize_table picks = {blend->axis, 2 * blend->outputs, 1, blend->positions};
    int32_t *in_order = RN_NEW(b, int32_t, picks.outputs);
    for (int32_t i = 0; i < picks.outputs; i++)
        in_order[i] = i;
    blend->positions = in_order;
    return picks;
}

/* Bytes [H, W, C] to floats of the fit's size. Of a large frame, only the pixels used become
 * floats. */
static rn_value *resample(rn_builder *b, rn_value *plane, const rn_image_fit *fit)
{
    const int64_t sides[] = {fit->height, fit->width};
    rn_resize_table picks[2], blends[2];
    int pick_count = 0, blend_count = 0;
    for (int axis = 0; axis < 2; axis++) {
        if (rn_dim(plane, axis) == sides[axis])
            continue;
        blends[blend_count] = bilinear_table(b, axis, rn_dim(plane, axis), sides[axis]);
        if (rn_dim(plane, axis) > 2 * sides[axis])
            picks[pick_count++] = split_picks(b, &blends[blend_count]);
        blend_count++;
    }
    rn_value *numbers = rn_cast(b, rn_resize(b, plane, picks, pick_count), RN_F32);
    return rn_resize(b, numbers, blends, blend_count);
}

/* NV12 is a plane of luma, then one of U and V side by side at half the size each way. Its colours
 * are taken as BT.601 with limited range, which is what V4L2 cameras give unless told otherwise. */
static rn_value *resample_nv12(rn_builder *b, rn_value *frame, const rn_image_fit *fit)
{
    static const float black[] = {16, 128, 128};
    static const float to_rgb[3][3] = {
        {1.164383f, 1.164383f, 1.164383f}, {0, -0.391762f, 2.017232f}, {1.596027f, -0.812968f, 0}};
    int64_t height = rn_dim(frame, 0) / 3 * 2, width = rn_dim(frame, 1);
    rn_value *luma = rn_reshape(b, rn_slice(b, frame, 0, 0, height), RN_SHAPE(height, width, 1));
    rn_value *chroma = rn_reshape(b, rn_slice(b, frame, 0, height, height / 2),
                                  RN_SHAPE(height / 2, width / 2, 2));
    rn_value *planes[] = {resample(b, luma, fit), resample(b, chroma, fit)};
    rn_value *yuv =
        rn_sub(b, rn_concat(b, planes, 2, 2), rn_constant(b, RN_F32, RN_SHAPE(3), black));
    return rn_clamp(b,
                    rn_matmul(b, yuv, rn_constant(b, RN_F32, RN_SHAPE(3, 3), to_rgb), NULL, NULL),
                    0, UINT8_MAX);
}

/* One matrix product reorders or blends the channels, and scales them. */
static rn_value *mix_and_scale(rn_builder *b, rn_value *pixels, bool is_bgr,
                               const rn_image_fit *fit)
{
    enum { ALPHA = 3 };
    int64_t given = rn_dim(pixels, -1);
    float matrix[4 * RN_MAX_IMAGE_CHANNELS], bias[RN_MAX_IMAGE_CHANNELS];
    for (int64_t out = 0; out < fit->channels; out++) {
        double std = rn_channel_value(&fit->std, out), opaque = given > ALPHA ? 0 : UINT8_MAX;
        bias[out] =
            (float)((opaque * fit->mix[out][ALPHA] - rn_channel_value(&fit->mean, out)) / std);
        for (int64_t in = 0; in < given; in++)
            matrix[in * fit->channels + out] =
                (float)(fit->mix[out][is_bgr && in < ALPHA ? 2 - in : in] / std);
    }
    return rn_matmul(b, pixels, rn_constant(b, RN_F32, RN_SHAPE(given, fit->channels), matrix),
                     rn_constant(b, RN_F32, RN_SHAPE(fit->channels), bias), NULL);
}

static rn_value *store(rn_builder *b, rn_value *x, const rn_port *port, bool quantise)
{
    if (rn_type_is_float(port->type))
        return rn_cast(b, x, port->type);
    const rn_quantization *quantization = port->quantization;
    if (quantise && quantization->count > 1)
        rn_refuse(b, "a frame cannot feed an input that is quantised by channel");
    if (quantise && quantization->count == 1) {
        x = rn_with_scalar(b, RN_EXPR_MUL, x, 1.0 / quantization->scales[0]);
        x = rn_with_scalar(b, RN_EXPR_ADD, x, (double)quantization->zero_points[0]);
    }
    return rn_cast(b, rn_unary(b, RN_EXPR_ROUND, x), port->type); /* which saturates */
}

rn_value *rn_frame_lower(rn_builder *b, const rn_frame_format *format, rn_value *frame,
                         const rn_model *model, const rn_port *port, const rn_image_recipe *recipe)
{
    rn_image_fit fit;
    int64_t height = format->channels ? rn_dim(frame, 0) : rn_dim(frame, 0) / 3 * 2;
    rn_check(b, rn_fit_image(model, port, recipe, height, rn_dim(frame, 1), &fit));
    rn_shape shape = rn_check_shape(b, fit.shape, fit.rank);

    b->name = port->name;
    rn_value *x = format->channels ? resample(b, frame, &fit) : resample_nv12(b, frame, &fit);
    x = store(b, mix_and_scale(b, x, format->is_bgr, &fit), port, fit.quantise);
    if (fit.channels_first)
        x = rn_move_axis(b, x, 2, 0);
    return fit.rank == 2 ? rn_reshape(b, x, shape) : rn_broadcast(b, x, shape);
}
