/* session.c: runs models.
 *
 * A call first gathers the caller's values, which may run Python code. Only then does it take the
 * session's lock and lend their memory to the library. */
#include "native.h"

#include <stdatomic.h>

/* The caller's value for one input or output. */
typedef struct {
    bool given;
    bool is_left_out; /* of the outputs that a run returns */
    size_t count;     /* 1, but for a sequence */
    held_tensor *items;
} port_value;

/* Everything that the caller lends to a run. Starts zeroed. */
typedef struct {
    port_value *inputs, *outputs; /* one allocation, with an entry a port */
    bool on_device;               /* some input is, so the outputs are to be as well */
} binding;

typedef struct {
    PyObject base;
    rn_session *handle;
    model_object *model;
    device_object *device;
    size_t input_count, output_count;
    PyObject *input_indices, *output_indices; /* dictionaries by name */
    PyObject *output_names;                   /* a list */
    PyThread_type_lock lock;
    atomic_bool is_cancelled;
    binding pinned;      /* by bind() */
    bool pinned_is_lent; /* the library still has it from the latest call */
} session_object;

static void lock(session_object *self)
{
    if (PyThread_acquire_lock(self->lock, NOWAIT_LOCK))
        return;
    PyThreadState *thread = PyEval_SaveThread();
    PyThread_acquire_lock(self->lock, WAIT_LOCK);
    PyEval_RestoreThread(thread);
}

static void unlock(session_object *self)
{
    PyThread_release_lock(self->lock);
}

static void *allocate(size_t count, size_t size)
{
    void *memory = PyMem_Calloc(count, size);
    if (!memory)
        PyErr_NoMemory();
    return memory;
}

/* ---- Gathering ---- */

static bool find_port(const session_object *self, PyObject *name, bool is_output, size_t *index)
{
    PyObject *found =
        PyDict_GetItemWithError(is_output ? self->output_indices : self->input_indices, name);
    if (found) {
        *index = PyLong_AsSize_t(found);
        return true;
    }
    if (PyErr_Occurred())
        return false;
    if (!PyUnicode_Check(name))
        return fail(RN_ERR_ARGUMENT, "a tensor's name must be a string, not %R", name);

    /* The library words the error. */
    PyObject *escaped = PyUnicode_AsEncodedString(name, "utf-8", "backslashreplace");
    if (!escaped)
        return false;
    char *text;
    bool ok = PyBytes_AsStringAndSize(escaped, &text, NULL) == 0 &&
              check((is_output ? rn_model_find_output : rn_model_find_input)(self->model->handle,
                                                                             text, index));
    Py_DECREF(escaped);
    return ok;
}

static bool gather_items(const session_object *self, PyObject *tuple, const rn_port *port,
                         tensor_use use, port_value *value)
{
    size_t count = (size_t)PyTuple_Size(tuple);
    value->items = allocate(count, sizeof(held_tensor));
    bool ok = value->items != NULL;
    while (ok && value->count < count) {
        size_t i = value->count++;
        ok = hold_tensor(PyTuple_GetItem(tuple, (Py_ssize_t)i), port, use, self->device,
                         &value->items[i]);
    }
    return ok;
}

static bool gather_value(const session_object *self, PyObject *object, const rn_port *port,
                         tensor_use use, port_value *value)
{
    if (value->given)
        return fail(RN_ERR_ARGUMENT, "'%s' is given twice", port->name);
    if (object == Py_None)
        return true;
    if (use == USE_PINNED_OUTPUT && port->flags)
        return fail(RN_ERR_ARGUMENT, "'%s' is a sequence or optional and cannot be bound",
                    port->name);
    bool is_sequence = port->flags & RN_PORT_SEQUENCE;
    if (is_sequence && !PyList_Check(object) && !PyTuple_Check(object))
        return fail(RN_ERR_ARGUMENT, "'%s' is a sequence and takes a list of arrays, not %R",
                    port->name, Py_TYPE(object));

    value->given = true;
    PyObject *items = is_sequence ? PySequence_Tuple(object) : PyTuple_Pack(1, object);
    bool ok = items && gather_items(self, items, port, use, value);
    Py_XDECREF(items);
    return ok;
}

