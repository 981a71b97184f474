/* samples.c: small graphs that between them reach every kernel file. */
#include "gpu/samples.h"

#include "ops/attention.h"
#include "ops/blocks.h"
#include "ops/causal_conv.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/formulas.h"
#include "ops/gated_delta.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/overwrite.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "ops/ring.h"
#include "ops/scatter.h"
#include "ops/softmax.h"

/* Not all equal, so that no pass takes them for a scalar. */
static rn_value *weights(rn_builder *b, rn_type type, rn_shape shape)
{
    int64_t count = rn_shape_count(&shape);
    void *data = rn_new(b, count, rn_type_size(type));
    for (int64_t i = 0; i < count; i++)
        rn_store_int(type, data, i, i % 3);
    return rn_constant(b, type, shape, data);
}

static rn_window square(int64_t size, int64_t stride)
{
    rn_window_axis axis = {size, stride, 1, size / 2, size / 2};
    return (rn_window){2, {axis, axis}};
}

static rn_value *convolve(rn_builder *b, rn_value *x, int64_t outputs, rn_window window,
                          int64_t groups)
{
    int64_t size = window.axes[0].size;
    rn_value *filter = weights(b, x->type, RN_SHAPE(outputs, size, size, rn_dim(x, -1) / groups));
    rn_value *bias = weights(b, rn_type_is_float(x->type) ? x->type : RN_I32, RN_SHAPE(outputs));
    return rn_conv(b, x, filter, bias, &(rn_conv_attrs){.window = window, .groups = groups});
}

/* `context` points to the batch size. */
static rn_value *image_network(rn_builder *b, const void *context)
{
    rn_value *x = rn_input(b, RN_F32, RN_SHAPE(*(const int64_t *)context, 56, 56, 3));
    x = rn_clamp(b, convolve(b, x, 64, square(3, 2), 1), 0, 6);
    x = rn_pooling(b, x, &(rn_pool_attrs){.kind = RN_POOL_MAX, .window = square(3, 1)});
    rn_value *y = rn_hard_swish(b, convolve(b, x, 64, square(3, 1), 64));
    x = rn_add(b, x, convolve(b, y, 64, square(1, 1), 1));
    x = convolve(b, x, 128, square(3, 1), 1);
    return rn_softmax(b, rn_reduce(b, x, RN_REDUCE_MEAN, rn_axes_range(1, 3)), 3, false);
}

/* Large enough for warpgroups: a stem, a window, and a block with a shortcut. */
static rn_value *residual_network(rn_builder *b, const void *context)
{
    (void)context;
    rn_value *x = rn_input(b, RN_F32, RN_SHAPE(64, 112, 112, 3));
    x = convolve(b, x, 64, square(7, 2), 1);
    rn_value *y = convolve(b, convolve(b, x, 64, square(3, 1), 1), 128, square(1, 1), 1);
    return rn_add(b, y, convolve(b, x, 128, square(1, 1), 1));
}

static rn_value *squeeze_excite(rn_builder *b, const void *context)
{
    (void)context;
    rn_value *x = rn_input(b, RN_F16, RN_SHAPE(2, 14, 14, 72));
    rn_value *y = rn_reduce(b, x, RN_REDUCE_MEAN, rn_axes_range(1, 3));
    y = convolve(b, rn_hard_swish(b, convolve(b, y, 18, square(1, 1), 1)), 72, square(1, 1), 1);
    return rn_mul(b, x, rn_unary(b, RN_EXPR_SIGMOID, y));
}

/* `context` points to the type. */
static rn_value *lone_conv(rn_builder *b, const void *context)
{
    rn_value *x = rn_input(b, *(const rn_type *)context, RN_SHAPE(1, 8, 8, 32));
    return convolve(b, x, 16, square(3, 1), 1);
}

