// Work runs with rounding to nearest, and products with denormals flushed to zero, which some cores
// take a hundred times longer over. The thread's own mode is put back afterwards.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

static inline uint64_t iq_float_mode_enter(bool flushes) {
  const unsigned masked_exceptions = 0x1f80;
  const unsigned zero_denormals = 0x8040; // among both results and operands
  unsigned saved = _mm_getcsr();
  _mm_setcsr(masked_exceptions | (flushes ? zero_denormals : 0));
  return saved;
}

static inline void iq_float_mode_leave(uint64_t saved) {
  _mm_setcsr((unsigned)saved);
}
#elif defined(__aarch64__)
static inline void iq_float_mode_leave(uint64_t saved) {
  __asm__ volatile("msr fpcr, %0" : : "r"(saved) : "memory");
}

static inline uint64_t iq_float_mode_enter(bool flushes) {
  const uint64_t flush_to_zero = 1U << 24;
  uint64_t saved;
  __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
  iq_float_mode_leave(flushes ? flush_to_zero : 0);
  return saved;
}
#else
static inline uint64_t iq_float_mode_enter(bool flushes) {
  (void)flushes;
  return 0;
}

static inline void iq_float_mode_leave(uint64_t saved) {
  (void)saved;
}
#endif
