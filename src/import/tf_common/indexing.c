/* indexing.c: scatters, masks and searches by index. */
#include "ops/indexing.h"
#include "import/tf_common/lowerings.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/scatter.h"
#include "ops/sort.h"

static rn_value *flatten(rn_builder *b, rn_value *x)
{
    return rn_reshape(b, x, RN_SHAPE(rn_count(x)));
}

rn_value *rn_tf_reverse_sequence(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    int rank = x->shape.rank;
    int time = rn_check_axis(b, rn_tf_int(b, n, "seq_dim"), rank);
    int batch = rn_check_axis(b, rn_tf_int(b, n, "batch_dim"), rank);
    rn_require(b, time != batch, "axis %d cannot be both time and batch", time);

    rn_value *lengths = rn_along_axis(b, rn_cast(b, n->in[1], RN_I32), 0, 2);
    rn_value *steps = rn_iota(b, RN_I32, rn_dim(x, time));
    rn_value *mirrored = rn_with_scalar(b, RN_EXPR_SUB, rn_sub(b, lengths, steps), 1);
    rn_value *sources = rn_select(b, rn_less(b, steps, lengths), mirrored, steps);
    x = rn_gather(b, rn_move_axis(b, x, batch, 0), sources, time + (time < batch), 1);
    return rn_move_axis(b, x, 0, batch);
}

/* ---- Scattering ---- */

rn_value *rn_tf_scatter_nd(rn_builder *b, const rn_tf_node *n)
{
    rn_value *updates = n->in[1];
    rn_value *zeros = rn_fill(b, updates->type, rn_tf_read_shape(b, n->in[2]), 0);
    return rn_scatter_nd(b, zeros, n->in[0], updates,
                         updates->type == RN_BOOL ? RN_SCATTER_MAX : RN_SCATTER_ADD);
}

rn_value *rn_tf_sparse_to_dense(rn_builder *b, const rn_tf_node *n)
{
    rn_value *indices = n->in[0];
    if (indices->shape.rank < 2)
        indices = rn_reshape(b, indices, RN_SHAPE(rn_count(indices), 1));
    rn_value *background = rn_reshape(b, n->in[3], RN_SCALAR_SHAPE);
    rn_value *values = rn_broadcast(b, n->in[2], RN_SHAPE(rn_dim(indices, 0)));
    return rn_scatter_nd(b, rn_broadcast(b, background, rn_tf_read_shape(b, n->in[1])), indices,
                         values, RN_SCATTER_REPLACE);
}

/* What an empty segment gives. */
static double segment_identity(rn_scatter_kind kind, rn_type type)
{
    bool is_float = rn_type_is_float(type);
    if (kind == RN_SCATTER_MAX)
        return is_float ? -rn_type_largest(type) : (double)rn_type_min(type);
    if (kind == RN_SCATTER_MIN)
        return is_float ? rn_type_largest(type) : (double)rn_type_max(type);
    return kind == RN_SCATTER_MUL;
}

/* Slices with a negative id are dropped: they go to a spare first row. */
static rn_value *combine_segments(rn_builder *b, const rn_tf_node *n, int64_t count)
{
    rn_value *x = n->in[0], *ids = n->in[1];
    rn_scatter_kind kind = (rn_scatter_kind)n->variant;
    rn_require(b, ids->shape.rank <= x->shape.rank && count >= 0,
               "ids of shape %s do not fit shape %s", rn_shape_text(&ids->shape).text,
               rn_shape_text(&x->shape).text);
    rn_shape shape = RN_SHAPE(count);
    for (int i = ids->shape.rank; i < x->shape.rank; i++)
        rn_push_dim(b, &shape, rn_dim(x, i));
    int64_t inner = rn_shape_product(&x->shape, ids->shape.rank, x->shape.rank);

    rn_value *rows = rn_with_scalar(b, RN_EXPR_MAX, flatten(b, ids), -1);
    rn_value *y = rn_fill(b, x->type, RN_SHAPE(rn_check_sum(b, count, 1), inner),
                          segment_identity(kind, x->type));
    y = rn_scatter(b, y, rn_with_scalar(b, RN_EXPR_ADD, rows, 1),
                   rn_reshape(b, x, RN_SHAPE(rn_count(ids), inner)), kind);
    return rn_reshape(b, rn_slice(b, y, 0, 1, count), shape);
}

rn_value *rn_tf_unsorted_segment(rn_builder *b, const rn_tf_node *n)
{
    return combine_segments(b, n, rn_read_int(b, n->in[2]));
}

rn_value *rn_tf_segment_sum(rn_builder *b, const rn_tf_node *n)
{
    int64_t id_count = rn_count(n->in[1]);
    int64_t last = id_count ? rn_read_int(b, rn_tf_element(b, n->in[1], id_count - 1)) : -1;
    return combine_segments(b, n, rn_check_sum(b, last, 1));
}

/* ---- Masks of positions ---- */

