/* commands.c: a test double of Metal's queues, command buffers and encoders.
 *
 * Work runs as late as it may, which is when somebody waits for it, so a missing wait shows. */
#include <stdlib.h>
#include <string.h>

#include "block.h"
#include "objects.h"

#define MAX_INLINE_BYTES 4096
#define MAX_UNFINISHED 64   /* command buffers of a queue; Metal blocks for ever at the next one */
#define OFFSET_ALIGNMENT 16 /* that of the kernels' vectors */
#define BLIT_ALIGNMENT 4

enum { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, FAILED = 5 };

typedef struct {
    size_t width, height, depth;
} extent;

typedef struct {
    object *owner; /* a retained buffer or inline_bytes; NULL if nothing is bound */
    char *address;
    size_t bytes;
} binding;

typedef struct {
    object base;
    char *bytes;
} inline_bytes;

/* A dispatch, or without a pipeline a copy from slot 1 to slot 0. */
typedef struct command {
    program *pipeline; /* retained */
    binding slots[BUFFER_SLOTS];
    extent groups;
    size_t group_size;
    struct command *next;
} command;

typedef struct command_buffer command_buffer;

typedef struct {
    object base;
    command_buffer *oldest; /* of those that are committed and have not run; they are retained */
    int unfinished;
} queue;

struct command_buffer {
    object base;
    queue *owner; /* retained */
    int status;
    bool is_encoding;
    command *first, **last;
    const char *failure;
    command_buffer *next;
};

typedef struct {
    object base;
    command_buffer *target; /* retained; NULL once encoding has ended */
    command state;
} encoder;

static int commit_count;

int metal_double_commit_count(void)
{
    return commit_count;
}

/* ---- Running ---- */

static void release_contents(command *c)
{
    release(c->pipeline);
    for (int i = 0; i < BUFFER_SLOTS; i++)
        release(c->slots[i].owner);
}

static const char *run_group(const command *c, void **slots, simulated_index group)
{
    const kernel *code = c->pipeline->code;
    if (code->group_memory)
        memset(code->group_memory, 0xff, (size_t)(code->group_memory_end - code->group_memory));
    if (c->pipeline->synchronizes)
        return simulate_block(&(simulated_launch){code->enter, slots, c->group_size}, group);

    /* Threads that never meet need no coroutines, which are slow. */
    static simulated_thread thread;
    simulated_self = &thread;
    for (thread = (simulated_thread){.block = group}; thread.thread.x < c->group_size;
         thread.thread.x++)
        code->enter(slots);
    return NULL;
}

static const char *run_command(const command *c)
{
    if (!c->pipeline) {
        memcpy(c->slots[0].address, c->slots[1].address, c->slots[0].bytes);
        return NULL;
    }
    void *slots[BUFFER_SLOTS];
    for (int i = 0; i < BUFFER_SLOTS; i++)
        slots[i] = c->slots[i].address;
    size_t across = c->groups.width, down = c->groups.height;
    size_t count = across * down * c->groups.depth;
    for (size_t i = has_fault("skipped_group") ? 1 : 0; i < count; i++) {
        simulated_index group = {i % across, i / across % down, i / across / down};
        const char *broken_rule = run_group(c, slots, group);
        if (broken_rule) {
            complain("%s: %s", c->pipeline->code->name, broken_rule);
            return broken_rule;
        }
    }
    return NULL;
}

static void drop_commands(command_buffer *self)
{
    while (self->first) {
        command *c = self->first;
        self->first = c->next;
        release_contents(c);
        free(c);
    }
    self->owner->unfinished--;
}

static void run_oldest(queue *q)
{
    command_buffer *oldest = q->oldest;
    q->oldest = oldest->next;
    oldest->failure = has_fault("failed_commands") ? "the GPU has hung" : NULL;
    for (const command *c = oldest->first; c && !oldest->failure; c = c->next)
        oldest->failure = run_command(c);
    oldest->status = oldest->failure ? FAILED : COMPLETED;
    drop_commands(oldest);
    release(oldest);
}

// NOLINTBEGIN(misc-unused-parameters): every method has the same signature

/* ---- Encoders ---- */

static void destroy_bytes(object *self)
{
    free(((inline_bytes *)self)->bytes);
}

