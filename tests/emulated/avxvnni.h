// The two instructions of AVX-VNNI that the kernels use, in AVX2.
#pragma once

#include <immintrin.h>

// Adds the four products of unsigned bytes of `first` and signed bytes of `second`.
static __attribute__((noinline, unused)) __m256i emulate_vpdpbusd(__m256i sum, __m256i first,
                                                                  __m256i second) {
  for (int shift = 0; shift < 32; shift += 8) {
    __m256i a = _mm256_srli_epi32(_mm256_slli_epi32(first, shift), 24);
    __m256i b = _mm256_srai_epi32(_mm256_slli_epi32(second, shift), 24);
    sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(a, b));
  }
  return sum;
}

static inline __m256i emulate_vpdpwssd(__m256i sum, __m256i first, __m256i second) {
  return _mm256_add_epi32(sum, _mm256_madd_epi16(first, second));
}

#define IQ_ACCUMULATE(instruction, sum, a, b)                                                      \
  ((sum) = (vf)emulate_##instruction((__m256i)(sum), (__m256i)(a), (__m256i)(b)))
