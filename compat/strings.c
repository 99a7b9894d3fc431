// Tensors of strings. An element is replaced and never changed, since results may share it.
#include <string.h>

#include "compat.h"

static size_t length_at(const iq_ort_value *value, size_t index) {
  const iq_tensor *bytes = iq_ort_value_items(value)[index];
  return bytes ? iq_tensor_bytes(bytes) : 0;
}

static void copy_out(const iq_ort_value *value, size_t index, void *text, size_t offset) {
  size_t length = length_at(value, index);
  if (length) {
    memcpy((char *)text + offset, iq_tensor_data(iq_ort_value_items(value)[index]), length);
  }
}

static iq_ort_status *check_strings(const iq_ort_value *value) {
  return value->type == IQ_TEXT ? NULL
                                : iq_ort_error(IQ_ORT_FAIL, "the value holds %s, not strings",
                                               iq_type_name(value->type));
}

static iq_ort_status *check_index(const iq_ort_value *value, size_t index) {
  IQ_ORT_TRY(check_strings(value));
  return index < iq_ort_value_item_count(value)
             ? NULL
             : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "element index is out of bounds");
}

// Zeros follow the text. It may lie in the element that it replaces.
static iq_ort_status *replace(iq_ort_value *value, size_t index, const void *text, size_t copied,
                              size_t length) {
  iq_tensor *bytes = NULL;
  IQ_ORT_TRY(iq_ort_check(iq_tensor_create(IQ_U8, 1, &(int64_t){(int64_t)length}, &bytes)));
  memset(mempcpy(iq_tensor_data(bytes), text, copied), 0, length - copied);
  iq_tensor_release(iq_ort_value_items(value)[index]);
  iq_ort_value_items(value)[index] = bytes;
  return NULL;
}

static iq_ort_status *resize_element(iq_ort_value *value, size_t index, size_t length,
                                     char **out_buffer) {
  IQ_ORT_TRY(check_index(value, index));
  size_t kept = length < length_at(value, index) ? length : length_at(value, index);
  const void *text = kept ? iq_tensor_data(iq_ort_value_items(value)[index]) : "";
  IQ_ORT_TRY(replace(value, index, text, kept, length));
  *out_buffer = iq_tensor_data(iq_ort_value_items(value)[index]);
  return NULL;
}

static iq_ort_status *fill_element(iq_ort_value *value, const char *text, size_t index) {
  IQ_ORT_TRY(check_index(value, index));
  return replace(value, index, text, strlen(text), strlen(text));
}

static iq_ort_status *fill(iq_ort_value *value, const char *const *texts, size_t count) {
  IQ_ORT_TRY(check_strings(value));
  if (count != iq_ort_value_item_count(value)) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "%zu strings were given for a tensor of %zu",
                        count, iq_ort_value_item_count(value));
  }
  for (size_t i = 0; i < count; i++) {
    IQ_ORT_TRY(fill_element(value, texts[i], i));
  }
  return NULL;
}

static iq_ort_status *get_element_length(const iq_ort_value *value, size_t index,
                                         size_t *out_length) {
  IQ_ORT_TRY(check_index(value, index));
  *out_length = length_at(value, index);
  return NULL;
}

static iq_ort_status *get_total_length(const iq_ort_value *value, size_t *out_length) {
  IQ_ORT_TRY(check_strings(value));
  *out_length = 0;
  for (size_t i = 0; i < iq_ort_value_item_count(value); i++) {
    *out_length += length_at(value, i);
  }
  return NULL;
}

static iq_ort_status *check_room(size_t room, size_t length) {
  return room >= length ? NULL
                        : iq_ort_error(IQ_ORT_FAIL, "a buffer of %zu bytes is too small for %zu",
                                       room, length);
}

static iq_ort_status *get_element(const iq_ort_value *value, size_t room, size_t index,
                                  void *out_text) {
  IQ_ORT_TRY(check_index(value, index));
  IQ_ORT_TRY(check_room(room, length_at(value, index)));
  copy_out(value, index, out_text, 0);
  return NULL;
}

static iq_ort_status *get_content(const iq_ort_value *value, void *out_text, size_t room,
                                  size_t *out_offsets, size_t count) {
  size_t total = 0;
  IQ_ORT_TRY(get_total_length(value, &total));
  IQ_ORT_TRY(check_room(room, total));
  if (count != iq_ort_value_item_count(value)) {
    return iq_ort_error(IQ_ORT_FAIL, "%zu offsets were given for %zu strings", count,
                        iq_ort_value_item_count(value));
  }
  for (size_t i = 0, offset = 0; i < count; offset += length_at(value, i++)) {
    out_offsets[i] = offset;
    copy_out(value, i, out_text, offset);
  }
  return NULL;
}

void iq_ort_fill_strings(iq_ort_api *api) {
  api->FillStringTensor = fill;
  api->FillStringTensorElement = fill_element;
  api->GetResizedStringTensorElementBuffer = resize_element;
  api->GetStringTensorDataLength = get_total_length;
  api->GetStringTensorContent = get_content;
  api->GetStringTensorElementLength = get_element_length;
  api->GetStringTensorElement = get_element;
}
