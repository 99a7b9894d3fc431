// Removes nodes whose result is one of their operands, and axes that broadcasting would supply.
#include <math.h>

#include "base/sizes.h"
#include "passes/match.h"
#include "passes/rules.h"

// Each user gets a copy, so only what is as small as a row of weights is worth it.
enum {
  MOST_TRIMMED_ELEMENTS = 1 << 16
};

static const struct {
  const char *op_name;
  double number;
} neutrals[] = {{"Add", 0}, {"Sub", 0}, {"Mul", 1}, {"Div", 1}, {"Pow", 1}, {"And", 1}, {"Or", 0}};

// These neither give -0 for ordinary operands nor tell it from 0.
static bool sums(const iq_node *node) {
  static const char *const names[] = {"Conv", "ConvTranspose", "LayerNormalization", "MatMul",
                                      "Softmax"};
  bool found = false;
  for (size_t i = 0; i < IQ_COUNT_OF(names); i++) {
    found = found || iq_node_is(node, names[i]);
  }
  return found;
}

// Adding 0 turns -0 into 0, which decides the sign of a quotient's infinity and of an angle.
static bool clears_sign_of_zero(const iq_node *node, double zero) {
  const iq_value *result = node->outputs[0];
  return iq_type_is_float(result->view.type) && iq_node_is(node, signbit(zero) ? "Sub" : "Add") &&
         !sums(node->inputs[0]->producer) && !sums(node->inputs[1]->producer) &&
         !sums(iq_value_sole_user(result));
}

static bool is_neutral(const iq_node *node, const iq_value *operand) {
  for (size_t i = 0; operand->constant && i < IQ_COUNT_OF(neutrals); i++) {
    double number = 0;
    if (iq_node_is(node, neutrals[i].op_name)) {
      return iq_is_uniform(operand, &number) && number == neutrals[i].number &&
             (number != 0 || !clears_sign_of_zero(node, number));
    }
  }
  return false;
}

static bool keeps_order(const iq_node *transpose) {
  int order[IQ_MAX_RANK] = {0};
  bool keeps = iq_match_transpose(transpose, order);
  for (int axis = 0; axis < transpose->outputs[0]->view.shape.rank; axis++) {
    keeps = keeps && order[axis] == axis;
  }
  return keeps;
}

// Whether a node that keeps its first input's type and shape keeps its elements too.
static bool keeps_elements(const iq_node *node) {
  double number = 0;
  if (iq_node_is(node, "Transpose")) {
    return keeps_order(node);
  }
  if (iq_node_is(node, "Slice")) {
    const iq_value *steps = iq_node_input(node, 4);
    return !steps || (iq_is_uniform(steps, &number) && number == 1);
  }
  if (iq_node_is(node, "Pad")) {
    return iq_is_uniform(iq_node_input(node, 1), &number) && number == 0;
  }
  if (node->op->flags & IQ_OP_ELEMENTWISE) {
    return iq_node_input(node, 1) && is_neutral(node, node->inputs[1]);
  }
  return (node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Expand") ||
         iq_node_is(node, "Tile");
}

static bool can_stand_in(const iq_value *input, const iq_value *output) {
  return input && input->view.type == output->view.type &&
         iq_shape_equal(&input->view.shape, &output->view.shape);
}

iq_value *iq_remove_no_op(iq_rewriter *rewriter, iq_node *node) {
  (void)rewriter;
  iq_value *input = iq_node_input(node, 0);
  const iq_value *output = node->outputs[0];
  if (iq_node_is(node, "Identity") || (iq_node_is(node, "Concat") && node->input_count == 1) ||
      (iq_node_is(node, "Cast") && input->view.type == output->view.type) ||
      (can_stand_in(input, output) && keeps_elements(node))) {
    return input;
  }
  bool commutes = (node->op->flags & IQ_OP_COMMUTES) && node->input_count == 2;
  return commutes && can_stand_in(node->inputs[1], output) && is_neutral(node, input)
             ? node->inputs[1]
             : NULL;
}

// IR gives a bias or a factor the rank of what it meets. Devices then see one form for both
// formats.
iq_value *iq_trim_constant(iq_rewriter *rewriter, iq_node *node) {
  iq_builder *builder = &rewriter->builder;
  if (!(node->op->flags & IQ_OP_ELEMENTWISE) || node->input_count != 2 || !node->inputs[1]) {
    return NULL;
  }
  size_t side = node->inputs[1]->constant ? 1 : 0;
  iq_value *constant = node->inputs[side];
  const iq_shape *shape = &constant->view.shape;
  int ones = 0;
  while (constant->constant && ones < shape->rank && shape->dims[ones] == 1) {
    ones++;
  }
  if (ones == 0 || node->inputs[1 - side]->view.shape.rank < shape->rank ||
      iq_view_count(&constant->view) > MOST_TRIMMED_ELEMENTS ||
      !iq_rewriter_spend(rewriter, iq_view_bytes(&constant->view))) {
    return NULL;
  }
  iq_view trimmed = {constant->view.type, {shape->rank - ones}, constant->view.data};
  memcpy(trimmed.shape.dims, shape->dims + ones, (size_t)trimmed.shape.rank * sizeof(int64_t));
  return iq_emit_copy(rewriter, node, side, iq_emit_constant(builder, &trimmed));
}
