// RMS normalization and rotary embeddings, as exporters write them.
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/decoder/rotation.h"
#include "support/trial.h"

static const iq_view *input_of(const trial *test, size_t index) {
  return &test->inputs[index]->view;
}

static void sprinkle(trial *test, const iq_view *view, const float *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    ((float *)view->data)[trial_between(test, 0, iq_view_count(view) - 1)] = values[i];
  }
}

static iq_value *emit_either_way(trial *test, const char *op_name, iq_value *a, iq_value *b) {
  return trial_chance(test, 2) ? iq_emit(&test->builder, op_name, a, b)
                               : iq_emit(&test->builder, op_name, b, a);
}

static iq_value *emit_rms_norm(trial *test, iq_value *x, int axis, double epsilon) {
  iq_builder *builder = &test->builder;
  iq_value *mean =
      iq_emit(builder, "ReduceMean", iq_emit(builder, "Mul", x, x), iq_emit_axes(builder, axis, 3));
  iq_value *sum = emit_either_way(test, "Add", mean, iq_emit_scalar(builder, IQ_F32, epsilon));
  iq_value *root = iq_emit(builder, "Sqrt", sum);
  return trial_chance(test, 2)
             ? iq_emit(builder, "Div", x, root)
             : emit_either_way(test, "Mul", x, iq_emit(builder, "Reciprocal", root));
}

static void build_rms_norm(trial *test) {
  iq_shape shape = TEST_SHAPE(trial_pick(test, 1, 2), trial_pick(test, 1, 4, 7),
                              trial_pick(test, 2, 15, 64, 577));
  iq_value *x = trial_input(test, IQ_F32, shape, (unsigned)trial_pick(test, 3, 3, 7));
  iq_value *y = emit_rms_norm(test, x, (int)trial_pick(test, 2, 2, 1), 1e-6);
  iq_shape row = TEST_SHAPE(shape.dims[2]);
  bool has_weights = x->view.shape.dims[2] > 0 && !trial_chance(test, 4);
  y = has_weights ? emit_either_way(test, "Mul", y, trial_constant(test, IQ_F32, row)) : y;
  if (has_weights && trial_chance(test, 4)) {
    y = iq_emit(&test->builder, "Add", y, trial_constant(test, IQ_F32, row));
  }
  trial_output(test, y);
  test->expected_kind = "rms norm";
  test->needs_gpu = true;
}

// Rows of zeros, of tiny, huge and overflowing squares, with an offset, and with NaN or infinity.
static void build_untypical_rms_norm(trial *test) {
  static const float factors[] = {0, 1e-15F, 1e15F, 1e25F, 1, 1, 1, 1, 1};
  int64_t columns = trial_pick(test, 5, 16, 70);
  iq_value *x = trial_input(test, IQ_F32, TEST_SHAPE(1, IQ_COUNT_OF(factors), columns), 2);
  float *data = (float *)input_of(test, 0)->data;
  for (int64_t i = 0; i < iq_view_count(input_of(test, 0)); i++) {
    data[i] = data[i] * factors[i / columns] + (i / columns == 4 ? 1e4F : 0);
  }
  data[6 * columns - 1] = NAN;
  data[6 * columns] = -INFINITY;
  const double epsilons[] = {1e-5, 1e-30, 1e-42};
  iq_value *y = emit_rms_norm(test, x, 2, epsilons[trial_between(test, 0, 2)]);
  trial_output(test,
               emit_either_way(test, "Mul", y, trial_constant(test, IQ_F32, TEST_SHAPE(columns))));
  test->expected_kind = "rms norm";
  test->is_relative = true;
  test->tolerance = 2e-6;
}

static void rms_normalization_agrees(void **state) {
  (void)state;
  trial_repeat(40, 40, build_rms_norm);
  trial_repeat(12, 12, build_untypical_rms_norm);
}

static iq_value *emit_range(iq_builder *builder, iq_value *value, int axis, int64_t start,
                            int64_t end) {
  return iq_emit_part(builder, value, axis, iq_emit_list(builder, start),
                      iq_emit_list(builder, end));
}

