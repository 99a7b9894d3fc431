// Products in 16-bit integers, on ordinary data and on what would overflow or swamp their sums.
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "support/trial.h"

// Rows of up to four vectors are narrowed by code of their own.
static int64_t some_channels(trial *test) {
  return trial_pick(test, 16, 23, 32, 45, 64, 67, 73, 90, 96);
}

// Enough that every instruction set finds the format worth its cost.
static int64_t some_columns(trial *test, int64_t channels) {
  return channels < 64 ? trial_pick(test, 336, 345) : trial_pick(test, 93, 96, 104, 131);
}

static iq_value *add_epilogue(trial *test, iq_value *value, iq_shape shape) {
  iq_builder *builder = &test->builder;
  if (trial_chance(test, 2)) {
    value = iq_emit(builder, "Add", value, trial_input(test, IQ_F32, shape, 0));
  }
  return trial_chance(test, 2) ? iq_emit(builder, trial_pick_name(test, "Relu", "Gelu"), value)
                               : value;
}

static void build_matmul(trial *test) {
  iq_builder *builder = &test->builder;
  int64_t rows = trial_pick(test, 1, 2, 5, 7, 13, 50, 110);
  int64_t depth = rows < 10 && trial_chance(test, 3) ? 1101 : some_channels(test);
  int64_t columns = some_columns(test, depth);
  iq_value *value =
      iq_emit(builder, "MatMul", trial_input(test, IQ_F32, TEST_SHAPE(rows, depth), 1),
              trial_constant(test, IQ_F32, TEST_SHAPE(depth, columns)));
  if (trial_chance(test, 2)) {
    value = iq_emit(builder, "Add", value, trial_constant(test, IQ_F32, TEST_SHAPE(columns)));
  }
  trial_output(test, add_epilogue(test, value, TEST_SHAPE(rows, columns)));
  test->tolerance = 5e-5;
  test->needs_i16 = true;
}

TEST(matrix_products_are_close) {
  trial_repeat(30, 30, build_matmul);
}

// With a stride of 1, three taps and one group, it is one for Winograd's method.
static iq_value *convolve(trial *test, iq_value **out_weights) {
  int64_t taps = trial_pick(test, 1, 2, 3, 3, 3);
  int64_t groups = taps < 3 ? trial_pick(test, 1, 2) : 1;
  int64_t channels = some_channels(test);
  int64_t columns = groups * some_columns(test, channels);
  int64_t stride = trial_pick(test, 1, 1, 2);
  int64_t pad = taps > 1;
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(1, groups * channels, 9, 11), 1);
  *out_weights = trial_constant(test, IQ_F32, TEST_SHAPE(columns, channels, taps, taps));
  test->tolerance = 5e-5;
  test->needs_i16 = true;
  test->expected_kind = taps == 3 && stride == 1 ? "winograd" : "conv";
  return iq_emit_with(&test->builder, "Conv", IQ_VALUES(input, *out_weights),
                      IQ_ATTRIBUTES(IQ_INTS("strides", ((int64_t[]){stride, stride}), 2),
                                    IQ_INTS("pads", ((int64_t[]){pad, pad, pad, pad}), 4),
                                    IQ_INT("group", groups)));
}

static void build_conv(trial *test) {
  iq_value *weights = NULL;
  iq_value *value = convolve(test, &weights);
  trial_output(test, trial_chance(test, 2) ? iq_emit(&test->builder, "Relu", value) : value);
}

static void build_transposed(trial *test) {
  int64_t channels = some_channels(test);
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(2, channels, 3, 4), 1);
  iq_value *weights =
      trial_constant(test, IQ_F32, TEST_SHAPE(channels, some_columns(test, channels), 3, 3));
  trial_output(test, iq_emit_with(&test->builder, "ConvTranspose", IQ_VALUES(input, weights),
                                  IQ_ATTRIBUTES(IQ_INTS("strides", ((int64_t[]){2, 2}), 2))));
  test->needs_i16 = true;
}

TEST(convolutions_are_close) {
  trial_repeat(12, 12, build_conv);
  trial_repeat(2, 2, build_transposed);
}

// Then nothing cancels, and every result can be held to its own magnitude.
static float *lift(const iq_view *view) {
  float *values = view->data;
  for (int64_t i = 0; i < iq_view_count(view); i++) {
    values[i] = fabsf(values[i]) + 0.25F;
  }
  return values;
}

static float some_mark(trial *test) {
  static const float marks[] = {NAN, INFINITY, -INFINITY, 3e35F, 1e20F, 1e9F, 9999, 0, 1e-25F};
  return marks[trial_between(test, 0, sizeof marks / sizeof *marks - 1)];
}

