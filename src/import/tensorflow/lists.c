/* lists.c: the TensorLists and TensorArrays in which loops keep their steps.
 *
 * A list is a sequence, and so exists only while lowering: a loop over one is unrolled. Its first
 * item is the shape of its elements, as far as that is known, and also stands in for each element
 * that has not been set. A TensorArray lives in its "flow" value; its handle is a dummy. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "import/tensorflow/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/map.h"
#include "ops/reshape.h"

/* Every write copies the list, so the work of lowering grows with the square of this. */
enum { LONGEST_WRITTEN = 4096 };

/* The variant says which input is the list: a TensorList comes first, and a flow last. */
enum { LIST, ARRAY };

typedef struct {
    rn_type type;
    rn_value *unset; /* the elements' shape */
    rn_value **items;
    int count;
} list;

static rn_value *tensor_input(rn_builder *b, const rn_tf_node *n, int input)
{
    rn_require(b, !rn_is_sequence(n->in[input]), "input %d is a list, not a tensor", input);
    return n->in[input];
}

/* `shape` may be NULL. */
static list new_list(rn_builder *b, rn_type type, rn_value *shape, int64_t count)
{
    rn_require(b, count >= 0 && count < INT_MAX, "a list cannot have %" PRId64 " elements", count);
    rn_value **all = RN_NEW(b, rn_value *, 1 + count);
    list l = {type, shape, all + 1, (int)count};
    for (int i = 0; i <= l.count; i++)
        all[i] = l.unset;
    return l;
}

/* A value of its own, so that no element is mistaken for it. */
static rn_value *shape_marker(rn_builder *b, const int64_t *dims, int64_t rank)
{
    return dims ? rn_constant(b, RN_I64, RN_SHAPE(rank), dims) : rn_scalar_int(b, RN_I64, -1);
}

static rn_value *marker_of(rn_builder *b, rn_value *shape)
{
    bool known = shape->constant && shape->shape.rank == 1;
    return shape_marker(b, known ? rn_read_ints(b, shape) : NULL, rn_count(shape));
}

static list open_list(rn_builder *b, const rn_tf_node *n)
{
    rn_value *sequence = n->in[n->variant == LIST ? 0 : n->count - 1];
    int count;
    rn_value *const *all = rn_sequence_items(b, sequence, &count);
    return (list){sequence->type, all[0], (rn_value **)all + 1, count - 1};
}

static rn_value *close_list(rn_builder *b, list l)
{
    return rn_sequence(b, l.type, l.items - 1, l.count + 1);
}

/* A copy with at least `count` elements. */
static list writable(rn_builder *b, list l, int64_t count)
{
    list copy = new_list(b, l.type, l.unset, rn_max_i64(count, l.count));
    memcpy(copy.items, l.items, (size_t)l.count * sizeof(rn_value *));
    return copy;
}

/* Zeros in the shape of the other elements, else of `hint` (which may be NULL) and the list's own.
 */
static rn_value *blank(rn_builder *b, list l, rn_value *hint)
{
    for (int i = 0; i < l.count; i++)
        if (l.items[i] != l.unset)
            return rn_fill(b, l.type, l.items[i]->shape, 0);
    rn_value *shape = l.unset;
    if (hint && hint->shape.rank == 1)
        shape = shape->shape.rank == 1 ? rn_max(b, shape, rn_cast(b, hint, RN_I64)) : hint;
    if (l.count == 0)
        shape = rn_with_scalar(b, RN_EXPR_MAX, shape, 0);
    return rn_fill(b, l.type, rn_tf_read_shape(b, shape), 0);
}

static rn_value *element(rn_builder *b, list l, int64_t index, rn_value *hint)
{
    rn_require(b, index >= 0 && index < l.count, "a list of %d has no element %" PRId64, l.count,
               index);
    return l.items[index] == l.unset ? blank(b, l, hint) : l.items[index];
}

/* NULL indices stand for all elements. */
static rn_value *stack(rn_builder *b, list l, const int64_t *indices, int64_t count, rn_value *hint)
{
    if (count == 0)
        return rn_slice(b, rn_unsqueeze(b, blank(b, l, hint), rn_axis(0)), 0, 0, 0);
    rn_require(b, count < INT_MAX, "too many elements are picked");
    rn_value **parts = RN_NEW(b, rn_value *, count);
    for (int i = 0; i < count; i++)
        parts[i] = element(b, l, indices ? indices[i] : i, hint);
    return rn_stack(b, parts, (int)count, 0);
}

static rn_value *row(rn_builder *b, rn_value *x, int64_t index)
{
    return rn_squeeze(b, rn_slice(b, x, 0, index, 1), rn_axis(0));
}

static int64_t checked_end(rn_builder *b, int64_t index)
{
    rn_require(b, index >= 0 && index < INT_MAX - 1, "a list has no element %" PRId64, index);
    return index + 1;
}

/* ---- Making ---- */

