// Sequences and maps. Items are copied on the way in and out, as in ONNX Runtime.
#include "compat.h"

// A map's two items are its keys and its values.
static iq_ort_status *count_items(const iq_ort_value *value, size_t *out_count) {
  if (iq_ort_kind(value->type) == IQ_ORT_TYPE_TENSOR) {
    return iq_ort_error(IQ_ORT_FAIL, "Input is not of type sequence or map.");
  }
  *out_count = iq_ort_value_item_count(value);
  return NULL;
}

static iq_ort_status *get_item(const iq_ort_value *value, int index, iq_ort_allocator *allocator,
                               iq_ort_value **out_item) {
  (void)allocator;
  size_t count = 0;
  IQ_ORT_TRY(count_items(value, &count));
  if (index < 0 || (size_t)index >= count) {
    return iq_ort_error(IQ_ORT_FAIL, "there is no item %d; the value has %zu", index, count);
  }
  const iq_tensor *item = iq_ort_value_items(value)[index];
  iq_input source = {NULL, iq_tensor_type(item), iq_tensor_rank(item), iq_tensor_dims(item),
                     iq_tensor_data(item)};
  iq_tensor *copy = NULL;
  IQ_ORT_TRY(iq_ort_copy_tensor(&source, &copy));
  return iq_ort_value_take(copy, out_item);
}

static iq_ort_status *fill_holder(iq_tensor *holder, const iq_ort_value *const *items,
                                  size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (iq_tensor_type(holder) & IQ_SEQUENCE && items[i]->type != items[0]->type) {
      return iq_ort_error(IQ_ORT_FAIL, "item %zu of the sequence is %s but the first is %s", i,
                          iq_type_name(items[i]->type), iq_type_name(items[0]->type));
    }
    iq_input source = iq_ort_value_as_input(items[i], NULL);
    IQ_ORT_TRY(iq_ort_copy_tensor(&source, (iq_tensor **)iq_tensor_data(holder) + i));
  }
  return NULL;
}

static iq_ort_status *create(const iq_ort_value *const *items, size_t count, int kind,
                             iq_ort_value **out_value) {
  if (count == 0) {
    return iq_ort_error(IQ_ORT_FAIL, "Number of values should be at least 1.");
  }
  iq_type first = items[0]->type;
  bool is_map = kind == IQ_ORT_TYPE_MAP && count == 2 && (first == IQ_I64 || first == IQ_TEXT) &&
                items[1]->type == IQ_F32;
  if (!is_map && (kind != IQ_ORT_TYPE_SEQUENCE || iq_ort_kind(first) != IQ_ORT_TYPE_TENSOR)) {
    return iq_ort_error(IQ_ORT_NOT_IMPLEMENTED, "inferq creates only sequences of tensors, and "
                                                "maps from i64 or strings to f32");
  }
  iq_tensor *holder = NULL;
  iq_type type = (is_map ? IQ_MAP : IQ_SEQUENCE) | first;
  IQ_ORT_TRY(iq_ort_check(iq_tensor_create(type, 1, &(int64_t){(int64_t)count}, &holder)));
  iq_ort_status *status = fill_holder(holder, items, count);
  if (status) {
    iq_tensor_release(holder);
    return status;
  }
  return iq_ort_value_take(holder, out_value);
}

void iq_ort_fill_containers(iq_ort_api *api) {
  api->GetValueCount = count_items;
  api->GetValue = get_item;
  api->CreateValue = create;
}
