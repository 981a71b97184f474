/* formula.h: an expression compiled to a list of lanewise kernels, run on tiles that stay in L1.
 *
 * The output is seen as a matrix, along whose rows every input is dense or repeats. */
#ifndef RN_CPU_FORMULA_H
#define RN_CPU_FORMULA_H

#include "cpu/draft.h"

/* An argument is a register if it is below RN_EXPR_MAX_TERMS, and else that far into the constants.
 * A term takes at most one register, two constants and two instructions. */
#define RN_FORMULA_MAX_CONSTANTS (2 * RN_EXPR_MAX_TERMS)

typedef struct {
    rn_lanewise *kernel;
    uint8_t target, args[3];
} rn_formula_instruction;

typedef struct {
    int operand; /* RN_NO_OPERAND for the words that come with each block */
    uint8_t target;
    rn_mover *widen;
    int32_t zero; /* which that subtracts from bytes */
    int64_t size; /* of an element */
    rn_walk rows;
    bool repeats; /* along a row */
} rn_formula_input;

typedef struct {
    rn_formula_input *inputs;
    rn_formula_instruction *instructions;
    int32_t (*constants)[RN_GROUP];
    int input_count, instruction_count, constant_count, register_count;
    uint8_t result;

    int out;
    int64_t out_size;
    rn_mover *narrow;
    int64_t rows, columns;
    double cycles; /* for each element, roughly */
} rn_formula;

typedef struct {
    int64_t row, rows, column, columns;
} rn_cpu_block;

/* Whether the node's inputs, terms and outputs all fit in words. */
bool rn_cpu_can_compute(const rn_node *node);

/* Compiles the node's expression, or without one the conversion of its result, to write the operand
 * `out`. `result` is the operand with the operator's dense words, if any: then the columns are as
 * many as can be. With `by_blocks` they are the output's last axis. NULL if the draft has failed.
 */
const rn_formula *rn_formula_compile(rn_cpu_draft *d, int out, int result, bool by_blocks);

/* `results` holds the block's dense words and RN_GROUP more, if compiled by blocks. */
void rn_formula_run(const rn_formula *formula, const rn_cpu_range *range, rn_cpu_block block,
                    const void *results);

/* Applies a formula that reads only the result, in place, to whole groups of words. */
void rn_formula_apply(const rn_formula *formula, const rn_cpu_range *range, void *words,
                      int64_t count);

/* For an operation that has no vector kernel. */
rn_lanewise *rn_formula_scalar_kernel(rn_expr_op op, bool integer);

#endif
