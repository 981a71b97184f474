/* runnel.h: the whole public interface of the runnel inference engine.
 *
 *     rn_device_open("opencl", NULL, &device);
 *     rn_model_load("mobilenet_v2.tflite", NULL, &model);
 *     rn_session_new(model, device, NULL, &session);
 *     rn_session_set_input(session, 0, &image);
 *     rn_session_run(session);
 *     rn_session_output(session, 0, &scores);
 *
 * The library never aborts, exits or prints. A function that fails returns a status, leaves a
 * message for rn_last_error() and sets a handle that it was to create to NULL.
 *
 * Devices and models may be shared by threads; a session or an options object serves one thread at
 * a time. Handles can be freed in any order, and every *_free function accepts NULL.
 *
 * A structure that the library hands out by pointer may gain fields at its end, and an enumeration
 * may gain values. */
#ifndef RUNNEL_H
#define RUNNEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define RN_API __attribute__((visibility("default")))
#else
#define RN_API
#endif

#define RN_VERSION "0.1.0"

/* The version of the library that is loaded, which may be newer than RN_VERSION. */
RN_API const char *rn_version(void);

/* ---- Errors ---- */

typedef enum rn_status {
    RN_OK = 0,
    RN_ERR_ARGUMENT = 1,    /* a wrong option, input or call */
    RN_ERR_FILE = 2,        /* a file cannot be read or written */
    RN_ERR_MODEL = 3,       /* the model is damaged, or does not fit these inputs */
    RN_ERR_UNSUPPORTED = 4, /* the model is valid, but runnel or the device cannot run it */
    RN_ERR_MEMORY = 5,
    RN_ERR_DEVICE = 6,   /* a device is missing, or its driver failed */
    RN_ERR_CANCELLED = 7 /* see rn_options_set_cancel */
} rn_status;

/* The cause of this thread's latest failure; valid until its next call into the library. */
RN_API const char *rn_last_error(void);

/* ---- Tensors ---- */

/* Types narrower than a byte take one byte an element, in its low bits; signed ones are
 * sign-extended. A bool is a byte that holds 0 or 1. */
typedef enum rn_type {
    RN_TYPE_UNKNOWN = 0,
    RN_F32 = 1,
    RN_F16 = 2,
    RN_BF16 = 3,
    RN_F64 = 4,
    RN_I8 = 5,
    RN_U8 = 6,
    RN_I16 = 7,
    RN_U16 = 8,
    RN_I32 = 9,
    RN_U32 = 10,
    RN_I64 = 11,
    RN_U64 = 12,
    RN_BOOL = 13,
    RN_C64 = 14, /* two float32: real, imaginary */
    RN_F8_E4M3FN = 15,
    RN_F8_E4M3FNUZ = 16,
    RN_F8_E5M2 = 17,
    RN_F8_E5M2FNUZ = 18,
    RN_F8_E8M0 = 19,
    RN_F4_E2M1 = 20,
    RN_I4 = 21,
    RN_U4 = 22,
    RN_I2 = 23,
    RN_U2 = 24
} rn_type;

/* NumPy's name for the type (ml_dtypes' for the narrow ones), or "unknown". */
RN_API const char *rn_type_name(rn_type type);

/* Bytes an element; 0 for an unknown type. */
RN_API size_t rn_type_size(rn_type type);

typedef enum rn_memory {
    RN_MEMORY_HOST = 0,  /* `handle` is a pointer */
    RN_MEMORY_DEVICE = 1 /* `handle` is the device's CUdeviceptr, cl_mem or shared MTLBuffer */
} rn_memory;

/* Describes memory and owns none of it. Start from RN_TENSOR_INIT. */
typedef struct rn_tensor {
    size_t struct_size;
    rn_type type;
    int32_t rank;
    const int64_t *shape;
    const int64_t *strides; /* in elements; NULL for dense row-major */
    rn_memory memory;
    void *handle;
    size_t offset; /* bytes from `handle` to the first element */
} rn_tensor;

#define RN_TENSOR_INIT                                                             \
    {                                                                              \
        sizeof(rn_tensor), RN_TYPE_UNKNOWN, 0, NULL, NULL, RN_MEMORY_HOST, NULL, 0 \
    }

/* ---- Options ---- */

/* Settings by name; docs/options.md lists them. One object may be given to rn_device_open,
 * rn_model_load and rn_session_new: each copies what concerns it. NULL means the defaults. */
