/* dma_buf.c: imports dma-bufs, and keeps track of which queue has acquired each. */
#include "gpu/opencl/dma_buf.h"

#include <stdlib.h>

#include "base/file.h"
#include "gpu/opencl/opencl.h"

#define ARM_EXTENSION "cl_arm_import_memory_dma_buf"
#define KHR_EXTENSION "cl_khr_external_memory_dma_buf" /* which implies OpenCL 3.0 */
#define CREATE_BUFFER_WITH_PROPERTIES_SLOT 146

struct rn_dma_buf {
    rn_dma_buf *next;
    cl_mem buffer;
    const cl_command_queue *holder; /* NULL while it is released */
};

void rn_dma_bufs_init(rn_dma_bufs *bufs, const rn_opencl_device *device)
{
    rn_mutex_init(&bufs->lock);
    if (rn_opencl_has_extension(device, ARM_EXTENSION))
        bufs->import_arm =
            (rn_opencl_import_arm *)rn_opencl_extension_function(device, "clImportMemoryARM");
    if (!rn_opencl_has_extension(device, KHR_EXTENSION))
        return;
    bufs->acquire = (rn_opencl_hand_over *)rn_opencl_extension_function(
        device, "clEnqueueAcquireExternalMemObjectsKHR");
    bufs->release = (rn_opencl_hand_over *)rn_opencl_extension_function(
        device, "clEnqueueReleaseExternalMemObjectsKHR");
    if (bufs->acquire && bufs->release)
        bufs->import_khr = (rn_opencl_import_khr *)rn_opencl_later_function(
            device, CREATE_BUFFER_WITH_PROPERTIES_SLOT, "clCreateBufferWithProperties");
}

void rn_dma_bufs_destroy(rn_dma_bufs *bufs)
{
    while (bufs->first)
        rn_dma_buf_forget(bufs, bufs->first->buffer);
    rn_mutex_destroy(&bufs->lock);
}

static rn_status import_arm(const rn_dma_bufs *bufs, cl_context context, int fd, size_t bytes,
                            void **out)
{
    const intptr_t properties[] = {CL_IMPORT_TYPE_ARM, CL_IMPORT_TYPE_DMA_BUF_ARM, 0};
    cl_int result;
    *out = bufs->import_arm(context, CL_MEM_READ_WRITE, properties, &fd, bytes, &result);
    return rn_opencl_check(result, "clImportMemoryARM");
}

/* A successful import takes over its descriptor, so it gets a copy. */
static rn_status import_khr(const rn_dma_bufs *bufs, cl_context context, int fd, size_t bytes,
                            cl_mem *out)
{
    int copy;
    RN_TRY(rn_descriptor_copy(fd, &copy));
    const cl_ulong properties[] = {CL_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR, (cl_ulong)copy, 0};
    cl_int result;
    *out = bufs->import_khr(context, properties, CL_MEM_READ_WRITE, bytes, NULL, &result);
    if (result != CL_SUCCESS)
        rn_descriptor_close(copy);
    return rn_opencl_check(result, "clCreateBufferWithProperties");
}

/* Khronos's extension comes first: Arm's may forbid copies from and to the buffer. */
rn_status rn_dma_buf_import(rn_dma_bufs *bufs, cl_context context, int fd, size_t bytes, void **out)
{
    if (!bufs->import_khr && !bufs->import_arm)
        return rn_fail(RN_ERR_UNSUPPORTED,
                       "the OpenCL driver cannot import a dma-buf: it offers neither " KHR_EXTENSION
                       " nor " ARM_EXTENSION);
    if (!bufs->import_khr)
        return import_arm(bufs, context, fd, bytes, out);

    rn_dma_buf *buf = calloc(1, sizeof *buf);
    if (!buf)
        return rn_out_of_memory();
    rn_status status = import_khr(bufs, context, fd, bytes, &buf->buffer);
    if (status != RN_OK) {
        free(buf);
        return status;
    }
    *out = buf->buffer;
    rn_mutex_lock(&bufs->lock);
    buf->next = bufs->first;
    bufs->first = buf;
    rn_mutex_unlock(&bufs->lock);
    return RN_OK;
}

void rn_dma_buf_forget(rn_dma_bufs *bufs, cl_mem buffer)
{
    rn_mutex_lock(&bufs->lock);
    rn_dma_buf *buf = bufs->first, *before = NULL;
    for (; buf && buf->buffer != buffer; buf = buf->next)
        before = buf;
    if (buf && before)
        before->next = buf->next;
    else if (buf)
        bufs->first = buf->next;
    rn_mutex_unlock(&bufs->lock);
    free(buf);
}

static rn_status acquire(const rn_dma_bufs *bufs, rn_dma_buf *buf, const cl_command_queue *queue)
{
    if (buf->holder)
        return rn_fail(RN_ERR_ARGUMENT, "a dma-buf is in use by another run; wait for that first");
    RN_TRY(rn_opencl_check(bufs->acquire(*queue, 1, &buf->buffer, 0, NULL, NULL),
                           "clEnqueueAcquireExternalMemObjectsKHR"));
    buf->holder = queue;
    return RN_OK;
}

rn_status rn_dma_buf_acquire(rn_dma_bufs *bufs, cl_mem buffer, const cl_command_queue *queue)
{
    if (!bufs->first)
        return RN_OK;
    rn_status status = RN_OK;
    rn_mutex_lock(&bufs->lock);
    for (rn_dma_buf *buf = bufs->first; buf; buf = buf->next) {
        if (buf->buffer == buffer && buf->holder != queue)
            status = acquire(bufs, buf, queue);
    }
    rn_mutex_unlock(&bufs->lock);
    return status;
}

cl_int rn_dma_bufs_release(rn_dma_bufs *bufs, const cl_command_queue *queue)
{
    cl_int failure = CL_SUCCESS;
    rn_mutex_lock(&bufs->lock);
    for (rn_dma_buf *buf = bufs->first; buf; buf = buf->next) {
        if (buf->holder != queue)
            continue;
        cl_int result = bufs->release(*queue, 1, &buf->buffer, 0, NULL, NULL);
        failure = result == CL_SUCCESS ? failure : result;
        buf->holder = NULL;
    }
    rn_mutex_unlock(&bufs->lock);
    return failure;
}
