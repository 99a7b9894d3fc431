// Elements of any type, which are loaded, stored and converted as tensor/type.h does it.
#pragma once

#include "base/truncate.h"
#include "devices/cuda/module/elements.h"

// Of `whole` and `real`, the one that does not suit the type is 0.
typedef struct number {
  bool is_real;
  bool is_u64; // the top bit is then no sign
  int64_t whole;
  double real;
} number;

ELEMENT number whole_number(int64_t value) {
  number result = {false, false, value, 0};
  return result;
}

ELEMENT number real_number(double value) {
  number result = {true, false, 0, value};
  return result;
}

ELEMENT double real_of(number value) {
  return value.is_real  ? value.real
         : value.is_u64 ? (double)(uint64_t)value.whole
                        : (double)value.whole;
}

// From the low bits of a byte.
ELEMENT int32_t narrow_integer(int32_t code, int type) {
  int32_t top = type == IQ_U4 || type == IQ_I4 ? 8 : 2;
  return (code & (top - 1)) + (type == IQ_I4 || type == IQ_I2 ? -(code & top) : code & top);
}

ELEMENT int64_t load_whole(const void *from, int32_t place, int type) {
  switch (type) {
  case IQ_I64:
  case IQ_U64:
    return ((const int64_t *)from)[place];
  case IQ_I32:
    return ((const int32_t *)from)[place];
  case IQ_U32:
    return ((const uint32_t *)from)[place];
  case IQ_I16:
    return ((const int16_t *)from)[place];
  case IQ_U16:
    return ((const uint16_t *)from)[place];
  case IQ_I8:
    return ((const int8_t *)from)[place];
  case IQ_U8:
    return ((const uint8_t *)from)[place];
  case IQ_BOOL:
    return ((const uint8_t *)from)[place] != 0;
  default:
    return narrow_integer(((const uint8_t *)from)[place], type);
  }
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
  default: {
    number result = {false, type == IQ_U64, load_whole(from, place, type), 0};
    return result;
  }
  }
}

ELEMENT float load_float(const void *from, int32_t place, int type) {
  return type == IQ_F32 ? ((const float *)from)[place]
                        : (float)real_of(load_number(from, place, type));
}

ELEMENT uint64_t whole_of(number value, int type) {
  if (type == IQ_U64 && value.real >= 0x1p63) {
    return value.real >= 0x1p64 ? UINT64_MAX : (uint64_t)value.real;
  }
  return (uint64_t)(value.is_real ? iq_truncate(value.real) : value.whole);
}

ELEMENT void store_number(void *to, int32_t place, int type, number value) {
  if (type == IQ_F32 || type == IQ_F16 || type == IQ_BF16) {
    store_float(to, place, type, (float)real_of(value));
  } else if (type == IQ_F64) {
    ((double *)to)[place] = real_of(value);
  } else if (type == IQ_I64 || type == IQ_U64) {
    ((uint64_t *)to)[place] = whole_of(value, type);
  } else if (type == IQ_I32 || type == IQ_U32) {
    ((uint32_t *)to)[place] = (uint32_t)whole_of(value, type);
  } else if (type == IQ_I16 || type == IQ_U16) {
    ((uint16_t *)to)[place] = (uint16_t)whole_of(value, type);
  } else if (type == IQ_I8 || type == IQ_U8) {
    ((uint8_t *)to)[place] = (uint8_t)whole_of(value, type);
  } else if (type == IQ_BOOL) {
    ((uint8_t *)to)[place] = value.real != 0 || value.whole != 0;
  } else {
    int64_t whole = value.is_real ? iq_round_for_narrow(value.real) : value.whole;
    ((uint8_t *)to)[place] = (uint8_t)(whole & (type == IQ_U4 || type == IQ_I4 ? 15 : 3));
  }
}