typedef struct rn_options rn_options;

RN_API rn_status rn_options_new(rn_options **out);

/* An unknown name or a malformed value is an error. A list option gains one entry a call. */
RN_API rn_status rn_options_set(rn_options *options, const char *name, const char *value);

/* Told how far a slow part of planning for a GPU has come. `activity` is a phrase such as
 * "compiling kernels" or "tuning steps", and NULL once that has ended, for whatever reason. It is
 * called on the thread that plans, and must neither use any session or stream nor throw. */
typedef void rn_progress(void *context, const char *activity, size_t done, size_t total);

/* For sessions and streams; `context` must outlive them. NULL is for no reports. */
RN_API rn_status rn_options_set_progress(rn_options *options, rn_progress *progress, void *context);

/* Asked between the steps of planning and running, so it must be quick. A result other than 0 ends
 * the run with RN_ERR_CANCELLED. It may read an atomic flag that another thread or a signal handler
 * sets, or a clock. It is called on the thread that runs, and must neither use that session or
 * stream nor throw. */
typedef int rn_cancel(void *context);

/* For sessions and streams; `context` must outlive them. NULL is for runs that always finish. A
 * cancelled session can run again, as after any other failure. */
RN_API rn_status rn_options_set_cancel(rn_options *options, rn_cancel *cancel, void *context);

RN_API void rn_options_free(rn_options *options);

typedef enum rn_option_kind {
    RN_OPTION_VALUE = 0,
    RN_OPTION_SWITCH = 1, /* "true" or "false" */
    RN_OPTION_LIST = 2
} rn_option_kind;

typedef struct rn_option_info {
    const char *name;
    rn_option_kind kind;
    const char *syntax; /* of one value, such as "NAME:DIM,DIM,..." */
    const char *help;
} rn_option_info;

/* Enumerates the options; NULL past the last. */
RN_API const rn_option_info *rn_option_at(size_t index);

/* ---- Devices ---- */

typedef struct rn_device rn_device;
typedef struct rn_device_list rn_device_list;

typedef struct rn_device_info {
    const char *name;        /* what rn_device_open takes, such as "opencl:0" */
    const char *description; /* the hardware and its driver; empty if it is missing */
    const char *problem;     /* NULL if the device can be opened, else why not */
} rn_device_info;

/* Finds every device. A kind of device of which none is present gets one entry with a `problem`. */
RN_API rn_status rn_device_list_new(rn_device_list **out);

/* NULL past the last. Valid as long as the list. */
RN_API const rn_device_info *rn_device_list_at(const rn_device_list *list, size_t index);

RN_API void rn_device_list_free(rn_device_list *list);

/* `name` is "cpu", "cuda[:N]", "metal[:N]", "opencl[:N]", "reference", or "auto" (NULL too), which
 * lets each session choose. */
RN_API rn_status rn_device_open(const char *name, const rn_options *options, rn_device **out);

/* Opens an OpenCL device on the application's own in-order queue: `id` is a cl_device_id and
 * `queue` a cl_command_queue of it. The queue and its context are retained, and the context's
 * buffers serve as RN_MEMORY_DEVICE; two that one run uses must not be sub-buffers that overlap.
 * All work goes on that queue, so a run follows what was queued before its submit, and precedes
 * what comes after. */
RN_API rn_status rn_device_adopt_opencl(void *id, void *queue, const rn_options *options,
                                        rn_device **out);

/* Valid as long as the device. */
RN_API const rn_device_info *rn_device_describe(const rn_device *device);

RN_API void rn_device_free(rn_device *device);

/* Memory on a device other than "auto", for RN_MEMORY_DEVICE. Free it before the device. */
RN_API rn_status rn_buffer_new(rn_device *device, size_t bytes, void **handle);
RN_API void rn_buffer_free(rn_device *device, void *handle);

/* As rn_buffer_new, in memory that both the host and the device can reach. */
RN_API rn_status rn_buffer_new_mappable(rn_device *device, size_t bytes, void **handle);

typedef enum rn_map_mode {
    RN_MAP_READ = 1,
    RN_MAP_WRITE = 2, /* the earlier content is lost */
    RN_MAP_READ_WRITE = 3
} rn_map_mode;

/* Lends the whole of a mappable buffer to the host, at an address that may differ each time. No run
 * that uses the buffer may be under way from the map until the unmap has returned. */
