/* parser.h: what the parts of the GraphDef parser share.
 *
 * The parser runs under rn_build. Memory from rn_new is scratch, and is gone after loading. The
 * main graph and each function become drafts first, which are rewritten and then emitted. */
#ifndef RN_IMPORT_TENSORFLOW_PARSER_H
#define RN_IMPORT_TENSORFLOW_PARSER_H

#include "base/table.h"
#include "import/protobuf.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/schema.h"

typedef struct rn_tf_draft rn_tf_draft;
typedef struct rn_tf_frame rn_tf_frame;

typedef struct {
    rn_tf_draft *node; /* NULL for none */
    int index;         /* of its output */
} rn_tf_edge;

/* The output of the innermost Switch that decides whether something runs. */
typedef struct {
    rn_tf_edge edge;
    int depth; /* 0 outside all branches */
} rn_tf_guard;

struct rn_tf_draft {
    rn_source_node source; /* but for its inputs and outputs, of which it has the counts */
    const rn_tf_operator *op;
    rn_tf_role role;
    rn_tf_edge *inputs; /* control inputs follow the others */
    int control_count;
    int reader_count; /* control edges and the caller's cuts included */
    int first_value;
    bool is_fed; /* by the caller */

    /* Set by rn_tf_trace_flow. */
    rn_tf_frame *frame; /* the loop that its outputs are in; NULL for none */
    rn_tf_guard guard;
    bool needs_guard; /* its inputs alone would not tell that it is dead */
    bool varies;      /* with the inputs */

    /* flow.c's own. */
    int next_input, decision;
    uint8_t visit;
    rn_tf_draft *loop_switch;
};

typedef struct {
    rn_tf_draft *nodes;
    int count;
    rn_tf_frame *frames; /* a list */
} rn_tf_drafts;

typedef struct rn_tf_function {
    rn_bytes message;
    rn_source_graph *graph; /* NULL until something calls it */
    struct rn_tf_function *next_pending;
} rn_tf_function;

typedef struct {
    rn_builder *b;
    rn_model *model;
    rn_bytes file;
    const rn_load_options *options;
    rn_table functions;      /* rn_tf_function, by name */
    rn_table names;          /* rn_tf_draft of the graph at hand, by name */
    rn_tf_function *pending; /* called, but not yet parsed */
} rn_tf_parser;

/* ---- parse_graph.c ---- */

/* Fills the model; `parser` is an rn_tf_parser. */
void rn_tf_parse_graphs(rn_builder *b, void *parser);

/* The graph of a function of the library, which is filled in later. NULL if there is none. */
rn_source_graph *rn_tf_function_graph(rn_tf_parser *p, rn_bytes name);

/* Returns the number of a new value. */
int rn_tf_new_value(rn_tf_parser *p, const char *name);

static inline int rn_tf_value(rn_tf_edge edge)
{
    return edge.node ? edge.node->first_value + edge.index : RN_ABSENT;
}

/* ---- parse_attrs.c ---- */

/* Memory that lives as long as the model: zeroed, grown as by rn_grow, or a copy of a string. */
void *rn_tf_keep(rn_tf_parser *p, int64_t count, size_t size);
#define RN_TF_KEEP(p, type, count) ((type *)rn_tf_keep(p, count, sizeof(type)))
void *rn_tf_keep_more(rn_tf_parser *p, void *items, int count, size_t size);
const char *rn_tf_keep_string(rn_tf_parser *p, rn_bytes text);

/* Sets the attributes from a NodeDef, and the `problem` if one cannot be held. */
void rn_tf_parse_attrs(rn_tf_parser *p, rn_bytes message, rn_source_node *node);

/* It hides any other of its name. */
void rn_tf_add_attr(rn_tf_parser *p, rn_source_node *node, rn_attr attr);

/* ---- flow.c ---- */

/* Works out in which loop and branch each node lies. Refuses a cycle that is no loop. */
void rn_tf_trace_flow(rn_tf_parser *p, rn_tf_drafts *drafts);

/* What `edge` is, behind any Identity nodes. Call it once the flow is traced, as the next. */
rn_tf_edge rn_tf_origin(rn_tf_edge edge);

/* Adds the nodes to `graph`, and each loop as one node with a subgraph. */
void rn_tf_emit(rn_tf_parser *p, rn_tf_drafts *drafts, rn_source_graph *graph);

/* ---- dilation.c ---- */

/* Turns windows between SpaceToBatchND and BatchToSpaceND into dilated ones. */
void rn_tf_find_dilations(rn_tf_parser *p, rn_tf_drafts *drafts);

#endif
