/* step.h: how a back end describes the work for a node.
 *
 * The planner walks the graph from its outputs backwards, and asks for a node only if some step
 * reads its result. So a back end claims a run of nodes simply by reading further up: a conv step
 * that reads the input of the transpose before it makes that transpose vanish.
 *
 * A back end is never asked for constants, reshapes, nodes whose outputs are all empty, or copies
 * that are contiguous: the planner has those in hand. Inputs may still be empty. */
#ifndef RN_PLAN_STEP_H
#define RN_PLAN_STEP_H

#include "plan/backend.h"

typedef enum { RN_ACCESS_READ, RN_ACCESS_WRITE, RN_ACCESS_SCRATCH, RN_ACCESS_WEIGHT } rn_access;

typedef struct {
    rn_access access; /* WEIGHT for every constant: nothing writes it while plans run */
    size_t bytes;
    rn_value *value;      /* NULL for scratch memory and packed constants */
    struct rn_slot *slot; /* the planner's own */
    size_t slot_offset;
} rn_operand;

struct rn_step {
    /* Set by the back end. `run` does the work, or puts it on the queue, and never allocates. */
    rn_status (*run)(const rn_step *step, rn_queue *queue);
    void *state;                    /* from rn_draft_alloc */
    void (*release)(rn_step *step); /* optional; called once, even if the step is discarded */

    const rn_node *node;  /* lives as long as the step */
    rn_operand *operands; /* in the order of their declaration */
    rn_span *spans;       /* where they are; valid in `run` and `record` */
    int operand_count;

    rn_device *device;
    rn_step_info info;
};

/* The functions below keep the first failure in the draft and are harmless afterwards, so a back
 * end need not check them; only a NULL from rn_draft_alloc must be. */
struct rn_draft {
    rn_device *device;
    rn_queue *queue; /* the session's, idle while planning */
    const rn_settings *settings;
    rn_graph *graph;
    rn_status status;
};

/* Zeroed memory, aligned to 16 bytes, that lives as long as the plan. */
void *rn_draft_alloc(rn_draft *draft, size_t bytes);

/* Starts a step; `kernel` names the variant for reports, and is copied. A node may take several
 * steps, which run in the order of these calls. Never NULL. */
rn_step *rn_draft_step(rn_draft *draft, const char *kernel);

/* Each of these declares an operand of the latest step, and returns its index. What a step writes
 * overlaps nothing else that it uses. The span of an empty operand is valid, but has no bytes. */

/* Any value; a constant arrives folded, in its plain layout. */
int rn_draft_read(rn_draft *draft, rn_value *value);

/* An output of the node. The node's steps together write all of each, used or not. Or else the one
 * output of a later node, whose own steps are then dropped. */
int rn_draft_write(rn_draft *draft, rn_value *value);

/* Uninitialised memory that lasts for this step. */
int rn_draft_scratch(rn_draft *draft, size_t bytes);

/* A value outside the graph, to pass data between the steps of one node; write it, then read it. */
rn_value *rn_draft_temporary(rn_draft *draft, rn_type type, rn_shape shape);

/* Constants in a layout of the back end's own. The device caches the result under the sources'
 * identity and `layout`, and only calls `pack` on a miss. */
#define RN_MAX_PACK_SOURCES 4
typedef struct {
    const char *layout; /* names the layout, with every parameter that shapes or fills it */
    rn_value *sources[RN_MAX_PACK_SOURCES]; /* constants or NULL */
    size_t bytes;

    /* Fills zeroed, aligned host memory from the sources' folded elements, before this call
     * returns. */
    void (*pack)(const void *context, const void *const *sources, void *packed);
    const void *context;
} rn_packing;

int rn_draft_packed(rn_draft *draft, const rn_packing *packing);

/* A small constant's elements, for decisions at plan time. NULL on failure. */
const void *rn_draft_fold(rn_draft *draft, rn_value *constant);

/* Counts a claimed producer's arithmetic towards the latest step. */
void rn_draft_claim(rn_draft *draft, const rn_node *producer);

/* The node's steps so far, until the next one is started. */
rn_step *const *rn_draft_steps(rn_draft *draft, size_t *count);

/* Discards them, so that the back end can try another way. */
void rn_draft_drop(rn_draft *draft);

/* If one of the node's steps so far has a kernel that the `exclude` option names, discards them all
 * and returns true: the back end may then try another way. One that does not ask loses the node to
 * the CPU, or on the host to the reference kernel. */
bool rn_draft_drop_excluded(rn_draft *draft);

/* On a GPU every operand starts at a multiple of this many bytes: the planner makes no other views,
 * and the session copies a caller's tensor that is not aligned. On the host, only alignment to the
 * element size is promised, and kernels must not touch a byte outside their operands. */
#define RN_GPU_ALIGNMENT 16

/* For steps on the host. */
static inline void *rn_step_pointer(const rn_step *step, int operand)
{
    return (char *)step->spans[operand].buffer + step->spans[operand].offset;
}

/* Drafts one host step that runs the node's reference kernel. */
rn_status rn_draft_reference(rn_draft *draft, const rn_node *node);

#endif
