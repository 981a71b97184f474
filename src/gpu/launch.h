/* launch.h: drafts a step that launches one kernel.
 *
 *     rn_launch launch;
 *     rn_launch_begin(&launch, draft, "scale", rn_kernel_scale);
 *     rn_launch_extent(&launch, "COUNT", rn_count(x));
 *     rn_launch_read(&launch, "x", x);
 *     rn_launch_result(&launch, node);
 *     return rn_launch_items(&launch, rn_count(x));
 *
 * The program is prelude + definitions + epilogue + kernel file. Its source is only written when
 * the device has not met these declarations before, and it compares their strings by address: every
 * string must be a literal, or as lasting.
 *
 * The first failure is kept, and returned by the call that ends the launch. A type, number or
 * tensor size that kernels cannot handle is RN_ERR_UNSUPPORTED. Kernels index with 32-bit integers.
 */
#ifndef RN_GPU_LAUNCH_H
#define RN_GPU_LAUNCH_H

#include "gpu/recipe.h"

typedef struct {
    rn_draft *draft;
    rn_step *step;
    rn_status status;
    bool may_fault;
    bool shares_program; /* a variant may set it first, to bind as if the shapes varied */
    bool spreads;        /* a variant may set it: see rn_dispatch */
    int local_bytes, ring_count;
    int32_t arguments[RN_GPU_MAX_ARGUMENTS];
    rn_recipe recipe;
} rn_launch;

static inline const rn_gpu_caps *rn_caps(const rn_draft *draft)
{
    return &((const rn_gpu *)draft->device)->caps;
}

/* Whether to offer rivals that differ only in the size of their groups. The usual sizes were fitted
 * to NVIDIA's cards. */
static inline bool rn_tunes_groups(const rn_draft *draft)
{
    return draft->settings->tune && !rn_caps(draft)->ptx_level;
}

/* Whether `value` is the same in every plan of its model, and so worth packing. */
static inline bool rn_is_weight(const rn_value *value)
{
    return value->constant && !value->from_shape;
}

/* `name` is an identifier, for the kernel and for reports. The build turns kernels/NAME.cl into
 * `const char rn_kernel_NAME[]`, which "gpu/embedded.h" declares. */
void rn_launch_begin(rn_launch *launch, rn_draft *draft, const char *name, const char *file);

/* ---- Definitions: each becomes a macro ---- */

/* All are baked into the source unless the graph's shapes vary. Then only a constant can be used in
 * #if or as the size of an array, and every different constant costs a compilation. */
typedef enum {
    RN_BIND_CONSTANT, /* follows from weights, attributes or a size class: always baked */
    RN_BIND_EXTENT,   /* a kernel argument, unless it is 1 */
    RN_BIND_NUMBER,   /* a kernel argument, whatever its value: strides, padding, flags */
} rn_binding;

void rn_launch_int(rn_launch *launch, const char *name, int64_t value, rn_binding binding);

static inline void rn_launch_constant(rn_launch *launch, const char *name, int64_t value)
{
    rn_launch_int(launch, name, value, RN_BIND_CONSTANT);
}
static inline void rn_launch_extent(rn_launch *launch, const char *name, int64_t value)
{
    rn_launch_int(launch, name, value, RN_BIND_EXTENT);
}
static inline void rn_launch_number(rn_launch *launch, const char *name, int64_t value)
{
    rn_launch_int(launch, name, value, RN_BIND_NUMBER);
}

/* Expands to an initialiser: `const int dims[RANK] = DIMS;`. `count` is at least 1. */
void rn_launch_list(rn_launch *launch, const char *name, const int64_t *values, int count,
                    rn_binding binding);

void rn_launch_float(rn_launch *launch, const char *name, float value); /* always baked */
void rn_launch_text(rn_launch *launch, const char *name, const char *text);

/* Defines `name` as the type that elements of `type` are computed in: f32, i32, u32, i64 or u64. */
void rn_launch_type(rn_launch *launch, const char *name, rn_type type);

/* ---- Operands: each becomes a pointer, for LOAD and STORE ---- */

void rn_launch_read(rn_launch *launch, const char *name, rn_value *value);
void rn_launch_write(rn_launch *launch, const char *name, rn_value *value);
void rn_launch_scratch(rn_launch *launch, const char *name, rn_type type, int64_t count);
void rn_launch_packed(rn_launch *launch, const char *name, rn_type type, const rn_packing *packing);

/* The same for LOAD4_IMAGE alone, once in a launch: at most `image_quads` vectors of floats or
 * halves. */
void rn_launch_image(rn_launch *launch, const char *name, rn_type type, const rn_packing *packing);

/* These take the value's bytes for elements of another type. */
void rn_launch_read_as(rn_launch *launch, const char *name, rn_value *value, rn_type type);
void rn_launch_write_as(rn_launch *launch, const char *name, rn_value *value, rn_type type);

/* Declares the node's output as `y`, with all that its epilogue reads, for FINISH and EMIT. The
 * kernel may only STORE to it, since that may feed rings too. */
void rn_launch_result(rn_launch *launch, const rn_node *node);

/* Claims a producer, and declares all that its epilogue reads, for the INNER_ forms of FINISH. */
void rn_launch_inner(rn_launch *launch, const rn_node *producer);
void rn_launch_second(rn_launch *launch, const rn_node *producer); /* for the SECOND_ forms */

/* Gives each group shared memory beyond its SHARED arrays, up to `dynamic_local_bytes`. */
static inline void rn_launch_local(rn_launch *launch, int bytes)
{
    launch->local_bytes = bytes;
}

/* Declares `fault`, for REPORT_BAD_INDEX. It must be the last operand. */
void rn_launch_fault(rn_launch *launch);

/* ---- Geometry: each of these ends the launch ----
 *
 * Under the `tune` setting a variant may copy a launch once its operands are declared, and end each
 * copy with other definitions. The step then runs the fastest; the likeliest should come last. */

/* Threads that do not cooperate. ITEM numbers them, and may run past `count`. Tuning
 * chooses their GROUP_SIZE, if rn_tunes_groups. */
rn_status rn_launch_items(rn_launch *launch, int64_t count);

/* Teams of threads that cooperate, several to a group (kernels/team.clh). Both sizes are powers of
 * two. TEAM_SIZE and GROUP_SIZE are smaller than asked for if the device demands it. */
rn_status rn_launch_teams(rn_launch *launch, int64_t count, int team_size, int group_size);

/* Groups of exactly `group_size` threads, with at most 65535 along y and z. */
rn_status rn_launch_grid(rn_launch *launch, int64_t x, int64_t y, int64_t z, int group_size);

#endif
