// Four elements in plain C, for whatever the compiler's baseline offers.
#pragma once

#include <math.h>

#define TILE_VECTORS 2
#define TILE_ROWS(vectors) ((vectors) == 2 ? 5 : 8)
#define IQ_INT8_BIAS 0

IQ_INLINE vf v_fma(vf a, vf b, vf c) {
  return a * b + c;
}

IQ_INLINE vf v_min(vf a, vf b) {
  return v_select(a < b, a, b);
}

IQ_INLINE vf v_max(vf a, vf b) {
  return v_select(a > b, a, b);
}

IQ_INLINE vf v_sqrt(vf a) {
  return (vf){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])};
}

// Adding this to a number below 2^22 leaves it, rounded to even, in the low bits.
#define ROUNDING_SHIFT 0x1.8p23F

IQ_INLINE vi v_round(vf a) {
  return (vi)((vu)(a + ROUNDING_SHIFT) - (vu)v_splat(ROUNDING_SHIFT));
}

IQ_INLINE vf v_floor(vf a) {
  vf nearest = (a + ROUNDING_SHIFT) - ROUNDING_SHIFT;
  return v_select(nearest > a, nearest - 1, nearest);
}

IQ_INLINE vi v_widen_bytes(const void *from) {
  const uint8_t *bytes = from;
  return (vi){bytes[0], bytes[1], bytes[2], bytes[3]};
}

IQ_INLINE void v_narrow_bytes(void *to, vi value) {
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i++) {
    ((uint8_t *)to)[i] = (uint8_t)value[i];
  }
}

// A byte times a byte, and the sum of four such, is exact as a float, and every baseline multiplies
// floats faster than 32-bit integers.
IQ_INLINE vf v_dot_i8(vf sum, vf activations, vf weights) {
  vf products = {0};
  IQ_UNROLL
  for (int shift = 0; shift < 32; shift += 8) {
    products += v_from_integers((vi)((vu)activations >> shift & 0xff)) *
                v_from_integers((vi)((vu)weights << (24 - shift)) >> 24);
  }
  return (vf)((vu)sum + (vu)v_round(products));
}

#include "kernels/simd/fallback.h"
