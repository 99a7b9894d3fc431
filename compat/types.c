// Descriptions of a type and a shape. Each is a copy that outlives what it describes.
#include <stdlib.h>
#include <string.h>

#include "compat.h"

typedef struct dimension {
  int64_t size;
  char *name; // may be null
} dimension;

struct iq_ort_tensor_info {
  int type;
  bool has_shape;
  size_t rank;
  dimension *dims;
};

// For a sequence or a map, `tensor` has only the engine's type, and this serves as its info too.
struct iq_ort_type_info {
  iq_ort_tensor_info tensor;
  iq_type map_values;
};

int iq_ort_kind(int type) {
  if (type & IQ_SEQUENCE) {
    return IQ_ORT_TYPE_SEQUENCE;
  }
  return type & IQ_MAP ? IQ_ORT_TYPE_MAP : IQ_ORT_TYPE_TENSOR;
}

iq_ort_status *iq_ort_check_type(int type) {
  int element = type & ~(IQ_SEQUENCE | IQ_MAP);
  if (iq_type_size((iq_type)type) == 0) {
    return iq_ort_error(IQ_ORT_NOT_IMPLEMENTED, "inferq has no tensors of element type %d", type);
  }
  if (element >= IQ_U4 && element != IQ_F8E8M0) {
    return iq_ort_error(IQ_ORT_NOT_IMPLEMENTED, "inferq's ONNX Runtime library has no values of %s",
                        iq_type_name((iq_type)type));
  }
  return NULL;
}

iq_ort_status *iq_ort_check_tensor(const iq_ort_value *value) {
  return iq_ort_kind(value->type) == IQ_ORT_TYPE_TENSOR
             ? NULL
             : iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "the value is a %s, not a tensor",
                            iq_type_name(value->type));
}

static void free_dims(iq_ort_tensor_info *info) {
  for (size_t axis = 0; axis < info->rank; axis++) {
    free(info->dims[axis].name);
  }
  free(info->dims);
}

static void release_tensor_info(iq_ort_tensor_info *info) {
  if (info) {
    free_dims(info);
    free(info);
  }
}

static iq_ort_status *create_tensor_info(iq_ort_tensor_info **out_info) {
  *out_info = calloc(1, sizeof **out_info);
  return *out_info ? NULL : iq_ort_out_of_memory();
}

static iq_ort_status *set_type(iq_ort_tensor_info *info, int type) {
  info->type = type;
  return NULL;
}

static iq_ort_status *set_dims(iq_ort_tensor_info *info, const int64_t *sizes, size_t rank) {
  dimension *dims = calloc(rank ? rank : 1, sizeof *dims);
  if (!dims) {
    return iq_ort_out_of_memory();
  }
  for (size_t axis = 0; axis < rank; axis++) {
    if (sizes[axis] < -1) {
      free(dims);
      return iq_ort_error(IQ_ORT_INVALID_ARGUMENT, "a size must be at least 0, or -1 if dynamic");
    }
    dims[axis].size = sizes[axis];
  }
  for (size_t axis = 0; axis < rank && axis < info->rank; axis++) {
    dims[axis].name = info->dims[axis].name;
    info->dims[axis].name = NULL;
  }
  free_dims(info);
  *info = (iq_ort_tensor_info){info->type, true, rank, dims};
  return NULL;
}

static iq_ort_status *name_dim(dimension *dim, const char *name) {
  return iq_ort_replace_text(&dim->name, name && *name ? name : NULL);
}

// Names past the rank add dynamic axes, and axes past the names lose theirs.
static iq_ort_status *set_dim_names(iq_ort_tensor_info *info, const char **names, size_t count) {
  if (count > info->rank) {
    dimension *dims = reallocarray(info->dims, count, sizeof *dims);
    if (!dims) {
      return iq_ort_out_of_memory();
    }
    for (info->dims = dims; info->rank < count; info->rank++) {
      dims[info->rank] = (dimension){-1};
    }
  }
  info->has_shape = true;
  for (size_t axis = 0; axis < info->rank; axis++) {
    IQ_ORT_TRY(name_dim(&info->dims[axis], axis < count ? names[axis] : NULL));
  }
  return NULL;
}

