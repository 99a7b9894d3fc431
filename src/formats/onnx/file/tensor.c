#include <inttypes.h>

#include "formats/onnx/reader.h"
#include "ops/walk.h"
#include "tensor/narrow.h"

enum {
  LOCATION_EXTERNAL = 1,
  COMPLEX64 = 14,
  COMPLEX128 = 15,
};

static iq_status *read_element_type(int64_t number, iq_type *out_type) {
  if (number <= 0) {
    return iq_error(IQ_INVALID_MODEL, "it has no element type");
  }
  if (number == COMPLEX64 || number == COMPLEX128) {
    return iq_error(IQ_UNSUPPORTED, "complex numbers are not supported");
  }
  if (number >= IQ_MAP || iq_type_size((iq_type)number) == 0) {
    return iq_error(IQ_UNSUPPORTED, "the element type number %" PRId64 " is not supported", number);
  }
  *out_type = (iq_type)number;
  return NULL;
}

// Steps into a holder of one kind, if the type is one.
static int enter(iq_bytes *type, uint32_t field, int kind) {
  iq_bytes holder = iq_wire_bytes(*type, field);
  *type = holder.data ? iq_wire_bytes(holder, HOLDER_ELEM_TYPE) : *type;
  return holder.data ? kind : 0;
}

static iq_status *read_map_type(iq_bytes map, iq_type *out_type) {
  int64_t keys = iq_wire_integer(map, MAP_KEY_TYPE);
  iq_bytes values = iq_wire_bytes(iq_wire_bytes(map, MAP_VALUE_TYPE), TYPE_TENSOR);
  if ((keys != IQ_I64 && keys != IQ_TEXT) ||
      iq_wire_integer(values, TENSOR_TYPE_ELEM_TYPE) != IQ_F32) {
    return iq_error(IQ_UNSUPPORTED, "only maps from i64 or strings to f32 are supported");
  }
  *out_type = (iq_type)(IQ_MAP | keys);
  return NULL;
}

iq_status *iq_onnx_read_type(iq_bytes type_proto, iq_type *out_type) {
  if (iq_wire_bytes(type_proto, TYPE_MAP).data) {
    return read_map_type(iq_wire_bytes(type_proto, TYPE_MAP), out_type);
  }
  int kinds = enter(&type_proto, TYPE_OPTIONAL, IQ_OPTIONAL);
  kinds |= enter(&type_proto, TYPE_SEQUENCE, IQ_SEQUENCE);
  const char *other = iq_wire_bytes(type_proto, TYPE_MAP).data             ? "a map"
                      : iq_wire_bytes(type_proto, TYPE_SPARSE_TENSOR).data ? "a sparse tensor"
                      : kinds && !iq_wire_bytes(type_proto, TYPE_TENSOR).data
                          ? "a nested sequence or optional"
                          : NULL;
  if (other) {
    return iq_error(IQ_UNSUPPORTED, "%s is not supported here", other);
  }
  int64_t number = iq_wire_integer(iq_wire_bytes(type_proto, TYPE_TENSOR), TENSOR_TYPE_ELEM_TYPE);
  IQ_TRY(read_element_type(number, out_type));
  *out_type |= kinds;
  return NULL;
}

static iq_status *read_shape(iq_bytes message, uint32_t field, iq_shape *out_shape) {
  int64_t dims[IQ_MAX_RANK];
  size_t rank;
  IQ_TRY(iq_wire_numbers(message, field, IQ_WIRE_VARINT,
                         (iq_wire_array){dims, sizeof *dims, IQ_MAX_RANK}, &rank));
  return iq_shape_from_dims(rank, dims, out_shape);
}

static iq_status *read_type_and_shape(iq_bytes tensor, iq_view *out_view) {
  IQ_TRY(read_element_type(iq_wire_integer(tensor, TENSOR_DATA_TYPE), &out_view->type));
  return read_shape(tensor, TENSOR_DIMS, &out_view->shape);
}

// Reads the elements from the list for their type, in which 16-bit floats stand as their bits.
static iq_status *read_list(iq_bytes tensor, iq_type type, iq_wire_array array, size_t *out_count) {
  switch (type) {
  case IQ_F32:
    return iq_wire_numbers(tensor, TENSOR_FLOAT_DATA, IQ_WIRE_FIXED32, array, out_count);
  case IQ_F64:
    return iq_wire_numbers(tensor, TENSOR_DOUBLE_DATA, IQ_WIRE_FIXED64, array, out_count);
  case IQ_I64:
    return iq_wire_numbers(tensor, TENSOR_INT64_DATA, IQ_WIRE_VARINT, array, out_count);
  case IQ_U32:
  case IQ_U64:
    return iq_wire_numbers(tensor, TENSOR_UINT64_DATA, IQ_WIRE_VARINT, array, out_count);
  default:
    return iq_wire_numbers(tensor, TENSOR_INT32_DATA, IQ_WIRE_VARINT, array, out_count);
  }
}

static iq_status *check_size(const iq_view *view, size_t stored, size_t needed) {
  if (stored != needed) {
    return iq_error(IQ_INVALID_MODEL, "it holds %zu %s but %s %s needs %zu", stored,
                    view->type == IQ_TEXT ? "strings" : "bytes", iq_type_name(view->type),
                    iq_shape_format(&view->shape).text, needed);
  }
  return NULL;
}

// Sets the view's data to that of a new constant.
static iq_status *add_constant(iq_onnx_reader *reader, iq_view *view, iq_value **out_value) {
  iq_tensor *constant;
  IQ_TRY(iq_tensor_from_view(view, &constant));
  view->data = constant->view.data;
  *out_value = iq_graph_add_constant(reader->builder.graph, constant);
  return *out_value ? NULL : iq_out_of_memory();
}

