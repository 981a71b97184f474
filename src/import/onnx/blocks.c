/* blocks.c: ONNX Runtime's operators on block-quantised weights. */
#include "ops/blocks.h"

#include <inttypes.h>

#include "import/onnx/matrix.h"
#include "import/onnx/operators.h"
#include "import/onnx/quantized.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/unpack.h"

static rn_type code_type(rn_builder *b, const rn_source_node *node)
{
    int64_t bits = rn_attr_int(b, node, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        rn_refuse(b, "weights of %" PRId64 " bits are not supported", bits);
    return bits == 2 ? RN_U2 : bits == 4 ? RN_U4 : RN_U8;
}

static int32_t middle_code(rn_type type)
{
    return 1 << (rn_type_bits(type) - 1);
}

/* The codes of `shape`, from bytes in which each row takes the room of `padded` codes or a few
 * more, to end with a byte. */
static rn_value *unpack_rows(rn_builder *b, rn_value *bytes, rn_type type, rn_shape shape,
                             int64_t padded)
{
    int last = shape.rank - 1;
    int64_t length = shape.dims[last];
    shape.dims[last] = rn_round_up(padded, 8 / rn_type_bits(type));
    rn_value *codes = rn_unpack(b, bytes, type, shape);
    return shape.dims[last] == length ? codes : rn_slice(b, codes, last, 0, length);
}

/* ---- MatMulNBits ---- */

enum { A, B, SCALES, ZEROS, GROUPS, BIAS };
enum { ACCURACY_INT8 = 4 };

static int64_t positive_attr(rn_builder *b, const rn_source_node *node, const char *name)
{
    int64_t number = rn_onnx_required_int(b, node, name);
    rn_require(b, number > 0 && number <= INT32_MAX, "'%s' is %" PRId64, name, number);
    return number;
}

/* The order of the depth in which each group is a block; NULL if the groups' sizes allow none. */
static int32_t *order_by_group(rn_builder *b, rn_value *groups, int64_t block)
{
    int64_t depth = rn_count(groups), blocks = rn_ceil_div(depth, block);
    const int64_t *group_of = rn_read_ints(b, groups);
    int64_t *sizes = RN_NEW(b, int64_t, blocks);
    int32_t *order = RN_NEW(b, int32_t, depth);
    for (int64_t k = 0; k < depth; k++)
        rn_require(b, group_of[k] >= 0 && group_of[k] < blocks,
                   "'g_idx' names group %" PRId64 " of %" PRId64, group_of[k], blocks);
    for (int64_t k = 0; k < depth; k++) {
        int64_t group = group_of[k], place = group * block + sizes[group];
        if (++sizes[group] > block || place >= depth)
            return NULL;
        order[place] = (int32_t)k;
    }
    return order;
}

/* Rewrites the inputs so that blocks are runs of the depth again, and returns their size. */
static int64_t regroup(rn_builder *b, rn_value **in, int64_t block)
{
    int64_t depth = rn_dim(in[B], 1), unmoved = 0;
    rn_onnx_check_rank(b, in[GROUPS], "'g_idx'", 1, 1);
    rn_value *groups = rn_slice(b, in[GROUPS], 0, 0, depth); /* it may be padded to whole blocks */
    const int32_t *order = groups->constant ? order_by_group(b, groups, block) : NULL;
    if (!order) {
        in[SCALES] = rn_gather(b, in[SCALES], groups, 1, 0);
        in[ZEROS] = in[ZEROS] ? rn_gather(b, in[ZEROS], groups, 1, 0) : NULL;
        return 1;
    }
    while (unmoved < depth && order[unmoved] == unmoved)
        unmoved++;
    if (unmoved < depth) {
        rn_value *places = rn_constant(b, RN_I32, RN_SHAPE(depth), order);
        in[A] = rn_gather(b, in[A], places, -1, 0);
        in[B] = rn_gather(b, in[B], places, 1, 0);
    }
    return block;
}

/* Empty weights stand for a projection that is left out. */
static rn_value *only_bias(rn_builder *b, const rn_value *x, rn_value *bias, int64_t columns)
{
    rn_shape shape = x->shape;
    shape.dims[shape.rank - 1] = columns;
    return bias ? rn_broadcast(b, bias, shape) : rn_fill(b, x->type, shape, 0);
}

static void lower_matmul_nbits(rn_builder *b, const rn_source_node *node, rn_value **given,
                               rn_value **out)
{
    rn_value *in[] = {given[A], given[B], given[SCALES], given[ZEROS], given[GROUPS], given[BIAS]};
    int64_t depth = positive_attr(b, node, "K"), columns = positive_attr(b, node, "N");
    rn_type type = code_type(b, node);
    rn_blocks_attrs attrs = {positive_attr(b, node, "block_size"),
                             in[ZEROS] ? 0 : middle_code(type),
                             rn_attr_int(b, node, "accuracy_level", 0) == ACCURACY_INT8};
    if (rn_attr_int(b, node, "weight_prepacked", 0))
        rn_refuse(b, "weights that are prepacked for one of ONNX Runtime's kernels are not "
                     "supported");
    rn_onnx_check_rank(b, in[A], "A", 1, RN_MAX_RANK);
    if (rn_count(in[B]) == 0) {
        out[0] = only_bias(b, in[A], in[BIAS], columns);
        return;
    }

    int64_t blocks = rn_ceil_div(depth, attrs.block);
    rn_shape per_block = RN_SHAPE(columns, blocks);
    in[B] = unpack_rows(b, in[B], type, RN_SHAPE(columns, depth), blocks * attrs.block);
    in[SCALES] = rn_reshape(b, in[SCALES], per_block);
    if (in[ZEROS])
        in[ZEROS] = in[ZEROS]->type == RN_U8 ? unpack_rows(b, in[ZEROS], type, per_block, blocks)
                                             : rn_reshape(b, in[ZEROS], per_block);
    if (in[GROUPS])
        attrs.block = regroup(b, in, attrs.block);
    rn_value *weights = rn_dequantize_blocks(b, in[B], in[SCALES], in[ZEROS], &attrs);
    out[0] = rn_onnx_matmul(b, in[A], weights, in[BIAS], (rn_matmul_attrs){.transpose_b = true});
}

/* ---- GatherBlockQuantized ---- */

/* Unlike Gather, this gives zeros for an index that is out of range. */
static rn_value *gather_or_zero(rn_builder *b, rn_value *table, rn_value *indices, int axis)
{
    double extent = (double)rn_dim(table, axis);
    rn_value *exists =
        rn_binary(b, RN_EXPR_AND, rn_less(b, rn_scalar_like(b, indices, -extent - 1), indices),
                  rn_with_scalar(b, RN_EXPR_LT, indices, extent));
    rn_value *picked = rn_gather(b, table, rn_onnx_keep_where(b, exists, indices, 0), axis, 0);
    rn_axes inner = rn_axes_range(axis + indices->shape.rank, picked->shape.rank);
    exists = rn_unsqueeze(b, exists, inner >> axis);
    return rn_onnx_keep_where(b, exists, picked, 0);
}

static void lower_gather_blocks(rn_builder *b, const rn_source_node *node, rn_value **in,
                                rn_value **out)
{
    rn_value *codes = in[0], *scales = in[2], *zeros = in[3];
    int rank = codes->shape.rank, last = rank - 1;
    int axis = rn_check_axis(b, rn_attr_int(b, node, "quantize_axis", 1), rank);
    int gather_axis = rn_check_axis(b, rn_attr_int(b, node, "gather_axis", 0), rank);
    rn_onnx_check_rank(b, scales, "'scales'", rank, rank);

    int32_t zero = 0;
    if (codes->type == RN_U8) {
        rn_type type = code_type(b, node);
        rn_shape shape = codes->shape;
        shape.dims[last] = rn_check_product(b, shape.dims[last], 8 / rn_type_bits(type));
        codes = rn_unpack(b, codes, type, shape);
        if (zeros)
            zeros = unpack_rows(b, zeros, type, scales->shape, rn_dim(scales, last));
        else
            zero = middle_code(type);
    }
    int64_t block = rn_attr_int(b, node, "block_size", 128);
    rn_blocks_attrs attrs = {block ? block : rn_dim(codes, axis), zero};
    rn_value *table = rn_onnx_dequantize_blocks(b, codes, scales, zeros, axis, &attrs);
    out[0] = rn_cast(b, gather_or_zero(b, table, in[1], gather_axis), scales->type);
}

/* ---- MatMulBnb4 ---- */

/* What the codes of bitsandbytes' FP4 and NF4 stand for. */
static const float bnb4_levels[2][16] = {
    {0, 1 / 192.0f, 2 / 3.0f, 1, 1 / 3.0f, 0.5f, 1 / 6.0f, 0.25f, -0.0f, -1 / 192.0f, -2 / 3.0f, -1,
     -1 / 3.0f, -0.5f, -1 / 6.0f, -0.25f},
    {-1, -0.6961928f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f, -0.091050036f, 0,
     0.0795803f, 0.1609302f, 0.2461123f, 0.33791524f, 0.44070983f, 0.562617f, 0.72295684f, 1},
};

/* Blocks run across the rows, and a byte's first code is in its high bits. The weights fold to
 * floats. */
static void lower_matmul_bnb4(rn_builder *b, const rn_source_node *node, rn_value **in,
                              rn_value **out)
{
    int64_t depth = positive_attr(b, node, "K"), width = positive_attr(b, node, "N");
    int64_t block = positive_attr(b, node, "block_size"), count = depth * width;
    const float *levels = bnb4_levels[rn_onnx_required_int(b, node, "quant_type") != 0];
    rn_value *bytes = rn_reshape(b, in[B], RN_SHAPE(rn_ceil_div(count, 2), 1));
    rn_value *shifts = rn_constant(b, RN_U8, RN_SHAPE(2), (const uint8_t[]){4, 0});
    rn_value *codes = rn_with_scalar(b, RN_EXPR_AND, rn_binary(b, RN_EXPR_SHR, bytes, shifts), 15);
    rn_value *table = rn_constant(b, RN_F32, RN_SHAPE(16), levels);
    rn_value *weights = rn_gather(b, table, rn_cast(b, codes, RN_I32), 0, 0);
    weights = rn_slice(b, rn_reshape(b, weights, RN_SHAPE(rn_count(weights))), 0, 0, count);
    rn_value *owners = rn_with_scalar(b, RN_EXPR_DIV, rn_iota(b, RN_I64, count), (double)block);
    weights = rn_mul(b, weights, rn_gather(b, in[SCALES], owners, 0, 0));
    weights = rn_reshape(b, rn_cast(b, weights, in[A]->type), RN_SHAPE(width, depth));
    rn_matmul_attrs attrs = {false, rn_attr_int(b, node, "transB", 1)};
    out[0] = rn_onnx_matmul(b, in[A], weights, NULL, attrs);
}

const rn_onnx_op rn_onnx_block_ops[] = {
    {"com.microsoft.GatherBlockQuantized", 1, {3, 4}, lower_gather_blocks},
    {"com.microsoft.MatMulBnb4", 1, {3, 3}, lower_matmul_bnb4},
    {"com.microsoft.MatMulNBits", 1, {3, 6}, lower_matmul_nbits},
    {0},
};
