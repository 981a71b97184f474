/* images.c: makes and keeps the image views of buffers. */
#include <stdlib.h>

#include "gpu/opencl/opencl.h"

typedef struct {
    cl_mem buffer;
    cl_mem images[2]; /* of floats and of halves */
} views;

void rn_images_init(rn_images *images)
{
    rn_mutex_init(&images->lock);
}

void rn_images_destroy(rn_images *images)
{
    rn_table_free(&images->by_buffer);
    rn_mutex_destroy(&images->lock);
}

static rn_status make_image(const rn_opencl *opencl, cl_mem buffer, bool of_halves, cl_mem *out)
{
    size_t bytes, pixel_bytes = 4 * (of_halves ? sizeof(uint16_t) : sizeof(float));
    RN_TRY(RN_OPENCL_CALL(&opencl->api, clGetMemObjectInfo, buffer, CL_MEM_SIZE, sizeof bytes,
                          &bytes, NULL));
    int64_t width = rn_min_i64((int64_t)(bytes / pixel_bytes), opencl->gpu.caps.image_quads);
    const cl_image_format format = {CL_RGBA, of_halves ? CL_HALF_FLOAT : CL_FLOAT};
    const cl_image_desc shape = {
        .image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .image_width = (size_t)width, .buffer = buffer};
    cl_int result;
    *out = opencl->api.clCreateImage(opencl->context, CL_MEM_READ_ONLY, &format, &shape, NULL,
                                     &result);
    return rn_opencl_check(result, "clCreateImage");
}

static rn_status find_or_make(rn_opencl *opencl, cl_mem buffer, bool of_halves, cl_mem *out)
{
    rn_table *table = &opencl->images.by_buffer;
    views *own = rn_table_get(table, &buffer, sizeof(cl_mem));
    if (!own) {
        if (!(own = calloc(1, sizeof *own)))
            return rn_out_of_memory();
        own->buffer = buffer;
        if (rn_table_put(table, &own->buffer, sizeof(cl_mem), own) != RN_OK) {
            free(own);
            return RN_ERR_MEMORY;
        }
    }
    if (!own->images[of_halves])
        RN_TRY(make_image(opencl, buffer, of_halves, &own->images[of_halves]));
    *out = own->images[of_halves];
    return RN_OK;
}

rn_status rn_image_of(rn_opencl *opencl, cl_mem buffer, bool of_halves, cl_mem *out)
{
    rn_mutex_lock(&opencl->images.lock);
    rn_status status = find_or_make(opencl, buffer, of_halves, out);
    rn_mutex_unlock(&opencl->images.lock);
    return status;
}

void rn_images_forget(rn_opencl *opencl, cl_mem buffer)
{
    rn_mutex_lock(&opencl->images.lock);
    views *own = rn_table_get(&opencl->images.by_buffer, &buffer, sizeof(cl_mem));
    if (own)
        rn_table_remove(&opencl->images.by_buffer, &buffer, sizeof(cl_mem));
    rn_mutex_unlock(&opencl->images.lock);
    for (size_t i = 0; own && i < RN_COUNT_OF(own->images); i++) {
        if (own->images[i])
            opencl->api.clReleaseMemObject(own->images[i]);
    }
    free(own);
}
