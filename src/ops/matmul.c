/* matmul.c: the batched matrix product. */
#include "ops/matmul.h"

#include "ops/products.h"
#include "ops/rules.h"
#include "ops/writer.h"

static rn_shape batch_of(const rn_value *x)
{
    rn_shape batch = x->shape;
    batch.rank -= 2;
    return batch;
}

/* Returns whether the operands fit together. */
static bool measure(const rn_node *node, rn_matmul_sizes *sizes)
{
    const rn_matmul_attrs *attrs = node->attrs;
    const rn_value *left = node->in[0], *right = node->in[1];
    *sizes = (rn_matmul_sizes){0};
    if (left->shape.rank < 2 || right->shape.rank < 2)
        return false;
    sizes->m = rn_dim(left, attrs->transpose_a ? -1 : -2);
    sizes->k = rn_dim(left, attrs->transpose_a ? -2 : -1);
    sizes->n = rn_dim(right, attrs->transpose_b ? -2 : -1);
    rn_shape left_batch = batch_of(left), right_batch = batch_of(right);
    return rn_shape_broadcast(&left_batch, &right_batch, &sizes->batch) &&
           sizes->k == rn_dim(right, attrs->transpose_b ? -1 : -2);
}

rn_matmul_sizes rn_matmul_measure(const rn_node *node)
{
    rn_matmul_sizes sizes;
    measure(node, &sizes);
    return sizes;
}

static void infer(rn_builder *b, rn_node *node)
{
    const rn_matmul_attrs *attrs = node->attrs;
    rn_type type = rn_product_type(b, node, attrs->a_zero || attrs->b_zero, attrs->sum_type);
    rn_matmul_sizes sizes;
    rn_require(b, measure(node, &sizes), "cannot multiply matrices %s%s and %s%s",
               rn_shape_text(&node->in[0]->shape).text, attrs->transpose_a ? " transposed" : "",
               rn_shape_text(&node->in[1]->shape).text, attrs->transpose_b ? " transposed" : "");
    if (node->in[2])
        rn_expect_shape(b, "the bias", node->in[2], RN_SHAPE(sizes.n));
    rn_shape shape = sizes.batch;
    rn_push_dim(b, &shape, sizes.m);
    rn_push_dim(b, &shape, sizes.n);
    rn_add_output(b, node, type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_matmul_attrs *attrs = node->attrs;
    rn_text_printf(text, "transpose=[%d,%d]", attrs->transpose_a, attrs->transpose_b);
    rn_product_describe(node, attrs->a_zero, attrs->b_zero, attrs->sum_type, text);
}

static size_t scratch_bytes(const rn_node *node)
{
    rn_matmul_sizes sizes = rn_matmul_measure(node);
    return rn_wide_bytes(sizes.n + sizes.k);
}

/* The number of the matrix of `x` that serves the batch at `index`. */
static int64_t matrix_at(const rn_value *x, const rn_shape *batch, const int64_t *index)
{
    rn_shape own = batch_of(x);
    int64_t strides[RN_MAX_RANK];
    rn_broadcast_strides(&own, batch, strides);
    return rn_offset_of(index, strides, batch->rank);
}

static void multiply(rn_writer *writer, const rn_matmul_sizes *sizes, const int64_t *index)
{
    const rn_node *node = writer->node;
    const rn_call *call = writer->call;
    const rn_matmul_attrs *attrs = node->attrs;
    int64_t m = sizes->m, n = sizes->n, k = sizes->k;
    rn_factor left = {node->in[0]->type, call->in[0], attrs->a_zero};
    rn_factor right = {node->in[1]->type, call->in[1], attrs->b_zero};
    int64_t left_first = matrix_at(node->in[0], &sizes->batch, index) * m * k;
    int64_t right_first = matrix_at(node->in[1], &sizes->batch, index) * k * n;
    rn_wide *sums = call->scratch, *row = sums + n;

    for (int64_t i = 0; i < m; i++) {
        if (attrs->transpose_a)
            for (int64_t p = 0; p < k; p++)
                rn_factor_read(&left, left_first + p * m + i, 1, &row[p]);
        else
            rn_factor_read(&left, left_first + i * k, k, row);

        rn_start_sums(node, call, sums, n);
        if (attrs->transpose_b)
            for (int64_t j = 0; j < n; j++)
                rn_add_dot(&sums[j], row, &right, right_first + j * k, k);
        else
            for (int64_t p = 0; p < k; p++)
                rn_add_scaled(sums, row[p], &right, right_first + p * n, n);
        rn_writer_put(writer, rn_sum_type(&left), sums, n);
    }
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    rn_matmul_sizes sizes = rn_matmul_measure(node);
    rn_writer writer;
    rn_writer_start(&writer, node, call);
    int64_t index[RN_MAX_RANK] = {0};
    do
        multiply(&writer, &sizes, index);
    while (rn_next_index(&sizes.batch, index));
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return 2.0 * (double)rn_count(node->out[0]) * (double)rn_matmul_measure(node).k;
}

const rn_op rn_op_matmul = {
    .name = "matmul",
    .attrs_size = sizeof(rn_matmul_attrs),
    .takes_epilogue = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

rn_value *rn_matmul(rn_builder *b, rn_value *left, rn_value *right, rn_value *bias,
                    const rn_matmul_attrs *attrs)
{
    static const rn_matmul_attrs plain = {0};
    rn_value *in[] = {left, right, bias};
    return rn_emit(b, &rn_op_matmul, attrs ? attrs : &plain, in, 3)->out[0];
}
