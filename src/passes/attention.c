/* attention.c: recognises attention in the forms that exporters give it, and spells it out. */
#include "passes/attention.h"

#include "graph/edit.h"
#include "ops/attention.h"
#include "ops/copy.h"
#include "ops/matmul.h"
#include "ops/reshape.h"
#include "ops/softmax.h"
#include "passes/match.h"

#define MAX_MASKS 3

/* Wider heads leave so little to gain that two plain products are faster, unless queries are few.
 */
#define MAX_WIDTH 256
#define FEW_QUERIES 16

/* Adding a number this low to a score is the same as putting it in the score's place. */
#define SWALLOWS_SCORES (-1e30)

typedef struct {
    const rn_node *map; /* adds the mask to the scores, or selects by it */
    int scores;         /* the input that they are */
} masking;

/* What lies between the softmax and the first product. */
typedef struct {
    masking masks[MAX_MASKS];
    int mask_count;
    double scale;
    const rn_node *product;
} scoring;

/* A stack of matrices, as one of the products' factors reads it. */
typedef struct {
    rn_value *value;
    bool transposed;
} factor;

static bool is_single(rn_builder *b, rn_value *value, double *number)
{
    if (!value->constant || rn_count(value) != 1)
        return false;
    *number = rn_read_float(b, value);
    return true;
}

/* The input of a cast between floats, or of a reshape that leaves each matrix whole; else NULL. */
static rn_value *same_matrices(const rn_value *value)
{
    const rn_node *node = rn_computed_by(value, RN_EXPR_CAST);
    if (!node && !(node = rn_made_by(value, &rn_op_reshape)))
        return NULL;
    rn_value *x = node->in[0];
    bool same = rn_types_mix(x->type, RN_F32) && x->shape.rank >= 2 &&
                (node->op == &rn_op_map || x->type == value->type) &&
                rn_dim(x, -1) == rn_dim(value, -1) && rn_dim(x, -2) == rn_dim(value, -2);
    return same ? x : NULL;
}

/* If `value` is x times or over a number: x, with the number gone into *scale. Otherwise NULL. */
static rn_value *unscaled(rn_builder *b, const rn_value *value, double *scale)
{
    const rn_node *div = rn_computed_by(value, RN_EXPR_DIV);
    const rn_node *map = div ? div : rn_computed_by(value, RN_EXPR_MUL);
    int side = map && !div && map->in[0]->constant;
    double number;
    if (!map || !rn_shape_equal(&map->in[side]->shape, &value->shape) ||
        !is_single(b, map->in[1 - side], &number) || number == 0)
        return NULL;
    *scale = div ? *scale / number : *scale * number;
    return map->in[side];
}

/* Whether input `side` of the map is only added to, or replaced by a very low number. */
static bool is_masked(rn_builder *b, const rn_node *map, int side)
{
    double fill;
    if (!rn_shape_equal(&map->in[side]->shape, &map->out[0]->shape))
        return false;
    return rn_map_operation(map) == RN_EXPR_ADD ||
           (rn_map_operation(map) == RN_EXPR_SELECT && side > 0 &&
            is_single(b, map->in[3 - side], &fill) && fill <= SWALLOWS_SCORES);
}

static bool find_product(rn_builder *b, rn_value *x, scoring *s)
{
    for (;;) {
        if (!rn_used_once(x))
            return false;
        rn_value *next = same_matrices(x);
        if (!next && !(next = unscaled(b, x, &s->scale)))
            break;
        x = next;
    }
    s->product = rn_plain(x, &rn_op_matmul);
    if (s->product)
        return !s->product->in[2];

    const rn_node *map = rn_made_by(x, &rn_op_map);
    if (!map || s->scale != 1 || s->mask_count == MAX_MASKS ||
        (s->mask_count > 0 && !rn_shape_equal(&x->shape, &s->masks[0].map->out[0]->shape)))
        return false;
    for (int side = 0; side < map->in_count; side++) {
        scoring deeper = *s;
        deeper.masks[deeper.mask_count++] = (masking){map, side};
        if (is_masked(b, map, side) && find_product(b, map->in[side], &deeper)) {
            *s = deeper;
            return true;
        }
    }
    return false;
}

/* If `value` is isnan(x) ? 0 : x, and nothing else reads x: x. Otherwise NULL. */
static rn_value *with_nans(rn_builder *b, const rn_value *value)
{
    const rn_node *select = rn_computed_by(value, RN_EXPR_SELECT);
    const rn_node *test = select ? rn_computed_by(select->in[0], RN_EXPR_NE) : NULL;
    rn_value *x = test ? select->in[2] : NULL;
    double zero;
    return x && test->in[0] == x && test->in[1] == x && x->user_count == 3 && !x->is_output &&
                   rn_same_form(x, value) && is_single(b, select->in[1], &zero) && zero == 0
               ? x
               : NULL;
}

