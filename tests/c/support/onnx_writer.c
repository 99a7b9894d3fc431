#include "onnx_writer.h"

#include "formats/onnx/reader.h"

enum {
  IR_VERSION = 7,
  OPSET = 13,
  ATTRIBUTE_KIND_INT = 2,
  ATTRIBUTE_KIND_INTS = 7,
};

static void put_varint(test_message *to, uint64_t value) {
  do {
    assert_true(to->size < sizeof to->bytes);
    to->bytes[to->size++] = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
    value >>= 7;
  } while (value);
}

static void put_integer(test_message *to, uint32_t field, int64_t value) {
  put_varint(to, field << 3);
  put_varint(to, (uint64_t)value);
}

static void put_bytes(test_message *to, uint32_t field, const void *bytes, size_t size) {
  put_varint(to, field << 3 | IQ_WIRE_BYTES);
  put_varint(to, size);
  assert_true(size <= sizeof to->bytes - to->size);
  memcpy(to->bytes + to->size, bytes, size);
  to->size += size;
}

static void put_text(test_message *to, uint32_t field, const char *text) {
  put_bytes(to, field, text, strlen(text));
}

static void put_message(test_message *to, uint32_t field, const test_message *inner) {
  put_bytes(to, field, inner->bytes, inner->size);
}

static void put_port(test_message *graph, uint32_t field, const char *name, iq_type type,
                     iq_shape shape) {
  test_message dims = {0};
  for (int axis = 0; axis < shape.rank; axis++) {
    test_message dim = {0};
    if (shape.dims[axis] < 0) {
      put_text(&dim, DIMENSION_PARAM, "n");
    } else {
      put_integer(&dim, DIMENSION_VALUE, shape.dims[axis]);
    }
    put_message(&dims, SHAPE_DIM, &dim);
  }
  test_message tensor = {0};
  put_integer(&tensor, TENSOR_TYPE_ELEM_TYPE, type);
  put_message(&tensor, TENSOR_TYPE_SHAPE, &dims);
  test_message kind = {0};
  put_message(&kind, TYPE_TENSOR, &tensor);
  test_message info = {0};
  put_text(&info, VALUE_INFO_NAME, name);
  put_message(&info, VALUE_INFO_TYPE, &kind);
  put_message(graph, field, &info);
}

void test_onnx_input(test_message *graph, const char *name, iq_type type, iq_shape shape) {
  put_port(graph, GRAPH_INPUT, name, type, shape);
}

void test_onnx_output(test_message *graph, const char *name, iq_type type, iq_shape shape) {
  put_port(graph, GRAPH_OUTPUT, name, type, shape);
}

void test_onnx_constant(test_message *graph, const char *name, const iq_view *view) {
  test_message tensor = {0};
  for (int axis = 0; axis < view->shape.rank; axis++) {
    put_integer(&tensor, TENSOR_DIMS, view->shape.dims[axis]);
  }
  put_integer(&tensor, TENSOR_DATA_TYPE, view->type);
  put_text(&tensor, TENSOR_NAME, name);
  put_bytes(&tensor, TENSOR_RAW_DATA, view->data, iq_view_bytes(view));
  put_message(graph, GRAPH_INITIALIZER, &tensor);
}

void test_onnx_node(test_message *graph, const char *op, const char *const *inputs,
                    const char *output, test_onnx_attribute attribute) {
  test_message node = {0};
  for (; *inputs; inputs++) {
    put_text(&node, NODE_INPUT, *inputs);
  }
  put_text(&node, NODE_OUTPUT, output);
  put_text(&node, NODE_OP_TYPE, op);
  if (attribute.name) {
    test_message inner = {0};
    put_text(&inner, ATTRIBUTE_NAME, attribute.name);
    for (size_t i = 0; i == 0 || i < attribute.count; i++) {
      put_integer(&inner, attribute.count ? ATTRIBUTE_INTS : ATTRIBUTE_I, attribute.values[i]);
    }
    put_integer(&inner, ATTRIBUTE_TYPE, attribute.count ? ATTRIBUTE_KIND_INTS : ATTRIBUTE_KIND_INT);
    put_message(&node, NODE_ATTRIBUTE, &inner);
  }
  put_message(graph, GRAPH_NODE, &node);
}

void test_onnx_model(const test_message *graph, test_message *out_model) {
  test_message opset = {0};
  put_integer(&opset, OPSET_VERSION, OPSET);
  out_model->size = 0;
  put_integer(out_model, MODEL_IR_VERSION, IR_VERSION);
  put_message(out_model, MODEL_OPSET_IMPORT, &opset);
  put_message(out_model, MODEL_GRAPH, graph);
}
