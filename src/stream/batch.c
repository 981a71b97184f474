/* batch.c: turns one lane's step into a step for several, with a new first axis on every value that
 * differs between lanes. An operator without a rule here is repeated for each row. */
#include <assert.h>
#include <string.h>

#include "graph/edit.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/fft.h"
#include "ops/gated_delta.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "ops/ring.h"
#include "ops/softmax.h"
#include "ops/sort.h"
#include "stream/axis_map.h"
#include "stream/rewriter.h"

typedef struct {
    rn_builder builder;
    const rn_pulsed *pulsed;
    int64_t rows;
    rn_value **made; /* by the ids of one lane's values */
    bool *has_rows;
} batcher;

/* One node: its inputs as made so far, and room for its outputs. */
typedef struct {
    rn_builder *b;
    const batcher *batcher;
    const rn_node *node;
    rn_value **in, *out[RN_MAX_OUTPUTS];
} job;

static bool has_rows(const job *j, int input)
{
    return j->node->in[input] && j->batcher->has_rows[j->node->in[input]->id];
}

static bool only_first_has_rows(const job *j)
{
    for (int i = 1; i < j->node->in_count; i++)
        if (has_rows(j, i))
            return false;
    return true;
}

/* `rows` and then `shape`, which gains leading axes of extent 1 up to `rank`. */
static rn_shape stacked(rn_builder *b, int64_t rows, const rn_shape *shape, int rank)
{
    rn_shape result = RN_SHAPE(rows);
    for (int k = shape->rank - rank; k < shape->rank; k++)
        rn_push_dim(b, &result, k < 0 ? 1 : shape->dims[k]);
    return result;
}

static rn_shape shape_with_rows(const job *j, const rn_value *value)
{
    return stacked(j->b, j->batcher->rows, &value->shape, value->shape.rank);
}

static rn_value *with_rows(const job *j, int input)
{
    return rn_broadcast(j->b, j->in[input], shape_with_rows(j, j->node->in[input]));
}

/* Merges the rows into the input's own batch axis, as the slower half. */
static rn_value *merge_rows(const job *j, int input, int axis)
{
    assert(j->node->in[input]);
    rn_shape shape = j->node->in[input]->shape;
    shape.dims[axis] *= j->batcher->rows;
    return rn_reshape(j->b, rn_move_axis(j->b, with_rows(j, input), 0, axis), shape);
}

static rn_value *split_rows(const job *j, rn_value *x, int axis)
{
    rn_shape shape = {0};
    for (int k = 0; k < x->shape.rank; k++) {
        if (k == axis)
            rn_push_dim(j->b, &shape, j->batcher->rows);
        rn_push_dim(j->b, &shape, rn_dim(x, k) / (k == axis ? j->batcher->rows : 1));
    }
    return rn_move_axis(j->b, rn_reshape(j->b, x, shape), axis, 0);
}

static void take_outputs(job *j, const rn_node *made)
{
    for (int i = 0; i < made->out_count; i++)
        j->out[i] = made->out[i];
}

static void repeat(job *j)
{
    take_outputs(j, rn_repeat_node(j->b, j->node, j->in, shape_with_rows(j, j->node->out[0])));
}

static void repeat_with(job *j, const void *attrs)
{
    take_outputs(j, rn_emit(j->b, j->node->op, attrs, j->in, j->node->in_count));
}

/* ---- Rules; each returns false, having changed nothing, if it does not apply ---- */

static bool batch_broadcasting(job *j)
{
    if (j->node->op == &rn_op_matmul && has_rows(j, 2))
        return false;
    if (j->node->op == &rn_op_quantize || j->node->op == &rn_op_dequantize)
        j->in[0] = with_rows(j, 0);
    for (int i = 0; i < j->node->in_count; i++)
        if (has_rows(j, i))
            j->in[i] = rn_reshape(j->b, j->in[i],
                                  stacked(j->b, j->batcher->rows, &j->node->in[i]->shape,
                                          j->node->out[0]->shape.rank));
    repeat(j);
    return true;
}

static bool batch_copy(job *j)
{
    const rn_copy_attrs *own = j->node->attrs;
    rn_shape shape = shape_with_rows(j, j->node->out[0]);
    rn_copy_attrs attrs = rn_copy_identity(&shape);
    for (int k = 0; k < own->shape.rank; k++) {
        attrs.axis[k + 1] = own->axis[k] + 1;
        attrs.start[k + 1] = own->start[k];
        attrs.step[k + 1] = own->step[k];
    }
    j->out[0] = rn_copy(j->b, j->in[0], &attrs);
    return true;
}

