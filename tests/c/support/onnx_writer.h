// Writes small ONNX files, for devices that load a model in another process.
#pragma once

#include "support.h"

// A protobuf message. Zeroed, it is empty.
typedef struct test_message {
  size_t size;
  uint8_t bytes[8192];
} test_message;

// These add to a GraphProto. A size of IQ_UNKNOWN is called "n".
void test_onnx_input(test_message *graph, const char *name, iq_type type, iq_shape shape);
void test_onnx_output(test_message *graph, const char *name, iq_type type, iq_shape shape);
void test_onnx_constant(test_message *graph, const char *name, const iq_view *view);

// One integer if `count` is 0, and otherwise a list. Without a name it is left out.
typedef struct test_onnx_attribute {
  const char *name;
  size_t count;
  int64_t values[IQ_MAX_RANK];
} test_onnx_attribute;

// The inputs end with a null.
void test_onnx_node(test_message *graph, const char *op, const char *const *inputs,
                    const char *output, test_onnx_attribute attribute);

// A ModelProto of opset 13.
void test_onnx_model(const test_message *graph, test_message *out_model);
