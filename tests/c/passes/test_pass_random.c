/* test_pass_random.c: random graphs keep their numbers, and very long ones are optimised too. */
#include "graph/edit.h"
#include "passes/trial.h"

#define GRAPHS 1000
#define CHAINS 4000
#define MAX_VALUES 24
#define MAX_ELEMENTS 2000
#define LONG_GRAPH_NODES 100000

/* The values so far, all of rank 4. */
typedef struct {
    rn_value *values[MAX_VALUES];
    int count;
} history;

typedef rn_value *layer(rn_builder *b, rn_value *x, const history *h);

/* An earlier value that has x's extents, apart from `axis`; else x. */
static rn_value *partner(const history *h, rn_value *x, int axis)
{
    for (int i = 0, first = random_below(h->count); i < h->count; i++) {
        rn_value *y = h->values[(first + i) % h->count];
        rn_shape shape = y->shape;
        if (axis >= 0)
            shape.dims[axis] = rn_dim(x, axis);
        if (y != x && rn_shape_equal(&shape, &x->shape))
            return y;
    }
    return x;
}

static rn_value *shuffled(rn_builder *b, rn_value *x)
{
    int order[RN_MAX_RANK] = {0};
    for (int k = 0; k < x->shape.rank; k++) {
        int other = random_below(k + 1);
        order[k] = order[other];
        order[other] = k;
    }
    return rn_transpose(b, x, order);
}

static rn_value *any_window(rn_builder *b, rn_value *x, const history *h)
{
    (void)h;
    if (random_below(4) > 0)
        return conv(b, x, random_below(2) ? rn_dim(x, 1) : 1 + random_below(4),
                    1 + random_below(2));
    int64_t size = rn_min_i64(1 + random_below(3), rn_min_i64(rn_dim(x, 2), rn_dim(x, 3)));
    return pool(b, x, random_below(2) ? RN_POOL_MAX : RN_POOL_MEAN, size);
}

static rn_value *any_matmul(rn_builder *b, rn_value *x, const history *h)
{
    if (random_below(2)) {
        rn_value *y = rn_with_scalar(b, RN_EXPR_DIV, partner(h, x, 2), 3);
        y = rn_matmul(b, x, TRANSPOSE(y, 0, 1, 3, 2), NULL, NULL);
        return rn_unary(b, RN_EXPR_TANH, rn_with_scalar(b, RN_EXPR_MUL, y, 0.1));
    }
    if (random_below(3) == 0)
        return rn_matmul(b, x, INPUT(rn_dim(x, 3), 1 + random_below(3)), NULL, NULL);
    int first = 1 + random_below(3);
    int64_t width = rn_shape_product(&x->shape, first, 4);
    rn_shape shape = x->shape;
    for (int k = first; k < 4; k++)
        shape.dims[k] = k == 3 ? 3 : 1;
    return rn_reshape(b, rn_matmul(b, RESHAPE(x, -1, width), WEIGHTS(width, 3), NULL, NULL), shape);
}

static rn_value *any_map(rn_builder *b, rn_value *x, const history *h)
{
    static const rn_expr_op ops[] = {RN_EXPR_ADD, RN_EXPR_SUB, RN_EXPR_MUL, RN_EXPR_MAX};
    rn_shape shape = {random_below(5)};
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = random_below(3) ? 1 : rn_dim(x, k - shape.rank);
    rn_value *y;
    switch (random_below(6)) {
    case 0:
        return rn_gelu(b, x, false);
    case 1:
        y = rn_input(b, RN_F32, shape);
        break;
    case 2:
        y = rn_broadcast(b, random_floats(b, shape, -1, 1), x->shape);
        break;
    case 3:
        y = WEIGHTS(rn_dim(x, 1), 1, 1);
        break;
    default:
        y = partner(h, x, -1);
    }
    rn_expr_op op = ops[random_below(RN_COUNT_OF(ops))];
    return random_below(2) ? rn_binary(b, op, x, y) : rn_binary(b, op, y, x);
}

static rn_value *any_copy(rn_builder *b, rn_value *x, const history *h)
{
    (void)h;
    int axis = random_below(4), extent = (int)rn_dim(x, axis), start = random_below(extent);
    int32_t indices[] = {start, random_below(extent), -1};
    switch (random_below(5)) {
    case 0:
        return rn_flip(b, x, rn_axis(axis));
    case 1:
        return rn_slice(b, x, axis, start, 1 + random_below(extent - start));
    case 2:
        return rn_gather(b, x, rn_constant(b, RN_I32, RN_SHAPE(3), indices), axis, 0);
    case 3:
        return upsample(b, x);
    default:
        return shuffled(b, x);
    }
}

/* Splits an axis, may shuffle or normalise, and merges two neighbours. */
static rn_value *any_reshape(rn_builder *b, rn_value *x, const history *h)
{
    (void)h;
    int axis = random_below(4);
    int64_t factor = rn_dim(x, axis) % 2 == 0 ? 2 : 1;
    rn_shape shape = {0};
    for (int k = 0; k < 4; k++) {
        if (k == axis)
            rn_push_dim(b, &shape, factor);
        rn_push_dim(b, &shape, rn_dim(x, k) / (k == axis ? factor : 1));
    }
    x = rn_reshape(b, x, shape);
    x = random_below(2) ? shuffled(b, x) : x;
    axis = random_below(4);
    shape.rank = 0;
    for (int k = 0; k < 4; k++)
        rn_push_dim(b, &shape, rn_dim(x, k + (k > axis)) * (k == axis ? rn_dim(x, k + 1) : 1));
    x = rn_reshape(b, x, shape);
    return random_below(4) ? x : rn_norm(b, x, &(rn_norm_attrs){rn_axis(3), true, 0.5});
}

