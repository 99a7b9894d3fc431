// Cast for the narrow types. Quantizing with them is composed of it and the plain operators.
#include "ops/core/convert.h"

#include <inttypes.h>
#include <math.h>

#include "ops/core/scalars.h"
#include "ops/quant/quantize.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"
#include "tensor/narrow.h"

static bool is_number(int64_t type) {
  return type > 0 && type < IQ_MAP && type != IQ_TEXT && iq_type_size((iq_type)type) > 0;
}

static iq_status *read_rounding(const iq_call *call, iq_power_rounding *out_rounding) {
  static const char *const names[] = {"up", "down", "nearest"};
  const char *name = iq_attribute_string(call->attributes, "round_mode", names[IQ_POWER_UP]);
  for (int each = IQ_POWER_UP; each <= IQ_POWER_NEAREST; each++) {
    if (strcmp(name, names[each]) == 0) {
      *out_rounding = (iq_power_rounding)each;
      return NULL;
    }
  }
  return iq_error(IQ_INVALID_ARGUMENT, "round_mode is \"%s\" and not up, down or nearest", name);
}

static iq_status *convert_types(const iq_call *call) {
  int64_t to = iq_attribute_int(call->attributes, "to", IQ_TYPE_NONE);
  if (!is_number(call->inputs[0]->type) || !is_number(to)) {
    return iq_error(IQ_UNSUPPORTED, "a cast from %s to ONNX's type %" PRId64 " is not supported",
                    iq_type_name(call->inputs[0]->type), to);
  }
  call->outputs[0]->type = (iq_type)to;
  return read_rounding(call, &(iq_power_rounding){IQ_POWER_UP});
}

static iq_status *convert(const iq_call *call) {
  const iq_view *from = call->inputs[0];
  const iq_view *to = call->outputs[0];
  bool saturates = iq_attribute_int(call->attributes, "saturate", 1) != 0;
  iq_power_rounding rounding = IQ_POWER_UP;
  IQ_TRY(read_rounding(call, &rounding));
  bool from_narrow = iq_narrow_bits(from->type) > 0;
  bool from_float = iq_type_is_float(from->type) || iq_narrow_is_float(from->type);
  double decoded[UINT8_MAX + 1];
  for (int code = 0; from_narrow && code <= UINT8_MAX; code++) {
    decoded[code] = iq_narrow_decode(from->type, (uint8_t)code);
  }
  int bits = iq_narrow_bits(to->type);
  uint8_t *codes = to->data;
  for (int64_t i = 0, count = iq_view_count(from); i < count; i++) {
    IQ_TRY(iq_call_poll(call, i));
    double value = from_narrow ? decoded[((const uint8_t *)from->data)[i]] : iq_view_float(from, i);
    if (bits == 0) {
      iq_store_float(to->type, to->data, i, value);
    } else if (iq_narrow_is_float(to->type)) {
      codes[i] = iq_narrow_encode(to->type, value, saturates, rounding);
    } else {
      int64_t whole =
          from_narrow || from_float ? iq_round_for_narrow(value) : iq_view_integer(from, i);
      codes[i] = (uint8_t)(whole & ((1 << bits) - 1));
    }
  }
  return NULL;
}

static const iq_op ops[] = {
    {"inferq.Convert", 1, 1, .flags = IQ_OP_ELEMENTWISE, .types = convert_types,
     .shapes = iq_same_shape, .evaluate = convert},
};

const iq_op_family iq_convert_ops = IQ_OP_FAMILY(ops);

// ---- Compositions ----

iq_value *iq_emit_convert(iq_builder *builder, iq_value *value, int64_t type, iq_attributes rules) {
  const char *rounding = iq_attribute_string(rules, "round_mode", "up");
  return iq_emit_with(builder, "inferq.Convert", IQ_VALUES(value),
                      IQ_ATTRIBUTES(IQ_INT("to", type), IQ_STRING("round_mode", rounding),
                                    IQ_INT("saturate", iq_attribute_int(rules, "saturate", 1))));
}

// Passes null through.
static iq_value *widen(iq_builder *builder, iq_value *value, iq_type type) {
  if (value && iq_narrow_bits(value->view.type)) {
    return iq_emit_convert(builder, value, type, IQ_NO_ATTRIBUTES);
  }
  return value ? iq_emit_cast(builder, value, type) : NULL;
}

