/* flow.c: finds the branches and loops of a dataflow graph, and emits its nodes.
 *
 * A control edge only orders effects, of which a frozen graph has none that matter, or else ties a
 * node to a branch. So it is dropped, or replaced by a data edge from that branch's Switch.
 *
 * A loop is a frame of nodes. Each variable goes Enter, Merge, Switch, and from there either
 * through the body to NextIteration and back to the Merge, or to an Exit. The frame becomes a
 * subgraph whose inputs stand for the Merges and the Switches; see tf_common/loop.c. */
#include <string.h>

#include "import/tensorflow/parser.h"

enum { UNSEEN, OPEN, TRACED }; /* a draft's `visit` */

struct rn_tf_frame {
    const char *name;
    rn_tf_frame *outer, *next;
    rn_tf_guard guard; /* of the loop as a whole */
    rn_source_graph *graph;
    rn_tf_draft *condition;
    rn_tf_draft **merges; /* one for each variable */
    int count;
};

static int edge_count(const rn_tf_draft *node)
{
    return node->source.input_count + node->control_count;
}

/* The first data input that comes from a node of that role, or that does not. */
static rn_tf_edge input_by_role(const rn_tf_draft *node, rn_tf_role role, bool has_it)
{
    for (int i = 0; i < node->source.input_count; i++)
        if (node->inputs[i].node && (node->inputs[i].node->role == role) == has_it)
            return node->inputs[i];
    return (rn_tf_edge){0};
}

static bool is_loop_merge(const rn_tf_draft *node)
{
    return node->role == RN_TF_MERGE && input_by_role(node, RN_TF_NEXT_ITERATION, true).node;
}

static bool is_loop_switch(const rn_tf_draft *node)
{
    return node->role == RN_TF_SWITCH && node->op->outputs &&
           node->inputs[1].node->role == RN_TF_LOOP_CONDITION;
}

rn_tf_edge rn_tf_origin(rn_tf_edge edge)
{
    while (edge.node->role == RN_TF_IDENTITY && !edge.node->is_fed && !edge.node->needs_guard &&
           edge.node->inputs[0].node->role != RN_TF_NEXT_ITERATION)
        edge = edge.node->inputs[0];
    return edge;
}

/* ---- Tracing ---- */

static rn_tf_frame *enter(rn_tf_parser *p, rn_tf_drafts *drafts, const rn_tf_draft *node)
{
    const char *name = rn_attr_string(p->b, &node->source, "frame_name", "");
    rn_tf_frame *frame = drafts->frames;
    while (frame && (frame->outer != node->frame || strcmp(frame->name, name) != 0))
        frame = frame->next;
    if (!frame) {
        frame = RN_NEW(p->b, rn_tf_frame, 1);
        *frame = (rn_tf_frame){name, node->frame, drafts->frames};
        frame->graph = RN_TF_KEEP(p, rn_source_graph, 1);
        drafts->frames = frame;
    }
    if (node->guard.depth > frame->guard.depth)
        frame->guard = node->guard;
    return frame;
}

static rn_tf_guard guard_of(rn_tf_edge edge, bool is_control)
{
    const rn_tf_draft *from = edge.node;
    if (from->is_fed || from->role == RN_TF_ENTER)
        return (rn_tf_guard){0};
    if (from->role == RN_TF_SWITCH && !is_control)
        return (rn_tf_guard){edge, from->guard.depth + 1};
    return from->guard;
}

static void inherit_from_inputs(rn_tf_draft *node)
{
    node->varies = node->is_fed || node->role == RN_TF_INPUT || (!node->op && !edge_count(node));
    for (int i = 0; i < edge_count(node); i++) {
        const rn_tf_draft *from = node->inputs[i].node;
        bool is_control = i >= node->source.input_count;
        if (from->role == RN_TF_NEXT_ITERATION)
            continue;
        node->varies |= from->varies || (from->frame && node->role == RN_TF_EXIT);
        node->frame = node->frame ? node->frame : from->frame;
        rn_tf_guard guard = guard_of(node->inputs[i], is_control);
        if (guard.depth > node->guard.depth && !(is_control && node->role == RN_TF_MERGE)) {
            node->guard = guard;
            node->needs_guard = is_control;
        }
    }
}

