/* recipe.c: hashes a recipe, and prints its definitions, operands and epilogue. */
#include "gpu/recipe.h"

#include <inttypes.h>

#include "gpu/expression.h"

static const rn_type_names type_names[RN_TYPE_COUNT] = {
    [RN_F32] = {"f32", "f32"}, [RN_F16] = {"f16", "f32"}, [RN_BF16] = {"bf16", "f32"},
    [RN_I8] = {"i8", "i32"},   [RN_U8] = {"u8", "i32"},   [RN_I16] = {"i16", "i32"},
    [RN_U16] = {"u16", "i32"}, [RN_I32] = {"i32", "i32"}, [RN_U32] = {"u32", "u32"},
    [RN_I64] = {"i64", "i64"}, [RN_U64] = {"u64", "u64"}, [RN_BOOL] = {"u8", "i32"},
    [RN_I4] = {"i8", "i32"},   [RN_U4] = {"u8", "i32"},   [RN_I2] = {"i8", "i32"},
    [RN_U2] = {"u8", "i32"},
};

static bool has_kernels(const rn_gpu_caps *caps, rn_type type)
{
    return type_names[type].storage && (rn_type_size(type) != 8 || caps->int64);
}

rn_status rn_check_kernel_type(const rn_gpu_caps *caps, rn_type type)
{
    if (has_kernels(caps, type))
        return RN_OK;
    if (!type_names[type].storage)
        return rn_fail(RN_ERR_UNSUPPORTED, "GPU kernels do not compute in %s", rn_type_name(type));
    return rn_fail(RN_ERR_UNSUPPORTED, "the device has no 64-bit integers");
}

rn_type_set rn_types_without_kernels(const rn_gpu_caps *caps)
{
    rn_type_set types = 0;
    for (rn_type type = RN_F32; type < RN_TYPE_COUNT; type++)
        if (!has_kernels(caps, type))
            types |= rn_only_type(type);
    return types;
}

rn_type_names rn_dialect_names(rn_type type)
{
    return type_names[type];
}

rn_hash rn_recipe_key(const rn_recipe *recipe)
{
    const intptr_t head[] = {(intptr_t)recipe->name, (intptr_t)recipe->file, recipe->group_size,
                             recipe->team_size,      recipe->image.type,     recipe->image.operand};
    rn_hash key = {0};
    rn_hash_add(&key, head, sizeof head);
    if (recipe->rings)
        rn_hash_add_string(&key, recipe->rings);
    rn_hash_add(&key, recipe->definitions, recipe->definition_count * sizeof(rn_definition));
    rn_hash_add(&key, recipe->numbers, recipe->number_count * sizeof(rn_number));
    rn_hash_add(&key, recipe->parameters, recipe->parameter_count * sizeof(rn_parameter));
    for (int role = 0; role < RN_EPILOGUE_COUNT; role++) {
        const rn_epilogue *epilogue = &recipe->epilogues[role];
        if (!epilogue->node)
            continue;
        rn_hash_add_int(&key, role * RN_TYPE_COUNT + (int)epilogue->node->out[0]->type);
        rn_hash_add(&key, epilogue->inputs, epilogue->input_count * sizeof(rn_broadcast_input));
        rn_expression_hash(&epilogue->node->expr, &key);
    }
    return key;
}

/* ---- Definitions and operands ---- */

static void print_number(rn_number number, rn_text *text)
{
    if (number.is_argument)
        rn_text_printf(text, "arguments.at[%" PRId32 "]", number.value);
    else
        rn_text_printf(text, number.value < 0 ? "(%" PRId32 ")" : "%" PRId32, number.value);
}

