/* cublaslt.c: matrix products through cuBLASLt.
 *
 * Its matrices are column-major, so it sees each of ours transposed, and computes y' = w' x'. */
#include <stdlib.h>

#include "gpu/cuda/libraries.h"
#include "gpu/cuda/library_api.h"
#include "plan/step.h"

#define MAX_WORKSPACE_BYTES ((uint64_t)32 << 20) /* NVIDIA's advice for Hopper */

typedef struct {
    rn_cuda_helper base;
    rn_cublaslt_api api;
    cublasLtHandle_t handle;
    CUstream stream;
} session;

typedef struct {
    rn_library_call base;
    rn_cublaslt_api api;
    bool has_bias;
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t x, w, y;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t chosen;
} matmul_call;

static rn_status open_session(rn_cuda_helper *helper, rn_dylib *library, CUstream stream)
{
    session *s = (session *)helper;
    rn_cublaslt_api *api = &s->api;
    const char *missing = NULL;
    RN_CUBLASLT_SYMBOLS(RN_SYMBOL_BIND)
    s->stream = stream;
    return missing || api->cublasLtCreate(&s->handle) != 0 ? RN_ERR_DEVICE : RN_OK;
}

static void close_session(rn_cuda_helper *helper)
{
    session *s = (session *)helper;
    s->api.cublasLtDestroy(s->handle);
}

static const rn_cuda_helper_kind kind = {
    "libcublasLt", 0, "cublas", "RUNNEL_CUBLASLT_LIBRARY", sizeof(session), open_session,
    close_session};

/* ---- Descriptors ---- */

/* One of our row-major matrices, as it is before any transposition. */
typedef struct {
    int64_t rows, columns;
    bool is_transposed, is_shared;
} matrix;

static rn_status describe_matrix(const rn_cublaslt_api *api, const rn_library_problem *problem,
                                 matrix m, cublasLtMatrixLayout_t *out)
{
    rn_type type = problem->type;
    cudaDataType data = type == RN_F16 ? CUDA_R_16F : type == RN_BF16 ? CUDA_R_16BF : CUDA_R_32F;
    int64_t line = m.is_transposed ? m.rows : m.columns, count = m.rows * m.columns;
    int64_t stride = m.is_shared ? 0 : count;
    int32_t batches = (int32_t)problem->matmul.batches;
    RN_TRY_LIBRARY(cublasLtMatrixLayoutCreate, out, data, (uint64_t)line, (uint64_t)(count / line),
                   line);
    if (batches == 1)
        return RN_OK;
    RN_TRY_LIBRARY(cublasLtMatrixLayoutSetAttribute, *out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                   &batches, sizeof batches);
    RN_TRY_LIBRARY(cublasLtMatrixLayoutSetAttribute, *out,
                   CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride);
    return RN_OK;
}

static rn_status set_word(const matmul_call *call, cublasLtMatmulDescAttributes_t which,
                          int32_t word)
{
    const rn_cublaslt_api *api = &call->api;
    RN_TRY_LIBRARY(cublasLtMatmulDescSetAttribute, call->product, which, &word, sizeof word);
    return RN_OK;
}

static rn_status set_bias(const matmul_call *call, uintptr_t address)
{
    const rn_cublaslt_api *api = &call->api;
    RN_TRY_LIBRARY(cublasLtMatmulDescSetAttribute, call->product, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                   &address, sizeof address);
    return RN_OK;
}

