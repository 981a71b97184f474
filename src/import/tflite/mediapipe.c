/* mediapipe.c: MediaPipe's operators that warp images and move landmarks. Its transposed
 * convolution is in linear.c, and its pools are in pooling.c.
 *
 * A transform is a 4x4 matrix that takes (x, y, 0, 1) to new coordinates. */
#include "import/tflite/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

enum { X, Y, MATRIX_SIDE = 4, TRANSFORM_VERSION = 2 };

typedef struct {
    rn_value *xy[2];
} points;

static void require_version(rn_builder *b, const rn_tfl_node *n)
{
    if (n->source->version != TRANSFORM_VERSION)
        rn_refuse(b, "only version %d is supported, not %d", TRANSFORM_VERSION, n->source->version);
}

/* The first two numbers on the last axis, which stays. */
static points split_points(rn_builder *b, rn_value *x)
{
    int last = x->shape.rank - 1;
    return (points){{rn_slice(b, x, last, X, 1), rn_slice(b, x, last, Y, 1)}};
}

static points transform(rn_builder *b, rn_value *matrix, points p)
{
    points moved;
    for (int row = X; row <= Y; row++) {
        int64_t first = (int64_t)row * MATRIX_SIDE;
        rn_value *sum = rn_add(b, rn_mul(b, p.xy[X], rn_tf_element(b, matrix, first + X)),
                               rn_mul(b, p.xy[Y], rn_tf_element(b, matrix, first + Y)));
        moved.xy[row] = rn_add(b, sum, rn_tf_element(b, matrix, first + MATRIX_SIDE - 1));
    }
    return moved;
}

static rn_value *blend(rn_builder *b, rn_value *from, rn_value *to, rn_value *share)
{
    return rn_add(b, from, rn_mul(b, rn_sub(b, to, from), share));
}

/* Samples images [N, H, W, C] bilinearly at points [N, rows, columns, 1]. Beyond them lie zeros. */
static rn_value *sample(rn_builder *b, rn_value *images, points at)
{
    /* With a border of 1 in front and 2 behind, all neighbours of a clamped point exist. */
    rn_pad_attrs border = {RN_PAD_CONSTANT, {0, 1, 1}, {0, 2, 2}};
    rn_value *padded = rn_pad(b, images, &border, NULL);
    int64_t width = rn_dim(padded, 2);
    rn_value *pixels = rn_reshape(
        b, padded, RN_SHAPE(rn_dim(padded, 0), rn_dim(padded, 1) * width, rn_dim(padded, 3)));

    points share, corner;
    for (int i = X; i <= Y; i++) {
        rn_value *position = rn_clamp(b, at.xy[i], -1, (double)rn_dim(images, 2 - i));
        rn_value *whole = rn_unary(b, RN_EXPR_FLOOR, position);
        share.xy[i] = rn_sub(b, position, whole);
        corner.xy[i] = rn_with_scalar(b, RN_EXPR_ADD, rn_cast(b, whole, RN_I32), 1);
    }
    rn_value *first = rn_with_scalar(b, RN_EXPR_MUL, corner.xy[Y], (double)width);
    first = rn_squeeze(b, rn_add(b, first, corner.xy[X]), rn_axis(3));

    rn_value *rows[2];
    for (int row = 0; row < 2; row++) {
        rn_value *left = rn_with_scalar(b, RN_EXPR_ADD, first, (double)(row * width));
        rn_value *right = rn_with_scalar(b, RN_EXPR_ADD, left, 1);
        rows[row] = blend(b, rn_gather(b, pixels, left, 1, 1), rn_gather(b, pixels, right, 1, 1),
                          share.xy[X]);
    }
    return blend(b, rows[0], rows[1], share.xy[Y]);
}

static rn_value *lower_resampler(rn_builder *b, const rn_tfl_node *n)
{
    rn_tf_require_rank(b, n->in[0], 4, "the input");
    rn_tf_require_rank(b, n->in[1], 4, "the warp");
    return sample(b, n->in[0], split_points(b, n->in[1]));
}

/* The matrix takes the centres of pixels to those of the source. A point outside the source's
 * outermost centres gives zero. */
static rn_value *lower_transform_tensor(rn_builder *b, const rn_tfl_node *n)
{
    require_version(b, n);
    rn_value *image = n->in[0];
    rn_tf_require_rank(b, image, 4, "the input");
    int64_t dims[] = {1, rn_tfl_int(b, n, "output_height"), rn_tfl_int(b, n, "output_width"), 1};
    rn_shape grid = rn_check_shape(b, dims, 4);
    points p;
    for (int i = X; i <= Y; i++)
        p.xy[i] = rn_with_scalar(b, RN_EXPR_ADD, rn_axis_index(b, RN_F32, &grid, 2 - i), 0.5);
    p = transform(b, n->in[1], p);

    rn_value *inside = rn_scalar_int(b, RN_BOOL, true);
    for (int i = X; i <= Y; i++) {
        p.xy[i] = rn_with_scalar(b, RN_EXPR_SUB, p.xy[i], 0.5);
        rn_value *clamped = rn_clamp(b, p.xy[i], 0, (double)(rn_dim(image, 2 - i) - 1));
        inside = rn_binary(b, RN_EXPR_AND, inside, rn_equal(b, clamped, p.xy[i]));
    }
    return rn_select(b, inside, sample(b, image, p), rn_scalar_like(b, image, 0));
}

