// Moves DequantizeLinear down to its product and QuantizeLinear up to its producer, so that what
// lies between them handles bytes.
#include "ops/compose.h"
#include "ops/layout/index.h"
#include "passes/quant/quantized.h"
#include "passes/rules.h"

// Whether the node only picks elements, and picks the same ones from levels as from floats.
static bool commutes_with_levels(const iq_node *node) {
  return node && node->output_count == 1 &&
         ((node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Transpose") ||
          iq_node_is(node, "Slice") || iq_node_is(node, "MaxPool"));
}

// Where an axis of the node's constant input is in its output, or IQ_UNKNOWN.
static int moved_axis(const iq_node *node, int axis) {
  const iq_shape *from = &node->inputs[0]->view.shape;
  const iq_shape *to = &node->outputs[0]->view.shape;
  int order[IQ_MAX_RANK] = {0};
  bool transposes = iq_match_transpose(node, order);
  for (int i = 0; i < to->rank; i++) {
    bool survives = (node->op->flags & IQ_OP_RESHAPES) && to->dims[i] == from->dims[axis] &&
                    iq_shape_product(to, 0, i) == iq_shape_product(from, 0, axis);
    if (transposes ? order[i] == axis : survives) {
      return i;
    }
  }
  return IQ_UNKNOWN;
}

iq_value *iq_sink_dequantization(iq_rewriter *rewriter, iq_node *node) {
  const iq_node *dequantize = iq_made_by(iq_operand(node, 0), "DequantizeLinear");
  iq_levels levels;
  if (!dequantize || !commutes_with_levels(node)) {
    return NULL;
  }
  int axis = iq_quantized_axis(dequantize);
  if (axis == IQ_PER_TENSOR &&
      (!iq_node_is(node, "MaxPool") || iq_read_levels(dequantize, &levels))) {
    return iq_emit_copy(rewriter, dequantize, 0,
                        iq_emit_copy(rewriter, node, 0, dequantize->inputs[0]));
  }
  axis = axis >= 0 && iq_quantized_weights(node->inputs[0]) ? moved_axis(node, axis) : IQ_UNKNOWN;
  if (axis < 0) {
    return NULL;
  }
  return iq_emit_scaled_levels(&rewriter->builder,
                               iq_emit_copy(rewriter, node, 0, dequantize->inputs[0]),
                               dequantize->inputs[1], iq_node_input(dequantize, 2), axis);
}

// A parameter of every gathered row, shaped to broadcast along it.
static iq_value *emit_gathered(iq_rewriter *rewriter, const iq_node *gather, iq_value *parameter) {
  iq_builder *builder = &rewriter->builder;
  int following = gather->inputs[0]->view.shape.rank - 1;
  iq_value *column = iq_emit_column(builder, iq_emit_cast(builder, parameter, IQ_F32), following);
  return iq_emit_copy(rewriter, gather, 0, column);
}

// An embedding table stays in bytes.
iq_value *iq_gather_levels(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  const iq_node *table = iq_quantized_weights(iq_operand(node, 0));
  if (!table || !iq_node_is(node, "Gather") || !iq_gives_floats(node) ||
      node->inputs[1]->constant || iq_gather_axis(node->attributes) != 0) {
    return NULL;
  }
  int axis = iq_quantized_axis(table);
  double number = 0;
  iq_value *zero_point = iq_node_input(table, 2);
  zero_point = iq_is_uniform(zero_point, &number) && number == 0 ? NULL : zero_point;
  bool needs_zeros = iq_gather_is_lenient(node->attributes);
  if (axis == IQ_PER_BLOCK || (axis != 0 && zero_point && needs_zeros)) {
    return NULL;
  }
  iq_value *rows = iq_emit_copy(rewriter, node, 0, table->inputs[0]);
  if (axis != 0) {
    int added = node->outputs[0]->view.shape.rank - table->inputs[0]->view.shape.rank;
    return iq_emit_scaled_levels(builder, rows, table->inputs[1], zero_point, axis + added);
  }
  rows = iq_emit_cast(builder, rows, IQ_F32);
  if (zero_point) {
    rows = iq_emit(builder, "Sub", rows, emit_gathered(rewriter, node, zero_point));
  }
  return iq_emit(builder, "Mul", rows, emit_gathered(rewriter, node, table->inputs[1]));
}

iq_value *iq_lift_quantization(iq_rewriter *rewriter, iq_node *node) {
  iq_levels levels;
  if (!iq_node_is(node, "QuantizeLinear") || !iq_read_levels(node, &levels)) {
    return NULL;
  }
  const iq_node *above = node->inputs[0]->producer;
  // If the floats are needed anyway, nothing is saved, and a Slice would have more to quantize.
  if (!commutes_with_levels(above) || !iq_value_sole_user(above->outputs[0]) ||
      !iq_value_sole_user(above->inputs[0])) {
    return NULL;
  }
  return iq_emit_copy(rewriter, above, 0, iq_emit_copy(rewriter, node, 0, above->inputs[0]));
}

iq_value *iq_cancel_requantization(iq_rewriter *rewriter, iq_node *node) {
  (void)rewriter;
  const iq_node *dequantize = iq_made_by(iq_operand(node, 0), "DequantizeLinear");
  iq_levels levels;
  return iq_node_is(node, "QuantizeLinear") && iq_share_levels(dequantize, node, &levels)
             ? dequantize->inputs[0]
             : NULL;
}

// Each user gets a DequantizeLinear of its own, which a device can then take into that user.
iq_value *iq_unshare_dequantization(iq_rewriter *rewriter, iq_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    const iq_node *shared = iq_made_by(node->inputs[i], "DequantizeLinear");
    if (shared && !iq_value_sole_user(node->inputs[i])) {
      iq_value *own = iq_emit_copy(rewriter, shared, 0, shared->inputs[0]);
      if (!rewriter->builder.status) {
        iq_node_set_input(node, i, own);
      }
    }
  }
  return NULL;
}
