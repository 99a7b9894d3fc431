// The attributes and type rules of the quantizing operators.
#pragma once

#include "graph/op.h"
#include "ops/quant/levels.h"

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

// The type rule of MatMulInteger and ConvInteger.
iq_status *iq_integer_product_types(const iq_call *call);
