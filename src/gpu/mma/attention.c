/* attention.c: plans matmul, softmax and matmul as one kernel, and their projections as another. */
#include <assert.h>
#include <string.h>

#include "gpu/embedded.h"
#include "gpu/mma/mma.h"
#include "gpu/ring.h"
#include "gpu/view.h"
#include "ops/copy.h"
#include "ops/matmul.h"
#include "ops/softmax.h"

#define BLOCK 16     /* queries of a group, and keys that a warp takes at a time */
#define SLICE 128    /* of a head's width */
#define MAX_SLICES 8 /* of values; beyond, storing the scores is cheaper than repeating them */
#define MAX_SPLIT 8

enum { Q, K, V, Y, TENSORS };

typedef struct {
    const rn_node *scores, *softmax, *mix;
    rn_view views[TENSORS]; /* each is [..., rows, width] */
} attention;

/* ---- Recognising ---- */

/* Prefers octets to a claimed copy, and either to single elements. */
static bool find_view(const rn_draft *draft, rn_value *value, bool transposed, rn_view *out)
{
    const rn_view views[] = {rn_view_deepest(value), rn_view_dense(value)};
    for (int i = 0; i < 4 && rn_mma_takes(draft, value); i++) {
        *out = views[i % 2];
        if (transposed)
            rn_view_transpose(out);
        if (rn_view_has_runs(out, i < 2 ? RN_MMA_OCTET : 1))
            return true;
    }
    return false;
}

/* Whether the expression is `isnan(result) ? 0 : result`, with which exporters make a query that
 * is masked throughout give zeros. */
static bool zeroes_nans(const rn_expr *expr)
{
    if (expr->count == 0 || expr->terms[expr->count - 1].op != RN_EXPR_SELECT)
        return false;
    const rn_term *terms = expr->terms;
    const int *args = terms[expr->count - 1].args;
    const rn_term *test = &terms[args[0]], *zero = &terms[args[1]];
    return test->op == RN_EXPR_NE && terms[test->args[0]].op == RN_EXPR_RESULT &&
           terms[test->args[1]].op == RN_EXPR_RESULT && zero->op == RN_EXPR_CONSTANT &&
           zero->real == 0 && terms[args[2]].op == RN_EXPR_RESULT;
}

static const rn_node *made_for_one(const rn_value *value, const rn_op *op)
{
    return rn_used_once(value) && rn_type_is_float(value->type) ? rn_made_by(value, op) : NULL;
}

static bool find_nodes(const rn_node *mix, attention *a)
{
    a->mix = mix;
    a->softmax = made_for_one(mix->in[0], &rn_op_softmax);
    a->scores = a->softmax ? made_for_one(a->softmax->in[0], &rn_op_matmul) : NULL;
    if (!a->scores || a->scores->in[2] || mix->in[2])
        return false;

    const rn_softmax_attrs *softmax = a->softmax->attrs;
    rn_shape heads = rn_matmul_measure(a->scores).batch, mixed_heads = rn_matmul_measure(mix).batch;
    return softmax->axis == heads.rank + 1 && !softmax->log &&
           (a->softmax->expr.count == 0 || zeroes_nans(&a->softmax->expr)) &&
           !((const rn_matmul_attrs *)mix->attrs)->transpose_a &&
           rn_shape_equal(&heads, &mixed_heads);
}

/* Where the last matmul's elements go in the result of `node`: it, or a transpose of it. */
static rn_view output_view(const rn_node *node, const rn_node *mix)
{
    rn_view dense = rn_view_dense(node->out[0]), view = dense;
    view.shape = mix->out[0]->shape;
    for (int k = 0; node != mix && k < view.shape.rank; k++)
        view.strides[((const rn_copy_attrs *)node->attrs)->axis[k]] = dense.strides[k];
    return view;
}

