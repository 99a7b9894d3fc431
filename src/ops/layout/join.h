#pragma once

#include "graph/graph.h"

// Concat leaves out operands that are empty along its axis, whatever their other sizes. Inference
// takes fixed sizes even from operands that may turn out so, since fusions need them. This fails if
// the node is a Concat whose bound result lacks those sizes.
iq_status *iq_concat_check(const iq_node *node, const iq_shape *bound);
