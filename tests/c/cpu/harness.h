/* harness.h: checks the kernels of every instruction set present against plain loops.
 *
 * Each buffer lies against a page that faults: after its last byte in one round, and before its
 * first in the next. Outputs start as NaN. A failure names the table, the round and the element. */
#ifndef RN_TESTS_C_CPU_HARNESS_H
#define RN_TESTS_C_CPU_HARNESS_H

#include "cpu/kernels.h"
#include "expect.h"

/* Rounds count from 0, so that a check can derive every tail length from the number. */
typedef void kernel_check(const rn_cpu_kernels *kernels, size_t round);

void run_rounds(kernel_check *check, size_t rounds);

/* Defines the cmocka test `name`, whose body follows, with `kernels` and `round` in scope. */
#define KERNEL_TEST(name, rounds)        \
    static kernel_check name##_once;     \
    static void name(void **state)       \
    {                                    \
        (void)state;                     \
        run_rounds(name##_once, rounds); \
    }                                    \
    static void name##_once(const rn_cpu_kernels *kernels, size_t round)

/* Numbers that depend only on the round. */
uint32_t random_bits(void);
size_t random_size(size_t least, size_t most);

/* Buffers last until the end of the round. Every byte of a blank one is 0xff; others are random. */
void *blank(size_t count, size_t size);
void *guarded_bytes(size_t count, size_t size);
float *guarded_floats(size_t count, float low, float high);

/* The elements that a matrix with this pitch spans. */
size_t span_of(size_t rows, size_t columns, size_t pitch);

/* NaN matches NaN, and an infinity only itself. */
void expect_close(float got, double want, double tolerance, size_t index);
void expect_word(int64_t got, int64_t want, size_t index);

/* The gaps between the rows of a matrix are still blank. */
void expect_blank_gaps(const void *matrix, size_t rows, size_t columns, size_t pitch, size_t size);

#endif
