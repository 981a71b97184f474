/* parse_graph.c: the nodes of the main graph and of its functions, and the edges between them. */
#include <limits.h>
#include <string.h>

#include "import/tensorflow/parser.h"

/* No node has more outputs. A file has at most this many values more than it has bytes. */
enum { MOST_OUTPUTS = 1 << 16 };

/* Up to this version of GraphDef, a placeholder's empty shape meant any shape. */
enum { LAST_VERSION_WITHOUT_SCALARS = 21 };

static rn_bytes bytes_of(const char *text)
{
    return (rn_bytes){(const uint8_t *)text, strlen(text)};
}

int rn_tf_new_value(rn_tf_parser *p, const char *name)
{
    rn_model *model = p->model;
    rn_require(p->b,
               (size_t)model->value_count < MOST_OUTPUTS + p->file.size &&
                   model->value_count < INT_MAX,
               "the graph has too many tensors");
    model->values = rn_tf_keep_more(p, model->values, model->value_count, sizeof *model->values);
    model->values[model->value_count] = (rn_source_value){{name, .rank = -1}};
    return model->value_count++;
}

rn_source_graph *rn_tf_function_graph(rn_tf_parser *p, rn_bytes name)
{
    rn_tf_function *function = name.size ? rn_table_get(&p->functions, name.data, name.size) : NULL;
    if (function && !function->graph) {
        function->graph = RN_TF_KEEP(p, rn_source_graph, 1);
        function->next_pending = p->pending;
        p->pending = function;
    }
    return function ? function->graph : NULL;
}

/* ---- Nodes ---- */

static const char *why_unknown(const char *op)
{
    static const char variables[] = "Variable VariableV2 VarHandleOp";
    if (rn_tf_word_index(variables, bytes_of(op)) < rn_tf_word_index(variables, bytes_of("")))
        return "the graph is not frozen; use convert_variables_to_constants";
    if (strstr(op, "Decode") == op || strstr(op, "Iterator") || strstr(op, "Dequeue"))
        return "reads data; name its result in the option 'inputs', and feed that";
    return "unknown operator";
}

/* The outputs that the node has whether or not they are read. */
static int count_outputs(rn_builder *b, const rn_tf_draft *node)
{
    int64_t count = rn_attr_int(b, &node->source, "num_split", 1);
    if (node->op->outputs)
        count = rn_tf_word_index(node->op->outputs, bytes_of(""));
    else if (node->op->lower == rn_tf_unpack)
        count = rn_attr_int(b, &node->source, "num", 1);
    else if (node->op->lower == rn_tf_while)
        count = node->source.input_count;
    else if (rn_attr_find(&node->source, "Tout") && node->role == RN_TF_LISTS)
        count = rn_attr_find(&node->source, "Tout")->count;
    rn_require(b, count <= MOST_OUTPUTS, "'%s' has too many outputs", node->source.name);
    return (int)rn_max_i64(count, 1);
}

static void name_node(rn_tf_parser *p, rn_tf_draft *node, rn_bytes name)
{
    rn_require(p->b, name.size > 0, "a node has no name");
    node->source.name = rn_tf_keep_string(p, name);
    node->source.output_count = 1;
    rn_require(p->b, !rn_table_get(&p->names, name.data, name.size), "two nodes are called '%s'",
               node->source.name);
    rn_check(p->b, rn_table_put(&p->names, name.data, name.size, node));
}

static void parse_node(rn_tf_parser *p, rn_bytes message, rn_tf_draft *node)
{
    rn_source_node *source = &node->source;
    rn_bytes op = rn_proto_bytes(p->b, message, NODE_OP);
    name_node(p, node, rn_proto_bytes(p->b, message, NODE_NAME));
    source->op = rn_tf_keep_string(p, op);
    rn_tf_parse_attrs(p, message, source);

    node->op = rn_tf_find_operator(source->op);
    rn_source_graph *function = node->op ? NULL : rn_tf_function_graph(p, op);
    if (function) {
        node->op = &rn_tf_call_operator;
        rn_tf_add_attr(p, source, (rn_attr){"f", RN_ATTR_GRAPH, 1, .graph = function});
    }
    if (node->op)
        node->role = node->op->role;
    else
        source->problem = why_unknown(source->op);
    if (node->role == RN_TF_INPUT && !rn_attr_int(p->b, source, "dtype", RN_TYPE_UNKNOWN)) {
        node->role = RN_TF_PLAIN;
        source->problem = "strings, resources and variants are not supported";
    }
}

