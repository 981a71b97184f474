/* epilogue.h: from an operator's words to the node's output.
 *
 * Products finish each block while it is in L1, and the commonest epilogues while it is still in
 * registers. Other operators write all of their words, and a phase of its own finishes them. */
#ifndef RN_CPU_EPILOGUE_H
#define RN_CPU_EPILOGUE_H

#include "cpu/formula.h"

typedef struct {
    int words; /* where the operator writes its dense result */
    int out;
} rn_cpu_result;

rn_cpu_result rn_cpu_declare_result(rn_cpu_draft *d);
void rn_cpu_finish_result(rn_cpu_draft *d, rn_cpu_result result);

/* As rn_cpu_declare_result, for an operator that has no epilogue and writes the output's own type.
 */
rn_cpu_result rn_cpu_declare_output(rn_cpu_draft *d);

/* One word for each column, or one for all. */
typedef struct {
    int operand; /* RN_NO_OPERAND for `constant` */
    bool per_column;
    int32_t constant;
} rn_cpu_parameter;

typedef struct {
    rn_cpu_parameter multiplier, shift;
    bool fixed_point;
    int32_t zero, low, high;
} rn_cpu_requantizer;

typedef struct {
    int out, bias, addend;
    int64_t columns, addend_pitch;
    float low, high;

    /* With one of these, sums go through a buffer. */
    const rn_formula *formula;
    const rn_cpu_requantizer *requantizer;
} rn_cpu_epilogue;

/* A block that goes through a buffer has at most this many elements. */
#define RN_CPU_BUFFER_WORDS 6144
typedef struct {
    _Alignas(64) int32_t words[RN_CPU_BUFFER_WORDS + RN_GROUP];
} rn_cpu_buffer;

static inline bool rn_cpu_is_buffered(const rn_cpu_epilogue *epilogue)
{
    return epilogue->formula || epilogue->requantizer;
}

/* Whether the node's epilogue needs no buffer. */
bool rn_cpu_fits_sink(const rn_node *node);

/* Declares the output, the bias and the epilogue's inputs of the node, which is a product. */
rn_cpu_epilogue rn_cpu_plan_epilogue(rn_cpu_draft *d);

/* For a claimed product of floats whose epilogue has no inputs: its bias, and a clamp or else a
 * formula for rn_formula_apply. */
rn_cpu_epilogue rn_cpu_plan_activation(rn_cpu_draft *d, const rn_node *producer);

/* One that stores sums as they are. */
rn_cpu_epilogue rn_cpu_no_epilogue(int out, int64_t columns);

/* Where a kernel sends a block, and what to call when it has. */
rn_sink rn_cpu_sink(const rn_cpu_epilogue *epilogue, const rn_cpu_range *range, rn_cpu_block block,
                    rn_cpu_buffer *buffer);
void rn_cpu_finish_block(const rn_cpu_epilogue *epilogue, const rn_cpu_range *range,
                         rn_cpu_block block, rn_cpu_buffer *buffer);

#endif
