/* parse.c: reads a TFLite file's subgraphs, nodes and signatures into the model container. */
#include "import/tflite/parser.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

/* Fields of the schema's tables. */
enum { MODEL_VERSION, MODEL_CODES, MODEL_SUBGRAPHS, MODEL_BUFFERS = 4 };
enum { MODEL_METADATA = 6, MODEL_SIGNATURES };
enum { SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS };
enum { OPERATOR_CODE, OPERATOR_INPUTS, OPERATOR_OUTPUTS, OPERATOR_INTERMEDIATES = 8 };
enum { CODE_OLD_BUILTIN, CODE_CUSTOM, CODE_VERSION, CODE_BUILTIN };
enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_SUBGRAPH = 4 };
enum { ALIAS_NAME, ALIAS_TENSOR };
enum { METADATA_NAME, METADATA_BUFFER };

enum {
    SCHEMA_VERSION = 3,
    BUILTIN_CUSTOM = 32,
};

/* An entry of the file's list of operator codes. */
typedef struct {
    const char *name;
    int version;
    const rn_tfl_operator *op;
    const char *problem; /* if there is no `op` */
} operator_code;

rn_status rn_tfl_allocate(rn_tfl_parser *p, uint64_t count, size_t size, void *pointer_out)
{
    RN_TRY(rn_limit_check_derived(&p->model->limits, RN_LIMIT_UNPACKED,
                                  (double)count * (double)size, "the file unpacks to"));
    if (count > INT_MAX)
        return rn_fail(RN_ERR_MODEL, "it describes far more data than it holds");
    void *memory = rn_arena_alloc(&p->model->arena, (size_t)count, size);
    memcpy(pointer_out, &memory, sizeof memory);
    return memory ? RN_OK : RN_ERR_MEMORY;
}

rn_status rn_tfl_value_number(const rn_tfl_parser *p, int64_t index, int *number)
{
    if (index < -1 || index >= p->value_count)
        return rn_fail(RN_ERR_MODEL, "there is no tensor %" PRId64 " among %d", index,
                       p->value_count);
    *number = index == -1 ? RN_ABSENT : p->first_value + (int)index;
    return RN_OK;
}

static rn_status parse_numbers(rn_tfl_parser *p, rn_flat_table table, int field, int **numbers,
                               int *count)
{
    rn_flat_vector indices = rn_flat_numbers(table, field, sizeof(int32_t));
    RN_TRY(RN_TFL_ALLOCATE(p, *numbers, indices.count));
    *count = (int)indices.count;
    for (int i = 0; i < *count; i++)
        RN_TRY(rn_tfl_value_number(p, rn_flat_int_at(indices, i), &(*numbers)[i]));
    return RN_OK;
}

/* ---- Nodes ---- */

static rn_status parse_code(rn_tfl_parser *p, rn_flat_table table, operator_code *code)
{
    /* Old files have only the narrow field; new ones fill it as far as it reaches. */
    int64_t builtin = rn_max_i64(rn_flat_int(table, CODE_OLD_BUILTIN, sizeof(int8_t)),
                                 rn_flat_int(table, CODE_BUILTIN, sizeof(int32_t)));
    bool custom = builtin == BUILTIN_CUSTOM;
    code->version = (int)rn_max_i64(rn_flat_int(table, CODE_VERSION, sizeof(int32_t)), 1);
    code->name = custom ? rn_flat_string(table, CODE_CUSTOM) : rn_tfl_builtin_name(builtin);
    if (!code->name || !code->name[0])
        code->name = rn_arena_printf(&p->model->arena, "BUILTIN_%" PRId64, builtin);
    if (!code->name)
        return RN_ERR_MEMORY;

    code->op = rn_tfl_find_operator(code->name, custom);
    if (custom && strncmp(code->name, "Flex", strlen("Flex")) == 0)
        code->problem = "a Flex operator, which needs TensorFlow itself";
    else if (!code->op)
        code->problem = custom ? "unknown custom operator" : "unknown operator";
    return RN_OK;
}

/* A node inherits the problems of its tensors, and a variable among them gives it effects. */
static void inherit(const rn_model *model, const int *numbers, int count, rn_source_node *node)
{
    for (int i = 0; i < count; i++) {
        if (numbers[i] == RN_ABSENT)
            continue;
        const rn_tfl_tensor *tensor = model->values[numbers[i]].detail;
        node->has_effects |= tensor->slot != RN_ABSENT;
        if (!node->problem)
            node->problem = tensor->problem;
    }
}

