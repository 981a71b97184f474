/* walk.c: strided reads, a run of the last axis at a time. */
#include "ops/walk.h"

#include <string.h>

#define CHUNK 256

rn_walk rn_walk_strided(const rn_shape *shape, const int64_t *strides)
{
    rn_walk walk = {*shape};
    for (int k = 0; k < shape->rank; k++)
        walk.strides[k] = strides[k];
    rn_merge_axes(&walk.shape, &walk.strides, 1);
    return walk;
}

rn_walk rn_walk_broadcast(const rn_shape *from, const rn_shape *to)
{
    int64_t strides[RN_MAX_RANK];
    rn_broadcast_strides(from, to, strides);
    return rn_walk_strided(to, strides);
}

/* Inlined with a constant size, each memcpy is one move. */
static inline void copy_each(char *to, const char *from, int64_t size, int64_t stride,
                             int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * stride * size, (size_t)size);
}

/* Doubles what is there, so that long runs are left to memcpy. */
static void repeat(char *to, const void *element, size_t size, size_t bytes)
{
    memcpy(to, element, size);
    for (size_t done = size; done < bytes; done *= 2)
        memcpy(to + done, to, done < bytes - done ? done : bytes - done);
}

void rn_copy_run(void *to, const void *from, size_t size, int64_t stride, int64_t count)
{
    enum { SHORT_RUN = 32 };
    if (stride == 1 && count > 0)
        memcpy(to, from, (size_t)count * size);
    else if (stride == 0 && count > SHORT_RUN)
        repeat(to, from, size, (size_t)count * size);
    else if (size == 4)
        copy_each(to, from, 4, stride, count);
    else if (size == 1)
        copy_each(to, from, 1, stride, count);
    else if (size == 2)
        copy_each(to, from, 2, stride, count);
    else if (size == 8)
        copy_each(to, from, 8, stride, count);
    else
        copy_each(to, from, (int64_t)size, stride, count);
}

static void gather(const rn_walk *walk, char *to, const char *from, int64_t size, int64_t first,
                   int64_t count)
{
    const int64_t *dims = walk->shape.dims;
    int last = walk->shape.rank - 1;
    int64_t index[RN_MAX_RANK] = {0};
    for (int k = last; k > 0; k--) {
        index[k] = first % dims[k];
        first /= dims[k];
    }
    index[0] = first;

    while (count > 0) {
        int64_t run = rn_min_i64(count, dims[last] - index[last]);
        const char *source = from + rn_offset_of(index, walk->strides, last + 1) * size;
        rn_copy_run(to, source, (size_t)size, walk->strides[last], run);
        to += run * size;
        count -= run;
        index[last] = dims[last] - 1;
        rn_next_index(&walk->shape, index);
    }
}

void rn_walk_read(const rn_walk *walk, rn_type to_type, void *to, rn_type from_type,
                  const void *from, int64_t first, int64_t count)
{
    if (count == 0)
        return;
    int64_t size = (int64_t)rn_type_size(from_type);
    if (walk->shape.rank == 1 && walk->strides[0] == 1) {
        rn_convert(to_type, to, from_type, rn_element(from_type, from, first), count);
    } else if (to_type == from_type) {
        gather(walk, to, from, size, first, count);
    } else {
        for (int64_t done = 0; done < count; done += CHUNK) {
            _Alignas(8) char chunk[CHUNK * 8];
            int64_t length = rn_min_i64(CHUNK, count - done);
            gather(walk, chunk, from, size, first + done, length);
            rn_convert(to_type, rn_element(to_type, to, done), from_type, chunk, length);
        }
    }
}
