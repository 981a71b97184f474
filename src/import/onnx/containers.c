/* containers.c: sequences and optionals, which exist only while lowering. */
#include "import/onnx/operators.h"

#include <inttypes.h>

#include "import/lower.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/reshape.h"

/* Each item is a value of the graph. */
#define MAX_ITEMS (1 << 20)

/* ---- Sequences ---- */

static int read_position(rn_builder *b, rn_value *position, int count, int last)
{
    rn_require(b, rn_onnx_is_tensor(position), "the position is no tensor");
    int64_t at = rn_read_int(b, position);
    rn_require(b, at >= -count && at <= last, "position %" PRId64 " is outside a sequence of %d",
               at, count);
    return (int)(at < 0 ? at + count : at);
}

static void lower_empty(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)in;
    out[0] = rn_sequence(b, rn_onnx_type_attr(b, node, "dtype", RN_F32), NULL, 0);
}

static void lower_construct(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    out[0] = rn_sequence(b, in[0]->type, in, node->input_count);
}

static void lower_length(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    int count;
    rn_sequence_items(b, in[0], &count);
    out[0] = rn_from_shape(rn_scalar_int(b, RN_I64, count));
}

static void lower_at(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    int count;
    rn_value *const *items = rn_sequence_items(b, in[0], &count);
    out[0] = items[read_position(b, in[1], count, count - 1)];
}

static void lower_insert(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    int count;
    rn_value *const *items = rn_sequence_items(b, in[0], &count);
    int at = in[2] ? read_position(b, in[2], count, count) : count;
    rn_value **longer = RN_NEW(b, rn_value *, count + 1);
    for (int i = 0; i < count; i++)
        longer[i + (i >= at)] = items[i];
    longer[at] = in[1];
    out[0] = rn_sequence(b, in[1]->type, longer, count + 1);
}

static void lower_erase(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    int count;
    rn_value *const *items = rn_sequence_items(b, in[0], &count);
    rn_require(b, count > 0, "the sequence is empty");
    int at = in[1] ? read_position(b, in[1], count, count - 1) : count - 1;
    rn_value **shorter = RN_NEW(b, rn_value *, count - 1);
    for (int i = 0; i < count - 1; i++)
        shorter[i] = items[i + (i >= at)];
    out[0] = rn_sequence(b, in[0]->type, shorter, count - 1);
}

static void lower_concat(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int count;
    rn_value *const *items = rn_sequence_items(b, in[0], &count);
    rn_require(b, count > 0, "the sequence is empty");
    bool stacks = rn_attr_int(b, node, "new_axis", 0);
    int axis =
        rn_check_axis(b, rn_onnx_required_int(b, node, "axis"), items[0]->shape.rank + stacks);
    out[0] = stacks ? rn_stack(b, items, count, axis) : rn_concat(b, items, count, axis);
}

static void lower_split(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_value *x = in[0];
    int axis = rn_onnx_axis(b, node, 0, x->shape.rank);
    int64_t extent = rn_dim(x, axis);
    const int64_t *sizes = in[1] && in[1]->shape.rank > 0 ? rn_read_ints(b, in[1]) : NULL;
    int64_t size = in[1] && !sizes ? rn_read_int(b, in[1]) : 1;
    rn_require(b, size >= 1, "the parts have a size of %" PRId64, size);
    int64_t count = sizes ? rn_count(in[1]) : rn_ceil_div(extent, size);
    if (count > MAX_ITEMS)
        rn_refuse(b, "a sequence of over %d tensors is not supported", MAX_ITEMS);

    rn_value **items = RN_NEW(b, rn_value *, count);
    rn_onnx_split(b, x, axis, sizes, size, (int)count, items);
    for (int i = 0; i < count && !in[1] && !rn_attr_int(b, node, "keepdims", 1); i++)
        items[i] = rn_squeeze(b, items[i], rn_axis(axis));
    out[0] = rn_sequence(b, x->type, items, (int)count);
}

/* Item number `index` of a sequence of `count`, or a tensor as it is. */
static rn_value *argument_at(rn_builder *b, rn_value *input, int index, int count)
{
    rn_require(b, input, "an input is missing");
    if (!rn_is_sequence(input))
        return input;
    int length;
    rn_value *const *items = rn_sequence_items(b, input, &length);
    rn_require(b, length == count, "the sequences have %d and %d items", count, length);
    return items[index];
}

static void lower_map(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int count, width = node->output_count;
    rn_sequence_items(b, in[0], &count);
    const rn_source_graph *body = rn_onnx_subgraph(b, node, "body", node->input_count, width);
    rn_value **arguments = RN_NEW(b, rn_value *, node->input_count);
    rn_value **results = RN_NEW(b, rn_value *, (int64_t)width * count);
    for (int item = 0; item < count; item++) {
        for (int i = 0; i < node->input_count; i++)
            arguments[i] = argument_at(b, in[i], item, count);
        rn_lower_graph(b, body, arguments, out);
        for (int i = 0; i < width; i++)
            results[(int64_t)i * count + item] = out[i];
    }
    for (int i = 0; i < width; i++) {
        rn_type type =
            count ? out[i]->type : rn_lowered_model(b)->values[body->outputs[i]].port.type;
        out[i] = rn_sequence(b, type, &results[(int64_t)i * count], count);
    }
}

/* ---- Optionals ---- */

static void lower_optional(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    out[0] = in[0] ? in[0] : rn_nothing(b);
}

static void lower_has_element(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    (void)node;
    out[0] = rn_scalar_int(b, RN_BOOL, in[0] && !rn_is_nothing(in[0]));
}

static void lower_get_element(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    (void)node;
    rn_require(b, !rn_is_nothing(in[0]), "the optional is absent");
    out[0] = in[0];
}

const rn_onnx_op rn_onnx_container_ops[] = {
    {"ConcatFromSequence", 11, {1, 1}, lower_concat, .takes_anything = true},
    {"Optional", 15, {0, 1}, lower_optional, .takes_anything = true},
    {"OptionalGetElement", 15, {1, 1}, lower_get_element, .takes_anything = true},
    {"OptionalHasElement", 15, {0, 1}, lower_has_element, .takes_anything = true},
    {"SequenceAt", 11, {2, 2}, lower_at, .takes_anything = true},
    {"SequenceConstruct", 11, {1, RN_ONNX_ANY}, lower_construct},
    {"SequenceEmpty", 11, {0, 0}, lower_empty},
    {"SequenceErase", 11, {1, 2}, lower_erase, .takes_anything = true},
    {"SequenceInsert", 11, {2, 3}, lower_insert, .takes_anything = true},
    {"SequenceLength", 11, {1, 1}, lower_length, .takes_anything = true},
    {"SequenceMap", 17, {1, RN_ONNX_ANY}, lower_map, .takes_anything = true},
    {"SplitToSequence", 11, {1, 2}, lower_split},
    {0},
};
