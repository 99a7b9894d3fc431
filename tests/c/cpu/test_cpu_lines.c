// Fast paths that need long lines, on every instruction set, against the reference.
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "support/trial.h"

// Runs of values that a pool must skip, keep or pass on.
static void add_marks(trial *test, const iq_view *view) {
  static const float marks[] = {NAN, NAN, -INFINITY, INFINITY, 0};
  int64_t count = iq_view_count(view);
  for (int64_t runs = trial_pick(test, 0, 1, 6); runs > 0; runs--) {
    float mark = marks[trial_between(test, 0, IQ_COUNT_OF(marks) - 1)];
    int64_t first = trial_between(test, 0, count - 1);
    int64_t end = iq_min(first + trial_pick(test, 1, 5, 300), count);
    for (int64_t i = first; i < end; i++) {
      ((float *)view->data)[i] = mark;
    }
  }
}

static void build_pool(trial *test) {
  size_t axes = (size_t)trial_pick(test, 1, 2, 2, 3);
  iq_shape shape = {2 + (int)axes, {trial_pick(test, 1, 2), trial_pick(test, 1, 3)}};
  int64_t kernel[3];
  int64_t strides[3];
  int64_t dilations[3];
  int64_t pads[6];
  for (size_t axis = 0; axis < axes; axis++) {
    bool is_last = axis == axes - 1;
    kernel[axis] = trial_pick(test, 1, 2, 2, 3, 3, 4, is_last ? 19 : 5);
    strides[axis] = trial_pick(test, 1, 2, is_last ? 2 : 3);
    dilations[axis] = trial_pick(test, 1, 1, 1, 2);
    pads[axis] = trial_between(test, 0, kernel[axis] - 1);
    pads[axis + axes] = trial_between(test, 0, kernel[axis] - 1);
    int64_t longest = axes < 3 && trial_chance(test, 4) ? 2600 : 70;
    shape.dims[2 + axis] = (kernel[axis] - 1) * dilations[axis] +
                           (is_last ? trial_between(test, 8, longest) : trial_between(test, 1, 6));
  }
  iq_value *input = trial_input(test, IQ_F32, shape, 1);
  add_marks(test, &test->inputs[0]->view);
  // After a Concat a volume's layout is not known, and it is pooled in another way.
  input =
      trial_chance(test, 4) ? iq_emit_joined(&test->builder, IQ_VALUES(input, input), 1) : input;
  const char *op = trial_pick_name(test, "MaxPool", "AveragePool");
  bool is_same = trial_chance(test, 5);
  int64_t rounds_up = trial_chance(test, 3);
  int64_t counts_padding = trial_chance(test, 2);
  trial_output(test, iq_emit_with(&test->builder, op, IQ_VALUES(input),
                                  IQ_ATTRIBUTES(IQ_INTS("kernel_shape", kernel, axes),
                                                IQ_INTS("strides", strides, axes),
                                                IQ_INTS("dilations", dilations, axes),
                                                is_same ? IQ_STRING("auto_pad", "SAME_UPPER")
                                                        : IQ_INTS("pads", pads, 2 * axes),
                                                IQ_INT("ceil_mode", rounds_up),
                                                IQ_INT("count_include_pad", counts_padding))));
  test->tolerance = strcmp(op, "MaxPool") == 0 ? 0 : test->tolerance;
  test->needs_gpu = !is_same;
  test->expected_kind = "pool";
}

TEST(pools_of_planes_agree) {
  trial_repeat(200, 200, build_pool);
}

static iq_type some_bytes(trial *test) {
  return trial_chance(test, 2) ? IQ_U8 : IQ_I8;
}

static iq_value *dequantized(trial *test, iq_shape shape) {
  iq_type type = some_bytes(test);
  iq_value *bytes = trial_input(test, type, shape, 0);
  iq_value *scale =
      iq_emit_scalar(&test->builder, IQ_F32, (double)trial_between(test, 5, 30) / 1e3);
  iq_value *zero_point = trial_constant(test, type, (iq_shape){0});
  return iq_emit(&test->builder, "DequantizeLinear", bytes, scale, zero_point);
}

// Scales that are multiples of one step give many results that are close to a tie.
static void build_levels(trial *test) {
  iq_builder *builder = &test->builder;
  int64_t columns = trial_pick(test, 63, 64, 65, 100, 2100);
  iq_value *a = dequantized(test, TEST_SHAPE(3, columns));
  int64_t form = trial_between(test, 0, 3);
  iq_value *b = dequantized(test, TEST_SHAPE(form == 0 ? 1 : 3, form == 1 ? 1 : columns));
  bool swaps = trial_chance(test, 2);
  iq_value *result =
      iq_emit(builder, trial_pick_name(test, "Add", "Sub", "Mul"), swaps ? b : a, swaps ? a : b);
  iq_value *scale = iq_emit_scalar(builder, IQ_F32, trial_chance(test, 3) ? 0x1p-5 : 0.02);
  iq_value *zero_point = trial_constant(test, some_bytes(test), (iq_shape){0});
  trial_output(test, iq_emit(builder, "QuantizeLinear", result, scale, zero_point));
  test->tolerance = 0;
}

TEST(arithmetic_on_levels_is_exact) {
  trial_repeat(90, 90, build_levels);
}

static void build_repeats(trial *test) {
  iq_builder *builder = &test->builder;
  iq_type type = (iq_type)trial_pick(test, IQ_F32, IQ_F32, IQ_U8, IQ_I64);
  int64_t count = trial_pick(test, 1, 2);
  int64_t channels = trial_pick(test, 7, 8, 21);
  iq_shape shape = TEST_SHAPE(count, channels, trial_between(test, 250, 300), 1);
  iq_value *pixels = iq_emit_permuted(builder, trial_input(test, type, shape, 1), 0, 2, 1, 3);
  trial_output(
      test, iq_emit(builder, "Expand", pixels, iq_emit_list(builder, trial_between(test, 2, 5))));
  test->tolerance = 0;
}

TEST(transposed_elements_repeat) {
  trial_repeat(24, 24, build_repeats);
}

static void build_half_power(trial *test) {
  static const double marks[] = {-INFINITY, INFINITY, NAN, -0.0, 0, 1e-40, -1e-40, 3e38};
  iq_builder *builder = &test->builder;
  iq_type type = trial_chance(test, 2) ? IQ_F32 : IQ_F64;
  iq_value *base = trial_input(test, type, TEST_SHAPE(2, trial_pick(test, 9, 70, 3000)), 1);
  const iq_view *view = &test->inputs[0]->view;
  for (size_t i = 0; i < IQ_COUNT_OF(marks); i++) {
    iq_store_float(type, view->data, trial_between(test, 0, iq_view_count(view) - 1), marks[i]);
  }
  iq_value *exponent = iq_emit_scalar(builder, type, trial_chance(test, 2) ? 0.5 : -0.5);
  trial_output(test, iq_emit(builder, "Pow", base, exponent));
  test->is_relative = true;
}

TEST(half_powers_agree) {
  trial_repeat(24, 24, build_half_power);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(pools_of_planes_agree),
      cmocka_unit_test(arithmetic_on_levels_is_exact),
      cmocka_unit_test(transposed_elements_repeat),
      cmocka_unit_test(half_powers_agree),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
