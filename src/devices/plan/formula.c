#include "devices/plan/formula.h"

#include <math.h>

#include "base/sizes.h"
#include "ops/core/unary.h"
#include "ops/layout/index.h"
#include "passes/match.h"

typedef struct rule rule;

// Completes a formula that already has the rule's numbers and the node's first input.
typedef bool adapter(const iq_node *node, iq_formula *formula);

struct rule {
  const char *op_name;
  iq_math math; // alpha and beta are the defaults of the attributes of those names
  adapter *adapt;
};

bool iq_constant_scalar(const iq_value *value, float *out_scalar) {
  if (!value->constant || iq_view_count(&value->view) != 1) {
    return false;
  }
  *out_scalar = (float)iq_view_float(&value->view, 0);
  return true;
}

static bool optional_scalar(const iq_node *node, size_t index, float *scalar) {
  return !iq_node_input(node, index) || iq_constant_scalar(node->inputs[index], scalar);
}

static bool adapt_binary(const iq_node *node, iq_formula *formula) {
  formula->b = iq_node_input(node, 1);
  return node->input_count == 2;
}

// With a constant on either side these are one multiply-add, which rounds the same. Adding -0
// changes no value.
static bool adapt_linear(const iq_node *node, iq_formula *formula) {
  float scalar = 0;
  bool is_second = iq_constant_scalar(node->inputs[1], &scalar);
  if (!is_second && !iq_constant_scalar(node->inputs[0], &scalar)) {
    return adapt_binary(node, formula);
  }
  iq_math_kind kind = formula->math.kind;
  formula->a = node->inputs[is_second ? 0 : 1];
  formula->math = (iq_math){IQ_MATH_AFFINE, 1, scalar};
  if (kind == IQ_MATH_MULTIPLY) {
    formula->math = (iq_math){IQ_MATH_AFFINE, scalar, -0.0F};
  } else if (kind == IQ_MATH_SUBTRACT) {
    formula->math = (iq_math){IQ_MATH_AFFINE, is_second ? 1 : -1, is_second ? -scalar : scalar};
  }
  return true;
}

static bool adapt_power(const iq_node *node, iq_formula *formula) {
  float exponent = 0;
  formula->b = formula->a;
  return iq_constant_scalar(node->inputs[1], &exponent) && exponent == 2;
}

static bool adapt_clip(const iq_node *node, iq_formula *formula) {
  return optional_scalar(node, 1, &formula->math.lowest) &&
         optional_scalar(node, 2, &formula->math.highest);
}

static bool adapt_settings(const iq_node *node, iq_formula *formula) {
  iq_unary_settings settings = iq_unary_settings_of(node);
  formula->math.alpha = (float)settings.first;
  formula->math.beta = (float)settings.second;
  return true;
}

static bool adapt_gelu(const iq_node *node, iq_formula *formula) {
  if (iq_unary_settings_of(node).first != 0) {
    formula->math.kind = IQ_MATH_GELU_TANH;
  }
  return true;
}

static bool is_byte(iq_type type) {
  return type == IQ_U8 || type == IQ_I8;
}

static bool adapt_cast(const iq_node *node, iq_formula *formula) {
  iq_type from = node->inputs[0]->view.type;
  formula->math.kind = from == IQ_I8 ? IQ_MATH_DEQUANTIZE_I8 : IQ_MATH_DEQUANTIZE;
  return is_byte(from) && node->outputs[0]->view.type == IQ_F32;
}

static bool adapt_dequantize(const iq_node *node, iq_formula *formula) {
  return adapt_cast(node, formula) && iq_constant_scalar(node->inputs[1], &formula->math.alpha) &&
         optional_scalar(node, 2, &formula->math.beta);
}

static bool adapt_quantize(const iq_node *node, iq_formula *formula) {
  iq_type to = node->outputs[0]->view.type;
  iq_math *math = &formula->math;
  float scale = 0;
  if (!is_byte(to) || node->inputs[0]->view.type != IQ_F32 ||
      node->inputs[1]->view.type != IQ_F32 || !iq_constant_scalar(node->inputs[1], &scale) ||
      !optional_scalar(node, 2, &math->beta) || !isnormal(scale) || !isnormal(1 / scale)) {
    return false;
  }
  // The reciprocal of a power of two is exact, and multiplying is quicker.
  bool is_power = frexpf(scale, &(int){0}) == 0.5F;
  math->kind = is_power ? IQ_MATH_QUANTIZE : math->kind;
  math->alpha = is_power ? 1 / scale : scale;
  math->lowest = (to == IQ_I8 ? INT8_MIN : 0) - math->beta;
  math->highest = math->lowest + UINT8_MAX;
  return true;
}