static bool batch_concat(job *j)
{
    for (int i = 0; i < j->node->in_count; i++)
        j->in[i] = with_rows(j, i);
    repeat_with(j, &(rn_concat_attrs){((const rn_concat_attrs *)j->node->attrs)->axis + 1});
    return true;
}

static bool batch_gather(job *j)
{
    rn_gather_attrs attrs = *(const rn_gather_attrs *)j->node->attrs;
    if (!has_rows(j, 0) && attrs.batch_rank == 0) {
        j->out[0] =
            rn_move_axis(j->b, rn_gather(j->b, j->in[0], j->in[1], attrs.axis, 0), attrs.axis, 0);
        return true;
    }
    bool shares = has_rows(j, 1) || attrs.batch_rank > 0;
    j->out[0] = rn_gather(j->b, with_rows(j, 0), shares ? with_rows(j, 1) : j->in[1],
                          attrs.axis + 1, attrs.batch_rank + shares);
    return true;
}

static bool batch_window(job *j)
{
    if (!only_first_has_rows(j))
        return false;
    j->in[0] = merge_rows(j, 0, 0);
    repeat(j);
    j->out[0] = split_rows(j, j->out[0], 0);
    return true;
}

static bool batch_recurrence(job *j)
{
    bool is_cell = j->node->op == &rn_op_recurrent;
    if (is_cell && (has_rows(j, RN_RECURRENT_WEIGHTS) || has_rows(j, RN_RECURRENT_RESET_BIAS)))
        return false;
    for (int i = 0; i < j->node->in_count; i++)
        if (j->in[i] && !(is_cell && (i == RN_RECURRENT_WEIGHTS || i == RN_RECURRENT_RESET_BIAS)))
            j->in[i] = merge_rows(j, i, is_cell && i == RN_RECURRENT_GATES);
    repeat(j);
    for (int i = 0; i < j->node->out_count; i++)
        j->out[i] = split_rows(j, j->out[i], is_cell && i == 0);
    return true;
}

/* Operators whose attributes name axes of their first input. */
static bool batch_along_axes(job *j)
{
    if (!only_first_has_rows(j))
        return false;
    const rn_op *op = j->node->op;
    union {
        rn_pad_attrs pad;
        rn_reduce_attrs reduce;
        rn_norm_attrs norm;
        rn_softmax_attrs softmax;
        rn_cumulative_attrs cumulative;
        rn_sort_attrs sort;
        rn_resize_attrs resize;
    } attrs;
    memcpy(&attrs, j->node->attrs, op->attrs_size);
    for (int k = RN_MAX_RANK - 1; op == &rn_op_pad && k >= 0; k--) {
        attrs.pad.before[k] = k > 0 ? attrs.pad.before[k - 1] : 0;
        attrs.pad.after[k] = k > 0 ? attrs.pad.after[k - 1] : 0;
    }
    if (op == &rn_op_reduce)
        attrs.reduce.axes <<= 1;
    else if (op == &rn_op_norm)
        attrs.norm.axes <<= 1;
    else if (op == &rn_op_softmax)
        attrs.softmax.axis++;
    else if (op == &rn_op_cumulative)
        attrs.cumulative.axis++;
    else if (op == &rn_op_sort)
        attrs.sort.axis++;
    for (int i = 0; op == &rn_op_resize && i < attrs.resize.count; i++)
        attrs.resize.axes[i]++;
    repeat_with(j, &attrs);
    return true;
}

static bool batch_reshape(job *j)
{
    repeat(j);
    return true;
}

static const struct {
    const rn_op *op;
    bool (*rule)(job *j);
} rules[] = {
    {&rn_op_map, batch_broadcasting},
    {&rn_op_matmul, batch_broadcasting},
    {&rn_op_quantize, batch_broadcasting},
    {&rn_op_dequantize, batch_broadcasting},
    {&rn_op_reshape, batch_reshape},
    {&rn_op_copy, batch_copy},
    {&rn_op_concat, batch_concat},
    {&rn_op_gather, batch_gather},
    {&rn_op_conv, batch_window},
    {&rn_op_deconv, batch_window},
    {&rn_op_pool, batch_window},
    {&rn_op_recurrent, batch_recurrence},
    {&rn_op_gated_delta, batch_recurrence},
    {&rn_op_pad, batch_along_axes},
    {&rn_op_reduce, batch_along_axes},
    {&rn_op_norm, batch_along_axes},
    {&rn_op_softmax, batch_along_axes},
    {&rn_op_cumulative, batch_along_axes},
    {&rn_op_sort, batch_along_axes},
    {&rn_op_resize, batch_along_axes},
    {&rn_op_fft, batch_along_axes},
};

