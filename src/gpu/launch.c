/* launch.c: fills a recipe and a step from a variant's declarations. */
#include "gpu/launch.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "gpu/expression.h"
#include "gpu/ring.h"
#include "gpu/task.h"
#include "gpu/view.h"
#include "ops/copy.h"
#include "ops/map.h"

/* Leaves kernels room to round an index up to a whole tile or group. */
#define MAX_INDEX (INT32_MAX - (1 << 20))
#define MAX_GROUPS_YZ 65535
#define ITEMS_PER_GROUP 128

void rn_launch_begin(rn_launch *launch, rn_draft *draft, const char *name, const char *file)
{
    launch->draft = draft;
    launch->step = rn_draft_step(draft, name);
    launch->status = RN_OK;
    launch->may_fault = false;
    launch->shares_program = launch->spreads = false;
    launch->local_bytes = launch->ring_count = 0;

    rn_recipe *recipe = &launch->recipe;
    memset(recipe, 0, offsetof(rn_recipe, definitions)); /* the arrays are large, and counted */
    recipe->name = name;
    recipe->file = file;
    for (int role = 0; role < RN_EPILOGUE_COUNT; role++) {
        recipe->epilogues[role].node = NULL;
        recipe->epilogues[role].input_count = 0;
    }
}

static bool has_room(rn_launch *launch, int used, int capacity, const char *what)
{
    if (launch->status == RN_OK && used >= capacity)
        launch->status =
            rn_fail(RN_ERR_UNSUPPORTED, "a kernel takes at most %d %s", capacity, what);
    return launch->status == RN_OK;
}

static bool fits_index(rn_launch *launch, int64_t value)
{
    if (launch->status == RN_OK && (value > MAX_INDEX || value < -MAX_INDEX))
        launch->status = rn_fail(
            RN_ERR_UNSUPPORTED, "a size of %" PRId64 " is beyond a kernel's 32-bit indices", value);
    return launch->status == RN_OK;
}

static bool has_type(rn_launch *launch, rn_type type)
{
    if (launch->status == RN_OK)
        launch->status = rn_check_kernel_type(rn_caps(launch->draft), type);
    return launch->status == RN_OK;
}

/* ---- Definitions ---- */

static void add_bits(rn_launch *launch, int32_t value, bool is_argument)
{
    rn_recipe *recipe = &launch->recipe;
    if (!has_room(launch, recipe->number_count, RN_RECIPE_MAX_NUMBERS, "numbers"))
        return;
    if (is_argument) {
        if (!has_room(launch, recipe->argument_count, RN_GPU_MAX_ARGUMENTS, "arguments"))
            return;
        launch->arguments[recipe->argument_count] = value;
        value = recipe->argument_count++;
    }
    recipe->numbers[recipe->number_count++] = (rn_number){is_argument, value};
}

static void add_number(rn_launch *launch, int64_t value, rn_binding binding)
{
    bool varies = binding == RN_BIND_NUMBER || (binding == RN_BIND_EXTENT && value != 1);
    if (fits_index(launch, value))
        add_bits(launch, (int32_t)value,
                 varies && (launch->draft->graph->varies || launch->shares_program));
}

/* Its numbers are the `count` that are added next. */
static void add_definition(rn_launch *launch, const char *name, rn_definition_kind kind, int count,
                           const char *text)
{
    rn_recipe *recipe = &launch->recipe;
    if (has_room(launch, recipe->definition_count, RN_RECIPE_MAX_DEFINITIONS, "definitions"))
        recipe->definitions[recipe->definition_count++] =
            (rn_definition){name, text, kind, (int16_t)recipe->number_count, (int16_t)count};
}

void rn_launch_int(rn_launch *launch, const char *name, int64_t value, rn_binding binding)
{
    add_definition(launch, name, RN_DEFINE_INT, 1, NULL);
    add_number(launch, value, binding);
}

