#include "ops/infer.h"

#include <stdlib.h>

#include "base/memory/buffer.h"
#include "base/sizes.h"
#include "ops/symbols.h"

iq_status *iq_node_annotate(iq_status *status, const iq_node *node) {
  return iq_status_annotate(status, "node \"%s\" (%s)", node->name, node->op->name);
}

static iq_status *apply_shape_rule(const iq_call *call) {
  IQ_TRY(call->op->shapes(call));
  for (size_t i = 0; i < call->output_count; i++) {
    IQ_TRY(iq_shape_check(&call->outputs[i]->shape));
  }
  return NULL;
}

iq_status *iq_call_bind(const iq_call *call) {
  for (size_t i = 0; i < call->output_count; i++) {
    call->outputs[i]->shape.rank = IQ_UNKNOWN;
  }
  IQ_TRY(apply_shape_rule(call));
  for (size_t i = 0; i < call->output_count; i++) {
    if (iq_view_count(call->outputs[i]) < 0) {
      return iq_error(IQ_INVALID_ARGUMENT, "output %zu would have a negative size", i);
    }
  }
  return NULL;
}

iq_status *iq_call_evaluate(const iq_call *call) {
  for (size_t i = 0; i < call->output_count; i++) {
    if (iq_view_count(call->outputs[i]) > 0) {
      return call->op->evaluate(call);
    }
  }
  return NULL;
}

static iq_status *evaluate_with_scratch(iq_call call) {
  size_t bytes = call.op->scratch_bytes ? call.op->scratch_bytes(&call) : 0;
  call.scratch = iq_buffer_allocate(bytes);
  iq_status *status = call.scratch ? iq_call_evaluate(&call) : iq_out_of_memory();
  iq_buffer_free(call.scratch, bytes);
  return status;
}

static iq_call call_of(const iq_node *node, const iq_view *const *inputs, iq_view *const *outputs) {
  static const iq_stop never;
  return (iq_call){node->op, node->attributes,   inputs, node->input_count,
                   outputs,  node->output_count, NULL,   &never};
}

iq_status *iq_node_evaluate(const iq_node *node, const iq_view *const *inputs, const iq_stop *stop,
                            iq_tensor **out_outputs) {
  size_t count = node->output_count;
  memset(out_outputs, 0, count * sizeof *out_outputs);
  iq_view *views = calloc(count, sizeof(iq_view) + sizeof(iq_view *));
  if (!views) {
    return iq_out_of_memory();
  }
  iq_view **outputs = (iq_view **)(views + count);
  for (size_t i = 0; i < count; i++) {
    views[i].type = node->outputs[i]->view.type;
    outputs[i] = &views[i];
  }
  iq_call call = call_of(node, inputs, outputs);
  call.stop = stop ? stop : call.stop;
  iq_status *status = iq_call_bind(&call);
  for (size_t i = 0; !status && i < count; i++) {
    status = iq_tensor_from_view(&views[i], &out_outputs[i]);
    views[i].data = status ? NULL : out_outputs[i]->view.data;
  }
  status = status ? status : evaluate_with_scratch(call);
  for (size_t i = 0; status && i < count; i++) {
    iq_tensor_release(out_outputs[i]);
    out_outputs[i] = NULL;
  }
  free(views);
  return iq_node_annotate(status, node);
}

static bool has_bit(uint32_t bits, size_t index) {
  return index < 32 && (bits & IQ_INPUT_BIT(index));
}

static bool is_small(const iq_view *view) {
  return iq_view_count(view) >= 0 && iq_view_count(view) <= IQ_SMALL_VALUE_ELEMENTS;
}

// Makes an unknown shape-like input readable, as a list of new symbols.
static bool fill_with_symbols(iq_graph *graph, iq_value *value) {
  if (value->view.data || value->view.type != IQ_I64 || value->view.shape.rank > 1 ||
      !is_small(&value->view) || !value->producer) {
    return true;
  }
  int64_t count = iq_view_count(&value->view);
  int64_t *symbols = iq_arena_allocate(&graph->arena, (size_t)count, sizeof *symbols);
  for (int64_t i = 0; symbols && i < count; i++) {
    symbols[i] = iq_graph_new_symbol(graph);
  }
  value->view.data = symbols;
  value->has_symbols = count > 0;
  return symbols != NULL;
}

bool iq_op_moves_input(const iq_op *op, size_t index) {
  return (op->flags & IQ_OP_MOVES_ELEMENTS) && !has_bit(op->shape_inputs | op->index_inputs, index);
}