// Gives the caller a new description, which has the type and no shape yet.
static iq_ort_status *describe_type(int type, iq_type map_values, iq_ort_type_info **out_info) {
  *out_info = malloc(sizeof **out_info);
  if (!*out_info) {
    return iq_ort_out_of_memory();
  }
  **out_info = (iq_ort_type_info){{type}, map_values};
  return NULL;
}

static void release_type_info(iq_ort_type_info *info) {
  if (info) {
    free_dims(&info->tensor);
    free(info);
  }
}

// Takes the description back if its shape could not be set.
static iq_ort_status *finish(iq_ort_status *status, iq_ort_type_info **info) {
  if (status) {
    release_type_info(*info);
    *info = NULL;
  }
  return status;
}

// As in ONNX Runtime, what the file declares stands wherever inference leaves a size open.
static iq_ort_status *copy_port_shape(const iq_port *port, const iq_ort_overrides *fixed_sizes,
                                      iq_ort_tensor_info *info) {
  int64_t declared[IQ_MAX_RANK + 1];
  const char *names[IQ_MAX_RANK + 1];
  int declared_rank = 0;
  while (
      iq_port_declared_dim(port, declared_rank, &declared[declared_rank], &names[declared_rank])) {
    declared_rank++;
  }
  bool is_inferred = iq_port_rank(port) >= 0;
  int rank = is_inferred ? iq_port_rank(port) : declared_rank;
  if (!is_inferred && rank == 0) {
    return NULL;
  }
  IQ_ORT_TRY(set_dims(info, (const int64_t[IQ_MAX_RANK]){0}, (size_t)rank));
  for (int axis = 0; axis < rank; axis++) {
    const char *name = is_inferred ? iq_port_dim_name(port, axis) : names[axis];
    int64_t size = is_inferred ? iq_ort_overrides_size(fixed_sizes, port, axis) : -1;
    info->dims[axis].size = size < 0 && rank == declared_rank ? declared[axis] : size;
    IQ_ORT_TRY(name_dim(&info->dims[axis], info->dims[axis].size < 0 ? name : NULL));
  }
  return NULL;
}

iq_ort_status *iq_ort_describe_port(const iq_port *port, const iq_ort_overrides *fixed_sizes,
                                    iq_ort_type_info **out_info) {
  IQ_ORT_TRY(describe_type(iq_port_type(port), IQ_F32, out_info));
  return finish(copy_port_shape(port, fixed_sizes, &(*out_info)->tensor), out_info);
}

static iq_ort_status *describe_tensor(const iq_ort_value *value, iq_ort_tensor_info **out_info) {
  IQ_ORT_TRY(iq_ort_check_tensor(value));
  IQ_ORT_TRY(create_tensor_info(out_info));
  (*out_info)->type = value->type;
  iq_ort_status *status = set_dims(*out_info, value->dims, value->rank);
  if (status) {
    release_tensor_info(*out_info);
    *out_info = NULL;
  }
  return status;
}

static iq_ort_status *describe_value(const iq_ort_value *value, iq_ort_type_info **out_info) {
  IQ_ORT_TRY(describe_type(value->type, iq_ort_map_value_type(value), out_info));
  if (iq_ort_kind(value->type) != IQ_ORT_TYPE_TENSOR) {
    return NULL;
  }
  return finish(set_dims(&(*out_info)->tensor, value->dims, value->rank), out_info);
}

static iq_ort_status *get_kind(const iq_ort_type_info *info, int *out_kind) {
  *out_kind = iq_ort_kind(info->tensor.type);
  return NULL;
}

static iq_ort_status *cast_to_tensor(const iq_ort_type_info *info,
                                     const iq_ort_tensor_info **out_tensor) {
  *out_tensor = iq_ort_kind(info->tensor.type) == IQ_ORT_TYPE_TENSOR ? &info->tensor : NULL;
  return NULL;
}

