/* driver.h: what the shared GPU layer needs from an API such as CUDA or OpenCL.
 *
 * A driver knows no operator. It moves bytes, compiles the dialect and launches kernels, and it
 * reports capabilities, by which the shared layer chooses variants. */
#ifndef RN_GPU_DRIVER_H
#define RN_GPU_DRIVER_H

#include "base/table.h"
#include "base/text.h"
#include "plan/backend.h"

/* Metal has 31 slots, and the arguments take one. */
#define RN_GPU_MAX_OPERANDS 30
#define RN_GPU_MAX_ARGUMENTS 96

/* The share of a device's peak rates that its cost figures assume. */
#define RN_GPU_USUAL_EFFICIENCY 0.3

typedef struct {
    int compute_units;
    int busy_threads;   /* about as many threads as it takes to hide memory latency everywhere */
    int max_group_size; /* a power of two; a kernel's own limit may be lower */
    int local_bytes;    /* that a group can share; at least 32 for each of its threads */
    int vector_accumulators; /* four-wide sums that a thread can keep in registers */
    int subgroup_size;   /* of neighbouring threads that the prelude's shuffle_xor spans, or 0 */
    bool emulated_local; /* local memory is no faster than global, so staging through it loses */
    bool byte_dots;      /* the prelude's dot_bytes is about one instruction */
    bool half_products;  /* half4 has arithmetic, and it is worth using */
    bool slow_compiler;  /* fewer programs are worth a little speed */
    int image_quads;     /* the most vectors of weights that are best read as an image; often 0 */
    bool int64;
    bool exact_division; /* float division and square roots are correctly rounded */

    /* PTX may be used in a variant that asks for it here: the compute capability, such as 90, or 0.
     * From 80 on there are mma.sync m16n8k16 and cp.async. */
    int ptx_level;
    bool warpgroups;         /* there is wgmma, which only Hopper has */
    int dynamic_local_bytes; /* the most that such a variant may ask for with rn_launch_local */
} rn_gpu_caps;

typedef struct rn_driver rn_driver;
typedef struct rn_library rn_library; /* library.h */

/* The first member of a driver's own device struct. */
typedef struct {
    /* Set by the driver, as are the device's name, description, sharing, is_real_gpu,
     * opaque_buffers, max_buffer_bytes and cost figures. */
    rn_device device;
    const rn_driver *driver;
    rn_gpu_caps caps;
    bool serial_compiler; /* it breaks if several threads use it at once */
    rn_hash compiler;     /* everything but the source that a binary depends on */

    /* The shared layer's own. */
    rn_mutex lock; /* guards `programs` and the choices */
    rn_table programs;
    rn_table choices; /* of tilings, for size classes; they live in `choice_memory` */
    rn_arena choice_memory;
    rn_text cache_folder; /* empty for none */
} rn_gpu;

/* The first member of a driver's own queue struct; the shared layer fills it. */
typedef struct {
    rn_gpu *gpu;
    void *fault;    /* a buffer of one int, which a kernel sets when it meets a bad index */
    bool may_fault; /* such a kernel has been queued since the last wait */
    int threads;    /* of the host, that the session may use */
    rn_tuning tuning;
    rn_cancellation cancellation;
    double seconds_tuned; /* by the session so far */
} rn_gpu_queue;

/* A driver's handle for a compiled kernel. Several threads may launch it at once. */
typedef struct rn_gpu_kernel rn_gpu_kernel;

/* The operand, if any, that a kernel reads as an image. It starts where its buffer does. */
typedef struct {
    rn_type type; /* RN_F32 or RN_F16; RN_TYPE_UNKNOWN for none */
    int operand;
} rn_image_operand;

static inline bool rn_is_image(rn_image_operand image, int operand)
{
    return image.type != RN_TYPE_UNKNOWN && image.operand == operand;
}

typedef struct {
    rn_gpu_kernel *kernel;
    uint32_t groups[3];
    int group_size, local_bytes;
    bool spreads; /* a hint: one group keeps a unit busy, so two had better not share one */
    const rn_span *operands;
    int operand_count;
    const int32_t *arguments; /* passed as one struct, after the operands */
    int argument_count;       /* at least 1 */
    double seconds;           /* a rough estimate */
    rn_image_operand image;
    const rn_step *step; /* whose operands these are, but for a last one that takes faults */
} rn_dispatch;

/* Functions that have a namesake in rn_backend keep its contract. */
struct rn_driver {
    const char *prelude;                /* makes the dialect this API's language */
    const rn_library *const *libraries; /* optional; by preference, up to a NULL */

    void (*close)(rn_gpu *gpu);
    rn_status (*alloc)(rn_gpu *gpu, size_t bytes, void **buffer);
    void (*free)(rn_gpu *gpu, void *buffer);

    rn_status (*queue_new)(rn_gpu *gpu, rn_gpu_queue **out); /* zeroed */
    void (*queue_free)(rn_gpu_queue *queue);                 /* after its work has ended */
    rn_status (*upload)(rn_gpu_queue *queue, rn_span to, const void *from, size_t bytes);
    rn_status (*download)(rn_gpu_queue *queue, void *to, rn_span from, size_t bytes);
    rn_status (*copy)(rn_gpu_queue *queue, rn_span to, rn_span from, size_t bytes);
    rn_status (*launch)(rn_gpu_queue *queue, const rn_dispatch *dispatch);
    rn_status (*wait)(rn_gpu_queue *queue);

    /* Builds the kernel `name`. Unless `binary` is NULL, adds to it what `load` takes, if the API
     * offers that; if not, `load` is NULL. A failure carries the compiler's log. */
    rn_status (*compile)(rn_gpu *gpu, const char *source, const char *name, rn_text *binary,
                         rn_gpu_kernel **out);
    rn_status (*load)(rn_gpu *gpu, rn_bytes binary, const char *name, rn_gpu_kernel **out);
    void (*unload)(rn_gpu *gpu, rn_gpu_kernel *kernel);
    int (*group_limit)(rn_gpu *gpu, rn_gpu_kernel *kernel);

    rn_status (*flush)(rn_gpu_queue *queue); /* optional */

    /* Optional. Between begin and end, work on the queue is recorded instead of run. */
    rn_status (*record_begin)(rn_gpu_queue *queue);
    rn_status (*record_end)(rn_gpu_queue *queue, void **recording);
    rn_status (*replay)(rn_gpu_queue *queue, void *recording);
    void (*recording_free)(rn_gpu *gpu, void *recording);
};

/* Completes a device whose driver has set its part. Cannot fail. */
rn_device *rn_gpu_init(rn_gpu *gpu, const rn_device_options *options);

#endif
