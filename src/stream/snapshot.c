/* snapshot.c: a lane's state as bytes. docs/streaming.md has the format, which is a promise: a
 * change to it, or to which rings a model gets, needs a new version and a reader for the old. */
#include <stdlib.h>
#include <string.h>

#include "stream/lanes.h"

#define VERSION 1

static const char magic[8] = {'R', 'N', 'S', 'T', 'R', 'E', 'A', 'M'};

enum { STARTED = 1, FLUSHED = 2 };

typedef struct {
    char magic[8];
    uint32_t version, flags;
    uint64_t form;
    int64_t position;
} header;

/* FNV-1a, which unlike rn_hash can never change. */
#define FNV_START 0xCBF29CE484222325u

static uint64_t fnv(uint64_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001B3u;
    return hash;
}

/* How wide a device keeps its floats is no part of the state. */
static rn_type saved_type(const rn_ring *ring)
{
    return rn_types_mix(ring->type, RN_F32) ? RN_F32 : ring->type;
}

static size_t saved_bytes(const rn_ring *ring)
{
    return (size_t)(ring->outer * ring->history * ring->inner) * rn_type_size(saved_type(ring));
}

static int queue_count(const rn_lanes *lanes)
{
    return lanes->input_count + lanes->output_count;
}

static size_t queued_bytes(const rn_frame_queue *queue, int64_t frames)
{
    return (size_t)(frames * queue->outer * queue->frame_bytes);
}

static uint64_t form_of(const rn_lanes *lanes)
{
    uint64_t hash = FNV_START;
    for (int i = 0; i < queue_count(lanes); i++) {
        const rn_frame_queue *queue = &lanes->lanes->queues[i];
        hash = fnv(hash, (int64_t[]){queue->outer, queue->frame_bytes}, 2 * sizeof(int64_t));
    }
    for (int i = 0; i < lanes->pulsed->ring_count; i++) {
        const rn_ring *r = &lanes->pulsed->rings[i];
        int64_t inner = r->is_turned ? 1 : r->inner;
        int64_t outer = r->is_turned ? r->outer * r->inner : r->outer;
        int64_t facts[] = {saved_type(r), outer, r->history, inner, r->rate, r->delay};
        hash = fnv(hash, facts, sizeof facts);
    }
    return hash;
}

static size_t rings_size(const rn_lanes *lanes)
{
    size_t size = 0;
    for (int i = 0; i < lanes->pulsed->ring_count; i++)
        size += saved_bytes(&lanes->pulsed->rings[i]);
    return size;
}

size_t rn_lanes_saved_size(const rn_lanes *lanes, int lane)
{
    const rn_lane *l = &lanes->lanes[lane];
    size_t size = sizeof(header) + sizeof(uint64_t) + (l->position > 0 ? rings_size(lanes) : 0);
    for (int i = 0; i < queue_count(lanes); i++)
        size += sizeof(int64_t) + queued_bytes(&l->queues[i], l->queues[i].count);
    return size;
}

/* ---- Rings, whose frames are saved oldest first ---- */

static void exchange_frames(const rn_ring *ring, int64_t position, char *slots, char *saved,
                            bool saves)
{
    rn_type type = saved_type(ring);
    int64_t parts = ring->is_turned ? ring->inner : 1, run = ring->is_turned ? 1 : ring->inner;
    for (int64_t line = 0; ring->history * run > 0 && line < ring->outer * parts; line++) {
        for (int64_t frame = 0; frame < ring->history; frame++) {
            int64_t slot = rn_floor_mod(position * ring->rate - ring->history + frame, ring->slots);
            void *own =
                rn_element(ring->type, slots,
                           (line / parts * ring->slots + slot) * ring->inner + line % parts);
            void *other = rn_element(type, saved, (line * ring->history + frame) * run);
            if (saves)
                rn_convert(type, other, ring->type, own, run);
            else
                rn_convert(ring->type, own, type, other, run);
        }
    }
}

/* `data` may be misaligned, so it goes through `saved`. */
static rn_status exchange_ring(rn_lanes *lanes, int lane, int index, char *slots, char *saved,
                               char *data, bool saves)
{
    const rn_ring *ring = &lanes->pulsed->rings[index];
    rn_site *site = rn_main_site(lanes->stepper.engine);
    size_t bytes = rn_ring_bytes(ring);
    rn_span span = {lanes->stepper.stores[index].handle, (size_t)lane * bytes};
    RN_TRY(rn_site_download(site, slots, span, bytes));
    RN_TRY(rn_site_wait(site));
    if (!saves)
        memcpy(saved, data, saved_bytes(ring));
    exchange_frames(ring, lanes->lanes[lane].position, slots, saved, saves);
    if (saves) {
        memcpy(data, saved, saved_bytes(ring));
        return RN_OK;
    }
    RN_TRY(rn_site_upload(site, span, slots, bytes));
    return rn_site_wait(site);
}

static rn_status exchange_rings(rn_lanes *lanes, int lane, char *data, bool saves)
{
    rn_status status = RN_OK;
    for (int i = 0; status == RN_OK && i < lanes->pulsed->ring_count; i++) {
        const rn_ring *ring = &lanes->pulsed->rings[i];
        char *slots = malloc(rn_ring_bytes(ring) + 1), *saved = malloc(saved_bytes(ring) + 1);
        status = slots && saved ? exchange_ring(lanes, lane, i, slots, saved, data, saves)
                                : rn_out_of_memory();
        free(slots);
        free(saved);
        data += saved_bytes(ring);
    }
    return status;
}

