/* parse_graph.c: graphs, nodes and attributes. Resolves names to numbers, and inlines functions. */
#include "import/onnx/parser.h"

#include <string.h>

#include "import/onnx/operators.h"

#define NCHWC_DOMAIN "com.microsoft.nchwc."

typedef struct rn_onnx_scope scope;

/* An attribute's message, with the scope that it was written in. */
typedef struct {
    rn_bytes name, message;
    const scope *written_in;
} attribute;

typedef struct {
    attribute *items;
    int count;
} attribute_list;

/* The names of a graph, or of one call of a function. */
struct rn_onnx_scope {
    rn_table names;           /* value numbers (int), which may be RN_ABSENT */
    const scope *outer;       /* whose names are visible too */
    rn_proto_list opsets;     /* of the model or function that this lies in */
    attribute_list arguments; /* of that function */
    int depth;
    scope *next;
};

static void parse_graph(rn_onnx_parser *p, scope *s, rn_bytes message, rn_source_graph *graph);
static void parse_nodes(rn_onnx_parser *p, scope *s, rn_proto_list nodes, rn_source_graph *graph);

/* ---- Names ---- */

static scope *new_scope(rn_onnx_parser *p, int depth)
{
    rn_check(p->b, rn_model_check_nesting(p->model, depth));
    scope *s = RN_NEW(p->b, scope, 1);
    *s = (scope){.depth = depth, .next = p->scopes};
    p->scopes = s;
    return s;
}

/* Appends an element to an array in the model's arena. */
static void *append(rn_onnx_parser *p, void *items, int *count, size_t size)
{
    void *grown = rn_arena_grow(&p->model->arena, items, (size_t)*count, size);
    if (!grown)
        rn_reraise(p->b, RN_ERR_MEMORY);
    ++*count;
    return grown;
}

static const int *find_local(const scope *s, rn_bytes name)
{
    return name.size ? rn_table_get(&s->names, name.data, name.size) : NULL;
}

static void bind(rn_onnx_parser *p, scope *s, rn_bytes name, int number)
{
    rn_require(p->b, name.size > 0, "the file is damaged: a tensor has no name");
    int *slot = RN_NEW(p->b, int, 1);
    *slot = number;
    rn_check(p->b, rn_table_put(&s->names, name.data, name.size, slot));
}

static int define(rn_onnx_parser *p, scope *s, rn_bytes name)
{
    static const rn_quantization unquantised;
    rn_model *model = p->model;
    int number = model->value_count;
    model->values = append(p, model->values, &model->value_count, sizeof *model->values);
    model->values[number] = (rn_source_value){
        .port = {.name = rn_onnx_keep_string(p, name), .rank = -1, .quantization = &unquantised}};
    bind(p, s, name, number);
    return number;
}

static int look_up(rn_onnx_parser *p, const scope *s, rn_bytes name)
{
    if (name.size == 0)
        return RN_ABSENT;
    for (; s; s = s->outer) {
        const int *number = find_local(s, name);
        if (number)
            return *number;
    }
    rn_raise(p->b, RN_ERR_MODEL, "the graph is damaged: nothing defines the tensor '%s'",
             rn_onnx_keep_string(p, name));
}

static const int *look_up_all(rn_onnx_parser *p, const scope *s, rn_bytes message, uint32_t field,
                              int *count)
{
    rn_proto_list names = rn_proto_items(p->b, message, field);
    int *numbers = RN_ONNX_KEEP(p, int, names.count);
    for (int i = 0; i < names.count; i++)
        numbers[i] = look_up(p, s, names.items[i]);
    *count = names.count;
    return numbers;
}

/* ---- Attributes ---- */

static const attribute *find_attribute(attribute_list list, rn_bytes name)
{
    for (int i = 0; i < list.count; i++)
        if (list.items[i].name.size == name.size && name.size > 0 &&
            !memcmp(list.items[i].name.data, name.data, name.size))
            return &list.items[i];
    return NULL;
}

/* Adds the attributes in a field to `list`. One that refers to an argument of the enclosing
 * function takes that argument's value, or is left out. */
static void collect_attributes(rn_builder *b, const scope *s, rn_bytes message, uint32_t field,
                               attribute_list *list)
{
    rn_proto_list messages = rn_proto_items(b, message, field);
    for (int i = 0; i < messages.count; i++) {
        attribute found = {.message = messages.items[i], .written_in = s};
        rn_bytes reference = rn_proto_bytes(b, found.message, ATTRIBUTE_REFERENCE);
        if (reference.size > 0) {
            const attribute *argument = find_attribute(s->arguments, reference);
            if (!argument)
                continue;
            found = *argument;
        }
        found.name = rn_proto_bytes(b, messages.items[i], ATTRIBUTE_NAME);
        list->items = rn_grow(b, list->items, (size_t)list->count, sizeof found);
        list->items[list->count++] = found;
    }
}

