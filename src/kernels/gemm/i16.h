// What the i16 format's weights and rows share.
#pragma once

#include <math.h>

#include "kernels/gemm/format.h"

enum {
  // The weights' parameters. The depth is so many runs of adjacent channels.
  CHANNELS,
  RUNS,
  WORDS,

  STEP = 2 * SIMD_WIDTH, // floats for a vector of words
  SHORT_VECTORS = 4,     // in a row that is narrowed without loops
};

#define LARGEST_LEVEL 32766.0F
// Outside these, a row's squares have overflowed or lost their precision.
#define LEAST_ENERGY 0x1p-90F
#define MOST_ENERGY 0x1p126F

IQ_INLINE float *factors_of(const iq_weights *weights) {
  return (float *)(weights->data - weights->extra_bytes);
}

// What takes vectors of these squared lengths and largest squares to the greatest length allowed.
// That is the root of 2^31, less what rounding the sums of squares and then the levels can add.
IQ_INLINE vf gains_for(vf energies, vf peaks, int64_t depth) {
  const float length = (46300 - sqrtf((float)depth) / 2) / (1 + (float)depth * 0x1p-24F);
  const float ratio = length / LARGEST_LEVEL;
  return length / v_sqrt(v_max(energies, peaks * (ratio * ratio)));
}

// A row's words are followed by its scale, which is NaN if the row was refused.
IQ_INLINE ptrdiff_t row_bytes(const iq_weights *weights) {
  // A later run starts within a vector, so its last store reaches further.
  int64_t after = weights->parameters[RUNS] > 1 ? VECTOR_BYTES : 4;
  return iq_round_up(4 * (int64_t)weights->parameters[WORDS] + after, VECTOR_BYTES);
}

// The format's `prepare`.
void KERNEL(narrow_rows)(const iq_weights *weights, iq_left *left, char *scratch);
