/* large.c: plans large products for Hopper's warpgroups. */
#include "gpu/mma/large.h"

#include <string.h>

#include "gpu/embedded.h"
#include "gpu/mma/large_tiling.h"
#include "gpu/mma/weights.h"
#include "gpu/variants/parts.h"

/* For each of the device's multiprocessors. With less, it is quicker to share out the sum among
 * warps, as kernels/mma_product.clh does. */
#define LARGE_TILES 1.75
#define LARGE_MULTIPLY_ADDS 3e6

/* The same where rows are few, if the sum is short enough for one warpgroup. */
#define FEW_ROWS_TILES 0.5
#define FEW_ROWS_MIN_TERMS 512
#define FEW_ROWS_MAX_TERMS 1024

/* A shorter sum does not pay for the input's trip through memory. */
#define MIN_INTERLEAVED_TERMS 96

static bool is_copyable(const rn_mma_product *product)
{
    return !product->gathers && product->x_type == RN_F16;
}

static rn_weight_layout layout_of(const rn_mma_product *product)
{
    rn_weight_layout layout = rn_plain_weight_layout(product);
    layout.for_warpgroups = true;
    return layout;
}

/* ---- Interleaving ---- */

/* The input as lines of padded pixels; see kernels/interleave.cl. */
typedef struct {
    int64_t pixel, line; /* in halves */
    int64_t lines;
    bool joins_taps; /* pixels are not whole octets, so the taps across count as channels */
} interleaving;

static interleaving interleaving_of(const rn_mma_product *product)
{
    const rn_window_axis *across = &product->axes[1].window;
    int64_t grain = RN_MMA_OCTET; /* the least with which each window starts an octet */
    while (across->dilation == 1 && grain > 1 && grain / 2 * across->stride % RN_MMA_OCTET == 0)
        grain /= 2;
    int64_t pixel = rn_round_up(product->channels, grain);
    int64_t span = (product->axes[1].outputs - 1) * across->stride + rn_window_span(across);
    return (interleaving){pixel, rn_round_up(span * pixel, RN_MMA_OCTET),
                          product->images * product->axes[0].inputs, pixel % RN_MMA_OCTET != 0};
}

static bool gains_by_interleaving(const rn_mma_product *product)
{
    interleaving to = interleaving_of(product);
    return product->groups == 1 && rn_mma_terms(product) >= MIN_INTERLEAVED_TERMS &&
           to.lines <= INT32_MAX / 2 / to.line;
}

/* Drafts the step, and makes `product` and `layout` those of its result. */
static rn_status interleave(rn_draft *draft, rn_mma_product *product, rn_weight_layout *layout)
{
    interleaving to = interleaving_of(product);
    rn_value *lines = rn_draft_temporary(draft, RN_F16, RN_SHAPE(to.lines, to.line));
    rn_launch launch;
    rn_launch_begin(&launch, draft, "interleave", rn_kernel_interleave);
    rn_mma_declare_input(&launch, product);
    rn_launch_constant(&launch, "PIXEL", to.pixel);
    rn_launch_extent(&launch, "LINE_OCTETS", to.line / RN_MMA_OCTET);
    rn_launch_extent(&launch, "LINES", to.lines);
    rn_launch_write(&launch, "y", lines);

    rn_mma_axis *down = &product->axes[0], *across = &product->axes[1];
    layout->next = 1;
    layout->across = to.pixel;
    layout->down = rn_round_up(across->window.size * to.pixel, RN_MMA_OCTET);
    layout->terms = down->window.size * layout->down;

    product->x = lines;
    product->x_type = RN_F16;
    product->gathers = false;
    product->start = 0;
    product->channel_stride = 1;
    product->channels = to.joins_taps ? layout->down : to.pixel;
    product->image_stride = down->inputs * to.line;
    down->stride = to.line;
    across->stride = to.pixel;
    across->inputs = to.line / to.pixel;
    across->window.before = across->window.after = 0;
    if (to.joins_taps)
        across->window.size = 1;
    return rn_launch_items(&launch, to.lines * to.line / RN_MMA_OCTET);
}

/* ---- A second product, as in a residual network's shortcut ---- */

