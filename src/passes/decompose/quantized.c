// Quantization and integer products, in the forms that devices have kernels for.
#include "passes/quant/quantized.h"
#include "ops/compose.h"
#include "ops/quant/quantize.h"
#include "passes/decompose/decompose.h"

// A scale or a zero point as f32, shaped to broadcast against the input. Null stays null.
static iq_value *spread(iq_builder *builder, iq_value *input, iq_value *parameter, int axis,
                        int64_t block) {
  if (!parameter) {
    return NULL;
  }
  parameter = iq_emit_cast(builder, parameter, IQ_F32);
  if (iq_view_count(&parameter->view) == 1) {
    return iq_emit(builder, "Squeeze", parameter);
  }
  if (block == 0) {
    return iq_emit_column(builder, parameter, input->view.shape.rank - 1 - axis);
  }
  iq_value *blocks = iq_emit(builder, "Div", iq_emit_positions(builder, input, axis),
                             iq_emit_list(builder, block));
  return iq_emit_gather(builder, parameter, blocks, axis);
}

iq_value *iq_decompose_quantization(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *input = node->inputs[0];
  iq_value *zero_point = iq_node_input(node, 2);
  const iq_shape *shape = &input->view.shape;
  iq_linear_attributes stated = iq_linear_attributes_of(node->attributes);
  int64_t count = iq_view_count(&node->inputs[1]->view);
  // Sizes that are not known might not match, which the arithmetic would not always refuse.
  if (count <= 0 || shape->rank < 0 || (zero_point && iq_view_count(&zero_point->view) != count)) {
    return NULL;
  }
  int axis = count == 1 ? 0 : (int)(stated.axis < 0 ? stated.axis + shape->rank : stated.axis);
  if (count > 1 && (stated.block_size ? iq_shape_count(shape) : shape->dims[axis]) < 0) {
    return NULL;
  }
  iq_value *scale = spread(builder, input, node->inputs[1], axis, stated.block_size);
  zero_point = spread(builder, input, zero_point, axis, stated.block_size);
  if (iq_node_is(node, "DequantizeLinear")) {
    iq_value *steps = iq_emit_cast(builder, input, IQ_F32);
    steps = zero_point ? iq_emit(builder, "Sub", steps, zero_point) : steps;
    return iq_emit(builder, "Mul", steps, scale);
  }
  iq_value *steps = iq_emit(builder, "Round", iq_emit(builder, "Div", input, scale));
  return iq_emit(builder, "QuantizeLinear", iq_emit_sum(builder, steps, zero_point),
                 iq_emit_scalar(builder, IQ_F32, 1),
                 iq_emit_scalar(builder, node->outputs[0]->view.type, 0));
}

// Adds 128 to one operand of an integer product, and to its zero point.
static iq_value *make_unsigned(iq_builder *builder, const iq_node *node, int index) {
  iq_value *operands[] = {node->inputs[0], node->inputs[1], iq_node_input(node, 2),
                          iq_node_input(node, 3)};
  for (int i = index; i < 4; i += 2) {
    iq_value *shift = iq_emit_scalar(builder, IQ_U8, -INT8_MIN);
    operands[i] =
        iq_emit_sum(builder, operands[i] ? iq_emit_cast(builder, operands[i], IQ_U8) : NULL, shift);
  }
  return iq_emit_with(builder, node->op->name, (iq_values){operands, 4}, node->attributes);
}

iq_value *iq_make_left_unsigned(iq_rewriter *rewriter, iq_node *node) {
  return make_unsigned(&rewriter->builder, node, 0);
}

iq_value *iq_make_right_unsigned(iq_rewriter *rewriter, iq_node *node) {
  return make_unsigned(&rewriter->builder, node, 1);
}

iq_value *iq_decompose_integer_product(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *operands[2];
  for (size_t i = 0; i < 2; i++) {
    operands[i] = iq_emit_cast(builder, node->inputs[i], IQ_I32);
    if (iq_node_input(node, 2 + i)) {
      // The left operand's vector has one for each row.
      iq_value *zero_point = iq_emit_column(builder, node->inputs[2 + i], i == 0);
      operands[i] = iq_emit(builder, "Sub", operands[i], iq_emit_cast(builder, zero_point, IQ_I32));
    }
  }
  return iq_emit(builder, "MatMul", operands[0], operands[1]);
}

