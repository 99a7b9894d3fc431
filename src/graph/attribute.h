// A node's attributes, with ONNX's names and kinds.
#pragma once

#include "base/memory/arena.h"
#include "tensor/tensor.h"

typedef struct iq_attributes {
  const iq_attribute *items;
  size_t count;
} iq_attributes;

// For example IQ_ATTRIBUTES(IQ_INT("axis", 1), IQ_FLOAT("epsilon", 1e-5F)).
#define IQ_ATTRIBUTES(...)                                                                         \
  ((iq_attributes){(const iq_attribute[]){__VA_ARGS__},                                            \
                   sizeof((const iq_attribute[]){__VA_ARGS__}) / sizeof(iq_attribute)})
#define IQ_NO_ATTRIBUTES ((iq_attributes){NULL, 0})
#define IQ_INTS(name, values, count) ((iq_attribute){name, IQ_ATTRIBUTE_INTS, (count), (values)})
#define IQ_INT(name, value) IQ_INTS(name, (const int64_t[]){(value)}, 1)
#define IQ_FLOAT(name, value)                                                                      \
  ((iq_attribute){name, IQ_ATTRIBUTE_FLOATS, 1, (const float[]){(value)}})
#define IQ_STRING(name, value) ((iq_attribute){name, IQ_ATTRIBUTE_STRING, 0, (value)})
#define IQ_GRAPH(name, value) ((iq_attribute){name, IQ_ATTRIBUTE_GRAPH, 0, (value)})

// Null if absent or of another kind.
const iq_attribute *iq_attribute_find(iq_attributes attributes, const char *name,
                                      iq_attribute_kind kind);

int64_t iq_attribute_int(iq_attributes attributes, const char *name, int64_t fallback);
float iq_attribute_float(iq_attributes attributes, const char *name, float fallback);
const char *iq_attribute_string(iq_attributes attributes, const char *name, const char *fallback);

// One entry of a list of integers. `fallback` if the list is absent or too short.
int64_t iq_attribute_entry(iq_attributes attributes, const char *name, size_t index,
                           int64_t fallback);

// Adds the attribute, or puts it in the place of any of that name. The new list lies in the arena
// and borrows from the arguments. False if memory is short.
bool iq_attributes_set(iq_arena *arena, iq_attributes *attributes, iq_attribute attribute);

// A deep copy, except of graphs. False if memory is short.
bool iq_attributes_copy(iq_arena *arena, iq_attributes attributes, iq_attributes *out_copy);
