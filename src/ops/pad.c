/* pad.c: extends a tensor at the ends of its axes. */
#include "ops/pad.h"

#include "ops/copy.h"
#include "ops/rules.h"
#include "ops/walk.h"

static const char *const mode_names[] = {"constant", "edge", "reflect", "symmetric", "wrap"};

static void infer(rn_builder *b, rn_node *node)
{
    const rn_pad_attrs *attrs = node->attrs;
    rn_require(b, (size_t)attrs->mode < RN_COUNT_OF(mode_names), "unknown padding mode");
    bool constant = attrs->mode == RN_PAD_CONSTANT;
    rn_expect_inputs(b, node, constant ? 2 : 1, 2);
    const rn_value *x = node->in[0];
    if (constant) {
        rn_expect_type(b, "the padding value", node->in[1], x->type);
        rn_require(b, rn_count(node->in[1]) == 1, "the padding value must be one element, not %s",
                   rn_shape_text(&node->in[1]->shape).text);
    }
    rn_shape shape = x->shape;
    for (int k = 0; k < shape.rank; k++) {
        rn_require(b, attrs->before[k] >= 0 && attrs->after[k] >= 0, "padding is negative");
        int64_t added = rn_check_sum(b, attrs->before[k], attrs->after[k]);
        rn_require(b, constant || added == 0 || shape.dims[k] > 0,
                   "cannot pad empty axis %d in %s mode", k, mode_names[attrs->mode]);
        shape.dims[k] = rn_check_sum(b, shape.dims[k], added);
    }
    rn_add_output(b, node, x->type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_pad_attrs *attrs = node->attrs;
    rn_text_printf(text, "%s before=", mode_names[attrs->mode]);
    rn_text_add_ints(text, attrs->before, node->in[0]->shape.rank);
    rn_text_add(text, " after=");
    rn_text_add_ints(text, attrs->after, node->in[0]->shape.rank);
}

static int64_t wrap(int64_t position, int64_t period)
{
    return (position % period + period) % period;
}

int64_t rn_pad_source(rn_pad_mode mode, int64_t position, int64_t extent)
{
    if (position >= 0 && position < extent)
        return position;
    switch (mode) {
    case RN_PAD_CONSTANT:
        return -1;
    case RN_PAD_EDGE:
        return position < 0 ? 0 : extent - 1;
    case RN_PAD_REFLECT:
        position = extent == 1 ? 0 : wrap(position, 2 * extent - 2);
        return position < extent ? position : 2 * extent - 2 - position;
    case RN_PAD_SYMMETRIC:
        position = wrap(position, 2 * extent);
        return position < extent ? position : 2 * extent - 1 - position;
    default:
        return wrap(position, extent);
    }
}

/* The input's row that the output's row at `index` comes from, or -1 if it is all padding. */
static int64_t source_row(const rn_node *node, const int64_t *index, int rank)
{
    const rn_pad_attrs *attrs = node->attrs;
    int64_t row = 0;
    for (int k = 0; k < rank; k++) {
        int64_t extent = rn_dim(node->in[0], k);
        int64_t position = rn_pad_source(attrs->mode, index[k] - attrs->before[k], extent);
        if (position < 0)
            return -1;
        row = row * extent + position;
    }
    return row;
}

/* Writes a row along `axis`, after which no axis is padded. */
static void write_row(const rn_node *node, const rn_call *call, int axis, int64_t row, void *to)
{
    const rn_pad_attrs *attrs = node->attrs;
    rn_type from_type = node->in[0]->type, type = node->out[0]->type;
    rn_lanes lanes = rn_lanes_along(node->in[0], axis);
    int64_t width = rn_dim(node->out[0], axis), slices;
    for (int64_t i = 0; i < width; i += slices) {
        int64_t position = i - attrs->before[axis];
        int64_t source = row < 0 ? -1 : rn_pad_source(attrs->mode, position, lanes.extent);
        void *target = rn_element(type, to, i * lanes.inner);
        if (source < 0) {
            slices = row >= 0 && position < 0 ? -position : width - i;
            rn_convert(type, target, node->in[1]->type, call->in[1], 1);
            rn_copy_run(rn_element(type, target, 1), target, rn_type_size(type), 0,
                        slices * lanes.inner - 1);
        } else {
            slices = position == 0 ? lanes.extent : 1;
            int64_t first = (row * lanes.extent + source) * lanes.inner;
            rn_convert(type, target, from_type, rn_element(from_type, call->in[0], first),
                       slices * lanes.inner);
        }
    }
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_value *x = node->in[0], *out = node->out[0];
    int axis = out->shape.rank - 1;
    while (axis >= 0 && rn_dim(out, axis) == rn_dim(x, axis))
        axis--;
    if (axis < 0) {
        rn_convert(out->type, call->out[0], x->type, call->in[0], rn_count(out));
        return RN_OK;
    }
    rn_shape rows = out->shape;
    rows.rank = axis;
    int64_t row_length = rn_shape_product(&out->shape, axis, out->shape.rank);
    int64_t index[RN_MAX_RANK] = {0}, written = 0;
    do {
        write_row(node, call, axis, source_row(node, index, axis),
                  rn_element(out->type, call->out[0], written));
        written += row_length;
    } while (rn_next_index(&rows, index));
    return RN_OK;
}

const rn_op rn_op_pad = {
    .name = "pad",
    .attrs_size = sizeof(rn_pad_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
};

rn_value *rn_pad(rn_builder *b, rn_value *x, const rn_pad_attrs *attrs, rn_value *fill)
{
    rn_copy_attrs crop = rn_copy_identity(&x->shape);
    rn_pad_attrs grow = {attrs->mode};
    bool grows = false;
    for (int k = 0; k < x->shape.rank; k++) {
        int64_t head = rn_min_i64(attrs->before[k], 0), tail = rn_min_i64(attrs->after[k], 0);
        crop.shape.dims[k] = rn_check_sum(b, rn_dim(x, k) + head, tail);
        rn_require(b, crop.shape.dims[k] >= 0, "negative padding takes more than axis %d of %s has",
                   k, rn_shape_text(&x->shape).text);
        crop.start[k] = -head;
        grow.before[k] = rn_max_i64(attrs->before[k], 0);
        grow.after[k] = rn_max_i64(attrs->after[k], 0);
        grows |= grow.before[k] > 0 || grow.after[k] > 0;
    }
    x = rn_copy(b, x, &crop);
    if (!grows && !rn_keeps_place(b, x))
        return x;
    if (attrs->mode != RN_PAD_CONSTANT)
        fill = NULL;
    else if (!fill)
        fill = rn_constant(b, x->type, RN_SCALAR_SHAPE, &(uint64_t){0});
    return rn_emit(b, &rn_op_pad, &grow, (rn_value *[]){x, fill}, 2)->out[0];
}
