/* operators.c: finds an operator's row, and holds what lowerings share. */
#include "import/onnx/operators.h"

#include <inttypes.h>
#include <string.h>

#include "import/lower.h"
#include "import/onnx/types.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/reshape.h"

const rn_onnx_op *const rn_onnx_tables[] = {
    rn_onnx_layout_ops,
    rn_onnx_elementwise_ops,
    rn_onnx_cast_ops,
    rn_onnx_conv_ops,
    rn_onnx_pool_ops,
    rn_onnx_resize_ops,
    rn_onnx_reduce_ops,
    rn_onnx_norm_ops,
    rn_onnx_matrix_ops,
    rn_onnx_index_ops,
    rn_onnx_generate_ops,
    rn_onnx_quantized_ops,
    rn_onnx_control_ops,
    rn_onnx_container_ops,
    rn_onnx_recurrent_ops,
    rn_onnx_attention_ops,
    rn_onnx_rotary_ops,
    rn_onnx_grouped_query_ops,
    rn_onnx_linear_attention_ops,
    rn_onnx_search_ops,
    rn_onnx_sampling_ops,
    rn_onnx_signal_ops,
    rn_onnx_loss_ops,
    rn_onnx_random_ops,
    rn_onnx_packed_ops,
    rn_onnx_gguf_ops,
    rn_onnx_block_ops,
    rn_onnx_microsoft_ops,
    NULL,
};

const rn_onnx_op *rn_onnx_find_op(const char *name)
{
    for (const rn_onnx_op *const *table = rn_onnx_tables; *table; table++)
        for (const rn_onnx_op *op = *table; op->name; op++)
            if (op->name[0] == name[0] && !strcmp(op->name, name))
                return op;
    return NULL;
}

bool rn_onnx_is_tensor(const rn_value *value)
{
    return !rn_is_sequence(value) && !rn_is_nothing(value);
}

rn_onnx_list rn_onnx_ints(rn_builder *b, const rn_source_node *node, rn_value *input,
                          const char *name)
{
    if (input)
        return (rn_onnx_list){rn_read_ints(b, input), rn_count(input)};
    const rn_attr *attr = rn_attr_optional(b, node, name, RN_ATTR_INTS);
    return attr ? (rn_onnx_list){attr->ints, attr->count} : (rn_onnx_list){0};
}

const int64_t *rn_onnx_ints_or(rn_builder *b, const rn_source_node *node, const char *name,
                               int count, int64_t otherwise)
{
    rn_onnx_list list = rn_onnx_ints(b, node, NULL, name);
    if (list.count > 0) {
        rn_require(b, list.count == count, "'%s' needs %d entries, not %" PRId64, name, count,
                   list.count);
        return list.at;
    }
    int64_t *defaults = RN_NEW(b, int64_t, count);
    for (int i = 0; i < count; i++)
        defaults[i] = otherwise;
    return defaults;
}

int64_t rn_onnx_required_int(rn_builder *b, const rn_source_node *node, const char *name)
{
    rn_attr_required(b, node, name, RN_ATTR_INTS);
    return rn_attr_int(b, node, name, 0);
}

int rn_onnx_axis(rn_builder *b, const rn_source_node *node, int64_t otherwise, int rank)
{
    return rn_check_axis(b, rn_attr_int(b, node, "axis", otherwise), rank);
}

int rn_onnx_axis_list(rn_builder *b, rn_onnx_list list, int rank, int axes[RN_MAX_RANK])
{
    int64_t count = list.at ? list.count : rank;
    rn_axes seen = 0;
    for (int i = 0; i < count; i++) {
        int axis = list.at ? rn_check_axis(b, list.at[i], rank) : i;
        rn_require(b, !rn_axes_has(seen, axis), "axis %d is named twice", axis);
        seen |= rn_axis(axis);
        axes[i] = axis;
    }
    return (int)count;
}

