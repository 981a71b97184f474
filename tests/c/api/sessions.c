#include "api/sessions.h"

/* Opens whichever of the two is asked for. */
static rn_status open_either(model_loader *load, const char *device_name,
                             const char *const *settings, rn_session **session, rn_stream **stream)
{
    rn_options *options = NULL;
    rn_model *model = NULL;
    rn_device *device = NULL;
    rn_status status = rn_options_new(&options);
    for (; status == RN_OK && settings && *settings; settings += 2)
        status = rn_options_set(options, settings[0], settings[1]);
    if (status == RN_OK)
        status = load(options, &model);
    if (status == RN_OK)
        status = rn_device_open(device_name, options, &device);
    if (status == RN_OK)
        status = session ? rn_session_new(model, device, options, session)
                         : rn_stream_new(model, device, options, stream);
    rn_device_free(device);
    rn_model_free(model);
    rn_options_free(options);
    return status;
}

rn_status open_session(model_loader *load, const char *device, const char *const *settings,
                       rn_session **out)
{
    *out = NULL;
    return open_either(load, device, settings, out, NULL);
}

rn_status open_stream(model_loader *load, const char *device, const char *const *settings,
                      rn_stream **out)
{
    *out = NULL;
    return open_either(load, device, settings, NULL, out);
}

rn_tensor host_tensor(rn_type type, int rank, const int64_t *shape, void *data)
{
    return (rn_tensor){sizeof(rn_tensor), type, rank, shape, .handle = data};
}

void *output_data(rn_session *session, size_t index)
{
    rn_tensor tensor = RN_TENSOR_INIT;
    expect_ok(rn_session_output(session, index, &tensor));
    assert_int_equal(tensor.memory, RN_MEMORY_HOST);
    return (char *)tensor.handle + tensor.offset;
}

void on_each_device(void (*check)(const char *device))
{
    rn_device_list *list;
    expect_ok(rn_device_list_new(&list));
    const rn_device_info *info;
    for (size_t i = 0; (info = rn_device_list_at(list, i)); i++) {
        if (info->problem)
            print_message("skipped on %s: %s\n", info->name, info->problem);
        else
            check(info->name);
    }
    rn_device_list_free(list);
}
