/* detection.c: non-maximum suppression, alone and as the last step of an SSD detector. Results have
 * a fixed capacity, are padded with zeros, and come with their count. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "import/tflite/quantized.h"
#include "import/tflite/spatial.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/sort.h"
#include "ops/suppress.h"

/* ---- NON_MAX_SUPPRESSION ---- */

static rn_value *lower_non_max_suppression(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *const *in = n->in, *indices, *scores;
    rn_tf_require_rank(b, in[RN_TF_NMS_BOXES], 2, "the boxes");
    rn_tf_require_rank(b, in[RN_TF_NMS_SCORES], 1, "the scores");
    rn_suppress_attrs attrs = {rn_read_int(b, in[RN_TF_NMS_CAPACITY])};
    if (in[RN_TF_NMS_SIGMA] && rn_count(in[RN_TF_NMS_SCORES]) > 0 && attrs.capacity > 0 &&
        rn_read_int(b, rn_less(b, rn_scalar(b, RN_F32, 0), in[RN_TF_NMS_SIGMA]))) {
        indices = rn_tf_suppress_softly(b, &(rn_tf_node){n->source, in}, &scores);
    } else {
        /* Here an overlap that equals the limit suppresses too, so take the float below it. */
        rn_value *limit =
            rn_with_scalar(b, RN_EXPR_MUL, in[RN_TF_NMS_OVERLAP_LIMIT], 1 - FLT_EPSILON / 2);
        indices = rn_tf_suppress(
            b, in[RN_TF_NMS_BOXES], rn_unsqueeze(b, in[RN_TF_NMS_SCORES], rn_axis(0)),
            rn_with_scalar(b, RN_EXPR_SUB, limit, FLT_MIN), in[RN_TF_NMS_SCORE_LIMIT], attrs);
        scores = rn_tf_pick(b, in[RN_TF_NMS_SCORES], indices);
    }
    n->out[1] = scores;
    n->out[in[RN_TF_NMS_SIGMA] ? 2 : 1] =
        rn_reshape(b, rn_tf_count_used(b, indices), RN_SCALAR_SHAPE);
    return rn_with_scalar(b, RN_EXPR_MAX, indices, 0);
}

/* ---- TFLite_Detection_PostProcess ---- */

enum { SSD_OFFSETS, SSD_SCORES, SSD_ANCHORS };

/* For each detection: its box (or -1), its class and its score. */
typedef struct {
    rn_value *boxes, *classes, *scores;
    rn_value *count;
} detections;

/* An input [1, anchors, numbers] as a matrix of floats. */
static rn_value *per_anchor(rn_builder *b, const rn_tfl_node *n, int input)
{
    rn_tf_require_rank(b, n->in[input], 3, "a prediction");
    return rn_squeeze(b, rn_tfl_real_input(b, n, input), rn_axis(0));
}

static rn_value *divide_by_options(rn_builder *b, const rn_tfl_node *n, rn_value *pairs,
                                   const char *first, const char *second)
{
    float divisors[] = {rn_tfl_float(b, n, first), rn_tfl_float(b, n, second)};
    return rn_div(b, pairs, rn_constant(b, RN_F32, RN_SHAPE(2), divisors));
}

/* Anchors and offsets are a centre and a size; boxes are two corners. */
static rn_value *decode_boxes(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *offsets = per_anchor(b, n, SSD_OFFSETS);
    rn_value *anchors = rn_tfl_real_input(b, n, SSD_ANCHORS);
    rn_tf_require_rank(b, anchors, 2, "the anchors");
    rn_value *moves = divide_by_options(b, n, rn_tf_box_pair(b, offsets, 0), "y_scale", "x_scale");
    rn_value *growths =
        divide_by_options(b, n, rn_tf_box_pair(b, offsets, 1), "h_scale", "w_scale");

    rn_value *centres =
        rn_add(b, rn_mul(b, moves, rn_tf_box_pair(b, anchors, 1)), rn_tf_box_pair(b, anchors, 0));
    rn_value *sizes = rn_mul(b, rn_unary(b, RN_EXPR_EXP, growths), rn_tf_box_pair(b, anchors, 1));
    rn_value *halves = rn_with_scalar(b, RN_EXPR_MUL, sizes, 0.5);
    return rn_concat(b, (rn_value *[]){rn_sub(b, centres, halves), rn_add(b, centres, halves)}, 2,
                     1);
}

static rn_value *suppress_by_options(rn_builder *b, const rn_tfl_node *n, rn_value *boxes,
                                     rn_value *scores, const char *capacity)
{
    return rn_tf_suppress(b, boxes, scores,
                          rn_scalar(b, RN_F32, rn_tfl_float(b, n, "nms_iou_threshold")),
                          rn_scalar(b, RN_F32, rn_tfl_float(b, n, "nms_score_threshold")),
                          (rn_suppress_attrs){rn_tfl_int(b, n, capacity), .limit_passes = true});
}

/* Crops or pads the last axis. */
static rn_value *fit(rn_builder *b, rn_value *x, int64_t extent, double filler)
{
    return rn_tfl_pad_axis(b, x, x->shape.rank - 1, 0, extent - rn_dim(x, -1),
                           rn_scalar(b, x->type, filler));
}

