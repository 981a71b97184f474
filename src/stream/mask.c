/* mask.c: evaluates what is added to attention's scores, for some queries and keys. */
#include "stream/mask.h"

#include <math.h>

#include "graph/fold.h"
#include "ops/copy.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* The smallest of the numbers that exporters add to hide a key; its exponential is 0. */
#define HIDDEN (-9999.5)

/* A band that reaches further back is taken for all the past, and one further ahead is refused. */
#define HORIZON 16384

#define LEAST_ROWS 128
#define LONGEST_CHUNK 1024
#define SLACK 64

bool rn_only_moves(const rn_node *node)
{
    return node->op == &rn_op_copy ||
           (node->op == &rn_op_reshape && node->out[0]->type == node->in[0]->type);
}

/* ---- The mask as a constant: data stands for 0, or for whichever truth hides less ---- */

static rn_value *constant_part(rn_rewriter *rw, const rn_value *value,
                               const rn_selection *selections)
{
    return rn_is_timed(rw, value) ? rn_select_frames(rw, value, selections) : rn_still(rw, value);
}

/* Rearranges what an input of a copy or reshape stands for. */
static rn_value *moved(rn_rewriter *rw, const rn_node *node, rn_value *x,
                       const rn_selection *selections, const rn_selection *own)
{
    if (x->shape.rank == 0)
        return x;
    x = rn_broadcast(rw->b, x, rn_selected_shape(rw, node->in[0], own));
    return rn_repeat_node(rw->b, node, &x, rn_selected_shape(rw, node->out[0], selections))->out[0];
}

/* Where a bool can be `truth`. */
static rn_value *can_be(rn_rewriter *rw, const rn_value *value, const rn_selection *selections,
                        bool truth)
{
    rn_builder *b = rw->b;
    if (value->constant) {
        rn_value *known = rn_cast(b, constant_part(rw, value, selections), RN_BOOL);
        return truth ? known : rn_unary(b, RN_EXPR_NOT, known);
    }
    const rn_node *node = value->producer;
    rn_selection own[2][2] = {0};
    for (int i = 0; rn_has_two_times(rw, value) && i < 2 && i < node->in_count; i++)
        rn_select_input(rw, node, i, selections, own[i]);
    rn_expr_op op = rn_has_two_times(rw, value) && value->type == RN_BOOL ? rn_map_operation(node)
                                                                          : RN_EXPR_OP_COUNT;
    if (op == RN_EXPR_NOT)
        return can_be(rw, node->in[0], own[0], !truth);
    if (op == RN_EXPR_AND || op == RN_EXPR_OR)
        return rn_binary(b, (op == RN_EXPR_AND) == truth ? RN_EXPR_AND : RN_EXPR_OR,
                         can_be(rw, node->in[0], own[0], truth),
                         can_be(rw, node->in[1], own[1], truth));
    if (rn_has_two_times(rw, value) && rn_only_moves(node))
        return moved(rw, node, can_be(rw, node->in[0], own[0], truth), selections, own[0]);
    return rn_scalar_int(b, RN_BOOL, 1);
}

static rn_value *offset_of(rn_rewriter *rw, const rn_value *value, const rn_selection *selections);

static rn_value *input_offset(rn_rewriter *rw, const rn_node *node, int input,
                              const rn_selection *selections)
{
    rn_selection own[2] = {0};
    rn_select_input(rw, node, input, selections, own);
    rn_value *offset = offset_of(rw, node->in[input], own);
    return rn_only_moves(node) ? moved(rw, node, offset, selections, own) : offset;
}

static rn_value *selected_offset(rn_rewriter *rw, const rn_node *node,
                                 const rn_selection *selections)
{
    rn_selection own[2] = {0};
    rn_select_input(rw, node, 0, selections, own);
    rn_value *sides[2], *never = rn_scalar(rw->b, RN_F32, -INFINITY);
    for (int i = 0; i < 2; i++)
        sides[i] = rn_select(rw->b, can_be(rw, node->in[0], own, i == 0),
                             input_offset(rw, node, 1 + i, selections), never);
    return rn_max(rw->b, sides[0], sides[1]);
}

/* What the scores are at most, apart from data of modest size. */
static rn_value *offset_of(rn_rewriter *rw, const rn_value *value, const rn_selection *selections)
{
    rn_builder *b = rw->b;
    if (value->constant)
        return rn_cast(b, constant_part(rw, value, selections), RN_F32);
    const rn_node *node = value->producer;
    if (!rn_has_two_times(rw, value))
        return rn_scalar(b, RN_F32, 0);
    rn_expr_op op = rn_map_operation(node);
    if (op == RN_EXPR_CAST || rn_only_moves(node))
        return input_offset(rw, node, 0, selections);
    if (op == RN_EXPR_SELECT)
        return selected_offset(rw, node, selections);
    bool scales = (op == RN_EXPR_MUL && (node->in[0]->constant || node->in[1]->constant)) ||
                  (op == RN_EXPR_DIV && node->in[1]->constant);
    bool shifts = op == RN_EXPR_ADD || (op == RN_EXPR_SUB && node->in[1]->constant) ||
                  op == RN_EXPR_MIN || op == RN_EXPR_MAX;
    if (!scales && !shifts)
        return rn_scalar(b, RN_F32, 0);
    return rn_binary(b, op, input_offset(rw, node, 0, selections),
                     input_offset(rw, node, 1, selections));
}

/* ---- Looking at rows of it ---- */

typedef struct {
    rn_rewriter *rw;
    const rn_value *scores;
    int key;
    int64_t first_query, queries, first_key, keys;
    int64_t *first, *last; /* for each query, the keys that it sees; -1 if none */
} survey;