static bool find_attention(const rn_draft *draft, const rn_node *node, attention *a)
{
    const rn_node *mix = rn_is_transpose(node) ? made_for_one(node->in[0], &rn_op_matmul) : node;
    if (!mix || mix->op != &rn_op_matmul || (mix != node && mix->expr.count > 0) ||
        !find_nodes(mix, a))
        return false;

    const rn_matmul_attrs *first = a->scores->attrs, *second = mix->attrs;
    a->views[Y] = output_view(node, mix);
    return find_view(draft, a->scores->in[0], first->transpose_a, &a->views[Q]) &&
           find_view(draft, a->scores->in[1], !first->transpose_b, &a->views[K]) &&
           find_view(draft, mix->in[1], second->transpose_b, &a->views[V]) &&
           rn_view_has_runs(&a->views[Y], 1) && rn_dim(mix->out[0], -1) <= MAX_SLICES * SLICE;
}

static bool suits(const rn_draft *draft, const rn_node *node)
{
    attention a;
    return find_attention(draft, node, &a);
}

/* ---- Projections ---- */

/* Makes a view of rows of `columns` one of those columns, from `first` on, in rows of `total`.
 * Fails if an axis runs over the end of a row. */
static bool widen_rows(rn_view *view, int64_t columns, int64_t first, int64_t total)
{
    int64_t last_column = view->start % columns;
    view->start = view->start / columns * total + last_column + first;
    for (int k = 0; k < view->shape.rank; k++) {
        int64_t stride = view->strides[k];
        if (stride < 0)
            return false;
        last_column += stride % columns * (view->shape.dims[k] - 1);
        view->strides[k] = stride / columns * total + stride % columns;
    }
    return last_column < columns;
}

/* Whether nothing but the attention needs `base`, from which its input `value` is made. */
static bool serves_only(const rn_value *base, const rn_value *value)
{
    while (value != base && rn_used_once(value))
        value = value->producer->in[0];
    return value == base && rn_used_once(base);
}

static bool find_projection(const rn_draft *draft, const attention *a, int which,
                            rn_mma_product *out)
{
    const rn_value *base = a->views[which].base;
    const rn_node *node = rn_made_by(base, &rn_op_matmul);
    return serves_only(base, which == V ? a->mix->in[1] : a->scores->in[which]) &&
           rn_mma_describe(draft, node, out) && node->expr.count == 0 &&
           out->columns % RN_MMA_OCTET == 0;
}

/* If queries, keys and values are projections of one tensor, drafts them as one product, and points
 * the views at its result. */
static rn_status join_projections(rn_draft *draft, attention *a)
{
    rn_mma_product joined, next;
    if (!find_projection(draft, a, Q, &joined))
        return RN_OK;
    for (int i = K; i <= V; i++) {
        if (!find_projection(draft, a, i, &next) || !rn_mma_join(&joined, &next))
            return RN_OK;
    }
    rn_view views[] = {a->views[Q], a->views[K], a->views[V]};
    int64_t first = 0;
    for (int i = Q; i <= V; first += joined.parts[i++].columns) {
        if (!widen_rows(&views[i], joined.parts[i].columns, first, joined.columns))
            return RN_OK;
    }

    rn_value *result;
    RN_TRY(rn_mma_plan_bare_product(draft, &joined, views[Q].base->producer, RN_F16, &result));
    for (int i = Q; i <= V; i++) {
        rn_draft_claim(draft, views[i].base->producer);
        a->views[i] = views[i];
        a->views[i].base = result;
    }
    return RN_OK;
}

/* ---- Launching ---- */

