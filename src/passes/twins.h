/* twins.h: finds nodes that compute the same from the same inputs. */
#ifndef RN_PASSES_TWINS_H
#define RN_PASSES_TWINS_H

#include "passes/pass.h"

typedef struct {
    rn_pass *pass;
    struct rn_twin_slot *slots;
    uint32_t mask;
} rn_twins;

rn_twins rn_twins_new(rn_pass *pass);

/* For a node with one output: the result of an equal node that was offered before and is still
 * read. If there is none, remembers this one and returns NULL. */
rn_value *rn_find_twin(rn_twins *twins, const rn_node *node);

#endif
