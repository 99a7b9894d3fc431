// AVX2 with FMA and F16C, which every core that has the first two has too. With IQ_SIMD_VNNI also
// the integer products of AVX-VNNI.
#pragma once

#include <immintrin.h>

// Of the 16 registers, 12 hold sums.
#define TILE_VECTORS 2
#define TILE_ROWS(vectors) ((vectors) == 2 ? 6 : 8)
#define IQ_INT8_BIAS 0

IQ_INLINE __m256i first_elements(int count) {
  return (__m256i)((vi){0, 1, 2, 3, 4, 5, 6, 7} < count);
}

IQ_INLINE vf v_fma(vf a, vf b, vf c) {
  return _mm256_fmadd_ps(a, b, c);
}

IQ_INLINE vf v_min(vf a, vf b) {
  return _mm256_min_ps(a, b);
}

IQ_INLINE vf v_max(vf a, vf b) {
  return _mm256_max_ps(a, b);
}

IQ_INLINE vf v_sqrt(vf a) {
  return _mm256_sqrt_ps(a);
}

IQ_INLINE vf v_floor(vf a) {
  return _mm256_floor_ps(a);
}

IQ_INLINE vi v_round(vf a) {
  return (vi)_mm256_cvtps_epi32(a);
}

IQ_INLINE vf v_load_part(const void *from, int count) {
  return _mm256_maskload_ps(from, first_elements(count));
}

// AMD's cores take dozens of cycles over a masked store.
IQ_INLINE void v_store_part(void *to, vf value, int count) {
  char *bytes = to;
  __m128 rest = _mm256_castps256_ps128(value);
  if (count & 4) {
    memcpy(bytes, &rest, 16);
    rest = _mm256_extractf128_ps(value, 1);
    bytes += 16;
  }
  if (count & 2) {
    memcpy(bytes, &rest, 8);
    rest = _mm_movehl_ps(rest, rest);
    bytes += 8;
  }
  if (count & 1) {
    memcpy(bytes, &rest, 4);
  }
}

IQ_INLINE vi v_widen_bytes(const void *from) {
  return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

IQ_INLINE void v_narrow_bytes(void *to, vi value) {
  __m256i low = (__m256i)(value & 0xff);
  __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
  _mm_storel_epi64(to, _mm_packus_epi16(halves, halves));
}

#define IQ_SIMD_STREAMS

IQ_INLINE void v_stream(void *to, vf value) {
  _mm256_stream_ps(to, value);
}

#define IQ_SIMD_HALVES

IQ_INLINE vf v_load_halves(const void *from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

IQ_INLINE void v_store_halves(void *to, vf value) {
  _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

#ifdef IQ_SIMD_VNNI
// Assembly, so that compilers need not know the extension. Without the prefix these would be
// encoded as AVX-512's.
#ifndef IQ_ACCUMULATE
#define IQ_ACCUMULATE(instruction, sum, a, b)                                                      \
  __asm__("%{vex%} " #instruction " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif

IQ_INLINE vf v_dot_i8(vf sum, vf activations, vf weights) {
  IQ_ACCUMULATE(vpdpbusd, sum, activations, weights);
  return sum;
}

IQ_INLINE vf v_dot_i16(vf sum, vf activations, vf weights) {
  IQ_ACCUMULATE(vpdpwssd, sum, activations, weights);
  return sum;
}
#else
// See short_sums.c, for which weights are stored with 128 added.
#define IQ_SIMD_SHORT_SUMS
#define IQ_WEIGHTS_FLIP 0x80

// The even and the odd activations of a word come apart, as 16-bit numbers.
IQ_INLINE vf v_dot_wide(vf sum, vf even, vf odd, vf weights) {
  __m256i w = (__m256i)weights ^ _mm256_set1_epi8(INT8_MIN);
  __m256i low = _mm256_madd_epi16((__m256i)even, _mm256_srai_epi16(_mm256_slli_epi16(w, 8), 8));
  __m256i high = _mm256_madd_epi16((__m256i)odd, _mm256_srai_epi16(w, 8));
  return (vf)((vu)sum + (vu)low + (vu)high);
}

// vpmaddubsw would saturate.
IQ_INLINE vf v_dot_i8(vf sum, vf activations, vf weights) {
  return v_dot_wide(sum, (vf)((vi)activations & 0x00ff00ff),
                    (vf)_mm256_srli_epi16((__m256i)activations, 8), weights);
}

// Signed activations times unsigned weights, in 16-bit sums that wrap. Assembly, so that compilers
// do not reorder the additions and spill.
IQ_INLINE vf v_dot_short(vf sum, vf activations, vf weights) {
  vf products;
  __asm__("vpmaddubsw %2, %3, %1\n\tvpaddw %1, %0, %0"
          : "+x"(sum), "=&x"(products)
          : "x"(activations), "x"(weights));
  return sum;
}

// Assembly for the same reason.
IQ_INLINE vf v_dot_i16(vf sum, vf activations, vf weights) {
  vf products;
  __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0"
          : "+x"(sum), "=&x"(products)
          : "x"(activations), "x"(weights));
  return sum;
}
#endif

#define IQ_SIMD_I16

IQ_INLINE vf v_pack_i16(vi a, vi b) {
  return (vf)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xd8);
}

IQ_INLINE vf v_add_pairs(vf a, vf b) {
  vf sums = _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
  return (vf)_mm256_permute4x64_pd((__m256d)sums, 0xd8);
}

IQ_INLINE void v_transpose(vf rows[SIMD_WIDTH]) {
  vf quads[SIMD_WIDTH];
  IQ_UNROLL
  for (int i = 0; i < SIMD_WIDTH; i += 4) {
    vf top_low = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    vf top_high = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    vf bottom_low = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
    vf bottom_high = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
    quads[i] = _mm256_shuffle_ps(top_low, bottom_low, 0x44);
    quads[i + 1] = _mm256_shuffle_ps(top_low, bottom_low, 0xee);
    quads[i + 2] = _mm256_shuffle_ps(top_high, bottom_high, 0x44);
    quads[i + 3] = _mm256_shuffle_ps(top_high, bottom_high, 0xee);
  }
  IQ_UNROLL
  for (int i = 0; i < 4; i++) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

#include "kernels/simd/fallback.h"
