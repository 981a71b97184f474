/* model.c: the public functions of models. */
#include <string.h>

#include "api/options.h"
#include "api/parts.h"

const char *rn_version(void)
{
    return RN_VERSION;
}

static rn_status load(const char *path, rn_bytes memory, const rn_options *options, rn_model **out)
{
    options = rn_options_or_defaults(options);
    rn_load_options chosen = {options->inputs.items,  options->outputs.items, options->inputs.count,
                              options->outputs.count, options->signature,     options->limits};
    return rn_model_open(path, memory, rn_formats, rn_format_count, &chosen, out);
}

rn_status rn_model_load(const char *path, const rn_options *options, rn_model **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = NULL;
    RN_REQUIRE_ARGUMENT(path);
    return load(path, (rn_bytes){0}, options, out);
}

rn_status rn_model_load_memory(const void *data, size_t size, const rn_options *options,
                               rn_model **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = NULL;
    if (size > 0)
        RN_REQUIRE_ARGUMENT(data);
    return load(NULL, (rn_bytes){data, size}, options, out);
}

const char *rn_model_format(const rn_model *model)
{
    return model->format->name;
}

const void *rn_model_content(const rn_model *model, size_t *size)
{
    *size = model->content.size;
    return model->content.data;
}

size_t rn_model_input_count(const rn_model *model)
{
    return (size_t)model->main.input_count;
}

size_t rn_model_output_count(const rn_model *model)
{
    return (size_t)model->main.output_count;
}

const rn_port *rn_model_input(const rn_model *model, size_t index)
{
    return index < rn_model_input_count(model) ? &model->values[model->main.inputs[index]].port
                                               : NULL;
}

const rn_port *rn_model_output(const rn_model *model, size_t index)
{
    return index < rn_model_output_count(model) ? &model->values[model->main.outputs[index]].port
                                                : NULL;
}

const rn_operator_info *rn_model_operator(const rn_model *model, size_t index)
{
    return index < model->operator_count ? &model->operators[index] : NULL;
}

const rn_metadata *rn_model_metadata(const rn_model *model, size_t index)
{
    return index < model->metadata_count ? &model->metadata[index] : NULL;
}

static rn_status find_port(const rn_model *model,
                           const rn_port *(*port_at)(const rn_model *, size_t), const char *side,
                           const char *name, size_t *index)
{
    const rn_port *port;
    for (size_t i = 0; (port = port_at(model, i)); i++) {
        if (strcmp(port->name, name) == 0) {
            *index = i;
            return RN_OK;
        }
    }
    rn_text names = {0};
    for (size_t i = 0; (port = port_at(model, i)); i++)
        rn_text_printf(&names, "%s'%s'", i ? ", " : "", port->name);
    rn_set_error("the model has no %s '%s'; it has %s", side, name,
                 names.length ? names.data : "none");
    rn_text_free(&names);
    return RN_ERR_ARGUMENT;
}

rn_status rn_model_find_input(const rn_model *model, const char *name, size_t *index)
{
    RN_REQUIRE_ARGUMENT(model);
    RN_REQUIRE_ARGUMENT(name);
    RN_REQUIRE_ARGUMENT(index);
    return find_port(model, rn_model_input, "input", name, index);
}

rn_status rn_model_find_output(const rn_model *model, const char *name, size_t *index)
{
    RN_REQUIRE_ARGUMENT(model);
    RN_REQUIRE_ARGUMENT(name);
    RN_REQUIRE_ARGUMENT(index);
    return find_port(model, rn_model_output, "output", name, index);
}
