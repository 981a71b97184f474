/* ring.c: writes new frames into rings, and gathers windows from them. */
#include "ops/ring.h"

#include <inttypes.h>
#include <string.h>

#include "ops/rules.h"

enum { LANES, OUTER, SLOTS, INNER };

static int64_t check_ring(rn_builder *b, const rn_node *node)
{
    const rn_value *store = node->in[RN_RING_STORE], *cursors = node->in[RN_RING_CURSORS];
    rn_expect_rank(b, "a ring", store, 4);
    rn_expect_short_axis(b, "a ring", 3 * rn_dim(store, SLOTS));
    rn_expect_rank(b, "a ring's cursors", cursors, 2);
    rn_expect_type(b, "a ring's cursors", cursors, RN_I32);
    rn_expect_shape(b, "a ring's cursors", cursors, RN_SHAPE(rn_dim(cursors, 0), RN_CURSOR_FIELDS));
    return rn_dim(cursors, 0);
}

/* The same number of frames in each of `outer` lines of two tensors. */
typedef struct {
    rn_type type;
    char *data;
    int64_t line_bytes, frame_bytes;
} lines;

static lines lines_of(const rn_value *tensor, const void *data, int64_t row)
{
    int64_t frame_bytes = rn_dim(tensor, INNER) * (int64_t)rn_type_size(tensor->type);
    int64_t line_bytes = rn_dim(tensor, SLOTS) * frame_bytes;
    return (lines){tensor->type, (char *)data + row * rn_dim(tensor, OUTER) * line_bytes,
                   line_bytes, frame_bytes};
}

static void move_frames(const rn_value *store, const lines *to, int64_t to_slot, const lines *from,
                        int64_t from_slot, int64_t count)
{
    char *target = to->data + to_slot * to->frame_bytes;
    const char *source = from->data + from_slot * from->frame_bytes;
    for (int64_t i = 0; i < rn_dim(store, OUTER); i++) {
        if (to->type != from->type)
            rn_convert(to->type, target, from->type, source, count * rn_dim(store, INNER));
        else if (count * to->frame_bytes == sizeof(float)) /* too short for a call to pay */
            memcpy(target, source, sizeof(float));
        else
            memcpy(target, source, (size_t)(count * to->frame_bytes));
        target += to->line_bytes;
        source += from->line_bytes;
    }
}

/* ---- Writing ---- */

static void infer_write(rn_builder *b, rn_node *node)
{
    rn_expect_inputs(b, node, 4, 4);
    int64_t rows = check_ring(b, node);
    const rn_value *store = node->in[RN_RING_STORE], *frames = node->in[RN_RING_FRAMES];
    rn_expect_rank(b, "a ring's new frames", frames, 4);
    rn_expect_type(b, "a ring's new frames", frames, store->type);
    rn_expect_shape(b, "a ring's new frames", frames,
                    RN_SHAPE(rows, rn_dim(store, OUTER),
                             rn_min_i64(rn_dim(frames, SLOTS), rn_dim(store, SLOTS)),
                             rn_dim(store, INNER)));
    rn_expect_type(b, "a ring's fill", node->in[RN_RING_FILL], store->type);
    rn_expect_rank(b, "a ring's fill", node->in[RN_RING_FILL], 0);
    rn_add_output(b, node, store->type, store->shape);
}

static void fill_frame(const rn_node *node, const rn_call *call, const lines *ring, int64_t slot)
{
    const rn_value *store = node->out[0];
    size_t size = rn_type_size(store->type);
    uint64_t element;
    rn_convert(store->type, &element, node->in[RN_RING_FILL]->type, call->in[RN_RING_FILL], 1);
    for (int64_t i = 0; i < rn_dim(store, OUTER); i++) {
        char *frame = ring->data + i * ring->line_bytes + slot * ring->frame_bytes;
        for (char *at = frame; at < frame + ring->frame_bytes; at += size)
            memcpy(at, &element, size);
    }
}

