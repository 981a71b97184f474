/* stream.c: streams. Values come as lists with an entry for each of the model's inputs or outputs,
 * and None for one that is not given. The Python class holds a lock around every call. */
#include "native.h"

typedef struct {
    PyObject base;
    rn_stream *handle;
    model_object *model;
    device_object *device;
    size_t input_count, output_count;

    /* What bind() pinned. */
    Py_buffer bound_lanes;
    held_tensor *bound_inputs, *bound_outputs;
} stream_object;

#define MAX_RANK 17 /* the most that a build allows, and an axis of lanes */

/* ---- Tensors ---- */

static void release_all(held_tensor *held, size_t count)
{
    for (size_t i = 0; held && i < count; i++)
        release_tensor(&held[i]);
    PyMem_Free(held);
}

/* A value that is not given keeps a struct_size of 0. */
static held_tensor *hold_all(const stream_object *self, PyObject *list, tensor_use use)
{
    bool are_inputs = use != USE_PINNED_OUTPUT;
    size_t count = are_inputs ? self->input_count : self->output_count;
    held_tensor *held = PyMem_Calloc(count + 1, sizeof *held);
    bool ok = held || PyErr_NoMemory();
    for (size_t i = 0; ok && i < count; i++) {
        PyObject *value = PyList_GetItem(list, (Py_ssize_t)i);
        const rn_port *port =
            (are_inputs ? rn_model_input : rn_model_output)(self->model->handle, i);
        ok = value && (value == Py_None || hold_tensor(value, port, use, self->device, &held[i]));
    }
    if (ok)
        return held;
    release_all(held, count);
    return NULL;
}

static bool has_frames(const rn_stream_port *port, const rn_tensor *tensor)
{
    return tensor->struct_size > 0 && port->axis >= 0 && port->axis < tensor->rank &&
           tensor->rank <= MAX_RANK;
}

/* ---- Through the queues ---- */

/* Makes room for a chunk, and checks its form by pushing none of its frames. */
static bool prepare_push(stream_object *self, size_t lane, size_t index, rn_tensor chunk)
{
    const rn_stream_port *port = rn_stream_input(self->handle, index);
    if (!has_frames(port, &chunk))
        return chunk.struct_size == 0 || check(rn_stream_push(self->handle, lane, index, &chunk));
    int64_t shape[MAX_RANK], waiting, frames = chunk.shape[port->axis];
    memcpy(shape, chunk.shape, (size_t)chunk.rank * sizeof *shape);
    shape[port->axis] = 0;
    rn_tensor empty = chunk;
    empty.shape = shape;
    if (rn_stream_push(self->handle, lane, index, &empty) != RN_OK) /* word it for the real shape */
        return check(rn_stream_push(self->handle, lane, index, &chunk));
    if (!check(rn_stream_backlog(self->handle, lane, index, &waiting)))
        return false;
    int64_t steps = (waiting + frames) / port->shape[port->axis] + 1;
    return check(
        rn_stream_reserve(self->handle, lane, steps * rn_stream_describe(self->handle)->pulse));
}

static PyObject *stream_feed(PyObject *object, PyObject *arguments)
{
    stream_object *self = (stream_object *)object;
    Py_ssize_t lane;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "nO!", &lane, &PyList_Type, &list))
        return NULL;
    held_tensor *held = hold_all(self, list, USE_ONCE);
    bool ok = held != NULL;
    for (size_t i = 0; ok && i < self->input_count; i++)
        ok = prepare_push(self, (size_t)lane, i, held[i].tensor);
    for (size_t i = 0; ok && i < self->input_count; i++)
        if (has_frames(rn_stream_input(self->handle, i), &held[i].tensor))
            ok = check(rn_stream_push(self->handle, (size_t)lane, i, &held[i].tensor));
    release_all(held, self->input_count);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *pull_output(stream_object *self, size_t lane, size_t index)
{
    const rn_stream_port *port = rn_stream_output(self->handle, index);
    int64_t shape[MAX_RANK], count;
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status = rn_stream_ready(self->handle, lane, index, &count);
    PyEval_RestoreThread(thread);
    if (!check(status))
        return NULL;
    memcpy(shape, port->shape, (size_t)port->rank * sizeof *shape);
    shape[port->axis] = count;

    rn_tensor frames = {sizeof frames, port->type, port->rank, shape};
    frames.handle = PyMem_Malloc(tensor_bytes(&frames));
    bool ok = (frames.handle || PyErr_NoMemory()) &&
              check(rn_stream_pull(self->handle, lane, index, &frames, &count));
    PyObject *array = ok ? copy_to_array(NULL, &frames) : NULL;
    PyMem_Free(frames.handle);
    return array;
}

