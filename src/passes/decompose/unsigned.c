// For int8 products that take unsigned activations. Adding 128 to a signed tensor's zero point,
// where it is made and wherever it is read, gives the same real values in unsigned bytes.
#include "ops/infer.h"
#include "ops/quant/quantize.h"
#include "passes/decompose/decompose.h"
#include "passes/match.h"

enum {
  MAX_MOVES = 8
};

static bool has_one_zero_point(const iq_node *node) {
  return iq_is_scalar(iq_node_input(node, 2), &(double){0});
}

static bool is_only_dequantized(const iq_value *value, bool (*moves)(const iq_node *), int depth) {
  bool is_only = value->port_count == 0 && depth <= MAX_MOVES;
  for (const iq_use *use = value->uses; use && is_only; use = use->next) {
    const iq_node *user = use->node;
    is_only =
        (user->op->flags & IQ_OP_READS_SHAPE_ONLY) ||
        (use->index == 0 && iq_node_is(user, "DequantizeLinear") && has_one_zero_point(user)) ||
        (use->index == 0 && user->output_count == 1 && moves(user) &&
         is_only_dequantized(user->outputs[0], moves, depth + 1));
  }
  return is_only;
}

static void shift_zero_point(iq_builder *builder, iq_node *node) {
  double shifted = iq_view_float(&node->inputs[2]->view, 0) - INT8_MIN;
  iq_value *zero_point = iq_emit_scalar(builder, IQ_U8, shifted);
  if (!builder->status) {
    iq_node_set_input(node, 2, zero_point);
  }
}

static void shift_readers(iq_builder *builder, const iq_value *value) {
  IQ_FOR_EACH_USE (use, value) {
    if (iq_node_is(use->node, "DequantizeLinear")) {
      shift_zero_point(builder, use->node);
    } else if (!(use->node->op->flags & IQ_OP_READS_SHAPE_ONLY)) {
      shift_readers(builder, use->node->outputs[0]);
    }
  }
}

iq_status *iq_make_activations_unsigned(iq_graph *graph, bool (*moves)(const iq_node *node)) {
  iq_builder builder = {graph};
  bool changed = false;
  IQ_FOR_EACH_NODE (node, graph) {
    if (iq_node_is(node, "QuantizeLinear") && node->outputs[0]->view.type == IQ_I8 &&
        has_one_zero_point(node) && !iq_linear_attributes_of(node->attributes).output_type &&
        is_only_dequantized(node->outputs[0], moves, 0)) {
      shift_zero_point(&builder, node);
      shift_readers(&builder, node->outputs[0]);
      changed = true;
    }
  }
  IQ_TRY(builder.status);
  return changed ? iq_infer_graph(graph) : NULL;
}
