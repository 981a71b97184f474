/* sessions.h: short ways to drive the public interface in tests. */
#ifndef RN_TESTS_C_API_SESSIONS_H
#define RN_TESTS_C_API_SESSIONS_H

#include "expect.h"

typedef rn_status model_loader(const rn_options *options, rn_model **out);

/* `settings` is NULL, or option names and values in turn, ending in NULL. The session holds the
 * only references to its model and device. */
rn_status open_session(model_loader *load, const char *device, const char *const *settings,
                       rn_session **out);
rn_status open_stream(model_loader *load, const char *device, const char *const *settings,
                      rn_stream **out);

#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

rn_tensor host_tensor(rn_type type, int rank, const int64_t *shape, void *data);

/* The elements of an output on the host. */
void *output_data(rn_session *session, size_t index);

/* Calls check with the name of each device that is present. */
void on_each_device(void (*check)(const char *device));

#endif