rn_value *rn_tf_one_hot(rn_builder *b, const rn_tf_node *n)
{
    rn_value *indices = n->in[0];
    int axis =
        rn_check_axis(b, rn_attr_int(b, n->source, "axis", n->variant), indices->shape.rank + 1);
    indices = rn_unsqueeze(b, indices, rn_axis(axis));
    rn_value *classes = rn_iota(b, indices->type, rn_read_int(b, n->in[1]));
    rn_value *hot = rn_equal(b, indices, rn_along_axis(b, classes, axis, indices->shape.rank));
    return rn_select(b, hot, rn_reshape(b, n->in[2], RN_SCALAR_SHAPE),
                     rn_reshape(b, n->in[3], RN_SCALAR_SHAPE));
}

static rn_value *set_diagonal(rn_builder *b, rn_value *matrices, rn_value *diagonals)
{
    const rn_shape *shape = &matrices->shape;
    int rows = rn_check_axis(b, -2, shape->rank), columns = rows + 1;
    rn_value *on_diagonal = rn_equal(b, rn_axis_index(b, RN_I32, shape, rows),
                                     rn_axis_index(b, RN_I32, shape, columns));
    /* The diagonal is as long as the shorter side, and repeats along the longer. */
    rn_axes longer = rn_axis(shape->dims[rows] > shape->dims[columns] ? rows : columns);
    return rn_select(b, on_diagonal, rn_unsqueeze(b, diagonals, longer), matrices);
}

rn_value *rn_tf_matrix_set_diag(rn_builder *b, const rn_tf_node *n)
{
    return set_diagonal(b, n->in[0], n->in[1]);
}

rn_value *rn_tf_matrix_diag(rn_builder *b, const rn_tf_node *n)
{
    rn_shape shape = n->in[0]->shape;
    rn_push_dim(b, &shape, shape.dims[rn_check_axis(b, -1, shape.rank)]);
    return set_diagonal(b, rn_fill(b, n->in[0]->type, shape, 0), n->in[0]);
}

/* ---- Searching ---- */

rn_value *rn_tf_bucketize(rn_builder *b, const rn_tf_node *n)
{
    const rn_attr *bounds = rn_attr_required(b, n->source, "boundaries", RN_ATTR_FLOATS);
    rn_axes last = rn_axis(n->in[0]->shape.rank);
    rn_type type = n->in[0]->type == RN_F64 ? RN_F64 : RN_F32;
    rn_value *x = rn_unsqueeze(b, rn_cast(b, n->in[0], type), last);
    rn_value *limits = rn_constant(b, RN_F32, RN_SHAPE(bounds->count), bounds->floats);
    rn_value *passed = rn_unary(b, RN_EXPR_NOT, rn_less(b, x, rn_cast(b, limits, type)));
    return rn_squeeze(b, rn_reduce(b, rn_cast(b, passed, RN_I32), RN_REDUCE_SUM, last), last);
}

rn_value *rn_tf_where(rn_builder *b, const rn_tf_node *n)
{
    rn_value *positions = rn_true_positions(b, rn_cast(b, n->in[0], RN_BOOL));
    return rn_move_axis(b, rn_unravel(b, positions, &n->in[0]->shape), 0, 1);
}

/* A vector with values[i] at positions[i], or the largest of those that share a position. */
static rn_value *place(rn_builder *b, rn_value *values, rn_value *positions)
{
    rn_shape column = RN_SHAPE(rn_count(values), 1);
    rn_value *y = rn_scatter(b, rn_fill(b, RN_I32, column, 0), positions,
                             rn_reshape(b, values, column), RN_SCATTER_MAX);
    return flatten(b, y);
}

static rn_value *count_so_far(rn_builder *b, rn_value *flags)
{
    return rn_with_scalar(b, RN_EXPR_SUB, rn_cumulative(b, flags, &(rn_cumulative_attrs){0}), 1);
}

/* A stable sort puts equal elements into runs, each led by the element that came first. */
rn_value *rn_tf_unique(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    rn_tf_require_rank(b, x, 1, "the input");
    int64_t count = rn_count(x);
    if (count == 0) {
        n->out[1] = rn_fill(b, RN_I32, x->shape, 0);
        return x;
    }
    rn_node *sort = rn_sort(b, x, &(rn_sort_attrs){.keep = count});
    rn_value *sorted = sort->out[0], *origins = sort->out[1];
    rn_value *changes = rn_binary(b, RN_EXPR_NE, rn_slice(b, sorted, 0, 1, count - 1),
                                  rn_slice(b, sorted, 0, 0, count - 1));
    rn_value *parts[] = {rn_fill(b, RN_I32, RN_SHAPE(1), 1), rn_cast(b, changes, RN_I32)};
    rn_value *leads = rn_concat(b, parts, 2, 0);
    rn_value *runs = count_so_far(b, leads);

    rn_value *is_first = place(b, leads, origins);
    rn_value *leader_of_run = place(b, rn_mul(b, origins, leads), runs);
    rn_value *first_equal = place(b, rn_gather(b, leader_of_run, runs, 0, 0), origins);
    n->out[1] = rn_gather(b, count_so_far(b, is_first), first_equal, 0, 0);
    return rn_gather(b, x, rn_true_positions(b, rn_cast(b, is_first, RN_BOOL)), 0, 0);
}
