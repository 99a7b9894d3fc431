// Functions of one number without a branch or a call, so that loops over them become vectors. They
// are Taylor series, cut below the rounding of their results.
#pragma once

#include "kernels/loops/table.h"

// Within this, e^x and its reciprocal are normal doubles.
#define FARTHEST_EXPONENT 700

// Returns e^r - 1 for the r within log(2) / 2 of zero that makes e^x be e^r times a power of two.
// 13 terms suit a double, and 8 a float.
IQ_INLINE double split_exponential(double x, int terms, double *out_power) {
  // Adding this rounds a number, and leaves it in the lowest bits with an exponent's bias.
  const double shift = 0x1.8p52 + 1023;
  // The first part of log(2) is short enough for its multiples to be exact.
  const double log_two[] = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
  double shifted = x * M_LOG2E + shift;
  double whole = shifted - shift;
  double rest = x - whole * log_two[0] - whole * log_two[1];
  *out_power = double_from_bits((int64_t)((uint64_t)double_bits(shifted) << 52));
  static const double inverse_factorials[] = {1,
                                              1.0 / 2,
                                              1.0 / 6,
                                              1.0 / 24,
                                              1.0 / 120,
                                              1.0 / 720,
                                              1.0 / 5040,
                                              1.0 / 40320,
                                              1.0 / 362880,
                                              1.0 / 3628800,
                                              1.0 / 39916800,
                                              1.0 / 479001600,
                                              1.0 / 6227020800};
  double sum = inverse_factorials[terms - 1];
  IQ_UNROLL
  for (int i = terms - 2; i >= 0; i--) {
    sum = sum * rest + inverse_factorials[i];
  }
  return sum * rest;
}

IQ_INLINE double near_exp(double x, int terms) {
  double power;
  return (1 + split_exponential(x, terms, &power)) * power;
}

IQ_INLINE double near_expm1(double x, int terms) {
  double power;
  double part = split_exponential(x, terms, &power);
  return part * power + (power - 1);
}

// From 20 on it is 1 to the last bit.
IQ_INLINE double any_tanh(double x) {
  double grown = near_expm1(fabs(x) > 20 ? 40 : 2 * fabs(x), 13);
  return copysign(grown / (grown + 2), x);
}

// For a positive, normal x. The relative error is 1e-12, which a float's power needs.
IQ_INLINE double float_log(float x) {
  const int32_t root_half = 0x3f3504f3;
  int32_t bits = (int32_t)iq_float_bits(x) - root_half;
  double rest = iq_float_from_bits((uint32_t)((bits & ((1 << 23) - 1)) + root_half));
  double ratio = (rest - 1) / (rest + 1);
  double sum = 0;
  IQ_UNROLL
  for (int i = 13; i > 0; i -= 2) {
    sum = sum * (ratio * ratio) + 2.0 / i;
  }
  return (bits >> 23) * M_LN2 + ratio * sum;
}

IQ_INLINE float any_atan(float x) {
  const float eighth = (float)(M_SQRT2 - 1); // the tangent of an eighth of a half turn
  float y = fabsf(x);
  bool is_low = y <= eighth;
  bool is_high = y >= 1 / eighth;
  float ratio = (is_low ? y : is_high ? -1 : y - 1) / (is_low ? 1 : is_high ? y : y + 1);
  float sum = 0;
  IQ_UNROLL
  for (int i = 17; i > 0; i -= 2) {
    sum = 1.0F / (float)i - sum * (ratio * ratio);
  }
  return copysignf((is_low ? 0 : is_high ? (float)M_PI_2 : (float)M_PI_4) + ratio * sum, x);
}

// Beyond a half, either is found from half of the angle that remains to the end.
IQ_INLINE float any_asin(float x, bool is_cosine) {
  static const float terms[] = {1,
                                1.0F / 6,
                                3.0F / 40,
                                5.0F / 112,
                                35.0F / 1152,
                                63.0F / 2816,
                                231.0F / 13312,
                                143.0F / 10240,
                                6435.0F / 557056,
                                12155.0F / 1245184};
  bool is_far = fabsf(x) > 0.5F;
  float square = is_far ? (1 - fabsf(x)) / 2 : x * x;
  float sum = 0;
  IQ_UNROLL
  for (int i = (int)IQ_COUNT_OF(terms) - 1; i >= 0; i--) {
    sum = sum * square + terms[i];
  }
  float remaining = 2 * sqrtf(square) * sum;
  if (is_cosine) {
    return !is_far ? (float)M_PI_2 - x * sum : x < 0 ? (float)M_PI - remaining : remaining;
  }
  return is_far ? copysignf((float)M_PI_2 - remaining, x) : x * sum;
}

// Below this, the products of a number of half turns with the first two parts of pi are exact.
#define FARTHEST_TURN 1e5

// The sine, or the cosine as the sine of a quarter turn more.
IQ_INLINE double near_wave(double x, bool is_cosine) {
  static const double pi[] = {0x1.921fb544p+1, 0x1.0b4611a6p-33, 0x1.3198a2e037073p-68};
  const double shift = 0x1.8p52;
  double lead = is_cosine ? 0.5 : 0;
  double shifted = x * M_1_PI + lead + shift;
  double turns = shifted - shift - lead;
  double angle = x - turns * pi[0] - turns * pi[1] - turns * pi[2];
  double sum = 1;
  IQ_UNROLL
  for (int i = 20; i > 0; i -= 2) {
    sum = 1 - sum * (angle * angle * (1.0 / (i * (i + 1))));
  }
  return double_from_bits(double_bits(angle * sum) ^ (i64)((uint64_t)double_bits(shifted) << 63));
}
