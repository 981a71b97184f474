/* parse_attrs.c: a node's attributes, and the tensors among them. */
#include <string.h>

#include "import/tensorflow/parser.h"

static void *allocated(rn_tf_parser *p, void *memory)
{
    if (!memory)
        rn_reraise(p->b, RN_ERR_MEMORY);
    return memory;
}

void *rn_tf_keep(rn_tf_parser *p, int64_t count, size_t size)
{
    return allocated(p, rn_arena_alloc(&p->model->arena, (size_t)count, size));
}

void *rn_tf_keep_more(rn_tf_parser *p, void *items, int count, size_t size)
{
    return allocated(p, rn_arena_grow(&p->model->arena, items, (size_t)count, size));
}

const char *rn_tf_keep_string(rn_tf_parser *p, rn_bytes text)
{
    return allocated(p, rn_arena_string(&p->model->arena, text.data, text.size));
}

/* ---- Tensors ---- */

typedef struct {
    uint8_t type;
    uint8_t field; /* of a tensor that lists its elements */
} data_type;

static data_type find_type(int64_t code)
{
    static const data_type types[] = {
        [1] = {RN_F32, TENSOR_FLOATS},    [2] = {RN_F64, TENSOR_DOUBLES},
        [3] = {RN_I32, TENSOR_INTS},      [4] = {RN_U8, TENSOR_INTS},
        [5] = {RN_I16, TENSOR_INTS},      [6] = {RN_I8, TENSOR_INTS},
        [8] = {RN_C64, TENSOR_COMPLEXES}, [9] = {RN_I64, TENSOR_INT64S},
        [10] = {RN_BOOL, TENSOR_BOOLS},   [11] = {RN_I8, TENSOR_INTS},
        [12] = {RN_U8, TENSOR_INTS},      [13] = {RN_I32, TENSOR_INTS},
        [14] = {RN_BF16, TENSOR_HALVES},  [15] = {RN_I16, TENSOR_INTS},
        [16] = {RN_U16, TENSOR_INTS},     [17] = {RN_U16, TENSOR_INTS},
        [19] = {RN_F16, TENSOR_HALVES},   [22] = {RN_U32, TENSOR_UINT32S},
        [23] = {RN_U64, TENSOR_UINT64S},
    };
    return (uint64_t)code < RN_COUNT_OF(types) ? types[code] : (data_type){RN_TYPE_UNKNOWN};
}

/* Packs the low `size` bytes of each number. */
static const void *keep_numbers(rn_tf_parser *p, rn_proto_numbers *numbers, size_t size)
{
    uint8_t *data = rn_tf_keep(p, numbers->count, size);
    for (int64_t i = 0; i < numbers->count; i++) {
        uint64_t bits = rn_proto_next_number(p->b, numbers);
        memcpy(data + (size_t)i * size, &bits, size);
    }
    return data;
}

static void parse_dims(rn_tf_parser *p, rn_bytes shape, rn_attr *attr)
{
    rn_proto_list dims = rn_proto_items(p->b, shape, SHAPE_DIM);
    int64_t *extents = RN_TF_KEEP(p, int64_t, dims.count);
    for (int i = 0; i < dims.count; i++)
        extents[i] = rn_proto_int(p->b, dims.items[i], DIM_SIZE, 0);
    *attr = (rn_attr){attr->name, RN_ATTR_INTS, dims.count, .ints = extents};
}

static rn_bytes listed_elements(rn_tf_parser *p, rn_bytes message, data_type type)
{
    bool has_floats = type.type == RN_F32 || type.type == RN_C64;
    rn_wire wire = has_floats            ? RN_WIRE_FIXED32
                   : type.type == RN_F64 ? RN_WIRE_FIXED64
                                         : RN_WIRE_VARINT;
    size_t size = has_floats ? sizeof(float) : rn_type_size(type.type);
    rn_proto_numbers numbers = rn_proto_open_numbers(p->b, message, type.field, wire);
    return (rn_bytes){numbers.dense ? numbers.dense : keep_numbers(p, &numbers, size),
                      (size_t)numbers.count * size};
}

/* Returns false for a type that we lack. */
static bool parse_tensor(rn_tf_parser *p, rn_bytes message, rn_attr *attr)
{
    rn_builder *b = p->b;
    data_type type = find_type(rn_proto_int(b, message, TENSOR_TYPE, 0));
    if (type.type == RN_TYPE_UNKNOWN)
        return false;
    parse_dims(p, rn_proto_bytes(b, message, TENSOR_SHAPE), attr);
    rn_shape shape = rn_check_shape(b, attr->ints, attr->count);

    rn_bytes content = rn_proto_bytes(b, message, TENSOR_CONTENT);
    rn_bytes elements = content.size ? content : listed_elements(p, message, type);
    uint64_t size = rn_type_size(type.type), whole = (uint64_t)rn_shape_count(&shape) * size;
    rn_require(b, content.size ? content.size == whole : elements.size <= whole,
               "a tensor of shape %s cannot hold %zu bytes", rn_shape_text(&shape).text,
               elements.size);
    for (size_t i = 0; type.type == RN_BOOL && i < elements.size; i++)
        rn_require(b, elements.data[i] <= 1, "a bool is neither 0 nor 1");

    rn_source_tensor *tensor = RN_TF_KEEP(p, rn_source_tensor, 1);
    *tensor = (rn_source_tensor){type.type, shape, elements.data};
    *attr =
        (rn_attr){attr->name, RN_ATTR_TENSOR, (int64_t)(elements.size / size), .tensor = tensor};
    return true;
}

