// Elementwise operators of two or more broadcast inputs.
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/core/arithmetic.h"
#include "ops/core/binary.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

static double subtract_reals(double a, double b) {
  return a - b;
}

static int64_t subtract_integers(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a - (uint64_t)b);
}

static double divide_reals(double a, double b) {
  return a / b;
}

static double scale_negative_real(double a, double b) {
  return a < 0 ? a * b : a;
}

static int64_t scale_negative_integer(int64_t a, int64_t b) {
  return a < 0 ? iq_multiplication.integer(a, b) : a;
}

static int64_t keep_u64(int64_t a, int64_t b) {
  (void)b;
  return a;
}

static int64_t and_bits(int64_t a, int64_t b) {
  return a & b;
}

static int64_t or_bits(int64_t a, int64_t b) {
  return a | b;
}

static int64_t xor_bits(int64_t a, int64_t b) {
  return a ^ b;
}

typedef struct rule {
  const iq_arithmetic *arithmetic;
  bool mixes_types;
  // Instead of `arithmetic`, where attributes decide. Null for attributes that make no sense.
  const iq_arithmetic *(*choose)(iq_attributes attributes);
} rule;

static const iq_arithmetic subtraction = {subtract_reals, subtract_integers};
static const iq_arithmetic division = {divide_reals, iq_divide_integers, iq_divide_u64};
static const iq_arithmetic power = {pow, iq_integer_power};
static const iq_arithmetic leak = {scale_negative_real, scale_negative_integer, keep_u64};
static const iq_arithmetic conjunction = {NULL, and_bits};
static const iq_arithmetic disjunction = {NULL, or_bits};
static const iq_arithmetic exclusion = {NULL, xor_bits};

static const iq_arithmetic *choose_remainder(iq_attributes attributes) {
  static const iq_arithmetic truncated = {fmod, iq_truncated_remainder, iq_remainder_u64};
  static const iq_arithmetic floored = {iq_floored_real_remainder, iq_floored_remainder,
                                        iq_remainder_u64};
  return iq_mod_truncates(attributes) ? &truncated : &floored;
}

static const iq_arithmetic *choose_shift(iq_attributes attributes) {
  static const iq_arithmetic left = {NULL, iq_shift_left};
  static const iq_arithmetic right = {NULL, iq_shift_right, iq_shift_right_u64};
  const char *direction = iq_shift_direction(attributes);
  if (strcmp(direction, "LEFT") == 0) {
    return &left;
  }
  return strcmp(direction, "RIGHT") == 0 ? &right : NULL;
}

static const iq_arithmetic *arithmetic_of(const iq_call *call) {
  const rule *r = call->op->variant;
  return r->choose ? r->choose(call->attributes) : r->arithmetic;
}

static iq_status *binary_types(const iq_call *call) {
  const rule *r = call->op->variant;
  const iq_arithmetic *arithmetic = arithmetic_of(call);
  if (!arithmetic) {
    return iq_error(IQ_INVALID_ARGUMENT, "\"direction\" must be LEFT or RIGHT");
  }
  if (!arithmetic->real && iq_type_is_float(call->inputs[0]->type)) {
    return iq_error(IQ_INVALID_ARGUMENT, "input 0 is %s but must be bool or an integer type",
                    iq_type_name(call->inputs[0]->type));
  }
  return r->mixes_types ? NULL : iq_require_same_types(call, call->input_count);
}

// Either operand may be the output itself.
static iq_status *combine(const iq_call *call, const iq_arithmetic *arithmetic, const iq_view *a,
                          const iq_view *b) {
  const iq_view *output = call->outputs[0];
  iq_type wide = iq_type_is_float(b->type) ? IQ_F64 : iq_wide_type(a->type);
  iq_integer_function *integer = iq_arithmetic_for(arithmetic, a->type);
  iq_walk a_walk;
  iq_walk b_walk;
  iq_walk_begin_broadcast(&a_walk, &a->shape, &output->shape);
  iq_walk_begin_broadcast(&b_walk, &b->shape, &output->shape);
  int64_t total = iq_view_count(output);
  for (int64_t done = 0; done < total; done += IQ_CHUNK) {
    IQ_TRY(iq_call_poll(call, done));
    int64_t count = iq_min(IQ_CHUNK, total - done);
    iq_chunk x;
    iq_chunk y;
    iq_walk_read(&a_walk, a, wide, &x, count);
    iq_walk_read(&b_walk, b, wide, &y, count);
    for (int64_t i = 0; wide == IQ_F64 && i < count; i++) {
      x.reals[i] = arithmetic->real(x.reals[i], y.reals[i]);
    }
    for (int64_t i = 0; wide == IQ_I64 && i < count; i++) {
      x.integers[i] = integer(x.integers[i], y.integers[i]);
    }
    iq_convert(wide, &x, output->type, iq_view_at(output, done), count);
  }
  return NULL;
}

