/* reduce.c: reductions, softmax and norms. */
#include "import/nnef/operators.h"

#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/map.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/softmax.h"

/* Added to a variant of lower_arg_reduce. */
enum { LAST_WINS = 16 };

static rn_value *lower_reduce(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    return rn_reduce(b, x, (rn_reduce_kind)c->variant, rn_nnef_axes(c, x->shape.rank));
}

static int lowest_axis(rn_axes axes)
{
    return __builtin_ctz(axes);
}

/* Over several axes, the index counts through them in row-major order. */
static rn_value *lower_arg_reduce(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_axes axes = rn_nnef_axes(c, x->shape.rank);
    rn_require(b, axes, "it needs an axis");
    int first = lowest_axis(axes);
    rn_shape result = x->shape;
    for (int axis = first; axis < result.rank; axis++) {
        if (!rn_axes_has(axes, axis))
            continue;
        result.dims[axis] = 1;
        if (axis == first)
            continue;
        rn_shape merged = x->shape;
        merged.dims[first] *= merged.dims[axis];
        merged.dims[axis] = 1;
        x = rn_reshape(b, rn_move_axis(b, x, axis, first + 1), merged);
    }
    rn_value *indices = rn_arg_reduce(b, x, (rn_reduce_kind)(c->variant % LAST_WINS), first,
                                      c->variant >= LAST_WINS);
    return rn_cast(b, rn_reshape(b, indices, result), RN_I64);
}

enum { PLAIN, LOGARITHM };

static rn_value *lower_softmax(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_axes axes = rn_nnef_axes(c, x->shape.rank);
    if (axes && axes == rn_axis(lowest_axis(axes)))
        return rn_softmax(b, x, lowest_axis(axes), c->variant == LOGARITHM);
    rn_value *shifted = rn_sub(b, x, rn_reduce(b, x, RN_REDUCE_MAX, axes));
    rn_value *powers = rn_unary(b, RN_EXPR_EXP, shifted);
    rn_value *sums = rn_reduce(b, powers, RN_REDUCE_SUM, axes);
    return c->variant == LOGARITHM ? rn_sub(b, shifted, rn_unary(b, RN_EXPR_LOG, sums))
                                   : rn_div(b, powers, sums);
}

static rn_value *lower_rms_norm(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_norm_attrs attrs = {rn_axis(rn_nnef_axis(c, x->shape.rank)), false, rn_nnef_real(c, "eps")};
    return rn_norm(b, x, &attrs);
}

/* The norm is rounded to "scale_dt" before it is scaled, as the model that it stands for did. */
static rn_value *lower_scaled_rms_norm(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *y = lower_rms_norm(b, c), *scale = rn_nnef_tensor(c, "scale");
    const char *result = rn_nnef_string(c, "out_dt"), *product = rn_nnef_string(c, "scale_dt");
    rn_type type = *result ? rn_nnef_parse_type(b, result).type : y->type;
    y = *product ? rn_cast(b, y, rn_nnef_parse_type(b, product).type) : y;
    scale = rn_along_axis(b, rn_reshape(b, scale, RN_SHAPE(rn_count(scale))),
                          rn_nnef_axis(c, y->shape.rank), y->shape.rank);
    return rn_cast(b, rn_mul(b, y, scale), type);
}

static rn_value *lower_cumsum(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_cumulative_attrs attrs = {rn_nnef_axis(c, x->shape.rank), false, rn_nnef_int(c, "exclusive"),
                                 rn_nnef_int(c, "reverse")};
    return rn_cumulative(b, x, &attrs);
}

const rn_nnef_op rn_nnef_reduce_ops[] = {
    {"_sum_reduce(input, axes)", lower_reduce, RN_REDUCE_SUM},
    {"mean_reduce(input, axes)", lower_reduce, RN_REDUCE_MEAN},
    {"min_reduce(input, axes)", lower_reduce, RN_REDUCE_MIN},
    {"max_reduce(input, axes)", lower_reduce, RN_REDUCE_MAX},
    {"all_reduce(input, axes)", lower_reduce, RN_REDUCE_MIN},
    {"any_reduce(input, axes)", lower_reduce, RN_REDUCE_MAX},
    {"tract_core_product_reduce(input, axes)", lower_reduce, RN_REDUCE_PRODUCT},
    {"argmin_reduce(input, axes)", lower_arg_reduce, RN_REDUCE_ARG_MIN},
    {"argmax_reduce(input, axes)", lower_arg_reduce, RN_REDUCE_ARG_MAX},
    {"tract_core_argmin_reduce_last(input, axes)", lower_arg_reduce, RN_REDUCE_ARG_MIN + LAST_WINS},
    {"tract_core_argmax_reduce_last(input, axes)", lower_arg_reduce, RN_REDUCE_ARG_MAX + LAST_WINS},
    {"softmax(x, axes = [1])", lower_softmax, PLAIN},
    {"tract_core_softmax(x, axes, exp = '')", lower_softmax, PLAIN},
    {"tract_core_log_softmax(x, axes)", lower_softmax, LOGARITHM},
    {"tract_core_rms_norm(input, axis, eps = 1e-6)", lower_rms_norm},
    {"tract_transformers_rms_norm(input, axis, eps = 1e-6)", lower_rms_norm},
    {"tract_core_scaled_rms_norm(input, scale, axis, eps = 1e-6, out_dt = '', scale_dt = '')",
     lower_scaled_rms_norm},
    {"tract_core_cumsum(input, axis, exclusive = false, reverse = false)", lower_cumsum},

    {"sum_reduce(input, axes, normalize = false) = "
     "mean_reduce(input, axes) if logical(normalize) else _sum_reduce(input, axes)"},
    {"_moments(input, mean, axes) = (mean, mean_reduce(sqr(input - mean), axes))"},
    {"moments(input, axes) = _moments(input, mean_reduce(input, axes), axes)"},
    {"l1_normalization(input, axes, bias = 0.0, epsilon = 0.0) = "
     "input / max(sum_reduce(abs(input), axes) + bias, epsilon)"},
    {"l2_normalization(input, axes, bias = 0.0, epsilon = 0.0) = "
     "input / max(sqrt(sum_reduce(sqr(input), axes)) + bias, epsilon)"},
    {"_shifted(input, mean, gain, offset) = input * gain + (offset - mean * gain)"},
    {"batch_normalization(input, mean, variance, offset, scale, epsilon) = "
     "_shifted(input, mean, div(scale, sqrt(add(variance, epsilon))), offset)"},
    {0},
};
