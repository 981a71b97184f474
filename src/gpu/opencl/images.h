/* images.h: views of buffers as one-dimensional images of four floats or halves to a pixel.
 *
 * A view shares its buffer's memory. It is made at its first use, and lasts as long as the buffer.
 */
#ifndef RN_GPU_OPENCL_IMAGES_H
#define RN_GPU_OPENCL_IMAGES_H

#include "base/table.h"
#include "gpu/opencl/api.h"

typedef struct rn_opencl rn_opencl;

/* A device's views. Threads may share it. */
typedef struct {
    rn_mutex lock;
    rn_table by_buffer;
} rn_images;

void rn_images_init(rn_images *images);
void rn_images_destroy(rn_images *images); /* after every buffer has been forgotten */

/* The view covers as much of the buffer, from its start, as the device allows. */
rn_status rn_image_of(rn_opencl *opencl, cl_mem buffer, bool of_halves, cl_mem *out);

/* Releases the buffer's views, if it has any. */
void rn_images_forget(rn_opencl *opencl, cl_mem buffer);

#endif
