/* cast.c: conversions between element types. */
#include "import/onnx/cast.h"

#include <math.h>

#include "import/onnx/operators.h"
#include "ops/formulas.h"
#include "ops/reshape.h"

enum { FLOAT_FRACTION_BITS = 23, E8M0_LARGEST = 254, E8M0_NAN = 255 };

/* An E8M0 is the exponent field of a float32. Rounding adds to the fraction, and lets it carry. */
static rn_value *to_e8m0(rn_builder *b, const rn_source_node *node, rn_value *x, bool saturate)
{
    static const char *const modes[] = {"up", "nearest", "down", NULL};
    static const int32_t carries[] = {(1 << FLOAT_FRACTION_BITS) - 1,
                                      1 << (FLOAT_FRACTION_BITS - 1), 0};
    rn_value *magnitude = rn_unary(b, RN_EXPR_ABS, rn_cast(b, x, RN_F32));
    rn_value *bits = rn_reinterpret(b, magnitude, RN_U32, x->shape);
    bits =
        rn_with_scalar(b, RN_EXPR_ADD, bits, carries[rn_attr_choice(b, node, "round_mode", modes)]);
    rn_value *code = rn_with_scalar(b, RN_EXPR_SHR, bits, FLOAT_FRACTION_BITS);
    if (saturate)
        code = rn_with_scalar(b, RN_EXPR_MIN, code, E8M0_LARGEST);
    /* The smallest code stands for 2^-127, which is subnormal as a float32. */
    code = rn_onnx_keep_where(b, rn_less(b, rn_scalar(b, RN_F32, 0x1p-127), magnitude), code, 0);
    code =
        rn_onnx_keep_where(b, rn_with_scalar(b, RN_EXPR_LT, magnitude, INFINITY), code, E8M0_NAN);
    return rn_reinterpret(b, rn_cast(b, code, RN_U8), RN_F8_E8M0, x->shape);
}

rn_value *rn_onnx_convert(rn_builder *b, const rn_source_node *node, rn_value *x, rn_type type)
{
    if (x->type == type)
        return x;
    /* ONNX leaves a float that is out of range undefined. ONNX Runtime wraps it for these types. */
    if (rn_type_is_integer(type) && rn_type_bits(type) < 8 && rn_type_is_float(x->type))
        return rn_cast(b, rn_cast(b, x, RN_I32), type);
    if (!rn_type_is_float(type) || rn_type_bits(type) != 8)
        return rn_cast(b, x, type);

    bool saturate = rn_attr_int(b, node, "saturate", 1);
    if (type == RN_F8_E8M0)
        return to_e8m0(b, node, x, saturate);
    if (saturate) {
        x = x->type == RN_F64 ? x : rn_cast(b, x, RN_F32);
        x = rn_clamp(b, x, -rn_type_largest(type), rn_type_largest(type));
    }
    return rn_cast(b, x, type);
}

static void lower_cast(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    out[0] = rn_onnx_convert(b, node, in[0], rn_onnx_type_attr(b, node, "to", RN_TYPE_UNKNOWN));
}

static void lower_cast_like(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    out[0] = rn_onnx_convert(b, node, in[0], in[1]->type);
}

static void lower_bit_cast(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_type from = in[0]->type, to = rn_onnx_type_attr(b, node, "to", RN_TYPE_UNKNOWN);
    rn_require(b, rn_type_size(from) == rn_type_size(to), "%s and %s differ in width",
               rn_type_name(from), rn_type_name(to));
    if (rn_type_bits(to) >= 8 || to == from) {
        out[0] = rn_reinterpret(b, in[0], to, in[0]->shape);
        return;
    }
    /* Bools and narrow types do not allow every byte, so a cast cuts it to size. */
    rn_value *bytes = rn_reinterpret(b, in[0], RN_U8, in[0]->shape);
    out[0] = rn_reinterpret(b, rn_cast(b, bytes, to == RN_F4_E2M1 ? RN_U4 : to), to, bytes->shape);
}

const rn_onnx_op rn_onnx_cast_ops[] = {
    {"BitCast", 26, {1, 1}, lower_bit_cast},
    {"Cast", 6, {1, 1}, lower_cast},
    {"CastLike", 15, {2, 2}, lower_cast_like, .borrows_type = true},
    {0},
};
