/* table.c: open addressing with linear probing, at most half full. */
#include "base/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

#define FIRST_CAPACITY 16

typedef struct rn_table_entry {
    const void *key;
    size_t key_size, hash;
    void *value; /* NULL in a free entry */
} entry;

static size_t hash_of(const void *key, size_t key_size)
{
    rn_hash hash = {0};
    rn_hash_add(&hash, key, key_size);
    return (size_t)hash.low;
}

/* The entry with this key, or else the free one where it belongs. */
static entry *find(const rn_table *table, const void *key, size_t key_size, size_t hash)
{
    for (size_t i = hash;; i++) {
        entry *e = &table->entries[i & (table->capacity - 1)];
        if (!e->value || (e->hash == hash && e->key_size == key_size &&
                          (key_size == 0 || memcmp(e->key, key, key_size) == 0)))
            return e;
    }
}

static rn_status grow(rn_table *table)
{
    rn_table grown = {.count = table->count,
                      .capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY};
    grown.entries = calloc(grown.capacity, sizeof(entry));
    if (!grown.entries)
        return rn_out_of_memory();
    for (size_t i = 0; i < table->capacity; i++) {
        const entry *e = &table->entries[i];
        if (e->value)
            *find(&grown, e->key, e->key_size, e->hash) = *e;
    }
    free(table->entries);
    *table = grown;
    return RN_OK;
}

void *rn_table_get(const rn_table *table, const void *key, size_t key_size)
{
    return table->count ? find(table, key, key_size, hash_of(key, key_size))->value : NULL;
}

rn_status rn_table_put(rn_table *table, const void *key, size_t key_size, void *value)
{
    if (2 * (table->count + 1) > table->capacity)
        RN_TRY(grow(table));
    size_t hash = hash_of(key, key_size);
    entry *e = find(table, key, key_size, hash);
    table->count += !e->value;
    *e = (entry){key, key_size, hash, value};
    return RN_OK;
}

void rn_table_remove(rn_table *table, const void *key, size_t key_size)
{
    entry *gone = table->count ? find(table, key, key_size, hash_of(key, key_size)) : NULL;
    if (!gone || !gone->value)
        return;
    gone->value = NULL;
    table->count--;

    /* The gap would hide the entries that follow it, so each is placed afresh. */
    for (size_t i = (size_t)(gone - table->entries) + 1;; i++) {
        entry *e = &table->entries[i & (table->capacity - 1)];
        entry moved = *e;
        if (!moved.value)
            return;
        e->value = NULL;
        *find(table, moved.key, moved.key_size, moved.hash) = moved;
    }
}

void *rn_table_next(const rn_table *table, size_t *cursor)
{
    while (*cursor < table->capacity) {
        void *value = table->entries[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void rn_table_free(rn_table *table)
{
    free(table->entries);
    *table = (rn_table){0};
}