static const object_class bytes_class = {"a copy of inline bytes", sizeof(inline_bytes),
                                         (const method_entry[]){{0}}, destroy_bytes};

static uintptr_t append(encoder *e, const command *given)
{
    if (!e->target)
        return complain("an encoder was used after endEncoding");
    command *c = malloc(sizeof *c);
    if (!c)
        abort();
    *c = *given;
    retain(c->pipeline);
    for (int i = 0; i < BUFFER_SLOTS; i++)
        retain(c->slots[i].owner);
    *e->target->last = c;
    e->target->last = &c->next;
    return 0;
}

static uintptr_t set_slot(encoder *e, size_t slot, binding bound)
{
    if (slot >= BUFFER_SLOTS)
        return complain("there is no buffer slot %zu", slot);
    retain(bound.owner);
    release(e->state.slots[slot].owner);
    e->state.slots[slot] = bound;
    return 0;
}

static uintptr_t set_pipeline(object *self, va_list arguments)
{
    program *pipeline = retain(TAKE(arguments, pipeline_class));
    release(((encoder *)self)->state.pipeline);
    ((encoder *)self)->state.pipeline = pipeline;
    return 0;
}

static uintptr_t set_buffer(object *self, va_list arguments)
{
    buffer *b = TAKE(arguments, buffer_class);
    size_t offset = va_arg(arguments, size_t), slot = va_arg(arguments, size_t);
    if (!b)
        return 0;
    if (offset >= b->length || offset % OFFSET_ALIGNMENT != 0)
        return complain("a buffer of %zu bytes was bound at the offset %zu", b->length, offset);
    return set_slot((encoder *)self, slot,
                    (binding){&b->base, b->contents + offset, b->length - offset});
}

static uintptr_t set_bytes(object *self, va_list arguments)
{
    const void *bytes = va_arg(arguments, const void *);
    size_t length = va_arg(arguments, size_t), slot = va_arg(arguments, size_t);
    if (length == 0 || length > MAX_INLINE_BYTES)
        return complain("%zu bytes cannot be passed inline", length);
    inline_bytes *copy = new_object(&bytes_class);
    if (!(copy->bytes = malloc(length)))
        abort();
    memcpy(copy->bytes, bytes, length);
    set_slot((encoder *)self, slot, (binding){&copy->base, copy->bytes, length});
    release(copy);
    return 0;
}

static uintptr_t dispatch(object *self, va_list arguments)
{
    command *state = &((encoder *)self)->state;
    extent groups = va_arg(arguments, extent), threads = va_arg(arguments, extent);
    if (!state->pipeline)
        return complain("a dispatch has no pipeline");
    if (groups.width * groups.height * groups.depth * threads.width == 0)
        return complain("a dispatch is empty");
    if (threads.width > state->pipeline->group_limit || threads.height * threads.depth != 1)
        return complain("a group of %zu x %zu x %zu threads is over the pipeline's limit",
                        threads.width, threads.height, threads.depth);
    for (int i = 0; i < BUFFER_SLOTS; i++) {
        if (state->slots[i].bytes < state->pipeline->code->slot_bytes[i])
            return complain("too little is bound to slot %d of %s", i, state->pipeline->code->name);
    }
    state->groups = groups;
    state->group_size = threads.width;
    return append((encoder *)self, state);
}

static uintptr_t copy_bytes(object *self, va_list arguments)
{
    buffer *from = TAKE(arguments, buffer_class);
    size_t from_offset = va_arg(arguments, size_t);
    buffer *to = TAKE(arguments, buffer_class);
    size_t to_offset = va_arg(arguments, size_t), bytes = va_arg(arguments, size_t);
    if (!from || !to)
        return 0;
    if ((from_offset | to_offset | bytes) % BLIT_ALIGNMENT != 0)
        return complain("a copy is not aligned to %d bytes", BLIT_ALIGNMENT);
    if (from_offset + bytes > from->length || to_offset + bytes > to->length)
        return complain("a copy goes beyond its buffer");
    if (from == to && from_offset < to_offset + bytes && to_offset < from_offset + bytes)
        return complain("a copy overlaps itself");
    command c = {.slots = {{&to->base, to->contents + to_offset, bytes},
                           {&from->base, from->contents + from_offset, bytes}}};
    return append((encoder *)self, &c);
}

