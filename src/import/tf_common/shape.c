/* shape.c: measures, reshapes, permutes, repeats or generates a tensor. */
#include <math.h>

#include "import/tf_common/lowerings.h"
#include "ops/copy.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"

rn_value *rn_tf_rank(rn_builder *b, const rn_tf_node *n)
{
    return rn_scalar_int(b, RN_I32, n->in[0]->shape.rank);
}

rn_value *rn_tf_broadcast_args(rn_builder *b, const rn_tf_node *n)
{
    rn_shape x = rn_tf_read_shape(b, n->in[0]), y = rn_tf_read_shape(b, n->in[1]), both;
    rn_require(b, rn_shape_broadcast(&x, &y, &both), "shapes %s and %s do not broadcast",
               rn_shape_text(&x).text, rn_shape_text(&y).text);
    rn_value *dims = rn_from_shape(rn_constant(b, RN_I64, RN_SHAPE(both.rank), both.dims));
    return rn_cast(b, dims, n->in[0]->type);
}

/* The shape is the second input if that is a vector, else an option. */
rn_value *rn_tf_reshape(rn_builder *b, const rn_tf_node *n)
{
    const rn_attr *option = rn_attr_find(n->source, "new_shape");
    const int64_t *dims = NULL;
    int64_t rank = 0;
    if (n->in[1] && (n->in[1]->shape.rank == 1 || !option)) {
        dims = rn_read_ints(b, n->in[1]);
        rank = rn_count(n->in[1]);
    } else if (option && !(option->count == 1 && option->ints[0] == 0)) { /* [0] meant a scalar */
        dims = option->ints;
        rank = option->count;
    }
    rn_shape shape = {0};
    for (int64_t i = 0; i < rank; i++)
        rn_push_dim(b, &shape, dims[i]);
    return rn_reshape(b, n->in[0], shape);
}

rn_value *rn_tf_squeeze(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    const rn_attr *named = rn_attr_find(n->source, "squeeze_dims");
    if (named && named->count > 0)
        return rn_squeeze(b, x, rn_check_axes(b, named->ints, named->count, x->shape.rank));
    rn_axes axes = 0;
    for (int i = 0; i < x->shape.rank; i++)
        if (rn_dim(x, i) == 1)
            axes |= rn_axis(i);
    return rn_squeeze(b, x, axes);
}

rn_value *rn_tf_expand_dims(rn_builder *b, const rn_tf_node *n)
{
    int axis = rn_check_axis(b, rn_read_int(b, n->in[1]), n->in[0]->shape.rank + 1);
    return rn_unsqueeze(b, n->in[0], rn_axis(axis));
}

rn_value *rn_tf_transpose(rn_builder *b, const rn_tf_node *n)
{
    int rank = n->in[0]->shape.rank, permutation[RN_MAX_RANK];
    const int64_t *axes = rn_tf_read_ints(b, n->in[1], rank, "the permutation");
    for (int i = 0; i < rank; i++)
        permutation[i] = rn_check_axis(b, axes[i], rank);
    return rn_transpose(b, n->in[0], permutation);
}

rn_value *rn_tf_reverse(rn_builder *b, const rn_tf_node *n)
{
    const int64_t *axes = rn_read_ints(b, n->in[1]);
    return rn_flip(b, n->in[0], rn_check_axes(b, axes, rn_count(n->in[1]), n->in[0]->shape.rank));
}

rn_value *rn_tf_tile(rn_builder *b, const rn_tf_node *n)
{
    return rn_tile(b, n->in[0], rn_tf_read_ints(b, n->in[1], n->in[0]->shape.rank, "the repeats"));
}

rn_value *rn_tf_broadcast_to(rn_builder *b, const rn_tf_node *n)
{
    return rn_broadcast(b, n->in[0], rn_tf_read_shape(b, n->in[1]));
}

rn_value *rn_tf_fill(rn_builder *b, const rn_tf_node *n)
{
    rn_value *element = rn_reshape(b, n->in[1], RN_SCALAR_SHAPE);
    return rn_broadcast(b, element, rn_tf_read_shape(b, n->in[0]));
}

rn_value *rn_tf_zeros_like(rn_builder *b, const rn_tf_node *n)
{
    return rn_fill(b, n->in[0]->type, n->in[0]->shape, 0);
}

/* Only the length decides a shape; the start stays data. */
rn_value *rn_tf_range(rn_builder *b, const rn_tf_node *n)
{
    rn_value *start = rn_reshape(b, n->in[0], RN_SCALAR_SHAPE);
    rn_value *step = rn_reshape(b, n->in[2], RN_SCALAR_SHAPE);
    double steps = rn_read_float(b, rn_sub(b, n->in[1], start)) / rn_read_float(b, step);
    steps = ceil(start->type == RN_F32 ? (float)steps : steps);
    rn_require(b, steps >= 0 && steps <= (double)RN_MAX_ELEMENTS, "a range cannot have %g steps",
               steps);
    return rn_add(b, rn_mul(b, rn_iota(b, start->type, (int64_t)steps), step), start);
}
