/* signal.c: tract's Fourier transforms. The last axis holds real and imaginary parts. */
#include "import/nnef/operators.h"

#include "ops/copy.h"
#include "ops/fft.h"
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

const rn_nnef_op rn_nnef_signal_ops[] = {
    {"tract_core_fft(input, axis, inverse = false)", lower_fft},
    {"tract_core_stft(input, axis, frame, stride, window = false)", lower_stft},
    {0},
};
