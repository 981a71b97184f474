/* test_elementwise.c: conversions and elementwise operations at the edges of their definitions. */
#include <math.h>

#include "base/half.h"
#include "ops/formulas.h"
#include "ops/literal.h"
#include "ops/quantize.h"

#define INF INFINITY
#define CAST(from, to, ...) rn_cast(b, VECTOR(from, __VA_ARGS__), to)

static uint8_t code_of(rn_type type, double value)
{
    uint8_t code;
    rn_store_float(type, &code, 0, value);
    return code;
}

/* Between any two neighbours, the midpoint goes to the even one and all else to the nearer. */
static void check_rounding(float (*widen)(uint16_t), uint16_t (*narrow)(float), unsigned infinity)
{
    for (uint16_t bits = 0; bits + 1u < infinity; bits++) {
        float low = widen(bits), high = widen(bits + 1), middle = low + (high - low) / 2;
        assert_true(low < high);
        assert_int_equal(narrow(low), bits);
        assert_int_equal(narrow(-low), bits | 0x8000);
        assert_int_equal(narrow(middle), bits + bits % 2);
        assert_int_equal(narrow(nextafterf(middle, 0)), bits);
        assert_int_equal(narrow(nextafterf(middle, INF)), bits + 1);
    }
    assert_int_equal(narrow(INF), infinity);
    assert_true(widen(infinity) == INF && isnan(widen(infinity + 1)) && isnan(widen(narrow(NAN))));
}

static void halves_round_to_nearest_even(void **state)
{
    (void)state;
    check_rounding(rn_f16_to_float, rn_f16_from_float, 0x7c00);
    check_rounding(rn_bf16_to_float, rn_bf16_from_float, 0x7f80);
    assert_true(rn_f16_to_float(0x3c00) == 1 && rn_f16_to_float(0x8001) == -0x1p-24f);
    assert_true(rn_bf16_to_float(0xc049) == -3.140625f);
}

static void small_floats_have_their_codes(void **state)
{
    (void)state;
    assert_int_equal(code_of(RN_F8_E4M3FN, 1), 0x38);
    assert_int_equal(code_of(RN_F8_E4M3FN, -0.0), 0x80);
    assert_int_equal(code_of(RN_F8_E4M3FNUZ, 1), 0x40);
    assert_int_equal(code_of(RN_F8_E4M3FNUZ, -1e-9), 0x00);
    assert_int_equal(code_of(RN_F8_E5M2, -INF), 0xfc);
    assert_int_equal(code_of(RN_F8_E5M2FNUZ, NAN), 0x80);
    assert_int_equal(code_of(RN_F8_E8M0, 1), 127);
    assert_int_equal(code_of(RN_F4_E2M1, -1.5), 0x0b);
    for (rn_type type = RN_F8_E4M3FN; type <= RN_F4_E2M1; type++) {
        double largest = 0;
        for (unsigned code = 0; code < 1u << rn_type_bits(type); code++) {
            double value = rn_load_float(type, &(uint8_t){(uint8_t)code}, 0);
            assert_true(isnan(value) || code_of(type, value) == code);
            largest = isfinite(value) ? fmax(largest, value) : largest;
        }
        assert_true(largest == rn_type_largest(type));
    }
}

static void floats_overflow_by_what_the_type_has(rn_builder *b)
{
    expect_elements(CAST(RN_F32, RN_F16, 65519, 65520, -1e9, 0x1p-25), 65504, INF, -INF, 0);
    expect_elements(CAST(RN_F32, RN_F8_E5M2, 61439, 61440, 0x1.8p-16), 57344, INF, 0x1p-15);
    expect_elements(CAST(RN_F32, RN_F8_E4M3FN, 464, 465, INF, 17, 19), 448, NAN, NAN, 16, 20);
    expect_elements(CAST(RN_F32, RN_F8_E4M3FNUZ, 247, 248, -0x1p-10), 240, NAN, -0x1p-10);
    expect_elements(CAST(RN_F32, RN_F4_E2M1, 0.25, 0.75, 5, 100, -INF), 0, 1, 4, 6, -6);
    expect_elements(CAST(RN_F32, RN_F8_E8M0, 2.9, 3, 0x1.8p127), 2, 4, NAN);
}

