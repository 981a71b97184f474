/* type.c: what there is to know about each element type. convert.c has access to elements. */
#include "graph/type.h"

#include <float.h>

typedef enum { KIND_OTHER, KIND_FLOAT, KIND_SIGNED, KIND_UNSIGNED, KIND_BOOL } type_kind;

typedef struct {
    const char *name;
    type_kind kind;
    int bits;
    double largest;
} type_facts;

static const type_facts all_facts[RN_TYPE_COUNT] = {
    [RN_TYPE_UNKNOWN] = {"unknown", KIND_OTHER, 0},
    [RN_F32] = {"float32", KIND_FLOAT, 32, FLT_MAX},
    [RN_F16] = {"float16", KIND_FLOAT, 16, 65504},
    [RN_BF16] = {"bfloat16", KIND_FLOAT, 16, 0x1.fep127},
    [RN_F64] = {"float64", KIND_FLOAT, 64, DBL_MAX},
    [RN_I8] = {"int8", KIND_SIGNED, 8},
    [RN_U8] = {"uint8", KIND_UNSIGNED, 8},
    [RN_I16] = {"int16", KIND_SIGNED, 16},
    [RN_U16] = {"uint16", KIND_UNSIGNED, 16},
    [RN_I32] = {"int32", KIND_SIGNED, 32},
    [RN_U32] = {"uint32", KIND_UNSIGNED, 32},
    [RN_I64] = {"int64", KIND_SIGNED, 64},
    [RN_U64] = {"uint64", KIND_UNSIGNED, 64},
    [RN_BOOL] = {"bool", KIND_BOOL, 1},
    [RN_C64] = {"complex64", KIND_OTHER, 64},
    [RN_F8_E4M3FN] = {"float8_e4m3fn", KIND_FLOAT, 8, 448},
    [RN_F8_E4M3FNUZ] = {"float8_e4m3fnuz", KIND_FLOAT, 8, 240},
    [RN_F8_E5M2] = {"float8_e5m2", KIND_FLOAT, 8, 57344},
    [RN_F8_E5M2FNUZ] = {"float8_e5m2fnuz", KIND_FLOAT, 8, 57344},
    [RN_F8_E8M0] = {"float8_e8m0fnu", KIND_FLOAT, 8, 0x1p127},
    [RN_F4_E2M1] = {"float4_e2m1fn", KIND_FLOAT, 4, 6},
    [RN_I4] = {"int4", KIND_SIGNED, 4},
    [RN_U4] = {"uint4", KIND_UNSIGNED, 4},
    [RN_I2] = {"int2", KIND_SIGNED, 2},
    [RN_U2] = {"uint2", KIND_UNSIGNED, 2},
};

static const type_facts *facts(rn_type type)
{
    return &all_facts[(unsigned)type < RN_TYPE_COUNT ? type : RN_TYPE_UNKNOWN];
}

const char *rn_type_name(rn_type type)
{
    return facts(type)->name;
}

size_t rn_type_size(rn_type type)
{
    return ((size_t)facts(type)->bits + 7) / 8;
}

bool rn_type_is_float(rn_type type)
{
    return facts(type)->kind == KIND_FLOAT;
}

bool rn_type_is_integer(rn_type type)
{
    return facts(type)->kind == KIND_SIGNED || facts(type)->kind == KIND_UNSIGNED;
}

bool rn_type_is_signed(rn_type type)
{
    return facts(type)->kind == KIND_SIGNED;
}

bool rn_type_is_real(rn_type type)
{
    return facts(type)->kind != KIND_OTHER;
}

static bool stores_float32(rn_type type)
{
    return type == RN_F32 || type == RN_F16 || type == RN_BF16;
}

bool rn_types_mix(rn_type a, rn_type b)
{
    return a == b || (stores_float32(a) && stores_float32(b));
}

int rn_type_bits(rn_type type)
{
    return facts(type)->bits;
}

rn_type rn_compute_type(rn_type type)
{
    if (rn_type_is_float(type) && rn_type_bits(type) < 32)
        return RN_F32;
    if (rn_type_is_integer(type) && rn_type_bits(type) < 8)
        return rn_type_is_signed(type) ? RN_I8 : RN_U8;
    return type;
}

rn_type rn_wide_type(rn_type type)
{
    if (rn_type_is_float(type))
        return RN_F64;
    return type == RN_U64 ? RN_U64 : RN_I64;
}

int64_t rn_type_min(rn_type type)
{
    return rn_type_is_signed(type) ? -rn_type_max(type) - 1 : 0;
}

int64_t rn_type_max(rn_type type)
{
    int bits = rn_type_bits(type) - rn_type_is_signed(type);
    return bits >= 63 ? INT64_MAX : ((int64_t)1 << bits) - 1;
}

double rn_type_largest(rn_type type)
{
    return facts(type)->largest;
}
