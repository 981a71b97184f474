/* host.c: memory for back ends on the host. */
#include "plan/host.h"

#include <stdlib.h>
#include <string.h>

#include "base/machine.h"

rn_status rn_host_alloc(rn_device *device, size_t bytes, void **buffer)
{
    /* A virtual machine's host may take back free large pages, which then cost far more to touch
     * than small ones. A buffer within reach of the address cache gains nothing in return. */
    enum { MIN_FOR_LARGE_PAGES = 32 << 20 };
    (void)device;
    if (!(*buffer = rn_alloc_aligned(bytes)))
        return RN_ERR_MEMORY;
    if (bytes >= MIN_FOR_LARGE_PAGES)
        rn_prefer_large_pages(*buffer, bytes);
    return RN_OK;
}

void rn_host_free(rn_device *device, void *buffer)
{
    (void)device;
    free(buffer);
}

rn_status rn_host_upload(rn_queue *queue, rn_span to, const void *from, size_t bytes)
{
    (void)queue;
    memmove(rn_host_pointer(to), from, bytes); /* a caller may bind an output over an input */
    return RN_OK;
}

rn_status rn_host_download(rn_queue *queue, void *to, rn_span from, size_t bytes)
{
    return rn_host_upload(queue, (rn_span){to, 0}, rn_host_pointer(from), bytes);
}

rn_status rn_host_copy(rn_queue *queue, rn_span to, rn_span from, size_t bytes)
{
    return rn_host_upload(queue, to, rn_host_pointer(from), bytes);
}

rn_status rn_host_wait(rn_queue *queue)
{
    (void)queue;
    return RN_OK;
}
