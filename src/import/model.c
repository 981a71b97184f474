/* model.c: opens a model file, and owns what is loaded from it. */
#include "import/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/table.h"
#include "import/impostors.h"
#include "import/order.h"

rn_arena rn_model_scratch(const rn_model *model)
{
    return (rn_arena){.limits = &model->limits, .is_loading = true};
}

rn_status rn_model_check_nodes(const rn_model *model, double count)
{
    return rn_limit_check(&model->limits, RN_LIMIT_NODES, count, "the model has");
}

rn_status rn_model_check_nesting(const rn_model *model, int depth)
{
    return rn_limit_check(&model->limits, RN_LIMIT_NESTING, depth,
                          "subgraphs, functions or fragments nest");
}

rn_status rn_model_add_metadata(rn_model *model, const char *key, rn_bytes value)
{
    rn_metadata entry = {rn_arena_string(&model->arena, key, strlen(key)),
                         rn_arena_string(&model->arena, value.data, value.size), value.size};
    rn_metadata *all =
        rn_arena_grow(&model->arena, model->metadata, model->metadata_count, sizeof entry);
    if (!entry.key || !entry.value || !all)
        return RN_ERR_MEMORY;
    model->metadata = all;
    all[model->metadata_count++] = entry;
    return RN_OK;
}

static rn_status map_file(rn_model *model, const char *path, rn_bytes *out)
{
    rn_bytes *all =
        rn_arena_grow(&model->arena, model->mappings, model->mapping_count, sizeof *all);
    if (!all)
        return RN_ERR_MEMORY;
    model->mappings = all;
    RN_TRY(rn_file_map(path, out));
    all[model->mapping_count++] = *out;
    model->limits.allowance += RN_ALLOWANCE_PER_BYTE * (int64_t)out->size;
    return RN_OK;
}

static bool leaves_folder(const char *name)
{
    for (const char *part = name;; part++) {
        size_t length = strcspn(part, "/\\");
        if ((length == 0 && part == name) || (length == 2 && strncmp(part, "..", 2) == 0))
            return true;
        part += length;
        if (!*part)
            return false;
    }
}

/* Up to and including the last slash. */
static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* Links are followed. They may lead into the folder that holds the model's name, or into the one
 * that holds its bytes: in a Hugging Face cache, both model and data link to a folder of blobs. */
static rn_status resolve_sibling(const rn_model *model, const char *name, rn_arena *scratch,
                                 char **path)
{
    int length = folder_length(model->path);
    char *named = rn_arena_printf(scratch, "%.*s%s", length, model->path, name);
    char *folder = rn_arena_printf(scratch, "%.*s.", length, model->path), *itself;
    if (!named || !folder)
        return RN_ERR_MEMORY;
    RN_TRY(rn_file_resolve(scratch, named, path));
    RN_TRY(rn_file_resolve(scratch, folder, &folder));
    RN_TRY(rn_file_resolve(scratch, model->path, &itself));

    size_t end = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    bool is_within = strncmp(*path, folder, end) == 0 && (*path)[end] == '/';
    bool is_beside = folder_length(*path) == folder_length(itself) &&
                     strncmp(*path, itself, (size_t)folder_length(itself)) == 0;
    if (!is_within && !is_beside)
        return rn_fail(RN_ERR_MODEL, "the data file '%s' is a link out of the model's folder",
                       name);
    return RN_OK;
}

rn_status rn_model_map_sibling(rn_model *model, const char *name, rn_bytes *out)
{
    if (!model->path)
        return rn_fail(RN_ERR_FILE,
                       "the model keeps data in the file '%s', so it must be loaded from a path, "
                       "not from memory",
                       name);
    if (leaves_folder(name))
        return rn_fail(RN_ERR_MODEL, "the data file '%s' lies outside the model's folder", name);
    rn_arena scratch = {0};
    char *path;
    rn_status status = resolve_sibling(model, name, &scratch, &path);
    if (status == RN_OK)
        status = map_file(model, path, out);
    rn_arena_free(&scratch);
    if (status == RN_OK && rn_is_lfs_pointer(*out))
        return rn_fail(RN_ERR_MODEL, "the data file '%s' is %s", name, rn_impostor_verdict(*out));
    return status;
}

/* ---- The list of operators ---- */

typedef struct {
    rn_model *model;
    rn_table graphs;    /* already counted, by the address of their nodes */
    rn_table operators; /* by name */
    rn_arena scratch;
} census;

static rn_status count_node(census *c, const rn_source_node *node)
{
    rn_operator_info *info = rn_table_get(&c->operators, node->op, strlen(node->op));
    if (!info) {
        if (!(info = RN_ARENA_NEW(&c->scratch, rn_operator_info, 1)))
            return RN_ERR_MEMORY;
        info->name = node->op;
        RN_TRY(rn_table_put(&c->operators, node->op, strlen(node->op), info));
    }
    info->count++;
    if (!info->problem)
        info->problem = node->problem;
    return RN_OK;
}

static rn_status count_graph(census *c, rn_source_graph *graph)
{
    if (rn_table_get(&c->graphs, &graph->nodes, sizeof graph->nodes))
        return RN_OK;
    RN_TRY(rn_table_put(&c->graphs, &graph->nodes, sizeof graph->nodes, graph));
    for (int i = 0; i < graph->node_count; i++) {
        const rn_source_node *node = &graph->nodes[i];
        RN_TRY(count_node(c, node));
        for (int k = 0; k < node->attr_count; k++)
            if (node->attrs[k].kind == RN_ATTR_GRAPH)
                RN_TRY(count_graph(c, node->attrs[k].graph));
    }
    return RN_OK;
}

