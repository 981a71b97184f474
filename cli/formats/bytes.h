/* bytes.h: reading numbers and text from a file's bytes. */
#ifndef CLI_FORMATS_BYTES_H
#define CLI_FORMATS_BYTES_H

#include <string.h>

#include "base/common.h"

static inline bool bytes_cover(rn_bytes bytes, uint64_t offset, uint64_t size)
{
    return offset <= bytes.size && size <= bytes.size - offset;
}

static inline bool bytes_have_at(rn_bytes bytes, uint64_t offset, const char *text)
{
    return bytes_cover(bytes, offset, strlen(text)) &&
           memcmp(bytes.data + offset, text, strlen(text)) == 0;
}

/* Empty unless all of the range lies within `bytes`. */
static inline rn_bytes bytes_slice(rn_bytes bytes, uint64_t offset, uint64_t size)
{
    if (!bytes_cover(bytes, offset, size))
        return (rn_bytes){bytes.data, 0};
    return (rn_bytes){bytes.data + offset, (size_t)size};
}

static inline rn_bytes bytes_after(rn_bytes bytes, uint64_t offset)
{
    return bytes_slice(bytes, offset, bytes.size - offset);
}

/* An unsigned number of `size` bytes; 0 if they lie past the end. */
static inline uint64_t bytes_number(rn_bytes bytes, uint64_t offset, size_t size, bool big_endian)
{
    rn_bytes part = bytes_slice(bytes, offset, size);
    uint64_t value = 0;
    for (size_t i = 0; i < part.size; i++)
        value = value << 8 | part.data[big_endian ? i : size - 1 - i];
    return value;
}

static inline uint64_t bytes_little(rn_bytes bytes, uint64_t offset, size_t size)
{
    return bytes_number(bytes, offset, size, false);
}

#endif