// Whether the reference evaluation may run on what is known. `out_symbolic` says whether symbols
// may reach the outputs.
static bool can_evaluate(const iq_node *node, bool *out_symbolic) {
  const iq_op *op = node->op;
  if (!op->evaluate) {
    return false;
  }
  if (op->flags & IQ_OP_READS_SHAPE_ONLY) {
    *out_symbolic = true;
    return (op->flags & IQ_OP_MOVES_ELEMENTS) || iq_view_count(&node->inputs[0]->view) >= 0;
  }
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[i];
    bool is_moved = iq_op_moves_input(op, i);
    if (input && (!input->view.data || (input->has_symbols && !is_moved))) {
      return false;
    }
    *out_symbolic = *out_symbolic || (input && input->has_symbols);
  }
  return true;
}

static iq_status *infer_data(iq_graph *graph, iq_node *node, const iq_call *call) {
  bool symbolic = false;
  bool evaluates = can_evaluate(node, &symbolic);
  for (size_t i = 0; i < node->output_count; i++) {
    evaluates = evaluates && is_small(call->outputs[i]);
  }
  for (size_t i = 0; i < node->output_count; i++) {
    iq_view *output = call->outputs[i];
    if (evaluates) {
      output->data = iq_arena_allocate(&graph->arena, iq_view_bytes(output), 1);
    }
    if (evaluates ? !output->data : !fill_with_symbols(graph, node->outputs[i])) {
      return iq_out_of_memory();
    }
  }
  if (!evaluates) {
    return NULL;
  }
  IQ_TRY(evaluate_with_scratch(*call));
  for (size_t i = 0; symbolic && i < node->output_count; i++) {
    iq_value *output = node->outputs[i];
    for (int64_t j = 0; output->view.type == IQ_I64 && j < iq_view_count(&output->view); j++) {
      output->has_symbols = output->has_symbols || iq_is_symbol(iq_view_integer(&output->view, j));
    }
  }
  return NULL;
}

static iq_status *infer_with(iq_graph *graph, iq_node *node, iq_view *hidden,
                             const iq_view **inputs, iq_view **outputs) {
  const iq_op *op = node->op;
  bool ranks_known = true;
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[i];
    inputs[i] = input ? &input->view : NULL;
    ranks_known = ranks_known && (!input || input->view.shape.rank >= 0);
    if (input && input->has_symbols && has_bit(op->shape_inputs, i) &&
        !(op->flags & IQ_OP_SHAPES_FROM_SYMBOLS)) {
      hidden[i] = (iq_view){input->view.type, input->view.shape, NULL};
      inputs[i] = &hidden[i];
    }
  }
  for (size_t i = 0; i < node->output_count; i++) {
    iq_type type = iq_node_input(node, 0) ? node->inputs[0]->view.type : IQ_TYPE_NONE;
    node->outputs[i]->view = (iq_view){.type = type, .shape.rank = IQ_UNKNOWN};
    node->outputs[i]->has_symbols = false;
    outputs[i] = &node->outputs[i]->view;
  }
  iq_call call = call_of(node, inputs, outputs);
  IQ_TRY(op->types ? op->types(&call) : NULL);
  if (!ranks_known) {
    return NULL;
  }
  IQ_TRY(apply_shape_rule(&call));
  for (size_t i = 0; i < node->output_count; i++) {
    if (!iq_name_output_sizes(graph, node, &outputs[i]->shape)) {
      return iq_out_of_memory();
    }
  }
  return infer_data(graph, node, &call);
}

iq_status *iq_infer_node(iq_graph *graph, iq_node *node) {
  size_t count = node->input_count + node->output_count;
  iq_view *hidden = calloc(count, sizeof(iq_view) + sizeof(iq_view *));
  if (!hidden) {
    return iq_out_of_memory();
  }
  iq_view **views = (iq_view **)(hidden + count);
  iq_status *status =
      infer_with(graph, node, hidden, (const iq_view **)views, views + node->input_count);
  free(hidden);
  return iq_node_annotate(status, node);
}

iq_status *iq_infer_graph(iq_graph *graph) {
  for (size_t i = 0; i < graph->input_count; i++) {
    iq_name_unknown_sizes(graph, &graph->inputs[i].value->view.shape);
  }
  IQ_FOR_EACH_NODE (node, graph) {
    IQ_TRY(iq_infer_node(graph, node));
  }
  return NULL;
}