void rn_launch_list(rn_launch *launch, const char *name, const int64_t *values, int count,
                    rn_binding binding)
{
    add_definition(launch, name, RN_DEFINE_LIST, count, NULL);
    for (int i = 0; i < count; i++)
        add_number(launch, values[i], binding);
}

void rn_launch_float(rn_launch *launch, const char *name, float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    add_definition(launch, name, RN_DEFINE_FLOAT, 1, NULL);
    add_bits(launch, bits, false);
}

void rn_launch_text(rn_launch *launch, const char *name, const char *text)
{
    add_definition(launch, name, RN_DEFINE_TEXT, 0, text);
}

void rn_launch_type(rn_launch *launch, const char *name, rn_type type)
{
    if (has_type(launch, type))
        rn_launch_text(launch, name, rn_dialect_names(type).value);
}

/* ---- Operands ---- */

static bool add_parameter(rn_launch *launch, const char *name, rn_access access, rn_type type,
                          int64_t count)
{
    rn_recipe *recipe = &launch->recipe;
    assert(!launch->may_fault);
    if (!has_type(launch, type) || !fits_index(launch, count) ||
        !has_room(launch, recipe->parameter_count, RN_GPU_MAX_OPERANDS, "operands"))
        return false;
    recipe->parameters[recipe->parameter_count++] =
        (rn_parameter){name, rn_dialect_names(type), access};
    return true;
}

void rn_launch_read_as(rn_launch *launch, const char *name, rn_value *value, rn_type type)
{
    rn_access access = value->constant ? RN_ACCESS_WEIGHT : RN_ACCESS_READ;
    if (add_parameter(launch, name, access, type, rn_count(value)))
        rn_draft_read(launch->draft, value);
}

void rn_launch_write_as(rn_launch *launch, const char *name, rn_value *value, rn_type type)
{
    if (add_parameter(launch, name, RN_ACCESS_WRITE, type, rn_count(value)))
        rn_draft_write(launch->draft, value);
}

void rn_launch_read(rn_launch *launch, const char *name, rn_value *value)
{
    rn_launch_read_as(launch, name, value, value->type);
}

void rn_launch_write(rn_launch *launch, const char *name, rn_value *value)
{
    rn_launch_write_as(launch, name, value, value->type);
}

void rn_launch_scratch(rn_launch *launch, const char *name, rn_type type, int64_t count)
{
    if (add_parameter(launch, name, RN_ACCESS_SCRATCH, type, count))
        rn_draft_scratch(launch->draft, (size_t)count * rn_type_size(type));
}

void rn_launch_packed(rn_launch *launch, const char *name, rn_type type, const rn_packing *packing)
{
    int64_t count = (int64_t)(packing->bytes / rn_type_size(type));
    if (add_parameter(launch, name, RN_ACCESS_WEIGHT, type, count))
        rn_draft_packed(launch->draft, packing);
}

void rn_launch_image(rn_launch *launch, const char *name, rn_type type, const rn_packing *packing)
{
    launch->recipe.image = (rn_image_operand){type, launch->recipe.parameter_count};
    rn_launch_packed(launch, name, type, packing);
}

void rn_launch_fault(rn_launch *launch)
{
    launch->may_fault = add_parameter(launch, "fault", RN_ACCESS_WRITE, RN_I32, 1);
}

/* ---- The epilogue ---- */

static const char *const input_names[RN_GPU_MAX_OPERANDS] = {
    "in0",  "in1",  "in2",  "in3",  "in4",  "in5",  "in6",  "in7",  "in8",  "in9",
    "in10", "in11", "in12", "in13", "in14", "in15", "in16", "in17", "in18", "in19",
    "in20", "in21", "in22", "in23", "in24", "in25", "in26", "in27", "in28", "in29",
};

