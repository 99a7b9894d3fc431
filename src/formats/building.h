// What the readers of both formats add to the builder. Errors stick in it, as in ops/builder.h.
#pragma once

#include "ops/compose.h"

// Keeps `status`, if there is one, unless there is an earlier error.
void iq_builder_check(iq_builder *builder, iq_status *status);

// Hands the builder's error, if any, to the caller, and lets the builder go on.
iq_status *iq_builder_take_status(iq_builder *builder);

// Operands that are collected one by one. A zeroed list is empty.
typedef struct iq_value_list {
  iq_value **items;
  size_t count;
} iq_value_list;

// The list lives in `arena`. A null value counts as a shortage of memory.
void iq_value_list_append(iq_builder *builder, iq_arena *arena, iq_value_list *list,
                          iq_value *value);

static inline iq_values iq_values_of(iq_value_list list) {
  return (iq_values){list.items, list.count};
}

// The value with one axis in the opposite order.
iq_value *iq_emit_reversed(iq_builder *builder, iq_value *value, int64_t axis);
