// Single elementwise operators in any type, computed as the reference does: in f64 or in i64.
#pragma once

#include "devices/cuda/module/numbers.h"
#include "ops/quant/levels.h"

// Integers wrap.
ELEMENT number combine(int work, number a, number b) {
  uint64_t x = (uint64_t)a.whole;
  uint64_t y = (uint64_t)b.whole;
  a.whole = (int64_t)(work == IQ_GPU_ADD ? x + y : work == IQ_GPU_SUBTRACT ? x - y : x * y);
  a.real = work == IQ_GPU_ADD        ? a.real + b.real
           : work == IQ_GPU_SUBTRACT ? a.real - b.real
                                     : a.real * b.real;
  return a;
}

ELEMENT bool is_less(number a, number b) {
  return a.is_u64 ? (uint64_t)a.whole < (uint64_t)b.whole : a.whole < b.whole || a.real < b.real;
}

// The operators that a scatter may reduce with. NaN wins.
ELEMENT number reduce(int work, number a, number b) {
  if (work == IQ_GPU_LESSER_OF || work == IQ_GPU_GREATER_OF) {
    return (work == IQ_GPU_LESSER_OF ? is_less(a, b) : is_less(b, a)) || isnan(a.real) ? a : b;
  }
  return combine(work, a, b);
}

RARELY double apply_to_reals(int work, double x, double y, iq_unary_settings settings) {
  const iq_unary_settings *s = &settings;
  switch (work) {
#define CASE(id, name, value)                                                                      \
  case id:                                                                                         \
    return (value);
    IQ_GPU_FUNCTIONS(CASE)
#undef CASE
  case IQ_GPU_NEGATE:
    return -x;
  case IQ_GPU_FLOOR:
    return floor(x);
  case IQ_GPU_CEIL:
    return ceil(x);
  case IQ_GPU_ROUND:
    return rint(x);
  case IQ_GPU_ABS:
    return fabs(x);
  case IQ_GPU_SIGN:
    return iq_real_sign(x);
  case IQ_GPU_RELU:
    return iq_real_relu(x);
  case IQ_GPU_PRELU:
    return x < 0 ? x * y : x;
  case IQ_GPU_DIVIDE:
    return x / y;
  case IQ_GPU_TRUNCATED_REST:
    return fmod(x, y);
  case IQ_GPU_FLOORED_REST:
    return iq_floored_real_remainder(x, y);
  case IQ_GPU_POWER:
    return pow(x, y);
  default:
    UNREACHABLE(); // the operators' type rules admit no other
  }
}

RARELY int64_t apply_to_wholes(int work, int64_t x, int64_t y, bool is_u64) {
  switch (work) {
  case IQ_GPU_NEGATE:
    return iq_wrapping_negate(x);
  case IQ_GPU_FLOOR:
  case IQ_GPU_CEIL:
  case IQ_GPU_ROUND:
    return x;
  case IQ_GPU_ABS:
    return is_u64 ? x : iq_wrapping_abs(x);
  case IQ_GPU_SIGN:
    return is_u64 ? x != 0 : iq_integer_sign(x);
  case IQ_GPU_RELU:
    return is_u64 || x > 0 ? x : 0;
  case IQ_GPU_PRELU:
    return is_u64 || x > 0 ? x : (int64_t)((uint64_t)x * (uint64_t)y);
  case IQ_GPU_DIVIDE:
    return is_u64 ? iq_divide_u64(x, y) : iq_divide_integers(x, y);
  case IQ_GPU_TRUNCATED_REST:
    return is_u64 ? iq_remainder_u64(x, y) : iq_truncated_remainder(x, y);
  case IQ_GPU_FLOORED_REST:
    return is_u64 ? iq_remainder_u64(x, y) : iq_floored_remainder(x, y);
  case IQ_GPU_POWER:
    return iq_integer_power(x, y);
  case IQ_GPU_BITS_NOT:
    return ~x;
  case IQ_GPU_BITS_AND:
    return x & y;
  case IQ_GPU_BITS_OR:
    return x | y;
  case IQ_GPU_BITS_XOR:
    return x ^ y;
  case IQ_GPU_SHIFT_LEFT:
    return iq_shift_left(x, y);
  case IQ_GPU_SHIFT_RIGHT:
    return is_u64 ? iq_shift_right_u64(x, y) : iq_shift_right(x, y);
  default:
    UNREACHABLE();
  }
}

ELEMENT number leaf(const iq_gpu_launch *launch, const offsets *at, int index) {
  return index < launch->walk.leaf_count
             ? load_number(launch->operands[index], at->of[index], launch->walk.types[index])
             : whole_number(0);
}

ELEMENT number apply(const iq_gpu_launch *launch, const offsets *at) {
  int work = launch->walk.work;
  number a = leaf(launch, at, 0);
  number b = leaf(launch, at, 1);
  bool is_equal = a.whole == b.whole && a.real == b.real;
  switch (work) {
  case IQ_GPU_CAST:
    return a;
  case IQ_GPU_WHERE:
    return a.whole ? b : leaf(launch, at, 2);
  case IQ_GPU_EQUAL:
  case IQ_GPU_UNEQUAL:
    return whole_number(is_equal == (work == IQ_GPU_EQUAL));
  case IQ_GPU_LESS:
  case IQ_GPU_AT_MOST:
    return whole_number(is_less(a, b) || (is_equal && work == IQ_GPU_AT_MOST));
  case IQ_GPU_GREATER:
  case IQ_GPU_AT_LEAST:
    return whole_number(is_less(b, a) || (is_equal && work == IQ_GPU_AT_LEAST));
  case IQ_GPU_NOT:
    return whole_number(!a.whole);
  case IQ_GPU_IS_NAN:
    return whole_number(isnan(a.real) != 0);
  case IQ_GPU_ADD:
  case IQ_GPU_SUBTRACT:
  case IQ_GPU_MULTIPLY:
  case IQ_GPU_LESSER_OF:
  case IQ_GPU_GREATER_OF:
    return reduce(work, a, b);
  case IQ_GPU_FAKE_QUANTIZE: {
    double limits[] = {real_of(b), real_of(leaf(launch, at, 2)), real_of(leaf(launch, at, 3)),
                       real_of(leaf(launch, at, 4))};
    return real_number(iq_snap_to_level(a.real, limits, launch->settings.first));
  }
  default:
    return a.is_real || b.is_real || work == IQ_GPU_SHRINK
               ? real_number(apply_to_reals(work, real_of(a), real_of(b), launch->settings))
               : whole_number(apply_to_wholes(work, a.whole, b.whole, a.is_u64));
  }
}

ELEMENT void store_result(const iq_gpu_launch *launch, const offsets *at, number value) {
  store_number(launch->operands[IQ_GPU_RESULT], at->of[IQ_GPU_RESULT],
               launch->walk.types[IQ_GPU_RESULT], value);
}

ELEMENT void typed_element(const iq_gpu_launch *launch, uint32_t index) {
  offsets at = locate(&launch->walk, index);
  store_result(launch, &at, apply(launch, &at));
}

ELEMENT void sum_along_row(const iq_gpu_launch *launch, uint32_t row) {
  number sum = whole_number(0);
  for (uint32_t column = 0; column < launch->walk.columns; column++) {
    offsets at = locate(&launch->walk, row * launch->walk.columns + column);
    sum = combine(IQ_GPU_ADD, leaf(launch, &at, 0), sum);
    store_result(launch, &at, sum);
  }
}
