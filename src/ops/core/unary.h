// The attributes of the elementwise operators of one input.
#pragma once

#include "graph/graph.h"

// Their values in ONNX's order, such as alpha and beta, or 0 where there are fewer. Gelu's first is
// 1 for the tanh formula, and IsInf's say whether it detects the negative and the positive one.
typedef struct iq_unary_settings {
  double first;
  double second;
} iq_unary_settings;

// Zeros for a node of any other operator.
iq_unary_settings iq_unary_settings_of(const iq_node *node);
