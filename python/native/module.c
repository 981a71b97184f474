/* module.c: the module's entry point, errors and options. */
#include "native.h"

#include "progress.h"

PyObject *device_type, *model_type, *device_tensor_type;
static PyObject *session_type, *stream_type, *error_type;

bool fail(rn_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);

    PyObject *error = PyObject_CallFunction(error_type, "Ni", message, (int)status);
    if (error)
        PyErr_SetObject(error_type, error);
    Py_XDECREF(error);
    return false;
}

bool check(rn_status status)
{
    return !take_interruption() && (status == RN_OK || fail(status, "%s", rn_last_error()));
}

PyObject *new_text(const char *text)
{
    if (!text)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

bool append_new(PyObject *list, PyObject *item)
{
    bool ok = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return ok;
}

PyObject *import_from(const char *module, const char *name)
{
    PyObject *imported = PyImport_ImportModule(module);
    PyObject *value = imported ? PyObject_GetAttrString(imported, name) : NULL;
    Py_XDECREF(imported);
    return value;
}

void free_instance(PyObject *self)
{
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

rn_options *new_options(PyObject *pairs)
{
    rn_options *options = NULL;
    Py_ssize_t count = PyList_Size(pairs);
    bool ok = count >= 0 && check(rn_options_new(&options)) &&
              check(rn_options_set_cancel(options, is_interrupted, NULL)) &&
              check(rn_options_set_progress(options, has_terminal() ? show_progress : NULL, NULL));
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        const char *name, *value;
        ok = PyArg_ParseTuple(PyList_GetItem(pairs, i), "yy", &name, &value) &&
             check(rn_options_set(options, name, value));
    }
    if (ok)
        return options;
    rn_options_free(options);
    return NULL;
}

static PyObject *list_options(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    PyObject *list = PyList_New(0);
    const rn_option_info *option;
    for (size_t i = 0; list && (option = rn_option_at(i)); i++) {
        PyObject *is_list = PyBool_FromLong(option->kind == RN_OPTION_LIST);
        if (!append_new(list, Py_BuildValue("sN", option->name, is_list)))
            Py_CLEAR(list);
    }
    return list;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyObject **type)
{
    *type = PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, (PyTypeObject *)*type) == 0;
}

static bool fill_module(PyObject *module)
{
    error_type = import_from("runnel._error", "Error");
    return error_type && note_main_thread() && import_arrays() &&
           add_type(module, &device_spec, &device_type) &&
           add_type(module, &model_spec, &model_type) &&
           add_type(module, &session_spec, &session_type) &&
           add_type(module, &stream_spec, &stream_type) &&
           add_type(module, &device_tensor_spec, &device_tensor_type) &&
           PyModule_AddStringConstant(module, "version", rn_version()) == 0;
}

static PyMethodDef functions[] = {
    {"list_devices", list_devices, METH_NOARGS, NULL},
    {"list_options", list_options, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "runnel._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill_module(module))
        Py_CLEAR(module);
    return module;
}
