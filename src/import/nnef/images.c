/* images.c: looks through the reshapes that flatten an image. */
#include "import/nnef/images.h"

#include "ops/reshape.h"

static int long_axes(const rn_value *x)
{
    int count = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        count += rn_dim(x, axis) != 1;
    return count;
}

rn_value *rn_nnef_image_behind(rn_value *x, int *channel_axis)
{
    rn_value *image = x;
    while (rn_made_by(image, &rn_op_reshape) && image->producer->in[0]->type == x->type)
        image = image->producer->in[0];
    if (x->constant || image->shape.rank < 3 || image == x || long_axes(x) > long_axes(image))
        return NULL;
    for (int axis = 0; axis < x->shape.rank - 1; axis++) {
        *channel_axis = axis;
        if (rn_dim(x, axis) == rn_dim(image, 1) &&
            rn_shape_product(&x->shape, 0, axis) == rn_dim(image, 0))
            return image;
    }
    return NULL;
}

static bool is_by_channel(const rn_value *operand, const rn_value *view, int channel_axis)
{
    return operand->shape.rank == view->shape.rank &&
           rn_count(operand) == rn_dim(view, channel_axis) &&
           rn_count(operand) == rn_dim(operand, channel_axis);
}

const rn_shape *rn_nnef_work_on_image(rn_builder *b, rn_value **operands, int count)
{
    rn_value *view = NULL, *image = NULL;
    int channel_axis = 0;
    for (int i = 0; i < count && !image; i++) {
        view = operands[i];
        image = rn_nnef_image_behind(view, &channel_axis);
    }
    for (int i = 0; i < count; i++) {
        const rn_value *x = operands[i];
        if (!image || !(x->shape.rank == 0 || rn_shape_equal(&x->shape, &view->shape) ||
                        is_by_channel(x, view, channel_axis) ||
                        (rn_count(x) == 1 && x->shape.rank == view->shape.rank)))
            return NULL;
    }
    for (int i = 0; i < count; i++) {
        rn_value *x = operands[i];
        if (rn_shape_equal(&x->shape, &view->shape))
            operands[i] = x == view ? image : rn_reshape(b, x, image->shape);
        else if (x->shape.rank > 0)
            operands[i] =
                rn_along_axis(b, rn_reshape(b, x, RN_SHAPE(rn_count(x))), 1, image->shape.rank);
    }
    return &view->shape;
}
