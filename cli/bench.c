/* bench.c: runnel bench. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"
#include "print.h"

enum { WARM_UP_RUNS = 3, MIN_RUNS = 5, MAX_RUNS = 1000000, PROFILED_RUNS = 11 };

typedef struct {
    size_t runs; /* 0 if not measured */
    double min, p10, median, p90, p99, max;
} timing;

typedef struct {
    timing host, resident;
    rn_plan_info plan;
} outcome;

static int compare_seconds(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double percentile(const double *sorted, size_t count, double percent)
{
    return sorted[lround(percent / 100 * (double)(count - 1))];
}

static timing summarise(double *seconds, size_t count)
{
    qsort(seconds, count, sizeof *seconds, compare_seconds);
    return (timing){.runs = count,
                    .min = seconds[0],
                    .p10 = percentile(seconds, count, 10),
                    .median = percentile(seconds, count, 50),
                    .p90 = percentile(seconds, count, 90),
                    .p99 = percentile(seconds, count, 99),
                    .max = seconds[count - 1]};
}

static rn_status measure(job *task, timing *out)
{
    const request *asked = task->asked;
    size_t least = asked->runs ? asked->runs : MIN_RUNS, most = asked->runs ? least : MAX_RUNS;
    double *seconds = RN_ARENA_NEW(task->arena, double, most);
    if (!seconds)
        return RN_ERR_MEMORY;
    for (int i = 0; i < WARM_UP_RUNS; i++)
        RN_TRY(rn_session_run(task->session));

    size_t count = 0;
    for (double spent = 0; count < least || (count < most && spent < asked->seconds); count++) {
        RN_TRY(job_time_run(task, &seconds[count]));
        spent += seconds[count];
    }
    *out = summarise(seconds, count);
    return RN_OK;
}

/* ---- With inputs and outputs on the device ---- */

static bool has_own_memory(const rn_device_info *device)
{
    return strcmp(device->name, "cpu") != 0 && strcmp(device->name, "reference") != 0;
}

static rn_status move_to_device(job *task, void **buffers)
{
    rn_device *device = rn_session_device(task->session);
    for (size_t i = 0; i < task->inputs.count; i++) {
        const input *item = &task->inputs.items[i];
        if (!item->source || array_count(&item->array) == 0)
            continue;
        RN_TRY(rn_buffer_new(device, array_bytes(&item->array).size, &buffers[i]));
        rn_tensor resident = item->array;
        resident.memory = RN_MEMORY_DEVICE;
        resident.handle = buffers[i];
        RN_TRY(rn_tensor_copy(device, &resident, &item->array));
        RN_TRY(rn_session_set_input(task->session, i, &resident));
    }
    const rn_tensor stay_on_device = {sizeof(rn_tensor), .memory = RN_MEMORY_DEVICE};
    const rn_port *port;
    for (size_t i = 0; (port = rn_model_output(task->model, i)); i++) {
        if (!port->flags)
            RN_TRY(rn_session_bind_output(task->session, i, &stay_on_device));
    }
    return RN_OK;
}

/* Leaves the session without those inputs that it moved. */
static rn_status measure_resident(job *task, timing *out)
{
    void **buffers = RN_ARENA_NEW(task->arena, void *, task->inputs.count);
    if (!buffers)
        return RN_ERR_MEMORY;
    rn_status status = move_to_device(task, buffers);
    if (status == RN_OK)
        status = measure(task, out);
    for (size_t i = 0; i < task->inputs.count; i++) {
        if (buffers[i]) {
            rn_session_set_input(task->session, i, NULL);
            rn_buffer_free(rn_session_device(task->session), buffers[i]);
        }
    }
    return status;
}

/* ---- Step by step ---- */

/* Gives `plan` copies of its steps with their median times; `seconds` has a row for each. */
static rn_status use_medians(rn_arena *arena, double *seconds, rn_plan_info *plan)
{
    const rn_step_info **steps = RN_ARENA_NEW(arena, const rn_step_info *, plan->step_count);
    rn_step_info *copies = RN_ARENA_NEW(arena, rn_step_info, plan->step_count);
    if (!steps || !copies)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < plan->step_count; i++) {
        copies[i] = *plan->steps[i];
        copies[i].seconds = summarise(seconds + i * PROFILED_RUNS, PROFILED_RUNS).median;
        steps[i] = &copies[i];
    }
    plan->steps = steps;
    return RN_OK;
}

