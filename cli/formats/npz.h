/* npz.h: NumPy's zip archive of .npy files. */
#ifndef CLI_FORMATS_NPZ_H
#define CLI_FORMATS_NPZ_H

#include "formats/array.h"

bool npz_recognise(rn_bytes file);

/* `name` is the array's, without ".npy". */
typedef rn_status npz_visitor(void *context, const char *name, rn_bytes npy);

/* Visits each member, unpacked and checked, and stops at the first failure. */
rn_status npz_read(rn_arena *arena, rn_bytes file, npz_visitor *visit, void *context);

typedef struct {
    const char *name;
    rn_tensor array;
} npz_member;

/* Writes the whole file or none of it. */
rn_status npz_write(rn_arena *arena, const char *path, const npz_member *members, size_t count);

#endif
