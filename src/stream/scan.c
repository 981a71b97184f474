/* scan.c: examines one trip of a loop, and puts a single node in the place of all of them. */
#include "stream/scan.h"

#include <string.h>

#include "graph/fold.h"
#include "ops/gather.h"
#include "ops/reshape.h"

static void infer_scan(rn_builder *b, rn_node *node)
{
    rn_add_output(b, node, RN_U8, RN_SHAPE(((const rn_scan_attrs *)node->attrs)->trips));
}

static void infer_result(rn_builder *b, rn_node *node)
{
    const rn_scan_result_attrs *attrs = node->attrs;
    rn_add_output(b, node, attrs->type, attrs->shape);
}

static rn_status refuse_to_run(const rn_node *node, const rn_call *call)
{
    (void)call;
    return rn_fail(RN_ERR_UNSUPPORTED, "the loop '%s' decides a shape", node->name);
}

const rn_op rn_op_scan = {.name = "scan",
                          .attrs_size = sizeof(rn_scan_attrs),
                          .infer = infer_scan,
                          .reference = refuse_to_run};

const rn_op rn_op_scan_result = {.name = "scan_result",
                                 .attrs_size = sizeof(rn_scan_result_attrs),
                                 .infer = infer_result,
                                 .reference = refuse_to_run};

static bool is_always_true(rn_builder *b, rn_value *condition)
{
    return !condition || (condition->constant && rn_read_int(b, condition));
}

static bool is_index(const rn_value *value, const rn_value *index)
{
    while (rn_made_by(value, &rn_op_reshape))
        value = value->producer->in[0];
    return value == index;
}

/* Notes what one node of the body does with the loop's inputs. */
static void note_uses(rn_builder *b, const rn_node *node, const rn_value *index,
                      rn_value *const *in, int count, rn_scan_attrs *attrs)
{
    int *uses = (int *)attrs->uses;
    bool takes_slice = node->op == &rn_op_gather && is_index(node->in[1], index);
    int use = takes_slice ? ((const rn_gather_attrs *)node->attrs)->axis : RN_SCAN_WHOLE;
    for (int k = 0; k < node->in_count - takes_slice; k++) {
        rn_value *operand = node->in[k];
        bool is_input = false;
        for (int i = 0; operand && i < count; i++) {
            if (operand == in[i]) {
                uses[i] = uses[i] == RN_SCAN_UNUSED || uses[i] == use ? use : RN_SCAN_WHOLE;
                is_input = true;
            }
        }
        if ((takes_slice && !is_input) ||
            (operand && is_index(operand, index) && node->op != &rn_op_reshape))
            rn_refuse(b, "a loop that uses the number of its trip cannot stream");
        if (operand && operand->from_shape && !node->out[0]->constant)
            rn_hash_add(&attrs->extents, rn_read(b, operand), (size_t)rn_byte_size(operand));
    }
}

/* Lowers a trip on values that stand for anything, and returns its results. */
static rn_value **examine_trip(rn_lowering *lowering, rn_scan_attrs *attrs)
{
    rn_builder *b = &lowering->b;
    const rn_loop *loop = &attrs->repetition.loop;
    int count = loop->carried_count + loop->invariant_count;
    int results = loop->carried_count + loop->collected_count;
    rn_value **in = RN_NEW(b, rn_value *, count), **out = RN_NEW(b, rn_value *, 1 + results);
    int *uses = RN_NEW(b, int, count);
    for (int i = 0; i < count; i++) {
        bool is_carried = i < loop->carried_count;
        in[i] = is_carried ? rn_new_value(b, loop->in[i]->type, loop->in[i]->shape) : loop->in[i];
        uses[i] = RN_SCAN_UNUSED;
    }
    attrs->uses = uses;

    rn_value *index = rn_new_value(b, RN_I64, RN_SCALAR_SHAPE);
    int first = b->graph->node_count;
    rn_lower_trip(lowering, &attrs->repetition, index, in, out);
    for (int i = first, end = b->graph->node_count; i < end; i++)
        note_uses(b, b->graph->nodes[i], index, in, count, attrs);
    rn_node results_read = {.in = out + 1, .in_count = results, .out = {index}};
    note_uses(b, &results_read, index, in, count, attrs);

    if (!is_always_true(b, out[0]))
        rn_refuse(b, "a loop that may end early cannot stream");
    for (int i = 0; i < loop->carried_count; i++)
        if (in[i]->type != out[1 + i]->type || !rn_shape_equal(&in[i]->shape, &out[1 + i]->shape))
            rn_refuse(b, "a loop whose state changes its shape cannot stream");
    return out + 1;
}

bool rn_scan_stand_in(rn_lowering *lowering, const rn_repetition *repetition, rn_value **out)
{
    rn_builder *b = &lowering->b;
    const rn_loop *loop = &repetition->loop;
    if (!loop->limit || !loop->limit->constant || !is_always_true(b, loop->enter))
        rn_refuse(b, "a loop whose trips depend on the data cannot stream");
    rn_scan_attrs attrs = {*repetition, rn_read_int(b, loop->limit)};
    rn_value **results = examine_trip(lowering, &attrs);

    int count = loop->carried_count + loop->invariant_count;
    rn_value *scan = rn_emit(b, &rn_op_scan, &attrs, loop->in, count)->out[0];
    for (int i = 0; i < loop->carried_count + loop->collected_count; i++) {
        rn_scan_result_attrs result = {i, results[i]->type};
        if (i >= loop->carried_count)
            rn_push_dim(b, &result.shape, attrs.trips);
        for (int axis = 0; axis < results[i]->shape.rank; axis++)
            rn_push_dim(b, &result.shape, rn_dim(results[i], axis));
        out[i] = rn_emit(b, &rn_op_scan_result, &result, &scan, 1)->out[0];
    }
    return true;
}
