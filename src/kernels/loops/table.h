// The loops of the instruction set being compiled, and what they share.
#pragma once

#include <math.h>

#include "base/half.h"
#include "kernels/loops.h"
#include "kernels/table.h"

extern const iq_named_loop *const KERNEL(elementwise)[IQ_ELEMENT_COUNT];
extern const iq_named_reducer *const KERNEL(reducers)[IQ_ELEMENT_COUNT];
extern iq_math_kernel *const KERNEL(convert)[IQ_ELEMENT_COUNT][IQ_ELEMENT_COUNT];
extern iq_panel_kernel *const KERNEL(multiply_panel)[IQ_ELEMENT_COUNT];
iq_pair_kernel *KERNEL(fuse)(iq_math_kernel *first, iq_math_kernel *second);
void KERNEL(choose)(iq_rows output, iq_rows condition, iq_rows a, iq_rows b, int64_t rows,
                    int64_t columns, int size);
void KERNEL(mix)(const iq_mixture *mixture);
void KERNEL(slide)(const iq_slide *slide);
void KERNEL(combine_levels)(const iq_math *const *steps, iq_rows output, iq_rows a, iq_rows b,
                            int64_t rows, int64_t columns);

// Names that can be pasted into those of functions.
typedef float f32;
typedef double f64;
typedef int64_t i64;
typedef int32_t i32;
typedef uint8_t u8;
typedef int8_t i8;
typedef uint16_t half;

IQ_INLINE void *row_at(iq_rows block, int64_t row) {
  return block.data + row * block.stride;
}

IQ_INLINE int64_t double_bits(double value) {
  int64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

IQ_INLINE double double_from_bits(int64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Keys are integers in the order of the elements. NaN is the largest, and -0 is 0. A condition here
// would keep GCC from vectorizing the loops that look for the greatest.
IQ_INLINE i32 key_f32(f32 value) {
  i32 sign = (i32)iq_float_bits(value) >> 31;
  i32 magnitude = (i32)iq_float_bits(value) & INT32_MAX;
  i32 nan = ((i32)iq_float_bits(INFINITY) - magnitude) >> 31;
  return (((magnitude ^ sign) - sign) & ~nan) | (INT32_MAX & nan);
}

IQ_INLINE i64 key_f64(f64 value) {
  i64 sign = double_bits(value) >> 63;
  i64 magnitude = double_bits(value) & INT64_MAX;
  i64 nan = (double_bits(INFINITY) - magnitude) >> 63;
  return (((magnitude ^ sign) - sign) & ~nan) | (INT64_MAX & nan);
}

#define key_i64
#define key_i32
#define key_u8

// GCC would unroll a short loop before it tried to make a vector of it.
#ifdef __clang__
#define KEEP_LOOP
#else
#define KEEP_LOOP _Pragma("GCC unroll 1")
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarations

// A loop that writes bytes takes up to 64 elements at a time, and compilers would leave as many to
// a scalar loop. So the rest goes in short blocks, of which the last overlaps the one before.
#define FOR_EACH_COLUMN(...)                                                                       \
  for (int64_t i = 0; i < (columns & -64); i++) {                                                  \
    __VA_ARGS__                                                                                    \
  }                                                                                                \
  for (int64_t next = columns & -64; columns >= 16 && next < columns; next += 16) {                \
    const int64_t start = iq_min(next, columns - 16);                                              \
    KEEP_LOOP                                                                                      \
    for (int j = 0; j < 16; j++) {                                                                 \
      const int64_t i = start + j;                                                                 \
      __VA_ARGS__                                                                                  \
    }                                                                                              \
  }                                                                                                \
  KEEP_LOOP                                                                                        \
  for (int64_t i = 0; columns < 16 && i < columns; i++) {                                          \
    __VA_ARGS__                                                                                    \
  }

// One row, with `second` as b. A condition that is constant leaves no second loop.
#define SWEEP(T, R, second, is_plain, quick, slow)                                                 \
  int others = 0;                                                                                  \
  FOR_EACH_COLUMN(__attribute__((unused)) const T a = x[i], b = (second); bool plain = (is_plain); \
                  to[i] = plain ? (R)(quick) : 0; others |= !plain;)                               \
  for (int64_t i = 0; others && i < columns; i++) {                                                \
    __attribute__((unused)) const T a = x[i], b = (second);                                        \
    to[i] = (is_plain) ? to[i] : (R)(slow);                                                        \
  }

// A kernel from `operands` of T to R. The last three are expressions of a, b, alpha and beta:
// where the first holds the result is `quick`, which vectors can compute, and elsewhere `slow`.
#define DEFINE_LOOP(function, operands, T, R, is_plain, quick, slow)                               \
  IQ_INLINE void function##_row(const iq_math *math, R *restrict to, const T *restrict x,          \
                                const T *restrict y, int64_t columns) {                            \
    __attribute__((unused)) const float alpha = math->alpha, beta = math->beta;                    \
    if ((operands) == 1 || math->b_repeats) {                                                      \
      SWEEP(T, R, y[0], is_plain, quick, slow)                                                     \
    } else {                                                                                       \
      SWEEP(T, R, y[i], is_plain, quick, slow)                                                     \
    }                                                                                              \
  }                                                                                                \
  static void function(const iq_math *math, iq_rows output, iq_rows left, iq_rows right,           \
                       int64_t rows, int64_t columns) {                                            \
    const iq_math local = *math;                                                                   \
    for (int64_t row = 0; row < rows; row++) {                                                     \
      function##_row(&local, row_at(output, row), row_at(left, row), row_at(right, row), columns); \
    }                                                                                              \
  }

// NOLINTEND(bugprone-macro-parentheses)