static void print_definition(const rn_recipe *recipe, const rn_definition *definition,
                             rn_text *text)
{
    const rn_number *numbers = &recipe->numbers[definition->first];
    rn_text_printf(text, "#define %s ", definition->name);
    switch ((rn_definition_kind)definition->kind) {
    case RN_DEFINE_INT:
        print_number(numbers[0], text);
        break;
    case RN_DEFINE_LIST:
        for (int i = 0; i < definition->count; i++) {
            rn_text_add(text, i ? ", " : "{");
            print_number(numbers[i], text);
        }
        rn_text_add(text, "}");
        break;
    case RN_DEFINE_FLOAT:
        rn_text_printf(text, "float_from_bits(0x%" PRIx32 "u)", (uint32_t)numbers[0].value);
        break;
    case RN_DEFINE_TEXT:
        rn_text_add(text, definition->text);
        break;
    }
    rn_text_add(text, "\n");
}

static void print_operands(const rn_recipe *recipe, rn_text *text)
{
    static const char *const accesses[] = {[RN_ACCESS_READ] = "READ",
                                           [RN_ACCESS_WRITE] = "WRITE",
                                           [RN_ACCESS_SCRATCH] = "WRITE",
                                           [RN_ACCESS_WEIGHT] = "WEIGHT"};
    rn_text_add(text, "#define OPERANDS(each)");
    for (int i = 0; i < recipe->parameter_count; i++) {
        const rn_parameter *p = &recipe->parameters[i];
        const char *access = rn_is_image(recipe->image, i) ? "IMAGE" : accesses[p->access];
        rn_text_printf(text, " each(%d, %s, %s, %s)", i, access, p->type.storage, p->name);
    }
    for (int i = 0; i < recipe->parameter_count; i++) {
        const rn_parameter *p = &recipe->parameters[i];
        rn_text_printf(text, "\n#define %s_storage %s\n#define %s_value %s", p->name,
                       p->type.storage, p->name, p->type.value);
    }
    rn_text_add(text, "\n");
}

void rn_recipe_print_definitions(const rn_recipe *recipe, rn_text *text)
{
    rn_text_printf(text, "#define ARGUMENT_COUNT %d\n", recipe->argument_count);
    for (int i = 0; i < recipe->definition_count; i++)
        print_definition(recipe, &recipe->definitions[i], text);
    print_operands(recipe, text);
}

/* ---- The epilogue ---- */

/* Defines NAME_at(i), the position in the input of what output element i reads. */
static void print_position(const rn_recipe *recipe, const rn_broadcast_input *input, rn_text *text)
{
    rn_text_printf(text, "#define %s_at(i) (int)(", recipe->parameters[input->parameter].name);
    print_number(recipe->numbers[input->first + 1], text);
    for (int run = 0; run < input->run_count; run++) {
        const rn_number *numbers = &recipe->numbers[input->first + 2 + 3 * run];
        rn_text_add(text, " + (u32)(i) / ");
        print_number(numbers[0], text);
        if (run < input->run_count - 1 || !input->walks_first) {
            rn_text_add(text, " % ");
            print_number(numbers[1], text);
        }
        rn_text_add(text, " * ");
        print_number(numbers[2], text);
    }
    rn_text_add(text, ")\n");
}

static void print_vector_load(const rn_recipe *recipe, const rn_broadcast_input *input,
                              rn_text *text)
{
    const char *name = recipe->parameters[input->parameter].name;
    rn_text_printf(text, "    fetched.v%d = ", input->input);
    print_number(recipe->numbers[input->first], text);
    if (input->walks_last)
        rn_text_printf(text, " ? LOAD4(%s, %s_at(i))", name, name);
    else
        rn_text_printf(text, " ? SPLAT(VALUE(%s), LOAD(%s, %s_at(i)))", name, name, name);
    rn_text_printf(text, " : VECTOR(VALUE(%s)", name);
    for (int lane = 0; lane < 4; lane++)
        rn_text_printf(text, ", LOAD(%s, %s_at(i + %d))", name, name, lane);
    rn_text_add(text, ");\n");
}

/* One of a recipe's epilogues, and the names that it is printed with. */
typedef struct {
    const rn_recipe *recipe;
    const rn_epilogue *epilogue;
    const char *prefix, *fetched_type;
    const char *takes, *gives; /* the types of the result, before and after */
} printer;