static const rn_node *find_softmax(rn_builder *b, rn_value *x, rn_attention_attrs *attrs)
{
    while (rn_used_once(x) && same_matrices(x))
        x = same_matrices(x);
    if (!rn_used_once(x))
        return NULL;
    rn_value *weights = with_nans(b, x);
    attrs->zeros = weights ? RN_ZERO_NAN : RN_ZERO_NONE;
    const rn_node *softmax = rn_plain(weights ? weights : x, &rn_op_softmax);
    const rn_softmax_attrs *along = softmax ? softmax->attrs : NULL;
    return along && !along->log && along->axis == x->shape.rank - 1 ? softmax : NULL;
}

/* The number of matrices in a stack. */
static int64_t depth_of(const rn_value *x)
{
    return rn_shape_product(&x->shape, 0, x->shape.rank - 2);
}

static bool swaps_last_axes(const rn_node *copy)
{
    int rank = copy->out[0]->shape.rank;
    const int *axes = ((const rn_copy_attrs *)copy->attrs)->axis;
    for (int k = 0; k < rank - 2; k++)
        if (axes[k] != k)
            return false;
    return axes[rank - 1] == rank - 2 && rn_is_transpose(copy);
}

/* Whether the copy only makes neighbouring copies of each matrix. */
static bool repeats_matrices(const rn_node *copy)
{
    const rn_copy_attrs *attrs = copy->attrs;
    const rn_shape *from = &copy->in[0]->shape;
    for (int k = 0; k < from->rank; k++) {
        bool kept = attrs->shape.dims[k] == from->dims[k] && attrs->step[k] == 1;
        if (attrs->axis[k] != k || !(k == from->rank - 3 ? from->dims[k] == 1 : kept))
            return false;
    }
    return true;
}

/* Goes up from a factor, past what attention does itself. With `heads` of each sequence, that
 * includes repeats of heads; pass 1 for none. */
static factor trace_factor(rn_builder *b, factor f, int64_t heads, double *scale)
{
    for (rn_value *next = f.value; next;) {
        f.value = next;
        const rn_node *copy = rn_made_by(f.value, &rn_op_copy);
        next = same_matrices(f.value);
        if (!next && scale)
            next = unscaled(b, f.value, scale);
        if (copy && swaps_last_axes(copy)) {
            f.transposed = !f.transposed;
            next = copy->in[0];
        } else if (copy && heads > 1 && f.value->shape.rank > 2 && repeats_matrices(copy) &&
                   heads % rn_dim(f.value, -3) == 0) {
            heads /= rn_dim(f.value, -3);
            next = copy->in[0];
        }
    }
    return f;
}

static rn_value *as_heads(rn_builder *b, factor f, int64_t batch)
{
    rn_value *x = f.transposed ? rn_move_axis(b, f.value, -1, -2) : f.value;
    return rn_reshape(b, x, RN_SHAPE(batch, depth_of(x) / batch, rn_dim(x, -2), rn_dim(x, -1)));
}

/* The sequences in scores of this shape. All other leading axes count as heads. */
static int64_t batch_of(const rn_shape *scores)
{
    return scores->rank > 3 ? scores->dims[0] : 1;
}

/* Whether `x`, broadcast to the scores, has a matrix for each head or one for them all. */
static bool fits_heads(const rn_value *x, const rn_shape *scores, int64_t *batch, int64_t *heads)
{
    int first = scores->rank > 3 && x->shape.rank == scores->rank;
    *batch = first ? rn_dim(x, 0) : 1;
    *heads = x->shape.rank > 2 ? rn_shape_product(&x->shape, first, x->shape.rank - 2) : 1;
    return *heads == 1 ||
           *heads == rn_shape_product(scores, 0, scores->rank - 2) / batch_of(scores);
}

/* Whether the product's right factor has a matrix for each of the left's, or one for a sequence. */
static bool pairs_up(const rn_node *product, int64_t batch)
{
    const rn_value *right = product->in[1], *out = product->out[0];
    int64_t right_batch, right_heads;
    return !right->constant && depth_of(product->in[0]) == depth_of(out) &&
           (depth_of(right) == depth_of(out) ||
            (batch_of(&out->shape) == batch && depth_of(right) == batch &&
             fits_heads(right, &out->shape, &right_batch, &right_heads) && right_batch == batch));
}

/* All masks as one bias of rank 4. NULL if that would take a copy for each head. */
static rn_value *join_masks(rn_builder *b, const scoring *s)
{
    rn_value *bias = NULL;
    for (int i = s->mask_count - 1; i >= 0; i--) {
        const rn_node *map = s->masks[i].map;
        int side = s->masks[i].scores;
        if (map->in_count == 2) {
            bias = bias ? rn_add(b, bias, map->in[1 - side]) : map->in[1 - side];
            continue;
        }
        rn_value *choices[3] = {map->in[0], map->in[1], map->in[2]};
        choices[side] = bias ? bias : rn_scalar(b, choices[3 - side]->type, 0);
        bias = rn_select(b, choices[0], choices[1], choices[2]);
    }
    int64_t batch, heads;
    if (!bias || !fits_heads(bias, &s->masks[0].map->out[0]->shape, &batch, &heads))
        return NULL;
    int rank = bias->shape.rank;
    return rn_reshape(
        b, bias,
        RN_SHAPE(batch, heads, rank > 1 ? rn_dim(bias, -2) : 1, rank > 0 ? rn_dim(bias, -1) : 1));
}