static void casts_round_once(rn_builder *b)
{
    expect_elements(CAST(RN_F64, RN_F16, 1 + 0x1p-11 + 0x1p-40, 1e300), 1 + 0x1p-10, INF);
    expect_elements(CAST(RN_F64, RN_BF16, 1 + 0x1p-8 + 0x1p-40), 1 + 0x1p-7);
    int64_t past_tie = ((int64_t)1 << 60) + ((int64_t)1 << 36) + 1;
    expect_elements(rn_cast(b, rn_scalar_int(b, RN_I64, past_tie), RN_F32), 0x1p60 + 0x1p37);
}

static void casts_to_integers(rn_builder *b)
{
    expect_elements(CAST(RN_F32, RN_I8, -1.9, 1.9, 300, -INF, NAN), -1, 1, 127, -128, 0);
    expect_elements(CAST(RN_F32, RN_I32, 0x1p31, -1e20), INT32_MAX, INT32_MIN);
    expect_elements(CAST(RN_F32, RN_U64, -3, 0x1p63, 1e30), 0, 0x1p63, 0x1p64);
    expect_elements(CAST(RN_F32, RN_I4, -9, 7.5, 100), -8, 7, 7);
    expect_elements(CAST(RN_I32, RN_I4, 8, -9, 23), -8, 7, 7);
    expect_elements(CAST(RN_I32, RN_U2, -1, 6), 3, 2);
    expect_elements(CAST(RN_I8, RN_U16, -1), 65535);
    expect_elements(CAST(RN_I32, RN_BOOL, 256, 0), 1, 0);
    expect_elements(CAST(RN_F32, RN_BOOL, 0.1, -0.0, NAN), 1, 0, 1);
}

static void integers_never_trap(rn_builder *b)
{
    rn_value *x = VECTOR(RN_I64, -7, 7, 7, -0x1p63), *y = VECTOR(RN_I64, 2, -2, 0, -1);
    expect_elements(rn_div(b, x, y), -3, -3, 0, -0x1p63);
    expect_elements(rn_binary(b, RN_EXPR_REM, x, y), -1, 1, 0, 0);
    expect_elements(rn_floor_div(b, x, y), -4, -4, 0, -0x1p63);
    expect_elements(rn_floor_mod(b, x, y), 1, -1, 0, 0);
    expect_elements(rn_unary(b, RN_EXPR_ABS, VECTOR(RN_I8, -128, -5)), -128, 5);
    expect_elements(rn_with_scalar(b, RN_EXPR_MUL, VECTOR(RN_U16, 65535), 65535), 1);
    expect_elements(rn_binary(b, RN_EXPR_POW, VECTOR(RN_I32, 3, 2, -1, -1, 1, 0, 2),
                              VECTOR(RN_I32, 19, -1, -3, -4, -9, 0, 32)),
                    1162261467, 0, -1, 1, 1, 1, 0);
}

static void shifts_and_unsigned_order(rn_builder *b)
{
    rn_value *distances = VECTOR(RN_I8, 1, 7, 8, -1);
    expect_elements(rn_binary(b, RN_EXPR_SHL, VECTOR(RN_I8, 3), distances), 6, -128, 0, 0);
    expect_elements(rn_binary(b, RN_EXPR_SHR, VECTOR(RN_I8, -5), distances), -3, -1, -1, -1);
    rn_value *huge = VECTOR(RN_U64, 0x1p63);
    expect_elements(rn_with_scalar(b, RN_EXPR_SHR, huge, 62), 2);
    expect_elements(rn_with_scalar(b, RN_EXPR_LT, huge, 1), 0);
    expect_elements(rn_with_scalar(b, RN_EXPR_DIV, huge, 2), 0x1p62);
    expect_elements(rn_unary(b, RN_EXPR_NOT, VECTOR(RN_BOOL, 0, 1)), 1, 0);
    expect_elements(rn_unary(b, RN_EXPR_NOT, VECTOR(RN_U8, 1)), 254);
}

static void rescale_rounds_twice(rn_builder *b)
{
    rn_value *half = VECTOR(RN_I32, 0x1p30), *x = VECTOR(RN_I32, 1, -1, 5, -5, -6, 6);
    expect_elements(rn_rescale(b, x, half, VECTOR(RN_I32, 0)), 1, 0, 3, -2, -3, 3);
    expect_elements(rn_rescale(b, x, half, VECTOR(RN_I32, -1)), 1, 0, 2, -1, -2, 2);
    expect_elements(rn_rescale(b, x, half, VECTOR(RN_I32, 2)), 2, -2, 10, -10, -12, 12);
    rn_value *lowest = VECTOR(RN_I32, INT32_MIN);
    expect_elements(rn_rescale(b, lowest, lowest, VECTOR(RN_I32, 0, 1, -31, -99)), INT32_MAX, 0, 1,
                    1);
}

