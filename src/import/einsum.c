/* einsum.c: Einstein summation as diagonals, sums, transposes and batched matrix products.
 *
 * Operands are contracted from left to right. */
#include "import/einsum.h"

#include <string.h>

#include "ops/copy.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* A label is a number below 64: first the axes of an ellipsis, aligned at its end, then the
 * upper-case letters, then the lower-case ones. An implicit result has them in that order. */
enum { LETTERS = 26, LABEL_COUNT = 64, FIRST_LETTER = LABEL_COUNT - 2 * LETTERS };
typedef uint64_t label_set; /* has a bit for each label */

typedef struct {
    int count;
    int at[RN_MAX_RANK];
} labels;

typedef struct {
    rn_value *value;
    labels labels;
} operand;

static label_set bit(int label)
{
    return (label_set)1 << label;
}

static label_set set_of(const labels *list)
{
    label_set set = 0;
    for (int i = 0; i < list->count; i++)
        set |= bit(list->at[i]);
    return set;
}

static void push(rn_builder *b, labels *list, int label)
{
    rn_require(b, list->count < RN_MAX_RANK, "a term has more than %d axes", RN_MAX_RANK);
    list->at[list->count++] = label;
}

/* Appends those of `from` that are in `wanted`. */
static void push_those(rn_builder *b, labels *list, const labels *from, label_set wanted)
{
    for (int i = 0; i < from->count; i++)
        if (wanted & bit(from->at[i]))
            push(b, list, from->at[i]);
}

/* The first axis with that label, which must be there. */
static int axis_of(const labels *list, int label)
{
    int axis = 0;
    while (list->at[axis] != label)
        axis++;
    return axis;
}

/* ---- The equation ---- */

/* -1 for any other character. */
static int letter_label(char c)
{
    if (c >= 'A' && c <= 'Z')
        return FIRST_LETTER + c - 'A';
    return c >= 'a' && c <= 'z' ? FIRST_LETTER + LETTERS + c - 'a' : -1;
}

static labels parse_term(rn_builder *b, const char *text, size_t length, int ellipsis_rank)
{
    labels list = {0};
    for (size_t i = 0; i < length; i++) {
        if (!strncmp(text + i, "...", 3)) {
            rn_require(b, ellipsis_rank <= FIRST_LETTER, "an ellipsis has more than %d axes",
                       FIRST_LETTER);
            for (int k = ellipsis_rank; k > 0; k--)
                push(b, &list, FIRST_LETTER - k);
            i += 2;
        } else if (text[i] != ' ') {
            rn_require(b, letter_label(text[i]) >= 0, "the equation has a stray character");
            push(b, &list, letter_label(text[i]));
        }
    }
    return list;
}

/* Labels the operands, and returns the result's labels. */
static labels parse_equation(rn_builder *b, const char *text, operand *operands, int count)
{
    int uses[LABEL_COUNT] = {0}, ellipsis_rank = 0;
    for (int i = 0; i < count; i++) {
        rn_require(b, i == 0 || *text++ == ',', "the equation has fewer terms than inputs");
        size_t length = strcspn(text, ",-");
        int rank = operands[i].value->shape.rank;
        int unnamed = rank - parse_term(b, text, length, 0).count;
        operands[i].labels = parse_term(b, text, length, unnamed);
        rn_require(b, operands[i].labels.count == rank, "term %d does not fit %d axes", i, rank);
        for (int axis = 0; axis < rank; axis++)
            uses[operands[i].labels.at[axis]]++;
        ellipsis_rank = unnamed > ellipsis_rank ? unnamed : ellipsis_rank;
        text += length;
    }

    labels result = {0};
    if (*text) {
        rn_require(b, !strncmp(text, "->", 2), "the equation has more terms than inputs");
        result = parse_term(b, text + 2, strlen(text + 2), ellipsis_rank);
    }
    for (int label = 0; label < LABEL_COUNT && !*text; label++)
        if (uses[label] == 1 || (uses[label] > 1 && label < FIRST_LETTER))
            push(b, &result, label);
    for (int i = 0; i < result.count; i++)
        rn_require(b, uses[result.at[i]] > 0 && axis_of(&result, result.at[i]) == i,
                   "the result has a repeated or unknown label");
    return result;
}

/* ---- One operand ---- */

/* Puts the axes in the order of `wanted`, which has the same labels. */
static rn_value *arrange(rn_builder *b, const operand *x, const labels *wanted)
{
    int permutation[RN_MAX_RANK];
    for (int i = 0; i < wanted->count; i++)
        permutation[i] = axis_of(&x->labels, wanted->at[i]);
    return rn_transpose(b, x->value, permutation);
}

/* Replaces two axes of one label by their diagonal, as the last axis. */
static operand take_diagonal(rn_builder *b, operand x, int first, int second)
{
    int last = x.labels.count - 1;
    int64_t n = rn_dim(x.value, first);
    rn_require(b, rn_dim(x.value, second) == n, "axes of one label differ in extent");
    rn_value *moved = rn_move_axis(b, rn_move_axis(b, x.value, second, last), first, last);
    rn_shape flat = moved->shape;
    flat.dims[--flat.rank - 1] = n * n;
    rn_copy_attrs diagonal = rn_copy_identity(&flat);
    diagonal.shape.dims[flat.rank - 1] = n;
    diagonal.step[flat.rank - 1] = n + 1;

    operand y = {rn_copy(b, rn_reshape(b, moved, flat), &diagonal)};
    for (int axis = 0; axis <= last; axis++)
        if (axis != first && axis != second)
            push(b, &y.labels, x.labels.at[axis]);
    push(b, &y.labels, x.labels.at[first]);
    return y;
}

