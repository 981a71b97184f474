/* tables.c: joins a table of bytes with the elementwise work around it.
 *
 * A quantised swish is x * table[x], and more arithmetic to rescale that. All of it is a function
 * of one byte, and so a table itself. */
#include "ops/gather.h"
#include "ops/reshape.h"
#include "ops/table.h"
#include "passes/match.h"
#include "passes/rewrite.h"

enum { MAX_VISITS = 96 };

typedef struct {
    rn_value *bytes; /* from which each element follows, one for one; NULL if there are none */
    bool looks_up;   /* on the way */
} source;

/* The bytes with which rn_look_up made `value`, or NULL. */
static rn_value *looked_up_by(const rn_value *value)
{
    const rn_node *gather = rn_made_by(value, &rn_op_gather);
    if (!gather || !gather->in[0]->constant || gather->in[0]->shape.rank != 1 ||
        rn_count(gather->in[0]) != RN_BYTE_VALUES)
        return NULL;
    const rn_node *cast = rn_computed_by(gather->in[1], RN_EXPR_CAST);
    return cast && rn_type_is_byte(cast->in[0]->type) ? cast->in[0] : NULL;
}

static source source_of(rn_value *value, int *visits);

static source source_of_map(const rn_node *map, int *visits)
{
    source common = {0};
    for (int i = 0; i < map->in_count; i++) {
        if (map->in[i]->constant && rn_count(map->in[i]) == 1)
            continue;
        source own = source_of(map->in[i], visits);
        if (!own.bytes || (common.bytes && own.bytes != common.bytes))
            return (source){0};
        common = (source){own.bytes, common.looks_up || own.looks_up};
    }
    return common;
}

static source source_of(rn_value *value, int *visits)
{
    if (value->constant || ++*visits > MAX_VISITS)
        return (source){0};
    const rn_node *map = rn_made_by(value, &rn_op_map);
    rn_value *index = looked_up_by(value);
    source found = {0};
    if (index)
        found = (source){source_of(index, visits).bytes, true};
    else if (map)
        found = source_of_map(map, visits);
    return found.bytes || !rn_type_is_byte(value->type) ? found : (source){value};
}

/* What `value` is for each of the numbers that `bytes` can hold. */
static rn_value *tabulate(rn_builder *b, rn_value *value, const rn_value *bytes)
{
    if (value->constant)
        return rn_reshape(b, value, RN_SCALAR_SHAPE);
    if (value == bytes)
        return rn_every_number(b, bytes->type);
    const rn_node *node = value->producer;
    if (node->op == &rn_op_gather)
        return rn_look_up(b, node->in[0], tabulate(b, looked_up_by(value), bytes));
    rn_value **in = rn_copy_inputs(b, node);
    for (int i = 0; i < node->in_count; i++)
        in[i] = tabulate(b, in[i], bytes);
    return rn_remake(b, node, node->attrs, in);
}

static rn_value *extend_table(rn_builder *b, const rn_node *map)
{
    rn_value *y = map->out[0];
    int visits = 0;
    source from = rn_type_is_byte(y->type) ? source_of_map(map, &visits) : (source){0};
    if (!from.looks_up || visits > MAX_VISITS)
        return NULL;
    return rn_reshape(b, rn_look_up(b, tabulate(b, y, from.bytes), from.bytes), y->shape);
}

const rn_rule rn_table_rules[] = {
    {&rn_op_map, extend_table},
    {0},
};
