// What other operators, passes and devices share with Softmax.
#pragma once

#include "graph/attribute.h"

// Of Softmax and LogSoftmax. It may count from the end.
static inline int64_t iq_softmax_axis(iq_attributes given) {
  return iq_attribute_int(given, "axis", -1);
}

// In place, on `count` values that lie `step` apart. A row of only -inf becomes NaN.
void iq_softmax_row(double *row, int64_t count, int64_t step, bool logarithm);
