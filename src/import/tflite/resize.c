/* resize.c: resamples images. Coordinates are worked out in float32, or for signed integers in
 * 1024ths, as LiteRT does: at a tie, other arithmetic would pick another pixel. */
#include <inttypes.h>
#include <math.h>

#include "import/tflite/operators.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/resize.h"

enum {
    ROWS = 1,
    COLUMNS = 2,
    COORDINATE_UNIT = 1 << 10,
    WEIGHT_BITS = 11, /* two such weights and a byte fit in 31 bits */
};

typedef struct {
    int axis;
    int64_t inputs, outputs;
    bool align_corners, half_pixel;
} axis_rule;

static axis_rule read_rule(rn_builder *b, const rn_tfl_node *n, int axis)
{
    rn_tfl_require_rank(b, n->in[0], 4, "the input");
    axis_rule rule = {axis, rn_dim(n->in[0], axis),
                      rn_tfl_read_ints(b, n->in[1], 2, "the size")[axis - ROWS],
                      rn_tfl_int(b, n, "align_corners"), rn_tfl_int(b, n, "half_pixel_centers")};
    rn_require(b,
               rule.inputs > 0 && rule.outputs > 0 &&
                   rn_max_i64(rule.inputs, rule.outputs) <= INT32_MAX / COORDINATE_UNIT,
               "cannot resize from %" PRId64 " to %" PRId64, rule.inputs, rule.outputs);
    return rule;
}

/* 1 if the rule measures from the first centre to the last, rather than from edge to edge. */
static int inset(const axis_rule *rule)
{
    return rule->align_corners && rule->outputs > 1;
}

static float scale_position(const axis_rule *rule, int64_t output)
{
    float scale = (float)(rule->inputs - inset(rule)) / (float)(rule->outputs - inset(rule));
    return ((float)output + (rule->half_pixel ? 0.5f : 0)) * scale;
}

static rn_resize_table nearest_table(rn_builder *b, axis_rule rule)
{
    int32_t *positions = RN_NEW(b, int32_t, rule.outputs);
    for (int64_t i = 0; i < rule.outputs; i++) {
        float position = scale_position(&rule, i);
        positions[i] = (int32_t)(rule.align_corners ? roundf(position) : floorf(position));
    }
    return (rn_resize_table){rule.axis, rule.outputs, 1, positions};
}

static rn_value *lower_nearest(rn_builder *b, const rn_tfl_node *n)
{
    rn_resize_table tables[] = {nearest_table(b, read_rule(b, n, ROWS)),
                                nearest_table(b, read_rule(b, n, COLUMNS))};
    return rn_resize(b, n->in[0], tables, 2);
}

static double source_position(const axis_rule *rule, int64_t output, bool fixed_point)
{
    if (!fixed_point)
        return scale_position(rule, output) - (rule->half_pixel ? 0.5f : 0);
    int64_t steps = rule->outputs - inset(rule);
    int64_t scale = (COORDINATE_UNIT * (rule->inputs - inset(rule)) + steps / 2) / steps;
    int64_t position = output * scale + (rule->half_pixel ? scale / 2 - COORDINATE_UNIT / 2 : 0);
    return (double)position / COORDINATE_UNIT;
}

static rn_resize_table linear_table(rn_builder *b, axis_rule rule, bool fixed_point)
{
    int32_t *positions = RN_NEW(b, int32_t, 2 * rule.outputs);
    float *weights = RN_NEW(b, float, 2 * rule.outputs);
    for (int64_t i = 0; i < rule.outputs; i++) {
        double position = source_position(&rule, i, fixed_point), before = floor(position);
        for (int tap = 0; tap < 2; tap++)
            positions[2 * i + tap] =
                (int32_t)rn_clamp_i64((int64_t)before + tap, 0, rule.inputs - 1);
        weights[2 * i + 1] = (float)(position - before);
        weights[2 * i] = 1 - weights[2 * i + 1];
    }
    return (rn_resize_table){rule.axis, rule.outputs, 2, positions, weights};
}

/* Applies a linear table to integers; the result gains WEIGHT_BITS fractional bits. */
static rn_value *interpolate(rn_builder *b, rn_value *x, const rn_resize_table *table, rn_type wide)
{
    rn_shape shape = RN_SHAPE(table->outputs);
    int32_t *numbers = RN_NEW(b, int32_t, table->outputs);
    rn_value *taps[2];
    for (int tap = 0; tap < 2; tap++) {
        for (int64_t i = 0; i < table->outputs; i++)
            numbers[i] = table->positions[2 * i + tap];
        rn_value *positions = rn_from_shape(rn_constant(b, RN_I32, shape, numbers));
        taps[tap] = rn_cast(b, rn_gather(b, x, positions, table->axis, 0), wide);
    }
    for (int64_t i = 0; i < table->outputs; i++)
        numbers[i] = (int32_t)lroundf(ldexpf(table->weights[2 * i + 1], WEIGHT_BITS));
    rn_value *weights = rn_cast(b, rn_from_shape(rn_constant(b, RN_I32, shape, numbers)), wide);

    rn_value *rise =
        rn_mul(b, rn_sub(b, taps[1], taps[0]), rn_along_axis(b, weights, table->axis, 4));
    return rn_add(b, rn_with_scalar(b, RN_EXPR_SHL, taps[0], WEIGHT_BITS), rise);
}

static rn_value *lower_bilinear(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    bool fixed_point = rn_type_is_signed(x->type);
    rn_resize_table tables[] = {linear_table(b, read_rule(b, n, ROWS), fixed_point),
                                linear_table(b, read_rule(b, n, COLUMNS), fixed_point)};
    if (rn_type_is_float(x->type))
        return rn_resize(b, x, tables, 2);

    /* Columns come first, so that the larger step copies whole rows. */
    rn_type wide = rn_type_bits(x->type) <= 8 ? RN_I32 : RN_I64;
    rn_value *y = interpolate(b, interpolate(b, x, &tables[1], wide), &tables[0], wide);
    rn_value *negative = rn_cast(b, rn_with_scalar(b, RN_EXPR_LT, y, 0), wide);
    y = rn_with_scalar(b, RN_EXPR_ADD, rn_sub(b, y, negative), 1 << (2 * WEIGHT_BITS - 1));
    return rn_cast(b, rn_with_scalar(b, RN_EXPR_SHR, y, 2 * WEIGHT_BITS), x->type);
}

const rn_tfl_operator rn_tfl_resize_operators[] = {
    {"RESIZE_BILINEAR", lower_bilinear, 2,
     RN_TFL_OPTIONS({"align_corners", RN_TFL_BYTE, 2}, {"half_pixel_centers", RN_TFL_BYTE, 3})},
    {"RESIZE_NEAREST_NEIGHBOR", lower_nearest, 2,
     RN_TFL_OPTIONS({"align_corners", RN_TFL_BYTE, 0}, {"half_pixel_centers", RN_TFL_BYTE, 1})},
    {0},
};
