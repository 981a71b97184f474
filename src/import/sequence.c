/* sequence.c: sequences and absent optionals, as nodes that never reach a plan. */
#include "import/lower.h"

static rn_status never_runs(const rn_node *node, const rn_call *call)
{
    (void)call;
    return rn_fail(RN_ERR_MODEL, "a tensor is needed, but the value is %s", node->op->name);
}

static const rn_op sequence_op = {.name = "a sequence", .reference = never_runs};
static const rn_op nothing_op = {.name = "an absent optional", .reference = never_runs};

static rn_value *placeholder(rn_builder *b, const rn_op *op, rn_type type, rn_value *const *in,
                             int count)
{
    rn_node *node = rn_new_node(b, op, NULL, in, count, NULL);
    rn_add_output(b, node, type == RN_TYPE_UNKNOWN ? RN_F32 : type, RN_SCALAR_SHAPE);
    rn_append_node(b, node);
    return node->out[0];
}

rn_value *rn_sequence(rn_builder *b, rn_type type, rn_value *const *items, int count)
{
    for (int i = 0; i < count; i++)
        rn_require(b, items[i] && !rn_is_sequence(items[i]) && !rn_is_nothing(items[i]),
                   "a sequence can hold only tensors");
    return placeholder(b, &sequence_op, type, items, count);
}

bool rn_is_sequence(const rn_value *value)
{
    return value && rn_made_by(value, &sequence_op);
}

rn_value *const *rn_sequence_items(rn_builder *b, const rn_value *sequence, int *count)
{
    rn_require(b, rn_is_sequence(sequence), "expected a sequence");
    *count = sequence->producer->in_count;
    return sequence->producer->in;
}

rn_value *rn_nothing(rn_builder *b)
{
    return placeholder(b, &nothing_op, RN_BOOL, NULL, 0);
}

bool rn_is_nothing(const rn_value *value)
{
    return value && rn_made_by(value, &nothing_op);
}
