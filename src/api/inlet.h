/* inlet.h: one input of a session: checks what the caller gives, and brings it to the device. */
#ifndef RN_API_INLET_H
#define RN_API_INLET_H

#include "api/frame.h"
#include "api/tensor.h"

typedef struct {
    rn_view view;
    rn_address_watch watch;
    rn_staging staging; /* for a host tensor that is not dense */
    rn_block block;     /* for one that cannot be used where it is */
} rn_inlet_item;

typedef struct {
    const rn_port *port;
    bool has_shape;
    rn_shape shape;               /* that the model takes; -1 for any extent */
    const rn_frame_format *frame; /* NULL, or what the caller gives in place of that */

    bool is_set;
    int count, capacity;
    rn_inlet_item *items;
    rn_array *arrays; /* of the items, on the device */
} rn_inlet;

/* Takes the port's declared shape. */
void rn_inlet_init(rn_inlet *inlet, const rn_port *port);
void rn_inlet_free(rn_inlet *inlet, rn_site *site);

bool rn_inlet_has_free_axis(const rn_inlet *inlet);

/* On failure the input is unset. */
rn_status rn_inlet_set(rn_inlet *inlet, const rn_tensor *tensors, size_t count);

/* The argument that the inlet stands for. Its spans are only valid after rn_inlet_deliver. */
rn_argument rn_inlet_argument(const rn_inlet *inlet);

/* Whether the run may write these bytes of the device. */
typedef bool rn_hazard_test(const void *context, rn_span span, size_t bytes);

/* Puts on the queue whatever copies it takes to get the tensors to the device, and out of harm's
 * way. */
rn_status rn_inlet_deliver(rn_inlet *inlet, rn_site *site, rn_hazard_test *is_written,
                           const void *context);

#endif
