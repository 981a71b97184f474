/* control.c: If, Loop and Scan. */
#include "import/onnx/operators.h"

#include <inttypes.h>

#include "import/lower.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/pad.h"
#include "ops/reshape.h"

static rn_value *tensor_input(rn_builder *b, rn_value **in, int index)
{
    rn_require(b, in[index] && rn_onnx_is_tensor(in[index]), "input %d must be a tensor", index);
    return in[index];
}

static const rn_source_graph *body_of(rn_builder *b, const rn_source_node *node)
{
    return rn_attr_required(b, node, "body", RN_ATTR_GRAPH)->graph;
}

static void lower_if(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    const char *branch = rn_read_int(b, in[0]) ? "then_branch" : "else_branch";
    rn_lower_graph(b, rn_onnx_subgraph(b, node, branch, 0, node->output_count), NULL, out);
}

/* ---- Loop ---- */

enum { LOOP_LIMIT, LOOP_CONDITION, LOOP_FIRST_CARRIED };

/* Some exporters declare a body's scalar inputs with one axis. */
static rn_value *as_declared(rn_builder *b, const rn_source_graph *body, int input,
                             rn_value *scalar)
{
    bool vector = rn_lowered_model(b)->values[body->inputs[input]].port.rank == 1;
    return vector ? rn_reshape(b, scalar, RN_SHAPE(1)) : scalar;
}

static void loop_trip(rn_builder *b, const rn_source_node *node, rn_value *index,
                      rn_value *const *in, rn_value **out)
{
    const rn_source_graph *body = body_of(b, node);
    rn_value **arguments = RN_NEW(b, rn_value *, body->input_count);
    arguments[LOOP_LIMIT] = as_declared(b, body, LOOP_LIMIT, index);
    arguments[LOOP_CONDITION] = as_declared(b, body, LOOP_CONDITION, rn_scalar_int(b, RN_BOOL, 1));
    for (int i = LOOP_FIRST_CARRIED; i < body->input_count; i++)
        arguments[i] = in[i - LOOP_FIRST_CARRIED];
    rn_lower_graph(b, body, arguments, out);
    if (out[0] == arguments[LOOP_CONDITION])
        out[0] = NULL;
}

static void lower_loop(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int carried = (int)rn_max_i64(node->input_count - LOOP_FIRST_CARRIED, 0);
    int results = body_of(b, node)->output_count - 1;
    rn_onnx_subgraph(b, node, "body", LOOP_FIRST_CARRIED + carried, 1 + node->output_count);
    rn_require(b, results >= carried, "the body does not return every carried value");
    rn_loop loop = {node,
                    loop_trip,
                    in[LOOP_LIMIT],
                    in[LOOP_CONDITION],
                    in + LOOP_FIRST_CARRIED,
                    .carried_count = carried,
                    .collected_count = results - carried};
    rn_lower_loop(b, &loop, out);
}

/* ---- Scan ---- */

typedef struct {
    int states, inputs, outputs; /* the latter two count the scanned ones */
} scan_counts;

static scan_counts count_scan(rn_builder *b, const rn_source_node *node)
{
    int total = node->input_count - (node->version < 9);
    int64_t scanned = rn_onnx_required_int(b, node, "num_scan_inputs");
    rn_require(b, scanned >= 1 && scanned <= total && node->output_count >= total - scanned,
               "'num_scan_inputs' is %" PRId64 ", of %d inputs", scanned, total);
    rn_onnx_subgraph(b, node, "body", total, node->output_count);
    int states = total - (int)scanned;
    return (scan_counts){states, (int)scanned, node->output_count - states};
}

static void scan_trip(rn_builder *b, const rn_source_node *node, rn_value *index,
                      rn_value *const *in, rn_value **out)
{
    scan_counts n = count_scan(b, node);
    rn_value **arguments = RN_NEW(b, rn_value *, n.states + n.inputs);
    for (int i = 0; i < n.states + n.inputs; i++)
        arguments[i] = i < n.states ? in[i] : rn_onnx_take(b, in[i], index, 0);
    rn_lower_graph(b, body_of(b, node), arguments, out + 1);
}

