// Layers that work on each element alone.
#include <math.h>

#include "formats/ir/layer.h"

// "none" and "explicit" demand equal shapes, which broadcasting leaves as they are.
static void check_broadcasting(const iq_ir_layer *layer) {
  iq_ir_choice(layer, "auto_broadcast", "numpy", "none", "explicit");
}

static iq_value *apply(iq_builder *builder, const iq_ir_layer *layer, iq_attributes attributes) {
  check_broadcasting(layer);
  return iq_emit_with(builder, layer->variant, (iq_values){layer->inputs, layer->input_count},
                      attributes);
}

static iq_value *plain(iq_builder *builder, const iq_ir_layer *layer) {
  return apply(builder, layer, IQ_NO_ATTRIBUTES);
}

static iq_value *like_input(iq_builder *builder, const iq_ir_layer *layer, double number) {
  return iq_emit_scalar(builder, layer->inputs[0]->view.type, number);
}

static iq_value *not_equal(iq_builder *builder, const iq_ir_layer *layer) {
  return iq_emit(builder, "Not", plain(builder, layer));
}

static iq_value *squared_difference(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *difference = plain(builder, layer);
  return iq_emit(builder, "Mul", difference, difference);
}

// On booleans these are the logical operators, whose names lack the prefix.
static iq_value *bitwise(iq_builder *builder, const iq_ir_layer *layer) {
  iq_ir_layer logical = *layer;
  logical.variant += layer->inputs[0]->view.type == IQ_BOOL ? strlen("Bitwise") : 0;
  return plain(builder, &logical);
}

static iq_value *shift(iq_builder *builder, const iq_ir_layer *layer) {
  check_broadcasting(layer);
  return iq_emit_with(builder, "BitShift", IQ_VALUES(layer->inputs[0], layer->inputs[1]),
                      IQ_ATTRIBUTES(IQ_STRING("direction", layer->variant)));
}

static iq_value *truncated_remainder(iq_builder *builder, const iq_ir_layer *layer) {
  return apply(builder, layer, IQ_ATTRIBUTES(IQ_INT("fmod", 1)));
}

static iq_value *divide(iq_builder *builder, const iq_ir_layer *layer) {
  check_broadcasting(layer);
  return iq_ir_flag(layer, "m_pythondiv", true)
             ? iq_ir_emit_floor_division(builder, layer->inputs[0], layer->inputs[1])
             : iq_emit(builder, "Div", layer->inputs[0], layer->inputs[1]);
}

static iq_value *convert(iq_builder *builder, const iq_ir_layer *layer) {
  const iq_ir_type *type = NULL;
  iq_status *status = iq_ir_find_type(iq_xml_attribute(layer->data, "destination_type"), &type);
  if (status) {
    return iq_builder_fail(builder, status);
  }
  iq_value *value = layer->inputs[0];
  value = type->port == IQ_TYPE_NONE ? iq_ir_emit_narrowed(builder, value, type) : value;
  return iq_emit_cast(builder, value, type->held);
}

// Floats beat integers, which beat booleans. Within a class, the result holds both.
static iq_type promoted_type(const iq_ir_layer *layer, const iq_view *a, const iq_view *b) {
  if (a->type == IQ_BOOL || b->type == IQ_BOOL) {
    return a->type == IQ_BOOL ? b->type : a->type;
  }
  if (iq_type_is_float(a->type) != iq_type_is_float(b->type)) {
    return iq_type_is_float(a->type) ? a->type : b->type;
  }
  if (iq_ir_flag(layer, "pytorch_scalar_promotion", false) &&
      (a->shape.rank == 0) != (b->shape.rank == 0)) {
    return a->shape.rank == 0 ? b->type : a->type;
  }
  iq_type wider = iq_type_size(a->type) >= iq_type_size(b->type) ? a->type : b->type;
  iq_type natural = iq_type_is_signed(a->type) ? b->type : a->type;
  if (iq_type_is_signed(a->type) == iq_type_is_signed(b->type) ||
      iq_type_size(natural) < iq_type_size(wider)) {
    return wider;
  }
  return natural == IQ_U8    ? IQ_I16
         : natural == IQ_U16 ? IQ_I32
         : natural == IQ_U32 ? IQ_I64
                             : iq_ir_held_type(layer, "u64_integer_promotion_target", IQ_F32);
}

static iq_value *promote(iq_builder *builder, const iq_ir_layer *layer) {
  iq_type type = promoted_type(layer, &layer->inputs[0]->view, &layer->inputs[1]->view);
  layer->outputs[1] = iq_emit_cast(builder, layer->inputs[1], type);
  return iq_emit_cast(builder, layer->inputs[0], type);
}