static void parse_floats(rn_onnx_parser *p, rn_bytes message, bool single, rn_attr *attr)
{
    rn_proto_numbers numbers = rn_proto_open_numbers(
        p->b, message, single ? ATTRIBUTE_FLOAT : ATTRIBUTE_FLOATS, RN_WIRE_FIXED32);
    attr->kind = RN_ATTR_FLOATS;
    attr->count = single ? 1 : numbers.count;
    float *floats = RN_ONNX_KEEP(p, float, attr->count);
    for (int64_t i = 0; i < attr->count; i++) {
        uint32_t bits = (uint32_t)rn_proto_next_number(p->b, &numbers);
        memcpy(&floats[i], &bits, sizeof bits);
    }
    attr->floats = floats;
}

static void parse_ints(rn_onnx_parser *p, rn_bytes message, bool single, rn_attr *attr)
{
    attr->kind = RN_ATTR_INTS;
    if (!single) {
        attr->ints = rn_onnx_keep_ints(p, message, ATTRIBUTE_INTS, &attr->count);
        return;
    }
    int64_t *number = RN_ONNX_KEEP(p, int64_t, 1);
    *number = rn_proto_int(p->b, message, ATTRIBUTE_INT, 0);
    attr->ints = number;
}

static void parse_strings(rn_onnx_parser *p, rn_bytes message, bool single, rn_attr *attr)
{
    rn_bytes one = rn_proto_bytes(p->b, message, ATTRIBUTE_STRING);
    rn_proto_list list =
        single ? (rn_proto_list){&one, 1} : rn_proto_items(p->b, message, ATTRIBUTE_STRINGS);
    const char **strings = RN_ONNX_KEEP(p, const char *, list.count);
    for (int i = 0; i < list.count; i++)
        strings[i] = rn_onnx_keep_string(p, list.items[i]);
    attr->kind = RN_ATTR_STRINGS;
    attr->count = list.count;
    attr->strings = strings;
}

static void parse_subgraph(rn_onnx_parser *p, const attribute *source, int depth, rn_attr *attr)
{
    scope *inner = new_scope(p, depth);
    inner->outer = source->written_in;
    inner->opsets = source->written_in->opsets;
    inner->arguments = source->written_in->arguments;
    attr->kind = RN_ATTR_GRAPH;
    attr->graph = RN_ONNX_KEEP(p, rn_source_graph, 1);
    parse_graph(p, inner, rn_proto_bytes(p->b, source->message, ATTRIBUTE_GRAPH), attr->graph);
}

/* Returns false for an attribute that no lowering could use. */
static bool parse_attribute(rn_onnx_parser *p, const scope *s, const attribute *source,
                            rn_attr *attr, const char **problem)
{
    rn_bytes message = source->message;
    *attr = (rn_attr){rn_onnx_keep_string(p, source->name), RN_ATTR_TENSOR, .count = 1};
    int64_t kind = rn_proto_int(p->b, message, ATTRIBUTE_TYPE, 0);
    rn_require(p->b, kind != 0, "the file is damaged: attribute '%s' has no type", attr->name);
    switch (kind) {
    case KIND_FLOAT:
    case KIND_FLOATS:
        parse_floats(p, message, kind == KIND_FLOAT, attr);
        return true;
    case KIND_INT:
    case KIND_INTS:
        parse_ints(p, message, kind == KIND_INT, attr);
        return true;
    case KIND_STRING:
    case KIND_STRINGS:
        parse_strings(p, message, kind == KIND_STRING, attr);
        return true;
    case KIND_GRAPH:
        parse_subgraph(p, source, s->depth + 1, attr);
        return true;
    case KIND_TENSOR:
        message = rn_proto_bytes(p->b, message, ATTRIBUTE_TENSOR);
        attr->tensor = rn_onnx_parse_tensor(p, message, problem);
        return attr->tensor != NULL;
    case KIND_SPARSE_TENSOR:
        message = rn_proto_bytes(p->b, message, ATTRIBUTE_SPARSE_TENSOR);
        attr->tensor = rn_onnx_parse_sparse(p, message, problem);
        return attr->tensor != NULL;
    default:
        return false;
    }
}

