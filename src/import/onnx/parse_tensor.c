/* parse_tensor.c: tensors and their declared types, wherever a file keeps the numbers. */
#include "import/onnx/parser.h"

#include <inttypes.h>
#include <string.h>

#include "import/onnx/types.h"
#include "ops/unpack.h"

/* Smaller tensors are unpacked at once, so that rules see plain numbers. */
#define MIN_PACKED_ELEMENTS 256

void *rn_onnx_keep(rn_onnx_parser *p, int64_t count, size_t size)
{
    if ((uint64_t)count > SIZE_MAX / size)
        rn_reraise(p->b, rn_out_of_memory());
    void *memory = rn_arena_alloc(&p->model->arena, (size_t)count, size);
    if (!memory)
        rn_reraise(p->b, RN_ERR_MEMORY);
    return memory;
}

const char *rn_onnx_keep_string(rn_onnx_parser *p, rn_bytes text)
{
    char *copy = RN_ONNX_KEEP(p, char, (int64_t)text.size + 1);
    return text.size ? memcpy(copy, text.data, text.size) : copy;
}

const int64_t *rn_onnx_keep_ints(rn_onnx_parser *p, rn_bytes message, uint32_t field,
                                 int64_t *count)
{
    rn_proto_numbers numbers = rn_proto_open_numbers(p->b, message, field, RN_WIRE_VARINT);
    int64_t *ints = RN_ONNX_KEEP(p, int64_t, numbers.count);
    for (int64_t i = 0; i < numbers.count; i++)
        ints[i] = (int64_t)rn_proto_next_number(p->b, &numbers);
    *count = numbers.count;
    return ints;
}

/* ---- Where the bytes are ---- */

static uint64_t parse_decimal(rn_builder *b, rn_bytes text)
{
    int64_t number = 0;
    for (size_t i = 0; i < text.size; i++) {
        int digit = text.data[i] - '0';
        rn_require(b, digit >= 0 && digit <= 9, "external data has a damaged offset or length");
        number = rn_check_sum(b, rn_check_product(b, number, 10), digit);
    }
    return (uint64_t)number;
}

static rn_bytes external_file(rn_onnx_parser *p, rn_bytes name)
{
    rn_require(p->b, name.size > 0, "external data has no location");
    rn_bytes *file = rn_table_get(&p->files, name.data, name.size);
    if (!file) {
        file = RN_NEW(p->b, rn_bytes, 1);
        rn_check(p->b, rn_model_map_sibling(p->model, rn_onnx_keep_string(p, name), file));
        rn_check(p->b, rn_table_put(&p->files, name.data, name.size, file));
    }
    return *file;
}

static rn_bytes external_bytes(rn_onnx_parser *p, rn_bytes message, uint64_t needed)
{
    rn_builder *b = p->b;
    rn_proto_list entries = rn_proto_items(b, message, TENSOR_EXTERNAL);
    rn_bytes name = {0};
    uint64_t offset = 0, length = 0;
    for (int i = 0; i < entries.count; i++) {
        rn_bytes key = rn_proto_bytes(b, entries.items[i], ENTRY_KEY);
        rn_bytes value = rn_proto_bytes(b, entries.items[i], ENTRY_VALUE);
        if (rn_proto_is(key, "location"))
            name = value;
        else if (rn_proto_is(key, "offset"))
            offset = parse_decimal(b, value);
        else if (rn_proto_is(key, "length"))
            length = parse_decimal(b, value);
    }
    if (length == 0)
        length = needed;
    rn_bytes file = external_file(p, name);
    rn_require(b, offset <= file.size && length <= file.size - offset,
               "'%s' is truncated: it has %zu bytes, and a tensor takes %" PRIu64
               " from offset %" PRIu64,
               rn_onnx_keep_string(p, name), file.size, length, offset);
    return (rn_bytes){file.data + offset, (size_t)length};
}

