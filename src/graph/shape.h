/* shape.h: the extents of a dense row-major tensor. Every extent is a plain number, 0 included. */
#ifndef RN_GRAPH_SHAPE_H
#define RN_GRAPH_SHAPE_H

#include "base/common.h"

/* The build's RUNNEL_MAX_RANK may raise it. */
#ifndef RN_MAX_RANK
#define RN_MAX_RANK 12
#endif

/* No tensor has more elements, not even with its empty axes left out. Sums of a few extents, and
 * sizes in bytes, therefore cannot overflow 64 bits. */
#define RN_MAX_ELEMENTS ((int64_t)1 << 40)

typedef struct {
    int rank;
    int64_t dims[RN_MAX_RANK];
} rn_shape;

/* RN_SHAPE(2, 3) is a 2x3 matrix. A scalar is RN_SCALAR_SHAPE. */
#define RN_SHAPE(...) ((rn_shape){(int)RN_COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define RN_SCALAR_SHAPE ((rn_shape){0})

/* A set of axes: bit k stands for axis k. */
typedef uint32_t rn_axes;

static inline rn_axes rn_axis(int axis)
{
    return (rn_axes)1 << axis;
}
static inline rn_axes rn_axes_range(int first, int end)
{
    return rn_axis(end) - rn_axis(first);
}
static inline bool rn_axes_has(rn_axes axes, int axis)
{
    return (axes >> axis) & 1;
}

/* Whether rank and extents are within the limits above. The functions below assume so. */
bool rn_shape_is_valid(const rn_shape *shape);

bool rn_shape_equal(const rn_shape *a, const rn_shape *b);
int64_t rn_shape_count(const rn_shape *shape);

/* The product of the extents of axes first to end - 1. */
int64_t rn_shape_product(const rn_shape *shape, int first, int end);

/* Element strides of the dense layout. */
void rn_shape_strides(const rn_shape *shape, int64_t strides[RN_MAX_RANK]);

/* NumPy's broadcast of two shapes; false if they conflict. `out` may be either of them. */
bool rn_shape_broadcast(const rn_shape *a, const rn_shape *b, rn_shape *out);

/* For each axis of `to`, the element stride in a dense tensor of shape `from` that is broadcast to
 * it: 0 where it repeats. */
void rn_broadcast_strides(const rn_shape *from, const rn_shape *to, int64_t strides[RN_MAX_RANK]);

/* Simplifies a loop over `shape` that walks `count` strided tensors: drops axes of extent 1 and
 * merges neighbours that all of the tensors walk contiguously. The result has at least one axis. */
void rn_merge_axes(rn_shape *shape, int64_t (*strides)[RN_MAX_RANK], int count);

/* Steps `index` through `shape` in row-major order. After the last it returns false, with `index`
 * back at zeros. */
bool rn_next_index(const rn_shape *shape, int64_t index[RN_MAX_RANK]);

/* "[1,3,224,224]", for messages: rn_fail(..., "%s", rn_shape_text(&shape).text). */
typedef struct {
    char text[RN_MAX_RANK * 21 + 3];
} rn_shape_string;
rn_shape_string rn_shape_text(const rn_shape *shape);

#endif
