/* lowerings.h: the operators that TFLite inherited from TensorFlow, lowered once for both.
 *
 * Inputs are in TensorFlow's order, and attributes have its names. */
#ifndef RN_IMPORT_TF_COMMON_LOWERINGS_H
#define RN_IMPORT_TF_COMMON_LOWERINGS_H

#include "import/attr.h"
#include "import/lower.h"
#include "ops/pad.h"
#include "ops/resize.h"
#include "ops/suppress.h"
#include "ops/window.h"

typedef struct {
    const rn_source_node *source;
    rn_value *const *in; /* NULL where absent, and past the last */
    rn_value **out;
    int count;   /* of inputs */
    int variant; /* tells apart the operators that share a lowering */
} rn_tf_node;

/* Returns the first output, and sets the others in n->out. */
typedef rn_value *rn_tf_lowering(rn_builder *b, const rn_tf_node *n);

/* ---- operands.c ---- */

/* An attribute; 0 if there is none. */
int64_t rn_tf_int(rn_builder *b, const rn_tf_node *n, const char *name);

void rn_tf_require_rank(rn_builder *b, const rn_value *x, int rank, const char *what);

/* Reads an input that must hold `count` integers. */
const int64_t *rn_tf_read_ints(rn_builder *b, rn_value *x, int64_t count, const char *what);

/* Reads an input that holds a shape. */
rn_shape rn_tf_read_shape(rn_builder *b, rn_value *x);

/* Element `index` of `x` in row-major order, as a scalar. */
rn_value *rn_tf_element(rn_builder *b, rn_value *x, int64_t index);

/* ---- shape.c, slicing.c ---- */

rn_tf_lowering rn_tf_rank, rn_tf_broadcast_args, rn_tf_reshape, rn_tf_squeeze, rn_tf_expand_dims,
    rn_tf_transpose, rn_tf_reverse, rn_tf_tile, rn_tf_broadcast_to, rn_tf_fill, rn_tf_zeros_like,
    rn_tf_range;
rn_tf_lowering rn_tf_split, rn_tf_split_v, rn_tf_unpack, rn_tf_slice, rn_tf_strided_slice;

/* ---- blocks.c ---- */

/* Reads a pair of amounts for each of `count` axes from `first` on. A `sign` of -1 crops. */
rn_pad_attrs rn_tf_read_amounts(rn_builder *b, rn_value *pairs, int first, int count, int sign);

rn_tf_lowering rn_tf_space_to_depth, rn_tf_depth_to_space, rn_tf_batch_to_space;
rn_tf_lowering rn_tf_space_to_batch; /* pads with a fourth input, if there is one */

/* Replaces the axis by two: the window, and the tap in it. */
rn_value *rn_tf_unfold(rn_builder *b, rn_value *x, int axis, const rn_window_axis *window,
                       rn_value *filler);

/* ---- indexing.c ---- */

rn_tf_lowering rn_tf_reverse_sequence, rn_tf_scatter_nd, rn_tf_sparse_to_dense, rn_tf_matrix_diag,
    rn_tf_matrix_set_diag, rn_tf_bucketize, rn_tf_where;
rn_tf_lowering rn_tf_segment_sum, rn_tf_unsorted_segment; /* the variant is an rn_scatter_kind */
rn_tf_lowering rn_tf_one_hot;                             /* the variant is the default axis */
rn_tf_lowering rn_tf_unique;                              /* its indices are RN_I32 */

/* ---- numbers.c ---- */

/* A wider element takes up the last axis; a narrower one adds an axis. */
rn_value *rn_tf_bitcast(rn_builder *b, rn_value *x, rn_type type);

/* Local response normalisation along the last axis. */
rn_value *rn_tf_local_norm(rn_builder *b, rn_value *x, int64_t radius, float bias, float alpha,
                           float beta);

/* ---- complex.c ---- */

enum { RN_TF_REAL, RN_TF_IMAGINARY };

rn_tf_lowering rn_tf_part; /* the variant is one of the above */
rn_tf_lowering rn_tf_complex_abs, rn_tf_rfft2d;

/* Between complex numbers and floats [..., 2]. */
rn_value *rn_tf_to_pairs(rn_builder *b, rn_value *z);
rn_value *rn_tf_from_pairs(rn_builder *b, rn_value *pairs);

rn_value *rn_tf_real_part(rn_builder *b, rn_value *z);
rn_value *rn_tf_complex_product(rn_builder *b, rn_value *z, rn_value *w);

/* Real numbers of any type, with an imaginary part of 0. */
rn_value *rn_tf_to_complex(rn_builder *b, rn_value *x);

/* ---- resize.c ---- */

enum { RN_TF_ROWS = 1, RN_TF_COLUMNS = 2 };

typedef struct {
    int axis;
    int64_t inputs, outputs;
    bool align_corners, half_pixel;
} rn_tf_resize_rule;

rn_tf_resize_rule rn_tf_read_resize_rule(rn_builder *b, const rn_tf_node *n, int axis);

/* Where an output lies in the input, before half a pixel is taken off again. */
float rn_tf_scale_position(const rn_tf_resize_rule *rule, int64_t output);

rn_resize_table rn_tf_linear_table(rn_builder *b, rn_tf_resize_rule rule, bool fixed_point);
rn_tf_lowering rn_tf_nearest;

/* ---- boxes.c: an index of -1 marks an unused place ---- */

enum {
    RN_TF_NMS_BOXES,
    RN_TF_NMS_SCORES,
    RN_TF_NMS_CAPACITY,
    RN_TF_NMS_OVERLAP_LIMIT,
    RN_TF_NMS_SCORE_LIMIT,
    RN_TF_NMS_SIGMA
};

/* Boxes [count, 4] and scores [classes, count] give indices [classes * capacity]. */
rn_value *rn_tf_suppress(rn_builder *b, rn_value *boxes, rn_value *scores, rn_value *overlap_limit,
                         rn_value *score_limit, rn_suppress_attrs attrs);

/* Gives the indices and sets their scores, for a node with the inputs above. */
rn_value *rn_tf_suppress_softly(rn_builder *b, const rn_tf_node *n, rn_value **scores);

/* Zero in the unused rows. */
rn_value *rn_tf_blank_unused(rn_builder *b, rn_value *rows, rn_value *indices);

/* Rows of `x`, with zeros for unused indices. */
rn_value *rn_tf_pick(rn_builder *b, rn_value *x, rn_value *indices);

rn_value *rn_tf_count_used(rn_builder *b, rn_value *indices);

/* The first (0) or the second (1) pair of numbers of each box. */
rn_value *rn_tf_box_pair(rn_builder *b, rn_value *boxes, int which);

/* ---- loop.c ---- */

/* A subgraph, which must have these numbers of inputs and outputs. */
const rn_source_graph *rn_tf_subgraph(rn_builder *b, const rn_source_node *node, const char *name,
                                      int input_count, int output_count);

rn_tf_lowering rn_tf_while;

#endif
