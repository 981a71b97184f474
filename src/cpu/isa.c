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
#endif
    return NULL;
}