RN_API rn_status rn_buffer_map(rn_device *device, void *handle, rn_map_mode mode, void **address);
RN_API rn_status rn_buffer_unmap(rn_device *device, void *handle, void *address);

/* Makes a buffer of the first `bytes` of a Linux dma-buf, without a copy, or fails with
 * RN_ERR_UNSUPPORTED if the driver cannot. `fd` stays the caller's; keep it open until
 * rn_buffer_free. The buffer serves one run at a time, and from that run's submit until its wait
 * has returned, nothing else may write it. */
RN_API rn_status rn_buffer_import_dma_buf(rn_device *device, int fd, size_t bytes, void **handle);

/* Copies between dense tensors of one type and shape, each on the host or on `device`, and returns
 * when the copy has ended. */
RN_API rn_status rn_tensor_copy(rn_device *device, const rn_tensor *to, const rn_tensor *from);

/* ---- Models ---- */

typedef struct rn_model rn_model;

/* Maps the file, which must not change while the model or a session of it lives. The format is
 * recognised by content. */
RN_API rn_status rn_model_load(const char *path, const rn_options *options, rn_model **out);

/* Copies `data`, which the caller may then release. */
RN_API rn_status rn_model_load_memory(const void *data, size_t size, const rn_options *options,
                                      rn_model **out);

RN_API void rn_model_free(rn_model *model);

/* "onnx", "tflite", "tensorflow" or "nnef". */
RN_API const char *rn_model_format(const rn_model *model);

/* The bytes of the model's file, without any files beside it. Valid as long as the model. */
RN_API const void *rn_model_content(const rn_model *model, size_t *size);

/* real = scale * (stored - zero_point) */
typedef struct rn_quantization {
    size_t count; /* 0: not quantised; 1: one pair for the tensor; more: a pair a slice of `axis` */
    int32_t axis;
    const float *scales;
    const int64_t *zero_points;
} rn_quantization;

enum { RN_PORT_SEQUENCE = 1, RN_PORT_OPTIONAL = 2 };

/* An input or output as the file declares it. An output's real shape is known after a run. */
typedef struct rn_port {
    const char *name;
    rn_type type;                        /* RN_TYPE_UNKNOWN if not declared */
    int32_t rank;                        /* -1 if not declared */
    const int64_t *shape;                /* -1 for a free axis */
    const char *const *labels;           /* NULL, or for each axis its name or NULL */
    uint32_t flags;                      /* RN_PORT_* */
    const rn_quantization *quantization; /* never NULL */
} rn_port;

typedef struct rn_operator_info {
    const char *name;
    size_t count;        /* nodes that the outputs depend on */
    const char *problem; /* NULL if runnel has this operator, else why not */
} rn_operator_info;

typedef struct rn_metadata {
    const char *key;
    const char *value; /* `size` bytes, then a NUL */
    size_t size;
} rn_metadata;

RN_API size_t rn_model_input_count(const rn_model *model);
RN_API size_t rn_model_output_count(const rn_model *model);

/* Each returns NULL past the last. The result is valid as long as the model. */
RN_API const rn_port *rn_model_input(const rn_model *model, size_t index);
RN_API const rn_port *rn_model_output(const rn_model *model, size_t index);
RN_API const rn_operator_info *rn_model_operator(const rn_model *model, size_t index);
RN_API const rn_metadata *rn_model_metadata(const rn_model *model, size_t index);

/* An unknown name is an error that lists the right ones. */
RN_API rn_status rn_model_find_input(const rn_model *model, const char *name, size_t *index);
RN_API rn_status rn_model_find_output(const rn_model *model, const char *name, size_t *index);

/* ---- Sessions ---- */

/* One caller's use of a model on a device: its plans, working memory and state. */
typedef struct rn_session rn_session;

/* A NULL device means "auto". Fails, naming them all, if the model needs unknown operators. */
RN_API rn_status rn_session_new(rn_model *model, rn_device *device, const rn_options *options,
                                rn_session **out);

RN_API void rn_session_free(rn_session *session);

/* The device that the session runs on, valid as long as the session. With "auto" it is the CPU
 * until the first run has made the choice. */
RN_API rn_device *rn_session_device(rn_session *session);

/* Copies the description and borrows the memory, which every run reads until the input is set
 * again. NULL unsets the input. */
RN_API rn_status rn_session_set_input(rn_session *session, size_t index, const rn_tensor *tensor);

