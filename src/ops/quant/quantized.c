// Operators on quantized tensors. Each becomes its float operator between DequantizeLinear and
// QuantizeLinear, the one form that devices turn into integer arithmetic.
#include "ops/compose.h"
#include "ops/core/convert.h"
#include "ops/registry.h"
#include "tensor/narrow.h"

// The first version of Softmax that works on one axis, and not on all from that axis on.
enum {
  SINGLE_AXIS_SOFTMAX_OPSET = 13
};

// For parameters that follow optional inputs, and so are not covered by min_inputs.
static iq_value *required(iq_builder *builder, iq_values inputs, size_t index) {
  iq_value *value = iq_values_at(inputs, index);
  return value ? value
               : iq_builder_error(builder, IQ_INVALID_ARGUMENT, "input %zu is missing", index);
}

// The tensor at `first`, which its scale and zero point follow.
static iq_value *operand(iq_builder *builder, iq_values inputs, size_t first, int axis) {
  iq_value *levels = required(builder, inputs, first);
  iq_value *scale = required(builder, inputs, first + 1);
  iq_value *zero_point = iq_values_at(inputs, first + 2);
  return iq_narrow_bits(levels->view.type)
             ? iq_emit_narrow_dequantize(builder, IQ_VALUES(levels, scale, zero_point),
                                         IQ_ATTRIBUTES(IQ_INT("axis", axis)), IQ_F32)
             : iq_emit_dequantized(builder, levels, scale, zero_point, axis);
}

// Quantizes by the scale at `first` and the zero point after it, or else to input 0's type.
static iq_value *quantized(iq_builder *builder, iq_value *value, iq_values inputs, size_t first) {
  iq_value *scale = iq_emit_cast(builder, required(builder, inputs, first), IQ_F32);
  iq_value *zero_point = iq_values_at(inputs, first + 1);
  if (!zero_point) {
    zero_point = iq_emit_scalar(builder, inputs.items[0]->view.type, 0);
  }
  iq_type type = zero_point->view.type;
  return iq_narrow_bits(type)
             ? iq_emit_narrow_quantize(builder, IQ_VALUES(value, scale, zero_point),
                                       IQ_NO_ATTRIBUTES, type)
             : iq_emit(builder, "QuantizeLinear", value, scale, zero_point);
}

IQ_EXPANSION(expand_alias) {
  outputs[0] = iq_emit_with(builder, op->variant, inputs, attributes);
}

// EmbedLayerNormalization's eight inputs, then the scales of its five tables, then their zero
// points.
IQ_EXPANSION(expand_embedding) {
  enum {
    FIRST_TABLE = 2,
    TABLES = 5,
    PLAIN_INPUTS = 8
  };
  iq_value *plain[PLAIN_INPUTS];
  for (size_t i = 0; i < PLAIN_INPUTS; i++) {
    plain[i] = iq_values_at(inputs, i);
  }
  for (size_t i = 0; i < TABLES; i++) {
    iq_value **table = &plain[FIRST_TABLE + i];
    *table = *table
                 ? iq_emit_dequantized(builder, *table, required(builder, inputs, PLAIN_INPUTS + i),
                                       iq_values_at(inputs, PLAIN_INPUTS + TABLES + i), 0)
                 : NULL;
  }
  iq_emit_many(builder, "com.microsoft.EmbedLayerNormalization", (iq_values){plain, PLAIN_INPUTS},
               attributes, outputs, output_count);
}

IQ_EXPANSION(expand_binary) {
  iq_value *left = operand(builder, inputs, 0, -2);
  iq_value *right = operand(builder, inputs, 3, -1);
  outputs[0] = quantized(builder, iq_emit(builder, op->variant, left, right), inputs, 6);
}

// Moves the last axis to second place, or back.
static iq_value *move_channels(iq_builder *builder, iq_value *value, bool to_front) {
  int rank = iq_require_rank(builder, "the input", value, 3, IQ_MAX_RANK);
  return iq_emit_rotated(builder, value, 1, to_front ? rank - 1 : 2, rank);
}

