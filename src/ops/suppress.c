/* suppress.c: greedy non-maximum suppression. Overlaps are worked out in float32, as the formats'
 * own engines do, so that a pair of boxes near the limit falls on the same side. */
#include "ops/suppress.h"

#include <inttypes.h>
#include <math.h>

#include "ops/evaluate.h"
#include "ops/ranking.h"
#include "ops/rules.h"

enum { BOXES, SCORES, OVERLAP_LIMIT, SCORE_LIMIT, INPUT_COUNT };

static void infer(rn_builder *b, rn_node *node)
{
    const rn_suppress_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, INPUT_COUNT, INPUT_COUNT);
    for (int i = 0; i < INPUT_COUNT; i++)
        rn_require(b, node->in[i]->type == RN_F32, "suppression takes float32, not %s",
                   rn_type_name(node->in[i]->type));
    const rn_value *scores = node->in[SCORES];
    rn_expect_rank(b, "the scores", scores, 3);
    int64_t batch = rn_dim(scores, 0), classes = rn_dim(scores, 1), count = rn_dim(scores, 2);
    rn_expect_shape(b, "the boxes", node->in[BOXES], RN_SHAPE(batch, count, 4));
    rn_expect_short_axis(b, "suppress", count);
    rn_require(b, rn_count(node->in[OVERLAP_LIMIT]) == 1 && rn_count(node->in[SCORE_LIMIT]) == 1,
               "each limit of a suppression must be one element");
    rn_add_output(b, node, RN_I32,
                  rn_check_shape(b, (int64_t[]){batch, classes, attrs->capacity}, 3));
    rn_add_output(b, node, RN_I32, RN_SHAPE(batch, classes));
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_suppress_attrs *attrs = node->attrs;
    rn_text_printf(text, "capacity=%" PRId64 "%s", attrs->capacity,
                   attrs->limit_passes ? " limit_passes" : "");
}

typedef struct {
    float top, left, bottom, right;
} box;

/* For the ranking of a lane, and then the boxes that it takes. */
static size_t scratch_bytes(const rn_node *node)
{
    enum { WIDES_PER_BOX = (sizeof(rn_ranked) + sizeof(box)) / sizeof(rn_wide) };
    return rn_wide_bytes(WIDES_PER_BOX * rn_dim(node->in[SCORES], 2));
}

static float lower(float a, float b)
{
    return a < b ? a : b;
}

static float higher(float a, float b)
{
    return a < b ? b : a;
}

static box from_corners(const float *c)
{
    return (box){lower(c[0], c[2]), lower(c[1], c[3]), higher(c[0], c[2]), higher(c[1], c[3])};
}

static float area(box a)
{
    return (a.bottom - a.top) * (a.right - a.left);
}

static float overlap(box a, box b)
{
    float height = lower(a.bottom, b.bottom) - higher(a.top, b.top);
    float width = lower(a.right, b.right) - higher(a.left, b.left);
    if (lower(height, width) <= 0) /* as one test, this is nearly always true and so predictable */
        return 0;
    return height * width / (area(a) + area(b) - height * width);
}

static rn_ranking rank_candidates(const rn_node *node, const rn_call *call, int64_t lane)
{
    const rn_suppress_attrs *attrs = node->attrs;
    const float *scores = call->in[SCORES], limit = *(const float *)call->in[SCORE_LIMIT];
    int64_t count = rn_dim(node->in[SCORES], 2), candidates = 0;
    rn_ranked *items = call->scratch;
    for (int64_t i = 0; i < count; i++) {
        float score = scores[lane * count + i];
        if (score > limit || (attrs->limit_passes && score == limit))
            items[candidates++] = (rn_ranked){~rn_order_key(RN_F64, (rn_wide){score}), i};
    }
    return rn_ranking_start(items, candidates);
}

/* A lane is one class of one batch. */
static void suppress_lane(const rn_node *node, const rn_call *call, int64_t lane)
{
    const rn_suppress_attrs *attrs = node->attrs;
    const float *boxes = call->in[BOXES], limit = *(const float *)call->in[OVERLAP_LIMIT];
    int64_t first_box = lane / rn_dim(node->in[SCORES], 1) * rn_dim(node->in[SCORES], 2);
    int32_t *taken = (int32_t *)call->out[0] + lane * attrs->capacity, count = 0;
    rn_ranking ranking = rank_candidates(node, call, lane);
    box *kept = (box *)(ranking.items + ranking.count);
    while (ranking.count > 0 && count < attrs->capacity) {
        int64_t position = rn_ranking_next(&ranking);
        box next = from_corners(boxes + 4 * (first_box + position));
        bool dropped = false;
        for (int32_t i = 0; i < count && !dropped; i++)
            dropped = overlap(next, kept[i]) > limit;
        if (!dropped) {
            kept[count] = next;
            taken[count++] = (int32_t)position;
        }
    }
    for (int64_t i = count; i < attrs->capacity; i++)
        taken[i] = -1;
    ((int32_t *)call->out[1])[lane] = count;
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    for (int64_t lane = 0; lane < rn_count(node->out[1]); lane++)
        suppress_lane(node, call, lane);
    return RN_OK;
}

const rn_op rn_op_suppress = {
    .name = "suppress",
    .attrs_size = sizeof(rn_suppress_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
};

rn_node *rn_suppress(rn_builder *b, rn_value *boxes, rn_value *scores, rn_value *overlap_limit,
                     rn_value *score_limit, const rn_suppress_attrs *attrs)
{
    rn_value *in[] = {boxes, scores, overlap_limit, score_limit};
    return rn_emit(b, &rn_op_suppress, attrs, in, INPUT_COUNT);
}
