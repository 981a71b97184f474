/* stepper.h: runs a stream's step on a device, for some of its lanes at once. */
#ifndef RN_STREAM_STEPPER_H
#define RN_STREAM_STEPPER_H

#include "plan/plan.h"
#include "stream/stream.h"

/* A plan for so many rows. They are 1, 2, 4 and so on, and last the number of lanes. */
typedef struct {
    int64_t rows;
    rn_plan *plan;   /* NULL until it is first needed */
    rn_span *spans;  /* of the step's inputs, then its outputs */
    size_t *offsets; /* likewise, in the stepper's `in` and `out`; unused for rings */
    size_t untimed_bytes, in_bytes, out_bytes; /* the inputs with frames come last */
    int moves; /* how often `spans` have changed, which costs a GPU its recording */
} rn_bucket;

/* Device memory with its image on the host. On the host they are one. */
typedef struct {
    rn_block block;
    char *image;
} rn_mirror;

/* A zeroed one can be freed. */
typedef struct {
    rn_arena arena;
    rn_engine *engine;
    const rn_pulsed *pulsed;
    int64_t lanes;
    rn_bucket *buckets, *latest;
    int bucket_count;
    rn_mirror in, out;
    rn_block *stores; /* by ring */
    void **starts;    /* by ring: what a new lane holds */

    /* The step that is being put together. */
    rn_bucket *bucket;
    rn_moment *moments; /* by row */
    int64_t rows_taken;
    rn_span *places; /* where it has the tensors in the bucket's `spans` */
} rn_stepper;

/* Borrows the engine and `pulsed`. On the host, every plan is built and run once, so that no later
 * call allocates. */
rn_status rn_stepper_start(rn_stepper *stepper, rn_engine *engine, const rn_pulsed *pulsed,
                           int64_t lanes);
void rn_stepper_free(rn_stepper *stepper);

/* Empties a lane's rings. */
rn_status rn_stepper_reset(rn_stepper *stepper, int lane);

size_t rn_ring_bytes(const rn_ring *ring); /* of one lane */

/* A step is: begin; add each of `count` lanes and fill its inputs; run; finish; read the outputs.
 */
rn_status rn_stepper_begin(rn_stepper *stepper, int64_t count);

/* Returns the lane's row. */
int64_t rn_stepper_add(rn_stepper *stepper, rn_moment moment);

/* A row of one of the model's inputs or outputs, in `in` or `out`. */
size_t rn_stepper_input(const rn_stepper *stepper, int index, int64_t row);
size_t rn_stepper_output(const rn_stepper *stepper, int index, int64_t row);

/* Offers memory of the caller's, laid out as all the step's rows, in the place of one of the
 * model's inputs or outputs. Returns whether the step will use it; it stops doing so if offers keep
 * changing. */
bool rn_stepper_borrow(rn_stepper *stepper, int index, bool is_input, rn_span span);

/* Sends the image to the device: all of it, or only what has no frames. The caller then puts those
 * into the block itself. */
rn_status rn_stepper_send(rn_stepper *stepper, bool with_frames);
rn_status rn_stepper_run(rn_stepper *stepper);

/* Waits for the device, having fetched the image of the outputs if asked to. */
rn_status rn_stepper_finish(rn_stepper *stepper, bool fetch);

#endif
