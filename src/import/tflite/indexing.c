/* indexing.c: operators that gather, scatter or search by index. */
#include "ops/indexing.h"
#include "import/tflite/quantized.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/quantize.h"
#include "ops/reshape.h"
#include "ops/scatter.h"

static rn_value *as_indices(rn_builder *b, rn_value *x)
{
    return x->type == RN_I16 ? rn_cast(b, x, RN_I32) : x;
}

static rn_value *lower_gather(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0], *indices = as_indices(b, n->in[1]);
    int64_t batch = rn_tfl_int(b, n, "batch_dims");
    return rn_gather(b, x, indices, rn_check_axis(b, rn_tfl_int(b, n, "axis"), x->shape.rank),
                     (int)(batch < 0 ? batch + indices->shape.rank : batch));
}

static rn_value *lower_gather_nd(rn_builder *b, const rn_tfl_node *n)
{
    return rn_gather_nd(b, n->in[0], as_indices(b, n->in[1]), 0);
}

static rn_value *rows_of(rn_builder *b, rn_value *x, rn_value *rows)
{
    return x->shape.rank > 0 && rn_dim(x, 0) != 1 ? rn_gather(b, x, rows, 0, 0) : x;
}

/* Of a quantised table, only the rows that are picked become floats. */
static rn_value *lower_embedding_lookup(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *rows = n->in[0], *table = n->in[1];
    rn_tf_require_rank(b, rows, 1, "the indices");
    if (table->type == rn_tfl_output(b, n, 0)->type)
        return rn_gather(b, table, rows, 0, 0);

    rn_require(b, table->shape.rank > 1, "the table must have rows");
    rn_tfl_scaled scaled = rn_tfl_scaled_weights(b, n, 1);
    rn_value *picked = rn_dequantize(b, rn_gather(b, scaled.stored, rows, 0, 0),
                                     rows_of(b, scaled.scale, rows), rows_of(b, scaled.zero, rows));
    rn_shape shape = table->shape;
    shape.dims[0] = rn_count(rows);
    return rn_reshape(b, picked, shape);
}

static rn_value *lower_unique(rn_builder *b, const rn_tfl_node *n)
{
    rn_type index_type = rn_tfl_output(b, n, 1)->type;
    rn_value *values = rn_tf_unique(b, &(rn_tf_node){n->source, n->in, n->out});
    n->out[1] = rn_cast(b, n->out[1], index_type);
    return values;
}

const rn_tfl_operator rn_tfl_indexing_operators[] = {
    {"GATHER", lower_gather, 2,
     RN_TFL_OPTIONS({"axis", RN_TFL_INT, 0}, {"batch_dims", RN_TFL_INT, 1})},
    {"GATHER_ND", lower_gather_nd, 2},
    {"EMBEDDING_LOOKUP", lower_embedding_lookup, 2},
    {"REVERSE_SEQUENCE", rn_tfl_inherited, 2,
     RN_TFL_OPTIONS({"seq_dim", RN_TFL_INT, 0}, {"batch_dim", RN_TFL_INT, 1}),
     .inherited = rn_tf_reverse_sequence},
    {"SCATTER_ND", rn_tfl_inherited, 3, .inherited = rn_tf_scatter_nd},
    {"SPARSE_TO_DENSE", rn_tfl_inherited, 4, .inherited = rn_tf_sparse_to_dense},
    {"SEGMENT_SUM", rn_tfl_inherited, 2, .variant = RN_SCATTER_ADD, .inherited = rn_tf_segment_sum},
    {"UNSORTED_SEGMENT_SUM", rn_tfl_inherited, 3, .variant = RN_SCATTER_ADD,
     .inherited = rn_tf_unsorted_segment},
    {"UNSORTED_SEGMENT_PROD", rn_tfl_inherited, 3, .variant = RN_SCATTER_MUL,
     .inherited = rn_tf_unsorted_segment},
    {"UNSORTED_SEGMENT_MAX", rn_tfl_inherited, 3, .variant = RN_SCATTER_MAX,
     .inherited = rn_tf_unsorted_segment},
    {"UNSORTED_SEGMENT_MIN", rn_tfl_inherited, 3, .variant = RN_SCATTER_MIN,
     .inherited = rn_tf_unsorted_segment},
    {"ONE_HOT", rn_tfl_inherited, 4, RN_TFL_OPTIONS({"axis", RN_TFL_INT, 0}),
     .inherited = rn_tf_one_hot},
    {"MATRIX_DIAG", rn_tfl_inherited, 1, .inherited = rn_tf_matrix_diag},
    {"MATRIX_SET_DIAG", rn_tfl_inherited, 2, .inherited = rn_tf_matrix_set_diag},
    {"BUCKETIZE", rn_tfl_inherited, 1, RN_TFL_OPTIONS({"boundaries", RN_TFL_FLOATS, 0}),
     .inherited = rn_tf_bucketize},
    {"WHERE", rn_tfl_inherited, 1, .inherited = rn_tf_where},
    {"UNIQUE", lower_unique, 1},
    {0},
};
