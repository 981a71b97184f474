/* delta.c: folds the L2 norms, the scale, the sigmoid and the repeats of heads that exporters put
 * before a gated delta node into the node.
 *
 * All of these keep the rows of one head's features whole and in order, so reshapes between them
 * do not matter. A cast between float widths goes with what it wraps, and so does its rounding. */
#include <math.h>

#include "ops/copy.h"
#include "ops/gated_delta.h"
#include "ops/gather.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "passes/match.h"
#include "passes/pass.h"

#define SCALE_TOLERANCE 1e-7 /* a float's rounding */

/* A query or a key, as `scale` times the normalised rows of `value`. */
typedef struct {
    rn_value *value;
    int64_t heads, width;
    double scale;
    rn_unit_length norm;
} operand;

/* What the value is before any reshapes and changes of width. */
static rn_value *bare(rn_value *value)
{
    for (;;) {
        value = rn_unshaped(value);
        const rn_node *cast = rn_computed_by(value, RN_EXPR_CAST);
        if (!cast || !rn_types_mix(cast->in[0]->type, value->type))
            return value;
        value = cast->in[0];
    }
}

static const rn_node *bare_map(rn_value *value, rn_expr_op op)
{
    return rn_computed_by(bare(value), op);
}

static bool is_scalar(rn_builder *b, rn_value *value, double *number)
{
    return rn_count(value) == 1 && rn_is_uniform(b, value, number) && isfinite(*number);
}

/* Whether the axes are the last one of x, and that is a row. */
static bool spans_rows(const operand *o, const rn_value *x, rn_axes axes)
{
    return x->shape.rank > 0 && axes == rn_axis(x->shape.rank - 1) && rn_dim(x, -1) == o->width;
}

/* Whether `root` is sqrt(sum(x * x) + epsilon) for each row of x; the epsilon may be left out. */
static bool is_length_of(rn_builder *b, const operand *o, rn_value *root, rn_value *x,
                         double *epsilon)
{
    const rn_node *length = bare_map(root, RN_EXPR_SQRT);
    if (!length)
        return false;
    rn_value *total = length->in[0];
    const rn_node *add = bare_map(total, RN_EXPR_ADD);
    *epsilon = 0;
    if (add) {
        int side = add->in[0]->constant;
        total = add->in[side];
        if (!is_scalar(b, add->in[1 - side], epsilon) || *epsilon < 0)
            return false;
    }
    const rn_node *sum = rn_plain(bare(total), &rn_op_reduce);
    const rn_reduce_attrs *attrs = sum ? sum->attrs : NULL;
    if (!attrs || attrs->kind != RN_REDUCE_SUM || !spans_rows(o, sum->in[0], attrs->axes))
        return false;
    const rn_node *square = bare_map(sum->in[0], RN_EXPR_MUL);
    return square && square->in[0] == square->in[1] && bare(square->in[0]) == bare(x);
}

/* Whether `factor` broadcasts one number over each row of x. */
static bool is_one_for_each_row(const rn_value *factor, const rn_value *x)
{
    rn_shape rows = x->shape;
    if (rows.rank > 0)
        rows.dims[rows.rank - 1] = 1;
    return rn_shape_equal(&factor->shape, &rows);
}

/* If `value` is x / length(x), in one of its spellings: x. Otherwise NULL. */
static rn_value *normalised(rn_builder *b, const operand *o, rn_value *value, double *epsilon)
{
    const rn_node *guard = bare_map(value, RN_EXPR_SELECT);
    const rn_node *div = bare_map(guard ? guard->in[1] : value, RN_EXPR_DIV);
    if (guard) { /* length != 0 ? x / length : 0 */
        const rn_node *test = rn_computed_by(guard->in[0], RN_EXPR_NE);
        if (!test || !div || test->in[0] != div->in[1] || !rn_is_number(b, test->in[1], 0) ||
            !rn_is_number(b, guard->in[2], 0) || !rn_same_form(guard->in[1], div->out[0]))
            return NULL;
    }
    const rn_node *map = div ? div : bare_map(value, RN_EXPR_MUL);
    if (!map)
        return NULL;
    int side = !div && rn_count(map->in[0]) < rn_count(map->in[1]);
    rn_value *x = map->in[side], *root = map->in[1 - side];
    if (!is_one_for_each_row(root, x) || rn_count(x) != rn_count(value))
        return NULL;
    if (!div) {
        const rn_node *inverse = bare_map(root, RN_EXPR_DIV);
        if (!inverse || !rn_is_number(b, inverse->in[0], 1))
            return NULL;
        root = inverse->in[1];
    }
    bool has_rows = x->shape.rank > 0 && rn_dim(x, -1) == o->width;
    return has_rows && is_length_of(b, o, root, x, epsilon) ? x : NULL;
}

/* Each of these takes one step off the operand if it can. */

static bool peel_norm(rn_builder *b, operand *o)
{
    double epsilon = 0;
    rn_value *x = normalised(b, o, o->value, &epsilon);
    const rn_node *rms = rn_plain(bare(o->value), &rn_op_norm);
    const rn_norm_attrs *attrs = rms ? rms->attrs : NULL;
    if (attrs && !attrs->centered && attrs->epsilon >= 0 &&
        spans_rows(o, rms->in[0], attrs->axes)) {
        x = rms->in[0];
        epsilon = attrs->epsilon * (double)o->width;
        o->scale *= sqrt((double)o->width);
    }
    if (x) {
        o->value = x;
        o->norm = (rn_unit_length){true, epsilon};
    }
    return x;
}

