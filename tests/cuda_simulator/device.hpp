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

inline void multiply(const Operand *o)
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
            o[i].as<float>() += widen(half_of(a, k % 2)) * widen(half_of(b, k % 2));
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
        multiply(o);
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
