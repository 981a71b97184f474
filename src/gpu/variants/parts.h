/* parts.h: the planning side of the kernels' shared files, kernels/NAME.clh. */
#ifndef RN_GPU_VARIANTS_PARTS_H
#define RN_GPU_VARIANTS_PARTS_H

#include "gpu/ring.h"
#include "gpu/variant.h"
#include "ops/window.h"
#include "plan/strips.h"

/* Declares `value` unless it is NULL, and defines `flag` as whether it did. */
void rn_launch_optional(rn_launch *launch, const char *name, const char *flag, rn_value *value);

/* Of each node, where one launch serves several. */
#define RN_MAX_CLAIMED_INPUTS 6

/* Whether taking on the node's expression leaves a launch within the device's means. */
bool rn_can_claim(const rn_draft *draft, const rn_node *node);

/* The map that makes floats for the one reader of `value`, which can claim it. Or NULL. */
const rn_node *rn_claimable_map(const rn_draft *draft, rn_value *value);

/* ---- team.clh ---- */

#define RN_TEAM_GROUP_SIZE 256

/* The power of two, at most `limit`, by which to multiply `count` threads to keep the device busy.
 */
int rn_team_size(const rn_draft *draft, int64_t count, int64_t limit);

typedef enum { RN_COMBINE_SUM, RN_COMBINE_PRODUCT, RN_COMBINE_MIN, RN_COMBINE_MAX } rn_combination;

/* The type in which to add and multiply elements of `type`: unsigned, if it is an integer. */
rn_type rn_wrapping_type(rn_type type);

/* Defines COMBINE, its IDENTITY among the elements of `type`, and the type TOTAL to work in. */
void rn_launch_combination(rn_launch *launch, rn_combination combination, rn_type type);

/* ---- window.clh ---- */

/* Whether every position that the node's window reaches fits in a kernel's integers. */
rn_status rn_check_window(const rn_node *node, const rn_window *window);

void rn_launch_window(rn_launch *launch, const rn_node *node, const rn_window *window);

/* ---- strips.clh ---- */

/* Declares block-quantised weights in strips of four columns, with COLUMNS. */
void rn_launch_strips(rn_launch *launch, const rn_strips *strips);

/* ---- factors.clh ---- */

/* A stack of `count` matrices of `rows` x `columns`. */
typedef struct {
    int64_t count, rows, columns;
    bool transposed;         /* each is stored as columns x rows */
    bool byte_dots;          /* rn_launch_factors packs them as dot.h does */
    const rn_strips *strips; /* if not NULL, rn_launch_factors declares these instead */
    bool only_quads; /* the kernel reads them through load_quad alone, so they may be an image */
    rn_value *x;     /* if not NULL, rn_launch_factors declares it in place of the left factor */
} rn_matrices;

/* Declares `value` as `b`, with COLUMNS and the B_ strides. Weights are packed so that rows are
 * whole quads, and as halves under precision=f16. */
void rn_launch_matrices(rn_launch *launch, rn_value *value, const rn_matrices *matrices);

/* Declares all operands of a conv or a matmul, and all that factors.clh needs. */
void rn_launch_factors(rn_launch *launch, const rn_node *node, const rn_matrices *matrices,
                       int32_t x_zero, int32_t b_zero);

/* For what follows from the shape of `value`. */
static inline rn_binding rn_binding_of(const rn_value *value, rn_binding unless_weight)
{
    return rn_is_weight(value) ? RN_BIND_CONSTANT : unless_weight;
}

/* For an extent of `value`, which a launch that shares its program does not bake even in a weight.
 */
static inline rn_binding rn_extent_binding(const rn_launch *launch, const rn_value *value)
{
    return launch->shares_program ? RN_BIND_EXTENT : rn_binding_of(value, RN_BIND_EXTENT);
}

#endif
