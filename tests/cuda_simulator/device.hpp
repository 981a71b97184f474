/* device.hpp: as much of CUDA C++ and of PTX as runnel's kernels use, for the host's compiler.
 *
 * compile.sh turns each asm statement into a call of ptx(), which follows NVIDIA's "Parallel Thread
 * Execution ISA". */

extern "C" {
#include "threads.h"
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes)
#define __CUDA_ARCH__ 900
#define threadIdx (simulated_self->thread)
#define blockIdx (simulated_self->block)
#define __cvta_generic_to_shared(p) ((char *)(p) - (char *)local_memory)
#define __syncthreads simulated_barrier

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(8) float2 {
    float x, y;
};
#define make_float2(x, y) (float2{x, y})

#define __int_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __uint_as_float __int_as_float
#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))
#define __mulhi(a, b) ((int)((long long)(a) * (b) >> 32))
#define __fadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __fdividef(a, b) ((a) / (b))
#define __expf __builtin_expf
#define fmaxf __builtin_fmaxf
#define rsqrtf(a) (1.0f / __builtin_sqrtf(a))
#define isfinite __builtin_isfinite

/* clang-format off */
#define MATH(X) \
    X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atan2) X(atanh) X(ceil) X(copysign) X(cos) X(cosh) \
    X(erf) X(exp) X(expm1) X(fabs) X(floor) X(fma) X(fmax) X(fmin) X(fmod) X(log) X(log1p) X(pow) \
    X(rint) X(sin) X(sinh) X(sqrt) X(tan) X(tanh) X(trunc)