/* Adds the numbers that rn_broadcast_input describes. */
static void add_broadcast(rn_launch *launch, const rn_value *value, const rn_view *view,
                          rn_shape shape, rn_broadcast_input *input)
{
    int64_t strides[1][RN_MAX_RANK] = {{0}};
    for (int k = 1; k <= view->shape.rank; k++)
        strides[0][shape.rank - k] = view->strides[view->shape.rank - k];
    rn_merge_axes(&shape, strides, 1);
    int last = shape.rank - 1;
    input->walks_first = strides[0][0] != 0;
    input->walks_last = strides[0][last] != 0;

    rn_binding own = rn_is_weight(value) ? RN_BIND_CONSTANT : RN_BIND_EXTENT;
    bool fixed = shape.rank == 1 || (input->walks_last && rn_is_weight(value));
    bool is_dense = view->base == value, aligned = shape.rank == 1 || shape.dims[last] % 4 == 0;
    if (!is_dense && input->walks_last) {
        aligned = aligned && strides[0][last] == 1 && view->start % 4 == 0;
        for (int axis = 0; axis < last; axis++)
            aligned = aligned && strides[0][axis] % 4 == 0;
    }
    add_number(launch, aligned, fixed && is_dense ? RN_BIND_CONSTANT : RN_BIND_NUMBER);
    add_number(launch, view->start, is_dense ? RN_BIND_CONSTANT : RN_BIND_NUMBER);

    int64_t divisor = 1;
    for (int axis = last; axis >= 0; divisor *= shape.dims[axis--]) {
        if (strides[0][axis] == 0)
            continue;
        add_number(launch, divisor, RN_BIND_EXTENT);
        add_number(launch, axis == 0 ? 1 : shape.dims[axis], own);
        add_number(launch, strides[0][axis], own);
        input->run_count++;
    }
}

/* A map reads through a copy that is made for it alone, while the launch has room for the
 * numbers. It does not reach for an input of the graph, which a later reader would keep from being
 * updated in place. */
static rn_view view_of_input(const rn_launch *launch, const rn_node *node, rn_value *value)
{
    const rn_recipe *recipe = &launch->recipe;
    const rn_node *copy = rn_sole_producer(value, &rn_op_copy);
    rn_view view = rn_view_deepest(value);
    bool saves = node->op == &rn_op_map && rn_count(value) == rn_count(node->out[0]) && copy &&
                 !rn_copy_is_contiguous(copy) && view.base->type == value->type &&
                 view.base->producer && recipe->argument_count < RN_GPU_MAX_ARGUMENTS / 2;
    return saves ? view : rn_view_dense(value);
}

static void add_expression_input(rn_launch *launch, rn_epilogue *epilogue, int index)
{
    rn_recipe *recipe = &launch->recipe;
    const rn_node *node = epilogue->node;
    for (int i = 0; i < epilogue->input_count; i++) {
        if (epilogue->inputs[i].input == index)
            return;
    }
    if (!has_room(launch, recipe->parameter_count, RN_GPU_MAX_OPERANDS, "operands"))
        return;
    rn_view view = view_of_input(launch, node, node->in[index]);
    /* What is claimed runs later than its node would, perhaps after a ring has moved on. */
    bool reads_rings = 2 * node->in_count < RN_GPU_MAX_OPERANDS &&
                       epilogue == &recipe->epilogues[RN_EPILOGUE_RESULT];
    (reads_rings ? rn_launch_read_in_place
                 : rn_launch_read)(launch, input_names[recipe->parameter_count], view.base);
    if (launch->status != RN_OK)
        return;
    rn_broadcast_input *input = &epilogue->inputs[epilogue->input_count++];
    *input = (rn_broadcast_input){.input = (int16_t)index,
                                  .parameter = (int16_t)(recipe->parameter_count - 1),
                                  .first = (int16_t)recipe->number_count};
    add_broadcast(launch, node->in[index], &view, node->out[0]->shape, input);
}

