/* search.c: operators that find, rank or count elements. Where the number found is a result's
 * extent, that number alone is read. */
#include "import/onnx/operators.h"

#include <math.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/sort.h"
#include "ops/suppress.h"

static rn_value *flatten(rn_builder *b, rn_value *x)
{
    return rn_reshape(b, x, RN_SHAPE(rn_count(x)));
}

static rn_value *pick(rn_builder *b, rn_value *x, rn_value *rows)
{
    return rn_gather(b, x, rows, 0, 0);
}

static void lower_non_zero(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    /* A scalar counts as a vector of one, as in NumPy and ONNX Runtime. */
    rn_value *x = in[0]->shape.rank == 0 ? flatten(b, in[0]) : in[0];
    out[0] = rn_unravel(b, rn_true_positions(b, rn_cast(b, x, RN_BOOL)), &x->shape);
}

/* The input and its "axis"; without that attribute, the flattened input and 0. */
static rn_value *along_optional_axis(rn_builder *b, const rn_source_node *node, rn_value *x,
                                     int *axis)
{
    x = rn_attr_find(node, "axis") ? x : flatten(b, x);
    *axis = rn_onnx_axis(b, node, 0, x->shape.rank);
    return x;
}

static void lower_compress(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int axis;
    rn_value *x = along_optional_axis(b, node, in[0], &axis), *mask = flatten(b, in[1]);
    mask = rn_slice(b, mask, 0, 0, rn_min_i64(rn_count(mask), rn_dim(x, axis)));
    out[0] = rn_gather(b, x, rn_true_positions(b, mask), axis, 0);
}

static void lower_top_k(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_sort_attrs attrs = {rn_onnx_axis(b, node, -1, in[0]->shape.rank),
                           in[1] ? rn_read_int(b, in[1]) : rn_onnx_required_int(b, node, "k"),
                           rn_attr_int(b, node, "largest", 1)};
    rn_node *sort = rn_sort(b, in[0], &attrs);
    out[0] = sort->out[0];
    out[1] = rn_cast(b, sort->out[1], RN_I64);
}

/* ---- Unique ---- */

static rn_value *sorting_order(rn_builder *b, rn_value *vector)
{
    return rn_sort(b, vector, &(rn_sort_attrs){.keep = rn_count(vector)})->out[1];
}

/* Sorts by one column after the other, from the last. Each sort is stable. */
static rn_value *lexicographic_order(rn_builder *b, rn_value *rows)
{
    enum { WIDEST = 1 << 16 }; /* each column adds nodes to the graph */
    if (rn_dim(rows, 1) > WIDEST)
        rn_refuse(b, "slices of over %d elements are not supported", WIDEST);
    rn_value *order = rn_iota(b, RN_I32, rn_dim(rows, 0));
    for (int64_t column = rn_dim(rows, 1) - 1; column >= 0; column--) {
        rn_value *keys = pick(b, flatten(b, rn_slice(b, rows, 1, column, 1)), order);
        order = pick(b, order, sorting_order(b, keys));
    }
    return order;
}

/* For each of some sorted rows, whether it is the first of its kind. All NaNs are one kind. */
static rn_value *starts_a_run(rn_builder *b, rn_value *rows)
{
    int64_t count = rn_dim(rows, 0);
    if (count <= 1)
        return rn_fill(b, RN_BOOL, RN_SHAPE(count), 1);
    rn_value *previous = rn_slice(b, rows, 0, 0, count - 1),
             *next = rn_slice(b, rows, 0, 1, count - 1);
    rn_value *a_number =
        rn_binary(b, RN_EXPR_OR, rn_equal(b, previous, previous), rn_equal(b, next, next));
    rn_value *differs =
        rn_binary(b, RN_EXPR_AND, rn_binary(b, RN_EXPR_NE, previous, next), a_number);
    differs = flatten(b, rn_reduce(b, differs, RN_REDUCE_MAX, rn_axis(1)));
    return rn_pad(b, differs, &(rn_pad_attrs){.before = {1}}, rn_scalar_int(b, RN_BOOL, 1));
}

