/* window.h: the sliding window of conv, deconv and pool.
 *
 * These operators are channels-last: tensors are [N, spatial..., C]. Output position o and tap t
 * meet input position o * stride + t * dilation - before. */
#ifndef RN_OPS_WINDOW_H
#define RN_OPS_WINDOW_H

#include "graph/builder.h"

#define RN_MAX_SPATIAL 6

typedef enum { RN_NOT_SAME, RN_SAME_EXTRA_LAST, RN_SAME_EXTRA_FIRST } rn_same_padding;

/* In a node, every field is below 2^31. */
typedef struct {
    int64_t size, stride, dilation; /* at least 1 */
    int64_t before, after;          /* padding */
    rn_same_padding same;           /* how that came about, which matters only to streams */
} rn_window_axis;

typedef struct {
    int rank; /* spatial axes, at least 1 */
    rn_window_axis axes[RN_MAX_SPATIAL];
} rn_window;

/* The distance from the first tap to the last, inclusive. */
static inline int64_t rn_window_span(const rn_window_axis *axis)
{
    return (axis->size - 1) * axis->dilation + 1;
}

/* Raises unless the rank and every size, stride and dilation are in range, and the padding's
 * magnitude too. Call it before any arithmetic on numbers from a file. */
void rn_window_check(rn_builder *b, const rn_window *window);

/* Sets the padding that gives ceil(extent / stride) outputs. An odd element goes to the end, or to
 * the start if `extra_first`. */
void rn_window_pad_same(rn_window_axis *axis, int64_t extent, bool extra_first);

/* How many whole windows fit in the padded extent; 0 if none does. */
int64_t rn_window_outputs(const rn_window_axis *axis, int64_t extent);

/* How many taps of output position `output` meet an input position in [low, high). They are
 * neighbours, from tap *first on. */
int64_t rn_window_taps_within(const rn_window_axis *axis, int64_t output, int64_t low, int64_t high,
                              int64_t *first);

/* For shape rules: checks the window against x, refuses negative padding, and returns x's shape
 * with the number of windows on each spatial axis. */
rn_shape rn_window_slide(rn_builder *b, const rn_window *window, const rn_value *x);

/* Whether each output position meets just the same input position. */
bool rn_window_is_pointwise(const rn_window *window);

int64_t rn_window_taps(const rn_window *window);
void rn_window_describe(const rn_window *window, rn_text *text);

#endif
