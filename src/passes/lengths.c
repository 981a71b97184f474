/* lengths.c: compares the graphs that a model gives at different lengths. */
#include "passes/lengths.h"

#include <string.h>

#include "graph/edit.h"
#include "graph/fold.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/overwrite.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "passes/attention.h"
#include "passes/match.h"

/* Numbers that vary are extents and positions. More than this would be a table made on the host. */
#define MAX_VARYING_NUMBERS 64

static void finish_sample(rn_builder *b, void *context)
{
    rn_sample *sample = context;
    rn_graph *graph = b->graph;
    sample->result_count = graph->output_count;
    rn_value **outputs = RN_NEW(b, rn_value *, graph->output_count + graph->node_count);
    memcpy(outputs, graph->outputs, (size_t)graph->output_count * sizeof *outputs);
    graph->outputs = outputs;
    for (int n = 0; n < graph->node_count; n++) {
        rn_value *value = graph->nodes[n]->out[0];
        if (value->data && value->from_shape)
            outputs[graph->output_count++] = value;
    }
    rn_graph_tidy(b);
    rn_fuse_attention(b);
}

rn_status rn_sample_finish(rn_sample *sample)
{
    return rn_build(&(rn_builder){.graph = &sample->graph}, finish_sample, sample);
}

/* The base is compared with two others, which are the same while the trend is only being made. */
enum { BASE, NEXT, OTHER, SAMPLES };

typedef struct {
    rn_builder b; /* of the other */
    rn_trend *trend;
    rn_sample *samples[SAMPLES];
    rn_value **twins[SAMPLES]; /* by the base's ids; its own is not used */
    rn_text texts[2];
} comparison;

static void require(comparison *c, bool condition, const char *what)
{
    if (!condition)
        rn_refuse(&c->b, "%s on the length", what);
}

static rn_value *twin_of(const comparison *c, int sample, rn_value *value)
{
    return sample == BASE ? value : c->twins[sample][value->id];
}

static void require_linear(comparison *c, double base, double next, double other)
{
    double steps = (double)(c->samples[OTHER]->length - c->samples[BASE]->length);
    require(c, (base == next && next == other) || other == base + (next - base) * steps,
            "a number depends in no linear way");
}

static void require_linear_ints(comparison *c, const int64_t *base, const int64_t *next,
                                const int64_t *other, int count)
{
    for (int i = 0; i < count; i++)
        require_linear(c, (double)base[i], (double)next[i], (double)other[i]);
}

static const void *numbers_of(comparison *c, int sample, rn_value *value)
{
    const void *data;
    rn_check(&c->b, rn_fold_keep(&c->samples[sample]->graph, twin_of(c, sample, value), &data));
    return data;
}

/* Whether a constant is the same in all samples. If not, it must be linear. */
static bool is_steady(comparison *c, rn_value *value)
{
    const void *data[SAMPLES];
    bool steady = true;
    for (int i = BASE; i < SAMPLES; i++) {
        require(c, rn_same_form(value, twin_of(c, i, value)), "the shape of a table depends");
        data[i] = numbers_of(c, i, value);
        steady &= memcmp(data[BASE], data[i], (size_t)rn_byte_size(value)) == 0;
    }
    if (steady)
        return true;
    rn_type type = value->type;
    int64_t most = rn_type_is_integer(type) ? MAX_VARYING_NUMBERS : rn_type_is_float(type);
    require(c, rn_count(value) <= most && rn_type_size(type) >= 4, "a table depends");
    for (int64_t k = 0; k < rn_count(value); k++)
        require_linear(c, rn_load_float(type, data[BASE], k), rn_load_float(type, data[NEXT], k),
                       rn_load_float(type, data[OTHER], k));
    return false;
}

/* ---- Structure ---- */

