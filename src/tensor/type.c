#include "tensor/type.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/sizes.h"
#include "base/truncate.h"

typedef struct type_facts {
  const char *names[4]; // by the bits of IQ_SEQUENCE and IQ_OPTIONAL
  uint8_t size;
  bool is_float;
  bool is_signed;
} type_facts;

#define NAMES(name)                                                                                \
  { name, "sequence of " name, "optional " name, "optional sequence of " name }

// The facts about a plain type. Narrow ones count as neither float nor signed: see narrow.h.
static const type_facts *facts(iq_type type) {
  static const type_facts all[] = {
      [IQ_F32] = {NAMES("f32"), 4, true, true},
      [IQ_U8] = {NAMES("u8"), 1},
      [IQ_I8] = {NAMES("i8"), 1, false, true},
      [IQ_U16] = {NAMES("u16"), 2},
      [IQ_I16] = {NAMES("i16"), 2, false, true},
      [IQ_I32] = {NAMES("i32"), 4, false, true},
      [IQ_I64] = {NAMES("i64"), 8, false, true},
      [IQ_TEXT] = {NAMES("string"), sizeof(iq_tensor *)},
      [IQ_BOOL] = {NAMES("bool"), 1},
      [IQ_F16] = {NAMES("f16"), 2, true, true},
      [IQ_F64] = {NAMES("f64"), 8, true, true},
      [IQ_U32] = {NAMES("u32"), 4},
      [IQ_U64] = {NAMES("u64"), 8},
      [IQ_BF16] = {NAMES("bf16"), 2, true, true},
      [IQ_F8E4M3FN] = {NAMES("f8e4m3fn"), 1},
      [IQ_F8E4M3FNUZ] = {NAMES("f8e4m3fnuz"), 1},
      [IQ_F8E5M2] = {NAMES("f8e5m2"), 1},
      [IQ_F8E5M2FNUZ] = {NAMES("f8e5m2fnuz"), 1},
      [IQ_U4] = {NAMES("u4"), 1},
      [IQ_I4] = {NAMES("i4"), 1},
      [IQ_F4E2M1] = {NAMES("f4e2m1"), 1},
      [IQ_F8E8M0] = {NAMES("f8e8m0"), 1},
      [IQ_U2] = {NAMES("u2"), 1},
      [IQ_I2] = {NAMES("i2"), 1},
      [IQ_F6E2M3] = {NAMES("f6e2m3"), 1},
      [IQ_F6E3M2] = {NAMES("f6e3m2"), 1},
  };
  return &all[(size_t)type < IQ_COUNT_OF(all) ? type : IQ_TYPE_NONE];
}

// Null for a number that is not a type.
static const char *name_of(iq_type type) {
  static const type_facts maps[] = {{NAMES("map from i64")}, {NAMES("map from string")}};
  unsigned item = (unsigned)type & ~(unsigned)(IQ_SEQUENCE | IQ_OPTIONAL);
  const type_facts *found = item == (IQ_MAP | IQ_I64)    ? &maps[0]
                            : item == (IQ_MAP | IQ_TEXT) ? &maps[1]
                                                         : facts((iq_type)item);
  return found->names[((unsigned)type - item) / IQ_SEQUENCE];
}

const char *iq_type_name(iq_type type) {
  return name_of(type) ? name_of(type) : "none";
}

size_t iq_type_size(iq_type type) {
  return (size_t)type < IQ_MAP ? facts(type)->size : name_of(type) ? sizeof(iq_tensor *) : 0;
}

bool iq_type_holds_tensors(iq_type type) {
  return type == IQ_TEXT || (type >= IQ_MAP && name_of(type));
}

bool iq_type_is_float(iq_type type) {
  return facts(type)->is_float;
}

bool iq_type_is_signed(iq_type type) {
  return facts(type)->is_signed;
}

double iq_load_float(iq_type type, const void *data, int64_t index) {
  switch (type) {
  case IQ_F32:
    return ((const float *)data)[index];
  case IQ_F64:
    return ((const double *)data)[index];
  case IQ_F16:
    return iq_f16_to_float(((const uint16_t *)data)[index]);
  case IQ_BF16:
    return iq_bf16_to_float(((const uint16_t *)data)[index]);
  case IQ_U64:
    return (double)((const uint64_t *)data)[index];
  case IQ_I32:
  case IQ_I8:
  case IQ_U8:
  case IQ_BOOL:
    // Vectors can convert 32 bits, but not 64.
    return (int32_t)iq_load_integer(type, data, index);
  default:
    return (double)iq_load_integer(type, data, index);
  }
}

