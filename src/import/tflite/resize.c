/* resize.c: resamples images. Signed integers are located in 1024ths, as LiteRT does. */
#include <math.h>

#include "import/tflite/operators.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/resize.h"

enum { WEIGHT_BITS = 11 }; /* two such weights and a byte fit in 31 bits */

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
    rn_tf_node image = {n->source, n->in};
    bool fixed_point = rn_type_is_signed(x->type);
    rn_resize_table tables[] = {
        rn_tf_linear_table(b, rn_tf_read_resize_rule(b, &image, RN_TF_ROWS), fixed_point),
        rn_tf_linear_table(b, rn_tf_read_resize_rule(b, &image, RN_TF_COLUMNS), fixed_point)};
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
    {"RESIZE_NEAREST_NEIGHBOR", rn_tfl_inherited, 2,
     RN_TFL_OPTIONS({"align_corners", RN_TFL_BYTE, 0}, {"half_pixel_centers", RN_TFL_BYTE, 1}),
     .inherited = rn_tf_nearest},
    {0},
};