static const rule float_rules[] = {
    {"Add", {IQ_MATH_ADD}, adapt_linear},
    {"Sub", {IQ_MATH_SUBTRACT}, adapt_linear},
    {"Mul", {IQ_MATH_MULTIPLY}, adapt_linear},
    {"Div", {IQ_MATH_DIVIDE}, adapt_binary},
    {"Min", {IQ_MATH_MIN}, adapt_binary},
    {"Max", {IQ_MATH_MAX}, adapt_binary},
    {"PRelu", {IQ_MATH_PRELU}, adapt_binary},
    {"Pow", {IQ_MATH_MULTIPLY}, adapt_power},
    {"Relu", {IQ_MATH_CLAMP, .highest = INFINITY}},
    {"Clip", {IQ_MATH_CLAMP, .lowest = -INFINITY, .highest = INFINITY}, adapt_clip},
    {"LeakyRelu", {IQ_MATH_LEAKY_RELU}, adapt_settings},
    {"HardSigmoid", {IQ_MATH_HARD_SIGMOID}, adapt_settings},
    {"HardSwish", {IQ_MATH_HARD_SWISH}},
    {"Sigmoid", {IQ_MATH_SIGMOID}},
    {"Swish", {IQ_MATH_SWISH}, adapt_settings},
    {"Tanh", {IQ_MATH_TANH}},
    {"Mish", {IQ_MATH_MISH}},
    {"Erf", {IQ_MATH_ERF}},
    {"Gelu", {IQ_MATH_GELU}, adapt_gelu},
    {"Exp", {IQ_MATH_EXP}},
    {"Log", {IQ_MATH_LOG}},
    {"Softplus", {IQ_MATH_SOFTPLUS}},
    {"Elu", {IQ_MATH_ELU}, adapt_settings},
    {"Sin", {IQ_MATH_SIN}},
    {"Cos", {IQ_MATH_COS}},
    {"Sqrt", {IQ_MATH_SQRT}},
    {"Reciprocal", {IQ_MATH_RECIPROCAL}},
    {"Neg", {IQ_MATH_NEGATE}},
    {"Abs", {IQ_MATH_ABS}},
};

static const rule converting_rules[] = {
    {"Cast", {IQ_MATH_DEQUANTIZE, 1}, adapt_cast},
    {"DequantizeLinear", {IQ_MATH_DEQUANTIZE}, adapt_dequantize},
    {"QuantizeLinear", {IQ_MATH_QUANTIZE_EXACTLY}, adapt_quantize},
};

static const rule *find_rule(const rule *rules, size_t count, const iq_node *node) {
  for (size_t i = 0; i < count; i++) {
    if (rules[i].op_name[0] == node->op->name[0] && iq_node_is(node, rules[i].op_name)) {
      return &rules[i];
    }
  }
  return NULL;
}

bool iq_formula_of(const iq_node *node, iq_formula *out_formula) {
  const rule *found = find_rule(converting_rules, IQ_COUNT_OF(converting_rules), node);
  if (found) {
    *out_formula = (iq_formula){found->math, node->inputs[0]};
    return found->adapt(node, out_formula);
  }
  found = find_rule(float_rules, IQ_COUNT_OF(float_rules), node);
  if (!found || node->inputs[0]->view.type != IQ_F32) {
    return false;
  }
  *out_formula = (iq_formula){found->math, node->inputs[0]};
  return !found->adapt || found->adapt(node, out_formula);
}

static bool gathers_one_slice(const iq_node *node) {
  return iq_node_is(node, "Gather") && node->inputs[1]->constant &&
         iq_view_count(&node->inputs[1]->view) == 1 && !iq_gather_is_lenient(node->attributes);
}

bool iq_node_is_view(const iq_node *node) {
  return (node->op->flags & IQ_OP_RESHAPES) || iq_node_is(node, "Transpose") ||
         iq_node_is(node, "Slice") || iq_node_is(node, "Expand") || gathers_one_slice(node);
}

bool iq_quantized_of(const iq_value *value, iq_quantized *out_quantized) {
  const iq_node *node = value->producer;
  if (!iq_node_is(node, "DequantizeLinear") || node->inputs[0]->view.type != IQ_U8 ||
      node->inputs[1]->view.type != IQ_F32 || iq_view_count(&node->inputs[1]->view) != 1) {
    return false;
  }
  *out_quantized = (iq_quantized){node->inputs[0], node->inputs[1], iq_node_input(node, 2)};
  return true;
}

// The one node that reads the value's elements, or null.
static const iq_node *only_reader(const iq_value *value) {
  const iq_node *reader = NULL;
  IQ_FOR_EACH_USE (use, value) {
    if (!(use->node->op->flags & IQ_OP_READS_SHAPE_ONLY)) {
      if (reader) {
        return NULL;
      }
      reader = use->node;
    }
  }
  return value->port_count == 0 ? reader : NULL;
}

bool iq_find_head_order(const iq_value *result, int *out_order) {
  const iq_node *reader = only_reader(result);
  // Exporters put a Reshape between them that changes nothing, though the symbols may not show it.
  if (iq_node_is(reader, "Reshape")) {
    reader = only_reader(reader->outputs[0]);
  }
  return iq_match_transpose(reader, out_order) &&
         reader->outputs[0]->view.shape.rank == result->view.shape.rank;
}