// An input, or a view of a projection's result, which may hold other heads too.
static iq_value *some_heads(trial *test, iq_shape shape) {
  const int64_t *dims = shape.dims;
  if (trial_chance(test, 3)) {
    return trial_input(test, IQ_F32, shape, 5);
  }
  int64_t others = trial_between(test, 0, 1);
  iq_value *packed =
      trial_input(test, IQ_F32, TEST_SHAPE(dims[0], dims[2], dims[1] + 2 * others, dims[3]), 3);
  packed = iq_emit_permuted(&test->builder, packed, 0, 2, 1, 3);
  return others ? emit_range(&test->builder, packed, 1, 1, 1 + dims[1]) : packed;
}

static iq_value *some_angles(trial *test, iq_shape shape, int64_t width) {
  iq_shape own = {(int)trial_pick(test, 4, 4, 4, 2)};
  for (int axis = 0; axis < own.rank; axis++) {
    int64_t size = axis == own.rank - 1 ? width : shape.dims[4 - own.rank + axis];
    own.dims[axis] = trial_chance(test, 4) ? 1 : size;
  }
  return trial_input(test, IQ_F32, own, 0);
}

static void finish_rotation(trial *test, iq_value *turned) {
  const float values[] = {NAN, INFINITY, 3e38F, -3e38F, 1e-42F, -0.0F};
  for (size_t i = 0; i < test->builder.graph->input_count && trial_chance(test, 2); i++) {
    sprinkle(test, input_of(test, i), values, IQ_COUNT_OF(values));
  }
  // A result that is not an output may lie token by token.
  trial_output(test, trial_chance(test, 3) ? turned : iq_emit(&test->builder, "Neg", turned));
  test->expected_kind = "rotation";
  test->tolerance = 0;
}

static void build_exported_rotation(trial *test) {
  iq_builder *builder = &test->builder;
  int64_t half = trial_pick(test, 1, 4, 19, 32);
  int64_t rest = trial_pick(test, 0, 0, 3, 16);
  iq_shape shape = TEST_SHAPE(trial_pick(test, 1, 2), trial_pick(test, 1, 3),
                              trial_pick(test, 1, 5, 70), 2 * half + rest);
  iq_shape own = shape;
  if (rest == 0 && trial_chance(test, 3)) {
    own.dims[trial_between(test, 0, 2)] = 1;
  }
  iq_value *heads = some_heads(test, own);
  iq_value *x = rest ? emit_range(builder, heads, 3, 0, 2 * half) : heads;
  iq_value *upper = emit_range(builder, x, 3, half, INT64_MAX);
  upper =
      trial_chance(test, 2) ? iq_emit(builder, "Neg", upper) : iq_emit_scaled(builder, upper, -1);
  iq_value *others =
      iq_emit_joined(builder, IQ_VALUES(upper, emit_range(builder, x, 3, 0, half)), 3);
  x = emit_either_way(test, "Mul", x, some_angles(test, shape, 2 * half));
  others = emit_either_way(test, "Mul", others, some_angles(test, shape, 2 * half));
  x = emit_either_way(test, "Add", x, others);
  if (rest) {
    x = iq_emit_joined(builder, IQ_VALUES(x, emit_range(builder, heads, 3, 2 * half, INT64_MAX)),
                       3);
  }
  finish_rotation(test, x);
}

static void build_paired_rotation(trial *test) {
  int64_t pairs = trial_pick(test, 1, 4, 19, 32);
  iq_shape shape = TEST_SHAPE(2, trial_pick(test, 1, 3, 67), trial_pick(test, 1, 5),
                              2 * pairs + trial_pick(test, 0, 3));
  iq_shape angles = TEST_SHAPE(trial_pick(test, 1, 2), 1, shape.dims[2], pairs);
  iq_value *heads = some_heads(test, shape);
  iq_value *cosines = trial_input(test, IQ_F32, angles, 0);
  iq_value *sines = trial_input(test, IQ_F32, angles, 0);
  finish_rotation(test,
                  iq_emit_rotation(&test->builder, heads, cosines, sines, trial_chance(test, 2)));
}

static void rotations_are_exact(void **state) {
  (void)state;
  trial_repeat(80, 80, build_exported_rotation);
  trial_repeat(40, 40, build_paired_rotation);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(rms_normalization_agrees),
      cmocka_unit_test(rotations_are_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
