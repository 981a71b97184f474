/* inspect.c: runnel inspect. */
#include "job.h"
#include "print.h"

enum { MAX_METADATA_SHOWN = 60 };

typedef const rn_port *port_getter(const rn_model *model, size_t index);

static void print_port(const rn_port *port)
{
    if (port->flags & RN_PORT_OPTIONAL)
        printf("optional ");
    if (port->flags & RN_PORT_SEQUENCE)
        printf("sequence of ");
    print_type(port->type, port->rank, port->shape, port->labels);

    const rn_quantization *quantization = port->quantization;
    if (quantization->count == 1)
        printf("  scale %g, zero point %lld", quantization->scales[0],
               (long long)quantization->zero_points[0]);
    else if (quantization->count > 1)
        printf("  quantised along axis %d", quantization->axis);
}

static void print_ports(const char *title, const rn_model *model, port_getter *port_at)
{
    const rn_port *port;
    int width = 0;
    for (size_t i = 0; (port = port_at(model, i)); i++)
        width = widen_column(width, port->name);
    printf("\n%s\n", title);
    for (size_t i = 0; (port = port_at(model, i)); i++) {
        printf("  ");
        print_column(port->name, width);
        print_port(port);
        putchar('\n');
    }
}

static void print_operators(const rn_model *model)
{
    const rn_operator_info *info;
    puts("\noperators");
    for (size_t i = 0; (info = rn_model_operator(model, i)); i++) {
        printf("%6zu  ", info->count);
        print_text(info->name);
        if (info->problem) {
            printf("  NOT SUPPORTED: ");
            print_text(info->problem);
        }
        putchar('\n');
    }
}

static void print_metadata(const rn_model *model)
{
    const rn_metadata *entry;
    for (size_t i = 0; (entry = rn_model_metadata(model, i)); i++) {
        printf("%s  ", i == 0 ? "\nmetadata\n" : "");
        print_column(entry->key, 0);
        if (entry->size <= MAX_METADATA_SHOWN)
            print_escaped(stdout, (rn_bytes){(const uint8_t *)entry->value, entry->size});
        else
            printf("(%zu bytes)", entry->size);
        putchar('\n');
    }
}

static void print_report(const job *task, const rn_plan_info *plan, const char *problem)
{
    print_text(task->asked->model);
    printf(": %s\n", rn_model_format(task->model));
    print_ports("inputs", task->model, rn_model_input);
    print_ports("outputs", task->model, rn_model_output);
    print_operators(task->model);
    print_metadata(task->model);
    putchar('\n');
    if (plan) {
        job_print(task, plan);
        if (task->stream)
            stream_print(task->stream, true);
        plan_print(plan);
    } else {
        inputs_print(&task->inputs);
        printf("no plan: ");
        print_text(problem);
        putchar('\n');
    }
}

static void write_quantization(const rn_quantization *quantization)
{
    if (quantization->count == 0) {
        json_text("quantization", NULL);
        return;
    }
    json_open("quantization", '{');
    json_open("scales", '[');
    for (size_t i = 0; i < quantization->count; i++)
        json_number(NULL, quantization->scales[i]);
    json_close(']');
    json_open("zero_points", '[');
    for (size_t i = 0; i < quantization->count; i++)
        json_integer(NULL, quantization->zero_points[i]);
    json_close(']');
    json_integer("axis", quantization->axis);
    json_close('}');
}

static void write_ports(const char *key, const rn_model *model, port_getter *port_at)
{
    const rn_port *port;
    json_open(key, '[');
    for (size_t i = 0; (port = port_at(model, i)); i++) {
        json_open(NULL, '{');
        json_text("name", port->name);
        json_type(port->type, port->rank, port->shape);
        json_open("labels", '[');
        for (int axis = 0; axis < port->rank; axis++)
            json_text(NULL, port->labels ? port->labels[axis] : NULL);
        json_close(']');
        write_quantization(port->quantization);
        json_bool("sequence", port->flags & RN_PORT_SEQUENCE);
        json_bool("optional", port->flags & RN_PORT_OPTIONAL);
        json_close('}');
    }
    json_close(']');
}

static void write_json(const job *task, const rn_plan_info *plan, const char *problem)
{
    json_open(NULL, '{');
    json_text("format", rn_model_format(task->model));
    write_ports("inputs", task->model, rn_model_input);
    write_ports("outputs", task->model, rn_model_output);

    const rn_operator_info *info;
    json_open("operators", '[');
    for (size_t i = 0; (info = rn_model_operator(task->model, i)); i++) {
        json_open(NULL, '{');
        json_text("name", info->name);
        json_integer("count", (int64_t)info->count);
        json_text("problem", info->problem);
        json_close('}');
    }
    json_close(']');

    const rn_metadata *entry;
    json_open("metadata", '{');
    for (size_t i = 0; (entry = rn_model_metadata(task->model, i)); i++)
        json_bytes(entry->key, (rn_bytes){(const uint8_t *)entry->value, entry->size});
    json_close('}');

    json_text("device", plan ? job_device(task)->name : NULL);
    json_text("problem", problem);
    if (task->stream)
        stream_write_json(task->stream);
    if (plan)
        plan_write_json(plan);
    else
        json_text("plan", NULL);
    json_close('}');
}

static rn_status make_plan(job *task, const rn_plan_info **out)
{
    if (request_has_setting(task->asked, "axes")) {
        RN_TRY(job_start_stream(task));
        return rn_stream_plan(task->stream, out);
    }
    RN_TRY(inputs_fill_randomly(&task->inputs));
    RN_TRY(job_start(task, NULL));
    return rn_session_plan(task->session, out);
}

static rn_status inspect(job *task)
{
    const rn_plan_info *plan = NULL;
    rn_status status = make_plan(task, &plan);
    if (task->asked->dot) {
        if (status == RN_OK)
            plan_draw(plan);
        return status;
    }
    const char *problem = NULL;
    if (status != RN_OK) {
        plan = NULL;
        problem = rn_arena_printf(task->arena, "%s", rn_last_error());
        if (!problem)
            return RN_ERR_MEMORY;
    }
    (task->asked->json ? write_json : print_report)(task, plan, problem);

    /* To name a device is to ask for the plan. */
    return problem && task->asked->device ? rn_fail(status, "%s", problem) : RN_OK;
}

static rn_status execute(rn_arena *arena, const request *asked)
{
    return job_execute(arena, asked, inspect);
}

const command inspect_command = {
    .name = "inspect",
    .summary = "show a model's inputs, outputs, operators and plan",
    .details =
        "Shows a model's inputs, outputs, operators and metadata, then runs it once to show its\n"
        "plan. Inputs that are not given are random. A model that cannot be planned is a failure\n"
        "only if --device is given. With --axis it shows the model as a stream: delay, rings and "
        "step.",
    .takes = TAKES_MODEL | TAKES_DRAWING,
    .execute = execute,
};