static PyObject *stream_collect(PyObject *object, PyObject *argument)
{
    stream_object *self = (stream_object *)object;
    size_t lane = PyLong_AsSize_t(argument);
    PyObject *arrays = PyErr_Occurred() ? NULL : PyList_New(0);
    for (size_t i = 0; arrays && i < self->output_count; i++)
        if (!append_new(arrays, pull_output(self, lane, i)))
            Py_CLEAR(arrays);
    return arrays;
}

static PyObject *call_on_lane(PyObject *object, PyObject *argument,
                              rn_status (*call)(rn_stream *, size_t))
{
    size_t lane = PyLong_AsSize_t(argument);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status = call(((stream_object *)object)->handle, lane);
    PyEval_RestoreThread(thread);
    return check(status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *stream_flush(PyObject *object, PyObject *lane)
{
    return call_on_lane(object, lane, rn_stream_flush);
}

static PyObject *stream_reset(PyObject *object, PyObject *lane)
{
    return call_on_lane(object, lane, rn_stream_reset);
}

/* ---- Past the queues ---- */

static bool has_empty_queues(stream_object *self, const size_t *lanes, size_t count)
{
    int64_t frames = 0;
    for (const size_t *lane = lanes; lane < lanes + count; lane++) {
        for (size_t i = 0; i < self->input_count; i++)
            if (rn_stream_backlog(self->handle, *lane, i, &frames) != RN_OK || frames > 0)
                return false;
        for (size_t i = 0; i < self->output_count; i++)
            if (rn_stream_ready(self->handle, *lane, i, &frames) != RN_OK || frames > 0)
                return false;
    }
    return true;
}

/* `junk` may be NULL. */
static bool run_step(stream_object *self, const Py_buffer *lanes, const held_tensor *inputs,
                     const held_tensor *outputs, const Py_buffer *junk)
{
    size_t count = (size_t)lanes->len / sizeof(size_t);
    if (junk && (size_t)junk->len != count * self->output_count * sizeof(int64_t))
        return fail(RN_ERR_ARGUMENT, "the counts of junk frames do not fit");
    rn_tensor *tensors = PyMem_Calloc(self->input_count + self->output_count, sizeof *tensors);
    if (!tensors)
        return PyErr_NoMemory();
    for (size_t i = 0; i < self->input_count + self->output_count; i++) {
        tensors[i] =
            i < self->input_count ? inputs[i].tensor : outputs[i - self->input_count].tensor;
        tensors[i].struct_size = sizeof *tensors;
    }
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status = rn_stream_step(self->handle, lanes->buf, count, tensors,
                                      tensors + self->input_count, junk ? junk->buf : NULL);
    PyEval_RestoreThread(thread);
    PyMem_Free(tensors);
    return check(status);
}

/* Returns False, having done nothing, if frames wait in a lane's queues. */
static PyObject *stream_step(PyObject *object, PyObject *arguments)
{
    stream_object *self = (stream_object *)object;
    Py_buffer lanes, junk;
    PyObject *in, *out, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "y*O!O!w*", &lanes, &PyList_Type, &in, &PyList_Type, &out,
                          &junk))
        return NULL;
    held_tensor *inputs = hold_all(self, in, USE_ONCE),
                *outputs = inputs ? hold_all(self, out, USE_PINNED_OUTPUT) : NULL;
    if (outputs && !has_empty_queues(self, lanes.buf, (size_t)lanes.len / sizeof(size_t)))
        result = Py_NewRef(Py_False);
    else if (outputs && run_step(self, &lanes, inputs, outputs, &junk))
        result = Py_NewRef(Py_True);
    release_all(inputs, self->input_count);
    release_all(outputs, self->output_count);
    PyBuffer_Release(&lanes);
    PyBuffer_Release(&junk);
    return result;
}

