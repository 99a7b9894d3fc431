// What passes and devices share with the reference about gathering and scattering.
#pragma once

#include "graph/attribute.h"

// It may count from the end.
static inline int64_t iq_gather_axis(iq_attributes given) {
  return iq_attribute_int(given, "axis", 0);
}

// Whether an index that is out of range gives zeros, and no error.
static inline bool iq_gather_is_lenient(iq_attributes given) {
  return iq_attribute_int(given, "zero_out_of_range", 0);
}

// Of GatherND: how many leading axes the data and the indices share.
static inline int64_t iq_gather_batch_axes(iq_attributes given) {
  return iq_attribute_int(given, "batch_dims", 0);
}

typedef enum iq_scatter_reduction {
  IQ_SCATTER_REPLACES,
  IQ_SCATTER_ADDS,
  IQ_SCATTER_MULTIPLIES,
  IQ_SCATTER_KEEPS_LEAST,
  IQ_SCATTER_KEEPS_GREATEST,
} iq_scatter_reduction;

// The type rule refuses a name that is none of these.
iq_scatter_reduction iq_scatter_reduction_of(iq_attributes given);