static rn_value *recognise(rn_builder *b, const rn_node *mix)
{
    const rn_matmul_attrs *second = mix->attrs;
    rn_value *out = mix->out[0];
    if (mix->expr.count > 0 || mix->in[2] || second->transpose_a || out->constant ||
        !rn_types_mix(out->type, RN_F32) || rn_count(out) == 0 || rn_count(mix->in[0]) == 0)
        return NULL;
    if (rn_dim(out, -1) > MAX_WIDTH && rn_dim(out, -2) > FEW_QUERIES)
        return NULL;
    rn_attention_attrs attrs = {0};
    scoring s = {.scale = 1};
    const rn_node *softmax = find_softmax(b, mix->in[0], &attrs);
    if (!softmax || !find_product(b, softmax->in[0], &s) || rn_count(s.product->in[0]) == 0)
        return NULL;
    const rn_value *scores = (s.mask_count > 0 ? s.masks[0].map : s.product)->out[0];
    int64_t batch = batch_of(&scores->shape), heads = depth_of(scores) / batch;
    if (!pairs_up(s.product, batch) || !pairs_up(mix, batch))
        return NULL;

    const rn_matmul_attrs *first = s.product->attrs;
    rn_value *key = s.product->in[1], *value = mix->in[1];
    factor factors[] = {{s.product->in[0], first->transpose_a},
                        {key, !first->transpose_b},
                        {value, second->transpose_b}};
    bool may_repeat = depth_of(key) == depth_of(scores) && depth_of(value) == depth_of(scores);
    factors[0] = trace_factor(b, factors[0], 1, &s.scale);
    factors[1] = trace_factor(b, factors[1], may_repeat ? heads : 1, &s.scale);
    factors[2] = trace_factor(b, factors[2], may_repeat ? heads : 1, NULL);
    if (depth_of(factors[1].value) != depth_of(factors[2].value))
        return NULL;

    rn_value *in[RN_ATTENTION_INPUTS] = {[RN_ATTENTION_BIAS] = join_masks(b, &s)};
    if (s.mask_count > 0 && !in[RN_ATTENTION_BIAS])
        return NULL;
    for (int i = RN_ATTENTION_QUERY; i <= RN_ATTENTION_VALUE; i++)
        in[i] = as_heads(b, factors[i], batch);
    in[RN_ATTENTION_QUERY] =
        rn_cast(b, in[RN_ATTENTION_QUERY],
                rn_type_size(out->type) > 2 ? out->type : in[RN_ATTENTION_QUERY]->type);
    attrs.scale = s.scale;
    return rn_reshape(b, rn_cast(b, rn_attention(b, in, &attrs), out->type), out->shape);
}

/* Ends a round of replacements, if it made any nodes. */
static bool finish(rn_builder *b, int old_count)
{
    bool changed = b->graph->node_count > old_count;
    if (changed)
        rn_graph_tidy(b);
    return changed;
}

bool rn_fuse_attention(rn_builder *b)
{
    int count = b->graph->node_count;
    for (int n = 0; n < count; n++) {
        const rn_node *node = b->graph->nodes[n];
        b->name = node->name;
        if (node->op == &rn_op_matmul)
            node->out[0]->replacement = recognise(b, node);
    }
    return finish(b, count);
}

bool rn_spell_out_attention(rn_builder *b, rn_storage storage)
{
    int count = b->graph->node_count;
    for (int n = 0; n < count; n++) {
        const rn_node *node = b->graph->nodes[n];
        if (node->op != &rn_op_attention)
            continue;
        const rn_attention_attrs *attrs = node->attrs;
        const rn_value *query = node->in[RN_ATTENTION_QUERY];
        bool in_halves = storage == RN_STORE_HALF || query->type != RN_F32;
        b->name = node->name;
        if (!attrs->has_spare_keys && (in_halves || rn_dim(query, -2) > 1))
            node->out[0]->replacement = rn_spell_attention(b, node->in, attrs, NULL, NULL);
    }
    return finish(b, count);
}

/* transpose(attention(...)) = attention(...) with tokens first, where heads and tokens swap. */
static rn_value *transpose_into_attention(rn_builder *b, const rn_node *copy)
{
    const rn_node *attention = rn_made_by(copy->in[0], &rn_op_attention);
    const int *axes = ((const rn_copy_attrs *)copy->attrs)->axis;
    if (!attention || !rn_used_once(copy->in[0]) || !rn_is_transpose(copy) || axes[0] != 0 ||
        axes[1] != 2 || axes[2] != 1)
        return NULL;
    rn_attention_attrs attrs = *(const rn_attention_attrs *)attention->attrs;
    attrs.tokens_first = !attrs.tokens_first;
    return rn_remake(b, attention, &attrs, attention->in);
}

const rn_rule rn_attention_rules[] = {
    {&rn_op_copy, transpose_into_attention},
    {0},
};
