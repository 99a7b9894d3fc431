#include "formats/building.h"

void iq_builder_check(iq_builder *builder, iq_status *status) {
  if (status) {
    iq_builder_fail(builder, status);
  }
}

iq_status *iq_builder_take_status(iq_builder *builder) {
  iq_status *status = builder->status;
  builder->status = NULL;
  return status;
}

void iq_value_list_append(iq_builder *builder, iq_arena *arena, iq_value_list *list,
                          iq_value *value) {
  iq_value **items = iq_arena_grow(arena, list->items, list->count, sizeof *items);
  if (!items || !value) {
    iq_builder_fail(builder, iq_out_of_memory());
    return;
  }
  list->items = items;
  items[list->count++] = value;
}

iq_value *iq_emit_reversed(iq_builder *builder, iq_value *value, int64_t axis) {
  iq_value *back = iq_emit_list(builder, -1);
  iq_value *end = iq_emit_list(builder, INT64_MIN);
  return iq_emit(builder, "Slice", value, back, end, iq_emit_list(builder, axis), back);
}
