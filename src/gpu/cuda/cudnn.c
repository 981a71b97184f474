/* cudnn.c: convs through cuDNN 9. */
#include <stdlib.h>

#include "gpu/cuda/libraries.h"
#include "gpu/cuda/library_api.h"

#define MAX_SPATIAL 3
#define MAX_AXES (MAX_SPATIAL + 2)

/* The one for which cuDNN adds a bias without an activation. It is a direct sum, so no transform
 * costs accuracy. */
#define ALGORITHM CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM

typedef struct {
    rn_cuda_helper base;
    rn_cudnn_api api;
    cudnnHandle_t handle;
} session;

typedef struct {
    rn_library_call base;
    rn_cudnn_api api;
    cudnnTensorDescriptor_t x, y, bias; /* `bias` and `activation` are both set, or neither */
    cudnnFilterDescriptor_t w;
    cudnnConvolutionDescriptor_t conv;
    cudnnActivationDescriptor_t activation;
} conv_call;

static rn_status open_session(rn_cuda_helper *helper, rn_dylib *library, CUstream stream)
{
    session *s = (session *)helper;
    rn_cudnn_api *api = &s->api;
    const char *missing = NULL;
    RN_CUDNN_SYMBOLS(RN_SYMBOL_BIND)
    if (missing || api->cudnnCreate(&s->handle) != 0)
        return RN_ERR_DEVICE;
    if (api->cudnnSetStream(s->handle, stream) == 0)
        return RN_OK;
    api->cudnnDestroy(s->handle);
    return RN_ERR_DEVICE;
}

static void close_session(rn_cuda_helper *helper)
{
    session *s = (session *)helper;
    s->api.cudnnDestroy(s->handle);
}

static const rn_cuda_helper_kind kind = {
    "libcudnn", 9, "cudnn", "RUNNEL_CUDNN_LIBRARY", sizeof(session), open_session, close_session};

/* ---- Descriptors ---- */

/* cuDNN pads both ends alike. That will do if it gives as many outputs. */
static bool takes(const rn_library_conv *conv)
{
    for (int i = 0; i < conv->window.rank; i++) {
        rn_window_axis even = conv->window.axes[i];
        even.after = even.before;
        if (rn_window_outputs(&even, conv->x.dims[i + 1]) != conv->y.dims[i + 1])
            return false;
    }
    return conv->window.rank <= MAX_SPATIAL;
}

/* cuDNN lists channels second, wherever they lie, and wants at least two spatial axes. */
typedef struct {
    int rank, dims[MAX_AXES], strides[MAX_AXES];
} axes;

static axes axes_of(const rn_shape *channels_last)
{
    int own = channels_last->rank, added = own < 4;
    axes a = {own + added, {(int)channels_last->dims[0], (int)channels_last->dims[own - 1], 1}};
    for (int i = 1; i < own - 1; i++)
        a.dims[i + 1 + added] = (int)channels_last->dims[i];
    int stride = a.dims[1];
    for (int i = a.rank - 1; i > 1; stride *= a.dims[i--])
        a.strides[i] = stride;
    a.strides[0] = stride;
    a.strides[1] = 1;
    return a;
}

static cudnnDataType_t data_type(rn_type type)
{
    return type == RN_F16    ? CUDNN_DATA_HALF
           : type == RN_BF16 ? CUDNN_DATA_BFLOAT16
                             : CUDNN_DATA_FLOAT;
}

static rn_status describe_tensor(const rn_cudnn_api *api, rn_type type, const rn_shape *shape,
                                 cudnnTensorDescriptor_t *out)
{
    axes a = axes_of(shape);
    RN_TRY_LIBRARY(cudnnCreateTensorDescriptor, out);
    RN_TRY_LIBRARY(cudnnSetTensorNdDescriptor, *out, data_type(type), a.rank, a.dims, a.strides);
    return RN_OK;
}

