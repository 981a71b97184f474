/* match.c: the questions that rules ask about values. */
#include "passes/match.h"

#include <string.h>

#include "ops/copy.h"
#include "ops/matmul.h"
#include "ops/quantize.h"
#include "ops/reshape.h"

/* A constant is quick to evaluate if it takes no more values than this, none of them larger. */
#define MAX_KNOWN_VALUES 48
#define MAX_KNOWN_ELEMENTS 65536

rn_value *rn_unshaped(rn_value *value)
{
    const rn_node *reshape = rn_made_by(value, &rn_op_reshape);
    return reshape && reshape->in[0]->type == value->type ? reshape->in[0] : value;
}

bool rn_is_view(const rn_node *node)
{
    return node->op->is_view || (node->op == &rn_op_copy && rn_copy_is_contiguous(node));
}

bool rn_is_elementwise(const rn_node *node)
{
    return node->op == &rn_op_map || node->op == &rn_op_quantize || node->op == &rn_op_dequantize;
}

bool rn_works_by_rows(const rn_node *matmul)
{
    return matmul->in[1]->shape.rank == 2 && !((const rn_matmul_attrs *)matmul->attrs)->transpose_a;
}

bool rn_can_fuse(const rn_value *value)
{
    const rn_node *node = value->producer;
    return node && !value->constant && (node->op->takes_epilogue || rn_is_elementwise(node));
}

static bool is_quick(const rn_value *constant, int *budget)
{
    if (--*budget < 0 || rn_count(constant) > MAX_KNOWN_ELEMENTS)
        return false;
    const rn_node *node = constant->data ? NULL : constant->producer;
    for (int i = 0; node && i < node->in_count; i++)
        if (node->in[i] && !is_quick(node->in[i], budget))
            return false;
    return true;
}

bool rn_is_known(const rn_builder *b, const rn_value *value)
{
    if (!value->constant || (value->from_shape && b->graph->varies))
        return false;
    int budget = MAX_KNOWN_VALUES;
    return is_quick(value, &budget);
}

bool rn_is_uniform(rn_builder *b, rn_value *value, double *number)
{
    if (!value->constant || !rn_type_is_real(value->type) || rn_count(value) == 0 ||
        !rn_is_known(b, value))
        return false;
    const void *data = rn_read(b, rn_unshaped(value));
    size_t size = rn_type_size(value->type);
    *number = rn_load_float(value->type, data, 0);
    return memcmp(data, (const char *)data + size, (size_t)rn_byte_size(value) - size) == 0;
}

bool rn_is_number(rn_builder *b, rn_value *value, double number)
{
    double actual;
    return value->constant && rn_count(value) == 1 && rn_is_uniform(b, value, &actual) &&
           actual == number;
}

bool rn_varies_only_along(const rn_value *operand, int from_end)
{
    int64_t count = rn_count(operand);
    return count == 1 || (operand->shape.rank >= from_end && rn_dim(operand, -from_end) == count);
}

rn_value **rn_copy_inputs(rn_builder *b, const rn_node *node)
{
    rn_value **in = RN_NEW(b, rn_value *, node->in_count);
    memcpy(in, node->in, (size_t)node->in_count * sizeof *in);
    return in;
}

rn_value *rn_remake(rn_builder *b, const rn_node *node, const void *attrs, rn_value *const *in)
{
    if (node->expr.count == 0)
        return rn_emit(b, node->op, attrs, in, node->in_count)->out[0];
    return rn_emit_fused(b, node->op, attrs, in, node->in_count, node->own_count, &node->expr,
                         node->out[0]->type)
        ->out[0];
}
