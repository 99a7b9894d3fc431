// What passes and devices share with the reference about Gather.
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