static rn_status assign_slot(rn_tfl_parser *p, const rn_source_node *node,
                             rn_tfl_node_detail *detail)
{
    const char *key = node->op;
    for (int i = 0; key && i < node->attr_count; i++) {
        const rn_attr *attr = &node->attrs[i];
        if (attr->kind == RN_ATTR_GRAPH)
            key = rn_arena_printf(&p->model->arena, "%s %p", key, (void *)attr->graph);
        else if (attr->kind == RN_ATTR_STRINGS && attr->strings[0][0])
            key = rn_arena_printf(&p->model->arena, "%s %s=%s", key, attr->name, attr->strings[0]);
    }
    if (!key)
        return RN_ERR_MEMORY;
    const rn_tfl_node_detail *first = rn_table_get(&p->slots, key, strlen(key));
    detail->slot = first ? first->slot : p->model->state_count++;
    return first ? RN_OK : rn_table_put(&p->slots, key, strlen(key), detail);
}

static rn_status parse_node(rn_tfl_parser *p, rn_flat_table table, const operator_code *code,
                            rn_source_node *node)
{
    rn_tfl_node_detail *detail;
    int *inputs, *outputs, *intermediates;
    RN_TRY(RN_TFL_ALLOCATE(p, detail, 1));
    RN_TRY(parse_numbers(p, table, OPERATOR_INPUTS, &inputs, &node->input_count));
    RN_TRY(parse_numbers(p, table, OPERATOR_OUTPUTS, &outputs, &node->output_count));
    RN_TRY(parse_numbers(p, table, OPERATOR_INTERMEDIATES, &intermediates,
                         &detail->intermediate_count));
    detail->op = code->op;
    detail->intermediates = intermediates;

    /* Nodes have no names; people know them by their outputs. */
    bool has_output = node->output_count > 0 && outputs[0] != RN_ABSENT;
    node->name = has_output ? p->model->values[outputs[0]].port.name : code->name;
    node->op = code->name;
    node->version = code->version;
    node->inputs = inputs;
    node->outputs = outputs;
    node->problem = code->problem;
    node->detail = detail;
    inherit(p->model, inputs, node->input_count, node);
    inherit(p->model, outputs, node->output_count, node);
    if (!code->op) {
        node->has_effects |= !has_output; /* it must not be dropped unnoticed */
        return RN_OK;
    }
    node->has_effects |= code->op->has_effects;
    RN_TRY(rn_tfl_parse_options(p, table, code->op, node));
    return code->op->has_slot ? assign_slot(p, node, detail) : RN_OK;
}

/* ---- Subgraphs ---- */

static rn_status parse_ports(rn_tfl_parser *p, rn_flat_table table, int field, int **numbers,
                             int *count)
{
    RN_TRY(parse_numbers(p, table, field, numbers, count));
    for (int i = 0; i < *count; i++)
        if ((*numbers)[i] == RN_ABSENT)
            return rn_fail(RN_ERR_MODEL, "a subgraph lacks an input or output that it lists");
    return RN_OK;
}

static rn_status parse_subgraph(rn_tfl_parser *p, rn_flat_table table, const operator_code *codes,
                                size_t code_count, rn_source_graph *graph)
{
    rn_flat_vector tensors = rn_flat_tables(table, SUBGRAPH_TENSORS);
    p->first_value += p->value_count;
    p->value_count = (int)tensors.count;
    RN_TRY(parse_ports(p, table, SUBGRAPH_INPUTS, &graph->inputs, &graph->input_count));
    RN_TRY(parse_ports(p, table, SUBGRAPH_OUTPUTS, &graph->outputs, &graph->output_count));

    bool *is_input;
    RN_TRY(RN_TFL_ALLOCATE(p, is_input, tensors.count));
    for (int i = 0; i < graph->input_count; i++)
        is_input[graph->inputs[i] - p->first_value] = true;
    for (int i = 0; i < p->value_count; i++) {
        rn_flat_table tensor = rn_flat_table_at(tensors, i);
        rn_status status = rn_tfl_parse_tensor(p, tensor, is_input[i], p->first_value + i);
        if (status != RN_OK)
            return rn_fail_within(status, "tensor %d", i);
    }

    rn_flat_vector operators = rn_flat_tables(table, SUBGRAPH_OPERATORS);
    RN_TRY(RN_TFL_ALLOCATE(p, graph->nodes, operators.count));
    graph->node_count = (int)operators.count;
    for (int i = 0; i < graph->node_count; i++) {
        rn_flat_table entry = rn_flat_table_at(operators, i);
        uint64_t code = rn_flat_uint(entry, OPERATOR_CODE, sizeof(uint32_t));
        if (code >= code_count)
            return rn_fail(RN_ERR_MODEL, "node %d has no operator code", i);
        rn_status status = parse_node(p, entry, &codes[code], &graph->nodes[i]);
        if (status != RN_OK)
            return rn_fail_within(status, "node %d (%s)", i, codes[code].name);
    }
    return RN_OK;
}