rn_type rn_onnx_type_attr(rn_builder *b, const rn_source_node *node, const char *name,
                          rn_type otherwise)
{
    int64_t code = rn_attr_int(b, node, name, 0);
    rn_type type = code ? rn_onnx_type(code) : otherwise;
    if (type == RN_TYPE_UNKNOWN)
        rn_refuse(b, "'%s': %s", name, rn_onnx_type_problem(code));
    return type;
}

const rn_source_graph *rn_onnx_subgraph(rn_builder *b, const rn_source_node *node, const char *name,
                                        int input_count, int output_count)
{
    const rn_source_graph *graph = rn_attr_required(b, node, name, RN_ATTR_GRAPH)->graph;
    rn_require(b, graph->input_count == input_count && graph->output_count == output_count,
               "'%s' has %d inputs and %d outputs, but needs %d and %d", name, graph->input_count,
               graph->output_count, input_count, output_count);
    return graph;
}

void rn_onnx_check_rank(rn_builder *b, const rn_value *x, const char *what, int least, int most)
{
    bool few = x->shape.rank < least;
    rn_require(b, !few && x->shape.rank <= most, "%s has the shape %s, but needs %s%d axes", what,
               rn_shape_text(&x->shape).text,
               least == most ? ""
               : few         ? "at least "
                             : "at most ",
               few ? least : most);
}

void rn_onnx_check_shape(rn_builder *b, const rn_value *x, const char *what, rn_shape shape)
{
    rn_require(b, rn_shape_equal(&x->shape, &shape), "%s has the shape %s, not %s", what,
               rn_shape_text(&x->shape).text, rn_shape_text(&shape).text);
}

rn_value *rn_onnx_scalar(rn_builder *b, rn_value *x)
{
    return rn_reshape(b, x, RN_SCALAR_SHAPE);
}

rn_value *rn_onnx_widen(rn_builder *b, rn_value *x)
{
    return rn_type_is_float(x->type) ? rn_cast(b, x, rn_compute_type(x->type)) : x;
}

rn_value *rn_onnx_three_axes(rn_builder *b, rn_value *x, int first, int end)
{
    const rn_shape *shape = &x->shape;
    return rn_reshape(b, x,
                      RN_SHAPE(rn_shape_product(shape, 0, first),
                               rn_shape_product(shape, first, end),
                               rn_shape_product(shape, end, shape->rank)));
}

rn_value *rn_onnx_extent(rn_builder *b, const rn_value *x, int axis)
{
    return rn_from_shape(rn_scalar_int(b, RN_I64, rn_dim(x, axis)));
}

void rn_onnx_split(rn_builder *b, rn_value *x, int axis, const int64_t *sizes, int64_t size,
                   int count, rn_value **parts)
{
    int64_t extent = rn_dim(x, axis), start = 0;
    for (int i = 0; i < count; i++) {
        int64_t length = sizes ? sizes[i] : rn_min_i64(size, extent - start);
        rn_require(b, length >= 0 && length <= extent - start,
                   "the parts exceed the extent %" PRId64, extent);
        parts[i] = rn_slice(b, x, axis, start, length);
        start += length;
    }
    rn_require(b, start == extent, "the parts cover %" PRId64 " of %" PRId64, start, extent);
}

rn_value *rn_onnx_keep_where(rn_builder *b, rn_value *mask, rn_value *x, double number)
{
    return rn_select(b, mask, x, rn_scalar(b, x->type, number));
}

rn_value *rn_onnx_swish(rn_builder *b, rn_value *x, double alpha)
{
    rn_value *scaled = alpha == 1 ? x : rn_with_scalar(b, RN_EXPR_MUL, x, alpha);
    return rn_mul(b, x, rn_unary(b, RN_EXPR_SIGMOID, scaled));
}

rn_value *rn_onnx_channels_last(rn_builder *b, rn_value *x)
{
    return rn_move_axis(b, x, 1, x->shape.rank - 1);
}

rn_value *rn_onnx_channels_first(rn_builder *b, rn_value *x)
{
    return rn_move_axis(b, x, x->shape.rank - 1, 1);
}
