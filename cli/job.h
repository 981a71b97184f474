/* job.h: what the commands that run a model have in common. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "inputs.h"

typedef struct {
    rn_arena *arena;
    const request *asked;
    rn_model *model;
    input_set inputs;
    rn_device *device;
    rn_session *session;
    rn_stream *stream; /* instead of the session */
    double first_run;  /* seconds, with planning and compiling */
} job;

/* Loads the model, reads the input files, calls `work` and releases everything. */
rn_status job_execute(rn_arena *arena, const request *asked, rn_status (*work)(job *task));

/* Opens a session, in place of any earlier one, and runs it once on the inputs. `omitted` is as
 * for request_options. */
rn_status job_start(job *task, const char *omitted);

/* Opens a stream, for inputs as wide as the files. */
rn_status job_start_stream(job *task);

rn_status job_time_run(job *task, double *seconds);

const rn_device_info *job_device(const job *task);

/* Each reports the device and the inputs, and how many steps fall back to the CPU. */
void job_print(const job *task, const rn_plan_info *plan);
void job_write_json(const job *task, const rn_plan_info *plan);

void job_print_output(const char *name, const rn_tensor *array);

/* ---- plan.c ---- */

/* The steps' times show if they were measured. */
void plan_print(const rn_plan_info *plan);
void plan_write_json(const rn_plan_info *plan);

void stream_print(const rn_stream *stream, bool with_rings);
void stream_write_json(const rn_stream *stream);

/* ---- plan_pictures.c ---- */

/* Prints the steps and what passes between them in Graphviz's language. */
void plan_draw(const rn_plan_info *plan);

/* Writes the timed steps, end to end, in the Trace Event format. */
rn_status plan_write_trace(const rn_plan_info *plan, const char *path);

#endif
