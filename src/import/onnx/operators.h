/* operators.h: the tables of ONNX operators, and what their lowerings share.
 *
 * Each family has a file and a table. A lowering serves every version of its operator from `since`
 * on, and an opset newer than any we know is taken as the newest. */
#ifndef RN_IMPORT_ONNX_OPERATORS_H
#define RN_IMPORT_ONNX_OPERATORS_H

#include "import/attr.h"
#include "ops/indexing.h"

#define RN_ONNX_ANY (-1)

typedef struct {
    const char *name; /* with its domain, unless that is the default */
    int since;        /* the oldest opset that it is served in */

    /* The first `least` inputs are required. If `most` is RN_ONNX_ANY, so are all that follow. */
    struct {
        int least, most;
    } inputs;

    void (*lower)(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out);
    int variant;         /* tells apart the operators that share a lowering */
    bool takes_anything; /* inputs may be sequences or optionals, and variadic ones absent */
    bool borrows_type;   /* of its last input, whose numbers and shape do not matter */
    bool draws;          /* random numbers, which it counts in RN_ONNX_DRAWS_SLOT */
} rn_onnx_op;

enum { RN_ONNX_DRAWS_SLOT, RN_ONNX_SLOT_COUNT };

/* Each table ends with a row without a name. */
extern const rn_onnx_op rn_onnx_layout_ops[], rn_onnx_elementwise_ops[], rn_onnx_cast_ops[],
    rn_onnx_conv_ops[], rn_onnx_pool_ops[], rn_onnx_resize_ops[], rn_onnx_reduce_ops[],
    rn_onnx_norm_ops[], rn_onnx_matrix_ops[], rn_onnx_index_ops[], rn_onnx_generate_ops[],
    rn_onnx_quantized_ops[], rn_onnx_control_ops[], rn_onnx_container_ops[],
    rn_onnx_recurrent_ops[], rn_onnx_attention_ops[], rn_onnx_linear_attention_ops[],
    rn_onnx_search_ops[], rn_onnx_sampling_ops[], rn_onnx_signal_ops[], rn_onnx_loss_ops[],
    rn_onnx_random_ops[], rn_onnx_packed_ops[], rn_onnx_gguf_ops[], rn_onnx_block_ops[],
    rn_onnx_microsoft_ops[];
extern const rn_onnx_op rn_onnx_rotary_ops[], rn_onnx_grouped_query_ops[];

/* All of the tables, then NULL. */
extern const rn_onnx_op *const rn_onnx_tables[];

/* NULL if there is none. */
const rn_onnx_op *rn_onnx_find_op(const char *name);

/* ---- A node's arguments ---- */

static inline int rn_onnx_variant(const rn_source_node *node)
{
    return ((const rn_onnx_op *)node->detail)->variant;
}

static inline bool rn_onnx_wants(const rn_source_node *node, int output)
{
    return output < node->output_count && node->outputs[output] != RN_ABSENT;
}

bool rn_onnx_is_tensor(const rn_value *value);

typedef struct {
    const int64_t *at; /* NULL if the list was not given */
    int64_t count;
} rn_onnx_list;

/* Many lists began as attributes and became inputs. This reads `input` unless that is NULL, and
 * else the attribute. */
rn_onnx_list rn_onnx_ints(rn_builder *b, const rn_source_node *node, rn_value *input,
                          const char *name);

/* The same for an attribute that, if it is given, must have `count` entries. */
const int64_t *rn_onnx_ints_or(rn_builder *b, const rn_source_node *node, const char *name,
                               int count, int64_t otherwise);

int64_t rn_onnx_required_int(rn_builder *b, const rn_source_node *node, const char *name);

/* The attribute "axis", within [0, rank). */
int rn_onnx_axis(rn_builder *b, const rn_source_node *node, int64_t otherwise, int rank);

/* The axes in `list`, checked and distinct, or all of them in order if it was not given. Returns
 * their number. */
int rn_onnx_axis_list(rn_builder *b, rn_onnx_list list, int rank, int axes[RN_MAX_RANK]);

/* An attribute that names an element type. 0 stands for `otherwise` too. */
rn_type rn_onnx_type_attr(rn_builder *b, const rn_source_node *node, const char *name,
                          rn_type otherwise);

/* A graph attribute, which must have these numbers of inputs and outputs. */
const rn_source_graph *rn_onnx_subgraph(rn_builder *b, const rn_source_node *node, const char *name,
                                        int input_count, int output_count);

/* ---- Small formulas ---- */

/* Raises unless x's rank is from `least` to `most`. `what` names x in the message. */
void rn_onnx_check_rank(rn_builder *b, const rn_value *x, const char *what, int least, int most);

/* Raises unless x has that shape. */
void rn_onnx_check_shape(rn_builder *b, const rn_value *x, const char *what, rn_shape shape);

/* `x`, which must have one element, without axes. */
rn_value *rn_onnx_scalar(rn_builder *b, rn_value *x);

/* `x` in float32 if it is a narrower float, for formulas whose steps would overflow or cancel. */
rn_value *rn_onnx_widen(rn_builder *b, rn_value *x);

/* `x` with one axis for each of: the axes before `first`, those before `end`, and the rest. */
rn_value *rn_onnx_three_axes(rn_builder *b, rn_value *x, int first, int end);

/* An extent of x as an RN_I64 scalar. */
rn_value *rn_onnx_extent(rn_builder *b, const rn_value *x, int axis);

static inline rn_value *rn_onnx_take(rn_builder *b, rn_value *x, rn_value *index, int axis)
{
    return rn_take(b, x, index, axis);
}

/* Cuts all of an axis into `count` parts: of `sizes`, or if that is NULL of `size` but for the end.
 */
void rn_onnx_split(rn_builder *b, rn_value *x, int axis, const int64_t *sizes, int64_t size,
                   int count, rn_value **parts);

/* Keeps the elements of x where `mask` holds, and has `number` elsewhere. */
rn_value *rn_onnx_keep_where(rn_builder *b, rn_value *mask, rn_value *x, double number);

/* x * sigmoid(alpha * x) */
rn_value *rn_onnx_swish(rn_builder *b, rn_value *x, double alpha);

/* From [N, C, spatial...] to [N, spatial..., C], and back. */
rn_value *rn_onnx_channels_last(rn_builder *b, rn_value *x);
rn_value *rn_onnx_channels_first(rn_builder *b, rn_value *x);

#endif
