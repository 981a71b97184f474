/* iota.c: the vector of its own indices. */
#include "ops/iota.h"

#include <inttypes.h>

#include "ops/reshape.h"
#include "ops/rules.h"

static void infer(rn_builder *b, rn_node *node)
{
    const rn_iota_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 0, 0);
    rn_require(b, rn_type_is_real(attrs->type), "cannot count in %s", rn_type_name(attrs->type));
    rn_add_output(b, node, attrs->type, rn_check_shape(b, &attrs->count, 1));
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_iota_attrs *attrs = node->attrs;
    rn_text_printf(text, "%s count=%" PRId64, rn_type_name(attrs->type), attrs->count);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_iota_attrs *attrs = node->attrs;
    for (int64_t i = 0; i < attrs->count; i++)
        rn_store_int(node->out[0]->type, call->out[0], i, i);
    return RN_OK;
}

const rn_op rn_op_iota = {
    .name = "iota",
    .attrs_size = sizeof(rn_iota_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
};

rn_value *rn_iota(rn_builder *b, rn_type type, int64_t count)
{
    return rn_from_shape(rn_emit(b, &rn_op_iota, &(rn_iota_attrs){type, count}, NULL, 0)->out[0]);
}

rn_value *rn_axis_index(rn_builder *b, rn_type type, const rn_shape *shape, int axis)
{
    axis = rn_check_axis(b, axis, shape->rank);
    return rn_along_axis(b, rn_iota(b, type, shape->dims[axis]), axis, shape->rank);
}
