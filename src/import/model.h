/* model.h: a file's own nodes, in one container for all formats.
 *
 * A format's parser fills the container; nothing changes after loading, so threads share it.
 * Weights stay in the mapped file. Everything else lives in the model's arena. */
#ifndef RN_IMPORT_MODEL_H
#define RN_IMPORT_MODEL_H

#include <stdatomic.h>

#include "graph/builder.h"

typedef struct rn_source_graph rn_source_graph;
typedef struct rn_source_node rn_source_node;

/* Stored numbers: dense, little-endian, one element per rn_type_size bytes, of any alignment. */
typedef struct {
    rn_type type;
    rn_shape shape;
    const void *data;
    bool packed; /* elements of 2 or 4 bits share their bytes instead, as rn_unpack takes them */
} rn_source_tensor;

/* Tensors are numbered across the whole model, subgraphs included: the parser resolves names and
 * scopes. A subgraph reads a value of an enclosing graph simply by its number. */
typedef struct {
    rn_port port;                   /* its name and declared form; enforced only for model inputs */
    const rn_source_tensor *stored; /* NULL unless it is a constant */
    const void *detail;             /* the format's own */
    bool is_read;                   /* set by loading: an output depends on it */
} rn_source_value;

typedef enum {
    RN_ATTR_INTS,
    RN_ATTR_FLOATS,
    RN_ATTR_STRINGS,
    RN_ATTR_TENSOR,
    RN_ATTR_GRAPH
} rn_attr_kind;

/* A single number or string is a list of one. */
typedef struct {
    const char *name;
    rn_attr_kind kind;
    int64_t count;
    union {
        const int64_t *ints;
        const float *floats;
        const char *const *strings;
        const rn_source_tensor *tensor;
        rn_source_graph *graph;
    };
} rn_attr;

#define RN_ABSENT (-1) /* in place of the number of an omitted input or output */

struct rn_source_node {
    const char *name; /* never NULL or empty: the parser makes one up if it must */
    const char *op;   /* as users know it, with its domain unless that is the default */
    int version;
    const int *inputs, *outputs;
    int input_count, output_count;
    const rn_attr *attrs; /* every subgraph that the node runs must be among them */
    int attr_count;
    const char *problem; /* NULL, or why the node cannot run, such as "unknown operator" */
    bool has_effects;    /* reads or writes state: it is never dropped, nor moved past another */
    const void *detail;  /* the format's own, such as the row of its operator table */
};

struct rn_source_graph {
    rn_source_node
        *nodes; /* in any order; loading sorts them and drops those that are not needed */
    int node_count;
    int *inputs, *outputs;
    int input_count, output_count;

    /* Set by loading. */
    int *captures; /* values of enclosing graphs, other than stored ones, that it reads */
    int capture_count;
    bool has_effects;
    double expanded_count; /* its nodes, and those of a subgraph each time that one is named */
    int visit;
};

/* What a caller may choose when loading. */
typedef struct {
    const char *const *inputs, *const *outputs; /* cut the model at these tensors */
    size_t input_count, output_count;
    const char *signature; /* the entry point, in formats that have several; NULL for the first */
    rn_limits limits;
} rn_load_options;

typedef struct {
    const char *name;

    /* Whether the file looks like this format, even if damaged further on. */
    bool (*recognise)(rn_bytes file);

    /* Sets the model's values, main graph, state_count and metadata. Checks every size, offset and
     * value number against the file. An unknown operator is no error: it sets the node's `problem`.
     */
    rn_status (*parse)(rn_model *model, rn_bytes file, const rn_load_options *options);

    /* Lowers one node. `in` has the node's inputs, NULL where absent, and is followed by NULLs up
     * to RN_LOWER_SLOTS entries; `out` has as much room. Every output that is not absent must be
     * set. */
    void (*lower)(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out);

    /* Makes a value that no node produces and that is not `stored`, such as a packed constant or a
     * variable; it is asked again at each use. NULL, or a NULL result, means there is none. */
    rn_value *(*materialise)(rn_builder *b, const rn_source_value *value);

    /* If a model may be a folder: the file in it that is opened, and becomes the model's `path`. */
    const char *folder_file;
} rn_format;

#define RN_LOWER_SLOTS 64

struct rn_model {
    rn_arena arena;
    const rn_format *format;
    const char *path; /* NULL if loaded from memory */
    rn_limits limits;

    rn_source_value *values;
    int value_count;
    rn_source_graph main;
    int state_count;          /* slots that a session keeps between runs; see lower.h */
    const void *detail;       /* the format's own */
    bool drops_unread_inputs; /* for a format whose files do not list their inputs */

    /* The rest is model.c's own. */
    rn_bytes content;
    rn_metadata *metadata;
    size_t metadata_count;
    rn_operator_info *operators;
    size_t operator_count;
    rn_bytes *mappings;
    size_t mapping_count;
    uint64_t serial; /* unique in this process */
    atomic_int references;
};

/* ---- For parsers ---- */

/* An empty arena that, like the model's own, keeps to the limit on unpacked size. */
rn_arena rn_model_scratch(const rn_model *model);

/* These fail past the model's limits. Ask before making what is counted. */
rn_status rn_model_check_nodes(const rn_model *model, double count);
rn_status rn_model_check_nesting(const rn_model *model, int depth);

/* Copies both. Formats give embedded facts under common keys: "labels" (a line each), and
 * "input_mean" and "input_std" (numbers with commas between). */
rn_status rn_model_add_metadata(rn_model *model, const char *key, rn_bytes value);

/* Maps a file that lies beside the model, for as long as the model lives. Refuses a name or a link
 * that leads out of the model's folder. Each call maps anew, so the parser remembers what it has
 * asked for. */
rn_status rn_model_map_sibling(rn_model *model, const char *name, rn_bytes *out);

/* ---- For the layers above ---- */

/* Loads the file at `path`, or else a copy of `memory`, with the first of `formats` that recognises
 * it. The result has one reference; rn_model_free drops one. */
rn_status rn_model_open(const char *path, rn_bytes memory, const rn_format *const *formats,
                        size_t format_count, const rn_load_options *options, rn_model **out);

void rn_model_retain(rn_model *model);

/* Fails, listing them all, if any needed node has a problem. */
rn_status rn_model_check_operators(const rn_model *model);

#endif
