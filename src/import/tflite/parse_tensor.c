/* parse_tensor.c: reads a tensor's type, shape, quantisation and data. */
#include "import/tflite/parser.h"

#include <inttypes.h>
#include <math.h>

/* Fields of the schema's tables. */
enum {
    TENSOR_SHAPE,
    TENSOR_TYPE,
    TENSOR_BUFFER,
    TENSOR_NAME,
    TENSOR_QUANTIZATION,
    TENSOR_IS_VARIABLE,
    TENSOR_SPARSITY,
    TENSOR_SHAPE_SIGNATURE,
    TENSOR_HAS_RANK,
    TENSOR_EXTERNAL_BUFFER = 10,
};
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE };
enum { QUANT_SCALE = 2, QUANT_ZERO_POINT, QUANT_DETAILS_TYPE, QUANT_DETAILS, QUANT_AXIS };
enum { BLOCK_SCALES, BLOCK_ZERO_POINTS, BLOCK_SIZE, BLOCK_SHAPE };

enum { DETAILS_NONE, DETAILS_BLOCKWISE = 2 };

typedef struct {
    rn_type type;
    int packed_bits;
    const char *problem;
} element_type;

/* In the order of the schema's TensorType. */
static const element_type element_types[] = {
    {RN_F32},
    {RN_F16},
    {RN_I32},
    {RN_U8},
    {RN_I64},
    {.problem = "strings are not supported"},
    {RN_BOOL},
    {RN_I16},
    {RN_C64},
    {RN_I8},
    {RN_F64},
    {.problem = "complex128 is not supported"},
    {RN_U64},
    {RN_I32}, /* a resource is the number of its state slot */
    {.problem = "variant tensors are not supported"},
    {RN_U32},
    {RN_U16},
    {RN_I8, .packed_bits = 4},
    {RN_BF16},
    {RN_I8, .packed_bits = 2},
    {RN_U8, .packed_bits = 4},
    {RN_F8_E4M3FN},
    {RN_F8_E5M2},
};

static element_type element_type_of(rn_flat_table table)
{
    uint64_t code = rn_flat_uint(table, TENSOR_TYPE, sizeof(uint8_t));
    if (code >= RN_COUNT_OF(element_types))
        return (element_type){.problem = "unknown element type"};
    return element_types[code];
}

rn_bytes rn_tfl_buffer(rn_tfl_parser *p, uint64_t index)
{
    if (index == 0 && p->buffers.count == 0)
        return (rn_bytes){0};
    rn_flat_table buffer = rn_flat_table_at(p->buffers, index);

    /* Large models keep their data after the FlatBuffer. An offset of 1 is a placeholder. */
    uint64_t offset = rn_flat_uint(buffer, BUFFER_OFFSET, sizeof offset);
    if (offset > 1)
        return rn_flat_span(&p->file, offset, rn_flat_uint(buffer, BUFFER_SIZE, sizeof(uint64_t)));
    return rn_flat_bytes(rn_flat_numbers(buffer, BUFFER_DATA, 1));
}

static rn_status parse_shape(rn_tfl_parser *p, rn_flat_table table, bool has_data, rn_port *port)
{
    rn_flat_vector dims = rn_flat_numbers(table, TENSOR_SHAPE, sizeof(int32_t));
    rn_flat_vector signature = rn_flat_numbers(table, TENSOR_SHAPE_SIGNATURE, sizeof(int32_t));
    if (!has_data && signature.count > 0)
        dims = signature;
    if (dims.count > RN_MAX_RANK)
        return rn_fail(RN_ERR_UNSUPPORTED, "it has %zu axes, and at most %d are supported",
                       dims.count, RN_MAX_RANK);

    int64_t *shape;
    RN_TRY(RN_TFL_ALLOCATE(p, shape, dims.count));
    for (size_t i = 0; i < dims.count; i++)
        shape[i] = rn_max_i64(rn_flat_int_at(dims, i), -1);
    bool has_rank = dims.count > 0 || has_data || rn_flat_uint(table, TENSOR_HAS_RANK, 1);
    port->rank = has_rank ? (int32_t)dims.count : -1;
    port->shape = shape;
    return RN_OK;
}

static rn_status parse_blocks(const rn_tfl_parser *p, rn_flat_table blocks, rn_tfl_tensor *tensor)
{
    tensor->block_size = rn_flat_int(blocks, BLOCK_SIZE, sizeof(int32_t));
    rn_flat_vector shape = rn_flat_numbers(blocks, BLOCK_SHAPE, sizeof(int32_t));
    for (size_t i = 0; i + 1 < shape.count; i++)
        if (rn_flat_int_at(shape, i) != 1)
            tensor->problem = "quantisation blocks that span several axes are not supported";
    if (shape.count > 0)
        tensor->block_size = rn_flat_int_at(shape, shape.count - 1);

    RN_TRY(rn_tfl_value_number(p, rn_flat_int(blocks, BLOCK_SCALES, sizeof(int32_t)),
                               &tensor->block_scales));
    if (tensor->block_size < 1 || tensor->block_scales == RN_ABSENT)
        return rn_fail(RN_ERR_MODEL, "its quantisation blocks lack a size or scales");
    return rn_tfl_value_number(p, rn_flat_int(blocks, BLOCK_ZERO_POINTS, sizeof(int32_t)),
                               &tensor->block_zeros);
}

