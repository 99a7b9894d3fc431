// The quick test of a tile for Winograd's methods, made while its inputs are transformed.
#pragma once

#include "kernels/table.h"

// Each vector adds up to the energy of one part of the tile, and every window holds a whole part.
// True only if no part is faint beside the whole, which a NaN or an infinity also makes false.
IQ_INLINE bool is_even(const vf *parts, int count) {
  vf sum = parts[0];
  vf least = parts[0];
  IQ_UNROLL
  for (int i = 1; i < count; i++) {
    sum += parts[i];
    least = v_min(least, parts[i]);
  }
  // The least in each element mostly suffices, and takes only one sum across the elements.
  if (v_sum(v_fma(least, v_splat(IQ_WINOGRAD_SPREAD), -sum)) > 0) {
    return true;
  }
  float total = v_sum(sum);
  bool even = true;
  IQ_UNROLL
  for (int i = 0; i < count; i++) {
    even &= total < IQ_WINOGRAD_SPREAD * v_sum(parts[i]);
  }
  return even;
}
