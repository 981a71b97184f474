/* term.h: what an NNEF expression evaluates to while the graph is expanded. */
#ifndef RN_IMPORT_NNEF_TERM_H
#define RN_IMPORT_NNEF_TERM_H

#include "base/common.h"

typedef enum {
    RN_NNEF_LOGICAL,
    RN_NNEF_INTEGER,
    RN_NNEF_REAL,
    RN_NNEF_STRING,
    RN_NNEF_TENSOR, /* also whatever depends on a shape: it is known only while lowering */
    RN_NNEF_ARRAY,
    RN_NNEF_TUPLE,
} rn_nnef_kind;

typedef struct rn_nnef_term {
    rn_nnef_kind kind;
    int count; /* of the items, or of a string's bytes */
    union {
        int64_t integer; /* also a logical's 0 or 1 */
        double real;
        const char *string; /* in the model's arena, with a NUL after it */
        const struct rn_nnef_term *items;
        int tensor; /* a value of the model; among a node's arguments, an input of the node */
    };
} rn_nnef_term;

static inline bool rn_nnef_is_number(const rn_nnef_term *term)
{
    return term->kind == RN_NNEF_INTEGER || term->kind == RN_NNEF_REAL;
}

static inline bool rn_nnef_is_list(const rn_nnef_term *term)
{
    return term->kind == RN_NNEF_ARRAY || term->kind == RN_NNEF_TUPLE;
}

/* Of a number or a logical. */
static inline double rn_nnef_number(const rn_nnef_term *term)
{
    return term->kind == RN_NNEF_REAL ? term->real : (double)term->integer;
}

static inline rn_nnef_term rn_nnef_integer_term(int64_t integer)
{
    return (rn_nnef_term){RN_NNEF_INTEGER, .integer = integer};
}

static inline rn_nnef_term rn_nnef_tensor_term(int value)
{
    return (rn_nnef_term){RN_NNEF_TENSOR, .tensor = value};
}

#endif
