/* operators.h: the tables of TensorFlow's operators.
 *
 * A file may leave out an attribute that has its default, so every lowering knows the defaults.
 * The parser gives a type as its rn_type, a shape as integers (or not at all, if its rank is
 * unknown), and a function as a graph. A tensor's `count` is the number of elements that are
 * stored; the last of them repeats. */
#ifndef RN_IMPORT_TENSORFLOW_OPERATORS_H
#define RN_IMPORT_TENSORFLOW_OPERATORS_H

#include "import/tf_common/lowerings.h"

/* What the parser must know of an operator. */
typedef enum {
    RN_TF_PLAIN,
    RN_TF_CONSTANT,
    RN_TF_POINTWISE, /* each position of the first input is treated alone, and alike */
    RN_TF_WINDOW,    /* a convolution or a pool; see dilation.c */
    RN_TF_INPUT,
    RN_TF_EFFECT, /* has no result, and is dropped */

    /* From here on, an input may be a list of tensors. */
    RN_TF_LISTS,
    RN_TF_IDENTITY,
    RN_TF_SWITCH,
    RN_TF_MERGE,
    RN_TF_ENTER,
    RN_TF_EXIT,
    RN_TF_NEXT_ITERATION,
    RN_TF_LOOP_CONDITION,
} rn_tf_role;

typedef struct {
    const char *names; /* with spaces between; NULL ends a table */
    rn_tf_lowering *lower;
    int8_t required; /* inputs */
    int8_t variant;
    uint8_t role;
    const char *outputs; /* their names, if there are several, likewise */
} rn_tf_operator;

/* A source node's `detail`. */
typedef struct {
    const rn_tf_operator *op; /* NULL if it is unknown */
    const char *problem;      /* which matters only if the node's branch is taken */
    bool is_guarded;          /* the last input only says whether its branch is taken */
} rn_tf_node_detail;

/* NULL if there is none. */
const rn_tf_operator *rn_tf_find_operator(const char *name);

/* The position of `word` among `words`, which have spaces between them; else their number. */
int rn_tf_word_index(const char *words, rn_bytes word);

/* An attribute that holds a type. One that runnel lacks is refused. */
rn_type rn_tf_type(rn_builder *b, const rn_tf_node *n, const char *name, rn_type otherwise);

/* Whether the node's `data_format` has the channels before the spatial axes. */
bool rn_tf_channels_first(const rn_source_node *node);

/* From the node's `data_format` to channels-last, and back. */
rn_value *rn_tf_to_channels_last(rn_builder *b, const rn_tf_node *n, rn_value *x);
rn_value *rn_tf_from_channels_last(rn_builder *b, const rn_tf_node *n, rn_value *y);

/* Whether anything reads the node's output. */
bool rn_tf_wants(rn_builder *b, const rn_tf_node *n, int output);

/* The inputs that a window gains when it takes over the blocks around it. */
enum { RN_TF_BLOCK_PADDING = 2, RN_TF_BLOCK_CROPS = 3 };

/* Rows that only the parser gives to nodes: a call, and the reading of a predicate. */
extern const rn_tf_operator rn_tf_call_operator, rn_tf_decide_operator;

rn_tf_lowering rn_tf_bilinear, rn_tf_mirror_pad;

/* The tables, one in each file of that name. They are searched in this order. */
#define RN_TF_FAMILIES(X) \
    X(control)            \
    X(tensors)            \
    X(elementwise)        \
    X(image)              \
    X(layers)             \
    X(lists)              \
    X(quantized)          \
    X(recurrent)          \
    X(audio)              \
    X(windows)

#define RN_TF_DECLARE_FAMILY(family) extern const rn_tf_operator rn_tf_##family##_operators[];
RN_TF_FAMILIES(RN_TF_DECLARE_FAMILY)

#endif