/* Brings the field that holds elements of `type` into the form of raw_data. */
static rn_bytes typed_bytes(rn_onnx_parser *p, rn_bytes message, rn_type type)
{
    uint32_t field = TENSOR_INT32S;
    rn_wire wire = RN_WIRE_VARINT;
    size_t size = rn_type_size(type);
    if (type == RN_F32 || type == RN_C64) {
        field = TENSOR_FLOATS;
        wire = RN_WIRE_FIXED32;
        size = sizeof(float);
    } else if (type == RN_F64) {
        field = TENSOR_DOUBLES;
        wire = RN_WIRE_FIXED64;
    } else if (type == RN_I64) {
        field = TENSOR_INT64S;
    } else if (type == RN_U32 || type == RN_U64) {
        field = TENSOR_UINT64S;
    }

    rn_proto_numbers numbers = rn_proto_open_numbers(p->b, message, field, wire);
    if (numbers.dense)
        return (rn_bytes){numbers.dense, (size_t)numbers.count * size};
    uint8_t *bytes = rn_onnx_keep(p, numbers.count, size);
    for (int64_t i = 0; i < numbers.count; i++) {
        uint64_t bits = rn_proto_next_number(p->b, &numbers);
        memcpy(bytes + (size_t)i * size, &bits, size);
    }
    return (rn_bytes){bytes, (size_t)numbers.count * size};
}

/* ---- From the file's form of an element to the graph's ---- */

static int stored_bits(rn_type type)
{
    return type == RN_BOOL ? 8 : rn_type_bits(type);
}

/* A tensor like this one, which may be NULL, in which no elements share a byte. */
static const rn_source_tensor *unpacked(rn_onnx_parser *p, const rn_source_tensor *tensor)
{
    if (!tensor || !tensor->packed)
        return tensor;
    int64_t count = rn_shape_count(&tensor->shape);
    uint8_t *elements = RN_ONNX_KEEP(p, uint8_t, count);
    rn_unpack_elements(elements, tensor->data, tensor->type, count);
    rn_source_tensor *copy = RN_ONNX_KEEP(p, rn_source_tensor, 1);
    *copy = (rn_source_tensor){tensor->type, tensor->shape, elements};
    return copy;
}

static const void *normalise_bools(rn_onnx_parser *p, const uint8_t *bytes, int64_t count)
{
    uint8_t *bools = RN_ONNX_KEEP(p, uint8_t, count);
    for (int64_t i = 0; i < count; i++)
        bools[i] = bytes[i] != 0;
    return bools;
}

static rn_shape parse_dims(rn_onnx_parser *p, rn_bytes message, uint32_t field)
{
    int64_t rank;
    const int64_t *dims = rn_onnx_keep_ints(p, message, field, &rank);
    return rn_check_shape(p->b, dims, rank);
}

const rn_source_tensor *rn_onnx_parse_tensor(rn_onnx_parser *p, rn_bytes message,
                                             const char **problem)
{
    rn_builder *b = p->b;
    int64_t code = rn_proto_int(b, message, TENSOR_TYPE, 0);
    rn_type type = rn_onnx_type(code);
    if (type == RN_TYPE_UNKNOWN) {
        *problem = rn_onnx_type_problem(code);
        return NULL;
    }
    rn_source_tensor *tensor = RN_ONNX_KEEP(p, rn_source_tensor, 1);
    *tensor = (rn_source_tensor){type, parse_dims(p, message, TENSOR_DIMS)};
    int64_t count = rn_shape_count(&tensor->shape);
    uint64_t needed = (uint64_t)rn_ceil_div(count * stored_bits(type), 8);

    rn_bytes bytes = rn_proto_bytes(b, message, TENSOR_RAW);
    if (needed > 0 && rn_proto_int(b, message, TENSOR_IS_EXTERNAL, 0))
        bytes = external_bytes(p, message, needed);
    else if (bytes.size == 0)
        bytes = typed_bytes(p, message, type);
    rn_require(b, bytes.size == needed,
               "tensor '%s' is damaged: %s%s takes %" PRIu64 " bytes, not %zu",
               rn_onnx_keep_string(p, rn_proto_bytes(b, message, TENSOR_NAME)), rn_type_name(type),
               rn_shape_text(&tensor->shape).text, needed, bytes.size);

    tensor->data = type == RN_BOOL ? normalise_bools(p, bytes.data, count) : bytes.data;
    tensor->packed = stored_bits(type) < 8;
    return count < MIN_PACKED_ELEMENTS ? unpacked(p, tensor) : tensor;
}

