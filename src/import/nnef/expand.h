/* expand.h: turns syntax trees into the model's nodes.
 *
 * Fragments and formulas are expanded in line, and whatever concerns only literals is computed, so
 * every node is a primitive. No shape is known yet: an extent is a tensor like any other, and folds
 * while lowering. */
#ifndef RN_IMPORT_NNEF_EXPAND_H
#define RN_IMPORT_NNEF_EXPAND_H

#include "import/nnef/archive.h"
#include "import/nnef/operators.h"
#include "import/nnef/syntax.h"

typedef struct rn_nnef_binding {
    rn_nnef_name *name;
    rn_nnef_term term;
    int value; /* in the graph's own body: the value that bears the name, or RN_ABSENT */
    int frame; /* it is visible only there */
    struct rn_nnef_binding *hidden, *older; /* of the same name; of any */
} rn_nnef_binding;

typedef struct {
    rn_builder *b;
    rn_nnef_reader *reader;
    rn_nnef_files *files;
    bool is_tract;

    rn_source_graph *graph; /* that takes new nodes */
    const char *statement;  /* names them */
    rn_nnef_place place;    /* the latest in the file, for messages */
    const char *file;

    rn_nnef_binding *bindings; /* the newest */
    int frame;                 /* how many fragments have been entered */
    bool in_builtin;           /* the file's fragments are out of sight */
    rn_type generic;           /* what '?' stands for */
    int depth;
    int64_t budget; /* of steps, so that a short text cannot take all time or memory */
} rn_nnef_expander;

/* Fills the model's main graph. An error gains its place in the text. */
void rn_nnef_expand(rn_nnef_files *files, const rn_nnef_document *document);

/* ---- For the files that share the work ---- */

void rn_nnef_spend(rn_nnef_expander *e, int64_t steps);

/* An array of zeroed items, in scratch memory. */
rn_nnef_term rn_nnef_new_array(rn_nnef_expander *e, int64_t count, rn_nnef_term **items);

rn_nnef_term rn_nnef_evaluate(rn_nnef_expander *e, const rn_nnef_syntax *s);

/* One term for each parameter. `first`, unless NULL, comes before the call's own arguments. */
rn_nnef_term *rn_nnef_bind(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                           const rn_nnef_term *first, const rn_nnef_syntax *call);

/* NULL if there is none. */
const rn_nnef_fragment *rn_nnef_builtin(rn_nnef_expander *e, rn_nnef_name *name);

/* The result of a builtin or a fragment; a tuple if it has several. */
rn_nnef_term rn_nnef_invoke(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                            const rn_nnef_term *arguments, rn_type generic);

/* The same for the builtin `name`, with all of its arguments. */
rn_nnef_term rn_nnef_apply(rn_nnef_expander *e, const char *name, const rn_nnef_term *arguments);

/* Adds a primitive's node, and returns it until the next is added. It has `result_count` new
 * values, which are numbered in order. */
rn_source_node *rn_nnef_emit(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                             const rn_nnef_term *arguments, rn_type generic, int result_count);

int rn_nnef_new_value(rn_nnef_expander *e);

/* The value that a term stands for; a literal gets a node. */
int rn_nnef_value_of(rn_nnef_expander *e, rn_nnef_term term);

/* The node's outputs as an array. */
rn_nnef_term rn_nnef_results(rn_nnef_expander *e, const rn_source_node *node);

static inline rn_source_value *rn_nnef_source_value(const rn_nnef_expander *e, int value)
{
    return &e->reader->model->values[value];
}

/* ---- literals.c ---- */

/* Computes an operator on literals. False if it is a matter for tensors. `y` may be NULL. */
bool rn_nnef_fold_operator(rn_nnef_expander *e, int mark, const rn_nnef_term *x,
                           const rn_nnef_term *y, rn_nnef_term *result);

/* The same for length_of, range_of and the conversions; false if `name` is none of them. */
bool rn_nnef_fold_function(rn_nnef_expander *e, const char *name, const rn_nnef_syntax *argument,
                           rn_nnef_term *result);

/* list[first], or list[first:end] if `is_range`, where `end` may be NULL. */
rn_nnef_term rn_nnef_subscript(rn_nnef_expander *e, rn_nnef_term list, rn_nnef_term first,
                               const rn_nnef_term *end, bool is_range);

/* ---- sources.c ---- */

/* The variants of the rows that have neither a lowering nor a formula. */
enum { RN_NNEF_EXTERNAL = 1, RN_NNEF_VARIABLE, RN_NNEF_UPDATE, RN_NNEF_CACHE, RN_NNEF_SCAN };

/* These take the call itself, as an input's extents are not to be evaluated. */
rn_nnef_term rn_nnef_external(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                              const rn_nnef_syntax *call, rn_type generic);

/* The others. */
rn_nnef_term rn_nnef_source(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                            const rn_nnef_term *arguments);

/* The value of an extent that has this name. */
rn_nnef_term rn_nnef_symbol(rn_nnef_expander *e, rn_nnef_name *name);

/* ---- scan.c ---- */

rn_nnef_term rn_nnef_expand_scan(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                                 const rn_nnef_term *arguments);

/* ---- quantized.c ---- */

/* Applies an entry of graph.quant to *value, which becomes the form that callers see. Returns the
 * real numbers that operations read. */
rn_nnef_term rn_nnef_quantize(rn_nnef_expander *e, const rn_nnef_syntax *entry, int *value);

#endif
