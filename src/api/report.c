/* report.c: describes the plans of a session's latest run. */
#include <stdlib.h>

#include "api/session.h"

static void count_plan(void *context, const rn_plan *plan)
{
    rn_plan_info *report = context;
    report->step_count += rn_plan_step_count(plan);
    report->weight_bytes += rn_plan_weight_bytes(plan);
    if (report->arena_bytes < rn_plan_arena_bytes(plan)) /* stages share the arena */
        report->arena_bytes = rn_plan_arena_bytes(plan);
}

static void list_steps(void *context, const rn_plan *plan)
{
    const rn_step_info ***next = context;
    for (size_t i = 0; i < rn_plan_step_count(plan); i++)
        *(*next)++ = rn_plan_step(plan, i);
}

rn_status rn_session_plan(rn_session *session, const rn_plan_info **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = NULL;
    RN_TRY(rn_session_require_idle(session));
    if (session->phase != RN_SESSION_DONE)
        return rn_fail(RN_ERR_ARGUMENT, "there is no plan before a run has succeeded");

    rn_plan_info *report = &session->report;
    *report = (rn_plan_info){.kernels_compiled = session->engine.kernels_compiled,
                             .plans_built = session->engine.plans_built};
    for (int site = 0; site < RN_SITE_COUNT; site++)
        report->bytes_packed += session->engine.sites[site].bytes_packed;
    const rn_program *program =
        session->growth ? rn_growth_program(session->growth) : session->program;
    rn_program_visit_plans(program, count_plan, report);
    if (report->step_count > session->report_capacity) {
        const rn_step_info **steps =
            realloc(session->report_steps, report->step_count * sizeof *steps);
        if (!steps)
            return rn_out_of_memory();
        session->report_steps = steps;
        session->report_capacity = report->step_count;
    }
    const rn_step_info **next = session->report_steps;
    rn_program_visit_plans(program, list_steps, &next);
    report->steps = session->report_steps;
    *out = report;
    return RN_OK;
}