static void parse_attributes(rn_onnx_parser *p, const scope *s, rn_bytes message,
                             rn_source_node *node)
{
    attribute_list list = {0};
    collect_attributes(p->b, s, message, NODE_ATTRIBUTES, &list);
    rn_attr *attrs = RN_ONNX_KEEP(p, rn_attr, list.count);
    for (int i = 0; i < list.count; i++)
        if (parse_attribute(p, s, &list.items[i], &attrs[node->attr_count], &node->problem))
            node->attr_count++;
    node->attrs = attrs;
}

/* ---- Nodes ---- */

static const char *domain_of(rn_onnx_parser *p, rn_bytes message, uint32_t field)
{
    rn_bytes domain = rn_proto_bytes(p->b, message, field);
    return domain.size == 0 || rn_proto_is(domain, "ai.onnx") ? "" : rn_onnx_keep_string(p, domain);
}

/* "head<separator>tail", or the tail alone if the head is empty. */
static const char *join(rn_onnx_parser *p, const char *head, char separator, const char *tail)
{
    const char *joined =
        *head ? rn_arena_printf(&p->model->arena, "%s%c%s", head, separator, tail) : tail;
    if (!joined)
        rn_reraise(p->b, RN_ERR_MEMORY);
    return joined;
}

static const char *string_field(rn_onnx_parser *p, rn_bytes message, uint32_t field)
{
    return rn_onnx_keep_string(p, rn_proto_bytes(p->b, message, field));
}

/* 0 if the domain is not imported. */
static int opset_version(rn_onnx_parser *p, const scope *s, const char *domain)
{
    for (int i = s->opsets.count - 1; i >= 0; i--) {
        rn_bytes opset = s->opsets.items[i];
        if (!strcmp(domain_of(p, opset, OPSET_DOMAIN), domain))
            return (int)rn_clamp_i64(rn_proto_int(p->b, opset, OPSET_VERSION, 0), 0, INT32_MAX);
    }
    return 0;
}

static void add_node(rn_onnx_parser *p, rn_source_graph *graph, const rn_source_node *node)
{
    graph->nodes = append(p, graph->nodes, &graph->node_count, sizeof *node);
    graph->nodes[graph->node_count - 1] = *node;
}

static void store_constant(rn_onnx_parser *p, const rn_source_node *node)
{
    rn_require(p->b,
               node->output_count == 1 && node->outputs[0] != RN_ABSENT &&
                   (node->attr_count == 1 || node->problem),
               "Constant '%s' needs one value and one output", node->name);
    rn_source_value *value = &p->model->values[node->outputs[0]];
    const rn_attr *attr = node->attrs;
    if (node->problem) {
        value->detail = node->problem;
    } else if (attr->kind == RN_ATTR_TENSOR) {
        value->stored = attr->tensor;
    } else if (attr->kind == RN_ATTR_INTS || attr->kind == RN_ATTR_FLOATS) {
        bool single = !strcmp(attr->name, "value_int") || !strcmp(attr->name, "value_float");
        rn_source_tensor *tensor = RN_ONNX_KEEP(p, rn_source_tensor, 1);
        tensor->type = attr->kind == RN_ATTR_INTS ? RN_I64 : RN_F32;
        tensor->shape = single && attr->count == 1 ? RN_SCALAR_SHAPE : RN_SHAPE(attr->count);
        tensor->data = attr->kind == RN_ATTR_INTS ? (const void *)attr->ints : attr->floats;
        value->stored = tensor;
    } else {
        value->detail = "string tensors are not supported";
    }
}

/* Adds the nodes of `function` to `graph`, in place of `call`, which `message` describes. */
static void inline_call(rn_onnx_parser *p, const scope *caller, rn_bytes message,
                        const rn_source_node *call, rn_bytes function, rn_source_graph *graph)
{
    rn_builder *b = p->b;
    p->bytes_inlined += (double)function.size;
    rn_check(b, rn_limit_check_derived(&p->model->limits, RN_LIMIT_UNPACKED, p->bytes_inlined,
                                       "the file's functions unpack to"));
    rn_proto_list inputs = rn_proto_items(b, function, FUNCTION_INPUTS);
    rn_proto_list opsets = rn_proto_items(b, function, FUNCTION_OPSETS);
    scope *body = new_scope(p, caller->depth + 1);
    body->opsets = opsets.count > 0 ? opsets : caller->opsets;
    collect_attributes(b, caller, message, NODE_ATTRIBUTES, &body->arguments);
    collect_attributes(b, body, function, FUNCTION_DEFAULTS, &body->arguments);
    for (int i = 0; i < inputs.count; i++)
        bind(p, body, inputs.items[i], i < call->input_count ? call->inputs[i] : RN_ABSENT);
    parse_nodes(p, body, rn_proto_items(b, function, FUNCTION_NODES), graph);

    int result_count;
    const int *results = look_up_all(p, body, function, FUNCTION_OUTPUTS, &result_count);
    rn_require(b, call->input_count <= inputs.count && call->output_count <= result_count,
               "%s '%s' has more inputs or outputs than its function", call->op, call->name);
    for (int i = 0; i < call->output_count; i++) {
        rn_source_node link = {
            call->name,        "Identity", 1, &results[i],
            &call->outputs[i], 1,          1, .detail = rn_onnx_find_op("Identity")};
        if (call->outputs[i] != RN_ABSENT)
            add_node(p, graph, &link);
    }
}

