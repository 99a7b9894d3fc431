// FlexAttention, whose subgraphs are read into the graph around it.
#include "formats/onnx/control/control.h"
#include "ops/compose.h"

// Keys or values with a head for each of the queries'. A group of adjacent heads shares one.
static iq_value *share_heads(iq_builder *builder, iq_value *shared, iq_value *queries) {
  if (shared->view.shape.dims[1] >= 0 &&
      shared->view.shape.dims[1] == queries->view.shape.dims[1]) {
    return shared;
  }
  iq_value *group =
      iq_emit(builder, "Div", iq_emit_size(builder, queries, 1), iq_emit_size(builder, shared, 1));
  iq_value *heads = iq_emit(builder, "Div", iq_emit_positions(builder, queries, 1), group);
  return iq_emit_gather(builder, shared, heads, 1);
}

static iq_value *emit_scores(iq_builder *builder, iq_value *queries, iq_value *keys,
                             iq_attributes attributes) {
  keys = iq_emit_transposed(builder, share_heads(builder, keys, queries));
  iq_value *scores = iq_emit(builder, "MatMul", queries, keys);
  if (iq_attribute_find(attributes, "scale", IQ_ATTRIBUTE_FLOATS)) {
    return iq_emit_scaled(builder, scores, iq_attribute_float(attributes, "scale", 1));
  }
  iq_value *size = iq_emit_cast(builder, iq_emit_size(builder, queries, 3), scores->view.type);
  return iq_emit(builder, "Div", scores, iq_emit(builder, "Sqrt", size));
}

// Passes the value through a subgraph, if the node has it.
static iq_status *modify(iq_onnx_scope *scope, iq_bytes message, const char *name,
                         iq_value **value) {
  iq_onnx_attribute graph = {{0}};
  iq_status_free(iq_onnx_find_subgraph(scope, message, name, &graph));
  if (!graph.message.data) {
    return NULL;
  }
  iq_value_list outputs = {0};
  iq_status *status =
      iq_onnx_read_subgraph(graph, scope->level, (iq_value_list){value, 1}, &outputs);
  IQ_TRY(iq_status_annotate(status, "%s", name));
  if (outputs.count != 1) {
    return iq_error(IQ_INVALID_MODEL, "%s must have exactly one output", name);
  }
  *value = outputs.items[0];
  return NULL;
}

iq_status *iq_onnx_emit_flex_attention(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node) {
  iq_builder *builder = &scope->reader->builder;
  iq_value **inputs = node->inputs;
  if (node->input_count != 3 || !inputs[0] || !inputs[1] || !inputs[2]) {
    return iq_error(IQ_INVALID_MODEL, "it needs exactly three inputs");
  }
  iq_attributes attributes = iq_onnx_node_attributes(node);
  iq_type type = inputs[0]->view.type;
  iq_value *wide[3];
  for (int i = 0; i < 3; i++) {
    inputs[i] = iq_onnx_assume_rank(builder, inputs[i], 4);
    iq_require_rank(builder, "each input", inputs[i], 4, 4);
    wide[i] = iq_emit_widened(builder, inputs[i]);
  }
  iq_type precision = iq_require_type(builder, attributes, "softmax_precision", wide[0]->view.type);
  iq_value *scores = emit_scores(builder, wide[0], wide[1], attributes);
  scores = iq_emit_cast(builder, scores, precision);
  IQ_TRY(modify(scope, message, "score_mod", &scores));
  scores = iq_emit(builder, "Softmax", scores);
  IQ_TRY(modify(scope, message, "prob_mod", &scores));
  iq_value *result = iq_emit(builder, "MatMul", iq_emit_cast(builder, scores, wide[2]->view.type),
                             share_heads(builder, wide[2], wide[0]));
  result = iq_emit_cast(builder, result, type);
  IQ_TRY(iq_builder_take_status(builder));
  return iq_onnx_take_outputs(node, (iq_value_list){&result, 1});
}
