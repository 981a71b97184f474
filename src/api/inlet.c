/* inlet.c: a session's inputs. */
#include "api/inlet.h"

#include <stdlib.h>
#include <string.h>

#include "ops/copy.h"

#define MAX_SEQUENCE_LENGTH (1 << 20)

void rn_inlet_init(rn_inlet *inlet, const rn_port *port)
{
    *inlet = (rn_inlet){.port = port, .has_shape = port->rank >= 0 && port->rank <= RN_MAX_RANK};
    if (port->flags &
        RN_PORT_SEQUENCE) /* exporters declare one item's shape, and the others differ */
        inlet->has_shape = false;
    for (int i = 0; inlet->has_shape && i < port->rank; i++)
        inlet->shape.dims[inlet->shape.rank++] = port->shape[i];
}

void rn_inlet_free(rn_inlet *inlet, rn_site *site)
{
    for (int i = 0; i < inlet->capacity; i++) {
        free(inlet->items[i].staging.data);
        rn_block_free(site, &inlet->items[i].block);
    }
    free(inlet->items);
    free(inlet->arrays);
}

bool rn_inlet_has_free_axis(const rn_inlet *inlet)
{
    for (int i = 0; i < inlet->shape.rank; i++)
        if (inlet->shape.dims[i] < 0)
            return true;
    return !inlet->has_shape;
}

static bool shape_fits(const rn_inlet *inlet, const rn_shape *shape)
{
    if (!inlet->has_shape)
        return true;
    for (int i = 0; i < shape->rank && i < inlet->shape.rank; i++)
        if (inlet->shape.dims[i] >= 0 && inlet->shape.dims[i] != shape->dims[i])
            return false;
    return shape->rank == inlet->shape.rank;
}

static rn_status check_item(const rn_inlet *inlet, const rn_view *view, rn_type type)
{
    const rn_array *array = &view->array;
    if (view->on_device && !view->dense)
        return rn_fail(RN_ERR_ARGUMENT, "a tensor in device memory must be contiguous");
    if (inlet->frame)
        return rn_frame_check(inlet->frame, array->type, &array->shape);
    if (type != RN_TYPE_UNKNOWN && array->type != type)
        return rn_fail(RN_ERR_ARGUMENT, "the type is %s, but the model takes %s",
                       rn_type_name(array->type), rn_type_name(type));
    if (!shape_fits(inlet, &array->shape))
        return rn_fail(RN_ERR_ARGUMENT, "the shape is %s, but the model takes %s%s",
                       rn_shape_text(&array->shape).text, rn_shape_text(&inlet->shape).text,
                       rn_inlet_has_free_axis(inlet) ? " (-1 is any extent)" : "");
    return RN_OK;
}

static rn_status reserve_items(rn_inlet *inlet, size_t count)
{
    size_t old = (size_t)inlet->capacity;
    if (count <= old)
        return RN_OK;
    if (count > MAX_SEQUENCE_LENGTH)
        return rn_fail(RN_ERR_ARGUMENT, "a sequence holds at most %d tensors", MAX_SEQUENCE_LENGTH);
    rn_array *arrays = realloc(inlet->arrays, count * sizeof *arrays);
    if (!arrays)
        return rn_out_of_memory();
    inlet->arrays = arrays;
    rn_inlet_item *items = realloc(inlet->items, count * sizeof *items);
    if (!items)
        return rn_out_of_memory();
    memset(items + old, 0, (count - old) * sizeof *items);
    inlet->items = items;
    inlet->capacity = (int)count;
    return RN_OK;
}

static rn_status set_items(rn_inlet *inlet, const rn_tensor *tensors, size_t count)
{
    RN_TRY(reserve_items(inlet, count));
    for (size_t i = 0; i < count; i++) {
        rn_view *view = &inlet->items[i].view;
        RN_TRY(rn_view_of(rn_tensor_at(tensors, i), view));
        RN_TRY(check_item(inlet, view, i > 0 ? tensors->type : inlet->port->type));
        inlet->arrays[i] = view->array;
    }
    inlet->count = (int)count;
    return RN_OK;
}

rn_status rn_inlet_set(rn_inlet *inlet, const rn_tensor *tensors, size_t count)
{
    rn_status status = set_items(inlet, tensors, count);
    inlet->is_set = status == RN_OK;
    return inlet->is_set ? RN_OK : rn_fail_within(status, "input '%s'", inlet->port->name);
}

rn_argument rn_inlet_argument(const rn_inlet *inlet)
{
    if (!inlet->is_set)
        return (rn_argument){RN_ARGUMENT_NOTHING};
    if (!(inlet->port->flags & RN_PORT_SEQUENCE))
        return rn_tensor_argument(inlet->arrays);
    rn_type type = inlet->count > 0 ? inlet->arrays[0].type : inlet->port->type;
    return (rn_argument){RN_ARGUMENT_SEQUENCE, type, inlet->count, inlet->arrays};
}

static rn_status copy_item(rn_inlet_item *item, rn_site *site, rn_array *placed)
{
    const rn_view *view = &item->view;
    size_t bytes = rn_array_bytes(placed);
    RN_TRY(rn_block_reserve(site, &item->block, bytes, 0));
    placed->span = (rn_span){item->block.handle};
    if (bytes == 0)
        return RN_OK;
    if (view->on_device)
        return rn_site_copy(site, placed->span, view->array.span, bytes);

    const void *source = rn_host_pointer(view->array.span);
    if (view->dense)
        return rn_site_upload(site, placed->span, source, bytes);
    bool is_host = site->device->is_host;
    if (!is_host)
        RN_TRY(rn_staging_reserve(&item->staging, site, bytes));
    void *dense = is_host ? item->block.handle : item->staging.data;
    rn_copy_strided(dense, source, rn_type_size(placed->type), &placed->shape, view->strides);
    return is_host ? RN_OK : rn_site_upload(site, placed->span, dense, bytes);
}

rn_status rn_inlet_deliver(rn_inlet *inlet, rn_site *site, rn_hazard_test *is_written,
                           const void *context)
{
    for (int i = 0; inlet->is_set && i < inlet->count; i++) {
        rn_inlet_item *item = &inlet->items[i];
        rn_array *placed = &inlet->arrays[i];
        placed->span = item->view.array.span;
        bool in_place = rn_view_is_usable(&item->view, site->device) &&
                        rn_address_is_steady(&item->watch, placed->span, site->device) &&
                        !is_written(context, placed->span, rn_array_bytes(placed));
        if (!in_place)
            RN_TRY(copy_item(item, site, placed));
    }
    return RN_OK;
}
