/* library.h: a vendor's library of convs or matrix products, as a driver offers it.
 *
 * A library sees one dense problem at a time, and no graph. variants/library.c states a node as
 * such a problem, and does whatever the library leaves undone. */
#ifndef RN_GPU_LIBRARY_H
#define RN_GPU_LIBRARY_H

#include "gpu/driver.h"
#include "ops/window.h"

/* y[batch, m, n] = x[batch, m, k] w[batch, k, n] */
typedef struct {
    int64_t batches, m, n, k;
    bool x_transposed, w_transposed;
    bool x_shared, w_shared; /* one matrix serves all batches */
} rn_library_matmul;

/* The tensors are laid out as in ops/conv.h. */
typedef struct {
    rn_shape x, w, y;
    rn_window window;
    int64_t groups;
} rn_library_conv;

/* No tensor is empty, and each has fewer than 2^31 elements. Sums are float32, never TF32. */
typedef struct {
    rn_type type;  /* of every operand: RN_F32, RN_F16 or RN_BF16 */
    bool has_bias; /* a number for each column or channel is added */
    bool has_relu; /* and then, only with a bias, negative results become 0 */
    union {
        rn_library_matmul matmul;
        rn_library_conv conv;
    };
} rn_library_problem;

enum { RN_LIBRARY_X, RN_LIBRARY_W, RN_LIBRARY_Y, RN_LIBRARY_WORKSPACE, RN_LIBRARY_BIAS };

/* The first member of a library's own description of a problem. */
typedef struct {
    const rn_library *library;
    size_t workspace_bytes; /* at least 1 */
    size_t version;         /* of the library */
} rn_library_call;

struct rn_library {
    const char *name; /* in the option `libraries`, and as a step's kernel */
    bool takes_convs; /* or else matrix products */

    /* Loads the library for this queue if need be. A library that is missing or does not take the
     * problem is a failure. */
    rn_status (*call_new)(rn_gpu_queue *queue, const rn_library_problem *problem,
                          rn_library_call **out);

    /* Puts the work on that queue, or into its recording. The operands are in the order above. A
     * library may refuse a problem as late as the first run. */
    rn_status (*run)(rn_gpu_queue *queue, rn_library_call *call, const rn_span *operands);

    void (*call_free)(rn_library_call *call); /* needs neither the queue nor the device */
};

#endif
