/* generate.c: operators that make a tensor from extents and a few numbers. */
#include "import/onnx/operators.h"

#include <math.h>

#include "import/lower.h"
#include "ops/copy.h"
#include "ops/iota.h"
#include "ops/map.h"

static int64_t clamp_bound(int64_t bound, int rank)
{
    return rn_clamp_i64(bound < 0 ? bound + rank : bound, 0, rank);
}

static void lower_shape(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int rank = in[0]->shape.rank;
    int64_t start = clamp_bound(rn_attr_int(b, node, "start", 0), rank);
    int64_t end = clamp_bound(rn_attr_int(b, node, "end", rank), rank);
    rn_value *extents = rn_shape_of(b, in[0], RN_I64);
    out[0] = rn_slice(b, extents, 0, start < end ? start : 0, rn_max_i64(end - start, 0));
}

static void lower_size(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    out[0] = rn_from_shape(rn_scalar_int(b, RN_I64, rn_count(in[0])));
}

static void lower_constant_of_shape(rn_builder *b, const rn_source_node *node, rn_value **in,
                                    rn_value **out)
{
    const rn_attr *value = rn_attr_optional(b, node, "value", RN_ATTR_TENSOR);
    rn_value *number =
        value ? rn_onnx_scalar(b, rn_model_constant(b, value->tensor)) : rn_scalar(b, RN_F32, 0);
    out[0] = rn_broadcast(b, number, rn_check_shape(b, rn_read_ints(b, in[0]), rn_count(in[0])));
}

/* Only the distance and the step decide the extent. The start stays data, so that positions which
 * move on from run to run keep their plan. */
static void lower_range(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    rn_value *start = rn_onnx_widen(b, rn_onnx_scalar(b, in[0]));
    rn_value *limit = rn_onnx_widen(b, rn_onnx_scalar(b, in[1]));
    rn_value *step = rn_onnx_widen(b, rn_onnx_scalar(b, in[2]));
    rn_type exact = rn_type_is_float(start->type) ? start->type : RN_I64;
    double distance =
        rn_read_float(b, rn_sub(b, rn_cast(b, limit, exact), rn_cast(b, start, exact)));
    double stride = rn_read_float(b, step), count = ceil(distance / stride);
    rn_require(b, stride != 0 && count <= (double)RN_MAX_ELEMENTS,
               "cannot cover a distance of %g in steps of %g", distance, stride);
    rn_value *offsets = rn_iota(b, start->type, count > 0 ? (int64_t)count : 0);
    if (stride != 1)
        offsets = rn_mul(b, offsets, step);
    out[0] = rn_cast(b, rn_add(b, offsets, start), in[0]->type);
}

const rn_onnx_op rn_onnx_generate_ops[] = {
    {"Constant", 1, {0, 0}, NULL}, /* the parser makes it a stored value */
    {"ConstantOfShape", 9, {1, 1}, lower_constant_of_shape},
    {"Range", 11, {3, 3}, lower_range},
    {"Shape", 1, {1, 1}, lower_shape},
    {"Size", 1, {1, 1}, lower_size},
    {0},
};
