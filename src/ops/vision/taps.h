// Weighted sums of a few elements of a plane, for the operators that sample images.
#pragma once

#include "base/tap.h"
#include "ops/walk.h"

// The plane starts at element `start`.
static inline double iq_blend(const iq_view *input, int64_t start, const iq_tap *taps,
                              int64_t count) {
  double sum = 0;
  if (input->type == IQ_F32) {
    const float *plane = (const float *)input->data + start;
    for (int64_t i = 0; i < count; i++) {
      sum += taps[i].weight * plane[taps[i].place];
    }
    return sum;
  }
  for (int64_t i = 0; i < count; i++) {
    sum += taps[i].weight * iq_view_float(input, start + taps[i].place);
  }
  return sum;
}