int64_t iq_load_integer(iq_type type, const void *data, int64_t index) {
  switch (type) {
  case IQ_I64:
  case IQ_U64:
    return ((const int64_t *)data)[index];
  case IQ_I32:
    return ((const int32_t *)data)[index];
  case IQ_U32:
    return ((const uint32_t *)data)[index];
  case IQ_I16:
    return ((const int16_t *)data)[index];
  case IQ_U16:
    return ((const uint16_t *)data)[index];
  case IQ_I8:
    return ((const int8_t *)data)[index];
  case IQ_U8:
    return ((const uint8_t *)data)[index];
  case IQ_BOOL:
    return ((const uint8_t *)data)[index] != 0;
  default:
    return iq_type_is_float(type) ? iq_truncate(iq_load_float(type, data, index)) : 0;
  }
}

void iq_store_float(iq_type type, void *data, int64_t index, double value) {
  switch (type) {
  case IQ_F32:
    ((float *)data)[index] = (float)value;
    break;
  case IQ_F64:
    ((double *)data)[index] = value;
    break;
  case IQ_F16:
    ((uint16_t *)data)[index] = iq_f16_from_float((float)value);
    break;
  case IQ_BF16:
    ((uint16_t *)data)[index] = iq_bf16_from_float((float)value);
    break;
  case IQ_BOOL:
    ((uint8_t *)data)[index] = value != 0;
    break;
  default:
    if (type == IQ_U64 && value >= 0x1p63) {
      ((uint64_t *)data)[index] = value >= 0x1p64 ? UINT64_MAX : (uint64_t)value;
    } else {
      iq_store_integer(type, data, index, iq_truncate(value));
    }
  }
}

void iq_store_integer(iq_type type, void *data, int64_t index, int64_t value) {
  if (type == IQ_BOOL) {
    ((uint8_t *)data)[index] = value != 0;
    return;
  }
  if (iq_type_is_float(type)) {
    iq_store_float(type, data, index, (double)value);
    return;
  }
  switch (iq_type_size(type)) {
  case 8:
    if (!iq_type_holds_tensors(type)) {
      ((int64_t *)data)[index] = value;
    }
    break;
  case 4:
    ((uint32_t *)data)[index] = (uint32_t)value;
    break;
  case 2:
    ((uint16_t *)data)[index] = (uint16_t)value;
    break;
  default:
    ((uint8_t *)data)[index] = (uint8_t)value;
  }
}

static void convert_each(iq_type from_type, const void *from, iq_type to_type, void *to,
                         int64_t count) {
  if (iq_type_is_float(from_type) || iq_type_is_float(to_type)) {
    for (int64_t i = 0; i < count; i++) {
      iq_store_float(to_type, to, i, iq_load_float(from_type, from, i));
    }
  } else {
    for (int64_t i = 0; i < count; i++) {
      iq_store_integer(to_type, to, i, iq_load_integer(from_type, from, i));
    }
  }
}

// Inlined with constant types, the loop has no switch. These are the pairs that weights, masks and
// the reference evaluation pass through.
#define SPECIALIZE(a, b)                                                                           \
  case (a) << 8 | (b):                                                                             \
    convert_each(a, from, b, to, count);                                                           \
    break;                                                                                         \
  case (b) << 8 | (a):                                                                             \
    convert_each(b, from, a, to, count);                                                           \
    break

__attribute__((flatten)) void iq_convert(iq_type from_type, const void *from, iq_type to_type,
                                         void *to, int64_t count) {
  if (from_type == to_type && count > 0) {
    memcpy(to, from, (size_t)count * iq_type_size(to_type));
    return;
  }
  switch (from_type << 8 | to_type) {
    SPECIALIZE(IQ_F32, IQ_F16);
    SPECIALIZE(IQ_F32, IQ_BF16);
    SPECIALIZE(IQ_F32, IQ_I8);
    SPECIALIZE(IQ_F32, IQ_U8);
    SPECIALIZE(IQ_F32, IQ_BOOL);
    SPECIALIZE(IQ_F32, IQ_I32);
    SPECIALIZE(IQ_F64, IQ_F32);
    SPECIALIZE(IQ_F64, IQ_F16);
    SPECIALIZE(IQ_F64, IQ_I8);
    SPECIALIZE(IQ_F64, IQ_U8);
    SPECIALIZE(IQ_I64, IQ_F32);
    SPECIALIZE(IQ_I64, IQ_I32);
    SPECIALIZE(IQ_I64, IQ_I8);
    SPECIALIZE(IQ_I64, IQ_U8);
    SPECIALIZE(IQ_I64, IQ_BOOL);
  default:
    convert_each(from_type, from, to_type, to, count);
  }
}

void iq_normalize_bools(iq_type type, void *data, int64_t count) {
  uint8_t *bytes = data;
  for (int64_t i = 0; type == IQ_BOOL && i < count; i++) {
    bytes[i] = bytes[i] != 0;
  }
}
