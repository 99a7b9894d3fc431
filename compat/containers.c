// Sequences and maps. Items are copied on the way in and out, as in ONNX Runtime.
#include <stdlib.h>
#include <string.h>

#include "compat.h"

// A map's two items.
enum {
  KEYS,
  VALUES
};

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

iq_type iq_ort_map_value_type(const iq_ort_value *value) {
  if (!(value->type & IQ_MAP) || iq_ort_value_item_count(value) == 0) {
    return IQ_F32;
  }
  iq_tensor **items = iq_ort_value_items(value);
  iq_tensor **halves = value->type & IQ_SEQUENCE ? iq_tensor_data(items[0]) : items;
  return iq_tensor_type(halves[VALUES]);
}

static iq_ort_status *fill_sequence(iq_tensor **copies, const iq_ort_value *const *items,
                                    size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (items[i]->type != items[0]->type) {
      return iq_ort_error(IQ_ORT_FAIL, "item %zu of the sequence is %s but the first is %s", i,
                          iq_type_name(items[i]->type), iq_type_name(items[0]->type));
    }
    if (items[i]->type & IQ_SEQUENCE || iq_ort_map_value_type(items[i]) != IQ_F32) {
      return iq_ort_error(IQ_ORT_FAIL, "a sequence holds only tensors, or maps to f32");
    }
    iq_input source = iq_ort_value_as_input(items[i], NULL);
    IQ_ORT_TRY(iq_ort_copy_tensor(&source, &copies[i]));
  }
  return NULL;
}

static size_t count_elements(const iq_ort_value *value) {
  return value->bytes / iq_type_size(value->type);
}

static int compare_strings(const iq_tensor *a, const iq_tensor *b) {
  size_t a_length = a ? iq_tensor_bytes(a) : 0;
  size_t b_length = b ? iq_tensor_bytes(b) : 0;
  size_t shorter = a_length < b_length ? a_length : b_length;
  int order = shorter ? memcmp(iq_tensor_data(a), iq_tensor_data(b), shorter) : 0;
  return order ? order : (a_length > b_length) - (a_length < b_length);
}

static int compare_keys(const iq_ort_value *keys, size_t a, size_t b) {
  if (keys->type == IQ_TEXT) {
    return compare_strings(iq_ort_value_items(keys)[a], iq_ort_value_items(keys)[b]);
  }
  const int64_t *numbers = keys->data;
  return (numbers[a] > numbers[b]) - (numbers[a] < numbers[b]);
}

static int compare_positions(const void *left, const void *right, void *keys) {
  size_t a = *(const size_t *)left;
  size_t b = *(const size_t *)right;
  int order = compare_keys(keys, a, b);
  return order ? order : (a > b) - (a < b);
}

// Lists where each distinct key first comes, in the keys' order, and returns how many there are.
static size_t sort_keys(const iq_ort_value *keys, size_t *positions) {
  size_t count = count_elements(keys);
  for (size_t i = 0; i < count; i++) {
    positions[i] = i;
  }
  qsort_r(positions, count, sizeof *positions, compare_positions, (void *)keys);
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    if (kept == 0 || compare_keys(keys, positions[kept - 1], positions[i]) != 0) {
      positions[kept++] = positions[i];
    }
  }
  return kept;
}

static iq_ort_status *gather(const iq_ort_value *value, const size_t *positions, size_t count,
                             iq_tensor **out_list) {
  size_t size = iq_type_size(value->type);
  char *data = calloc(count + 1, size);
  if (!data) {
    return iq_ort_out_of_memory();
  }
  for (size_t i = 0; i < count; i++) {
    memcpy(data + i * size, (const char *)value->data + positions[i] * size, size);
  }
  iq_input list = {NULL, value->type, 1, &(int64_t){(int64_t)count}, data};
  iq_ort_status *status = iq_ort_copy_tensor(&list, out_list);
  free(data);
  return status;
}

// ONNX Runtime's maps are sorted, and keep the first value of a repeated key.
static iq_ort_status *fill_map(iq_tensor **halves, const iq_ort_value *const *items) {
  size_t *positions = calloc(count_elements(items[KEYS]) + 1, sizeof *positions);
  if (!positions) {
    return iq_ort_out_of_memory();
  }
  size_t count = sort_keys(items[KEYS], positions);
  iq_ort_status *status = gather(items[KEYS], positions, count, &halves[KEYS]);
  status = status ? status : gather(items[VALUES], positions, count, &halves[VALUES]);
  free(positions);
  return status;
}

static iq_ort_status *check_map(const iq_ort_value *const *items, size_t count) {
  if (count != 2) {
    return iq_ort_error(IQ_ORT_FAIL, "a map is made of two tensors, its keys and its values");
  }
  iq_type keys = items[KEYS]->type;
  iq_type values = items[VALUES]->type;
  if ((keys != IQ_I64 && keys != IQ_TEXT) ||
      (values != IQ_I64 && values != IQ_TEXT && values != IQ_F32 && values != IQ_F64)) {
    return iq_ort_error(IQ_ORT_FAIL,
                        "a map leads from i64 or strings to those, f32 or f64, not from %s to %s",
                        iq_type_name(keys), iq_type_name(values));
  }
  if (items[KEYS]->rank > 1 || items[VALUES]->rank > 1 ||
      count_elements(items[KEYS]) != count_elements(items[VALUES])) {
    return iq_ort_error(IQ_ORT_FAIL, "a map's keys and values must be lists of one length");
  }
  return NULL;
}

static iq_ort_status *create(const iq_ort_value *const *items, size_t count, int kind,
                             iq_ort_value **out_value) {
  if (count == 0) {
    return iq_ort_error(IQ_ORT_FAIL, "Number of values should be at least 1.");
  }
  bool is_map = kind == IQ_ORT_TYPE_MAP;
  if (!is_map && kind != IQ_ORT_TYPE_SEQUENCE) {
    return iq_ort_error(IQ_ORT_FAIL, "Input is not of type sequence or map.");
  }
  IQ_ORT_TRY(is_map ? check_map(items, count) : NULL);
  iq_tensor *holder = NULL;
  iq_type type = (is_map ? IQ_MAP : IQ_SEQUENCE) | items[0]->type;
  IQ_ORT_TRY(iq_ort_check(iq_tensor_create(type, 1, &(int64_t){(int64_t)count}, &holder)));
  iq_tensor **held = iq_tensor_data(holder);
  iq_ort_status *status = is_map ? fill_map(held, items) : fill_sequence(held, items, count);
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
