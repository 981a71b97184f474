/* cuda.cl: makes the dialect CUDA C++. common.cl says what each name means. */

typedef float f32;
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned short f16; /* its bits */

#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define PRIVATE
#define SHARED __shared__
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#define LOCAL_ID ((int)threadIdx.x)
#define GROUP_ID ((int)blockIdx.x)
#define GROUP_ID_Y ((int)blockIdx.y)
#define GROUP_ID_Z ((int)blockIdx.z)

/* What an earlier launch writes is not __restrict__: the compiler would take it for unchanging, and
 * might load it before WAIT_FOR_INPUTS. */
#define READ_POINTER(type) const type *
#define WEIGHT_POINTER(type) const type *__restrict__
#define WRITE_POINTER(type) type *
#define KERNEL_PARAMETER(slot, access, type, name) access##_POINTER(type) name,
#define LAUNCH_BOUNDS GROUP_SIZE
#define KERNEL                                                  \
    extern "C" __global__ void __launch_bounds__(LAUNCH_BOUNDS) \
        KERNEL_NAME(OPERANDS(KERNEL_PARAMETER) const Arguments arguments)

#if __CUDA_ARCH__ >= 900
#define BEGIN() asm volatile("griddepcontrol.launch_dependents;")
#define WAIT_FOR_INPUTS() asm volatile("griddepcontrol.wait;" ::: "memory")
#else
#define BEGIN()
#define WAIT_FOR_INPUTS()
#endif

template <typename T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Vector4 {
    T x, y, z, w;
};

typedef Vector4<f32> f32x4;
typedef Vector4<i8> i8x4;
typedef Vector4<u8> u8x4;
typedef Vector4<i16> i16x4;
typedef Vector4<u16> u16x4;
typedef Vector4<i32> i32x4;
typedef Vector4<u32> u32x4;
typedef Vector4<i64> i64x4;
typedef Vector4<u64> u64x4;
typedef uint2 u32x2;

#define MAKE_VECTOR(type, a, b, c, d) (Vector4<type>{(type)(a), (type)(b), (type)(c), (type)(d)})

#define VECTOR_OPERATOR(op)                                                                  \
    template <typename T> FUNCTION Vector4<T> operator op(Vector4<T> a, Vector4<T> b)        \
    {                                                                                        \
        return {a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w};                             \
    }                                                                                        \
    template <typename T> FUNCTION Vector4<T> operator op(Vector4<T> a, T b)                 \
    {                                                                                        \
        return {a.x op b, a.y op b, a.z op b, a.w op b};                                     \
    }                                                                                        \
    template <typename T, typename U> FUNCTION void operator op##=(Vector4<T> &a, U operand) \
    {                                                                                        \
        a = a op operand;                                                                    \
    }
VECTOR_OPERATOR(+)
VECTOR_OPERATOR(-)
VECTOR_OPERATOR(*)

#define INFINITY __int_as_float(0x7f800000)
#define float_from_bits(bits) __uint_as_float(bits)
#define bits_from_float(value) __float_as_uint(value)
#define multiply_high(a, b) __mulhi(a, b)

#define exact_add(a, b) __fadd_rn(a, b)
#define exact_sub(a, b) __fsub_rn(a, b)
#define exact_mul(a, b) __fmul_rn(a, b)
#define quick_exp(a) __expf(a)
#define quick_reciprocal(a) __fdividef(1.0f, a)

FUNCTION float widen_f16(f16 bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION f16 narrow_f16(float value)
{
    f16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

FUNCTION u32 pack_halves(float low, float high)
{
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return narrow_f16(low) | (u32)narrow_f16(high) << 16;
#endif
}

#define round_f16(value) widen_f16(narrow_f16(value))
#define load_f16(p, i) widen_f16((p)[i])
#define store_f16(p, i, value) ((p)[i] = narrow_f16(value))

FUNCTION f32x4 load4_f16(const f16 *p, int i)
{
    u16x4 bits = *(const u16x4 *)(p + i);
    return {widen_f16(bits.x), widen_f16(bits.y), widen_f16(bits.z), widen_f16(bits.w)};
}

FUNCTION void store4_f16(f16 *p, int i, f32x4 v)
{
    *(u32x2 *)(p + i) = {pack_halves(v.x, v.y), pack_halves(v.z, v.w)};
}
