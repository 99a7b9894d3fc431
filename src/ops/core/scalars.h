// What the elementwise operators do with single elements, in the reference and in CUDA kernels.
#pragma once

#include "base/truncate.h"

// ---- Of one input ----

// An operator's attributes in ONNX's order, such as alpha and beta, or 0 where there are fewer.
// Gelu's first is 1 for the tanh formula, and IsInf's say whether it detects the negative and the
// positive one.
typedef struct iq_unary_settings {
  double first;
  double second;
} iq_unary_settings;

IQ_SCALAR int64_t iq_wrapping_negate(int64_t x) {
  return (int64_t)(0 - (uint64_t)x);
}

IQ_SCALAR int64_t iq_wrapping_abs(int64_t x) {
  return x < 0 ? iq_wrapping_negate(x) : x;
}

IQ_SCALAR double iq_real_sign(double x) {
  return isnan(x) ? x : (x > 0) - (x < 0);
}

IQ_SCALAR double iq_real_relu(double x) {
  return x < 0 ? 0 : x;
}

IQ_SCALAR double iq_real_sigmoid(double x) {
  return 1 / (1 + exp(-x));
}

IQ_SCALAR double iq_real_softplus(double x) {
  return iq_real_relu(x) + log1p(exp(-fabs(x)));
}

IQ_SCALAR double iq_real_mish(double x) {
  return x * tanh(iq_real_softplus(x));
}

IQ_SCALAR double iq_clamp_to_unit(double x) {
  return x > 1 ? 1 : iq_real_relu(x);
}

IQ_SCALAR double iq_real_hard_swish(double x) {
  return x * iq_clamp_to_unit(x / 6 + 0.5);
}

// Winitzki's estimate is good to 0.2%, and each of Halley's steps cubes the error.
IQ_SCALAR double iq_inverse_erf(double x) {
  double target = fabs(x);
  if (!(target < 1)) {
    return target == 1 ? x * INFINITY : NAN;
  }
  const double a = 0.147;
  double logarithm = log1p(-target) + log1p(target);
  double middle = M_2_PI / a + logarithm / 2;
  double y = sqrt(fmax(sqrt(middle * middle - logarithm / a) - middle, 0.0));
  for (int step = 0; step < 2; step++) {
    double excess = target < 0.5 ? erf(y) - target : 1 - target - erfc(y);
    y -= excess / (M_2_SQRTPI * exp(-y * y) + y * excess);
  }
  return copysign(y, x);
}

IQ_SCALAR int64_t iq_integer_sign(int64_t x) {
  return (x > 0) - (x < 0);
}

IQ_SCALAR double iq_real_leaky_relu(double x, const iq_unary_settings *s) {
  return x < 0 ? s->first * x : x;
}

IQ_SCALAR double iq_real_thresholded_relu(double x, const iq_unary_settings *s) {
  return x > s->first ? x : 0;
}

IQ_SCALAR double iq_real_elu(double x, const iq_unary_settings *s) {
  return x < 0 ? s->first * expm1(x) : x;
}

IQ_SCALAR double iq_real_celu(double x, const iq_unary_settings *s) {
  return x < 0 ? s->first * expm1(x / s->first) : x;
}

IQ_SCALAR double iq_real_hard_sigmoid(double x, const iq_unary_settings *s) {
  return iq_clamp_to_unit(s->first * x + s->second);
}

IQ_SCALAR double iq_real_swish(double x, const iq_unary_settings *s) {
  return x * iq_real_sigmoid(s->first * x);
}

IQ_SCALAR double iq_real_shrink(double x, const iq_unary_settings *s) {
  if (x < -s->first) {
    return x + s->second;
  }
  return x > s->first ? x - s->second : 0;
}

IQ_SCALAR double iq_real_gelu(double x, const iq_unary_settings *s) {
  if (s->first != 0) {
    return 0.5 * x * (1 + tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x)));
  }
  return 0.5 * x * erfc(-x * M_SQRT1_2);
}

IQ_SCALAR double iq_is_infinite(double x, const iq_unary_settings *s) {
  return isinf(x) && (x < 0 ? s->first : s->second) != 0;
}

// For a float on its way to an integer of under 8 bits. ONNX says only that integers wrap. ONNX
// Runtime rounds floats, ties away from 0, and wraps them.
IQ_SCALAR int64_t iq_round_for_narrow(double x) {
  return fabs(x) < 0x1p62 ? (int64_t)round(x) : 0;
}

// ---- Of two inputs ----

// Integer division by zero gives 0, and so does its remainder.
IQ_SCALAR int64_t iq_divide_integers(int64_t a, int64_t b) {
  if (b == -1) {
    return iq_wrapping_negate(a);
  }
  return b == 0 ? 0 : a / b;
}

IQ_SCALAR int64_t iq_divide_u64(int64_t a, int64_t b) {
  return b == 0 ? 0 : (int64_t)((uint64_t)a / (uint64_t)b);
}

IQ_SCALAR int64_t iq_truncated_remainder(int64_t a, int64_t b) {
  return b == 0 || b == -1 ? 0 : a % b;
}

IQ_SCALAR int64_t iq_remainder_u64(int64_t a, int64_t b) {
  return b == 0 ? 0 : (int64_t)((uint64_t)a % (uint64_t)b);
}

IQ_SCALAR int64_t iq_floored_remainder(int64_t a, int64_t b) {
  int64_t rest = iq_truncated_remainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

IQ_SCALAR double iq_floored_real_remainder(double a, double b) {
  double rest = fmod(a, b);
  if (rest == 0) {
    return copysign(0.0, b);
  }
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

IQ_SCALAR int64_t iq_integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) {
    return 0;
  }
  uint64_t result = 1;
  uint64_t square = (uint64_t)base;
  for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
    result *= bits & 1 ? square : 1;
    square *= square;
  }
  return (int64_t)result;
}

IQ_SCALAR int64_t iq_shift_left(int64_t a, int64_t b) {
  return (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0;
}

IQ_SCALAR int64_t iq_shift_right(int64_t a, int64_t b) {
  return a >> ((uint64_t)b < 64 ? b : 63);
}

IQ_SCALAR int64_t iq_shift_right_u64(int64_t a, int64_t b) {
  return (uint64_t)b < 64 ? (int64_t)((uint64_t)a >> b) : 0;
}
