// The Reduce operators, and running sums and products.
#include "ops/core/reduce.h"

#include <math.h>

#include "base/sizes.h"
#include "ops/core/arithmetic.h"
#include "ops/lists.h"
#include "ops/registry.h"
#include "ops/support.h"
#include "ops/walk.h"

typedef struct rule {
  const iq_arithmetic *step; // takes the total so far and the next element
  double identity;
  double (*finish)(double total); // optional; integers are then reduced as doubles
  bool averages;
} rule;

static double add_real_magnitude(double total, double x) {
  return total + fabs(x);
}

static int64_t add_integer_magnitude(int64_t total, int64_t x) {
  return iq_addition.integer(total, iq_wrapping_abs(x));
}

static int64_t add_u64_magnitude(int64_t total, int64_t x) {
  return iq_addition.integer(total, x);
}

static double add_real_square(double total, double x) {
  return total + x * x;
}

static int64_t add_integer_square(int64_t total, int64_t x) {
  return iq_addition.integer(total, iq_multiplication.integer(x, x));
}

// log(exp(total) + exp(x)), without overflow.
static double add_exponential(double total, double x) {
  double larger = iq_maximum.real(total, x);
  return isinf(larger) ? larger : larger + log1p(exp(-fabs(total - x)));
}

static const iq_arithmetic magnitudes = {add_real_magnitude, add_integer_magnitude,
                                         add_u64_magnitude};
static const iq_arithmetic squares = {add_real_square, add_integer_square};
static const iq_arithmetic exponentials = {add_exponential};

iq_reduce_attributes iq_reduce_attributes_of(iq_attributes given) {
  return (iq_reduce_attributes){
      iq_attribute_int(given, "keepdims", 1), iq_attribute_int(given, "noop_with_empty_axes", 0),
      iq_attribute_int(given, "exclusive", 0), iq_attribute_int(given, "reverse", 0),
      iq_attribute_int(given, "select_last_index", 0)};
}

iq_status *iq_reduce_axes(const iq_call *call, bool *out_reduced) {
  int rank = call->inputs[0]->shape.rank;
  const iq_view *axes = iq_call_input(call, 1);
  if (axes && iq_view_count(axes) != 0) {
    return iq_axes_flags(axes, rank, out_reduced);
  }
  bool all = !iq_reduce_attributes_of(call->attributes).needs_axes;
  for (int axis = 0; axis < rank; axis++) {
    out_reduced[axis] = all;
  }
  return NULL;
}

static bool keeps_axes(const iq_call *call) {
  return iq_reduce_attributes_of(call->attributes).keeps_axes;
}

iq_shape iq_reduced_shape(const iq_call *call, const bool *reduced) {
  const iq_shape *input = &call->inputs[0]->shape;
  bool keeps = keeps_axes(call);
  iq_shape output = {0};
  for (int axis = 0; axis < input->rank; axis++) {
    if (keeps || !reduced[axis]) {
      output.dims[output.rank++] = reduced[axis] ? 1 : input->dims[axis];
    }
  }
  return output;
}

static iq_status *reduce_shapes(const iq_call *call) {
  const iq_view *axes = iq_call_input(call, 1);
  iq_shape *output = &call->outputs[0]->shape;
  if (axes && !iq_list_is_known(axes)) {
    int64_t removed = keeps_axes(call) ? 0 : iq_view_count(axes);
    return removed < 0 ? NULL : iq_shape_of_rank(call->inputs[0]->shape.rank - removed, output);
  }
  bool reduced[IQ_MAX_RANK] = {false};
  IQ_TRY(iq_reduce_axes(call, reduced));
  *output = iq_reduced_shape(call, reduced);
  return NULL;
}

// A reduction under way, in doubles or in integers.
typedef struct total {
  const iq_arithmetic *step;
  iq_integer_function *integer_step; // null for doubles
  double real;
  int64_t integer;
} total;

// An infinity stands for the type's greatest or least value.
static int64_t integer_identity(double identity, iq_type type) {
  if (!isinf(identity)) {
    return (int64_t)identity;
  }
  int unused_bits = 64 - 8 * (int)iq_type_size(type);
  if (iq_type_is_signed(type)) {
    return (identity > 0 ? INT64_MAX : INT64_MIN) >> unused_bits;
  }
  return identity > 0 ? (int64_t)(UINT64_MAX >> unused_bits) : 0;
}

static total empty_total(const iq_call *call) {
  const rule *r = call->op->variant;
  iq_type type = call->inputs[0]->type;
  if (iq_type_is_float(type) || r->finish || !r->step->integer) {
    return (total){r->step, .real = r->identity};
  }
  return (total){r->step, iq_arithmetic_for(r->step, type),
                 .integer = integer_identity(r->identity, type)};
}

// Takes in the walk's next `count` elements, at most IQ_CHUNK.
static void accumulate(total *t, iq_walk *walk, const iq_view *input, int64_t count) {
  iq_chunk x;
  iq_walk_read(walk, input, t->integer_step ? IQ_I64 : IQ_F64, &x, count);
  for (int64_t i = 0; i < count; i++) {
    if (t->integer_step) {
      t->integer = t->integer_step(t->integer, x.integers[i]);
    } else {
      t->real = t->step->real(t->real, x.reals[i]);
    }
  }
}

static void store_total(const iq_call *call, const total *t, int64_t count, int64_t index) {
  const rule *r = call->op->variant;
  const iq_view *output = call->outputs[0];
  if (!t->integer_step) {
    double value = r->averages ? t->real / (double)count : t->real;
    iq_store_float(output->type, output->data, index, r->finish ? r->finish(value) : value);
    return;
  }
  int64_t value = t->integer;
  if (r->averages && count > 0) {
    value = output->type == IQ_U64 ? (int64_t)((uint64_t)value / (uint64_t)count) : value / count;
  }
  iq_store_integer(output->type, output->data, index, value);
}