static rn_value *decoder(rn_builder *b, const void *context)
{
    (void)context;
    static const int32_t positions[] = {0, 1, 1, 2};
    static const float shares[] = {0.5f, 0.5f, 0.25f, 0.75f};
    const rn_resize_table tables[] = {{1, 2, 2, positions, shares}, {2, 2, 2, positions, shares}};

    rn_value *x = rn_input(b, RN_BF16, RN_SHAPE(2, 5, 5, 6));
    x = rn_deconv(b, x, weights(b, RN_BF16, RN_SHAPE(6, 3, 3, 3)), NULL,
                  &(rn_conv_attrs){.window = square(3, 2), .groups = 2});
    x = rn_pad(b, x, &(rn_pad_attrs){.mode = RN_PAD_REFLECT, .before = {0, 1, 2}}, NULL);
    x = rn_pooling(b, x, &(rn_pool_attrs){.kind = RN_POOL_MEAN, .window = square(5, 2)});
    return rn_resize(b, x, tables, 2);
}

static rn_value *project(rn_builder *b, rn_value *x, int64_t columns)
{
    return rn_matmul(b, x, weights(b, RN_F32, RN_SHAPE(rn_dim(x, -1), columns)),
                     weights(b, RN_F32, RN_SHAPE(columns)), NULL);
}

rn_value *sample_encoder(rn_builder *b, const void *context)
{
    enum { HEADS = 2, HEAD_WIDTH = 64, WIDTH = HEADS * HEAD_WIDTH };
    int64_t tokens = *(const int64_t *)context;
    rn_value *ids = rn_input(b, RN_I32, RN_SHAPE(tokens));
    rn_value *mask = rn_input(b, RN_F32, RN_SHAPE(tokens));
    rn_value *x = rn_gather(b, weights(b, RN_F32, RN_SHAPE(50, WIDTH)), ids, 0, 0);

    rn_value *heads[3];
    for (int i = 0; i < 3; i++) {
        rn_value *split = rn_reshape(b, project(b, x, WIDTH), RN_SHAPE(tokens, HEADS, HEAD_WIDTH));
        heads[i] = rn_move_axis(b, split, 1, 0);
    }
    rn_value *scores =
        rn_matmul(b, heads[0], heads[1], NULL, &(rn_matmul_attrs){.transpose_b = true});
    rn_value *shares = rn_softmax(b, rn_add(b, scores, mask), 2, false);
    rn_value *mixed = rn_move_axis(b, rn_matmul(b, shares, heads[2], NULL, NULL), 0, 1);
    rn_value *output = project(b, rn_reshape(b, mixed, RN_SHAPE(tokens, WIDTH)), WIDTH);
    x = rn_norm(b, rn_add(b, x, output), &(rn_norm_attrs){rn_axis(1), true, 1e-5});
    return rn_gelu(b, project(b, x, WIDTH), false);
}

/* `context` points to the type of the cache. */
static rn_value *decoding_step(rn_builder *b, const void *context)
{
    enum { ROOM = 300 };
    rn_type type = *(const rn_type *)context;
    int64_t width = type == RN_F32 ? 6 : 128;
    rn_value *query = rn_input(b, type, RN_SHAPE(2, 4, 1, width));
    rn_value *token = rn_input(b, type, RN_SHAPE(2, 2, 1, width));
    rn_value *place = rn_input(b, RN_I32, RN_SHAPE(2, 1, 1, 1));
    rn_value *cache = rn_input(b, type, RN_SHAPE(2, 2, ROOM, width));
    if (type != RN_F32) { /* these maps and copies become part of the kernels that read them */
        query = rn_mul(b, query, rn_flip(b, rn_softmax(b, query, 3, false), rn_axis(3)));
        token = rn_mul(b, token, token);
    }
    cache = rn_overwrite(b, cache, token, place, 2, ROOM);
    rn_value *bias = rn_input(b, type, RN_SHAPE(2, 1, 1, ROOM));
    return rn_attention(b, (rn_value *[]){query, cache, cache, bias, place, place},
                        &(rn_attention_attrs){0.25, 30, RN_ZERO_BLIND, .has_spare_keys = true});
}

static rn_value *integer_network(rn_builder *b, const void *context)
{
    (void)context;
    rn_value *x = rn_input(b, RN_I8, RN_SHAPE(1, 9, 9, 8));
    x = rn_cast(b, convolve(b, x, 5, square(3, 1), 1), RN_I8);
    rn_value *multipliers = weights(b, RN_I32, RN_SHAPE(10)), *shift = rn_scalar_int(b, RN_I32, -3);
    x = rn_cast(b, rn_rescale(b, convolve(b, x, 10, square(3, 1), 5), multipliers, shift), RN_I8);
    x = rn_cumulative(b, convolve(b, x, 7, square(1, 1), 1), &(rn_cumulative_attrs){.axis = 1});
    return rn_arg_reduce(b, x, RN_REDUCE_ARG_MAX, 3, false);
}

