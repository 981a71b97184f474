/* tensors.c: constants, and operators that measure, move, pad or index a tensor. */
#include "import/tensorflow/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/scatter.h"

/* A constant that repeats its last element is not spelled out until its numbers are needed. */
static rn_value *lower_const(rn_builder *b, const rn_tf_node *n)
{
    const rn_attr *attr = rn_attr_required(b, n->source, "value", RN_ATTR_TENSOR);
    rn_source_tensor stored = *attr->tensor;
    rn_shape shape = stored.shape;
    rn_pad_attrs rest = {RN_PAD_EDGE, .after = {rn_shape_count(&shape) - attr->count}};
    if (attr->count == 0)
        return rn_fill(b, stored.type, shape, 0);
    if (rest.after[0] == 0)
        return rn_model_constant(b, &stored);
    stored.shape = RN_SHAPE(attr->count);
    rn_value *x = rn_model_constant(b, &stored);
    return attr->count == 1 ? rn_broadcast(b, x, shape)
                            : rn_reshape(b, rn_pad(b, x, &rest, NULL), shape);
}

static rn_value *lower_ones_like(rn_builder *b, const rn_tf_node *n)
{
    return rn_fill(b, n->in[0]->type, n->in[0]->shape, 1);
}

static rn_value *lower_lin_space(rn_builder *b, const rn_tf_node *n)
{
    int64_t count = rn_read_int(b, n->in[2]);
    rn_value *start = n->in[0];
    rn_value *step = rn_with_scalar(b, RN_EXPR_DIV, rn_sub(b, n->in[1], start),
                                    (double)rn_max_i64(count, 2) - 1);
    return rn_add(b, rn_mul(b, rn_iota(b, start->type, count), step), start);
}

static rn_value *lower_shape(rn_builder *b, const rn_tf_node *n)
{
    for (int i = 0; i < n->count; i++)
        n->out[i] = rn_shape_of(b, n->in[i], rn_tf_type(b, n, "out_type", RN_I32));
    return n->out[0];
}

static rn_value *lower_size(rn_builder *b, const rn_tf_node *n)
{
    return rn_from_shape(
        rn_scalar_int(b, rn_tf_type(b, n, "out_type", RN_I32), rn_count(n->in[0])));
}

/* ---- Moving ---- */

enum { AXIS_FIRST, AXIS_LAST };

static rn_value *lower_concat(rn_builder *b, const rn_tf_node *n)
{
    int count = n->count - 1;
    rn_value *const *parts = n->variant == AXIS_FIRST ? n->in + 1 : n->in;
    int64_t axis = rn_read_int(b, n->in[n->variant == AXIS_FIRST ? 0 : count]);
    return rn_concat(b, parts, count, rn_check_axis(b, axis, parts[0]->shape.rank));
}

static rn_value *lower_pack(rn_builder *b, const rn_tf_node *n)
{
    int axis = rn_check_axis(b, rn_tf_int(b, n, "axis"), n->in[0]->shape.rank + 1);
    return rn_stack(b, n->in, n->count, axis);
}

static rn_value *lower_pad(rn_builder *b, const rn_tf_node *n)
{
    rn_pad_attrs attrs = rn_tf_read_amounts(b, n->in[1], 0, n->in[0]->shape.rank, 1);
    return rn_pad(b, n->in[0], &attrs, n->in[2]);
}

rn_value *rn_tf_mirror_pad(rn_builder *b, const rn_tf_node *n)
{
    static const char *const modes[] = {"REFLECT", "SYMMETRIC", NULL};
    rn_pad_attrs attrs = rn_tf_read_amounts(b, n->in[1], 0, n->in[0]->shape.rank, 1);
    attrs.mode = rn_attr_choice(b, n->source, "mode", modes) ? RN_PAD_SYMMETRIC : RN_PAD_REFLECT;
    return rn_pad(b, n->in[0], &attrs, NULL);
}

enum { TO_SPACE, FROM_SPACE };

static rn_value *lower_depth_blocks(rn_builder *b, const rn_tf_node *n)
{
    rn_tf_node last = {n->source, (rn_value *[]){rn_tf_to_channels_last(b, n, n->in[0])}};
    rn_tf_lowering *move = n->variant == TO_SPACE ? rn_tf_depth_to_space : rn_tf_space_to_depth;
    return rn_tf_from_channels_last(b, n, move(b, &last));
}

/* The old forms have square blocks, whose side is an attribute. */
static rn_value *lower_batch_blocks(rn_builder *b, const rn_tf_node *n)
{
    int64_t side = rn_tf_int(b, n, "block_size");
    rn_value *in[] = {n->in[0], rn_constant(b, RN_I64, RN_SHAPE(2), (int64_t[]){side, side}),
                      n->in[1], NULL};
    rn_tf_lowering *move = n->variant == TO_SPACE ? rn_tf_batch_to_space : rn_tf_space_to_batch;
    return move(b, &(rn_tf_node){n->source, in});
}

