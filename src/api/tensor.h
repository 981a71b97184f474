/* tensor.h: between the caller's rn_tensor and the library's own description of memory. */
#ifndef RN_API_TENSOR_H
#define RN_API_TENSOR_H

#include "plan/host.h"
#include "plan/program.h"
#include "plan/step.h"

/* A caller's tensor, checked, and without pointers into the caller's description. */
typedef struct {
    rn_array array; /* its span is on the host unless `on_device` */
    bool on_device;
    bool dense;
    int64_t strides[RN_MAX_RANK];
} rn_view;

rn_status rn_view_of(const rn_tensor *tensor, rn_view *out);

/* Indexes a caller's array, whose struct may be of a later, larger version. */
static inline const rn_tensor *rn_tensor_at(const rn_tensor *tensors, size_t index)
{
    return (const void *)((const char *)tensors + index * tensors->struct_size);
}

/* Whether kernels on `device` can work on the view where it is. */
bool rn_view_is_usable(const rn_view *view, const rn_device *device);

/* Describes `array`, which must outlive the description, to the caller. */
rn_status rn_tensor_from(const rn_array *array, rn_memory memory, rn_tensor *out);

/* Host memory that grows on demand. A zeroed one is empty and ready; free `data`. */
typedef struct {
    void *data;
    size_t capacity;
} rn_staging;

/* Makes room for `bytes`, losing the content. First waits for `site`, whose queue may be using it.
 */
rn_status rn_staging_reserve(rn_staging *staging, rn_site *site, size_t bytes);

/* A recorded GPU plan has its addresses baked in. Using the caller's memory in place saves a copy,
 * but only while that memory stays put; this notices when it does not. A zeroed one is ready. */
typedef struct {
    rn_span latest;
    int moves;
} rn_address_watch;

/* Notes this run's address, and returns whether it is still worth using in place. */
bool rn_address_is_steady(rn_address_watch *watch, rn_span span, const rn_device *device);

#endif