static rn_value *rearrangements(rn_builder *b, const void *context)
{
    (void)context;
    rn_value *parts[8];
    for (size_t i = 0; i < RN_COUNT_OF(parts); i++)
        parts[i] = rn_input(b, RN_U8, RN_SHAPE(6, 3));
    rn_value *x = rn_concat(b, parts, RN_COUNT_OF(parts), 1);
    return rn_scatter(b, x, rn_input(b, RN_I32, RN_SHAPE(2)), rn_input(b, RN_U8, RN_SHAPE(2, 24)),
                      RN_SCATTER_MAX);
}

static rn_value *long_reduction(rn_builder *b, const void *context)
{
    (void)context;
    return rn_reduce(b, rn_input(b, RN_I8, RN_SHAPE(100000)), RN_REDUCE_SUM, rn_axis(0));
}

/* `context` points to the cell. */
static rn_value *recurrence(rn_builder *b, const void *context)
{
    enum { WIDTH = 5 };
    rn_recurrent_attrs attrs = {.cell = *(const rn_cell *)context};
    int64_t columns = rn_cell_gates(attrs.cell) * WIDTH;
    rn_value *state = rn_input(b, RN_F32, RN_SHAPE(2, WIDTH));
    rn_value *in[RN_RECURRENT_INPUT_COUNT] = {
        [RN_RECURRENT_GATES] = rn_input(b, RN_F32, RN_SHAPE(3, 2, columns)),
        [RN_RECURRENT_WEIGHTS] = weights(b, RN_F32, RN_SHAPE(columns, WIDTH)),
        [RN_RECURRENT_HIDDEN] = state,
        [RN_RECURRENT_CELL] = attrs.cell == RN_CELL_LSTM ? state : NULL,
        [RN_RECURRENT_LENGTHS] = rn_input(b, RN_I32, RN_SHAPE(2)),
    };
    return rn_recurrent(b, in, &attrs)->out[0];
}

/* `context` points to the number of tokens. */
static rn_value *delta_layer(rn_builder *b, const void *context)
{
    enum { HEADS = 2, WIDTH = 32, CHANNELS = HEADS * WIDTH, TAPS = 4 };
    int64_t tokens = *(const int64_t *)context;
    rn_value *present,
        *conv[RN_CAUSAL_INPUT_COUNT] = {rn_input(b, RN_F16, RN_SHAPE(1, tokens, CHANNELS)),
                                        weights(b, RN_F16, RN_SHAPE(CHANNELS, TAPS)),
                                        rn_input(b, RN_F16, RN_SHAPE(1, TAPS - 1, CHANNELS))};
    rn_value *x = rn_reshape(b, rn_causal_conv(b, conv, &(rn_causal_conv_attrs){1, true}, &present),
                             RN_SHAPE(1, tokens, HEADS, WIDTH));
    rn_value *gate = rn_input(b, RN_F32, RN_SHAPE(1, tokens, HEADS));
    rn_value *in[] = {x, x, x, rn_input(b, RN_F32, RN_SHAPE(1, HEADS, WIDTH, WIDTH)), gate, gate};
    return rn_gated_delta(b, in, &(rn_gated_delta_attrs){1, {true}, {true}, true})->out[0];
}

/* A chain of every operation that takes the type at `context`. */
static rn_value *all_operations(rn_builder *b, const void *context)
{
    rn_type type = *(const rn_type *)context;
    const rn_type types[] = {rn_compute_type(type), rn_compute_type(type)};
    rn_value *x = rn_input(b, type, RN_SHAPE(3, 5)), *y = rn_input(b, type, RN_SHAPE(5));
    for (rn_expr_op op = RN_EXPR_NEG; op < RN_EXPR_SELECT; op++) {
        rn_type result = rn_expr_result_type(op, types);
        if (result == RN_BOOL)
            x = rn_select(b, rn_binary(b, op, x, y), x, y);
        else if (result != RN_TYPE_UNKNOWN)
            x = rn_expr_arity(op) == 1 ? rn_unary(b, op, x) : rn_binary(b, op, x, y);
    }
    return rn_cast(b, rn_cast(b, rn_cast(b, x, RN_F16), RN_I16), RN_BF16);
}

