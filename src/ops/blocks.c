/* blocks.c: block-quantised weights as floats. */
#include "ops/blocks.h"

#include <inttypes.h>

#include "ops/map.h"
#include "ops/rules.h"

static void infer(rn_builder *b, rn_node *node)
{
    const rn_blocks_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 2, 3);
    const rn_value *codes = node->in[RN_BLOCKS_CODES];
    rn_expect_rank(b, "quantised weights", codes, 2);
    rn_require(b, rn_is_code_type(codes->type), "quantised weights cannot be %s",
               rn_type_name(codes->type));
    rn_require(b, attrs->block > 0 && attrs->block <= INT32_MAX, "the block size is %" PRId64,
               attrs->block);
    rn_shape blocks = RN_SHAPE(rn_dim(codes, 0), rn_ceil_div(rn_dim(codes, 1), attrs->block));
    for (int i = RN_BLOCKS_SCALES; i <= RN_BLOCKS_ZEROS && node->in[i]; i++) {
        const char *what = i == RN_BLOCKS_SCALES ? "the scales" : "the zero points";
        rn_expect_type(b, what, node->in[i], RN_F32);
        rn_expect_shape(b, what, node->in[i], blocks);
    }
    rn_add_output(b, node, RN_F32, codes->shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_blocks_attrs *attrs = node->attrs;
    rn_text_printf(text, "block=%" PRId64 " zero=%d%s", attrs->block, (int)attrs->zero,
                   attrs->allows_int8 ? " int8" : "");
}

static float parameter(const rn_node *node, const rn_call *call, int input, int64_t index)
{
    return node->in[input] ? (float)rn_load_float(node->in[input]->type, call->in[input], index)
                           : 0;
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_blocks_attrs *attrs = node->attrs;
    const rn_value *codes = node->in[RN_BLOCKS_CODES];
    const int64_t length = rn_dim(codes, 1);
    float *out = call->out[0];
    rn_convert(RN_F32, out, codes->type, call->in[RN_BLOCKS_CODES], rn_count(codes));
    for (int64_t row = 0, index = 0; row < rn_dim(codes, 0); row++, out += length) {
        for (int64_t k = 0; k < length; index++) {
            float scale = parameter(node, call, RN_BLOCKS_SCALES, index);
            float zero = (float)attrs->zero + parameter(node, call, RN_BLOCKS_ZEROS, index);
            for (int64_t end = rn_min_i64(k + attrs->block, length); k < end; k++)
                out[k] = (out[k] - zero) * scale;
        }
    }
    return RN_OK;
}

const rn_op rn_op_blocks = {
    .name = "dequantize_blocks",
    .attrs_size = sizeof(rn_blocks_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
};

rn_value *rn_dequantize_blocks(rn_builder *b, rn_value *codes, rn_value *scales, rn_value *zeros,
                               const rn_blocks_attrs *attrs)
{
    /* Kernels read these as float32 or float16, and the latter holds every code exactly. */
    if (zeros && zeros->type != RN_F16)
        zeros = rn_cast(b, zeros, rn_is_code_type(zeros->type) ? RN_F16 : RN_F32);
    if (scales->type != RN_F16)
        scales = rn_cast(b, scales, RN_F32);
    return rn_emit(b, &rn_op_blocks, attrs, (rn_value *[]){codes, scales, zeros}, 3)->out[0];
}