/* Boxes compete by their best class, and each that remains reports its best few. */
static detections detect_across_classes(rn_builder *b, const rn_tfl_node *n, rn_value *boxes,
                                        rn_value *scores)
{
    rn_value *best = rn_reduce(b, scores, RN_REDUCE_MAX, rn_axis(1));
    rn_value *taken =
        suppress_by_options(b, n, boxes, rn_move_axis(b, best, 0, 1), "max_detections");
    int64_t reported = rn_tfl_int(b, n, "max_classes_per_detection");
    rn_sort_attrs ranking = {1, rn_min_i64(reported, rn_dim(scores, 1)), .descending = true};
    rn_node *sort = rn_sort(b, rn_tf_pick(b, scores, taken), &ranking);

    rn_value *repeated = rn_broadcast(b, rn_unsqueeze(b, taken, rn_axis(1)), sort->out[0]->shape);
    rn_shape flat = RN_SHAPE(rn_check_product(b, rn_count(taken), reported));
    return (detections){rn_reshape(b, fit(b, repeated, reported, -1), flat),
                        rn_reshape(b, fit(b, sort->out[1], reported, 0), flat),
                        rn_reshape(b, fit(b, sort->out[0], reported, 0), flat),
                        rn_tf_count_used(b, taken)};
}

/* Boxes compete within each class, and the best of all classes remain. */
static detections detect_by_class(rn_builder *b, const rn_tfl_node *n, rn_value *boxes,
                                  rn_value *scores)
{
    scores = rn_move_axis(b, scores, 0, 1);
    rn_value *taken = suppress_by_options(b, n, boxes, scores, "detections_per_class");
    int64_t per_class = rn_tfl_int(b, n, "detections_per_class");
    rn_value *table = rn_reshape(b, taken, RN_SHAPE(rn_dim(scores, 0), per_class));
    rn_value *ranks = rn_reshape(b, rn_gather(b, scores, table, 1, 1), taken->shape);
    ranks = rn_select(b, rn_with_scalar(b, RN_EXPR_LT, taken, 0), rn_scalar(b, RN_F32, -INFINITY),
                      ranks);

    int64_t most = rn_tfl_int(b, n, "max_detections");
    rn_node *sort = rn_sort(b, ranks, &(rn_sort_attrs){0, rn_min_i64(most, rn_count(ranks)), true});
    rn_value *winners = rn_gather(b, taken, sort->out[1], 0, 0);
    rn_value *classes = rn_with_scalar(b, RN_EXPR_DIV, sort->out[1], (double)per_class);
    int64_t capacity = most * rn_tfl_int(b, n, "max_classes_per_detection");
    return (detections){fit(b, winners, capacity, -1), fit(b, classes, capacity, 0),
                        fit(b, sort->out[0], capacity, 0), rn_tf_count_used(b, winners)};
}

static rn_value *lower_detection_post_process(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *boxes = decode_boxes(b, n), *scores = per_anchor(b, n, SSD_SCORES);
    int64_t class_count = rn_tfl_int(b, n, "num_classes");
    int64_t background = rn_dim(scores, 1) - class_count;
    rn_require(b, class_count > 0 && (background == 0 || background == 1),
               "%" PRId64 " scores do not fit %" PRId64 " classes", rn_dim(scores, 1), class_count);
    scores = rn_slice(b, scores, 1, background, class_count);

    detections d = rn_tfl_int(b, n, "use_regular_nms") ? detect_by_class(b, n, boxes, scores)
                                                       : detect_across_classes(b, n, boxes, scores);
    n->out[1] =
        rn_unsqueeze(b, rn_tf_blank_unused(b, rn_cast(b, d.classes, RN_F32), d.boxes), rn_axis(0));
    n->out[2] = rn_unsqueeze(b, rn_tf_blank_unused(b, d.scores, d.boxes), rn_axis(0));
    n->out[3] = rn_cast(b, d.count, RN_F32);
    return rn_unsqueeze(b, rn_tf_pick(b, boxes, d.boxes), rn_axis(0));
}

static const rn_tfl_option post_process_options[] = {
    {"max_detections", RN_TFL_INT},
    {"max_classes_per_detection", RN_TFL_INT},
    {"detections_per_class", RN_TFL_INT, .otherwise = 100},
    {"use_regular_nms", RN_TFL_INT},
    {"nms_score_threshold", RN_TFL_FLOAT},
    {"nms_iou_threshold", RN_TFL_FLOAT},
    {"num_classes", RN_TFL_INT},
    {"y_scale", RN_TFL_FLOAT},
    {"x_scale", RN_TFL_FLOAT},
    {"h_scale", RN_TFL_FLOAT},
    {"w_scale", RN_TFL_FLOAT},
    {0},
};

const rn_tfl_operator rn_tfl_detection_operators[] = {
    {"NON_MAX_SUPPRESSION_V4", lower_non_max_suppression, 5},
    {"NON_MAX_SUPPRESSION_V5", lower_non_max_suppression, 6},
    {"TFLite_Detection_PostProcess", lower_detection_post_process, 3, post_process_options,
     .origin = RN_TFL_CUSTOM_MAP},
    {0},
};
