/* outlet.c: a session's outputs. */
#include "api/outlet.h"

#include <stdlib.h>
#include <string.h>

void rn_outlet_free(rn_outlet *outlet, rn_site *site)
{
    rn_block_free(site, &outlet->gathered);
    for (int i = 0; i < outlet->capacity; i++)
        free(outlet->items[i].staging.data);
    free(outlet->items);
}

rn_status rn_outlet_bind(rn_outlet *outlet, const rn_tensor *tensor)
{
    outlet->mode = RN_OUTLET_HOST;
    if (!tensor)
        return RN_OK;
    if (tensor->memory == RN_MEMORY_DEVICE && !tensor->handle) {
        outlet->mode = RN_OUTLET_DEVICE;
        return RN_OK;
    }
    rn_status status = rn_view_of(tensor, &outlet->bound);
    if (status == RN_OK && !outlet->bound.dense)
        status = rn_fail(RN_ERR_ARGUMENT, "bound memory must be contiguous");
    if (status != RN_OK)
        return rn_fail_within(status, "output '%s'", outlet->port->name);
    outlet->mode = RN_OUTLET_BOUND;
    return RN_OK;
}

rn_array rn_outlet_target(rn_outlet *outlet, const rn_device *device)
{
    bool in_place = outlet->mode == RN_OUTLET_BOUND && rn_view_is_usable(&outlet->bound, device) &&
                    rn_address_is_steady(&outlet->watch, outlet->bound.array.span, device);
    return in_place ? outlet->bound.array : (rn_array){RN_TYPE_UNKNOWN};
}

static rn_status reserve_items(rn_outlet *outlet, int count)
{
    if (count <= outlet->capacity)
        return RN_OK;
    rn_outlet_item *items = realloc(outlet->items, (size_t)count * sizeof *items);
    if (!items)
        return rn_out_of_memory();
    memset(items + outlet->capacity, 0, (size_t)(count - outlet->capacity) * sizeof *items);
    outlet->items = items;
    outlet->capacity = count;
    return RN_OK;
}

static rn_status fill_bound(rn_outlet *outlet, rn_site *site, const rn_argument *result)
{
    const rn_array *bound = &outlet->bound.array, *made = result->arrays;
    if (result->kind != RN_ARGUMENT_TENSOR)
        return rn_fail(RN_ERR_ARGUMENT, "output '%s' is no single tensor, and cannot be bound",
                       outlet->port->name);
    if (!rn_same_form(bound, made))
        return rn_fail(RN_ERR_ARGUMENT, "output '%s' is %s%s, but its bound memory is %s%s",
                       outlet->port->name, rn_type_name(made->type),
                       rn_shape_text(&made->shape).text, rn_type_name(bound->type),
                       rn_shape_text(&bound->shape).text);

    outlet->items[0].array = *bound;
    outlet->memory = outlet->bound.on_device ? RN_MEMORY_DEVICE : RN_MEMORY_HOST;
    size_t bytes = rn_array_bytes(made);
    if (bytes == 0 || rn_span_equal(bound->span, made->span))
        return RN_OK;
    return outlet->bound.on_device
               ? rn_site_copy(site, bound->span, made->span, bytes)
               : rn_site_download(site, rn_host_pointer(bound->span), made->span, bytes);
}

rn_status rn_outlet_collect(rn_outlet *outlet, rn_site *site, const rn_argument *result)
{
    RN_TRY(reserve_items(outlet, result->count));
    outlet->length = result->kind == RN_ARGUMENT_NOTHING ? -1 : result->count;
    if (outlet->mode == RN_OUTLET_BOUND)
        return fill_bound(outlet, site, result);

    outlet->memory = outlet->mode == RN_OUTLET_DEVICE ? RN_MEMORY_DEVICE : RN_MEMORY_HOST;
    for (int i = 0; i < result->count; i++) {
        rn_outlet_item *item = &outlet->items[i];
        item->array = result->arrays[i];
        if (outlet->mode == RN_OUTLET_DEVICE || site->device->is_host)
            continue;
        size_t bytes = rn_array_bytes(&item->array);
        RN_TRY(rn_staging_reserve(&item->staging, site, bytes));
        RN_TRY(rn_site_download(site, item->staging.data, item->array.span, bytes));
        item->array.span = (rn_span){item->staging.data};
    }
    return RN_OK;
}
