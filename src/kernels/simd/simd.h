// The vector operations that kernels are written in. The build defines IQ_ISA and compiles every
// kernel once for each instruction set. Arithmetic, comparisons and shifts are the compiler's own
// vector operators; a header for one instruction set adds only what those cannot say:
//
//   v_fma(a, b, c)                 a * b + c
//   v_min(a, b), v_max(a, b)       b if either is NaN
//   v_round(a)                     to the nearest even integer, as integers
//   v_load_part, v_store_part      the first `count` elements, touching nothing after them
//   v_load_bytes, v_store_bytes    the same for one unsigned byte in each element
//   v_load_halves, v_store_halves  a whole vector as f16; only with IQ_SIMD_HALVES
//   v_stream(to, a)                an aligned store past the cache; only with IQ_SIMD_STREAMS
//   v_exp2_bound(a, may_overflow)  a, or the nearest power that the next two can take
//   v_exp2_split(a, &whole)        the fraction of a, in [0, 1)
//   v_exp2_join(a, whole)          a * 2^whole
//   v_dot_i8(sum, a, w)            adds, in each element, four unsigned bytes of a, less
//   IQ_INT8_BIAS,
//                                  times four signed bytes of w, XORed with IQ_WEIGHTS_FLIP,
//                                  exactly
//   v_dot_i16(sum, a, w)           adds, in each element, two signed 16-bit products; only with
//                                  IQ_SIMD_I16
//   v_pack_i16(a, b)               the integers of a, then of b, saturated to 16 bits; likewise
//   v_add_pairs(a, b)              the sums of neighbouring elements of a, then of b
//   v_transpose(rows)              SIMD_WIDTH vectors, in place
//   v_sum, v_largest               over the elements
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define IQ_INLINE static inline __attribute__((always_inline))

#define IQ_SELDOM(condition) __builtin_expect(!!(condition), 0)

#ifdef __clang__
#define IQ_UNROLL _Pragma("clang loop unroll(full)")
#else
#define IQ_UNROLL _Pragma("GCC unroll 32")
#endif

// The name of a kernel as compiled for this instruction set.
#define KERNEL(name) KERNEL_FOR(name, IQ_ISA)
#define KERNEL_FOR(name, isa) KERNEL_PASTE(name, isa)
#define KERNEL_PASTE(name, isa) iq_##name##_##isa

#if defined(IQ_SIMD_AVX512)
#define SIMD_WIDTH 16
#elif defined(IQ_SIMD_AVX2)
#define SIMD_WIDTH 8
#else
#define SIMD_WIDTH 4
#endif

typedef float vf __attribute__((vector_size(4 * SIMD_WIDTH)));
typedef int32_t vi __attribute__((vector_size(4 * SIMD_WIDTH)));
typedef uint32_t vu __attribute__((vector_size(4 * SIMD_WIDTH)));

IQ_INLINE vf v_splat(float value) {
  // Subtracting zero, unlike adding it, changes no value, so the compiler drops it.
  return value - (vf){0};
}

IQ_INLINE vi v_splat_integer(int32_t value) {
  return value - (vi){0};
}

// No load or store needs alignment.
IQ_INLINE vf v_load(const void *from) {
  vf value;
  memcpy(&value, from, sizeof value);
  return value;
}

IQ_INLINE void v_store(void *to, vf value) {
  typedef vf unaligned __attribute__((aligned(1)));
  *(unaligned *)to = value;
}

// Returns `address` and moves it on. Left to themselves, compilers keep a counter for every row of
// a tile, and run out of registers.
IQ_INLINE char *take_step(const char **address, ptrdiff_t stride) {
  const char *taken = *address;
  *address += stride;
  __asm__("" : "+r"(*address));
  return (char *)taken;
}

// Four bytes of any type, in every element.
IQ_INLINE vf v_broadcast(const void *from) {
  float word;
  memcpy(&word, from, sizeof word);
  return v_splat(word);
}

IQ_INLINE vf v_broadcast_pair(const void *from) {
  typedef uint64_t pairs __attribute__((vector_size(4 * SIMD_WIDTH)));
  uint64_t pair;
  memcpy(&pair, from, sizeof pair);
  return (vf)(pair - (pairs){0});
}

IQ_INLINE vf v_select(vi condition, vf if_true, vf if_false) {
  return (vf)((condition & (vi)if_true) | (~condition & (vi)if_false));
}

IQ_INLINE vi v_is_nan(vf a) {
  return a != a; // NOLINT(misc-redundant-expression)
}

IQ_INLINE vf v_abs(vf a) {
  return (vf)((vi)a & INT32_MAX);
}

IQ_INLINE vf v_from_integers(vi a) {
  return __builtin_convertvector(a, vf);
}

#if defined(IQ_SIMD_AVX512)
#include "kernels/simd/avx512.h"
#elif defined(IQ_SIMD_AVX2)
#include "kernels/simd/avx2.h"
#elif defined(IQ_SIMD_NEON)
#include "kernels/simd/neon.h"
#else
#include "kernels/simd/portable.h"
#endif

#ifndef IQ_WEIGHTS_FLIP
#define IQ_WEIGHTS_FLIP 0
#endif

// With a constant `count` of SIMD_WIDTH these are plain loads and stores.
IQ_INLINE vf v_load_some(const void *from, int count) {
  return count == SIMD_WIDTH ? v_load(from) : v_load_part(from, count);
}

IQ_INLINE void v_store_some(void *to, vf value, int count) {
  if (count == SIMD_WIDTH) {
    v_store(to, value);
  } else {
    v_store_part(to, value, count);
  }
}

// Elements from `count` on become `filler`.
IQ_INLINE vf v_fill_rest(vf a, int count, float filler) {
  static const int32_t positions[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return v_select((vi)v_load(positions) < count, a, v_splat(filler));
}

// NaN passes through.
IQ_INLINE vf v_clamp(vf a, vf lowest, vf highest) {
  return v_min(highest, v_max(lowest, a));
}
