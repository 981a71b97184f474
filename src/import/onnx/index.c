/* index.c: operators that pick or place elements by position. */
#include "import/onnx/operators.h"

#include <inttypes.h>

#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/overwrite.h"
#include "ops/reshape.h"

/* ---- Gathering ---- */

static void lower_gather(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    out[0] = rn_onnx_take(b, in[0], in[1], rn_onnx_axis(b, node, 0, in[0]->shape.rank));
}

static void lower_gather_elements(rn_builder *b, const rn_source_node *node, rn_value **in,
                                  rn_value **out)
{
    out[0] = rn_gather_elements(b, in[0], in[1], rn_onnx_axis(b, node, 0, in[0]->shape.rank));
}

static void lower_gather_nd(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    int batch_rank = rn_check_axis(b, rn_attr_int(b, node, "batch_dims", 0), in[1]->shape.rank);
    out[0] = rn_gather_nd(b, in[0], in[1], batch_rank);
}

static void lower_reverse_sequence(rn_builder *b, const rn_source_node *node, rn_value **in,
                                   rn_value **out)
{
    rn_value *x = in[0];
    int batch = rn_check_axis(b, rn_attr_int(b, node, "batch_axis", 1), 2);
    rn_onnx_check_rank(b, x, "the input", 2, RN_MAX_RANK);
    rn_onnx_check_shape(b, in[1], "'sequence_lens'", RN_SHAPE(rn_dim(x, batch)));
    rn_require(b, rn_attr_int(b, node, "time_axis", 0) == 1 - batch,
               "time and batch must be the first two axes");
    rn_value *step = rn_iota(b, in[1]->type, rn_dim(x, 1 - batch));
    rn_value *length = rn_along_axis(b, in[1], 0, 2);
    rn_value *mirrored = rn_with_scalar(b, RN_EXPR_SUB, rn_sub(b, length, step), 1);
    rn_value *sources = rn_select(b, rn_less(b, step, length), mirrored, step);
    out[0] = rn_move_axis(b, rn_gather(b, rn_move_axis(b, x, batch, 0), sources, 1, 1), 0, batch);
}

/* ---- Scattering ---- */

enum { BY_ELEMENT, BY_COORDINATES };

static rn_value *scatter(rn_builder *b, const rn_source_node *node, rn_value *x, rn_value *indices,
                         rn_value *updates, rn_scatter_kind kind)
{
    if (rn_onnx_variant(node) == BY_COORDINATES)
        return rn_scatter_nd(b, x, indices, updates, kind);
    return rn_scatter_elements(b, x, indices, updates, rn_onnx_axis(b, node, 0, x->shape.rank),
                               kind);
}

/* The mean of each element and its updates; for integers, rounded down. */
static rn_value *scatter_mean(rn_builder *b, const rn_source_node *node, rn_value **in)
{
    rn_type type = in[0]->type;
    bool real = rn_type_is_float(type);
    rn_type wide = real ? rn_compute_type(type) : rn_type_is_signed(type) ? RN_I64 : RN_U64;
    rn_value *sums =
        scatter(b, node, rn_cast(b, in[0], wide), in[1], rn_cast(b, in[2], wide), RN_SCATTER_ADD);
    rn_value *counts = scatter(b, node, rn_fill(b, wide, in[0]->shape, 1), in[1],
                               rn_fill(b, wide, in[2]->shape, 1), RN_SCATTER_ADD);
    return rn_cast(b, real ? rn_div(b, sums, counts) : rn_floor_div(b, sums, counts), type);
}

static void lower_scatter(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    static const char *const names[] = {"none", "add", "mul", "min", "max", "mean", NULL};
    static const rn_scatter_kind kinds[] = {RN_SCATTER_REPLACE, RN_SCATTER_ADD, RN_SCATTER_MUL,
                                            RN_SCATTER_MIN, RN_SCATTER_MAX};
    size_t choice = (size_t)rn_attr_choice(b, node, "reduction", names);
    out[0] = choice < RN_COUNT_OF(kinds) ? scatter(b, node, in[0], in[1], in[2], kinds[choice])
                                         : scatter_mean(b, node, in);
}

