// A hash table from byte strings to pointers. A zeroed table is empty. Not thread-safe.
#pragma once

#include "base/memory/arena.h"

typedef struct iq_table {
  struct iq_table_entry *entries;
  size_t capacity;
  size_t count;
} iq_table;

// Null if the key is absent.
void *iq_table_find(const iq_table *table, const void *key, size_t length);

// The place of the key's pointer, which is null for a new key, valid until the next call. The table
// lives in `arena` and borrows the key. Null if memory is short.
void **iq_table_slot(iq_table *table, iq_arena *arena, const void *key, size_t length);

// Gives a new key the pointer `value`, and returns the key's pointer, new or old. Null if memory is
// short. A null `value` counts as that, so that it can come straight from an allocation.
void *iq_table_intern(iq_table *table, iq_arena *arena, const void *key, size_t length,
                      void *value);
