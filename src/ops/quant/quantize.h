// The arithmetic of quantization, which every device must reproduce to the bit.
#pragma once

#include <math.h>

#include "graph/op.h"

// Of QuantizeLinear and DequantizeLinear.
typedef struct iq_linear_attributes {
  int64_t axis;
  int64_t block_size;  // 0 for no blocks
  int64_t output_type; // 0 if the operands decide it
} iq_linear_attributes;

static inline iq_linear_attributes iq_linear_attributes_of(iq_attributes given) {
  return (iq_linear_attributes){iq_attribute_int(given, "axis", 1),
                                iq_attribute_int(given, "block_size", 0),
                                iq_attribute_int(given, "output_dtype", 0)};
}

static inline int64_t iq_fake_quantize_levels(iq_attributes given) {
  return iq_attribute_int(given, "levels", 0);
}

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
