/* attr.h: a source node's attributes, for lowerings. One of the wrong kind raises. */
#ifndef RN_IMPORT_ATTR_H
#define RN_IMPORT_ATTR_H

#include "import/model.h"

/* NULL if the node has none of that name. */
const rn_attr *rn_attr_find(const rn_source_node *node, const char *name);

/* The same, of a known kind. */
const rn_attr *rn_attr_optional(rn_builder *b, const rn_source_node *node, const char *name,
                                rn_attr_kind kind);

/* Raises if it is missing. */
const rn_attr *rn_attr_required(rn_builder *b, const rn_source_node *node, const char *name,
                                rn_attr_kind kind);

int64_t rn_attr_int(rn_builder *b, const rn_source_node *node, const char *name, int64_t otherwise);
float rn_attr_float(rn_builder *b, const rn_source_node *node, const char *name, float otherwise);
const char *rn_attr_string(rn_builder *b, const rn_source_node *node, const char *name,
                           const char *otherwise);

/* The position of a string attribute among NULL-terminated `choices`; 0 if it is missing. */
int rn_attr_choice(rn_builder *b, const rn_source_node *node, const char *name,
                   const char *const *choices);

#endif
