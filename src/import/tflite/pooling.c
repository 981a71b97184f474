/* pooling.c: pools over images. A quantised pool's output has the scale of its input. */
#include <math.h>

#include "import/tflite/quantized.h"
#include "import/tflite/spatial.h"
#include "ops/copy.h"
#include "ops/iota.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

static rn_value *pool(rn_builder *b, const rn_tfl_node *n, rn_value *x, rn_pool_kind kind)
{
    return rn_pooling(b, x, &(rn_pool_attrs){kind, rn_tfl_pool_window(b, n, &x->shape)});
}

static rn_value *finish(rn_builder *b, const rn_tfl_node *n, rn_value *y)
{
    rn_tfl_activation activation = rn_tfl_fused_activation(b, n);
    if (activation == RN_TFL_NO_ACTIVATION || !rn_tfl_is_quantized(n, 0))
        return rn_cast(b, rn_tfl_activate(b, y, activation), n->in[0]->type);
    return rn_tfl_saturate(b, y, rn_tfl_output_affine(b, n), activation);
}

static rn_value *lower_max_pool(rn_builder *b, const rn_tfl_node *n)
{
    return finish(b, n, pool(b, n, n->in[0], RN_POOL_MAX));
}

/* A pool of ones rather than a table, so that a stream can follow it along time. */
static rn_value *count_taps_along(rn_builder *b, rn_window window, const rn_value *x, int k)
{
    rn_shape line = RN_SHAPE(1, 1, 1, 1);
    line.dims[k + 1] = rn_dim(x, k + 1);
    window.axes[1 - k] = (rn_window_axis){.size = 1, .stride = 1, .dilation = 1};
    return rn_from_shape(
        rn_pooling(b, rn_fill(b, RN_U8, line, 1), &(rn_pool_attrs){RN_POOL_SUM, window}));
}

/* How many taps of each window fall on `x`. */
static rn_value *count_taps(rn_builder *b, const rn_tfl_node *n, const rn_value *x)
{
    rn_window window = rn_tfl_pool_window(b, n, &x->shape);
    if (window.axes[0].after == 0 && window.axes[1].after == 0)
        return rn_scalar_int(b, RN_I32, rn_window_taps(&window));
    return rn_mul(b, count_taps_along(b, window, x, 0), count_taps_along(b, window, x, 1));
}

static rn_value *lower_average_pool(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    if (rn_type_is_float(x->type))
        return finish(b, n, pool(b, n, x, RN_POOL_MEAN));
    rn_value *sum = pool(b, n, x, RN_POOL_SUM);
    return finish(b, n, rn_tfl_divide_rounding(b, sum, count_taps(b, n, x)));
}

static rn_value *lower_l2_pool(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *mean_square = pool(b, n, rn_mul(b, n->in[0], n->in[0]), RN_POOL_MEAN);
    return finish(b, n, rn_unary(b, RN_EXPR_SQRT, mean_square));
}

/* ---- MediaPipe's pools, which pass on the number of the winning tap as a float ---- */

static rn_value *lower_max_pool_with_argmax(rn_builder *b, const rn_tfl_node *n)
{
    const float guard_against_truncation = 0.1f;
    rn_value *x = n->in[0], *largest = lower_max_pool(b, n);
    rn_window window = rn_tfl_pool_window(b, n, &x->shape);
    for (int axis = 2; axis >= 1; axis--)
        x = rn_tf_unfold(b, x, axis, &window.axes[axis - 1], rn_scalar(b, x->type, -INFINITY));
    rn_shape shape = largest->shape;
    rn_push_dim(b, &shape, rn_window_taps(&window));
    x = rn_reshape(b, rn_transpose(b, x, (const int[]){0, 1, 3, 5, 2, 4}), shape);

    rn_value *tap = rn_squeeze(b, rn_arg_reduce(b, x, RN_REDUCE_ARG_MAX, 4, false), rn_axis(4));
    n->out[1] = rn_with_scalar(b, RN_EXPR_ADD, rn_cast(b, tap, RN_F32), guard_against_truncation);
    return largest;
}

static rn_value *lower_max_unpooling(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    rn_window window = rn_tfl_pool_window(b, n, &x->shape);
    rn_shape shape = x->shape;
    for (int i = 0; i < window.rank; i++) {
        if (window.axes[i].stride != window.axes[i].size)
            rn_refuse(b, "windows must have the size of their stride");
        shape.dims[1 + i] = rn_check_product(b, shape.dims[1 + i], window.axes[i].size);
    }
    rn_axes tap_axes = rn_axis(2) | rn_axis(4);
    rn_value *taps = rn_reshape(b, rn_iota(b, RN_I32, rn_window_taps(&window)),
                                RN_SHAPE(window.axes[0].size, 1, window.axes[1].size, 1));
    rn_value *won = rn_equal(b, rn_unsqueeze(b, rn_cast(b, n->in[1], RN_I32), tap_axes), taps);
    rn_value *spread = rn_select(b, won, rn_unsqueeze(b, x, tap_axes), rn_scalar_like(b, x, 0));
    return rn_reshape(b, spread, shape);
}

static const rn_tfl_option pool_options[] = {
    {"padding", RN_TFL_BYTE, 0},
    {"stride_w", RN_TFL_INT, 1},
    {"stride_h", RN_TFL_INT, 2},
    {"filter_w", RN_TFL_INT, 3},
    {"filter_h", RN_TFL_INT, 4},
    {"activation", RN_TFL_BYTE, 5},
    {0},
};

const rn_tfl_operator rn_tfl_pooling_operators[] = {
    {"AVERAGE_POOL_2D", lower_average_pool, 1, pool_options},
    {"MAX_POOL_2D", lower_max_pool, 1, pool_options},
    {"L2_POOL_2D", lower_l2_pool, 1, pool_options},
    {"MaxPoolingWithArgmax2D", lower_max_pool_with_argmax, 1, pool_options,
     .origin = RN_TFL_CUSTOM_INTS},
    {"MaxUnpooling2D", lower_max_unpooling, 2, pool_options, .origin = RN_TFL_CUSTOM_INTS},
    {0},
};
