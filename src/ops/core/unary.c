// Elementwise operators of one input.
#include <inttypes.h>
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/core/arithmetic.h"
#include "ops/core/unary.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

typedef struct parameter {
  const char *name;
  float fallback;
} parameter;

typedef struct rule {
  double (*plain)(double x);
  int64_t (*integer)(int64_t x); // without it, integers are refused
  int64_t (*u64)(int64_t x);     // where the top bit being a sign would change the result
  double (*tuned)(double x, const iq_unary_settings *s); // instead of `plain`
  parameter parameters[2];
  iq_status *(*read)(iq_attributes attributes,
                     iq_unary_settings *out_settings); // instead of `parameters`
  bool gives_bool;
  bool takes_any_type; // integers go through `tuned` as doubles
} rule;

static double negate(double x) {
  return -x;
}

static double reciprocal(double x) {
  return 1 / x;
}

static double softsign(double x) {
  return x / (1 + fabs(x));
}

static double is_nan(double x) {
  return isnan(x) != 0;
}

static int64_t unchanged(int64_t x) {
  return x;
}

static int64_t integer_relu(int64_t x) {
  return iq_max(x, 0);
}

static int64_t is_zero(int64_t x) {
  return x == 0;
}

static int64_t is_nonzero(int64_t x) {
  return x != 0;
}

static int64_t invert_bits(int64_t x) {
  return ~x;
}

static double selu(double x, const iq_unary_settings *s) {
  return s->second * iq_real_elu(x, s);
}

static iq_status *read_gelu(iq_attributes attributes, iq_unary_settings *out_settings) {
  int uses_tanh = 0;
  IQ_TRY(iq_read_choice(attributes, "approximate", IQ_CHOICES("none", "tanh"), &uses_tanh));
  out_settings->first = uses_tanh;
  return NULL;
}

static iq_status *read_infinities(iq_attributes attributes, iq_unary_settings *out_settings) {
  out_settings->first = iq_attribute_int(attributes, "detect_negative", 1) != 0;
  out_settings->second = iq_attribute_int(attributes, "detect_positive", 1) != 0;
  return NULL;
}

static double read_parameter(iq_attributes attributes, parameter p) {
  return p.name ? iq_attribute_float(attributes, p.name, p.fallback) : 0;
}

static iq_status *read_settings(const iq_call *call, iq_unary_settings *out_settings) {
  const rule *r = call->op->variant;
  out_settings->first = read_parameter(call->attributes, r->parameters[0]);
  out_settings->second = read_parameter(call->attributes, r->parameters[1]);
  return r->read ? r->read(call->attributes, out_settings) : NULL;
}

static iq_status *unary_types(const iq_call *call) {
  const rule *r = call->op->variant;
  iq_type type = call->inputs[0]->type;
  if (iq_type_is_float(type) ? !r->plain && !r->tuned : !r->integer && !r->takes_any_type) {
    return iq_error(IQ_UNSUPPORTED, "an input of the type %s is not supported", iq_type_name(type));
  }
  call->outputs[0]->type = r->gives_bool ? IQ_BOOL : type;
  iq_unary_settings unused;
  return read_settings(call, &unused);
}

iq_unary_settings iq_unary_settings_of(const iq_node *node) {
  iq_unary_settings settings = {0};
  if (node->op->types == unary_types) {
    iq_status_free(read_settings(&(iq_call){node->op, node->attributes}, &settings));
  }
  return settings;
}

static iq_status *evaluate_unary(const iq_call *call) {
  const rule *r = call->op->variant;
  const iq_view *input = call->inputs[0];
  iq_type wide = r->takes_any_type ? IQ_F64 : iq_wide_type(input->type);
  int64_t (*integer)(int64_t) = input->type == IQ_U64 && r->u64 ? r->u64 : r->integer;
  iq_unary_settings s;
  IQ_TRY(read_settings(call, &s));
  int64_t total = iq_view_count(input);
  for (int64_t done = 0; done < total; done += IQ_CHUNK) {
    IQ_TRY(iq_call_poll(call, done));
    int64_t count = iq_min(IQ_CHUNK, total - done);
    iq_chunk x;
    iq_convert(input->type, iq_view_at(input, done), wide, &x, count);
    for (int64_t i = 0; wide == IQ_F64 && i < count; i++) {
      x.reals[i] = r->plain ? r->plain(x.reals[i]) : r->tuned(x.reals[i], &s);
    }
    for (int64_t i = 0; wide == IQ_I64 && i < count; i++) {
      x.integers[i] = integer(x.integers[i]);
    }
    iq_convert(wide, &x, call->outputs[0]->type, iq_view_at(call->outputs[0], done), count);
  }
  return NULL;
}

