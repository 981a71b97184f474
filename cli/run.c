/* run.c: runnel run. */
#include <math.h>

#include "classes.h"
#include "formats/npz.h"
#include "print.h"

/* The first run plans and the second may record, so the time comes from a few more. */
enum { MAX_TIMED_RUNS = 4 };
#define MAX_TIMED_SECONDS 1.0

typedef struct {
    npz_member *outputs; /* a sequence gives one for each item */
    size_t output_count;
    ranking classes;
    double seconds;
    const rn_plan_info *plan;
} outcome;

/* Every run starts from the initial state, so the last gives the outputs of the first. */
static rn_status time_steady_run(job *task, double *best)
{
    double spent = 0;
    *best = INFINITY;
    for (int i = 0; i < MAX_TIMED_RUNS && spent < MAX_TIMED_SECONDS; i++) {
        double seconds;
        RN_TRY(rn_session_reset(task->session));
        RN_TRY(job_time_run(task, &seconds));
        *best = fmin(*best, seconds);
        spent += seconds;
    }
    return RN_OK;
}

static rn_status collect_output(job *task, size_t index, outcome *result)
{
    const rn_port *port = rn_model_output(task->model, index);
    int64_t length = 1;
    if (port->flags)
        RN_TRY(rn_session_output_length(task->session, index, &length));

    for (size_t item = 0; (int64_t)item < length; item++) {
        npz_member output = {port->name, RN_TENSOR_INIT};
        RN_TRY(port->flags ? rn_session_output_item(task->session, index, item, &output.array)
                           : rn_session_output(task->session, index, &output.array));
        if (port->flags & RN_PORT_SEQUENCE)
            output.name = rn_arena_printf(task->arena, "%s[%zu]", port->name, item);
        result->outputs =
            rn_arena_grow(task->arena, result->outputs, result->output_count, sizeof output);
        if (!output.name || !result->outputs)
            return RN_ERR_MEMORY;
        result->outputs[result->output_count++] = output;
    }
    return RN_OK;
}

static void print_report(const job *task, const outcome *result)
{
    job_print(task, result->plan);
    for (size_t i = 0; i < result->output_count; i++)
        job_print_output(result->outputs[i].name, &result->outputs[i].array);
    if (request_has_switch(task->asked, "profile"))
        plan_print(result->plan);
    printf("time    ");
    print_duration(result->seconds);
    printf(" (the first run, with planning: ");
    print_duration(task->first_run);
    puts(")");
    classes_print(&result->classes);
}

static void write_json(const job *task, const outcome *result)
{
    json_open(NULL, '{');
    job_write_json(task, result->plan);
    json_number("seconds", result->seconds);
    json_open("outputs", '[');
    for (size_t i = 0; i < result->output_count; i++) {
        const rn_tensor *array = &result->outputs[i].array;
        json_open(NULL, '{');
        json_text("name", result->outputs[i].name);
        json_type(array->type, array->rank, array->shape);
        json_close('}');
    }
    json_close(']');
    classes_write_json(&result->classes);
    if (request_has_switch(task->asked, "profile"))
        plan_write_json(result->plan);
    json_close('}');
}

static rn_status run(job *task)
{
    label_list labels;
    outcome result = {0};
    RN_TRY(classes_read_labels(task, &labels));
    RN_TRY(job_start(task, NULL));
    RN_TRY(time_steady_run(task, &result.seconds));

    for (size_t i = 0; i < rn_model_output_count(task->model); i++)
        RN_TRY(collect_output(task, i, &result));
    RN_TRY(classes_rank(task, &labels, &result.classes));
    if (task->asked->output)
        RN_TRY(npz_write(task->arena, task->asked->output, result.outputs, result.output_count));

    RN_TRY(rn_session_plan(task->session, &result.plan));
    (task->asked->json ? write_json : print_report)(task, &result);
    return RN_OK;
}

static rn_status execute(rn_arena *arena, const request *asked)
{
    return job_execute(arena, asked, run);
}

const command run_command = {
    .name = "run",
    .summary = "run a model on arrays, images or sound",
    .details =
        "Runs a model, and prints its outputs, the time and, if it has labels, the best classes.\n"
        "Images are resized and laid out to fit their input; the report says how they were scaled.",
    .takes = TAKES_MODEL | TAKES_OUTPUT | TAKES_CLASSES,
    .execute = execute,
};
