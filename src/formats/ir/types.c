// IR's element types, and how those narrower than the engine's are widened.
#include <float.h>

#include "base/sizes.h"
#include "formats/ir/layer.h"
#include "ops/core/convert.h"
#include "tensor/narrow.h"

static const iq_ir_type types[] = {
    {"f32", 32, IQ_F32, IQ_F32},
    {"f16", 16, IQ_F16, IQ_F32},
    {"bf16", 16, IQ_BF16, IQ_F32},
    {"f64", 64, IQ_F64, IQ_F64},
    {"i64", 64, IQ_I64, IQ_I64},
    {"i32", 32, IQ_I32, IQ_I32},
    {"i16", 16, IQ_I16, IQ_I16},
    {"i8", 8, IQ_I8, IQ_I8},
    {"u64", 64, IQ_U64, IQ_U64},
    {"u32", 32, IQ_U32, IQ_U32},
    {"u16", 16, IQ_U16, IQ_U16},
    {"u8", 8, IQ_U8, IQ_U8},
    {"boolean", 8, IQ_BOOL, IQ_BOOL},
    {"u4", 4, .held = IQ_U8, IQ_U4},
    {"u2", 2, .held = IQ_U8, IQ_U2},
    {"u1", 1, .held = IQ_U8, IQ_U2}, // whose first two codes mean the same
    {"i4", 4, .held = IQ_I8, IQ_I4},
    {"nf4", 4, .held = IQ_F32},
    {"f4e2m1", 4, .held = IQ_F32, IQ_F4E2M1},
    {"f8e4m3", 8, .held = IQ_F32, IQ_F8E4M3FN},
    {"f8e5m2", 8, .held = IQ_F32, IQ_F8E5M2},
    {"f8e8m0", 8, .held = IQ_F32, IQ_F8E8M0},
};

iq_status *iq_ir_find_type(const char *name, const iq_ir_type **out_type) {
  // The spellings of ports' precisions.
  static const char *const aliases[][2] = {
      {"FP32", "f32"}, {"FP16", "f16"}, {"FP64", "f64"}, {"BOOL", "boolean"}, {"BIN", "u1"}};
  if (!name) {
    return iq_error(IQ_INVALID_MODEL, "the element type is missing");
  }
  for (size_t i = 0; i < IQ_COUNT_OF(aliases); i++) {
    name = strcmp(name, aliases[i][0]) == 0 ? aliases[i][1] : name;
  }
  for (size_t i = 0; i < IQ_COUNT_OF(types); i++) {
    if (strcasecmp(name, types[i].name) == 0) {
      *out_type = &types[i];
      return NULL;
    }
  }
  return iq_error(IQ_UNSUPPORTED, "the element type \"%.40s\" is not supported", name);
}

// Quantiles of the normal distribution, scaled to end at -1 and 1.
static const float nf4_levels[] = {-1.0F,         -0.696192801F, -0.525073051F,  -0.394917488F,
                                   -0.284441382F, -0.18477343F,  -0.0910500363F, 0.0F,
                                   0.0795802996F, 0.160930201F,  0.246112302F,   0.337915242F,
                                   0.440709829F,  0.562617004F,  0.722956836F,   1.0F};

double iq_ir_decode(const iq_ir_type *type, uint8_t code) {
  return type->narrow ? iq_narrow_decode(type->narrow, code) : nf4_levels[code];
}

static iq_value *emit_nearest_nf4(iq_builder *builder, iq_value *value) {
  enum {
    LEVELS = IQ_COUNT_OF(nf4_levels)
  };
  float middles[LEVELS - 1];
  for (int code = 0; code < LEVELS - 1; code++) {
    middles[code] = (nf4_levels[code] + nf4_levels[code + 1]) / 2;
  }
  iq_value *bounds = iq_emit_constant(builder, &(iq_view){IQ_F32, {1, {LEVELS - 1}}, middles});
  iq_value *table =
      iq_emit_constant(builder, &(iq_view){IQ_F32, {1, {LEVELS}}, (void *)nf4_levels});
  return iq_emit(builder, "Gather", table, iq_ir_emit_search(builder, bounds, value, false));
}

static iq_value *emit_nearest(iq_builder *builder, iq_value *value, iq_type narrow) {
  iq_attributes rules = IQ_ATTRIBUTES(IQ_INT("saturate", 0), IQ_STRING("round_mode", "nearest"));
  value = iq_emit_convert(builder, value, narrow, rules);
  return iq_emit_convert(builder, value, IQ_F32, IQ_NO_ATTRIBUTES);
}

// ONNX rounds a tie between two powers up, and OpenVINO to the one whose exponent's bits are even.
static iq_value *emit_nearest_power(iq_builder *builder, iq_value *value) {
  iq_value *upper = emit_nearest(builder, value, IQ_F8E8M0);
  iq_value *lower =
      emit_nearest(builder, iq_emit_scaled(builder, value, 1 - FLT_EPSILON / 2), IQ_F8E8M0);
  iq_value *bits =
      iq_emit_with(builder, "BitCast", IQ_VALUES(upper), IQ_ATTRIBUTES(IQ_INT("to", IQ_I32)));
  iq_value *parity = iq_emit(builder, "BitwiseAnd", bits,
                             iq_emit_scalar(builder, IQ_I32, 1 << (FLT_MANT_DIG - 1)));
  return iq_emit(builder, "Where", iq_emit_cast(builder, parity, IQ_BOOL), lower, upper);
}

// Truncates, and keeps the lowest bits.
static iq_value *emit_wrapped(iq_builder *builder, iq_value *value, const iq_ir_type *type) {
  iq_value *mask = iq_emit_scalar(builder, IQ_I32, (1 << type->bits) - 1);
  value = iq_emit_cast(builder, value, IQ_I32);
  if (type->held == IQ_U8) {
    return iq_emit(builder, "BitwiseAnd", value, mask);
  }
  iq_value *half = iq_emit_scalar(builder, IQ_I32, 1 << (type->bits - 1));
  value = iq_emit(builder, "BitwiseAnd", iq_emit(builder, "Add", value, half), mask);
  return iq_emit(builder, "Sub", value, half);
}

iq_value *iq_ir_emit_narrowed(iq_builder *builder, iq_value *value, const iq_ir_type *type) {
  if (type->held != IQ_F32) {
    return emit_wrapped(builder, value, type);
  }
  value = iq_emit_cast(builder, value, IQ_F32);
  if (!type->narrow) {
    return emit_nearest_nf4(builder, value);
  }
  if (type->narrow == IQ_F8E8M0) {
    return emit_nearest_power(builder, value);
  }
  // OpenVINO reaches its 8-bit floats by way of f16, and so rounds twice.
  value = type->bits == 8 ? iq_emit_cast(builder, value, IQ_F16) : value;
  return emit_nearest(builder, value, type->narrow);
}
