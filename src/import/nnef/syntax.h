/* syntax.h: parses NNEF text into trees, in scratch memory. Declared types are read, and dropped.
 */
#ifndef RN_IMPORT_NNEF_SYNTAX_H
#define RN_IMPORT_NNEF_SYNTAX_H

#include "import/nnef/lexer.h"

#define RN_NNEF_GRAPH_FILE "graph.nnef"
#define RN_NNEF_QUANT_FILE "graph.quant"

/* The comments list the children. */
typedef enum {
    RN_FORM_LITERAL,
    RN_FORM_NAME,          /* for a parameter, its default if it has one */
    RN_FORM_ARRAY,         /* the items */
    RN_FORM_TUPLE,         /* the items */
    RN_FORM_OPERATOR,      /* one or two operands; `name` is the operation on tensors */
    RN_FORM_CALL,          /* the arguments */
    RN_FORM_INDEX,         /* list, index */
    RN_FORM_RANGE,         /* list, first, and perhaps end */
    RN_FORM_CHOICE,        /* result if true, condition, result if false */
    RN_FORM_COMPREHENSION, /* condition, result, and a labelled list for each loop variable */
    RN_FORM_ASSIGNMENT,    /* target, expression */
} rn_nnef_form;

typedef struct rn_nnef_syntax {
    rn_nnef_form form;
    int token; /* an operator's mark; for a call with a type in angle brackets, its first letter */
    rn_nnef_place place;
    rn_nnef_name *name;
    rn_nnef_name *label; /* of a named argument, or a loop's variable */
    rn_nnef_term literal;
    struct rn_nnef_syntax *first, *next; /* the first child, and the next sibling */
} rn_nnef_syntax;

typedef struct rn_nnef_fragment {
    rn_nnef_name *name;
    rn_nnef_syntax *parameters, *results;
    rn_nnef_syntax *body; /* assignments; in a builtin, one expression or none */
    int parameter_count, result_count;
    bool has_body;
    const struct rn_nnef_op *op; /* NULL unless it is a builtin */
} rn_nnef_fragment;

typedef struct {
    rn_nnef_fragment graph;
    bool is_tract; /* it asks for one of tract's extensions */
} rn_nnef_document;

/* Gives each fragment to its name, and marks the names that are declared as symbols. */
rn_nnef_document rn_nnef_parse_document(rn_nnef_reader *reader, rn_bytes text);

/* Gives each entry to its tensor's name. */
void rn_nnef_parse_quantization(rn_nnef_reader *reader, rn_bytes text);

/* "name(parameter, parameter = default, ...)", and perhaps "= expression". */
rn_nnef_fragment *rn_nnef_parse_builtin(rn_nnef_reader *reader, const char *text);

int rn_nnef_list_length(const rn_nnef_syntax *first);

#endif
