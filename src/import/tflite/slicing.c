/* slicing.c: operators that cut tensors apart and join them. */
#include "import/tflite/quantized.h"
#include "ops/concat.h"
#include "ops/formulas.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/scatter.h"

/* Unlike QUANTIZE, LiteRT's joins change a scale in float32. */
static rn_value *change_scale(rn_builder *b, rn_value *x, rn_tfl_affine from, rn_tfl_affine to)
{
    if (from.scale == to.scale && from.zero == to.zero)
        return x;
    float factor = from.scale * (1 / to.scale);
    x = rn_with_scalar(b, RN_EXPR_MUL, rn_cast(b, x, RN_F32), factor);
    x = rn_round_away(b, rn_with_scalar(b, RN_EXPR_SUB, x, (float)from.zero * factor));
    return rn_cast(b, rn_with_scalar(b, RN_EXPR_ADD, x, to.zero), to.type);
}

/* The inputs, with the scale of the output. */
static rn_value **parts_to_join(rn_builder *b, const rn_tfl_node *n)
{
    bool has_scale = rn_tfl_output(b, n, 0)->quantization->count == 1;
    rn_value **parts = RN_NEW(b, rn_value *, n->source->input_count);
    for (int i = 0; i < n->source->input_count; i++) {
        parts[i] = n->in[i];
        if (has_scale && rn_tfl_is_quantized(n, i))
            parts[i] =
                change_scale(b, parts[i], rn_tfl_input_affine(b, n, i), rn_tfl_output_affine(b, n));
    }
    return parts;
}

static rn_value *lower_concatenation(rn_builder *b, const rn_tfl_node *n)
{
    rn_value **parts = parts_to_join(b, n);
    int count = n->source->input_count, rank = parts[0]->shape.rank;
    rn_value *y =
        rank == 0 ? rn_stack(b, parts, count, 0)
                  : rn_concat(b, parts, count, rn_check_axis(b, rn_tfl_int(b, n, "axis"), rank));
    rn_tfl_activation activation = rn_tfl_fused_activation(b, n);
    if (activation != RN_TFL_NO_ACTIVATION && rn_tfl_is_quantized(n, 0))
        return rn_tfl_saturate(b, y, rn_tfl_output_affine(b, n), activation);
    return rn_tfl_activate(b, y, activation);
}

static rn_value *lower_pack(rn_builder *b, const rn_tfl_node *n)
{
    rn_value **parts = parts_to_join(b, n);
    int axis = rn_check_axis(b, rn_tfl_int(b, n, "axis"), parts[0]->shape.rank + 1);
    return rn_stack(b, parts, n->source->input_count, axis);
}

/* Starts are clamped so that the update fits. Trailing axes that it covers whole form the rows. */
static rn_value *lower_dynamic_update_slice(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0], *update = n->in[1];
    int rank = x->shape.rank, outer = rank;
    rn_tf_require_rank(b, update, rank, "the update");
    while (outer > 0 && rn_dim(update, outer - 1) == rn_dim(x, outer - 1))
        outer--;

    rn_value *rows = rn_scalar_int(b, RN_I32, 0);
    for (int i = 0; i < outer; i++) {
        int64_t room = rn_dim(x, i) - rn_dim(update, i);
        rn_require(b, room >= 0, "an update of shape %s does not fit into %s",
                   rn_shape_text(&update->shape).text, rn_shape_text(&x->shape).text);
        rn_value *start = rn_clamp(b, rn_tf_element(b, n->in[2], i), 0, (double)room);
        rn_value *positions =
            rn_add(b, rn_axis_index(b, RN_I32, &update->shape, i), rn_cast(b, start, RN_I32));
        rn_value *extent = rn_from_shape(rn_scalar_int(b, RN_I32, rn_dim(x, i)));
        rows = rn_add(b, rn_mul(b, rows, extent), positions);
    }
    int64_t count = rn_count(rows), inner = rn_shape_product(&x->shape, outer, rank);
    rn_value *matrix = rn_reshape(b, x, RN_SHAPE(rn_shape_product(&x->shape, 0, outer), inner));
    matrix = rn_scatter(b, matrix, rn_reshape(b, rows, RN_SHAPE(count)),
                        rn_reshape(b, update, RN_SHAPE(count, inner)), RN_SCATTER_REPLACE);
    return rn_reshape(b, matrix, x->shape);
}

const rn_tfl_operator rn_tfl_slicing_operators[] = {
    {"CONCATENATION", lower_concatenation, RN_TFL_ALL,
     RN_TFL_OPTIONS({"axis", RN_TFL_INT, 0}, {"activation", RN_TFL_BYTE, 1})},
    {"PACK", lower_pack, RN_TFL_ALL, RN_TFL_OPTIONS({"axis", RN_TFL_INT, 1})},
    {"UNPACK", rn_tfl_inherited, 1, RN_TFL_OPTIONS({"axis", RN_TFL_INT, 1}),
     .inherited = rn_tf_unpack},
    {"SPLIT", rn_tfl_inherited, 2, .inherited = rn_tf_split},
    {"SPLIT_V", rn_tfl_inherited, 3, .inherited = rn_tf_split_v},
    {"SLICE", rn_tfl_inherited, 3, .inherited = rn_tf_slice},
    {"STRIDED_SLICE", rn_tfl_inherited, 4,
     RN_TFL_OPTIONS({"begin_mask", RN_TFL_INT, 0}, {"end_mask", RN_TFL_INT, 1},
                    {"ellipsis_mask", RN_TFL_INT, 2}, {"new_axis_mask", RN_TFL_INT, 3},
                    {"shrink_axis_mask", RN_TFL_INT, 4}, {"offset", RN_TFL_BYTE, 5}),
     .inherited = rn_tf_strided_slice},
    {"DYNAMIC_UPDATE_SLICE", lower_dynamic_update_slice, 3},
    {0},
};
