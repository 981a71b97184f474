/* pooling.c: pools over images. A quantised pool's output has the scale of its input. */
#include "import/tflite/quantized.h"
#include "import/tflite/spatial.h"
#include "ops/copy.h"
#include "ops/pool.h"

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

/* How many taps of each window fall on `x`. */
static rn_value *count_taps(rn_builder *b, const rn_tfl_node *n, const rn_value *x)
{
    rn_window window = rn_tfl_pool_window(b, n, &x->shape);
    if (window.axes[0].after == 0 && window.axes[1].after == 0)
        return rn_scalar_int(b, RN_I32, rn_window_taps(&window));
    rn_value *ones = rn_fill(b, RN_U8, RN_SHAPE(1, rn_dim(x, 1), rn_dim(x, 2), 1), 1);
    return rn_from_shape(pool(b, n, ones, RN_POOL_SUM));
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
    {0},
};
