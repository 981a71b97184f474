/* dlpack.c: takes tensors from other libraries, and offers them runnel.DeviceTensor.
 *
 * The structures follow the DLPack ABI in its unversioned form, which every library exchanges. */
#include "native.h"

#define CAPSULE_NAME "dltensor"

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };

typedef struct dl_tensor {
    void *data;
    int32_t device_kind, device_index;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t offset;
    void *owner;
    void (*deleter)(struct dl_tensor *self);
} dl_tensor;

enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_COMPLEX, DL_BOOL };
enum { DL_E4M3FN = 10, DL_E4M3FNUZ, DL_E5M2, DL_E5M2FNUZ, DL_E8M0 };

/* DLPack packs the types that are narrower than a byte, so they have no row. */
static const struct {
    rn_type type;
    uint8_t code;
} codes[] = {
    {RN_F32, DL_FLOAT},        {RN_F16, DL_FLOAT},
    {RN_F64, DL_FLOAT},        {RN_BF16, DL_BFLOAT},
    {RN_I8, DL_INT},           {RN_U8, DL_UINT},
    {RN_I16, DL_INT},          {RN_U16, DL_UINT},
    {RN_I32, DL_INT},          {RN_U32, DL_UINT},
    {RN_I64, DL_INT},          {RN_U64, DL_UINT},
    {RN_BOOL, DL_BOOL},        {RN_C64, DL_COMPLEX},
    {RN_F8_E4M3FN, DL_E4M3FN}, {RN_F8_E4M3FNUZ, DL_E4M3FNUZ},
    {RN_F8_E5M2, DL_E5M2},     {RN_F8_E5M2FNUZ, DL_E5M2FNUZ},
    {RN_F8_E8M0, DL_E8M0},
};

static rn_type type_of(const dl_tensor *tensor)
{
    for (size_t i = 0; i < sizeof codes / sizeof codes[0]; i++) {
        if (codes[i].code == tensor->code && 8 * rn_type_size(codes[i].type) == tensor->bits &&
            tensor->lanes == 1)
            return codes[i].type;
    }
    return RN_TYPE_UNKNOWN;
}

/* -1 if there is none. */
static int code_of(rn_type type)
{
    for (size_t i = 0; i < sizeof codes / sizeof codes[0]; i++) {
        if (codes[i].type == type)
            return codes[i].code;
    }
    return -1;
}

static bool is_dense(const dl_tensor *tensor)
{
    int64_t count = 1;
    bool dense = true;
    for (int i = tensor->rank - 1; tensor->strides && i >= 0; i--) {
        dense = dense && (tensor->shape[i] == 1 || tensor->strides[i] == count);
        count *= tensor->shape[i];
    }
    return dense || count == 0;
}

/* The capsule is left unclaimed, so that its own destructor tells the producer when we are done. */
bool describe_capsule(held_tensor *held, const rn_port *port, const device_object *device)
{
    const dl_tensor *tensor = PyCapsule_GetPointer(held->capsule, CAPSULE_NAME);
    if (!tensor)
        return false;

    int kind = tensor->device_kind, index = tensor->device_index;
    bool on_cuda = kind == DL_CUDA || kind == DL_CUDA_MANAGED;
    if (!on_cuda && kind != DL_CPU && kind != DL_CUDA_HOST)
        return fail(RN_ERR_ARGUMENT, "'%s' is neither on the host nor on CUDA (DLPack device %d)",
                    port->name, kind);
    if (on_cuda && index != device->cuda_index)
        return fail(RN_ERR_ARGUMENT, "'%s' is on cuda:%d, but the session has device='%s'",
                    port->name, index, rn_device_describe(device->handle)->name);
    rn_type type = type_of(tensor);
    if (type == RN_TYPE_UNKNOWN)
        return fail(RN_ERR_ARGUMENT, "'%s' has a type that runnel lacks (DLPack code %d, %d bits)",
                    port->name, tensor->code, tensor->bits);

    held->tensor = (rn_tensor){.struct_size = sizeof(rn_tensor),
                               .type = type,
                               .rank = tensor->rank,
                               .shape = tensor->shape,
                               .strides = is_dense(tensor) ? NULL : tensor->strides,
                               .memory = on_cuda ? RN_MEMORY_DEVICE : RN_MEMORY_HOST,
                               .handle = tensor->data,
                               .offset = (size_t)tensor->offset};
    return true;
}