static iq_ort_status *cast_to_sequence(const iq_ort_type_info *info,
                                       const iq_ort_type_info **out_sequence) {
  *out_sequence = iq_ort_kind(info->tensor.type) == IQ_ORT_TYPE_SEQUENCE ? info : NULL;
  return NULL;
}

static iq_ort_status *cast_to_map(const iq_ort_type_info *info, const iq_ort_type_info **out_map) {
  *out_map = iq_ort_kind(info->tensor.type) == IQ_ORT_TYPE_MAP ? info : NULL;
  return NULL;
}

// No port or value is one.
static iq_ort_status *cast_to_optional(const iq_ort_type_info *info,
                                       const iq_ort_type_info **out_optional) {
  (void)info;
  *out_optional = NULL;
  return NULL;
}

static iq_ort_status *describe_item(const iq_ort_type_info *sequence, iq_ort_type_info **out_info) {
  return describe_type(sequence->tensor.type & ~IQ_SEQUENCE, sequence->map_values, out_info);
}

static iq_ort_status *get_key_type(const iq_ort_type_info *map, int *out_type) {
  *out_type = map->tensor.type & ~IQ_MAP;
  return NULL;
}

static iq_ort_status *describe_map_value(const iq_ort_type_info *map, iq_ort_type_info **out_info) {
  return describe_type(map->map_values, IQ_TYPE_NONE, out_info);
}

static iq_ort_status *get_type(const iq_ort_tensor_info *info, int *out_type) {
  *out_type = info->type;
  return NULL;
}

static bool has_shape(const iq_ort_tensor_info *info) {
  return info->has_shape;
}

static iq_ort_status *get_rank(const iq_ort_tensor_info *info, size_t *out_rank) {
  *out_rank = info->rank;
  return NULL;
}

static iq_ort_status *get_dims(const iq_ort_tensor_info *info, int64_t *out_sizes, size_t room) {
  for (size_t axis = 0; axis < info->rank && axis < room; axis++) {
    out_sizes[axis] = info->dims[axis].size;
  }
  return NULL;
}

static iq_ort_status *get_dim_names(const iq_ort_tensor_info *info, const char **out_names,
                                    size_t room) {
  for (size_t axis = 0; axis < info->rank && axis < room; axis++) {
    out_names[axis] = info->dims[axis].name ? info->dims[axis].name : "";
  }
  return NULL;
}

static iq_ort_status *get_element_count(const iq_ort_tensor_info *info, size_t *out_count) {
  size_t count = 1;
  for (size_t axis = 0; axis < info->rank; axis++) {
    int64_t size = info->dims[axis].size;
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) {
      return iq_ort_error(IQ_ORT_FAIL, "a shape that is dynamic or too large has no element count");
    }
  }
  *out_count = count;
  return NULL;
}

void iq_ort_fill_types(iq_ort_api *api) {
  api->CreateTensorTypeAndShapeInfo = create_tensor_info;
  api->ReleaseTensorTypeAndShapeInfo = release_tensor_info;
  api->SetTensorElementType = set_type;
  api->SetDimensions = set_dims;
  api->SetSymbolicDimensions = set_dim_names;
  api->GetTensorTypeAndShape = describe_tensor;
  api->GetTypeInfo = describe_value;
  api->ReleaseTypeInfo = release_type_info;
  api->GetOnnxTypeFromTypeInfo = get_kind;
  api->CastTypeInfoToTensorInfo = cast_to_tensor;
  api->CastTypeInfoToMapTypeInfo = cast_to_map;
  api->CastTypeInfoToSequenceTypeInfo = cast_to_sequence;
  api->CastTypeInfoToOptionalTypeInfo = cast_to_optional;
  api->GetSequenceElementType = describe_item;
  api->GetMapKeyType = get_key_type;
  api->GetMapValueType = describe_map_value;
  api->GetTensorElementType = get_type;
  api->TensorTypeAndShape_HasShape = has_shape;
  api->GetDimensionsCount = get_rank;
  api->GetDimensions = get_dims;
  api->GetSymbolicDimensions = get_dim_names;
  api->GetTensorShapeElementCount = get_element_count;
}