static uintptr_t end_encoding(object *self, va_list arguments)
{
    encoder *e = (encoder *)self;
    if (!e->target)
        return complain("an encoder was ended twice");
    e->target->is_encoding = false;
    release(e->target);
    e->target = NULL;
    return 0;
}

static void destroy_encoder(object *self)
{
    if (((encoder *)self)->target)
        complain("an encoder was released without endEncoding");
    release_contents(&((encoder *)self)->state);
}

static const object_class compute_class = {
    "MTLComputeCommandEncoder", sizeof(encoder),
    (const method_entry[]){{"setComputePipelineState:", set_pipeline},
                           {"setBuffer:offset:atIndex:", set_buffer},
                           {"setBytes:length:atIndex:", set_bytes},
                           {"dispatchThreadgroups:threadsPerThreadgroup:", dispatch},
                           {"endEncoding", end_encoding},
                           {0}},
    destroy_encoder};

static const object_class blit_class = {
    "MTLBlitCommandEncoder", sizeof(encoder),
    (const method_entry[]){
        {"copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", copy_bytes},
        {"endEncoding", end_encoding},
        {0}},
    destroy_encoder};

/* ---- Command buffers and queues ---- */

static uintptr_t make_encoder(command_buffer *target, const object_class *isa)
{
    if (target->is_encoding || target->status != NOT_ENQUEUED)
        return complain("a command buffer that is committed or has an encoder was asked for one");
    target->is_encoding = true;
    encoder *made = new_object(isa);
    made->target = retain(target);
    return (uintptr_t)autorelease(made);
}

static uintptr_t compute_encoder(object *self, va_list arguments)
{
    return make_encoder((command_buffer *)self, &compute_class);
}

static uintptr_t blit_encoder(object *self, va_list arguments)
{
    return make_encoder((command_buffer *)self, &blit_class);
}

static uintptr_t commit(object *self, va_list arguments)
{
    command_buffer *b = (command_buffer *)self, **end = &b->owner->oldest;
    if (b->is_encoding || b->status != NOT_ENQUEUED)
        return complain("a command buffer was committed twice, or while it had an encoder");
    while (*end)
        end = &(*end)->next;
    *end = retain(b);
    b->status = COMMITTED;
    commit_count++;
    return 0;
}

static uintptr_t wait_until_completed(object *self, va_list arguments)
{
    command_buffer *b = (command_buffer *)self;
    if (b->status == NOT_ENQUEUED)
        return complain("a command buffer that was never committed was waited for");
    while (b->status == COMMITTED)
        run_oldest(b->owner);
    return 0;
}

static uintptr_t status(object *self, va_list arguments)
{
    return (uintptr_t)((command_buffer *)self)->status;
}

static uintptr_t error(object *self, va_list arguments)
{
    const char *failure = ((command_buffer *)self)->failure;
    return failure ? (uintptr_t)make_error(failure) : 0;
}

static void destroy_command_buffer(object *self)
{
    command_buffer *b = (command_buffer *)self;
    if (b->status == NOT_ENQUEUED)
        drop_commands(b);
    release(b->owner);
}

static const object_class command_buffer_class = {
    "MTLCommandBuffer", sizeof(command_buffer),
    (const method_entry[]){{"computeCommandEncoder", compute_encoder},
                           {"blitCommandEncoder", blit_encoder},
                           {"commit", commit},
                           {"waitUntilCompleted", wait_until_completed},
                           {"status", status},
                           {"error", error},
                           {0}},
    destroy_command_buffer};

static uintptr_t make_command_buffer(object *self, va_list arguments)
{
    if (((queue *)self)->unfinished == MAX_UNFINISHED)
        return complain("a queue has more than %d unfinished command buffers", MAX_UNFINISHED);
    command_buffer *made = new_object(&command_buffer_class);
    made->owner = retain(self);
    made->owner->unfinished++;
    made->last = &made->first;
    return (uintptr_t)autorelease(made);
}

// NOLINTEND(misc-unused-parameters)

const object_class queue_class = {
    "MTLCommandQueue", sizeof(queue),
    (const method_entry[]){{"commandBuffer", make_command_buffer}, {0}}};
