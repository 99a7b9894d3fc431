// Ordering elements of any type, for the operators that rank or sort.
#pragma once

#include "base/half.h"
#include "ops/walk.h"

// A float's bits are a sign and a magnitude that sorts as an integer.
static inline int32_t iq_f32_key(float value) {
  const int32_t infinity = 0x7f800000;
  int32_t bits = (int32_t)iq_float_bits(value);
  int32_t magnitude = bits & INT32_MAX;
  return magnitude > infinity ? INT32_MAX : bits < 0 ? -magnitude : magnitude;
}

// Of TopK.
iq_status *iq_top_axis(const iq_call *call, int *out_axis);

static inline bool iq_top_takes_largest(iq_attributes given) {
  return iq_attribute_int(given, "largest", 1);
}

// Reads the walk's next `count` elements, at most IQ_CHUNK, as integers that are greater where the
// element is preferred. NaN is the largest.
void iq_read_keys(iq_walk *walk, const iq_view *input, bool largest, int64_t *keys, int64_t count);

typedef struct iq_candidate {
  int64_t key;
  int64_t index;
} iq_candidate;

// Replaces the candidate at `place` of a heap, and sinks the newcomer to where it belongs. The root
// has the lowest key, and among equals the highest index.
void iq_heap_replace(iq_candidate *heap, int64_t count, int64_t place, iq_candidate newcomer);