static bool gather_entry(const session_object *self, PyObject *name, PyObject *object,
                         tensor_use use, binding *lent)
{
    const rn_model *model = self->model->handle;
    size_t index = 0;
    if (!find_port(self, name, use == USE_PINNED_OUTPUT, &index))
        return false;
    if (use == USE_PINNED_OUTPUT)
        return gather_value(self, object, rn_model_output(model, index), use,
                            &lent->outputs[index]);

    port_value *value = &lent->inputs[index];
    bool ok = gather_value(self, object, rn_model_input(model, index), use, value);
    for (size_t i = 0; i < value->count; i++)
        lent->on_device |= value->items[i].tensor.memory == RN_MEMORY_DEVICE;
    return ok;
}

static bool gather(const session_object *self, PyObject *mapping, tensor_use use, binding *lent)
{
    if (!PyDict_CheckExact(mapping) && !PyObject_HasAttrString(mapping, "keys"))
        return fail(RN_ERR_ARGUMENT, "tensors are given as a dictionary by name, not as %R",
                    Py_TYPE(mapping));

    /* A copy, because converting a value lets other threads change the original. */
    PyObject *copy = PyDict_New(), *name, *object;
    bool ok = copy && PyDict_Update(copy, mapping) == 0;
    for (Py_ssize_t position = 0; ok && PyDict_Next(copy, &position, &name, &object);)
        ok = gather_entry(self, name, object, use, lent);
    Py_XDECREF(copy);
    return ok;
}

/* `names` is a tuple, or None for all. */
static bool choose_outputs(const session_object *self, PyObject *names, binding *lent)
{
    for (size_t i = 0; i < self->output_count; i++)
        lent->outputs[i].is_left_out = names != Py_None;
    if (names == Py_None)
        return true;
    for (Py_ssize_t i = 0; i < PyTuple_Size(names); i++) {
        size_t index = 0;
        if (!find_port(self, PyTuple_GetItem(names, i), true, &index))
            return false;
        lent->outputs[index].is_left_out = false;
    }
    return !PyErr_Occurred();
}

static bool start_binding(const session_object *self, binding *lent)
{
    lent->inputs = allocate(self->input_count + self->output_count, sizeof(port_value));
    if (lent->inputs)
        lent->outputs = lent->inputs + self->input_count;
    return lent->inputs != NULL;
}

static void release_binding(const session_object *self, binding *lent)
{
    for (size_t i = 0; lent->inputs && i < self->input_count + self->output_count; i++) {
        port_value *value = &lent->inputs[i];
        for (size_t item = 0; item < value->count; item++)
            release_tensor(&value->items[item]);
        PyMem_Free(value->items);
    }
    PyMem_Free(lent->inputs);
}

/* ---- Under the lock ---- */

static bool lend_input(session_object *self, size_t index, const port_value *value)
{
    if (!(rn_model_input(self->model->handle, index)->flags & RN_PORT_SEQUENCE))
        return check(rn_session_set_input(self->handle, index, &value->items[0].tensor));

    rn_tensor *tensors = allocate(value->count, sizeof *tensors);
    for (size_t i = 0; tensors && i < value->count; i++)
        tensors[i] = value->items[i].tensor;
    bool ok = tensors && check(rn_session_set_sequence(self->handle, index, tensors, value->count));
    PyMem_Free(tensors);
    return ok;
}

/* The tensor to bind an output to, or NULL to leave it in the session's host memory. */
static const rn_tensor *output_target(const session_object *self, const binding *lent, size_t index)
{
    static const rn_tensor stay_on_device = {sizeof(rn_tensor), .memory = RN_MEMORY_DEVICE};
    if (lent->outputs[index].given)
        return &lent->outputs[index].items[0].tensor;
    bool is_plain = !rn_model_output(self->model->handle, index)->flags;
    return lent->on_device && is_plain ? &stay_on_device : NULL;
}

static void take_back(session_object *self, const binding *lent)
{
    for (size_t i = 0; i < self->input_count; i++) {
        if (lent->inputs[i].given)
            rn_session_set_input(self->handle, i, NULL);
    }
    for (size_t i = 0; i < self->output_count; i++) {
        if (output_target(self, lent, i))
            rn_session_bind_output(self->handle, i, NULL);
    }
}

/* Lends all or nothing. */
static bool lend(session_object *self, const binding *lent)
{
    if (self->pinned_is_lent)
        take_back(self, &self->pinned);
    self->pinned_is_lent = false;

    bool ok = true;
    for (size_t i = 0; ok && i < self->input_count; i++)
        ok = !lent->inputs[i].given || lend_input(self, i, &lent->inputs[i]);
    for (size_t i = 0; ok && i < self->output_count; i++) {
        const rn_tensor *target = output_target(self, lent, i);
        ok = !target || check(rn_session_bind_output(self->handle, i, target));
    }
    if (!ok)
        take_back(self, lent);
    return ok;
}