/* Writes each batch row's update into a cache, from a position of its own. */
static void lower_tensor_scatter(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    static const char *const modes[] = {"linear", "circular", NULL};
    rn_value *cache = in[0], *update = in[1];
    int axis = rn_onnx_axis(b, node, -2, cache->shape.rank);
    rn_require(b, axis > 0, "cannot write along the batch axis");
    rn_onnx_check_rank(b, update, "the update", cache->shape.rank, cache->shape.rank);

    if (!rn_attr_choice(b, node, "mode", modes)) {
        rn_value *starts = in[2] ? in[2] : rn_scalar_int(b, RN_I64, 0);
        out[0] = rn_overwrite(b, cache, update, starts, axis, rn_dim(cache, axis));
        return;
    }

    rn_value *positions = rn_axis_index(b, RN_I64, &update->shape, axis);
    if (in[2])
        positions = rn_add(b, positions, rn_along_axis(b, in[2], 0, update->shape.rank));
    positions = rn_floor_mod(b, positions, rn_onnx_extent(b, cache, axis));
    positions = rn_broadcast(b, positions, update->shape);
    out[0] = rn_scatter_elements(b, cache, positions, update, axis, RN_SCATTER_REPLACE);
}

/* ---- Masks by position ---- */

static void lower_one_hot(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int64_t depth = rn_read_int(b, in[1]);
    rn_require(b, depth >= 1 && depth <= INT32_MAX, "the depth is %" PRId64, depth);
    rn_onnx_check_rank(b, in[0], "'indices'", 0, RN_MAX_RANK - 1);
    int rank = in[0]->shape.rank + 1, axis = rn_onnx_axis(b, node, -1, rank);
    rn_value *index = rn_unsqueeze(b, rn_cast(b, in[0], RN_I64), rn_axis(axis));
    index = rn_select(b, rn_with_scalar(b, RN_EXPR_LT, index, 0),
                      rn_with_scalar(b, RN_EXPR_ADD, index, (double)depth), index);
    rn_value *hot = rn_equal(b, index, rn_along_axis(b, rn_iota(b, RN_I64, depth), axis, rank));
    rn_value *values = rn_reshape(b, in[2], RN_SHAPE(2));
    out[0] = rn_select(b, hot, rn_slice(b, values, 0, 1, 1), rn_slice(b, values, 0, 0, 1));
}

/* For each element of a matrix, the number of its diagonal: column minus row. */
static rn_value *diagonals(rn_builder *b, const rn_value *x)
{
    rn_shape matrix = RN_SHAPE(rn_dim(x, -2), rn_dim(x, -1));
    return rn_sub(b, rn_axis_index(b, RN_I64, &matrix, 1), rn_axis_index(b, RN_I64, &matrix, 0));
}

static void lower_trilu(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_check_rank(b, in[0], "the input", 2, RN_MAX_RANK);
    rn_value *k = in[1] ? rn_onnx_scalar(b, in[1]) : rn_scalar_int(b, RN_I64, 0);
    rn_value *diagonal = diagonals(b, in[0]);
    rn_value *kept = rn_attr_int(b, node, "upper", 1) ? rn_binary(b, RN_EXPR_LE, k, diagonal)
                                                      : rn_binary(b, RN_EXPR_LE, diagonal, k);
    out[0] = rn_onnx_keep_where(b, kept, in[0], 0);
}

static void lower_eye_like(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_check_rank(b, in[0], "the input", 2, 2);
    rn_value *k = rn_scalar_int(b, RN_I64, rn_attr_int(b, node, "k", 0));
    out[0] = rn_cast(b, rn_equal(b, diagonals(b, in[0]), k),
                     rn_onnx_type_attr(b, node, "dtype", in[0]->type));
}

const rn_onnx_op rn_onnx_index_ops[] = {
    {"EyeLike", 9, {1, 1}, lower_eye_like},
    {"Gather", 1, {2, 2}, lower_gather},
    {"GatherElements", 11, {2, 2}, lower_gather_elements},
    {"GatherND", 11, {2, 2}, lower_gather_nd},
    {"OneHot", 9, {3, 3}, lower_one_hot},
    {"ReverseSequence", 10, {2, 2}, lower_reverse_sequence},
    {"Scatter", 9, {3, 3}, lower_scatter, BY_ELEMENT},
    {"ScatterElements", 11, {3, 3}, lower_scatter, BY_ELEMENT},
    {"ScatterND", 11, {3, 3}, lower_scatter, BY_COORDINATES},
    {"TensorScatter", 24, {2, 3}, lower_tensor_scatter},
    {"Trilu", 14, {1, 2}, lower_trilu},
    {0},
};
