/* quantize.c: affine quantisation. Each direction is one expression, which both the reference
 * kernel and the expansion use. */
#include "ops/quantize.h"

#include "ops/map.h"
#include "ops/rules.h"
#include "ops/writer.h"

enum { X, SCALE, ZERO, INPUT_COUNT };

#define MOST_TERMS 8

static void infer(rn_builder *b, rn_node *node)
{
    rn_expect_inputs(b, node, INPUT_COUNT, INPUT_COUNT);
    const rn_value *x = node->in[X], *scale = node->in[SCALE], *zero = node->in[ZERO];
    bool quantizes = node->op == &rn_op_quantize;
    rn_expect_float(b, "a scale", scale);
    rn_require(b, rn_type_is_integer(zero->type), "a zero point must be an integer, not %s",
               rn_type_name(zero->type));
    rn_expect_type(b, quantizes ? "the input to quantize" : "the input to dequantize", x,
                   quantizes ? scale->type : zero->type);
    for (int i = SCALE; i <= ZERO; i++) {
        rn_shape both;
        rn_require(b,
                   rn_shape_broadcast(&x->shape, &node->in[i]->shape, &both) &&
                       rn_shape_equal(&both, &x->shape),
                   "a %s of shape %s does not fit %s", i == SCALE ? "scale" : "zero point",
                   rn_shape_text(&node->in[i]->shape).text, rn_shape_text(&x->shape).text);
    }
    rn_add_output(b, node, quantizes ? zero->type : scale->type, x->shape);
}

/* Term number X, SCALE or ZERO of the result reads that input. */
static rn_expr spell_out(const rn_node *node, rn_term terms[MOST_TERMS])
{
    int n = 0;
    for (; n < INPUT_COUNT; n++)
        terms[n] = (rn_term){RN_EXPR_INPUT, rn_compute_type(node->in[n]->type), .input = n};
    rn_type real = terms[SCALE].type, integer = terms[ZERO].type;

    if (node->op == &rn_op_quantize) {
        terms[n++] = (rn_term){RN_EXPR_DIV, real, {X, SCALE}};
        terms[n++] = (rn_term){RN_EXPR_ROUND, real, {3}};
        terms[n++] = (rn_term){RN_EXPR_CAST, real, {ZERO}, .cast_to = real};
        terms[n++] = (rn_term){RN_EXPR_ADD, real, {4, 5}};
        terms[n++] = (rn_term){RN_EXPR_CAST, integer, {6}, .cast_to = node->in[ZERO]->type};
    } else if (integer == RN_I32 || integer == RN_I64) { /* too long to be exact as floats */
        terms[n++] = (rn_term){RN_EXPR_SUB, integer, {X, ZERO}};
        terms[n++] = (rn_term){RN_EXPR_CAST, real, {3}, .cast_to = real};
        terms[n++] = (rn_term){RN_EXPR_MUL, real, {4, SCALE}};
    } else {
        terms[n++] = (rn_term){RN_EXPR_CAST, real, {X}, .cast_to = real};
        terms[n++] = (rn_term){RN_EXPR_CAST, real, {ZERO}, .cast_to = real};
        terms[n++] = (rn_term){RN_EXPR_SUB, real, {3, 4}};
        terms[n++] = (rn_term){RN_EXPR_MUL, real, {5, SCALE}};
    }
    return (rn_expr){n, terms};
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    rn_term terms[MOST_TERMS];
    rn_node map = *node;
    map.expr = spell_out(node, terms);
    rn_write_expression(&map, call);
    return RN_OK;
}

const rn_op rn_op_quantize = {.name = "quantize", .infer = infer, .reference = reference};
const rn_op rn_op_dequantize = {.name = "dequantize", .infer = infer, .reference = reference};

rn_value *rn_quantize(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero)
{
    rn_value *in[] = {x, scale, zero};
    return rn_emit(b, &rn_op_quantize, NULL, in, INPUT_COUNT)->out[0];
}

rn_value *rn_dequantize(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero)
{
    rn_value *in[] = {x, scale, zero};
    return rn_emit(b, &rn_op_dequantize, NULL, in, INPUT_COUNT)->out[0];
}

rn_value *rn_expand_quantization(rn_builder *b, const rn_node *node)
{
    rn_term terms[MOST_TERMS];
    rn_expr expr = spell_out(node, terms);
    return rn_emit_fused(b, &rn_op_map, NULL, node->in, INPUT_COUNT, 0, &expr, node->out[0]->type)
        ->out[0];
}