static void lower_unique(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int axis;
    rn_value *x = along_optional_axis(b, node, in[0], &axis);
    rn_value *rows = rn_onnx_three_axes(b, rn_move_axis(b, x, axis, 0), 1, x->shape.rank);
    rows = rn_squeeze(b, rows->type == RN_BOOL ? rn_cast(b, rows, RN_U8) : rows, rn_axis(2));
    rn_value *order = lexicographic_order(b, rows),
             *is_start = starts_a_run(b, pick(b, rows, order));
    rn_value *starts = rn_true_positions(b, is_start);

    rn_value *total = rn_cast(b, rn_onnx_extent(b, rows, 0), RN_I32);
    rn_value *bounds = rn_pad(b, starts, &(rn_pad_attrs){.after = {1}}, total);
    rn_value *counts = rn_sub(b, rn_slice(b, bounds, 0, 1, rn_count(starts)), starts);
    rn_value *firsts = pick(b, order, starts);
    rn_value *runs = rn_cumulative(b, rn_cast(b, is_start, RN_I32), &(rn_cumulative_attrs){0});
    rn_value *inverse = pick(b, rn_with_scalar(b, RN_EXPR_SUB, runs, 1), sorting_order(b, order));
    if (!rn_attr_int(b, node, "sorted", 1)) {
        rn_value *by_appearance = sorting_order(b, firsts);
        firsts = pick(b, firsts, by_appearance);
        counts = pick(b, counts, by_appearance);
        inverse = pick(b, sorting_order(b, by_appearance), inverse);
    }
    out[0] = rn_gather(b, x, firsts, axis, 0);
    out[1] = rn_cast(b, firsts, RN_I64);
    out[2] = rn_cast(b, inverse, RN_I64);
    out[3] = rn_cast(b, counts, RN_I64);
}

/* ---- Non-maximum suppression ---- */

static rn_value *corners_of(rn_builder *b, rn_value *boxes)
{
    rn_value *centres = rn_slice(b, boxes, 2, 0, 2);
    rn_value *halves = rn_with_scalar(b, RN_EXPR_MUL, rn_slice(b, boxes, 2, 2, 2), 0.5);
    return rn_concat(b, (rn_value *[]){rn_sub(b, centres, halves), rn_add(b, centres, halves)}, 2,
                     2);
}

static rn_value *limit_or(rn_builder *b, rn_value *limit, double otherwise)
{
    return limit ? rn_cast(b, limit, RN_F32) : rn_scalar(b, RN_F32, otherwise);
}

static void lower_suppress(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_check_rank(b, in[0], "'boxes'", 3, 3);
    rn_value *boxes = rn_cast(b, in[0], RN_F32), *scores = rn_cast(b, in[1], RN_F32);
    if (rn_attr_int(b, node, "center_point_box", 0))
        boxes = corners_of(b, boxes);
    rn_suppress_attrs attrs = {rn_clamp_i64(in[2] ? rn_read_int(b, in[2]) : 0, 0, rn_dim(boxes, 1)),
                               .limit_passes = !in[4]};
    rn_value *taken =
        rn_suppress(b, boxes, scores, limit_or(b, in[3], 0), limit_or(b, in[4], -INFINITY), &attrs)
            ->out[0];
    rn_value *filled = rn_true_positions(b, rn_with_scalar(b, RN_EXPR_NE, taken, -1));
    rn_value *batch_and_class = rn_slice(b, rn_unravel(b, filled, &taken->shape), 0, 0, 2);
    rn_value *box = rn_along_axis(b, rn_cast(b, pick(b, flatten(b, taken), filled), RN_I64), 1, 2);
    out[0] = rn_move_axis(b, rn_concat(b, (rn_value *[]){batch_and_class, box}, 2, 0), 0, 1);
}

/* ---- TfIdfVectorizer ---- */

static rn_value *ints_constant(rn_builder *b, const rn_attr *list, int64_t first, rn_shape shape)
{
    rn_require(b, first + rn_shape_count(&shape) <= list->count, "'%s' is too short", list->name);
    return rn_constant(b, RN_I64, shape, list->ints + first);
}

