/* cmocka.h: what the kernel harness uses of cmocka, for cross-compilers that lack the library. The
 * first failure ends the program. */
#ifndef RN_TESTS_CROSS_CMOCKA_H
#define RN_TESTS_CROSS_CMOCKA_H

#include <stdio.h>
#include <stdlib.h>

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
};

#define fail_msg(...) (fprintf(stderr, __VA_ARGS__), exit(1))
#define assert_true(x) ((x) ? (void)0 : fail_msg("%s:%d: %s", __FILE__, __LINE__, #x))
#define assert_int_equal(a, b) assert_true((a) == (b))

#define cmocka_unit_test(test) ((struct CMUnitTest){#test, test})
#define cmocka_run_group_tests(tests, setup, teardown) \
    run_tests(tests, sizeof(tests) / sizeof((tests)[0]))

static inline int run_tests(const struct CMUnitTest *tests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        puts(tests[i].name);
        tests[i].run(NULL);
    }
    return 0;
}

#endif
