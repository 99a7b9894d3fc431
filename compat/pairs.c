// Keys and values that a program reads as two arrays.
#include <stdlib.h>
#include <string.h>

#include "compat.h"

// Makes room for `count` pairs, in one block. The arrays are then to be filled again.
static bool reserve(iq_ort_pairs *pairs, size_t count) {
  const char **block = calloc(2 * count + 1, sizeof *block);
  if (block) {
    free(pairs->keys);
    pairs->keys = block;
    pairs->texts = block + count;
  }
  return block != NULL;
}

static void refill(iq_ort_pairs *pairs) {
  pairs->count = iq_ort_entries_list(pairs->entries, pairs->keys, pairs->texts);
}

static void release(iq_ort_pairs *pairs) {
  if (pairs) {
    iq_ort_entries_free(pairs->entries);
    free(pairs->keys);
    free(pairs);
  }
}

iq_ort_status *iq_ort_pairs_create(const iq_ort_entries *entries, iq_ort_pairs **out_pairs) {
  *out_pairs = NULL;
  iq_ort_pairs *pairs = calloc(1, sizeof *pairs);
  iq_ort_status *status = pairs && reserve(pairs, iq_ort_entries_list(entries, NULL, NULL))
                              ? iq_ort_entries_copy(entries, &pairs->entries)
                              : iq_ort_out_of_memory();
  if (status) {
    release(pairs);
    return status;
  }
  refill(pairs);
  *out_pairs = pairs;
  return NULL;
}

// This and the next have no way to report an error.
static void create(iq_ort_pairs **out_pairs) {
  iq_ort_status_release(iq_ort_pairs_create(NULL, out_pairs));
}

static void add(iq_ort_pairs *pairs, const char *key, const char *text) {
  if (reserve(pairs, pairs->count + 1)) {
    iq_ort_status_release(iq_ort_entries_set(&pairs->entries, key, text));
    refill(pairs);
  }
}

static void remove_key(iq_ort_pairs *pairs, const char *key) {
  if (key) {
    iq_ort_entries_remove(&pairs->entries, key);
    refill(pairs);
  }
}

static const char *find(const iq_ort_pairs *pairs, const char *key) {
  for (size_t i = 0; key && i < pairs->count; i++) {
    if (strcmp(pairs->keys[i], key) == 0) {
      return pairs->texts[i];
    }
  }
  return NULL;
}

static void list(const iq_ort_pairs *pairs, const char *const **out_keys,
                 const char *const **out_texts, size_t *out_count) {
  *out_keys = pairs->keys;
  *out_texts = pairs->texts;
  *out_count = pairs->count;
}

void iq_ort_fill_pairs(iq_ort_api *api) {
  api->CreateKeyValuePairs = create;
  api->AddKeyValuePair = add;
  api->RemoveKeyValuePair = remove_key;
  api->GetKeyValue = find;
  api->GetKeyValuePairs = list;
  api->ReleaseKeyValuePairs = release;
}
