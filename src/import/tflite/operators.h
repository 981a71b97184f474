/* operators.h: the tables of TFLite operators, and what the parser leaves for their lowerings. */
#ifndef RN_IMPORT_TFLITE_OPERATORS_H
#define RN_IMPORT_TFLITE_OPERATORS_H

#include "import/tf_common/lowerings.h"

/* ---- Tensors ---- */

/* A source value's `detail`. */
typedef struct {
    const char *problem; /* NULL, or why no node can use it */
    int slot;            /* of a variable tensor, else RN_ABSENT */

    /* A constant of integers narrower than a byte: their bytes. Its port has the 8-bit type. */
    const rn_source_tensor *packed;
    int packed_bits;

    /* If not 0, each run of this many elements along the last axis has a scale of its own. */
    int64_t block_size;
    int block_scales, block_zeros; /* numbers of values; the latter may be RN_ABSENT */
} rn_tfl_tensor;

/* ---- Operators ---- */

typedef enum {
    RN_TFL_BYTE, /* also a bool or an enumeration */
    RN_TFL_INT,
    RN_TFL_LONG,
    RN_TFL_FLOAT,
    RN_TFL_INTS,
    RN_TFL_LONGS,
    RN_TFL_FLOATS,
    RN_TFL_STRING,
    RN_TFL_GRAPH, /* the number of a subgraph */
} rn_tfl_option_kind;

/* An option, which the parser turns into an attribute if it is there or has a default. */
typedef struct {
    const char *name; /* NULL ends a list */
    rn_tfl_option_kind kind;
    int field;
    int otherwise; /* the default of an integer, if that is not 0 */
} rn_tfl_option;

#define RN_TFL_OPTIONS(...) ((const rn_tfl_option[]){__VA_ARGS__, {0}})

typedef enum {
    RN_TFL_BUILTIN,     /* options are the fields of a FlatBuffers table */
    RN_TFL_CUSTOM_MAP,  /* ...the entries of a FlexBuffers map, by name */
    RN_TFL_CUSTOM_INTS, /* ...the members of a C structure of 32-bit integers */
} rn_tfl_origin;

typedef struct rn_tfl_node rn_tfl_node;

/* Returns the first output, if there is one, and sets the others in n->out. */
typedef rn_value *rn_tfl_lowering(rn_builder *b, const rn_tfl_node *n);

#define RN_TFL_ALL (-1)

typedef struct {
    const char *name; /* NULL ends a table */
    rn_tfl_lowering *lower;
    int64_t
        required; /* leading inputs that must be present, or RN_TFL_ALL: all, and at least one */
    const rn_tfl_option *options;
    int variant; /* tells apart the rows that share a lowering */
    rn_tfl_origin origin;
    bool has_effects;
    bool has_slot;             /* a state slot, which all its nodes with equal options share */
    rn_tf_lowering *inherited; /* if `lower` is rn_tfl_inherited */
} rn_tfl_operator;

/* NULL if there is none. */
const rn_tfl_operator *rn_tfl_find_operator(const char *name, bool custom);

/* NULL for a code that is newer than this importer. */
const char *rn_tfl_builtin_name(int64_t code);

/* A source node's `detail`. */
typedef struct {
    const rn_tfl_operator *op;
    int slot;
    const int *intermediates; /* values that only carry the scales of an integer LSTM */
    int intermediate_count;
} rn_tfl_node_detail;

/* ---- Lowering ---- */

struct rn_tfl_node {
    const rn_source_node *source;
    const rn_tfl_node_detail *detail;
    const rn_source_value *values; /* the model's */
    rn_value *const *in;           /* NULL where absent, and past the last */
    rn_value **out;
};

static inline int rn_tfl_variant(const rn_tfl_node *n)
{
    return n->detail->op->variant;
}

/* The lowering of an operator that works as in TensorFlow. */
rn_tfl_lowering rn_tfl_inherited;

/* What the file declares for an input that is present, and for an output. */
static inline const rn_source_value *rn_tfl_input(const rn_tfl_node *n, int index)
{
    return &n->values[n->source->inputs[index]];
}
const rn_port *rn_tfl_output(rn_builder *b, const rn_tfl_node *n, int index);

/* An input that must be present. */
rn_value *rn_tfl_required(rn_builder *b, const rn_tfl_node *n, int index);

/* An option; 0 if there is none. */
int64_t rn_tfl_int(rn_builder *b, const rn_tfl_node *n, const char *name);
float rn_tfl_float(rn_builder *b, const rn_tfl_node *n, const char *name);

/* What a variable tensor holds before its first write: real zeros. */
rn_value *rn_tfl_initial_state(rn_builder *b, const rn_port *port, rn_shape shape);

/* The tables, one in each file of that name. */
#define RN_TFL_FAMILIES(X) \
    X(arithmetic)          \
    X(complex)             \
    X(control)             \
    X(convert)             \
    X(detection)           \
    X(indexing)            \
    X(linear)              \
    X(lstm)                \
    X(mediapipe)           \
    X(normalize)           \
    X(padding)             \
    X(pooling)             \
    X(recurrent)           \
    X(reduce)              \
    X(resize)              \
    X(shape)               \
    X(slicing)             \
    X(stablehlo)           \
    X(unary)

#define RN_TFL_DECLARE_FAMILY(family) extern const rn_tfl_operator rn_tfl_##family##_operators[];
RN_TFL_FAMILIES(RN_TFL_DECLARE_FAMILY)

#endif