static rn_value *any_extension(rn_builder *b, rn_value *x, const history *h)
{
    int axis = random_below(4);
    if (random_below(2))
        return join(b, x, partner(h, x, axis), axis);
    rn_pad_attrs attrs = {random_below(3) ? RN_PAD_CONSTANT : RN_PAD_EDGE};
    attrs.before[axis] = random_below(3);
    attrs.after[2 + random_below(2)] = 1;
    return rn_pad(b, x, &attrs, NULL);
}

static rn_value *any_reduction(rn_builder *b, rn_value *x, const history *h)
{
    (void)h;
    rn_axes axes = (rn_axes)(1 + random_below(15));
    switch (random_below(4)) {
    case 0:
        return rn_softmax(b, x, random_below(4), false);
    case 1:
        return rn_norm(b, x, &(rn_norm_attrs){axes, random_below(2), 0.5});
    case 2:
        return rn_sub(b, x, rn_reduce(b, x, RN_REDUCE_MEAN, axes));
    default:
        return rn_reduce(b, x, RN_REDUCE_MAX, axes);
    }
}

static void random_graph(rn_builder *b)
{
    static layer *const layers[] = {any_window, any_window,    any_matmul,   any_map,
                                    any_map,    any_map,       any_copy,     any_reshape,
                                    any_map,    any_extension, any_reduction};
    rn_shape shape = {4};
    for (int k = 0; k < 4; k++)
        shape.dims[k] = 1 + random_below(k == 0 ? 2 : 4);
    history h = {{rn_input(b, RN_F32, shape)}, 1};
    b->graph->varies = random_below(2);
    for (int left = 3 + random_below(MAX_VALUES - 3); left > 0; left--) {
        rn_value *x = h.values[random_below(4) ? h.count - 1 : random_below(h.count)];
        rn_value *y = layers[random_below(RN_COUNT_OF(layers))](b, x, &h);
        if (rn_count(y) <= MAX_ELEMENTS)
            h.values[h.count++] = y;
    }
    for (int i = 1; i < h.count; i++)
        if (random_below(6) == 0)
            add_output(b, h.values[i]);
    add_output(b, h.values[h.count - 1]);
    optimize_and_compare(b, RN_STORE_AS_DECLARED, 1e-3);
}

static void random_graphs_keep_their_numbers(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < GRAPHS; seed++)
        trial_run_seeded(random_graph, seed);
}

/* Any shape of this rank with x's number of elements. */
static rn_value *refactored(rn_builder *b, rn_value *x, int rank)
{
    rn_shape shape = {rank};
    for (int k = 0; k < rank; k++)
        shape.dims[k] = 1;
    int64_t left = rn_count(x);
    for (int64_t factor = 2; left > 1; factor++)
        for (; left % factor == 0; left /= factor)
            shape.dims[random_below(rank)] *= factor;
    return rn_reshape(b, x, shape);
}

static void random_movement(rn_builder *b)
{
    rn_value *x = INPUT(random_below(2) ? 64 : 144);
    for (int left = 2 + random_below(3); left > 0; left--) {
        x = refactored(b, x, 1 + random_below(4));
        rn_copy_attrs attrs = rn_copy_identity(&x->shape);
        int axis = random_below(x->shape.rank), extent = (int)rn_dim(x, axis);
        if (random_below(2)) {
            attrs.step[axis] = random_below(3);
            attrs.start[axis] = random_below(2) ? 0 : random_below(extent);
            attrs.shape.dims[axis] =
                attrs.step[axis] == 0 ? 2
                                      : rn_ceil_div(extent - attrs.start[axis], attrs.step[axis]);
        }
        x = shuffled(b, rn_copy(b, x, &attrs));
    }
    add_output(b, x);
    optimize_and_compare(b, RN_STORE_AS_DECLARED, 0);
}

static void random_chains_of_copies_keep_their_elements(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < CHAINS; seed++)
        trial_run_seeded(random_movement, seed);
}

/* Too deep for recursion, and too long for square time. The input has a reader in every block. */
static void long_graph(rn_builder *b)
{
    rn_value *input = INPUT(1, 2, 2, 3), *weights = WEIGHTS(2, 2, 1, 1), *x = input;
    int blocks = 0;
    for (; b->graph->node_count < LONG_GRAPH_NODES; blocks++)
        x = relu(b, rn_add(b, rn_add(b, conv_with(b, x, weights, NULL), x), input));
    add_output(b, x);
    rn_graph_tidy(b);
    rn_check(b, rn_optimize(b->graph, &(rn_pass_options){RN_STORE_HALF}));
    assert_int_equal(count_steps(b, &rn_op_conv), blocks);
    assert_int_equal(count_steps(b, &rn_op_copy), 2);
    assert_int_equal(count_steps(b, &rn_op_map), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_keep_their_numbers),
        cmocka_unit_test(random_chains_of_copies_keep_their_elements),
        TRIAL(long_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