/* The flat position of entry number `entry`. `indices` holds such positions, or coordinates. */
static int64_t sparse_position(rn_builder *b, const rn_source_tensor *indices, int64_t entry,
                               const rn_shape *shape)
{
    rn_shape space = indices->shape.rank == 1 ? RN_SHAPE(rn_shape_count(shape)) : *shape;
    size_t size = rn_type_size(indices->type);
    int64_t position = 0;
    for (int axis = 0; axis < space.rank; axis++) {
        int64_t index = 0;
        memcpy(&index, (const uint8_t *)indices->data + (entry * space.rank + axis) * size, size);
        rn_require(b, index >= 0 && index < space.dims[axis],
                   "a sparse tensor is damaged: index %" PRId64 " is out of range", index);
        position = position * space.dims[axis] + index;
    }
    return position;
}

const rn_source_tensor *rn_onnx_parse_sparse(rn_onnx_parser *p, rn_bytes message,
                                             const char **problem)
{
    rn_builder *b = p->b;
    const rn_source_tensor *values =
        unpacked(p, rn_onnx_parse_tensor(p, rn_proto_bytes(b, message, SPARSE_VALUES), problem));
    if (!values)
        return NULL;
    rn_shape shape = parse_dims(p, message, SPARSE_DIMS);
    int64_t entries = rn_shape_count(&values->shape), size = (int64_t)rn_type_size(values->type);
    uint8_t *dense = rn_onnx_keep(p, rn_shape_count(&shape), (size_t)size);

    if (entries > 0) {
        const rn_source_tensor *indices = unpacked(
            p, rn_onnx_parse_tensor(p, rn_proto_bytes(b, message, SPARSE_INDICES), problem));
        rn_require(b,
                   indices && rn_type_is_integer(indices->type) &&
                       rn_shape_count(&indices->shape) ==
                           entries * (indices->shape.rank == 1 ? 1 : shape.rank),
                   "a sparse tensor is damaged: its indices do not match its values");
        for (int64_t i = 0; i < entries; i++)
            memcpy(dense + sparse_position(b, indices, i, &shape) * size,
                   (const uint8_t *)values->data + i * size, (size_t)size);
    }
    rn_source_tensor *tensor = RN_ONNX_KEEP(p, rn_source_tensor, 1);
    *tensor = (rn_source_tensor){values->type, shape, dense};
    return tensor;
}

/* ---- Declared types ---- */

static void parse_declared_shape(rn_onnx_parser *p, rn_bytes message, rn_port *port)
{
    rn_proto_list dims = rn_proto_items(p->b, message, SHAPE_DIMS);
    int64_t *shape = RN_ONNX_KEEP(p, int64_t, dims.count);
    const char **labels = RN_ONNX_KEEP(p, const char *, dims.count);
    for (int axis = 0; axis < dims.count; axis++) {
        shape[axis] = rn_max_i64(rn_proto_int(p->b, dims.items[axis], DIM_VALUE, -1), -1);
        rn_bytes label = rn_proto_bytes(p->b, dims.items[axis], DIM_LABEL);
        if (label.size > 0)
            labels[axis] = rn_onnx_keep_string(p, label);
    }
    port->rank = dims.count;
    port->shape = shape;
    port->labels = labels;
}

/* If `*type` is a container of that kind, moves to the type of its content. */
static bool unwrap(rn_builder *b, rn_bytes *type, uint32_t kind)
{
    rn_bytes container = rn_proto_bytes(b, *type, kind);
    if (container.data)
        *type = rn_proto_bytes(b, container, CONTAINER_ELEMENT);
    return container.data != NULL;
}

const char *rn_onnx_parse_type(rn_onnx_parser *p, rn_bytes message, rn_port *port)
{
    rn_builder *b = p->b;
    if (unwrap(b, &message, TYPE_OPTIONAL))
        port->flags |= RN_PORT_OPTIONAL;
    if (unwrap(b, &message, TYPE_SEQUENCE))
        port->flags |= RN_PORT_SEQUENCE;
    if (rn_proto_bytes(b, message, TYPE_MAP).data || unwrap(b, &message, TYPE_SEQUENCE))
        return "maps and nested sequences are not supported";

    rn_bytes tensor = rn_proto_bytes(b, message, TYPE_TENSOR);
    rn_bytes shape = rn_proto_bytes(b, tensor, TENSOR_TYPE_SHAPE);
    if (shape.data)
        parse_declared_shape(p, shape, port);
    int64_t code = rn_proto_int(b, tensor, TENSOR_TYPE_ELEMENT, 0);
    port->type = rn_onnx_type(code);
    return code != 0 && port->type == RN_TYPE_UNKNOWN ? rn_onnx_type_problem(code) : NULL;
}
