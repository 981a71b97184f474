/* dilation.c: TensorFlow spells a dilated window as SpaceToBatchND, the plain window, and
 * BatchToSpaceND. The first pads the input to whole blocks, and the last crops that excess again.
 *
 * Both become identities here. Each window between them is dilated by the block, and the first pads
 * by the padding less the crops, which no longer depends on the input's size. A window in one
 * dimension lies between an ExpandDims and a Squeeze as well. */
#include <string.h>

#include "import/tensorflow/parser.h"

enum { LONGEST_CHAIN = 16, NO_AXIS = -1 };

typedef struct {
    rn_tf_draft *nodes[LONGEST_CHAIN]; /* from the BatchToSpaceND back to the SpaceToBatchND */
    int count;
    rn_tf_draft *first_window;
    int rank;     /* of the windows' tensors */
    int new_axis; /* that an ExpandDims has given them */
} chain;

static bool is(const rn_tf_draft *node, rn_tf_lowering *lowering, int input_count)
{
    return node->op && node->op->lower == lowering && node->source.input_count == input_count;
}

static const rn_attr *ints_of(const rn_tf_draft *node, const char *name)
{
    const rn_attr *attr = rn_attr_find(&node->source, name);
    return attr && attr->kind == RN_ATTR_INTS ? attr : NULL;
}

/* Reads a short constant vector of integers. */
static bool read_constant(rn_tf_edge edge, rn_shape *numbers)
{
    const rn_tf_draft *node = rn_tf_origin(edge).node;
    const rn_attr *value = rn_attr_find(&node->source, "value");
    if (node->role != RN_TF_CONSTANT || node->is_fed || !value || value->kind != RN_ATTR_TENSOR)
        return false;
    rn_type type = value->tensor->type;
    int64_t count = rn_shape_count(&value->tensor->shape), stored[RN_MAX_RANK] = {0};
    if (count > RN_MAX_RANK || !rn_type_is_signed(type))
        return false;
    memcpy(stored, value->tensor->data, (size_t)value->count * rn_type_size(type));
    numbers->rank = (int)count;
    for (int i = 0; i < count; i++)
        numbers->dims[i] = rn_load_int(type, stored, rn_clamp_i64(value->count - 1, 0, i));
    return true;
}

static bool all_ones(const rn_attr *attr)
{
    for (int64_t i = 0; attr && i < attr->count; i++)
        if (attr->ints[i] != 1)
            return false;
    return true;
}

static bool is_plain_window(rn_builder *b, const rn_tf_draft *node, const chain *c)
{
    const rn_attr *strides = ints_of(node, "strides");
    return strides && strides->count == c->rank && all_ones(strides) &&
           all_ones(ints_of(node, "dilations")) && node->source.input_count <= 2 &&
           strcmp(rn_attr_string(b, &node->source, "padding", ""), "VALID") == 0;
}

/* Nothing else may see the values within, which change. */
static bool collect(rn_tf_draft *last, chain *c)
{
    *c = (chain){{last}, 1, .new_axis = NO_AXIS};
    for (rn_tf_draft *node = last; !is(node, rn_tf_space_to_batch, 3);) {
        if (c->count == LONGEST_CHAIN || node->source.input_count == 0)
            return false;
        node = c->nodes[c->count++] = node->inputs[0].node;
        if (node->reader_count != 1)
            return false;
        if (node->role == RN_TF_WINDOW)
            c->first_window = node;
    }
    const rn_attr *strides = c->first_window ? ints_of(c->first_window, "strides") : NULL;
    c->rank = strides && strides->count <= RN_MAX_RANK ? (int)strides->count : 0;
    return c->rank > 2;
}

static int spatial_axis(const chain *c, int64_t axis)
{
    int first = 1 + rn_tf_channels_first(&c->first_window->source);
    axis += axis < 0 ? c->rank : 0;
    return axis >= first && axis < first + c->rank - 2 ? (int)axis : NO_AXIS;
}

