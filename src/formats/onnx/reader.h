// What the files of the ONNX reader share. Errors stick in `builder.status`, or are returned.
#pragma once

#include "base/table.h"
#include "formats/building.h"
#include "formats/onnx/file/schema.h"
#include "formats/read.h"

typedef struct iq_onnx_reader {
  iq_builder builder;
  iq_arena arena;      // lasts as long as the reading
  iq_arena node_arena; // lasts for one node
  const iq_file *file;
  const iq_reading *reading;
  iq_table functions;
  int depth;               // of the graphs and calls being read
  size_t spent_bytes;      // for iq_onnx_spend
  iq_table external_files; // by resolved path
  iq_file external_file;   // the one that is open
  const char *external_location;
  struct iq_onnx_allowance *external_allowance;
} iq_onnx_reader;

// A node in the form of the file's opset. Its arrays have room for what an upgrade adds.
typedef struct iq_onnx_node {
  const char *op_name;
  iq_value **inputs;
  size_t input_count;
  iq_attribute *attributes;
  size_t attribute_count;
  iq_value **outputs;
  size_t output_count;
  iq_table tensors; // every attribute that is a tensor, by name
} iq_onnx_node;

static inline iq_attributes iq_onnx_node_attributes(const iq_onnx_node *node) {
  return (iq_attributes){node->attributes, node->attribute_count};
}

static inline const iq_attribute *iq_onnx_node_find(const iq_onnx_node *node, const char *name,
                                                    iq_attribute_kind kind) {
  return iq_attribute_find(iq_onnx_node_attributes(node), name, kind);
}

static inline int64_t iq_onnx_node_int(const iq_onnx_node *node, const char *name,
                                       int64_t fallback) {
  return iq_attribute_int(iq_onnx_node_attributes(node), name, fallback);
}

// An attribute that the node has already comes first, and so counts.
static inline void iq_onnx_node_add_default(iq_onnx_node *node, iq_attribute attribute) {
  node->attributes[node->attribute_count++] = attribute;
}

// The constant in an attribute, or null.
static inline iq_value *iq_onnx_node_tensor(const iq_onnx_node *node, const char *name) {
  return iq_table_find(&node->tensors, name, strlen(name));
}

enum {
  IQ_ONNX_SPARE_INPUTS = 4,
  IQ_ONNX_SPARE_ATTRIBUTES = 2
};

// text.c: a terminated copy in which each NUL, and each byte that is not UTF-8, is written as \xNN.
// Null if memory is short.
const char *iq_onnx_text(iq_arena *arena, iq_bytes bytes);

// The same in the reader's arena, for messages. Never null.
const char *iq_onnx_label(iq_onnx_reader *reader, iq_bytes bytes);

// tensor.c
iq_status *iq_onnx_read_type(iq_bytes type_proto, iq_type *out_type);
iq_status *iq_onnx_read_tensor(iq_onnx_reader *reader, iq_bytes tensor, iq_value **out_value);

// A SparseTensorProto, as a dense constant.
iq_status *iq_onnx_read_sparse_tensor(iq_onnx_reader *reader, iq_bytes sparse,
                                      iq_value **out_value);

// external.c: finds a tensor's `size` bytes in reader->external_file, until the next call.
iq_status *iq_onnx_find_external(iq_onnx_reader *reader, iq_bytes tensor, size_t size,
                                 iq_bytes *out_bytes);

// node.c: the name that the registry would know the operator by. Null if memory is short.
const char *iq_onnx_operator_name(iq_arena *arena, iq_bytes domain, iq_bytes type);
bool iq_onnx_is_own_domain(iq_bytes domain);

// census.c: lists every operator that is missing, in one error.
iq_status *iq_onnx_check_operators(iq_onnx_reader *reader, iq_bytes graph);

// model.c: sets the version of ONNX's own domain, if the field's imports name one.
iq_status *iq_onnx_read_opset(iq_bytes message, uint32_t field, int64_t *out_opset);

// upgrade.c: whether iq_onnx_emit knows the operator.
bool iq_onnx_supports(const char *op_name);

// Turns into inputs the attributes that are inputs in the latest opset.
void iq_onnx_move_attributes(iq_builder *builder, int64_t opset, iq_onnx_node *node);

// After that, adds the node in the latest opset's form and sets its outputs.
void iq_onnx_emit(iq_builder *builder, int64_t opset, iq_onnx_node *node);

// ports.c: the ports, the nodes and the constants that they use.
iq_status *iq_onnx_read_graph(iq_onnx_reader *reader, iq_bytes graph, int64_t opset);
