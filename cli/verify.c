/* verify.c: runnel verify. */
#include "job.h"
#include "print.h"

static bool is_wrong(const rn_step_info *step)
{
    return step->error > step->tolerance;
}

static size_t count_wrong(const rn_plan_info *plan, size_t *first)
{
    size_t count = 0;
    for (size_t i = plan->step_count; i-- > 0;) {
        if (is_wrong(plan->steps[i])) {
            *first = i;
            count++;
        }
    }
    return count;
}

static void print_wrong_step(size_t index, const rn_step_info *step)
{
    printf("WRONG   step %zu, %s, kernel %s: off by %.3g where %.3g is allowed, in node ", index,
           step->op, step->kernel, step->error, step->tolerance);
    print_text(step->name);
    putchar('\n');
}

static void print_report(const job *task, const rn_plan_info *plan)
{
    printf("runnel  %s\nmodel   ", rn_version());
    print_text(task->asked->model);
    putchar('\n');
    job_print(task, plan);
    for (size_t i = 0; i < plan->step_count; i++)
        if (is_wrong(plan->steps[i]))
            print_wrong_step(i, plan->steps[i]);

    size_t first = 0, wrong = count_wrong(plan, &first);
    if (wrong == 0) {
        printf("all %zu steps agree with the reference kernels\n", plan->step_count);
        return;
    }
    printf("\n%zu of %zu steps are wrong. To work around the first, add one of\n    --exclude %s\n "
           "   --on-cpu '",
           wrong, plan->step_count, plan->steps[first]->kernel);
    print_text(plan->steps[first]->name);
    puts("'\nand please send this report to runnel's developers.");
}

static void write_json(const job *task, const rn_plan_info *plan)
{
    json_open(NULL, '{');
    json_text("version", rn_version());
    job_write_json(task, plan);
    json_open("wrong_steps", '[');
    for (size_t i = 0; i < plan->step_count; i++)
        if (is_wrong(plan->steps[i]))
            json_integer(NULL, (int64_t)i);
    json_close(']');
    plan_write_json(plan);
    json_close('}');
}

static rn_status verify(job *task)
{
    const rn_plan_info *plan;
    RN_TRY(inputs_fill_randomly(&task->inputs));
    RN_TRY(job_start(task, NULL));
    RN_TRY(rn_session_plan(task->session, &plan));
    (task->asked->json ? write_json : print_report)(task, plan);

    size_t first = 0;
    if (count_wrong(plan, &first) == 0)
        return RN_OK;
    return rn_fail(RN_ERR_DEVICE, "the first wrong step is '%s', with the kernel %s",
                   plan->steps[first]->name, plan->steps[first]->kernel);
}

static rn_status execute(rn_arena *arena, const request *asked)
{
    request checked = *asked;
    checked.settings = RN_ARENA_NEW(arena, setting, asked->setting_count + 1);
    if (!checked.settings)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < asked->setting_count; i++)
        checked.settings[i] = asked->settings[i];
    checked.settings[checked.setting_count++] = (setting){"verify", "true"};
    return job_execute(arena, &checked, verify);
}

const command verify_command = {
    .name = "verify",
    .summary = "check each step on a device against the reference kernels",
    .details =
        "Runs each step on the device and on the reference kernels, from the same inputs, and "
        "names\n"
        "those that differ. Inputs that are not given are random. Fails if any step is wrong.",
    .takes = TAKES_MODEL,
    .execute = execute,
};
