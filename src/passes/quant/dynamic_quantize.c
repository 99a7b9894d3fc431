// Puts DynamicQuantizeLinear back together, which IR decomposes.
#include "passes/quant/quantized.h"
#include "passes/rules.h"

// The other operand of a node that has `number` as one of its two, or null.
static iq_value *beside_number(const iq_node *node, double number) {
  for (size_t side = 0; node && node->input_count == 2 && side < 2; side++) {
    double found = 0;
    if (iq_is_scalar(node->inputs[side], &found) && iq_is_near(found, number)) {
      return node->inputs[1 - side];
    }
  }
  return NULL;
}

// The x of Cast(Clip(x, 0, 255)) to u8, or null.
static iq_value *under_saturation(const iq_value *bytes) {
  const iq_node *clip = iq_made_by(iq_operand(iq_made_by(bytes, "Cast"), 0), "Clip");
  bool matches = clip && bytes->view.type == IQ_U8 && iq_scalar_is(iq_operand(clip, 1), 0) &&
                 iq_scalar_is(iq_operand(clip, 2), UINT8_MAX);
  return matches ? clip->inputs[0] : NULL;
}

static const iq_node *rounded_quotient(const iq_value *value) {
  return iq_made_by(iq_operand(iq_made_by(value, "Round"), 0), "Div");
}

// Whether the value is the greatest or least of 0 and all the input's elements.
static bool is_extreme(const iq_value *value, const iq_value *input, const char *comparison,
                       const char *reduction) {
  const iq_node *node = iq_made_by(beside_number(iq_made_by(value, comparison), 0), reduction);
  return node && node->inputs[0] == input && value->view.shape.rank == 0;
}

iq_value *iq_fuse_dynamic_quantization(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  const iq_node *sum = iq_made_by(under_saturation(node->outputs[0]), "Add");
  const iq_node *levels = rounded_quotient(iq_operand(sum, 0));
  iq_value *input = beside_number(iq_made_by(iq_operand(levels, 0), "Mul"), UINT8_MAX);
  const iq_node *span = iq_made_by(iq_operand(levels, 1), "Sub");
  iq_value *zero_point = iq_operand(iq_made_by(iq_operand(sum, 1), "Cast"), 0);
  const iq_node *offset = rounded_quotient(under_saturation(zero_point));
  const iq_node *negation = iq_made_by(iq_operand(offset, 0), "Sub");
  iq_value *scale = iq_operand(offset, 1);
  if (!input || !iq_gives_floats(span) || !iq_scalar_is(iq_operand(negation, 0), 0) ||
      negation->inputs[1] != span->inputs[1] ||
      beside_number(iq_made_by(scale, "Mul"), 1.0 / UINT8_MAX) != span->outputs[0] ||
      !is_extreme(span->inputs[0], input, "Max", "ReduceMax") ||
      !is_extreme(span->inputs[1], input, "Min", "ReduceMin") || zero_point->view.shape.rank != 0 ||
      !iq_shape_equal(&input->view.shape, &node->outputs[0]->view.shape)) {
    return NULL;
  }
  // The scale is the earliest of the three results, and may already have users.
  builder->before = scale->producer;
  iq_value *results[3];
  iq_emit_many(builder, "DynamicQuantizeLinear", IQ_VALUES(input), IQ_NO_ATTRIBUTES, results, 3);
  if (!builder->status) {
    iq_graph_replace_uses(builder->graph, scale, results[1]);
    iq_graph_replace_uses(builder->graph, zero_point, results[2]);
  }
  return results[0];
}
