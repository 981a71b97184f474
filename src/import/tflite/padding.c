/* padding.c: operators that pad a tensor, or move blocks of it between its axes. */
#include "import/tflite/quantized.h"
#include "import/tflite/spatial.h"
#include "ops/pad.h"

/* What stands for real zero in the first input; NULL if that is 0. */
static rn_value *real_zero(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0))
        return NULL;
    return rn_scalar_int(b, n->in[0]->type, rn_tfl_input_affine(b, n, 0).zero);
}

static rn_value *lower_pad(rn_builder *b, const rn_tfl_node *n)
{
    rn_pad_attrs attrs = rn_tf_read_amounts(b, n->in[1], 0, n->in[0]->shape.rank, 1);
    return rn_pad(b, n->in[0], &attrs, n->in[2] ? n->in[2] : real_zero(b, n));
}

static rn_value *lower_mirror_pad(rn_builder *b, const rn_tfl_node *n)
{
    rn_pad_attrs attrs = rn_tf_read_amounts(b, n->in[1], 0, n->in[0]->shape.rank, 1);
    attrs.mode = rn_tfl_int(b, n, "symmetric") ? RN_PAD_SYMMETRIC : RN_PAD_REFLECT;
    return rn_pad(b, n->in[0], &attrs, NULL);
}

static rn_value *lower_dilate(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    const int64_t *dilations = rn_tf_read_ints(b, n->in[1], x->shape.rank, "the dilations");
    for (int i = 0; i < x->shape.rank; i++)
        x = rn_tfl_dilate(b, x, i, dilations[i], n->in[2]);
    return x;
}

static rn_value *lower_space_to_batch(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *in[] = {n->in[0], n->in[1], n->in[2], real_zero(b, n)};
    return rn_tf_space_to_batch(b, &(rn_tf_node){n->source, in});
}

static const rn_tfl_option block_options[] = {{"block_size", RN_TFL_INT, 0}, {0}};

const rn_tfl_operator rn_tfl_padding_operators[] = {
    {"PAD", lower_pad, 2},
    {"PADV2", lower_pad, 2},
    {"MIRROR_PAD", lower_mirror_pad, 2, RN_TFL_OPTIONS({"symmetric", RN_TFL_BYTE, 0})},
    {"DILATE", lower_dilate, 3},
    {"SPACE_TO_DEPTH", rn_tfl_inherited, 1, block_options, .inherited = rn_tf_space_to_depth},
    {"DEPTH_TO_SPACE", rn_tfl_inherited, 1, block_options, .inherited = rn_tf_depth_to_space},
    {"SPACE_TO_BATCH_ND", lower_space_to_batch, 3},
    {"BATCH_TO_SPACE_ND", rn_tfl_inherited, 3, .inherited = rn_tf_batch_to_space},
    {0},
};
