/* numbers.c: reinterprets and normalises numbers. */
#include "import/tf_common/lowerings.h"
#include "ops/map.h"
#include "ops/pool.h"
#include "ops/reshape.h"

rn_value *rn_tf_bitcast(rn_builder *b, rn_value *x, rn_type type)
{
    size_t from = rn_type_size(x->type), to = rn_type_size(type);
    rn_require(b, type != RN_BOOL, "not every bit pattern is a bool");
    rn_shape shape = x->shape;
    if (to < from)
        rn_push_dim(b, &shape, (int64_t)(from / to));
    else if (to > from)
        shape.rank = rn_check_axis(b, -1, shape.rank);
    return rn_reinterpret(b, x, type, shape);
}

rn_value *rn_tf_local_norm(rn_builder *b, rn_value *x, int64_t radius, float bias, float alpha,
                           float beta)
{
    int last = rn_check_axis(b, -1, x->shape.rank);
    radius = rn_clamp_i64(radius, -1, rn_dim(x, last));
    rn_shape rows = RN_SHAPE(rn_shape_product(&x->shape, 0, last), rn_dim(x, last), 1);
    rn_pool_attrs neighbours = {RN_POOL_SUM, {1, {{2 * radius + 1, 1, 1, radius, radius}}}};
    rn_value *sum = rn_pooling(b, rn_reshape(b, rn_mul(b, x, x), rows), &neighbours);

    sum = rn_with_scalar(b, RN_EXPR_MUL, rn_reshape(b, sum, x->shape), alpha);
    sum = rn_with_scalar(b, RN_EXPR_ADD, sum, bias);
    return rn_mul(b, x, rn_with_scalar(b, RN_EXPR_POW, sum, -beta));
}
