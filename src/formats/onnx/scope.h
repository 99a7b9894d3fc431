// The names that a node can see, and the graph that it goes into.
#pragma once

#include "formats/onnx/reader.h"

// A graph that is being built: the model's, or a subgraph inside `outer`.
typedef struct iq_onnx_level {
  iq_graph *graph;
  struct iq_onnx_level *outer;
  iq_table copies;     // of the outer graph's values, by their ids
  iq_value **captures; // the outer values behind the graph's last inputs
  size_t capture_count;
} iq_onnx_level;

// One graph or one call of a function. What is inlined has the level of its surroundings.
typedef struct iq_onnx_scope {
  iq_onnx_reader *reader;
  iq_onnx_level *level;
  int64_t opset;               // of ONNX's own domain
  struct iq_onnx_scope *outer; // whose names are visible too; null for a function
  const iq_table *arguments;   // of the call, by name; null outside functions
  iq_table definitions;        // by the name's exact bytes
} iq_onnx_scope;

// What a name stands for. Initializers are read when first used, and unused ones never. With
// nothing set, it is an input of a function that the call leaves out.
typedef struct iq_onnx_definition {
  iq_value *value;
  struct iq_onnx_pending *producer;
  iq_bytes initializer;
  bool is_sparse; // the initializer is a SparseTensorProto
} iq_onnx_definition;

// An attribute's message, and the scope in which it was written. Without data if it is absent.
typedef struct iq_onnx_attribute {
  iq_bytes message;
  iq_onnx_scope *scope;
} iq_onnx_attribute;

// ---- scope.c ----

// Looks in this scope alone. Null if the name is not there.
iq_onnx_definition *iq_onnx_find(const iq_onnx_scope *scope, iq_bytes name);
iq_status *iq_onnx_define(iq_onnx_scope *scope, iq_bytes name, iq_onnx_definition meaning);
iq_status *iq_onnx_define_initializers(iq_onnx_scope *scope, iq_bytes graph);

// The value in the scope's graph, or null if it is left out.
iq_status *iq_onnx_resolve(iq_onnx_scope *scope, iq_bytes name, iq_value **out_value);

// A value of the graph around `level`, as its own graph sees it. Null if memory is short.
iq_value *iq_onnx_capture(iq_onnx_reader *reader, iq_onnx_level *level, iq_value *outer);

// Follows a reference to an attribute of the call, if that is what the message holds.
iq_onnx_attribute iq_onnx_follow(iq_onnx_scope *scope, iq_bytes attribute);

// Counts bytes of the file that are read once more, and fails past the limit.
iq_status *iq_onnx_spend(iq_onnx_reader *reader, size_t bytes);

// ---- graph.c ----

// Adds the nodes in a field of a graph or a function.
iq_status *iq_onnx_add_nodes(iq_onnx_scope *scope, iq_bytes graph, uint32_t field);

// Adds a node that a subgraph needs before its turn, unless it has been started.
iq_status *iq_onnx_add_early(iq_onnx_scope *scope, struct iq_onnx_pending *node);

// ---- node.c ----

// All but subgraphs.
iq_status *iq_onnx_read_attributes(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node);

// ---- function.c ----

iq_status *iq_onnx_index_functions(iq_onnx_reader *reader, iq_bytes model);

// Sets the function that a node calls, or null.
iq_status *iq_onnx_find_function(iq_onnx_reader *reader, iq_bytes node, iq_bytes **out_function);
iq_status *iq_onnx_inline(iq_onnx_scope *caller, iq_bytes call, iq_bytes function,
                          iq_onnx_node *node);

// ---- ranks.c ----

// The value itself if its rank is known. Otherwise it has `rank`, which each run checks.
iq_value *iq_onnx_assume_rank(iq_builder *builder, iq_value *value, int rank);

typedef void iq_onnx_emitter(iq_builder *builder, int64_t opset, iq_onnx_node *node);

// Calls `emit`. If that needs the unknown rank of an input, calls it again for each possible rank,
// and lets the run choose. Errors stick in the builder.
void iq_onnx_emit_for_any_rank(const iq_onnx_scope *scope, iq_onnx_emitter *emit,
                               iq_onnx_node *node);

// ---- special.c ----

// Like iq_onnx_emit, for operands of any type.
void iq_onnx_emit_any(iq_builder *builder, int64_t opset, iq_onnx_node *node);

// The item of an optional. Anything else, even null, stays as it is.
iq_value *iq_onnx_unwrap(iq_builder *builder, iq_value *value);

// ---- control.c ----

// Adds a node that has subgraphs, and sets its outputs.
typedef iq_status *iq_onnx_control(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node);

// Null for any other operator.
iq_onnx_control *iq_onnx_find_control(const char *op_name);
