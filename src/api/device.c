/* device.c: the public functions of devices. */
#include "api/device.h"

#include <stdlib.h>
#include <string.h>

#include "cpu/cpu.h"
#include "gpu/gpu.h"
#include "plan/reference.h"
#include "plan/weights.h"

#define MAX_INDEX_DIGITS 4

/* In the order in which they are listed, and in which "auto" prefers GPUs. */
static const struct {
    const rn_device_kind *kind;
    bool is_gpu; /* such a kind may have several devices */
} kinds[] = {
    {&rn_cpu_kind, false},   {&rn_cuda_kind, true},       {&rn_metal_kind, true},
    {&rn_opencl_kind, true}, {&rn_reference_kind, false},
};

struct rn_device_list {
    rn_arena arena;
    rn_device_info *items;
    size_t count;
    size_t kind; /* that is being listed */
    bool failed;
};

static void add_entry(rn_device_list *list, const char *name, const char *description,
                      const char *problem)
{
    rn_device_info info = {name, rn_arena_printf(&list->arena, "%s", description),
                           problem ? rn_arena_printf(&list->arena, "%s", problem) : NULL};
    rn_device_info *items = rn_arena_grow(&list->arena, list->items, list->count, sizeof info);
    if (!items || !name || !info.description || (problem && !info.problem)) {
        list->failed = true;
        return;
    }
    list->items = items;
    items[list->count++] = info;
}

static void add_device(void *context, int index, const char *description, bool is_real_gpu)
{
    (void)is_real_gpu;
    rn_device_list *list = context;
    const char *name = kinds[list->kind].kind->name;
    if (kinds[list->kind].is_gpu)
        name = rn_arena_printf(&list->arena, "%s:%d", name, index);
    add_entry(list, name, description, NULL);
}

rn_status rn_device_list_new(rn_device_list **out)
{
    RN_REQUIRE_ARGUMENT(out);
    rn_device_list *list = *out = calloc(1, sizeof *list);
    if (!list)
        return rn_out_of_memory();
    for (; list->kind < RN_COUNT_OF(kinds); list->kind++)
        if (kinds[list->kind].kind->list(add_device, list) != RN_OK)
            add_entry(list, kinds[list->kind].kind->name, "", rn_last_error());
    if (!list->failed)
        return RN_OK;
    rn_device_list_free(list);
    *out = NULL;
    return rn_out_of_memory();
}

const rn_device_info *rn_device_list_at(const rn_device_list *list, size_t index)
{
    return index < list->count ? &list->items[index] : NULL;
}

void rn_device_list_free(rn_device_list *list)
{
    if (!list)
        return;
    rn_arena_free(&list->arena);
    free(list);
}

/* Takes over a device that its back end has opened. */
static rn_status complete(rn_device *device, rn_device **out)
{
    device->info = (rn_device_info){device->name, device->description};
    atomic_init(&device->references, 1);
    rn_status status = rn_weight_cache_new(&device->weights);
    if (status == RN_OK)
        *out = device;
    else
        rn_device_free(device);
    return status;
}

static rn_status open_kind(const rn_device_kind *kind, int index, const rn_device_options *options,
                           rn_device **out)
{
    rn_device *device;
    RN_TRY(kind->open(index, options, &device));
    return complete(device, out);
}

/* Accepts "" (as -1) and ":N". */
static bool parse_index(const char *suffix, int *index)
{
    *index = -1;
    if (!*suffix)
        return true;
    size_t digits = strspn(suffix + 1, "0123456789");
    if (*suffix != ':' || digits == 0 || digits > MAX_INDEX_DIGITS || suffix[1 + digits])
        return false;
    *index = (int)strtol(suffix + 1, NULL, 10);
    return true;
}

rn_status rn_device_open(const char *name, const rn_options *options, rn_device **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = NULL;
    rn_device_options chosen = {rn_options_or_defaults(options)->cache_dir};
    if (!name || strcmp(name, rn_auto_kind.name) == 0)
        return open_kind(&rn_auto_kind, -1, &chosen, out);

    for (size_t i = 0; i < RN_COUNT_OF(kinds); i++) {
        size_t length = strlen(kinds[i].kind->name);
        int index;
        if (strncmp(name, kinds[i].kind->name, length) != 0 ||
            !parse_index(name + length, &index) || (index >= 0 && !kinds[i].is_gpu))
            continue;
        rn_status status = open_kind(kinds[i].kind, index, &chosen, out);
        return status == RN_OK ? RN_OK : rn_fail_within(status, "cannot open device '%s'", name);
    }
    rn_set_error("unknown device '%s'; the devices are auto", name);
    for (size_t i = 0; i < RN_COUNT_OF(kinds); i++)
        rn_set_error("%s, %s%s", rn_last_error(), kinds[i].kind->name,
                     kinds[i].is_gpu ? "[:N]" : "");
    return RN_ERR_ARGUMENT;
}

rn_status rn_device_adopt_opencl(void *id, void *queue, const rn_options *options, rn_device **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = NULL;
    RN_REQUIRE_ARGUMENT(id);
    RN_REQUIRE_ARGUMENT(queue);
    rn_device_options chosen = {rn_options_or_defaults(options)->cache_dir};
    rn_device *device;
    RN_TRY(rn_opencl_adopt(id, queue, &chosen, &device));
    return complete(device, out);
}

static void note_first_gpu(void *context, int index, const char *description, bool is_real_gpu)
{
    (void)description;
    int *first = context;
    if (is_real_gpu && *first < 0)
        *first = index;
}

rn_status rn_device_open_gpu(const rn_device_options *options, rn_device **out)
{
    for (size_t i = 0; i < RN_COUNT_OF(kinds); i++) {
        int index = -1;
        if (!kinds[i].is_gpu || kinds[i].kind->list(note_first_gpu, &index) != RN_OK || index < 0 ||
            open_kind(kinds[i].kind, index, options, out) != RN_OK)
            continue;
        if (rn_device_self_check(*out) == RN_OK)
            return RN_OK;
        rn_device_free(*out);
    }
    *out = NULL;
    return rn_fail(RN_ERR_DEVICE, "there is no working GPU");
}

const rn_device_info *rn_device_describe(const rn_device *device)
{
    return &device->info;
}

void rn_device_retain(rn_device *device)
{
    atomic_fetch_add(&device->references, 1);
}

void rn_device_free(rn_device *device)
{
    if (!device || atomic_fetch_sub(&device->references, 1) > 1)
        return;
    rn_weight_cache_free(device->weights);
    device->backend->close(device);
}