/* The same for an input with RN_PORT_SEQUENCE; `items` is an array of `count` tensors. */
RN_API rn_status rn_session_set_sequence(rn_session *session, size_t index, const rn_tensor *items,
                                         size_t count);

/* Has later runs write an output to the caller's dense memory; a run whose result has another type
 * or shape fails. With RN_MEMORY_DEVICE and a NULL handle, the output stays on the device in the
 * session's memory, whatever its shape. NULL restores the default: the session's host memory. */
RN_API rn_status rn_session_bind_output(rn_session *session, size_t index, const rn_tensor *tensor);

/* The first run with new input shapes builds a plan. Once shapes repeat, a run allocates and
 * compiles nothing. */
RN_API rn_status rn_session_run(rn_session *session);

/* rn_session_run in two halves. On a GPU, submit returns while the work is under way; until wait
 * has returned, the inputs must not change and no other call on the session is allowed. */
RN_API rn_status rn_session_submit(rn_session *session);
RN_API rn_status rn_session_wait(rn_session *session);

/* rn_session_submit for a session opened on CUDA, in order with the caller's CUstream or
 * cudaStream_t: the run follows the work that is on that stream, and later work there follows the
 * run. Such work may use the outputs that were bound to device memory before rn_session_wait. */
RN_API rn_status rn_session_submit_on_stream(rn_session *session, void *stream);

/* Fills *tensor, whose struct_size must be set. Shape and memory last until the next run. */
RN_API rn_status rn_session_output(rn_session *session, size_t index, rn_tensor *tensor);

/* For an output with RN_PORT_* flags: how many tensors it holds (-1 for an absent optional), and
 * each of them. */
RN_API rn_status rn_session_output_length(rn_session *session, size_t index, int64_t *length);
RN_API rn_status rn_session_output_item(rn_session *session, size_t index, size_t item,
                                        rn_tensor *tensor);

/* Returns the model's state, if it has any, to that of a new session. */
RN_API rn_status rn_session_reset(rn_session *session);

/* A step is for people to read: which ones a model has, and their `op` and `kernel`, may change
 * from one release to the next. */
typedef struct rn_step_info {
    const char *name;     /* of the model's node that the step stems from */
    const char *op;       /* the core operator */
    const char *device;   /* where it runs */
    const char *kernel;   /* the variant chosen */
    const char *fallback; /* NULL, or why it runs on the CPU instead of the session's device */
    double flops;         /* estimated arithmetic, a multiply-add counting two */
    double bytes;         /* read and written, each tensor counted once */
    double seconds;       /* in the latest run under the `profile` option, else 0 */

    /* Under the `verify` option, on the last step of each node: how far its results are from those
     * of the reference kernels, and how far they may be. The step is wrong if error > tolerance.
     * Floats are measured relative to the tensor's largest magnitude. */
    double error, tolerance;

    /* The earlier steps of its stage whose results it reads. */
    size_t source_count;
    const struct rn_step_info *const *sources;
} rn_step_info;

typedef struct rn_plan_info {
    size_t arena_bytes;      /* working memory for intermediate tensors */
    size_t weight_bytes;     /* packed constants that the plan uses */
    size_t kernels_compiled; /* from source, by this session so far; cache hits do not count */
    size_t plans_built;      /* by this session so far */
    size_t bytes_packed;     /* of constants, by this session so far; shared ones do not count */
    size_t step_count;
    const rn_step_info *const *steps;
} rn_plan_info;

/* Describes the plan of the latest run. Valid until the next call on the session. */
RN_API rn_status rn_session_plan(rn_session *session, const rn_plan_info **out);

/* ---- Streams ---- */

/* A whole-sequence model, rewritten to take its frames as they come. All that is pulled from a
 * lane, after a flush, equals the result of one run on all that was pushed.
 *
 * A stream serves one thread at a time. On the CPU with threads=1, push, ready, pull, step and
 * reset never allocate, lock or make a system call. */
typedef struct rn_stream rn_stream;

/* The option `axes` must name the inputs that have time. A NULL device means "auto". Fails, naming
 * the node and the reason, if the model cannot stream. */
RN_API rn_status rn_stream_new(rn_model *model, rn_device *device, const rn_options *options,
                               rn_stream **out);

RN_API void rn_stream_free(rn_stream *stream);

/* What a lane keeps for one node. */
typedef struct rn_ring_info {
    const char *name;
    rn_type type;
    int64_t frames; /* from one step to the next */
    size_t bytes;
} rn_ring_info;

