/* library_api.h: the part of cuDNN and of cuBLASLt that runnel calls, declared as in api.h. */
#ifndef RN_GPU_CUDA_LIBRARY_API_H
#define RN_GPU_CUDA_LIBRARY_API_H

#include "gpu/cuda/api.h"

#define RN_LIBRARY_CONSTANTS(X)                            \
    X(CUDNN_ACTIVATION_IDENTITY, 5)                        \
    X(CUDNN_ACTIVATION_RELU, 1)                            \
    X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1) \
    X(CUDNN_CROSS_CORRELATION, 1)                          \
    X(CUDNN_DATA_BFLOAT16, 9)                              \
    X(CUDNN_DATA_FLOAT, 0)                                 \
    X(CUDNN_DATA_HALF, 2)                                  \
    X(CUDNN_FMA_MATH, 3)                                   \
    X(CUDNN_PROPAGATE_NAN, 1)                              \
    X(CUDNN_TENSOR_NHWC, 1)                                \
    X(CUDNN_TENSOR_OP_MATH, 1)                             \
    X(CUBLAS_COMPUTE_32F, 68)                              \
    X(CUBLAS_OP_N, 0)                                      \
    X(CUBLAS_OP_T, 1)                                      \
    X(CUBLASLT_EPILOGUE_BIAS, 4)                           \
    X(CUBLASLT_EPILOGUE_RELU_BIAS, 6)                      \
    X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                \
    X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                    \
    X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                      \
    X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                      \
    X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)         \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)       \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)       \
    X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)       \
    X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)               \
    X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)      \
    X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)           \
    X(CUDA_R_16BF, 14)                                     \
    X(CUDA_R_16F, 2)                                       \
    X(CUDA_R_32F, 0)

#ifndef RN_VENDOR_HEADERS
enum { RN_LIBRARY_CONSTANTS(RN_CONSTANT_ENUMERATOR) };

typedef int cudnnStatus_t, cudnnDataType_t, cudnnTensorFormat_t, cudnnConvolutionMode_t;
typedef int cudnnMathType_t, cudnnActivationMode_t, cudnnNanPropagation_t;
typedef int cudnnConvolutionFwdAlgo_t;
typedef struct cudnnContext *cudnnHandle_t;
typedef struct cudnnTensorStruct *cudnnTensorDescriptor_t;
typedef struct cudnnFilterStruct *cudnnFilterDescriptor_t;
typedef struct cudnnConvolutionStruct *cudnnConvolutionDescriptor_t;
typedef struct cudnnActivationStruct *cudnnActivationDescriptor_t;

typedef int cublasStatus_t, cublasComputeType_t, cudaDataType, cublasLtMatmulDescAttributes_t;
typedef int cublasLtMatrixLayoutAttribute_t, cublasLtMatmulPreferenceAttributes_t;
typedef struct cublasLtContext *cublasLtHandle_t;
typedef struct cublasLtMatmulDesc *cublasLtMatmulDesc_t;
typedef struct cublasLtMatrixLayout *cublasLtMatrixLayout_t;
typedef struct cublasLtMatmulPreference *cublasLtMatmulPreference_t;

typedef struct {
    uint64_t data[8];
} cublasLtMatmulAlgo_t;

typedef struct {
    cublasLtMatmulAlgo_t algo;
    size_t workspaceSize;
    int unused[6];
} cublasLtMatmulHeuristicResult_t;
#endif

