/* test_operator_page.c: docs/operators.md is what the importers' tables say. Run with --write, this
 * program writes the page. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "expect.h"
#include "import/nnef/operators.h"
#include "import/onnx/operators.h"
#include "import/tensorflow/operators.h"
#include "import/tflite/operators.h"

#define PAGE TESTS_FOLDER "/../docs/operators.md"
#define MICROSOFT "com.microsoft."

enum { MOST_OPERATORS = 512, LINE_WIDTH = 100 };

typedef struct {
    const char *at[MOST_OPERATORS];
    size_t count;
} names;

static void add_name(names *list, const char *name)
{
    assert_true(list->count < MOST_OPERATORS);
    list->at[list->count++] = name;
}

static int by_name(const void *x, const void *y)
{
    return strcmp(*(const char *const *)x, *(const char *const *)y);
}

static void sort(names *list)
{
    qsort(list->at, list->count, sizeof *list->at, by_name);
    for (size_t i = 1; i < list->count; i++)
        assert_string_not_equal(list->at[i - 1], list->at[i]);
}

/* A heading, and the names as one filled paragraph. */
static void add_section(rn_text *page, const char *title, names *list)
{
    sort(list);
    rn_text_printf(page, "\n### %s (%zu)\n\n", title, list->count);
    size_t column = 0;
    for (size_t i = 0; i < list->count; i++) {
        size_t width = strlen(list->at[i]) + strlen(" ``,");
        bool wraps = column + width > LINE_WIDTH;
        rn_text_printf(page, "%s`%s`%s",
                       wraps    ? "\n"
                       : column ? " "
                                : "",
                       list->at[i], i + 1 < list->count ? "," : "\n");
        column = (wraps ? 0 : column) + width;
    }
}

static const char introduction[] =
    "# Operators\n"
    "\n"
    "Every operator below runs on every device; what a GPU cannot run falls back to the CPU. A "
    "model\n"
    "that needs others is refused with all of their names, and `runnel inspect MODEL` lists them.\n"
    "\n"
    "This page is generated from the importers' tables by `build/dev/tests/test_operator_page "
    "--write`.\n"
    "\n"
    "## ONNX\n"
    "\n"
    "Each operator is served in all of its versions from opset 7 on. [ONNX models](onnx.md) has "
    "the\n"
    "limits, and what is refused.\n";

static void add_onnx(rn_text *page)
{
    names standard = {0}, microsoft = {0};
    for (const rn_onnx_op *const *table = rn_onnx_tables; *table; table++) {
        for (const rn_onnx_op *op = *table; op->name; op++) {
            bool contributed = !strncmp(op->name, MICROSOFT, strlen(MICROSOFT));
            add_name(contributed ? &microsoft : &standard,
                     op->name + (contributed ? strlen(MICROSOFT) : 0));
        }
    }
    add_section(page, "Default domain", &standard);
    add_section(page, "com.microsoft", &microsoft);
}

static void add_tflite(rn_text *page)
{
#define TABLE(family) rn_tfl_##family##_operators,
    static const rn_tfl_operator *const tables[] = {RN_TFL_FAMILIES(TABLE)};
#undef TABLE
    names builtin = {0}, custom = {0}, missing = {0};
    for (size_t i = 0; i < RN_COUNT_OF(tables); i++)
        for (const rn_tfl_operator *op = tables[i]; op->name; op++)
            add_name(op->origin == RN_TFL_BUILTIN ? &builtin : &custom, op->name);
    for (int code = 0; rn_tfl_builtin_name(code); code++) {
        const char *name = rn_tfl_builtin_name(code);
        if (!rn_tfl_find_operator(name, false) && strcmp(name, "CUSTOM") != 0)
            add_name(&missing, name);
    }
    rn_text_add(page, "\n## TFLite\n");
    add_section(page, "Builtin", &builtin);
    add_section(page, "Custom", &custom);
    add_section(page, "Builtin, and refused", &missing);
}

static void add_tensorflow(rn_text *page)
{
#define TABLE(family) rn_tf_##family##_operators,
    static const rn_tf_operator *const tables[] = {RN_TF_FAMILIES(TABLE)};
#undef TABLE
    rn_arena arena = {0};
    names lowered = {0}, dropped = {0};
    for (size_t i = 0; i < RN_COUNT_OF(tables); i++) {
        for (const rn_tf_operator *op = tables[i]; op->names; op++) {
            char *words = rn_arena_string(&arena, op->names, strlen(op->names));
            for (char *name = strtok(words, " "); name; name = strtok(NULL, " "))
                add_name(op->role == RN_TF_EFFECT ? &dropped : &lowered, name);
        }
    }
    rn_text_add(page, "\n## TensorFlow\n");
    add_section(page, "Supported", &lowered);
    add_section(page, "Ignored", &dropped);
    rn_arena_free(&arena);
}

static void add_nnef(rn_text *page)
{
    rn_arena arena = {0};
    names standard = {0}, extensions = {0};
    for (const rn_nnef_op *const *table = rn_nnef_tables; *table; table++) {
        for (const rn_nnef_op *op = *table; op->text; op++) {
            const char *name = rn_arena_string(&arena, op->text, strcspn(op->text, "("));
            if (*name != '_')
                add_name(strncmp(name, "tract_", strlen("tract_")) ? &standard : &extensions, name);
        }
    }
    rn_text_add(page, "\n## NNEF\n");
    add_section(page, "Standard", &standard);
    add_section(page, "Tract's extensions", &extensions);
    rn_arena_free(&arena);
}

static void page_is_current(void **state)
{
    rn_text page = {0};
    rn_text_add(&page, introduction);
    add_onnx(&page);
    add_tflite(&page);
    add_tensorflow(&page);
    add_nnef(&page);
    expect_ok(rn_text_status(&page));
    if (*state)
        expect_ok(rn_file_write(PAGE, &(rn_bytes){(const uint8_t *)page.data, page.length}, 1));

    rn_bytes file;
    expect_ok(rn_file_map(PAGE, &file));
    bool current = file.size == page.length && !memcmp(file.data, page.data, page.length);
    rn_file_unmap(file);
    rn_text_free(&page);
    if (!current)
        fail_msg("docs/operators.md is out of date: run this program with --write");
}

int main(int argc, char **argv)
{
    bool writes = argc == 2 && !strcmp(argv[1], "--write");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(page_is_current, writes ? argv[1] : NULL),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
