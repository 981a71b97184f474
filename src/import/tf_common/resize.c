/* resize.c: the coordinates of resampled images. They are worked out in float32, or in 1024ths:
 * at a tie, other arithmetic would pick another pixel. */
#include <inttypes.h>
#include <math.h>

#include "import/tf_common/lowerings.h"
#include "ops/resize.h"

enum { COORDINATE_UNIT = 1 << 10 };

rn_tf_resize_rule rn_tf_read_resize_rule(rn_builder *b, const rn_tf_node *n, int axis)
{
    rn_tf_require_rank(b, n->in[0], 4, "the input");
    rn_tf_resize_rule rule = {axis, rn_dim(n->in[0], axis),
                              rn_tf_read_ints(b, n->in[1], 2, "the size")[axis - RN_TF_ROWS],
                              rn_tf_int(b, n, "align_corners"),
                              rn_tf_int(b, n, "half_pixel_centers")};
    rn_require(b,
               rule.inputs > 0 && rule.outputs > 0 &&
                   rn_max_i64(rule.inputs, rule.outputs) <= INT32_MAX / COORDINATE_UNIT,
               "cannot resize from %" PRId64 " to %" PRId64, rule.inputs, rule.outputs);
    return rule;
}

/* 1 if the rule measures from the first centre to the last, rather than from edge to edge. */
static int inset(const rn_tf_resize_rule *rule)
{
    return rule->align_corners && rule->outputs > 1;
}

float rn_tf_scale_position(const rn_tf_resize_rule *rule, int64_t output)
{
    float scale = (float)(rule->inputs - inset(rule)) / (float)(rule->outputs - inset(rule));
    return ((float)output + (rule->half_pixel ? 0.5f : 0)) * scale;
}

static rn_resize_table nearest_table(rn_builder *b, rn_tf_resize_rule rule)
{
    int32_t *positions = RN_NEW(b, int32_t, rule.outputs);
    for (int64_t i = 0; i < rule.outputs; i++) {
        float position = rn_tf_scale_position(&rule, i);
        positions[i] = (int32_t)(rule.align_corners ? roundf(position) : floorf(position));
    }
    return (rn_resize_table){rule.axis, rule.outputs, 1, positions};
}

rn_value *rn_tf_nearest(rn_builder *b, const rn_tf_node *n)
{
    rn_resize_table tables[] = {nearest_table(b, rn_tf_read_resize_rule(b, n, RN_TF_ROWS)),
                                nearest_table(b, rn_tf_read_resize_rule(b, n, RN_TF_COLUMNS))};
    return rn_resize(b, n->in[0], tables, 2);
}

static double source_position(const rn_tf_resize_rule *rule, int64_t output, bool fixed_point)
{
    if (!fixed_point)
        return rn_tf_scale_position(rule, output) - (rule->half_pixel ? 0.5f : 0);
    int64_t steps = rule->outputs - inset(rule);
    int64_t scale = (COORDINATE_UNIT * (rule->inputs - inset(rule)) + steps / 2) / steps;
    int64_t position = output * scale + (rule->half_pixel ? scale / 2 - COORDINATE_UNIT / 2 : 0);
    return (double)position / COORDINATE_UNIT;
}

rn_resize_table rn_tf_linear_table(rn_builder *b, rn_tf_resize_rule rule, bool fixed_point)
{
    int32_t *positions = RN_NEW(b, int32_t, 2 * rule.outputs);
    float *weights = RN_NEW(b, float, 2 * rule.outputs);
    for (int64_t i = 0; i < rule.outputs; i++) {
        double position = source_position(&rule, i, fixed_point), before = floor(position);
        for (int tap = 0; tap < 2; tap++)
            positions[2 * i + tap] =
                (int32_t)rn_clamp_i64((int64_t)before + tap, 0, rule.inputs - 1);
        weights[2 * i + 1] = (float)(position - before);
        weights[2 * i] = 1 - weights[2 * i + 1];
    }
    return (rn_resize_table){rule.axis, rule.outputs, 2, positions, weights};
}
