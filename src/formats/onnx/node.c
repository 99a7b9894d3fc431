// A node's operator and attributes.
#include "formats/onnx/scope.h"

// AttributeProto.AttributeType.
enum {
  KIND_FLOAT = 1,
  KIND_INT = 2,
  KIND_STRING = 3,
  KIND_TENSOR = 4,
  KIND_GRAPH = 5,
  KIND_FLOATS = 6,
  KIND_INTS = 7,
  KIND_STRINGS = 8,
  KIND_SPARSE_TENSOR = 11,
  KIND_TYPE = 13,
};

bool iq_onnx_is_own_domain(iq_bytes domain) {
  return domain.size == 0 || iq_bytes_equal(domain, "ai.onnx");
}

const char *iq_onnx_operator_name(iq_arena *arena, iq_bytes domain, iq_bytes type) {
  const char *name = iq_onnx_text(arena, type);
  if (iq_onnx_is_own_domain(domain)) {
    return name;
  }
  const char *prefix = iq_onnx_text(arena, domain);
  return prefix && name ? iq_arena_format(arena, "%s.%s", prefix, name) : NULL;
}

// Sets the data of an attribute whose kind is set. A single number that is left out is zero.
static iq_status *read_numbers(iq_arena *arena, iq_bytes message, bool is_list, iq_attribute *out) {
  bool is_float = out->kind == IQ_ATTRIBUTE_FLOATS;
  iq_wire_kind kind = is_float ? IQ_WIRE_FIXED32 : IQ_WIRE_VARINT;
  size_t size = is_float ? sizeof(float) : sizeof(int64_t);
  if (!is_list) {
    int64_t bits = iq_wire_number(message, is_float ? ATTRIBUTE_F : ATTRIBUTE_I, kind, 0);
    out->count = 1;
    out->data = iq_arena_copy(arena, &bits, 1, size);
    return NULL;
  }
  uint32_t field = is_float ? ATTRIBUTE_FLOATS : ATTRIBUTE_INTS;
  IQ_TRY(iq_wire_numbers(message, field, kind, (iq_wire_array){0}, &out->count));
  iq_wire_array array = {iq_arena_allocate(arena, out->count, size), size, out->count};
  out->data = array.items;
  return array.items ? iq_wire_numbers(message, field, kind, array, &out->count) : NULL;
}

// Null if memory is short.
static const char **read_strings(iq_arena *arena, iq_bytes message, size_t count) {
  const char **strings = iq_arena_allocate(arena, count, sizeof *strings);
  iq_bytes bytes;
  for (size_t i = 0; strings && iq_wire_next_bytes(&message, ATTRIBUTE_STRINGS, &bytes); i++) {
    strings[i] = iq_onnx_text(arena, bytes);
    strings = strings[i] ? strings : NULL;
  }
  return strings;
}

// As the number of an iq_type.
static iq_status *read_type(iq_arena *arena, iq_bytes message, iq_attribute *out) {
  iq_type type = IQ_TYPE_NONE;
  IQ_TRY(iq_onnx_read_type(iq_wire_bytes(message, ATTRIBUTE_TP), &type));
  *out = IQ_INTS(out->name, iq_arena_copy(arena, &(int64_t){type}, 1, sizeof(int64_t)), 1);
  return NULL;
}

static iq_status *read_tensor(iq_onnx_reader *reader, const char *name, iq_bytes message,
                              iq_onnx_node *node) {
  iq_value *tensor = NULL;
  iq_bytes sparse = iq_wire_bytes(message, ATTRIBUTE_SPARSE_TENSOR);
  IQ_TRY(sparse.data ? iq_onnx_read_sparse_tensor(reader, sparse, &tensor)
                     : iq_onnx_read_tensor(reader, iq_wire_bytes(message, ATTRIBUTE_T), &tensor));
  void **slot =
      name ? iq_table_slot(&node->tensors, &reader->node_arena, name, strlen(name)) : NULL;
  if (slot) {
    *slot = tensor;
  }
  return slot ? NULL : iq_out_of_memory();
}

static iq_status *read_attribute(iq_onnx_reader *reader, iq_bytes name, iq_bytes message,
                                 iq_onnx_node *node) {
  iq_arena *arena = &reader->node_arena;
  iq_attribute attribute = {iq_onnx_text(arena, name)};
  int64_t kind = iq_wire_integer(message, ATTRIBUTE_TYPE);
  switch (kind) {
  case KIND_FLOAT:
  case KIND_FLOATS:
    attribute.kind = IQ_ATTRIBUTE_FLOATS;
    IQ_TRY(read_numbers(arena, message, kind == KIND_FLOATS, &attribute));
    break;
  case KIND_INT:
  case KIND_INTS:
    attribute.kind = IQ_ATTRIBUTE_INTS;
    IQ_TRY(read_numbers(arena, message, kind == KIND_INTS, &attribute));
    break;
  case KIND_STRING:
    attribute.kind = IQ_ATTRIBUTE_STRING;
    attribute.data = iq_onnx_text(arena, iq_wire_bytes(message, ATTRIBUTE_S));
    break;
  case KIND_STRINGS:
    attribute.kind = IQ_ATTRIBUTE_STRINGS;
    attribute.count = iq_wire_count(message, ATTRIBUTE_STRINGS);
    attribute.data = read_strings(arena, message, attribute.count);
    break;
  case KIND_TENSOR:
  case KIND_SPARSE_TENSOR:
    return read_tensor(reader, attribute.name, message, node);
  case KIND_TYPE:
    IQ_TRY(read_type(arena, message, &attribute));
    break;
  case KIND_GRAPH:
    return NULL;
  case 0:
    return iq_error(IQ_INVALID_MODEL, "it has no type");
  default:
    return iq_error(IQ_UNSUPPORTED, "this kind of attribute is not supported");
  }
  node->attributes[node->attribute_count++] = attribute;
  return attribute.name && attribute.data ? NULL : iq_out_of_memory();
}

iq_status *iq_onnx_read_attributes(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node) {
  iq_onnx_reader *reader = scope->reader;
  size_t room = iq_wire_count(message, NODE_ATTRIBUTE) + IQ_ONNX_SPARE_ATTRIBUTES;
  node->attributes = iq_arena_allocate(&reader->node_arena, room, sizeof *node->attributes);
  IQ_TRY_ALLOCATION(node->attributes);
  for (iq_bytes attribute; iq_wire_next_bytes(&message, NODE_ATTRIBUTE, &attribute);) {
    iq_bytes name = iq_wire_bytes(attribute, ATTRIBUTE_NAME);
    iq_bytes value = iq_onnx_follow(scope, attribute).message;
    IQ_TRY(value.data == attribute.data ? NULL : iq_onnx_spend(reader, value.size));
    iq_status *status = value.data ? read_attribute(reader, name, value, node) : NULL;
    if (status) {
      return iq_status_annotate(status, "attribute \"%s\"", iq_onnx_label(reader, name));
    }
  }
  return NULL;
}