static void add_epilogue(rn_launch *launch, rn_epilogue_role role, const rn_node *node)
{
    rn_epilogue *epilogue = &launch->recipe.epilogues[role];
    epilogue->node = node;
    if (has_type(launch, node->out[0]->type) && fits_index(launch, rn_count(node->out[0])))
        launch->status = rn_expression_check(rn_caps(launch->draft), &node->expr);
    for (int i = 0; i < node->expr.count; i++) {
        if (node->expr.terms[i].op == RN_EXPR_INPUT)
            add_expression_input(launch, epilogue, node->expr.terms[i].input);
    }
}

void rn_launch_result(rn_launch *launch, const rn_node *node)
{
    rn_launch_write(launch, "y", node->out[0]);
    add_epilogue(launch, RN_EPILOGUE_RESULT, node);
    rn_launch_feed_rings(launch, node->out[0]);
}

void rn_launch_inner(rn_launch *launch, const rn_node *producer)
{
    rn_draft_claim(launch->draft, producer);
    add_epilogue(launch, RN_EPILOGUE_INNER, producer);
}

void rn_launch_second(rn_launch *launch, const rn_node *producer)
{
    rn_draft_claim(launch->draft, producer);
    add_epilogue(launch, RN_EPILOGUE_SECOND, producer);
}

/* ---- Geometry ---- */

static rn_status end(rn_launch *launch, int64_t x, int64_t y, int64_t z)
{
    rn_recipe *recipe = &launch->recipe;
    RN_TRY(launch->status);
    RN_TRY(launch->draft->status);
    if (recipe->argument_count == 0) /* C has no empty structs */
        launch->arguments[recipe->argument_count++] = 0;

    size_t argument_bytes = (size_t)recipe->argument_count * sizeof(int32_t);
    rn_gpu_task *task = rn_draft_alloc(launch->draft, sizeof *task + argument_bytes);
    if (!task)
        return RN_ERR_MEMORY;
    *task = (rn_gpu_task){.extents = {(uint32_t)x, (uint32_t)y, (uint32_t)z},
                          .rival = launch->step->state,
                          .may_fault = launch->may_fault,
                          .spreads = launch->spreads,
                          .local_bytes = launch->local_bytes,
                          .image = recipe->image,
                          .argument_count = recipe->argument_count};
    memcpy(task->arguments, launch->arguments, argument_bytes);
    launch->step->state = task;
    launch->step->run = rn_gpu_task_run;
    return rn_program_find((rn_gpu *)launch->draft->device, recipe, &task->program);
}

rn_status rn_launch_teams(rn_launch *launch, int64_t count, int team_size, int group_size)
{
    rn_recipe *recipe = &launch->recipe;
    recipe->group_size = (int)rn_min_i64(group_size, rn_caps(launch->draft)->max_group_size);
    recipe->team_size = (int)rn_min_i64(team_size, recipe->group_size);
    fits_index(launch, count);
    return end(launch, count, 1, 1);
}

rn_status rn_launch_items(rn_launch *launch, int64_t count)
{
    int limit = rn_caps(launch->draft)->max_group_size;
    int usual = (int)rn_min_i64(ITEMS_PER_GROUP, limit);
    for (int size = usual / 4; rn_tunes_groups(launch->draft) && size <= 2 * usual; size *= 2) {
        if (size < 1 || size > limit)
            break;
        if (size != usual)
            RN_TRY(rn_launch_teams(launch, count, 1, size));
    }
    return rn_launch_teams(launch, count, 1, usual);
}

rn_status rn_launch_grid(rn_launch *launch, int64_t x, int64_t y, int64_t z, int group_size)
{
    launch->recipe.group_size = group_size;
    if (fits_index(launch, x) && (y > MAX_GROUPS_YZ || z > MAX_GROUPS_YZ))
        return rn_fail(RN_ERR_UNSUPPORTED, "a launch has at most %d groups along y and z",
                       MAX_GROUPS_YZ);
    return end(launch, x, y, z);
}
