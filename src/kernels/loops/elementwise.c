// Elementwise operators in every computed type, less those that kernels/math.c has for f32.
#include <float.h>

#include "kernels/loops/series.h"

// Division by zero gives 0, and so does its remainder. A double holds the quotient of 32-bit
// numbers closely enough for its whole part to be right, and vectors can divide doubles.
IQ_INLINE i32 quotient_i32(i32 a, i32 b) {
  i32 whole = (i32)((double)a / (b == 0 || b == -1 ? 1 : b));
  return b == 0 ? 0 : b == -1 ? -a : whole;
}

IQ_INLINE u8 quotient_u8(u8 a, u8 b) {
  return b == 0 ? 0 : (u8)(i32)((float)a / (float)(b | (b == 0)));
}

IQ_INLINE i64 quotient_i64(i64 a, i64 b) {
  return b == 0 ? 0 : b == -1 ? -a : a / b;
}

#define REST(T) (b == 0 ? 0 : (T)(a - quotient_##T(a, b) * b))
#define FLOORED_REST(T) (REST(T) + (REST(T) != 0) * ((REST(T) ^ b) < 0 ? b : 0))

// Unlike a square root, it makes 0 of -0 and infinity of minus infinity.
#define HALF_POWER(f) sqrt##f(a == -INFINITY ? INFINITY : a + 0)

// Each entry is X(name, operands, type, result's type, is_plain, quick, slow): see DEFINE_LOOP.
#define UNARY(X, T, name, value) X(name, 1, T, T, true, value, 0)
#define BINARY(X, T, name, value) X(name, 2, T, T, true, value, 0)
#define TEST(X, T, name, operands, value) X(name, operands, T, u8, true, value, 0)

