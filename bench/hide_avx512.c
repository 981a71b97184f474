/* hide_avx512.c: makes an x86-64 Linux process believe that its processor has only AVX2.
 *
 *     cc -O2 -shared -fPIC bench/hide_avx512.c -o build/hide_avx512.so
 *     LD_PRELOAD=$PWD/build/hide_avx512.so python bench/cpu.py
 *
 * The peers have no option for that. Linux can make the instruction CPUID fault, if /proc/cpuinfo
 * lists `cpuid_fault`, and the handler then answers in its place. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include <stdio.h>

#if defined(__x86_64__) && defined(__linux__)

#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static const unsigned char cpuid_code[] = {0x0f, 0xa2};

static bool allow_cpuid(bool allowed)
{
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed) == 0;
}

static void answer_cpuid(greg_t *registers)
{
    /* Not all compilers name those of AVX-512's VP2INTERSECT and FP16, and the three of AMX. */
    enum { EXTENDED_FEATURES = 7, UNNAMED_BITS = 1 << 8 | 0xf << 22 };
    unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX];
    unsigned a, b, c, d;
    allow_cpuid(true);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(false);
    if (leaf == EXTENDED_FEATURES && subleaf == 0) {
        b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW |
               bit_AVX512VL);
        c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_GFNI | bit_AVX512VNNI | bit_AVX512BITALG |
               bit_AVX512VPOPCNTDQ);
        d &= ~UNNAMED_BITS;
    } else if (leaf == EXTENDED_FEATURES) {
        a = b = c = d = 0; /* all that is there came later, such as VNNI for 256 bits */
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += sizeof cpuid_code;
}

static void on_fault(int number, siginfo_t *fault, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const void *code;
    memcpy(&code, &registers[REG_RIP], sizeof code);
    if (fault->si_code == SI_KERNEL && memcmp(code, cpuid_code, sizeof cpuid_code) == 0)
        answer_cpuid(registers);
    else
        signal(number, SIG_DFL); /* a real fault, which now happens again */
}

__attribute__((constructor)) static void start(void)
{
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) != 0 || !allow_cpuid(false)) {
        perror("cannot make CPUID fault");
        _exit(1);
    }
}

#endif
