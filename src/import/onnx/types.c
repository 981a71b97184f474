/* types.c: ONNX's numbering of element types. */
#include "import/onnx/types.h"

enum { STRING = 8, COMPLEX128 = 15, FLOAT6_E2M3 = 27, FLOAT6_E3M2 = 28 };

rn_type rn_onnx_type(int64_t code)
{
    static const rn_type types[] = {
        [1] = RN_F32,      [2] = RN_U8,           [3] = RN_I8,         [4] = RN_U16,
        [5] = RN_I16,      [6] = RN_I32,          [7] = RN_I64,        [9] = RN_BOOL,
        [10] = RN_F16,     [11] = RN_F64,         [12] = RN_U32,       [13] = RN_U64,
        [14] = RN_C64,     [16] = RN_BF16,        [17] = RN_F8_E4M3FN, [18] = RN_F8_E4M3FNUZ,
        [19] = RN_F8_E5M2, [20] = RN_F8_E5M2FNUZ, [21] = RN_U4,        [22] = RN_I4,
        [23] = RN_F4_E2M1, [24] = RN_F8_E8M0,     [25] = RN_U2,        [26] = RN_I2,
    };
    return code >= 0 && code < (int64_t)RN_COUNT_OF(types) ? types[code] : RN_TYPE_UNKNOWN;
}

const char *rn_onnx_type_problem(int64_t code)
{
    switch (code) {
    case STRING:
        return "string tensors are not supported";
    case COMPLEX128:
        return "complex128 tensors are not supported";
    case FLOAT6_E2M3:
    case FLOAT6_E3M2:
        return "float6 tensors are not supported";
    default:
        return "a tensor has an unknown element type";
    }
}
