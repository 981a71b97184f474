/* The hash table, the arena and the growing string. */
#include <string.h>

#include "base/arena.h"
#include "base/hash.h"
#include "base/table.h"
#include "base/text.h"
#include "expect.h"

static void the_table_agrees_with_a_plain_array(void **state)
{
    (void)state;
    enum { KEYS = 300, EDITS = 20000 };
    int keys[KEYS];
    bool present[KEYS] = {0};
    for (int i = 0; i < KEYS; i++)
        keys[i] = i;

    rn_table table = {0};
    uint32_t random = 1;
    for (int edit = 0; edit < EDITS; edit++) {
        random = random * 1664525 + 1013904223;
        int *key = &keys[(random >> 8) % KEYS];
        assert_ptr_equal(rn_table_get(&table, key, sizeof *key), present[*key] ? key : NULL);
        present[*key] = random >> 31;
        if (present[*key])
            expect_ok(rn_table_put(&table, key, sizeof *key, key));
        else
            rn_table_remove(&table, key, sizeof *key);
    }
    size_t cursor = 0, visited = 0, expected = 0;
    for (const int *key; (key = rn_table_next(&table, &cursor)); visited++)
        assert_true(present[*key]);
    for (int i = 0; i < KEYS; i++)
        expected += present[i];
    assert_int_equal(visited, expected);
    assert_int_equal(table.count, expected);
    rn_table_free(&table);
}

static void an_arena_grows_arrays_and_refuses_overflow(void **state)
{
    (void)state;
    enum { COUNT = 50000 };
    rn_arena arena = {0};
    int *numbers = NULL;
    for (int i = 0; i < COUNT; i++) {
        numbers = rn_arena_grow(&arena, numbers, (size_t)i, sizeof *numbers);
        assert_int_equal((uintptr_t)numbers % 16, 0);
        numbers[i] = i;
    }
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(numbers[i], i);
    assert_non_null(rn_arena_alloc(&arena, 0, 1));
    assert_null(rn_arena_alloc(&arena, SIZE_MAX / 2, 4));
    assert_string_equal(rn_last_error(), "out of memory");
    rn_arena_free(&arena);
}

static void text_grows_across_its_capacity(void **state)
{
    (void)state;
    rn_text text = {0};
    for (int i = 0; i < 1000; i++)
        rn_text_printf(&text, "%03d", i);
    rn_text_add_ints(&text, (int64_t[]){-1, 2}, 2);
    expect_ok(rn_text_status(&text));
    assert_int_equal(strlen(rn_text_string(&text)), 3006);
    assert_string_equal(rn_text_string(&text) + 2994, "998999[-1,2]");
    rn_text_free(&text);
}

static rn_hash hash_of_two(const char *first, const char *second)
{
    rn_hash hash = {0};
    rn_hash_add_string(&hash, first);
    rn_hash_add_string(&hash, second);
    return hash;
}

static void a_hash_tells_where_its_parts_end(void **state)
{
    (void)state;
    assert_true(rn_hash_equal(hash_of_two("ab", "c"), hash_of_two("ab", "c")));
    assert_false(rn_hash_equal(hash_of_two("ab", "c"), hash_of_two("a", "bc")));
    assert_false(rn_hash_equal(hash_of_two("", "abc"), hash_of_two("abc", "")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_agrees_with_a_plain_array),
        cmocka_unit_test(an_arena_grows_arrays_and_refuses_overflow),
        cmocka_unit_test(text_grows_across_its_capacity),
        cmocka_unit_test(a_hash_tells_where_its_parts_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