static int count_uses(const rn_expr *expr, int term)
{
    int count = 0;
    for (int i = 0; i < expr->count; i++) {
        for (int k = 0; k < rn_expr_arity(expr->terms[i].op); k++)
            count += expr->terms[i].args[k] == term;
    }
    return count;
}

/* The term of an input to which the epilogue adds the result, with no other use for either; or -1.
 */
static int find_addend(const rn_expr *expr)
{
    int results = 0, addend = -1;
    for (int i = 0; i < expr->count; i++) {
        const rn_term *term = &expr->terms[i];
        results += term->op == RN_EXPR_RESULT ? count_uses(expr, i) : 0;
        for (int k = 0; k < 2 && term->op == RN_EXPR_ADD; k++) {
            if (expr->terms[term->args[k]].op == RN_EXPR_RESULT &&
                expr->terms[term->args[1 - k]].op == RN_EXPR_INPUT)
                addend = term->args[1 - k];
        }
    }
    return results == 1 && addend >= 0 && count_uses(expr, addend) == 1 ? addend : -1;
}

static bool can_follow(const rn_mma_product *product, const rn_mma_product *added)
{
    rn_ring_view ring;
    bool fits = is_copyable(added) && added->groups == 1 && product->groups == 1 &&
                rn_mma_taps(product) == 1 && added->channels % RN_WARPGROUP_TILE == 0 &&
                added->columns == product->columns && added->images == product->images &&
                !rn_find_ring_view(added->x, &ring);
    for (int k = 0; k < 2; k++) {
        const rn_window_axis *window = &added->axes[k].window;
        fits = fits && added->axes[k].outputs == product->axes[k].outputs && window->size == 1 &&
               window->before == 0 && window->after == 0;
    }
    return fits;
}

/* If the addend is a pointwise product, declares it as more steps of the sum, which saves writing
 * and reading it, and makes *node a copy whose epilogue adds zero. Returns the number of steps. */
static int64_t declare_added(rn_launch *launch, const rn_mma_product *product, const rn_node **node)
{
    const rn_expr *expr = &(*node)->expr;
    int addend = find_addend(expr);
    rn_value *value = addend >= 0 ? (*node)->in[expr->terms[addend].input] : NULL;
    const rn_node *producer = value && rn_used_once(value) ? value->producer : NULL;
    rn_mma_product added;
    if (!producer || !rn_mma_describe(launch->draft, producer, &added) ||
        producer->expr.count > 0 || value->constant ||
        !rn_shape_equal(&value->shape, &(*node)->out[0]->shape) ||
        !rn_can_claim(launch->draft, producer) || !can_follow(product, &added))
        return 0;
    rn_node *copy = rn_draft_alloc(launch->draft, sizeof *copy);
    rn_term *terms = rn_draft_alloc(launch->draft, (size_t)expr->count * sizeof *terms);
    if (!copy || !terms)
        return 0;
    memcpy(terms, expr->terms, (size_t)expr->count * sizeof *terms);
    terms[addend] = (rn_term){RN_EXPR_CONSTANT, terms[addend].type, .real = 0};
    *copy = **node;
    copy->expr.terms = terms;
    *node = copy;

    const rn_mma_axis *down = &added.axes[0], *across = &added.axes[1];
    const int64_t at[] = {added.start, added.image_stride, down->stride * down->window.stride,
                          across->stride * across->window.stride};
    rn_launch_list(launch, "ADDED_AT", at, RN_COUNT_OF(at), RN_BIND_NUMBER);
    rn_launch_read(launch, "added_x", added.x);
    rn_mma_declare_weights(launch, "added_weights", "added_bias", &added, layout_of(&added));
    rn_draft_claim(launch->draft, producer);
    return added.channels / RN_WARPGROUP_TILE;
}

/* ---- The product ---- */

static bool is_large(const rn_draft *draft, const rn_mma_product *product)
{
    int64_t rows = rn_size_class(draft, product->images * rn_mma_pixels(product));
    int64_t terms = rn_mma_terms(product);
    double share = (double)product->groups / rn_caps(draft)->compute_units;
    double tiles = share * (double)(rn_ceil_div(rows, RN_WARPGROUP_TILE) *
                                    rn_ceil_div(product->columns, RN_WARPGROUP_TILE));
    if (rows <= RN_FEW_ROWS)
        return rows > RN_WARPGROUP_TILE && tiles >= FEW_ROWS_TILES && is_copyable(product) &&
               terms >= FEW_ROWS_MIN_TERMS && terms <= FEW_ROWS_MAX_TERMS;
    return tiles >= LARGE_TILES &&
           share * (double)rows * (double)(product->columns * terms) >= LARGE_MULTIPLY_ADDS;
}

