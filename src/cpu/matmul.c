/* matmul.c: matrix products. Both sides are read through any transpose before them. */
#include "ops/matmul.h"
#include "cpu/drivers.h"
#include "cpu/gemm.h"

/* The strides of a factor's leading axes, along those of the result. */
static void batch_strides(const rn_value *factor, const int64_t *own, const rn_shape *batch,
                          int64_t strides[RN_MAX_RANK])
{
    int missing = batch->rank - (factor->shape.rank - 2);
    for (int k = 0; k < batch->rank; k++)
        strides[k] = k < missing || rn_dim(factor, k - missing) == 1 ? 0 : own[k - missing];
}

bool rn_cpu_matmul(rn_cpu_draft *d)
{
    const rn_matmul_attrs *attrs = d->node->attrs;
    rn_value *a = d->node->in[0], *b = d->node->in[1];
    if (!rn_cpu_can_multiply(d->node, attrs->a_zero, attrs->b_zero, attrs->sum_type))
        return false;
    rn_matmul_sizes sizes = rn_matmul_measure(d->node);
    rn_cpu_begin(d, "gemm");

    rn_cpu_view right = rn_cpu_read_factor(d, b);
    rn_shape b_batch = b->shape;
    b_batch.rank -= 2;
    rn_cpu_matrices matrices = {.matrices = rn_walk_strided(&b_batch, right.strides),
                                .columns = sizes.n,
                                .column_stride = right.strides[b_batch.rank + !attrs->transpose_b],
                                .run_count = 1,
                                .run_length = sizes.k,
                                .row_stride = right.strides[b_batch.rank + attrs->transpose_b],
                                .zero = attrs->b_zero,
                                .row_zero = attrs->a_zero,
                                .row_type = a->type};
    rn_cpu_gemm gemm = {.panels = rn_cpu_pack_panels(d, b, &right, &matrices)};

    int row_axis = a->shape.rank - 2;
    rn_cpu_view left = rn_cpu_read_rows(d, a, row_axis + !attrs->transpose_a, &gemm.panels);
    gemm.operand = left.operand;
    gemm.offset = left.offset;
    int64_t strides[RN_MAX_RANK];
    batch_strides(a, left.strides, &sizes.batch, strides);
    if (rn_shape_count(&b_batch) == 1) { /* then the batches are just more rows */
        strides[sizes.batch.rank] = left.strides[row_axis];
        sizes.batch.dims[sizes.batch.rank++] = sizes.m;
        gemm.rows = rn_walk_strided(&sizes.batch, strides);
        gemm.batches = gemm.matrices = rn_cpu_line(1, 0);
    } else {
        gemm.rows = rn_cpu_line(sizes.m, left.strides[row_axis]);
        gemm.batches = rn_walk_strided(&sizes.batch, strides);
        gemm.matrices = rn_walk_broadcast(&b_batch, &sizes.batch);
    }
    gemm.epilogue = rn_cpu_plan_epilogue(d);
    rn_cpu_add_gemm(d, &gemm);
    return true;
}
