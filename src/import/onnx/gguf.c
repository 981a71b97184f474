/* gguf.c: DequantizePacked, for the GGUF block formats that need no large codebook.
 *
 * Each decoder takes the blocks as rows of bytes, and gives a row of float32 for each. The numbers
 * in the decoders are the byte offsets and sizes of their format's fields. */
#include "import/onnx/operators.h"

#include <string.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/reshape.h"

/* ---- Fields ---- */

static rn_value *numbers(rn_builder *b, rn_value *blocks, int offset, int count, rn_type type)
{
    rn_value *bytes = rn_slice(b, blocks, 1, offset, count * (int64_t)rn_type_size(type));
    return rn_cast(b, rn_reinterpret(b, bytes, type, RN_SHAPE(rn_dim(blocks, 0), count)), RN_F32);
}

static rn_value *half(rn_builder *b, rn_value *blocks, int offset)
{
    return numbers(b, blocks, offset, 1, RN_F16);
}

/* Codes of `bits` bits. In each run of `run` bytes, the lowest codes of all bytes come first. */
static rn_value *codes(rn_builder *b, rn_value *blocks, int offset, int bytes, int bits, int run)
{
    int64_t count = rn_dim(blocks, 0);
    uint8_t shifts[8];
    for (int i = 0; i < 8 / bits; i++)
        shifts[i] = (uint8_t)(i * bits);
    rn_value *x =
        rn_reshape(b, rn_slice(b, blocks, 1, offset, bytes), RN_SHAPE(count, bytes / run, 1, run));
    x = rn_binary(b, RN_EXPR_SHR, x, rn_constant(b, RN_U8, RN_SHAPE(8 / bits, 1), shifts));
    x = rn_with_scalar(b, RN_EXPR_AND, x, (1 << bits) - 1);
    return rn_reshape(b, rn_cast(b, x, RN_F32), RN_SHAPE(count, bytes * 8 / bits));
}

static rn_value *nibbles(rn_builder *b, rn_value *blocks, int offset)
{
    return codes(b, blocks, offset, 16, 4, 16);
}

/* low + high * 2^bits */
static rn_value *join(rn_builder *b, rn_value *low, int bits, rn_value *high)
{
    return rn_add(b, low, rn_with_scalar(b, RN_EXPR_MUL, high, 1 << bits));
}

static rn_value *less(rn_builder *b, rn_value *x, int bias)
{
    return rn_with_scalar(b, RN_EXPR_SUB, x, bias);
}

/* Combines each of the equal parts of a row of x with its own entry of `y`. */
static rn_value *by_part(rn_builder *b, rn_expr_op op, rn_value *x, rn_value *y)
{
    rn_value *parts =
        rn_reshape(b, x, RN_SHAPE(rn_dim(x, 0), rn_dim(y, 1), rn_dim(x, 1) / rn_dim(y, 1)));
    return rn_reshape(b, rn_binary(b, op, parts, rn_unsqueeze(b, y, rn_axis(2))), x->shape);
}

static rn_value *look_up(rn_builder *b, const float table[16], rn_value *indices)
{
    return rn_gather(b, rn_constant(b, RN_F32, RN_SHAPE(16), table), rn_cast(b, indices, RN_I32), 0,
                     0);
}

/* ---- Blocks of 32 ---- */

static rn_value *q4_0(rn_builder *b, rn_value *x)
{
    return rn_mul(b, half(b, x, 0), less(b, nibbles(b, x, 2), 8));
}

static rn_value *q4_1(rn_builder *b, rn_value *x)
{
    return rn_add(b, rn_mul(b, half(b, x, 0), nibbles(b, x, 4)), half(b, x, 2));
}

static rn_value *q5_0(rn_builder *b, rn_value *x)
{
    return rn_mul(b, half(b, x, 0),
                  less(b, join(b, nibbles(b, x, 6), 4, codes(b, x, 2, 4, 1, 1)), 16));
}

static rn_value *q5_1(rn_builder *b, rn_value *x)
{
    rn_value *q = join(b, nibbles(b, x, 8), 4, codes(b, x, 4, 4, 1, 1));
    return rn_add(b, rn_mul(b, half(b, x, 0), q), half(b, x, 2));
}

/* Q8_0 and Q8_1, whose codes end the block. */
static rn_value *q8(rn_builder *b, rn_value *x)
{
    return rn_mul(b, half(b, x, 0), numbers(b, x, (int)rn_dim(x, 1) - 32, 32, RN_I8));
}

static rn_value *iq4_nl(rn_builder *b, rn_value *x)
{
    static const float levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};
    return rn_mul(b, half(b, x, 0), look_up(b, levels, nibbles(b, x, 2)));
}

static rn_value *mxfp4(rn_builder *b, rn_value *x)
{
    static const float doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    rn_value *exponent = less(b, numbers(b, x, 0, 1, RN_U8), 128);
    rn_value *scale = rn_binary(b, RN_EXPR_POW, rn_scalar(b, RN_F32, 2), exponent);
    return rn_mul(b, scale, look_up(b, doubled, nibbles(b, x, 1)));
}

/* ---- Blocks of 256, whose parts have quantised scales ---- */

