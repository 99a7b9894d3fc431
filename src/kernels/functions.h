// Transcendental functions. The polynomials are minimax fits; the stated errors exclude rounding.
#pragma once

#include "kernels/table.h"

#define LOG2_E 1.44269504F

// Coefficients from the constant term up.
IQ_INLINE vf polynomial(vf x, const float *coefficients, int count) {
  vf sum = v_splat(coefficients[count - 1]);
  IQ_UNROLL
  for (int i = count - 2; i >= 0; i--) {
    sum = v_fma(sum, x, v_splat(coefficients[i]));
  }
  return sum;
}

// For x from -127 to 128, or from v_exp2_bound. Relative error 8e-8, and exact at integers.
IQ_INLINE vf v_exp2(vf x) {
  static const float terms[] = {
      1, 0.693151295F, 0.240164444F, 0.0557999387F, 0.00901699718F, 0.00186714588F};
  vf whole;
  vf fraction = v_exp2_split(x, &whole);
  return v_exp2_join(polynomial(fraction, terms, IQ_COUNT_OF(terms)), whole);
}

IQ_INLINE vf v_exp(vf x, bool may_overflow) {
  return v_exp2(v_exp2_bound(x * LOG2_E, may_overflow));
}

// The same down to the least denormal, which an exponent field cannot hold.
IQ_INLINE vf v_exp_gradual(vf x, bool may_overflow) {
#ifdef IQ_SIMD_AVX512
  return v_exp(x, may_overflow);
#else
  vf power = x * LOG2_E;
  vi is_small = power < -64;
  vf raised = power + (vf)(is_small & (vi)v_splat(64));
  return v_exp2(v_exp2_bound(raised, may_overflow)) *
         v_select(is_small, v_splat(0x1p-64F), v_splat(1));
#endif
}

// numerator * sigmoid(x * slope). There is a division anyway, so 2^f is taken as the quotient
// (even + f) / (even - f), whose relative error is 5e-7 for f within a half of zero. The power, f
// and even are kept at a quarter of their size, so that a huge numerator does not overflow.
IQ_INLINE vf v_gate(vf numerator, vf x, vf slope) {
  // Adding this rounds a power, and leaves its biased exponent in the lowest bits.
  const float shift = (0x1.8p23F + 127) / 4;
  vf power = v_clamp(x * (slope * (-LOG2_E / 4)), v_splat(-127.0F / 4), v_splat(128.0F / 4));
  vf shifted = power + shift;
  vf f = power - (shifted - shift);
  vf even = v_fma(f * f, v_splat(0.115236061F * 4), v_splat(2.88540812F / 4));
  return numerator * (even - f) / v_fma((vf)((vu)shifted << 23), even + f, even - f);
}

IQ_INLINE vf v_with_sign_of(vf magnitude, vf x) {
  return (vf)((vi)magnitude | ((vi)x & INT32_MIN));
}

// Near zero the exponential form cancels, so there these use an odd polynomial.
#define NEAR_ZERO 0.5F

IQ_INLINE vf v_tanh(vf x) {
  static const float terms[] = {1, -0.333331496F, 0.133259863F, -0.0530528985F, 0.0172568616F};
  vf far = 1 - v_gate(v_splat(2), v_abs(x), v_splat(-2));
  vf near = x * polynomial(x * x, terms, IQ_COUNT_OF(terms));
  return v_select(v_abs(x) < NEAR_ZERO, near, v_with_sign_of(far, x));
}

// Beyond this the normal distribution's tail is below 1e-22, and the fit no longer holds.
#define FARTHEST_TAIL 10.0F

// The normal distribution's mass beyond 0 <= x <= FARTHEST_TAIL, through a fit of its logarithm.
// The absolute error, even times x, is 3e-7, and the relative error up to x = 5 is 1.4e-4.
IQ_INLINE vf normal_tail(vf x) {
  static const float terms[] = {-1,
                                -1.15113021F,
                                -0.458976468F,
                                -0.0531779841F,
                                0.00796381926F,
                                -0.000744980962F,
                                3.15896773e-05F};
  return v_exp2(polynomial(x, terms, IQ_COUNT_OF(terms)));
}

IQ_INLINE vf v_erf(vf x) {
  static const float terms[] = {1.12837899F, -0.376107752F, 0.112460718F, -0.0244010556F};
  vf far = 1 - 2 * normal_tail(v_min(v_splat(FARTHEST_TAIL), v_abs(x) * 1.41421356F));
  vf near = x * polynomial(x * x, terms, IQ_COUNT_OF(terms));
  return v_select(v_abs(x) < NEAR_ZERO, near, v_with_sign_of(far, x));
}

IQ_INLINE vf v_gelu(vf x) {
  vf distance = v_min(v_splat(FARTHEST_TAIL), v_abs(x));
  // Unlike a maximum, this is NaN for minus infinity, as the definition's product is.
  vf positive = v_fma(v_abs(x), v_splat(0.5F), x * 0.5F);
  return v_fma(-distance, normal_tail(distance), positive);
}

// (1 + tanh(y)) / 2 is sigmoid(2y), and y is sqrt(2/pi) * (x + 0.044715 x^3).
IQ_INLINE vf v_gelu_tanh(vf x) {
  vf cubic = x * v_fma(x * x, v_splat(0.044715F), v_splat(1));
  return v_gate(x, cubic, v_splat(1.59576912F));
}

// tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2), which is 1 in f32 long before x is 20.
IQ_INLINE vf v_mish(vf x) {
  vf e = v_exp(v_min(v_splat(20), x), false);
  vf n = e * (e + 2);
  return x * (n / (n + 2));
}
