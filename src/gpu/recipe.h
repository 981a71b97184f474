/* recipe.h: all that a program's source follows from, as plain data.
 *
 * A recipe is much cheaper to fill and to hash than its source is to print, so a plan whose
 * programs exist already prints nothing. launch.h fills recipes. */
#ifndef RN_GPU_RECIPE_H
#define RN_GPU_RECIPE_H

#include "gpu/driver.h"
#include "plan/step.h"

#define RN_RECIPE_MAX_DEFINITIONS 64
#define RN_RECIPE_MAX_NUMBERS 384

/* The structs in a recipe's arrays have no padding, so that they can be hashed as bytes. */

typedef struct {
    int32_t is_argument;
    int32_t value; /* or the index of the argument */
} rn_number;

typedef enum { RN_DEFINE_INT, RN_DEFINE_LIST, RN_DEFINE_FLOAT, RN_DEFINE_TEXT } rn_definition_kind;

typedef struct {
    const char *name, *text;
    int32_t kind;
    int16_t first, count; /* among the recipe's numbers; a float is kept as its bits */
} rn_definition;

/* The dialect's names for how elements are stored, and for what LOAD gives. */
typedef struct {
    const char *storage, *value;
} rn_type_names;

typedef struct {
    const char *name;
    rn_type_names type;
    intptr_t access; /* an rn_access */
} rn_parameter;

/* How an expression's input is broadcast. The element for output `index` is at a start plus the
 * sum, over the runs of axes that the input walks, of index / divisor % extent * stride. */
typedef struct {
    int16_t input;     /* of the node */
    int16_t parameter; /* of the recipe */
    int16_t run_count;
    int16_t walks_first, walks_last; /* whether the outermost and innermost axes are in a run */

    /* Among the recipe's numbers: whether each aligned four outputs read one element or one aligned
     * vector; the start; then each run's divisor, extent and stride, innermost first. */
    int16_t first;
} rn_broadcast_input;

/* A kernel that claims a producer may apply that one's epilogue too, as the inner one, and
 * then that of a second producer. */
typedef enum {
    RN_EPILOGUE_RESULT,
    RN_EPILOGUE_INNER,
    RN_EPILOGUE_SECOND,
    RN_EPILOGUE_COUNT
} rn_epilogue_role;

typedef struct {
    const rn_node *node; /* NULL for none */
    int input_count;
    rn_broadcast_input inputs[RN_GPU_MAX_OPERANDS];
} rn_epilogue;

typedef struct {
    const char *name, *file;
    const char *rings; /* source that redirects operands, or NULL; see ring.h */
    int group_size;
    int team_size; /* 0 if the groups must have exactly that size */
    int argument_count;
    rn_image_operand image;

    int definition_count, number_count, parameter_count;
    rn_definition definitions[RN_RECIPE_MAX_DEFINITIONS];
    rn_number numbers[RN_RECIPE_MAX_NUMBERS];
    rn_parameter parameters[RN_GPU_MAX_OPERANDS];
    rn_epilogue epilogues[RN_EPILOGUE_COUNT];
} rn_recipe;

/* Fails with RN_ERR_UNSUPPORTED if kernels on this device cannot compute with `type`. */
rn_status rn_check_kernel_type(const rn_gpu_caps *caps, rn_type type);
rn_type_set rn_types_without_kernels(const rn_gpu_caps *caps);

/* NULLs for a type that no device's kernels compute with. */
rn_type_names rn_dialect_names(rn_type type);

/* Equal for recipes with equal sources, within one process. */
rn_hash rn_recipe_key(const rn_recipe *recipe);

/* A program is the prelude, the definitions, common.cl, `rings`, the epilogue and the kernel file.
 */
void rn_recipe_print_definitions(const rn_recipe *recipe, rn_text *text);
void rn_recipe_print_epilogue(const rn_recipe *recipe, rn_text *text);

#endif