static void join_loop(rn_tf_parser *p, rn_tf_draft *node)
{
    rn_builder *b = p->b;
    rn_tf_frame *frame = node->frame;
    rn_require(b, frame, "'%s' lies outside any loop", node->source.name);
    if (node->role == RN_TF_EXIT) {
        node->frame = frame->outer;
        node->guard = frame->guard;
        node->needs_guard = false;
    } else if (node->role == RN_TF_LOOP_CONDITION) {
        frame->condition = node;
    } else if (node->role == RN_TF_MERGE) {
        frame->merges = rn_grow(b, frame->merges, (size_t)frame->count, sizeof node);
        frame->merges[frame->count++] = node;
    } else {
        rn_tf_draft *merge = node->inputs[0].node;
        if (!is_loop_merge(merge) || merge->loop_switch || node->source.output_count > 2)
            rn_refuse(b, "'%s' is no part of a regular while loop", node->source.name);
        merge->loop_switch = node;
    }
}

/* Its inputs have been traced. */
static void trace_node(rn_tf_parser *p, rn_tf_drafts *drafts, rn_tf_draft *node)
{
    if (node->role >= RN_TF_IDENTITY)
        rn_require(p->b, node->source.input_count >= node->op->required, "'%s' lacks an input",
                   node->source.name);
    inherit_from_inputs(node);
    if (node->role == RN_TF_ENTER)
        node->frame = enter(p, drafts, node);
    else if (node->role == RN_TF_EXIT || node->role == RN_TF_LOOP_CONDITION ||
             is_loop_merge(node) || is_loop_switch(node))
        join_loop(p, node);
    else if (node->role == RN_TF_MERGE && node->guard.edge.node)
        node->guard = node->guard.edge.node->guard;
}

void rn_tf_trace_flow(rn_tf_parser *p, rn_tf_drafts *drafts)
{
    rn_tf_draft **stack = RN_NEW(p->b, rn_tf_draft *, drafts->count);
    for (rn_tf_draft *root = drafts->nodes; root < drafts->nodes + drafts->count; root++) {
        int depth = 0;
        if (root->visit == UNSEEN)
            stack[depth++] = root;
        while (depth > 0) {
            rn_tf_draft *node = stack[depth - 1];
            node->visit = OPEN;
            if (node->next_input == edge_count(node)) {
                trace_node(p, drafts, node);
                node->visit = TRACED;
                depth--;
                continue;
            }
            rn_tf_draft *from = node->inputs[node->next_input++].node;
            if (from->role == RN_TF_NEXT_ITERATION)
                continue;
            rn_require(p->b, from->visit != OPEN, "'%s' depends on itself", from->source.name);
            if (from->visit == UNSEEN)
                stack[depth++] = from;
        }
    }
}

/* ---- Emitting ---- */

static void add_node(rn_tf_parser *p, rn_source_graph *graph, rn_source_node node,
                     rn_tf_node_detail detail)
{
    rn_tf_node_detail *kept = RN_TF_KEEP(p, rn_tf_node_detail, 1);
    *kept = detail;
    node.detail = kept;
    graph->nodes = rn_tf_keep_more(p, graph->nodes, graph->node_count, sizeof node);
    graph->nodes[graph->node_count++] = node;
}

static rn_source_graph *graph_of(const rn_tf_frame *frame, rn_source_graph *outermost)
{
    return frame ? frame->graph : outermost;
}

/* A value that is the predicate as a constant. Hundreds of Switches may share one, and reading it
 * ends a stage, so they share the node that reads it. */