typedef struct {
    PyVarObject base;
    device_object *device;
    rn_tensor tensor;
    bool is_borrowed; /* the memory is the caller's */
    int64_t shape[];
} device_tensor;

static PyObject *new_tensor_without_memory(device_object *device, const rn_tensor *form)
{
    PyObject *object = PyType_GenericAlloc((PyTypeObject *)device_tensor_type, form->rank);
    if (!object)
        return NULL;
    device_tensor *self = (device_tensor *)object;
    Py_INCREF((PyObject *)device);
    self->device = device;
    for (int i = 0; i < form->rank; i++)
        self->shape[i] = form->shape[i];
    self->tensor = (rn_tensor){sizeof(rn_tensor), form->type, form->rank, self->shape,
                               .memory = RN_MEMORY_DEVICE};
    return object;
}

PyObject *new_device_tensor(device_object *device, const rn_tensor *form)
{
    PyObject *object = new_tensor_without_memory(device, form);
    size_t bytes = tensor_bytes(form);
    if (object && bytes > 0 &&
        !check(rn_buffer_new(device->handle, bytes, &((device_tensor *)object)->tensor.handle)))
        Py_CLEAR(object);
    return object;
}

static PyObject *borrow_device_tensor(device_object *device, const rn_tensor *form, void *address)
{
    device_tensor *self = (device_tensor *)new_tensor_without_memory(device, form);
    if (self) {
        self->tensor.handle = address;
        self->is_borrowed = true;
    }
    return (PyObject *)self;
}

PyObject *device_tensor_like(PyObject *object, PyObject *arguments)
{
    device_object *device = (device_object *)object;
    PyObject *form, *address, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &form, &address))
        return NULL;
    void *memory = address == Py_None ? NULL : PyLong_AsVoidPtr(address);
    held_tensor held = {0};
    if (!PyErr_Occurred() && hold_form(form, &held))
        result = address == Py_None ? new_device_tensor(device, &held.tensor)
                                    : borrow_device_tensor(device, &held.tensor, memory);
    release_tensor(&held);
    return result;
}

PyObject *copy_to_device_tensor(device_object *device, const rn_tensor *tensor)
{
    PyObject *object = new_device_tensor(device, tensor);
    if (object && tensor_bytes(tensor) > 0 &&
        !check(rn_tensor_copy(device->handle, &((device_tensor *)object)->tensor, tensor)))
        Py_CLEAR(object);
    return object;
}

static void tensor_dealloc(device_tensor *self)
{
    if (!self->is_borrowed)
        rn_buffer_free(self->device->handle, self->tensor.handle);
    Py_DECREF((PyObject *)self->device);
    free_instance((PyObject *)self);
}

/* A consumer may call this from any thread, and as late as the end of the process. */
static void delete_export(dl_tensor *tensor)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)tensor->owner);
        PyGILState_Release(state);
    }
    free(tensor);
}

