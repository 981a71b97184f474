/* spatial.c: reads strides, dilations and padding, and applies them where no core operator does. */
#include "import/tflite/spatial.h"

#include <inttypes.h>

#include "ops/copy.h"
#include "ops/pad.h"
#include "ops/reshape.h"
#include "ops/window.h"

enum { PADDING_SAME, PADDING_VALID, MAX_AXES = 3 };

static bool pads_same(rn_builder *b, const rn_tfl_node *n)
{
    /* Custom operators store the C enumeration, which begins with "unknown". */
    int64_t padding = rn_tfl_int(b, n, "padding") - (n->detail->op->origin != RN_TFL_BUILTIN);
    rn_require(b, padding == PADDING_SAME || padding == PADDING_VALID,
               "there is no padding of kind %" PRId64, rn_tfl_int(b, n, "padding"));
    return padding == PADDING_SAME;
}

rn_window rn_tfl_window(rn_builder *b, const rn_tfl_node *n, const rn_shape *shape,
                        const int64_t *sizes)
{
    static const char *const strides[MAX_AXES] = {"stride_d", "stride_h", "stride_w"};
    static const char *const dilations[MAX_AXES] = {"dilation_d", "dilation_h", "dilation_w"};
    rn_window window = {shape->rank - 2};
    for (int i = 0; i < window.rank; i++) {
        int name = MAX_AXES - window.rank + i;
        window.axes[i] = (rn_window_axis){sizes[i], rn_tfl_int(b, n, strides[name]),
                                          rn_attr_int(b, n->source, dilations[name], 1)};
    }
    rn_window_check(b, &window);
    if (pads_same(b, n))
        for (int i = 0; i < window.rank; i++)
            rn_window_pad_same(&window.axes[i], shape->dims[1 + i], false);
    return window;
}

rn_window rn_tfl_pool_window(rn_builder *b, const rn_tfl_node *n, const rn_shape *shape)
{
    rn_require(b, shape->rank == 4, "the shape of the input is %s, but it must have 4 axes",
               rn_shape_text(shape).text);
    int64_t sizes[] = {rn_tfl_int(b, n, "filter_h"), rn_tfl_int(b, n, "filter_w")};
    return rn_tfl_window(b, n, shape, sizes);
}

rn_value *rn_tfl_pad_axis(rn_builder *b, rn_value *x, int axis, int64_t before, int64_t after,
                          rn_value *filler)
{
    rn_pad_attrs attrs = {RN_PAD_CONSTANT};
    attrs.before[axis] = before;
    attrs.after[axis] = after;
    return rn_pad(b, x, &attrs, filler);
}

rn_value *rn_tfl_dilate(rn_builder *b, rn_value *x, int axis, int64_t dilation, rn_value *filler)
{
    rn_require(b, dilation >= 1, "cannot dilate by %" PRId64, dilation);
    rn_shape shape = x->shape;
    shape.dims[axis] = rn_check_product(b, shape.dims[axis], dilation);
    x = rn_tfl_pad_axis(b, rn_unsqueeze(b, x, rn_axis(axis + 1)), axis + 1, 0, dilation - 1,
                        filler);
    int64_t extent = rn_max_i64(shape.dims[axis] - (dilation - 1), 0);
    return rn_slice(b, rn_reshape(b, x, shape), axis, 0, extent);
}
