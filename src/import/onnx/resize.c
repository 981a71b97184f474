/* resize.c: turns the rules of Resize and Upsample into the core operator's tables.
 *
 * Scales and coordinates are float32, as in the file and in other engines: which side of a tie a
 * coordinate falls on depends on it. */
#include "import/onnx/operators.h"

#include <math.h>

#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/resize.h"

typedef enum { NEAREST, LINEAR, CUBIC } filter;

typedef enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    TF_CROP,
} coordinates;

typedef enum { TIES_DOWN, TIES_UP, DOWN, UP, BY_DIRECTION } rounding;

typedef struct {
    filter filter;
    coordinates coordinates;
    rounding rounding;
    bool antialias, exclude_outside;
    double cubic_a;
} rules;

typedef struct {
    int64_t inputs, outputs;
    int axis;
    float scale;
    float crop_start, crop_end;
} resized_axis;

static rules read_rules(rn_builder *b, const rn_source_node *node)
{
    static const char *const filter_names[] = {"nearest", "linear", "cubic", "bilinear", NULL};
    static const filter filters[] = {NEAREST, LINEAR, CUBIC, LINEAR};
    static const char *const transformations[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    filter chosen = filters[rn_attr_choice(b, node, "mode", filter_names)];
    if (node->version < 11)
        return (rules){chosen, ASYMMETRIC, BY_DIRECTION};
    return (rules){chosen,
                   rn_attr_choice(b, node, "coordinate_transformation_mode", transformations),
                   rn_attr_choice(b, node, "nearest_mode", roundings),
                   rn_attr_int(b, node, "antialias", 0),
                   rn_attr_int(b, node, "exclude_outside", 0),
                   rn_attr_float(b, node, "cubic_coeff_a", -0.75f)};
}

/* ---- One axis ---- */

static float source_coordinate(coordinates rule, const resized_axis *a, int64_t output)
{
    float x = (float)output, last_in = (float)(a->inputs - 1), last_out = (float)(a->outputs - 1);
    float centred = (x + 0.5f) / a->scale - 0.5f;
    switch (rule) {
    case HALF_PIXEL:
        break;
    case HALF_PIXEL_SYMMETRIC:
        return centred + ((float)a->inputs - (float)a->outputs / a->scale) / 2;
    case PYTORCH_HALF_PIXEL:
        return a->outputs > 1 ? centred : 0;
    case ALIGN_CORNERS:
        return a->outputs > 1 ? x * last_in / last_out : 0;
    case ASYMMETRIC:
        return x / a->scale;
    case TF_HALF_PIXEL:
        return (x + 0.5f) / a->scale;
    case TF_CROP:
        if (a->outputs == 1)
            return 0.5f * (a->crop_start + a->crop_end) * last_in;
        return a->crop_start * last_in + x * (a->crop_end - a->crop_start) * last_in / last_out;
    }
    return centred;
}

static double nearest(rounding rule, const resized_axis *a, double x)
{
    if (rule == TIES_DOWN)
        return ceil(x - 0.5);
    if (rule == TIES_UP)
        return floor(x + 0.5);
    return rule == UP || (rule == BY_DIRECTION && a->scale < 1) ? ceil(x) : floor(x);
}

static double filter_weight(const rules *r, double distance)
{
    double x = fabs(distance), a = r->cubic_a;
    if (r->filter == LINEAR)
        return fmax(1 - x, 0);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

static int32_t clamp_position(double position, const resized_axis *a)
{
    return (int32_t)fmin(fmax(position, 0), (double)(a->inputs - 1));
}

static rn_resize_table nearest_table(rn_builder *b, const rules *r, const resized_axis *a)
{
    int32_t *positions = RN_NEW(b, int32_t, a->outputs);
    for (int64_t i = 0; i < a->outputs; i++)
        positions[i] =
            clamp_position(nearest(r->rounding, a, source_coordinate(r->coordinates, a, i)), a);
    return (rn_resize_table){a->axis, a->outputs, 1, positions};
}

static rn_resize_table filter_table(rn_builder *b, const rules *r, const resized_axis *a)
{
    double stretch = r->antialias && a->scale < 1 && a->outputs > 0 ? 1.0 / a->scale : 1;
    double radius = (r->filter == CUBIC ? 2 : 1) * stretch;
    int64_t taps = (int64_t)ceil(2 * radius), count = rn_check_product(b, a->outputs, taps);
    int32_t *positions = RN_NEW(b, int32_t, count);
    float *weights = RN_NEW(b, float, count);
    for (int64_t row = 0; row < count; row += taps) {
        double centre = source_coordinate(r->coordinates, a, row / taps), sum = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            double position = floor(centre - radius) + 1 + (double)tap;
            positions[row + tap] = clamp_position(position, a);
            if (!r->exclude_outside || position == positions[row + tap])
                weights[row + tap] = (float)filter_weight(r, (position - centre) / stretch);
            sum += weights[row + tap];
        }
        for (int64_t tap = 0; tap < taps && sum != 0; tap++)
            weights[row + tap] = (float)(weights[row + tap] / sum);
    }
    return (rn_resize_table){a->axis, a->outputs, taps, positions, weights};
}

/* Puts `number` where a crop reaches outside the input. */
static rn_value *extrapolate(rn_builder *b, rn_value *y, const resized_axis *a, double number)
{
    uint8_t *inside = RN_NEW(b, uint8_t, a->outputs);
    for (int64_t i = 0; i < a->outputs; i++) {
        float x = source_coordinate(TF_CROP, a, i);
        inside[i] = x >= 0 && x <= (float)(a->inputs - 1);
    }
    rn_value *mask = rn_from_shape(rn_constant(b, RN_BOOL, RN_SHAPE(a->outputs), inside));
    return rn_onnx_keep_where(b, rn_along_axis(b, mask, a->axis, y->shape.rank), y, number);
}

/* ---- The output's extents ---- */

static int64_t check_extent(rn_builder *b, float extent)
{
    rn_require(b, extent >= 0 && extent < (float)INT32_MAX, "cannot resize an axis to %g", extent);
    return (int64_t)extent;
}

static void apply_scales(rn_builder *b, rn_value *scales, resized_axis *axes, int count)
{
    rn_onnx_check_shape(b, scales, "'scales'", RN_SHAPE(count));
    const double *numbers = rn_read_floats(b, scales);
    for (int i = 0; i < count; i++) {
        axes[i].scale = (float)numbers[i];
        rn_require(b, axes[i].scale > 0, "a scale is %g", numbers[i]);
        axes[i].outputs = check_extent(b, axes[i].scale * (float)axes[i].inputs);
    }
}

static void apply_sizes(rn_builder *b, const rn_source_node *node, rn_value *sizes,
                        resized_axis *axes, int count)
{
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy = rn_attr_choice(b, node, "keep_aspect_ratio_policy", policies);
    rn_onnx_check_shape(b, sizes, "'sizes'", RN_SHAPE(count));
    const int64_t *numbers = rn_read_ints(b, sizes);
    float common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < count; i++) {
        check_extent(b, (float)numbers[i]);
        axes[i].outputs = numbers[i];
        axes[i].scale = axes[i].inputs ? (float)numbers[i] / (float)axes[i].inputs : 1;
        common = policy == NOT_LARGER ? fminf(common, axes[i].scale) : fmaxf(common, axes[i].scale);
    }
    for (int i = 0; i < count && policy != STRETCH; i++) {
        axes[i].scale = common;
        axes[i].outputs = check_extent(b, roundf(common * (float)axes[i].inputs));
    }
}

