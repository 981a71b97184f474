/* overwrite.c: writes into a cache. */
#include "ops/overwrite.h"

#include <inttypes.h>
#include <string.h>

#include "ops/reshape.h"
#include "ops/rules.h"

enum { CACHE, UPDATE, STARTS };

static void infer(rn_builder *b, rn_node *node)
{
    const rn_overwrite_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 3, 3);
    const rn_value *cache = node->in[CACHE], *update = node->in[UPDATE], *starts = node->in[STARTS];
    rn_shape shape = cache->shape;
    rn_expect_axis(b, "overwrite", attrs->axis, shape.rank);
    rn_expect_type(b, "the update", update, cache->type);
    rn_expect_rank(b, "the update", update, shape.rank);
    shape.dims[attrs->axis] = rn_dim(update, attrs->axis);
    rn_expect_shape(b, "the update", update, shape);
    rn_expect_indices(b, "the positions to write at", starts);
    bool is_shared = attrs->axis == 0 || rn_count(starts) == 1;
    rn_expect_shape(b, "the positions to write at", starts,
                    RN_SHAPE(is_shared ? 1 : shape.dims[0]));
    int64_t longer = rn_max_i64(rn_dim(cache, attrs->axis), rn_dim(update, attrs->axis));
    rn_require(b, longer <= attrs->extent, "%" PRId64 " positions do not fit a cache of %" PRId64,
               longer, attrs->extent);
    shape.dims[attrs->axis] = attrs->extent;
    rn_add_output(b, node, cache->type, rn_check_shape(b, shape.dims, shape.rank));
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_overwrite_attrs *attrs = node->attrs;
    rn_text_printf(text, "axis=%d extent=%" PRId64, attrs->axis, attrs->extent);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_overwrite_attrs *attrs = node->attrs;
    const rn_value *cache = node->in[CACHE], *update = node->in[UPDATE], *starts = node->in[STARTS];
    rn_type type = node->out[0]->type;
    rn_lanes lanes = rn_lanes_along(node->out[0], attrs->axis);
    int64_t count = rn_dim(update, attrs->axis), sharing = lanes.outer / rn_count(starts);
    for (int64_t i = 0; i < rn_count(starts); i++) {
        int64_t start = rn_load_int(starts->type, call->in[STARTS], i);
        if (start < 0 || start > lanes.extent - count)
            return rn_fail(RN_ERR_ARGUMENT,
                           "cannot write %" PRId64 " positions from %" PRId64
                           " on into a cache of %" PRId64,
                           count, start, lanes.extent);
    }

    int64_t size = lanes.extent * lanes.inner, kept = rn_dim(cache, attrs->axis) * lanes.inner;
    int64_t written = count * lanes.inner;
    for (int64_t outer = 0; outer < lanes.outer; outer++) {
        void *out = rn_element(type, call->out[0], outer * size);
        if (kept > 0 && (call->out[0] != call->in[CACHE] || kept < size))
            rn_convert(type, out, cache->type,
                       rn_element(cache->type, call->in[CACHE], outer * kept), kept);
        memset(rn_element(type, out, kept), 0, (size_t)(size - kept) * rn_type_size(type));
        int64_t start = rn_load_int(starts->type, call->in[STARTS], outer / sharing);
        if (written > 0)
            rn_convert(type, rn_element(type, out, start * lanes.inner), update->type,
                       rn_element(update->type, call->in[UPDATE], outer * written), written);
    }
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return (double)rn_count(node->in[UPDATE]);
}

static int updated_input(const rn_node *node, int output)
{
    const rn_value *cache = node->in[CACHE], *out = node->out[output];
    return cache->type == out->type && rn_shape_equal(&cache->shape, &out->shape) ? CACHE : -1;
}

const rn_op rn_op_overwrite = {
    .name = "overwrite",
    .attrs_size = sizeof(rn_overwrite_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .flops = flops,
    .updated_input = updated_input,
};

rn_value *rn_overwrite(rn_builder *b, rn_value *cache, rn_value *update, rn_value *starts, int axis,
                       int64_t extent)
{
    rn_value *in[] = {cache, update, rn_reshape(b, starts, RN_SHAPE(rn_count(starts)))};
    return rn_emit(b, &rn_op_overwrite, &(rn_overwrite_attrs){axis, extent}, in, 3)->out[0];
}
