#include "base/table.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
  FIRST_CAPACITY = 64
};

typedef struct iq_table_entry {
  const void *key;
  size_t length;
  size_t hash; // spares a large table the cache misses of reading other keys
  void *value;
} entry;

// FNV-1a, with the well-mixed high half folded into the low.
static size_t hash(const unsigned char *key, size_t length) {
  uint64_t state = 0xcbf29ce484222325U;
  for (size_t i = 0; i < length; i++) {
    state = (state ^ key[i]) * 0x100000001b3U;
  }
  return (size_t)(state ^ state >> 32);
}

static entry *probe(const iq_table *table, const void *key, size_t length, size_t code) {
  for (size_t i = code;; i++) {
    entry *candidate = &table->entries[i & (table->capacity - 1)];
    if (!candidate->key || (candidate->hash == code && candidate->length == length &&
                            memcmp(candidate->key, key, length) == 0)) {
      return candidate;
    }
  }
}

static bool grow(iq_table *table, iq_arena *arena) {
  iq_table larger = {NULL, table->capacity ? 2 * table->capacity : FIRST_CAPACITY, table->count};
  larger.entries = iq_arena_allocate(arena, larger.capacity, sizeof(entry));
  if (!larger.entries) {
    return false;
  }
  for (size_t i = 0; i < table->capacity; i++) {
    const entry *old = &table->entries[i];
    if (old->key) {
      *probe(&larger, old->key, old->length, old->hash) = *old;
    }
  }
  *table = larger;
  return true;
}

void *iq_table_find(const iq_table *table, const void *key, size_t length) {
  return table->count ? probe(table, length ? key : "", length, hash(key, length))->value : NULL;
}

void **iq_table_slot(iq_table *table, iq_arena *arena, const void *key, size_t length) {
  if (2 * table->count >= table->capacity && !grow(table, arena)) {
    return NULL;
  }
  key = length ? key : "";
  size_t code = hash(key, length);
  entry *found = probe(table, key, length, code);
  if (!found->key) {
    *found = (entry){key, length, code, NULL};
    table->count++;
  }
  return &found->value;
}

void *iq_table_intern(iq_table *table, iq_arena *arena, const void *key, size_t length,
                      void *value) {
  void **slot = value ? iq_table_slot(table, arena, key, length) : NULL;
  if (slot && !*slot) {
    *slot = value;
  }
  return slot ? *slot : NULL;
}