/* `pairs` holds the parts' scales and then their minima; the halves at `offset` scale those. */
static rn_value *scale_and_shift(rn_builder *b, rn_value *x, int offset, rn_value *pairs,
                                 rn_value *q)
{
    int64_t parts = rn_dim(pairs, 1) / 2;
    rn_value *scales = rn_mul(b, half(b, x, offset), rn_slice(b, pairs, 1, 0, parts));
    rn_value *minima = rn_mul(b, half(b, x, offset + 2), rn_slice(b, pairs, 1, parts, parts));
    return by_part(b, RN_EXPR_SUB, by_part(b, RN_EXPR_MUL, q, scales), minima);
}

static rn_value *q2_k(rn_builder *b, rn_value *x)
{
    return scale_and_shift(b, x, 80, nibbles(b, x, 0), codes(b, x, 16, 64, 2, 32));
}

static rn_value *q3_k(rn_builder *b, rn_value *x)
{
    rn_value *q = less(b, join(b, codes(b, x, 32, 64, 2, 32), 2, codes(b, x, 0, 32, 1, 32)), 4);
    rn_value *scales = less(b, join(b, codes(b, x, 96, 8, 4, 8), 4, codes(b, x, 104, 4, 2, 4)), 32);
    return by_part(b, RN_EXPR_MUL, q, rn_mul(b, half(b, x, 108), scales));
}

/* Eight scales and eight minima of 6 bits. Four of each lie in bytes of their own, whose top bits
 * complete the nibbles of the other four. */
static rn_value *six_bit_pairs(rn_builder *b, rn_value *x)
{
    rn_value *parts[4], *low = codes(b, x, 12, 4, 4, 4);
    for (int i = 0; i < 2; i++) {
        rn_value *top = rn_slice(b, codes(b, x, 4 + 4 * i, 4, 2, 4), 1, 12, 4);
        parts[2 * i] = rn_with_scalar(b, RN_EXPR_REM, numbers(b, x, 4 + 4 * i, 4, RN_U8), 64);
        parts[2 * i + 1] = join(b, rn_slice(b, low, 1, 4 * i, 4), 4, top);
    }
    return rn_concat(b, parts, 4, 1);
}

static rn_value *q4_k(rn_builder *b, rn_value *x)
{
    return scale_and_shift(b, x, 0, six_bit_pairs(b, x), codes(b, x, 16, 128, 4, 32));
}

static rn_value *q5_k(rn_builder *b, rn_value *x)
{
    rn_value *q = join(b, codes(b, x, 48, 128, 4, 32), 4, codes(b, x, 16, 32, 1, 32));
    return scale_and_shift(b, x, 0, six_bit_pairs(b, x), q);
}

static rn_value *q6_k(rn_builder *b, rn_value *x)
{
    rn_value *q = less(b, join(b, codes(b, x, 0, 128, 4, 64), 4, codes(b, x, 128, 64, 2, 32)), 32);
    return by_part(b, RN_EXPR_MUL, q, rn_mul(b, half(b, x, 208), numbers(b, x, 192, 16, RN_I8)));
}

static rn_value *q8_k(rn_builder *b, rn_value *x)
{
    return rn_mul(b, numbers(b, x, 0, 1, RN_F32), numbers(b, x, 4, 256, RN_I8));
}

typedef struct {
    const char *name;
    int elements, bytes; /* of a block */
    rn_value *(*decode)(rn_builder *b, rn_value *blocks);
} format;

static const format *format_named(rn_builder *b, const char *name)
{
    static const format formats[] = {
        {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
        {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
        {"gguf:q8_0", 32, 34, q8},       {"gguf:q8_1", 32, 36, q8},
        {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:mxfp4", 32, 17, mxfp4},
        {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
        {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_k", 256, 176, q5_k},
        {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_k", 256, 292, q8_k},
    };
    for (size_t i = 0; i < RN_COUNT_OF(formats); i++)
        if (!strcmp(formats[i].name, name))
            return &formats[i];
    rn_refuse(b, "the format '%s' is not supported", name);
}

static void lower_dequantize_packed(rn_builder *b, const rn_source_node *node, rn_value **in,
                                    rn_value **out)
{
    const format *f = format_named(b, rn_attr_string(b, node, "format", ""));
    rn_onnx_list dims = rn_onnx_ints(b, node, NULL, "shape");
    rn_shape shape = rn_check_shape(b, dims.at, dims.count);
    rn_require(b, shape.rank > 0 && shape.dims[shape.rank - 1] % f->elements == 0,
               "the rows of %s are not whole blocks of %d", rn_shape_text(&shape).text,
               f->elements);
    int64_t count = rn_shape_count(&shape) / f->elements;
    rn_require(b, in[0]->type == RN_U8, "the input is %s, not uint8", rn_type_name(in[0]->type));
    rn_onnx_check_shape(b, in[0], "the input", RN_SHAPE(count * f->bytes));
    rn_value *y = f->decode(b, rn_reshape(b, in[0], RN_SHAPE(count, f->bytes)));
    out[0] =
        rn_reshape(b, rn_cast(b, y, rn_onnx_type_attr(b, node, "output_dtype", RN_F32)), shape);
}

const rn_onnx_op rn_onnx_gguf_ops[] = {
    {"DequantizePacked", 29, {1, 1}, lower_dequantize_packed},
    {0},
};