static rn_status describe_window(conv_call *call, const rn_library_problem *problem)
{
    const rn_cudnn_api *api = &call->api;
    const rn_window *window = &problem->conv.window;
    int added = window->rank == 1;
    int pads[MAX_SPATIAL] = {0}, strides[MAX_SPATIAL] = {1}, dilations[MAX_SPATIAL] = {1};
    for (int i = 0; i < window->rank; i++) {
        pads[added + i] = (int)window->axes[i].before;
        strides[added + i] = (int)window->axes[i].stride;
        dilations[added + i] = (int)window->axes[i].dilation;
    }
    RN_TRY_LIBRARY(cudnnCreateConvolutionDescriptor, &call->conv);
    RN_TRY_LIBRARY(cudnnSetConvolutionNdDescriptor, call->conv, added + window->rank, pads, strides,
                   dilations, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    RN_TRY_LIBRARY(cudnnSetConvolutionGroupCount, call->conv, (int)problem->conv.groups);
    RN_TRY_LIBRARY(cudnnSetConvolutionMathType, call->conv,
                   problem->type == RN_F32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH);
    return RN_OK;
}

static rn_status describe_bias(conv_call *call, const rn_library_problem *problem)
{
    const rn_cudnn_api *api = &call->api;
    rn_shape channels = problem->conv.y;
    for (int i = 0; i < channels.rank - 1; i++)
        channels.dims[i] = 1;
    RN_TRY(describe_tensor(api, problem->type, &channels, &call->bias));
    RN_TRY_LIBRARY(cudnnCreateActivationDescriptor, &call->activation);
    RN_TRY_LIBRARY(cudnnSetActivationDescriptor, call->activation,
                   problem->has_relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY,
                   CUDNN_PROPAGATE_NAN, 0);
    return RN_OK;
}

static rn_status describe(const session *s, const rn_library_problem *problem, conv_call *call)
{
    const rn_cudnn_api *api = &s->api;
    *call = (conv_call){{&rn_cudnn, .version = api->cudnnGetVersion()}, *api};
    axes w = axes_of(&problem->conv.w);
    RN_TRY(describe_tensor(api, problem->type, &problem->conv.x, &call->x));
    RN_TRY(describe_tensor(api, problem->type, &problem->conv.y, &call->y));
    RN_TRY_LIBRARY(cudnnCreateFilterDescriptor, &call->w);
    RN_TRY_LIBRARY(cudnnSetFilterNdDescriptor, call->w, data_type(problem->type), CUDNN_TENSOR_NHWC,
                   w.rank, w.dims);
    RN_TRY(describe_window(call, problem));
    RN_TRY_LIBRARY(cudnnGetConvolutionForwardWorkspaceSize, s->handle, call->x, call->w, call->conv,
                   call->y, ALGORITHM, &call->base.workspace_bytes);
    call->base.workspace_bytes += RN_WORKSPACE_ALIGNMENT;
    return problem->has_bias ? describe_bias(call, problem) : RN_OK;
}

/* ---- Calls ---- */

static void call_free(rn_library_call *base)
{
    conv_call *call = (conv_call *)base;
    const cudnnTensorDescriptor_t tensors[] = {call->x, call->y, call->bias};
    for (size_t i = 0; i < RN_COUNT_OF(tensors); i++)
        if (tensors[i])
            call->api.cudnnDestroyTensorDescriptor(tensors[i]);
    if (call->w)
        call->api.cudnnDestroyFilterDescriptor(call->w);
    if (call->conv)
        call->api.cudnnDestroyConvolutionDescriptor(call->conv);
    if (call->activation)
        call->api.cudnnDestroyActivationDescriptor(call->activation);
    free(call);
}

static rn_status call_new(rn_gpu_queue *queue, const rn_library_problem *problem,
                          rn_library_call **out)
{
    if (!takes(&problem->conv))
        return rn_fail(RN_ERR_UNSUPPORTED, "cuDNN has no such window");
    rn_cuda_helper *helper;
    RN_TRY(rn_cuda_enter_library(queue, &kind, &helper));
    conv_call *call = malloc(sizeof *call);
    rn_status status = call ? describe((session *)helper, problem, call) : rn_out_of_memory();
    if (status == RN_OK)
        *out = &call->base;
    else if (call)
        call_free(&call->base);
    return rn_cuda_leave_library(queue, status);
}

static rn_status convolve(const session *s, const conv_call *call, const rn_span *operands)
{
    const rn_cudnn_api *api = &s->api;
    const float one = 1, zero = 0;
    void *x = rn_cuda_pointer(operands[RN_LIBRARY_X]), *w = rn_cuda_pointer(operands[RN_LIBRARY_W]);
    void *y = rn_cuda_pointer(operands[RN_LIBRARY_Y]), *workspace = rn_cuda_workspace(operands);
    size_t room = call->base.workspace_bytes - RN_WORKSPACE_ALIGNMENT;
    if (call->bias)
        RN_TRY_LIBRARY(cudnnConvolutionBiasActivationForward, s->handle, &one, call->x, x, call->w,
                       w, call->conv, ALGORITHM, workspace, room, &zero, call->y, y, call->bias,
                       rn_cuda_pointer(operands[RN_LIBRARY_BIAS]), call->activation, call->y, y);
    else
        RN_TRY_LIBRARY(cudnnConvolutionForward, s->handle, &one, call->x, x, call->w, w, call->conv,
                       ALGORITHM, workspace, room, &zero, call->y, y);
    return RN_OK;
}

static rn_status run(rn_gpu_queue *queue, rn_library_call *call, const rn_span *operands)
{
    rn_cuda_helper *helper;
    RN_TRY(rn_cuda_enter_library(queue, &kind, &helper));
    return rn_cuda_leave_library(queue, convolve((session *)helper, (conv_call *)call, operands));
}

const rn_library rn_cudnn = {"cudnn", true, call_new, run, call_free};
