#pragma once

#include "graph/graph.h"

// Of Concat and Split. It may count from the end.
static inline int64_t iq_join_axis(iq_attributes given) {
  return iq_attribute_int(given, "axis", 0);
}

// Concat leaves out operands that are empty along its axis, whatever their other sizes. Inference
// takes fixed sizes even from operands that may turn out so, since fusions need them. This fails if
// the node is a Concat whose bound result lacks those sizes.
iq_status *iq_concat_check(const iq_node *node, const iq_shape *bound);