static bool given(const rn_value *input)
{
    return input && rn_count(input) > 0;
}

static int read_axes(rn_builder *b, const rn_source_node *node, rn_value **in, const rules *r,
                     resized_axis axes[RN_MAX_RANK])
{
    int named[RN_MAX_RANK];
    int count = rn_onnx_axis_list(b, rn_onnx_ints(b, node, NULL, "axes"), in[0]->shape.rank, named);
    const double *crop = NULL;
    if (r->coordinates == TF_CROP && given(in[1])) {
        rn_onnx_check_shape(b, in[1], "'roi'", RN_SHAPE(2 * count));
        crop = rn_read_floats(b, in[1]);
    }
    for (int i = 0; i < count; i++)
        axes[i] = (resized_axis){.axis = named[i],
                                 .inputs = rn_dim(in[0], named[i]),
                                 .crop_start = crop ? (float)crop[i] : 0,
                                 .crop_end = crop ? (float)crop[count + i] : 1};

    const rn_attr *stated = rn_attr_optional(b, node, "scales", RN_ATTR_FLOATS);
    rn_value *scales = stated ? rn_constant(b, RN_F32, RN_SHAPE(stated->count), stated->floats)
                              : in[node->version < 11 ? 1 : 2];
    rn_require(b, given(scales) != given(in[3]), "it needs either scales or sizes");
    if (given(scales))
        apply_scales(b, scales, axes, count);
    else
        apply_sizes(b, node, in[3], axes, count);
    return count;
}

static bool changes(const resized_axis *a)
{
    return a->outputs != a->inputs || a->scale != 1 || a->crop_start != 0 || a->crop_end != 1;
}

static void lower_resize(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rules r = read_rules(b, node);
    resized_axis axes[RN_MAX_RANK];
    int axis_count = read_axes(b, node, in, &r, axes), count = 0;
    rn_resize_table tables[RN_MAX_RANK];
    for (const resized_axis *a = axes; a < axes + axis_count; a++) {
        if (!changes(a))
            continue;
        rn_require(b, a->inputs > 0 || a->outputs == 0, "cannot resize the empty axis %d", a->axis);
        check_extent(b, (float)a->inputs);
        tables[count++] = r.filter == NEAREST ? nearest_table(b, &r, a) : filter_table(b, &r, a);
    }

    rn_value *y = in[0];
    bool rounds = r.filter != NEAREST && !rn_type_is_float(y->type);
    y = rn_resize(b, rounds ? rn_cast(b, y, RN_F32) : y, tables, count);
    if (rounds)
        y = rn_cast(b, rn_unary(b, RN_EXPR_ROUND, y), in[0]->type);
    for (int i = 0; i < axis_count && r.coordinates == TF_CROP; i++)
        if (changes(&axes[i]))
            y = extrapolate(b, y, &axes[i], rn_attr_float(b, node, "extrapolation_value", 0));
    out[0] = y;
}

const rn_onnx_op rn_onnx_resize_ops[] = {
    {"Resize", 10, {1, 4}, lower_resize},
    {"Upsample", 7, {1, 2}, lower_resize},
    {0},
};
