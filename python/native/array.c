/* array.c: NumPy arrays to tensors and back.
 *
 * An array that the library can read as it is never leaves C. Every other value goes through
 * runnel._arrays.prepare, which converts it or says what is wrong with it. */
#include "native.h"

enum { TYPE_COUNT = RN_U2 + 1 };

static PyObject *array_type, *empty_array, *prepare, *dtype_named, *dtype_attribute;
static PyObject *dtypes[TYPE_COUNT]; /* filled on demand: some need the ml_dtypes package */

bool import_arrays(void)
{
    return (array_type = import_from("numpy", "ndarray")) &&
           (empty_array = import_from("numpy", "empty")) &&
           (prepare = import_from("runnel._arrays", "prepare")) &&
           (dtype_named = import_from("runnel._arrays", "dtype_named")) &&
           (dtype_attribute = PyUnicode_InternFromString("dtype"));
}

PyObject *dtype_of(rn_type type)
{
    if (!dtypes[type])
        dtypes[type] = PyObject_CallFunction(dtype_named, "s", rn_type_name(type));
    return dtypes[type];
}

static rn_type type_named(const char *name)
{
    for (rn_type type = RN_F32; (int)type < TYPE_COUNT; type++) {
        if (strcmp(rn_type_name(type), name) == 0)
            return type;
    }
    return RN_TYPE_UNKNOWN;
}

/* runnel extends the sign of a narrow integer through its byte, and ml_dtypes does not. Returns
 * the bits that ml_dtypes keeps, or 0 for a type that both store alike. */
static uint8_t unextended_bits(rn_type type)
{
    return type == RN_I4 ? 0x0f : type == RN_I2 ? 0x03 : 0;
}

size_t tensor_bytes(const rn_tensor *tensor)
{
    size_t bytes = rn_type_size(tensor->type);
    for (int i = 0; i < tensor->rank; i++)
        bytes *= (size_t)tensor->shape[i];
    return bytes;
}

static bool describe_array(PyObject *array, rn_type type, held_tensor *held)
{
    if (PyObject_GetBuffer(array, &held->view, PyBUF_STRIDES) != 0)
        return false;
    held->shape = PyMem_Malloc((size_t)held->view.ndim * sizeof(int64_t));
    if (!held->shape) {
        PyErr_NoMemory();
        return false;
    }
    for (int i = 0; i < held->view.ndim; i++)
        held->shape[i] = held->view.shape[i];
    held->tensor = (rn_tensor){.struct_size = sizeof(rn_tensor),
                               .type = type,
                               .rank = held->view.ndim,
                               .shape = held->shape,
                               .handle = held->view.buf};
    return true;
}

static bool has_plain_dtype(PyObject *array, rn_type type)
{
    if (!dtypes[type] || unextended_bits(type))
        return false;
    PyObject *dtype = PyObject_GetAttr(array, dtype_attribute);
    bool same = dtype && PyObject_RichCompareBool(dtype, dtypes[type], Py_EQ) == 1;
    Py_XDECREF(dtype);
    PyErr_Clear();
    return same;
}

/* For a port that declares none. NumPy shares its common dtypes, so those are found at once. */
static rn_type type_seen_before(PyObject *array)
{
    PyObject *dtype = PyObject_GetAttr(array, dtype_attribute);
    rn_type found = RN_TYPE_UNKNOWN;
    for (rn_type type = RN_F32; dtype && !found && (int)type < TYPE_COUNT; type++)
        found = dtypes[type] == dtype ? type : found;
    Py_XDECREF(dtype);
    PyErr_Clear();
    return found;
}

/* NumPy takes any non-zero byte for true, and Pillow's bitmaps hold 255. */
static bool holds_zeros_and_ones(const Py_buffer *view)
{
    uint8_t bits = 0;
    for (Py_ssize_t i = 0; i < view->len; i++)
        bits |= ((const uint8_t *)view->buf)[i];
    return bits <= 1;
}

static bool is_readable_in_place(const held_tensor *held)
{
    const Py_buffer *view = &held->view;
    return PyBuffer_IsContiguous(view, 'C') &&
           (uintptr_t)view->buf % (uintptr_t)view->itemsize == 0 &&
           (held->tensor.type != RN_BOOL || holds_zeros_and_ones(view));
}

