#include "devices/cpu/elementwise/recipe.h"
#include "devices/plan/formula.h"
#include "ops/core/binary.h"
#include "ops/core/unary.h"

#include <math.h>

static bool find_element(iq_type type, iq_element *out_element) {
  static const iq_type types[IQ_ELEMENT_COUNT] = {
      [IQ_ELEMENT_F32] = IQ_F32,   [IQ_ELEMENT_F64] = IQ_F64, [IQ_ELEMENT_I64] = IQ_I64,
      [IQ_ELEMENT_I32] = IQ_I32,   [IQ_ELEMENT_U8] = IQ_U8,   [IQ_ELEMENT_I8] = IQ_I8,
      [IQ_ELEMENT_BOOL] = IQ_BOOL, [IQ_ELEMENT_F16] = IQ_F16, [IQ_ELEMENT_BF16] = IQ_BF16};
  for (*out_element = 0; *out_element < IQ_ELEMENT_COUNT; ++*out_element) {
    if (types[*out_element] == type) {
      return true;
    }
  }
  return false;
}

static bool is_among(const char *name, const char *const *names) {
  while (*names && strcmp(name, *names) != 0) {
    names++;
  }
  return *names;
}

// A type that has no loops may share those of one with the same bits.
static iq_type stand_in(const char *name, iq_type type) {
  static const char *const logical[] = {"Equal",      "Not",       "BitwiseAnd", "BitwiseOr",
                                        "BitwiseXor", "ReduceMax", "ReduceMin",  "ArgMax",
                                        "ArgMin",     NULL};
  static const char *const signless[] = {"Add",        "Sub",       "Mul",        "Equal",
                                         "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot",
                                         "ReduceSum",  "CumSum",    NULL};
  iq_type other = type == IQ_U64                     ? IQ_I64
                  : type == IQ_U32                   ? IQ_I32
                  : type == IQ_I8 || type == IQ_BOOL ? IQ_U8
                                                     : type;
  return other != type && is_among(name, type == IQ_BOOL ? logical : signless) ? other : type;
}

iq_math_kernel *iq_find_loop(const iq_kernels *kernels, const char *name, iq_type type) {
  iq_element element;
  const iq_named_loop *loop =
      find_element(stand_in(name, type), &element) ? kernels->loops->elementwise[element] : NULL;
  while (loop && loop->run && (loop->name[0] != name[0] || strcmp(loop->name, name) != 0)) {
    loop++;
  }
  return loop ? loop->run : NULL;
}

iq_reducer *iq_find_reducer(const iq_kernels *kernels, const char *name, iq_type type) {
  iq_element element;
  const iq_named_reducer *reducer =
      find_element(stand_in(name, type), &element) ? kernels->loops->reducers[element] : NULL;
  while (reducer && reducer->run && strcmp(reducer->name, name) != 0) {
    reducer++;
  }
  return reducer ? reducer->run : NULL;
}

iq_panel_kernel *iq_find_product(const iq_kernels *kernels, iq_type type) {
  iq_element element;
  return find_element(type, &element) ? kernels->loops->multiply[element] : NULL;
}

static bool add_step(iq_recipe *recipe, iq_math_kernel *loop, const iq_value *operand,
                     iq_type type) {
  if (!loop || recipe->count == IQ_MAX_RECIPE_STEPS) {
    return false;
  }
  recipe->steps[recipe->count++] = (iq_recipe_step){{.loop = loop}, {operand}, type};
  return true;
}

// 16-bit floats go by way of f32, as they do in the reference.
static bool add_cast(const iq_kernels *kernels, iq_recipe *recipe, iq_type from, iq_type to) {
  iq_element source;
  iq_element target;
  if (from == to || !find_element(from, &source) || !find_element(to, &target)) {
    return false;
  }
  iq_math_kernel *direct = kernels->loops->convert[source][target];
  return direct ? add_step(recipe, direct, NULL, to)
                : add_cast(kernels, recipe, from, IQ_F32) && add_cast(kernels, recipe, IQ_F32, to);
}

static const char *loop_name(const iq_node *node) {
  static const char *const logic[][2] = {
      {"And", "BitwiseAnd"}, {"Or", "BitwiseOr"}, {"Xor", "BitwiseXor"}};
  for (size_t i = 0; i < IQ_COUNT_OF(logic); i++) {
    if (iq_node_is(node, logic[i][0])) {
      return logic[i][1];
    }
  }
  if (iq_node_is(node, "BitShift")) {
    return *iq_shift_direction(node->attributes) == 'L' ? "ShiftLeft" : "ShiftRight";
  }
  return iq_mod_truncates(node->attributes) && iq_node_is(node, "Mod") ? "Remainder"
                                                                       : node->op->name;
}

static iq_math parameters_of(const iq_node *node) {
  iq_unary_settings given = iq_unary_settings_of(node);
  if (iq_node_is(node, "IsInf")) {
    // These are the values that it looks for, and nothing equals NaN.
    return (iq_math){.alpha = given.first != 0 ? -INFINITY : NAN,
                     .beta = given.second != 0 ? INFINITY : NAN};
  }
  return (iq_math){.alpha = (float)given.first, .beta = (float)given.second};
}

// Takes in each further input in turn.
static bool add_operands(const iq_kernels *kernels, const iq_node *node, iq_recipe *recipe) {
  iq_type type = recipe->first->view.type;
  for (size_t i = 1; i < node->input_count; i++) {
    const iq_value *operand = node->inputs[i];
    const char *name = !iq_node_is(node, "Clip") ? loop_name(node) : i == 1 ? "Max" : "Min";
    if (operand && (operand->view.type != type ||
                    !add_step(recipe, iq_find_loop(kernels, name, type),
                              i == 1 && operand == recipe->first ? NULL : operand,
                              node->outputs[0]->view.type))) {
      return false;
    }
  }
  return recipe->count > 0;
}

static bool add_half_power(const iq_kernels *kernels, const iq_node *node, iq_recipe *recipe) {
  const iq_view *base = &recipe->first->view;
  float exponent = 0;
  // A double may only round to a half.
  return iq_node_is(node, "Pow") && iq_constant_scalar(node->inputs[1], &exponent) &&
         fabs(iq_view_float(&node->inputs[1]->view, 0)) == 0.5 &&
         iq_shape_equal(&base->shape, &node->outputs[0]->view.shape) &&
         add_step(
             recipe,
             iq_find_loop(kernels, exponent > 0 ? "HalfPower" : "InverseHalfPower", base->type),
             NULL, base->type);
}

bool iq_recipe_of(const iq_kernels *kernels, const iq_node *node, iq_recipe *out_recipe) {
  if (!(node->op->flags & IQ_OP_ELEMENTWISE)) {
    return false;
  }
  iq_type from = node->inputs[0]->view.type;
  iq_type to = node->outputs[0]->view.type;
  out_recipe->first = node->inputs[0];
  out_recipe->count = 0;
  if (iq_node_is(node, "Where")) {
    *out_recipe = (iq_recipe){
        node->inputs[1], 1, {{{.chooses = true}, {node->inputs[2], node->inputs[0]}, to}}};
    return true;
  }
  if (iq_node_is(node, "Cast")) {
    return add_cast(kernels, out_recipe, from, to);
  }
  if (add_half_power(kernels, node, out_recipe)) {
    return true;
  }
  if (node->op->max_inputs > 1) {
    return add_operands(kernels, node, out_recipe);
  }
  bool found = add_step(out_recipe, iq_find_loop(kernels, node->op->name, from), NULL, to);
  out_recipe->steps[0].instruction.math = parameters_of(node);
  return found;
}
