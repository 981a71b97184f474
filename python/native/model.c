/* model.c: loads models and lists what they declare. */
#include "native.h"

static bool load_file(model_object *self, PyObject *path, const rn_options *options)
{
    PyObject *encoded;
    if (!PyUnicode_FSConverter(path, &encoded))
        return false;
    const char *text = PyBytes_AsString(encoded);
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status = rn_model_load(text, options, &self->handle);
    PyEval_RestoreThread(thread);
    Py_DECREF(encoded);
    return check(status);
}

static bool load_memory(model_object *self, PyObject *bytes, const rn_options *options)
{
    Py_buffer view;
    if (PyObject_GetBuffer(bytes, &view, PyBUF_SIMPLE) != 0)
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status = rn_model_load_memory(view.buf, (size_t)view.len, options, &self->handle);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&view);
    return check(status);
}

static bool load(model_object *self, PyObject *source, const rn_options *options)
{
    return PyObject_CheckBuffer(source) ? load_memory(self, source, options)
                                        : load_file(self, source, options);
}

static PyObject *model_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *source, *pairs;
    if (!PyArg_ParseTuple(arguments, "OO", &source, &pairs))
        return NULL;

    rn_options *options = new_options(pairs);
    PyObject *self = options ? PyType_GenericAlloc(type, 0) : NULL;
    if (self && !load((model_object *)self, source, options))
        Py_CLEAR(self);
    rn_options_free(options);
    return self;
}

static const rn_model *model_of(PyObject *self)
{
    return ((model_object *)self)->handle;
}

static void model_dealloc(PyObject *self)
{
    rn_model_free(((model_object *)self)->handle);
    free_instance(self);
}

/* A list of (extent, label), or None. */
static PyObject *describe_axes(const rn_port *port)
{
    if (port->rank < 0)
        Py_RETURN_NONE;
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < port->rank; i++) {
        PyObject *label = new_text(port->labels ? port->labels[i] : NULL);
        if (!append_new(list, Py_BuildValue("LN", (long long)port->shape[i], label)))
            Py_CLEAR(list);
    }
    return list;
}

/* A list of (scale, zero point). */
static PyObject *describe_scales(const rn_quantization *quantization)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < quantization->count; i++) {
        if (!append_new(list, Py_BuildValue("dL", (double)quantization->scales[i],
                                            (long long)quantization->zero_points[i])))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *describe_port(const rn_port *port)
{
    const char *type = port->type == RN_TYPE_UNKNOWN ? NULL : rn_type_name(port->type);
    return Py_BuildValue("NzNNiNN", new_text(port->name), type, describe_axes(port),
                         describe_scales(port->quantization), (int)port->quantization->axis,
                         PyBool_FromLong(port->flags & RN_PORT_SEQUENCE),
                         PyBool_FromLong(port->flags & RN_PORT_OPTIONAL));
}

static PyObject *list_ports(const rn_model *model, const rn_port *port_at(const rn_model *, size_t))
{
    PyObject *list = PyList_New(0);
    const rn_port *port;
    for (size_t i = 0; list && (port = port_at(model, i)); i++) {
        if (!append_new(list, describe_port(port)))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *model_inputs(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return list_ports(model_of(self), rn_model_input);
}

static PyObject *model_outputs(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return list_ports(model_of(self), rn_model_output);
}

static PyObject *model_operators(PyObject *self, PyObject *Py_UNUSED(unused))
{
    PyObject *list = PyList_New(0);
    const rn_operator_info *info;
    for (size_t i = 0; list && (info = rn_model_operator(model_of(self), i)); i++) {
        PyObject *entry =
            Py_BuildValue("{sNsnsN}", "name", new_text(info->name), "count",
                          (Py_ssize_t)info->count, "problem", new_text(info->problem));
        if (!append_new(list, entry))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *model_metadata(PyObject *self, PyObject *Py_UNUSED(unused))
{
    PyObject *list = PyList_New(0);
    const rn_metadata *entry;
    for (size_t i = 0; list && (entry = rn_model_metadata(model_of(self), i)); i++) {
        if (!append_new(list, Py_BuildValue("Ny#", new_text(entry->key), entry->value,
                                            (Py_ssize_t)entry->size)))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *model_format(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return new_text(rn_model_format(model_of(self)));
}

/* A memoryview of a model shows its file. */
static int model_buffer(PyObject *self, Py_buffer *view, int flags)
{
    size_t size;
    void *content = (void *)rn_model_content(model_of(self), &size);
    return PyBuffer_FillInfo(view, self, content, (Py_ssize_t)size, true, flags);
}

static PyMethodDef methods[] = {
    {"format", model_format, METH_NOARGS, NULL},
    {"inputs", model_inputs, METH_NOARGS, NULL},
    {"outputs", model_outputs, METH_NOARGS, NULL},
    {"operators", model_operators, METH_NOARGS, NULL},
    {"metadata", model_metadata, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, model_new},
    {Py_tp_dealloc, model_dealloc},
    {Py_tp_methods, methods},
    {Py_bf_getbuffer, model_buffer},
    {0},
};

PyType_Spec model_spec = {"runnel._native.Model", sizeof(model_object), 0, Py_TPFLAGS_DEFAULT,
                          slots};
