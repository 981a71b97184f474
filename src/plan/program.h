/* program.h: a function of tensors of any shape, run through a bounded cache of plans.
 *
 * The function is lowered anew for each combination of argument types and shapes. Where lowering
 * needs numbers that depend on the arguments, the graph so far becomes a stage: it is planned and
 * run, the numbers are read, and lowering goes on. The cache is thus a tree. The arguments' shapes
 * pick a root, and what each stage reads picks the next. */
#ifndef RN_PLAN_PROGRAM_H
#define RN_PLAN_PROGRAM_H

#include "import/lowering.h"
#include "plan/plan.h"

typedef struct rn_program rn_program;

/* A dense tensor in the memory of the engine's main device. */
typedef struct {
    rn_type type;
    rn_shape shape;
    rn_span span;
} rn_array;

static inline size_t rn_array_bytes(const rn_array *array)
{
    return (size_t)rn_shape_count(&array->shape) * rn_type_size(array->type);
}

static inline bool rn_same_form(const rn_array *a, const rn_array *b)
{
    return a->type == b->type && rn_shape_equal(&a->shape, &b->shape);
}

typedef enum { RN_ARGUMENT_NOTHING, RN_ARGUMENT_TENSOR, RN_ARGUMENT_SEQUENCE } rn_argument_kind;

/* An argument or a result. */
typedef struct {
    rn_argument_kind kind;
    rn_type type; /* of a sequence's items, which matters when it has none */
    int count;    /* of arrays: 0, 1 or any */
    const rn_array *arrays;
} rn_argument;

static inline rn_argument rn_tensor_argument(const rn_array *array)
{
    return (rn_argument){RN_ARGUMENT_TENSOR, array->type, 1, array};
}

typedef struct {
    rn_engine *engine;
    const rn_model *model;

    /* Lowers the function. A result that it leaves NULL is nothing. */
    void (*body)(rn_lowering *lowering, const void *context, rn_value *const *in, rn_value **out);
    const void *context;
    int in_count, out_count;
    bool varies; /* the arguments are expected to come in several shapes */

    /* NULL, or for each result an argument, or -1. The result is written over that argument if the
     * graph updates it in place. Each run reads this anew. */
    const int *heirs;

    /* May be NULL. Sees the results' forms before any is written, and can fail the run. */
    rn_status (*check)(const void *context, const rn_argument *in, const rn_argument *results);
} rn_program_spec;

/* Everything that `spec` points to must outlive the program. */
rn_status rn_program_new(const rn_program_spec *spec, rn_program **out);

/* The main queue must be idle. Accepts NULL. */
void rn_program_free(rn_program *program);

/* Puts the last stage on the main queue, having run the others. The results belong to the program
 * and last until its next run. No argument may lie in them; see rn_program_owns.
 *
 * `targets` is NULL, or has an entry for each result. A tensor result with the entry's type and
 * shape is written there instead. */
rn_status rn_program_run(rn_program *program, const rn_argument *in, const rn_array *targets,
                         const rn_argument **out);

/* Whether these bytes may overlap memory that a run writes. */
bool rn_program_owns(const rn_program *program, rn_span span, size_t bytes);

/* Visits the plans of the latest run in order; for a loop, those of its last trip. */
void rn_program_visit_plans(const rn_program *program,
                            void (*visit)(void *context, const rn_plan *plan), void *context);

/* Lowers into an empty graph as far as that goes without running anything, to estimate the work.
 * The graph is not tidy. The caller frees it. */
void rn_program_sketch(const rn_program *program, const rn_argument *in, rn_graph *graph);

#endif