static rn_value *range(rn_builder *b, int64_t first, int64_t count)
{
    return rn_with_scalar(b, RN_EXPR_ADD, rn_iota(b, RN_I64, count), (double)first);
}

/* The greatest offset over heads and all else, as [queries, keys]. */
static rn_value *offset_matrix(rn_builder *b, const survey *s)
{
    const rn_value *scores = s->scores;
    const rn_time *times = rn_time_of(s->rw, scores);
    int key = s->key;
    rn_selection selections[2] = {0};
    selections[key].given = range(b, s->first_key, s->keys);
    selections[!key].given = range(b, s->first_query, s->queries);
    rn_value *x = offset_of(s->rw, scores, selections);

    rn_shape shape = {scores->shape.rank}, full = rn_selected_shape(s->rw, scores, selections);
    rn_axes both = rn_axis(times[0].axis) | rn_axis(times[1].axis);
    for (int k = 0; k < shape.rank; k++) {
        bool is_there = k >= shape.rank - x->shape.rank;
        shape.dims[k] = rn_axes_has(both, k) ? full.dims[k]
                        : is_there           ? rn_dim(x, k - shape.rank)
                                             : 1;
    }
    x = rn_reduce(b, rn_broadcast(b, x, shape), RN_REDUCE_MAX,
                  rn_axes_range(0, shape.rank) & ~both);
    x = rn_reshape(b, x, RN_SHAPE(full.dims[times[0].axis], full.dims[times[1].axis]));
    x = rn_reshape(b, rn_move_axis(b, x, key, 1), RN_SHAPE(-1, s->queries, s->keys));
    return rn_reduce(b, x, RN_REDUCE_MAX, rn_axis(0));
}

static void take_survey(rn_builder *b, void *context)
{
    survey *s = context;
    s->first = RN_NEW(b, int64_t, s->queries);
    s->last = RN_NEW(b, int64_t, s->queries);
    rn_folded matrix;
    rn_check(b, rn_fold(b->graph->arena.limits, offset_matrix(b, s), &matrix));
    const float *offset = matrix.data;
    for (int64_t q = 0; q < s->queries; q++) {
        s->first[q] = s->last[q] = -1;
        for (int64_t key = s->first_key; key < s->first_key + s->keys; key++) {
            if (*offset++ <= HIDDEN)
                continue;
            s->first[q] = s->first[q] < 0 ? key : s->first[q];
            s->last[q] = key;
        }
    }
    rn_folded_free(&matrix);
}

/* Looks at these queries, and the keys up to so far behind and ahead of them but before `end`. */
static survey look_at(survey s, int64_t first, int64_t count, int64_t behind, int64_t ahead,
                      int64_t end)
{
    s.first_query = first;
    s.queries = rn_max_i64(rn_min_i64(count, end - first), 1);
    s.first_key = rn_max_i64(first - behind, 0);
    s.keys = rn_min_i64(first + s.queries + ahead, end) - s.first_key;
    take_survey(s.rw->b, &s);
    return s;
}

/* How many positions can be looked at. A mask that is cut from a table ends with that. */
static int64_t find_end(survey s)
{
    int64_t end = (int64_t)2 * HORIZON;
    for (; end > 2; end /= 2) {
        s = (survey){s.rw, s.scores, s.key, end - 1, 1, end - 1, 1};
        rn_status status = rn_build(s.rw->b, take_survey, &s);
        if (status == RN_OK)
            break;
        if (status != RN_ERR_ARGUMENT)
            rn_reraise(s.rw->b, status);
    }
    return end;
}

static void widen(rn_band *band, int64_t *ahead, const survey *s)
{
    for (int64_t i = 0, furthest = 0; i < s->queries; i++) {
        int64_t query = s->first_query + i;
        furthest = rn_max_i64(furthest, s->last[i]);
        ahead[query % band->period] = rn_max_i64(ahead[query % band->period], furthest - query);
        if (band->behind != RN_ALL_THE_PAST && s->first[i] >= 0)
            band->behind = rn_max_i64(band->behind, query - s->first[i]);
    }
}

/* A few whole rows give the outline. Blocks of rows at the start and in the middle, with the keys
 * around that outline, then catch what varies from row to row. */
rn_band rn_find_band(rn_rewriter *rw, const rn_value *scores, int key)
{
    survey s = {rw, scores, key};
    int64_t end = find_end(s), middle = end / 2;
    survey row = look_at(s, middle, 1, end, end, end);
    if (*row.last == end - 1)
        rn_refuse(rw->b, "its attention has no mask that hides the future");
    survey next = look_at(s, rn_max_i64(*row.last, middle) + 1, 1, end, end, end);
    int64_t period = *next.last - *row.last, reach = *next.last - next.first_query;
    bool has_chunks = period > 1 && period <= LONGEST_CHUNK &&
                      look_at(s, middle + 1, 1, 0, end, end).last[0] != *row.last + 1;
    rn_band band = {*row.first == 0 ? RN_ALL_THE_PAST : 0, has_chunks ? period : 1};
    int64_t *ahead = RN_NEW(rw->b, int64_t, band.period);
    widen(&band, ahead, &row);
    widen(&band, ahead, &next);

    int64_t rows = rn_max_i64(LEAST_ROWS, 2 * band.period);
    reach = rn_max_i64(reach, *row.last - middle) + band.period + SLACK;
    for (int64_t first = 0; first <= middle; first += middle) {
        survey block = look_at(s, first, rows, band.behind + band.period + SLACK, reach, end);
        widen(&band, ahead, &block);
    }
    band.ahead = ahead;
    return band;
}
