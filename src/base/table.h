/* table.h: a hash table from byte strings to pointers. */
#ifndef RN_BASE_TABLE_H
#define RN_BASE_TABLE_H

#include "base/error.h"

/* A zeroed table is empty and ready. Keys are borrowed, and must outlive their entries. */
typedef struct {
    struct rn_table_entry *entries;
    size_t count, capacity;
} rn_table;

/* NULL if the key is absent. */
void *rn_table_get(const rn_table *table, const void *key, size_t key_size);

/* Adds or replaces. `value` must not be NULL. */
rn_status rn_table_put(rn_table *table, const void *key, size_t key_size, void *value);

void rn_table_remove(rn_table *table, const void *key, size_t key_size);

/* Visits the values in no order: start with *cursor = 0. NULL after the last. */
void *rn_table_next(const rn_table *table, size_t *cursor);

void rn_table_free(rn_table *table);

#endif
