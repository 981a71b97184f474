/* host.h: the memory functions that every back end on the host shares; see rn_backend. */
#ifndef RN_PLAN_HOST_H
#define RN_PLAN_HOST_H

#include "plan/backend.h"

#define RN_HOST_ALIGNMENT 64

rn_status rn_host_alloc(rn_device *device, size_t bytes, void **buffer);
void rn_host_free(rn_device *device, void *buffer);
rn_status rn_host_upload(rn_queue *queue, rn_span to, const void *from, size_t bytes);
rn_status rn_host_download(rn_queue *queue, void *to, rn_span from, size_t bytes);
rn_status rn_host_copy(rn_queue *queue, rn_span to, rn_span from, size_t bytes);
rn_status rn_host_wait(rn_queue *queue);

static inline void *rn_host_pointer(rn_span span)
{
    return (char *)span.buffer + span.offset;
}

#endif
