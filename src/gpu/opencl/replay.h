/* replay.h: records launches with cl_khr_command_buffer, and replays them.
 *
 * A recording has a command buffer for each run of launches between two flushes, so that a replay
 * hands over no more work at once than the launches would. */
#ifndef RN_GPU_OPENCL_REPLAY_H
#define RN_GPU_OPENCL_REPLAY_H

#include "gpu/opencl/api.h"

typedef struct rn_opencl rn_opencl;
typedef struct rn_opencl_device rn_opencl_device;
typedef struct rn_opencl_recording rn_opencl_recording;

typedef struct {
    bool is_usable;
    bool needs_flag; /* for simultaneous use */
    RN_COMMAND_BUFFER_SYMBOLS(RN_SYMBOL_FIELD)
} rn_replay_api;

/* It is usable if the family wants it and the driver has it. A provisional version counts
 * only if the user demands it. */
void rn_replay_api_find(const rn_opencl_device *device, rn_replay_api *out);

/* NULL if memory runs out. `queue` must outlive the recording. */
rn_opencl_recording *rn_opencl_recording_new(rn_opencl *opencl, const cl_command_queue *queue);
void rn_opencl_recording_free(rn_opencl_recording *recording);

/* Retains a buffer that a launch uses, so that its handle never comes to mean another. */
rn_status rn_opencl_record_use(rn_opencl_recording *recording, cl_mem buffer);

/* Makes a kernel for one launch alone, which the recording owns: PoCL 3 reads a kernel's arguments
 * when it replays, not when it records. */
rn_status rn_opencl_record_kernel(rn_opencl_recording *recording, cl_program program,
                                  const char *name, cl_kernel *out);

/* Takes such a kernel, with its arguments set. The rest is as for clEnqueueNDRangeKernel. */
rn_status rn_opencl_record_launch(rn_opencl_recording *recording, cl_kernel kernel,
                                  const size_t *offset, const size_t global[3],
                                  const size_t local[3]);

/* A recording must end with one. */
rn_status rn_opencl_record_flush(rn_opencl_recording *recording);

rn_status rn_opencl_replay(const rn_opencl_recording *recording);

#endif
