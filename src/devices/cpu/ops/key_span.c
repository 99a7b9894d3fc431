#include "devices/cpu/ops/key_span.h"

#include <float.h>

#include "base/sizes.h"

// Models hide keys with -10000 or less, and biases stay far above this. It only proposes a span.
static const float LOW_MASK = -1000;

static void widen(iq_key_span *span, const float *row, int64_t keys, int grain) {
  int64_t begin = 0;
  while (begin < span->begin && row[begin] <= LOW_MASK) {
    begin++;
  }
  int64_t end = keys;
  while (end > span->end && row[end - 1] <= LOW_MASK) {
    end--;
  }
  span->begin = begin - begin % grain;
  span->end = iq_min(iq_round_up(end, grain), keys);
}

// Infinite for a NaN.
static float highest(const iq_kernels *kernels, const float *row, int64_t begin, int64_t end) {
  float range[2] = {INFINITY, -INFINITY};
  if (begin < end) {
    kernels->attention->measure(range, row + begin, end - begin);
  }
  return range[1];
}

static float highest_outside(const iq_kernels *kernels, const float *row, iq_key_span span,
                             int64_t keys) {
  return fmaxf(highest(kernels, row, 0, span.begin), highest(kernels, row, span.end, keys));
}

iq_key_span iq_key_span_find(const iq_kernels *kernels, iq_rows mask, int64_t rows, int64_t keys) {
  iq_key_span span = {keys, 0, INFINITY, -INFINITY};
  rows = mask.stride ? rows : 1;
  // Under a causal or a windowed mask, these two rows bound the others.
  widen(&span, (const float *)(mask.data + (rows - 1) * mask.stride), keys, kernels->simd_width);
  widen(&span, (const float *)mask.data, keys, kernels->simd_width);
  for (int64_t i = 0; i < rows && span.end - span.begin < keys; i++) {
    const float *row = (const float *)(mask.data + i * mask.stride);
    float outside = highest_outside(kernels, row, span, keys);
    if (outside > LOW_MASK) {
      widen(&span, row, keys, kernels->simd_width);
      outside = highest_outside(kernels, row, span, keys);
    }
    const float inside = highest(kernels, row, span.begin, span.end);
    if (inside <= LOW_MASK || inside == INFINITY) {
      return iq_all_keys(keys);
    }
    span.least = fminf(span.least, inside);
    span.outside = fmaxf(span.outside, outside);
  }
  return span.end - span.begin < keys ? span : iq_all_keys(keys);
}

iq_key_span iq_key_span_join(iq_key_span a, iq_key_span b) {
  return (iq_key_span){iq_min(a.begin, b.begin), iq_max(a.end, b.end), fminf(a.least, b.least),
                       fmaxf(a.outside, b.outside)};
}

float iq_bound_lengths(const iq_kernels *kernels, iq_grid matrix, int64_t rows, int64_t columns) {
  // For the squares that are flushed to zero.
  float squares = (float)columns * FLT_MIN;
  if (matrix.column_stride == 4) {
    const iq_rows adjacent = {matrix.data, matrix.row_stride};
    return rows > INT32_MAX
               ? INFINITY
               : sqrtf(squares + kernels->attention->longest(adjacent, (int)rows, columns));
  }
  if (matrix.row_stride != 4) {
    return INFINITY;
  }
  for (int64_t i = 0; i < columns; i++) {
    float range[2] = {0, 0};
    kernels->attention->measure(range, (float *)(matrix.data + i * matrix.column_stride), rows);
    squares += fmaxf(range[0] * range[0], range[1] * range[1]);
  }
  return sqrtf(squares);
}
