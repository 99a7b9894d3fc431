// Arithmetic on sizes. Use __builtin_mul_overflow and its siblings for sizes from a file.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define IQ_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// A cache line, and the widest vector.
enum {
  IQ_ALIGNMENT = 64
};

static inline int64_t iq_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t iq_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static inline int64_t iq_divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

static inline int64_t iq_round_up(int64_t value, int64_t multiple) {
  return iq_divide_up(value, multiple) * multiple;
}

// From an address to the next multiple of a power of two.
static inline size_t iq_gap_to_boundary(const void *address, size_t boundary) {
  return -(uintptr_t)address & (boundary - 1);
}

static inline size_t iq_align(size_t bytes) {
  return (bytes + IQ_ALIGNMENT - 1) & ~(size_t)(IQ_ALIGNMENT - 1);
}