IQ_EXPANSION(expand_unary) {
  bool channels_last = iq_attribute_int(attributes, "channels_last", 0);
  iq_value *value = operand(builder, inputs, 0, 1);
  value = channels_last ? move_channels(builder, value, true) : value;
  value = iq_emit_with(builder, op->variant, IQ_VALUES(value), attributes);
  value = channels_last ? move_channels(builder, value, false) : value;
  outputs[0] = quantized(builder, value, inputs, 3);
}

IQ_EXPANSION(expand_softmax) {
  iq_attributes axis = IQ_ATTRIBUTES(IQ_INT("axis", iq_attribute_int(attributes, "axis", -1)));
  iq_value *input = operand(builder, inputs, 0, 1);
  iq_value *result = NULL;
  if (iq_attribute_int(attributes, "opset", SINGLE_AXIS_SOFTMAX_OPSET) <
      SINGLE_AXIS_SOFTMAX_OPSET) {
    iq_value *rows = iq_emit_with(builder, "Flatten", IQ_VALUES(input), axis);
    result = iq_emit_shaped_like(builder, iq_emit(builder, "Softmax", rows), input);
  } else {
    result = iq_emit_with(builder, "Softmax", IQ_VALUES(input), axis);
  }
  outputs[0] = quantized(builder, result, inputs, 3);
}

IQ_EXPANSION(expand_where) {
  iq_values choices = {inputs.items + 1, inputs.count - 1};
  iq_value *chosen = operand(builder, choices, 0, 1);
  iq_value *other = operand(builder, choices, 3, 1);
  outputs[0] =
      quantized(builder, iq_emit(builder, "Where", inputs.items[0], chosen, other), choices, 6);
}

IQ_EXPANSION(expand_concat) {
  size_t count = inputs.count / 3;
  iq_value **parts = iq_arena_allocate(&builder->graph->arena, count, sizeof *parts);
  iq_builder_fail(builder, parts ? NULL : iq_out_of_memory());
  iq_require(builder, inputs.count % 3 == 2, "each tensor needs a scale and a zero point");
  if (!parts || builder->status) {
    return;
  }
  for (size_t i = 0; i < count; i++) {
    parts[i] = operand(builder, inputs, 2 + 3 * i, 1);
  }
  iq_value *joined = iq_emit_with(builder, "Concat", (iq_values){parts, count}, attributes);
  outputs[0] = quantized(builder, joined, inputs, 0);
}

// A 32-bit bias counts in units of the product of both operands' scales. Null stays null.
static iq_value *product_bias(iq_builder *builder, iq_values inputs, size_t index) {
  iq_value *bias = iq_values_at(inputs, index);
  if (!bias) {
    return NULL;
  }
  iq_value *scale = iq_emit(builder, "Mul", inputs.items[1], required(builder, inputs, 4));
  return iq_emit(builder, "Mul", iq_emit_cast(builder, bias, scale->view.type), scale);
}

IQ_EXPANSION(expand_convolution) {
  iq_value *input = operand(builder, inputs, 0, 1);
  iq_value *weights = operand(builder, inputs, 3, 0);
  iq_value *bias = product_bias(builder, inputs, 8);
  iq_value *result = iq_emit_with(builder, "Conv", IQ_VALUES(input, weights, bias), attributes);
  outputs[0] = quantized(builder, result, inputs, 6);
}

IQ_EXPANSION(expand_gemm) {
  iq_value *operands[2];
  for (size_t i = 0; i < 2; i++) {
    // Transposing the levels leaves DequantizeLinear next to the product.
    iq_value *levels = required(builder, inputs, 3 * i);
    if (iq_attribute_int(attributes, i ? "transB" : "transA", 0)) {
      levels = iq_emit_permuted(builder, levels, 1, 0);
    }
    operands[i] = iq_emit_dequantized(builder, levels, required(builder, inputs, 3 * i + 1),
                                      iq_values_at(inputs, 3 * i + 2), (int)i);
  }
  iq_value *result =
      iq_emit(builder, "Gemm", operands[0], operands[1], product_bias(builder, inputs, 6));
  result = iq_emit_scaled(builder, result, iq_attribute_float(attributes, "alpha", 1));
  outputs[0] = iq_values_at(inputs, 7) ? quantized(builder, result, inputs, 7) : result;
}

