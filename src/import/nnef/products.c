/* products.c: matrix products, and tract's einsum. */
#include "import/nnef/operators.h"

#include <stdio.h>
#include <string.h>

#include "import/einsum.h"
#include "import/nnef/images.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/reshape.h"

static rn_value *swap_last_axes(rn_builder *b, rn_value *x)
{
    return rn_move_axis(b, x, x->shape.rank - 1, x->shape.rank - 2);
}

static bool is_one_matrix(const rn_value *x)
{
    return rn_shape_product(&x->shape, 0, x->shape.rank - 2) == 1;
}

/* NNEF pads weights to the other factor's rank. Without those axes they are plain weights. */
static rn_value *as_matrix(rn_builder *b, rn_value *x)
{
    return rn_reshape(b, x, RN_SHAPE(rn_dim(x, -2), rn_dim(x, -1)));
}

static rn_value *multiply(rn_builder *b, rn_value *left, rn_value *right, rn_value *bias,
                          rn_matmul_attrs attrs)
{
    if (!rn_types_mix(left->type, right->type))
        right = rn_cast(b, right, left->type);
    if (rn_type_is_integer(left->type) && rn_type_bits(left->type) >= 32)
        attrs.sum_type = left->type;
    if (right->constant && right->shape.rank <= left->shape.rank && is_one_matrix(right))
        right = as_matrix(b, right);
    return rn_matmul(b, left, right, bias, &attrs);
}

/* weights [M, C] times x [..., C, pixels] as a conv, if x is a flattened image. Otherwise NULL. */
static rn_value *as_pointwise_conv(rn_builder *b, rn_value *weights, rn_value *x)
{
    int channel_axis;
    rn_value *image = rn_nnef_image_behind(x, &channel_axis);
    if (!image || channel_axis != x->shape.rank - 2 || image->shape.rank > 2 + RN_MAX_SPATIAL ||
        weights->shape.rank > x->shape.rank || !is_one_matrix(weights) ||
        !rn_type_is_float(x->type) || !rn_types_mix(x->type, weights->type))
        return NULL;
    int last = image->shape.rank - 1;
    rn_conv_attrs attrs = {{last - 1}, .groups = 1};
    for (int i = 0; i < attrs.window.rank; i++)
        attrs.window.axes[i] = (rn_window_axis){1, 1, 1};
    weights = rn_unsqueeze(b, as_matrix(b, weights), rn_axes_range(1, last));
    rn_value *y = rn_conv(b, rn_move_axis(b, image, 1, last), weights, NULL, &attrs);
    rn_shape shape = x->shape;
    shape.dims[channel_axis] = rn_dim(y, last);
    return rn_reshape(b, rn_move_axis(b, y, last, 1), shape);
}

static rn_value *lower_matmul(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *left = rn_nnef_operand(c), *right = rn_nnef_tensor(c, "B");
    rn_nnef_check_rank(b, left, "A", 2, RN_MAX_RANK);
    rn_nnef_check_rank(b, right, "B", 2, RN_MAX_RANK);
    bool transpose_a = rn_nnef_int(c, "transposeA"), transpose_b = rn_nnef_int(c, "transposeB");
    if (!left->constant || right->constant) {
        rn_value *conv =
            transpose_a && right->constant
                ? as_pointwise_conv(b, transpose_b ? right : swap_last_axes(b, right), left)
                : NULL;
        return conv ? swap_last_axes(b, conv)
                    : multiply(b, left, right, NULL, (rn_matmul_attrs){transpose_a, transpose_b});
    }
    rn_value *conv =
        transpose_b ? NULL
                    : as_pointwise_conv(b, transpose_a ? swap_last_axes(b, left) : left, right);
    if (conv)
        return conv;

    /* W x = (x^T W^T)^T. This way round the weights are packed, and the transposes cancel those of
     * any convs next to it. */
    rn_value *rows = transpose_b ? right : swap_last_axes(b, right);
    return swap_last_axes(b, multiply(b, rows, left, NULL, (rn_matmul_attrs){false, !transpose_a}));
}

static rn_value *lower_linear(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c), *filter = rn_nnef_tensor(c, "filter");
    rn_nnef_check_rank(b, x, "the input", 2, RN_MAX_RANK);
    rn_nnef_check_rank(b, filter, "the filter", 2, RN_MAX_RANK);
    rn_matmul_attrs attrs = {.transpose_b = true};
    rn_value *bias = rn_nnef_tensor(c, "bias");
    int64_t columns = rn_dim(filter, -2);
    if (rn_count(bias) == 1 || (rn_count(bias) == columns && rn_dim(bias, -1) == columns))
        return multiply(b, x, filter, rn_nnef_bias(c, x, filter, columns), attrs);
    rn_value *y = multiply(b, x, filter, NULL, attrs);
    rn_nnef_unify(b, &y, &bias);
    return rn_add(b, y, bias);
}

/* A label that only the result has is an axis of extent 1. Weights go last, as for matmul. */
static rn_value *lower_einsum(rn_builder *b, const rn_nnef_call *c)
{
    int count;
    rn_value **operands = rn_nnef_tensors(c, "inputs", &count);
    rn_type type = rn_nnef_parse_type(b, rn_nnef_string(c, "acc")).type;
    for (int i = 0; i < count; i++)
        if (!operands[i]->constant || !rn_types_mix(type, operands[i]->type))
            operands[i] = rn_cast(b, operands[i], type);

    const char *given = rn_nnef_string(c, "expr"), *arrow = strstr(given, "->");
    size_t inputs = arrow ? (size_t)(arrow - given) : strlen(given), first = strcspn(given, ",");
    char *equation = RN_NEW(b, char, (int64_t)strlen(given) + 1), *end = equation + inputs;
    snprintf(equation, inputs + 1, "%s", given);
    if (count == 2 && first < inputs && operands[0]->constant && !operands[1]->constant) {
        memcpy(equation, given + first + 1, inputs - first - 1);
        equation[inputs - first - 1] = ',';
        memcpy(end - first, given, first);
        operands = memcpy(RN_NEW(b, rn_value *, 2), (rn_value *[]){operands[1], operands[0]},
                          2 * sizeof(rn_value *));
    }
    rn_axes fresh = 0;
    for (int i = 0, axis = 0; arrow && arrow[i]; i++) {
        rn_require(b, axis <= RN_MAX_RANK, "the result has too many axes");
        if (i < 2 || strchr(given, arrow[i]) < arrow)
            *end++ = arrow[i];
        else if (arrow[i] != ' ')
            fresh |= rn_axis(axis);
        axis += i >= 2 && arrow[i] != ' ';
    }
    return rn_cast(b, rn_unsqueeze(b, rn_einsum(b, equation, operands, count), fresh), type);
}

const rn_nnef_op rn_nnef_product_ops[] = {
    {"matmul(A, B, transposeA = false, transposeB = false)", lower_matmul},
    {"linear(input, filter, bias = 0.0)", lower_linear},
    {"tract_core_einsum(inputs, expr, acc, output = '')", lower_einsum},
    {0},
};
