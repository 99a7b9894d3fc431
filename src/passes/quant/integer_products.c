// Products of integers. An i32 MatMul of bytes becomes MatMulInteger, and one whose sums are then
// scaled becomes a product of two DequantizeLinear nodes, which is the form that devices look for.
#include "base/sizes.h"
#include "passes/fuse/scaling.h"
#include "passes/quant/quantized.h"
#include "passes/rules.h"

// The bytes that the value is a cast of, or null.
static iq_value *under_widening(const iq_value *value) {
  iq_value *bytes = iq_operand(iq_made_by(value, "Cast"), 0);
  return bytes && iq_type_is_byte(bytes->view.type) ? bytes : NULL;
}

// The zero point with which i8 levels hold all the weights. False if there is none.
static bool choose_zero_point(const iq_view *weights, int64_t *out_zero_point) {
  const int32_t *elements = weights->data;
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int64_t i = 0, count = iq_view_count(weights); i < count; i++) {
    lowest = iq_min(lowest, elements[i]);
    highest = iq_max(highest, elements[i]);
  }
  *out_zero_point = lowest < INT8_MIN ? INT8_MIN - lowest : iq_min(INT8_MAX - highest, 0);
  return highest - lowest <= UINT8_MAX;
}

iq_value *iq_narrow_integer_product(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  if (!iq_node_is(node, "MatMul") || node->outputs[0]->view.type != IQ_I32) {
    return NULL;
  }
  const iq_node *difference = iq_made_by(node->inputs[0], "Sub");
  iq_value *left = under_widening(difference ? difference->inputs[0] : node->inputs[0]);
  iq_value *left_zero = under_widening(iq_operand(difference, 1));
  iq_value *weights = node->inputs[1];
  int64_t zero_point = 0;
  if (!left || !weights->constant ||
      (difference && (!left_zero || left_zero->view.type != left->view.type ||
                      left_zero->view.shape.rank != 0)) ||
      !iq_rewriter_spend(rewriter, iq_view_bytes(&weights->view)) ||
      !choose_zero_point(&weights->view, &zero_point)) {
    return NULL;
  }
  weights = iq_emit(builder, "Add", weights, iq_emit_scalar(builder, IQ_I32, (double)zero_point));
  weights = iq_emit_cast(builder, weights, IQ_I8);
  return iq_emit(builder, "MatMulInteger", left, weights, left_zero,
                 iq_emit_scalar(builder, IQ_I8, (double)zero_point));
}

static bool is_single(const iq_value *value) {
  return iq_view_count(&value->view) == 1;
}

// Parts a product's scale into that of the left operand, a single number, and that of the right.
// Either may be null for 1.
static void part_scale(iq_value *scale, const iq_value *left, iq_value **out_scales) {
  const iq_node *product = iq_made_by(scale, "Mul");
  if (product && (is_single(product->inputs[0]) || is_single(product->inputs[1]))) {
    const iq_value *first = product->inputs[0];
    const iq_value *second = product->inputs[1];
    bool second_is_left = second->producer && second->producer == left->producer;
    bool swaps = !is_single(first) || (is_single(second) && (first->constant || second_is_left));
    out_scales[0] = product->inputs[swaps];
    out_scales[1] = product->inputs[!swaps];
  } else {
    out_scales[scale->constant || !is_single(scale)] = scale;
  }
}

static iq_value *emit_float_product(iq_builder *builder, iq_node *product, bool convolves,
                                    iq_value *scale) {
  const iq_shape *result = &product->outputs[0]->view.shape;
  const iq_shape *weights = &product->inputs[1]->view.shape;
  const iq_value *left_zero = iq_node_input(product, 2);
  const iq_value *right_zero = iq_node_input(product, 3);
  int axis = convolves ? 0 : weights->rank - 1;
  if (weights->rank < 2 || weights->dims[axis] == 0 || iq_view_count(&scale->view) < 0 ||
      !iq_varies_only_along(scale, result, convolves ? 1 : result->rank - 1) ||
      (left_zero && !is_single(left_zero)) ||
      (right_zero &&
       (iq_view_count(&right_zero->view) < 0 ||
        !iq_varies_only_along(right_zero, &(iq_shape){1, {weights->dims[axis]}}, 0)))) {
    product->note = "not a fast integer product: its parameters vary along more than its columns";
    return NULL;
  }
  iq_value *operands[2] = {NULL};
  part_scale(scale, product->inputs[0], operands);
  builder->name = product->name;
  for (size_t i = 0; i < 2; i++) {
    iq_value *factor = operands[i] ? operands[i] : iq_emit_scalar(builder, IQ_F32, 1);
    operands[i] = iq_emit_scaled_levels(builder, product->inputs[i], factor,
                                        iq_node_input(product, 2 + i), axis);
  }
  return iq_emit_with(builder, convolves ? "Conv" : "MatMul", (iq_values){operands, 2},
                      product->attributes);
}

iq_value *iq_dequantize_integer_product(iq_rewriter *rewriter, iq_node *node) {
  for (size_t side = 0; iq_node_is(node, "Mul") && iq_gives_floats(node) && side < 2; side++) {
    const iq_value *sums = iq_operand(iq_only_made_by(node->inputs[side], "Cast"), 0);
    iq_node *convolution = iq_only_made_by(sums, "ConvInteger");
    iq_node *product = convolution ? convolution : iq_only_made_by(sums, "MatMulInteger");
    if (product) {
      return emit_float_product(&rewriter->builder, product, convolution, node->inputs[1 - side]);
    }
  }
  return NULL;
}

// Integers cancel exactly, and their scaled floats do not.
static bool has_large_bias(const iq_value *bias, const iq_value *scale) {
  // Stands for a scale that is computed, as the product of two that are each about 1/100.
  const double usual_scale = 1e-4;
  double factor = scale->constant ? iq_largest_magnitude(&scale->view) : usual_scale;
  bool is_large = false;
  for (int64_t i = 0; bias->constant && !is_large && i < iq_view_count(&bias->view); i++) {
    is_large = !iq_is_small_bias(iq_view_float(&bias->view, i) * factor);
  }
  return is_large;
}

// Some quantizers add the bias to the integer sums. Scaled apart, the sums match the rule above.
iq_value *iq_scale_integer_bias(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  for (size_t side = 0; iq_node_is(node, "Mul") && iq_gives_floats(node) && side < 2; side++) {
    const iq_node *add =
        iq_only_made_by(iq_operand(iq_only_made_by(node->inputs[side], "Cast"), 0), "Add");
    const iq_value *sums = iq_operand(add, 0);
    if ((iq_only_made_by(sums, "ConvInteger") || iq_only_made_by(sums, "MatMulInteger")) &&
        !has_large_bias(add->inputs[1], node->inputs[1 - side])) {
      iq_value *terms[2];
      for (size_t i = 0; i < 2; i++) {
        iq_value *floats = iq_emit_cast(builder, add->inputs[i], IQ_F32);
        terms[i] = iq_emit(builder, "Mul", floats, node->inputs[1 - side]);
      }
      return iq_emit(builder, "Add", terms[0], terms[1]);
    }
  }
  return NULL;
}
