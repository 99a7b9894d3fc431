// AArch64's Advanced SIMD; with IQ_SIMD_DOT also its int8 dot product.
#pragma once

#include <arm_neon.h>

// Of the 32 registers, 20 hold sums: compilers load all of a tile's rows before they multiply.
#define TILE_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) == 4 ? 5 : (vectors) == 3 ? 6 : 8)

// sdot multiplies signed by signed, so activations are moved down by 128.
#define IQ_INT8_BIAS 128

IQ_INLINE vf v_fma(vf a, vf b, vf c) {
  return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

IQ_INLINE vf v_min(vf a, vf b) {
  return v_select(a < b, a, b);
}

IQ_INLINE vf v_max(vf a, vf b) {
  return v_select(a > b, a, b);
}

IQ_INLINE vf v_sqrt(vf a) {
  return (vf)vsqrtq_f32((float32x4_t)a);
}

IQ_INLINE vf v_floor(vf a) {
  return (vf)vrndmq_f32((float32x4_t)a);
}

IQ_INLINE vi v_round(vf a) {
  return (vi)vcvtnq_s32_f32((float32x4_t)a);
}

IQ_INLINE vi v_widen_bytes(const void *from) {
  uint32_t word;
  memcpy(&word, from, sizeof word);
  return (vi)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(word))));
}

IQ_INLINE void v_narrow_bytes(void *to, vi value) {
  int16x4_t halves = vmovn_s32((int32x4_t)value);
  int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
  memcpy(to, &bytes, SIMD_WIDTH);
}

#define IQ_SIMD_HALVES

IQ_INLINE vf v_load_halves(const void *from) {
  return (vf)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

IQ_INLINE void v_store_halves(void *to, vf value) {
  vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)value)));
}

IQ_INLINE vf v_dot_i8(vf sum, vf activations, vf weights) {
  int8x16_t a = (int8x16_t)((vu)activations ^ 0x80808080U);
  int8x16_t w = (int8x16_t)weights;
#ifdef IQ_SIMD_DOT
  return (vf)vdotq_s32((int32x4_t)sum, a, w);
#else
  int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(w)));
  int32x4_t high = vpaddlq_s16(vmull_high_s8(a, w));
  return (vf)((vu)sum + (vu)vpaddq_s32(low, high));
#endif
}

#include "kernels/simd/fallback.h"