/* `prepared` is (None, DLPack capsule) or (type name, array). */
static bool hold_prepared(PyObject *prepared, const rn_port *port, const device_object *device,
                          held_tensor *held)
{
    const char *type_name;
    PyObject *value;
    if (!PyArg_ParseTuple(prepared, "zO", &type_name, &value))
        return false;
    if (!type_name) {
        held->capsule = Py_NewRef(value);
        return describe_capsule(held, port, device);
    }
    rn_type type = type_named(type_name);
    if (type == RN_TYPE_UNKNOWN)
        return fail(RN_ERR_ARGUMENT, "'%s' cannot be an array of %s: the model declares %s",
                    port->name, type_name, rn_type_name(port->type));
    return dtype_of(type) && describe_array(value, type, held);
}

bool hold_tensor(PyObject *value, const rn_port *port, tensor_use use, const device_object *device,
                 held_tensor *held)
{
    bool is_array = use == USE_ONCE && (PyObject *)Py_TYPE(value) == array_type;
    rn_type type = is_array && port->type == RN_TYPE_UNKNOWN ? type_seen_before(value) : port->type;
    if (is_array && has_plain_dtype(value, type)) {
        if (!describe_array(value, type, held))
            return false;
        if (is_readable_in_place(held))
            return true;
        release_tensor(held);
    }
    const char *declared = port->type == RN_TYPE_UNKNOWN ? NULL : rn_type_name(port->type);
    PyObject *prepared =
        PyObject_CallFunction(prepare, "ONzi", value, new_text(port->name), declared, (int)use);
    bool ok = prepared && hold_prepared(prepared, port, device, held);
    Py_XDECREF(prepared);
    return ok;
}

bool hold_form(PyObject *array, held_tensor *held)
{
    PyObject *dtype = PyObject_GetAttr(array, dtype_attribute);
    PyObject *name = dtype ? PyObject_GetAttrString(dtype, "name") : NULL;
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    rn_type type = text ? type_named(text) : RN_TYPE_UNKNOWN;
    if (text && type == RN_TYPE_UNKNOWN)
        fail(RN_ERR_ARGUMENT, "runnel has no tensors of %s", text);
    Py_XDECREF(name);
    Py_XDECREF(dtype);
    return type != RN_TYPE_UNKNOWN && describe_array(array, type, held);
}

void release_tensor(held_tensor *held)
{
    PyBuffer_Release(&held->view);
    PyMem_Free(held->shape);
    Py_XDECREF(held->capsule);
    *held = (held_tensor){0};
}

PyObject *new_shape(const rn_tensor *tensor)
{
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int i = 0; shape && i < tensor->rank; i++) {
        PyObject *extent = PyLong_FromLongLong(tensor->shape[i]);
        if (!extent || PyTuple_SetItem(shape, i, extent) != 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static bool copy_to_host(rn_device *device, const rn_tensor *from, uint8_t *to, size_t bytes)
{
    if (from->memory == RN_MEMORY_HOST) {
        memcpy(to, (const uint8_t *)from->handle + from->offset, bytes);
        return true;
    }
    rn_tensor host = {sizeof(rn_tensor), from->type, from->rank, from->shape, .handle = to};
    return check(rn_tensor_copy(device, &host, from));
}

static bool fill_array(PyObject *array, rn_device *device, const rn_tensor *tensor)
{
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) != 0)
        return false;
    uint8_t *bytes = view.buf;
    bool ok = view.len == 0 || copy_to_host(device, tensor, bytes, (size_t)view.len);
    uint8_t kept = unextended_bits(tensor->type);
    for (Py_ssize_t i = 0; ok && kept && i < view.len; i++)
        bytes[i] &= kept;
    PyBuffer_Release(&view);
    return ok;
}

PyObject *copy_to_array(rn_device *device, const rn_tensor *tensor)
{
    PyObject *dtype = dtype_of(tensor->type);
    PyObject *shape = dtype ? new_shape(tensor) : NULL;
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(empty_array, shape, dtype, NULL) : NULL;
    Py_XDECREF(shape);
    if (array && !fill_array(array, device, tensor))
        Py_CLEAR(array);
    return array;
}
