/* harness.c: guarded buffers, seeded numbers and comparisons for the kernel tests. */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): for MAP_ANONYMOUS */

#include "cpu/harness.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_BUFFERS = 128, BLANK = 0xff };

static struct {
    const rn_cpu_kernels *kernels;
    size_t round;
    uint64_t seed;
    struct {
        void *start;
        size_t bytes;
    } mappings[MAX_BUFFERS];
    size_t mapping_count;
} current;

static void release_buffers(void)
{
    for (size_t i = 0; i < current.mapping_count; i++)
        munmap(current.mappings[i].start, current.mappings[i].bytes);
    current.mapping_count = 0;
}

void run_rounds(kernel_check *check, size_t rounds)
{
    for (int level = 0; (current.kernels = rn_cpu_kernels_at(level)); level++) {
        for (current.round = 0; current.round < 2 * rounds; current.round++) {
            current.seed = current.round;
            check(current.kernels, current.round / 2);
            release_buffers();
        }
    }
}

uint32_t random_bits(void)
{
    current.seed = current.seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((current.seed ^ current.seed >> 29) * 0xbf58476d1ce4e5b9u >> 32);
}

size_t random_size(size_t least, size_t most)
{
    return least + random_bits() % (most - least + 1);
}

void *blank(size_t count, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = count * size;
    size_t usable = (bytes / page + 1) * page;
    assert_true(current.mapping_count < MAX_BUFFERS);
    char *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(start != MAP_FAILED);
    current.mappings[current.mapping_count].start = start;
    current.mappings[current.mapping_count++].bytes = usable + 2 * page;
    assert_int_equal(mprotect(start + page, usable, PROT_READ | PROT_WRITE), 0);
    return memset(start + page + (current.round % 2 ? 0 : usable - bytes), BLANK, bytes);
}

void *guarded_bytes(size_t count, size_t size)
{
    uint8_t *bytes = blank(count, size);
    for (size_t i = 0; i < count * size; i++)
        bytes[i] = (uint8_t)random_bits();
    return bytes;
}

float *guarded_floats(size_t count, float low, float high)
{
    float *numbers = blank(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = (float)(low + (high - low) * ldexp(random_bits(), -32));
    return numbers;
}

size_t span_of(size_t rows, size_t columns, size_t pitch)
{
    return (rows - 1) * pitch + columns;
}

void expect_close(float got, double want, double tolerance, size_t index)
{
    bool close = isnan(want)          ? isnan(got)
                 : isinf((float)want) ? got == (float)want
                                      : fabs(got - want) <= tolerance;
    if (!close)
        fail_msg("%s, round %zu: element %zu is %.9g, not %.9g", current.kernels->name,
                 current.round / 2, index, got, want);
}

void expect_word(int64_t got, int64_t want, size_t index)
{
    if (got != want)
        fail_msg("%s, round %zu: element %zu is %lld, not %lld", current.kernels->name,
                 current.round / 2, index, (long long)got, (long long)want);
}

void expect_blank_gaps(const void *matrix, size_t rows, size_t columns, size_t pitch, size_t size)
{
    for (size_t i = 0; i < span_of(rows, columns, pitch) * size; i++)
        if (i / size % pitch >= columns)
            expect_word(((const uint8_t *)matrix)[i], BLANK, i / size);
}
