// The attributes of LayerNormalization. The other normalizations have the same epsilon.
#pragma once

#include "graph/attribute.h"
#include "graph/op.h"

// inferq.RMSNorm is LayerNormalization without the subtraction of the mean, and has one output.
bool iq_norm_subtracts_mean(const iq_op *op);

// The first of the axes that are normalized together. It may count from the end.
static inline int64_t iq_norm_axis(iq_attributes given) {
  return iq_attribute_int(given, "axis", -1);
}

static inline float iq_norm_epsilon(iq_attributes given) {
  return iq_attribute_float(given, "epsilon", 1e-5F);
}
