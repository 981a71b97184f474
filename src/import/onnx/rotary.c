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

    /* Where the features are whole groups of as many as are turned, choosing the first group saves
     * the steps that would cut it out and put it back. */
    int64_t groups = pairs > 0 && rn_dim(x, WIDTH) % (2 * pairs) == 0
                         ? rn_max_i64(rn_dim(x, WIDTH) / (2 * pairs), 1)
                         : 1;
    int64_t width = 2 * pairs * groups;
    rn_value *turned = rn_slice(b, x, WIDTH, 0, width);
    rn_shape paired = turned->shape;
    paired.dims[WIDTH] = groups;
    rn_push_dim(b, &paired, interleaved ? pairs : 2);
    rn_push_dim(b, &paired, interleaved ? 2 : pairs);
    int member = WIDTH + 1 + interleaved;

    /* (u, v) becomes (u, v) cos + (v, u) (-sin, sin). */
    rn_axes added = rn_axis(HEADS) | rn_axis(WIDTH) | rn_axis(member);
    cosines = rn_unsqueeze(b, rn_onnx_widen(b, cosines), added);
    sines = rn_unsqueeze(b, rn_onnx_widen(b, sines), added);
    sines = rn_concat(b, (rn_value *[]){rn_unary(b, RN_EXPR_NEG, sines), sines}, 2, member);
    rn_value *uv = rn_reshape(b, turned, paired), *vu = rn_flip(b, uv, rn_axis(member));
    rn_value *y = rn_add(b, rn_mul(b, cosines, uv), rn_mul(b, sines, vu));
    if (groups > 1) {
        rn_value *group = rn_axis_index(b, RN_I32, &paired, WIDTH);
        y = rn_select(b, rn_with_scalar(b, RN_EXPR_EQ, group, 0), y, uv);
    }
    rn_value *parts[] = {rn_reshape(b, rn_cast(b, y, x->type), turned->shape),
                         rn_slice(b, x, WIDTH, width, rn_dim(x, WIDTH) - width)};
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

/* From [3, batch, tokens, pairs], each pair's entry on its own axis: time, height or width. Passes
 * merge equal formulas but not equal tables, so this way all layers share the result. */
static rn_value *pick_axes(rn_builder *b, const rn_source_node *node, rn_value *entries)
{
    int64_t pairs = rn_dim(entries, -1);
    const int64_t *sections = rn_onnx_ints_or(b, node, "mrope_section", 3, -1);
    rn_require(b,
               sections[0] >= 0 && sections[1] >= 0 && sections[2] >= 0 &&
                   rn_check_sum(b, sections[0], rn_check_sum(b, sections[1], sections[2])) == pairs,
               "'mrope_section' must split %" PRId64 " pairs in three", pairs);
    bool alternate = rn_attr_int(b, node, "mrope_layout", 0);
    rn_value *pair = rn_iota(b, RN_I32, pairs), *picked = rn_slice(b, entries, 0, 0, 1);
    for (int64_t axis = 1, first = sections[0]; axis < 3; first += sections[axis++]) {
        rn_value *before =
            rn_with_scalar(b, RN_EXPR_LT, pair, (double)(alternate ? 3 * sections[axis] : first));
        rn_value *own = rn_slice(b, entries, 0, axis, 1);
        if (alternate) {
            rn_value *turn = rn_with_scalar(b, RN_EXPR_REM, pair, 3);
            turn = rn_with_scalar(b, RN_EXPR_EQ, turn, (double)axis);
            picked = rn_select(b, rn_binary(b, RN_EXPR_AND, turn, before), own, picked);
        } else {
            picked = rn_select(b, before, picked, own);
        }
    }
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
            in[i] = pick_axes(b, node, in[i]);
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