static iq_value *round_to_whole(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *input = layer->inputs[0];
  iq_type type = input->view.type;
  if (iq_ir_choice(layer, "mode", "half_to_even", "half_away_from_zero") == 0 ||
      !iq_type_is_float(type)) {
    return iq_emit(builder, "Round", input);
  }
  // Adding a half first would round the number just below a half upward.
  iq_value *magnitude = iq_emit(builder, "Abs", input);
  iq_value *whole = iq_emit(builder, "Floor", magnitude);
  iq_value *fraction = iq_emit(builder, "Sub", magnitude, whole);
  iq_value *carry = iq_emit(builder, "GreaterOrEqual", fraction, like_input(builder, layer, 0.5));
  whole = iq_emit(builder, "Add", whole, iq_emit_cast(builder, carry, type));
  return iq_emit(builder, "Mul", whole, iq_emit(builder, "Sign", input));
}

// Null if no integer of the input's type lies beyond the bound.
static iq_value *emit_bound(iq_builder *builder, const iq_ir_layer *layer, bool is_upper) {
  iq_type type = layer->inputs[0]->view.type;
  double bound = iq_ir_real(layer, is_upper ? "max" : "min", IQ_IR_REQUIRED);
  if (iq_type_is_float(type)) {
    return like_input(builder, layer, bound);
  }
  bool is_signed = iq_type_is_signed(type);
  double end = ldexp(1, 8 * (int)iq_type_size(type) - is_signed);
  double lowest = is_signed ? -end : 0;
  bound = is_upper ? floor(bound) : ceil(bound);
  if (is_upper ? bound >= end : bound <= lowest) {
    return NULL;
  }
  return like_input(builder, layer, fmin(fmax(bound, lowest), end - 1));
}

static iq_value *clamp(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *lower = emit_bound(builder, layer, false);
  return iq_emit(builder, "Clip", layer->inputs[0], lower, emit_bound(builder, layer, true));
}

static iq_value *tuned(iq_builder *builder, const iq_ir_layer *layer, const char *op_name,
                       iq_attributes attributes) {
  return iq_emit_with(builder, op_name, IQ_VALUES(layer->inputs[0]), attributes);
}

static float number_from(iq_builder *builder, const iq_value *input, const char *what) {
  if (!input->view.data || iq_view_count(&input->view) != 1) {
    iq_builder_error(builder, IQ_UNSUPPORTED, "%s must be one constant number", what);
    return 0;
  }
  return (float)iq_view_float(&input->view, 0);
}

static iq_value *parametric_relu(iq_builder *builder, const iq_ir_layer *layer) {
  const iq_shape *shape = &layer->inputs[0]->view.shape;
  iq_value *slope = layer->inputs[1];
  double number = 0;
  if (iq_ir_is_number(slope, &number) && slope->view.type == IQ_F32) {
    return tuned(builder, layer, "LeakyRelu", IQ_ATTRIBUTES(IQ_FLOAT("alpha", (float)number)));
  }
  if (slope->view.shape.rank == 1) {
    int rank = iq_require_rank(builder, "the input", layer->inputs[0], 0, IQ_MAX_RANK);
    int64_t length = slope->view.shape.dims[0];
    if (rank > 2 && (shape->dims[1] == length || shape->dims[1] < 0 || length < 0)) {
      slope = iq_emit_column(builder, slope, rank - 2);
    }
  }
  return iq_emit(builder, "PRelu", layer->inputs[0], slope);
}

static iq_value *elu(iq_builder *builder, const iq_ir_layer *layer) {
  return tuned(builder, layer, "Elu", IQ_ATTRIBUTES(IQ_IR_FLOAT(layer, "alpha", IQ_IR_REQUIRED)));
}

static iq_value *selu(iq_builder *builder, const iq_ir_layer *layer) {
  float alpha = number_from(builder, layer->inputs[1], "alpha");
  float lambda = number_from(builder, layer->inputs[2], "lambda");
  return tuned(builder, layer, "Selu",
               IQ_ATTRIBUTES(IQ_FLOAT("alpha", alpha), IQ_FLOAT("gamma", lambda)));
}

static iq_value *hard_sigmoid(iq_builder *builder, const iq_ir_layer *layer) {
  bool is_fixed = layer->input_count == 1;
  float alpha = is_fixed ? 1.0F / 6 : number_from(builder, layer->inputs[1], "alpha");
  float beta = is_fixed ? 0.5F : number_from(builder, layer->inputs[2], "beta");
  return tuned(builder, layer, "HardSigmoid",
               IQ_ATTRIBUTES(IQ_FLOAT("alpha", alpha), IQ_FLOAT("beta", beta)));
}

static iq_value *swish(iq_builder *builder, const iq_ir_layer *layer) {
  double beta = 1;
  if (!layer->inputs[1] || iq_ir_is_number(layer->inputs[1], &beta)) {
    return tuned(builder, layer, "Swish", IQ_ATTRIBUTES(IQ_FLOAT("alpha", (float)beta)));
  }
  iq_value *scaled = iq_emit(builder, "Mul", layer->inputs[0], layer->inputs[1]);
  return iq_emit(builder, "Mul", layer->inputs[0], iq_emit(builder, "Sigmoid", scaled));
}

static iq_value *gelu(iq_builder *builder, const iq_ir_layer *layer) {
  const char *form = iq_ir_choice(layer, "approximation_mode", "erf", "tanh") ? "tanh" : "none";
  return tuned(builder, layer, "Gelu", IQ_ATTRIBUTES(IQ_STRING("approximate", form)));
}