static iq_status *read_strings(iq_onnx_reader *reader, iq_bytes tensor, iq_view view,
                               iq_value **out_value) {
  IQ_TRY(
      check_size(&view, iq_wire_count(tensor, TENSOR_STRING_DATA), (size_t)iq_view_count(&view)));
  IQ_TRY(add_constant(reader, &view, out_value));
  iq_bytes string;
  for (int64_t i = 0; iq_wire_next_bytes(&tensor, TENSOR_STRING_DATA, &string); i++) {
    IQ_TRY(iq_text_set(&view, i, (iq_text){(const char *)string.data, string.size}));
  }
  return NULL;
}

iq_status *iq_onnx_read_tensor(iq_onnx_reader *reader, iq_bytes tensor, iq_value **out_value) {
  iq_view view = {0};
  IQ_TRY(read_type_and_shape(tensor, &view));
  if (view.type == IQ_TEXT) {
    return read_strings(reader, tensor, view, out_value);
  }
  const iq_file *file = reader->file;
  iq_bytes raw = iq_wire_bytes(tensor, TENSOR_RAW_DATA);
  bool is_external = iq_wire_integer(tensor, TENSOR_DATA_LOCATION) == LOCATION_EXTERNAL;
  // A list packs only the types that divide a byte.
  size_t bits = (size_t)iq_narrow_bits(view.type);
  bool is_packed = bits % 8 != 0 && (raw.data || is_external || 8 % bits == 0);
  size_t size = is_packed ? (iq_view_bytes(&view) * bits + 7) / 8 : iq_view_bytes(&view);
  if (is_external) {
    IQ_TRY(iq_onnx_find_external(reader, tensor, size, &raw));
    file = &reader->external_file;
  }
  size_t element_size = iq_type_size(view.type);
  size_t count = 0;
  IQ_TRY(raw.data ? NULL : read_list(tensor, view.type, (iq_wire_array){0}, &count));
  IQ_TRY(check_size(&view, raw.data ? raw.size : count * element_size, size));
  IQ_TRY(add_constant(reader, &view, out_value));
  if (raw.data) {
    iq_file_copy(file, raw, view.data);
  } else {
    IQ_TRY(read_list(tensor, view.type, (iq_wire_array){view.data, element_size, count}, &count));
  }
  if (is_packed) {
    iq_narrow_unpack(view.type, view.data, iq_view_count(&view));
  }
  iq_normalize_bools(view.type, view.data, iq_view_count(&view));
  return NULL;
}

// Where a value of a sparse tensor belongs. Its indices are either offsets or rows of coordinates.
static iq_status *find_offset(const iq_view *indices, int64_t value, const iq_shape *dense,
                              int64_t *out_offset) {
  iq_shape space = indices->shape.rank == 1 ? (iq_shape){1, {iq_shape_count(dense)}} : *dense;
  *out_offset = 0;
  for (int axis = 0; axis < space.rank; axis++) {
    int64_t index = iq_view_integer(indices, value * space.rank + axis);
    if (index < 0 || index >= space.dims[axis]) {
      return iq_error(IQ_INVALID_MODEL, "its value number %" PRId64 " lies outside %s", value,
                      iq_shape_format(dense).text);
    }
    *out_offset = *out_offset * space.dims[axis] + index;
  }
  return NULL;
}

static iq_status *scatter_values(const iq_view *values, const iq_view *indices,
                                 const iq_view *dense) {
  int64_t count = iq_view_count(values);
  iq_shape wanted = {indices->shape.rank == 1 ? 1 : 2, {count, dense->shape.rank}};
  if (!iq_type_is_signed(indices->type) || iq_type_is_float(indices->type) ||
      !iq_shape_equal(&indices->shape, &wanted)) {
    return iq_error(IQ_INVALID_MODEL, "its indices are %s %s for %" PRId64 " values in %s",
                    iq_type_name(indices->type), iq_shape_format(&indices->shape).text, count,
                    iq_shape_format(&dense->shape).text);
  }
  for (int64_t i = 0; i < count; i++) {
    int64_t offset = 0;
    IQ_TRY(find_offset(indices, i, &dense->shape, &offset));
    memcpy(iq_view_at(dense, offset), iq_view_at(values, i), iq_type_size(dense->type));
  }
  return NULL;
}

iq_status *iq_onnx_read_sparse_tensor(iq_onnx_reader *reader, iq_bytes sparse,
                                      iq_value **out_value) {
  iq_value *values = NULL;
  IQ_TRY(iq_onnx_read_tensor(reader, iq_wire_bytes(sparse, SPARSE_TENSOR_VALUES), &values));
  iq_view dense = {values->view.type};
  if (dense.type == IQ_TEXT) {
    return iq_error(IQ_UNSUPPORTED, "a sparse tensor of strings is not supported");
  }
  IQ_TRY(read_shape(sparse, SPARSE_TENSOR_DIMS, &dense.shape));
  IQ_TRY(add_constant(reader, &dense, out_value));
  memset(dense.data, 0, iq_view_bytes(&dense));
  if (iq_view_count(&values->view) == 0) {
    return NULL;
  }
  iq_value *indices = NULL;
  IQ_TRY(iq_onnx_read_tensor(reader, iq_wire_bytes(sparse, SPARSE_TENSOR_INDICES), &indices));
  return scatter_values(&values->view, &indices->view, &dense);
}
