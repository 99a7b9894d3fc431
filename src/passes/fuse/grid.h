// Weights that count or blur, whose sums of exact data are exact.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

// Whether they are multiples of `finest`, or at most so many steps of a finer power of two.
static inline bool iq_lies_on_grid(const float *weights, int64_t count, float finest,
                                   float most_steps) {
  float step = INFINITY;
  float largest = 0;
  for (int64_t i = 0; i < count; i++) {
    int exponent = 0;
    int32_t digits = isfinite(weights[i]) ? (int32_t)(frexpf(weights[i], &exponent) * 0x1p24F) : 0;
    step = digits ? fminf(step, ldexpf((float)(digits & -digits), exponent - 24)) : step;
    largest = fmaxf(largest, fabsf(weights[i]));
    if (step < finest && largest > step * most_steps) {
      return false;
    }
  }
  return true;
}
