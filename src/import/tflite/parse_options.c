/* parse_options.c: turns an operator's options, in any of their three encodings, into attributes.
 */
#include "import/tflite/parser.h"

#include <inttypes.h>
#include <math.h>

#include "import/flexbuffer.h"

/* Fields of the schema's Operator table. */
enum {
    OPERATOR_OPTIONS = 4,
    OPERATOR_CUSTOM_OPTIONS,
    OPERATOR_LARGE_CUSTOM_OFFSET = 9,
    OPERATOR_LARGE_CUSTOM_SIZE,
    OPERATOR_MORE_OPTIONS = 12, /* the first union ran out of numbers */
};

/* Exactly one of `ints` and `floats` gets room. */
typedef struct {
    int64_t *ints;
    float *floats;
} numbers;

static rn_status make_numbers(rn_tfl_parser *p, const rn_tfl_option *option, size_t count,
                              rn_attr *attr, numbers *room)
{
    *room = (numbers){0};
    *attr = (rn_attr){option->name, RN_ATTR_INTS, (int64_t)count};
    if (option->kind == RN_TFL_FLOAT || option->kind == RN_TFL_FLOATS) {
        RN_TRY(RN_TFL_ALLOCATE(p, room->floats, count));
        attr->kind = RN_ATTR_FLOATS;
        attr->floats = room->floats;
    } else {
        RN_TRY(RN_TFL_ALLOCATE(p, room->ints, count));
        attr->ints = room->ints;
    }
    return RN_OK;
}

static bool is_list(const rn_tfl_option *option)
{
    return option->kind == RN_TFL_INTS || option->kind == RN_TFL_LONGS ||
           option->kind == RN_TFL_FLOATS;
}

static size_t width_of(const rn_tfl_option *option)
{
    if (option->kind == RN_TFL_LONG || option->kind == RN_TFL_LONGS)
        return sizeof(int64_t);
    return option->kind == RN_TFL_BYTE ? sizeof(int8_t) : sizeof(int32_t);
}

/* Each reader below leaves `attr` without a name if the file lacks the option. */

static rn_status read_graph(rn_tfl_parser *p, rn_flat_table table, const rn_tfl_option *option,
                            rn_attr *attr)
{
    uint64_t index = rn_flat_uint(table, option->field, sizeof(int32_t));
    if (index >= p->graph_count)
        return rn_fail(RN_ERR_MODEL, "there is no subgraph %" PRIu64, index);
    *attr = (rn_attr){option->name, RN_ATTR_GRAPH, 1, .graph = p->graphs[index]};
    return RN_OK;
}

static rn_status read_field(rn_tfl_parser *p, rn_flat_table table, const rn_tfl_option *option,
                            rn_attr *attr)
{
    int field = option->field;
    if (option->kind == RN_TFL_GRAPH)
        return read_graph(p, table, option, attr);
    if (!rn_flat_has(table, field))
        return RN_OK;
    if (option->kind == RN_TFL_STRING) {
        const char **string;
        RN_TRY(RN_TFL_ALLOCATE(p, string, 1));
        *string = rn_flat_string(table, field);
        *attr = (rn_attr){option->name, RN_ATTR_STRINGS, 1, .strings = string};
        return RN_OK;
    }

    size_t width = width_of(option);
    bool list = is_list(option);
    rn_flat_vector vector = list ? rn_flat_numbers(table, field, width) : (rn_flat_vector){0};
    size_t count = list ? vector.count : 1;
    numbers room;
    RN_TRY(make_numbers(p, option, count, attr, &room));
    for (size_t i = 0; i < count; i++) {
        if (room.floats)
            room.floats[i] = list ? rn_flat_float_at(vector, i) : rn_flat_float(table, field);
        else
            room.ints[i] = list ? rn_flat_int_at(vector, i) : rn_flat_int(table, field, width);
    }
    return RN_OK;
}

static rn_status read_entry(rn_tfl_parser *p, rn_flat_buffer *custom, const rn_tfl_option *option,
                            rn_attr *attr)
{
    rn_flex_value value = rn_flex_find(rn_flex_root(custom), option->name);
    if (rn_flex_is_null(value))
        return RN_OK;
    size_t count = is_list(option) ? rn_flex_count(value) : 1;
    numbers room;
    RN_TRY(make_numbers(p, option, count, attr, &room));
    for (size_t i = 0; i < count; i++) {
        double number = rn_flex_number(is_list(option) ? rn_flex_at(value, i) : value);
        if (room.floats)
            room.floats[i] = (float)number;
        else if (fabs(number) <= INT32_MAX)
            room.ints[i] = (int64_t)number;
        else
            custom->damaged = true;
    }
    return RN_OK;
}

static rn_status make_int(rn_tfl_parser *p, const rn_tfl_option *option, int64_t value,
                          rn_attr *attr)
{
    int64_t *number;
    RN_TRY(RN_TFL_ALLOCATE(p, number, 1));
    *number = value;
    *attr = (rn_attr){option->name, RN_ATTR_INTS, 1, .ints = number};
    return RN_OK;
}

static rn_status read_member(rn_tfl_parser *p, rn_flat_buffer *custom, const rn_tfl_option *option,
                             rn_attr *attr)
{
    uint64_t at = option->field * sizeof(int32_t);
    return make_int(p, option, rn_flat_load_signed(custom, at, sizeof(int32_t)), attr);
}

static rn_bytes custom_options(rn_flat_table table)
{
    uint64_t offset = rn_flat_uint(table, OPERATOR_LARGE_CUSTOM_OFFSET, sizeof offset);
    uint64_t size = rn_flat_uint(table, OPERATOR_LARGE_CUSTOM_SIZE, sizeof size);
    if (offset > 1)
        return rn_flat_span(table.buffer, offset, size);
    return rn_flat_bytes(rn_flat_numbers(table, OPERATOR_CUSTOM_OPTIONS, 1));
}

rn_status rn_tfl_parse_options(rn_tfl_parser *p, rn_flat_table table, const rn_tfl_operator *op,
                               rn_source_node *node)
{
    size_t count = 0;
    while (op->options && op->options[count].name)
        count++;
    rn_attr *attrs;
    RN_TRY(RN_TFL_ALLOCATE(p, attrs, count));
    node->attrs = attrs;

    bool newer = rn_flat_has(table, OPERATOR_MORE_OPTIONS);
    rn_flat_table builtin = rn_flat_child(table, newer ? OPERATOR_MORE_OPTIONS : OPERATOR_OPTIONS);
    rn_flat_buffer custom = {custom_options(table)};
    for (size_t i = 0; i < count; i++) {
        const rn_tfl_option *option = &op->options[i];
        rn_attr *attr = &attrs[node->attr_count];
        if (op->origin == RN_TFL_BUILTIN)
            RN_TRY(read_field(p, builtin, option, attr));
        else if (op->origin == RN_TFL_CUSTOM_MAP)
            RN_TRY(read_entry(p, &custom, option, attr));
        else
            RN_TRY(read_member(p, &custom, option, attr));
        if (!attr->name && option->otherwise)
            RN_TRY(make_int(p, option, option->otherwise, attr));
        node->attr_count += attr->name != NULL;
    }
    return custom.damaged ? rn_fail(RN_ERR_MODEL, "its custom options cannot be read") : RN_OK;
}