static rn_status describe_product(matmul_call *call, const rn_library_problem *problem)
{
    const rn_cublaslt_api *api = &call->api;
    const rn_library_matmul *m = &problem->matmul;
    RN_TRY_LIBRARY(cublasLtMatmulDescCreate, &call->product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    RN_TRY(
        set_word(call, CUBLASLT_MATMUL_DESC_TRANSA, m->w_transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    RN_TRY(
        set_word(call, CUBLASLT_MATMUL_DESC_TRANSB, m->x_transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    if (!problem->has_bias)
        return RN_OK;
    RN_TRY(set_word(call, CUBLASLT_MATMUL_DESC_EPILOGUE,
                    problem->has_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS));
    return set_bias(call, RN_GPU_ALIGNMENT); /* the choice of a kernel reads only its alignment */
}

/* Left to itself, the library assumes a wider alignment, and may keep partial sums as halves. */
static rn_status state_preference(matmul_call *call)
{
    const rn_cublaslt_api *api = &call->api;
    const uint64_t workspace = MAX_WORKSPACE_BYTES;
    const uint32_t alignment = RN_GPU_ALIGNMENT, sums = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    RN_TRY_LIBRARY(cublasLtMatmulPreferenceCreate, &call->preference);
    RN_TRY_LIBRARY(cublasLtMatmulPreferenceSetAttribute, call->preference,
                   CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
    RN_TRY_LIBRARY(cublasLtMatmulPreferenceSetAttribute, call->preference,
                   CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &sums, sizeof sums);
    for (int which = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
         which <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; which++)
        RN_TRY_LIBRARY(cublasLtMatmulPreferenceSetAttribute, call->preference, which, &alignment,
                       sizeof alignment);
    return RN_OK;
}

static rn_status describe(const session *s, const rn_library_problem *problem, matmul_call *call)
{
    const rn_cublaslt_api *api = &s->api;
    const rn_library_matmul *m = &problem->matmul;
    *call = (matmul_call){
        {&rn_cublaslt, .version = api->cublasLtGetVersion()}, *api, problem->has_bias};
    RN_TRY(describe_matrix(api, problem, (matrix){m->m, m->k, m->x_transposed, m->x_shared},
                           &call->x));
    RN_TRY(describe_matrix(api, problem, (matrix){m->k, m->n, m->w_transposed, m->w_shared},
                           &call->w));
    RN_TRY(describe_matrix(api, problem, (matrix){m->m, m->n}, &call->y));
    RN_TRY(describe_product(call, problem));
    RN_TRY(state_preference(call));
    int found = 0;
    RN_TRY_LIBRARY(cublasLtMatmulAlgoGetHeuristic, s->handle, call->product, call->w, call->x,
                   call->y, call->y, call->preference, 1, &call->chosen, &found);
    call->base.workspace_bytes = call->chosen.workspaceSize + RN_WORKSPACE_ALIGNMENT;
    return found ? RN_OK : rn_fail(RN_ERR_UNSUPPORTED, "cuBLASLt has no kernel for this product");
}

/* ---- Calls ---- */

static void call_free(rn_library_call *base)
{
    matmul_call *call = (matmul_call *)base;
    const cublasLtMatrixLayout_t layouts[] = {call->x, call->w, call->y};
    for (size_t i = 0; i < RN_COUNT_OF(layouts); i++)
        if (layouts[i])
            call->api.cublasLtMatrixLayoutDestroy(layouts[i]);
    if (call->product)
        call->api.cublasLtMatmulDescDestroy(call->product);
    if (call->preference)
        call->api.cublasLtMatmulPreferenceDestroy(call->preference);
    free(call);
}

static rn_status call_new(rn_gpu_queue *queue, const rn_library_problem *problem,
                          rn_library_call **out)
{
    rn_cuda_helper *helper;
    RN_TRY(rn_cuda_enter_library(queue, &kind, &helper));
    matmul_call *call = malloc(sizeof *call);
    rn_status status = call ? describe((session *)helper, problem, call) : rn_out_of_memory();
    if (status == RN_OK)
        *out = &call->base;
    else if (call)
        call_free(&call->base);
    return rn_cuda_leave_library(queue, status);
}

static rn_status multiply(const session *s, const matmul_call *call, const rn_span *operands)
{
    const rn_cublaslt_api *api = &s->api;
    const float one = 1, zero = 0;
    void *x = rn_cuda_pointer(operands[RN_LIBRARY_X]), *w = rn_cuda_pointer(operands[RN_LIBRARY_W]);
    void *y = rn_cuda_pointer(operands[RN_LIBRARY_Y]);
    if (call->has_bias)
        RN_TRY(set_bias(call, (uintptr_t)rn_cuda_pointer(operands[RN_LIBRARY_BIAS])));
    RN_TRY_LIBRARY(cublasLtMatmul, s->handle, call->product, &one, w, call->w, x, call->x, &zero, y,
                   call->y, y, call->y, &call->chosen.algo, rn_cuda_workspace(operands),
                   call->chosen.workspaceSize, s->stream);
    return RN_OK;
}

static rn_status run(rn_gpu_queue *queue, rn_library_call *call, const rn_span *operands)
{
    rn_cuda_helper *helper;
    RN_TRY(rn_cuda_enter_library(queue, &kind, &helper));
    return rn_cuda_leave_library(queue, multiply((session *)helper, (matmul_call *)call, operands));
}

const rn_library rn_cublaslt = {"cublaslt", false, call_new, run, call_free};
