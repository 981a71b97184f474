/* products.c: the inner loops of the reference kernels that multiply and add. */
#include "ops/products.h"

#include <inttypes.h>
#include <string.h>

#include "ops/rules.h"

#define CHUNK 256

enum { LEFT, RIGHT, BIAS };

rn_type rn_product_type(rn_builder *b, const rn_node *node, bool has_zero_points, rn_type sum_type)
{
    rn_expect_inputs(b, node, 2, 3);
    const rn_value *left = node->in[LEFT], *right = node->in[RIGHT];
    rn_expect_number(b, "a factor", left);
    bool integers = rn_type_is_integer(left->type);
    rn_require(b,
               integers ? rn_type_is_integer(right->type) : rn_types_mix(left->type, right->type),
               "%s cannot multiply %s by %s", node->op->name, rn_type_name(left->type),
               rn_type_name(right->type));
    rn_require(b, integers || !has_zero_points, "a float %s has no zero points", node->op->name);

    rn_type type = left->type;
    if (integers) {
        type = sum_type == RN_TYPE_UNKNOWN ? RN_I32 : sum_type;
        rn_require(b, rn_type_is_integer(type), "cannot sum integers in %s", rn_type_name(type));
    }
    if (node->in[BIAS])
        rn_expect_type(b, "the bias", node->in[BIAS], type);
    return type;
}

void rn_product_describe(const rn_node *node, int32_t left_zero, int32_t right_zero,
                         rn_type sum_type, rn_text *text)
{
    if (rn_type_is_integer(node->in[LEFT]->type))
        rn_text_printf(text, " zeros=[%" PRId32 ",%" PRId32 "] sum=%s", left_zero, right_zero,
                       rn_type_name(sum_type == RN_TYPE_UNKNOWN ? RN_I32 : sum_type));
}

static int64_t multiply_add(int64_t sum, int64_t x, int64_t y)
{
    return (int64_t)((uint64_t)sum + (uint64_t)x * (uint64_t)y);
}

void rn_factor_read(const rn_factor *factor, int64_t first, int64_t count, rn_wide *to)
{
    if (count == 0)
        return;
    rn_convert(rn_sum_type(factor), to, factor->type, rn_element(factor->type, factor->data, first),
               count);
    for (int64_t i = 0; factor->zero != 0 && i < count; i++)
        to[i].integer = multiply_add(to[i].integer, factor->zero, -1);
}

/* Four partial sums keep the adder busy. */
static double dot_float32(const rn_wide *x, const float *y, int64_t count)
{
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += x[i + lane].real * y[i + lane];
    for (; i < count; i++)
        sums[0] += x[i].real * y[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

void rn_add_dot(rn_wide *sum, const rn_wide *x, const rn_factor *factor, int64_t first,
                int64_t count)
{
    if (factor->type == RN_F32 && count > 0) {
        sum->real += dot_float32(x, (const float *)factor->data + first, count);
        return;
    }
    rn_wide y[CHUNK], total = *sum;
    for (int64_t done = 0; done < count; done += CHUNK) {
        int64_t length = rn_min_i64(CHUNK, count - done);
        rn_factor_read(factor, first + done, length, y);
        if (rn_sum_type(factor) == RN_F64)
            for (int64_t i = 0; i < length; i++)
                total.real += x[done + i].real * y[i].real;
        else
            for (int64_t i = 0; i < length; i++)
                total.integer = multiply_add(total.integer, x[done + i].integer, y[i].integer);
    }
    *sum = total;
}

void rn_add_scaled(rn_wide *sums, rn_wide x, const rn_factor *factor, int64_t first, int64_t count)
{
    rn_wide y[CHUNK];
    for (int64_t done = 0; done < count; done += CHUNK) {
        rn_wide *part = sums + done;
        int64_t length = rn_min_i64(CHUNK, count - done);
        rn_factor_read(factor, first + done, length, y);
        if (rn_sum_type(factor) == RN_F64)
            for (int64_t i = 0; i < length; i++)
                part[i].real += x.real * y[i].real;
        else
            for (int64_t i = 0; i < length; i++)
                part[i].integer = multiply_add(part[i].integer, x.integer, y[i].integer);
    }
}

void rn_start_sums(const rn_node *node, const rn_call *call, rn_wide *sums, int64_t count)
{
    if (node->in[BIAS])
        rn_factor_read(&(rn_factor){node->in[BIAS]->type, call->in[BIAS]}, 0, count, sums);
    else
        memset(sums, 0, (size_t)count * sizeof *sums);
}
