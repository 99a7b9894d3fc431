// Which keys an additive mask leaves to attention. A masked key may be skipped only if no score
// could outweigh its mask, and its weight of 0 would meet no NaN or infinity.
#pragma once

#include <math.h>

#include "kernels/attention.h"

// A key whose mask is below the result has a weight of exactly 0, if each query has a key whose
// mask reaches `least`, and no two scaled scores differ by more than `spread`.
static inline float iq_negligible_mask(float least, float spread) {
  const float vanishing_gap = 110; // exp(-110) is 0 in f32
  return least - (1.01F * spread + vanishing_gap + fabsf(least) * 0x1p-20F);
}

// The keys from `begin` up to `end`, outside which some rows of a mask are very low.
typedef struct iq_key_span {
  int64_t begin;
  int64_t end;
  float least;   // each row reaches this inside
  float outside; // no row is above this outside
} iq_key_span;

static inline iq_key_span iq_all_keys(int64_t keys) {
  return (iq_key_span){0, keys, INFINITY, -INFINITY};
}

// Its bounds are multiples of the vector width, or `keys`. A row that is low throughout needs all
// the keys. For a mask that hides nothing this reads only a few elements.
iq_key_span iq_key_span_find(const iq_kernels *kernels, iq_rows mask, int64_t rows, int64_t keys);
iq_key_span iq_key_span_join(iq_key_span a, iq_key_span b);

// Whether the keys outside have no weight. `spread` is not finite if an operand is not.
static inline bool iq_key_span_suffices(iq_key_span span, float spread) {
  return span.outside < iq_negligible_mask(span.least, spread);
}

// At least the length of each row of f32. Infinite if one is not finite, or if neither the rows nor
// the columns are adjacent.
float iq_bound_lengths(const iq_kernels *kernels, iq_grid matrix, int64_t rows, int64_t columns);