/* ---- Attributes ---- */

/* These read an attribute or its list alike, and return whether it has that kind. */
static bool parse_numbers(rn_tf_parser *p, rn_bytes message, uint32_t field, rn_attr *attr)
{
    bool real = field == ATTR_FLOAT;
    rn_proto_numbers numbers =
        rn_proto_open_numbers(p->b, message, field, real ? RN_WIRE_FIXED32 : RN_WIRE_VARINT);
    if (numbers.count == 0)
        return false;
    const void *data = keep_numbers(p, &numbers, real ? sizeof(float) : sizeof(int64_t));
    *attr = real ? (rn_attr){attr->name, RN_ATTR_FLOATS, numbers.count, .floats = data}
                 : (rn_attr){attr->name, RN_ATTR_INTS, numbers.count, .ints = data};
    for (int64_t i = 0; field == ATTR_TYPE && i < numbers.count; i++)
        ((int64_t *)data)[i] = find_type(attr->ints[i]).type;
    return true;
}

static bool parse_strings(rn_tf_parser *p, rn_bytes message, rn_attr *attr)
{
    rn_proto_list items = rn_proto_items(p->b, message, ATTR_STRING);
    const char **strings = RN_TF_KEEP(p, const char *, items.count);
    for (int i = 0; i < items.count; i++)
        strings[i] = rn_tf_keep_string(p, items.items[i]);
    *attr = (rn_attr){attr->name, RN_ATTR_STRINGS, items.count, .strings = strings};
    return items.count > 0;
}

static void append(rn_tf_parser *p, rn_source_node *node, rn_attr attr)
{
    rn_attr *attrs = rn_tf_keep_more(p, (void *)node->attrs, node->attr_count, sizeof attr);
    attrs[node->attr_count++] = attr;
    node->attrs = attrs;
}

void rn_tf_add_attr(rn_tf_parser *p, rn_source_node *node, rn_attr attr)
{
    rn_attr *old = (rn_attr *)rn_attr_find(node, attr.name);
    if (old)
        *old = attr;
    else
        append(p, node, attr);
}

/* A list of functions becomes as many attributes of one name, in order. */
static void parse_functions(rn_tf_parser *p, rn_proto_list references, const char *name,
                            rn_source_node *node)
{
    for (int i = 0; i < references.count; i++) {
        rn_source_graph *graph =
            rn_tf_function_graph(p, rn_proto_bytes(p->b, references.items[i], REFERENCE_NAME));
        if (graph)
            append(p, node, (rn_attr){name, RN_ATTR_GRAPH, 1, .graph = graph});
        else
            node->problem = "its function is not in the file";
    }
}

static void parse_attr(rn_tf_parser *p, const char *name, rn_bytes value, rn_source_node *node)
{
    rn_builder *b = p->b;
    rn_bytes list = rn_proto_bytes(b, value, ATTR_LIST), items = list.data ? list : value;
    rn_bytes shape = rn_proto_bytes(b, value, ATTR_SHAPE);
    rn_bytes tensor = rn_proto_bytes(b, value, ATTR_TENSOR);
    rn_attr attr = {name};
    bool found = parse_strings(p, items, &attr);
    for (uint32_t field = ATTR_INT; field <= ATTR_TYPE && !found; field++)
        found = parse_numbers(p, items, field, &attr);

    if (shape.data && !rn_proto_int(b, shape, SHAPE_UNKNOWN_RANK, 0)) {
        parse_dims(p, shape, &attr);
        found = true;
    } else if (tensor.data) {
        found = parse_tensor(p, tensor, &attr);
        if (!found)
            node->problem = "strings, resources and variants are not supported";
    } else if (rn_proto_bytes(b, value, ATTR_PLACEHOLDER).data && name[0] != 'T') {
        node->problem = "an attribute comes from the function's caller";
    }
    if (found)
        append(p, node, attr);
    parse_functions(p, rn_proto_items(b, items, list.data ? LIST_FUNCTION : ATTR_FUNCTION), name,
                    node);
}

void rn_tf_parse_attrs(rn_tf_parser *p, rn_bytes message, rn_source_node *node)
{
    rn_proto_list entries = rn_proto_items(p->b, message, NODE_ATTR);
    for (int i = 0; i < entries.count; i++) {
        rn_bytes key = rn_proto_bytes(p->b, entries.items[i], ENTRY_KEY);
        if (key.size > 0 && key.data[0] != '_') /* those are notes for TensorFlow's own tools */
            parse_attr(p, rn_tf_keep_string(p, key),
                       rn_proto_bytes(p->b, entries.items[i], ENTRY_VALUE), node);
    }
}
