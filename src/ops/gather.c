/* gather.c: picks slices by index. */
#include "ops/gather.h"

#include <inttypes.h>

#include "ops/rules.h"

static void infer(rn_builder *b, rn_node *node)
{
    const rn_gather_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 2, 2);
    const rn_value *x = node->in[0], *indices = node->in[1];
    rn_expect_axis(b, "gather", attrs->axis, x->shape.rank);
    rn_expect_indices(b, "gather's indices", indices);
    int batch_rank = attrs->batch_rank;
    bool fits = batch_rank >= 0 && batch_rank <= attrs->axis && batch_rank <= indices->shape.rank;
    for (int k = 0; fits && k < batch_rank; k++)
        fits = rn_dim(x, k) == rn_dim(indices, k);
    rn_require(b, fits, "%s and its indices %s do not share %d batch axes before axis %d",
               rn_shape_text(&x->shape).text, rn_shape_text(&indices->shape).text, batch_rank,
               attrs->axis);

    rn_shape shape = x->shape;
    shape.rank = attrs->axis;
    for (int k = batch_rank; k < indices->shape.rank; k++)
        rn_push_dim(b, &shape, rn_dim(indices, k));
    for (int k = attrs->axis + 1; k < x->shape.rank; k++)
        rn_push_dim(b, &shape, rn_dim(x, k));
    rn_add_output(b, node, x->type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_gather_attrs *attrs = node->attrs;
    rn_text_printf(text, "axis=%d batch_rank=%d", attrs->axis, attrs->batch_rank);
}

rn_status rn_bad_index(int64_t index, int64_t extent)
{
    return rn_fail(RN_ERR_ARGUMENT,
                   "index %" PRId64 " is out of range for an axis of extent %" PRId64, index,
                   extent);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_gather_attrs *attrs = node->attrs;
    const rn_value *x = node->in[0], *indices = node->in[1];
    rn_type type = node->out[0]->type;
    rn_lanes lanes = rn_lanes_along(x, attrs->axis);
    int64_t per_batch = rn_shape_product(&x->shape, attrs->batch_rank, attrs->axis);
    int64_t picks = rn_shape_product(&indices->shape, attrs->batch_rank, indices->shape.rank);
    int64_t from_run = lanes.inner * (int64_t)rn_type_size(x->type);
    int64_t to_run = lanes.inner * (int64_t)rn_type_size(type);
    const char *from = call->in[0];
    char *to = call->out[0];
    for (int64_t outer = 0; outer < lanes.outer; outer++) {
        int64_t first = outer / per_batch * picks, position;
        for (int64_t pick = 0; pick < picks; pick++, to += to_run) {
            RN_TRY(
                rn_load_index(indices->type, call->in[1], first + pick, lanes.extent, &position));
            rn_convert(type, to, x->type, from + (outer * lanes.extent + position) * from_run,
                       lanes.inner);
        }
    }
    return RN_OK;
}

const rn_op rn_op_gather = {
    .name = "gather",
    .attrs_size = sizeof(rn_gather_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
};

rn_value *rn_gather(rn_builder *b, rn_value *x, rn_value *indices, int axis, int batch_rank)
{
    rn_gather_attrs attrs = {rn_check_axis(b, axis, x->shape.rank), batch_rank};
    return rn_emit(b, &rn_op_gather, &attrs, (rn_value *[]){x, indices}, 2)->out[0];
}