static void pair_values(comparison *c, rn_value *value, rn_value *other)
{
    require(c, !value == !other, "the graph depends");
    if (!value)
        return;
    rn_value **twin = &c->twins[OTHER][value->id];
    require(c, !*twin || *twin == other, "the graph depends");
    if (*twin)
        return;
    *twin = other;
    require(c,
            value->type == other->type && value->shape.rank == other->shape.rank &&
                value->constant == other->constant && !value->producer == !other->producer,
            "the graph depends");
    require_linear_ints(c, value->shape.dims, twin_of(c, NEXT, value)->shape.dims,
                        other->shape.dims, value->shape.rank);
    if (!value->constant || value->producer)
        return;
    if (!value->borrowed || value->data != other->data || !rn_same_form(value, other))
        is_steady(c, value);
}

static bool described_alike(comparison *c, const rn_node *node, const rn_node *other)
{
    const rn_node *nodes[] = {node, other};
    for (int i = 0; i < 2; i++) {
        rn_text_clear(&c->texts[i]);
        rn_node_describe(nodes[i], &c->texts[i]);
        rn_check(&c->b, rn_text_status(&c->texts[i]));
    }
    return strcmp(rn_text_string(&c->texts[0]), rn_text_string(&c->texts[1])) == 0;
}

/* Attributes that only repeat the result's shape have been checked with it. */
static bool works_alike(comparison *c, const rn_node *node, const rn_node *other)
{
    const void *next = twin_of(c, NEXT, node->out[0])->producer->attrs;
    int rank = node->out[0]->shape.rank;
    if (node->op == &rn_op_copy) {
        const rn_copy_attrs *x = node->attrs, *y = other->attrs;
        require_linear_ints(c, x->start, ((const rn_copy_attrs *)next)->start, y->start, rank);
        return memcmp(x->axis, y->axis, (size_t)rank * sizeof x->axis[0]) == 0 &&
               memcmp(x->step, y->step, (size_t)rank * sizeof x->step[0]) == 0;
    }
    if (node->op == &rn_op_pad) {
        const rn_pad_attrs *x = node->attrs, *y = other->attrs;
        return x->mode == y->mode &&
               memcmp(x->before, y->before, (size_t)rank * sizeof x->before[0]) == 0;
    }
    if (node->op == &rn_op_overwrite)
        return ((const rn_overwrite_attrs *)node->attrs)->axis ==
               ((const rn_overwrite_attrs *)other->attrs)->axis;
    return node->op == &rn_op_reshape || node->op == &rn_op_iota || described_alike(c, node, other);
}

static void pair_graphs(comparison *c)
{
    const rn_graph *graph = &c->samples[BASE]->graph, *other = &c->samples[OTHER]->graph;
    require(c,
            graph->node_count == other->node_count && graph->output_count == other->output_count &&
                graph->input_count == other->input_count,
            "the graph depends");
    for (int i = 0; i < graph->input_count; i++)
        pair_values(c, graph->inputs[i], other->inputs[i]);
    for (int n = 0; n < graph->node_count; n++) {
        const rn_node *node = graph->nodes[n], *twin = other->nodes[n];
        require(c,
                node->op == twin->op && node->in_count == twin->in_count &&
                    node->out_count == twin->out_count,
                "the graph depends");
        for (int i = 0; i < node->in_count; i++)
            pair_values(c, node->in[i], twin->in[i]);
        for (int i = 0; i < node->out_count; i++)
            pair_values(c, node->out[i], twin->out[i]);
        require(c, works_alike(c, node, twin), "what a node computes depends");
    }
    for (int i = 0; i < graph->output_count; i++)
        pair_values(c, graph->outputs[i], other->outputs[i]);
}

/* ---- Decisions ----
 *
 * Samples cannot show that a model does something else at every 64th length, say. So what lowering
 * has read must follow from extents by steps that cannot hide such a thing between two samples. */