static iq_status *evaluate_reduce(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  bool reduced[IQ_MAX_RANK] = {false};
  IQ_TRY(iq_reduce_axes(call, reduced));
  iq_walk walk;
  iq_walk_begin_grouped(&walk, &input->shape, reduced);
  int64_t results = iq_view_count(call->outputs[0]);
  int64_t count = iq_view_count(input) / iq_max(results, 1);
  total empty = empty_total(call);
  for (int64_t i = 0; i < results; i++) {
    total t = empty;
    for (int64_t done = 0; done < count; done += IQ_CHUNK) {
      IQ_TRY(iq_call_poll(call, done ? done : i));
      accumulate(&t, &walk, input, iq_min(IQ_CHUNK, count - done));
    }
    store_total(call, &t, count, i);
  }
  return NULL;
}

iq_status *iq_running_axis(const iq_call *call, int *out_axis) {
  const iq_view *axis = iq_call_input(call, 1);
  return axis ? iq_normalize_axis(iq_view_integer(axis, 0), call->inputs[0]->shape.rank, out_axis)
              : iq_axis_attribute(call, 0, out_axis);
}

static iq_status *running_shapes(const iq_call *call) {
  IQ_TRY(iq_require_length(call, 1, 1));
  int axis = 0;
  IQ_TRY(call->input_count == 1 || call->inputs[1]->data ? iq_running_axis(call, &axis) : NULL);
  return iq_same_shape(call);
}

// Replaces each element with the total up to it, or with the one before.
static void scan(total *t, iq_chunk *x, int64_t count, bool exclusive) {
  bool adds = t->step == &iq_addition;
  for (int64_t i = 0; t->integer_step && i < count; i++) {
    int64_t before = t->integer;
    t->integer = t->integer_step(before, x->integers[i]);
    x->integers[i] = exclusive ? before : t->integer;
  }
  for (int64_t i = 0; !t->integer_step && i < count; i++) {
    double before = t->real;
    t->real = adds ? before + x->reals[i] : t->step->real(before, x->reals[i]);
    x->reals[i] = exclusive ? before : t->real;
  }
}

static iq_status *evaluate_running(const iq_call *call) {
  const iq_view *input = call->inputs[0];
  int axis = 0;
  IQ_TRY(iq_running_axis(call, &axis));
  iq_reduce_attributes stated = iq_reduce_attributes_of(call->attributes);
  bool exclusive = stated.excludes;
  bool reverse = stated.reverses;
  int64_t size = input->shape.dims[axis];
  int64_t inner = iq_shape_product(&input->shape, axis + 1, input->shape.rank);
  iq_walk from;
  iq_walk_begin(&from, reverse ? (size - 1) * inner : 0);
  iq_walk_add_axis(&from, iq_shape_product(&input->shape, 0, axis), size * inner);
  iq_walk_add_axis(&from, inner, 1);
  iq_walk_add_axis(&from, size, reverse ? -inner : inner);
  iq_walk to = from;
  total empty = empty_total(call);
  iq_type wide = empty.integer_step ? IQ_I64 : IQ_F64;
  for (int64_t line = 0, lines = iq_view_count(input) / size; line < lines; line++) {
    total t = empty;
    for (int64_t done = 0; done < size; done += IQ_CHUNK) {
      IQ_TRY(iq_call_poll(call, done ? done : line));
      int64_t count = iq_min(IQ_CHUNK, size - done);
      iq_chunk x;
      iq_walk_read(&from, input, wide, &x, count);
      scan(&t, &x, count, exclusive);
      iq_walk_write(&to, wide, &x, call->outputs[0], count);
    }
  }
  return NULL;
}

#define REDUCE(name, ...)                                                                          \
  {                                                                                                \
    (name), 1, 2, .shape_inputs = IQ_INPUT_BIT(1), .variant = &(const rule){__VA_ARGS__},          \
                  .types = iq_require_integer_lists, .shapes = reduce_shapes,                      \
                  .evaluate = evaluate_reduce                                                      \
  }
#define RUNNING(name, ...)                                                                         \
  {                                                                                                \
    (name), 2, 2, .shape_inputs = IQ_INPUT_BIT(1), .variant = &(const rule){__VA_ARGS__},          \
                  .types = iq_require_integer_lists, .shapes = running_shapes,                     \
                  .evaluate = evaluate_running                                                     \
  }

static const iq_op ops[] = {
    REDUCE("ReduceSum", &iq_addition, 0),
    REDUCE("ReduceMean", &iq_addition, 0, .averages = true),
    REDUCE("ReduceProd", &iq_multiplication, 1),
    REDUCE("ReduceMin", &iq_minimum, INFINITY),
    REDUCE("ReduceMax", &iq_maximum, -INFINITY),
    REDUCE("ReduceL1", &magnitudes, 0),
    REDUCE("ReduceL2", &squares, 0, sqrt),
    REDUCE("ReduceSumSquare", &squares, 0),
    REDUCE("ReduceLogSum", &iq_addition, 0, log),
    REDUCE("ReduceLogSumExp", &exponentials, -INFINITY),
    RUNNING("CumSum", &iq_addition, 0),
    RUNNING("CumProd", &iq_multiplication, 1),
    {"LogCumSumExp", 1, 1, .variant = &(const rule){&exponentials, -INFINITY},
     .types = iq_all_floats, .shapes = running_shapes, .evaluate = evaluate_running},
};

const iq_op_family iq_reduce_ops = IQ_OP_FAMILY(ops);