static const char *input_name(const printer *p, int i)
{
    return p->recipe->parameters[p->epilogue->inputs[i].parameter].name;
}

static void print_evaluate(const printer *p, rn_text *text)
{
    rn_text_printf(text, "FUNCTION %s %sevaluate(%s result", p->gives, p->prefix, p->takes);
    for (int i = 0; i < p->epilogue->input_count; i++)
        rn_text_printf(text, ", VALUE(%s) v%d", input_name(p, i), p->epilogue->inputs[i].input);
    rn_text_add(text, ")\n{\n");
    rn_expression_print(p->epilogue->node, text);
    rn_text_add(text, "}\n");
}

static void print_finish(const printer *p, rn_text *text)
{
    rn_text_printf(text, "FUNCTION %s %sfinish(PARAMETERS, int i, %s result)\n{\n", p->gives,
                   p->prefix, p->takes);
    rn_text_printf(text, "    return %sevaluate(result", p->prefix);
    for (int i = 0; i < p->epilogue->input_count; i++)
        rn_text_printf(text, ", LOAD(%s, %s_at(i))", input_name(p, i), input_name(p, i));
    rn_text_add(text, ");\n}\n");
}

static void print_fetch4(const printer *p, rn_text *text)
{
    const rn_epilogue *epilogue = p->epilogue;
    rn_text_add(text, "typedef struct {\n    int never_empty;\n");
    for (int i = 0; i < epilogue->input_count; i++)
        rn_text_printf(text, "    VALUE4(%s) v%d;\n", input_name(p, i), epilogue->inputs[i].input);
    rn_text_printf(text, "} %s;\nFUNCTION %s %sfetch4(PARAMETERS, int i)\n{\n", p->fetched_type,
                   p->fetched_type, p->prefix);
    rn_text_printf(text, "    %s fetched = {0};\n", p->fetched_type);
    for (int i = 0; i < epilogue->input_count; i++)
        print_vector_load(p->recipe, &epilogue->inputs[i], text);
    rn_text_add(text, "    return fetched;\n}\n");
}

static void print_apply4(const printer *p, rn_text *text)
{
    rn_text_printf(text, "FUNCTION %sx4 %sapply4(%s fetched, %sx4 result)\n{\n", p->gives,
                   p->prefix, p->fetched_type, p->takes);
    rn_text_printf(text, "    return VECTOR(%s", p->gives);
    for (const char *lane = "xyzw"; *lane; lane++) {
        rn_text_printf(text, ", %sevaluate(result.%c", p->prefix, *lane);
        for (int i = 0; i < p->epilogue->input_count; i++)
            rn_text_printf(text, ", fetched.v%d.%c", p->epilogue->inputs[i].input, *lane);
        rn_text_add(text, ")");
    }
    rn_text_add(text, ");\n}\n");
}

void rn_recipe_print_epilogue(const rn_recipe *recipe, rn_text *text)
{
    static const char *const prefixes[] = {"", "inner_", "second_"};
    static const char *const fetched_types[] = {"Fetched4", "InnerFetched4", "SecondFetched4"};
    for (int role = 0; role < RN_EPILOGUE_COUNT; role++) {
        const rn_epilogue *epilogue = &recipe->epilogues[role];
        if (!epilogue->node)
            continue;
        printer p = {
            .recipe = recipe,
            .epilogue = epilogue,
            .prefix = prefixes[role],
            .fetched_type = fetched_types[role],
            .takes = rn_dialect_names(rn_expression_result_type(epilogue->node)).value,
            .gives = rn_dialect_names(epilogue->node->out[0]->type).value,
        };
        if (role == RN_EPILOGUE_RESULT)
            rn_text_printf(text, "#define RESULT %s\n", p.takes);
        for (int i = 0; i < epilogue->input_count; i++)
            print_position(recipe, &epilogue->inputs[i], text);
        print_evaluate(&p, text);
        print_finish(&p, text);
        print_fetch4(&p, text);
        print_apply4(&p, text);
    }
}
