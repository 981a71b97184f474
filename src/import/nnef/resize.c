/* resize.c: upsampling by factors, and tract's resize and grid sampling. */
#include "import/nnef/operators.h"

#include <string.h>

#include "import/taps.h"

static rn_resampled_axis resized(rn_builder *b, const rn_value *x, int axis, float scale,
                                 float outputs)
{
    rn_require(b, scale > 0, "a scale is %g", scale);
    return (rn_resampled_axis){rn_dim(x, axis), rn_resampled_extent(b, outputs), axis, scale, 0, 1};
}

/* The factors are those of the last axes. */
static rn_value *upsample(const rn_nnef_call *c, const rn_resample_rules *rules)
{
    rn_value *x = rn_nnef_operand(c);
    rn_nnef_list factors = rn_nnef_ints(c, "factor");
    rn_require(c->b, factors.count <= x->shape.rank, "there are more factors than axes");
    rn_resampled_axis axes[RN_MAX_RANK];
    for (int i = 0, axis = x->shape.rank - (int)factors.count; i < factors.count; i++, axis++)
        axes[i] = resized(c->b, x, axis, (float)factors.at[i],
                          (float)factors.at[i] * (float)rn_dim(x, axis));
    return rn_resample(c->b, x, rules, axes, (int)factors.count);
}

static rn_value *lower_nearest_upsample(rn_builder *b, const rn_nnef_call *c)
{
    (void)b;
    return upsample(c, &(rn_resample_rules){RN_FILTER_NEAREST, RN_AT_ASYMMETRIC, RN_PICK_DOWN});
}

static rn_value *lower_multilinear_upsample(rn_builder *b, const rn_nnef_call *c)
{
    static const char *const methods[] = {"symmetric", "asymmetric", "aligned", NULL};
    static const rn_coordinates rules[] = {RN_AT_HALF_PIXEL, RN_AT_ASYMMETRIC, RN_AT_ALIGN_CORNERS};
    rn_coordinates rule = rules[rn_nnef_choice(c, "method", methods)];
    /* The aligned method never reads beyond an edge, and an even reflection repeats the edge. */
    const char *border = rn_nnef_string(c, "border");
    if (rule != RN_AT_ALIGN_CORNERS && strcmp(border, "replicate") != 0 &&
        strcmp(border, "reflect-even") != 0)
        rn_refuse(b, "the border '%s' is not supported", border);
    return upsample(c, &(rn_resample_rules){RN_FILTER_LINEAR, rule});
}

static rn_value *lower_resize(rn_builder *b, const rn_nnef_call *c)
{
    static const char *const filters[] = {"nearest", "linear", "cubic", NULL};
    rn_resample_rules rules = {rn_nnef_choice(c, "interpolator", filters),
                               rn_nnef_choice(c, "coord_transformer", rn_coordinate_names),
                               rn_nnef_choice(c, "nearest_mode", rn_rounding_names),
                               rn_nnef_int(c, "antialias"),
                               rn_nnef_int(c, "exclude_outside"),
                               rn_nnef_real(c, "cubic_coeff_a"),
                               rn_nnef_real(c, "extrapolation_value")};
    bool has_sizes = rn_nnef_given(c, "sizes");
    rn_require(b, has_sizes != rn_nnef_given(c, "scales"), "it needs either scales or sizes");
    rn_value *x = rn_nnef_operand(c), *target = rn_nnef_tensor(c, has_sizes ? "sizes" : "scales");
    rn_value *crop = rules.coordinates == RN_AT_TF_CROP ? rn_nnef_tensor(c, "roi") : NULL;
    int rank = x->shape.rank;
    rn_require(b, rn_count(target) == rank && (!crop || rn_count(crop) == 2 * (int64_t)rank),
               "the sizes do not fit %d axes", rank);

    const double *numbers = rn_read_floats(b, target),
                 *ends = crop ? rn_read_floats(b, crop) : NULL;
    rn_resampled_axis axes[RN_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        float number = (float)numbers[i], extent = (float)rn_dim(x, i);
        axes[i] = has_sizes
                      ? resized(b, x, i, extent > 0 && number > 0 ? number / extent : 1, number)
                      : resized(b, x, i, number, number * extent);
        axes[i].crop_start = ends ? (float)ends[i] : 0;
        axes[i].crop_end = ends ? (float)ends[rank + i] : 1;
    }
    return rn_resample(b, x, &rules, axes, rank);
}

static rn_value *lower_grid_sample(rn_builder *b, const rn_nnef_call *c)
{
    static const char *const modes[] = {"nearest", "bilinear", "bicubic", "linear", "cubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    int mode = rn_nnef_choice(c, "mode", modes);
    rn_grid_rules rules = {mode > RN_FILTER_CUBIC ? mode - 2 : mode,
                           rn_nnef_choice(c, "padding_mode", paddings),
                           rn_nnef_int(c, "align_corners")};
    return rn_grid_sample(b, rn_nnef_operand(c), rn_nnef_tensor(c, "grid"), &rules);
}

#define GRID_SAMPLE \
    "_grid_sample(input, grid, mode = 'bilinear', padding_mode = 'zeros', align_corners = false)"
#define RULES                                                                              \
    "coord_transformer = 'half_pixel', interpolator = 'nearest', nearest_mode = 'floor', " \
    "cubic_coeff_a = -0.75, exclude_outside = false, antialias = false, extrapolation_value = 0.0"

const rn_nnef_op rn_nnef_resize_ops[] = {
    {"nearest_upsample(input, factor)", lower_nearest_upsample},
    {"multilinear_upsample(input, factor, method = 'symmetric', border = 'replicate')",
     lower_multilinear_upsample},
    {"tract_core_resize(input, scales = false, sizes = false, " RULES ", roi = [])", lower_resize},
    {"tract_onnx_resize(input, scales, roi = [], " RULES ", sizes = false)", lower_resize},
    {"tract_core" GRID_SAMPLE, lower_grid_sample},
    {"tract_onnx" GRID_SAMPLE, lower_grid_sample},
    {0},
};
