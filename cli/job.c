#include "job.h"

#include "base/system.h"
#include "print.h"

enum { VALUES_SHOWN = 6 };

static rn_status load_model(job *task)
{
    rn_options *options;
    rn_status status = request_options(task->asked, NULL, &options);
    if (status == RN_OK)
        status = rn_model_load(task->asked->model, options, &task->model);
    rn_options_free(options);
    return status;
}

rn_status job_execute(rn_arena *arena, const request *asked, rn_status (*work)(job *task))
{
    job task = {arena, asked};
    rn_status status = load_model(&task);
    if (status == RN_OK)
        status = inputs_read(arena, asked, task.model, &task.inputs);
    if (status == RN_OK)
        status = work(&task);
    rn_session_free(task.session);
    rn_stream_free(task.stream);
    rn_device_free(task.device);
    rn_model_free(task.model);
    return status;
}

static rn_status open_session(job *task, const char *omitted)
{
    rn_session_free(task->session);
    task->session = NULL;
    rn_options *options;
    rn_status status = request_options(task->asked, omitted, &options);
    if (status == RN_OK && !task->device)
        status = rn_device_open(task->asked->device, options, &task->device);
    if (status == RN_OK)
        status = rn_session_new(task->model, task->device, options, &task->session);
    rn_options_free(options);
    return status;
}

rn_status job_start(job *task, const char *omitted)
{
    RN_TRY(open_session(task, omitted));
    for (size_t i = 0; i < task->inputs.count; i++) {
        const input *item = &task->inputs.items[i];
        if (!item->source)
            continue;
        rn_status status = rn_session_set_input(task->session, i, &item->array);
        if (status != RN_OK)
            return rn_fail_within(status, "%s", item->source);
    }
    return job_time_run(task, &task->first_run);
}

/* The files say how wide the inputs are, and how their lengths go together. */
static rn_status pin_shapes(const job *task, rn_options *options)
{
    for (const input *item = task->inputs.items; item < task->inputs.items + task->inputs.count;
         item++) {
        const char *entry = rn_arena_printf(task->arena, "%s:", item->port->name);
        for (int k = 0; entry && item->source && k < item->array.rank; k++)
            entry = rn_arena_printf(task->arena, "%s%s%lld", entry, k ? "," : "",
                                    (long long)item->array.shape[k]);
        if (!entry)
            return RN_ERR_MEMORY;
        bool has_free_axis = item->rank < 0;
        for (int k = 0; k < item->rank; k++)
            has_free_axis |= item->shape[k] < 0;
        if (item->source && has_free_axis)
            RN_TRY(rn_options_set(options, "shapes", entry));
    }
    return RN_OK;
}

rn_status job_start_stream(job *task)
{
    double start = rn_now();
    rn_options *options;
    rn_status status = request_options(task->asked, NULL, &options);
    if (status == RN_OK)
        status = pin_shapes(task, options);
    if (status == RN_OK)
        status = rn_device_open(task->asked->device, options, &task->device);
    if (status == RN_OK)
        status = rn_stream_new(task->model, task->device, options, &task->stream);
    rn_options_free(options);
    task->first_run = rn_now() - start;
    return status;
}

rn_status job_time_run(job *task, double *seconds)
{
    double start = rn_now();
    rn_status status = rn_session_run(task->session);
    *seconds = rn_now() - start;
    return status;
}

const rn_device_info *job_device(const job *task)
{
    return rn_device_describe(task->stream ? rn_stream_device(task->stream)
                                           : rn_session_device(task->session));
}

static size_t count_fallbacks(const rn_plan_info *plan)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->step_count; i++)
        count += plan->steps[i]->fallback != NULL;
    return count;
}

void job_print(const job *task, const rn_plan_info *plan)
{
    printf("device  ");
    print_column(job_device(task)->name, 0);
    print_text(job_device(task)->description);
    putchar('\n');
    if (count_fallbacks(plan) > 0)
        printf("        %zu of %zu steps fall back to the CPU; the plan in 'runnel inspect' says "
               "why\n",
               count_fallbacks(plan), plan->step_count);
    inputs_print(&task->inputs);
}

void job_write_json(const job *task, const rn_plan_info *plan)
{
    json_text("device", job_device(task)->name);
    json_text("description", job_device(task)->description);
    json_integer("fallback_steps", (int64_t)count_fallbacks(plan));
    inputs_write_json(&task->inputs);
    json_number("first_run_seconds", task->first_run);
}

static size_t count_shown(const rn_tensor *array)
{
    size_t count = type_is_number(array->type) ? array_count(array) : 0;
    return count < VALUES_SHOWN ? count : VALUES_SHOWN;
}

void job_print_output(const char *name, const rn_tensor *array)
{
    printf("output  ");
    print_column(name, 0);
    print_type(array->type, array->rank, array->shape, NULL);
    for (size_t i = 0; i < count_shown(array); i++)
        printf("%s%.*g", i == 0 ? "  " : " ", type_is_float(array->type) ? 5 : 15,
               array_get(array, i, NULL));
    puts(count_shown(array) < array_count(array) ? " ..." : "");
}
