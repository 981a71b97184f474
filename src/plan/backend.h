/* backend.h: what the planner and the executor need from a device.
 *
 * A back end turns nodes into steps (step.h), owns memory, and runs steps on a queue. */
#ifndef RN_PLAN_BACKEND_H
#define RN_PLAN_BACKEND_H

#include <stdatomic.h>

#include "base/system.h"
#include "graph/graph.h"
#include "passes/passes.h"

typedef struct rn_step rn_step;
typedef struct rn_draft rn_draft;

/* Each back end has its own types behind these. */
typedef struct rn_queue rn_queue; /* one session's ordered work: a stream, or a thread pool */
typedef struct rn_recording rn_recording; /* a run of steps, ready to be replayed */

/* A place in a device's memory. `buffer` is what the public interface calls a handle: on the host,
 * a pointer. A tensor may start at any multiple of its element size; see RN_GPU_ALIGNMENT. */
typedef struct {
    void *buffer;
    size_t offset;
} rn_span;

typedef struct {
    const char **items;
    size_t count;
} rn_names;

bool rn_names_contain(const rn_names *names, const char *name);

typedef struct {
    double seconds;        /* that a session may spend; 0 for no limit */
    rn_progress *progress; /* may be NULL */
    void *context;
} rn_tuning;

/* The options of a session that concern planning. */
typedef struct {
    int threads; /* at least 1 */
    bool half;   /* precision=f16 */
    bool strict;
    bool tune;
    bool profile;
    bool verify;
    rn_names exclude;   /* kernels not to use */
    rn_names on_cpu;    /* nodes to keep off the GPU */
    rn_names libraries; /* of vendors, to use where they are present */
    rn_tuning tuning;
    rn_cancellation cancellation;
    const rn_limits *limits; /* the model's; may be NULL */
} rn_settings;

/* Devices are shared by threads, so every function may be called from several at once, though only
 * by one at a time for a given queue. */
typedef struct {
    void (*close)(rn_device *device); /* releases what the back end added, and the struct itself */

    /* Buffers are aligned to the device's `alignment`. `bytes` is at least 1. */
    rn_status (*alloc)(rn_device *device, size_t bytes, void **buffer);
    void (*free)(rn_device *device, void *buffer);

    rn_status (*queue_new)(rn_device *device, const rn_settings *settings, rn_queue **out);
    void (*queue_free)(rn_queue *queue); /* not called for a NULL queue */

    /* These take their turn on the queue, and may end as late as the next `wait`; host memory must
     * stay as it is until then. `bytes` is at least 1. */
    rn_status (*upload)(rn_queue *queue, rn_span to, const void *from, size_t bytes);
    rn_status (*download)(rn_queue *queue, void *to, rn_span from, size_t bytes);
    rn_status (*copy)(rn_queue *queue, rn_span to, rn_span from, size_t bytes);

    /* Optional. Gets what is on the queue under way, without waiting for it. */
    rn_status (*flush)(rn_queue *queue);

    /* Returns when the queue is empty, with any failure of the work that was on it. */
    rn_status (*wait)(rn_queue *queue);

    /* Drafts the steps that compute `node`. RN_ERR_UNSUPPORTED, with the reason as the message,
     * discards them and sends the node to the CPU. */
    rn_status (*plan)(rn_draft *draft, const rn_node *node);

    /* Readies all of a plan's steps on this device at once, and adds to *compiled the number of
     * programs built from source. May be NULL. */
    rn_status (*prepare)(rn_queue *queue, rn_step *const *steps, size_t count, size_t *compiled);

    /* Optional. Records a run of steps at their present spans, without running them; *out may be
     * NULL to decline. The executor records on a plan's second run, and again if its memory moves.
     */
    rn_status (*record)(rn_queue *queue, rn_step *const *steps, size_t count, rn_recording **out);
    rn_status (*replay)(rn_queue *queue, rn_recording *recording);
    void (*recording_free)(rn_recording *recording);
} rn_backend;

/* How a GPU shares memory and work with the application. First come the public rn_buffer_*
 * functions, with their arguments checked; the back end's `free` releases these buffers too. */
typedef struct {
    rn_status (*alloc_mappable)(rn_device *device, size_t bytes, void **buffer);
    rn_status (*map)(rn_device *device, void *buffer, rn_map_mode mode, void **address);
    rn_status (*unmap)(rn_device *device, void *buffer, void *address); /* optional */
    rn_status (*import_dma_buf)(rn_device *device, int fd, size_t bytes,
                                void **buffer); /* optional */

    /* Optional. Makes later work on `queue` wait for what is now on the caller's stream, and the
     * other way round. Neither blocks. */
    rn_status (*follow_stream)(rn_queue *queue, void *stream);
    rn_status (*precede_stream)(rn_queue *queue, void *stream);
} rn_sharing;

/* The first member of a back end's own device struct. The back end fills the first group of fields
 * when it opens the device; the API layer sets up the rest. */
struct rn_device {
    const rn_backend *backend;
    const rn_sharing *sharing; /* NULL on the host */
    char name[32];             /* "cuda:0" */
    char description[256];
    bool is_host;         /* buffers are ordinary pointers, and work ends before its call returns */
    bool is_real_gpu;     /* "auto" may choose it */
    bool unoptimized;     /* graphs reach it without any pass */
    bool opaque_buffers;  /* a buffer's handle is not its address */
    bool bakes_addresses; /* in recordings, which are lost when a tensor moves */
    rn_storage storage;   /* by default: AS_DECLARED, which precision=f16 turns to HALF, or WIDE */
    rn_type_set slow_types; /* as in rn_pass_options */
    size_t alignment;       /* a power of two */
    size_t max_buffer_bytes;

    /* Rough figures, with which "auto" estimates the cost of a model. */
    double flops_per_second, bytes_per_second, seconds_per_step;

    rn_device_info info;
    struct rn_weight_cache *weights;
    atomic_int references;
};

/* What a caller may choose when opening a device. */
typedef struct {
    const char *cache_dir; /* NULL for the default; copy it to keep it */
} rn_device_options;

typedef void rn_device_visitor(void *context, int index, const char *description, bool is_real_gpu);

/* A family of devices, such as "opencl". */
typedef struct {
    const char *name;

    /* Visits each device without opening it. If there is none, fails with what was tried. */
    rn_status (*list)(rn_device_visitor *visit, void *context);

    /* An `index` of -1 asks for the best of the family. */
    rn_status (*open)(int index, const rn_device_options *options, rn_device **out);
} rn_device_kind;

#endif