/* Scans along the first axis, backwards for the inputs that the attribute `directions` marks. */
static void scan(rn_builder *b, const rn_source_node *node, const char *directions, rn_value **in,
                 rn_value **out)
{
    scan_counts n = count_scan(b, node);
    const int64_t *backwards = rn_onnx_ints_or(b, node, directions, n.inputs, 0);
    rn_value **scanned = in + n.states;
    for (int i = 0; i < n.inputs; i++) {
        rn_require(b, rn_dim(scanned[i], 0) == rn_dim(scanned[0], 0),
                   "the scanned inputs differ in length");
        if (backwards[i])
            scanned[i] = rn_flip(b, scanned[i], rn_axis(0));
    }
    rn_loop loop = {node,     scan_trip, rn_onnx_extent(b, scanned[0], 0), NULL, in, n.states,
                    n.inputs, n.outputs};
    rn_lower_loop(b, &loop, out);
}

/* One row of a Scan of opset 8, which has a batch axis and a length for each row. */
static void scan_row(rn_builder *b, const rn_source_node *node, rn_value **in, int64_t row,
                     rn_value **out)
{
    scan_counts n = count_scan(b, node);
    rn_value *index = rn_scalar_int(b, RN_I64, row);
    rn_value **arguments = RN_NEW(b, rn_value *, n.states + n.inputs);
    rn_pad_attrs rest = {.mode = RN_PAD_CONSTANT};
    for (int i = 0; i < n.states + n.inputs; i++) {
        rn_onnx_check_rank(b, tensor_input(b, in, 1 + i), "an input", 1 + (i >= n.states),
                           RN_MAX_RANK);
        arguments[i] = rn_onnx_take(b, in[1 + i], index, 0);
        if (i < n.states || !in[0])
            continue;
        int64_t length = rn_read_int(b, rn_onnx_take(b, tensor_input(b, in, 0), index, 0));
        arguments[i] = rn_slice(b, arguments[i], 0, 0, length);
        rest.after[0] = rn_dim(in[1 + i], 1) - length;
    }
    scan(b, node, "directions", arguments, out);
    for (int i = n.states; i < n.states + n.outputs; i++)
        out[i] = rn_pad(b, out[i], &rest, NULL);
}

static void scan_batch(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_check_rank(b, tensor_input(b, in, 1), "an input", 1, RN_MAX_RANK);
    int64_t rows = rn_dim(in[1], 0);
    rn_require(b, rows >= 1 && rows <= INT32_MAX, "the batch has %" PRId64 " rows", rows);
    rn_value **results = RN_NEW(b, rn_value *, rows * node->output_count);
    for (int64_t row = 0; row < rows; row++)
        scan_row(b, node, in, row, &results[row * node->output_count]);
    rn_value **parts = RN_NEW(b, rn_value *, rows);
    for (int i = 0; i < node->output_count; i++) {
        for (int64_t row = 0; row < rows; row++)
            parts[row] = results[row * node->output_count + i];
        out[i] = rn_stack(b, parts, (int)rows, 0);
    }
}

static void lower_scan(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    scan_counts n = count_scan(b, node);
    if (node->version < 9) {
        scan_batch(b, node, in, out);
        return;
    }
    const int64_t *in_axes = rn_onnx_ints_or(b, node, "scan_input_axes", n.inputs, 0);
    const int64_t *out_axes = rn_onnx_ints_or(b, node, "scan_output_axes", n.outputs, 0);
    const int64_t *prepends = rn_onnx_ints_or(b, node, "scan_output_directions", n.outputs, 0);
    for (int i = 0; i < n.inputs; i++) {
        rn_value *x = tensor_input(b, in, n.states + i);
        in[n.states + i] = rn_move_axis(b, x, rn_check_axis(b, in_axes[i], x->shape.rank), 0);
    }
    scan(b, node, "scan_input_directions", in, out);
    for (int i = 0; i < n.outputs; i++) {
        rn_value *y = out[n.states + i];
        y = prepends[i] ? rn_flip(b, y, rn_axis(0)) : y;
        out[n.states + i] = rn_move_axis(b, y, 0, rn_check_axis(b, out_axes[i], y->shape.rank));
    }
}

const rn_onnx_op rn_onnx_control_ops[] = {
    {"If", 1, {1, 1}, lower_if},
    {"Loop", 1, {0, RN_ONNX_ANY}, lower_loop, .takes_anything = true},
    {"Scan", 8, {0, RN_ONNX_ANY}, lower_scan, .takes_anything = true},
    {0},
};
