/* opencl.cl: makes the dialect OpenCL C 1.2. common.cl says what each name means. */

typedef float f32;
typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef half f16; /* only ever pointed to, which needs no extension */

typedef float4 f32x4;
typedef char4 i8x4;
typedef uchar4 u8x4;
typedef short4 i16x4;
typedef ushort4 u16x4;
typedef int4 i32x4;
typedef uint4 u32x4;
typedef uint2 u32x2;

#if !defined(__EMBEDDED_PROFILE__) || defined(cles_khr_int64)
typedef long i64;
typedef ulong u64;
typedef long4 i64x4;
typedef ulong4 u64x4;
#endif

#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define PRIVATE __private
#define SHARED __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#define LOCAL_ID ((int)get_local_id(0))
#ifdef SPLIT_DISPATCHES /* each piece numbers its groups from zero */
#define GROUP_ID ((int)(get_global_offset(0) / GROUP_SIZE + get_group_id(0)))
#else
#define GROUP_ID ((int)get_group_id(0))
#endif
#define GROUP_ID_Y ((int)get_group_id(1))
#define GROUP_ID_Z ((int)get_group_id(2))

/* An operand arrives as a buffer and an offset in units of 16 bytes. Only the buffer is
 * restrict, since Oclgrind cannot run what inlining makes of such a pointer in a helper. */
#define READ_POINTER(type) __global const type *
#define WEIGHT_POINTER(type) __global const type *
#define WRITE_POINTER(type) __global type *
#define BUFFER_PARAMETER(access, name) \
    access##_POINTER(uint4) restrict name##_buffer, uint name##_offset,
#define READ_PARAMETER(name) BUFFER_PARAMETER(READ, name)
#define WEIGHT_PARAMETER(name) BUFFER_PARAMETER(WEIGHT, name)
#define WRITE_PARAMETER(name) BUFFER_PARAMETER(WRITE, name)
#define KERNEL_PARAMETER(slot, access, type, name) access##_PARAMETER(name)
#define KERNEL                                                                         \
    __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void KERNEL_NAME( \
        OPERANDS(KERNEL_PARAMETER) const Arguments arguments)

#define LOCATE_BUFFER(pointer, name) pointer name = (pointer)(name##_buffer + name##_offset);
#define LOCATE_READ LOCATE_BUFFER
#define LOCATE_WEIGHT LOCATE_BUFFER
#define LOCATE_WRITE LOCATE_BUFFER
#define LOCATE_OPERAND(slot, access, type, name) LOCATE_##access(access##_POINTER(type), name)
#define BEGIN() OPERANDS(LOCATE_OPERAND)
#define WAIT_FOR_INPUTS()

/* An operand from rn_launch_image arrives alone, and can only be passed on. */
#define IMAGE_POINTER(type) __read_only image1d_buffer_t
#define IMAGE_PARAMETER(name) IMAGE_POINTER(f32) name,
#define LOCATE_IMAGE(pointer, name)
#define LOAD4_IMAGE(operand, i) read_imagef(operand, QUOTIENT(i, 4))

#define MAKE_VECTOR(type, a, b, c, d) ((type##x4)((type)(a), (type)(b), (type)(c), (type)(d)))

#define float_from_bits(bits) as_float((uint)(bits))
#define bits_from_float(value) as_uint(value)
#define multiply_high(a, b) mul_hi(a, b)

/* The sum of the products of two words' signed bytes. product_dot.clh has a plain version. The
 * host says which extension there is, since clang defines the macro of Arm's on any device. */
#if defined(ARM_DOTS)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define dot_bytes(a, b) arm_dot(as_char4(a), as_char4(b))
#elif defined(KHR_DOTS) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define dot_bytes(a, b) dot_4x8packed_ss_int(a, b)
#endif

#define EXACT_OPERATION(name, op)                        \
    FUNCTION float name(float a, float b)                \
    {                                                    \
        _Pragma("OPENCL FP_CONTRACT OFF") return a op b; \
    }
EXACT_OPERATION(exact_add, +)
EXACT_OPERATION(exact_sub, -)
EXACT_OPERATION(exact_mul, *)

/* The accuracy of the native_ functions is left to each driver. */
#define quick_exp(a) exp(a)
#define quick_reciprocal(a) (1.0f / (a))

#define load_f16(p, i) vload_half(i, p)
#define store_f16(p, i, value) vstore_half_rte((float)(value), i, p)
#define load4_f16(p, i) vloada_half4(0, (p) + (i))
#define store4_f16(p, i, value) vstorea_half4_rte(value, 0, (p) + (i))

FUNCTION float round_f16(float value)
{
    ushort bits;
    vstore_half_rte(value, 0, (__private half *)&bits);
    return vload_half(0, (__private const half *)&bits);
}