static const char *function_key(rn_onnx_parser *p, const char *op, rn_bytes message,
                                uint32_t overload_field)
{
    return join(p, string_field(p, message, overload_field), ':', op);
}

static const char *find_problem(const rn_model *model, const rn_source_node *node)
{
    const rn_onnx_op *op = node->detail;
    if (!op && !strncmp(node->op, NCHWC_DOMAIN, strlen(NCHWC_DOMAIN)))
        return "laid out for one CPU: have ONNX Runtime save the file at ORT_ENABLE_EXTENDED";
    if (!op)
        return "unknown operator";
    if (node->version < op->since)
        return "not supported in so old an opset";
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != RN_ABSENT && model->values[node->inputs[i]].detail)
            return model->values[node->inputs[i]].detail;
    return node->problem;
}

static void parse_node(rn_onnx_parser *p, const scope *s, rn_bytes message, rn_source_graph *graph)
{
    const char *domain = domain_of(p, message, NODE_DOMAIN);
    rn_source_node node = {.name = string_field(p, message, NODE_NAME),
                           .op = join(p, domain, '.', string_field(p, message, NODE_OP_TYPE)),
                           .version = opset_version(p, s, domain)};
    rn_require(p->b, *node.op, "the file is damaged: node '%s' has no operator", node.name);
    node.inputs = look_up_all(p, s, message, NODE_INPUTS, &node.input_count);
    node.outputs = look_up_all(p, s, message, NODE_OUTPUTS, &node.output_count);
    for (int i = 0; i < node.output_count && !*node.name; i++)
        if (node.outputs[i] != RN_ABSENT)
            node.name = p->model->values[node.outputs[i]].port.name;
    if (!*node.name)
        node.name = node.op;

    const rn_onnx_op *op = rn_onnx_find_op(node.op);
    node.detail = op;
    if (!op && p->functions.count > 0) {
        const char *key = function_key(p, node.op, message, NODE_OVERLOAD);
        const rn_bytes *function = rn_table_get(&p->functions, key, strlen(key));
        if (function) {
            inline_call(p, s, message, &node, *function, graph);
            return;
        }
    }
    parse_attributes(p, s, message, &node);
    if (!strcmp(node.op, "Constant")) {
        store_constant(p, &node);
        return;
    }
    node.problem = find_problem(p->model, &node);
    node.has_effects = op && op->draws;
    if (node.has_effects)
        p->model->state_count = RN_ONNX_SLOT_COUNT;
    add_node(p, graph, &node);
}

/* Names are defined first, because some exporters store nodes out of order. */
static void parse_nodes(rn_onnx_parser *p, scope *s, rn_proto_list nodes, rn_source_graph *graph)
{
    rn_check(p->b, rn_model_check_nodes(p->model, p->nodes_seen += nodes.count));
    for (int i = 0; i < nodes.count; i++) {
        rn_proto_list names = rn_proto_items(p->b, nodes.items[i], NODE_OUTPUTS);
        for (int k = 0; k < names.count; k++) {
            rn_require(p->b, !find_local(s, names.items[k]),
                       "the graph is damaged: the tensor '%s' is defined twice",
                       rn_onnx_keep_string(p, names.items[k]));
            if (names.items[k].size > 0)
                define(p, s, names.items[k]);
        }
    }
    for (int i = 0; i < nodes.count; i++)
        parse_node(p, s, nodes.items[i], graph);
}

/* ---- Graphs ---- */

static void parse_initializers(rn_onnx_parser *p, scope *s, rn_proto_list list, bool sparse)
{
    for (int i = 0; i < list.count; i++) {
        rn_bytes message = list.items[i];
        rn_bytes named = sparse ? rn_proto_bytes(p->b, message, SPARSE_VALUES) : message;
        int number = define(p, s, rn_proto_bytes(p->b, named, TENSOR_NAME));
        const char *problem = NULL;
        p->model->values[number].stored = sparse ? rn_onnx_parse_sparse(p, message, &problem)
                                                 : rn_onnx_parse_tensor(p, message, &problem);
        p->model->values[number].detail = problem;
    }
}

