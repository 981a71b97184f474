/* resize.c: reads the rules and sizes of Resize and Upsample. */
#include "import/onnx/operators.h"

#include <math.h>

#include "import/resample.h"

static rn_resample_rules read_rules(rn_builder *b, const rn_source_node *node)
{
    static const char *const filter_names[] = {"nearest", "linear", "cubic", "bilinear", NULL};
    static const rn_filter filters[] = {RN_FILTER_NEAREST, RN_FILTER_LINEAR, RN_FILTER_CUBIC,
                                        RN_FILTER_LINEAR};
    rn_filter chosen = filters[rn_attr_choice(b, node, "mode", filter_names)];
    if (node->version < 11)
        return (rn_resample_rules){chosen, RN_AT_ASYMMETRIC, RN_PICK_BY_DIRECTION};
    return (rn_resample_rules){
        chosen,
        rn_attr_choice(b, node, "coordinate_transformation_mode", rn_coordinate_names),
        rn_attr_choice(b, node, "nearest_mode", rn_rounding_names),
        rn_attr_int(b, node, "antialias", 0),
        rn_attr_int(b, node, "exclude_outside", 0),
        rn_attr_float(b, node, "cubic_coeff_a", -0.75f),
        rn_attr_float(b, node, "extrapolation_value", 0)};
}

/* ---- The output's extents ---- */

static void apply_scales(rn_builder *b, rn_value *scales, rn_resampled_axis *axes, int count)
{
    rn_onnx_check_shape(b, scales, "'scales'", RN_SHAPE(count));
    const double *numbers = rn_read_floats(b, scales);
    for (int i = 0; i < count; i++) {
        axes[i].scale = (float)numbers[i];
        rn_require(b, axes[i].scale > 0, "a scale is %g", numbers[i]);
        axes[i].outputs = rn_resampled_extent(b, axes[i].scale * (float)axes[i].inputs);
    }
}

static void apply_sizes(rn_builder *b, const rn_source_node *node, rn_value *sizes,
                        rn_resampled_axis *axes, int count)
{
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy = rn_attr_choice(b, node, "keep_aspect_ratio_policy", policies);
    rn_onnx_check_shape(b, sizes, "'sizes'", RN_SHAPE(count));
    const int64_t *numbers = rn_read_ints(b, sizes);
    float common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < count; i++) {
        rn_resampled_extent(b, (float)numbers[i]);
        axes[i].outputs = numbers[i];
        axes[i].scale = axes[i].inputs ? (float)numbers[i] / (float)axes[i].inputs : 1;
        common = policy == NOT_LARGER ? fminf(common, axes[i].scale) : fmaxf(common, axes[i].scale);
    }
    for (int i = 0; i < count && policy != STRETCH; i++) {
        axes[i].scale = common;
        axes[i].outputs = rn_resampled_extent(b, roundf(common * (float)axes[i].inputs));
    }
}

static bool given(const rn_value *input)
{
    return input && rn_count(input) > 0;
}

static int read_axes(rn_builder *b, const rn_source_node *node, rn_value **in,
                     const rn_resample_rules *r, rn_resampled_axis axes[RN_MAX_RANK])
{
    int named[RN_MAX_RANK];
    int count = rn_onnx_axis_list(b, rn_onnx_ints(b, node, NULL, "axes"), in[0]->shape.rank, named);
    const double *crop = NULL;
    if (r->coordinates == RN_AT_TF_CROP && given(in[1])) {
        rn_onnx_check_shape(b, in[1], "'roi'", RN_SHAPE(2 * count));
        crop = rn_read_floats(b, in[1]);
    }
    for (int i = 0; i < count; i++)
        axes[i] = (rn_resampled_axis){.axis = named[i],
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

static void lower_resize(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_resample_rules r = read_rules(b, node);
    rn_resampled_axis axes[RN_MAX_RANK];
    int count = read_axes(b, node, in, &r, axes);
    out[0] = rn_resample(b, in[0], &r, axes, count);
}

const rn_onnx_op rn_onnx_resize_ops[] = {
    {"Resize", 10, {1, 4}, lower_resize},
    {"Upsample", 7, {1, 2}, lower_resize},
    {0},
};