/* Frames here are those of the first input in `axes`. */
typedef struct rn_stream_info {
    size_t lanes;
    int64_t pulse;    /* frames a step */
    int64_t latency;  /* frames by which the outputs lag, apart from a step that is not yet full */
    int64_t capacity; /* the most frames that a lane takes; 0 for no limit */
    size_t state_bytes; /* of one lane */
    size_t ring_count;
    const rn_ring_info *const *rings;

    /* NULL, or a strided node whose SAME padding is that of a length which its stride divides. At
     * other lengths a whole run pads the start differently. */
    const char *assumed_padding;
} rn_stream_info;

typedef struct rn_stream_port {
    rn_type type; /* RN_TYPE_UNKNOWN for an input that nothing reads */
    int32_t rank;
    const int64_t *shape; /* in one step of one lane */
    int32_t axis;         /* of time; -1 for an input without */
    int32_t is_initial;   /* such an input says how a lane starts, and only its first push counts */
    int64_t delay;        /* an output's latency, in its own frames */
} rn_stream_port;

/* Valid as long as the stream. Inputs and outputs have the model's numbers; NULL past the last. */
RN_API rn_device *rn_stream_device(rn_stream *stream);
RN_API const rn_stream_info *rn_stream_describe(const rn_stream *stream);
RN_API const rn_stream_port *rn_stream_input(const rn_stream *stream, size_t index);
RN_API const rn_stream_port *rn_stream_output(const rn_stream *stream, size_t index);

/* Copies any number of an input's frames, dense and on the host, into the lane's queue. Fails, and
 * takes none, if they do not fit: see rn_stream_reserve. An input without time keeps its value
 * until it is pushed again. */
RN_API rn_status rn_stream_push(rn_stream *stream, size_t lane, size_t index,
                                const rn_tensor *frames);

/* Counts the frames of an input that wait for a step. */
RN_API rn_status rn_stream_backlog(const rn_stream *stream, size_t lane, size_t index,
                                   int64_t *count);

/* Runs the steps that any lane has the frames for, in batches, and counts an output's waiting
 * frames. If a step fails, its lanes need a reset. */
RN_API rn_status rn_stream_ready(rn_stream *stream, size_t lane, size_t index, int64_t *count);

/* The same, and moves as many of them as fit to the start of the time axis of `frames`. */
RN_API rn_status rn_stream_pull(rn_stream *stream, size_t lane, size_t index,
                                const rn_tensor *frames, int64_t *count);

/* Ends a lane's sequence, and makes the rest of its outputs ready. It then needs a reset. */
RN_API rn_status rn_stream_flush(rn_stream *stream, size_t lane);

/* Makes the lane a new one, dropping its queued frames. */
RN_API rn_status rn_stream_reset(rn_stream *stream, size_t lane);

/* Lets the lane take so many frames between pulls. At first that is 4,096, or less if the lanes'
 * queues would then pass 16 MB, but at least a pulse. */
RN_API rn_status rn_stream_reserve(rn_stream *stream, size_t lane, int64_t frames);

/* One step of `count` lanes whose queues are empty, straight from and to the caller's memory, on
 * the host or the device. `inputs` and `outputs` have a tensor for each of the model's: the port's
 * shape, stacked on a new first axis. Those of inputs without time are ignored; push these
 * beforehand.
 *
 * A lane's first frames of an output, as many as its delay, are junk. Unless it is NULL,
 * junk[i * outputs + k] is set to their number in this step, for lanes[i] and output k. */
RN_API rn_status rn_stream_step(rn_stream *stream, const size_t *lanes, size_t count,
                                const rn_tensor *inputs, const rn_tensor *outputs, int64_t *junk);

/* Writes a lane's state, queues included, and its size. With NULL for `data`, only the size. */
RN_API rn_status rn_stream_save(rn_stream *stream, size_t lane, void *data, size_t room,
                                size_t *size);

/* Continues a saved lane. Its stream may have had another device, precision, pulse and lanes. */
RN_API rn_status rn_stream_restore(rn_stream *stream, size_t lane, const void *data, size_t size);

/* Describes the plan of the latest step, or at first that for all lanes. Valid until the next call.
 */
RN_API rn_status rn_stream_plan(rn_stream *stream, const rn_plan_info **out);

#ifdef __cplusplus
}
#endif

#endif
