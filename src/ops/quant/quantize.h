// The arithmetic of quantization, which every device must reproduce to the bit.
#pragma once

#include <math.h>

#include "graph/op.h"

// The level that QuantizeLinear gives. NaN becomes the lowest.
static inline double iq_quantize(float value, float scale, double zero_point, double lowest,
                                 double highest) {
  double level = rintf(value / scale) + zero_point;
  level = level > lowest ? level : lowest;
  return level < highest ? level : highest;
}

// DynamicQuantizeLinear's u8 parameters for data from `lowest` to `highest`. The range is first
// widened to hold 0.
void iq_dynamic_quantization(float lowest, float highest, float *out_scale, int *out_zero_point);

// The type rule of MatMulInteger and ConvInteger.
iq_status *iq_integer_product_types(const iq_call *call);
