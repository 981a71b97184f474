/* packed.c: small codes stored back to back in bytes or words. */
#include "import/onnx/operators.h"

#include <inttypes.h>

#include "ops/copy.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* `group` codes are the digits of one number in base `radix`, which is stored in `bits` bits. */
typedef struct {
    int64_t radix, group, bits;
} packing;

static packing read_packing(rn_builder *b, const rn_source_node *node)
{
    int64_t bits = rn_attr_int(b, node, "bits", 0);
    rn_require(b, bits >= 0 && bits <= 8, "'bits' is %" PRId64, bits);
    if (bits > 0)
        return (packing){1 << bits, 1, bits};
    packing p = {rn_onnx_required_int(b, node, "radix"),
                 rn_onnx_required_int(b, node, "group_size")};
    rn_require(b, p.radix >= 2 && p.radix <= 256 && p.group >= 1,
               "'radix' or 'group_size' is out of range");
    int64_t values = 1;
    for (int64_t i = 0; i < p.group; i++)
        values = rn_check_product(b, values, p.radix);
    for (p.bits = 1; (values - 1) >> p.bits;)
        p.bits++;
    return p;
}

/* 1, radix, radix^2 and so on. */
static rn_value *powers(rn_builder *b, rn_type type, int64_t radix, int64_t count)
{
    int64_t *numbers = RN_NEW(b, int64_t, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = i == 0 ? 1 : numbers[i - 1] * radix;
    return rn_cast(b, rn_constant(b, RN_I64, RN_SHAPE(count), numbers), type);
}

/* Crops the last axis, or pads it with zeros. */
static rn_value *with_length(rn_builder *b, rn_value *x, int64_t length)
{
    rn_pad_attrs pad = {.mode = RN_PAD_CONSTANT};
    pad.after[x->shape.rank - 1] = length - rn_dim(x, -1);
    return rn_pad(b, x, &pad, NULL);
}

/* Replaces each number along the last axis by `count` digits, the lowest first. */
static rn_value *to_digits(rn_builder *b, rn_value *x, int64_t radix, int64_t count)
{
    rn_shape shape = x->shape;
    shape.dims[shape.rank - 1] *= count;
    x = rn_div(b, rn_unsqueeze(b, x, rn_axis(shape.rank)), powers(b, x->type, radix, count));
    return rn_reshape(b, rn_cast(b, rn_with_scalar(b, RN_EXPR_REM, x, (double)radix), RN_U8),
                      shape);
}

/* The reverse, into numbers of `type`. Missing digits of the last number are 0. */
static rn_value *from_digits(rn_builder *b, rn_value *x, int64_t radix, int64_t count, rn_type type)
{
    rn_shape shape = x->shape;
    int rank = shape.rank;
    shape.dims[rank - 1] = rn_ceil_div(shape.dims[rank - 1], count);
    rn_push_dim(b, &shape, count);
    x = rn_reshape(b, with_length(b, x, shape.dims[rank - 1] * count), shape);
    x = rn_mul(b, rn_cast(b, x, type), powers(b, type, radix, count));
    return rn_squeeze(b, rn_reduce(b, x, RN_REDUCE_SUM, rn_axis(rank)), rn_axis(rank));
}

static rn_type number_type(const packing *p)
{
    return p->bits < 8 ? RN_U8 : p->bits < 32 ? RN_I32 : RN_I64;
}

static int word_bits(rn_builder *b, rn_type type)
{
    rn_require(b, type == RN_U8 || type == RN_U32, "words cannot be %s", rn_type_name(type));
    return type == RN_U8 ? 8 : 32;
}

static void lower_pack(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    packing p = read_packing(b, node);
    rn_type type = rn_onnx_type_attr(b, node, "output_type", RN_U8);
    int last = in[0]->shape.rank - 1, axis = rn_onnx_axis(b, node, -1, last + 1);
    rn_value *x =
        from_digits(b, rn_move_axis(b, in[0], axis, last), p.radix, p.group, number_type(&p));
    x = from_digits(b, to_digits(b, x, 2, p.bits), 2, word_bits(b, type), type);
    out[0] = rn_move_axis(b, x, last, axis);
}

static void lower_unpack(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    packing p = read_packing(b, node);
    int last = in[0]->shape.rank - 1, axis = rn_onnx_axis(b, node, -1, last + 1);
    int64_t count = rn_read_int(b, in[1]), word = word_bits(b, in[0]->type);
    rn_require(b, count >= 0, "the count is %" PRId64, count);
    int64_t bits = rn_check_product(b, rn_ceil_div(count, p.group), p.bits);
    rn_require(b, rn_dim(in[0], axis) == rn_ceil_div(bits, word),
               "%" PRId64 " words do not hold %" PRId64 " codes", rn_dim(in[0], axis), count);
    rn_value *x = with_length(b, to_digits(b, rn_move_axis(b, in[0], axis, last), 2, word), bits);
    x = to_digits(b, from_digits(b, x, 2, p.bits, number_type(&p)), p.radix, p.group);
    out[0] = rn_move_axis(b, with_length(b, x, count), last, axis);
}

const rn_onnx_op rn_onnx_packed_ops[] = {
    {"Pack", 29, {1, 1}, lower_pack},
    {"Unpack", 29, {2, 2}, lower_unpack},
    {0},
};
