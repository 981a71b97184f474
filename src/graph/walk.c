/* walk.c: depth-first search in post-order. */
#include "graph/walk.h"

#include <string.h>

#define SHALLOW_DEPTH 64

typedef struct {
    rn_value *value;
    int next_input;
} frame;

static rn_value *next_pending_input(frame *top, const rn_visitor *visitor)
{
    const rn_node *node = top->value->producer;
    while (node && top->next_input < node->in_count) {
        rn_value *input = node->in[top->next_input++];
        if (input && !visitor->is_done(visitor->context, input))
            return input;
    }
    return NULL;
}

rn_status rn_walk(const rn_value *root, const rn_visitor *visitor, rn_arena *scratch)
{
    if (visitor->is_done(visitor->context, root))
        return RN_OK;

    frame shallow[SHALLOW_DEPTH], *stack = shallow;
    size_t depth = 0, capacity = SHALLOW_DEPTH;
    stack[depth++] = (frame){(rn_value *)root, 0};
    while (depth > 0) {
        rn_value *input = next_pending_input(&stack[depth - 1], visitor);
        if (!input) {
            RN_TRY(visitor->visit(visitor->context, stack[--depth].value));
            continue;
        }
        if (depth == capacity) {
            capacity *= 2;
            frame *deeper = RN_ARENA_NEW(scratch, frame, capacity);
            if (!deeper)
                return RN_ERR_MEMORY;
            stack = memcpy(deeper, stack, depth * sizeof(frame));
        }
        stack[depth++] = (frame){input, 0};
    }
    return RN_OK;
}