// clang-format off
#define ORDERED(X, T) \
  TEST(X, T, Equal, 2, a == b) \
  TEST(X, T, Less, 2, a < b) \
  TEST(X, T, LessOrEqual, 2, a <= b) \
  TEST(X, T, Greater, 2, a > b) \
  TEST(X, T, GreaterOrEqual, 2, a >= b) \
  X(Key, 1, T, i64, true, key_##T(a), 0)

#define ARITHMETIC(X, T) \
  BINARY(X, T, Add, a + b) \
  BINARY(X, T, Sub, a - b) \
  BINARY(X, T, Mul, a * b)

#define FLOATS(X, T, f) \
  ORDERED(X, T) \
  BINARY(X, T, Min, ((a < b) | (isnan(a) != 0)) ? a : b) \
  BINARY(X, T, Max, ((a > b) | (isnan(a) != 0)) ? a : b) \
  UNARY(X, T, Floor, floor##f(a)) \
  UNARY(X, T, Ceil, ceil##f(a)) \
  UNARY(X, T, Round, rint##f(a)) \
  UNARY(X, T, Sign, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a) \
  UNARY(X, T, HalfPower, HALF_POWER(f)) \
  UNARY(X, T, InverseHalfPower, 1 / HALF_POWER(f)) \
  TEST(X, T, IsNaN, 1, isnan(a) != 0) \
  TEST(X, T, IsInf, 1, (a == alpha) | (a == beta))

#define INTEGERS(X, T) \
  ORDERED(X, T) \
  ARITHMETIC(X, T) \
  BINARY(X, T, Div, quotient_##T(a, b)) \
  BINARY(X, T, Remainder, REST(T)) \
  BINARY(X, T, Mod, FLOORED_REST(T)) \
  BINARY(X, T, Min, a < b ? a : b) \
  BINARY(X, T, Max, a > b ? a : b) \
  BINARY(X, T, BitwiseAnd, a & b) \
  BINARY(X, T, BitwiseOr, a | b) \
  BINARY(X, T, BitwiseXor, a ^ b) \
  UNARY(X, T, BitwiseNot, ~a)

#define SIGNED(X, T) \
  INTEGERS(X, T) \
  UNARY(X, T, Neg, -a) \
  UNARY(X, T, Abs, a < 0 ? -a : a) \
  UNARY(X, T, Sign, (a > 0) - (a < 0)) \
  UNARY(X, T, Relu, a < 0 ? 0 : a)

#define F32_LOOPS(X) \
  FLOATS(X, f32, f) \
  UNARY(X, f32, ThresholdedRelu, a > alpha ? a : 0) \
  UNARY(X, f32, Shrink, a < -alpha ? a + beta : a > alpha ? a - beta : 0) \
  UNARY(X, f32, Atan, any_atan(a)) \
  UNARY(X, f32, Asin, any_asin(a, false)) \
  UNARY(X, f32, Acos, any_asin(a, true)) \
  X(Tan, 1, f32, f32, fabsf(a) < FARTHEST_TURN, near_wave(a, false) / near_wave(a, true), tanf(a)) \
  UNARY(X, f32, Sinh, sinhf(a)) \
  UNARY(X, f32, Cosh, coshf(a)) \
  UNARY(X, f32, Asinh, asinhf(a)) \
  UNARY(X, f32, Acosh, acoshf(a)) \
  UNARY(X, f32, Atanh, atanhf(a)) \
  X(Celu, 1, f32, f32, fabsf(a / alpha) < FARTHEST_EXPONENT, \
    a < 0 ? alpha * (float)near_expm1(a / alpha, 8) : a, a < 0 ? alpha * expm1f(a / alpha) : a) \
  X(Pow, 2, f32, f32, (a >= FLT_MIN) & (a <= FLT_MAX) & (fabsf(b) < FARTHEST_EXPONENT / 89.0F), \
    near_exp(b * float_log(a), 8), powf(a, b)) \
  X(Remainder, 2, f32, f32, (fabsf(a) < 0x1p24F * fabsf(b)) & (fabsf(b) <= FLT_MAX), \
    copysignf((float)(a - trunc((double)a / b) * b), a), fmodf(a, b))

#define F64_LOOPS(X) \
  FLOATS(X, f64, ) \
  ARITHMETIC(X, f64) \
  BINARY(X, f64, Div, a / b) \
  BINARY(X, f64, Pow, pow(a, b)) \
  UNARY(X, f64, Neg, -a) \
  UNARY(X, f64, Abs, fabs(a)) \
  UNARY(X, f64, Relu, a < 0 ? 0 : a) \
  UNARY(X, f64, Reciprocal, 1 / a) \
  UNARY(X, f64, Sqrt, sqrt(a)) \
  UNARY(X, f64, Log, log(a)) \
  X(Sin, 1, f64, f64, fabs(a) < FARTHEST_TURN, near_wave(a, false), sin(a)) \
  X(Cos, 1, f64, f64, fabs(a) < FARTHEST_TURN, near_wave(a, true), cos(a)) \
  UNARY(X, f64, Tanh, any_tanh(a)) \
  X(Exp, 1, f64, f64, fabs(a) < FARTHEST_EXPONENT, near_exp(a, 13), exp(a)) \
  X(Sigmoid, 1, f64, f64, fabs(a) < FARTHEST_EXPONENT, 1 / (1 + near_exp(-a, 13)), 1 / (1 + exp(-a)))

#define U8_LOOPS(X) \
  INTEGERS(X, u8) \
  BINARY(X, u8, ShiftLeft, a << (b < 8 ? b : 8)) \
  BINARY(X, u8, ShiftRight, a >> (b < 8 ? b : 8)) \
  UNARY(X, u8, Not, a == 0)

#define F16_LOOPS(X) \
  TEST(X, half, IsNaN, 1, (a & 0x7fff) > 0x7c00) \
  TEST(X, half, IsInf, 1, ((a == 0xfc00) & (alpha < 0)) | ((a == 0x7c00) & (beta > 0)))
// clang-format on

#define INSTANCE(name, operands, T, ...) DEFINE_LOOP(name##_##T, operands, T, __VA_ARGS__)
F32_LOOPS(INSTANCE)
F64_LOOPS(INSTANCE)
SIGNED(INSTANCE, i64)
SIGNED(INSTANCE, i32)
U8_LOOPS(INSTANCE)
F16_LOOPS(INSTANCE)

#define ENTRY(name, operands, T, ...) {#name, name##_##T},
const iq_named_loop *const KERNEL(elementwise)[IQ_ELEMENT_COUNT] = {
    [IQ_ELEMENT_F32] = (const iq_named_loop[]){F32_LOOPS(ENTRY){""}},
    [IQ_ELEMENT_F64] = (const iq_named_loop[]){F64_LOOPS(ENTRY){""}},
    [IQ_ELEMENT_I64] = (const iq_named_loop[]){SIGNED(ENTRY, i64){""}},
    [IQ_ELEMENT_I32] = (const iq_named_loop[]){SIGNED(ENTRY, i32){""}},
    [IQ_ELEMENT_U8] = (const iq_named_loop[]){U8_LOOPS(ENTRY){""}},
    [IQ_ELEMENT_F16] = (const iq_named_loop[]){F16_LOOPS(ENTRY){""}},
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define DEFINE_PAIR(function, T, first, second)                                                    \
  IQ_INLINE void function##_row(T *restrict to, const T *restrict x, T b, T c, int64_t columns) {  \
    FOR_EACH_COLUMN(T a = x[i]; a = (first); to[i] = (second);)                                    \
  }                                                                                                \
  static void function(iq_rows output, iq_rows a, iq_rows b, iq_rows c, int64_t rows,              \
                       int64_t columns) {                                                          \
    for (int64_t row = 0; row < rows; row++) {                                                     \
      function##_row(row_at(output, row), row_at(a, row), *(T *)row_at(b, row),                    \
                     *(T *)row_at(c, row), columns);                                               \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)

// What normalizes, dequantizes and clips planes. Apart, the two passes would read and write in
// turn.
DEFINE_PAIR(scale_f32, f32, (a * b), a + c)
DEFINE_PAIR(scale_f64, f64, (a * b), a + c)
DEFINE_PAIR(centre_f32, f32, a - b, (a * c))
// Adding -0 changes no value.
DEFINE_PAIR(clip_f64, f64, (a < b ? b : a) + (isnan(b) || isnan(c) ? NAN : -0.0), a > c ? c : a)

iq_pair_kernel *KERNEL(fuse)(iq_math_kernel *first, iq_math_kernel *second) {
  iq_math_kernel *const *math = KERNEL(math);
  const struct {
    iq_math_kernel *first;
    iq_math_kernel *second;
    iq_pair_kernel *both;
  } pairs[] = {{math[IQ_MATH_MULTIPLY], math[IQ_MATH_ADD], scale_f32},
               {math[IQ_MATH_SUBTRACT], math[IQ_MATH_MULTIPLY], centre_f32},
               {Mul_f64, Add_f64, scale_f64},
               {Max_f64, Min_f64, clip_f64}};
  for (size_t i = 0; i < IQ_COUNT_OF(pairs); i++) {
    if (pairs[i].first == first && pairs[i].second == second) {
      return pairs[i].both;
    }
  }
  return NULL;
}

#define CHOOSE(bits)                                                                               \
  IQ_INLINE void choose_##bits(uint##bits##_t *restrict to, const u8 *restrict conditions,         \
                               const uint##bits##_t *restrict x, const uint##bits##_t *restrict y, \
                               int64_t columns) {                                                  \
    FOR_EACH_COLUMN(uint##bits##_t a = x[i], b = y[i]; to[i] = conditions[i] ? a : b;)             \
  }
CHOOSE(8)
CHOOSE(16)
CHOOSE(32)
CHOOSE(64)

void KERNEL(choose)(iq_rows output, iq_rows condition, iq_rows a, iq_rows b, int64_t rows,
                    int64_t columns, int size) {
  for (int64_t row = 0; row < rows; row++) {
    void *to = row_at(output, row);
    const u8 *conditions = row_at(condition, row);
    if (size == 1) {
      choose_8(to, conditions, row_at(a, row), row_at(b, row), columns);
    } else if (size == 2) {
      choose_16(to, conditions, row_at(a, row), row_at(b, row), columns);
    } else if (size == 4) {
      choose_32(to, conditions, row_at(a, row), row_at(b, row), columns);
    } else {
      choose_64(to, conditions, row_at(a, row), row_at(b, row), columns);
    }
  }
}
