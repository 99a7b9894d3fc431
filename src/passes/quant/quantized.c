#include "passes/quant/quantized.h"

#include <math.h>

#include "ops/compose.h"
#include "ops/quant/quantize.h"
#include "ops/support.h"
#include "passes/fuse/scaling.h"

bool iq_type_is_byte(iq_type type) {
  return type == IQ_U8 || type == IQ_I8;
}

bool iq_is_quantization(const iq_node *node) {
  return iq_node_is(node, "QuantizeLinear") || iq_node_is(node, "DequantizeLinear") ||
         iq_node_is(node, "DynamicQuantizeLinear") ||
         iq_node_is(node, "org.openvinotoolkit.FakeQuantize");
}

iq_levels iq_levels_of(iq_type type) {
  return type == IQ_I8 ? (iq_levels){1, 0, INT8_MIN, INT8_MAX} : (iq_levels){1, 0, 0, UINT8_MAX};
}

bool iq_read_levels(const iq_node *node, iq_levels *out_levels) {
  bool quantizes = iq_node_is(node, "QuantizeLinear");
  if (!quantizes && !iq_node_is(node, "DequantizeLinear")) {
    return false;
  }
  const iq_value *floats = quantizes ? node->inputs[0] : node->outputs[0];
  const iq_value *levels = quantizes ? node->outputs[0] : node->inputs[0];
  const iq_value *zero_point = iq_node_input(node, 2);
  *out_levels = iq_levels_of(levels->view.type);
  return floats->view.type == IQ_F32 && iq_type_is_byte(levels->view.type) &&
         iq_is_scalar(node->inputs[1], &out_levels->scale) && out_levels->scale > 0 &&
         isnormal((float)out_levels->scale) && isfinite((float)(out_levels->scale * UINT8_MAX)) &&
         (!zero_point || iq_is_scalar(zero_point, &out_levels->zero_point));
}

bool iq_share_levels(const iq_node *a, const iq_node *b, iq_levels *out_levels) {
  iq_levels other;
  return iq_read_levels(a, out_levels) && iq_read_levels(b, &other) &&
         out_levels->scale == other.scale && out_levels->zero_point == other.zero_point &&
         out_levels->lowest == other.lowest;
}

iq_node *iq_quantized_weights(const iq_value *value) {
  iq_node *node = iq_made_by(value, "DequantizeLinear");
  const iq_value *zero_point = iq_operand(node, 2);
  bool matches = iq_gives_floats(node) && node->inputs[0]->constant &&
                 iq_type_is_byte(node->inputs[0]->view.type) && node->inputs[1]->constant &&
                 node->inputs[1]->view.type == IQ_F32 && (!zero_point || zero_point->constant);
  return matches ? node : NULL;
}

int iq_quantized_axis(const iq_node *node) {
  int axis = 0;
  if (iq_view_count(&node->inputs[1]->view) == 1) {
    return IQ_PER_TENSOR;
  }
  iq_linear_attributes stated = iq_linear_attributes_of(node->attributes);
  bool has_axis =
      stated.block_size == 0 &&
      iq_succeeds(iq_normalize_axis(stated.axis, node->inputs[0]->view.shape.rank, &axis));
  return has_axis ? axis : IQ_PER_BLOCK;
}

// A scalar, or else a vector.
static iq_value *emit_flat(iq_builder *builder, iq_value *value) {
  int64_t count = iq_view_count(&value->view);
  return iq_emit(builder, "Reshape", value, iq_emit_integers(builder, &count, count != 1));
}

iq_value *iq_emit_scaled_levels(iq_builder *builder, iq_value *levels, iq_value *scale,
                                iq_value *zero_point, int axis) {
  scale = emit_flat(builder, scale);
  zero_point = zero_point ? emit_flat(builder, zero_point) : NULL;
  // Without a use for the axis, equal nodes get equal attributes and can be merged.
  bool has_axis = scale->view.shape.rank > 0 || (zero_point && zero_point->view.shape.rank > 0);
  return iq_emit_dequantized(builder, levels, scale, zero_point, has_axis ? axis : 0);
}

iq_value *iq_emit_rescaled(iq_rewriter *rewriter, const iq_value *dequantized, int axis,
                           const iq_affine *factors) {
  iq_builder *builder = &rewriter->builder;
  const iq_node *node = dequantized->producer;
  int own_axis = iq_quantized_axis(node);
  axis = factors->count == 1 ? own_axis : axis;
  if (own_axis == IQ_PER_BLOCK || (own_axis != IQ_PER_TENSOR && own_axis != axis) ||
      (node->inputs[1]->constant && !iq_scaling_keeps_range(&node->inputs[1]->view, factors))) {
    return NULL;
  }
  iq_value *flat = iq_emit(builder, "Reshape", factors->constant, iq_emit_list(builder, -1));
  iq_value *scale = iq_emit(builder, factors->inverts ? "Div" : "Mul", node->inputs[1], flat);
  return iq_emit_scaled_levels(builder, node->inputs[0], scale, iq_node_input(node, 2), axis);
}