static void declare_tensors(rn_launch *launch, const attention *a, const rn_shape *heads)
{
    static const struct {
        const char *operand, *start, *strides, *pitch;
    } names[TENSORS] = {
        {"q", "Q_START", "Q_STRIDES", "Q_PITCH"},
        {"k", "K_START", "K_STRIDES", "K_PITCH"},
        {"v", "V_START", "V_STRIDES", "V_PITCH"},
        {NULL, "Y_START", "Y_STRIDES", "Y_PITCH"},
    };
    bool aligned = true;
    for (int i = 0; i < TENSORS; i++) {
        const rn_view *view = &a->views[i];
        aligned = aligned && rn_view_has_runs(view, RN_MMA_OCTET);
        int own = view->shape.rank - 2;
        int64_t strides[RN_MAX_RANK] = {0};
        memcpy(strides + heads->rank - own, view->strides, (size_t)own * sizeof strides[0]);
        rn_launch_list(launch, names[i].strides, strides, heads->rank, RN_BIND_NUMBER);
        rn_launch_number(launch, names[i].start, view->start);
        rn_launch_number(launch, names[i].pitch, view->strides[own]);
        rn_ring_view ring; /* a head is in one piece only among a lane's slots as they lie */
        if ((i == K || i == V) && rn_find_ring_view(view->base, &ring) && ring.is_whole &&
            ring.copy_count == 0)
            rn_launch_read_in_place(launch, names[i].operand, view->base);
        else if (names[i].operand)
            rn_launch_read(launch, names[i].operand, view->base);
    }
    rn_launch_constant(launch, "ALIGNED", aligned);
}

/* As many warps as there are blocks of keys, while the device has room for them. */
static int choose_split(const rn_draft *draft, int64_t groups, int64_t keys, int64_t width)
{
    const rn_gpu_caps *caps = rn_caps(draft);
    int64_t warp_bytes = BLOCK * (rn_round_up(width, RN_MMA_STEP) + 6) * (int64_t)sizeof(float);
    int64_t warps = caps->compute_units * 16;
    int64_t split = rn_min_i64(rn_ceil_div(rn_size_class(draft, keys), BLOCK),
                               rn_max_i64(warps / rn_size_class(draft, groups), 2));
    return (int)rn_min_i64(split, rn_min_i64(MAX_SPLIT, caps->local_bytes / warp_bytes));
}

static rn_status plan(rn_draft *draft, const rn_node *node)
{
    attention a;
    bool found = find_attention(draft, node, &a);
    assert(found); /* `suits` has found it too */
    (void)found;
    RN_TRY(join_projections(draft, &a));

    rn_matmul_sizes scores = rn_matmul_measure(a.scores);
    rn_shape heads = scores.batch.rank > 0 ? scores.batch : RN_SHAPE(1);
    int64_t width = rn_dim(a.mix->out[0], -1);
    int64_t groups = rn_shape_count(&heads) * rn_ceil_div(scores.m, BLOCK);
    int64_t slices = rn_ceil_div(width, SLICE);
    int split = choose_split(draft, groups * slices, scores.n, rn_min_i64(width, SLICE));

    rn_launch launch;
    rn_launch_begin(&launch, draft, "mma_attention", rn_kernel_mma_attention);
    launch.spreads = true;
    rn_launch_constant(&launch, "RANK", heads.rank);
    rn_launch_list(&launch, "DIMS", heads.dims, heads.rank, RN_BIND_EXTENT);
    rn_launch_extent(&launch, "QUERIES", scores.m);
    rn_launch_extent(&launch, "KEYS", scores.n);
    rn_launch_constant(&launch, "KEY_WIDTH", scores.k);
    rn_launch_constant(&launch, "VALUE_WIDTH", width);
    rn_launch_constant(&launch, "KEEPS_RESTS", !draft->settings->half);
    rn_launch_constant(&launch, "SLICE", SLICE);
    rn_launch_constant(&launch, "SPLIT", split);
    rn_launch_constant(&launch, "NAN_IS_ZERO", a.softmax->expr.count > 0);
    declare_tensors(&launch, &a, &heads);
    rn_launch_inner(&launch, a.scores);
    rn_launch_result(&launch, node);
    if (node != a.mix)
        rn_draft_claim(draft, a.mix);
    return rn_launch_grid(&launch, groups, slices, 1, split * RN_WARP_SIZE);
}

const rn_variant rn_variant_mma_attention = {&rn_op_matmul, suits, plan};
const rn_variant rn_variant_mma_attention_transposed = {&rn_op_copy, suits, plan};
