// Operators that make masks, join them and choose by them.
#include "base/sizes.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

// An operator is the set of outcomes for which it holds. With a NaN there is none.
enum {
  BELOW = 1 << 0,
  SAME = 1 << 1,
  ABOVE = 1 << 2,
};

// The same for bools, by how many are true.
enum {
  ONE = 1 << 0,
  BOTH = 1 << 1,
};

#define COMPARE(name, element)                                                                     \
  static void name(const void *left, const void *right, uint8_t wanted, uint8_t *restrict results, \
                   int64_t count) {                                                                \
    const element *a = left;                                                                       \
    const element *b = right;                                                                      \
    for (int64_t i = 0; i < count; i++) {                                                          \
      uint8_t outcome = (a[i] < b[i]) * BELOW | (a[i] == b[i]) * SAME | (a[i] > b[i]) * ABOVE;     \
      results[i] = (outcome & wanted) != 0;                                                        \
    }                                                                                              \
  }

COMPARE(compare_f32, float)
COMPARE(compare_f64, double)
COMPARE(compare_i64, int64_t)
COMPARE(compare_u64, uint64_t)

static void join_bools(const void *left, const void *right, uint8_t wanted,
                       uint8_t *restrict results, int64_t count) {
  const uint8_t *a = left;
  const uint8_t *b = right;
  for (int64_t i = 0; i < count; i++) {
    results[i] = ((uint8_t)(a[i] + b[i]) & wanted) != 0;
  }
}

typedef void combiner(const void *a, const void *b, uint8_t wanted, uint8_t *results,
                      int64_t count);

static iq_status *combine(const iq_call *call, iq_type type, combiner *function) {
  const iq_view *output = call->outputs[0];
  iq_walk walks[2];
  for (size_t i = 0; i < IQ_COUNT_OF(walks); i++) {
    iq_walk_begin_broadcast(&walks[i], &call->inputs[i]->shape, &output->shape);
  }
  for (int64_t done = 0, total = iq_view_count(output); done < total; done += IQ_CHUNK) {
    IQ_TRY(iq_call_poll(call, done / IQ_CHUNK));
    int64_t count = iq_min(IQ_CHUNK, total - done);
    iq_chunk x;
    iq_chunk y;
    iq_walk_read(&walks[0], call->inputs[0], type, &x, count);
    iq_walk_read(&walks[1], call->inputs[1], type, &y, count);
    function(&x, &y, *(const uint8_t *)call->op->variant, (uint8_t *)output->data + done, count);
  }
  return NULL;
}

static iq_status *comparison_types(const iq_call *call) {
  call->outputs[0]->type = IQ_BOOL;
  return iq_require_same_types(call, 2);
}

static iq_status *evaluate_comparison(const iq_call *call) {
  iq_type type = call->inputs[0]->type;
  if (iq_type_is_float(type)) {
    return type == IQ_F64 ? combine(call, type, compare_f64) : combine(call, IQ_F32, compare_f32);
  }
  return type == IQ_U64 ? combine(call, type, compare_u64) : combine(call, IQ_I64, compare_i64);
}

static iq_status *logic_types(const iq_call *call) {
  if (call->inputs[0]->type != IQ_BOOL) {
    return iq_error(IQ_INVALID_ARGUMENT, "input 0 is %s but must be bool",
                    iq_type_name(call->inputs[0]->type));
  }
  return iq_require_same_types(call, 2);
}

static iq_status *evaluate_logic(const iq_call *call) {
  return combine(call, IQ_BOOL, join_bools);
}

static iq_status *where_types(const iq_call *call) {
  const iq_view *const *inputs = call->inputs;
  if (inputs[0]->type != IQ_BOOL || inputs[1]->type != inputs[2]->type) {
    return iq_error(IQ_INVALID_ARGUMENT,
                    "the inputs are %s, %s and %s but must be bool and two of one type",
                    iq_type_name(inputs[0]->type), iq_type_name(inputs[1]->type),
                    iq_type_name(inputs[2]->type));
  }
  call->outputs[0]->type = inputs[1]->type;
  return NULL;
}

#define CHOOSE(name, element)                                                                      \
  static void name(const uint8_t *conditions, const void *x, const void *y,                        \
                   void *restrict results, int64_t count) {                                        \
    for (int64_t i = 0; i < count; i++) {                                                          \
      element a = ((const element *)x)[i];                                                         \
      element b = ((const element *)y)[i];                                                         \
      ((element *)results)[i] = conditions[i] ? a : b;                                             \
    }                                                                                              \
  }

CHOOSE(choose_8, uint8_t)
CHOOSE(choose_16, uint16_t)
CHOOSE(choose_32, uint32_t)
CHOOSE(choose_64, uint64_t)

static iq_status *evaluate_where(const iq_call *call) {
  static void (*const by_size[])(const uint8_t *, const void *, const void *, void *, int64_t) = {
      [1] = choose_8, [2] = choose_16, [4] = choose_32, [8] = choose_64};
  const iq_view *output = call->outputs[0];
  iq_walk walks[3];
  iq_chunk chunks[IQ_COUNT_OF(walks)];
  for (size_t i = 0; i < IQ_COUNT_OF(walks); i++) {
    iq_walk_begin_broadcast(&walks[i], &call->inputs[i]->shape, &output->shape);
  }
  for (int64_t done = 0, total = iq_view_count(output); done < total; done += IQ_CHUNK) {
    IQ_TRY(iq_call_poll(call, done / IQ_CHUNK));
    int64_t count = iq_min(IQ_CHUNK, total - done);
    for (size_t i = 0; i < IQ_COUNT_OF(walks); i++) {
      iq_walk_read(&walks[i], call->inputs[i], call->inputs[i]->type, &chunks[i], count);
    }
    by_size[iq_type_size(output->type)]((const uint8_t *)&chunks[0], &chunks[1], &chunks[2],
                                        iq_view_at(output, done), count);
  }
  return NULL;
}

#define MASKING(name, more_flags, outcomes, type_rule, evaluation)                                 \
  {                                                                                                \
    (name), 2, 2, .flags = IQ_OP_ELEMENTWISE | (more_flags),                                       \
                  .variant = &(const uint8_t){outcomes}, .types = (type_rule),                     \
                  .shapes = iq_broadcast_shapes, .evaluate = (evaluation)                          \
  }
#define COMPARING(name, flags, outcomes)                                                           \
  MASKING(name, flags, outcomes, comparison_types, evaluate_comparison)
#define JOINING(name, outcomes) MASKING(name, IQ_OP_COMMUTES, outcomes, logic_types, evaluate_logic)

static const iq_op ops[] = {
    COMPARING("Equal", IQ_OP_COMMUTES, SAME),
    COMPARING("Less", 0, BELOW),
    COMPARING("LessOrEqual", 0, BELOW | SAME),
    COMPARING("Greater", 0, ABOVE),
    COMPARING("GreaterOrEqual", 0, ABOVE | SAME),
    JOINING("And", BOTH),
    JOINING("Or", ONE | BOTH),
    JOINING("Xor", ONE),
    {"Where", 3, 3, .flags = IQ_OP_ELEMENTWISE, .types = where_types, .shapes = iq_broadcast_shapes,
     .evaluate = evaluate_where},
};

const iq_op_family iq_mask_ops = IQ_OP_FAMILY(ops);