static void build_no_data(trial *test) {
  iq_value *weights = NULL;
  trial_output(test, convolve(test, &weights));
  lift(&weights->view);
  const iq_view *image = &test->inputs[0]->view;
  float *pixels = lift(image);
  int64_t plane = iq_shape_product(&image->shape, 2, 4);
  for (int round = 0; round < 3; round++) {
    float mark = some_mark(test);
    int64_t first = trial_between(test, 0, plane - 1);
    int64_t end = iq_min(first + trial_pick(test, 1, 1, 14), plane);
    for (int64_t channel = trial_pick(test, 1, image->shape.dims[1]); channel-- > 0;) {
      for (int64_t i = first; i < end; i++) {
        pixels[channel * plane + i] = mark;
      }
    }
  }
  test->is_relative = true;
}

TEST(a_pixel_touches_only_its_windows) {
  trial_repeat(16, 16, build_no_data);
}

// Features come in units that their weights undo, and one has no weight at all.
static void build_units(trial *test) {
  const int64_t rows = 20;
  int64_t depth = some_channels(test);
  int64_t columns = some_columns(test, depth);
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(rows, depth), 1);
  iq_value *weights = trial_constant(test, IQ_F32, TEST_SHAPE(depth, columns));
  float *left = lift(&test->inputs[0]->view);
  float *right = lift(&weights->view);
  for (int64_t k = 0; k < depth; k++) {
    float unit = ldexpf(1, (int)trial_between(test, -30, 30));
    for (int64_t i = 0; i < rows; i++) {
      left[i * depth + k] *= k == 3 ? 1e30F : ldexpf(unit, 8 * (int)i - 80);
    }
    for (int64_t j = 0; j < columns; j++) {
      right[k * columns + j] *= k == 3 ? 0 : ldexpf(1 / unit, (int)j % 20);
    }
  }
  left[trial_between(test, 0, rows * depth - 1)] = trial_chance(test, 2) ? INFINITY : NAN;
  trial_output(test, iq_emit(&test->builder, "MatMul", input, weights));
  test->is_relative = test->needs_i16 = true;
}

TEST(units_take_no_bits) {
  trial_repeat(8, 8, build_units);
}

// A row that is parallel to a column reaches the bound on their sum.
static void build_parallel(trial *test) {
  int64_t depth = trial_pick(test, 64, 1000, 4099);
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(6, depth), 1);
  iq_value *weights = trial_constant(test, IQ_F32, TEST_SHAPE(depth, 96));
  float *left = test->inputs[0]->view.data;
  float *right = weights->view.data;
  for (int64_t k = 0; k < depth; k++) {
    for (int64_t i = 0; i < 6; i++) {
      left[i * depth + k] = i < 2 || k < i - 1 ? (i % 2 ? -1.0F : 1.0F) : 0;
    }
    for (int64_t j = 0; j < 96; j++) {
      right[k * 96 + j] = j % 2 ? -0.3F : 0.3F;
    }
  }
  trial_output(test, iq_emit(&test->builder, "MatMul", input, weights));
  test->tolerance = 1e-4;
  test->is_relative = test->needs_i16 = true;
}

TEST(the_largest_sums_do_not_overflow) {
  trial_repeat(8, 8, build_parallel);
}

// The shapes decide whether it is narrowed, so the profile does not show that.
static void build_attention(trial *test) {
  iq_builder *builder = &test->builder;
  int64_t rows = trial_pick(test, 192, 205);
  int64_t keys = trial_pick(test, 130, 161);
  int64_t size = trial_pick(test, 64, 67);
  iq_value *queries = trial_input(test, IQ_F32, TEST_SHAPE(1, rows, size), 2);
  iq_value *scores =
      iq_emit(builder, "MatMul", queries, trial_input(test, IQ_F32, TEST_SHAPE(1, size, keys), 0));
  iq_value *values = trial_input(test, IQ_F32, TEST_SHAPE(1, keys, size), 0);
  int64_t mask_rows = trial_pick(test, 1, 1, rows);
  iq_value *mask = trial_input(test, IQ_F32, TEST_SHAPE(1, mask_rows, keys), 0);
  int64_t kept = trial_pick(test, 1, 77, keys);
  for (int64_t i = 0; i < mask_rows * keys; i++) {
    ((float *)test->inputs[3]->view.data)[i] = i % keys < kept + i / keys ? 0 : -INFINITY;
  }
  // Behind the mask, or not.
  ((float *)test->inputs[2]->view.data)[keys * size - 1] = some_mark(test);
  ((float *)test->inputs[0]->view.data)[size] = trial_chance(test, 2) ? NAN : 1;
  scores = iq_emit(builder, "Add", scores, mask);
  scores = iq_emit_with(builder, "Softmax", IQ_VALUES(scores), IQ_ATTRIBUTES(IQ_INT("axis", -1)));
  trial_output(test, iq_emit(builder, "MatMul", scores, values));
  test->tolerance = 5e-5;
  test->tries_bf16 = true;
  test->expected_kind = "attention";
}

TEST(attention_is_close) {
  trial_repeat(10, 10, build_attention);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(matrix_products_are_close),        cmocka_unit_test(convolutions_are_close),
      cmocka_unit_test(a_pixel_touches_only_its_windows), cmocka_unit_test(units_take_no_bits),
      cmocka_unit_test(the_largest_sums_do_not_overflow), cmocka_unit_test(attention_is_close),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
