// The attributes of inferq.Attention.
#pragma once

#include "graph/attribute.h"

typedef struct iq_attention_attributes {
  float scale;
  bool zero_masked_rows;
  bool zero_nan_rows;
  // Null, or the scale, the zero point, the lowest level and the highest.
  const float *score_quantization;
  const float *probability_quantization;
} iq_attention_attributes;

// A list of another length counts as absent; the shape rule refuses it.
iq_attention_attributes iq_attention_attributes_of(iq_attributes given);
