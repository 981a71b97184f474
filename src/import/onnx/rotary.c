/* rotary.c: rotary position embeddings, standard and com.microsoft. */
#include <inttypes.h>

#include "import/onnx/attention.h"
#include "import/onnx/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"

enum { BATCH, HEADS, TOKENS, WIDTH };

rn_value *rn_onnx_rotate(rn_builder *b, rn_value *x, rn_value *cosines, rn_value *sines,
                         bool interleaved)
{
    rn_onnx_check_rank(b, x, "the input", 4, 4);
    rn_onnx_check_rank(b, cosines, "the cosines", 3, 3);
    rn_onnx_check_shape(b, sines, "the sines", cosines->shape);
    int64_t pairs = rn_dim(cosines, 2);
    rn_value *turned = rn_slice(b, x, WIDTH, 0, 2 * pairs);
    rn_shape paired = turned->shape;
    paired.dims[WIDTH] = interleaved ? pairs : 2;
    rn_push_dim(b, &paired, interleaved ? 2 : pairs);
    int member = WIDTH + interleaved;

    /* (u, v) becomes (u, v) cos + (v, u) (-sin, sin). */
    rn_axes added = rn_axis(HEADS) | rn_axis(member);
    cosines = rn_unsqueeze(b, cosines, added);
    sines = rn_unsqueeze(b, sines, added);
    sines = rn_concat(b, (rn_value *[]){rn_unary(b, RN_EXPR_NEG, sines), sines}, 2, member);
    rn_value *uv = rn_reshape(b, turned, paired), *vu = rn_flip(b, uv, rn_axis(member));
    rn_value *y =
        rn_add(b, rn_mul(b, rn_onnx_widen(b, uv), cosines), rn_mul(b, rn_onnx_widen(b, vu), sines));
    rn_value *parts[] = {rn_reshape(b, rn_cast(b, y, x->type), turned->shape),
                         rn_slice(b, x, WIDTH, 2 * pairs, rn_dim(x, WIDTH) - 2 * pairs)};
    return rn_concat(b, parts, 2, WIDTH);
}

static void lower_rotary_embedding(rn_builder *b, const rn_source_node *node, rn_value **in,
                                   rn_value **out)
{
    bool packed = in[0]->shape.rank == 3;
    rn_value *x =
        packed ? rn_onnx_split_heads(b, in[0], rn_attr_int(b, node, "num_heads", 0)) : in[0];
    rn_value *cosines = in[3] ? rn_gather(b, in[1], in[3], 0, 0) : in[1];
    rn_value *sines = in[3] ? rn_gather(b, in[2], in[3], 0, 0) : in[2];
    rn_value *y = rn_onnx_rotate(b, x, cosines, sines, rn_attr_int(b, node, "interleaved", 0));
    int64_t turned = rn_attr_int(b, node, "rotary_embedding_dim", 0);
    rn_require(b, rn_dim(cosines, 2) == (turned ? turned : rn_dim(x, WIDTH)) / 2,
               "the caches need an entry for each pair of turned features");
    out[0] = packed ? rn_onnx_merge_heads(b, y) : y;
}

enum { ONE_AXIS, THREE_AXES };

/* Which of time, height and width turns each pair of features. */
static rn_value *axis_of_pairs(rn_builder *b, const rn_source_node *node, int64_t pairs)
{
    const int64_t *sections = rn_onnx_ints_or(b, node, "mrope_section", 3, -1);
    rn_require(b,
               sections[0] >= 0 && sections[1] >= 0 && sections[2] >= 0 &&
                   rn_check_sum(b, sections[0], rn_check_sum(b, sections[1], sections[2])) == pairs,
               "'mrope_section' must split %" PRId64 " pairs in three", pairs);
    bool alternate = rn_attr_int(b, node, "mrope_layout", 0);
    int32_t *axes = RN_NEW(b, int32_t, pairs);
    for (int64_t i = 0; i < pairs; i++) {
        if (alternate)
            axes[i] = i / 3 < sections[i % 3] ? (int32_t)(i % 3) : 0;
        else
            axes[i] = (i >= sections[0]) + (i >= sections[0] + sections[1]);
    }
    return rn_constant(b, RN_I32, RN_SHAPE(pairs), axes);
}

/* From [3, batch, tokens, pairs], each pair's entry on its own axis. */
static rn_value *pick_axes(rn_builder *b, rn_value *entries, rn_value *axes)
{
    rn_value *picked = rn_slice(b, entries, 0, 0, 1);
    for (int axis = 1; axis < 3; axis++)
        picked = rn_select(b, rn_with_scalar(b, RN_EXPR_EQ, axes, axis),
                           rn_slice(b, entries, 0, axis, 1), picked);
    return rn_squeeze(b, picked, rn_axis(0));
}

static void lower_microsoft_rotary(rn_builder *b, const rn_source_node *node, rn_value **in,
                                   rn_value **out)
{
    enum { INPUT, POSITIONS, COSINES, SINES };
    bool three_axes = rn_onnx_variant(node) == THREE_AXES;
    if (rn_attr_int(b, node, "is_packed_batching", 0))
        rn_refuse(b, "'is_packed_batching' is not supported");
    if (three_axes && rn_attr_float(b, node, "scale", 1) != 1)
        rn_refuse(b, "a 'scale' other than 1 is not supported");
    rn_onnx_check_rank(b, in[INPUT], "the input", 3, 4);
    rn_onnx_check_rank(b, in[COSINES], "the cosines", 2, 2);
    int64_t turned = rn_attr_int(b, node, "rotary_embedding_dim", 0);
    int64_t pairs = turned ? turned / 2 : rn_dim(in[COSINES], 1);
    rn_require(b, pairs >= 1, "no features are turned");

    rn_value *x = in[INPUT], *positions = in[POSITIONS];
    bool packed = x->shape.rank == 3;
    int64_t heads = rn_attr_int(b, node, "num_heads", 0);
    if (packed)
        x = rn_onnx_split_heads(b, x, heads ? heads : rn_dim(x, 2) / 2 / pairs);
    if (three_axes) {
        rn_onnx_check_shape(b, positions, "'position_ids'",
                            RN_SHAPE(3, rn_dim(x, BATCH), rn_dim(x, TOKENS)));
    } else if (positions->shape.rank < 2) { /* that of the first token */
        rn_value *steps = rn_iota(b, positions->type, rn_dim(x, TOKENS));
        positions = rn_add(b, rn_along_axis(b, steps, 1, 2), rn_onnx_scalar(b, positions));
    }
    for (int i = COSINES; i <= SINES; i++) {
        in[i] = rn_gather(b, rn_slice(b, in[i], 1, 0, pairs), positions, 0, 0);
        if (three_axes)
            in[i] = pick_axes(b, in[i], axis_of_pairs(b, node, pairs));
    }
    x = rn_onnx_rotate(b, x, in[COSINES], in[SINES], rn_attr_int(b, node, "interleaved", 0));
    out[0] = packed ? rn_onnx_merge_heads(b, x) : x;
}

const rn_onnx_op rn_onnx_rotary_ops[] = {
    {"RotaryEmbedding", 23, {3, 4}, lower_rotary_embedding},
    {"com.microsoft.MRotaryEmbedding", 1, {4, 4}, lower_microsoft_rotary, THREE_AXES},
    {"com.microsoft.RotaryEmbedding", 1, {4, 4}, lower_microsoft_rotary, ONE_AXIS},
    {0},
};