/* ---- Edges ---- */

/* Takes the part after the last colon off `text`. Its data is NULL if there is no colon. */
static rn_bytes take_suffix(rn_bytes *text)
{
    for (size_t start = text->size; start > 0; start--) {
        if (text->data[start - 1] == ':') {
            rn_bytes suffix = {text->data + start, text->size - start};
            text->size = start - 1;
            return suffix;
        }
    }
    return (rn_bytes){0};
}

/* "node" or "node:2"; in a function also "node:output:2". The edge has no node if it is wrong. */
static rn_tf_edge find_edge(rn_tf_parser *p, rn_bytes text)
{
    rn_bytes number = take_suffix(&text), output = take_suffix(&text);
    rn_tf_edge edge = {text.size ? rn_table_get(&p->names, text.data, text.size) : NULL};
    for (size_t i = 0; i < number.size; i++) {
        edge.index = 10 * edge.index + number.data[i] - '0';
        if (number.data[i] < '0' || number.data[i] > '9' || edge.index >= MOST_OUTPUTS)
            return (rn_tf_edge){0};
    }
    if (!edge.node)
        return edge;
    if (output.data && edge.node->op && edge.node->op->outputs)
        edge.index += rn_tf_word_index(edge.node->op->outputs, output);
    edge.node->reader_count++;
    if (edge.node->source.output_count <= edge.index)
        edge.node->source.output_count = edge.index + 1;
    return edge;
}

static rn_tf_edge require_edge(rn_tf_parser *p, rn_bytes text)
{
    rn_tf_edge edge = find_edge(p, text);
    rn_require(p->b, edge.node, "tensor '%s' is read, but nothing provides it",
               rn_tf_keep_string(p, text));
    return edge;
}

static void connect(rn_tf_parser *p, rn_bytes message, rn_tf_draft *node)
{
    rn_proto_list names = rn_proto_items(p->b, message, NODE_INPUT);
    node->inputs = RN_NEW(p->b, rn_tf_edge, names.count);
    for (int i = 0; i < names.count; i++) {
        rn_bytes name = names.items[i];
        bool is_control = name.size > 0 && name.data[0] == '^';
        if (is_control)
            name = (rn_bytes){name.data + 1, name.size - 1};
        int place = is_control ? names.count - ++node->control_count : node->source.input_count++;
        node->inputs[place] = require_edge(p, name);
    }
    if (node->op)
        node->source.output_count =
            (int)rn_max_i64(node->source.output_count, count_outputs(p->b, node));
}

/* The arguments of a function come first, as nodes. */
static rn_tf_drafts parse_drafts(rn_tf_parser *p, rn_proto_list arguments, rn_proto_list nodes)
{
    int64_t count = (int64_t)arguments.count + nodes.count;
    rn_check(p->b, rn_model_check_nodes(p->model, (double)count));
    rn_tf_drafts drafts = {RN_NEW(p->b, rn_tf_draft, count), (int)count};
    rn_table_free(&p->names);
    for (int i = 0; i < arguments.count; i++) {
        name_node(p, &drafts.nodes[i], rn_proto_bytes(p->b, arguments.items[i], ARGUMENT_NAME));
        drafts.nodes[i].role = RN_TF_INPUT;
    }
    for (int i = 0; i < nodes.count; i++)
        parse_node(p, nodes.items[i], &drafts.nodes[arguments.count + i]);
    for (int i = 0; i < nodes.count; i++)
        connect(p, nodes.items[i], &drafts.nodes[arguments.count + i]);
    return drafts;
}

