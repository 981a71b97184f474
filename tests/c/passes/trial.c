/* trial.c: builds small graphs, optimises them, and checks their structure and their numbers. */
#include "passes/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "graph/edit.h"
#include "passes/match.h"

#define FLOAT32_TOLERANCE 2e-5

static uint64_t first_seed, random_state;

int random_below(int count)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (int)((random_state >> 33) % (uint64_t)count);
}

static void *random_data(rn_builder *b, rn_type type, const rn_shape *shape, double low,
                         double high)
{
    enum { LEVELS = 1 << 20 };
    void *data = rn_new(b, rn_shape_count(shape), rn_type_size(type));
    for (int64_t i = 0; i < rn_shape_count(shape); i++) {
        if (rn_type_is_float(type))
            rn_store_float(type, data, i, low + (high - low) * random_below(LEVELS) / LEVELS);
        else
            rn_store_int(type, data, i, random_below(type == RN_BOOL ? 2 : 256));
    }
    return data;
}

rn_value *random_floats(rn_builder *b, rn_shape shape, double low, double high)
{
    return rn_constant(b, RN_F32, shape, random_data(b, RN_F32, &shape, low, high));
}

rn_value *random_bytes(rn_builder *b, rn_type type, rn_shape shape)
{
    return rn_constant(b, type, shape, random_data(b, type, &shape, 0, 0));
}

static void call_body(rn_builder *b, void *context)
{
    ((trial *)context)->body(b);
}

void trial_run_seeded(void (*body)(rn_builder *b), uint64_t seed)
{
    first_seed = random_state = seed;
    rn_graph graph = {0};
    rn_builder b = {.graph = &graph, .name = "node"};
    if (rn_build(&b, call_body, &(trial){body}) != RN_OK)
        fail_msg("seed %" PRIu64 ": %s", seed, rn_last_error());
    rn_graph_free(&graph);
}

void trial_run(void **state)
{
    trial_run_seeded(((trial *)*state)->body, 1);
}

/* ---- Layers ---- */

rn_value *relu(rn_builder *b, rn_value *x)
{
    return rn_clamp(b, x, 0, INFINITY);
}

rn_value *join(rn_builder *b, rn_value *x, rn_value *y, int axis)
{
    return rn_concat(b, (rn_value *[]){x, y}, 2, axis);
}

rn_window square_window(int64_t size, bool padded)
{
    rn_window_axis axis = {size, 1, 1, padded ? size / 2 : 0, padded ? (size - 1) / 2 : 0};
    return (rn_window){2, {axis, axis}};
}

rn_value *conv_with(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias)
{
    rn_conv_attrs attrs = {square_window(rn_dim(weights, 2), true), .groups = 1};
    x = rn_conv(b, rn_move_axis(b, x, 1, 3), rn_move_axis(b, weights, 1, 3), bias, &attrs);
    return rn_move_axis(b, x, 3, 1);
}

rn_value *conv(rn_builder *b, rn_value *x, int64_t channels, int64_t size)
{
    rn_value *weights = WEIGHTS(channels, rn_dim(x, 1), size, size);
    return conv_with(b, x, weights, WEIGHTS(channels));
}

rn_value *pool(rn_builder *b, rn_value *x, rn_pool_kind kind, int64_t size)
{
    rn_pool_attrs attrs = {kind, square_window(size, false)};
    return rn_move_axis(b, rn_pooling(b, rn_move_axis(b, x, 1, 3), &attrs), 3, 1);
}

rn_value *upsample(rn_builder *b, rn_value *x)
{
    rn_resize_table tables[2];
    for (int i = 0; i < 2; i++) {
        int64_t outputs = 2 * rn_dim(x, 2 + i);
        int32_t *positions = RN_NEW(b, int32_t, outputs);
        for (int32_t o = 0; o < outputs; o++)
            positions[o] = o / 2;
        tables[i] = (rn_resize_table){2 + i, outputs, 1, positions};
    }
    return rn_resize(b, x, tables, 2);
}

/* ---- Checks ---- */

void add_output(rn_builder *b, rn_value *value)
{
    rn_graph *graph = b->graph;
    graph->outputs = rn_grow(b, graph->outputs, (size_t)graph->output_count, sizeof(rn_value *));
    graph->outputs[graph->output_count++] = value;
}

static const void *data_of(const void **known, const rn_value *value)
{
    return !value ? NULL : known[value->id] ? known[value->id] : value->data;
}

