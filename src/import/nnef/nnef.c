/* nnef.c: the NNEF format's entry points. */
#include "import/nnef/nnef.h"

#include <string.h>

#include "import/nnef/expand.h"

/* A graph's text starts with its version, after any comments. */
static bool is_graph_text(rn_bytes file)
{
    static const char start[] = "version";
    size_t at = 0;
    file = rn_nnef_without_bom(file);
    for (bool in_comment = false; at < file.size; at++) {
        bool ends_line = file.data[at] == '\n' || file.data[at] == '\r';
        in_comment = file.data[at] == '#' || (in_comment && !ends_line);
        if (!in_comment && (!file.data[at] || !strchr(" \t\r\n", file.data[at])))
            break;
    }
    return file.size - at >= sizeof start && !memcmp(file.data + at, start, strlen(start)) &&
           file.data[at + strlen(start)] <= ' ';
}

static bool recognise(rn_bytes file)
{
    return rn_nnef_is_archive(file) || is_graph_text(file);
}

/* Tract keeps metadata in a fragment that lists pairs. Those of two strings are taken. */
static void read_properties(rn_nnef_reader *reader)
{
    static const char name[] = "tract_core_properties";
    const rn_nnef_fragment *fragment = rn_nnef_intern(reader, name, strlen(name))->fragment;
    if (!fragment || !fragment->body)
        return;
    for (const rn_nnef_syntax *pair = fragment->body->first->next->first; pair; pair = pair->next) {
        const rn_nnef_syntax *key = pair->first, *value = key ? key->next : NULL;
        if (!value || key->form != RN_FORM_LITERAL || key->literal.kind != RN_NNEF_STRING ||
            value->form != RN_FORM_LITERAL || value->literal.kind != RN_NNEF_STRING)
            continue;
        rn_bytes text = {(const uint8_t *)value->literal.string, (size_t)value->literal.count};
        rn_check(reader->b, rn_model_add_metadata(reader->model, key->literal.string, text));
    }
}

/* The syntax tree is many times the text's size, so a text that is too long is never parsed. */
static void check_length(rn_nnef_reader *reader, rn_bytes text)
{
    size_t statements = 0;
    for (size_t i = 0; i < text.size; i++)
        statements += text.data[i] == ';';
    rn_check(reader->b, rn_model_check_nodes(reader->model, (double)statements));
}

typedef struct {
    rn_nnef_files files;
    rn_bytes file;
} parse_job;

static void parse_model(rn_builder *b, void *context)
{
    (void)b;
    parse_job *job = context;
    rn_nnef_files *files = &job->files;
    rn_nnef_open_files(files, job->file);
    check_length(files->reader, files->graph);
    rn_nnef_document document = rn_nnef_parse_document(files->reader, files->graph);
    if (rn_nnef_has_file(files, RN_NNEF_QUANT_FILE))
        rn_nnef_parse_quantization(files->reader, rn_nnef_file(files, RN_NNEF_QUANT_FILE));
    rn_nnef_expand(files, &document);
    read_properties(files->reader);
}

static rn_status parse(rn_model *model, rn_bytes file, const rn_load_options *options)
{
    if (options && options->signature)
        return rn_fail(RN_ERR_ARGUMENT, "an NNEF model has no signatures");
    rn_graph scratch = {rn_model_scratch(model)};
    rn_builder b = {.graph = &scratch};
    rn_nnef_reader reader = {&b, model};
    parse_job job = {{&reader}, file};
    rn_status status = rn_build(&b, parse_model, &job);
    rn_nnef_close_files(&job.files);
    rn_table_free(&reader.names);
    rn_graph_free(&scratch);
    return status;
}

static void lower(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    const rn_nnef_invocation *invocation = node->detail;
    rn_nnef_call call = {
        b, node, invocation, in, out, invocation->op->variant, invocation->is_tract};
    int first_new = b->graph->value_count;
    out[0] = invocation->op->lower(b, &call);

    /* A constant that the node made from an extent may differ in the next plan. The nodes of a
     * subgraph mark their own results. */
    bool varies = false;
    for (int i = 0; i < node->input_count && node->attr_count == 0; i++)
        varies |= !in[i]->constant || in[i]->from_shape;
    for (int i = 0; i < node->output_count && varies; i++)
        if (out[i] && out[i]->constant && out[i]->id >= first_new)
            rn_from_shape(out[i]);
}

const rn_format rn_nnef_format = {"nnef", recognise, parse, lower,
                                  .folder_file = RN_NNEF_GRAPH_FILE};
