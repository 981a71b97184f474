/* pass.c: what the passes share. */
#include "passes/pass.h"

#include "graph/edit.h"

void *rn_scratch(rn_pass *pass, size_t count, size_t size)
{
    void *memory = rn_arena_alloc(&pass->scratch, count, size);
    if (!memory)
        rn_reraise(pass->b, RN_ERR_MEMORY);
    return memory;
}

void rn_finish_edits(rn_pass *pass)
{
    rn_graph_tidy(pass->b);
#ifndef NDEBUG
    rn_check(pass->b, rn_graph_verify(pass->b->graph));
#endif
}
