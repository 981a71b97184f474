/* table.h: functions of 8 or 16 bits as tables.
 *
 * A table is a formula applied to every number of the type. That is a constant, which the host
 * folds, so all devices look up the same results. */
#ifndef RN_OPS_TABLE_H
#define RN_OPS_TABLE_H

#include "graph/builder.h"

#define RN_BYTE_VALUES (UINT8_MAX + 1)

/* The numbers of `type`, ordered by their bit patterns. */
rn_value *rn_every_number(rn_builder *b, rn_type type);

/* Picks from a table in that order. */
rn_value *rn_look_up(rn_builder *b, rn_value *table, rn_value *x);

#endif