// QuantizeLinear saturates, so a window of only padding gets the type's lowest number.
iq_value *iq_decompose_byte_pool(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  iq_value *one = iq_emit_scalar(builder, IQ_F32, 1);
  iq_value *floats = iq_emit(builder, "DequantizeLinear", node->inputs[0], one);
  return iq_emit(builder, "QuantizeLinear", iq_emit_copy(rewriter, node, 0, floats), one,
                 iq_emit_scalar(builder, node->inputs[0]->view.type, 0));
}

// Whether the value is DequantizeLinear of bytes, with one scale or with one for each place along
// `axis`.
static bool has_levels(const iq_value *value, int axis) {
  const iq_node *node = iq_made_by(value, "DequantizeLinear");
  if (!iq_gives_floats(node) || !iq_type_is_byte(node->inputs[0]->view.type) ||
      node->inputs[1]->view.type != IQ_F32) {
    return false;
  }
  const iq_value *zero_point = iq_node_input(node, 2);
  int64_t count = iq_view_count(&node->inputs[1]->view);
  return (!zero_point || iq_view_count(&zero_point->view) == count) &&
         (count == 1 || (count > 1 && axis >= 0 && iq_quantized_axis(node) == axis &&
                         value->view.shape.dims[axis] == count));
}

// The axis of the right operand that becomes the result's features.
static int feature_axis(const iq_node *product) {
  return iq_node_is(product, "Conv") ? 0 : product->inputs[1]->view.shape.rank - 1;
}

static bool is_unscaled(const iq_value *levels) {
  double scale = 0;
  return iq_is_uniform(levels->producer->inputs[1], &scale) && scale == 1;
}

bool iq_has_scaled_levels(const iq_node *product) {
  const iq_value *left = product->inputs[0];
  const iq_value *right = product->inputs[1];
  return !iq_node_input(product, 2) && right->view.shape.rank >= 2 &&
         has_levels(left, IQ_PER_TENSOR) && has_levels(right, feature_axis(product)) &&
         !(is_unscaled(left) && is_unscaled(right));
}

// The levels less their zero points.
static iq_value *emit_unscaled(iq_builder *builder, const iq_node *dequantize) {
  iq_value *zero_point = iq_node_input(dequantize, 2);
  double number = 0;
  if (iq_is_uniform(zero_point, &number)) {
    zero_point = iq_emit_scalar(builder, zero_point->view.type, number);
  }
  iq_view form = {IQ_F32, zero_point ? zero_point->view.shape : (iq_shape){0}};
  iq_value *ones = iq_emit_constant(builder, &form);
  for (int64_t i = 0; !builder->status && i < iq_view_count(&form); i++) {
    ((float *)ones->view.data)[i] = 1;
  }
  return iq_emit_with(builder, "DequantizeLinear",
                      IQ_VALUES(dequantize->inputs[0], ones, zero_point), dequantize->attributes);
}

iq_value *iq_decompose_scaled_levels(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  const iq_node *left = node->inputs[0]->producer;
  const iq_node *right = node->inputs[1]->producer;
  iq_value *scale = iq_emit(builder, "Mul", iq_emit(builder, "Squeeze", left->inputs[1]),
                            iq_emit(builder, "Squeeze", right->inputs[1]));
  if (iq_node_is(node, "Conv")) {
    scale = iq_emit_column(builder, scale, node->inputs[1]->view.shape.rank - 2);
  }
  iq_value *operands[2] = {emit_unscaled(builder, left)};
  operands[1] = emit_unscaled(builder, right);
  iq_value *sums =
      iq_emit_with(builder, node->op->name, (iq_values){operands, 2}, node->attributes);
  return iq_emit(builder, "Mul", sums, scale);
}

bool iq_dequantizes_early(const iq_node *layer) {
  const iq_node *weights = iq_quantized_weights(layer->inputs[1]);
  return weights && layer->previous != weights;
}

iq_value *iq_dequantize_late(iq_rewriter *rewriter, iq_node *node) {
  const iq_node *weights = node->inputs[1]->producer;
  return iq_emit_copy(rewriter, node, 1, iq_emit_copy(rewriter, weights, 0, weights->inputs[0]));
}
