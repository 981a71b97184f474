/* operators.h: the tables of NNEF operations, and how a lowering reads its arguments.
 *
 * A row is written in NNEF itself. A primitive is a signature with a lowering; a compound operation
 * is a signature with a formula, which is expanded while loading. A parameter that defaults to
 * `false` is optional. Names that start with '_' are for the importer's own use. */
#ifndef RN_IMPORT_NNEF_OPERATORS_H
#define RN_IMPORT_NNEF_OPERATORS_H

#include "import/model.h"
#include "import/nnef/term.h"
#include "ops/pad.h"

typedef struct rn_nnef_call rn_nnef_call;

/* Returns the first result, and sets the others in the call's `out`. */
typedef rn_value *rn_nnef_lowering(rn_builder *b, const rn_nnef_call *c);

typedef struct rn_nnef_op {
    const char *text;        /* "name(parameter, parameter = default)", and perhaps "= formula" */
    rn_nnef_lowering *lower; /* NULL for a formula, and for what the loader itself carries out */
    int variant;             /* tells apart the operations that share a lowering */
    int extra_results;       /* after the first; or RN_NNEF_MANY */
} rn_nnef_op;

/* An array, whose length the arguments or the assignment give. */
#define RN_NNEF_MANY (-1)

/* Each table ends with a row without text. */
extern const rn_nnef_op rn_nnef_source_ops[], rn_nnef_elementwise_ops[], rn_nnef_layout_ops[],
    rn_nnef_index_ops[], rn_nnef_window_ops[], rn_nnef_resize_ops[], rn_nnef_reduce_ops[],
    rn_nnef_product_ops[], rn_nnef_quantized_ops[], rn_nnef_recurrent_ops[],
    rn_nnef_transformer_ops[], rn_nnef_signal_ops[], rn_nnef_scan_ops[];

/* All of the tables, then NULL. */
extern const rn_nnef_op *const rn_nnef_tables[];

/* NULL if there is none. */
const rn_nnef_op *rn_nnef_find_op(const char *name);

/* A source node's `detail`. */
typedef struct {
    const rn_nnef_op *op;
    const char *const *parameters;
    const rn_nnef_term *arguments; /* one for each parameter */
    rn_type generic;               /* the type in angle brackets */
    bool is_tract;                 /* where tract departs from the standard, the file follows it */
} rn_nnef_invocation;

struct rn_nnef_call {
    rn_builder *b;
    const rn_source_node *node;
    const rn_nnef_invocation *invocation;
    rn_value *const *in;
    rn_value **out;
    int variant;
    bool is_tract;
};

/* ---- Arguments. Each accessor takes a literal or a tensor, and raises if it will not do. ---- */

/* The parameter must be in the operation's signature. */
const rn_nnef_term *rn_nnef_argument(const rn_nnef_call *c, const char *name);

bool rn_nnef_given(const rn_nnef_call *c, const char *name);

rn_value *rn_nnef_to_tensor(const rn_nnef_call *c, const rn_nnef_term *term);
rn_value *rn_nnef_tensor(const rn_nnef_call *c, const char *name);

/* The argument of the first parameter. */
rn_value *rn_nnef_operand(const rn_nnef_call *c);

/* The items of an array that is not empty. */
rn_value **rn_nnef_tensors(const rn_nnef_call *c, const char *name, int *count);

/* The parameter "bias" of a product of x and weights, as a vector of `count`. NULL for a literal 0.
 */
rn_value *rn_nnef_bias(const rn_nnef_call *c, const rn_value *x, const rn_value *weights,
                       int64_t count);

typedef struct {
    int64_t *at;
    int64_t count;
} rn_nnef_list;

/* All of the numbers in order, however they nest. */
rn_nnef_list rn_nnef_ints(const rn_nnef_call *c, const char *name);

/* The same for `count` numbers. An empty list stands for `otherwise` everywhere. */
const int64_t *rn_nnef_ints_or(const rn_nnef_call *c, const char *name, int count,
                               int64_t otherwise);

int64_t rn_nnef_int(const rn_nnef_call *c, const char *name);
double rn_nnef_real(const rn_nnef_call *c, const char *name);
const char *rn_nnef_string(const rn_nnef_call *c, const char *name);

/* The position of a string among NULL-terminated `choices`. */
int rn_nnef_choice(const rn_nnef_call *c, const char *name, const char *const *choices);

/* The parameters "axis" and "axes". */
int rn_nnef_axis(const rn_nnef_call *c, int rank);
rn_axes rn_nnef_axes(const rn_nnef_call *c, int rank);

/* ---- Types and shapes ---- */

/* One of tract's element types, such as "f16" or "QU8(Z:3 S:0.5)". */
typedef struct {
    rn_type type;
    bool is_quantized;
    double zero_point, scale;
} rn_nnef_type;

rn_nnef_type rn_nnef_parse_type(rn_builder *b, const char *text);

/* Gives the operands one type and one rank. NNEF aligns shapes at their first axis. */
void rn_nnef_unify(rn_builder *b, rn_value **x, rn_value **y);

/* Adds axes of extent 1 at the end, up to that rank. */
rn_value *rn_nnef_extend(rn_builder *b, rn_value *x, int rank);

void rn_nnef_check_rank(rn_builder *b, const rn_value *x, const char *what, int least, int most);

/* Pads in the mode that the parameter "border" names. */
rn_value *rn_nnef_pad(const rn_nnef_call *c, rn_value *x, rn_pad_attrs attrs, rn_value *fill);

/* Replaces an axis of x by two: the windows, and `size` elements of each. */
rn_value *rn_nnef_frames(rn_builder *b, rn_value *x, int axis, int64_t size, int64_t stride,
                         int64_t dilation);

#endif