/* Once all edges are known. A node's first output has its name, and the others are "name:1"... */
static void finish_drafts(rn_tf_parser *p, rn_tf_drafts *drafts, rn_source_graph *graph)
{
    for (rn_tf_draft *node = drafts->nodes; node < drafts->nodes + drafts->count; node++) {
        node->first_value = rn_tf_new_value(p, node->source.name);
        for (int i = 1; i < node->source.output_count; i++) {
            const char *name = rn_arena_printf(&p->model->arena, "%s:%d", node->source.name, i);
            rn_check(p->b, name ? RN_OK : RN_ERR_MEMORY);
            rn_tf_new_value(p, name);
        }
    }
    rn_tf_trace_flow(p, drafts);
    rn_tf_find_dilations(p, drafts);
    rn_tf_emit(p, drafts, graph);
}

static void add_port(rn_tf_parser *p, int **ports, int *count, int value)
{
    *ports = rn_tf_keep_more(p, *ports, *count, sizeof(int));
    (*ports)[(*count)++] = value;
}

/* ---- Functions ---- */

static rn_tf_edge find_result(rn_tf_parser *p, rn_proto_list returns, rn_bytes argument)
{
    const char *name = rn_tf_keep_string(p, rn_proto_bytes(p->b, argument, ARGUMENT_NAME));
    for (int i = 0; i < returns.count; i++)
        if (rn_proto_is(rn_proto_bytes(p->b, returns.items[i], ENTRY_KEY), name))
            return require_edge(p, rn_proto_bytes(p->b, returns.items[i], ENTRY_VALUE));
    rn_raise(p->b, RN_ERR_MODEL, "a function does not return its result '%s'", name);
}

static void parse_function(rn_tf_parser *p, const rn_tf_function *function)
{
    rn_builder *b = p->b;
    rn_source_graph *graph = function->graph;
    rn_bytes signature = rn_proto_bytes(b, function->message, FUNCTION_SIGNATURE);
    rn_proto_list inputs = rn_proto_items(b, signature, SIGNATURE_INPUT);
    rn_proto_list outputs = rn_proto_items(b, signature, SIGNATURE_OUTPUT);
    rn_proto_list returns = rn_proto_items(b, function->message, FUNCTION_RETURN);
    rn_tf_drafts drafts =
        parse_drafts(p, inputs, rn_proto_items(b, function->message, FUNCTION_NODE));
    rn_tf_edge *results = RN_NEW(b, rn_tf_edge, outputs.count);
    for (int i = 0; i < outputs.count; i++)
        results[i] = find_result(p, returns, outputs.items[i]);
    finish_drafts(p, &drafts, graph);

    for (int i = 0; i < inputs.count; i++)
        add_port(p, &graph->inputs, &graph->input_count, drafts.nodes[i].first_value);
    for (int i = 0; i < outputs.count; i++)
        add_port(p, &graph->outputs, &graph->output_count, rn_tf_value(rn_tf_origin(results[i])));
}

static void index_functions(rn_tf_parser *p)
{
    rn_builder *b = p->b;
    rn_proto_list list =
        rn_proto_items(b, rn_proto_bytes(b, p->file, GRAPH_LIBRARY), LIBRARY_FUNCTION);
    rn_tf_function *functions = RN_NEW(b, rn_tf_function, list.count);
    for (int i = 0; i < list.count; i++) {
        rn_bytes name =
            rn_proto_bytes(b, rn_proto_bytes(b, list.items[i], FUNCTION_SIGNATURE), SIGNATURE_NAME);
        functions[i].message = list.items[i];
        if (name.size > 0)
            rn_check(b, rn_table_put(&p->functions, name.data, name.size, &functions[i]));
    }
}

/* ---- The main graph ---- */

