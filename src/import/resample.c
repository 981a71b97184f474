/* resample.c: turns the rules of resizing into the core operator's tables.
 *
 * Scales and coordinates are float32, as in the files and in other engines: which side of a tie a
 * coordinate falls on depends on it. */
#include "import/resample.h"

#include <math.h>

#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/resize.h"

const char *const rn_coordinate_names[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
const char *const rn_rounding_names[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                         NULL};

/* ---- One axis ---- */

static float source_coordinate(rn_coordinates rule, const rn_resampled_axis *a, int64_t output)
{
    float x = (float)output, last_in = (float)(a->inputs - 1), last_out = (float)(a->outputs - 1);
    float centred = (x + 0.5f) / a->scale - 0.5f;
    switch (rule) {
    case RN_AT_HALF_PIXEL:
        break;
    case RN_AT_HALF_PIXEL_SYMMETRIC:
        return centred + ((float)a->inputs - (float)a->outputs / a->scale) / 2;
    case RN_AT_PYTORCH_HALF_PIXEL:
        return a->outputs > 1 ? centred : 0;
    case RN_AT_ALIGN_CORNERS:
        return a->outputs > 1 ? x * last_in / last_out : 0;
    case RN_AT_ASYMMETRIC:
        return x / a->scale;
    case RN_AT_TF_HALF_PIXEL:
        return (x + 0.5f) / a->scale;
    case RN_AT_TF_CROP:
        if (a->outputs == 1)
            return 0.5f * (a->crop_start + a->crop_end) * last_in;
        return a->crop_start * last_in + x * (a->crop_end - a->crop_start) * last_in / last_out;
    }
    return centred;
}

static double nearest(rn_rounding rule, const rn_resampled_axis *a, double x)
{
    if (rule == RN_PICK_TIES_DOWN)
        return ceil(x - 0.5);
    if (rule == RN_PICK_TIES_UP)
        return floor(x + 0.5);
    return rule == RN_PICK_UP || (rule == RN_PICK_BY_DIRECTION && a->scale < 1) ? ceil(x)
                                                                                : floor(x);
}

static double filter_weight(const rn_resample_rules *r, double distance)
{
    double x = fabs(distance), a = r->cubic_a;
    if (r->filter == RN_FILTER_LINEAR)
        return fmax(1 - x, 0);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

static int32_t clamp_position(double position, const rn_resampled_axis *a)
{
    return (int32_t)fmin(fmax(position, 0), (double)(a->inputs - 1));
}

static rn_resize_table nearest_table(rn_builder *b, const rn_resample_rules *r,
                                     const rn_resampled_axis *a)
{
    int32_t *positions = RN_NEW(b, int32_t, a->outputs);
    for (int64_t i = 0; i < a->outputs; i++)
        positions[i] =
            clamp_position(nearest(r->rounding, a, source_coordinate(r->coordinates, a, i)), a);
    return (rn_resize_table){a->axis, a->outputs, 1, positions};
}

static rn_resize_table filter_table(rn_builder *b, const rn_resample_rules *r,
                                    const rn_resampled_axis *a)
{
    double stretch = r->antialias && a->scale < 1 && a->outputs > 0 ? 1.0 / a->scale : 1;
    double radius = (r->filter == RN_FILTER_CUBIC ? 2 : 1) * stretch;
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
static rn_value *extrapolate(rn_builder *b, rn_value *y, const rn_resampled_axis *a, double number)
{
    uint8_t *inside = RN_NEW(b, uint8_t, a->outputs);
    for (int64_t i = 0; i < a->outputs; i++) {
        float x = source_coordinate(RN_AT_TF_CROP, a, i);
        inside[i] = x >= 0 && x <= (float)(a->inputs - 1);
    }
    rn_value *mask = rn_from_shape(rn_constant(b, RN_BOOL, RN_SHAPE(a->outputs), inside));
    return rn_select(b, rn_along_axis(b, mask, a->axis, y->shape.rank), y,
                     rn_scalar(b, y->type, number));
}

/* ---- All axes ---- */

int64_t rn_resampled_extent(rn_builder *b, float extent)
{
    rn_require(b, extent >= 0 && extent < (float)INT32_MAX, "cannot resize an axis to %g", extent);
    return (int64_t)extent;
}

static bool changes(const rn_resampled_axis *a)
{
    return a->outputs != a->inputs || a->scale != 1 || a->crop_start != 0 || a->crop_end != 1;
}

rn_value *rn_resample(rn_builder *b, rn_value *x, const rn_resample_rules *r,
                      const rn_resampled_axis *axes, int axis_count)
{
    int count = 0;
    rn_resize_table tables[RN_MAX_RANK];
    for (const rn_resampled_axis *a = axes; a < axes + axis_count; a++) {
        if (!changes(a))
            continue;
        rn_require(b, a->inputs > 0 || a->outputs == 0, "cannot resize the empty axis %d", a->axis);
        rn_resampled_extent(b, (float)a->inputs);
        tables[count++] =
            r->filter == RN_FILTER_NEAREST ? nearest_table(b, r, a) : filter_table(b, r, a);
    }

    rn_value *y = x;
    bool rounds = r->filter != RN_FILTER_NEAREST && !rn_type_is_float(y->type);
    y = rn_resize(b, rounds ? rn_cast(b, y, RN_F32) : y, tables, count);
    if (rounds)
        y = rn_cast(b, rn_unary(b, RN_EXPR_ROUND, y), x->type);
    for (int i = 0; i < axis_count && r->coordinates == RN_AT_TF_CROP; i++)
        if (changes(&axes[i]))
            y = extrapolate(b, y, &axes[i], r->outside);
    return y;
}
