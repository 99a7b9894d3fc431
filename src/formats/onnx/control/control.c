#include "formats/onnx/control/control.h"

#include "base/sizes.h"

void iq_onnx_append(iq_onnx_reader *reader, iq_value_list *to, iq_value *value) {
  iq_value_list_append(&reader->builder, &reader->arena, to, value);
}

void iq_onnx_extend(iq_onnx_reader *reader, iq_value_list *to, iq_value *const *values,
                    size_t count) {
  for (size_t i = 0; i < count; i++) {
    iq_onnx_append(reader, to, values[i]);
  }
}

iq_status *iq_onnx_find_subgraph(iq_onnx_scope *scope, iq_bytes node, const char *name,
                                 iq_onnx_attribute *out_graph) {
  for (iq_bytes attribute; iq_wire_next_bytes(&node, NODE_ATTRIBUTE, &attribute);) {
    if (iq_bytes_equal(iq_wire_bytes(attribute, ATTRIBUTE_NAME), name)) {
      *out_graph = iq_onnx_follow(scope, attribute);
      out_graph->message = iq_wire_bytes(out_graph->message, ATTRIBUTE_G);
    }
  }
  return out_graph->message.data ? NULL : iq_error(IQ_INVALID_MODEL, "it has no %s", name);
}

static iq_status *define_inputs(iq_onnx_scope *scope, iq_bytes graph, iq_value_list inputs) {
  size_t count = 0;
  for (iq_bytes info; iq_wire_next_bytes(&graph, GRAPH_INPUT, &info); count++) {
    iq_bytes name = iq_wire_bytes(info, VALUE_INFO_NAME);
    if (count < inputs.count) {
      IQ_TRY(iq_onnx_define(scope, name, (iq_onnx_definition){inputs.items[count]}));
    } else if (!iq_onnx_find(scope, name)) {
      // Old files list initializers here too.
      return iq_error(IQ_INVALID_MODEL, "it takes more than the %zu inputs given", inputs.count);
    }
  }
  if (count < inputs.count) {
    return iq_error(IQ_INVALID_MODEL, "it takes %zu inputs but is given %zu", count, inputs.count);
  }
  return NULL;
}

iq_status *iq_onnx_read_subgraph(iq_onnx_attribute graph, iq_onnx_level *level,
                                 iq_value_list inputs, iq_value_list *outputs) {
  iq_onnx_scope *writer = graph.scope;
  iq_onnx_reader *reader = writer->reader;
  iq_onnx_scope scope = {reader, level, writer->opset, writer, writer->arguments};
  IQ_TRY(iq_builder_take_status(&reader->builder));
  IQ_TRY(iq_onnx_define_initializers(&scope, graph.message));
  IQ_TRY(define_inputs(&scope, graph.message, inputs));
  IQ_TRY(iq_onnx_add_nodes(&scope, graph.message, GRAPH_NODE));
  for (iq_bytes info; iq_wire_next_bytes(&graph.message, GRAPH_OUTPUT, &info);) {
    iq_value *value = NULL;
    IQ_TRY(iq_onnx_resolve(&scope, iq_wire_bytes(info, VALUE_INFO_NAME), &value));
    IQ_TRY(value ? NULL : iq_error(IQ_INVALID_MODEL, "one of its outputs is left out"));
    iq_onnx_append(reader, outputs, value);
  }
  return iq_builder_take_status(&reader->builder);
}

iq_status *iq_onnx_add_outputs(iq_graph *graph, iq_value_list outputs) {
  for (size_t i = 0; i < outputs.count; i++) {
    IQ_TRY_ALLOCATION(iq_graph_add_output(graph, outputs.items[i], NULL));
  }
  return NULL;
}

iq_status *iq_onnx_take_outputs(iq_onnx_node *node, iq_value_list outputs) {
  if (node->output_count > outputs.count) {
    return iq_error(IQ_INVALID_MODEL, "it has %zu outputs but its subgraph gives %zu",
                    node->output_count, outputs.count);
  }
  for (size_t i = 0; i < node->output_count; i++) {
    node->outputs[i] = outputs.items[i];
  }
  return NULL;
}

iq_status *iq_onnx_emit_control(iq_onnx_reader *reader, const char *op_name, iq_value_list inputs,
                                iq_attributes attributes, size_t count,
                                iq_value_list *out_outputs) {
  iq_value **outputs = iq_arena_allocate(&reader->arena, count, sizeof *outputs);
  IQ_TRY_ALLOCATION(outputs);
  *out_outputs = (iq_value_list){outputs, count};
  iq_emit_many(&reader->builder, op_name, iq_values_of(inputs), attributes, outputs, count);
  return iq_builder_take_status(&reader->builder);
}

iq_onnx_control *iq_onnx_find_control(const char *op_name) {
  static const struct {
    const char *op_name;
    iq_onnx_control *emit;
  } all[] = {{"If", iq_onnx_emit_if},
             {"Loop", iq_onnx_emit_loop},
             {"Scan", iq_onnx_emit_scan},
             {"SequenceMap", iq_onnx_emit_sequence_map},
             {"ai.onnx.preview.FlexAttention", iq_onnx_emit_flex_attention}};
  for (size_t i = 0; i < IQ_COUNT_OF(all); i++) {
    if (strcmp(op_name, all[i].op_name) == 0) {
      return all[i].emit;
    }
  }
  return NULL;
}