static rn_status parse_quantization(rn_tfl_parser *p, rn_flat_table table, rn_port *port,
                                    rn_tfl_tensor *tensor)
{
    rn_quantization *quantization;
    RN_TRY(RN_TFL_ALLOCATE(p, quantization, 1));
    port->quantization = quantization;
    if (!rn_type_is_integer(port->type))
        return RN_OK;

    uint64_t details = rn_flat_uint(table, QUANT_DETAILS_TYPE, sizeof(uint8_t));
    if (details == DETAILS_BLOCKWISE)
        return parse_blocks(p, rn_flat_child(table, QUANT_DETAILS), tensor);
    if (details != DETAILS_NONE)
        tensor->problem = "custom and multi-axis quantisation are not supported";

    rn_flat_vector stored_scales = rn_flat_numbers(table, QUANT_SCALE, sizeof(float));
    rn_flat_vector stored_zeros = rn_flat_numbers(table, QUANT_ZERO_POINT, sizeof(int64_t));
    size_t count = stored_scales.count;
    if (stored_zeros.count > 1 && count > 0 && stored_zeros.count != count)
        return rn_fail(RN_ERR_MODEL, "it has %zu scales but %zu zero points", count,
                       stored_zeros.count);
    float *scales;
    int64_t *zeros;
    RN_TRY(RN_TFL_ALLOCATE(p, scales, count));
    RN_TRY(RN_TFL_ALLOCATE(p, zeros, count));
    for (size_t i = 0; i < count; i++) {
        scales[i] = rn_flat_float_at(stored_scales, i);
        zeros[i] = stored_zeros.count ? rn_flat_int_at(stored_zeros, i % stored_zeros.count) : 0;
        if (!isfinite(scales[i]) || zeros[i] < INT32_MIN || zeros[i] > INT32_MAX)
            return rn_fail(RN_ERR_MODEL, "it has scale %g and zero point %" PRId64, scales[i],
                           zeros[i]);
    }
    int32_t axis = (int32_t)rn_flat_int(table, QUANT_AXIS, sizeof axis);
    *quantization = (rn_quantization){count, axis, scales, zeros};
    return RN_OK;
}

static rn_status check_size(rn_bytes data, int64_t needed)
{
    if (data.size < (uint64_t)needed)
        return rn_fail(RN_ERR_MODEL, "it needs %" PRId64 " bytes, but its buffer has %zu", needed,
                       data.size);
    return RN_OK;
}

static rn_status parse_data(rn_tfl_parser *p, rn_flat_table table, rn_bytes data,
                            rn_source_value *value, rn_tfl_tensor *tensor)
{
    rn_source_tensor *stored;
    RN_TRY(RN_TFL_ALLOCATE(p, stored, 1));
    *stored = (rn_source_tensor){value->port.type, {value->port.rank}, data.data};
    for (int i = 0; i < value->port.rank; i++)
        stored->shape.dims[i] = value->port.shape[i];
    if (!rn_shape_is_valid(&stored->shape))
        return rn_fail(RN_ERR_MODEL, "a constant cannot have shape %s",
                       rn_shape_text(&stored->shape).text);
    int64_t count = rn_shape_count(&stored->shape);
    bool sparse = rn_flat_has(table, TENSOR_SPARSITY);

    if (tensor->packed_bits) {
        if (sparse) {
            tensor->problem = "sparse tensors of fewer than 8 bits are not supported";
            return RN_OK;
        }
        stored->shape = RN_SHAPE(rn_ceil_div(count * tensor->packed_bits, 8));
        tensor->packed = stored;
        return check_size(data, stored->shape.dims[0]);
    }
    value->stored = stored;
    if (sparse)
        return rn_tfl_densify(p, rn_flat_child(table, TENSOR_SPARSITY), data, stored);
    return check_size(data, count * (int64_t)rn_type_size(stored->type));
}

rn_status rn_tfl_parse_tensor(rn_tfl_parser *p, rn_flat_table table, bool is_input, int number)
{
    rn_source_value *value = &p->model->values[number];
    rn_port *port = &value->port;
    element_type element = element_type_of(table);
    rn_tfl_tensor *tensor;
    RN_TRY(RN_TFL_ALLOCATE(p, tensor, 1));
    *tensor = (rn_tfl_tensor){element.problem, RN_ABSENT, .packed_bits = element.packed_bits};
    value->detail = tensor;

    port->type = element.type;
    port->name = rn_flat_string(table, TENSOR_NAME);
    if (!port->name[0])
        port->name = rn_arena_printf(&p->model->arena, "tensor_%d", number);
    if (!port->name)
        return RN_ERR_MEMORY;

    rn_bytes data = rn_tfl_buffer(p, rn_flat_uint(table, TENSOR_BUFFER, sizeof(uint32_t)));
    if (!is_input && rn_flat_uint(table, TENSOR_IS_VARIABLE, 1))
        tensor->slot = p->model->state_count++;
    bool has_data = !is_input && tensor->slot == RN_ABSENT &&
                    (data.size > 0 || rn_flat_has(table, TENSOR_SPARSITY));
    RN_TRY(parse_shape(p, table, has_data, port));
    RN_TRY(parse_quantization(p, rn_flat_child(table, TENSOR_QUANTIZATION), port, tensor));

    if (rn_flat_uint(table, TENSOR_EXTERNAL_BUFFER, sizeof(uint32_t)))
        tensor->problem = "weights in another file are not supported";
    else if (tensor->packed_bits && !has_data)
        tensor->problem = "only constants may have fewer than 8 bits";
    return has_data && !tensor->problem ? parse_data(p, table, data, value, tensor) : RN_OK;
}
