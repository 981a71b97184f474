/* boxes.c: non-maximum suppression, with results of a fixed capacity. */
#include <float.h>
#include <math.h>

#include "import/tf_common/lowerings.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/suppress.h"

static rn_value *as_scalar(rn_builder *b, rn_value *x)
{
    return rn_reshape(b, x, RN_SCALAR_SHAPE);
}

rn_value *rn_tf_blank_unused(rn_builder *b, rn_value *rows, rn_value *indices)
{
    rn_value *unused = rn_with_scalar(b, RN_EXPR_LT, indices, 0);
    return rn_select(b, rn_along_axis(b, unused, 0, rows->shape.rank), rn_scalar(b, rows->type, 0),
                     rows);
}

rn_value *rn_tf_pick(rn_builder *b, rn_value *x, rn_value *indices)
{
    if (rn_dim(x, 0) == 0)
        x = rn_pad(b, x, &(rn_pad_attrs){.after = {1}}, NULL);
    return rn_tf_blank_unused(b, rn_gather(b, x, indices, 0, 0), indices);
}

rn_value *rn_tf_count_used(rn_builder *b, rn_value *indices)
{
    rn_value *used = rn_cast(b, rn_with_scalar(b, RN_EXPR_NE, indices, -1), RN_I32);
    return rn_reduce(b, used, RN_REDUCE_SUM, rn_axis(0));
}

rn_value *rn_tf_suppress(rn_builder *b, rn_value *boxes, rn_value *scores, rn_value *overlap_limit,
                         rn_value *score_limit, rn_suppress_attrs attrs)
{
    rn_node *node =
        rn_suppress(b, rn_unsqueeze(b, boxes, rn_axis(0)), rn_unsqueeze(b, scores, rn_axis(0)),
                    overlap_limit, score_limit, &attrs);
    return rn_reshape(b, node->out[0], RN_SHAPE(rn_count(node->out[0])));
}

rn_value *rn_tf_box_pair(rn_builder *b, rn_value *boxes, int which)
{
    return rn_slice(b, boxes, 1, 2 * (int64_t)which, 2);
}

/* ---- Soft suppression ---- */

static rn_value *area(rn_builder *b, rn_value *low, rn_value *high)
{
    rn_value *sides = rn_with_scalar(b, RN_EXPR_MAX, rn_sub(b, high, low), 0);
    return rn_squeeze(b, rn_reduce(b, sides, RN_REDUCE_PRODUCT, rn_axis(1)), rn_axis(1));
}

/* The intersection over union of each box with box `index`, [1]. */
static rn_value *overlaps(rn_builder *b, rn_value *boxes, rn_value *index)
{
    rn_value *low = rn_min(b, rn_tf_box_pair(b, boxes, 0), rn_tf_box_pair(b, boxes, 1));
    rn_value *high = rn_max(b, rn_tf_box_pair(b, boxes, 0), rn_tf_box_pair(b, boxes, 1));
    rn_value *own_low = rn_gather(b, low, index, 0, 0), *own_high = rn_gather(b, high, index, 0, 0);
    rn_value *shared = area(b, rn_max(b, low, own_low), rn_min(b, high, own_high));
    rn_value *both = rn_sub(b, rn_add(b, area(b, low, high), area(b, own_low, own_high)), shared);
    return rn_div(b, shared, rn_with_scalar(b, RN_EXPR_MAX, both, FLT_MIN));
}

/* Takes the best box, and lowers the scores of those that overlap it. The scores are carried, in
 * front of the node's inputs; the index and the score that are taken are collected. */
static void take_softly(rn_builder *b, const rn_source_node *node, rn_value *trip,
                        rn_value *const *loop_in, rn_value **out)
{
    (void)node;
    (void)trip;
    rn_value *scores = loop_in[0], *const *in = loop_in + 1;
    rn_value *best = rn_arg_reduce(b, scores, RN_REDUCE_ARG_MAX, 0, false);
    rn_value *score = rn_gather(b, scores, best, 0, 0);
    rn_value *found = rn_less(b, in[RN_TF_NMS_SCORE_LIMIT], score);

    rn_value *overlap = overlaps(b, in[RN_TF_NMS_BOXES], best);
    rn_value *exponent = rn_div(b, rn_mul(b, overlap, overlap), in[RN_TF_NMS_SIGMA]);
    rn_value *decay = rn_unary(b, RN_EXPR_EXP, rn_with_scalar(b, RN_EXPR_MUL, exponent, -0.5));
    rn_value *other = rn_binary(b, RN_EXPR_NE, rn_iota(b, RN_I32, rn_count(scores)), best);
    rn_value *stays = rn_binary(b, RN_EXPR_AND, rn_less(b, overlap, in[RN_TF_NMS_OVERLAP_LIMIT]),
                                rn_less(b, in[RN_TF_NMS_SCORE_LIMIT], scores));
    out[1] = rn_select(b, rn_binary(b, RN_EXPR_AND, other, stays), rn_mul(b, scores, decay),
                       rn_scalar(b, RN_F32, -INFINITY));
    out[2] = as_scalar(b, rn_select(b, found, best, rn_scalar_int(b, RN_I32, -1)));
    out[3] = as_scalar(b, score);
}

rn_value *rn_tf_suppress_softly(rn_builder *b, const rn_tf_node *n, rn_value **scores)
{
    enum { INPUT_COUNT = RN_TF_NMS_SIGMA + 1 };
    rn_value *in[1 + INPUT_COUNT] = {n->in[RN_TF_NMS_SCORES]}, *out[3];
    for (int i = 0; i < INPUT_COUNT; i++)
        in[1 + i] = n->in[i];
    rn_loop loop = {n->source, take_softly, n->in[RN_TF_NMS_CAPACITY], NULL, in, 1, INPUT_COUNT, 2};
    rn_lower_loop(b, &loop, out);
    *scores = rn_tf_blank_unused(b, out[2], out[1]);
    return out[1];
}
