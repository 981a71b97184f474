/* metal.cl: makes the dialect the Metal Shading Language. common.cl says what each name means. */

#include <metal_stdlib>
using namespace metal;

/* The default would also fuse across statements, and so across the exact operations below. */
#pragma METAL fp contract(on)

typedef float f32;
typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;
typedef half f16;

typedef float4 f32x4;
typedef char4 i8x4;
typedef uchar4 u8x4;
typedef short4 i16x4;
typedef ushort4 u16x4;
typedef int4 i32x4;
typedef uint4 u32x4;
typedef long4 i64x4;
typedef ulong4 u64x4;
typedef uint2 u32x2;

#define FUNCTION static inline
#define GLOBAL device
#define LOCAL threadgroup
#define PRIVATE thread
#define SHARED threadgroup
#define BARRIER() threadgroup_barrier(mem_flags::mem_threadgroup)
#define GLOBAL_BARRIER() threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#define LOCAL_ID ((int)position_in_group.x)
#define GROUP_ID ((int)group_position.x)
#define GROUP_ID_Y ((int)group_position.y)
#define GROUP_ID_Z ((int)group_position.z)

#define READ_POINTER(type) device const type *
#define WEIGHT_POINTER(type) device const type *
#define WRITE_POINTER(type) device type *
#define KERNEL_PARAMETER(slot, access, type, name) access##_POINTER(type) name [[buffer(slot)]],
#define KERNEL                                                                       \
    kernel void KERNEL_NAME(OPERANDS(KERNEL_PARAMETER) constant Arguments &arguments \
                            [[buffer(30)]],                                          \
                            uint3 group_position [[threadgroup_position_in_grid]],   \
                            uint3 position_in_group [[thread_position_in_threadgroup]])

#define BEGIN()
#define WAIT_FOR_INPUTS()

#define MAKE_VECTOR(type, a, b, c, d) (type##x4{(type)(a), (type)(b), (type)(c), (type)(d)})

#define float_from_bits(bits) as_type<float>((uint)(bits))
#define bits_from_float(value) as_type<uint>(value)
#define multiply_high(a, b) mulhi(a, b)

#define EXACT_OPERATION(name, op)                        \
    FUNCTION float name(float a, float b)                \
    {                                                    \
        _Pragma("clang fp contract(off)") return a op b; \
    }
EXACT_OPERATION(exact_add, +)
EXACT_OPERATION(exact_sub, -)
EXACT_OPERATION(exact_mul, *)

#define quick_exp(a) exp(a)
#define quick_reciprocal(a) (1.0f / (a))

#define round_f16(value) ((float)(half)(value))
#define load_f16(p, i) ((float)(p)[i])
#define store_f16(p, i, value) ((p)[i] = (half)(value))
#define load4_f16(p, i) float4(*(device const half4 *)((p) + (i)))
#define store4_f16(p, i, value) (*(device half4 *)((p) + (i)) = half4(value))

/* SIMD-groups exchange no 64-bit types. */
template <typename T> FUNCTION T shuffle_xor(T value, int mask)
{
    return simd_shuffle_xor(value, (ushort)mask);
}

FUNCTION ulong shuffle_xor(ulong value, int mask)
{
    return as_type<ulong>(shuffle_xor(as_type<uint2>(value), mask));
}

FUNCTION long shuffle_xor(long value, int mask)
{
    return (long)shuffle_xor((ulong)value, mask);
}

/* The language lacks the functions below. Their own names cannot clash if it gains them. */
#define log1p own_log1p
#define expm1 own_expm1
#define erf own_erf

/* Dividing by the error that rounding 1 + a made cancels it. */
FUNCTION float log1p(float a)
{
    float sum = 1.0f + a;
    return sum == 1.0f || isinf(sum) ? (a < -1.0f ? NAN : a) : log(sum) * (a / (sum - 1.0f));
}

FUNCTION float expm1(float a)
{
    float power = exp(a);
    if (fabs(a) > 1.0f)
        return power - 1.0f;
    return power == 1.0f ? a : (power - 1.0f) * (a / log(power));
}

/* Taylor's series near zero, else Abramowitz and Stegun's 7.1.26. */
FUNCTION float erf(float a)
{
    float s = a * a;
    if (s < 0.0625f)
        return 1.12837917f * a * (1.0f + s * (-1.0f / 3 + s * (1.0f / 10 - s * (1.0f / 42))));
    float t = 1.0f / (1.0f + 0.3275911f * fabs(a));
    float tail = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    return copysign(1.0f - t * (0.254829592f + t * (-0.284496736f + t * tail)) * exp(-s), a);
}
