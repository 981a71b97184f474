/* session.h: what session.c, run.c and report.c share. */
#ifndef RN_API_SESSION_H
#define RN_API_SESSION_H

#include "api/device.h"
#include "api/inlet.h"
#include "api/outlet.h"
#include "api/state.h"

typedef enum { RN_SESSION_FRESH, RN_SESSION_SUBMITTED, RN_SESSION_DONE } rn_session_phase;

/* The program's arguments are the model's inputs and then its state slots; likewise its results. */
struct rn_session {
    rn_arena arena; /* holds the arrays below */
    rn_model *model;
    rn_device *requested; /* by the caller, perhaps "auto" */
    rn_device *fallback;  /* the CPU, if we had to open it */
    bool is_choosing;     /* "auto" has yet to see the inputs' shapes */

    rn_image_recipe recipe;

    rn_engine engine;
    rn_program *program;
    rn_inlet *inlets;
    rn_outlet *outlets;
    size_t inlet_count, outlet_count;
    rn_state state;
    rn_growth *growth; /* that made the latest run in place of the program, or NULL */

    rn_argument *arguments;
    rn_array *targets;
    rn_session_phase phase; /* FRESH also after a failed run: there are no outputs */
    bool needs_reset;       /* a run stopped midway, and may have updated part of the state */

    rn_plan_info report;
    const rn_step_info **report_steps;
    size_t report_capacity;
};

/* Starts the engine and the program on `device`, ending those that there were. */
rn_status rn_session_start(rn_session *session, rn_device *device, rn_settings settings);

/* Fetches an output that the run has left with the state. */
rn_status rn_session_fetch(rn_session *session, size_t index);

/* Fails between a submit and its wait. */
rn_status rn_session_require_idle(const rn_session *session);

#endif
