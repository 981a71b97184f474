/* isa.c: finds the instruction sets that the processor has. */
#include "cpu/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx2(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
}
#elif defined(__aarch64__)
#include <pthread.h>

#if defined(__linux__)
#include <sys/auxv.h>

static bool has_dot_products(void)
{
    enum { HALF_ARITHMETIC = 1 << 10, DOT_PRODUCTS = 1 << 20 }; /* which old headers lack */
    return (getauxval(AT_HWCAP) & HALF_ARITHMETIC) && (getauxval(AT_HWCAP) & DOT_PRODUCTS);
}
#else
static bool has_dot_products(void)
{
#if defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
    return true; /* as on every Mac */
#else
    return false;
#endif
}
#endif

static rn_cpu_kernels neon_dot_kernels;

static void make_neon_dot_kernels(void)
{
    neon_dot_kernels = rn_neon_kernels;
    rn_neon_add_dot_kernels(&neon_dot_kernels);
}
#endif

const rn_cpu_kernels *rn_cpu_kernels_at(int level)
{
    if (level == 0)
        return &rn_plain_kernels;
#if defined(__x86_64__)
    if (level == 1 && has_avx2())
        return &rn_avx2_kernels;
    if (level == 2 && has_avx512())
        return &rn_avx512_kernels;
#elif defined(__aarch64__)
    if (level == 1)
        return &rn_neon_kernels;
    if (level == 2 && has_dot_products()) {
        static pthread_once_t made = PTHREAD_ONCE_INIT;
        pthread_once(&made, make_neon_dot_kernels);
        return &neon_dot_kernels;
    }
#endif
    return NULL;
}