static void unbind(stream_object *self)
{
    release_all(self->bound_inputs, self->input_count);
    release_all(self->bound_outputs, self->output_count);
    self->bound_inputs = self->bound_outputs = NULL;
    PyBuffer_Release(&self->bound_lanes);
}

static PyObject *stream_bind(PyObject *object, PyObject *arguments)
{
    stream_object *self = (stream_object *)object;
    PyObject *in, *out;
    unbind(self);
    if (PyArg_ParseTuple(arguments, "y*O!O!", &self->bound_lanes, &PyList_Type, &in, &PyList_Type,
                         &out))
        self->bound_inputs = hold_all(self, in, USE_PINNED_INPUT);
    if (self->bound_inputs)
        self->bound_outputs = hold_all(self, out, USE_PINNED_OUTPUT);
    return self->bound_outputs ? Py_NewRef(Py_None) : NULL;
}

static PyObject *stream_step_bound(PyObject *object, PyObject *Py_UNUSED(unused))
{
    stream_object *self = (stream_object *)object;
    bool ok =
        self->bound_outputs
            ? run_step(self, &self->bound_lanes, self->bound_inputs, self->bound_outputs, NULL)
            : fail(RN_ERR_ARGUMENT, "no tensors are bound; call bind() first");
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *stream_new_output(PyObject *object, PyObject *arguments)
{
    stream_object *self = (stream_object *)object;
    Py_ssize_t index, rows;
    if (!PyArg_ParseTuple(arguments, "nn", &index, &rows))
        return NULL;
    const rn_stream_port *port = rn_stream_output(self->handle, (size_t)index);
    if (!port || rows < 0 || (size_t)rows > rn_stream_describe(self->handle)->lanes) {
        fail(RN_ERR_ARGUMENT, "the stream has no output %zd for %zd lanes", index, rows);
        return NULL;
    }
    int64_t shape[MAX_RANK] = {rows};
    memcpy(shape + 1, port->shape, (size_t)port->rank * sizeof *shape);
    return new_device_tensor(self->device,
                             &(rn_tensor){sizeof(rn_tensor), port->type, port->rank + 1, shape});
}

/* ---- State and descriptions ---- */

static PyObject *stream_save(PyObject *object, PyObject *argument)
{
    rn_stream *stream = ((stream_object *)object)->handle;
    size_t lane = PyLong_AsSize_t(argument), size;
    if (PyErr_Occurred() || !check(rn_stream_save(stream, lane, NULL, 0, &size)))
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (bytes && !check(rn_stream_save(stream, lane, PyBytes_AsString(bytes), size, &size)))
        Py_CLEAR(bytes);
    return bytes;
}

static PyObject *stream_restore(PyObject *object, PyObject *arguments)
{
    Py_ssize_t lane;
    Py_buffer data;
    if (!PyArg_ParseTuple(arguments, "ny*", &lane, &data))
        return NULL;
    bool ok = check(rn_stream_restore(((stream_object *)object)->handle, (size_t)lane, data.buf,
                                      (size_t)data.len));
    PyBuffer_Release(&data);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *stream_plan(PyObject *object, PyObject *Py_UNUSED(unused))
{
    const rn_plan_info *plan;
    return check(rn_stream_plan(((stream_object *)object)->handle, &plan)) ? describe_plan(plan)
                                                                           : NULL;
}

static PyObject *describe_ports(const rn_stream *stream,
                                const rn_stream_port *port_at(const rn_stream *, size_t))
{
    PyObject *ports = PyList_New(0);
    const rn_stream_port *port;
    for (size_t i = 0; ports && (port = port_at(stream, i)); i++) {
        PyObject *shape = new_shape(&(rn_tensor){.rank = port->rank, .shape = port->shape});
        if (!append_new(ports, Py_BuildValue("(sNiL)", rn_type_name(port->type), shape, port->axis,
                                             (long long)port->delay)))
            Py_CLEAR(ports);
    }
    return ports;
}

static PyObject *stream_describe(PyObject *object, PyObject *Py_UNUSED(unused))
{
    rn_stream *stream = ((stream_object *)object)->handle;
    const rn_stream_info *info = rn_stream_describe(stream);
    PyObject *rings = PyList_New(0);
    for (size_t i = 0; rings && i < info->ring_count; i++) {
        const rn_ring_info *ring = info->rings[i];
        if (!append_new(rings,
                        Py_BuildValue("{sNsssLsn}", "name", new_text(ring->name), "type",
                                      rn_type_name(ring->type), "frames", (long long)ring->frames,
                                      "bytes", (Py_ssize_t)ring->bytes)))
            Py_CLEAR(rings);
    }
    return Py_BuildValue(
        "{sssnsLsLsLsnsNsNsNsN}", "device", rn_device_describe(rn_stream_device(stream))->name,
        "lanes", (Py_ssize_t)info->lanes, "pulse", (long long)info->pulse, "latency",
        (long long)info->latency, "capacity", (long long)info->capacity, "state_bytes",
        (Py_ssize_t)info->state_bytes, "rings", rings, "assumed_padding",
        new_text(info->assumed_padding), "inputs", describe_ports(stream, rn_stream_input),
        "outputs", describe_ports(stream, rn_stream_output));
}

/* ---- Life cycle ---- */

static bool open_stream(stream_object *self, PyObject *model, PyObject *device,
                        const rn_options *options)
{
    self->model = (model_object *)Py_NewRef(model);
    self->device = (device_object *)Py_NewRef(device);
    self->input_count = rn_model_input_count(self->model->handle);
    self->output_count = rn_model_output_count(self->model->handle);
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status =
        rn_stream_new(self->model->handle, self->device->handle, options, &self->handle);
    PyEval_RestoreThread(thread);
    return check(status);
}

static PyObject *stream_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *model, *device, *pairs;
    if (!PyArg_ParseTuple(arguments, "O!O!O", model_type, &model, device_type, &device, &pairs))
        return NULL;
    rn_options *options = new_options(pairs);
    PyObject *self = options ? PyType_GenericAlloc(type, 0) : NULL;
    if (self && !open_stream((stream_object *)self, model, device, options))
        Py_CLEAR(self);
    rn_options_free(options);
    return self;
}

static void stream_dealloc(stream_object *self)
{
    rn_stream_free(self->handle);
    unbind(self);
    Py_DECREF((PyObject *)self->model);
    Py_DECREF((PyObject *)self->device);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {
    {"feed", stream_feed, METH_VARARGS, NULL},
    {"collect", stream_collect, METH_O, NULL},
    {"flush", stream_flush, METH_O, NULL},
    {"reset", stream_reset, METH_O, NULL},
    {"step", stream_step, METH_VARARGS, NULL},
    {"bind", stream_bind, METH_VARARGS, NULL},
    {"step_bound", stream_step_bound, METH_NOARGS, NULL},
    {"new_output", stream_new_output, METH_VARARGS, NULL},
    {"save", stream_save, METH_O, NULL},
    {"restore", stream_restore, METH_VARARGS, NULL},
    {"plan", stream_plan, METH_NOARGS, NULL},
    {"describe", stream_describe, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, stream_new},
    {Py_tp_dealloc, stream_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec stream_spec = {"runnel._native.Stream", sizeof(stream_object), 0, Py_TPFLAGS_DEFAULT,
                           slots};