// The inputs are both operands, both scales, both zero points, and a float bias.
IQ_EXPANSION(expand_to_float) {
  iq_value *const *items = inputs.items;
  iq_value *result = NULL;
  if (iq_view_count(&items[2]->view) == 1) {
    iq_value *left = iq_emit_dequantized(builder, items[0], items[2], iq_values_at(inputs, 4), -2);
    iq_value *right = iq_emit_dequantized(builder, items[1], items[3], iq_values_at(inputs, 5), -1);
    result = iq_emit_cast(builder, iq_emit(builder, "MatMul", left, right), items[2]->view.type);
  } else {
    // Any other left scale is broadcast against the result.
    result = iq_emit(builder, "MatMulInteger", items[0], items[1], iq_values_at(inputs, 4),
                     iq_values_at(inputs, 5));
    result = iq_emit_cast(builder, result, IQ_F32);
    iq_value *scale = iq_emit_cast(builder, iq_emit(builder, "Mul", items[2], items[3]), IQ_F32);
    result = iq_emit_cast(builder, iq_emit(builder, "Mul", result, scale), items[2]->view.type);
  }
  outputs[0] = iq_emit_sum(builder, result, iq_values_at(inputs, 6));
}

IQ_EXPANSION(expand_dynamic) {
  iq_value *left[3];
  iq_emit_many(builder, "DynamicQuantizeLinear", IQ_VALUES(inputs.items[0]), IQ_NO_ATTRIBUTES, left,
               3);
  outputs[0] =
      iq_emit(builder, "com.microsoft.MatMulIntegerToFloat", left[0], inputs.items[1], left[1],
              inputs.items[2], left[2], iq_values_at(inputs, 3), iq_values_at(inputs, 4));
}

#define UNARY(name)                                                                                \
  { "com.microsoft.QLinear" name, 2, 5, .variant = (name), .expand = expand_unary }

static const iq_op ops[] = {
    {"QLinearMatMul", 8, 8, .variant = "MatMul", .expand = expand_binary},
    {"QLinearConv", 8, 9, .expand = expand_convolution},
    {"com.microsoft.QuantizeLinear", 2, 3, .variant = "QuantizeLinear", .expand = expand_alias},
    {"com.microsoft.DequantizeLinear", 2, 3, .variant = "DequantizeLinear", .expand = expand_alias},
    {"com.microsoft.QLinearAdd", 2, 8, .variant = "Add", .expand = expand_binary},
    {"com.microsoft.QLinearMul", 2, 8, .variant = "Mul", .expand = expand_binary},
    UNARY("Sigmoid"),
    UNARY("LeakyRelu"),
    UNARY("AveragePool"),
    UNARY("GlobalAveragePool"),
    {"com.microsoft.QLinearSoftmax", 2, 5, .expand = expand_softmax},
    {"com.microsoft.QLinearWhere", 9, 9, .expand = expand_where},
    {"com.microsoft.QLinearConcat", 5, IQ_ANY_COUNT, .expand = expand_concat},
    {"com.microsoft.QEmbedLayerNormalization", 1, 18, 2, .expand = expand_embedding},
    {"com.microsoft.QGemm", 2, 9, .expand = expand_gemm},
    {"com.microsoft.MatMulIntegerToFloat", 4, 7, .expand = expand_to_float},
    {"com.microsoft.DynamicQuantizeMatMul", 3, 5, .expand = expand_dynamic},
};

const iq_op_family iq_quantized_ops = IQ_OP_FAMILY(ops);
