// What upgrade.c and legacy.c share.
#pragma once

#include "formats/onnx/reader.h"

#define IQ_EVERY_OPSET INT64_MAX

// An operator whose meaning changed, or which is no longer a node.
typedef struct iq_onnx_rewrite {
  const char *op_name;
  int64_t changed_in;
  void (*emit)(iq_builder *builder, iq_onnx_node *node); // null if only the name differs
  const char *successor; // the operator that takes its place, if that has another name
} iq_onnx_rewrite;

// legacy.c: ends with a null name. It is searched first.
extern const iq_onnx_rewrite iq_onnx_legacy_rewrites[];

// Adds the node as it is, under another name or its own.
void iq_onnx_emit_as(iq_builder *builder, const char *op_name, iq_onnx_node *node);

void iq_onnx_refuse(iq_builder *builder, const iq_onnx_node *node, iq_code code, const char *cause);

// Whether the node has exactly these inputs and one output. If not, the builder fails.
bool iq_onnx_expect_inputs(iq_builder *builder, const iq_onnx_node *node, size_t count);

void iq_onnx_set_input(iq_onnx_node *node, size_t index, iq_value *value);
