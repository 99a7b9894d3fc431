// The attributes of the elementwise operators of one input.
#pragma once

#include "graph/graph.h"
#include "ops/core/scalars.h"

// Zeros for a node of any other operator.
iq_unary_settings iq_unary_settings_of(const iq_node *node);