static int compare_operators(const void *a, const void *b)
{
    return strcmp(((const rn_operator_info *)a)->name, ((const rn_operator_info *)b)->name);
}

static rn_status take_census(census *c)
{
    rn_model *model = c->model;
    RN_TRY(count_graph(c, &model->main));
    model->operators = RN_ARENA_NEW(&model->arena, rn_operator_info, c->operators.count);
    if (!model->operators)
        return RN_ERR_MEMORY;
    size_t cursor = 0;
    for (const rn_operator_info *info; (info = rn_table_next(&c->operators, &cursor));)
        model->operators[model->operator_count++] = *info;
    qsort(model->operators, model->operator_count, sizeof(rn_operator_info), compare_operators);
    return RN_OK;
}

static rn_status list_operators(rn_model *model)
{
    census c = {model};
    rn_status status = take_census(&c);
    rn_table_free(&c.graphs);
    rn_table_free(&c.operators);
    rn_arena_free(&c.scratch);
    return status;
}

rn_status rn_model_check_operators(const rn_model *model)
{
    rn_text list = {0};
    for (size_t i = 0; i < model->operator_count; i++) {
        const rn_operator_info *info = &model->operators[i];
        if (info->problem)
            rn_text_printf(&list, "%s%s (%s)", list.length ? ", " : "", info->name, info->problem);
    }
    rn_status status = rn_text_status(&list);
    if (list.length > 0)
        status = rn_fail(RN_ERR_UNSUPPORTED, "%s needs operators that runnel cannot run: %s",
                         model->path ? model->path : "the model", list.data);
    rn_text_free(&list);
    return status;
}

/* ---- Loading ---- */

static rn_status choose_format(rn_model *model, rn_bytes file, const rn_format *const *formats,
                               size_t format_count)
{
    if (file.size == 0)
        return rn_fail(RN_ERR_MODEL, "the file is empty");
    const char *verdict = rn_impostor_verdict(file);
    if (verdict)
        return rn_fail(RN_ERR_MODEL, "this is %s", verdict);
    for (size_t i = 0; i < format_count; i++) {
        if (formats[i]->recognise(file)) {
            model->format = formats[i];
            return RN_OK;
        }
    }
    return rn_fail(RN_ERR_MODEL,
                   "not a model in a format that runnel knows, or truncated at its very start");
}

/* Parsers may leave out what the file does not say. */
static void complete_ports(rn_model *model)
{
    static const rn_quantization not_quantised = {0};
    for (int i = 0; i < model->value_count; i++) {
        rn_port *port = &model->values[i].port;
        if (!port->name)
            port->name = "";
        if (!port->quantization)
            port->quantization = &not_quantised;
    }
}

static rn_status parse(rn_model *model, rn_bytes file, const rn_format *const *formats,
                       size_t format_count, const rn_load_options *options)
{
    model->content = file;
    RN_TRY(choose_format(model, file, formats, format_count));
    RN_TRY(model->format->parse(model, file, options));
    complete_ports(model);
    RN_TRY(rn_model_order(model, options));
    return list_operators(model);
}

/* The path of the file `name` in `folder`; NULL if there is none, or `folder` is no folder. */
static const char *file_within(rn_model *model, const char *folder, const char *name)
{
    const char *path = name ? rn_arena_printf(&model->arena, "%s/%s", folder, name) : NULL;
    return path && rn_file_exists(path) ? path : NULL;
}

static rn_status read_source(rn_model *model, const char *path, const rn_format *const *formats,
                             size_t format_count, rn_bytes *file)
{
    if (!path) {
        model->limits.allowance = RN_ALLOWANCE_PER_BYTE * (int64_t)file->size;
        file->data = rn_arena_copy(&model->arena, file->data, file->size);
        return file->data ? RN_OK : RN_ERR_MEMORY;
    }
    for (size_t i = 0; i < format_count && !model->path; i++)
        model->path = file_within(model, path, formats[i]->folder_file);
    if (!model->path && file_within(model, path, RN_SAVED_MODEL_FILE))
        return rn_fail(RN_ERR_MODEL, "%s: this is %s", path, rn_saved_model_verdict);
    if (!model->path)
        model->path = rn_arena_string(&model->arena, path, strlen(path));
    return model->path ? map_file(model, model->path, file) : RN_ERR_MEMORY;
}

rn_status rn_model_open(const char *path, rn_bytes memory, const rn_format *const *formats,
                        size_t format_count, const rn_load_options *options, rn_model **out)
{
    static atomic_ulong serials;
    rn_model *model = calloc(1, sizeof *model);
    *out = NULL;
    if (!model)
        return rn_out_of_memory();
    atomic_init(&model->references, 1);
    model->serial = atomic_fetch_add(&serials, 1);
    model->limits = options->limits;
    rn_limits_fill_defaults(&model->limits);
    model->arena = rn_model_scratch(model);

    rn_status status = read_source(model, path, formats, format_count, &memory);
    if (status == RN_OK) {
        status = parse(model, memory, formats, format_count, options);
        if (status != RN_OK && path)
            rn_prefix_error("%s", path);
    }
    if (status == RN_OK)
        *out = model;
    else
        rn_model_free(model);
    return status;
}

void rn_model_retain(rn_model *model)
{
    atomic_fetch_add(&model->references, 1);
}

void rn_model_free(rn_model *model)
{
    if (!model || atomic_fetch_sub(&model->references, 1) > 1)
        return;
    for (size_t i = 0; i < model->mapping_count; i++)
        rn_file_unmap(model->mappings[i]);
    rn_arena_free(&model->arena);
    free(model);
}