/* A quantised table that is read in both ways, then floats. `context` points to the tokens. */
static rn_value *tied_embedding(rn_builder *b, const void *context)
{
    enum { WORDS = 260, DEPTH = 64, BLOCK = 32 };
    rn_shape blocks = RN_SHAPE(WORDS, DEPTH / BLOCK);
    rn_value *table = rn_dequantize_blocks(b, rn_fill(b, RN_U4, RN_SHAPE(WORDS, DEPTH), 3),
                                           weights(b, RN_F16, blocks), weights(b, RN_F32, blocks),
                                           &(rn_blocks_attrs){BLOCK});
    rn_value *tokens = rn_input(b, RN_I32, RN_SHAPE(*(const int64_t *)context));
    rn_value *x = rn_matmul(b, rn_gather(b, table, tokens, 0, 0), table, NULL,
                            &(rn_matmul_attrs){.transpose_b = true});
    x = rn_norm(b, x, &(rn_norm_attrs){rn_axis(1), true, 1e-5});
    return rn_matmul(b, x, weights(b, RN_F32, RN_SHAPE(WORDS, 6)), NULL, NULL);
}

static rn_value *through_ring(rn_builder *b, rn_value *cursors, rn_value *frames)
{
    rn_value *store = rn_input(b, RN_F16, RN_SHAPE(3, 1, 9, rn_dim(frames, -1)));
    store = rn_ring_write(b, store, cursors, frames, rn_scalar(b, RN_F16, 0));
    return rn_ring_read(b, store, cursors, &(rn_ring_read_attrs){1, 2, 1, 4, 2, .type = RN_F16});
}

/* One ring has steps of its own. The other is written by a product, and read by a transposed one.
 */
static rn_value *rings(rn_builder *b, const void *context)
{
    (void)context;
    rn_value *cursors = rn_input(b, RN_I32, RN_SHAPE(2, RN_CURSOR_FIELDS));
    rn_value *x = through_ring(b, cursors, rn_input(b, RN_F16, RN_SHAPE(2, 1, 2, 8)));
    x = rn_reshape(b, rn_gather(b, x, rn_input(b, RN_I32, RN_SHAPE(2)), 2, 0),
                   RN_SHAPE(2, 1, 2, 8));
    x = through_ring(b, cursors, rn_matmul(b, x, weights(b, RN_F16, RN_SHAPE(8, 16)), NULL, NULL));
    x = rn_reshape(b, rn_move_axis(b, x, 2, 3), RN_SHAPE(2, 128));
    return rn_matmul(b, x, weights(b, RN_F16, RN_SHAPE(128, 4)), NULL, NULL);
}

const fake_gpu_work gpu_samples[] = {
    {image_network, &(const int64_t){1}, .half = true},
    {image_network, &(const int64_t){32}},
    {image_network, &(const int64_t){64}, .half = true},
    {residual_network, .half = true},
    {squeeze_excite},
    {lone_conv, &(const rn_type){RN_BF16}},
    {lone_conv, &(const rn_type){RN_I8}},
    {sample_encoder, &(const int64_t){40}, .varies = true},
    {sample_encoder, &(const int64_t){128}, .half = true},
    {decoder, .varies = true},
    {tied_embedding, &(const int64_t){1}},
    {tied_embedding, &(const int64_t){9}, .varies = true},
    {decoding_step, &(const rn_type){RN_F16}},
    {decoding_step, &(const rn_type){RN_F32}, .varies = true},
    {integer_network},
    {rearrangements},
    {long_reduction},
    {recurrence, &(const rn_cell){RN_CELL_GRU}},
    {recurrence, &(const rn_cell){RN_CELL_LSTM}, .varies = true},
    {delta_layer, &(const int64_t){20}, .varies = true},
    {rings},
    {all_operations, &(const rn_type){RN_F32}},
    {all_operations, &(const rn_type){RN_I16}, .varies = true},
    {all_operations, &(const rn_type){RN_U64}},
    {NULL},
};
