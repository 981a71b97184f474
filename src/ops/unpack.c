/* unpack.c: elements of 2 or 4 bits, from bytes. */
#include "ops/unpack.h"

#include "ops/reshape.h"
#include "ops/rules.h"

static void infer(rn_builder *b, rn_node *node)
{
    const rn_unpack_attrs *attrs = node->attrs;
    int bits = rn_type_bits(attrs->type);
    rn_expect_inputs(b, node, 1, 1);
    rn_expect_type(b, "a packed tensor", node->in[0], RN_U8);
    rn_require(b, bits == 2 || bits == 4, "%s cannot be packed", rn_type_name(attrs->type));
    rn_add_output(b, node, attrs->type, attrs->shape);
    rn_require(b, rn_count(node->in[0]) == rn_ceil_div(rn_count(node->out[0]), 8 / bits),
               "bytes of shape %s do not hold %s%s", rn_shape_text(&node->in[0]->shape).text,
               rn_type_name(attrs->type), rn_shape_text(&attrs->shape).text);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_unpack_attrs *attrs = node->attrs;
    rn_text_printf(text, "%s%s", rn_type_name(attrs->type), rn_shape_text(&attrs->shape).text);
}

void rn_unpack_elements(uint8_t *to, const uint8_t *from, rn_type type, int64_t count)
{
    const int bits = rn_type_bits(type), mask = (1 << bits) - 1;
    const int sign = rn_type_is_signed(type) ? 1 << (bits - 1) : 0;
    for (uint64_t i = 0; i < (uint64_t)count; i++) {
        int code = from[i * bits / 8] >> (i * bits % 8) & mask;
        to[i] = (uint8_t)((code ^ sign) - sign);
    }
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    rn_unpack_elements(call->out[0], call->in[0], node->out[0]->type, rn_count(node->out[0]));
    return RN_OK;
}

const rn_op rn_op_unpack = {
    .name = "unpack",
    .attrs_size = sizeof(rn_unpack_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
};

rn_value *rn_unpack(rn_builder *b, rn_value *bytes, rn_type type, rn_shape shape)
{
    if (type == RN_U8 && bytes->type == RN_U8)
        return rn_reshape(b, bytes, shape);
    return rn_emit(b, &rn_op_unpack, &(rn_unpack_attrs){type, shape}, &bytes, 1)->out[0];
}
