/* weights.c: packs a product's weights as the matrix unit reads them. */
#include "gpu/mma/weights.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/half.h"

typedef struct {
    const rn_mma_product *product;
    rn_weight_layout layout;
    int step; /* of the sum, in terms */
    int64_t steps;
    int64_t columns; /* of a group, padded to whole tiles */
} packer;

/* Where a column's terms go, in halves. */
typedef struct {
    int64_t first_step, step_stride;
    int within_step[RN_WARPGROUP_TILE];
} places;

/* A lane has 8 terms of a step, for two instructions, each of which takes two pairs of them from
 * each of the lane's two columns. */
static void place_for_warps(const packer *p, int64_t column, places *out)
{
    int64_t in_tile = column % RN_MMA_TILE_COLUMNS;
    out->step_stride = (int64_t)RN_MMA_STEP * RN_MMA_TILE_COLUMNS;
    out->first_step = column / RN_MMA_TILE_COLUMNS * p->steps * out->step_stride +
                      in_tile / 2 * 4 * RN_MMA_OCTET + in_tile % 2 * 2;
    for (int term = 0; term < RN_MMA_STEP; term++) {
        int lane = p->product->gathers ? term % 4 : term / RN_MMA_OCTET;
        int own = p->product->gathers ? term / 4 : term % RN_MMA_OCTET;
        out->within_step[term] =
            (own / 4 * RN_WARP_SIZE + lane) * RN_MMA_OCTET + own / 2 % 2 * 4 + own % 2;
    }
}

/* A step of a column is a swizzled line. The unit gives a lane the results of two lines in every 8,
 * so the lines are ordered to make four such pairs 8 neighbouring columns. */
static void place_for_warpgroups(const packer *p, int64_t column, places *out)
{
    int64_t lane = column % 32 / 8, pair = column % 8 / 2;
    int64_t line = column / 32 * 32 + pair * 8 + lane * 2 + column % 2;
    out->step_stride = p->product->groups * p->columns * RN_WARPGROUP_TILE;
    out->first_step = line * RN_WARPGROUP_TILE;
    for (int term = 0; term < RN_WARPGROUP_TILE; term++)
        out->within_step[term] = term ^ (int)(line % 8) * RN_MMA_OCTET;
}

/* The place of a column of the result among those of all groups. */
static int64_t packed_column(const packer *p, int64_t column)
{
    return column / p->product->columns * p->columns + column % p->product->columns;
}

/* Weight `k` of column `n`, as the unit reads it: bits of a float, or a signed byte. */
static int32_t weight_at(const rn_mma_part *part, const void *data, int64_t terms, int64_t n,
                         int64_t k)
{
    int64_t index = part->columns_last ? k * part->columns + n : n * terms + k;
    switch (part->weights->type) {
    case RN_F32:
        return rn_f16_from_float(((const float *)data)[index]);
    case RN_U8:
        return ((const uint8_t *)data)[index] + INT8_MIN;
    case RN_I8:
        return ((const int8_t *)data)[index];
    default:
        return ((const uint16_t *)data)[index];
    }
}

static uint16_t half_at(const rn_mma_product *product, const rn_mma_part *part, const void *data,
                        int64_t terms, int64_t n, int64_t k)
{
    if (!rn_mma_has_bytes(product))
        return (uint16_t)weight_at(part, data, terms, n, k);
    return (uint16_t)((uint8_t)weight_at(part, data, 2 * terms, n, 2 * k) |
                      (uint8_t)weight_at(part, data, 2 * terms, n, 2 * k + 1) << 8);
}

static void pack_part(const packer *p, const rn_mma_part *part, const void *source,
                      int64_t first_column, uint16_t *packed)
{
    const rn_mma_product *product = p->product;
    const int64_t taps = rn_mma_taps(product), channels = product->channels;
    const int64_t taps_across = product->axes[1].window.size;
    const int step_bits = __builtin_ctz((unsigned)p->step);
    const int64_t splits = product->splits_sum ? product->groups : 1;
    for (int64_t i = 0; i < part->columns * splits; i++) {
        int64_t n = i % part->columns, k = i / part->columns * channels;
        places at;
        (p->layout.for_warpgroups ? place_for_warpgroups
                                  : place_for_warps)(p, packed_column(p, first_column + i), &at);
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t term =
                tap / taps_across * p->layout.down + tap % taps_across * p->layout.across;
            for (int64_t c = 0; c < channels; c++, k++, term += p->layout.next) {
                packed[at.first_step + (term >> step_bits) * at.step_stride +
                       at.within_step[term & (p->step - 1)]] =
                    half_at(product, part, source, splits * taps * channels, n, k);
            }
        }
    }
}