static iq_value *is_infinite(iq_builder *builder, const iq_ir_layer *layer) {
  return apply(builder, layer,
               IQ_ATTRIBUTES(IQ_IR_FLAG(layer, "detect_negative", true),
                             IQ_IR_FLAG(layer, "detect_positive", true)));
}

static iq_value *is_finite(iq_builder *builder, const iq_ir_layer *layer) {
  iq_value *magnitude = iq_emit(builder, "Abs", layer->inputs[0]);
  return iq_emit(builder, "Less", magnitude, like_input(builder, layer, INFINITY));
}

static iq_value *fake_quantize(iq_builder *builder, const iq_ir_layer *layer) {
  return apply(builder, layer, IQ_ATTRIBUTES(IQ_IR_INT(layer, "levels", IQ_IR_REQUIRED)));
}

#define UNARY(type, op_name)                                                                       \
  { (type), plain, 1, 1, (op_name) }
#define BINARY(type, op_name)                                                                      \
  { (type), plain, 2, 2, (op_name) }

const iq_ir_kind iq_ir_elementwise_kinds[] = {
    BINARY("Add", "Add"),
    BINARY("Subtract", "Sub"),
    BINARY("Multiply", "Mul"),
    BINARY("Power", "Pow"),
    BINARY("Maximum", "Max"),
    BINARY("Minimum", "Min"),
    BINARY("FloorMod", "Mod"),
    BINARY("Equal", "Equal"),
    BINARY("Less", "Less"),
    BINARY("LessEqual", "LessOrEqual"),
    BINARY("Greater", "Greater"),
    BINARY("GreaterEqual", "GreaterOrEqual"),
    BINARY("LogicalAnd", "And"),
    BINARY("LogicalOr", "Or"),
    BINARY("LogicalXor", "Xor"),
    BINARY("Xor", "Xor"),
    BINARY("ConvertLike", "CastLike"),
    UNARY("Abs", "Abs"),
    UNARY("Negative", "Neg"),
    UNARY("Sign", "Sign"),
    UNARY("Floor", "Floor"),
    UNARY("Ceiling", "Ceil"),
    UNARY("Sqrt", "Sqrt"),
    UNARY("Exp", "Exp"),
    UNARY("Log", "Log"),
    UNARY("Erf", "Erf"),
    UNARY("ErfInv", "inferq.ErfInv"),
    UNARY("Sin", "Sin"),
    UNARY("Cos", "Cos"),
    UNARY("Tan", "Tan"),
    UNARY("Asin", "Asin"),
    UNARY("Acos", "Acos"),
    UNARY("Atan", "Atan"),
    UNARY("Sinh", "Sinh"),
    UNARY("Cosh", "Cosh"),
    UNARY("Tanh", "Tanh"),
    UNARY("Asinh", "Asinh"),
    UNARY("Acosh", "Acosh"),
    UNARY("Atanh", "Atanh"),
    UNARY("ReLU", "Relu"),
    UNARY("Sigmoid", "Sigmoid"),
    UNARY("SoftPlus", "Softplus"),
    UNARY("SoftSign", "Softsign"),
    UNARY("Mish", "Mish"),
    UNARY("HSwish", "HardSwish"),
    UNARY("IsNaN", "IsNaN"),
    UNARY("LogicalNot", "Not"),
    UNARY("Identity", "Identity"),
    {"Select", plain, 3, 3, "Where"},
    {"NotEqual", not_equal, 2, 2, "Equal"},
    {"SquaredDifference", squared_difference, 2, 2, "Sub"},
    {"BitwiseAnd", bitwise, 2, 2, "BitwiseAnd"},
    {"BitwiseOr", bitwise, 2, 2, "BitwiseOr"},
    {"BitwiseXor", bitwise, 2, 2, "BitwiseXor"},
    {"BitwiseNot", bitwise, 1, 1, "BitwiseNot"},
    {"BitwiseLeftShift", shift, 2, 2, "LEFT"},
    {"BitwiseRightShift", shift, 2, 2, "RIGHT"},
    {"Mod", truncated_remainder, 2, 2, "Mod"},
    {"Divide", divide, 2, 2},
    {"Convert", convert, 1, 1},
    {"ConvertPromoteTypes", promote, 2, 2},
    {"Round", round_to_whole, 1, 1},
    {"Clamp", clamp, 1, 1},
    {"PReLU", parametric_relu, 2, 2},
    {"Elu", elu, 1, 1},
    {"Selu", selu, 3, 3},
    {"HardSigmoid", hard_sigmoid, 3, 3},
    {"HSigmoid", hard_sigmoid, 1, 1},
    {"Swish", swish, 1, 2},
    {"Gelu", gelu, 1, 1},
    {"IsInf", is_infinite, 1, 1, "IsInf"},
    {"IsFinite", is_finite, 1, 1},
    {"FakeQuantize", fake_quantize, 5, 5, "org.openvinotoolkit.FakeQuantize"},
    {0},
};
