/* test_element_kernels.c: the kernels that move elements, and those of expressions. */
#include <float.h>
#include <math.h>

#include "cpu/harness.h"
#include "ops/evaluate.h"

static rn_move_job random_move(size_t rows, size_t columns, size_t from_size)
{
    rn_move_job job = {.rows = rows, .columns = columns, .from_pitch = columns + random_size(0, 2)};
    job.from = guarded_bytes(span_of(rows, columns, job.from_pitch), from_size);
    return job;
}

static void check_conversion(rn_mover *convert, rn_type from, rn_type to, size_t columns)
{
    rn_move_job job = random_move(random_size(1, 3), columns, rn_type_size(from));
    job.to_pitch = columns + random_size(0, 2);
    job.to = blank(span_of(job.rows, columns, job.to_pitch), rn_type_size(to));
    job.zero = rn_type_size(from) == 1 ? (int32_t)random_size(0, 383) - 128 : 0;
    convert(&job);
    for (size_t i = 0; i < job.rows * columns; i++) {
        size_t at = i / columns * job.to_pitch + i % columns;
        double x =
            rn_load_float(from, job.from, i / columns * job.from_pitch + i % columns) - job.zero;
        int64_t want;
        if (rn_type_is_float(to))
            rn_store_float(to, &want, 0, x);
        else
            rn_store_int(to, &want, 0, (int64_t)x);
        expect_close((float)rn_load_float(to, job.to, at), rn_load_float(to, &want, 0), 0, at);
    }
    expect_blank_gaps(job.to, job.rows, columns, job.to_pitch, rn_type_size(to));
}

KERNEL_TEST(convert, 35)
{
    for (rn_type from = RN_F32; from < RN_MOVER_TYPES; from++)
        for (rn_type to = RN_F32; to < RN_MOVER_TYPES; to++)
            if (kernels->convert[from][to])
                check_conversion(kernels->convert[from][to], from, to, 1 + round);
}

KERNEL_TEST(transpose, 43 * 19)
{
    rn_move_job job = random_move(1 + round % 43, 1 + round / 43, RN_WORD);
    job.to_pitch = job.rows + random_size(0, 2);
    job.to = blank(span_of(job.columns, job.rows, job.to_pitch), RN_WORD);
    kernels->transpose(&job);
    for (size_t row = 0; row < job.rows; row++)
        for (size_t column = 0; column < job.columns; column++)
            expect_word(((int32_t *)job.to)[column * job.to_pitch + row],
                        ((const int32_t *)job.from)[row * job.from_pitch + column], row);
    expect_blank_gaps(job.to, job.columns, job.rows, job.to_pitch, RN_WORD);
}

typedef union {
    float real;
    int32_t integer;
} word;

/* A mix of edge cases, everyday numbers and any bits at all. */
static word random_word(bool integer)
{
    static const float reals[] = {0,         -0.0f,  1,       -1,       0.5f,    -2.5f,  INFINITY,
                                  -INFINITY, NAN,    FLT_MAX, -FLT_MAX, FLT_MIN, 1e-42f, 0x1p31f,
                                  -0x1p31f,  88.72f, 88.73f,  -87.4f,   -104,    65520};
    static const int32_t integers[] = {0, 1, -1, 31, 32, -31, 30, 1 << 30, INT32_MAX, INT32_MIN};
    switch (random_size(0, 3)) {
    case 0:
        return integer ? (word){.integer = integers[random_bits() % RN_COUNT_OF(integers)]}
                       : (word){reals[random_bits() % RN_COUNT_OF(reals)]};
    case 1:
        return (word){.integer = (int32_t)random_bits()};
    default:
        return integer ? (word){.integer = (int32_t)random_size(0, 80) - 40}
                       : (word){ldexpf((float)(int32_t)random_bits(), -(int)random_size(24, 33))};
    }
}

static word evaluate(rn_expr_op op, rn_type type, word a, word b, word c)
{
    word result = {0};
    rn_term term = {op, rn_expr_is_comparison(op) ? RN_BOOL : type};
    rn_evaluate_term(&term, type, &result, (const void *[]){&a, &b, &c}, 1);
    return result;
}

static word cast(word x, rn_type from, rn_type to)
{
    word result = {0};
    rn_term term = {RN_EXPR_CAST, rn_compute_type(to), .cast_to = to};
    rn_evaluate_term(&term, from, &result, (const void *[]){&x, NULL, NULL}, 1);
    return result;
}