static PyObject *copy_out(session_object *self, const binding *lent, const rn_tensor *tensor)
{
    return lent->on_device ? copy_to_device_tensor(self->device, tensor)
                           : copy_to_array(self->device->handle, tensor);
}

static PyObject *collect_item(session_object *self, const binding *lent, size_t index, size_t item)
{
    rn_tensor tensor = RN_TENSOR_INIT;
    if (!check(rn_session_output_item(self->handle, index, item, &tensor)))
        return NULL;
    return copy_out(self, lent, &tensor);
}

static PyObject *collect_output(session_object *self, const binding *lent, size_t index)
{
    uint32_t flags = rn_model_output(self->model->handle, index)->flags;
    if (!flags) {
        rn_tensor tensor = RN_TENSOR_INIT;
        if (!check(rn_session_output(self->handle, index, &tensor)))
            return NULL;
        return copy_out(self, lent, &tensor);
    }

    int64_t length;
    if (!check(rn_session_output_length(self->handle, index, &length)))
        return NULL;
    if (length < 0)
        Py_RETURN_NONE;
    if (!(flags & RN_PORT_SEQUENCE))
        return collect_item(self, lent, index, 0);
    PyObject *list = PyList_New(0);
    for (size_t item = 0; list && item < (size_t)length; item++) {
        if (!append_new(list, collect_item(self, lent, index, item)))
            Py_CLEAR(list);
    }
    return list;
}

/* Returns the outputs that do not go to the caller's memory. */
static PyObject *run_lent(session_object *self, const binding *lent)
{
    self->is_cancelled = false;
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status = rn_session_run(self->handle);
    PyEval_RestoreThread(thread);

    PyObject *outputs = check(status) ? PyDict_New() : NULL;
    for (size_t i = 0; outputs && i < self->output_count; i++) {
        if (lent->outputs[i].given || lent->outputs[i].is_left_out)
            continue;
        PyObject *name = PyList_GetItem(self->output_names, (Py_ssize_t)i);
        PyObject *value = collect_output(self, lent, i);
        if (!value || PyDict_SetItem(outputs, name, value) != 0)
            Py_CLEAR(outputs);
        Py_XDECREF(value);
    }
    return outputs;
}

/* ---- Methods ---- */

static PyObject *session_run(PyObject *object, PyObject *arguments)
{
    session_object *self = (session_object *)object;
    binding lent = {0};
    PyObject *inputs, *names, *outputs = NULL;
    if (PyArg_UnpackTuple(arguments, "run", 2, 2, &inputs, &names) && start_binding(self, &lent) &&
        gather(self, inputs, USE_ONCE, &lent) && choose_outputs(self, names, &lent)) {
        lock(self);
        if (lend(self, &lent)) {
            outputs = run_lent(self, &lent);
            take_back(self, &lent);
        }
        unlock(self);
    }
    release_binding(self, &lent);
    return outputs;
}

