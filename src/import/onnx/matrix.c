/* matrix.c: matrix products and the determinant. */
#include "import/onnx/matrix.h"

#include "import/einsum.h"
#include "import/onnx/operators.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

rn_value *rn_onnx_matmul(rn_builder *b, rn_value *left, rn_value *right, rn_value *bias,
                         rn_matmul_attrs attrs)
{
    bool row = left->shape.rank == 1, column = right->shape.rank == 1;
    if (row) {
        left = rn_unsqueeze(b, left, rn_axis(0));
        attrs.transpose_a = false;
    }
    if (column) {
        right = rn_unsqueeze(b, right, rn_axis(1));
        attrs.transpose_b = false;
    }
    if (rn_type_is_integer(left->type) && rn_type_bits(left->type) >= 32)
        attrs.sum_type = left->type;
    rn_value *y = rn_matmul(b, left, right, bias, &attrs);
    int last = y->shape.rank - 1;
    return rn_squeeze(b, y, (row ? rn_axis(last - 1) : 0) | (column ? rn_axis(last) : 0));
}

static void lower_matmul(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    out[0] = rn_onnx_matmul(b, in[0], in[1], NULL, (rn_matmul_attrs){0});
}

static rn_value *times(rn_builder *b, rn_value *x, double factor)
{
    if (factor == 1)
        return x;
    rn_value *real = rn_type_is_float(x->type) ? x : rn_cast(b, x, RN_F64);
    return rn_with_scalar(b, RN_EXPR_MUL, real, factor);
}

static void lower_gemm(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_matmul_attrs attrs = {rn_attr_int(b, node, "transA", 0), rn_attr_int(b, node, "transB", 0)};
    double alpha = rn_attr_float(b, node, "alpha", 1), beta = rn_attr_float(b, node, "beta", 1);
    rn_onnx_check_rank(b, in[1], "B", 2, 2);
    int64_t columns = rn_dim(in[1], attrs.transpose_b ? 0 : 1);
    rn_value *c = in[2] && beta != 0 ? times(b, in[2], beta) : NULL;
    if (c && alpha == 1 && c->type == in[0]->type && rn_count(c) == columns &&
        (c->shape.rank == 0 || rn_dim(c, -1) == columns)) {
        out[0] = rn_onnx_matmul(b, in[0], in[1], rn_reshape(b, c, RN_SHAPE(columns)), attrs);
        return;
    }

    rn_value *y = times(b, rn_onnx_matmul(b, in[0], in[1], NULL, attrs), alpha);
    if (c) {
        rn_type common = c->type == in[0]->type ? y->type : c->type;
        rn_shape shape = y->shape;
        y = rn_add(b, rn_cast(b, y, common), rn_cast(b, c, common));
        rn_onnx_check_shape(b, y, "the sum with C", shape);
    }
    out[0] = rn_cast(b, y, in[0]->type);
}

static void lower_grouped_matmul(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    rn_value *x = in[0], *weights = in[1], *groups = in[2];
    rn_onnx_check_rank(b, x, "the input", 2, 2);
    rn_onnx_check_rank(b, weights, "the weight tensor", 3, 3);
    rn_onnx_check_rank(b, groups, "'group_indices'", 2, 2);
    rn_matmul_attrs attrs = {.transpose_b = rn_attr_int(b, node, "transB", 0)};
    rn_value *y;
    if (rn_count(groups) < rn_dim(weights, 0)) {
        /* Few picks: copy out their matrices. Else use every matrix, and pick among the results. */
        x = rn_unsqueeze(b, x, rn_axes_range(1, 3));
        y = rn_squeeze(b, rn_matmul(b, x, rn_gather(b, weights, groups, 0, 0), NULL, &attrs),
                       rn_axis(2));
    } else {
        y = rn_gather(b, rn_move_axis(b, rn_matmul(b, x, weights, NULL, &attrs), 0, 1), groups, 1,
                      1);
    }
    out[0] = in[3] ? rn_add(b, y, rn_gather(b, in[3], groups, 0, 0)) : y;
}

static void lower_einsum(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_attr_required(b, node, "equation", RN_ATTR_STRINGS);
    out[0] = rn_einsum(b, rn_attr_string(b, node, "equation", ""), in, node->input_count);
}

/* One step of Gaussian elimination with row pivoting, on matrices [batch, n, n]. Returns the signed
 * pivots [batch, 1, 1], and leaves the remaining [batch, n - 1, n - 1] in *matrices. */
static rn_value *eliminate_column(rn_builder *b, rn_value **matrices)
{
    rn_value *m = *matrices;
    int64_t n = rn_dim(m, 1);
    rn_value *magnitudes = rn_unary(b, RN_EXPR_ABS, rn_slice(b, m, 2, 0, 1));
    rn_value *best = rn_arg_reduce(b, magnitudes, RN_REDUCE_ARG_MAX, 1, false);
    rn_value *pivot_row = rn_gather(b, m, rn_squeeze(b, best, rn_axis(2)), 1, 1);
    rn_value *is_pivot = rn_equal(b, rn_axis_index(b, RN_I32, &m->shape, 1), best);
    rn_value *others = rn_slice(b, rn_select(b, is_pivot, rn_slice(b, m, 1, 0, 1), m), 1, 1, n - 1);

    rn_value *pivot = rn_slice(b, pivot_row, 2, 0, 1);
    rn_value *factors = rn_onnx_keep_where(b, rn_with_scalar(b, RN_EXPR_NE, pivot, 0),
                                           rn_div(b, rn_slice(b, others, 2, 0, 1), pivot), 0);
    *matrices = rn_slice(b, rn_sub(b, others, rn_mul(b, factors, pivot_row)), 2, 1, n - 1);
    return rn_select(b, rn_with_scalar(b, RN_EXPR_EQ, best, 0), pivot,
                     rn_unary(b, RN_EXPR_NEG, pivot));
}

static void lower_det(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    enum { LARGEST = 4096 }; /* each column adds nodes to the graph */
    rn_shape batch = in[0]->shape;
    rn_require(b, batch.rank >= 2 && rn_dim(in[0], -1) == rn_dim(in[0], -2), "%s is not square",
               rn_shape_text(&batch).text);
    if (rn_dim(in[0], -1) > LARGEST)
        rn_refuse(b, "matrices of over %d rows are not supported", LARGEST);
    batch.rank -= 2;
    rn_value *m = rn_onnx_three_axes(b, rn_onnx_widen(b, in[0]), batch.rank, batch.rank + 1);
    rn_value *product = rn_fill(b, m->type, RN_SHAPE(rn_dim(m, 0), 1, 1), 1);
    while (rn_dim(m, 1) > 0)
        product = rn_mul(b, product, eliminate_column(b, &m));
    out[0] = rn_reshape(b, rn_cast(b, product, in[0]->type), batch);
}

const rn_onnx_op rn_onnx_matrix_ops[] = {
    {"Det", 11, {1, 1}, lower_det},      {"Einsum", 12, {1, RN_ONNX_ANY}, lower_einsum},
    {"Gemm", 7, {2, 3}, lower_gemm},     {"GroupedMatMul", 29, {3, 4}, lower_grouped_matmul},
    {"MatMul", 1, {2, 2}, lower_matmul}, {0},
};
