/* machine.c: what Linux and macOS say about the processor. */
#define _GNU_SOURCE      /* NOLINT(bugprone-reserved-identifier): for sched_getaffinity */
#define _DARWIN_C_SOURCE /* NOLINT(bugprone-reserved-identifier): for sysctlbyname */

#include "base/machine.h"

#include <fenv.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

enum { PATH_BYTES = 1024, LINE_BYTES = 512 };

/* A file's first line, or "". */
static const char *read_line(const char *folder, const char *name, char line[LINE_BYTES])
{
    char path[PATH_BYTES + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return "";
    const char *read = fgets(line, LINE_BYTES, file);
    fclose(file);
    return read ? read : "";
}

/* Reads up to two numbers from the start of a file, and returns how many there were. */
static int read_numbers(const char *folder, const char *name, long long numbers[2])
{
    char line[LINE_BYTES], *end;
    int count = 0;
    for (const char *at = read_line(folder, name, line); count < 2; at = end, count++) {
        numbers[count] = strtoll(at, &end, 10);
        if (end == at)
            break;
    }
    return count;
}

/* The cores that one control group allows, in either version of the interface. */
static int64_t group_quota(const char *folder)
{
    long long limit[2], period[2];
    if (read_numbers(folder, "cpu.max", limit) != 2) {
        if (!read_numbers(folder, "cpu.cfs_quota_us", limit) ||
            !read_numbers(folder, "cpu.cfs_period_us", period))
            return RN_MAX_CORES;
        limit[1] = period[0];
    }
    return limit[0] > 0 && limit[1] > 0 ? rn_ceil_div(limit[0], limit[1]) : RN_MAX_CORES;
}

/* The tightest quota of a group and its ancestors. */
static int64_t inherited_quota(const char *root, const char *group)
{
    char folder[PATH_BYTES];
    snprintf(folder, sizeof folder, "%s%s", root, group);
    int64_t cores = group_quota(folder);
    for (char *slash; (slash = strrchr(folder + strlen(root), '/'));) {
        *slash = '\0';
        cores = rn_min_i64(cores, group_quota(folder));
    }
    return cores;
}

static int64_t container_quota(void)
{
    int64_t cores = RN_MAX_CORES;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return cores;
    for (char line[PATH_BYTES / 2]; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        const char *group = strchr(line, '/');
        if (group && strstr(line, "::/"))
            cores = rn_min_i64(cores, inherited_quota("/sys/fs/cgroup", group));
        else if (group && (strstr(line, ":cpu,") || strstr(line, "cpu:/")))
            cores = rn_min_i64(cores, inherited_quota("/sys/fs/cgroup/cpu", group));
    }
    fclose(groups);
    return cores;
}

#ifdef __APPLE__
static int64_t read_setting(const char *name)
{
    int64_t value = 0; /* a narrower one fills its low bytes */
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}
#endif

int rn_usable_cores(void)
{
    int64_t cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        cores = CPU_COUNT(&allowed);
#elif defined(__APPLE__)
    /* Every loop would wait for its last iterations on an efficiency core. */
    int64_t fast_cores = read_setting("hw.perflevel0.logicalcpu");
    cores = fast_cores ? fast_cores : cores;
#endif
    return (int)rn_clamp_i64(cores, 1, container_quota());
}

#ifdef __APPLE__
static rn_caches ask_for_caches(void)
{
    int64_t sharers = read_setting("hw.perflevel0.cpusperl2");
    if (sharers == 0)
        return (rn_caches){read_setting("hw.l1dcachesize"), read_setting("hw.l2cachesize")};
    return (rn_caches){read_setting("hw.perflevel0.l1dcachesize"),
                       read_setting("hw.perflevel0.l2cachesize") / sharers};
}
#else
static int64_t count_sharers(const char *folder)
{
    char line[LINE_BYTES];
    int64_t count = 0;
    for (const char *digit = read_line(folder, "shared_cpu_map", line); *digit; digit++)
        count += __builtin_popcountl(strtoul((char[]){*digit, '\0'}, NULL, 16));
    return rn_max_i64(count, 1);
}

/* The threads that share a first level are one core. */
static rn_caches ask_for_caches(void)
{
    enum { MAX_CACHES = 4 };
    rn_caches caches = {0};
    for (int64_t index = 0, per_core = 1; index < MAX_CACHES && !caches.second; index++) {
        char folder[PATH_BYTES], line[LINE_BYTES];
        snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu0/cache/index%d", (int)index);
        long long level[2], kibibytes[2];
        if (!read_numbers(folder, "level", level) || !read_numbers(folder, "size", kibibytes) ||
            strcmp(read_line(folder, "type", line), "Instruction\n") == 0)
            continue;
        int64_t bytes = rn_clamp_i64(kibibytes[0], 0, INT32_MAX) << 10;
        if (level[0] == 1)
            caches.first = bytes, per_core = count_sharers(folder);
        else if (level[0] == 2)
            caches.second = bytes * per_core / count_sharers(folder);
    }
    return caches;
}
#endif

rn_caches rn_find_caches(void)
{
    rn_caches told = ask_for_caches();
    return (rn_caches){told.first ? rn_clamp_i64(told.first, 16 << 10, 128 << 10) : 32 << 10,
                       told.second ? rn_clamp_i64(told.second, 128 << 10, 4 << 20) : 512 << 10};
}

void rn_prefer_large_pages(void *memory, size_t bytes)
{
#ifdef MADV_HUGEPAGE
    const size_t page = 2 << 20, lead = -(uintptr_t)memory % page;
    if (bytes >= lead + page)
        madvise((char *)memory + lead, (bytes - lead) / page * page, MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}

#if defined(__x86_64__)
rn_float_mode rn_get_float_mode(void)
{
    const unsigned raised_exceptions = 0x3f;
    return __builtin_ia32_stmxcsr() & ~raised_exceptions;
}

void rn_set_float_mode(rn_float_mode mode)
{
    __builtin_ia32_ldmxcsr((unsigned)mode);
}
#elif defined(__aarch64__)
rn_float_mode rn_get_float_mode(void)
{
    rn_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

void rn_set_float_mode(rn_float_mode mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#elif defined(__arm__) && defined(__ARM_FP)
rn_float_mode rn_get_float_mode(void)
{
    const uint32_t flags_and_raised_exceptions = 0xf800009f;
    uint32_t status;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(status));
    return status & ~flags_and_raised_exceptions;
}

void rn_set_float_mode(rn_float_mode mode)
{
    __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)mode) : "cc");
}
#else
rn_float_mode rn_get_float_mode(void)
{
    return (rn_float_mode)fegetround();
}

void rn_set_float_mode(rn_float_mode mode)
{
    fesetround((int)mode);
}
#endif

rn_float_mode rn_flushing_float_mode(void)
{
#if defined(__x86_64__)
    const unsigned mask_exceptions = 0x1f80, flush_results = 0x8000, flush_operands = 0x40;
    return mask_exceptions | flush_results | flush_operands;
#elif defined(__aarch64__) || (defined(__arm__) && defined(__ARM_FP))
    const unsigned flush_to_zero = 1u << 24;
    return flush_to_zero;
#else
    return FE_TONEAREST;
#endif
}