/* Whether it is [ExpandDims] window (window | pointwise)... [Squeeze] pointwise... */
static bool is_dilated_window(rn_builder *b, chain *c)
{
    bool channels_first = rn_tf_channels_first(&c->first_window->source);
    bool has_begun = false, is_squeezed = false;
    for (int i = c->count - 2; i > 0; i--) {
        const rn_tf_draft *node = c->nodes[i];
        const rn_attr *squeezed = ints_of(node, "squeeze_dims");
        bool same_format = rn_tf_channels_first(&node->source) == channels_first, fits;
        rn_shape axis;
        if (node->role == RN_TF_WINDOW) {
            fits = has_begun = !is_squeezed && same_format && is_plain_window(b, node, c);
        } else if (node->role == RN_TF_POINTWISE) {
            fits = has_begun && (same_format || node->source.input_count == 1);
        } else if (is(node, rn_tf_expand_dims, 2)) {
            fits = !has_begun && c->new_axis == NO_AXIS && read_constant(node->inputs[1], &axis) &&
                   axis.rank == 1;
            c->new_axis = fits ? spatial_axis(c, axis.dims[0]) : NO_AXIS;
            fits = c->new_axis != NO_AXIS;
        } else if (is(node, rn_tf_squeeze, 1)) {
            fits = is_squeezed = has_begun && !is_squeezed && c->new_axis != NO_AXIS && squeezed &&
                                 squeezed->count == 1 &&
                                 spatial_axis(c, squeezed->ints[0]) == c->new_axis;
        } else {
            fits = node->role == RN_TF_IDENTITY;
        }
        if (!fits)
            return false;
    }
    return is_squeezed == (c->new_axis != NO_AXIS);
}

static void make_identity(rn_tf_draft *node)
{
    node->op = rn_tf_find_operator("Identity");
    node->source.input_count = 1;
}

static void dilate(rn_tf_parser *p, const chain *c)
{
    rn_tf_draft *first = c->nodes[c->count - 1], *last = c->nodes[0];
    rn_shape block, block_back;
    if (!read_constant(first->inputs[1], &block) || !read_constant(last->inputs[1], &block_back) ||
        !rn_shape_equal(&block, &block_back))
        return;
    int64_t *dilations = RN_TF_KEEP(p, int64_t, c->rank),
            *axes = RN_TF_KEEP(p, int64_t, block.rank);
    for (int i = 0; i < c->rank; i++)
        dilations[i] = 1;
    for (int i = 0; i < block.rank; i++) {
        axes[i] = 1 + i + (c->new_axis != NO_AXIS && 1 + i >= c->new_axis);
        if (axes[i] >= c->rank || (block.dims[i] != 1 && spatial_axis(c, axes[i]) == NO_AXIS))
            return;
        dilations[axes[i]] = block.dims[i];
    }

    for (int i = 1; i < c->count - 1; i++)
        if (c->nodes[i]->role == RN_TF_WINDOW)
            rn_tf_add_attr(p, &c->nodes[i]->source,
                           (rn_attr){"dilations", RN_ATTR_INTS, c->rank, .ints = dilations});
    rn_tf_draft *window = c->first_window;
    rn_tf_edge *inputs = RN_NEW(p->b, rn_tf_edge, RN_TF_BLOCK_CROPS + 1);
    inputs[0] = window->inputs[0];
    inputs[1] = window->inputs[window->source.input_count - 1]; /* a pool has no weights */
    inputs[RN_TF_BLOCK_PADDING] = first->inputs[2];
    inputs[RN_TF_BLOCK_CROPS] = last->inputs[2];
    window->inputs = inputs;
    window->source.input_count = RN_TF_BLOCK_CROPS + 1;
    rn_tf_add_attr(p, &window->source,
                   (rn_attr){"_block_axes", RN_ATTR_INTS, block.rank, .ints = axes});
    make_identity(first);
    make_identity(last);
}

void rn_tf_find_dilations(rn_tf_parser *p, rn_tf_drafts *drafts)
{
    chain c;
    for (rn_tf_draft *node = drafts->nodes; node < drafts->nodes + drafts->count; node++)
        if (is(node, rn_tf_batch_to_space, 3) && collect(node, &c) && is_dilated_window(p->b, &c))
            dilate(p, &c);
}