/* Leaves one axis for each label in `needed`, summing over the other labels. */
static operand simplify(rn_builder *b, operand x, label_set needed)
{
    rn_axes summed = 0;
    for (int axis = 0; axis < x.labels.count; axis++) {
        int first = axis_of(&x.labels, x.labels.at[axis]);
        if (first != axis)
            return simplify(b, take_diagonal(b, x, first, axis), needed);
        if (!(needed & bit(x.labels.at[axis])))
            summed |= rn_axis(axis);
    }
    if (!summed)
        return x;
    rn_axes long_axes = summed;
    for (int axis = 0; axis < x.labels.count; axis++)
        if (rn_dim(x.value, axis) == 1)
            long_axes &= ~rn_axis(axis);
    rn_value *sums = long_axes ? rn_reduce(b, x.value, RN_REDUCE_SUM, summed) : x.value;
    operand y = {rn_squeeze(b, sums, summed)};
    push_those(b, &y.labels, &x.labels, needed);
    return y;
}

/* ---- Two operands ---- */

/* The labels of x's axes of extent 1 that `other` has longer, or has at all if x is weights. x is
 * the same all along them, so it can do without them, and weights stay one matrix for the whole
 * batch. */
static label_set broadcast_labels(rn_builder *b, const operand *x, const operand *other)
{
    bool is_weights = x->value->constant && !other->value->constant;
    label_set set = 0;
    for (int axis = 0; axis < x->labels.count; axis++) {
        int label = x->labels.at[axis];
        if (!(set_of(&other->labels) & bit(label)))
            continue;
        int64_t own = rn_dim(x->value, axis);
        int64_t extent = rn_dim(other->value, axis_of(&other->labels, label));
        rn_require(b, extent == own || extent == 1 || own == 1,
                   "axes of one label differ in extent");
        set |= own == 1 && (extent != 1 || is_weights) ? bit(label) : 0;
    }
    return set;
}

/* x as [batch..., its own axes, summed], with the first and last in the order of `lead`. The summed
 * axes are merged into one, and so are its own unless it `keeps_rows`. */
static rn_value *as_matrices(rn_builder *b, const operand *x, const labels *lead, label_set batch,
                             label_set summed, bool keeps_rows)
{
    labels order = {0};
    push_those(b, &order, lead, batch);
    int first_merged = order.count;
    push_those(b, &order, &x->labels, ~(batch | summed));
    int first_summed = order.count;
    push_those(b, &order, lead, summed);
    if (keeps_rows && first_summed > first_merged)
        first_merged = first_summed - 1;

    rn_value *y = arrange(b, x, &order);
    rn_shape shape = y->shape;
    shape.rank = first_merged;
    rn_push_dim(b, &shape, rn_shape_product(&y->shape, first_merged, first_summed));
    rn_push_dim(b, &shape, rn_shape_product(&y->shape, first_summed, order.count));
    return rn_reshape(b, y, shape);
}

static operand contract(rn_builder *b, operand x, operand y, label_set needed)
{
    x = simplify(b, x, needed | set_of(&y.labels));
    y = simplify(b, y, needed | set_of(&x.labels));
    label_set x_lacks = broadcast_labels(b, &x, &y), y_lacks = broadcast_labels(b, &y, &x);
    x = simplify(b, x, ~x_lacks & (needed | ~y_lacks));
    y = simplify(b, y, ~y_lacks & (needed | ~x_lacks));
    label_set shared = set_of(&x.labels) & set_of(&y.labels);
    label_set batch = shared & needed, summed = shared & ~needed;
    rn_value *left = as_matrices(b, &x, &x.labels, batch, summed, !batch);
    rn_value *right = as_matrices(b, &y, &x.labels, batch, summed, false);
    int last = right->shape.rank - 1;
    rn_matmul_attrs attrs = {.transpose_b = true};
    if (rn_type_is_integer(left->type) && rn_type_bits(left->type) >= 32)
        attrs.sum_type = left->type;
    rn_value *product = summed ? rn_matmul(b, left, right, NULL, &attrs)
                               : rn_mul(b, left, rn_move_axis(b, right, last, last - 1));

    operand z = {0};
    push_those(b, &z.labels, &x.labels, batch);
    push_those(b, &z.labels, &x.labels, ~shared);
    push_those(b, &z.labels, &y.labels, ~shared);
    rn_shape shape = {z.labels.count};
    for (int axis = 0; axis < shape.rank; axis++) {
        const operand *owner = set_of(&x.labels) & bit(z.labels.at[axis]) ? &x : &y;
        shape.dims[axis] = rn_dim(owner->value, axis_of(&owner->labels, z.labels.at[axis]));
    }
    z.value = rn_reshape(b, rn_cast(b, product, x.value->type), shape);
    return z;
}

rn_value *rn_einsum(rn_builder *b, const char *equation, rn_value *const *in, int count)
{
    operand *operands = RN_NEW(b, operand, count);
    for (int i = 0; i < count; i++)
        operands[i].value = in[i];
    labels result = parse_equation(b, equation, operands, count);

    operand total = operands[0];
    for (int i = 1; i < count; i++) {
        label_set needed = set_of(&result);
        for (int later = i + 1; later < count; later++)
            needed |= set_of(&operands[later].labels);
        total = contract(b, total, operands[i], needed);
    }
    total = simplify(b, total, set_of(&result));
    return arrange(b, &total, &result);
}