#define FLOAT_FUNCTION(name) \
    template <typename... T> float name(T... a) { return __builtin_##name##f(a...); }
MATH(FLOAT_FUNCTION)
template <typename T> T min(T a, T b) { return a < b ? a : b; }
template <typename T> T max(T a, T b) { return a > b ? a : b; }
/* clang-format on */

namespace simulator
{

/* An operand of an asm statement. */
struct Operand {
    void *address;
    template <typename T> explicit Operand(const T &value) : address((void *)&value)
    {
    }
    template <typename T> T &as() const
    {
        return *(T *)address;
    }
};

inline unsigned lane()
{
    return threadIdx.x % WARP_LANES;
}

inline unsigned narrow(float value)
{
    return __builtin_bit_cast(unsigned short, (_Float16)value);
}

inline unsigned half_of(unsigned pair, unsigned which)
{
    return pair >> 16 * which & 0xffff;
}

inline float widen(unsigned bits)
{
    return __builtin_bit_cast(_Float16, (unsigned short)bits);
}

enum Factors { halves, bfloats, signed_bytes, unsigned_bytes };

/* Adds the products of what lies in the places of two halves. */
inline void add_products(Operand sum, unsigned a, unsigned b, Factors factors)
{
    if (factors == halves)
        sum.as<float>() += widen(a) * widen(b);
    else if (factors == bfloats)
        sum.as<float>() += __uint_as_float(a << 16) * __uint_as_float(b << 16);
    for (; factors >= signed_bytes && a; a >>= 8, b >>= 8)
        sum.as<unsigned>() +=
            (signed char)a * (factors == signed_bytes ? (signed char)b : (unsigned char)b);
}

inline void multiply(const Operand *o, Factors factors)
{
    simulated_share mine = {};
    for (int i = 0; i < 6; i++)
        mine.words[i] = o[4 + i].as<unsigned>();
    const simulated_share *all = simulated_gather(mine);
    for (unsigned i = 0; i < 4; i++) {
        unsigned row = lane() / 4 + i / 2 * 8, column = lane() % 4 * 2 + i % 2;
        for (unsigned k = 0; k < 16; k++) {
            unsigned a = all[row % 8 * 4 + k % 8 / 2].words[row / 8 + k / 8 * 2];
            unsigned b = all[column * 4 + k % 8 / 2].words[4 + k / 8];
            add_products(o[i], half_of(a, k % 2), half_of(b, k % 2), factors);
        }
    }
}

inline unsigned transpose(unsigned pair)
{
    const simulated_share *all = simulated_gather({{pair}});
    unsigned row = lane() / 4, column = lane() % 4 * 2;
    return half_of(all[column * 4 + row / 2].words[0], row % 2) |
           half_of(all[(column + 1) * 4 + row / 2].words[0], row % 2) << 16;
}

inline void load(const Operand *o)
{
    struct alignas(16) Words {
        unsigned at[4];
    } words = *o[4].as<const Words *>();
    for (int i = 0; i < 4; i++)
        o[i].as<unsigned>() = words.at[i];
}

inline void load_matrices(const Operand *o)
{
    const simulated_share *all = simulated_gather({{o[4].as<unsigned>()}});
    for (unsigned i = 0; i < 4; i++)
        o[i].as<unsigned>() =
            ((const unsigned *)simulated_local(all[i * 8 + lane() / 4].words[0]))[lane() % 4];
}

/* This warp's rows of wgmma m64n64k16, with the 128-byte swizzle. */
inline void multiply_wide(const Operand *o)
{
    simulated_share mine = {};
    for (int i = 0; i < 4; i++)
        mine.words[i] = o[32 + i].as<unsigned>();
    const simulated_share *all = simulated_gather(mine);
    auto descriptor = o[36].as<unsigned long long>();
    unsigned start = (descriptor & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    if (descriptor >> 62 != 1)
        __builtin_trap();
    for (unsigned i = 0; i < 32; i++) {
        unsigned row = lane() / 4 + i % 4 / 2 * 8, column = i / 4 * 8 + lane() % 4 * 2 + i % 2;
        for (unsigned k = 0; k < 16; k++) {
            unsigned a = all[row % 8 * 4 + k % 8 / 2].words[row / 8 + k / 8 * 2];
            unsigned at = start + column / 8 * stride + column % 8 * 128 + k * 2;
            unsigned b = *(const unsigned short *)simulated_local(at ^ (at >> 7 & 7) << 4);
            o[i].as<float>() += widen(half_of(a, k % 2)) * widen(b);
        }
    }
}

void unknown_instruction() __attribute__((error("the simulator lacks this PTX instruction")));

#define IS(name) (__builtin_strncmp(text, name, sizeof name - 1) == 0)

template <typename... T>
inline __attribute__((always_inline)) void ptx(const char *text, T... given)
{
    const Operand all[] = {given..., Operand(text)}, *o = all;
    if (IS("cvt.f32.f16 "))
        o[0].as<float>() = widen(o[1].as<unsigned short>());
    else if (IS("cvt.rn.f16.f32 "))
        o[0].as<unsigned short>() = narrow(o[1].as<float>());
    else if (IS("cvt.rn.f16x2.f32 "))
        o[0].as<unsigned>() = narrow(o[1].as<float>()) << 16 | narrow(o[2].as<float>());
    else if (IS("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "))
        multiply(o, halves);
    else if (IS("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "))
        multiply(o, bfloats);
    else if (IS("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "))
        multiply(o, signed_bytes);
    else if (IS("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 "))
        multiply(o, unsigned_bytes);
    else if (IS("movmatrix.sync.aligned.m8n8.trans.b16 "))
        o[0].as<unsigned>() = transpose(o[1].as<unsigned>());
    else if (IS("ld.global.v4.u32 "))
        load(o);
    else if (IS("cp.async.cg.shared.global "))
        simulated_copy(o[0].as<unsigned>(), o[1].as<const void *>(), o[2].as<unsigned>());
    else if (IS("cp.async.commit_group"))
        simulated_end_copies();
    else if (IS("cp.async.wait_group "))
        simulated_await_copies(o[0].as<unsigned>());
    else if (IS("ldmatrix.sync.aligned.m8n8.x4.shared.b16 "))
        load_matrices(o);
    else if (IS("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "))
        multiply_wide(o);
    else if (IS("mbarrier.init."))
        simulated_make_signal(o[0].as<unsigned>());
    else if (IS("cp.async.bulk."))
        simulated_bulk_copy(o[0].as<unsigned>(), o[1].as<const void *>(), o[2].as<unsigned>(),
                            o[3].as<unsigned>());
    else if (IS("{ .reg .pred done; again: mbarrier.try_wait.parity."))
        simulated_await_signal(o[0].as<unsigned>(), o[1].as<unsigned>());
    else if (IS("wgmma.fence.") || IS("wgmma.commit_group.") || IS("wgmma.wait_group.") ||
             IS("fence.proxy.") || IS("mbarrier.arrive.expect_tx."))
        return; /* products end at once, and a bulk copy tells its own size */
    else if (IS("griddepcontrol.wait"))
        simulated_self->has_waited = 1;
    else if (*text && !IS("griddepcontrol.launch_dependents"))
        unknown_instruction();
}

#undef IS

/* Calls a kernel with the parameters of cuLaunchKernel. */
template <typename... T> void call(void (*kernel)(T...), void **parameters)
{
    struct InOrder {
        InOrder(void (*kernel)(T...), T... arguments)
        {
            kernel(arguments...);
        }
    };
    InOrder{kernel, *(T *)*parameters++...};
}

} // namespace simulator

inline float __shfl_xor_sync(unsigned, float value, int mask)
{
    const simulated_share *all = simulated_gather({{__float_as_uint(value)}});
    return __uint_as_float(all[simulator::lane() ^ mask].words[0]);
}