static void repeat_for_each_row(job *j)
{
    rn_builder *b = j->b;
    const rn_node *node = j->node;
    int64_t rows = j->batcher->rows;
    rn_value **in = RN_NEW(b, rn_value *, node->in_count);
    rn_value **results = RN_NEW(b, rn_value *, rows * node->out_count);
    for (int64_t row = 0; row < rows; row++) {
        for (int i = 0; i < node->in_count; i++)
            in[i] = has_rows(j, i) ? rn_squeeze(b, rn_slice(b, j->in[i], 0, row, 1), rn_axis(0))
                                   : j->in[i];
        const rn_node *made = rn_repeat_node(b, node, in, node->out[0]->shape);
        for (int i = 0; i < node->out_count; i++)
            results[i * rows + row] = made->out[i];
    }
    for (int i = 0; i < node->out_count; i++)
        j->out[i] = rn_stack(b, &results[i * rows], (int)rows, 0);
}

/* Rings have rows of their own. Where those are all the lanes, the slots are read as they lie. */
static void batch_ring(job *j)
{
    const rn_node *node = j->node;
    assert(node->in[RN_RING_CURSORS] && j->in[RN_RING_CURSORS] && j->in[0]);
    bool has_several = j->batcher->rows > 1;
    const rn_ring_read_attrs *read = node->op == &rn_op_ring_read ? node->attrs : NULL;
    if (has_several)
        j->in[RN_RING_CURSORS] = merge_rows(j, RN_RING_CURSORS, 0);
    if (has_several && !read)
        j->in[RN_RING_FRAMES] = merge_rows(j, RN_RING_FRAMES, 0);
    if (read && read->from_zero && j->batcher->rows == rn_dim(j->in[RN_RING_STORE], 0))
        j->out[0] = j->in[RN_RING_STORE];
    else
        repeat(j);
    if (has_several && read)
        j->out[0] = split_rows(j, j->out[0], 0);
}

static void apply_rule(job *j)
{
    bool has_epilogue = j->node->expr.count > 0 && j->node->op != &rn_op_map;
    for (size_t i = 0; !has_epilogue && i < RN_COUNT_OF(rules); i++)
        if (rules[i].op == j->node->op && rules[i].rule(j))
            return;
    repeat_for_each_row(j);
}

static void batch_node(batcher *bt, const rn_node *node)
{
    rn_builder *b = &bt->builder;
    job j = {b, bt, node, RN_NEW(b, rn_value *, node->in_count)};
    bool differs = false;
    for (int i = 0; i < node->in_count; i++) {
        j.in[i] = node->in[i] ? rn_graph_import(b, node->in[i], bt->made) : NULL;
        differs |= has_rows(&j, i);
    }
    b->name = node->name;
    if (node->op == &rn_op_ring_read || node->op == &rn_op_ring_write)
        batch_ring(&j);
    else if (differs)
        apply_rule(&j);
    else
        take_outputs(&j, rn_repeat_node(b, node, j.in, node->out[0]->shape));
    for (int i = 0; i < node->out_count; i++) {
        bt->made[node->out[i]->id] = j.out[i];
        bt->has_rows[node->out[i]->id] = differs && node->op != &rn_op_ring_write;
    }
}

static void batch(rn_builder *b, void *context)
{
    batcher *bt = context;
    const rn_graph *step = &bt->pulsed->graph;
    bt->made = RN_NEW(b, rn_value *, step->value_count);
    bt->has_rows = RN_NEW(b, bool, step->value_count);
    for (int i = 0; i < step->input_count; i++) {
        const rn_value *input = step->inputs[i];
        bool differs = bt->rows > 1 && bt->pulsed->ports[i].kind != RN_PORT_RING;
        bt->has_rows[input->id] = differs;
        bt->made[input->id] = rn_input(
            b, input->type,
            differs ? stacked(b, bt->rows, &input->shape, input->shape.rank) : input->shape);
    }
    for (int i = 0; i < step->node_count; i++)
        if (!step->nodes[i]->out[0]->constant)
            batch_node(bt, step->nodes[i]);

    b->graph->outputs = RN_NEW(b, rn_value *, step->output_count);
    b->graph->output_count = step->output_count;
    for (int i = 0; i < step->output_count; i++) {
        const rn_value *value = step->outputs[i];
        rn_value *x = rn_cast(b, rn_graph_import(b, value, bt->made), value->type);
        if (i < step->output_count - bt->pulsed->ring_count && bt->rows > 1)
            x = rn_broadcast(b, x, stacked(b, bt->rows, &value->shape, value->shape.rank));
        b->graph->outputs[i] = x;
    }
    rn_graph_tidy(b);
}

rn_status rn_batch(const rn_pulsed *pulsed, int64_t rows, rn_graph *graph)
{
    batcher bt = {{graph}, pulsed, rows};
    return rn_build(&bt.builder, batch, &bt);
}
