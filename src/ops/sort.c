/* sort.c: the first elements of a stable sort. */
#include "ops/sort.h"

#include <inttypes.h>

#include "ops/evaluate.h"
#include "ops/ranking.h"
#include "ops/rules.h"

static void infer(rn_builder *b, rn_node *node)
{
    const rn_sort_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_expect_number(b, "sort's input", x);
    rn_expect_axis(b, "sort", attrs->axis, x->shape.rank);
    int64_t extent = rn_dim(x, attrs->axis);
    rn_expect_short_axis(b, "sort", extent);
    rn_require(b, attrs->keep >= 0 && attrs->keep <= extent,
               "cannot keep %" PRId64 " of %" PRId64 " elements", attrs->keep, extent);
    rn_shape shape = x->shape;
    shape.dims[attrs->axis] = attrs->keep;
    rn_add_output(b, node, x->type, shape);
    rn_add_output(b, node, RN_I32, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_sort_attrs *attrs = node->attrs;
    rn_text_printf(text, "axis=%d keep=%" PRId64 "%s", attrs->axis, attrs->keep,
                   attrs->descending ? " descending" : "");
}

static size_t scratch_bytes(const rn_node *node)
{
    const rn_sort_attrs *attrs = node->attrs;
    return rn_wide_bytes(2 * rn_dim(node->in[0], attrs->axis));
}

static void sort_lane(const rn_node *node, const rn_call *call, const rn_lanes *lanes,
                      int64_t outer, int64_t inner)
{
    const rn_sort_attrs *attrs = node->attrs;
    rn_type type = node->in[0]->type, wide = rn_wide_type(type), out_type = node->out[0]->type;
    const void *lane = rn_element(type, call->in[0], outer * lanes->extent * lanes->inner + inner);
    rn_ranked *items = call->scratch;
    for (int64_t i = 0; i < lanes->extent; i++) {
        rn_wide element;
        rn_convert(wide, &element, type, rn_element(type, lane, i * lanes->inner), 1);
        uint64_t key = rn_order_key(wide, element);
        items[i] = (rn_ranked){attrs->descending ? ~key : key, i};
    }
    rn_ranking ranking = rn_ranking_start(items, lanes->extent);
    for (int64_t i = 0; i < attrs->keep; i++) {
        int64_t position = rn_ranking_next(&ranking);
        int64_t at = (outer * attrs->keep + i) * lanes->inner + inner;
        rn_convert(out_type, rn_element(out_type, call->out[0], at), type,
                   rn_element(type, lane, position * lanes->inner), 1);
        ((int32_t *)call->out[1])[at] = (int32_t)position;
    }
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_sort_attrs *attrs = node->attrs;
    rn_lanes lanes = rn_lanes_along(node->in[0], attrs->axis);
    for (int64_t outer = 0; outer < lanes.outer; outer++)
        for (int64_t inner = 0; inner < lanes.inner; inner++)
            sort_lane(node, call, &lanes, outer, inner);
    return RN_OK;
}

const rn_op rn_op_sort = {
    .name = "sort",
    .attrs_size = sizeof(rn_sort_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
};

rn_node *rn_sort(rn_builder *b, rn_value *x, const rn_sort_attrs *attrs)
{
    rn_sort_attrs checked = *attrs;
    checked.axis = rn_check_axis(b, attrs->axis, x->shape.rank);
    return rn_emit(b, &rn_op_sort, &checked, &x, 1);
}
