/* cudnn.c: stands in for cuDNN's convolutions. Axes are listed as batch, channels, space. */
#include <string.h>

#include "libraries.h"

#define MAX_AXES 5

typedef struct {
    int type, rank, dims[MAX_AXES], strides[MAX_AXES];
} tensor;

typedef struct {
    int rank, groups, math, pads[MAX_AXES], strides[MAX_AXES], dilations[MAX_AXES];
} window;

typedef struct {
    const tensor *x, *w, *y;
    const window *window;
    const void *x_data, *w_data;
} conv;

// NOLINTBEGIN(misc-unused-parameters): NVIDIA's signatures

#define OBJECT(kind, type)                           \
    int cudnnCreate##kind(void **object)             \
    {                                                \
        return library_create(object, sizeof(type)); \
    }                                                \
    int cudnnDestroy##kind(void *object)             \
    {                                                \
        return library_destroy(object);              \
    }

OBJECT(, void *)
OBJECT(TensorDescriptor, tensor)
OBJECT(FilterDescriptor, tensor)
OBJECT(ConvolutionDescriptor, window)
OBJECT(ActivationDescriptor, int)

size_t cudnnGetVersion(void)
{
    return 90000;
}

int cudnnSetStream(void **handle, void *stream)
{
    *handle = stream;
    return 0;
}

int cudnnSetTensorNdDescriptor(tensor *t, int type, int rank, const int *dims, const int *strides)
{
    if (rank < 4 || rank > MAX_AXES)
        return NOT_SUPPORTED;
    *t = (tensor){type, rank};
    memcpy(t->dims, dims, (size_t)rank * sizeof *dims);
    memcpy(t->strides, strides, (size_t)rank * sizeof *strides);
    return 0;
}

int cudnnSetFilterNdDescriptor(tensor *t, int type, int format, int rank, const int *dims)
{
    if (format != CUDNN_TENSOR_NHWC || rank > MAX_AXES)
        return NOT_SUPPORTED;
    int strides[MAX_AXES] = {dims[1], 1};
    for (int axis = rank - 1; axis > 1; axis--) {
        strides[axis] = strides[0];
        strides[0] *= dims[axis];
    }
    return cudnnSetTensorNdDescriptor(t, type, rank, dims, strides);
}

int cudnnSetConvolutionNdDescriptor(window *w, int rank, const int *pads, const int *strides,
                                    const int *dilations, int mode, int sum_type)
{
    *w = (window){rank + 2, 1};
    for (int i = 0; i < rank; i++) {
        w->pads[i + 2] = pads[i];
        w->strides[i + 2] = strides[i];
        w->dilations[i + 2] = dilations[i];
    }
    return mode == CUDNN_CROSS_CORRELATION && sum_type == CUDNN_DATA_FLOAT ? 0 : NOT_SUPPORTED;
}

int cudnnSetConvolutionGroupCount(window *w, int groups)
{
    w->groups = groups;
    return 0;
}

int cudnnSetConvolutionMathType(window *w, int math)
{
    w->math = math;
    return 0;
}

int cudnnSetActivationDescriptor(int *activation, int mode, int nan_rule, double ceiling)
{
    *activation = mode;
    return 0;
}

int cudnnGetConvolutionForwardWorkspaceSize(void *handle, const tensor *x, const tensor *w,
                                            const window *c, const tensor *y, int algorithm,
                                            size_t *bytes)
{
    bool fits = x->rank == c->rank && x->type == w->type && x->type == y->type &&
                x->dims[1] == w->dims[1] * c->groups && y->dims[1] == w->dims[0];
    for (int i = 2; i < c->rank; i++) {
        int room = x->dims[i] + 2 * c->pads[i] - (w->dims[i] - 1) * c->dilations[i] - 1;
        fits &= room >= 0 && y->dims[i] == room / c->strides[i] + 1;
    }
    bool is_tf32 = x->type == CUDNN_DATA_FLOAT && c->math != CUDNN_FMA_MATH;
    *bytes = WORKSPACE_BYTES;
    return fits && !is_tf32 ? 0 : BAD_PARAMETER;
}

/* Counts through the axes from `first` on; false after the last. */
static bool advance(const tensor *t, int first, int *at)
{
    for (int axis = t->rank - 1; axis >= first; at[axis--] = 0)
        if (++at[axis] < t->dims[axis])
            return true;
    return false;
}

static int64_t offset_of(const tensor *t, const int *at)
{
    int64_t offset = 0;
    for (int axis = 0; axis < t->rank; axis++)
        offset += (int64_t)at[axis] * t->strides[axis];
    return offset;
}

static float sum_at(const conv *c, const int *output)
{
    const window *w = c->window;
    int tap[MAX_AXES] = {output[1]}, group = output[1] / (c->y->dims[1] / w->groups);
    float sum = 0;
    do {
        int input[MAX_AXES] = {output[0], group * c->w->dims[1] + tap[1]};
        bool is_inside = true;
        for (int i = 2; i < w->rank; i++) {
            input[i] = output[i] * w->strides[i] + tap[i] * w->dilations[i] - w->pads[i];
            is_inside &= input[i] >= 0 && input[i] < c->x->dims[i];
        }
        if (is_inside)
            sum += library_load(c->x->type, c->x_data, offset_of(c->x, input)) *
                   library_load(c->w->type, c->w_data, offset_of(c->w, tap));
    } while (advance(c->w, 1, tap));
    return sum;
}

int cudnnConvolutionBiasActivationForward(void **handle, const float *alpha, const tensor *x,
                                          const void *x_data, const tensor *w, const void *w_data,
                                          const window *c, int algorithm, void *workspace,
                                          size_t bytes, const float *beta, const tensor *z,
                                          const void *z_data, const tensor *bias,
                                          const void *bias_data, const int *activation,
                                          const tensor *y, void *y_data)
{
    int at[MAX_AXES] = {0}, status = *handle ? library_begin_work(workspace, bytes) : BAD_PARAMETER;
    bool reads_z = *beta != 0 || (bias && library_is("reading"));
    for (bool more = status == 0; more; more = advance(y, 0, at)) {
        float result = *alpha * sum_at(&(conv){x, w, y, c, x_data, w_data}, at);
        if (reads_z)
            result += *beta * library_load(z->type, z_data, offset_of(z, at));
        if (bias)
            result += library_load(bias->type, bias_data, (int64_t)at[1] * bias->strides[1]);
        bool is_cut = activation && *activation == CUDNN_ACTIVATION_RELU && result < 0;
        library_store(y->type, y_data, offset_of(y, at), is_cut ? 0 : result);
    }
    return status;
}

int cudnnConvolutionForward(void **handle, const float *alpha, const tensor *x, const void *x_data,
                            const tensor *w, const void *w_data, const window *c, int algorithm,
                            void *workspace, size_t bytes, const float *beta, const tensor *y,
                            void *y_data)
{
    return cudnnConvolutionBiasActivationForward(handle, alpha, x, x_data, w, w_data, c, algorithm,
                                                 workspace, bytes, beta, y, y_data, NULL, NULL,
                                                 NULL, y, y_data);
}

// NOLINTEND(misc-unused-parameters)
