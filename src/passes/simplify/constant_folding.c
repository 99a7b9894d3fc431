// Computes at load time what does not depend on the model's inputs.
#include "base/sizes.h"
#include "ops/infer.h"
#include "ops/nn/recurrence.h"
#include "passes/match.h"
#include "passes/quant/quantized.h"
#include "passes/rules.h"

// A result may have more elements than its operands only up to this, which holds a detector's grid.
static const int64_t MOST_GROWN_ELEMENTS = INT64_C(1) << 18;

// Bounds results times operands, for operators whose time is not linear in either.
static const int64_t MOST_ELEMENT_PAIRS = INT64_C(1) << 30;

static bool takes_linear_time(const iq_node *node) {
  return (node->op->flags & (IQ_OP_ELEMENTWISE | IQ_OP_MOVES_ELEMENTS)) ||
         strncmp(node->op->name, "Reduce", strlen("Reduce")) == 0 || iq_is_quantization(node);
}

static bool is_affordable(iq_rewriter *rewriter, const iq_node *node) {
  int64_t read = 0;
  int64_t written = 0;
  size_t bytes = 0;
  for (size_t i = 0; i < node->input_count; i++) {
    read += node->inputs[i] ? iq_view_count(&node->inputs[i]->view) : 0;
  }
  for (size_t i = 0; i < node->output_count; i++) {
    const iq_view *output = &node->outputs[i]->view;
    if (iq_view_count(output) < 0) {
      return false;
    }
    written += iq_view_count(output);
    bytes += iq_view_bytes(output);
  }
  return written <= iq_max(read, MOST_GROWN_ELEMENTS) &&
         (takes_linear_time(node) || written <= MOST_ELEMENT_PAIRS / iq_max(read, 1)) &&
         iq_rewriter_spend(rewriter, bytes);
}

static iq_value *adopt(iq_builder *builder, iq_tensor *tensor) {
  iq_value *value = iq_graph_add_constant(builder->graph, tensor);
  return value ? value : iq_builder_fail(builder, iq_out_of_memory());
}

static iq_value *take_inferred(iq_rewriter *rewriter, const iq_node *node) {
  iq_value **constants = iq_rewriter_allocate(rewriter, node->output_count, sizeof *constants);
  if (!constants) {
    return NULL;
  }
  for (size_t i = 0; i < node->output_count; i++) {
    constants[i] = iq_emit_constant(&rewriter->builder, &node->outputs[i]->view);
  }
  return iq_replace_outputs(rewriter, node, constants);
}

static iq_value *evaluate(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  if (!is_affordable(rewriter, node)) {
    return NULL;
  }
  const iq_value *reshaped = node->op->flags & IQ_OP_RESHAPES ? node->inputs[0] : NULL;
  if (reshaped && iq_constant_is_private(reshaped)) {
    iq_tensor *tensor = iq_tensor_retain(reshaped->constant);
    tensor->view.shape = node->outputs[0]->view.shape;
    return adopt(builder, tensor);
  }
  const iq_view **inputs = iq_rewriter_allocate(rewriter, node->input_count, sizeof *inputs);
  iq_tensor **tensors = iq_rewriter_allocate(rewriter, node->output_count, sizeof *tensors);
  iq_value **constants = iq_rewriter_allocate(rewriter, node->output_count, sizeof *constants);
  if (!inputs || !tensors || !constants) {
    return NULL;
  }
  for (size_t i = 0; i < node->input_count; i++) {
    inputs[i] = node->inputs[i] ? &node->inputs[i]->view : NULL;
  }
  iq_status *status = iq_node_evaluate(node, inputs, NULL, tensors);
  if (status) {
    return iq_builder_fail(builder, status);
  }
  for (size_t i = 0; i < node->output_count; i++) {
    constants[i] = adopt(builder, tensors[i]);
  }
  return iq_replace_outputs(rewriter, node, constants);
}

static iq_value *fold(iq_rewriter *rewriter, iq_node *node) {
  bool all_constant = true;
  bool reads_sizes = (node->op->flags & IQ_OP_READS_SHAPE_ONLY) != 0;
  bool all_inferred = true;
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_value *input = node->inputs[i];
    all_constant = all_constant && (!input || input->constant);
    reads_sizes = reads_sizes || (input && input->has_symbols);
  }
  for (size_t i = 0; i < node->output_count; i++) {
    all_inferred = all_inferred && node->outputs[i]->view.data && !node->outputs[i]->has_symbols;
  }
  // Inference also sees through small quantized weights, whose users must stay as they are.
  if (all_inferred && (all_constant || reads_sizes)) {
    return take_inferred(rewriter, node);
  }
  return all_constant ? evaluate(rewriter, node) : NULL;
}

iq_value *iq_fold_constants(iq_rewriter *rewriter, iq_node *node) {
  return iq_quantized_weights(node->outputs[0]) ? NULL : fold(rewriter, node);
}

static bool multiplies_levels(const iq_node *node) {
  return iq_node_is(node, "MatMul") || iq_node_is(node, "Conv") ||
         (iq_node_is(node, "inferq.Recurrence") &&
          iq_recurrence_attributes_of(node->attributes).quantizes_state);
}

iq_value *iq_fold_dequantization(iq_rewriter *rewriter, iq_node *node) {
  if (!iq_quantized_weights(node->outputs[0])) {
    return NULL;
  }
  IQ_FOR_EACH_USE (use, node->outputs[0]) {
    if (use->index == 1 && multiplies_levels(use->node)) {
      return NULL;
    }
  }
  return fold(rewriter, node);
}
