/* walk.h: reads strided tensors in row-major order, for the reference kernels. */
#ifndef RN_OPS_WALK_H
#define RN_OPS_WALK_H

#include "graph/shape.h"
#include "graph/type.h"

/* A loop over a strided tensor, with as few axes as will do. */
typedef struct {
    rn_shape shape;
    int64_t strides[RN_MAX_RANK]; /* in elements */
} rn_walk;

rn_walk rn_walk_strided(const rn_shape *shape, const int64_t *strides);

/* The walk over a dense tensor of shape `from` that is broadcast to `to`. */
rn_walk rn_walk_broadcast(const rn_shape *from, const rn_shape *to);

/* Converts `count` elements, from position `first` of the walk on, into dense memory. */
void rn_walk_read(const rn_walk *walk, rn_type to_type, void *to, rn_type from_type,
                  const void *from, int64_t first, int64_t count);

/* Gathers elements of `size` bytes and any alignment, `stride` elements apart. */
void rn_copy_run(void *to, const void *from, size_t size, int64_t stride, int64_t count);

static inline int64_t rn_offset_of(const int64_t *index, const int64_t *strides, int rank)
{
    int64_t offset = 0;
    for (int k = 0; k < rank; k++)
        offset += index[k] * strides[k];
    return offset;
}

#endif
