/* ring_view.c: follows a value back to the ring that it comes from. */
#include "ops/ring_view.h"

#include <stdlib.h>

#include "base/integers.h"
#include "ops/copy.h"
#include "ops/reshape.h"

/* What a walk leaves of the runs of its source. */
static int64_t run_through(const rn_walk *walk, int64_t start, int64_t run)
{
    int last = walk->shape.rank - 1;
    run = walk->strides[last] == 1 ? rn_gcd(rn_gcd(run, start), walk->shape.dims[last]) : 1;
    for (int k = 0; k < last; k++)
        run = rn_gcd(run, llabs(walk->strides[k]));
    return run;
}

bool rn_find_ring_view(const rn_value *value, rn_ring_view *out)
{
    const rn_node *node = value->producer;
    out->copy_count = 0;
    for (; node && node->op != &rn_op_ring_read; node = node->in[0]->producer) {
        if (node->op == &rn_op_reshape && node->in[0]->type == node->out[0]->type)
            continue;
        if (node->op != &rn_op_copy || out->copy_count == RN_RING_VIEW_COPIES)
            return false;
        int64_t strides[RN_MAX_RANK];
        out->starts[out->copy_count] = rn_copy_strides(node, strides);
        out->walks[out->copy_count++] = rn_walk_strided(&node->out[0]->shape, strides);
    }
    /* A state is read before it is written, and a reader further down could come too late. */
    if (!node || !rn_made_by(node->in[RN_RING_STORE], &rn_op_ring_write) || rn_count(value) == 0)
        return false;

    out->read = node->attrs;
    out->store = node->in[RN_RING_STORE];
    out->cursors = node->in[RN_RING_CURSORS];
    out->outer = rn_dim(out->store, 1);
    out->slots = rn_dim(out->store, 2);
    out->inner = rn_dim(out->store, 3);
    out->is_whole = out->read->from_zero;
    out->run = out->is_whole ? out->outer * out->slots * out->inner : out->inner;
    for (int i = out->copy_count - 1; i >= 0; i--)
        out->run = run_through(&out->walks[i], out->starts[i], out->run);
    return true;
}

rn_ring_place rn_ring_locate(const rn_ring_view *view, int64_t index)
{
    for (int i = 0; i < view->copy_count; i++) {
        const rn_walk *walk = &view->walks[i];
        int64_t source = view->starts[i];
        for (int k = walk->shape.rank - 1; k >= 0; index /= walk->shape.dims[k--])
            source += index % walk->shape.dims[k] * walk->strides[k];
        index = source;
    }
    const rn_ring_read_attrs *read = view->read;
    int64_t frame = index / view->inner, window = frame / read->taps, line = window / read->count;
    int64_t slot =
        read->first + window % read->count * read->stride + frame % read->taps * read->dilation;
    int64_t offset = line % view->outer * view->slots * view->inner + index % view->inner;
    if (view->is_whole)
        offset += slot * view->inner, slot = 0;
    return (rn_ring_place){(int32_t)(line / view->outer), (int32_t)(slot % view->slots), offset};
}
