/* edges.c: follows the parts of a concat back, through copies and reshapes, to the one that they
 * repeat. It works on strides, since shapes are only declared at this point and may be vast. */
#include "stream/edges.h"

#include <assert.h>
#include <string.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/pad.h"
#include "ops/reshape.h"
#include "ops/rules.h"

/* Of the copies and reshapes that make one part. It keeps the search linear in the graph's size. */
#define MAX_DEPTH 32

/* No run is shorter than 2, so this many hold RN_MAX_ELEMENTS. */
#define MAX_RUNS 40
static_assert(RN_MAX_ELEMENTS >> MAX_RUNS <= 1, "a view must hold any tensor");

typedef struct {
    int64_t extent, stride;
} run;

/* Where a tensor's elements lie in another, as nested loops with the innermost first. Loops that
 * continue each other are merged, so that a reshape changes nothing and equal views look alike. */
typedef struct {
    int64_t first;
    int count;
    run runs[MAX_RUNS];
} view;

static void add_run(view *v, int64_t extent, int64_t stride)
{
    run *last = v->count > 0 ? &v->runs[v->count - 1] : NULL;
    if (last && stride == last->extent * last->stride)
        last->extent *= extent;
    else if (extent > 1)
        v->runs[v->count++] = (run){extent, stride};
}

/* The runs of one axis, of `extent` positions that are `inner` elements apart. False if the axis
 * begins or ends where it does not divide a run. */
static bool runs_of_axis(const view *v, int64_t inner, int64_t extent, view *out)
{
    for (const run *r = v->runs; extent > 1; r++) {
        int64_t skipped = rn_min_i64(inner, r->extent);
        int64_t taken = rn_min_i64(extent, r->extent / skipped);
        if (inner % skipped || extent % taken || r->extent % (skipped * taken))
            return false;
        add_run(out, taken, r->stride * skipped);
        inner /= skipped;
        extent /= taken;
    }
    return true;
}

/* Turns the view of a copy's input into that of its output, unless that takes more than strides. */
static bool pass_through(const rn_node *copy, view *v)
{
    const rn_copy_attrs *attrs = copy->attrs;
    const rn_shape *from = &copy->in[0]->shape;
    view out = {v->first};
    for (int k = from->rank - 1; k >= 0; k--) {
        int axis = attrs->axis[k];
        int64_t extent = attrs->shape.dims[k], step = extent > 1 ? attrs->step[k] : 1;
        view along = {0};
        if (!runs_of_axis(v, rn_shape_product(from, axis + 1, from->rank), from->dims[axis],
                          &along))
            return false;
        if (along.count <= 1) {
            out.first += attrs->start[k] * along.runs[0].stride;
            add_run(&out, extent, step * along.runs[0].stride);
        } else if (extent == from->dims[axis] && step == 1) {
            for (int i = 0; i < along.count; i++)
                add_run(&out, along.runs[i].extent, along.runs[i].stride);
        } else {
            return false;
        }
    }
    *v = out;
    return true;
}

/* Fills an empty view with where `value` lies in `x`. False unless copies and reshapes make it. */
static bool find_view(const rn_value *x, const rn_value *value, int depth, view *v)
{
    if (value == x) {
        add_run(v, rn_count(x), 1);
        return true;
    }
    const rn_node *node = value->producer;
    bool is_copy = rn_made_by(value, &rn_op_copy);
    if (depth == MAX_DEPTH || (!is_copy && !rn_made_by(value, &rn_op_reshape)) ||
        value->type != node->in[0]->type)
        return false;
    return find_view(x, node->in[0], depth + 1, v) && (!is_copy || pass_through(node, v));
}

/* Whether each slice of `part` along `axis` is the one of `x` at `position`. */
static bool repeats(const rn_value *part, const rn_value *x, int axis, int64_t position)
{
    if (rn_count(part) == 0)
        return true;
    view found = {0};
    if (part == x || !find_view(x, part, 0, &found)) /* x is a repeat only at a length of 1 */
        return false;

    rn_lanes lanes = rn_lanes_along(x, axis);
    view wanted = {position * lanes.inner};
    add_run(&wanted, lanes.inner, 1);
    add_run(&wanted, rn_dim(part, axis), 0);
    add_run(&wanted, lanes.outer, lanes.extent * lanes.inner);
    return found.first == wanted.first && found.count == wanted.count &&
           memcmp(found.runs, wanted.runs, (size_t)found.count * sizeof(run)) == 0;
}

/* The only part that all the others can be made from; -1 if all are empty. */
static int oldest_part(const rn_node *concat)
{
    int oldest = -1;
    for (int i = 0; i < concat->in_count; i++)
        if (rn_count(concat->in[i]) > 0 &&
            (oldest < 0 || concat->in[i]->id < concat->in[oldest]->id))
            oldest = i;
    return oldest;
}

static rn_value *as_pad(rn_builder *b, const rn_node *concat)
{
    int middle = oldest_part(concat), axis = ((const rn_concat_attrs *)concat->attrs)->axis;
    if (middle < 0 || concat->in[middle]->constant)
        return NULL;
    rn_value *x = concat->in[middle];
    rn_pad_attrs attrs = {RN_PAD_EDGE};
    for (int i = 0; i < concat->in_count; i++) {
        if (i == middle)
            continue;
        if (!repeats(concat->in[i], x, axis, i < middle ? 0 : rn_dim(x, axis) - 1))
            return NULL;
        (i < middle ? attrs.before : attrs.after)[axis] += rn_dim(concat->in[i], axis);
    }
    return rn_pad(b, x, &attrs, NULL);
}

void rn_find_edge_pads(rn_builder *b)
{
    for (int n = 0, count = b->graph->node_count; n < count; n++) {
        const rn_node *node = b->graph->nodes[n];
        b->name = node->name;
        if (node->op == &rn_op_concat && !node->out[0]->replacement)
            node->out[0]->replacement = as_pad(b, node);
    }
}
