/* graph.h: a pure dataflow graph of core operators, in which every shape is a plain number.
 *
 * Constants are folded lazily. A node whose inputs are all constant stays in the graph, where
 * passes can see it, and is only evaluated when somebody needs its numbers (fold.h). */
#ifndef RN_GRAPH_GRAPH_H
#define RN_GRAPH_GRAPH_H

#include "base/arena.h"
#include "base/hash.h"
#include "base/limits.h"
#include "graph/expr.h"
#include "graph/shape.h"

#define RN_MAX_OUTPUTS 3

typedef struct rn_builder rn_builder;
typedef struct rn_node rn_node;

/* A dense row-major tensor: a graph input, stored data, or the result of a node. */
typedef struct rn_value {
    rn_type type;
    rn_shape shape;
    int id;            /* below the graph's value_count; indexes side tables */
    rn_node *producer; /* NULL for inputs and stored data */

    bool constant;    /* depends on no graph input */
    bool from_shape;  /* a constant derived from an extent that may differ in the next plan */
    const void *data; /* fold.h's own: stored data, or the memo of an evaluation */
    bool borrowed;    /* `data` belongs to the model, and may be misaligned */
    bool mapped;      /* ...and lies in a mapped file */
    bool has_key;     /* fold.h's own */
    rn_hash key;

    /* Set by rn_graph_tidy. A node that reads the value twice is listed twice. */
    rn_node **users;
    int user_count;
    bool is_output;

    struct rn_value *replacement; /* set by a pass; rn_graph_tidy redirects all readers to it */
} rn_value;

/* What a reference kernel works on: dense aligned memory for each input (NULL where the node's is)
 * and output. Outputs overlap nothing, except as `updated_input` allows. */
typedef struct {
    const void *const *in;
    void *const *out;
    void *scratch;
} rn_call;

/* A core operator; src/ops has one file for each.
 *
 * The width of a float is a matter of storage. Unless its header says otherwise, an operator that
 * takes floats takes any mix of RN_F32, RN_F16 and RN_BF16 in its inputs and outputs, and computes
 * in float32 or better. RN_F64 does not mix. */
typedef struct {
    const char *name;
    size_t attrs_size;   /* attributes are plain data, without pointers */
    bool takes_epilogue; /* such an operator has one output */
    bool is_view;        /* its one output is the bytes of its first input */

    /* Checks attributes and inputs, raising through `b` if they are wrong, and makes the outputs
     * with rn_add_output. A node that passes is safe to run. */
    void (*infer)(rn_builder *b, rn_node *node);

    /* Prints every attribute that affects the result: the text is part of a constant's cache key.
     * NULL if there are none. */
    void (*describe)(const rn_node *node, rn_text *text);

    /* The plain kernel: constant folder, test oracle and last fallback. It applies the epilogue,
     * never allocates, and fails only on bad data, such as an index out of range. It is not called
     * when all outputs are empty. */
    rn_status (*reference)(const rn_node *node, const rn_call *call);

    size_t (*scratch_bytes)(const rn_node *node);  /* that `reference` needs; NULL for none */
    double (*flops)(const rn_node *node);          /* NULL for one an output element */
    double (*reference_work)(const rn_node *node); /* where `reference` does more; else NULL */

    /* For an operator that updates state: the input whose very bytes `output` may be, or -1. Its
     * kernels must be right whether the two are the same or apart. NULL for none. */
    int (*updated_input)(const rn_node *node, int output);
} rn_op;

struct rn_node {
    const rn_op *op;
    const char *name; /* of the model's node that this one stems from; lives as long as the model */
    const void *attrs; /* the struct that the operator's header declares */

    /* The operator's own inputs come first, NULL where an optional one is absent. Any that follow
     * are read only by `expr`. */
    rn_value **in;
    int in_count, own_count;

    rn_value *out[RN_MAX_OUTPUTS];
    int out_count;

    rn_expr expr; /* a map's work, or an epilogue */
    int id;       /* position in the graph's `nodes` */
};

/* A zeroed graph is empty and ready. Everything in it lives in its arena. */
typedef struct {
    rn_arena arena;
    rn_node **nodes; /* producers before users, except between a pass's edits and rn_graph_tidy */
    int node_count;
    rn_value **inputs, **outputs; /* an output may be an input, a constant or another output */
    int input_count, output_count;
    int value_count;

    /* More graphs like this one are expected, with other extents. Whatever does not follow from the
     * weights should then stay out of compiled kernels and packed layouts. */
    bool varies;

    /* The graph is one of several, lowered at different lengths, that the streaming rewrite will
     * compare node by node. So copies and pads stay even where they change nothing, and attention
     * is spelled out. */
    bool is_probe;

    rn_node **user_lists; /* edit.c's own */
    size_t user_capacity;
} rn_graph;

void rn_graph_free(rn_graph *graph);

static inline int64_t rn_count(const rn_value *value)
{
    return rn_shape_count(&value->shape);
}
static inline int64_t rn_byte_size(const rn_value *value)
{
    return rn_count(value) * (int64_t)rn_type_size(value->type);
}

/* The extent of `axis`, which counts from the end if negative and must exist. */
static inline int64_t rn_dim(const rn_value *value, int axis)
{
    return value->shape.dims[axis < 0 ? axis + value->shape.rank : axis];
}

/* The node that makes `value` if it is an `op`, else NULL. */
static inline rn_node *rn_made_by(const rn_value *value, const rn_op *op)
{
    return value->producer && value->producer->op == op ? value->producer : NULL;
}

/* Whether exactly one input of one node reads `value`, and it is no graph output. */
static inline bool rn_used_once(const rn_value *value)
{
    return value->user_count == 1 && !value->is_output;
}

/* Adds the value's type and shape. */
void rn_hash_add_form(rn_hash *hash, const rn_value *value);

/* Derives the outputs' `constant` and `from_shape` from the inputs'. */
void rn_node_mark_constants(rn_node *node);

/* Whether any output has elements. */
bool rn_node_has_work(const rn_node *node);

double rn_node_flops(const rn_node *node);

/* Fails, naming the node, if it is over the limit on work. */
rn_status rn_node_check_work(const struct rn_limits *limits, const rn_node *node);

/* Prints the operator, its attributes and its expression. */
void rn_node_describe(const rn_node *node, rn_text *text);

/* Prints a line for each node, for people and tests. */
void rn_graph_dump(const rn_graph *graph, rn_text *text);

#endif