static word expected(int op, rn_type type, word a, word b, word c)
{
    switch (op) {
    case RN_EXPR_SELECT:
        return a.integer ? b : c;
    case RN_LANE_CLAMP:
        return evaluate(RN_EXPR_MIN, type, evaluate(RN_EXPR_MAX, type, a, b, b), c, c);
    case RN_LANE_MUL_ADD:
        return evaluate(RN_EXPR_ADD, type, evaluate(RN_EXPR_MUL, type, a, b, b), c, c);
    case RN_LANE_GATE:
        return evaluate(RN_EXPR_MUL, type, a, evaluate(RN_EXPR_SIGMOID, type, b, b, b), c);
    case RN_LANE_QUANTIZE:
        a = evaluate(RN_EXPR_ROUND, type, evaluate(RN_EXPR_DIV, type, a, b, b), b, b);
        return cast(evaluate(RN_EXPR_ADD, type, a, c, c), type, RN_I32);
    case RN_LANE_CONVERT:
        return cast(a, type, type == RN_F32 ? RN_I32 : RN_F32);
    case RN_LANE_NARROW:
        if (type == RN_F32)
            return cast(a, type, RN_F16);
        return (word){.integer = (int32_t)((uint32_t)a.integer << b.integer) >> b.integer};
    default:
        return evaluate((rn_expr_op)op, type, a, b, c);
    }
}

static word random_argument(int op, bool integer, int position)
{
    word x = random_word(integer);
    if (op == RN_EXPR_SELECT && position == 0)
        return (word){.integer = (int32_t)random_size(0, 1)};
    if (op == RN_LANE_GATE && position == 0) /* a large one would magnify the sigmoid's underflow */
        return (word){(float)random_size(0, 2000) / 500 - 2};
    if (op == RN_LANE_NARROW && position == 1)
        return (word){.integer = 8 * (int32_t)random_size(2, 3)};
    return op == RN_LANE_CLAMP && position > 0 && !integer && isnan(x.real) ? (word){0} : x;
}

/* The bounds are those that kernels/math.h states. All other operations are exact. */
static void check_lanewise(rn_lanewise *kernel, int op, bool integer, size_t count)
{
    rn_lanes args[3];
    for (int k = 0; k < 3; k++) {
        size_t step = count == RN_GROUP || random_size(0, 2) ? RN_GROUP * RN_WORD : 0;
        word *words = blank(step ? count : RN_GROUP, RN_WORD);
        for (size_t i = 0; i < (step ? count : RN_GROUP); i++)
            words[i] = random_argument(op, integer, k);
        args[k] = (rn_lanes){words, step};
    }
    word *out = blank(count, RN_WORD);
    kernel(out, args, count - random_size(0, RN_GROUP - 1));

    bool approximate = (op >= RN_EXPR_EXP && op <= RN_EXPR_SIGMOID) || op == RN_LANE_GATE;
    bool gives_integer = op == RN_LANE_QUANTIZE || rn_expr_is_comparison((rn_expr_op)op) ||
                         integer != (op == RN_LANE_CONVERT);
    for (size_t i = 0; i < count; i++) {
        word x[3];
        for (int k = 0; k < 3; k++)
            x[k] = ((const word *)args[k].data)[args[k].step ? i : i % RN_GROUP];
        word want = expected(op, integer ? RN_I32 : RN_F32, x[0], x[1], x[2]);
        if (gives_integer)
            expect_word(out[i].integer, want.integer, i);
        else
            expect_close(out[i].real, want.real,
                         approximate ? fmax(4 * FLT_EPSILON * fabsf(want.real), 1e-37) : 0, i);
    }
}

/* The round's number says which operation failed. */
KERNEL_TEST(lanewise, 2 * RN_LANE_OP_COUNT)
{
    int op = (int)round / 2;
    bool integer = round % 2;
    static const size_t groups[] = {1, 2, 3, 200, 200};
    for (size_t i = 0; i < RN_COUNT_OF(groups) && kernels->lanewise[integer][op]; i++)
        check_lanewise(kernels->lanewise[integer][op], op, integer, groups[i] * RN_GROUP);
}

/* One factor for all has a way of its own. A round multiplier gives ties of both roundings. */
KERNEL_TEST(rescale_by_one_factor, 2 * 33)
{
    enum { COUNT = 20 * RN_GROUP };
    int32_t *x = guarded_bytes(COUNT, RN_WORD), *out = blank(COUNT, RN_WORD);
    int32_t multipliers[RN_GROUP], shifts[RN_GROUP];
    const int32_t multiplier = 1 << 30 | (round % 2 ? (int32_t)(random_bits() >> 1) : 0);
    for (size_t i = 0; i < RN_GROUP; i++)
        multipliers[i] = multiplier, shifts[i] = 1 - (int32_t)round / 2;
    for (size_t i = 0; i < COUNT; i++)
        x[i] >>= random_size(0, 31);
    const rn_lanes args[] = {{x, RN_GROUP * RN_WORD}, {multipliers}, {shifts}};
    kernels->lanewise[true][RN_EXPR_RESCALE](out, args, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        expect_word(out[i], rn_rescale_int(x[i], multiplier, shifts[0]), i);
}

KERNEL_TEST(look_up, 200)
{
    size_t count = 1 + round;
    const uint8_t *in = guarded_bytes(count, 1), *table = guarded_bytes(256, 1);
    uint8_t *out = blank(count, 1);
    kernels->look_up(out, in, count, table);
    for (size_t i = 0; i < count; i++)
        expect_word(out[i], table[in[i]], i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convert), cmocka_unit_test(transpose), cmocka_unit_test(lanewise),
        cmocka_unit_test(rescale_by_one_factor), cmocka_unit_test(look_up)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
