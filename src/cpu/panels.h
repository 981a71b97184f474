/* panels.h: the right-hand side of a product, in the layout that the kernel streams. */
#ifndef RN_CPU_PANELS_H
#define RN_CPU_PANELS_H

#include "cpu/ring.h"

/* Matrices of run_count * run_length rows within a tensor. */
typedef struct {
    rn_walk matrices;
    int64_t columns, column_stride;
    int64_t run_count, run_length, row_stride;
    int32_t zero, row_zero; /* the zero points of these integers, and of the left side's */
    rn_type row_type;       /* of the left side, if its words may be other than floats */
    rn_cpu_ring *ring;      /* if not NULL, it has the lines of these dense floats */
} rn_cpu_matrices;

typedef struct {
    int operand;
    rn_words words;
    int64_t columns, run_count, run_length;
    int64_t depth; /* words in a run */
    int64_t width; /* of a panel; 1 is for the thin kernel */
    int64_t panel_bytes, panels_per_matrix;

    /* The left side's elements must have this type, and `row_shift` subtracted. Real zero is then
     * `row_zero`. */
    rn_type row_type;
    int32_t row_shift, row_zero;
    bool grouped;       /* for the kernel of that name */
    bool has_row_terms; /* a matrix ends with one more panel, whose first column gives them */
} rn_cpu_panels;

/* The `runs` of a job whose rows are contiguous. */
extern const ptrdiff_t rn_cpu_single_run;

/* Whether the kernels can multiply the node's first two inputs. */
bool rn_cpu_can_multiply(const rn_node *node, int32_t first_zero, int32_t second_zero,
                         rn_type sum_type);

/* These read a value for packing, the first densely and the second with any strides. A constant has
 * no operand, and keeps its type. */
rn_cpu_view rn_cpu_read_weights(rn_cpu_draft *d, rn_value *value);
rn_cpu_view rn_cpu_read_factor(rn_cpu_draft *d, rn_value *value);

/* Whether these would be packed as floats, and not for the thin kernel. */
bool rn_cpu_takes_float_panels(const rn_cpu_draft *d, const rn_value *value,
                               const rn_cpu_matrices *matrices);

/* `view` is what one of those returned for `value`. */
rn_cpu_panels rn_cpu_pack_panels(rn_cpu_draft *d, rn_value *value, const rn_cpu_view *view,
                                 const rn_cpu_matrices *matrices);

/* One matrix of floats, whose columns are `count` of the value's rows from `first` on. */
rn_cpu_panels rn_cpu_pack_rows_as_columns(rn_cpu_draft *d, rn_value *value, int64_t first,
                                          int64_t count);

/* A matrix for each vector of a convolution's channels, which holds several whole groups. */
rn_cpu_panels rn_cpu_pack_small_groups(rn_cpu_draft *d, rn_value *weights, const rn_cpu_view *view);

static inline void rn_cpu_multiply(const rn_cpu_panels *panels, const rn_cpu_range *range,
                                   const rn_gemm_job *job)
{
    const rn_cpu_kernels *k = range->kernels;
    (panels->grouped      ? k->grouped_gemm
     : panels->width == 1 ? k->thin_gemm
                          : k->gemm[panels->words])(job);
}

/* The panel that starts at `column` of a matrix. */
static inline const void *rn_cpu_panel(const rn_cpu_panels *panels, const rn_cpu_range *range,
                                       int64_t matrix, int64_t column)
{
    int64_t panel = matrix * panels->panels_per_matrix + column / panels->width;
    return (const char *)rn_cpu_at(range, panels->operand) + panel * panels->panel_bytes;
}

#endif
