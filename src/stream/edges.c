/* edges.c: follows the parts of a concat back, element by element, to the one that they repeat. */
#include "stream/edges.h"

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/pad.h"
#include "ops/reshape.h"

/* Of a part that is followed. Shapes are only declared at this point, and may be vast. */
#define MAX_ELEMENTS ((int64_t)1 << 24)

/* The element of `x` that is element `index` of `value`; -1 unless copies and reshapes make it. */
static int64_t source_in(const rn_value *x, const rn_value *value, int64_t index)
{
    for (; value != x; value = value->producer->in[0]) {
        const rn_node *copy = rn_made_by(value, &rn_op_copy);
        if ((!copy && !rn_made_by(value, &rn_op_reshape)) ||
            value->type != value->producer->in[0]->type)
            return -1;
        if (!copy)
            continue;
        int64_t strides[RN_MAX_RANK], source = rn_copy_strides(copy, strides);
        for (int k = value->shape.rank - 1; k >= 0; index /= rn_dim(value, k--))
            source += index % rn_dim(value, k) * strides[k];
        index = source;
    }
    return index;
}

/* Whether each slice of `part` along `axis` is the one of `x` at `position`. */
static bool repeats(const rn_value *part, const rn_value *x, int axis, int64_t position)
{
    if (part == x) /* which would be a repeat only at a length of 1 */
        return false;
    int64_t inner = rn_shape_product(&x->shape, axis + 1, x->shape.rank);
    for (int64_t i = 0; i < rn_count(part); i++) {
        int64_t line = i / inner / rn_dim(part, axis);
        if (source_in(x, part, i) != (line * rn_dim(x, axis) + position) * inner + i % inner)
            return false;
    }
    return true;
}

static rn_value *as_pad(rn_builder *b, const rn_node *concat, int middle, int64_t max_elements)
{
    rn_value *x = concat->in[middle];
    int axis = ((const rn_concat_attrs *)concat->attrs)->axis;
    rn_pad_attrs attrs = {RN_PAD_EDGE};
    if (x->constant || rn_count(x) == 0)
        return NULL;
    for (int i = 0; i < concat->in_count; i++) {
        if (i == middle)
            continue;
        if (rn_count(concat->in[i]) > max_elements ||
            !repeats(concat->in[i], x, axis, i < middle ? 0 : rn_dim(x, axis) - 1))
            return NULL;
        (i < middle ? attrs.before : attrs.after)[axis] += rn_dim(concat->in[i], axis);
    }
    return rn_pad(b, x, &attrs, NULL);
}

void rn_find_edge_pads(rn_builder *b, const rn_limits *limits)
{
    int64_t max_elements = rn_min_i64(MAX_ELEMENTS, limits->most[RN_LIMIT_MEMORY]);
    for (int n = 0, count = b->graph->node_count; n < count; n++) {
        const rn_node *node = b->graph->nodes[n];
        rn_value *out = node->out[0];
        b->name = node->name;
        for (int i = 0; node->op == &rn_op_concat && i < node->in_count && !out->replacement; i++)
            out->replacement = as_pad(b, node, i, max_elements);
    }
}
