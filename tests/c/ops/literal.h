/* literal.h: tests that build constants, and compare what the reference kernels make of them with
 * numbers that are written out. */
#ifndef RN_TESTS_C_OPS_LITERAL_H
#define RN_TESTS_C_OPS_LITERAL_H

#include "expect.h"
#include "graph/builder.h"

/* The two arguments that pass an array: its address and its length. */
#define NUMBERS(...) (const double[]){__VA_ARGS__}, (int64_t)RN_COUNT_OF(((double[]){__VA_ARGS__}))

#define TENSOR(type, shape, ...) literal_tensor(b, type, shape, NUMBERS(__VA_ARGS__))
#define VECTOR(type, ...) literal_vector(b, type, NUMBERS(__VA_ARGS__))

rn_value *literal_vector(rn_builder *b, rn_type type, const double *numbers, int64_t count);
rn_value *literal_tensor(rn_builder *b, rn_type type, rn_shape shape, const double *numbers,
                         int64_t count);

/* NaN equals NaN. The second form allows for float32's rounding. */
#define expect_elements(x, ...) literal_check(b, x, NUMBERS(__VA_ARGS__), 0, __FILE__, __LINE__)
#define expect_about(x, ...) literal_check(b, x, NUMBERS(__VA_ARGS__), 2e-6, __FILE__, __LINE__)

void literal_check(rn_builder *b, rn_value *x, const double *numbers, int64_t count,
                   double tolerance, const char *file, int line);

/* The call raises, with a message that contains `words`. */
#define expect_raise(call, raised, words)         \
    do {                                          \
        jmp_buf trap, *volatile outer = b->trap;  \
        b->trap = &trap;                          \
        b->status = RN_OK;                        \
        if (setjmp(trap) == 0)                    \
            (void)(call);                         \
        b->trap = outer;                          \
        expect_failure(b->status, raised, words); \
    } while (0)

/* Lists `void test(rn_builder *b)`, to be run on a graph of its own. */
#define literal_test(test)                              \
    {                                                   \
#test, literal_run, NULL, NULL, &(literal_case) \
        {                                               \
            test                                        \
        }                                               \
    }

typedef struct {
    void (*body)(rn_builder *b);
} literal_case;

void literal_run(void **state);

#endif
