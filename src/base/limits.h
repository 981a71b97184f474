/* limits.h: what keeps a hostile or mistaken model from taking all memory or time: its limits, and
 * the caller's way to stop a run. docs/safety.md states them for users. */
#ifndef RN_BASE_LIMITS_H
#define RN_BASE_LIMITS_H

#include "base/error.h"

typedef enum {
    RN_LIMIT_MEMORY,   /* bytes of working memory of a session, on each of its devices */
    RN_LIMIT_NESTING,  /* levels of subgraphs and function calls */
    RN_LIMIT_NODES,    /* in a model, with its functions expanded and its loops unrolled */
    RN_LIMIT_TRIPS,    /* of all the loops in one run */
    RN_LIMIT_UNPACKED, /* bytes that loading takes, as for archives and sparse weights */
    RN_LIMIT_WORK,     /* arithmetic operations of one node, which cannot be cancelled */
    RN_LIMIT_COUNT
} rn_limit;

/* Weights grow when they are unpacked or widened, so a model may take this many bytes for each byte
 * of its files before a limit starts to count. */
#define RN_ALLOWANCE_PER_BYTE 32

/* A model owns its limits. Wherever they are passed, NULL stands for none. */
typedef struct rn_limits {
    int64_t most[RN_LIMIT_COUNT]; /* in options, 0 stands for the default */
    int64_t allowance;            /* bytes, from the size of the model's files */
} rn_limits;

/* Takes "NAME=N", where N may end in K, M or G. Returns false, without a message, if it is not. */
bool rn_limits_parse(rn_limits *limits, const char *text);

void rn_limits_fill_defaults(rn_limits *limits);

/* Fails if `amount` is over the limit: with RN_ERR_MEMORY for bytes, else RN_ERR_UNSUPPORTED. The
 * message begins with `what`, such as "a loop makes". */
rn_status rn_limit_check(const rn_limits *limits, rn_limit limit, double amount, const char *what);

/* The same for bytes that derive from the model's files, and so have the allowance. */
rn_status rn_limit_check_derived(const rn_limits *limits, rn_limit limit, double bytes,
                                 const char *what);

typedef struct {
    rn_cancel *is_wanted; /* may be NULL */
    void *context;
} rn_cancellation;

static inline rn_status rn_poll(const rn_cancellation *cancellation)
{
    if (cancellation->is_wanted && cancellation->is_wanted(cancellation->context))
        return rn_fail(RN_ERR_CANCELLED, "the run was cancelled");
    return RN_OK;
}

#endif
