/* recurrent.c: recurrent cells, with the loop over time inside one launch. */
#include "ops/recurrent.h"

#include <math.h>

#include "gpu/embedded.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"

#define MAX_GROUP_SIZE 1024

static rn_status plan_recurrent(rn_draft *draft, const rn_node *node)
{
    const rn_recurrent_attrs *attrs = node->attrs;
    rn_value *gates = node->in[RN_RECURRENT_GATES], *weights = node->in[RN_RECURRENT_WEIGHTS];
    int64_t batch = rn_dim(gates, 1), columns = rn_dim(weights, 0), width = rn_dim(weights, 1);

    rn_launch launch;
    rn_launch_begin(&launch, draft, "recurrent", rn_kernel_recurrent);
    rn_launch_read(&launch, "gates", gates);
    rn_launch_matrices(&launch, weights, &(rn_matrices){1, width, columns, true});
    rn_launch_read(&launch, "first_hidden", node->in[RN_RECURRENT_HIDDEN]);
    rn_launch_optional(&launch, "first_cell", "IS_LSTM", node->in[RN_RECURRENT_CELL]);
    rn_launch_optional(&launch, "reset_bias", "HAS_RESET_BIAS", node->in[RN_RECURRENT_RESET_BIAS]);
    rn_launch_optional(&launch, "lengths", "HAS_LENGTHS", node->in[RN_RECURRENT_LENGTHS]);
    rn_launch_write(&launch, "y", node->out[0]);
    rn_launch_write(&launch, "last_hidden", node->out[1]);
    if (attrs->cell == RN_CELL_LSTM)
        rn_launch_write(&launch, "last_cell", node->out[2]);
    rn_launch_scratch(&launch, "state", RN_F32, batch * (2 * width + columns));

    rn_launch_constant(&launch, "IS_GRU", attrs->cell == RN_CELL_GRU);
    rn_launch_constant(&launch, "IS_RELU", attrs->cell == RN_CELL_RELU);
    rn_launch_constant(&launch, "REVERSE", attrs->reverse);
    rn_launch_constant(&launch, "LINEAR_BEFORE_RESET", attrs->linear_before_reset);
    rn_launch_float(&launch, "CELL_LIMIT",
                    attrs->cell_limit > 0 ? (float)attrs->cell_limit : INFINITY);
    rn_launch_constant(&launch, "WIDTH", width);
    rn_launch_extent(&launch, "STEPS", rn_dim(gates, 0));
    rn_launch_extent(&launch, "BATCH", batch);

    int group_size = 1;
    while (group_size < columns && group_size < MAX_GROUP_SIZE)
        group_size *= 2;
    return rn_launch_teams(&launch, batch, group_size, group_size);
}

const rn_variant rn_portable_recurrent = {&rn_op_recurrent, NULL, plan_recurrent};