static rn_value *lower_roll(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    const int64_t *shifts = rn_read_ints(b, n->in[1]);
    const int64_t *axes = rn_tf_read_ints(b, n->in[2], rn_count(n->in[1]), "the axes");
    for (int64_t i = 0; i < rn_count(n->in[1]) && rn_count(x) > 0; i++) {
        int axis = rn_check_axis(b, axes[i], x->shape.rank);
        int64_t extent = rn_dim(x, axis), tail = (shifts[i] % extent + extent) % extent;
        rn_value *parts[] = {rn_slice(b, x, axis, extent - tail, tail),
                             rn_slice(b, x, axis, 0, extent - tail)};
        x = rn_concat(b, parts, 2, axis);
    }
    return x;
}

/* ---- Indexing ---- */

static rn_value *lower_gather(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0], *indices = n->in[1];
    int rank = indices->shape.rank;
    int64_t batch = rn_tf_int(b, n, "batch_dims");
    batch = rn_clamp_i64(batch < 0 ? batch + rank : batch, -1, RN_MAX_RANK);
    int axis = rn_check_axis(b, n->in[2] ? rn_read_int(b, n->in[2]) : batch, x->shape.rank);
    return rn_gather(b, x, indices, axis, (int)batch);
}

static rn_value *lower_gather_nd(rn_builder *b, const rn_tf_node *n)
{
    return rn_gather_nd(b, n->in[0], n->in[1], 0);
}

static rn_value *lower_scatter(rn_builder *b, const rn_tf_node *n)
{
    return rn_scatter_nd(b, n->in[0], n->in[1], n->in[2], (rn_scatter_kind)n->variant);
}

static rn_value *lower_invert_permutation(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    return rn_scatter_elements(b, x, x, rn_iota(b, x->type, rn_count(x)), 0, RN_SCATTER_REPLACE);
}

static rn_value *lower_unique(rn_builder *b, const rn_tf_node *n)
{
    rn_value *values = rn_tf_unique(b, n);
    n->out[1] = rn_cast(b, n->out[1], rn_tf_type(b, n, "out_idx", RN_I32));
    return values;
}

/* The elements of one vector that the other lacks, as tensordot finds its free axes. */
static rn_value *lower_list_diff(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    rn_value *differs =
        rn_binary(b, RN_EXPR_NE, rn_along_axis(b, x, 0, 2), rn_along_axis(b, n->in[1], 1, 2));
    rn_value *kept = rn_true_positions(b, rn_reduce(b, differs, RN_REDUCE_MIN, rn_axis(1)));
    n->out[1] = rn_cast(b, kept, rn_tf_type(b, n, "out_idx", RN_I32));
    return rn_gather(b, x, kept, 0, 0);
}

/* Keeps so many diagonals below and above the main one; a negative number keeps all. */
static rn_value *lower_band(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    int rows = rn_check_axis(b, -2, x->shape.rank);
    for (int side = 0; side < 2; side++) {
        int64_t limit = rn_min_i64(rn_read_int(b, n->in[1 + side]), INT32_MAX);
        if (limit < 0)
            continue;
        rn_value *distance = rn_sub(b, rn_axis_index(b, RN_I32, &x->shape, rows + side),
                                    rn_axis_index(b, RN_I32, &x->shape, rows + 1 - side));
        x = rn_select(b, rn_with_scalar(b, RN_EXPR_LE, distance, (double)limit), x,
                      rn_scalar(b, x->type, 0));
    }
    return x;
}

/* The later versions name a band of diagonals, and may pad it. tf.eye needs neither. */
static rn_value *lower_diagonal(rn_builder *b, const rn_tf_node *n)
{
    enum { BAND = 1, ROWS, COLUMNS, FILL };
    bool sets = n->variant;
    bool is_plain = rn_count(n->in[BAND + sets]) == 1 && rn_read_int(b, n->in[BAND + sets]) == 0;
    if (!is_plain ||
        (!sets && (rn_read_int(b, n->in[ROWS]) != -1 || rn_read_int(b, n->in[COLUMNS]) != -1 ||
                   rn_read_float(b, n->in[FILL]) != 0)))
        rn_refuse(b, "only the main diagonal is supported, without padding");
    return sets ? rn_tf_matrix_set_diag(b, n) : rn_tf_matrix_diag(b, n);
}

/* Half of the inputs are indices, and say which rows of the result the other half are. */
static rn_value *lower_stitch(rn_builder *b, const rn_tf_node *n)
{
    int count = n->count / 2;
    rn_value **indices = RN_NEW(b, rn_value *, count), **rows = RN_NEW(b, rn_value *, count);
    for (int i = 0; i < count; i++) {
        rn_value *x = n->in[count + i];
        rn_shape shape = RN_SHAPE(rn_count(n->in[i]));
        indices[i] = rn_reshape(b, n->in[i], shape);
        for (int axis = n->in[i]->shape.rank; axis < x->shape.rank; axis++)
            rn_push_dim(b, &shape, rn_dim(x, axis));
        rows[i] = rn_reshape(b, x, shape);
    }
    rn_value *places = rn_concat(b, indices, count, 0), *updates = rn_concat(b, rows, count, 0);
    rn_shape shape = updates->shape;
    int64_t last = rn_read_int(b, rn_reduce(b, places, RN_REDUCE_MAX, rn_axis(0)));
    shape.dims[0] = rn_clamp_i64(last, -1, INT32_MAX) + 1;
    return rn_scatter_nd(b, rn_fill(b, updates->type, shape, 0),
                         rn_unsqueeze(b, places, rn_axis(1)), updates, RN_SCATTER_REPLACE);
}

