// Casts, with the results of tensor/type.h.
#include "base/truncate.h"
#include "kernels/loops/table.h"

typedef uint8_t truth;

// Each entry is X(from, to, is_plain, quick, slow): see DEFINE_LOOP. Every instruction set turns
// vectors of floats into 32-bit integers, and few into wider ones.
#define PLAIN(X, T, R, value) X(T, R, true, value, 0)
#define MAGNITUDE_f32 fabsf
#define MAGNITUDE_f64 fabs
#define TRUNCATING(X, T, R) X(T, R, MAGNITUDE_##T(a) < 0x1p31F, (i32)a, iq_truncate(a))

// clang-format off
#define FROM_FLOAT(X, T, other) \
  PLAIN(X, T, other, a) PLAIN(X, T, truth, a != 0) \
  TRUNCATING(X, T, i64) TRUNCATING(X, T, i32) TRUNCATING(X, T, u8)
#define FROM_INTEGER(X, T, value, wide) \
  PLAIN(X, T, f32, (wide)(value)) PLAIN(X, T, f64, value) PLAIN(X, T, i64, value) \
  PLAIN(X, T, i32, value) PLAIN(X, T, u8, value) PLAIN(X, T, truth, a != 0)
#define CONVERSIONS(X) \
  FROM_FLOAT(X, f32, f64) FROM_FLOAT(X, f64, f32) \
  FROM_INTEGER(X, i64, a, f64) FROM_INTEGER(X, i32, a, f32) FROM_INTEGER(X, u8, a, f32) \
  FROM_INTEGER(X, i8, a, f32) FROM_INTEGER(X, truth, (u8)(a < 1 ? a : 1), f32)
// clang-format on

#define INSTANCE(T, R, ...) DEFINE_LOOP(T##_to_##R, 1, T, R, __VA_ARGS__)
// NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number
CONVERSIONS(INSTANCE)

DEFINE_LOOP(from_bf16, 1, half, f32, true, iq_bf16_to_float(a), 0)
DEFINE_LOOP(to_bf16, 1, f32, half, true, iq_bf16_from_float(a), 0)

static void from_f16(const iq_math *math, iq_rows output, iq_rows input, iq_rows unused,
                     int64_t rows, int64_t columns) {
  (void)math, (void)unused;
  for (int64_t row = 0; row < rows; row++) {
    f32 *restrict to = row_at(output, row);
    const half *restrict from = row_at(input, row);
    int64_t i = 0;
#ifdef IQ_SIMD_HALVES
    for (; i + SIMD_WIDTH <= columns; i += SIMD_WIDTH) {
      v_store(to + i, v_load_halves(from + i));
    }
#endif
    for (; i < columns; i++) {
      to[i] = iq_f16_to_float(from[i]);
    }
  }
}

static void to_f16(const iq_math *math, iq_rows output, iq_rows input, iq_rows unused, int64_t rows,
                   int64_t columns) {
  (void)math, (void)unused;
  for (int64_t row = 0; row < rows; row++) {
    half *restrict to = row_at(output, row);
    const f32 *restrict from = row_at(input, row);
    int64_t i = 0;
#ifdef IQ_SIMD_HALVES
    for (; i + SIMD_WIDTH <= columns; i += SIMD_WIDTH) {
      v_store_halves(to + i, v_load(from + i));
    }
#endif
    for (; i < columns; i++) {
      to[i] = iq_f16_from_float(from[i]);
    }
  }
}

// The two kinds of byte wrap alike.
#define ROW(T, as_f32, as_f64)                                                                     \
  as_f32, as_f64, T##_to_i64, T##_to_i32, T##_to_u8, T##_to_u8, T##_to_truth
#define INTEGER_ROW(T) ROW(T, T##_to_f32, T##_to_f64)

iq_math_kernel *const KERNEL(convert)[IQ_ELEMENT_COUNT][IQ_ELEMENT_COUNT] = {
    [IQ_ELEMENT_F32] = {ROW(f32, NULL, f32_to_f64), to_f16, to_bf16},
    [IQ_ELEMENT_F64] = {ROW(f64, f64_to_f32, NULL)},
    [IQ_ELEMENT_I64] = {INTEGER_ROW(i64)},
    [IQ_ELEMENT_I32] = {INTEGER_ROW(i32)},
    [IQ_ELEMENT_U8] = {INTEGER_ROW(u8)},
    [IQ_ELEMENT_I8] = {INTEGER_ROW(i8)},
    [IQ_ELEMENT_BOOL] = {INTEGER_ROW(truth)},
    [IQ_ELEMENT_F16] = {from_f16},
    [IQ_ELEMENT_BF16] = {from_bf16},
};