static rn_value *lower_transform_landmarks(rn_builder *b, const rn_tfl_node *n)
{
    require_version(b, n);
    rn_value *landmarks = n->in[0];
    rn_tf_require_rank(b, landmarks, 3, "the landmarks");
    points p = transform(b, n->in[1], split_points(b, landmarks));
    rn_value *depths = rn_slice(b, landmarks, 2, 2, rn_dim(landmarks, 2) - 2);
    return rn_concat(b, (rn_value *[]){p.xy[X], p.xy[Y], depths}, 3, 2);
}

static points pick_landmarks(rn_builder *b, const rn_tfl_node *n, const int64_t *indices,
                             int64_t count)
{
    rn_value *landmarks = rn_reshape(b, n->in[0], RN_SHAPE(-1, 3));
    rn_value *rows = rn_constant(b, RN_I64, RN_SHAPE(count), indices);
    return split_points(b, rn_gather(b, landmarks, rows, 0, 0));
}

static points rotate(rn_builder *b, points p, rn_value *angle)
{
    rn_value *cosine = rn_unary(b, RN_EXPR_COS, angle), *sine = rn_unary(b, RN_EXPR_SIN, angle);
    return (points){{rn_sub(b, rn_mul(b, p.xy[X], cosine), rn_mul(b, p.xy[Y], sine)),
                     rn_add(b, rn_mul(b, p.xy[X], sine), rn_mul(b, p.xy[Y], cosine))}};
}

/* By how much the line through two landmarks is turned away from its target direction. */
static rn_value *tilt_of(rn_builder *b, const rn_tfl_node *n)
{
    points left = pick_landmarks(b, n, (int64_t[]){rn_tfl_int(b, n, "left_rotation_idx")}, 1);
    points right = pick_landmarks(b, n, (int64_t[]){rn_tfl_int(b, n, "right_rotation_idx")}, 1);
    rn_value *direction = rn_binary(b, RN_EXPR_ATAN2, rn_sub(b, right.xy[Y], left.xy[Y]),
                                    rn_sub(b, right.xy[X], left.xy[X]));
    return rn_with_scalar(b, RN_EXPR_SUB, direction, rn_tfl_float(b, n, "target_rotation_radians"));
}

/* The transform from the pixels of a crop to the tilted, enlarged box around some landmarks. */
static rn_value *lower_landmarks_to_transform(rn_builder *b, const rn_tfl_node *n)
{
    static const char *const scales[] = {"scale_x", "scale_y"};
    static const char *const extents[] = {"output_width", "output_height"};
    require_version(b, n);
    const rn_attr *subset = rn_attr_required(b, n->source, "subset_idxs", RN_ATTR_INTS);
    rn_value *tilt = tilt_of(b, n);
    points upright = rotate(b, pick_landmarks(b, n, subset->ints, subset->count),
                            rn_unary(b, RN_EXPR_NEG, tilt));

    /* The first two rows, before the box is tilted back. */
    points rows;
    rn_value *zero = rn_fill(b, RN_F32, RN_SHAPE(1, 1), 0);
    for (int i = X; i <= Y; i++) {
        rn_value *low = rn_reduce(b, upright.xy[i], RN_REDUCE_MIN, rn_axis(0));
        rn_value *high = rn_reduce(b, upright.xy[i], RN_REDUCE_MAX, rn_axis(0));
        rn_value *size =
            rn_with_scalar(b, RN_EXPR_MUL, rn_sub(b, high, low), rn_tfl_float(b, n, scales[i]));
        rn_value *start =
            rn_with_scalar(b, RN_EXPR_MUL, rn_sub(b, rn_add(b, low, high), size), 0.5);
        rn_value *row[MATRIX_SIDE] = {zero, zero, zero, start};
        row[i] = rn_with_scalar(b, RN_EXPR_DIV, size, (double)rn_tfl_int(b, n, extents[i]));
        rows.xy[i] = rn_concat(b, row, MATRIX_SIDE, 1);
    }
    rows = rotate(b, rows, tilt);
    static const float identity_rows[] = {0, 0, 1, 0, 0, 0, 0, 1};
    rn_value *parts[] = {rows.xy[X], rows.xy[Y],
                         rn_constant(b, RN_F32, RN_SHAPE(2, MATRIX_SIDE), identity_rows)};
    return rn_unsqueeze(b, rn_concat(b, parts, 3, 0), rn_axis(0));
}

const rn_tfl_operator rn_tfl_mediapipe_operators[] = {
    {"Resampler", lower_resampler, 2, .origin = RN_TFL_CUSTOM_MAP},
    {"TransformTensorBilinear", lower_transform_tensor, 2,
     RN_TFL_OPTIONS({"output_height", RN_TFL_INT}, {"output_width", RN_TFL_INT}),
     .origin = RN_TFL_CUSTOM_MAP},
    {"TransformLandmarks", lower_transform_landmarks, 2, .origin = RN_TFL_CUSTOM_MAP},
    {"Landmarks2TransformMatrix", lower_landmarks_to_transform, 1,
     RN_TFL_OPTIONS({"subset_idxs", RN_TFL_INTS}, {"left_rotation_idx", RN_TFL_INT},
                    {"right_rotation_idx", RN_TFL_INT}, {"target_rotation_radians", RN_TFL_FLOAT},
                    {"output_height", RN_TFL_INT}, {"output_width", RN_TFL_INT},
                    {"scale_x", RN_TFL_FLOAT}, {"scale_y", RN_TFL_FLOAT}),
     .origin = RN_TFL_CUSTOM_MAP},
    {0},
};
