/* outlet.h: one output of a session: brings a result to where the caller wants it. */
#ifndef RN_API_OUTLET_H
#define RN_API_OUTLET_H

#include "api/tensor.h"

typedef enum { RN_OUTLET_HOST, RN_OUTLET_DEVICE, RN_OUTLET_BOUND } rn_outlet_mode;

typedef struct {
    rn_array array; /* as the caller sees it */
    rn_staging staging;
} rn_outlet_item;

/* Zero it, then set `port`. */
typedef struct {
    const rn_port *port;
    rn_outlet_mode mode;
    rn_view bound;
    rn_address_watch watch;

    /* The latest result. */
    int length; /* -1 for nothing */
    rn_memory memory;
    rn_outlet_item *items;
    int capacity;
    bool is_deferred;  /* it is state, and has yet to be collected */
    rn_block gathered; /* the session's, for a result that does not lie dense */
} rn_outlet;

void rn_outlet_free(rn_outlet *outlet, rn_site *site);

/* As rn_session_bind_output. */
rn_status rn_outlet_bind(rn_outlet *outlet, const rn_tensor *tensor);

/* Where the plan may write this run's result itself; the type is unknown if nowhere. */
rn_array rn_outlet_target(rn_outlet *outlet, const rn_device *device);

/* Puts on the queue whatever copies it takes to get `result` to the caller. */
rn_status rn_outlet_collect(rn_outlet *outlet, rn_site *site, const rn_argument *result);

#endif