static PyObject *session_bind(PyObject *object, PyObject *arguments)
{
    session_object *self = (session_object *)object;
    binding spare = {0};
    PyObject *inputs, *outputs;
    bool ok = PyArg_ParseTuple(arguments, "OO", &inputs, &outputs) && start_binding(self, &spare) &&
              gather(self, inputs, USE_PINNED_INPUT, &spare) &&
              gather(self, outputs, USE_PINNED_OUTPUT, &spare);
    if (ok) {
        lock(self);
        ok = lend(self, &spare);
        if (ok) {
            binding previous = self->pinned;
            self->pinned = spare;
            self->pinned_is_lent = true;
            spare = previous;
        }
        unlock(self);
    }
    release_binding(self, &spare);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *session_run_bound(PyObject *object, PyObject *names)
{
    session_object *self = (session_object *)object;
    if (!self->pinned.inputs) {
        fail(RN_ERR_ARGUMENT, "run_bound() needs a call of bind() first");
        return NULL;
    }
    lock(self);
    self->pinned_is_lent = self->pinned_is_lent || lend(self, &self->pinned);
    bool is_ready = self->pinned_is_lent && choose_outputs(self, names, &self->pinned);
    PyObject *outputs = is_ready ? run_lent(self, &self->pinned) : NULL;
    unlock(self);
    return outputs;
}

static PyObject *session_reset(PyObject *object, PyObject *Py_UNUSED(unused))
{
    session_object *self = (session_object *)object;
    lock(self);
    bool ok = check(rn_session_reset(self->handle));
    unlock(self);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *session_plan(PyObject *object, PyObject *Py_UNUSED(unused))
{
    session_object *self = (session_object *)object;
    const rn_plan_info *plan;
    lock(self);
    PyObject *result = check(rn_session_plan(self->handle, &plan)) ? describe_plan(plan) : NULL;
    unlock(self);
    return result;
}

static PyObject *session_device(PyObject *object, PyObject *Py_UNUSED(unused))
{
    session_object *self = (session_object *)object;
    lock(self);
    PyObject *name = new_text(rn_device_describe(rn_session_device(self->handle))->name);
    unlock(self);
    return name;
}

/* ---- Life cycle ---- */

static PyObject *index_by_name(const rn_model *model,
                               const rn_port *port_at(const rn_model *, size_t))
{
    PyObject *indices = PyDict_New();
    const rn_port *port;
    for (size_t i = 0; indices && (port = port_at(model, i)); i++) {
        PyObject *entry = Py_BuildValue("{Nn}", new_text(port->name), (Py_ssize_t)i);
        if (!entry || PyDict_Merge(indices, entry, false) != 0) /* a name's first port counts */
            Py_CLEAR(indices);
        Py_XDECREF(entry);
    }
    return indices;
}

static bool name_ports(session_object *self)
{
    const rn_model *model = self->model->handle;
    self->input_count = rn_model_input_count(model);
    self->output_count = rn_model_output_count(model);
    bool ok = (self->input_indices = index_by_name(model, rn_model_input)) &&
              (self->output_indices = index_by_name(model, rn_model_output)) &&
              (self->output_names = PyList_New(0));
    for (size_t i = 0; ok && i < self->output_count; i++)
        ok = append_new(self->output_names, new_text(rn_model_output(model, i)->name));
    return ok;
}

static PyObject *session_cancel(PyObject *self, PyObject *Py_UNUSED(unused))
{
    ((session_object *)self)->is_cancelled = true;
    Py_RETURN_NONE;
}

static int should_stop(void *self)
{
    return ((session_object *)self)->is_cancelled || is_interrupted(NULL);
}

static bool open_session(session_object *self, PyObject *model, PyObject *device,
                         rn_options *options)
{
    (void)rn_options_set_cancel(options, should_stop, self);
    self->model = (model_object *)Py_NewRef(model);
    self->device = (device_object *)Py_NewRef(device);
    self->lock = PyThread_allocate_lock();
    if (!self->lock)
        return fail(RN_ERR_MEMORY, "cannot create a lock");

    PyThreadState *thread = PyEval_SaveThread();
    rn_status status =
        rn_session_new(self->model->handle, self->device->handle, options, &self->handle);
    PyEval_RestoreThread(thread);
    return check(status) && name_ports(self);
}

static PyObject *session_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *model, *device, *pairs;
    if (!PyArg_ParseTuple(arguments, "O!O!O", model_type, &model, device_type, &device, &pairs))
        return NULL;

    rn_options *options = new_options(pairs);
    PyObject *self = options ? PyType_GenericAlloc(type, 0) : NULL;
    if (self && !open_session((session_object *)self, model, device, options))
        Py_CLEAR(self);
    rn_options_free(options);
    return self;
}

static void session_dealloc(session_object *self)
{
    rn_session_free(self->handle);
    release_binding(self, &self->pinned);
    if (self->lock)
        PyThread_free_lock(self->lock);
    Py_XDECREF(self->input_indices);
    Py_XDECREF(self->output_indices);
    Py_XDECREF(self->output_names);
    Py_DECREF((PyObject *)self->model);
    Py_DECREF((PyObject *)self->device);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {
    {"run", session_run, METH_VARARGS, NULL},       {"bind", session_bind, METH_VARARGS, NULL},
    {"run_bound", session_run_bound, METH_O, NULL}, {"cancel", session_cancel, METH_NOARGS, NULL},
    {"reset", session_reset, METH_NOARGS, NULL},    {"plan", session_plan, METH_NOARGS, NULL},
    {"device", session_device, METH_NOARGS, NULL},  {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, session_new},
    {Py_tp_dealloc, session_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec session_spec = {"runnel._native.Session", sizeof(session_object), 0, Py_TPFLAGS_DEFAULT,
                            slots};
