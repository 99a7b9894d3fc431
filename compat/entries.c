#include <stdlib.h>
#include <string.h>

#include "compat.h"

struct iq_ort_entries {
  iq_ort_entries *next;
  const char *text; // follows the key
  char key[];
};

// The link that leads to the key, or else the null one at the end.
static iq_ort_entries **find_link(iq_ort_entries **entries, const char *key) {
  while (*entries && strcmp((*entries)->key, key) != 0) {
    entries = &(*entries)->next;
  }
  return entries;
}

iq_ort_status *iq_ort_entries_set(iq_ort_entries **entries, const char *key, const char *text) {
  if (!key || !*key || !text) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "an entry needs a key and a value");
  }
  size_t key_size = strlen(key) + 1;
  size_t text_size = strlen(text) + 1;
  iq_ort_entries *entry = malloc(sizeof *entry + key_size + text_size);
  if (!entry) {
    return iq_ort_out_of_memory();
  }
  memcpy(entry->key, key, key_size);
  entry->text = memcpy(entry->key + key_size, text, text_size);
  entries = find_link(entries, key);
  entry->next = *entries ? (*entries)->next : NULL;
  free(*entries);
  *entries = entry;
  return NULL;
}

iq_ort_status *iq_ort_entries_copy(const iq_ort_entries *entries, iq_ort_entries **out_copy) {
  *out_copy = NULL;
  for (; entries; entries = entries->next) {
    IQ_ORT_TRY(iq_ort_entries_set(out_copy, entries->key, entries->text));
  }
  return NULL;
}

static const char *find(const iq_ort_entries *entries, const char *key,
                        int (*compare)(const char *, const char *)) {
  for (; entries && key; entries = entries->next) {
    if (compare(entries->key, key) == 0) {
      return entries->text;
    }
  }
  return NULL;
}

const char *iq_ort_entries_find(const iq_ort_entries *entries, const char *key) {
  return find(entries, key, strcmp);
}

const char *iq_ort_entries_find_any_case(const iq_ort_entries *entries, const char *key) {
  return find(entries, key, strcasecmp);
}

size_t iq_ort_entries_list(const iq_ort_entries *entries, const char **keys, const char **texts) {
  size_t count = 0;
  for (; entries; entries = entries->next, count++) {
    if (keys) {
      keys[count] = entries->key;
      texts[count] = entries->text;
    }
  }
  return count;
}

void iq_ort_entries_remove(iq_ort_entries **entries, const char *key) {
  entries = find_link(entries, key);
  iq_ort_entries *removed = *entries;
  *entries = removed ? removed->next : NULL;
  free(removed);
}

void iq_ort_entries_free(iq_ort_entries *entries) {
  while (entries) {
    iq_ort_entries *next = entries->next;
    free(entries);
    entries = next;
  }
}
