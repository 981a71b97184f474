/* plan.c: a session's plan as dictionaries and lists. */
#include "native.h"

static PyObject *describe_step(const rn_step_info *step)
{
    return Py_BuildValue("{sNsNsNsNsNsdsdsdsdsd}", "name", new_text(step->name), "op",
                         new_text(step->op), "device", new_text(step->device), "kernel",
                         new_text(step->kernel), "fallback", new_text(step->fallback), "flops",
                         step->flops, "bytes", step->bytes, "seconds", step->seconds, "error",
                         step->error, "tolerance", step->tolerance);
}

PyObject *describe_plan(const rn_plan_info *plan)
{
    PyObject *steps = PyList_New(0);
    for (size_t i = 0; steps && i < plan->step_count; i++) {
        if (!append_new(steps, describe_step(plan->steps[i])))
            Py_CLEAR(steps);
    }
    return Py_BuildValue("{sNsNsNsNsNsN}", "bytes_packed", PyLong_FromSize_t(plan->bytes_packed),
                         "arena_bytes", PyLong_FromSize_t(plan->arena_bytes), "weight_bytes",
                         PyLong_FromSize_t(plan->weight_bytes), "kernels_compiled",
                         PyLong_FromSize_t(plan->kernels_compiled), "plans_built",
                         PyLong_FromSize_t(plan->plans_built), "steps", steps);
}
