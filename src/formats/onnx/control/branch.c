// If. A condition that is known while reading selects its branch then.
#include "formats/onnx/control/control.h"
#include "ops/control/control.h"

static const char *const branch_names[] = {"then_branch", "else_branch"};

static iq_status *add_branch(iq_onnx_branches branches, bool holds, iq_onnx_level *level,
                             iq_value_list *operands, iq_attribute *attribute) {
  iq_onnx_reader *reader = branches.reader;
  iq_value_list outputs = {0};
  iq_status *status = branches.fill(branches.context, holds, level, &outputs);
  if (iq_branch_failure_can_wait(status)) {
    attribute->kind = IQ_ATTRIBUTE_STRING;
    attribute->data = iq_arena_string(&reader->arena, iq_status_message(status));
    iq_status_free(status);
    return attribute->data ? NULL : iq_out_of_memory();
  }
  IQ_TRY(iq_status_annotate(status, "%s", attribute->name));
  iq_onnx_extend(reader, operands, level->captures, level->capture_count);
  attribute->kind = IQ_ATTRIBUTE_GRAPH;
  attribute->data = level->graph;
  return iq_onnx_add_outputs(level->graph, outputs);
}

static iq_status *emit_both_branches(iq_onnx_branches branches, iq_value *condition,
                                     iq_onnx_node *node, iq_onnx_level *levels) {
  iq_value_list operands = {0};
  iq_attribute attributes[] = {{branch_names[0]}, {branch_names[1]}};
  iq_onnx_append(branches.reader, &operands, condition);
  IQ_TRY(iq_builder_take_status(&branches.reader->builder));
  IQ_TRY(add_branch(branches, true, &levels[0], &operands, &attributes[0]));
  IQ_TRY(add_branch(branches, false, &levels[1], &operands, &attributes[1]));
  size_t sound = attributes[0].kind == IQ_ATTRIBUTE_GRAPH ? 0 : 1;
  if (attributes[sound].kind != IQ_ATTRIBUTE_GRAPH) {
    return iq_error(IQ_INVALID_ARGUMENT, "neither branch can run: %s",
                    (const char *)attributes[0].data);
  }
  iq_value_list outputs = {0};
  IQ_TRY(iq_onnx_emit_control(branches.reader, "If", operands, (iq_attributes){attributes, 2},
                              levels[sound].graph->output_count, &outputs));
  return iq_onnx_take_outputs(node, outputs);
}

iq_status *iq_onnx_emit_branches(iq_onnx_branches branches, iq_value *condition,
                                 iq_onnx_node *node) {
  iq_onnx_level levels[] = {{iq_graph_create(), branches.level},
                            {iq_graph_create(), branches.level}};
  iq_status *status = levels[0].graph && levels[1].graph
                          ? emit_both_branches(branches, condition, node, levels)
                          : iq_out_of_memory();
  iq_graph_release(levels[0].graph);
  iq_graph_release(levels[1].graph);
  return status;
}

static iq_status *read_branch(void *context, bool holds, iq_onnx_level *level,
                              iq_value_list *outputs) {
  const iq_onnx_attribute *graphs = context;
  return iq_onnx_read_subgraph(graphs[!holds], level, (iq_value_list){0}, outputs);
}

static iq_status *inline_branch(iq_onnx_scope *scope, iq_onnx_attribute *graphs,
                                iq_onnx_node *node) {
  iq_value *condition = node->inputs[0];
  int64_t holds = iq_view_integer(&condition->view, 0);
  if (!condition->constant) {
    iq_emit_with(&scope->reader->builder, "inferq.Assumption", IQ_VALUES(condition),
                 IQ_ATTRIBUTES(IQ_INT("value", holds)));
  }
  iq_value_list outputs = {0};
  iq_status *status = read_branch(graphs, holds, scope->level, &outputs);
  IQ_TRY(iq_status_annotate(status, "%s", branch_names[!holds]));
  return iq_onnx_take_outputs(node, outputs);
}

iq_status *iq_onnx_emit_if(iq_onnx_scope *scope, iq_bytes message, iq_onnx_node *node) {
  if (node->input_count != 1 || !node->inputs[0]) {
    return iq_error(IQ_INVALID_MODEL, "it needs exactly one input");
  }
  iq_onnx_attribute graphs[2] = {0};
  IQ_TRY(iq_onnx_find_subgraph(scope, message, branch_names[0], &graphs[0]));
  IQ_TRY(iq_onnx_find_subgraph(scope, message, branch_names[1], &graphs[1]));
  const iq_view *condition = &node->inputs[0]->view;
  if (condition->data && condition->type == IQ_BOOL && iq_view_count(condition) == 1) {
    return inline_branch(scope, graphs, node);
  }
  iq_onnx_branches branches = {scope->reader, scope->level, read_branch, graphs};
  return iq_onnx_emit_branches(branches, node->inputs[0], node);
}
