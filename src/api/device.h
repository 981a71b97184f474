/* device.h: opening devices by name, and "auto". */
#ifndef RN_API_DEVICE_H
#define RN_API_DEVICE_H

#include "api/options.h"

void rn_device_retain(rn_device *device);

/* Opens the first real GPU, of any kind, that passes its self-check. */
rn_status rn_device_open_gpu(const rn_device_options *options, rn_device **out);

/* ---- auto.c ---- */

/* "auto" is a device that runs nothing itself, but hands each session the CPU or a GPU. */
extern const rn_device_kind rn_auto_kind;

bool rn_device_is_auto(const rn_device *device);

/* These results are borrowed from the "auto" device. */
rn_device *rn_auto_cpu(rn_device *device);

/* The device on which the work of `graph` is expected to end soonest. The graph need not be tidy.
 */
rn_device *rn_auto_choose(rn_device *device, const rn_graph *graph, int threads);

/* Runs a small graph on `device` and on the reference kernels, and fails if they differ. */
rn_status rn_device_self_check(rn_device *device);

#endif