/* ---- Saving and restoring ---- */

rn_status rn_lanes_save(rn_lanes *lanes, int lane, void *data)
{
    const rn_lane *l = &lanes->lanes[lane];
    RN_TRY(rn_lanes_check_sound(lanes, lane));
    header head = {.version = VERSION,
                   .flags = (l->position > 0 ? STARTED : 0) |
                            (l->phase == RN_LANE_FLUSHED ? FLUSHED : 0),
                   .form = form_of(lanes),
                   .position = rn_max_i64(l->position, 0)};
    memcpy(head.magic, magic, sizeof magic);
    char *next = (char *)memcpy(data, &head, sizeof head) + sizeof head;
    for (const rn_frame_queue *queue = l->queues; queue < l->queues + queue_count(lanes); queue++) {
        next = (char *)memcpy(next, &queue->count, sizeof(int64_t)) + sizeof(int64_t);
        rn_move_frames(queue, (rn_frame_run){next, queue->count}, queue->memory, queue->count);
        next += queued_bytes(queue, queue->count);
    }
    if (head.flags & STARTED)
        RN_TRY(exchange_rings(lanes, lane, next, true));
    size_t size = rn_lanes_saved_size(lanes, lane) - sizeof(uint64_t);
    memcpy((char *)data + size, &(uint64_t){fnv(FNV_START, data, size)}, sizeof(uint64_t));
    return RN_OK;
}

static rn_status damaged(void)
{
    return rn_fail(RN_ERR_ARGUMENT, "the saved state is damaged");
}

static int64_t furthest_position(const rn_pulsed *pulsed)
{
    int64_t rate = 1;
    for (int id = 0; id < pulsed->timeline.first.value_count; id++)
        rate = rn_max_i64(rate, pulsed->timeline.timings[id].times[0].growth);
    return INT64_MAX / 16 / rate;
}

static rn_status read_header(const rn_lanes *lanes, rn_bytes data, header *head)
{
    uint64_t sum;
    if (data.size < sizeof *head + sizeof sum || memcmp(data.data, magic, sizeof magic) != 0)
        return rn_fail(RN_ERR_ARGUMENT, "this is not the saved state of a stream");
    memcpy(head, data.data, sizeof *head);
    if (head->version != VERSION)
        return rn_fail(RN_ERR_UNSUPPORTED,
                       "the saved state has version %u, and this runnel reads %d",
                       (unsigned)head->version, VERSION);
    memcpy(&sum, data.data + data.size - sizeof sum, sizeof sum);
    if (sum != fnv(FNV_START, data.data, data.size - sizeof sum) || head->position < 0 ||
        head->position > furthest_position(lanes->pulsed))
        return damaged();
    if (head->form != form_of(lanes))
        return rn_fail(RN_ERR_ARGUMENT, "the saved state is that of another model, or of other "
                                        "axes, shapes, outputs or capacity");
    return RN_OK;
}

/* Walks the saved queues. Checks them and makes room, or if `fills` puts them in the lane. */
static rn_status read_queues(const rn_lanes *lanes, rn_lane *lane, rn_bytes *rest, bool fills)
{
    for (int i = 0; i < queue_count(lanes); i++) {
        rn_frame_queue *queue = &lane->queues[i];
        int64_t frames;
        if (rest->size < sizeof frames)
            return damaged();
        memcpy(&frames, rest->data, sizeof frames);
        size_t left = rest->size - sizeof frames, each = queued_bytes(queue, 1);
        bool is_still = i < lanes->input_count && lanes->pulsed->inputs[i].axis < 0;
        if (frames < 0 || frames > (is_still ? 1 : RN_MAX_ELEMENTS) ||
            (each > 0 && (uint64_t)frames > left / each))
            return damaged();
        if (fills)
            rn_frame_queue_put(queue, (rn_frame_run){(char *)rest->data + sizeof frames, frames},
                               frames);
        else
            RN_TRY(rn_frame_queue_reserve(queue, frames));
        *rest = (rn_bytes){rest->data + sizeof frames + queued_bytes(queue, frames),
                           left - queued_bytes(queue, frames)};
    }
    return RN_OK;
}

rn_status rn_lanes_restore(rn_lanes *lanes, int lane, rn_bytes data)
{
    rn_lane *l = &lanes->lanes[lane];
    header head;
    RN_TRY(read_header(lanes, data, &head));
    rn_bytes body = {data.data + sizeof head, data.size - sizeof head - sizeof(uint64_t)},
             rest = body;
    RN_TRY(read_queues(lanes, l, &rest, false));
    if (rest.size != (head.flags & STARTED ? rings_size(lanes) : 0))
        return damaged();

    RN_TRY(rn_lanes_reset(lanes, lane));
    RN_TRY(read_queues(lanes, l, &body, true));
    l->phase = RN_LANE_BROKEN;
    if (head.flags & STARTED) {
        l->position = head.position;
        RN_TRY(exchange_rings(lanes, lane, (char *)rest.data, false));
    }
    l->phase = head.flags & FLUSHED ? RN_LANE_FLUSHED : RN_LANE_OPEN;
    lanes->may_advance = true;
    return RN_OK;
}
