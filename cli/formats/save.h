/* save.h: writes a file that the user has named. */
#ifndef CLI_FORMATS_SAVE_H
#define CLI_FORMATS_SAVE_H

#include "base/error.h"

/* Writes the concatenation of `parts`, whole or not at all. A symbolic link is followed. A pipe or
 * a device, which must not be replaced, gets the bytes as they come. */
rn_status save_file(const char *path, const rn_bytes *parts, size_t part_count);

#endif
