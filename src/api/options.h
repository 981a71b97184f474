/* options.h: the parsed form of rn_options. */
#ifndef RN_API_OPTIONS_H
#define RN_API_OPTIONS_H

#include "api/image_fit.h"
#include "base/arena.h"
#include "graph/shape.h"
#include "plan/backend.h"

typedef struct {
    const char *input;
    rn_shape shape; /* -1 leaves an axis free */
} rn_pinned_shape;

struct rn_options {
    rn_arena arena;
    rn_settings settings; /* 0 threads stands for all usable cores */
    const char *cache_dir, *signature;
    rn_limits limits;
    rn_names inputs, outputs;
    rn_names state;  /* "OUTPUT=INPUT"; only the model can tell at which '=' to split */
    rn_names images; /* "INPUT=FORMAT" */
    rn_image_recipe recipe;
    rn_pinned_shape *shapes;
    size_t shape_count;

    /* For streams; 0 where not given. */
    rn_pinned_shape *axes; /* each shape is one number, the axis */
    size_t axis_count;
    int64_t pulse, lanes, capacity;
};

/* The settings for a session or stream of `model`, with their lists copied to `arena`. */
rn_status rn_options_settings(const rn_options *options, const rn_model *model, rn_arena *arena,
                              rn_settings *out);

/* `options`, or the defaults if it is NULL. */
const rn_options *rn_options_or_defaults(const rn_options *options);

/* For the public functions: fails if a pointer that the caller must give is NULL. */
#define RN_REQUIRE_ARGUMENT(pointer)                                                 \
    do {                                                                             \
        if (!(pointer))                                                              \
            return rn_fail(RN_ERR_ARGUMENT, "%s: '%s' is NULL", __func__, #pointer); \
    } while (0)

#endif
