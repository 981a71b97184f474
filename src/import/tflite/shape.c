/* shape.c: operators that measure, reshape, permute, repeat or generate a tensor. */
#include "import/tflite/operators.h"

static rn_value *lower_shape(rn_builder *b, const rn_tfl_node *n)
{
    return rn_shape_of(b, n->in[0], rn_tfl_output(b, n, 0)->type);
}

const rn_tfl_operator rn_tfl_shape_operators[] = {
    {"SHAPE", lower_shape, 1},
    {"RANK", rn_tfl_inherited, 1, .inherited = rn_tf_rank},
    {"BROADCAST_ARGS", rn_tfl_inherited, 2, .inherited = rn_tf_broadcast_args},
    {"RESHAPE", rn_tfl_inherited, 1, RN_TFL_OPTIONS({"new_shape", RN_TFL_INTS, 0}),
     .inherited = rn_tf_reshape},
    {"SQUEEZE", rn_tfl_inherited, 1, RN_TFL_OPTIONS({"squeeze_dims", RN_TFL_INTS, 0}),
     .inherited = rn_tf_squeeze},
    {"EXPAND_DIMS", rn_tfl_inherited, 2, .inherited = rn_tf_expand_dims},
    {"TRANSPOSE", rn_tfl_inherited, 2, .inherited = rn_tf_transpose},
    {"REVERSE_V2", rn_tfl_inherited, 2, .inherited = rn_tf_reverse},
    {"TILE", rn_tfl_inherited, 2, .inherited = rn_tf_tile},
    {"BROADCAST_TO", rn_tfl_inherited, 2, .inherited = rn_tf_broadcast_to},
    {"FILL", rn_tfl_inherited, 2, .inherited = rn_tf_fill},
    {"ZEROS_LIKE", rn_tfl_inherited, 1, .inherited = rn_tf_zeros_like},
    {"RANGE", rn_tfl_inherited, 3, .inherited = rn_tf_range},
    {0},
};