static iq_status *cast_types(const iq_call *call) {
  int64_t to = iq_attribute_int(call->attributes, "to", IQ_TYPE_NONE);
  if (to < 0 || to > INT8_MAX || iq_type_size((iq_type)to) == 0) {
    return iq_error(IQ_UNSUPPORTED, "a cast to ONNX's type %" PRId64 " is not supported", to);
  }
  call->outputs[0]->type = (iq_type)to;
  return NULL;
}

static iq_status *evaluate_cast(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  const iq_view *output = call->outputs[0];
  return iq_convert_all(call, input->type, input->data, output->type, output->data,
                        iq_view_count(input));
}

IQ_EXPANSION(expand_cast_like) {
  outputs[0] = iq_emit_cast(builder, inputs.items[0], inputs.items[1]->view.type);
}

#define UNARY(name, ...)                                                                           \
  {                                                                                                \
    (name), 1, 1, .flags = IQ_OP_ELEMENTWISE, .variant = &(const rule){__VA_ARGS__},               \
                  .types = unary_types, .shapes = iq_same_shape, .evaluate = evaluate_unary        \
  }

static const iq_op ops[] = {
    UNARY("Abs", fabs, iq_wrapping_abs, unchanged),
    UNARY("Neg", negate, iq_wrapping_negate),
    UNARY("Sign", iq_real_sign, iq_integer_sign, is_nonzero),
    UNARY("Floor", floor, unchanged),
    UNARY("Ceil", ceil, unchanged),
    UNARY("Round", nearbyint, unchanged),
    UNARY("Reciprocal", reciprocal),
    UNARY("Sqrt", sqrt),
    UNARY("Exp", exp),
    UNARY("Expm1", expm1),
    UNARY("Log", log),
    UNARY("Log1p", log1p),
    UNARY("Erf", erf),
    UNARY("inferq.ErfInv", iq_inverse_erf),
    UNARY("Sin", sin),
    UNARY("Cos", cos),
    UNARY("Tan", tan),
    UNARY("Asin", asin),
    UNARY("Acos", acos),
    UNARY("Atan", atan),
    UNARY("Sinh", sinh),
    UNARY("Cosh", cosh),
    UNARY("Tanh", tanh),
    UNARY("Asinh", asinh),
    UNARY("Acosh", acosh),
    UNARY("Atanh", atanh),
    UNARY("Sigmoid", iq_real_sigmoid),
    UNARY("Softplus", iq_real_softplus),
    UNARY("Softsign", softsign),
    UNARY("Mish", iq_real_mish),
    UNARY("Relu", iq_real_relu, integer_relu, unchanged),
    UNARY("HardSwish", iq_real_hard_swish),
    UNARY("LeakyRelu", .tuned = iq_real_leaky_relu, .parameters = {{"alpha", 0.01F}}),
    UNARY("ThresholdedRelu", .tuned = iq_real_thresholded_relu, .parameters = {{"alpha", 1}}),
    UNARY("Elu", .tuned = iq_real_elu, .parameters = {{"alpha", 1}}),
    UNARY("Selu", .tuned = selu, .parameters = {{"alpha", 1.67326319F}, {"gamma", 1.05070102F}}),
    UNARY("Celu", .tuned = iq_real_celu, .parameters = {{"alpha", 1}}),
    UNARY("HardSigmoid", .tuned = iq_real_hard_sigmoid,
          .parameters = {{"alpha", 0.2F}, {"beta", 0.5F}}),
    UNARY("Swish", .tuned = iq_real_swish, .parameters = {{"alpha", 1}}),
    UNARY("Shrink", .tuned = iq_real_shrink, .parameters = {{"lambd", 0.5F}, {"bias", 0}},
          .takes_any_type = true),
    UNARY("Gelu", .tuned = iq_real_gelu, .read = read_gelu),
    UNARY("IsNaN", is_nan, .gives_bool = true),
    UNARY("IsInf", .tuned = iq_is_infinite, .read = read_infinities, .gives_bool = true),
    UNARY("Not", .integer = is_zero, .gives_bool = true),
    UNARY("BitwiseNot", .integer = invert_bits),
    {"Cast", 1, 1, .flags = IQ_OP_ELEMENTWISE, .types = cast_types, .shapes = iq_same_shape,
     .evaluate = evaluate_cast},
    {"CastLike", 2, 2, .expand = expand_cast_like},
};

const iq_op_family iq_unary_ops = IQ_OP_FAMILY(ops);
