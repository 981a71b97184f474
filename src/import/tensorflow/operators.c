/* operators.c: finds operators in the tables, and helps their lowerings read a node. */
#include "import/tensorflow/operators.h"

#include <string.h>

#include "ops/copy.h"

#define FAMILY(family) rn_tf_##family##_operators,
static const rn_tf_operator *const families[] = {RN_TF_FAMILIES(FAMILY)};

static bool find_word(const char *words, rn_bytes word, int *index)
{
    for (*index = 0; *words; ++*index) {
        size_t length = strcspn(words, " ");
        if (length == word.size && memcmp(words, word.data, length) == 0)
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

int rn_tf_word_index(const char *words, rn_bytes word)
{
    int index;
    find_word(words, word, &index);
    return index;
}

const rn_tf_operator *rn_tf_find_operator(const char *name)
{
    rn_bytes word = {(const uint8_t *)name, strlen(name)};
    int index;
    for (size_t i = 0; i < RN_COUNT_OF(families); i++)
        for (const rn_tf_operator *op = families[i]; op->names; op++)
            if (find_word(op->names, word, &index))
                return op;
    return NULL;
}

rn_type rn_tf_type(rn_builder *b, const rn_tf_node *n, const char *name, rn_type otherwise)
{
    int64_t type = rn_attr_int(b, n->source, name, otherwise);
    if (type <= RN_TYPE_UNKNOWN || type > RN_C64)
        rn_refuse(b, "the type in attribute '%s' is missing or not supported", name);
    return (rn_type)type;
}

bool rn_tf_channels_first(const rn_source_node *node)
{
    const rn_attr *format = rn_attr_find(node, "data_format");
    return format && format->kind == RN_ATTR_STRINGS && format->count == 1 &&
           strncmp(format->strings[0], "NC", 2) == 0;
}

rn_value *rn_tf_to_channels_last(rn_builder *b, const rn_tf_node *n, rn_value *x)
{
    static const char *const formats[] = {"NHWC", "NCHW", "NDHWC", "NCDHW", NULL};
    rn_attr_choice(b, n->source, "data_format", formats);
    rn_require(b, x->shape.rank >= 2, "the input has no channels");
    return rn_tf_channels_first(n->source) ? rn_move_axis(b, x, 1, x->shape.rank - 1) : x;
}

rn_value *rn_tf_from_channels_last(rn_builder *b, const rn_tf_node *n, rn_value *y)
{
    return rn_tf_channels_first(n->source) ? rn_move_axis(b, y, y->shape.rank - 1, 1) : y;
}

bool rn_tf_wants(rn_builder *b, const rn_tf_node *n, int output)
{
    const rn_source_node *node = n->source;
    return output < node->output_count && node->outputs[output] != RN_ABSENT &&
           rn_lowered_model(b)->values[node->outputs[output]].is_read;
}
