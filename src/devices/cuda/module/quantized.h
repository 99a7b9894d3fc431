// Quantizing, dequantizing, and sums of products that stay integers.
#pragma once

#include "devices/cuda/module/numbers.h"
#include "devices/cuda/module/windows.h"
#include "ops/quant/levels.h"

#ifndef __CUDACC__
// The stand-in runs one thread of a launch at a time.
static inline void atomicMax(uint32_t *place, uint32_t value) {
  *place = value > *place ? value : *place;
}
#endif

typedef struct parameters {
  float scale;
  double zero_point;
} parameters;

ELEMENT parameters parameters_at(const iq_gpu_launch *launch, const offsets *at) {
  const iq_gpu_levels *levels = &launch->levels;
  uint32_t outer = (uint32_t)at->of[IQ_GPU_RESULT];
  uint32_t inner = (uint32_t)peel(&outer, levels->inner);
  uint32_t block = (uint32_t)peel(&outer, levels->size);
  peel(&block, levels->block);
  int32_t place = (int32_t)(outer * levels->outer_stride + block * levels->block_stride +
                            inner * levels->inner_stride);
  const void *zeros = launch->operands[IQ_GPU_BIAS];
  parameters found = {load_float(launch->operands[IQ_GPU_SCALE], place, levels->scale_type),
                      zeros ? (double)load_whole(zeros, place, levels->zero_type) : 0};
  return found;
}

ELEMENT void quantize_element(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_walk *walk = &launch->walk;
  offsets at = locate(walk, index);
  parameters own = parameters_at(launch, &at);
  float value = walk->types[0] == IQ_F32
                    ? evaluate(launch, &at, ANY_WALK, 1).items[0]
                    : load_float(launch->operands[0], at.of[0], walk->types[0]);
  double level =
      iq_quantize(value, own.scale, own.zero_point, launch->levels.lowest, launch->levels.highest);
  int type = walk->types[IQ_GPU_RESULT];
  store_number(
      launch->operands[IQ_GPU_RESULT], at.of[IQ_GPU_RESULT], type,
      real_number(type == IQ_F32 ? iq_dequantize(level, own.scale, own.zero_point) : level));
}

ELEMENT void dequantize_element(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_walk *walk = &launch->walk;
  offsets at = locate(walk, index);
  parameters own = parameters_at(launch, &at);
  const uint8_t *bytes = (const uint8_t *)launch->operands[0];
  int type = walk->types[0];
  int64_t level = type == IQ_U4 || type == IQ_I4
                      ? narrow_integer(bytes[at.of[0] / 2] >> (at.of[0] % 2 * 4), type)
                      : load_whole(bytes, at.of[0], type);
  store_number(launch->operands[IQ_GPU_RESULT], at.of[IQ_GPU_RESULT], walk->types[IQ_GPU_RESULT],
               real_number(iq_dequantize((double)level, own.scale, own.zero_point)));
}

// It passes over NaN. Floats that are not negative have the order of their bits.
ELEMENT void widen_range(const iq_gpu_launch *launch, uint32_t index) {
  float below = 0;
  float above = 0;
  for (; index < launch->walk.columns; index += (uint32_t)launch->count) {
    float value = ((const float *)launch->operands[0])[index];
    below = -value > below ? -value : below;
    above = value > above ? value : above;
  }
  uint32_t *range = (uint32_t *)launch->operands[IQ_GPU_RESULT];
  atomicMax(&range[0], iq_float_bits(below));
  atomicMax(&range[1], iq_float_bits(above));
}

ELEMENT void fit_levels(const iq_gpu_launch *launch, uint32_t index) {
  const uint32_t *range = (const uint32_t *)launch->operands[0];
  int zero_point = 0;
  iq_dynamic_quantization(-iq_float_from_bits(range[0]), iq_float_from_bits(range[1]),
                          (float *)launch->operands[IQ_GPU_SCALE] + index, &zero_point);
  ((uint8_t *)launch->operands[IQ_GPU_BIAS])[index] = (uint8_t)zero_point;
}

// The sum wraps.
ELEMENT uint32_t dot(const int16_t *a, uint32_t a_stride, const int16_t *b, uint32_t b_stride,
                     uint32_t count) {
  uint32_t sum = 0;
  for (size_t i = 0; i < count; i++) {
    sum += (uint32_t)(a[i * a_stride] * b[i * b_stride]);
  }
  return sum;
}

ELEMENT void multiply_integers(const iq_gpu_launch *launch, uint32_t index) {
  offsets at = locate(&launch->walk, index);
  ((uint32_t *)launch->operands[IQ_GPU_RESULT])[at.of[IQ_GPU_RESULT]] =
      dot((const int16_t *)launch->operands[0] + at.of[0], 1,
          (const int16_t *)launch->operands[1] + at.of[1], launch->dot.column_stride,
          launch->dot.depth);
}

ELEMENT void convolve_integers(const iq_gpu_launch *launch, uint32_t index) {
  const iq_gpu_window *window = &launch->window;
  uint32_t plane = index;
  point start = find_window(window, &plane);
  uint32_t first = first_plane_read(window, plane);
  uint32_t channels = (uint32_t)(window->channels / window->groups);
  uint32_t taps = count_taps(window);
  uint32_t area = (uint32_t)(window->axes[0].input * window->axes[1].input * window->axes[2].input);
  const int16_t *filter = (const int16_t *)launch->operands[1] +
                          (size_t)(plane % (uint32_t)window->filters) * channels * taps;
  uint32_t sum = 0;
  for (uint32_t tap = 0; tap < taps; tap++) {
    uint32_t rest = tap;
    int32_t place = place_of(window, first, find_tap(window, start, &rest));
    if (place >= 0) {
      sum += dot((const int16_t *)launch->operands[0] + place, area, filter + tap, taps, channels);
    }
  }
  ((uint32_t *)launch->operands[IQ_GPU_RESULT])[index] = sum;
}
