/* image.c: resampling, and the boxes of detectors. Filters give float32, whatever they take. */
#include <float.h>
#include <math.h>

#include "import/tensorflow/operators.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "ops/sort.h"
#include "ops/suppress.h"

/* ---- Resizing ---- */

typedef rn_resize_table table_maker(rn_builder *b, rn_tf_resize_rule rule);

static rn_value *filter(rn_builder *b, const rn_tf_node *n, table_maker *make)
{
    rn_resize_table tables[2];
    for (int i = 0; i < 2; i++) {
        rn_tf_resize_rule rule = rn_tf_read_resize_rule(b, n, RN_TF_ROWS + i);
        rule.align_corners |= rn_tf_int(b, n, "resize_align_corners") != 0;
        tables[i] = make(b, rule);
    }
    return rn_resize(b, rn_cast(b, n->in[0], RN_F32), tables, 2);
}

static rn_resize_table linear_table(rn_builder *b, rn_tf_resize_rule rule)
{
    return rn_tf_linear_table(b, rule, false);
}

rn_value *rn_tf_bilinear(rn_builder *b, const rn_tf_node *n)
{
    return filter(b, n, linear_table);
}

static float cubic_weight(float distance, float a)
{
    float x = fabsf(distance);
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

/* Positions are rounded to 1024ths. With half-pixel centres the filter is another, and taps outside
 * the image do not count. */
static rn_resize_table cubic_table(rn_builder *b, rn_tf_resize_rule rule)
{
    enum { TAPS = 4, UNIT = 1024 };
    int32_t *positions = RN_NEW(b, int32_t, TAPS * rule.outputs);
    float *weights = RN_NEW(b, float, TAPS *rule.outputs);
    for (int64_t i = 0; i < rule.outputs; i++) {
        float position = rn_tf_scale_position(&rule, i) - (rule.half_pixel ? 0.5f : 0);
        float before = floorf(position), fraction = rintf((position - before) * UNIT) / UNIT,
              sum = 0;
        for (int tap = 0; tap < TAPS; tap++) {
            int32_t source = positions[TAPS * i + tap] = (int32_t)before - 1 + tap;
            if (!rule.half_pixel || (source >= 0 && source < rule.inputs))
                sum += weights[TAPS * i + tap] =
                    cubic_weight((float)(tap - 1) - fraction, rule.half_pixel ? -0.5f : -0.75f);
        }
        for (int tap = 0; tap < TAPS && sum != 0; tap++)
            weights[TAPS * i + tap] /= sum;
    }
    return (rn_resize_table){rule.axis, rule.outputs, TAPS, positions, weights};
}

static rn_value *lower_bicubic(rn_builder *b, const rn_tf_node *n)
{
    return filter(b, n, cubic_table);
}

/* Each input counts by how much of it the output covers. */
static rn_resize_table area_table(rn_builder *b, rn_tf_resize_rule rule)
{
    float width = rn_tf_scale_position(&rule, 1);
    int64_t taps = (int64_t)width + 2;
    int32_t *positions = RN_NEW(b, int32_t, taps * rule.outputs);
    float *weights = RN_NEW(b, float, taps *rule.outputs);
    for (int64_t i = 0; i < rule.outputs; i++) {
        float start = rn_tf_scale_position(&rule, i), end = rn_tf_scale_position(&rule, i + 1);
        for (int64_t tap = 0; tap < taps; tap++) {
            float source = floorf(start) + (float)tap;
            positions[taps * i + tap] = (int32_t)source;
            weights[taps * i + tap] =
                fmaxf(fminf(source + 1, end) - fmaxf(source, start), 0) / width;
        }
    }
    return (rn_resize_table){rule.axis, rule.outputs, taps, positions, weights};
}

static rn_value *lower_area(rn_builder *b, const rn_tf_node *n)
{
    return filter(b, n, area_table);
}

/* ---- Crops ---- */

/* Where the samples of each box lie on one axis: [boxes, samples, 1] or [boxes, 1, samples]. */
static rn_value *sample_positions(rn_builder *b, rn_value *boxes, int side, int64_t extent,
                                  int64_t samples)
{
    rn_value *start = rn_unsqueeze(b, rn_slice(b, boxes, 1, side, 1), rn_axis(2));
    rn_value *end = rn_unsqueeze(b, rn_slice(b, boxes, 1, 2 + side, 1), rn_axis(2));
    rn_value *span = rn_from_shape(rn_scalar(b, RN_F32, (double)extent - 1));
    if (samples == 1)
        return rn_mul(b, rn_with_scalar(b, RN_EXPR_MUL, rn_add(b, start, end), 0.5), span);
    rn_value *step =
        rn_with_scalar(b, RN_EXPR_DIV, rn_mul(b, rn_sub(b, end, start), span), (double)samples - 1);
    rn_value *counts = rn_along_axis(b, rn_iota(b, RN_F32, samples), 1 + side, 3);
    return rn_add(b, rn_mul(b, start, span), rn_mul(b, counts, step));
}

typedef struct {
    rn_value *neighbours[2]; /* RN_I32, within the image */
    rn_value *fraction, *is_inside;
} samples;

static samples locate(rn_builder *b, rn_value *positions, int64_t extent, bool nearest)
{
    rn_value *within = rn_clamp(b, positions, 0, (double)extent - 1);
    rn_value *before = nearest ? rn_round_away(b, within) : rn_unary(b, RN_EXPR_FLOOR, within);
    return (samples){
        {rn_cast(b, before, RN_I32), rn_cast(b, rn_unary(b, RN_EXPR_CEIL, within), RN_I32)},
        rn_unsqueeze(b, rn_sub(b, within, before), rn_axis(3)),
        rn_unsqueeze(b, rn_equal(b, within, positions), rn_axis(3))};
}

static rn_value *between(rn_builder *b, rn_value *const ends[2], rn_value *fraction)
{
    return rn_add(b, ends[0], rn_mul(b, rn_sub(b, ends[1], ends[0]), fraction));
}

static rn_value *lower_crop_and_resize(rn_builder *b, const rn_tf_node *n)
{
    static const char *const methods[] = {"bilinear", "nearest", NULL};
    bool nearest = rn_attr_choice(b, n->source, "method", methods);
    rn_value *x = n->in[0], *boxes = n->in[1];
    rn_tf_require_rank(b, x, 4, "the input");
    rn_tf_require_rank(b, boxes, 2, "the boxes");
    const int64_t *size = rn_tf_read_ints(b, n->in[3], 2, "the size");
    int64_t height = rn_dim(x, 1), width = rn_dim(x, 2);
    samples rows = locate(b, sample_positions(b, boxes, 0, height, size[0]), height, nearest);
    samples columns = locate(b, sample_positions(b, boxes, 1, width, size[1]), width, nearest);

    rn_value *pixels = rn_reshape(b, x, RN_SHAPE(rn_shape_product(&x->shape, 0, 3), rn_dim(x, 3)));
    rn_value *top =
        rn_with_scalar(b, RN_EXPR_MUL, rn_along_axis(b, n->in[2], 0, 3), (double)height);
    rn_value *lines[2], *corners[2][2];
    for (int i = 0; i < 2; i++) {
        rn_value *left =
            rn_with_scalar(b, RN_EXPR_MUL, rn_add(b, top, rows.neighbours[i]), (double)width);
        for (int k = 0; k < 2; k++)
            corners[i][k] = rn_cast(
                b, rn_gather(b, pixels, rn_add(b, left, columns.neighbours[k]), 0, 0), RN_F32);
        lines[i] = between(b, corners[i], columns.fraction);
    }
    return rn_select(b, rn_binary(b, RN_EXPR_AND, rows.is_inside, columns.is_inside),
                     nearest ? corners[0][0] : between(b, lines, rows.fraction),
                     rn_scalar(b, RN_F32, rn_attr_float(b, n->source, "extrapolation_value", 0)));
}

/* ---- Non-maximum suppression ---- */

/* The variant is the version. Later ones move attributes to inputs, and add outputs. */
static rn_value *lower_suppression(rn_builder *b, const rn_tf_node *n)
{
    rn_value *in[] = {n->in[0], n->in[1], n->in[2], n->in[3], n->in[4], n->in[5]};
    rn_tf_require_rank(b, in[RN_TF_NMS_BOXES], 2, "the boxes");
    rn_tf_require_rank(b, in[RN_TF_NMS_SCORES], 1, "the scores");
    if (n->variant < 2)
        in[RN_TF_NMS_OVERLAP_LIMIT] =
            rn_scalar(b, RN_F32, rn_attr_float(b, n->source, "iou_threshold", 0.5f));
    if (n->variant < 3)
        in[RN_TF_NMS_SCORE_LIMIT] = rn_scalar(b, RN_F32, -FLT_MAX);
    rn_suppress_attrs attrs = {rn_read_int(b, in[RN_TF_NMS_CAPACITY])};
    bool pads = rn_tf_int(b, n, "pad_to_max_output_size");
    if (!pads)
        attrs.capacity = rn_min_i64(attrs.capacity, rn_count(in[RN_TF_NMS_SCORES]));

    rn_value *indices, *scores;
    if (n->variant == 5 && rn_count(in[RN_TF_NMS_SCORES]) > 0 && attrs.capacity > 0 &&
        rn_read_float(b, in[RN_TF_NMS_SIGMA]) > 0) {
        in[RN_TF_NMS_OVERLAP_LIMIT] = rn_scalar(b, RN_F32, INFINITY); /* scores only decay */
        indices = rn_tf_suppress_softly(b, &(rn_tf_node){n->source, in}, &scores);
    } else {
        indices = rn_tf_suppress(b, in[RN_TF_NMS_BOXES],
                                 rn_unsqueeze(b, in[RN_TF_NMS_SCORES], rn_axis(0)),
                                 in[RN_TF_NMS_OVERLAP_LIMIT], in[RN_TF_NMS_SCORE_LIMIT], attrs);
        scores = rn_tf_pick(b, in[RN_TF_NMS_SCORES], indices);
    }
    rn_value *count = rn_reshape(b, rn_tf_count_used(b, indices), RN_SCALAR_SHAPE);
    int64_t kept = pads ? attrs.capacity : rn_read_int(b, count);
    n->out[1] = rn_slice(b, scores, 0, 0, kept);
    n->out[n->variant == 5 ? 2 : 1] = count;
    return rn_with_scalar(b, RN_EXPR_MAX, rn_slice(b, indices, 0, 0, kept), 0);
}

/* The best boxes of each image, over all classes; the rest is zeros. Boxes are [images, count,
 * classes or 1, 4], and scores [images, count, classes]. */
static rn_value *lower_combined_suppression(rn_builder *b, const rn_tf_node *n)
{
    enum { BOXES, SCORES, PER_CLASS, TOTAL, OVERLAP_LIMIT, SCORE_LIMIT };
    rn_tf_require_rank(b, n->in[BOXES], 4, "the boxes");
    rn_tf_require_rank(b, n->in[SCORES], 3, "the scores");
    rn_value *scores = rn_move_axis(b, n->in[SCORES], 2, 1);
    int64_t images = rn_dim(scores, 0), classes = rn_dim(scores, 1), count = rn_dim(scores, 2);
    int64_t per_class = rn_read_int(b, n->in[PER_CLASS]), total = rn_read_int(b, n->in[TOTAL]);
    if (rn_tf_int(b, n, "pad_per_class"))
        total = rn_min_i64(total, rn_check_product(b, per_class, classes));
    per_class = rn_min_i64(per_class, count);
    rn_value *boxes =
        rn_broadcast(b, rn_move_axis(b, n->in[BOXES], 2, 1), RN_SHAPE(images, classes, count, 4));
    rn_node *node =
        rn_suppress(b, rn_reshape(b, boxes, RN_SHAPE(images * classes, count, 4)),
                    rn_reshape(b, scores, RN_SHAPE(images * classes, 1, count)),
                    n->in[OVERLAP_LIMIT], n->in[SCORE_LIMIT], &(rn_suppress_attrs){per_class});

    rn_value *taken = rn_reshape(b, node->out[0], RN_SHAPE(images, classes, per_class));
    rn_value *unused = rn_scalar(b, RN_F32, -INFINITY), *zero = rn_scalar(b, RN_F32, 0);
    scores = rn_select(b, rn_with_scalar(b, RN_EXPR_LT, taken, 0), unused,
                       rn_gather(b, scores, taken, 2, 2));
    boxes =
        rn_reshape(b, rn_gather(b, boxes, taken, 2, 2), RN_SHAPE(images, classes * per_class, 4));
    rn_sort_attrs best = {1, rn_min_i64(total, classes * per_class), .descending = true};
    rn_node *sort = rn_sort(b, rn_reshape(b, scores, RN_SHAPE(images, classes * per_class)), &best);
    boxes = rn_gather(b, boxes, sort->out[1], 1, 1);
    if (rn_attr_int(b, n->source, "clip_boxes", true))
        boxes = rn_clamp(b, boxes, 0, 1);

    rn_value *used = rn_less(b, unused, sort->out[0]);
    rn_value *labels =
        rn_cast(b, rn_with_scalar(b, RN_EXPR_DIV, sort->out[1], (double)per_class), RN_F32);
    rn_pad_attrs rest = {RN_PAD_CONSTANT, .after = {0, total - best.keep}};
    n->out[1] = rn_pad(b, rn_select(b, used, sort->out[0], zero), &rest, NULL);
    n->out[2] = rn_pad(b, rn_select(b, used, labels, zero), &rest, NULL);
    n->out[3] = rn_squeeze(b, rn_reduce(b, rn_cast(b, used, RN_I32), RN_REDUCE_SUM, rn_axis(1)),
                           rn_axis(1));
    return rn_pad(b, rn_select(b, rn_unsqueeze(b, used, rn_axis(2)), boxes, zero), &rest, NULL);
}

const rn_tf_operator rn_tf_image_operators[] = {
    {"ResizeNearestNeighbor", rn_tf_nearest, 2},
    {"ResizeBilinear", rn_tf_bilinear, 2},
    {"ResizeBicubic", lower_bicubic, 2},
    {"ResizeArea", lower_area, 2},
    {"CropAndResize", lower_crop_and_resize, 4},
    {"NonMaxSuppression", lower_suppression, 3, 1},
    {"NonMaxSuppressionV2", lower_suppression, 4, 2},
    {"NonMaxSuppressionV3", lower_suppression, 5, 3},
    {"NonMaxSuppressionV4", lower_suppression, 5, 4, .outputs = "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", lower_suppression, 6, 5,
     .outputs = "selected_indices selected_scores valid_outputs"},
    {"CombinedNonMaxSuppression", lower_combined_suppression, 6,
     .outputs = "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
    {0},
};