static void pack_weights(const void *context, const void *const *sources, void *packed)
{
    const packer *p = context;
    const rn_mma_product *product = p->product;
    int64_t first = 0;
    for (int i = 0; i < product->part_count; first += product->parts[i++].columns)
        pack_part(p, &product->parts[i], sources[i], first, packed);
}

static void pack_bias(const void *context, const void *const *sources, void *packed)
{
    const packer *p = context;
    const rn_mma_product *product = p->product;
    int64_t first = 0;
    for (int i = 0; i < product->part_count; first += product->parts[i++].columns) {
        const rn_mma_part *part = &product->parts[i];
        for (int64_t n = 0; part->bias && n < part->columns; n++)
            ((float *)packed)[packed_column(p, first + n)] =
                (float)rn_load_float(part->bias->type, sources[i], n);
    }
}

/* The sources are the bias and the weights, since it takes off what the zero point adds. */
static void pack_integer_bias(const void *context, const void *const *sources, void *packed)
{
    const packer *p = context;
    const rn_mma_part *part = &p->product->parts[0];
    const int64_t terms = 2 * rn_mma_terms(p->product);
    for (int64_t n = 0; n < part->columns; n++) {
        uint32_t sum = part->bias ? (uint32_t)rn_load_int(part->bias->type, sources[0], n) : 0;
        for (int64_t k = 0; k < terms; k++)
            sum -= (uint32_t)(p->product->x_zero * weight_at(part, sources[1], terms, n, k));
        ((uint32_t *)packed)[packed_column(p, n)] = sum;
    }
}

static packer make_packer(const rn_mma_product *product, rn_weight_layout layout)
{
    int step = layout.for_warpgroups ? RN_WARPGROUP_TILE : RN_MMA_STEP;
    int tile = layout.for_warpgroups ? RN_WARPGROUP_TILE : RN_MMA_TILE_COLUMNS;
    return (packer){product, layout, step, rn_ceil_div(layout.terms, step),
                    rn_round_up(product->columns, tile)};
}

rn_weight_layout rn_plain_weight_layout(const rn_mma_product *product)
{
    bool taps_first = rn_mma_takes_taps_first(product);
    int64_t across = taps_first ? 1 : product->channels;
    return (rn_weight_layout){.down = across * product->axes[1].window.size,
                              .across = across,
                              .next = taps_first ? rn_mma_taps(product) : 1,
                              .terms = rn_mma_terms(product)};
}

void rn_mma_declare_weights(rn_launch *launch, const char *weights_name, const char *bias_name,
                            const rn_mma_product *product, rn_weight_layout layout)
{
    if (product->part_count == 0)
        return;

    char name[160];
    packer p = make_packer(product, layout);
    rn_packing weights = {.layout = name, .pack = pack_weights, .context = &p};
    rn_packing bias = {.layout = name, .pack = pack_bias, .context = &p};
    int64_t columns[RN_MMA_MAX_PARTS] = {0};
    int transposed = 0;
    for (int i = 0; i < product->part_count; i++) {
        weights.sources[i] = product->parts[i].weights;
        bias.sources[i] = product->parts[i].bias;
        columns[i] = product->parts[i].columns;
        transposed |= product->parts[i].columns_last << i;
    }

    int64_t all_columns = product->groups * p.columns;
    weights.bytes = (size_t)(all_columns * p.steps * p.step) * sizeof(uint16_t);
    snprintf(name, sizeof name,
             "mma weights %d %d %d %d %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, p.step,
             transposed, product->splits_sum, product->gathers && !layout.for_warpgroups,
             product->groups, layout.down, layout.across, layout.next);
    rn_launch_packed(launch, weights_name, RN_F16, &weights);

    if (rn_mma_has_bytes(product)) {
        bias.sources[1] = weights.sources[0];
        bias.pack = pack_integer_bias;
    }
    bias.bytes = (size_t)all_columns * sizeof(float);
    snprintf(name, sizeof name,
             "mma bias %d %d %d %" PRId32 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, p.step,
             transposed, product->splits_sum, product->x_zero, product->groups, columns[0],
             columns[1], columns[2]);
    rn_launch_packed(launch, bias_name, RN_F32, &bias);
}
