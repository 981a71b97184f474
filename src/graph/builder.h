/* builder.h: adds nodes to a graph. Importers and passes are written against it.
 *
 * A builder function that fails does not return: it unwinds to the enclosing rn_build, which
 * returns the status. A lowering therefore reads as its formula, and cannot run on with a bad
 * value. The price is one rule: code under rn_build owns nothing but memory from rn_new. */
#ifndef RN_GRAPH_BUILDER_H
#define RN_GRAPH_BUILDER_H

#include <setjmp.h>

#include "graph/graph.h"

struct rn_builder {
    rn_graph *graph;
    const char *name; /* given to new nodes */

    /* Supplies the numbers of a value that depends on the inputs; see rn_read. May be NULL. */
    const void *(*resolve)(rn_builder *b, rn_value *value);

    jmp_buf *trap; /* builder.c's own */
    rn_status status;
};

/* Calls body(b, context), and returns RN_OK or what it raised. Calls may nest. */
rn_status rn_build(rn_builder *b, void (*body)(rn_builder *b, void *context), void *context);

_Noreturn void rn_raise(rn_builder *b, rn_status status, const char *format, ...) RN_PRINTF(3, 4);

/* Unwinds with the message that is already recorded. */
_Noreturn void rn_reraise(rn_builder *b, rn_status status);

/* The model is wrong unless `condition` holds. */
#define rn_require(b, condition, ...) \
    ((condition) ? (void)0 : rn_raise(b, RN_ERR_MODEL, __VA_ARGS__))

/* The model is valid, but asks for something that we do not have. */
#define rn_refuse(b, ...) rn_raise(b, RN_ERR_UNSUPPORTED, __VA_ARGS__)

/* Raises unless `status` is RN_OK. */
void rn_check(rn_builder *b, rn_status status);

/* Zeroed memory that lives as long as the graph. */
void *rn_new(rn_builder *b, int64_t count, size_t size);
#define RN_NEW(b, type, count) ((type *)rn_new(b, count, sizeof(type)))

/* rn_arena_grow in the graph's arena. */
void *rn_grow(rn_builder *b, void *items, size_t count, size_t size);

/* ---- Numbers from a file, checked ---- */

/* Returns `axis` in [0, rank), counting from the end if it is negative. */
int rn_check_axis(rn_builder *b, int64_t axis, int rank);

/* The set of `count` such axes; one that is named twice counts once. */
rn_axes rn_check_axes(rn_builder *b, const int64_t *axes, int64_t count, int rank);

rn_shape rn_check_shape(rn_builder *b, const int64_t *dims, int64_t rank);
int64_t rn_check_sum(rn_builder *b, int64_t x, int64_t y);
int64_t rn_check_product(rn_builder *b, int64_t x, int64_t y);

/* Appends an axis; raises past RN_MAX_RANK. */
void rn_push_dim(rn_builder *b, rn_shape *shape, int64_t extent);

/* ---- Values without a producer ---- */

rn_value *rn_input(rn_builder *b, rn_type type, rn_shape shape);

/* Copies `data`, which may be misaligned. */
rn_value *rn_constant(rn_builder *b, rn_type type, rn_shape shape, const void *data);

/* Borrows `data`, which may be misaligned and must outlive the graph and its plans. `key` stands
 * for the content in weight caches. Importers use rn_model_constant instead. */
rn_value *rn_borrowed(rn_builder *b, rn_type type, rn_shape shape, const void *data, rn_hash key);

/* Rank-0 constants, converted to `type`. */
rn_value *rn_scalar(rn_builder *b, rn_type type, double value);
rn_value *rn_scalar_int(rn_builder *b, rn_type type, int64_t value);

/* A rank-0 constant to combine with `like`. It has like's compute type, so that a formula's
 * coefficients are not rounded to a narrow float. */
rn_value *rn_scalar_like(rn_builder *b, const rn_value *like, double value);

/* Marks a new constant as derived from extents, and returns it. Every constant whose numbers were
 * computed from the shape of a non-constant value must pass through here. */
rn_value *rn_from_shape(rn_value *constant);

/* The extents of `x` as a vector of `type`, marked in that way. */
rn_value *rn_shape_of(rn_builder *b, const rn_value *x, rn_type type);

/* ---- Nodes ---- */

/* Adds a node; copies `attrs` and `in`. Each operator's header wraps this. */
rn_node *rn_emit(rn_builder *b, const rn_op *op, const void *attrs, rn_value *const *in, int count);

/* The same with an expression, which is copied and checked. `in` holds the operator's `own_count`
 * inputs, then those that only `expr` reads. The output gets `type`. */
rn_node *rn_emit_fused(rn_builder *b, const rn_op *op, const void *attrs, rn_value *const *in,
                       int count, int own_count, const rn_expr *expr, rn_type type);

/* For an operator's `infer`: gives the node its next output. */
void rn_add_output(rn_builder *b, rn_node *node, rn_type type, rn_shape shape);

/* The pieces of the above, for code that copies sound nodes and so needs no shape rule: a value
 * that is nothing yet, a node without outputs, and its entry into the graph once it has them. */
rn_value *rn_new_value(rn_builder *b, rn_type type, rn_shape shape);
rn_node *rn_new_node(rn_builder *b, const rn_op *op, const void *attrs, rn_value *const *in,
                     int count, const rn_expr *expr);
void rn_append_node(rn_builder *b, rn_node *node);

/* ---- Reading numbers while building ---- */

/* The elements of `value`, aligned. A constant is folded. Any other value ends a stage: the graph
 * so far is run, and all that is built afterwards is cached under the bytes that were read. So read
 * as little as decides the shapes or the branch, and leave the rest as data. */
const void *rn_read(rn_builder *b, rn_value *value);

/* The same, converted; the arrays have rn_count(value) elements. */
const int64_t *rn_read_ints(rn_builder *b, rn_value *value);
const double *rn_read_floats(rn_builder *b, rn_value *value);

/* The same for a value that must have exactly one element. */
int64_t rn_read_int(rn_builder *b, rn_value *value);
double rn_read_float(rn_builder *b, rn_value *value);

#endif