const rn_tf_operator rn_tf_tensors_operators[] = {
    {"Const HostConst", lower_const, 0, 0, RN_TF_CONSTANT},
    {"Fill", rn_tf_fill, 2},
    {"ZerosLike", rn_tf_zeros_like, 1},
    {"OnesLike", lower_ones_like, 1},
    {"Range", rn_tf_range, 3},
    {"LinSpace", lower_lin_space, 3},
    {"Shape ShapeN", lower_shape, 1},
    {"Size", lower_size, 1},
    {"Rank", rn_tf_rank, 1},
    {"BroadcastArgs", rn_tf_broadcast_args, 2},
    {"Reshape", rn_tf_reshape, 2},
    {"Squeeze", rn_tf_squeeze, 1},
    {"ExpandDims", rn_tf_expand_dims, 2},
    {"Transpose", rn_tf_transpose, 2},
    {"ReverseV2", rn_tf_reverse, 2},
    {"ReverseSequence", rn_tf_reverse_sequence, 2},
    {"Roll", lower_roll, 3},
    {"Tile", rn_tf_tile, 2},
    {"BroadcastTo", rn_tf_broadcast_to, 2},
    {"Concat", lower_concat, 2, AXIS_FIRST},
    {"ConcatV2", lower_concat, 2, AXIS_LAST},
    {"Pack", lower_pack, 1},
    {"Unpack", rn_tf_unpack, 1},
    {"Split", rn_tf_split, 2},
    {"SplitV", rn_tf_split_v, 3},
    {"Slice", rn_tf_slice, 3},
    {"StridedSlice", rn_tf_strided_slice, 4},
    {"Pad PadV2", lower_pad, 2},
    {"MirrorPad", rn_tf_mirror_pad, 2},
    {"DepthToSpace", lower_depth_blocks, 1, TO_SPACE},
    {"SpaceToDepth", lower_depth_blocks, 1, FROM_SPACE},
    {"BatchToSpace", lower_batch_blocks, 2, TO_SPACE},
    {"SpaceToBatch", lower_batch_blocks, 2, FROM_SPACE},
    {"BatchToSpaceND", rn_tf_batch_to_space, 3},
    {"SpaceToBatchND", rn_tf_space_to_batch, 3},
    {"Gather GatherV2 ResourceGather", lower_gather, 2},
    {"GatherNd", lower_gather_nd, 2},
    {"ScatterNd", rn_tf_scatter_nd, 3},
    {"TensorScatterUpdate", lower_scatter, 3, RN_SCATTER_REPLACE},
    {"TensorScatterAdd", lower_scatter, 3, RN_SCATTER_ADD},
    {"TensorScatterMin", lower_scatter, 3, RN_SCATTER_MIN},
    {"TensorScatterMax", lower_scatter, 3, RN_SCATTER_MAX},
    {"SparseToDense", rn_tf_sparse_to_dense, 4},
    {"SegmentSum", rn_tf_segment_sum, 2, RN_SCATTER_ADD},
    {"UnsortedSegmentSum", rn_tf_unsorted_segment, 3, RN_SCATTER_ADD},
    {"UnsortedSegmentProd", rn_tf_unsorted_segment, 3, RN_SCATTER_MUL},
    {"UnsortedSegmentMin", rn_tf_unsorted_segment, 3, RN_SCATTER_MIN},
    {"UnsortedSegmentMax", rn_tf_unsorted_segment, 3, RN_SCATTER_MAX},
    {"InvertPermutation", lower_invert_permutation, 1},
    {"OneHot", rn_tf_one_hot, 4, -1},
    {"MatrixBandPart", lower_band, 3},
    {"MatrixDiag", rn_tf_matrix_diag, 1},
    {"MatrixSetDiag", rn_tf_matrix_set_diag, 2},
    {"MatrixDiagV2 MatrixDiagV3", lower_diagonal, 5, false},
    {"MatrixSetDiagV2 MatrixSetDiagV3", lower_diagonal, 3, true},
    {"DynamicStitch ParallelDynamicStitch", lower_stitch, 2},
    {"Bucketize", rn_tf_bucketize, 1},
    {"Where", rn_tf_where, 1},
    {"Unique", lower_unique, 1, .outputs = "y idx"},
    {"ListDiff", lower_list_diff, 2, .outputs = "out idx"},
    {0},
};
