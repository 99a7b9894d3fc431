// Single operators on integers, booleans and floats: what masks and positions are made of.
#pragma once

#include "base/truncate.h"
#include "devices/cuda/module/elements.h"

// Only the field that suits the type is set.
typedef struct number {
  bool is_real;
  int64_t whole;
  double real;
} number;

ELEMENT number whole_number(int64_t value) {
  number result = {false, value, 0};
  return result;
}

ELEMENT number real_number(double value) {
  number result = {true, 0, value};
  return result;
}

RARELY number load_number(const void *from, int32_t place, int type) {
  switch (type) {
  case IQ_F32:
    return real_number(((const float *)from)[place]);
  case IQ_F64:
    return real_number(((const double *)from)[place]);
  case IQ_F16:
    return real_number(iq_f16_to_float(((const uint16_t *)from)[place]));
  case IQ_BF16:
    return real_number(iq_bf16_to_float(((const uint16_t *)from)[place]));
  case IQ_I64:
    return whole_number(((const int64_t *)from)[place]);
  case IQ_I32:
    return whole_number(((const int32_t *)from)[place]);
  case IQ_I16:
    return whole_number(((const int16_t *)from)[place]);
  case IQ_I8:
    return whole_number(((const int8_t *)from)[place]);
  case IQ_BOOL:
    return whole_number(((const uint8_t *)from)[place] != 0);
  case IQ_U8:
    return whole_number(((const uint8_t *)from)[place]);
  }
  UNREACHABLE(); // iq_gpu_typed_work admits no other type
}

ELEMENT void store_number(const iq_gpu_launch *launch, int32_t place, number value) {
  void *to = launch->operands[IQ_GPU_RESULT];
  int type = launch->walk.types[IQ_GPU_RESULT];
  int64_t whole = value.is_real ? iq_truncate(value.real) : value.whole;
  if (type == IQ_F32 || type == IQ_F16 || type == IQ_BF16) {
    store_float(to, place, type, value.is_real ? (float)value.real : (float)whole);
  } else if (type == IQ_F64) {
    ((double *)to)[place] = value.is_real ? value.real : (double)whole;
  } else if (type == IQ_I64) {
    ((int64_t *)to)[place] = whole;
  } else if (type == IQ_I32) {
    ((uint32_t *)to)[place] = (uint32_t)whole;
  } else if (type == IQ_I16) {
    ((uint16_t *)to)[place] = (uint16_t)whole;
  } else {
    ((uint8_t *)to)[place] = type == IQ_BOOL ? value.real != 0 || whole != 0 : (uint8_t)whole;
  }
}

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

ELEMENT number apply(int work, number a, number b, number c) {
  bool is_equal = a.whole == b.whole && a.real == b.real;
  bool is_less = a.whole < b.whole || a.real < b.real;
  bool is_greater = a.whole > b.whole || a.real > b.real;
  switch ((iq_gpu_typed)work) {
  case IQ_GPU_CAST:
    return a;
  case IQ_GPU_WHERE:
    return a.whole ? b : c;
  case IQ_GPU_EQUAL:
  case IQ_GPU_UNEQUAL:
    return whole_number(is_equal == (work == IQ_GPU_EQUAL));
  case IQ_GPU_LESS:
  case IQ_GPU_AT_MOST:
    return whole_number(is_less || (is_equal && work == IQ_GPU_AT_MOST));
  case IQ_GPU_GREATER:
  case IQ_GPU_AT_LEAST:
    return whole_number(is_greater || (is_equal && work == IQ_GPU_AT_LEAST));
  case IQ_GPU_NOT:
    return whole_number(!a.whole);
  case IQ_GPU_IS_NAN:
    return whole_number(isnan(a.real) != 0);
  case IQ_GPU_NEGATE:
    return a.is_real ? real_number(-a.real) : combine(IQ_GPU_SUBTRACT, whole_number(0), a);
  case IQ_GPU_LESSER_OF:
    return is_less || isnan(a.real) ? a : b;
  case IQ_GPU_GREATER_OF:
    return is_greater || isnan(a.real) ? a : b;
  case IQ_GPU_POWER:
    return real_number(pow(a.real, b.is_real ? b.real : (double)b.whole));
  case IQ_GPU_FLOOR:
    return real_number(floor(a.real));
  case IQ_GPU_CEIL:
    return real_number(ceil(a.real));
  case IQ_GPU_ROUND:
    return real_number(rint(a.real));
  case IQ_GPU_ADD:
  case IQ_GPU_SUBTRACT:
  case IQ_GPU_MULTIPLY:
    return combine(work, a, b);
  }
  UNREACHABLE();
}

ELEMENT number leaf(const iq_gpu_launch *launch, const offsets *at, int index) {
  return index < launch->walk.leaf_count
             ? load_number(launch->operands[index], at->of[index], launch->walk.types[index])
             : whole_number(0);
}

ELEMENT void typed_element(const iq_gpu_launch *launch, uint32_t index) {
  offsets at = locate(&launch->walk, index);
  number result =
      apply(launch->walk.work, leaf(launch, &at, 0), leaf(launch, &at, 1), leaf(launch, &at, 2));
  store_number(launch, at.of[IQ_GPU_RESULT], result);
}

ELEMENT void sum_along_row(const iq_gpu_launch *launch, uint32_t row) {
  number sum = whole_number(0);
  for (uint32_t column = 0; column < launch->walk.columns; column++) {
    offsets at = locate(&launch->walk, row * launch->walk.columns + column);
    sum = combine(IQ_GPU_ADD, leaf(launch, &at, 0), sum);
    store_number(launch, at.of[IQ_GPU_RESULT], sum);
  }
}
