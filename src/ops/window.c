/* window.c: the geometry of sliding windows. */
#include "ops/window.h"

#include <inttypes.h>

#include "ops/rules.h"

static void check_field(rn_builder *b, const char *name, int64_t value, int64_t lowest)
{
    rn_require(b, value >= lowest && value <= INT32_MAX,
               "a window's %s of %" PRId64 " is out of range", name, value);
}

void rn_window_check(rn_builder *b, const rn_window *window)
{
    rn_require(b, window->rank >= 1, "a window needs a spatial axis");
    if (window->rank > RN_MAX_SPATIAL)
        rn_refuse(b, "a window has %d spatial axes; the limit is %d", window->rank, RN_MAX_SPATIAL);
    int64_t taps = 1;
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis *axis = &window->axes[k];
        check_field(b, "size", axis->size, 1);
        check_field(b, "stride", axis->stride, 1);
        check_field(b, "dilation", axis->dilation, 1);
        check_field(b, "padding", axis->before, -INT32_MAX);
        check_field(b, "padding", axis->after, -INT32_MAX);
        rn_require(b, rn_checked_mul(taps, axis->size, &taps) && taps <= RN_MAX_ELEMENTS,
                   "a window has too many taps");
    }
}

void rn_window_pad_same(rn_window_axis *axis, int64_t extent, bool extra_first)
{
    axis->same = extra_first ? RN_SAME_EXTRA_FIRST : RN_SAME_EXTRA_LAST;
    int64_t reach = (rn_ceil_div(extent, axis->stride) - 1) * axis->stride + rn_window_span(axis);
    int64_t total = rn_max_i64(reach - extent, 0);
    axis->before = extra_first ? total - total / 2 : total / 2;
    axis->after = total - axis->before;
}

int64_t rn_window_outputs(const rn_window_axis *axis, int64_t extent)
{
    int64_t slack = extent + axis->before + axis->after - rn_window_span(axis);
    return slack < 0 ? 0 : slack / axis->stride + 1;
}

int64_t rn_window_taps_within(const rn_window_axis *axis, int64_t output, int64_t low, int64_t high,
                              int64_t *first)
{
    int64_t origin = output * axis->stride - axis->before;
    int64_t end = rn_min_i64(rn_ceil_div(rn_max_i64(high - origin, 0), axis->dilation), axis->size);
    *first = rn_ceil_div(rn_max_i64(low - origin, 0), axis->dilation);
    return rn_max_i64(end - *first, 0);
}

rn_shape rn_window_slide(rn_builder *b, const rn_window *window, const rn_value *x)
{
    rn_window_check(b, window);
    rn_expect_rank(b, "the input of this window", x, window->rank + 2);
    rn_shape shape = x->shape;
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis *axis = &window->axes[k];
        check_field(b, "padding", axis->before, 0);
        check_field(b, "padding", axis->after, 0);
        shape.dims[k + 1] = rn_window_outputs(axis, shape.dims[k + 1]);
    }
    return shape;
}

int64_t rn_window_taps(const rn_window *window)
{
    int64_t taps = 1;
    for (int k = 0; k < window->rank; k++)
        taps *= window->axes[k].size;
    return taps;
}

void rn_window_describe(const rn_window *window, rn_text *text)
{
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis *axis = &window->axes[k];
        rn_text_printf(text,
                       "%s(size=%" PRId64 " stride=%" PRId64 " dilation=%" PRId64 " pad=%" PRId64
                       ",%" PRId64 ")",
                       k ? "x" : "", axis->size, axis->stride, axis->dilation, axis->before,
                       axis->after);
    }
}

bool rn_window_is_pointwise(const rn_window *window)
{
    for (int i = 0; i < window->rank; i++) {
        const rn_window_axis *axis = &window->axes[i];
        if (axis->size != 1 || axis->stride != 1 || axis->before != 0 || axis->after != 0)
            return false;
    }
    return true;
}
