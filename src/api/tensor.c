/* tensor.c: checks and converts descriptions of the caller's memory. */
#include "api/tensor.h"

#include <stdlib.h>

/* The first address counts as a move, and one change is forgiven. */
#define TOLERATED_MOVES 2

static rn_status check_struct_size(const rn_tensor *tensor)
{
    if (tensor->struct_size < sizeof *tensor)
        return rn_fail(RN_ERR_ARGUMENT, "rn_tensor.struct_size is %zu; start from RN_TENSOR_INIT",
                       tensor->struct_size);
    return RN_OK;
}

static rn_status read_form(const rn_tensor *tensor, rn_array *out)
{
    if (rn_type_size(tensor->type) == 0)
        return rn_fail(RN_ERR_ARGUMENT, "%d is not an element type", (int)tensor->type);
    if (tensor->rank < 0 || tensor->rank > RN_MAX_RANK)
        return rn_fail(RN_ERR_ARGUMENT, "the rank is %d; it must be 0 to %d", (int)tensor->rank,
                       RN_MAX_RANK);
    if (tensor->rank > 0 && !tensor->shape)
        return rn_fail(RN_ERR_ARGUMENT, "the shape is NULL");

    *out = (rn_array){tensor->type, {tensor->rank}, {tensor->handle, tensor->offset}};
    for (int i = 0; i < tensor->rank; i++)
        out->shape.dims[i] = tensor->shape[i];
    if (!rn_shape_is_valid(&out->shape) ||
        (uint64_t)rn_shape_count(&out->shape) * rn_type_size(out->type) > SIZE_MAX / 2)
        return rn_fail(RN_ERR_ARGUMENT, "the shape %s is negative or too large",
                       rn_shape_text(&out->shape).text);
    return RN_OK;
}

rn_status rn_view_of(const rn_tensor *tensor, rn_view *out)
{
    RN_TRY(check_struct_size(tensor));
    RN_TRY(read_form(tensor, &out->array));
    if (tensor->memory != RN_MEMORY_HOST && tensor->memory != RN_MEMORY_DEVICE)
        return rn_fail(RN_ERR_ARGUMENT, "%d is not a kind of memory", (int)tensor->memory);
    bool is_empty = rn_array_bytes(&out->array) == 0;
    if (!tensor->handle && !is_empty)
        return rn_fail(RN_ERR_ARGUMENT, "the handle is NULL");

    out->on_device = tensor->memory == RN_MEMORY_DEVICE;
    out->dense = true;
    rn_shape_strides(&out->array.shape, out->strides);
    for (int i = 0; tensor->strides && !is_empty && i < tensor->rank; i++) {
        if (tensor->shape[i] > 1 && tensor->strides[i] != out->strides[i]) {
            out->dense = false;
            out->strides[i] = tensor->strides[i];
        }
    }
    return RN_OK;
}

bool rn_view_is_usable(const rn_view *view, const rn_device *device)
{
    rn_span span = view->array.span;
    if (!view->dense || !span.buffer)
        return false;
    if (device->is_host)
        return ((uintptr_t)span.buffer + span.offset) % rn_type_size(view->array.type) == 0;
    uintptr_t start = device->opaque_buffers ? 0 : (uintptr_t)span.buffer;
    return view->on_device && (start | span.offset) % RN_GPU_ALIGNMENT == 0;
}

rn_status rn_tensor_from(const rn_array *array, rn_memory memory, rn_tensor *out)
{
    RN_TRY(check_struct_size(out));
    *out = (rn_tensor){
        out->struct_size, array->type,        array->shape.rank, array->shape.dims, NULL,
        memory,           array->span.buffer, array->span.offset};
    return RN_OK;
}

rn_status rn_staging_reserve(rn_staging *staging, rn_site *site, size_t bytes)
{
    if (staging->data && bytes <= staging->capacity)
        return RN_OK;
    RN_TRY(rn_site_wait(site));
    free(staging->data);
    *staging = (rn_staging){rn_alloc_aligned(bytes), bytes};
    return staging->data ? RN_OK : RN_ERR_MEMORY;
}

bool rn_address_is_steady(rn_address_watch *watch, rn_span span, const rn_device *device)
{
    if (watch->moves <= TOLERATED_MOVES && !rn_span_equal(watch->latest, span))
        watch->moves++;
    watch->latest = span;
    return !device->bakes_addresses || watch->moves <= TOLERATED_MOVES;
}