bool rn_suits_warpgroups(const rn_draft *draft, const rn_mma_product *product)
{
    bool fills_tiles =
        product->columns > RN_WARPGROUP_TILE / 2 && rn_mma_terms(product) > RN_WARPGROUP_TILE / 2;
    return rn_caps(draft)->warpgroups && product->factors == RN_MMA_HALVES && fills_tiles &&
           product->columns % RN_MMA_OCTET == 0 && is_large(draft, product) &&
           (is_copyable(product) || gains_by_interleaving(product));
}

static bool has_taps_in_one_piece(const rn_mma_product *p)
{
    rn_ring_view ring;
    if (p->channels % RN_WARPGROUP_TILE != 0 || !rn_find_ring_view(p->x, &ring))
        return p->channels % RN_WARPGROUP_TILE == 0;
    const int64_t steps[] = {ring.run, p->start, p->image_stride, p->axes[0].stride,
                             p->axes[1].stride};
    for (size_t i = 0; i < RN_COUNT_OF(steps); i++) {
        if (steps[i] % p->channels != 0)
            return false;
    }
    return true;
}

static rn_status launch_tiling(rn_launch launch, const rn_mma_product *product,
                               const rn_large_tiling *t)
{
    rn_launch_constant(&launch, "WARPGROUPS", t->warpgroups);
    rn_launch_constant(&launch, "COLUMN_TILES", t->column_tiles);
    rn_launch_constant(&launch, "DEPTH", t->depth);
    rn_launch_constant(&launch, "OVERLAPS", t->overlaps);
    rn_launch_constant(&launch, "FETCH_EARLY", t->fetch_early);
    rn_launch_constant(&launch, "SHARES_PATCH", t->reach > 0);
    rn_launch_constant(&launch, "REACH", t->reach);
    rn_launch_constant(&launch, "WEIGHT_SLOTS", t->weight_slots);
    rn_launch_constant(&launch, "PATCH_SLOTS", t->patch_slots);
    rn_launch_constant(&launch, "RESIDENT", t->resident);
    rn_launch_local(&launch, t->local_bytes);
    int64_t groups = rn_large_groups(t, product->images * rn_mma_pixels(product), product->columns);
    return rn_launch_grid(&launch, groups, product->groups, 1, t->warpgroups * RN_WARPGROUP_SIZE);
}

rn_status rn_plan_for_warpgroups(rn_draft *draft, const rn_mma_product *product,
                                 const rn_node *node)
{
    rn_mma_product read = *product;
    rn_weight_layout layout = layout_of(product);
    if (!is_copyable(product))
        RN_TRY(interleave(draft, &read, &layout));

    rn_launch launch;
    rn_launch_begin(&launch, draft, "wgmma_conv", rn_kernel_wgmma_conv);
    launch.spreads = true;
    rn_mma_declare_input(&launch, &read);
    rn_mma_declare_weights(&launch, "weights", "bias", product, layout);
    rn_launch_constant(&launch, "TAPS_IN_ONE_PIECE", has_taps_in_one_piece(&read));
    rn_launch_constant(&launch, "SPARE_CHANNELS",
                       layout.down - product->axes[1].window.size * layout.across);
    rn_launch_extent(&launch, "ROWS", product->images * rn_mma_pixels(product));
    int64_t added_steps = declare_added(&launch, product, &node);
    rn_launch_constant(&launch, "ADDED_STEPS", added_steps);
    rn_launch_result(&launch, node);

    rn_large_tiling tilings[RN_MAX_LARGE_TILINGS];
    int count = rn_rank_large_tilings(draft, &read, node, added_steps, tilings);
    for (int i = draft->settings->tune ? count : 1; i-- > 0;)
        RN_TRY(launch_tiling(launch, product, &tilings[i]));
    return RN_OK;
}