static void describe_port(rn_tf_parser *p, const rn_tf_draft *node, bool empty_is_scalar)
{
    rn_port *port = &p->model->values[node->first_value].port;
    int64_t type = rn_attr_int(p->b, &node->source, "dtype", RN_TYPE_UNKNOWN);
    port->type = type > 0 && type <= RN_C64 ? (rn_type)type : RN_TYPE_UNKNOWN;
    const rn_attr *shape = rn_attr_optional(p->b, &node->source, "shape", RN_ATTR_INTS);
    if (!shape || (shape->count == 0 && !empty_is_scalar))
        return;
    rn_require(p->b, shape->count <= RN_MAX_RANK, "'%s' has too many axes", port->name);
    int64_t *dims = RN_TF_KEEP(p, int64_t, shape->count);
    for (int64_t i = 0; i < shape->count; i++)
        dims[i] = rn_max_i64(shape->ints[i], -1);
    port->rank = (int32_t)shape->count;
    port->shape = dims;
}

/* Whether it looks like a result: nothing reads it, and it is no leftover of a branch or a loop. */
static bool is_result(const rn_tf_draft *node, bool must_vary)
{
    return node->reader_count == 0 && (node->varies || !must_vary) && !node->frame &&
           node->guard.depth == 0 && node->role != RN_TF_INPUT && node->role != RN_TF_EFFECT &&
           node->role != RN_TF_SWITCH;
}

static void infer_outputs(rn_tf_parser *p, const rn_tf_drafts *drafts, bool must_vary)
{
    rn_source_graph *main = &p->model->main;
    for (const rn_tf_draft *node = drafts->nodes; node < drafts->nodes + drafts->count; node++)
        for (int i = 0; is_result(node, must_vary) && i < node->source.output_count; i++)
            add_port(p, &main->outputs, &main->output_count, node->first_value + i);
}

static void parse_main(rn_tf_parser *p)
{
    rn_builder *b = p->b;
    rn_source_graph *main = &p->model->main;
    rn_tf_drafts drafts =
        parse_drafts(p, (rn_proto_list){0}, rn_proto_items(b, p->file, GRAPH_NODE));

    size_t fed_count = p->options->input_count, cut_count = fed_count + p->options->output_count;
    const char **names = RN_NEW(b, const char *, (int64_t)cut_count);
    rn_tf_edge *cuts = RN_NEW(b, rn_tf_edge, (int64_t)cut_count);
    for (size_t i = 0; i < cut_count; i++) {
        names[i] = i < fed_count ? p->options->inputs[i] : p->options->outputs[i - fed_count];
        cuts[i] = find_edge(p, bytes_of(names[i]));
        if (cuts[i].node && i < fed_count)
            cuts[i].node->is_fed = true;
    }
    finish_drafts(p, &drafts, main);
    for (size_t i = 0; i < cut_count; i++) /* "x:0" is "x", and keeps the caller's spelling */
        if (cuts[i].node)
            p->model->values[rn_tf_value(cuts[i])].port.name =
                rn_tf_keep_string(p, bytes_of(names[i]));

    int64_t version =
        rn_proto_int(b, rn_proto_bytes(b, p->file, GRAPH_VERSIONS), VERSIONS_PRODUCER, 0);
    for (const rn_tf_draft *node = drafts.nodes; node < drafts.nodes + drafts.count; node++) {
        if (strncmp(node->source.op, "Placeholder", strlen("Placeholder")) == 0)
            describe_port(p, node, version > LAST_VERSION_WITHOUT_SCALARS);
        if (node->role == RN_TF_INPUT)
            add_port(p, &main->inputs, &main->input_count, node->first_value);
    }
    p->model->drops_unread_inputs = true; /* freezing leaves placeholders where variables were */
    infer_outputs(p, &drafts, true);
    if (main->output_count == 0)
        infer_outputs(p, &drafts, false);
}

void rn_tf_parse_graphs(rn_builder *b, void *parser)
{
    (void)b;
    rn_tf_parser *p = parser;
    index_functions(p);
    parse_main(p);
    while (p->pending) {
        const rn_tf_function *function = p->pending;
        p->pending = function->next_pending;
        parse_function(p, function);
    }
}
