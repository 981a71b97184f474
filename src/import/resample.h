/* resample.h: resizing by coordinate rules and filters, for the formats that have ONNX's. */
#ifndef RN_IMPORT_RESAMPLE_H
#define RN_IMPORT_RESAMPLE_H

#include "graph/builder.h"

typedef enum { RN_FILTER_NEAREST, RN_FILTER_LINEAR, RN_FILTER_CUBIC } rn_filter;

/* Where an output element lies in the input. */
typedef enum {
    RN_AT_HALF_PIXEL,
    RN_AT_HALF_PIXEL_SYMMETRIC,
    RN_AT_PYTORCH_HALF_PIXEL,
    RN_AT_ALIGN_CORNERS,
    RN_AT_ASYMMETRIC,
    RN_AT_TF_HALF_PIXEL,
    RN_AT_TF_CROP,
} rn_coordinates;

/* Which neighbour is the nearest. The last goes up where an axis shrinks, and else down. */
typedef enum {
    RN_PICK_TIES_DOWN,
    RN_PICK_TIES_UP,
    RN_PICK_DOWN,
    RN_PICK_UP,
    RN_PICK_BY_DIRECTION
} rn_rounding;

/* ONNX's names for the two above, in order, then NULL. */
extern const char *const rn_coordinate_names[], *const rn_rounding_names[];

typedef struct {
    rn_filter filter;
    rn_coordinates coordinates;
    rn_rounding rounding;
    bool antialias, exclude_outside;
    double cubic_a;
    double outside; /* the result where a crop leaves the input */
} rn_resample_rules;

typedef struct {
    int64_t inputs, outputs;
    int axis;
    float scale;
    float crop_start, crop_end; /* 0 and 1 for all of the axis */
} rn_resampled_axis;

/* Checks a computed number of outputs, and rounds it down. */
int64_t rn_resampled_extent(rn_builder *b, float extent);

/* The axes are distinct. Integers are filtered as floats, and rounded. */
rn_value *rn_resample(rn_builder *b, rn_value *x, const rn_resample_rules *r,
                      const rn_resampled_axis *axes, int axis_count);

#endif
