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

static void walk_rows(const rn_node *node, const rn_cpu_view *left, int row_axis, rn_cpu_gemm *gemm)
{
    rn_matmul_sizes sizes = rn_matmul_measure(node);
    rn_shape b_batch = node->in[1]->shape;
    b_batch.rank -= 2;
    int64_t strides[RN_MAX_RANK];
    batch_strides(node->in[0], left->strides, &sizes.batch, strides);
    if (rn_shape_count(&b_batch) == 1) { /* then the batches are just more rows */
        strides[sizes.batch.rank] = left->strides[row_axis];
        sizes.batch.dims[sizes.batch.rank++] = sizes.m;
        gemm->rows = rn_walk_strided(&sizes.batch, strides);
        gemm->batches = gemm->matrices = rn_cpu_line(1, 0);
    } else {
        gemm->rows = rn_cpu_line(sizes.m, left->strides[row_axis]);
        gemm->batches = rn_walk_strided(&sizes.batch, strides);
        gemm->matrices = rn_walk_broadcast(&b_batch, &sizes.batch);
    }
}

bool rn_cpu_matmul(rn_cpu_draft *d)
{
    const rn_matmul_attrs *attrs = d->node->attrs;
    rn_value *a = d->node->in[0], *b = d->node->in[1];
    if (!rn_cpu_can_multiply(d->node, attrs->a_zero, attrs->b_zero, attrs->sum_type))
        return false;
    rn_matmul_sizes sizes = rn_matmul_measure(d->node);
    rn_cpu_begin(d, "gemm");

    rn_cpu_ring *ring = b->type == RN_F32 ? rn_cpu_find_ring_lines(d, b, rn_dim(b, -1)) : NULL;
    rn_cpu_view right =
        ring ? rn_cpu_dense(RN_NO_OPERAND, RN_F32, &b->shape) : rn_cpu_read_factor(d, b);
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
                                .row_type = a->type,
                                .ring = ring};
    rn_cpu_gemm gemm = {.panels = rn_cpu_pack_panels(d, b, &right, &matrices)};

    int row_axis = a->shape.rank - 2, depth_axis = row_axis + !attrs->transpose_a;
    rn_cpu_view left = rn_cpu_dense(RN_NO_OPERAND, a->type, &a->shape);
    rn_walk runs = attrs->transpose_a ? rn_cpu_line(sizes.k, sizes.m) : rn_cpu_line(1, 0);
    walk_rows(d->node, &left, row_axis + attrs->transpose_a, &gemm);
    if (!rn_cpu_read_rows_in_ring(d, &gemm, a, &runs, attrs->transpose_a ? 1 : sizes.k)) {
        left = rn_cpu_read_rows(d, a, depth_axis, &gemm.panels);
        gemm.operand = left.operand;
        gemm.offset = left.offset;
        walk_rows(d->node, &left, row_axis, &gemm);
    }
    gemm.epilogue = rn_cpu_plan_epilogue(d);
    rn_cpu_add_gemm(d, &gemm);
    return true;
}
