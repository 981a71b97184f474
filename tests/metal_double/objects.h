/* objects.h: the Metal objects that device.c makes and commands.c uses. */
#ifndef METAL_DOUBLE_OBJECTS_H
#define METAL_DOUBLE_OBJECTS_H

#include "runtime.h"

#define BUFFER_SLOTS 31

typedef struct {
    object base;
    char *contents;
    size_t length;
    char *mapping;
    size_t mapped_bytes;
} buffer;

/* What compile.py adds to a kernel, as `compiled_kernel`. */
typedef struct {
    const char *name;
    void (*enter)(void **slots);
    char *group_memory, *group_memory_end;
    size_t slot_bytes[BUFFER_SLOTS]; /* the least that must be bound; 0 for an unused slot */
} kernel;

/* A library, its one function, or a pipeline. */
typedef struct {
    object base;
    const kernel *code;
    bool synchronizes; /* it has a barrier or a shuffle */
    size_t group_limit;
} program;

extern const object_class buffer_class, pipeline_class, queue_class;

#endif
