#include <stdlib.h>
#include <string.h>

#include "compat.h"

static iq_ort_status *count_bytes(int type, const int64_t *dims, size_t rank, size_t *out_bytes) {
  IQ_ORT_TRY(iq_ort_check_type(type));
  if (iq_type_holds_tensors((iq_type)type)) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                        "strings cannot be in the program's memory; use CreateTensorAsOrtValue");
  }
  *out_bytes = iq_type_size((iq_type)type);
  for (size_t axis = 0; axis < rank; axis++) {
    if (dims[axis] < 0) {
      return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                          "tried creating tensor with negative value in shape");
    }
    if (__builtin_mul_overflow(*out_bytes, dims[axis], out_bytes)) {
      return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the tensor's size overflows");
    }
  }
  return NULL;
}

// A value without data, or null if memory is short.
static iq_ort_value *allocate_value(int type, const int64_t *dims, size_t rank, size_t bytes) {
  iq_ort_value *value = malloc(sizeof *value + rank * sizeof *dims);
  if (value) {
    *value = (iq_ort_value){.references = 1,
                            .memory = iq_ort_heap_info,
                            .bytes = bytes,
                            .type = (iq_type)type,
                            .rank = rank};
  }
  for (size_t axis = 0; value && axis < rank; axis++) {
    value->dims[axis] = dims[axis];
  }
  return value;
}

iq_ort_status *iq_ort_value_take(iq_tensor *tensor, iq_ort_value **out_value) {
  *out_value = allocate_value(iq_tensor_type(tensor), iq_tensor_dims(tensor),
                              iq_tensor_rank(tensor), iq_tensor_bytes(tensor));
  if (!*out_value) {
    iq_tensor_release(tensor);
    return iq_ort_out_of_memory();
  }
  (*out_value)->tensor = tensor;
  (*out_value)->data = iq_tensor_data(tensor);
  return NULL;
}

iq_input iq_ort_value_as_input(const iq_ort_value *value, const char *name) {
  return (iq_input){name, value->type, value->rank, value->dims, value->data};
}

iq_ort_status *iq_ort_copy_tensor(const iq_input *source, iq_tensor **out_copy) {
  IQ_ORT_TRY(iq_ort_check(iq_tensor_create(source->type, source->rank, source->dims, out_copy)));
  size_t bytes = iq_tensor_bytes(*out_copy);
  if (bytes) {
    memcpy(iq_tensor_data(*out_copy), source->data, bytes);
  }
  iq_tensor **items = iq_tensor_data(*out_copy);
  for (size_t i = 0; iq_type_holds_tensors(source->type) && i < bytes / sizeof(iq_tensor *); i++) {
    if (items[i]) {
      iq_tensor_retain(items[i]);
    }
  }
  return NULL;
}

iq_ort_value *iq_ort_value_retain(const iq_ort_value *value) {
  iq_ort_value *shared = (iq_ort_value *)value;
  atomic_fetch_add(&shared->references, 1);
  return shared;
}

void iq_ort_value_release(iq_ort_value *value) {
  if (!value || atomic_fetch_sub(&value->references, 1) > 1) {
    return;
  }
  if (value->allocator && value->data) {
    value->allocator->Free(value->allocator, value->data);
  }
  iq_tensor_release(value->tensor);
  free(value);
}

// Without an allocator, the data stays the program's.
static iq_ort_status *enclose(const iq_ort_memory_info *memory, iq_ort_allocator *allocator,
                              void *data, size_t size, const int64_t *dims, size_t rank, int type,
                              iq_ort_value **out_value) {
  size_t bytes = 0;
  IQ_ORT_TRY(count_bytes(type, dims, rank, &bytes));
  if (size < bytes) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "not enough space: expected %zu, got %zu", bytes,
                        size);
  }
  *out_value = allocate_value(type, dims, rank, bytes);
  if (!*out_value) {
    return iq_ort_out_of_memory();
  }
  (*out_value)->memory = *memory;
  (*out_value)->allocator = allocator;
  (*out_value)->data = data;
  return NULL;
}

static iq_ort_status *borrow(const iq_ort_memory_info *memory, void *data, size_t size,
                             const int64_t *dims, size_t rank, int type, iq_ort_value **out_value) {
  return enclose(memory, NULL, data, size, dims, rank, type, out_value);
}

static iq_ort_status *adopt(iq_ort_allocator *allocator, void *data, size_t size,
                            const int64_t *dims, size_t rank, int type, iq_ort_value **out_value) {
  return enclose(allocator->Info(allocator), allocator, data, size, dims, rank, type, out_value);
}

