/* devices.c: runnel devices. */
#include "command.h"
#include "print.h"

static void write_json(const rn_device_list *list)
{
    const rn_device_info *info;
    json_open(NULL, '[');
    for (size_t i = 0; (info = rn_device_list_at(list, i)); i++) {
        json_open(NULL, '{');
        json_text("name", info->name);
        json_text("description", info->description);
        json_text("problem", info->problem);
        json_close('}');
    }
    json_close(']');
}

static void print_table(const rn_device_list *list)
{
    const rn_device_info *info;
    int width = 0;
    for (size_t i = 0; (info = rn_device_list_at(list, i)); i++)
        width = widen_column(width, info->name);
    for (size_t i = 0; (info = rn_device_list_at(list, i)); i++) {
        print_column(info->name, width);
        print_text(info->description);
        if (info->problem) {
            printf("%snot available: ", *info->description ? "; " : "");
            print_text(info->problem);
        }
        putchar('\n');
    }
}

static rn_status list_devices(rn_arena *arena, const request *asked)
{
    (void)arena;
    rn_device_list *list;
    RN_TRY(rn_device_list_new(&list));
    if (asked->json)
        write_json(list);
    else
        print_table(list);
    rn_device_list_free(list);
    return RN_OK;
}

const command devices_command = {
    .name = "devices",
    .summary = "list the devices that are present",
    .details = "Lists the devices that are present, and says why any other kind is missing.",
    .execute = list_devices,
};
