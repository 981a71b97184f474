/* stream.h: what stream.c and stream_io.c share. */
#ifndef RN_API_STREAM_H
#define RN_API_STREAM_H

#include "api/device.h"
#include "stream/lanes.h"

struct rn_stream {
    rn_arena arena; /* holds the feeds and the descriptions */
    rn_model *model;
    rn_device *requested; /* by the caller, perhaps "auto" */
    rn_device *fallback;  /* the CPU, if we had to open it */
    rn_engine engine;
    rn_pulsed pulsed;
    rn_lanes lanes;

    rn_stream_info info;
    rn_stream_port *ports; /* the inputs, then the outputs */
    rn_plan_info report;
    const rn_step_info **report_steps;
    uint8_t *is_chosen; /* by lane, while a step's lanes are checked */
    bool *is_lent;      /* by port: the step under way works on the caller's own tensor */
};

#endif
