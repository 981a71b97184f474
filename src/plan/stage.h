/* stage.h: what the files behind program.h share.
 *
 * Stages pass tensors through registers. A run's arguments fill the first ones, and every stage
 * appends its outputs, so along one path of the tree each register is written once. */
#ifndef RN_PLAN_STAGE_H
#define RN_PLAN_STAGE_H

#include "plan/program.h"

typedef struct rn_repeat rn_repeat;

typedef enum { RN_STAGE_READ, RN_STAGE_LOOP, RN_STAGE_END } rn_stage_kind;

typedef struct rn_stage {
    rn_arena arena; /* holds the arrays below */
    struct rn_stage *parent, *children, *sibling;
    struct rn_stage *older; /* the list of all the program's stages */
    uint64_t last_run;

    rn_hash key;    /* of the arguments' forms for a root, else of `reply` */
    rn_bytes reply; /* what the parent read */

    rn_plan *plan; /* NULL if there is nothing to compute */
    int *reads;    /* the register of each of the plan's inputs */
    int read_count;
    rn_array *outputs; /* go to the registers from `first_register` on */
    int output_count, first_register;
    rn_span *spans; /* room for the plan's inputs, then its outputs */

    rn_stage_kind kind;
    int *operands;        /* registers. READ: the one to read. LOOP: see rn_repeat_operands */
    rn_repeat *repeat;    /* LOOP; its results take the registers after the outputs */
    rn_argument *results; /* END; they point into `outputs` */
    int *updated; /* END; for each output, the plan's input that it may be written over, or -1 */
} rn_stage;

struct rn_program {
    rn_program_spec spec;
    rn_stage *roots, *newest;
    size_t stage_count;
    uint64_t runs;
    int64_t most_trips; /* for a loop's body: how many runs its longest loop has made */

    rn_array *registers;
    rn_block *blocks; /* the memory of each register that a stage writes */
    int register_capacity;

    /* The run under way, or the latest. */
    const rn_argument *arguments;
    const rn_array *targets;
    rn_hash key; /* of the stage that comes next */
    rn_stage **path;
    size_t path_length, path_capacity;
    void *reply; /* what the last stage on the path read */
    size_t reply_size, reply_capacity;
};

/* What a LOOP stage reads, for each result. It has no padding, so its bytes can be hashed. */
typedef struct {
    int64_t type; /* RN_TYPE_UNKNOWN for a collected result after no trip */
    int64_t rank, dims[RN_MAX_RANK];
} rn_form;

/* Lowers from the start, follows the path that has been run, and builds and runs the rest. */
rn_status rn_program_trace(rn_program *program);

/* Lowers into an empty graph, whose outputs become the results, without running anything. Fails if
 * that takes stages, or a result is no tensor. The graph is not tidy. The caller frees it. */
rn_status rn_lower_whole(const rn_program_spec *spec, const rn_argument *in, rn_graph *graph);

/* Makes an empty stage to follow the path, which the tree does not hold yet. The caller frees it,
 * even on failure. */
rn_status rn_stage_new(rn_program *program, rn_stage **out);
void rn_stage_free(rn_stage *stage);

/* Puts a finished stage in the tree, which then owns it whatever the outcome, and runs it. */
rn_status rn_stage_add(rn_program *program, rn_stage *stage);

rn_status rn_program_reserve(rn_program *program, int register_count);

/* ---- repeat.c: a loop's body as a program of its own ---- */

/* The values that a loop needs at run time: the limit and the first condition if it has them, the
 * carried values, and the invariant ones that are not constant. `out` has room for two more than
 * the loop's `in`. Returns their number. */
int rn_repeat_operands(const rn_loop *loop, rn_value **out);

/* `spec` and `outer` are those of the trace that has met the loop, and `copies` is
 * for rn_graph_import from `outer`. The caller frees *out, whatever
 * the outcome. */
rn_status rn_repeat_new(const rn_program_spec *spec, const rn_graph *outer, rn_value **copies,
                        const rn_repetition *repetition, rn_repeat **out);
void rn_repeat_free(rn_repeat *repeat); /* accepts NULL */

int rn_repeat_result_count(const rn_repeat *repeat);
const rn_program *rn_repeat_program(const rn_repeat *repeat);

/* `operands` index `registers`. The results belong to `repeat`. */
rn_status rn_repeat_run(rn_repeat *repeat, const rn_array *registers, const int *operands,
                        rn_array *results);

#endif
