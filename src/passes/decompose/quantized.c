// Quantization and integer products, in the forms that devices have kernels for.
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
