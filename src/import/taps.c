/* taps.c: samples an image as a few gathers of whole pixels, weighted and combined. */
#include "import/taps.h"

#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/window.h"

rn_value *rn_plus(rn_builder *b, rn_value *x, double number)
{
    return number == 0 ? x : rn_with_scalar(b, RN_EXPR_ADD, x, number);
}

rn_value *rn_times(rn_builder *b, rn_value *x, double number)
{
    return number == 1 ? x : rn_with_scalar(b, RN_EXPR_MUL, x, number);
}

rn_taps rn_one_tap(rn_value *position)
{
    return (rn_taps){1, {position}};
}

rn_taps rn_linear_taps(rn_builder *b, rn_value *x)
{
    rn_value *low = rn_unary(b, RN_EXPR_FLOOR, x), *fraction = rn_sub(b, x, low);
    return (rn_taps){
        2, {low, rn_plus(b, low, 1)}, {rn_sub(b, rn_scalar_like(b, x, 1), fraction), fraction}};
}

static rn_taps cubic_taps(rn_builder *b, rn_value *x)
{
    const double a = -0.75;
    rn_taps linear = rn_linear_taps(b, x), t = {4};
    for (int i = 0; i < t.count; i++)
        t.positions[i] = rn_plus(b, linear.positions[0], i - 1);
    for (int side = 0; side < 2; side++) {
        /* d is the distance to this side's nearer tap, and rest is 1 - d. */
        rn_value *d = linear.weights[1 - side], *rest = linear.weights[side];
        rn_value *slope = rn_plus(b, rn_times(b, d, a + 2), -(a + 3));
        t.weights[1 + side] = rn_plus(b, rn_mul(b, slope, rn_mul(b, d, d)), 1);
        t.weights[3 * side] = rn_mul(b, rn_times(b, d, a), rn_mul(b, rest, rest));
    }
    return t;
}

rn_value *rn_within(rn_builder *b, rn_value *x, double low, double high)
{
    return rn_equal(b, rn_clamp(b, x, low, high), x);
}

void rn_zero_unless(rn_builder *b, rn_value **weight, rn_value *mask, rn_type type)
{
    *weight = *weight ? rn_select(b, mask, *weight, rn_scalar(b, (*weight)->type, 0))
                      : rn_cast(b, mask, type);
}

rn_taps rn_zero_outside(rn_builder *b, rn_taps t, int64_t extent)
{
    for (int i = 0; i < t.count; i++)
        rn_zero_unless(b, &t.weights[i], rn_within(b, t.positions[i], 0, (double)(extent - 1)),
                       t.positions[i]->type);
    return t;
}

rn_value *rn_for_all_channels(rn_builder *b, rn_value *x)
{
    return rn_unsqueeze(b, x, rn_axis(x->shape.rank));
}

typedef struct {
    rn_value *image;     /* [axes..., C] */
    const rn_taps *axes; /* for all but the last */
    rn_expr_op combine;
} sampler;

/* Goes through the taps of `axis` and all later ones, from a flat position on the earlier ones. */
static rn_value *sample_from(rn_builder *b, const sampler *s, int axis, rn_value *position,
                             rn_value *weight)
{
    const rn_shape *shape = &s->image->shape;
    if (axis == shape->rank - 1) {
        rn_shape rows = RN_SHAPE(rn_shape_product(shape, 0, axis), shape->dims[axis]);
        rn_value *pixels = rn_gather(b, rn_reshape(b, s->image, rows), position, 0, 0);
        return weight ? rn_mul(b, pixels, rn_for_all_channels(b, weight)) : pixels;
    }
    const rn_taps *t = &s->axes[axis];
    double extent = (double)shape->dims[axis];
    rn_value *total = NULL;
    for (int i = 0; i < t->count; i++) {
        rn_value *at = rn_cast(b, t->positions[i], RN_I32), *w = t->weights[i];
        if (position) /* the first axis is the batch, on which a bad index must fail */
            at = rn_add(b, rn_times(b, position, extent), rn_clamp(b, at, 0, extent - 1));
        rn_value *part = sample_from(b, s, axis + 1, at,
                                     weight && w ? rn_mul(b, weight, w)
                                     : w         ? w
                                                 : weight);
        total = total ? rn_binary(b, s->combine, total, part) : part;
    }
    return total;
}