static void destroy_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, CAPSULE_NAME)) /* a consumer renames what it takes over */
        delete_export(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static PyObject *new_capsule(device_tensor *self, uint8_t code)
{
    dl_tensor *tensor = malloc(sizeof *tensor);
    if (!tensor)
        return PyErr_NoMemory();
    *tensor = (dl_tensor){.data = self->tensor.handle,
                          .device_kind = DL_CUDA,
                          .device_index = self->device->cuda_index,
                          .rank = self->tensor.rank,
                          .code = code,
                          .bits = (uint8_t)(8 * rn_type_size(self->tensor.type)),
                          .lanes = 1,
                          .shape = self->shape,
                          .owner = Py_NewRef((PyObject *)self),
                          .deleter = delete_export};
    PyObject *capsule = PyCapsule_New(tensor, CAPSULE_NAME, destroy_capsule);
    if (!capsule)
        delete_export(tensor);
    return capsule;
}

static PyObject *tensor_dlpack_device(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return Py_BuildValue("ii", DL_CUDA, ((device_tensor *)self)->device->cuda_index);
}

/* The tensor is complete, so the consumer's stream has nothing to wait for. */
static PyObject *tensor_dlpack(device_tensor *self, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
    PyObject *stream, *max_version, *target = Py_None;
    int copy = 0, kind = DL_CUDA, index = self->device->cuda_index;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$OOOp", names, &stream, &max_version,
                                     &target, &copy) ||
        (target != Py_None && !PyArg_Parse(target, "(ii)", &kind, &index)))
        return NULL;
    if (copy || kind != DL_CUDA || index != self->device->cuda_index)
        return PyErr_Format(PyExc_BufferError, "a DeviceTensor is shared in place; numpy() copies");

    int code = code_of(self->tensor.type);
    if (code < 0)
        return PyErr_Format(PyExc_BufferError, "DLPack cannot describe unpacked %s",
                            rn_type_name(self->tensor.type));
    return new_capsule(self, (uint8_t)code);
}

static PyObject *tensor_numpy(PyObject *object, PyObject *Py_UNUSED(unused))
{
    device_tensor *self = (device_tensor *)object;
    return copy_to_array(self->device->handle, &self->tensor);
}

static PyObject *tensor_copy_from(PyObject *object, PyObject *value)
{
    static const rn_port port = {.name = "source"};
    device_tensor *self = (device_tensor *)object;
    held_tensor held = {0};
    bool ok = hold_tensor(value, &port, USE_ONCE, self->device, &held) &&
              check(rn_tensor_copy(self->device->handle, &self->tensor, &held.tensor));
    release_tensor(&held);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *tensor_data_ptr(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return PyLong_FromVoidPtr(((device_tensor *)self)->tensor.handle);
}

/* Without this, NumPy would wrap the tensor in an array of objects. */
static PyObject *tensor_array(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(arguments),
                              PyObject *Py_UNUSED(keywords))
{
    return PyErr_Format(PyExc_TypeError, "a DeviceTensor is in GPU memory; numpy() copies it");
}

static PyObject *tensor_shape(PyObject *self, void *Py_UNUSED(closure))
{
    return new_shape(&((device_tensor *)self)->tensor);
}

static PyObject *tensor_dtype(PyObject *self, void *Py_UNUSED(closure))
{
    return Py_XNewRef(dtype_of(((device_tensor *)self)->tensor.type));
}

static PyMethodDef methods[] = {
    {"__dlpack__", (PyCFunction)(void (*)(void))tensor_dlpack, METH_VARARGS | METH_KEYWORDS, NULL},
    {"__array__", (PyCFunction)(void (*)(void))tensor_array, METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack_device__", tensor_dlpack_device, METH_NOARGS, NULL},
    {"copy_from", tensor_copy_from, METH_O, "Overwrites it with a tensor of its type and shape."},
    {"data_ptr", tensor_data_ptr, METH_NOARGS, "The address in GPU memory."},
    {"numpy", tensor_numpy, METH_NOARGS, "Copies the tensor to the host."},
    {0},
};

static PyGetSetDef properties[] = {{"shape", tensor_shape}, {"dtype", tensor_dtype}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_doc, "An output in GPU memory, for torch.from_dlpack and its kin."},
    {Py_tp_dealloc, tensor_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec device_tensor_spec = {"runnel.DeviceTensor", sizeof(device_tensor), sizeof(int64_t),
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
