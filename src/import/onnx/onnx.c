/* onnx.c: the ONNX format's entry points. */
#include "import/onnx/onnx.h"

#include "import/lower.h"
#include "import/onnx/operators.h"
#include "import/onnx/parser.h"

/* ONNX has no signature, but writers put the IR version first, and that is a small number. */
static bool recognise(rn_bytes file)
{
    enum { TAG = MODEL_IR_VERSION << 3 | RN_WIRE_VARINT, FARTHEST_VERSION = 63 };
    return file.size >= 2 && file.data[0] == TAG && file.data[1] >= 1 &&
           file.data[1] <= FARTHEST_VERSION;
}

typedef struct {
    rn_onnx_parser parser;
    rn_bytes file;
} parse_job;

static void parse_model(rn_builder *b, void *context)
{
    parse_job *job = context;
    rn_onnx_parser *p = &job->parser;
    rn_onnx_parse_graphs(p, job->file);
    rn_proto_list entries = rn_proto_items(b, job->file, MODEL_METADATA);
    for (int i = 0; i < entries.count; i++) {
        const char *key = rn_onnx_keep_string(p, rn_proto_bytes(b, entries.items[i], ENTRY_KEY));
        rn_bytes value = rn_proto_bytes(b, entries.items[i], ENTRY_VALUE);
        rn_check(b, rn_model_add_metadata(p->model, key, value));
    }
}

static rn_status parse(rn_model *model, rn_bytes file, const rn_load_options *options)
{
    if (options && options->signature)
        return rn_fail(RN_ERR_ARGUMENT, "an ONNX model has no signatures");
    rn_graph scratch = {rn_model_scratch(model)};
    rn_builder b = {.graph = &scratch};
    parse_job job = {{.b = &b, .model = model}, file};
    rn_status status = rn_build(&b, parse_model, &job);
    rn_onnx_parser_free(&job.parser);
    rn_graph_free(&scratch);
    return status;
}

static void check_inputs(rn_builder *b, const rn_source_node *node, rn_value *const *in)
{
    const rn_onnx_op *op = node->detail;
    bool variadic = op->inputs.most == RN_ONNX_ANY;
    int required = op->inputs.least;
    if (variadic && !op->takes_anything && node->input_count > required)
        required = node->input_count;
    for (int i = 0; i < required; i++)
        rn_require(b, in[i], "input %d is missing", i);
    for (int i = 0; i < node->input_count; i++) {
        if (!in[i])
            continue;
        rn_require(b, variadic || i < op->inputs.most, "it takes at most %d inputs, not %d",
                   op->inputs.most, node->input_count);
        rn_require(b, op->takes_anything || rn_onnx_is_tensor(in[i]), "input %d is no tensor", i);
    }
}

/* Whether a constant that the node makes may differ in the next plan, if only in its shape. */
static bool varies(const rn_source_node *node, rn_value *const *in)
{
    const rn_onnx_op *op = node->detail;
    for (int i = 0; i < node->input_count - op->borrows_type; i++)
        if (in[i] && (!in[i]->constant || in[i]->from_shape))
            return true;
    return false;
}

static bool has_subgraph(const rn_source_node *node)
{
    for (int i = 0; i < node->attr_count; i++)
        if (node->attrs[i].kind == RN_ATTR_GRAPH)
            return true;
    return false;
}

static void lower(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    const rn_onnx_op *op = node->detail;
    check_inputs(b, node, in);
    /* The nodes of a subgraph mark their own results. */
    bool marks = varies(node, in) && !has_subgraph(node);
    int first_new = b->graph->value_count;
    op->lower(b, node, in, out);
    for (int i = 0; i < node->output_count && marks; i++)
        if (out[i] && out[i]->constant && out[i]->id >= first_new)
            rn_from_shape(out[i]);
}

static rn_value *materialise(rn_builder *b, const rn_source_value *value)
{
    if (value->detail)
        rn_refuse(b, "tensor '%s': %s", value->port.name, (const char *)value->detail);
    return NULL;
}

const rn_format rn_onnx_format = {"onnx", recognise, parse, lower, materialise};
