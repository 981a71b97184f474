/* reference.c: steps that run reference kernels, and the device that has no others. */
#include "plan/reference.h"

#include <stdlib.h>

#include "plan/host.h"
#include "plan/step.h"

#define DESCRIPTION "plain reference kernels, slow; for checking the other devices"

/* The operands are the inputs that are present, the outputs, and the scratch memory. The state is
 * room for the inputs' addresses. */
static rn_status run_reference(const rn_step *step, rn_queue *queue)
{
    (void)queue;
    const rn_node *node = step->node;
    const void **in = step->state;
    void *out[RN_MAX_OUTPUTS];
    int operand = 0;
    for (int i = 0; i < node->in_count; i++)
        in[i] = node->in[i] ? rn_step_pointer(step, operand++) : NULL;
    for (int i = 0; i < node->out_count; i++)
        out[i] = rn_step_pointer(step, operand++);
    void *scratch = operand < step->operand_count ? rn_step_pointer(step, operand) : NULL;
    return node->op->reference(node, &(rn_call){in, out, scratch});
}

rn_status rn_draft_reference(rn_draft *draft, const rn_node *node)
{
    rn_step *step = rn_draft_step(draft, "reference");
    step->run = run_reference;
    step->state = rn_draft_alloc(draft, (size_t)node->in_count * sizeof(void *));
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i])
            rn_draft_read(draft, node->in[i]);
    for (int i = 0; i < node->out_count; i++)
        rn_draft_write(draft, node->out[i]);
    if (node->op->scratch_bytes)
        rn_draft_scratch(draft, node->op->scratch_bytes(node));
    return draft->status;
}

static void close_device(rn_device *device)
{
    free(device);
}

static rn_status no_queue(rn_device *device, const rn_settings *settings, rn_queue **out)
{
    (void)device, (void)settings;
    *out = NULL;
    return RN_OK;
}

static const rn_backend backend = {
    .close = close_device,
    .alloc = rn_host_alloc,
    .free = rn_host_free,
    .queue_new = no_queue,
    .upload = rn_host_upload,
    .download = rn_host_download,
    .copy = rn_host_copy,
    .wait = rn_host_wait,
    .plan = rn_draft_reference,
};

static rn_status list_devices(rn_device_visitor *visit, void *context)
{
    visit(context, 0, DESCRIPTION, false);
    return RN_OK;
}

static rn_status open_device(int index, const rn_device_options *options, rn_device **out)
{
    (void)index, (void)options;
    if (!(*out = malloc(sizeof **out)))
        return rn_out_of_memory();
    **out = (rn_device){.backend = &backend,
                        .name = "reference",
                        .description = DESCRIPTION,
                        .is_host = true,
                        .unoptimized = true,
                        .alignment = RN_HOST_ALIGNMENT,
                        .max_buffer_bytes = SIZE_MAX / 2};
    return RN_OK;
}

const rn_device_kind rn_reference_kind = {"reference", list_devices, open_device};
