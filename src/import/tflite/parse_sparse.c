/* parse_sparse.c: expands a sparse constant while loading.
 *
 * The tensor is cut into blocks. Its values are stored as a tree with a level for each axis of the
 * grid of blocks and for each axis within a block. A level is either dense, or lists the children
 * that each of its nodes has. */
#include "import/tflite/parser.h"

#include <string.h>

/* Fields of the schema's tables. */
enum { SPARSITY_ORDER, SPARSITY_BLOCK_MAP, SPARSITY_LEVELS };
enum { LEVEL_FORMAT, LEVEL_DENSE_SIZE, LEVEL_SEGMENTS_TYPE, LEVEL_INDICES_TYPE = 4 };

enum { FORMAT_DENSE, MAX_LEVELS = 2 * RN_MAX_RANK };

typedef struct {
    bool dense;
    int64_t extent, stride;  /* the latter in the dense tensor */
    rn_flat_vector segments; /* node n has the children from segments[n] to segments[n + 1] */
    rn_flat_vector indices;  /* each child's position along the level */
} level;

typedef struct {
    level levels[MAX_LEVELS];
    size_t level_count, element_size;
    rn_bytes values; /* those not yet placed */
    uint8_t *dense;
} expansion;

/* A union of vectors of 32, 16 and 8 bits. */
static rn_flat_vector index_vector(rn_flat_table table, int type_field)
{
    uint64_t type = rn_flat_uint(table, type_field, sizeof(uint8_t));
    size_t width = type == 1 ? sizeof(int32_t) : type == 2 ? sizeof(uint16_t) : sizeof(uint8_t);
    return rn_flat_numbers(rn_flat_child(table, type_field + 1), 0, width);
}

/* Gives each level the extent and stride of its axis. The tensor's own axes have the first numbers
 * and come first; those within a block follow. */
static bool measure_levels(rn_flat_table sparsity, rn_shape grid, expansion *e)
{
    rn_flat_vector order = rn_flat_numbers(sparsity, SPARSITY_ORDER, sizeof(int32_t));
    rn_flat_vector block_map = rn_flat_numbers(sparsity, SPARSITY_BLOCK_MAP, sizeof(int32_t));
    rn_flat_vector tables = rn_flat_tables(sparsity, SPARSITY_LEVELS);
    size_t rank = (size_t)grid.rank;
    e->level_count = rank + block_map.count;
    if (block_map.count > rank || order.count != e->level_count || tables.count != e->level_count)
        return false;

    int64_t strides[RN_MAX_RANK];
    rn_shape_strides(&grid, strides);
    rn_axes seen = 0;
    for (size_t i = e->level_count; i-- > 0;) {
        rn_flat_table table = rn_flat_table_at(tables, i);
        uint64_t number = rn_flat_uint_at(order, i);
        bool in_block = i >= rank;
        if (number >= e->level_count || in_block != (number >= rank) ||
            rn_axes_has(seen, (int)number))
            return false;
        seen |= rn_axis((int)number);
        uint64_t axis = in_block ? rn_flat_uint_at(block_map, number - rank) : number;
        if (axis >= rank)
            return false;

        int64_t extent =
            in_block ? rn_flat_int(table, LEVEL_DENSE_SIZE, sizeof(int32_t)) : grid.dims[axis];
        if (extent < 1 || grid.dims[axis] % extent != 0)
            return false;
        e->levels[i] = (level){rn_flat_uint(table, LEVEL_FORMAT, 1) == FORMAT_DENSE, extent,
                               strides[axis], index_vector(table, LEVEL_SEGMENTS_TYPE),
                               index_vector(table, LEVEL_INDICES_TYPE)};
        grid.dims[axis] /= extent;
        strides[axis] *= extent;
    }
    return true;
}

/* Places the values under node number `node` of a level, whose first element lies at `position`. */
static bool expand(expansion *e, size_t depth, uint64_t node, int64_t position)
{
    if (depth == e->level_count) {
        if (e->values.size < e->element_size)
            return false;
        memcpy(e->dense + (size_t)position * e->element_size, e->values.data, e->element_size);
        e->values.data += e->element_size;
        e->values.size -= e->element_size;
        return true;
    }
    const level *l = &e->levels[depth];
    uint64_t extent = (uint64_t)l->extent;
    uint64_t first = l->dense ? node * extent : rn_flat_uint_at(l->segments, node);
    uint64_t end = l->dense ? first + extent : rn_flat_uint_at(l->segments, node + 1);
    if (end - first > extent)
        return false;
    for (uint64_t child = first; child < end; child++) {
        uint64_t index = l->dense ? child - first : rn_flat_uint_at(l->indices, child);
        if (index >= extent || !expand(e, depth + 1, child, position + (int64_t)index * l->stride))
            return false;
    }
    return true;
}

rn_status rn_tfl_densify(rn_tfl_parser *p, rn_flat_table sparsity, rn_bytes values,
                         rn_source_tensor *tensor)
{
    expansion e = {.element_size = rn_type_size(tensor->type), .values = values};
    RN_TRY(rn_tfl_allocate(p, rn_shape_count(&tensor->shape), e.element_size, &e.dense));
    if (!measure_levels(sparsity, tensor->shape, &e) || !expand(&e, 0, 0, 0))
        return rn_fail(RN_ERR_MODEL, "its sparse layout does not fit its shape %s and its data",
                       rn_shape_text(&tensor->shape).text);
    tensor->data = e.dense;
    return RN_OK;
}