/* How often each of `grams` [count, n] occurs in each row of `text`, as [rows, count]. */
static rn_value *count_grams(rn_builder *b, rn_value *text, rn_value *grams, int64_t most_skipped)
{
    int64_t n = rn_dim(grams, 1), length = rn_dim(text, 1);
    rn_value *total = rn_fill(b, RN_F32, RN_SHAPE(rn_dim(text, 0), 1, rn_dim(grams, 0), 1), 0);
    for (int64_t skip = 0; skip <= (n > 1 ? most_skipped : 0) && (n - 1) * (skip + 1) < length;
         skip++) {
        rn_value *starts =
            rn_along_axis(b, rn_iota(b, RN_I64, length - (n - 1) * (skip + 1)), 0, 3);
        rn_value *steps = rn_with_scalar(b, RN_EXPR_MUL, rn_iota(b, RN_I64, n), (double)(skip + 1));
        rn_value *same = rn_equal(b, rn_gather(b, text, rn_add(b, starts, steps), 1, 0), grams);
        rn_value *found = rn_cast(b, rn_reduce(b, same, RN_REDUCE_MIN, rn_axis(3)), RN_F32);
        total = rn_add(b, total, rn_reduce(b, found, RN_REDUCE_SUM, rn_axis(1)));
    }
    return rn_squeeze(b, total, rn_axis(1) | rn_axis(3));
}

/* Adds the counts of the grams that the attributes ask for to their columns of `y`. */
static rn_value *add_gram_counts(rn_builder *b, const rn_source_node *node, rn_value *text,
                                 const rn_attr *columns, rn_value *y)
{
    const rn_attr *pool = rn_attr_required(b, node, "pool_int64s", RN_ATTR_INTS);
    const rn_attr *offsets = rn_attr_required(b, node, "ngram_counts", RN_ATTR_INTS);
    int64_t shortest = rn_onnx_required_int(b, node, "min_gram_length");
    int64_t longest = rn_onnx_required_int(b, node, "max_gram_length");
    int64_t most_skipped = rn_onnx_required_int(b, node, "max_skip_count"), seen = 0;
    for (int64_t n = 1; n <= offsets->count; n++) {
        int64_t first = offsets->ints[n - 1],
                end = n < offsets->count ? offsets->ints[n] : pool->count;
        rn_require(b, first >= 0 && first <= end && end <= pool->count,
                   "'ngram_counts' is out of range");
        int64_t count = (end - first) / n;
        if (n >= shortest && n <= longest && count > 0) {
            rn_value *grams = ints_constant(b, pool, first, RN_SHAPE(count, n));
            rn_value *found = count_grams(b, text, grams, most_skipped);
            rn_value *at =
                rn_broadcast(b, ints_constant(b, columns, seen, RN_SHAPE(count)), found->shape);
            y = rn_scatter_elements(b, y, at, found, 1, RN_SCATTER_ADD);
        }
        seen += count;
    }
    return y;
}

static void lower_tf_idf(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    enum { TF, IDF, TF_IDF };
    static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
    int mode = rn_attr_choice(b, node, "mode", modes);
    rn_onnx_check_rank(b, in[0], "the input", 1, 2);
    rn_axes added = in[0]->shape.rank == 1 ? rn_axis(0) : 0;
    rn_value *text = rn_unsqueeze(b, rn_cast(b, in[0], RN_I64), added);
    const rn_attr *columns = rn_attr_required(b, node, "ngram_indexes", RN_ATTR_INTS);
    int64_t width = 0;
    for (int64_t i = 0; i < columns->count; i++)
        width = rn_max_i64(width, rn_check_sum(b, columns->ints[i], 1));

    rn_value *y = rn_fill(b, RN_F32, RN_SHAPE(rn_dim(text, 0), width), 0);
    y = add_gram_counts(b, node, text, columns, y);
    if (mode == IDF)
        y = rn_with_scalar(b, RN_EXPR_MIN, y, 1);
    const rn_attr *weights = rn_attr_optional(b, node, "weights", RN_ATTR_FLOATS);
    if (mode != TF && weights && weights->count > 0)
        y = rn_mul(b, y, rn_constant(b, RN_F32, RN_SHAPE(weights->count), weights->floats));
    out[0] = rn_squeeze(b, y, added);
}

const rn_onnx_op rn_onnx_search_ops[] = {
    {"Compress", 9, {2, 2}, lower_compress},
    {"NonMaxSuppression", 10, {2, 5}, lower_suppress},
    {"NonZero", 9, {1, 1}, lower_non_zero},
    {"TfIdfVectorizer", 9, {1, 1}, lower_tf_idf},
    {"TopK", 1, {1, 2}, lower_top_k},
    {"Unique", 11, {1, 1}, lower_unique},
    {0},
};
