/* attr.c: looks up a source node's attributes. */
#include "import/attr.h"

#include <string.h>

static const char *const kind_names[] = {
    [RN_ATTR_INTS] = "integers",   [RN_ATTR_FLOATS] = "floats", [RN_ATTR_STRINGS] = "text",
    [RN_ATTR_TENSOR] = "a tensor", [RN_ATTR_GRAPH] = "a graph",
};

const rn_attr *rn_attr_find(const rn_source_node *node, const char *name)
{
    for (int i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].name, name) == 0)
            return &node->attrs[i];
    return NULL;
}

const rn_attr *rn_attr_optional(rn_builder *b, const rn_source_node *node, const char *name,
                                rn_attr_kind kind)
{
    const rn_attr *attr = rn_attr_find(node, name);
    rn_require(b, !attr || attr->kind == kind, "attribute '%s' holds %s, expected %s", name,
               kind_names[attr->kind], kind_names[kind]);
    return attr;
}

const rn_attr *rn_attr_required(rn_builder *b, const rn_source_node *node, const char *name,
                                rn_attr_kind kind)
{
    const rn_attr *attr = rn_attr_optional(b, node, name, kind);
    rn_require(b, attr, "attribute '%s' is missing", name);
    return attr;
}

static const rn_attr *single(rn_builder *b, const rn_source_node *node, const char *name,
                             rn_attr_kind kind)
{
    const rn_attr *attr = rn_attr_optional(b, node, name, kind);
    rn_require(b, !attr || attr->count == 1, "attribute '%s' must hold exactly one value", name);
    return attr;
}

int64_t rn_attr_int(rn_builder *b, const rn_source_node *node, const char *name, int64_t otherwise)
{
    const rn_attr *attr = single(b, node, name, RN_ATTR_INTS);
    return attr ? attr->ints[0] : otherwise;
}

float rn_attr_float(rn_builder *b, const rn_source_node *node, const char *name, float otherwise)
{
    const rn_attr *attr = single(b, node, name, RN_ATTR_FLOATS);
    return attr ? attr->floats[0] : otherwise;
}

const char *rn_attr_string(rn_builder *b, const rn_source_node *node, const char *name,
                           const char *otherwise)
{
    const rn_attr *attr = single(b, node, name, RN_ATTR_STRINGS);
    return attr ? attr->strings[0] : otherwise;
}

int rn_attr_choice(rn_builder *b, const rn_source_node *node, const char *name,
                   const char *const *choices)
{
    const char *given = rn_attr_string(b, node, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (strcmp(given, choices[i]) == 0)
            return i;
    rn_refuse(b, "attribute '%s' has the unknown value '%s'", name, given);
}
