// The arithmetic of quantization, which every device must reproduce to the bit.
#pragma once

#include "base/truncate.h"

// The level that QuantizeLinear gives. NaN becomes the lowest.
IQ_SCALAR double iq_quantize(float value, float scale, double zero_point, double lowest,
                             double highest) {
  double level = rintf(value / scale) + zero_point;
  level = level > lowest ? level : lowest;
  return level < highest ? level : highest;
}

IQ_SCALAR float iq_dequantize(double level, float scale, double zero_point) {
  return (float)(level - zero_point) * scale;
}

// DynamicQuantizeLinear's u8 parameters for data from `lowest` to `highest`. The range is first
// widened to hold 0.
IQ_SCALAR void iq_dynamic_quantization(float lowest, float highest, float *out_scale,
                                       int *out_zero_point) {
  lowest = fminf(lowest, 0);
  highest = fmaxf(highest, 0);
  *out_scale = lowest == highest ? 1 : (highest - lowest) / UINT8_MAX;
  *out_zero_point = (int)iq_quantize(-lowest, *out_scale, 0, 0, UINT8_MAX);
}

// FakeQuantize. `limits` are the input's low and high, then the output's.
IQ_SCALAR double iq_snap_to_level(double value, const double *limits, double steps) {
  if (value <= fmin(limits[0], limits[1])) {
    return limits[2];
  }
  if (value > fmax(limits[0], limits[1])) {
    return limits[3];
  }
  double level = rint((value - limits[0]) * steps / (limits[1] - limits[0]));
  return level * (limits[3] - limits[2]) / steps + limits[2];
}