static bool peel_scale(rn_builder *b, operand *o)
{
    const rn_node *div = bare_map(o->value, RN_EXPR_DIV);
    const rn_node *map = div ? div : bare_map(o->value, RN_EXPR_MUL);
    int side = map && !div && map->in[0]->constant;
    double factor;
    if (!map || !is_scalar(b, map->in[1 - side], &factor) || factor == 0)
        return false;
    o->value = map->in[side];
    o->scale *= div ? 1 / factor : factor;
    return true;
}

static bool has_rows_after(const operand *o, const rn_value *x, int axis)
{
    return rn_shape_product(&x->shape, axis + 1, x->shape.rank) == o->width;
}

/* The G for which the known indices are 0 / G, 1 / G and so on, up to `extent`; else 1. */
static int64_t repeats_in(rn_builder *b, rn_value *indices, int64_t extent)
{
    int64_t count = rn_count(indices);
    if (!rn_is_known(b, indices) || extent == 0 || count % extent != 0)
        return 1;
    const int64_t *picks = rn_read_ints(b, indices);
    for (int64_t i = 0; i < count; i++)
        if (picks[i] != i / (count / extent))
            return 1;
    return count / extent;
}

static bool peel_repeats(rn_builder *b, operand *o)
{
    rn_value *x = bare(o->value), *source = NULL;
    const rn_node *copy = rn_made_by(x, &rn_op_copy), *gather = rn_made_by(x, &rn_op_gather);
    int64_t repeats = 1;
    for (int k = 0; copy && k < x->shape.rank && repeats == 1; k++) {
        rn_copy_attrs once = *(const rn_copy_attrs *)copy->attrs;
        if (once.step[k] == 0 && rn_dim(x, k) > 1 && has_rows_after(o, x, k)) {
            repeats = rn_dim(x, k);
            once.shape.dims[k] = once.step[k] = 1;
            source = rn_copy(b, copy->in[0], &once);
        }
    }
    const rn_gather_attrs *picks = gather ? gather->attrs : NULL;
    if (picks && picks->batch_rank == 0 && has_rows_after(o, gather->in[0], picks->axis)) {
        source = gather->in[0];
        repeats = repeats_in(b, gather->in[1], rn_dim(source, picks->axis));
    }
    if (repeats <= 1 || o->heads % repeats != 0)
        return false;
    o->value = source;
    o->heads /= repeats;
    return true;
}

/* Peels as much as leaves the node's result the same. A key has no scale of its own, and the query
 * heads decide the number of outputs once they are more than the value heads. */
static operand peel(rn_builder *b, const rn_node *node, int input, rn_unit_length norm)
{
    rn_value *value = node->in[input];
    operand o = {value, rn_dim(value, 2), rn_dim(value, 3), 1, norm}, best = o;
    bool may_share = o.heads <= rn_dim(node->in[RN_DELTA_VALUE], 2);
    while ((may_share && peel_repeats(b, &o)) ||
           (!o.norm.applies && (peel_scale(b, &o) || peel_norm(b, &o))))
        if (input == RN_DELTA_QUERY || fabs(o.scale - 1) <= SCALE_TOLERANCE)
            best = o;
    return best;
}

/* The value, or what a cast has widened to it: the node reads either. */
static rn_value *narrowest(rn_value *value)
{
    const rn_node *cast = rn_computed_by(rn_unshaped(value), RN_EXPR_CAST);
    return cast && value->type == RN_F32 && rn_types_mix(cast->in[0]->type, RN_F32) ? cast->in[0]
                                                                                    : value;
}

static void set_input(rn_builder *b, rn_node *node, int input, rn_value *value)
{
    rn_shape shape = node->in[input]->shape;
    shape.dims[2] = -1;
    node->in[input] = rn_reshape(b, rn_unshaped(narrowest(value)), shape);
}

/* The outputs keep their types, whatever the inputs' become. */
static void fold_inputs(rn_builder *b, rn_node *node)
{
    rn_gated_delta_attrs *attrs = RN_NEW(b, rn_gated_delta_attrs, 1);
    *attrs = *(const rn_gated_delta_attrs *)node->attrs;
    node->attrs = attrs;
    b->name = node->name;

    operand query = peel(b, node, RN_DELTA_QUERY, attrs->query_norm);
    operand key = peel(b, node, RN_DELTA_KEY, attrs->key_norm);
    attrs->scale *= query.scale;
    attrs->query_norm = query.norm;
    attrs->key_norm = key.norm;
    rn_value *beta = node->in[RN_DELTA_BETA];
    const rn_node *sigmoid = beta && !attrs->beta_is_logit ? bare_map(beta, RN_EXPR_SIGMOID) : NULL;
    attrs->beta_is_logit |= sigmoid != NULL;

    set_input(b, node, RN_DELTA_QUERY, query.value);
    set_input(b, node, RN_DELTA_KEY, key.value);
    set_input(b, node, RN_DELTA_VALUE, node->in[RN_DELTA_VALUE]);
    if (beta)
        set_input(b, node, RN_DELTA_BETA, sigmoid ? sigmoid->in[0] : beta);
}

void rn_fold_delta_inputs(rn_pass *pass)
{
    const rn_graph *graph = pass->b->graph;
    bool edited = false;
    for (int n = 0, count = graph->node_count; n < count; n++) {
        rn_node *node = graph->nodes[n];
        if (node->op == &rn_op_gated_delta && !node->out[0]->constant &&
            rn_count(node->out[0]) > 0) {
            fold_inputs(pass->b, node);
            edited = true;
        }
    }
    if (edited)
        rn_finish_edits(pass);
}
