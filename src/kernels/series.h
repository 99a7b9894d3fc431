// Logarithms and waves, through Taylor series that are cut below the rounding of an f32.
#pragma once

#include <math.h>

#include "kernels/functions.h"

// log((1 + s) / (1 - s)), for s within a third of zero.
IQ_INLINE vf log_of_ratio(vf s) {
  static const float terms[] = {2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13};
  return s * polynomial(s * s, terms, IQ_COUNT_OF(terms));
}

IQ_INLINE vf v_log(vf x) {
  const int32_t root_half = 0x3f3504f3;
  vi magnitude = (vi)v_abs(x);
  vi is_denormal = magnitude < 1 << 23;
  vi bits = (vi)v_select(is_denormal, v_from_integers(magnitude), (vf)magnitude) - root_half;
  vf power = v_from_integers((bits >> 23) - (is_denormal & 149));
  vf rest = (vf)((bits & ((1 << 23) - 1)) + root_half);
  vf result = v_fma(power, v_splat((float)M_LN2), log_of_ratio((rest - 1) / (rest + 1)));
  result = v_select((vi)x < 0, v_splat(NAN), v_select(x < INFINITY, result, x));
  return v_select(magnitude == 0, v_splat(-INFINITY), result);
}

IQ_INLINE vf v_softplus(vf x) {
  vf small = v_exp_gradual(-v_abs(x), false);
  vf rest = v_select(small < 0x1p-24F, small, log_of_ratio(small / (small + 2)));
  return v_max(v_splat(0), x) + rest;
}

// exp(x) - 1 would cancel near zero, and its form in tanh(x / 2) does not.
IQ_INLINE vf v_elu(vf x, vf alpha) {
  vf t = v_tanh(x * 0.5F);
  return v_select(x < 0, alpha * (t + t) / (1 - t), x);
}

// Below this, the products of a number of half turns with the first three parts of pi are exact.
#define FARTHEST_ANGLE 1e5F

static __attribute__((noinline, unused)) vf far_waves(vf x, vf near, bool is_cosine) {
  for (int i = 0; i < SIMD_WIDTH; i++) {
    near[i] = fabsf(x[i]) < FARTHEST_ANGLE ? near[i] : is_cosine ? cosf(x[i]) : sinf(x[i]);
  }
  return near;
}

// The sine, or the cosine as the sine of a quarter turn more.
IQ_INLINE vf v_wave(vf x, bool is_cosine) {
  static const float pi[] = {0x1.92p+1F, 0x1.fap-11F, 0x1.54p-19F, 0x1.10b46p-29F};
  static const float terms[] = {1,
                                -1.0F / 6,
                                1.0F / 120,
                                -1.0F / 5040,
                                1.0F / 362880,
                                -1.0F / 39916800,
                                1.0F / 6227020800.0F};
  vf bounded = v_min(v_abs(x), v_splat(FARTHEST_ANGLE));
  vf lead = v_splat(is_cosine ? 0.5F : 0);
  vi whole = v_round(v_fma(bounded, v_splat((float)M_1_PI), lead));
  vf half_turns = v_from_integers(whole) - lead;
  vf angle = bounded;
  IQ_UNROLL
  for (int i = 0; i < (int)IQ_COUNT_OF(pi); i++) {
    angle = v_fma(half_turns, v_splat(-pi[i]), angle);
  }
  vu sign = ((vu)whole << 31) ^ (is_cosine ? (vu){0} : (vu)x & (1U << 31));
  vf result = (vf)((vu)(angle * polynomial(angle * angle, terms, IQ_COUNT_OF(terms))) ^ sign);
  return IQ_SELDOM(v_largest(bounded) == FARTHEST_ANGLE) ? far_waves(x, result, is_cosine) : result;
}
