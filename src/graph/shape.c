/* shape.c: arithmetic on extents and strides. */
#include "graph/shape.h"

#include <inttypes.h>
#include <stdio.h>

bool rn_shape_is_valid(const rn_shape *shape)
{
    if (shape->rank < 0 || shape->rank > RN_MAX_RANK)
        return false;
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] < 0 || !rn_checked_mul(count, rn_max_i64(shape->dims[i], 1), &count))
            return false;
    return count <= RN_MAX_ELEMENTS;
}

bool rn_shape_equal(const rn_shape *a, const rn_shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

int64_t rn_shape_count(const rn_shape *shape)
{
    return rn_shape_product(shape, 0, shape->rank);
}

int64_t rn_shape_product(const rn_shape *shape, int first, int end)
{
    int64_t product = 1;
    for (int i = first; i < end; i++)
        product *= shape->dims[i];
    return product;
}

void rn_shape_strides(const rn_shape *shape, int64_t strides[RN_MAX_RANK])
{
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        strides[i] = stride;
        stride *= shape->dims[i];
    }
}

/* The extent that `shape` brings to axis `axis` of a broadcast of `rank` axes. */
static int64_t aligned_extent(const rn_shape *shape, int axis, int rank)
{
    int own = axis - (rank - shape->rank);
    return own < 0 ? 1 : shape->dims[own];
}

bool rn_shape_broadcast(const rn_shape *a, const rn_shape *b, rn_shape *out)
{
    rn_shape result = {.rank = a->rank > b->rank ? a->rank : b->rank};
    for (int i = 0; i < result.rank; i++) {
        int64_t x = aligned_extent(a, i, result.rank), y = aligned_extent(b, i, result.rank);
        if (x != y && x != 1 && y != 1)
            return false;
        result.dims[i] = x == 1 ? y : x;
    }
    *out = result;
    return true;
}

void rn_broadcast_strides(const rn_shape *from, const rn_shape *to, int64_t strides[RN_MAX_RANK])
{
    int64_t stride = 1;
    for (int i = to->rank - 1; i >= 0; i--) {
        int64_t extent = aligned_extent(from, i, to->rank);
        strides[i] = extent == 1 ? 0 : stride;
        stride *= extent;
    }
}

void rn_merge_axes(rn_shape *shape, int64_t (*strides)[RN_MAX_RANK], int count)
{
    int rank = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t extent = shape->dims[axis];
        if (extent == 1)
            continue;
        bool joins = rank > 0;
        for (int t = 0; joins && t < count; t++)
            joins = strides[t][rank - 1] == strides[t][axis] * extent;
        if (joins)
            shape->dims[rank - 1] *= extent;
        else
            shape->dims[rank++] = extent;
        for (int t = 0; t < count; t++)
            strides[t][rank - 1] = strides[t][axis];
    }
    if (rank == 0) {
        shape->dims[rank++] = 1;
        for (int t = 0; t < count; t++)
            strides[t][0] = 0;
    }
    shape->rank = rank;
}

bool rn_next_index(const rn_shape *shape, int64_t index[RN_MAX_RANK])
{
    for (int i = shape->rank - 1; i >= 0; i--) {
        if (++index[i] < shape->dims[i])
            return true;
        index[i] = 0;
    }
    return false;
}

rn_shape_string rn_shape_text(const rn_shape *shape)
{
    rn_shape_string out = {"["};
    size_t length = 1;
    for (int i = 0; i < shape->rank && i < RN_MAX_RANK; i++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length,
                                   i ? ",%" PRId64 : "%" PRId64, shape->dims[i]);
    out.text[length] = ']';
    return out;
}
