/* faults.h: between the program that counts down to a fault, and the wrappers that cause one. */
#ifndef RN_TESTS_EMBEDDING_FAULTS_H
#define RN_TESTS_EMBEDDING_FAULTS_H

#include "script.h"

typedef enum {
    FAULT_SYSTEM, /* memory, mappings and threads that the system refuses */
    FAULT_ARENA,  /* an allocation from an arena: with some model, each is the one that fills it */
    FAULT_PLACES, /* the first of those from each caller, at each depth of the stack */
    FAULT_DRIVER, /* a call to OpenCL or CUDA */
    FAULT_KINDS
} fault_kind;

/* Counts one chance of a fault, on any thread, and says whether it is to happen. */
bool fault_strikes(fault_kind kind);

/* ---- memory_faults.c ---- */

/* The blocks and mappings that are in use. */
long blocks_alive(void);

/* Makes every place a new one again. */
void forget_places(void);

/* ---- driver_faults.c ---- */

/* The references to drivers' objects that are held. */
long driver_objects_alive(void);

/* Gives up if a queued transfer may still touch this memory. */
void require_no_transfer(const void *memory, size_t bytes);

#endif
