/* variant.c: the table of variants, and the choice among them. */
#include "gpu/variant.h"

#include "gpu/mma/mma.h"
#include "gpu/variants/portable.h"

#define FIRST_CLASS_LIMIT 32
#define CLASS_RATIO 16

/* The first that suits a node wins, so a special variant comes before a general one. */
/* clang-format off */
static const rn_variant *const variants[] = {
    &rn_portable_packed_matmul,
    &rn_portable_packed_gather,

    &rn_variant_mma_depthwise,
    &rn_variant_mma_pool,
    &rn_variant_mma_reduce,
    &rn_variant_mma_conv,
    &rn_variant_mma_attention,
    &rn_variant_mma_attention_transposed,
    &rn_variant_mma_matmul,
    &rn_variant_warp_norm,
    &rn_variant_squeeze_excite,

    &rn_portable_map,
    &rn_portable_depthwise,
    &rn_portable_conv_dot,
    &rn_portable_conv_half,
    &rn_portable_conv,
    &rn_portable_deconv,
    &rn_portable_matvec,
    &rn_portable_matmul_dot,
    &rn_portable_matmul_half,
    &rn_portable_matmul,
    &rn_portable_pool,
    &rn_portable_resize,
    &rn_portable_reduce,
    &rn_portable_softmax,
    &rn_portable_attention,
    &rn_portable_norm,
    &rn_portable_cumulative,
    &rn_portable_copy,
    &rn_portable_concat,
    &rn_portable_pad,
    &rn_portable_gather,
    &rn_portable_scatter,
    &rn_portable_overwrite,
    &rn_portable_ring_read,
    &rn_portable_ring_write,
    &rn_portable_recurrent,
    &rn_portable_gated_delta,
    &rn_portable_causal_conv,
};
/* clang-format on */

rn_status rn_variant_plan(rn_draft *draft, const rn_node *node)
{
    bool excluded = false;
    for (size_t i = 0; i < RN_COUNT_OF(variants); i++) {
        const rn_variant *variant = variants[i];
        if (variant->op != node->op || (variant->suits && !variant->suits(draft, node)))
            continue;
        rn_status status = variant->plan(draft, node);
        if (!rn_draft_drop_excluded(draft))
            return status;
        excluded = true;
    }
    return rn_fail(RN_ERR_UNSUPPORTED, "there is no GPU kernel for %s%s", node->op->name,
                   excluded ? " that the option 'exclude' leaves" : "");
}

int64_t rn_size_class(const rn_draft *draft, int64_t extent)
{
    if (!draft->graph->varies || extent <= 1)
        return extent;
    int64_t limit = FIRST_CLASS_LIMIT;
    while (extent > limit)
        limit *= CLASS_RATIO;
    return limit == FIRST_CLASS_LIMIT ? limit / 2 : limit / 4; /* about the middle of the class */
}
