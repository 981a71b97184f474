/* cublaslt.c: stands in for cuBLASLt's products of column-major matrices. */
#include <string.h>

#include "libraries.h"

typedef struct {
    int type;
    int32_t batches;
    int64_t rows, columns, leading, batch_stride;
} layout;

typedef struct {
    int32_t transposes_a, transposes_b, epilogue;
    const void *bias;
} product;

// NOLINTBEGIN(misc-unused-parameters, bugprone-macro-parentheses): NVIDIA's signatures

#define DESTROY(kind)                         \
    int cublasLt##kind##Destroy(void *object) \
    {                                         \
        return library_destroy(object);       \
    }

DESTROY()
DESTROY(MatmulDesc)
DESTROY(MatrixLayout)
DESTROY(MatmulPreference)

#define SET(field) (size == sizeof(field) ? (memcpy(&(field), value, size), 0) : BAD_PARAMETER)

size_t cublasLtGetVersion(void)
{
    return 130000;
}

int cublasLtCreate(void **handle)
{
    return library_create(handle, 1);
}

int cublasLtMatmulPreferenceCreate(void **preference)
{
    return library_create(preference, 1);
}

int cublasLtMatmulPreferenceSetAttribute(void *preference, int which, const void *value,
                                         size_t size)
{
    return size == (which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4) ? 0 : BAD_PARAMETER;
}

int cublasLtMatmulDescCreate(void **out, int sum_type, int scale_type)
{
    bool is_float = sum_type == CUBLAS_COMPUTE_32F && scale_type == CUDA_R_32F;
    return is_float ? library_create(out, sizeof(product)) : NOT_SUPPORTED;
}

int cublasLtMatmulDescSetAttribute(product *p, int which, const void *value, size_t size)
{
    switch (which) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return SET(p->transposes_a);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return SET(p->transposes_b);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return SET(p->epilogue);
    default:
        return which == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? SET(p->bias) : NOT_SUPPORTED;
    }
}

int cublasLtMatrixLayoutCreate(void **out, int type, int64_t rows, int64_t columns, int64_t leading)
{
    int status = leading >= rows ? library_create(out, sizeof(layout)) : BAD_PARAMETER;
    if (status == 0)
        *(layout *)*out = (layout){type, 1, rows, columns, leading};
    return status;
}

int cublasLtMatrixLayoutSetAttribute(layout *l, int which, const void *value, size_t size)
{
    return which == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? SET(l->batches) : SET(l->batch_stride);
}

static int64_t depth_of(const product *p, const layout *a)
{
    return p->transposes_a ? a->rows : a->columns;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, const product *p, const layout *a, const layout *b,
                                   const layout *c, const layout *d, void *preference, int wanted,
                                   cublasLtMatmulHeuristicResult_t *results, int *found)
{
    bool fits = d->rows == (p->transposes_a ? a->columns : a->rows) &&
                d->columns == (p->transposes_b ? b->rows : b->columns) &&
                depth_of(p, a) == (p->transposes_b ? b->columns : b->rows) &&
                a->batches == d->batches && b->batches == d->batches;
    results->workspaceSize = WORKSPACE_BYTES;
    *found = 1;
    return fits ? 0 : BAD_PARAMETER;
}

static int64_t offset_of(const layout *l, bool transposed, int64_t batch, int64_t row,
                         int64_t column)
{
    return batch * l->batch_stride +
           (transposed ? row * l->leading + column : column * l->leading + row);
}

int cublasLtMatmul(void *handle, const product *p, const float *alpha, const void *a_data,
                   const layout *a, const void *b_data, const layout *b, const float *beta,
                   const void *c_data, const layout *c, void *d_data, const layout *d,
                   const void *algorithm, void *workspace, size_t bytes, void *stream)
{
    int status = stream && *beta == 0 ? library_begin_work(workspace, bytes) : BAD_PARAMETER;
    for (int64_t i = 0; status == 0 && i < d->batches * d->rows * d->columns; i++) {
        int64_t row = i % d->rows, column = i / d->rows % d->columns,
                batch = i / d->rows / d->columns;
        float sum = 0;
        for (int64_t k = 0; k < depth_of(p, a); k++)
            sum += library_load(a->type, a_data, offset_of(a, p->transposes_a, batch, row, k)) *
                   library_load(b->type, b_data, offset_of(b, p->transposes_b, batch, k, column));
        sum = *alpha * sum +
              (p->epilogue & CUBLASLT_EPILOGUE_BIAS ? library_load(d->type, p->bias, row) : 0);
        bool is_cut = p->epilogue == CUBLASLT_EPILOGUE_RELU_BIAS && sum < 0;
        library_store(d->type, d_data, offset_of(d, false, batch, row, column), is_cut ? 0 : sum);
    }
    return status;
}

// NOLINTEND(misc-unused-parameters, bugprone-macro-parentheses)