/* clang-format off */
#define RN_CUDNN_SYMBOLS(X) \
    X(size_t, cudnnGetVersion, (void)) \
    X(cudnnStatus_t, cudnnCreate, (cudnnHandle_t *)) \
    X(cudnnStatus_t, cudnnDestroy, (cudnnHandle_t)) \
    X(cudnnStatus_t, cudnnSetStream, (cudnnHandle_t, CUstream)) \
    X(cudnnStatus_t, cudnnCreateTensorDescriptor, (cudnnTensorDescriptor_t *)) \
    X(cudnnStatus_t, cudnnDestroyTensorDescriptor, (cudnnTensorDescriptor_t)) \
    X(cudnnStatus_t, cudnnSetTensorNdDescriptor, (cudnnTensorDescriptor_t, cudnnDataType_t, int, \
        const int *, const int *)) \
    X(cudnnStatus_t, cudnnCreateFilterDescriptor, (cudnnFilterDescriptor_t *)) \
    X(cudnnStatus_t, cudnnDestroyFilterDescriptor, (cudnnFilterDescriptor_t)) \
    X(cudnnStatus_t, cudnnSetFilterNdDescriptor, (cudnnFilterDescriptor_t, cudnnDataType_t, \
        cudnnTensorFormat_t, int, const int *)) \
    X(cudnnStatus_t, cudnnCreateConvolutionDescriptor, (cudnnConvolutionDescriptor_t *)) \
    X(cudnnStatus_t, cudnnDestroyConvolutionDescriptor, (cudnnConvolutionDescriptor_t)) \
    X(cudnnStatus_t, cudnnSetConvolutionNdDescriptor, (cudnnConvolutionDescriptor_t, int, \
        const int *, const int *, const int *, cudnnConvolutionMode_t, cudnnDataType_t)) \
    X(cudnnStatus_t, cudnnSetConvolutionGroupCount, (cudnnConvolutionDescriptor_t, int)) \
    X(cudnnStatus_t, cudnnSetConvolutionMathType, (cudnnConvolutionDescriptor_t, cudnnMathType_t)) \
    X(cudnnStatus_t, cudnnCreateActivationDescriptor, (cudnnActivationDescriptor_t *)) \
    X(cudnnStatus_t, cudnnDestroyActivationDescriptor, (cudnnActivationDescriptor_t)) \
    X(cudnnStatus_t, cudnnSetActivationDescriptor, (cudnnActivationDescriptor_t, \
        cudnnActivationMode_t, cudnnNanPropagation_t, double)) \
    X(cudnnStatus_t, cudnnGetConvolutionForwardWorkspaceSize, (cudnnHandle_t, \
        cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t, \
        cudnnTensorDescriptor_t, cudnnConvolutionFwdAlgo_t, size_t *)) \
    X(cudnnStatus_t, cudnnConvolutionForward, (cudnnHandle_t, const void *, \
        cudnnTensorDescriptor_t, const void *, cudnnFilterDescriptor_t, const void *, \
        cudnnConvolutionDescriptor_t, cudnnConvolutionFwdAlgo_t, void *, size_t, const void *, \
        cudnnTensorDescriptor_t, void *)) \
    X(cudnnStatus_t, cudnnConvolutionBiasActivationForward, (cudnnHandle_t, const void *, \
        cudnnTensorDescriptor_t, const void *, cudnnFilterDescriptor_t, const void *, \
        cudnnConvolutionDescriptor_t, cudnnConvolutionFwdAlgo_t, void *, size_t, const void *, \
        cudnnTensorDescriptor_t, const void *, cudnnTensorDescriptor_t, const void *, \
        cudnnActivationDescriptor_t, cudnnTensorDescriptor_t, void *))

#define RN_CUBLASLT_SYMBOLS(X) \
    X(size_t, cublasLtGetVersion, (void)) \
    X(cublasStatus_t, cublasLtCreate, (cublasLtHandle_t *)) \
    X(cublasStatus_t, cublasLtDestroy, (cublasLtHandle_t)) \
    X(cublasStatus_t, cublasLtMatmulDescCreate, (cublasLtMatmulDesc_t *, cublasComputeType_t, \
        cudaDataType)) \
    X(cublasStatus_t, cublasLtMatmulDescDestroy, (cublasLtMatmulDesc_t)) \
    X(cublasStatus_t, cublasLtMatmulDescSetAttribute, (cublasLtMatmulDesc_t, \
        cublasLtMatmulDescAttributes_t, const void *, size_t)) \
    X(cublasStatus_t, cublasLtMatrixLayoutCreate, (cublasLtMatrixLayout_t *, cudaDataType, \
        uint64_t, uint64_t, int64_t)) \
    X(cublasStatus_t, cublasLtMatrixLayoutDestroy, (cublasLtMatrixLayout_t)) \
    X(cublasStatus_t, cublasLtMatrixLayoutSetAttribute, (cublasLtMatrixLayout_t, \
        cublasLtMatrixLayoutAttribute_t, const void *, size_t)) \
    X(cublasStatus_t, cublasLtMatmulPreferenceCreate, (cublasLtMatmulPreference_t *)) \
    X(cublasStatus_t, cublasLtMatmulPreferenceDestroy, (cublasLtMatmulPreference_t)) \
    X(cublasStatus_t, cublasLtMatmulPreferenceSetAttribute, (cublasLtMatmulPreference_t, \
        cublasLtMatmulPreferenceAttributes_t, const void *, size_t)) \
    X(cublasStatus_t, cublasLtMatmulAlgoGetHeuristic, (cublasLtHandle_t, cublasLtMatmulDesc_t, \
        cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, \
        cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int, \
        cublasLtMatmulHeuristicResult_t *, int *)) \
    X(cublasStatus_t, cublasLtMatmul, (cublasLtHandle_t, cublasLtMatmulDesc_t, const void *, \
        const void *, cublasLtMatrixLayout_t, const void *, cublasLtMatrixLayout_t, const void *, \
        const void *, cublasLtMatrixLayout_t, void *, cublasLtMatrixLayout_t, \
        const cublasLtMatmulAlgo_t *, void *, size_t, CUstream))
/* clang-format on */

typedef struct {
    RN_CUDNN_SYMBOLS(RN_SYMBOL_FIELD)
} rn_cudnn_api;

typedef struct {
    RN_CUBLASLT_SYMBOLS(RN_SYMBOL_FIELD)
} rn_cublaslt_api;

/* Calls a function of either library through `api`, and returns from the caller if it fails. */
#define RN_TRY_LIBRARY(function, ...)                                                      \
    do {                                                                                   \
        int result_ = (int)api->function(__VA_ARGS__);                                     \
        if (result_ != 0)                                                                  \
            return rn_fail(RN_ERR_DEVICE, "%s failed with status %d", #function, result_); \
    } while (0)

#endif