static const char *declare(rn_onnx_parser *p, rn_bytes value_info, rn_port *port)
{
    return rn_onnx_parse_type(p, rn_proto_bytes(p->b, value_info, VALUE_INFO_TYPE), port);
}

static void parse_inputs(rn_onnx_parser *p, scope *s, rn_proto_list list, rn_source_graph *graph)
{
    graph->inputs = RN_ONNX_KEEP(p, int, list.count);
    for (int i = 0; i < list.count; i++) {
        rn_bytes name = rn_proto_bytes(p->b, list.items[i], VALUE_INFO_NAME);
        if (find_local(s, name))
            continue; /* an initializer, which we take as a constant */
        int number = define(p, s, name);
        rn_source_value *value = &p->model->values[number];
        value->detail = declare(p, list.items[i], &value->port);
        graph->inputs[graph->input_count++] = number;
    }
}

static void parse_outputs(rn_onnx_parser *p, const scope *s, rn_proto_list list,
                          rn_source_graph *graph)
{
    graph->outputs = RN_ONNX_KEEP(p, int, list.count);
    graph->output_count = list.count;
    for (int i = 0; i < list.count; i++) {
        int number = look_up(p, s, rn_proto_bytes(p->b, list.items[i], VALUE_INFO_NAME));
        rn_require(p->b, number != RN_ABSENT, "the graph is damaged: output %d is missing", i);
        rn_port *port = &p->model->values[number].port;
        if (port->type == RN_TYPE_UNKNOWN) /* else it is an input too, whose form is enforced */
            declare(p, list.items[i], port);
        graph->outputs[i] = number;
    }
}

static void parse_graph(rn_onnx_parser *p, scope *s, rn_bytes message, rn_source_graph *graph)
{
    rn_builder *b = p->b;
    parse_initializers(p, s, rn_proto_items(b, message, GRAPH_INITIALIZERS), false);
    parse_initializers(p, s, rn_proto_items(b, message, GRAPH_SPARSE_INITIALIZERS), true);
    parse_inputs(p, s, rn_proto_items(b, message, GRAPH_INPUTS), graph);
    parse_nodes(p, s, rn_proto_items(b, message, GRAPH_NODES), graph);
    parse_outputs(p, s, rn_proto_items(b, message, GRAPH_OUTPUTS), graph);
}

/* A model can be cut at an inner tensor, whose type is then of use. Its shape is often stale. */
static void note_inner_types(rn_onnx_parser *p, const scope *s, rn_proto_list list)
{
    for (int i = 0; i < list.count; i++) {
        const int *number = find_local(s, rn_proto_bytes(p->b, list.items[i], VALUE_INFO_NAME));
        rn_port declared = {0};
        if (!number || p->model->values[*number].port.type != RN_TYPE_UNKNOWN)
            continue;
        declare(p, list.items[i], &declared);
        p->model->values[*number].port.type = declared.type;
    }
}

static void index_functions(rn_onnx_parser *p, rn_proto_list functions)
{
    for (int i = 0; i < functions.count; i++) {
        rn_bytes message = functions.items[i];
        const char *op = join(p, domain_of(p, message, FUNCTION_DOMAIN), '.',
                              string_field(p, message, FUNCTION_NAME));
        const char *key = function_key(p, op, message, FUNCTION_OVERLOAD);
        rn_check(p->b, rn_table_put(&p->functions, key, strlen(key), &functions.items[i]));
    }
}

void rn_onnx_parse_graphs(rn_onnx_parser *p, rn_bytes message)
{
    rn_builder *b = p->b;
    rn_bytes graph = rn_proto_bytes(b, message, MODEL_GRAPH);
    scope *s = new_scope(p, 0);
    s->opsets = rn_proto_items(b, message, MODEL_OPSETS);
    rn_require(b, graph.data, "the file is truncated or damaged: it has no graph");
    rn_require(b, s->opsets.count > 0, "the file is truncated or damaged: it names no opset");
    index_functions(p, rn_proto_items(b, message, MODEL_FUNCTIONS));
    parse_graph(p, s, graph, &p->model->main);
    note_inner_types(p, s, rn_proto_items(b, graph, GRAPH_VALUE_INFO));
}

void rn_onnx_parser_free(rn_onnx_parser *p)
{
    for (scope *s = p->scopes; s; s = s->next)
        rn_table_free(&s->names);
    rn_table_free(&p->files);
    rn_table_free(&p->functions);
}