/* Two linear numbers that are in the same order at both ends are so in between. */
static void require_same_order(comparison *c, const rn_node *map)
{
    int64_t count = rn_count(map->out[0]);
    for (int64_t k = 0; k < count; k++) {
        int orders[SAMPLES];
        for (int i = BASE; i < SAMPLES; i++) {
            double sides[2];
            for (int side = 0; side < 2; side++) {
                rn_value *x = map->in[side];
                require(c, rn_count(x) == 1 || rn_count(x) == count, "a table depends");
                sides[side] = rn_load_float(x->type, numbers_of(c, i, x), k % rn_count(x));
            }
            orders[i] = (sides[0] > sides[1]) - (sides[0] < sides[1]);
            require(c, orders[i] == orders[BASE], "a decision depends");
        }
    }
}

/* A product of linear numbers that is linear at three lengths is so at all. */
static bool keeps_numbers_linear(comparison *c, const rn_node *node)
{
    rn_expr_op op = rn_map_operation(node);
    if (rn_expr_is_comparison(op) || op == RN_EXPR_MIN || op == RN_EXPR_MAX) {
        require_same_order(c, node);
        return true;
    }
    if (node->op == &rn_op_reduce) {
        rn_reduce_kind kind = ((const rn_reduce_attrs *)node->attrs)->kind;
        return kind == RN_REDUCE_SUM || kind == RN_REDUCE_PRODUCT;
    }
    if (node->op == &rn_op_gather)
        return is_steady(c, node->in[1]);
    if (op == RN_EXPR_CAST)
        return rn_type_size(node->out[0]->type) >= 4;
    return op == RN_EXPR_ADD || op == RN_EXPR_SUB || op == RN_EXPR_NEG || op == RN_EXPR_MUL ||
           op == RN_EXPR_SELECT || node->op == &rn_op_reshape || node->op == &rn_op_copy ||
           node->op == &rn_op_concat;
}

static void check_decisions(comparison *c)
{
    const rn_sample *base = c->samples[BASE];
    const rn_graph *graph = &base->graph;
    bool *decides = RN_NEW(&c->b, bool, graph->node_count);
    for (int i = base->result_count; i < graph->output_count; i++)
        decides[graph->outputs[i]->producer->id] = true;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const rn_node *node = graph->nodes[n];
        for (int i = 0; i < node->in_count && decides[n]; i++)
            if (node->in[i] && node->in[i]->producer && node->in[i]->from_shape)
                decides[node->in[i]->producer->id] = true;
    }
    for (int n = 0; n < graph->node_count; n++) {
        const rn_node *node = graph->nodes[n];
        if (!decides[n])
            continue;
        bool steady = true;
        for (int i = 0; i < node->in_count; i++)
            steady &= !node->in[i] || !node->in[i]->from_shape || is_steady(c, node->in[i]);
        require(c, steady || keeps_numbers_linear(c, node), "a decision depends");
        if (node->op == &rn_op_copy)
            require(c, described_alike(c, node, twin_of(c, OTHER, node->out[0])->producer),
                    "a decision depends");
        is_steady(c, node->out[0]);
    }
}

static void compare(rn_builder *b, void *context)
{
    comparison *c = context;
    c->twins[OTHER] = RN_NEW(b, rn_value *, c->samples[BASE]->graph.value_count);
    if (c->samples[OTHER] == c->samples[NEXT])
        c->trend->twins = c->twins[OTHER];
    c->twins[NEXT] = c->trend->twins;
    pair_graphs(c);
    check_decisions(c);
}

rn_status rn_trend_check(rn_trend *trend, rn_sample *other)
{
    comparison c = {{.graph = &other->graph}, trend, {&trend->base, &trend->next, other}};
    rn_status status = rn_build(&c.b, compare, &c);
    rn_text_free(&c.texts[0]);
    rn_text_free(&c.texts[1]);
    return status;
}

rn_status rn_trend_start(rn_trend *trend)
{
    return rn_trend_check(trend, &trend->next);
}

bool rn_numbers_vary(const rn_trend *trend, const rn_value *value)
{
    const rn_value *twin = trend->twins[value->id];
    return value->data != twin->data &&
           memcmp(value->data, twin->data, (size_t)rn_byte_size(value)) != 0;
}
