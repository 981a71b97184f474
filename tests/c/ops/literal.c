/* literal.c: see literal.h. */
#include "ops/literal.h"

#include <math.h>

rn_value *literal_tensor(rn_builder *b, rn_type type, rn_shape shape, const double *numbers,
                         int64_t count)
{
    assert_int_equal(rn_shape_count(&shape), count);
    void *data = rn_new(b, count, rn_type_size(type));
    rn_convert(type, data, RN_F64, numbers, count);
    return rn_constant(b, type, shape, data);
}

rn_value *literal_vector(rn_builder *b, rn_type type, const double *numbers, int64_t count)
{
    return literal_tensor(b, type, RN_SHAPE(count), numbers, count);
}

void literal_check(rn_builder *b, rn_value *x, const double *numbers, int64_t count,
                   double tolerance, const char *file, int line)
{
    _assert_int_equal(rn_count(x), count, file, line);
    const double *got = rn_read_floats(b, x);
    for (int64_t i = 0; i < count; i++) {
        if (got[i] == numbers[i] || (isnan(got[i]) && isnan(numbers[i])) ||
            fabs(got[i] - numbers[i]) < tolerance * (1 + fabs(numbers[i])))
            continue;
        print_error("element %d is %.17g, not %.17g\n", (int)i, got[i], numbers[i]);
        _fail(file, line);
    }
}

static void run_body(rn_builder *b, void *context)
{
    const literal_case *test = context;
    test->body(b);
}

void literal_run(void **state)
{
    rn_graph graph = {0};
    rn_status status = rn_build(&(rn_builder){.graph = &graph, .name = "test"}, run_body, *state);
    rn_graph_free(&graph);
    expect_ok(status);
}
