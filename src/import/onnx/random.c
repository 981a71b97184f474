/* random.c: normally distributed noise, as speech synthesisers add it.
 *
 * An element is a hash of its position, the node's seed and the number of draws so far. That number
 * is the model's state, so each run has fresh noise, and a reset session repeats itself. */
#include "import/onnx/operators.h"

#include <math.h>
#include <string.h>

#include "import/lower.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"

/* The bits are int32, which every device is quick with, so a shift must drop the sign's copies. */
static rn_value *top_bits(rn_builder *b, rn_value *x, int count)
{
    return rn_with_scalar(b, RN_EXPR_AND, rn_with_scalar(b, RN_EXPR_SHR, x, 32 - count),
                          (1 << count) - 1);
}

static rn_value *fold_down(rn_builder *b, rn_value *x, int bits)
{
    return rn_binary(b, RN_EXPR_XOR, x, top_bits(b, x, 32 - bits));
}

/* A permutation of 32-bit numbers in which each bit affects all: MurmurHash3's last step. */
static rn_value *scramble(rn_builder *b, rn_value *x)
{
    x = rn_with_scalar(b, RN_EXPR_MUL, fold_down(b, x, 16), (int32_t)0x85ebca6b);
    x = rn_with_scalar(b, RN_EXPR_MUL, fold_down(b, x, 13), (int32_t)0xc2b2ae35);
    return fold_down(b, x, 16);
}

/* Uniform in (0, 1]. */
static rn_value *draw(rn_builder *b, const rn_source_node *node, int64_t count)
{
    enum { BITS = 24 }; /* that a float32 holds exactly */
    float seed = rn_attr_float(b, node, "seed", 0);
    int32_t seed_bits;
    memcpy(&seed_bits, &seed, sizeof seed);
    rn_value *draws = rn_state_get(b, RN_ONNX_DRAWS_SLOT);
    draws = draws ? rn_with_scalar(b, RN_EXPR_ADD, draws, 1) : rn_scalar_int(b, RN_I32, 1);
    rn_state_set(b, RN_ONNX_DRAWS_SLOT, draws);

    rn_value *key = rn_with_scalar(b, RN_EXPR_XOR, scramble(b, draws), seed_bits);
    rn_value *bits = scramble(b, rn_add(b, scramble(b, rn_iota(b, RN_I32, count)), key));
    rn_value *whole = rn_cast(b, top_bits(b, bits, BITS), RN_F32);
    return rn_with_scalar(b, RN_EXPR_MUL, rn_with_scalar(b, RN_EXPR_ADD, whole, 1),
                          1.0 / (1 << BITS));
}

/* The Box-Muller transform. */
static void lower_normal(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_list dims = rn_onnx_ints(b, node, NULL, "shape");
    rn_shape shape = in[0] ? in[0]->shape : rn_check_shape(b, dims.at, dims.count);
    rn_value *logs = rn_unary(b, RN_EXPR_LOG, draw(b, node, rn_shape_count(&shape)));
    rn_value *radius = rn_unary(b, RN_EXPR_SQRT, rn_with_scalar(b, RN_EXPR_MUL, logs, -2));
    rn_value *angle = rn_with_scalar(b, RN_EXPR_MUL, draw(b, node, rn_count(logs)), 2 * acos(-1));
    rn_value *y = rn_mul(b, radius, rn_unary(b, RN_EXPR_COS, angle));
    y = rn_with_scalar(b, RN_EXPR_MUL, y, rn_attr_float(b, node, "scale", 1));
    y = rn_with_scalar(b, RN_EXPR_ADD, y, rn_attr_float(b, node, "mean", 0));
    y = rn_cast(b, y, rn_onnx_type_attr(b, node, "dtype", in[0] ? in[0]->type : RN_F32));
    out[0] = rn_reshape(b, y, shape);
}

const rn_onnx_op rn_onnx_random_ops[] = {
    {"RandomNormal", 1, {0, 0}, lower_normal, .draws = true},
    {"RandomNormalLike", 1, {1, 1}, lower_normal, .draws = true},
    {0},
};