static rn_value *lower_reserve(rn_builder *b, const rn_tf_node *n)
{
    int64_t count = n->variant ? rn_read_int(b, n->in[1]) : 0;
    return close_list(
        b, new_list(b, rn_tf_type(b, n, "element_dtype", RN_F32), marker_of(b, n->in[0]), count));
}

static rn_value *lower_array(rn_builder *b, const rn_tf_node *n)
{
    const rn_attr *shape = rn_attr_optional(b, n->source, "element_shape", RN_ATTR_INTS);
    rn_value *marker = shape_marker(b, shape ? shape->ints : NULL, shape ? shape->count : 0);
    n->out[1] = close_list(
        b, new_list(b, rn_tf_type(b, n, "dtype", RN_F32), marker, rn_read_int(b, n->in[0])));
    return rn_scalar_int(b, RN_I32, 0);
}

static rn_value *lower_from_tensor(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    int64_t count = rn_dim(x, rn_check_axis(b, 0, x->shape.rank));
    list l = new_list(b, x->type, shape_marker(b, x->shape.dims + 1, x->shape.rank - 1), count);
    for (int i = 0; i < l.count; i++)
        l.items[i] = row(b, x, i);
    return close_list(b, l);
}

/* ---- Reading and writing ---- */

static rn_value *lower_length(rn_builder *b, const rn_tf_node *n)
{
    return rn_from_shape(rn_scalar_int(b, RN_I32, open_list(b, n).count));
}

static rn_value *lower_get(rn_builder *b, const rn_tf_node *n)
{
    rn_value *hint = n->variant == LIST ? tensor_input(b, n, 2) : NULL;
    return element(b, open_list(b, n), rn_read_int(b, tensor_input(b, n, 1)), hint);
}

static rn_value *lower_stack(rn_builder *b, const rn_tf_node *n)
{
    list l = open_list(b, n);
    return stack(b, l, NULL, l.count, tensor_input(b, n, 1));
}

static rn_value *lower_gather(rn_builder *b, const rn_tf_node *n)
{
    rn_value *indices = tensor_input(b, n, 1);
    rn_value *hint = n->variant == LIST ? tensor_input(b, n, 2) : NULL;
    return stack(b, open_list(b, n), rn_read_ints(b, indices), rn_count(indices), hint);
}

static rn_value *set(rn_builder *b, list l, int64_t index, rn_value *x)
{
    if (rn_max_i64(checked_end(b, index), l.count) > LONGEST_WRITTEN)
        rn_refuse(b, "a loop can fill a list of at most %d elements", LONGEST_WRITTEN);
    l = writable(b, l, index + 1);
    l.items[index] = x;
    return close_list(b, l);
}

static rn_value *lower_set(rn_builder *b, const rn_tf_node *n)
{
    return set(b, open_list(b, n), rn_read_int(b, tensor_input(b, n, 1)), n->in[2]);
}

static rn_value *lower_push(rn_builder *b, const rn_tf_node *n)
{
    list l = open_list(b, n);
    return set(b, l, l.count, n->in[1]);
}

static rn_value *lower_scatter(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = tensor_input(b, n, 2);
    int64_t count = rn_dim(x, rn_check_axis(b, 0, x->shape.rank)), end = 0;
    const int64_t *indices = rn_tf_read_ints(b, tensor_input(b, n, 1), count, "the indices");
    for (int64_t i = 0; i < count; i++)
        end = rn_max_i64(end, checked_end(b, indices[i]));
    list l = writable(b, open_list(b, n), end);
    for (int64_t i = 0; i < count; i++)
        l.items[indices[i]] = row(b, x, i);
    return close_list(b, l);
}

const rn_tf_operator rn_tf_lists_operators[] = {
    {"EmptyTensorList", lower_reserve, 1, false},
    {"TensorListReserve", lower_reserve, 2, true},
    {"TensorListFromTensor", lower_from_tensor, 1},
    {"TensorListLength", lower_length, 1, LIST, RN_TF_LISTS},
    {"TensorListGetItem", lower_get, 3, LIST, RN_TF_LISTS},
    {"TensorListSetItem", lower_set, 3, LIST, RN_TF_LISTS},
    {"TensorListPushBack", lower_push, 2, LIST, RN_TF_LISTS},
    {"TensorListStack", lower_stack, 2, LIST, RN_TF_LISTS},
    {"TensorListGather", lower_gather, 3, LIST, RN_TF_LISTS},
    {"TensorArrayV3", lower_array, 1, .outputs = "handle flow"},
    {"TensorArraySizeV3", lower_length, 2, ARRAY, RN_TF_LISTS},
    {"TensorArrayReadV3", lower_get, 3, ARRAY, RN_TF_LISTS},
    {"TensorArrayWriteV3", lower_set, 4, ARRAY, RN_TF_LISTS},
    {"TensorArrayGatherV3", lower_gather, 3, ARRAY, RN_TF_LISTS},
    {"TensorArrayScatterV3", lower_scatter, 4, ARRAY, RN_TF_LISTS},
    {0},
};