static int decision_on(rn_tf_parser *p, rn_tf_edge predicate, rn_source_graph *outermost)
{
    predicate = rn_tf_origin(predicate);
    rn_tf_draft *from = predicate.node;
    if (predicate.index > 0)
        return rn_tf_value(predicate);
    if (!from->decision) {
        from->decision = rn_tf_new_value(p, "");
        int *values = RN_TF_KEEP(p, int, 2);
        values[0] = from->first_value;
        values[1] = from->decision;
        add_node(p, graph_of(from->frame, outermost),
                 (rn_source_node){from->source.name, "Switch", 0, values, values + 1, 1, 1},
                 (rn_tf_node_detail){&rn_tf_decide_operator});
    }
    return from->decision;
}

static void emit_node(rn_tf_parser *p, const rn_tf_draft *node, rn_source_graph *outermost)
{
    rn_source_node source = node->source;
    int *inputs = RN_TF_KEEP(p, int, source.input_count + 1);
    int *outputs = RN_TF_KEEP(p, int, source.output_count);
    for (int i = 0; i < source.input_count; i++)
        inputs[i] = rn_tf_value(node->inputs[i]);
    for (int i = 0; i < source.output_count; i++)
        outputs[i] = node->first_value + i;
    if (node->role == RN_TF_SWITCH)
        inputs[1] = decision_on(p, node->inputs[1], outermost);
    if (node->needs_guard)
        inputs[source.input_count++] = rn_tf_value(node->guard.edge);
    source.inputs = inputs;
    source.outputs = outputs;

    /* The branch for training often has operators that we lack. */
    rn_tf_node_detail detail = {node->op, source.problem, node->needs_guard};
    if (node->guard.edge.node && !is_loop_switch(node->guard.edge.node))
        source.problem = NULL;
    const rn_tf_frame *home = node->role == RN_TF_ENTER ? node->frame->outer : node->frame;
    add_node(p, graph_of(home, outermost), source, detail);
}

static void emit_loop(rn_tf_parser *p, const rn_tf_frame *frame, rn_source_graph *outermost)
{
    int count = frame->count;
    rn_require(p->b, frame->condition, "loop '%s' has no condition", frame->name);
    rn_source_graph *graph = frame->graph;
    graph->input_count = 2 * count;
    graph->output_count = count + 1;
    graph->inputs = RN_TF_KEEP(p, int, graph->input_count);
    graph->outputs = RN_TF_KEEP(p, int, graph->output_count);
    int *starts = RN_TF_KEEP(p, int, count), *ends = RN_TF_KEEP(p, int, count);
    for (int i = 0; i < count; i++) {
        const rn_tf_draft *merge = frame->merges[i];
        const rn_tf_draft *next = input_by_role(merge, RN_TF_NEXT_ITERATION, true).node;
        starts[i] = rn_tf_value(input_by_role(merge, RN_TF_NEXT_ITERATION, false));
        rn_require(p->b, next && starts[i] != RN_ABSENT, "'%s' has no first value",
                   merge->source.name);
        ends[i] = rn_tf_value((rn_tf_edge){merge->loop_switch, 0});
        graph->inputs[i] = merge->first_value;
        graph->inputs[count + i] = rn_tf_value((rn_tf_edge){merge->loop_switch, 1});
        graph->outputs[i] = rn_tf_value(rn_tf_origin(next->inputs[0]));
    }
    graph->outputs[count] = frame->condition->first_value;

    rn_source_node loop = {frame->condition->source.name, "While", 0, starts, ends, count, count};
    rn_tf_add_attr(p, &loop, (rn_attr){"frame", RN_ATTR_GRAPH, 1, .graph = graph});
    add_node(p, graph_of(frame->outer, outermost), loop,
             (rn_tf_node_detail){rn_tf_find_operator("While")});
}

void rn_tf_emit(rn_tf_parser *p, rn_tf_drafts *drafts, rn_source_graph *graph)
{
    for (const rn_tf_draft *node = drafts->nodes; node < drafts->nodes + drafts->count; node++)
        if (node->role != RN_TF_INPUT && !is_loop_merge(node) && !is_loop_switch(node))
            emit_node(p, node, graph);
    for (const rn_tf_frame *frame = drafts->frames; frame; frame = frame->next)
        if (frame->count > 0)
            emit_loop(p, frame, graph);
}