/* Makes room for every subgraph and value, so that nodes can point ahead. */
static rn_status prepare_subgraphs(rn_tfl_parser *p, rn_flat_vector subgraphs, uint64_t entry)
{
    if (entry >= subgraphs.count)
        return rn_fail(RN_ERR_MODEL, "there is no subgraph %" PRIu64, entry);
    rn_source_graph *graphs;
    RN_TRY(RN_TFL_ALLOCATE(p, graphs, subgraphs.count));
    RN_TRY(RN_TFL_ALLOCATE(p, p->graphs, subgraphs.count));
    p->graph_count = subgraphs.count;

    uint64_t value_count = 0, node_count = 0;
    for (size_t i = 0; i < subgraphs.count; i++) {
        node_count += rn_flat_tables(rn_flat_table_at(subgraphs, i), SUBGRAPH_OPERATORS).count;
        p->graphs[i] = i == entry ? &p->model->main : &graphs[i];
        value_count += rn_flat_tables(rn_flat_table_at(subgraphs, i), SUBGRAPH_TENSORS).count;
    }
    RN_TRY(rn_model_check_nodes(p->model, (double)node_count));
    RN_TRY(RN_TFL_ALLOCATE(p, p->model->values, value_count));
    p->model->value_count = (int)value_count;
    return RN_OK;
}

/* Names need not be unique in a file, but callers tell ports apart by them. */
static rn_status separate_names(rn_model *model, const int *numbers, int count, rn_table *seen)
{
    for (int i = 0; i < count; i++) {
        rn_port *port = &model->values[numbers[i]].port;
        const rn_port *owner = rn_table_get(seen, port->name, strlen(port->name));
        if (owner && owner != port)
            port->name = rn_arena_printf(&model->arena, "%s#%d", port->name, numbers[i]);
        if (!port->name)
            return RN_ERR_MEMORY;
        RN_TRY(rn_table_put(seen, port->name, strlen(port->name), port));
    }
    return RN_OK;
}

static rn_status name_ports(rn_model *model)
{
    rn_table seen = {0};
    rn_status status = separate_names(model, model->main.inputs, model->main.input_count, &seen);
    if (status == RN_OK)
        status = separate_names(model, model->main.outputs, model->main.output_count, &seen);
    rn_table_free(&seen);
    return status;
}

/* ---- Signatures and metadata ---- */

static uint64_t subgraph_of(rn_flat_table signature)
{
    return rn_flat_uint(signature, SIGNATURE_SUBGRAPH, sizeof(uint32_t));
}

static void list_keys(rn_flat_vector signatures, const char *separator, rn_text *text)
{
    for (size_t i = 0; i < signatures.count && text->length < signatures.buffer->bytes.size; i++) {
        rn_text_add(text, i ? separator : "");
        rn_text_add(text, rn_flat_string(rn_flat_table_at(signatures, i), SIGNATURE_KEY));
    }
}

static rn_status find_entry(rn_flat_vector signatures, const char *key, uint64_t *entry)
{
    for (size_t i = 0; i < signatures.count; i++) {
        rn_flat_table signature = rn_flat_table_at(signatures, i);
        if (strcmp(rn_flat_string(signature, SIGNATURE_KEY), key) == 0) {
            *entry = subgraph_of(signature);
            return RN_OK;
        }
    }
    rn_text keys = {0};
    list_keys(signatures, ", ", &keys);
    rn_set_error("there is no signature '%s'; the model has %s", key,
                 signatures.count ? rn_text_string(&keys) : "none");
    rn_text_free(&keys);
    return RN_ERR_ARGUMENT;
}

rn_status rn_tfl_publish(rn_model *model, const char *key, rn_text *text)
{
    rn_status status = key ? rn_text_status(text) : RN_ERR_MEMORY;
    if (status == RN_OK) {
        rn_bytes value = {(const uint8_t *)rn_text_string(text), text->length};
        status = rn_model_add_metadata(model, key, value);
    }
    rn_text_free(text);
    return status;
}

