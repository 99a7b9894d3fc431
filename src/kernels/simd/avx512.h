// AVX-512 F, BW, DQ and VL; with IQ_SIMD_VNNI also its int8 and bf16 products.
#pragma once

#include <immintrin.h>

// Of the 32 registers, 24 hold sums.
#define TILE_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define IQ_INT8_BIAS 0

IQ_INLINE __mmask16 first_elements(int count) {
  return (__mmask16)((1U << count) - 1);
}

IQ_INLINE vf v_fma(vf a, vf b, vf c) {
  return _mm512_fmadd_ps(a, b, c);
}

IQ_INLINE vf v_min(vf a, vf b) {
  return _mm512_min_ps(a, b);
}

IQ_INLINE vf v_max(vf a, vf b) {
  return _mm512_max_ps(a, b);
}

IQ_INLINE vf v_sqrt(vf a) {
  return _mm512_sqrt_ps(a);
}

IQ_INLINE vi v_round(vf a) {
  return (vi)_mm512_cvtps_epi32(a);
}

IQ_INLINE vf v_load_part(const void *from, int count) {
  return _mm512_maskz_loadu_ps(first_elements(count), from);
}

IQ_INLINE void v_store_part(void *to, vf value, int count) {
  _mm512_mask_storeu_ps(to, first_elements(count), value);
}

IQ_INLINE vi v_load_bytes(const void *from, int count) {
  return (vi)_mm512_cvtepu8_epi32(count == SIMD_WIDTH
                                      ? _mm_loadu_si128(from)
                                      : _mm_maskz_loadu_epi8(first_elements(count), from));
}

IQ_INLINE void v_store_bytes(void *to, vi value, int count) {
  __m128i bytes = _mm512_cvtepi32_epi8((__m512i)value);
  if (count == SIMD_WIDTH) {
    _mm_storeu_si128(to, bytes);
  } else {
    _mm_mask_storeu_epi8(to, first_elements(count), bytes);
  }
}

#ifdef __F16C__
#define IQ_SIMD_STREAMS

IQ_INLINE void v_stream(void *to, vf value) {
  _mm512_stream_ps(to, value);
}

#define IQ_SIMD_HALVES

IQ_INLINE vf v_load_halves(const void *from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

IQ_INLINE void v_store_halves(void *to, vf value) {
  _mm256_storeu_si256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}
#endif

IQ_INLINE vf v_exp2_bound(vf a, bool may_overflow) {
  (void)may_overflow;
  return a;
}

IQ_INLINE vf v_exp2_split(vf a, vf *out_whole) {
  // vscalefps rounds its exponent down itself, and both instructions cope with infinities.
  *out_whole = a;
  return _mm512_reduce_ps(a, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

IQ_INLINE vf v_exp2_join(vf a, vf whole) {
  return _mm512_scalef_ps(a, whole);
}

#ifdef IQ_SIMD_VNNI
#define IQ_SIMD_BF16

// Assembly, because GCC 12 spills the sums around the intrinsic, and so that the bf16 instructions
// need no compiler flag that would let them appear elsewhere.
#ifndef IQ_ACCUMULATE
#define IQ_ACCUMULATE(instruction, sum, a, b)                                                      \
  __asm__(#instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define IQ_CONVERT(instruction, to, from) __asm__(#instruction " %1, %0" : "=v"(to) : "v"(from))
#endif

IQ_INLINE vf v_dot_i8(vf sum, vf activations, vf weights) {
  IQ_ACCUMULATE(vpdpbusd, sum, activations, weights);
  return sum;
}

IQ_INLINE vf v_dot_i16(vf sum, vf activations, vf weights) {
  IQ_ACCUMULATE(vpdpwssd, sum, activations, weights);
  return sum;
}

IQ_INLINE vf v_dot_bf16(vf sum, vf activations, vf weights) {
  IQ_ACCUMULATE(vdpbf16ps, sum, activations, weights);
  return sum;
}

IQ_INLINE void v_store_bf16(void *to, vf value, int count) {
  __m256i halves;
  IQ_CONVERT(vcvtneps2bf16, halves, value);
  if (count == SIMD_WIDTH) {
    _mm256_storeu_si256(to, halves);
  } else {
    _mm256_mask_storeu_epi16(to, first_elements(count), halves);
  }
}
#else
// vpmaddubsw would saturate, so even and odd bytes are widened and multiplied apart.
IQ_INLINE vf v_dot_i8(vf sum, vf activations, vf weights) {
  __m512i a = (__m512i)activations;
  __m512i w = (__m512i)weights;
  __m512i even = _mm512_madd_epi16((__m512i)((vi)a & 0x00ff00ff),
                                   _mm512_srai_epi16(_mm512_slli_epi16(w, 8), 8));
  __m512i odd = _mm512_madd_epi16(_mm512_srli_epi16(a, 8), _mm512_srai_epi16(w, 8));
  return (vf)((vu)sum + (vu)even + (vu)odd);
}

IQ_INLINE vf v_dot_i16(vf sum, vf activations, vf weights) {
  return (vf)((vu)sum + (vu)_mm512_madd_epi16((__m512i)activations, (__m512i)weights));
}
#endif

#define IQ_SIMD_I16

IQ_INLINE vf v_pack_i16(vi a, vi b) {
  const vi order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  return (vf)_mm512_permutexvar_epi32((__m512i)order, _mm512_packs_epi32((__m512i)a, (__m512i)b));
}

IQ_INLINE vf v_add_pairs(vf a, vf b) {
  const vi even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return (vf)_mm512_permutex2var_ps(a, (__m512i)even, b) +
         (vf)_mm512_permutex2var_ps(a, (__m512i)(even + 1), b);
}

IQ_INLINE void v_transpose(vf rows[SIMD_WIDTH]) {
  vf pairs[SIMD_WIDTH];
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i += 2) {
    pairs[i] = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
  }
  vf quads[SIMD_WIDTH];
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i += 4) {
    quads[i] = _mm512_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
    quads[i + 1] = _mm512_shuffle_ps(pairs[i], pairs[i + 2], 0xee);
    quads[i + 2] = _mm512_shuffle_ps(pairs[i + 1], pairs[i + 3], 0x44);
    quads[i + 3] = _mm512_shuffle_ps(pairs[i + 1], pairs[i + 3], 0xee);
  }
  IQ_UNROLL
  for (int i = 0; i < 4; i++) {
    vf top_even = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0x88);
    vf top_odd = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0xdd);
    vf bottom_even = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0x88);
    vf bottom_odd = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0xdd);
    rows[i] = _mm512_shuffle_f32x4(top_even, bottom_even, 0x88);
    rows[i + 4] = _mm512_shuffle_f32x4(top_odd, bottom_odd, 0x88);
    rows[i + 8] = _mm512_shuffle_f32x4(top_even, bottom_even, 0xdd);
    rows[i + 12] = _mm512_shuffle_f32x4(top_odd, bottom_odd, 0xdd);
  }
}

IQ_INLINE float v_sum(vf a) {
  return _mm512_reduce_add_ps(a);
}

IQ_INLINE float v_largest(vf a) {
  return _mm512_reduce_max_ps(a);
}
