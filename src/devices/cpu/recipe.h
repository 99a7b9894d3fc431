// Elementwise nodes as the loops of kernels/loops.h see them: those that have no formula.
#pragma once

#include "devices/cpu/map.h"
#include "kernels/loops.h"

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

// False if the loops do not compute the node.
bool iq_recipe_of(const iq_kernels *kernels, const iq_node *node, iq_recipe *out_recipe);

// Each is null if there is no such kernel.
iq_math_kernel *iq_find_loop(const iq_kernels *kernels, const char *name, iq_type type);
iq_fold_kernel *iq_find_fold(const iq_kernels *kernels, const char *name, iq_type type);
iq_panel_kernel *iq_find_product(const iq_kernels *kernels, iq_type type);