static void run_node(rn_builder *b, const rn_node *node, const void **known)
{
    const void **in = RN_NEW(b, const void *, node->in_count);
    for (int i = 0; i < node->in_count; i++)
        in[i] = data_of(known, node->in[i]);
    void *out[RN_MAX_OUTPUTS];
    for (int i = 0; i < node->out_count; i++)
        known[node->out[i]->id] = out[i] = rn_new(b, rn_byte_size(node->out[i]), 1);
    size_t scratch = node->op->scratch_bytes ? node->op->scratch_bytes(node) : 0;
    if (rn_count(node->out[0]) > 0)
        rn_check(b, node->op->reference(node, &(rn_call){in, out, rn_new(b, 1, scratch)}));
}

/* The graph's outputs, by the reference kernels. */
static const void **evaluate(rn_builder *b, const void **inputs)
{
    const rn_graph *graph = b->graph;
    const void **known = RN_NEW(b, const void *, graph->value_count);
    for (int i = 0; i < graph->input_count; i++)
        known[graph->inputs[i]->id] = inputs[i];
    for (int n = 0; n < graph->node_count; n++)
        run_node(b, graph->nodes[n], known);
    const void **outputs = RN_NEW(b, const void *, graph->output_count);
    for (int i = 0; i < graph->output_count; i++)
        outputs[i] = data_of(known, graph->outputs[i]);
    return outputs;
}

static void print_graph(const rn_graph *graph)
{
    rn_text text = {0};
    rn_graph_dump(graph, &text);
    fputs(rn_text_string(&text), stderr);
    rn_text_free(&text);
}

static void compare(const rn_graph *graph, const rn_value *value, const void *want, const void *got,
                    double tolerance)
{
    double largest = 1;
    for (int64_t i = 0; i < rn_count(value); i++)
        if (isfinite(rn_load_float(value->type, want, i)))
            largest = fmax(largest, fabs(rn_load_float(value->type, want, i)));
    double allowed = rn_type_is_float(value->type) ? tolerance * largest : floor(tolerance);
    for (int64_t i = 0; i < rn_count(value); i++) {
        double x = rn_load_float(value->type, want, i), y = rn_load_float(value->type, got, i);
        if (x == y || (isnan(x) && isnan(y)) || fabs(x - y) <= allowed)
            continue;
        print_graph(graph);
        fail_msg("seed %" PRIu64 ": element %" PRId64 " was %g and is %g", first_seed, i, x, y);
    }
}

void optimize_and_compare(rn_builder *b, rn_storage storage, double tolerance)
{
    rn_graph *graph = b->graph;
    rn_graph_tidy(b);
    const void **inputs = RN_NEW(b, const void *, graph->input_count);
    for (int i = 0; i < graph->input_count; i++)
        inputs[i] = random_data(b, graph->inputs[i]->type, &graph->inputs[i]->shape, -2, 2);
    rn_value *forms = RN_NEW(b, rn_value, graph->output_count);
    for (int i = 0; i < graph->output_count; i++)
        forms[i] = *graph->outputs[i];

    const void **want = evaluate(b, inputs);
    rn_check(b, rn_optimize(graph, &(rn_pass_options){storage}));
    rn_check(b, rn_graph_verify(graph));
    const void **got = evaluate(b, inputs);
    for (int i = 0; i < graph->output_count; i++) {
        assert_true(rn_same_form(graph->outputs[i], &forms[i]));
        compare(graph, graph->outputs[i], want[i], got[i], tolerance);
    }
    assert_int_equal(count_steps(b, &rn_op_quantize) + count_steps(b, &rn_op_dequantize), 0);
}

static bool is_step(const rn_node *node)
{
    return !node->out[0]->constant && !rn_is_view(node);
}

const rn_node *step_at(const rn_builder *b, int position)
{
    for (int n = 0; n < b->graph->node_count; n++)
        if (is_step(b->graph->nodes[n]) && position-- == 0)
            return b->graph->nodes[n];
    return NULL;
}

int count_steps(const rn_builder *b, const rn_op *op)
{
    int count = 0;
    for (int n = 0; n < b->graph->node_count; n++)
        count += b->graph->nodes[n]->op == op && is_step(b->graph->nodes[n]);
    return count;
}

void assert_steps(rn_builder *b, const char *expected)
{
    char steps[512] = "";
    size_t length = 0;
    for (int i = 0; step_at(b, i) && length < sizeof steps; i++) {
        const rn_node *node = step_at(b, i);
        bool has_epilogue = node->expr.count > 0 && node->op != &rn_op_map;
        length += (size_t)snprintf(steps + length, sizeof steps - length, "%s%s%s", i ? " " : "",
                                   node->op->name, has_epilogue ? "+" : "");
    }
    if (strcmp(steps, expected) != 0)
        print_graph(b->graph);
    assert_string_equal(steps, expected);
}

void expect(rn_builder *b, rn_value *output, const char *steps)
{
    add_output(b, output);
    optimize_and_compare(b, RN_STORE_AS_DECLARED, FLOAT32_TOLERANCE);
    assert_steps(b, steps);
}
