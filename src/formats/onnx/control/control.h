// What the readers of operators with subgraphs share.
#pragma once

#include "formats/onnx/scope.h"

// The lists are in the reader's arena, and errors stick in its builder.
void iq_onnx_append(iq_onnx_reader *reader, iq_value_list *to, iq_value *value);
void iq_onnx_extend(iq_onnx_reader *reader, iq_value_list *to, iq_value *const *values,
                    size_t count);

// The result, which must start zeroed, has the graph's own message.
iq_status *iq_onnx_find_subgraph(iq_onnx_scope *scope, iq_bytes node, const char *name,
                                 iq_onnx_attribute *out_graph);

// Adds a subgraph's nodes to the level's graph, and appends its outputs.
iq_status *iq_onnx_read_subgraph(iq_onnx_attribute graph, iq_onnx_level *level,
                                 iq_value_list inputs, iq_value_list *outputs);

iq_status *iq_onnx_add_outputs(iq_graph *graph, iq_value_list outputs);

// Adds an If or a Loop with `count` outputs.
iq_status *iq_onnx_emit_control(iq_onnx_reader *reader, const char *op_name, iq_value_list inputs,
                                iq_attributes attributes, size_t count, iq_value_list *out_outputs);

// Gives the file's node as many of the values as it asks for.
iq_status *iq_onnx_take_outputs(iq_onnx_node *node, iq_value_list outputs);

// branch.c
iq_onnx_control iq_onnx_emit_if;

// What makes the branches of an If that stands in `level`.
typedef struct iq_onnx_branches {
  iq_onnx_reader *reader;
  iq_onnx_level *level;

  // Adds the nodes of one branch to the graph of `inner`, and appends its outputs.
  iq_status *(*fill)(void *context, bool holds, iq_onnx_level *inner, iq_value_list *outputs);
  void *context;
} iq_onnx_branches;

// Adds an If, and gives its outputs to the node.
iq_status *iq_onnx_emit_branches(iq_onnx_branches branches, iq_value *condition,
                                 iq_onnx_node *node);

// loop.c
iq_onnx_control iq_onnx_emit_loop;
iq_onnx_control iq_onnx_emit_scan;
iq_onnx_control iq_onnx_emit_sequence_map;

// flex_attention.c
iq_onnx_control iq_onnx_emit_flex_attention;