rn_value *rn_sample(rn_builder *b, rn_value *image, const rn_taps *axes, rn_expr_op combine)
{
    if (rn_shape_product(&image->shape, 0, image->shape.rank - 1) > INT32_MAX)
        rn_refuse(b, "the image %s is too large", rn_shape_text(&image->shape).text);
    return sample_from(b, &(sampler){image, axes, combine}, 0, NULL, NULL);
}

rn_value *rn_component(rn_builder *b, rn_value *x, int index)
{
    return rn_take(b, x, rn_scalar_int(b, RN_I64, index), x->shape.rank - 1);
}

/* ---- Grids ---- */

static rn_value *reflect(rn_builder *b, rn_value *x, double low, double high)
{
    if (high <= low)
        return rn_times(b, x, 0);
    rn_value *phase = rn_with_scalar(b, RN_EXPR_REM, rn_plus(b, x, -low), 2 * (high - low));
    rn_value *from_high =
        rn_unary(b, RN_EXPR_ABS, rn_plus(b, rn_unary(b, RN_EXPR_ABS, phase), low - high));
    return rn_sub(b, rn_scalar_like(b, x, high), from_high);
}

static rn_taps grid_taps(rn_builder *b, const rn_grid_rules *rules, rn_value *grid, int64_t extent)
{
    rn_filter mode = rules->filter;
    rn_grid_padding padding = rules->padding;

    /* -1 and 1 stand for these. */
    double low = rules->align_corners ? 0 : -0.5, high = (double)extent - 1 - low;
    rn_value *x = rn_plus(b, rn_times(b, rn_plus(b, grid, 1), (high - low) / 2), low);
    if (padding == RN_GRID_BORDER && mode == RN_FILTER_LINEAR)
        x = rn_clamp(b, x, low, high);
    if (padding == RN_GRID_REFLECTION && mode == RN_FILTER_NEAREST)
        x = reflect(b, x, low, high);
    rn_taps t = mode == RN_FILTER_LINEAR  ? rn_linear_taps(b, x)
                : mode == RN_FILTER_CUBIC ? cubic_taps(b, x)
                                          : rn_one_tap(rn_unary(b, RN_EXPR_ROUND, x));
    for (int i = 0; i < t.count && padding == RN_GRID_REFLECTION && mode != RN_FILTER_NEAREST; i++)
        t.positions[i] = reflect(b, t.positions[i], low, high);
    return padding == RN_GRID_ZEROS ? rn_zero_outside(b, t, extent) : t;
}

rn_value *rn_grid_sample(rn_builder *b, rn_value *x, rn_value *grid, const rn_grid_rules *rules)
{
    int spatial = x->shape.rank - 2;
    rn_require(b,
               spatial >= 1 && spatial <= RN_MAX_SPATIAL && grid->shape.rank == x->shape.rank &&
                   rn_dim(grid, 0) == rn_dim(x, 0) && rn_dim(grid, -1) == spatial,
               "the grid %s does not fit the input %s", rn_shape_text(&grid->shape).text,
               rn_shape_text(&x->shape).text);
    rn_type real = x->type == RN_F64 ? RN_F64 : RN_F32;
    grid = rn_cast(b, grid, real);
    rn_taps axes[1 + RN_MAX_SPATIAL] = {
        rn_one_tap(rn_along_axis(b, rn_iota(b, RN_I32, rn_dim(x, 0)), 0, 1 + spatial))};
    for (int i = 0; i < spatial; i++)
        axes[1 + i] = grid_taps(b, rules, rn_component(b, grid, spatial - 1 - i), rn_dim(x, 2 + i));
    rn_value *y =
        rn_sample(b, rn_cast(b, rn_move_axis(b, x, 1, spatial + 1), real), axes, RN_EXPR_ADD);
    return rn_move_axis(b, rn_cast(b, y, x->type), spatial + 1, 1);
}