static iq_status *evaluate_binary(const iq_call *call) {
  const iq_arithmetic *arithmetic = arithmetic_of(call);
  // The least or greatest of a single input is that of it and itself.
  const iq_view *first = call->inputs[0];
  const iq_view *second = call->inputs[call->input_count > 1];
  IQ_TRY(combine(call, arithmetic, first, second));
  for (size_t i = 2; i < call->input_count; i++) {
    IQ_TRY(combine(call, arithmetic, call->outputs[0], call->inputs[i]));
  }
  return NULL;
}

static iq_status *clip_shapes(const iq_call *call) {
  IQ_TRY(iq_require_length(call, 1, 1));
  IQ_TRY(iq_require_length(call, 2, 1));
  return iq_same_shape(call);
}

static iq_status *evaluate_clip(const iq_call *call) {
  const iq_view *low = iq_call_input(call, 1);
  const iq_view *high = iq_call_input(call, 2);
  IQ_TRY(combine(call, &iq_maximum, call->inputs[0], low ? low : call->inputs[0]));
  return high ? combine(call, &iq_minimum, call->outputs[0], high) : NULL;
}

IQ_EXPANSION(expand_sum) {
  outputs[0] = inputs.items[0];
  for (size_t i = 1; i < inputs.count; i++) {
    outputs[0] = iq_emit(builder, "Add", outputs[0], inputs.items[i]);
  }
}

IQ_EXPANSION(expand_mean) {
  expand_sum(builder, op, inputs, attributes, outputs, output_count);
  iq_value *count = iq_emit_scalar(builder, inputs.items[0]->view.type, (double)inputs.count);
  outputs[0] = iq_emit(builder, "Div", outputs[0], count);
}

#define COMBINING(name, least, most, more_flags, ...)                                              \
  {                                                                                                \
    (name), (least), (most), .flags = IQ_OP_ELEMENTWISE | (more_flags),                            \
                             .variant = &(const rule){__VA_ARGS__}, .types = binary_types,         \
                             .shapes = iq_broadcast_shapes, .evaluate = evaluate_binary            \
  }
#define BINARY(name, ...) COMBINING(name, 2, 2, 0, __VA_ARGS__)
#define COMMUTING(name, ...) COMBINING(name, 2, 2, IQ_OP_COMMUTES, __VA_ARGS__)

static const iq_op ops[] = {
    COMMUTING("Add", &iq_addition),
    BINARY("Sub", &subtraction),
    COMMUTING("Mul", &iq_multiplication),
    BINARY("Div", &division),
    BINARY("Mod", .choose = choose_remainder),
    BINARY("Pow", &power, .mixes_types = true),
    BINARY("PRelu", &leak),
    COMBINING("Min", 1, IQ_ANY_COUNT, IQ_OP_COMMUTES, &iq_minimum),
    COMBINING("Max", 1, IQ_ANY_COUNT, IQ_OP_COMMUTES, &iq_maximum),
    COMMUTING("BitwiseAnd", &conjunction),
    COMMUTING("BitwiseOr", &disjunction),
    COMMUTING("BitwiseXor", &exclusion),
    BINARY("BitShift", .choose = choose_shift),
    {"Clip", 1, 3, .flags = IQ_OP_ELEMENTWISE, .types = iq_all_alike, .shapes = clip_shapes,
     .evaluate = evaluate_clip},
    {"Sum", 1, IQ_ANY_COUNT, .expand = expand_sum},
    {"Mean", 1, IQ_ANY_COUNT, .expand = expand_mean},
};

const iq_op_family iq_binary_ops = IQ_OP_FAMILY(ops);
