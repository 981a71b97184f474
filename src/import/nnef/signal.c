/* signal.c: tract's Fourier transforms and running norms. A complex tensor has its real and
 * imaginary parts along the last axis. */
#include "import/nnef/operators.h"

#include "import/lower.h"
#include "ops/copy.h"
#include "ops/fft.h"
#include "ops/indexing.h"
#include "ops/map.h"
#include "ops/reshape.h"

static rn_value *transform(rn_builder *b, rn_value *x, int axis, bool inverse)
{
    int inner = x->shape.rank - 2;
    return rn_move_axis(b, rn_fft(b, rn_move_axis(b, x, axis, inner), inverse), inner, axis);
}

/* Tract's inverse does not divide by the length. */
static rn_value *lower_fft(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int axis = rn_nnef_axis(c, x->shape.rank - 1);
    bool inverse = rn_nnef_int(c, "inverse");
    rn_value *y = transform(b, x, axis, inverse);
    return inverse ? rn_mul(b, y, rn_from_shape(rn_scalar_like(b, y, (double)rn_dim(x, axis)))) : y;
}

/* A window that is shorter than the frame lies in its middle. */
static rn_value *lower_stft(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int axis = rn_nnef_axis(c, x->shape.rank - 1);
    int64_t frame = rn_nnef_int(c, "frame");
    x = rn_nnef_frames(b, x, axis, frame, rn_nnef_int(c, "stride"), 1);
    if (rn_nnef_given(c, "window")) {
        rn_value *window = rn_nnef_tensor(c, "window");
        int64_t spare = frame - rn_count(window);
        rn_require(b, spare >= 0, "the window is longer than the frame");
        rn_pad_attrs margins = {RN_PAD_CONSTANT, {spare / 2}, {spare - spare / 2}};
        window = rn_pad(b, rn_reshape(b, window, RN_SHAPE(rn_count(window))), &margins, NULL);
        x = rn_mul(b, x, rn_along_axis(b, rn_cast(b, window, x->type), axis + 1, x->shape.rank));
    }
    return transform(b, x, axis + 1, false);
}

enum { AVERAGE, FRAMES, DECAY };

static void average_trip(rn_builder *b, const rn_source_node *node, rn_value *index,
                         rn_value *const *in, rn_value **out)
{
    (void)node;
    out[1] = out[2] =
        rn_add(b, rn_take(b, in[FRAMES], index, 0), rn_mul(b, in[AVERAGE], in[DECAY]));
}

/* average = x * (1 - alpha) + average * alpha, from "state" on, at each position of the axis. */
static rn_value *lower_running_average(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    if (rn_nnef_int(c, "skip") != 0)
        rn_refuse(b, "it was made for a pulsed model; export the model before pulsing it");
    int axis = rn_nnef_axis(c, x->shape.rank);
    double alpha = rn_nnef_real(c, "alpha");
    x = rn_move_axis(b, rn_with_scalar(b, RN_EXPR_MUL, x, 1 - alpha), axis, 0);
    rn_value *in[] = {rn_cast(b, rn_nnef_tensor(c, "state"), x->type), x,
                      rn_scalar_like(b, x, alpha)};
    rn_value *trips = rn_from_shape(rn_scalar_int(b, RN_I64, rn_dim(x, 0))), *results[2];
    rn_lower_loop(b, &(rn_loop){c->node, average_trip, trips, NULL, in, 1, 2, 1}, results);
    return rn_move_axis(b, rn_reshape(b, results[1], x->shape), 0, axis);
}

const rn_nnef_op rn_nnef_signal_ops[] = {
    {"tract_core_fft(input, axis, inverse = false)", lower_fft},
    {"tract_core_stft(input, axis, frame, stride, window = false)", lower_stft},
    {"_running_average(input, state, axis, alpha, skip)", lower_running_average},
    {"_magnitude(x) = squeeze(sqrt(sum_reduce(sqr(x), [-1])), [-1])"},
    {"tract_extra_exp_unit_norm(input, state, axis, alpha, skip = 0, stateless = false, "
     "complex = false, epsilon = 1e-14) = input / sqrt(_running_average(max(_magnitude(input) "
     "if logical(complex) else abs(input), epsilon), state, axis, alpha, skip))"},
    {"tract_extra_exp_mean_norm(input, state, axis, alpha, skip = 0, stateless = false, "
     "scaling_factor) = (input - _running_average(input, state, axis, alpha, skip)) / "
     "scaling_factor"},
    {0},
};
