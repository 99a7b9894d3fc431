#include "graph/attribute.h"

#include <string.h>

const iq_attribute *iq_attribute_find(iq_attributes attributes, const char *name,
                                      iq_attribute_kind kind) {
  for (size_t i = 0; i < attributes.count; i++) {
    const iq_attribute *attribute = &attributes.items[i];
    if (attribute->kind == kind && strcmp(attribute->name, name) == 0) {
      return attribute;
    }
  }
  return NULL;
}

int64_t iq_attribute_entry(iq_attributes attributes, const char *name, size_t index,
                           int64_t fallback) {
  const iq_attribute *found = iq_attribute_find(attributes, name, IQ_ATTRIBUTE_INTS);
  return found && index < found->count ? ((const int64_t *)found->data)[index] : fallback;
}

int64_t iq_attribute_int(iq_attributes attributes, const char *name, int64_t fallback) {
  return iq_attribute_entry(attributes, name, 0, fallback);
}

float iq_attribute_float(iq_attributes attributes, const char *name, float fallback) {
  const iq_attribute *found = iq_attribute_find(attributes, name, IQ_ATTRIBUTE_FLOATS);
  return found && found->count ? *(const float *)found->data : fallback;
}

const char *iq_attribute_string(iq_attributes attributes, const char *name, const char *fallback) {
  const iq_attribute *found = iq_attribute_find(attributes, name, IQ_ATTRIBUTE_STRING);
  return found ? found->data : fallback;
}

bool iq_attributes_set(iq_arena *arena, iq_attributes *attributes, iq_attribute attribute) {
  iq_attribute *items = iq_arena_allocate(arena, attributes->count + 1, sizeof *items);
  if (!items) {
    return false;
  }
  bool is_new = true;
  for (size_t i = 0; i < attributes->count; i++) {
    bool matches = strcmp(attributes->items[i].name, attribute.name) == 0;
    items[i] = matches ? attribute : attributes->items[i];
    is_new = is_new && !matches;
  }
  items[attributes->count] = attribute;
  *attributes = (iq_attributes){items, attributes->count + is_new};
  return true;
}

static const char **copy_strings(iq_arena *arena, const char *const *strings, size_t count) {
  const char **copies = iq_arena_allocate(arena, count, sizeof *copies);
  for (size_t i = 0; copies && i < count; i++) {
    copies[i] = iq_arena_string(arena, strings[i]);
    copies = copies[i] ? copies : NULL;
  }
  return copies;
}

bool iq_attributes_copy(iq_arena *arena, iq_attributes attributes, iq_attributes *out_copy) {
  iq_attribute *items = iq_arena_copy(arena, attributes.items, attributes.count, sizeof *items);
  if (!items) {
    return false;
  }
  for (size_t i = 0; i < attributes.count; i++) {
    iq_attribute *item = &items[i];
    size_t size = item->kind == IQ_ATTRIBUTE_INTS ? sizeof(int64_t) : sizeof(float);
    item->name = iq_arena_string(arena, item->name);
    if (item->kind == IQ_ATTRIBUTE_STRING) {
      item->data = iq_arena_string(arena, item->data);
    } else if (item->kind == IQ_ATTRIBUTE_STRINGS) {
      item->data = copy_strings(arena, item->data, item->count);
    } else if (item->kind != IQ_ATTRIBUTE_GRAPH) {
      item->data = iq_arena_copy(arena, item->data, item->count, size);
    }
    if (!item->name || !item->data) {
      return false;
    }
  }
  *out_copy = (iq_attributes){items, attributes.count};
  return true;
}
