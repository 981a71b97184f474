/* rules.c: what the operators' definitions share. */
#include "ops/rules.h"

#include <inttypes.h>

#include "ops/gather.h"

void rn_expect_inputs(rn_builder *b, const rn_node *node, int required, int count)
{
    rn_require(b, node->own_count == count, "%s takes %d inputs, not %d", node->op->name, count,
               node->own_count);
    for (int i = 0; i < required; i++)
        rn_require(b, node->in[i], "%s lacks input %d", node->op->name, i);
}

void rn_expect_axis(rn_builder *b, const char *what, int axis, int rank)
{
    rn_require(b, axis >= 0 && axis < rank, "%s: axis %d is out of range for rank %d", what, axis,
               rank);
}

void rn_expect_axes(rn_builder *b, const char *what, rn_axes axes, int rank)
{
    rn_require(b, (axes >> rank) == 0, "%s: an axis is out of range for rank %d", what, rank);
}

void rn_expect_rank(rn_builder *b, const char *what, const rn_value *x, int rank)
{
    rn_require(b, x->shape.rank == rank, "%s must have rank %d, but has shape %s", what, rank,
               rn_shape_text(&x->shape).text);
}

void rn_expect_shape(rn_builder *b, const char *what, const rn_value *x, rn_shape shape)
{
    rn_require(b, rn_shape_equal(&x->shape, &shape), "%s must have shape %s, not %s", what,
               rn_shape_text(&shape).text, rn_shape_text(&x->shape).text);
}

static void expect(rn_builder *b, bool holds, const char *what, const char *kind, const rn_value *x)
{
    rn_require(b, holds, "%s must be %s, not %s", what, kind, rn_type_name(x->type));
}

static bool is_plain_float(rn_type type)
{
    return type == RN_F64 || rn_types_mix(type, RN_F32);
}

void rn_expect_type(rn_builder *b, const char *what, const rn_value *x, rn_type type)
{
    expect(b, rn_types_mix(x->type, type), what, rn_type_name(type), x);
}

void rn_expect_float(rn_builder *b, const char *what, const rn_value *x)
{
    expect(b, is_plain_float(x->type), what, "a float of 16 bits or more", x);
}

void rn_expect_number(rn_builder *b, const char *what, const rn_value *x)
{
    expect(b, is_plain_float(x->type) || rn_type_is_integer(x->type), what,
           "an integer or a float of 16 bits or more", x);
}

void rn_expect_indices(rn_builder *b, const char *what, const rn_value *x)
{
    expect(b, x->type == RN_I32 || x->type == RN_I64, what, "int32 or int64", x);
}

void rn_expect_short_axis(rn_builder *b, const char *what, int64_t extent)
{
    if (extent > INT32_MAX)
        rn_refuse(b, "%s: an axis of %" PRId64 " elements is too long", what, extent);
}

size_t rn_wide_bytes(int64_t count)
{
    return (size_t)rn_min_i64(count, PTRDIFF_MAX / 8) * 8;
}

rn_lanes rn_lanes_along(const rn_value *x, int axis)
{
    return (rn_lanes){rn_shape_product(&x->shape, 0, axis), x->shape.dims[axis],
                      rn_shape_product(&x->shape, axis + 1, x->shape.rank)};
}

rn_status rn_load_index(rn_type type, const void *indices, int64_t at, int64_t extent,
                        int64_t *position)
{
    int64_t index =
        type == RN_I32 ? ((const int32_t *)indices)[at] : ((const int64_t *)indices)[at];
    if (index < -extent || index >= extent)
        return rn_bad_index(index, extent);
    *position = index < 0 ? index + extent : index;
    return RN_OK;
}