/* `first_values` has the number of each subgraph's first value, and then their total. */
static rn_status publish_aliases(rn_tfl_parser *p, rn_flat_table signature, int field,
                                 const int *first_values)
{
    uint64_t subgraph = subgraph_of(signature);
    if (subgraph >= p->graph_count)
        return rn_fail(RN_ERR_MODEL, "a signature has no subgraph");
    const rn_source_value *values = p->model->values + first_values[subgraph];
    uint64_t value_count = (uint64_t)(first_values[subgraph + 1] - first_values[subgraph]);

    rn_text text = {0};
    rn_flat_vector aliases = rn_flat_tables(signature, field);
    for (size_t i = 0; i < aliases.count && text.length < p->file.bytes.size; i++) {
        rn_flat_table alias = rn_flat_table_at(aliases, i);
        uint64_t tensor = rn_flat_uint(alias, ALIAS_TENSOR, sizeof(uint32_t));
        if (tensor < value_count)
            rn_text_printf(&text, "%s%s=%s", text.length ? "\n" : "",
                           rn_flat_string(alias, ALIAS_NAME), values[tensor].port.name);
    }
    const char *key = rn_arena_printf(&p->model->arena, "signature.%s.%s",
                                      rn_flat_string(signature, SIGNATURE_KEY),
                                      field == SIGNATURE_INPUTS ? "inputs" : "outputs");
    return rn_tfl_publish(p->model, key, &text);
}

static rn_status publish_signatures(rn_tfl_parser *p, rn_flat_vector signatures,
                                    const int *first_values)
{
    if (signatures.count == 0)
        return RN_OK;
    rn_text keys = {0};
    list_keys(signatures, "\n", &keys);
    RN_TRY(rn_tfl_publish(p->model, "signatures", &keys));
    for (size_t i = 0; i < signatures.count; i++) {
        rn_flat_table signature = rn_flat_table_at(signatures, i);
        RN_TRY(publish_aliases(p, signature, SIGNATURE_INPUTS, first_values));
        RN_TRY(publish_aliases(p, signature, SIGNATURE_OUTPUTS, first_values));
    }
    return RN_OK;
}

static rn_status parse_metadata(rn_tfl_parser *p, rn_flat_vector entries)
{
    for (size_t i = 0; i < entries.count; i++) {
        rn_flat_table entry = rn_flat_table_at(entries, i);
        if (strcmp(rn_flat_string(entry, METADATA_NAME), "TFLITE_METADATA") == 0) {
            uint64_t buffer = rn_flat_uint(entry, METADATA_BUFFER, sizeof(uint32_t));
            return rn_tfl_parse_metadata(p->model, rn_tfl_buffer(p, buffer), p->file.bytes);
        }
    }
    return RN_OK;
}

/* ---- The model ---- */

static rn_status parse_model(rn_tfl_parser *p, const char *signature)
{
    rn_flat_table root = rn_flat_root(&p->file);
    uint64_t version = rn_flat_uint(root, MODEL_VERSION, sizeof(uint32_t));
    if (version != SCHEMA_VERSION)
        return rn_fail(RN_ERR_MODEL, "its schema has version %" PRIu64 ", not %d", version,
                       SCHEMA_VERSION);
    p->buffers = rn_flat_tables(root, MODEL_BUFFERS);

    rn_flat_vector code_tables = rn_flat_tables(root, MODEL_CODES);
    operator_code *codes;
    RN_TRY(RN_TFL_ALLOCATE(p, codes, code_tables.count));
    for (size_t i = 0; i < code_tables.count; i++)
        RN_TRY(parse_code(p, rn_flat_table_at(code_tables, i), &codes[i]));

    rn_flat_vector signatures = rn_flat_tables(root, MODEL_SIGNATURES);
    uint64_t entry = 0;
    if (signature)
        RN_TRY(find_entry(signatures, signature, &entry));

    rn_flat_vector subgraphs = rn_flat_tables(root, MODEL_SUBGRAPHS);
    int *first_values;
    RN_TRY(prepare_subgraphs(p, subgraphs, entry));
    RN_TRY(RN_TFL_ALLOCATE(p, first_values, subgraphs.count + 1));
    for (size_t i = 0; i < subgraphs.count; i++) {
        rn_flat_table subgraph = rn_flat_table_at(subgraphs, i);
        RN_TRY(parse_subgraph(p, subgraph, codes, code_tables.count, p->graphs[i]));
        first_values[i + 1] = p->first_value + p->value_count;
    }
    RN_TRY(name_ports(p->model));
    RN_TRY(publish_signatures(p, signatures, first_values));
    return parse_metadata(p, rn_flat_tables(root, MODEL_METADATA));
}

rn_status rn_tfl_parse(rn_model *model, rn_bytes file, const rn_load_options *options)
{
    rn_tfl_parser parser = {.model = model, .file = {file}};
    rn_status status = parse_model(&parser, options ? options->signature : NULL);
    rn_table_free(&parser.slots);

    /* A bad offset comes first: other complaints may only follow from the zeros that it gave. */
    if (parser.file.damaged)
        return rn_fail(RN_ERR_MODEL,
                       "the TFLite file is truncated or damaged: it refers to data that is not "
                       "among its %zu bytes",
                       file.size);
    return status == RN_ERR_MODEL ? rn_fail_within(status, "the TFLite file is damaged") : status;
}
