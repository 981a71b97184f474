/* operands.c: reads the inputs of a node. */
#include <inttypes.h>

#include "import/tf_common/lowerings.h"
#include "ops/copy.h"
#include "ops/reshape.h"

int64_t rn_tf_int(rn_builder *b, const rn_tf_node *n, const char *name)
{
    return rn_attr_int(b, n->source, name, 0);
}

void rn_tf_require_rank(rn_builder *b, const rn_value *x, int rank, const char *what)
{
    rn_require(b, x->shape.rank == rank, "the shape of %s is %s, but it must have %d axes", what,
               rn_shape_text(&x->shape).text, rank);
}

const int64_t *rn_tf_read_ints(rn_builder *b, rn_value *x, int64_t count, const char *what)
{
    rn_require(b, rn_count(x) == count, "%s must hold %" PRId64 " numbers, not %" PRId64, what,
               count, rn_count(x));
    return rn_read_ints(b, x);
}

rn_shape rn_tf_read_shape(rn_builder *b, rn_value *x)
{
    return rn_check_shape(b, rn_read_ints(b, x), rn_count(x));
}

rn_value *rn_tf_element(rn_builder *b, rn_value *x, int64_t index)
{
    rn_value *flat = rn_reshape(b, x, RN_SHAPE(rn_count(x)));
    return rn_reshape(b, rn_slice(b, flat, 0, index, 1), RN_SCALAR_SHAPE);
}
