/* native.h: what the parts of the extension module runnel._native share.
 *
 * The module uses Python's stable ABI, and reaches NumPy through the buffer protocol alone. A
 * function that returns false or NULL has set a Python exception. */
#ifndef RUNNEL_NATIVE_H
#define RUNNEL_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "runnel.h"

/* ---- module.c ---- */

/* Raises runnel.Error and returns false. The format is that of PyUnicode_FromFormat. */
bool fail(rn_status status, const char *format, ...);

/* Raises the library's latest error, unless `status` is RN_OK. */
bool check(rn_status status);

/* Names in a model need not be UTF-8; these survive the way back. NULL gives None. */
PyObject *new_text(const char *text);

/* Appends `item` and releases it. A NULL item is a failure. */
bool append_new(PyObject *list, PyObject *item);

PyObject *import_from(const char *module, const char *name);

/* Ends the tp_dealloc of a type that was made from a PyType_Spec. */
void free_instance(PyObject *self);

/* `pairs` is a list of (name, value), both bytes. */
rn_options *new_options(PyObject *pairs);

/* ---- signals.c ---- */

bool note_main_thread(void);

/* An rn_cancel, called without the GIL. Runs Python's signal handlers now and then, and says
 * whether one has raised an exception. */
int is_interrupted(void *unused);

/* Whether that has happened in the latest call of the library; the exception is then set. */
bool take_interruption(void);

/* ---- device.c, model.c, session.c, stream.c, dlpack.c ---- */

typedef struct {
    PyObject base;
    rn_device *handle;
    int cuda_index; /* -1 for any other kind of device */
} device_object;

typedef struct {
    PyObject base;
    rn_model *handle;
} model_object;

extern PyType_Spec device_spec, model_spec, session_spec, stream_spec, device_tensor_spec;
extern PyObject *device_type, *model_type, *device_tensor_type;

PyObject *list_devices(PyObject *module, PyObject *unused);

/* ---- array.c ---- */

/* Keeps the memory that `tensor` describes alive. Starts zeroed. */
typedef struct {
    rn_tensor tensor;
    Py_buffer view;    /* of a NumPy array */
    int64_t *shape;    /* the view's, widened */
    PyObject *capsule; /* of a DLPack tensor */
} held_tensor;

typedef enum {
    USE_ONCE,         /* read by one run, so a converted copy will do */
    USE_PINNED_INPUT, /* read in place by later runs */
    USE_PINNED_OUTPUT /* written in place by later runs */
} tensor_use;

bool import_arrays(void);

/* Whatever the outcome, the caller releases `held`. */
bool hold_tensor(PyObject *value, const rn_port *port, tensor_use use, const device_object *device,
                 held_tensor *held);
void release_tensor(held_tensor *held);

/* As hold_tensor, for only the type and shape of a NumPy array. */
bool hold_form(PyObject *array, held_tensor *held);

size_t tensor_bytes(const rn_tensor *tensor);
PyObject *new_shape(const rn_tensor *tensor);

/* A borrowed reference. */
PyObject *dtype_of(rn_type type);

/* A NumPy copy of a dense tensor that is on the host or on `device`. */
PyObject *copy_to_array(rn_device *device, const rn_tensor *tensor);

/* ---- dlpack.c ---- */

/* Describes the tensor in held->capsule. */
bool describe_capsule(held_tensor *held, const rn_port *port, const device_object *device);

/* A runnel.DeviceTensor with the type and shape of `form`, and any content. */
PyObject *new_device_tensor(device_object *device, const rn_tensor *form);

/* One that holds a copy of a dense tensor. */
PyObject *copy_to_device_tensor(device_object *device, const rn_tensor *tensor);

/* Device.tensor_like(array, address): one with the array's type and shape, in the caller's device
 * memory at `address`, or if that is None in new memory. */
PyObject *device_tensor_like(PyObject *object, PyObject *arguments);

/* ---- plan.c ---- */

PyObject *describe_plan(const rn_plan_info *plan);

#endif
