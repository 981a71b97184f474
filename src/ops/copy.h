/* copy.h: a strided copy, which is any mix of transpose, slice, flip and broadcast. Any type.
 *
 *     out[i] = in[j], where j[axis[k]] = start[k] + step[k] * i[k] for each output axis k */
#ifndef RN_OPS_COPY_H
#define RN_OPS_COPY_H

#include "graph/builder.h"

typedef struct {
    rn_shape shape;        /* of the output, which has the input's rank */
    int axis[RN_MAX_RANK]; /* a permutation */
    int64_t start[RN_MAX_RANK];
    int64_t step[RN_MAX_RANK]; /* 0 repeats; negative walks back */
} rn_copy_attrs;

extern const rn_op rn_op_copy;

/* Attributes that copy a tensor of this shape unchanged: a start for building others. */
rn_copy_attrs rn_copy_identity(const rn_shape *shape);

/* These return `x` itself if nothing changes. */
rn_value *rn_copy(rn_builder *b, rn_value *x, const rn_copy_attrs *attrs);
rn_value *rn_transpose(rn_builder *b, rn_value *x, const int *permutation);
rn_value *rn_move_axis(rn_builder *b, rn_value *x, int from, int to);
rn_value *rn_slice(rn_builder *b, rn_value *x, int axis, int64_t start, int64_t count);
rn_value *rn_flip(rn_builder *b, rn_value *x, rn_axes axes);
rn_value *rn_broadcast(rn_builder *b, rn_value *x, rn_shape shape);    /* may raise the rank */
rn_value *rn_tile(rn_builder *b, rn_value *x, const int64_t *repeats); /* one for each axis */

/* A constant of `shape` with `number` everywhere; it takes no memory until it is folded. */
rn_value *rn_fill(rn_builder *b, rn_type type, rn_shape shape, double number);

/* Whether `node` is a copy that only permutes axes. Accepts NULL. */
bool rn_is_transpose(const rn_node *node);

/* Where a copy reads: returns the first element's index in the input, and gives the input's element
 * stride for each output axis. */
int64_t rn_copy_strides(const rn_node *node, int64_t strides[RN_MAX_RANK]);

/* Whether a copy reads one unbroken run of its input, in order. */
bool rn_copy_is_contiguous(const rn_node *node);

/* Gathers strided elements of `size` bytes, of any alignment, into dense memory. */
void rn_copy_strided(void *to, const void *from, size_t size, const rn_shape *shape,
                     const int64_t *strides);

#endif
