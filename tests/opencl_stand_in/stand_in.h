/* stand_in.h: an OpenCL library that adds dma-buf import to the devices of the system's loader. Any
 * file that can be mapped passes for a dma-buf. It serves one thread. */
#ifndef RN_TESTS_OPENCL_STAND_IN_STAND_IN_H
#define RN_TESTS_OPENCL_STAND_IN_STAND_IN_H

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_ext.h>

typedef struct {
    const char *extensions; /* what every device claims to have */
    int transfers;          /* the reads, writes and copies of buffers that have been queued */
    int launches;           /* other than through command buffers */
} stand_in_state;

extern stand_in_state stand_in;

#endif