static rn_status write_frames(const rn_node *node, const rn_call *call)
{
    const rn_value *store = node->out[0], *frames = node->in[RN_RING_FRAMES];
    const rn_cursor *cursors = call->in[RN_RING_CURSORS];
    int64_t slots = rn_dim(store, SLOTS), count = rn_dim(frames, SLOTS);
    if (call->out[0] != call->in[RN_RING_STORE]) /* as a GPU's fallback, it works on copies */
        memcpy(call->out[0], call->in[RN_RING_STORE], (size_t)rn_byte_size(store));

    for (int64_t row = 0; row < rn_dim(frames, 0); row++) {
        rn_cursor cursor = cursors[row];
        if (cursor.lane < 0)
            continue;
        lines to = lines_of(store, call->out[0], cursor.lane);
        lines from = lines_of(frames, call->in[RN_RING_FRAMES], row);
        for (int64_t frame = 0, run; frame < count; frame += run) {
            int64_t slot = rn_ring_wrap(cursor.head + frame, slots);
            bool is_real = frame >= cursor.first && frame < cursor.end;
            run = is_real ? rn_min_i64(cursor.end - frame, slots - slot) : 1;
            if (is_real)
                move_frames(store, &to, slot, &from, frame, run);
            else
                fill_frame(node, call, &to, slot);
        }
    }
    return RN_OK;
}

static double no_flops(const rn_node *node)
{
    (void)node;
    return 0;
}

const rn_op rn_op_ring_write = {
    .name = "ring_write",
    .infer = infer_write,
    .reference = write_frames,
    .flops = no_flops,
};

rn_value *rn_ring_write(rn_builder *b, rn_value *store, rn_value *cursors, rn_value *frames,
                        rn_value *fill)
{
    rn_value *in[] = {store, cursors, frames, fill};
    return rn_emit(b, &rn_op_ring_write, NULL, in, RN_COUNT_OF(in))->out[0];
}

/* ---- Reading ---- */

static void infer_read(rn_builder *b, rn_node *node)
{
    const rn_ring_read_attrs *a = node->attrs;
    rn_expect_inputs(b, node, 2, 2);
    int64_t rows = check_ring(b, node);
    const rn_value *store = node->in[RN_RING_STORE];
    rn_expect_type(b, "a ring", store, a->type);
    int64_t last = a->first + (a->count - 1) * a->stride + (a->taps - 1) * a->dilation;
    rn_require(b,
               a->first >= 0 && a->count >= 1 && a->stride >= 1 && a->taps >= 1 &&
                   a->dilation >= 1 && last < 2 * rn_dim(store, SLOTS) &&
                   last - a->first < rn_dim(store, SLOTS),
               "a window does not fit its ring");
    rn_add_output(b, node, a->type,
                  RN_SHAPE(rows, rn_dim(store, OUTER), a->count * a->taps, rn_dim(store, INNER)));
}

static void describe_read(const rn_node *node, rn_text *text)
{
    const rn_ring_read_attrs *a = node->attrs;
    rn_text_printf(text,
                   "first=%" PRId64 "%s count=%" PRId64 " stride=%" PRId64 " taps=%" PRId64
                   " dilation=%" PRId64 " %s",
                   a->first, a->from_zero ? " from zero" : "", a->count, a->stride, a->taps,
                   a->dilation, rn_type_name(a->type));
}

static rn_status read_frames(const rn_node *node, const rn_call *call)
{
    const rn_ring_read_attrs *a = node->attrs;
    const rn_value *store = node->in[RN_RING_STORE], *out = node->out[0];
    const rn_cursor *cursors = call->in[RN_RING_CURSORS];
    int64_t slots = rn_dim(store, SLOTS);
    for (int64_t row = 0; row < rn_dim(out, 0); row++) {
        lines from = lines_of(store, call->in[RN_RING_STORE], rn_max_i64(cursors[row].lane, 0));
        lines to = lines_of(out, call->out[0], row);
        int64_t first = rn_ring_wrap((a->from_zero ? 0 : cursors[row].head) + a->first, slots);
        for (int64_t o = 0; o < a->count; o++) {
            for (int64_t tap = 0, run; tap < a->taps; tap += run) {
                int64_t slot = rn_ring_wrap(first + o * a->stride + tap * a->dilation, slots);
                run = a->dilation == 1 ? rn_min_i64(a->taps - tap, slots - slot) : 1;
                move_frames(store, &to, o * a->taps + tap, &from, slot, run);
            }
        }
    }
    return RN_OK;
}

const rn_op rn_op_ring_read = {
    .name = "ring_read",
    .attrs_size = sizeof(rn_ring_read_attrs),
    .infer = infer_read,
    .describe = describe_read,
    .reference = read_frames,
    .flops = no_flops,
};

rn_value *rn_ring_read(rn_builder *b, rn_value *store, rn_value *cursors,
                       const rn_ring_read_attrs *attrs)
{
    return rn_emit(b, &rn_op_ring_read, attrs, (rn_value *[]){store, cursors}, 2)->out[0];
}