static iq_ort_status *create(iq_ort_allocator *allocator, const int64_t *dims, size_t rank,
                             int type, iq_ort_value **out_value) {
  if (type == IQ_TEXT) {
    iq_tensor *strings = NULL;
    IQ_ORT_TRY(iq_ort_check(iq_tensor_create(IQ_TEXT, rank, dims, &strings)));
    return iq_ort_value_take(strings, out_value);
  }
  size_t bytes = 0;
  void *data = NULL;
  IQ_ORT_TRY(count_bytes(type, dims, rank, &bytes));
  IQ_ORT_TRY(iq_ort_allocate(allocator, bytes, &data));
  iq_ort_status *status = adopt(allocator, data, bytes, dims, rank, type, out_value);
  if (status && data) {
    allocator->Free(allocator, data);
  }
  return status;
}

static iq_ort_status *answer_yes(const iq_ort_value *value, int *out_answer) {
  (void)value;
  *out_answer = true;
  return NULL;
}

static iq_ort_status *answer_no(const iq_ort_value *value, int *out_answer) {
  (void)value;
  *out_answer = false;
  return NULL;
}

static iq_ort_status *get_kind(const iq_ort_value *value, int *out_kind) {
  *out_kind = iq_ort_kind(value->type);
  return NULL;
}

static iq_ort_status *is_tensor(const iq_ort_value *value, int *out_answer) {
  *out_answer = iq_ort_kind(value->type) == IQ_ORT_TYPE_TENSOR;
  return NULL;
}

// The engine's pointers to strings and items are no part of the interface.
static iq_ort_status *check_numbers(const iq_ort_value *value) {
  return iq_type_holds_tensors(value->type)
             ? iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the value holds %s, not numbers",
                            iq_type_name(value->type))
             : NULL;
}

static iq_ort_status *get_data(const iq_ort_value *value, const void **out_data) {
  IQ_ORT_TRY(check_numbers(value));
  *out_data = value->data;
  return NULL;
}

static iq_ort_status *get_mutable_data(iq_ort_value *value, void **out_data) {
  IQ_ORT_TRY(check_numbers(value));
  *out_data = value->data;
  return NULL;
}

static iq_ort_status *get_element(iq_ort_value *value, const int64_t *indices, size_t count,
                                  void **out_element) {
  IQ_ORT_TRY(check_numbers(value));
  if (count != value->rank) {
    return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "%zu indices were given for %zu axes", count,
                        value->rank);
  }
  size_t offset = 0;
  for (size_t axis = 0; axis < count; axis++) {
    if (indices[axis] < 0 || indices[axis] >= value->dims[axis]) {
      return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the index on axis %zu is out of range", axis);
    }
    offset = offset * (size_t)value->dims[axis] + (size_t)indices[axis];
  }
  *out_element = (char *)value->data + offset * iq_type_size(value->type);
  return NULL;
}

static iq_ort_status *get_bytes(const iq_ort_value *value, size_t *out_bytes) {
  IQ_ORT_TRY(check_numbers(value));
  *out_bytes = value->bytes;
  return NULL;
}

static iq_ort_status *get_memory(const iq_ort_value *value, const iq_ort_memory_info **out_info) {
  *out_info = &value->memory;
  return NULL;
}

static iq_ort_status *get_type_and_shape(const iq_ort_value *value, int *out_type,
                                         const int64_t **out_dims, size_t *out_rank) {
  IQ_ORT_TRY(iq_ort_check_tensor(value));
  *out_type = value->type;
  *out_dims = value->rank ? value->dims : NULL;
  *out_rank = value->rank;
  return NULL;
}

static iq_ort_status *copy_tensors(const iq_ort_environment *environment,
                                   const iq_ort_value *const *sources, iq_ort_value *const *targets,
                                   void *stream, size_t count) {
  (void)environment, (void)stream;
  for (size_t i = 0; i < count; i++) {
    IQ_ORT_TRY(check_numbers(sources[i]));
    if (sources[i]->type != targets[i]->type || sources[i]->bytes != targets[i]->bytes) {
      return iq_ort_error(IQ_ORT_INVALID_ARGUMENT,
                          "tensor %zu differs from its destination in type or size", i);
    }
    if (sources[i]->bytes) {
      memmove(targets[i]->data, sources[i]->data, sources[i]->bytes);
    }
  }
  return NULL;
}

void iq_ort_fill_value(iq_ort_api *api) {
  api->CreateTensorAsOrtValue = create;
  api->CreateTensorWithDataAsOrtValue = borrow;
  api->CreateTensorWithDataAndDeleterAsOrtValue = adopt;
  api->ReleaseValue = iq_ort_value_release;
  api->CopyTensors = copy_tensors;
  api->HasValue = answer_yes;
  api->IsTensor = is_tensor;
  api->IsSparseTensor = answer_no;
  api->GetValueType = get_kind;
  api->GetTensorData = get_data;
  api->GetTensorMutableData = get_mutable_data;
  api->TensorAt = get_element;
  api->GetTensorSizeInBytes = get_bytes;
  api->GetTensorMemoryInfo = get_memory;
  api->GetTensorElementTypeAndShapeDataReference = get_type_and_shape;
}
