/* passes.h: rewrites a lowered graph into the form that back ends run fastest. */
#ifndef RN_PASSES_PASSES_H
#define RN_PASSES_PASSES_H

#include "graph/graph.h"

/* How float tensors between steps are stored. Graph inputs and outputs always keep their types. */
typedef enum {
    RN_STORE_AS_DECLARED, /* but for the few 16-bit floats that feed delicate work */
    RN_STORE_WIDE,        /* 16-bit floats become float32, for devices that compute only in that */
    RN_STORE_HALF,        /* float32 activations become float16 */
} rn_storage;

typedef struct {
    rn_storage storage;

    /* Attention is fused wherever it can be, and nodes take the forms that suit the CPU's kernels.
     * For a GPU, attention is mostly spelled out. */
    bool for_host;

    /* Those that put a step on a reference kernel or another device. Fusion keeps them apart from
     * other work, or an arg-max would be slow for the sake of its cast to int64. */
    rn_type_set slow_types;
} rn_pass_options;

/* No fused node has more inputs than this, so that any kernel can bind them all. */
#define RN_MAX_FUSED_INPUTS 12

/* Takes a tidy graph and leaves a tidy one with the same inputs and outputs, in which no quantize
 * or dequantize node depends on an input. Evaluates no large constant. */
rn_status rn_optimize(rn_graph *graph, const rn_pass_options *options);

#endif
