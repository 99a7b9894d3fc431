// Deferred values: a short elementwise program over strided leaves.
#pragma once

#include "devices/plan/binding.h"
#include "kernels/kernels.h"

// A longer expression is cut in two.
enum {
  IQ_MAX_LEAVES = 6,
  IQ_MAX_INSTRUCTIONS = 12
};

// An operand is an earlier instruction's number, or ~number for a leaf.
typedef struct iq_instruction {
  iq_math math;
  int a;
  int b;
  int c;
  iq_math_kernel *loop; // if not null, this runs instead of the math's kind
  bool chooses;         // or this: a where c holds, and else b
  int size;             // of an element of the result; only for those two
} iq_instruction;

// Its value is the last instruction's, or with none the one leaf. All leaves have its shape.
typedef struct iq_expression {
  iq_type type;
  int leaf_count;
  int instruction_count;
  iq_strided leaves[IQ_MAX_LEAVES];
  iq_instruction instructions[IQ_MAX_INSTRUCTIONS];
} iq_expression;

// `to` has the expression's shape and type, and overlaps no leaf unless it is the only one.
static inline iq_status *iq_add_map(iq_binding *binding, const iq_expression *expression,
                                    const iq_strided *to) {
  return binding->program->target->add_map(binding, expression, to);
}

// A value as an expression, for a step that computes it as it reads it.
iq_status *iq_express(iq_binding *binding, const iq_value *value, iq_expression *out_expression);

enum {
  IQ_MAX_RECIPE_STEPS = 8
};

typedef struct iq_recipe_step {
  iq_instruction instruction;  // but for its operands and its size
  const iq_value *operands[2]; // b and c; null for the value so far
  iq_type type;                // of the result
} iq_recipe_step;

// A value, and what is done to it in turn.
typedef struct iq_recipe {
  const iq_value *first;
  int count;
  iq_recipe_step steps[IQ_MAX_RECIPE_STEPS];
} iq_recipe;

// False if the device's maps do not compute the node.
bool iq_find_recipe(const iq_program *program, const iq_node *node, iq_recipe *out_recipe);
