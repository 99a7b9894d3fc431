// Elementwise nodes as the loops of kernels/loops.h see them: those that have no formula.
#pragma once

#include "devices/cpu/elementwise/map.h"
#include "kernels/loops.h"

// False if the loops do not compute the node.
bool iq_recipe_of(const iq_kernels *kernels, const iq_node *node, iq_recipe *out_recipe);

// Each is null if there is no such kernel.
iq_math_kernel *iq_find_loop(const iq_kernels *kernels, const char *name, iq_type type);
iq_reducer *iq_find_reducer(const iq_kernels *kernels, const char *name, iq_type type);
iq_panel_kernel *iq_find_product(const iq_kernels *kernels, iq_type type);
