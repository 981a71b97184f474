/* table.c: the numbers of a narrow type, and picking by them. */
#include "ops/table.h"

#include "ops/gather.h"
#include "ops/map.h"
#include "ops/reshape.h"

rn_value *rn_every_number(rn_builder *b, rn_type type)
{
    int32_t bytes[RN_BYTE_VALUES];
    for (int i = 0; i < RN_BYTE_VALUES; i++)
        bytes[i] = i;
    rn_value *patterns = rn_constant(b, RN_I32, RN_SHAPE(RN_BYTE_VALUES), bytes);
    if (rn_type_bits(type) > 8) {
        rn_value *high = rn_with_scalar(b, RN_EXPR_SHL, rn_along_axis(b, patterns, 0, 2), 8);
        patterns = rn_reshape(b, rn_add(b, high, patterns), RN_SHAPE(-1));
    }
    return rn_cast(b, patterns, type);
}

rn_value *rn_look_up(rn_builder *b, rn_value *table, rn_value *x)
{
    /* Negative numbers count from the end, which is where their bit patterns lie. */
    return rn_gather(b, table, rn_cast(b, x, RN_I32), 0, 0);
}
