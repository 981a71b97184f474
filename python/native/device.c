/* device.c: finds and opens devices. */
#include "native.h"

PyObject *list_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    rn_device_list *devices;
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status = rn_device_list_new(&devices);
    PyEval_RestoreThread(thread);
    if (!check(status))
        return NULL;

    PyObject *list = PyList_New(0);
    const rn_device_info *info;
    for (size_t i = 0; list && (info = rn_device_list_at(devices, i)); i++) {
        PyObject *entry =
            Py_BuildValue("{sNsNsN}", "name", new_text(info->name), "description",
                          new_text(info->description), "problem", new_text(info->problem));
        if (!append_new(list, entry))
            Py_CLEAR(list);
    }
    rn_device_list_free(devices);
    return list;
}

static int cuda_index_of(const char *name)
{
    static const char prefix[] = "cuda:";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    return (int)strtol(name + strlen(prefix), NULL, 10);
}

static bool open_device(device_object *self, const char *name, const rn_options *options)
{
    PyThreadState *thread = PyEval_SaveThread();
    rn_status status = rn_device_open(name, options, &self->handle);
    PyEval_RestoreThread(thread);
    if (!check(status))
        return false;
    self->cuda_index = cuda_index_of(rn_device_describe(self->handle)->name);
    return true;
}

static PyObject *device_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    const char *name;
    PyObject *pairs;
    if (!PyArg_ParseTuple(arguments, "sO", &name, &pairs))
        return NULL;

    rn_options *options = new_options(pairs);
    PyObject *self = options ? PyType_GenericAlloc(type, 0) : NULL;
    if (self && !open_device((device_object *)self, name, options))
        Py_CLEAR(self);
    rn_options_free(options);
    return self;
}

static void device_dealloc(PyObject *self)
{
    rn_device_free(((device_object *)self)->handle);
    free_instance(self);
}

static PyObject *device_name(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return new_text(rn_device_describe(((device_object *)self)->handle)->name);
}

static PyMethodDef methods[] = {
    {"name", device_name, METH_NOARGS, NULL},
    {"tensor_like", device_tensor_like, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, device_new},
    {Py_tp_dealloc, device_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec device_spec = {"runnel._native.Device", sizeof(device_object), 0, Py_TPFLAGS_DEFAULT,
                           slots};
