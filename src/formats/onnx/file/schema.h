// The field numbers of onnx.proto, each named for its message and field.
#pragma once

#include "formats/onnx/file/wire.h"

enum {
  MODEL_IR_VERSION = 1,
  MODEL_PRODUCER_NAME = 2,
  MODEL_PRODUCER_VERSION = 3,
  MODEL_DOMAIN = 4,
  MODEL_VERSION = 5,
  MODEL_DOC_STRING = 6,
  MODEL_GRAPH = 7,
  MODEL_OPSET_IMPORT = 8,
  MODEL_METADATA_PROPS = 14,
  MODEL_FUNCTIONS = 25,

  OPSET_DOMAIN = 1,
  OPSET_VERSION = 2,

  ENTRY_KEY = 1,
  ENTRY_VALUE = 2,

  FUNCTION_NAME = 1,
  FUNCTION_INPUT = 4,
  FUNCTION_OUTPUT = 5,
  FUNCTION_NODE = 7,
  FUNCTION_OPSET_IMPORT = 9,
  FUNCTION_DOMAIN = 10,
  FUNCTION_ATTRIBUTE_PROTO = 11,
  FUNCTION_OVERLOAD = 13,

  GRAPH_NODE = 1,
  GRAPH_NAME = 2,
  GRAPH_INITIALIZER = 5,
  GRAPH_DOC_STRING = 10,
  GRAPH_INPUT = 11,
  GRAPH_OUTPUT = 12,
  GRAPH_SPARSE_INITIALIZER = 15,

  NODE_INPUT = 1,
  NODE_OUTPUT = 2,
  NODE_NAME = 3,
  NODE_OP_TYPE = 4,
  NODE_ATTRIBUTE = 5,
  NODE_DOMAIN = 7,
  NODE_OVERLOAD = 8,

  ATTRIBUTE_NAME = 1,
  ATTRIBUTE_F = 2,
  ATTRIBUTE_I = 3,
  ATTRIBUTE_S = 4,
  ATTRIBUTE_T = 5,
  ATTRIBUTE_G = 6,
  ATTRIBUTE_FLOATS = 7,
  ATTRIBUTE_INTS = 8,
  ATTRIBUTE_STRINGS = 9,
  ATTRIBUTE_TP = 14,
  ATTRIBUTE_TYPE = 20,
  ATTRIBUTE_REF_ATTR_NAME = 21,
  ATTRIBUTE_SPARSE_TENSOR = 22,

  TENSOR_DIMS = 1,
  TENSOR_DATA_TYPE = 2,
  TENSOR_FLOAT_DATA = 4,
  TENSOR_INT32_DATA = 5,
  TENSOR_STRING_DATA = 6,
  TENSOR_INT64_DATA = 7,
  TENSOR_NAME = 8,
  TENSOR_RAW_DATA = 9,
  TENSOR_DOUBLE_DATA = 10,
  TENSOR_UINT64_DATA = 11,
  TENSOR_EXTERNAL_DATA = 13,
  TENSOR_DATA_LOCATION = 14,

  SPARSE_TENSOR_VALUES = 1,
  SPARSE_TENSOR_INDICES = 2,
  SPARSE_TENSOR_DIMS = 3,

  VALUE_INFO_NAME = 1,
  VALUE_INFO_TYPE = 2,

  TYPE_TENSOR = 1,
  TYPE_SEQUENCE = 4,
  TYPE_MAP = 5,
  TYPE_SPARSE_TENSOR = 8,
  TYPE_OPTIONAL = 9,

  // Of both TypeProto.Sequence and TypeProto.Optional.
  HOLDER_ELEM_TYPE = 1,

  MAP_KEY_TYPE = 1,
  MAP_VALUE_TYPE = 2,

  TENSOR_TYPE_ELEM_TYPE = 1,
  TENSOR_TYPE_SHAPE = 2,

  SHAPE_DIM = 1,

  DIMENSION_VALUE = 1,
  DIMENSION_PARAM = 2,
  DIMENSION_DENOTATION = 3,
};

// The TypeProto.Tensor of a ValueInfoProto.
static inline iq_bytes iq_onnx_tensor_type(iq_bytes info) {
  return iq_wire_bytes(iq_wire_bytes(info, VALUE_INFO_TYPE), TYPE_TENSOR);
}

static inline iq_bytes iq_onnx_declared_shape(iq_bytes info) {
  return iq_wire_bytes(iq_onnx_tensor_type(info), TENSOR_TYPE_SHAPE);
}

// Checks the framing of every message that the reader visits, so that it need not.
iq_status *iq_onnx_check_framing(iq_bytes model);