static void floats_at_their_edges(rn_builder *b)
{
    rn_value *x = VECTOR(RN_F32, NAN, 1, -2), *y = VECTOR(RN_F32, 1, NAN, 3);
    expect_elements(rn_min(b, x, y), NAN, NAN, -2);
    expect_elements(rn_max(b, x, y), NAN, NAN, 3);
    expect_elements(rn_unary(b, RN_EXPR_SIGN, x), NAN, 1, -1);
    rn_value *ties = VECTOR(RN_F32, 0.5, 1.5, -2.5, 0x1.fffffep-2, INF);
    expect_elements(rn_unary(b, RN_EXPR_ROUND, ties), 0, 2, -2, 0, INF);
    expect_elements(rn_round_away(b, ties), 1, 2, -3, 0, INF);
    const float near_ties[] = {-0x1.fffffep-2f, 0x1.7ffffep0f, 0x1.fffffep22f, 0x1.000002p23f};
    expect_elements(rn_round_away(b, rn_constant(b, RN_F32, RN_SHAPE(4), near_ties)), 0, 1, 0x1p23,
                    0x1p23 + 1);
    rn_value *far = VECTOR(RN_F32, -1000, 1, 1000);
    expect_about(rn_softplus(b, far), 0, 1.3132617, 1000);
    expect_about(rn_gelu(b, far, false), 0, 0.8413447, 1000);
    expect_about(rn_gelu(b, far, true), 0, 0.8411920, 1000);
}

static void coefficients_do_not_decide_the_type(rn_builder *b)
{
    rn_value *x = VECTOR(RN_F16, 0.5), *product = rn_mul(b, rn_scalar_like(b, x, 1e5), x);
    assert_int_equal(product->type, RN_F16);
    expect_elements(product, 49984);
    assert_int_equal(rn_map_operation(product->producer), RN_EXPR_MUL);
    expect_raise(rn_add(b, x, VECTOR(RN_I32, 1)), RN_ERR_MODEL,
                 "add does not take float16 and int32");
    expect_raise(rn_unary(b, RN_EXPR_EXP, VECTOR(RN_I32, 1)), RN_ERR_MODEL, "exp");
    expect_raise(rn_add(b, VECTOR(RN_F32, 1, 2), VECTOR(RN_F32, 1, 2, 3)), RN_ERR_MODEL,
                 "[2] and [3]");
}

static void quantisation_and_its_expansion_agree(rn_builder *b)
{
    rn_value *scale = VECTOR(RN_F32, 2), *zero = VECTOR(RN_U8, 1);
    rn_value *stored = rn_quantize(b, VECTOR(RN_F32, 1, 3, 5, -9, 999), scale, zero);
    expect_elements(stored, 1, 3, 3, 0, 255);
    expect_elements(rn_expand_quantization(b, stored->producer), 1, 3, 3, 0, 255);
    rn_value *real = rn_dequantize(b, stored, scale, zero);
    expect_elements(real, 0, 4, 4, -2, 508);
    expect_elements(rn_expand_quantization(b, real->producer), 0, 4, 4, -2, 508);
    expect_elements(rn_quantize(b, VECTOR(RN_F32, 99, -99), scale, VECTOR(RN_I4, 0)), 7, -8);
    expect_elements(rn_dequantize(b, VECTOR(RN_I32, 0x1p30 + 1), scale, VECTOR(RN_I32, 0x1p30)), 2);
    expect_raise(rn_quantize(b, real, VECTOR(RN_F32, 1, 2), zero), RN_ERR_MODEL, "does not fit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        literal_test(floats_overflow_by_what_the_type_has),
        literal_test(casts_round_once),
        literal_test(casts_to_integers),
        literal_test(integers_never_trap),
        literal_test(shifts_and_unsigned_order),
        literal_test(rescale_rounds_twice),
        literal_test(floats_at_their_edges),
        literal_test(coefficients_do_not_decide_the_type),
        literal_test(quantisation_and_its_expansion_agree),
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(small_floats_have_their_codes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