/* Timing each step slows a run, so this takes a session of its own. Replaces the plan's steps. */
static rn_status profile(job *task, rn_plan_info *plan)
{
    const rn_plan_info *timed;
    double first_run = task->first_run;
    RN_TRY(job_start(task, NULL));
    task->first_run = first_run;
    RN_TRY(rn_session_plan(task->session, &timed));
    plan->step_count = timed->step_count;
    double *seconds =
        rn_arena_alloc(task->arena, plan->step_count, PROFILED_RUNS * sizeof *seconds);
    if (!seconds)
        return RN_ERR_MEMORY;

    for (size_t run = 0; run < PROFILED_RUNS; run++) {
        RN_TRY(rn_session_reset(task->session)); /* so that every run takes the same steps */
        RN_TRY(rn_session_run(task->session));
        RN_TRY(rn_session_plan(task->session, &timed));
        if (timed->step_count != plan->step_count)
            return rn_fail(RN_ERR_UNSUPPORTED, "cannot profile: the steps differ between runs");
        for (size_t i = 0; i < plan->step_count; i++)
            seconds[i * PROFILED_RUNS + run] = timed->steps[i]->seconds;
    }
    plan->steps = timed->steps;
    return use_medians(task->arena, seconds, plan);
}

/* ---- Reports ---- */

static void print_figure(const char *before, double seconds)
{
    fputs(before, stdout);
    print_duration(seconds);
}

static void print_timing(const char *kind, const timing *time)
{
    print_figure("median  ", time->median);
    printf("%s over %zu runs", kind, time->runs);
    print_figure("\n        min ", time->min);
    print_figure(", p10 ", time->p10);
    print_figure(", p90 ", time->p90);
    print_figure(", p99 ", time->p99);
    print_figure(", max ", time->max);
    putchar('\n');
}

static void print_report(const job *task, const outcome *result)
{
    job_print(task, &result->plan);
    if (request_has_switch(task->asked, "profile"))
        plan_print(&result->plan);
    print_figure("first   ", task->first_run);
    puts(", with planning");
    if (result->resident.runs)
        print_timing(" with inputs and outputs on the device,", &result->resident);
    print_timing(result->resident.runs ? " from host to host," : "", &result->host);
}

static void write_timing(const char *key, const timing *time)
{
    if (!time->runs) {
        json_text(key, NULL);
        return;
    }
    json_open(key, '{');
    json_integer("runs", (int64_t)time->runs);
    json_number("min", time->min);
    json_number("p10", time->p10);
    json_number("median", time->median);
    json_number("p90", time->p90);
    json_number("p99", time->p99);
    json_number("max", time->max);
    json_close('}');
}

static void write_json(const job *task, const outcome *result)
{
    json_open(NULL, '{');
    job_write_json(task, &result->plan);
    write_timing("host_to_host", &result->host);
    write_timing("device_resident", &result->resident);
    if (request_has_switch(task->asked, "profile"))
        plan_write_json(&result->plan);
    json_close('}');
}

static rn_status bench(job *task)
{
    outcome result = {0};
    RN_TRY(inputs_fill_randomly(&task->inputs));
    RN_TRY(job_start(task, "profile"));
    RN_TRY(measure(task, &result.host));
    if (has_own_memory(job_device(task)))
        RN_TRY(measure_resident(task, &result.resident));

    const rn_plan_info *plan;
    RN_TRY(rn_session_plan(task->session, &plan));
    result.plan = *plan;
    if (request_has_switch(task->asked, "profile"))
        RN_TRY(profile(task, &result.plan));
    if (task->asked->trace)
        RN_TRY(plan_write_trace(&result.plan, task->asked->trace));
    (task->asked->json ? write_json : print_report)(task, &result);
    return RN_OK;
}

static rn_status execute(rn_arena *arena, const request *asked)
{
    return job_execute(arena, asked, bench);
}

const command bench_command = {
    .name = "bench",
    .summary = "time a model, as a whole or step by step",
    .details =
        "Times a model and prints the median and percentiles. On a GPU it times runs with inputs\n"
        "and outputs on the device, and from host to host. Inputs that are not given are random.\n"
        "--profile adds the time of each step.",
    .takes = TAKES_MODEL | TAKES_TIMING,
    .execute = execute,
};
