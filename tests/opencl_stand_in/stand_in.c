/* stand_in.c: the functions that differ from the loader's, which supplies all others.
 *
 * Each extension is as strict as its specification allows. Under Khronos's, the device has its own
 * copy of the bytes, which only an acquire or a release brings up to date. Arm's shares the bytes,
 * and refuses to read, write or copy them. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for RTLD_NEXT */
#include "stand_in.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_IMPORTS 16
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

stand_in_state stand_in = {""};

typedef struct {
    cl_mem buffer; /* NULL if the entry is free */
    void *bytes;
    size_t size;
    bool is_arm, is_acquired;
    int retains;
} import;

static import imports[MAX_IMPORTS];

static import *find_import(cl_mem buffer)
{
    for (int i = 0; i < MAX_IMPORTS; i++) {
        if (imports[i].buffer == buffer)
            return &imports[i];
    }
    return NULL;
}

static cl_mem add_import(cl_context context, int fd, size_t size, bool is_arm, cl_int *result)
{
    import *entry = find_import(NULL);
    void *bytes = entry ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (bytes == MAP_FAILED) {
        *result = CL_INVALID_PROPERTY;
        return NULL;
    }
    cl_mem buffer = clCreateBuffer(context, is_arm ? CL_MEM_USE_HOST_PTR : 0, size,
                                   is_arm ? bytes : NULL, result);
    *entry = (import){buffer, bytes, size, is_arm};
    return buffer;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): Khronos's names are long */

cl_int clRetainMemObject(cl_mem buffer)
{
    import *entry = find_import(buffer);
    if (entry)
        entry->retains++;
    return REAL(clRetainMemObject)(buffer);
}

cl_int clReleaseMemObject(cl_mem buffer)
{
    cl_int result = REAL(clReleaseMemObject)(buffer);
    import *entry = find_import(buffer);
    if (entry && entry->retains > 0) {
        entry->retains--;
    } else if (entry) {
        munmap(entry->bytes, entry->size);
        *entry = (import){0};
    }
    return result;
}

/* ---- cl_arm_import_memory_dma_buf ---- */

cl_mem clImportMemoryARM(cl_context context, cl_mem_flags flags,
                         const cl_import_properties_arm *properties, void *memory, size_t size,
                         cl_int *result)
{
    *result = CL_INVALID_PROPERTY;
    if (flags != CL_MEM_READ_WRITE || properties[0] != CL_IMPORT_TYPE_ARM ||
        properties[1] != CL_IMPORT_TYPE_DMA_BUF_ARM || properties[2] != 0)
        return NULL;
    return add_import(context, *(int *)memory, size, true, result);
}

/* ---- cl_khr_external_memory_dma_buf ---- */

cl_mem clCreateBufferWithProperties(cl_context context, const cl_mem_properties *properties,
                                    cl_mem_flags flags, size_t size, void *host, cl_int *result)
{
    *result = CL_INVALID_PROPERTY;
    if (flags != CL_MEM_READ_WRITE || host ||
        properties[0] != CL_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR || properties[2] != 0)
        return NULL;
    cl_mem buffer = add_import(context, (int)properties[1], size, false, result);
    if (buffer)
        close((int)properties[1]);
    return buffer;
}

cl_int clEnqueueAcquireExternalMemObjectsKHR(cl_command_queue queue, cl_uint count,
                                             const cl_mem *buffers, cl_uint wait_count,
                                             const cl_event *waits, cl_event *event)
{
    import *entry = count == 1 ? find_import(*buffers) : NULL;
    if (!entry || entry->is_acquired)
        return CL_INVALID_MEM_OBJECT;
    entry->is_acquired = true;
    return REAL(clEnqueueWriteBuffer)(queue, entry->buffer, CL_FALSE, 0, entry->size, entry->bytes,
                                      wait_count, waits, event);
}

cl_int clEnqueueReleaseExternalMemObjectsKHR(cl_command_queue queue, cl_uint count,
                                             const cl_mem *buffers, cl_uint wait_count,
                                             const cl_event *waits, cl_event *event)
{
    import *entry = count == 1 ? find_import(*buffers) : NULL;
    if (!entry || !entry->is_acquired)
        return CL_INVALID_MEM_OBJECT;
    entry->is_acquired = false;
    return REAL(clEnqueueReadBuffer)(queue, entry->buffer, CL_FALSE, 0, entry->size, entry->bytes,
                                     wait_count, waits, event);
}

/* ---- Offering the extensions ---- */

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t capacity, void *value,
                       size_t *size)
{
    if (what != CL_DEVICE_EXTENSIONS)
        return REAL(clGetDeviceInfo)(device, what, capacity, value, size);
    if (size)
        *size = strlen(stand_in.extensions) + 1;
    if (value)
        snprintf(value, capacity, "%s", stand_in.extensions);
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    if (strstr(name, "Command"))
        return REAL(clGetExtensionFunctionAddressForPlatform)(platform, name);
    return dlsym(RTLD_DEFAULT, name);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offset, const size_t *global, const size_t *local,
                              cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    stand_in.launches++;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, global, local, wait_count,
                                        waits, event);
}

/* ---- Transfers ---- */

static bool may_transfer(cl_mem buffer)
{
    const import *entry = find_import(buffer);
    return !entry || entry->is_acquired;
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem from, cl_bool blocking, size_t offset,
                           size_t size, void *to, cl_uint wait_count, const cl_event *waits,
                           cl_event *event)
{
    stand_in.transfers++;
    if (!may_transfer(from))
        return CL_INVALID_OPERATION;
    return REAL(clEnqueueReadBuffer)(queue, from, blocking, offset, size, to, wait_count, waits,
                                     event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem to, cl_bool blocking, size_t offset,
                            size_t size, const void *from, cl_uint wait_count,
                            const cl_event *waits, cl_event *event)
{
    stand_in.transfers++;
    if (!may_transfer(to))
        return CL_INVALID_OPERATION;
    return REAL(clEnqueueWriteBuffer)(queue, to, blocking, offset, size, from, wait_count, waits,
                                      event);
}

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset,
                           size_t to_offset, size_t size, cl_uint wait_count, const cl_event *waits,
                           cl_event *event)
{
    stand_in.transfers++;
    if (!may_transfer(from) || !may_transfer(to))
        return CL_INVALID_OPERATION;
    return REAL(clEnqueueCopyBuffer)(queue, from, to, from_offset, to_offset, size, wait_count,
                                     waits, event);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
