/* signals.c: lets Ctrl-C through while the library runs without the GIL. */
#include "native.h"

#include <time.h>

/* Taking the GIL may wait 5 ms for another thread. */
#define SECONDS_BETWEEN_CHECKS 0.1

/* Python runs handlers only on its main thread, which alone touches the rest. */
static unsigned long main_thread;
static double next_check;
static bool has_raised;

bool note_main_thread(void)
{
    PyObject *function = import_from("threading", "main_thread");
    PyObject *thread = function ? PyObject_CallNoArgs(function) : NULL;
    PyObject *number = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (number)
        main_thread = PyLong_AsUnsignedLong(number);
    Py_XDECREF(number);
    Py_XDECREF(thread);
    Py_XDECREF(function);
    return !PyErr_Occurred();
}

int is_interrupted(void *Py_UNUSED(unused))
{
    if (PyThread_get_thread_ident() != main_thread)
        return false;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    if (!has_raised && now >= next_check) {
        next_check = now + SECONDS_BETWEEN_CHECKS;
        PyGILState_STATE state = PyGILState_Ensure();
        has_raised = PyErr_CheckSignals() != 0;
        PyGILState_Release(state);
    }
    return has_raised;
}

bool take_interruption(void)
{
    if (PyThread_get_thread_ident() != main_thread || !has_raised)
        return false;
    has_raised = false;
    return true;
}