static iq_value *emit_linear(iq_builder *builder, const char *op_name, iq_values inputs,
                             iq_attributes layout, iq_type type) {
  iq_linear_attributes stated = iq_linear_attributes_of(layout);
  return iq_emit_with(builder, op_name, inputs,
                      IQ_ATTRIBUTES(IQ_INT("axis", stated.axis),
                                    IQ_INT("block_size", stated.block_size),
                                    IQ_INT("output_dtype", type)));
}

// A scale or a zero point for each element of `real`. It is 0 where that is NaN, which stays so.
static iq_value *spread(iq_builder *builder, iq_value *real, iq_value *parameter,
                        iq_attributes layout) {
  parameter = widen(builder, parameter, IQ_F32);
  if (parameter->view.shape.rank == 0) {
    return parameter;
  }
  iq_value *is_real = iq_emit(builder, "Not", iq_emit(builder, "IsNaN", real));
  iq_value *ones = iq_emit_cast(builder, is_real, IQ_I8);
  return emit_linear(builder, "DequantizeLinear", IQ_VALUES(ones, parameter), layout, IQ_F32);
}

// The plain type that holds the levels of a type that is not a narrow float.
static iq_type holder_of(iq_type type) {
  return !iq_narrow_bits(type) ? type : iq_narrow_is_signed(type) ? IQ_I8 : IQ_U8;
}

static void require_zero_point_type(iq_builder *builder, const iq_value *zero_point, iq_type type) {
  if (zero_point && zero_point->view.type != type) {
    iq_builder_error(builder, IQ_INVALID_ARGUMENT, "the zero point is %s and not %s",
                     iq_type_name(zero_point->view.type), iq_type_name(type));
  }
}

iq_value *iq_emit_narrow_quantize(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                                  iq_type type) {
  iq_value *zero_point = iq_values_at(inputs, 2);
  iq_value *real = widen(builder, inputs.items[0], IQ_F32);
  require_zero_point_type(builder, zero_point, type);
  if (iq_narrow_is_float(type)) {
    iq_value *level =
        iq_emit(builder, "Div", real, spread(builder, real, inputs.items[1], attributes));
    if (zero_point) {
      level = iq_emit(builder, "Add", level, spread(builder, real, zero_point, attributes));
    }
    return iq_emit_convert(builder, level, type, attributes);
  }
  iq_type holder = holder_of(type);
  iq_value *scale = widen(builder, inputs.items[1], IQ_F32);
  iq_value *level =
      emit_linear(builder, "QuantizeLinear",
                  IQ_VALUES(real, scale, widen(builder, zero_point, holder)), attributes, holder);
  if (holder == type) {
    return level;
  }
  double levels = ldexp(1, iq_narrow_bits(type));
  double lowest = holder == IQ_I8 ? -levels / 2 : 0;
  level = iq_emit(builder, "Clip", level, iq_emit_scalar(builder, holder, lowest),
                  iq_emit_scalar(builder, holder, lowest + levels - 1));
  return iq_emit_convert(builder, level, type, IQ_NO_ATTRIBUTES);
}

iq_value *iq_emit_narrow_dequantize(iq_builder *builder, iq_values inputs, iq_attributes attributes,
                                    iq_type type) {
  iq_value *level = inputs.items[0];
  iq_value *scale = inputs.items[1];
  iq_value *zero_point = iq_values_at(inputs, 2);
  require_zero_point_type(builder, zero_point, level->view.type);
  if (!iq_narrow_is_float(level->view.type)) {
    iq_type holder = holder_of(level->view.type);
    scale = iq_narrow_bits(scale->view.type) ? widen(builder, scale, IQ_F32) : scale;
    return emit_linear(
        builder, "DequantizeLinear",
        IQ_VALUES(widen(builder, level, holder), scale, widen(builder, zero_point, holder)),
        attributes, type);
  }
  iq_value *real = widen(builder, level, IQ_F32);
  iq_value *steps =
      zero_point ? iq_emit(builder, "Sub", real, spread(builder, real, zero_point, attributes))
                 : real;
  return iq_emit_cast(
      builder, iq_emit(builder, "Mul", steps, spread(builder, real, scale, attributes)), type);
}
