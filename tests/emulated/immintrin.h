// Stands in for the compiler's header, so that the AVX-512 kernels can be tested on any x86-64 CPU.
// SIMDe has most of the instructions. The rest are written here from Intel's manual.
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <math.h>
#include <simde/x86/avx512.h>

typedef uint16_t __mmask16; // NOLINT(bugprone-reserved-identifier)

// Some versions of SIMDe lack or misspell these aliases.
#undef _MM_FROUND_NO_EXC
#define _MM_FROUND_NO_EXC SIMDE_MM_FROUND_NO_EXC
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4

#define EMULATED static __attribute__((noinline, unused))

EMULATED void copy_masked(void *to, const void *from, unsigned mask, size_t size) {
  for (size_t i = 0; i < SIMD_WIDTH; i++) {
    if (mask >> i & 1) {
      memcpy((char *)to + i * size, (const char *)from + i * size, size);
    }
  }
}

#define LOAD_MASKED(type, mask, from)                                                              \
  __extension__({                                                                                  \
    type loaded_ = {0};                                                                            \
    copy_masked(&loaded_, from, mask, sizeof(type) / SIMD_WIDTH);                                  \
    loaded_;                                                                                       \
  })
#define STORE_MASKED(to, mask, value)                                                              \
  copy_masked(to, (__typeof__(value)[]){value}, mask, sizeof(value) / SIMD_WIDTH)
#define _mm512_maskz_loadu_ps(mask, from) LOAD_MASKED(vf, mask, from)
#define _mm_maskz_loadu_epi8(mask, from) LOAD_MASKED(__m128i, mask, from)
#define _mm512_mask_storeu_ps STORE_MASKED
#define _mm256_mask_storeu_epi16 STORE_MASKED
#define _mm_mask_storeu_epi8 STORE_MASKED

typedef uint8_t emulated_bytes __attribute__((vector_size(SIMD_WIDTH)));
typedef uint16_t emulated_halves __attribute__((vector_size(2 * SIMD_WIDTH)));
#define _mm512_cvtepu8_epi32(a) __builtin_convertvector((emulated_bytes)(a), vi)
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(a) __builtin_convertvector((emulated_halves)(a), vi)
#define _mm512_cvtepi32_epi8(a) ((__m128i) __builtin_convertvector((vi)(a), emulated_bytes))

EMULATED vi _mm512_cvtps_epi32(vf a) {
  vi rounded;
  for (int i = 0; i < SIMD_WIDTH; i++) {
    rounded[i] = fabsf(a[i]) < 0x1p31F ? (int32_t)rintf(a[i]) : INT32_MIN;
  }
  return rounded;
}

// SIMDe's would round twice.
#undef _mm512_fmadd_ps
EMULATED vf _mm512_fmadd_ps(vf a, vf b, vf c) {
  for (int i = 0; i < SIMD_WIDTH; i++) {
    c[i] = fmaf(a[i], b[i], c[i]);
  }
  return c;
}

// Only for rounding down to integers.
EMULATED vf _mm512_reduce_ps(vf a, int mode) {
  for (int i = 0; i < SIMD_WIDTH; i++) {
    a[i] = (mode & ~8) != 1 ? NAN : isinf(a[i]) ? 0 : a[i] - floorf(a[i]);
  }
  return a;
}

EMULATED float _mm512_reduce_add_ps(vf a) {
  for (int i = 1; i < SIMD_WIDTH; i++) {
    a[0] += a[i];
  }
  return a[0];
}

EMULATED float _mm512_reduce_max_ps(vf a) {
  for (int i = 1; i < SIMD_WIDTH; i++) {
    a[0] = a[0] > a[i] ? a[0] : a[i];
  }
  return a[0];
}

EMULATED vf emulate_vpdpbusd(vf sum, vf first, vf second) {
  return (vf)simde_mm512_dpbusd_epi32((__m512i)sum, (__m512i)first, (__m512i)second);
}

EMULATED vf emulate_vpdpwssd(vf sum, vf first, vf second) {
  return (vf)((vu)sum + (vu)_mm512_madd_epi16((__m512i)first, (__m512i)second));
}

EMULATED vf emulate_vdpbf16ps(vf sum, vf first, vf second) {
  sum = _mm512_fmadd_ps((vf)((vu)first >> 16 << 16), (vf)((vu)second >> 16 << 16), sum);
  return _mm512_fmadd_ps((vf)((vu)first << 16), (vf)((vu)second << 16), sum);
}

EMULATED __m256i emulate_vcvtneps2bf16(vf value) {
  vu bits = (vu)value;
  return (__m256i) __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16,
                                           emulated_halves);
}

#define IQ_ACCUMULATE(instruction, sum, a, b) ((sum) = emulate_##instruction(sum, a, b))
#define IQ_CONVERT(instruction, to, from) ((to) = emulate_##instruction(from))
