// The steps of the less common operators, those that the CPU legalizes, and the plain evaluations
// that threads share.
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "support/trial.h"

static iq_shape some_images(trial *test, int axes, int64_t channels, int64_t longest) {
  iq_shape shape = {2 + axes, {trial_pick(test, 1, 2), channels}};
  for (int axis = 0; axis < axes; axis++) {
    shape.dims[2 + axis] = trial_between(test, 1, longest);
  }
  return shape;
}

static const iq_view *newest_input(const trial *test) {
  return &test->inputs[test->builder.graph->input_count - 1]->view;
}

static void build_resize(trial *test) {
  int axes = (int)trial_between(test, 0, 3);
  const char *mode = trial_pick_name(test, "nearest", "linear", "cubic");
  iq_type type = *mode == 'n' ? trial_pick(test, IQ_F32, IQ_U8, IQ_I64, IQ_I16)
                              : trial_pick(test, IQ_F32, IQ_F32, IQ_U8);
  iq_shape shape = some_images(test, axes, trial_pick(test, 1, 3, 19), axes == 3 ? 9 : 45);
  iq_value *input = trial_input(test, type, shape, 1);
  for (int axis = 0; axis < shape.rank; axis++) {
    bool changes = trial_chance(test, axis < 2 ? 6 : 1);
    shape.dims[axis] =
        changes ? trial_between(test, 1, 2 * shape.dims[axis] + 2) : shape.dims[axis];
  }
  if (shape.rank == 4 && trial_chance(test, 3)) {
    input = iq_emit_permuted(&test->builder, input, 0, 3, 1, 2);
  }
  iq_value *sizes = iq_emit_integers(&test->builder, shape.dims, (size_t)shape.rank);
  const char *mapping = trial_pick_name(test, "half_pixel", "align_corners", "asymmetric");
  trial_output(test,
               iq_emit_with(&test->builder, "Resize", IQ_VALUES(input, NULL, NULL, sizes),
                            IQ_ATTRIBUTES(IQ_STRING("mode", mode),
                                          IQ_STRING("coordinate_transformation_mode", mapping),
                                          IQ_INT("antialias", trial_chance(test, 2)),
                                          IQ_INT("exclude_outside", trial_chance(test, 3)))));
  // A byte within rounding of a tie may land on either level.
  test->tolerance = *mode == 'n' ? 0 : type == IQ_U8 ? 2.0 / UINT8_MAX : 1e-5;
  test->expected_kind = "resize";
}

TEST(resizing_of_every_kind_agrees) {
  trial_repeat(200, 45, build_resize);
}

static void build_sample(trial *test) {
  int axes = (int)trial_pick(test, 1, 2, 2, 3);
  iq_shape shape = some_images(test, axes, trial_pick(test, 1, 3, 16, 35, 70), 9);
  iq_value *input = trial_input(test, trial_pick(test, IQ_F32, IQ_F32, IQ_F64), shape, 1);
  for (int axis = 0; axis < axes; axis++) {
    shape.dims[1 + axis] = trial_between(test, 1, axes == 3 ? 7 : 30);
  }
  shape.dims[1 + axes] = axes;
  iq_value *grid = iq_emit_scaled(&test->builder, trial_input(test, IQ_F32, shape, 1), 2);
  trial_output(
      test, iq_emit_with(&test->builder, "GridSample", IQ_VALUES(input, grid),
                         IQ_ATTRIBUTES(
                             IQ_STRING("mode", trial_pick_name(test, "linear", "nearest", "cubic")),
                             IQ_STRING("padding_mode",
                                       trial_pick_name(test, "zeros", "border", "reflection")),
                             IQ_INT("align_corners", trial_chance(test, 2)))));
  test->expected_kind = input->view.type == IQ_F32 ? "sample" : "reference";
}

TEST(sampling_agrees) {
  trial_repeat(80, 0, build_sample);
}

// Volumes, computed weights, dilations and long strides, none of which has a step of its own.
static void build_convolution(trial *test) {
  bool transposes = trial_chance(test, 2);
  int axes = transposes ? (int)trial_between(test, 1, 3) : 3;
  int64_t groups = trial_pick(test, 1, 1, 2, 5);
  int64_t each = trial_pick(test, 1, 3);
  int64_t filters = trial_pick(test, 1, 5);
  iq_shape shape = some_images(test, axes, groups * each, 6);
  iq_shape taps = {2 + axes, {groups * (transposes ? each : filters), transposes ? filters : each}};
  int64_t lists[5][6];
  for (int axis = 0; axis < axes; axis++) {
    taps.dims[2 + axis] = trial_between(test, 2, 3);
    shape.dims[2 + axis] += 4;
    lists[0][axis] = trial_between(test, 1, 3);
    lists[1][axis] = trial_between(test, 1, 2);
    lists[2][axis] = trial_between(test, 0, 1);
    lists[2][axes + axis] = trial_between(test, 0, 1);
    lists[3][axis] = trial_between(test, 0, lists[0][axis] - 1);
  }
  iq_value *input = trial_input(test, IQ_F32, shape, trial_chance(test, 2) ? 1 : ~2U);
  iq_value *weights = transposes && axes < 3 ? trial_input(test, IQ_F32, taps, 0)
                                             : trial_constant(test, IQ_F32, taps);
  iq_value *bias = trial_constant(test, IQ_F32, TEST_SHAPE(groups * filters));
  const char *padding =
      transposes ? "NOTSET" : trial_pick_name(test, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER");
  trial_output(
      test, iq_emit_with(&test->builder, transposes ? "ConvTranspose" : "Conv",
                         IQ_VALUES(input, weights, bias),
                         IQ_ATTRIBUTES(IQ_INTS("strides", lists[0], axes),
                                       IQ_INTS("dilations", lists[1], axes),
                                       IQ_INTS("pads", lists[2], 2 * axes),
                                       IQ_INTS("output_padding", lists[3], axes),
                                       IQ_INT("group", groups), IQ_STRING("auto_pad", padding))));
  test->expected_kind = transposes ? "columns" : NULL;
}

TEST(other_convolutions_agree) {
  trial_repeat(80, 80, build_convolution);
}

static void build_integer_product(trial *test) {
  int64_t rows = trial_pick(test, 1, 7, 50);
  int64_t depth = trial_pick(test, 1, 6, 64, 1100);
  int64_t columns = trial_pick(test, 1, 20, 90);
  iq_type left = trial_pick(test, IQ_U8, IQ_I8);
  iq_type right = trial_pick(test, IQ_U8, IQ_I8);
  bool is_layer = trial_chance(test, 2);
  iq_value *operands[4] = {trial_input(test, left, TEST_SHAPE(2, rows, depth), 1)};
  operands[1] =
      is_layer ? trial_constant(test, right, TEST_SHAPE(depth, columns))
               : trial_input(test, right, TEST_SHAPE(trial_pick(test, 1, 2), depth, columns), 0);
  if (!trial_chance(test, 3)) {
    operands[2] = trial_input(test, left, TEST_SHAPE(is_layer ? 1 : trial_pick(test, 1, rows)), 0);
  }
  if (!trial_chance(test, 3)) {
    operands[3] = trial_constant(test, right, TEST_SHAPE(trial_pick(test, 1, columns)));
  }
  trial_output(test, iq_emit_with(&test->builder, "MatMulInteger", (iq_values){operands, 4},
                                  IQ_NO_ATTRIBUTES));
  test->tolerance = 0;
  bool has_single_zeros = (!operands[2] || iq_view_count(&operands[2]->view) == 1) &&
                          (!operands[3] || iq_view_count(&operands[3]->view) == 1);
  test->expected_kind = is_layer                             ? "integer product"
                        : has_single_zeros && depth % 4 == 0 ? "batched matmul"
                                                             : "wide matmul";
}

TEST(bare_integer_products_are_exact) {
  trial_repeat(80, 80, build_integer_product);
}

static void build_quantization(trial *test) {
  bool quantizes = trial_chance(test, 2);
  iq_type levels =
      quantizes ? trial_pick(test, IQ_U8, IQ_I8) : trial_pick(test, IQ_U8, IQ_I8, IQ_I32);
  iq_shape shape = some_images(test, 1, trial_pick(test, 2, 19), 70);
  iq_value *input = trial_input(test, quantizes ? IQ_F32 : levels, shape, trial_chance(test, 2));
  int64_t axis = trial_between(test, -1, 1);
  int64_t *size = &shape.dims[axis < 0 ? 2 : axis];
  int64_t block = trial_pick(test, 0, 0, 1, 4, 16);
  *size = block ? iq_divide_up(*size, block) : *size;
  shape = block ? shape : TEST_SHAPE(*size);
  iq_value *scale = iq_emit_scaled(&test->builder, trial_constant(test, IQ_F32, shape), 0.02);
  iq_value *zero_point =
      levels == IQ_I32 || trial_chance(test, 3) ? NULL : trial_constant(test, levels, shape);
  trial_output(test,
               iq_emit_with(&test->builder, quantizes ? "QuantizeLinear" : "DequantizeLinear",
                            IQ_VALUES(input, scale, zero_point),
                            IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_INT("block_size", block))));
  test->tolerance = 0;
}

TEST(quantizing_along_an_axis_is_exact) {
  trial_repeat(120, 120, build_quantization);
}

static void build_decomposed(trial *test) {
  iq_builder *builder = &test->builder;
  iq_type type = trial_pick(test, IQ_F32, IQ_F64);
  iq_shape shape = TEST_SHAPE(trial_pick(test, 2, 40), trial_pick(test, 3, 31),
                              trial_pick(test, 1, 2, 3, 8, 200));
  iq_value *input =
      iq_emit_scaled(builder, trial_input(test, type, shape, 1), trial_pick(test, 1, 200));
  const iq_view *view = newest_input(test);
  for (int64_t i = 0; i < 200 && i < iq_view_count(view) && test->seed % 3 == 0; i++) {
    iq_store_float(type, view->data, i, i == 199 ? INFINITY : -INFINITY);
  }
  const char *name =
      trial_pick_name(test, "ReduceLogSumExp", "ReduceLogSum", "Softmax", "LogSoftmax");
  int64_t axis = trial_between(test, 0, 2);
  input = strcmp(name, "ReduceLogSum") ? input : iq_emit(builder, "Abs", input);
  iq_value *operands[] = {input, iq_emit_list(builder, axis)};
  trial_output(test, iq_emit_with(builder, name, (iq_values){operands, 1 + (*name == 'R')},
                                  IQ_ATTRIBUTES(IQ_INT("axis", axis),
                                                IQ_INT("keepdims", trial_chance(test, 2)))));
  test->tolerance = type == IQ_F32 ? 1e-5 : 1e-13;
}

TEST(exponential_sums_agree) {
  trial_repeat(80, 40, build_decomposed);
}

static void build_group_norm(trial *test) {
  int64_t channels = trial_pick(test, 4, 16, 36);
  iq_value *input = trial_input(test, IQ_F32, some_images(test, 2, channels, 60), 1);
  iq_value *factors = trial_constant(test, IQ_F32, TEST_SHAPE(channels));
  trial_output(test,
               iq_emit_with(&test->builder,
                            trial_pick_name(test, "GroupNormalization", "InstanceNormalization"),
                            IQ_VALUES(input, factors, factors),
                            IQ_ATTRIBUTES(IQ_INT("num_groups", 2), IQ_FLOAT("epsilon", 0.1F))));
}

static void build_double_norm(trial *test) {
  iq_value *input = trial_input(test, IQ_F64, some_images(test, 1, 7, 60), 1);
  iq_value *factors = trial_constant(test, IQ_F64, TEST_SHAPE(input->view.shape.dims[2]));
  trial_output(test, iq_emit_with(&test->builder, "LayerNormalization",
                                  IQ_VALUES(input, factors, trial_chance(test, 2) ? factors : NULL),
                                  IQ_ATTRIBUTES(IQ_INT("axis", trial_between(test, -1, 1)))));
  test->tolerance = 1e-13;
}

static void build_quantized_norm(trial *test) {
  int64_t columns = trial_pick(test, 2, 7, 64, 100);
  iq_shape shape = TEST_SHAPE(2, trial_between(test, 200, 400), columns);
  iq_value *input = trial_input(test, IQ_F32, shape, 3);
  iq_value *scale = trial_constant(test, IQ_F32, TEST_SHAPE(trial_pick(test, columns, columns, 1)));
  iq_value *bias = trial_chance(test, 2) ? trial_constant(test, IQ_F32, TEST_SHAPE(columns)) : NULL;
  iq_value *value = iq_emit(&test->builder, "LayerNormalization", input, scale, bias);
  trial_output(test, trial_round(test, value, 0.013));
  if (trial_chance(test, 4)) {
    trial_output(test, value);
  }
  test->tipping = 0.005;
  test->expected_kind = "layer norm";
}

TEST(other_normalizations_agree) {
  trial_repeat(24, 24, build_quantized_norm);
  trial_repeat(10, 0, build_double_norm);
  trial_repeat(20, 20, build_group_norm);
}

static void build_pad(trial *test) {
  iq_value *input = trial_input(test, trial_pick(test, IQ_F32, IQ_U8), TEST_SHAPE(5, 9, 40), 1);
  int64_t pads[6];
  for (int i = 0; i < 6; i++) {
    pads[i] = trial_between(test, -2, 2);
  }
  bool fills = trial_chance(test, 2);
  for (int i = 0; !fills && i < 6; i++) {
    pads[i] = llabs(pads[i]);
  }
  const char *mode = fills ? "constant" : trial_pick_name(test, "edge", "reflect", "wrap");
  input = iq_emit(&test->builder, "Add", input, input);
  trial_output(test, iq_emit_with(&test->builder, "Pad",
                                  IQ_VALUES(input, iq_emit_integers(&test->builder, pads, 6)),
                                  IQ_ATTRIBUTES(IQ_STRING("mode", mode))));
  test->tolerance = 0;
}

static void build_tile(trial *test) {
  iq_shape shape = some_images(test, (int)trial_between(test, 0, 2), 35, 40);
  int64_t repeats[IQ_MAX_RANK];
  for (int axis = 0; axis < shape.rank; axis++) {
    repeats[axis] = trial_pick(test, 0, 1, 1, 1, 2, 2, 3, 3);
  }
  trial_output(test, iq_emit(&test->builder, "Tile",
                             trial_input(test, trial_pick(test, IQ_F32, IQ_U8), shape, 3),
                             iq_emit_integers(&test->builder, repeats, (size_t)shape.rank)));
  test->tolerance = 0;
}

TEST(padding_and_tiling_are_exact) {
  trial_repeat(40, 40, build_tile);
  trial_repeat(40, 40, build_pad);
}

static iq_value *some_indices(trial *test, iq_shape shape, int64_t size) {
  iq_value *indices = trial_input(test, trial_pick(test, IQ_I64, IQ_I64, IQ_I32), shape, 0);
  int64_t lowest = trial_chance(test, 2) ? -size : 0;
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    iq_store_integer(indices->view.type, newest_input(test)->data, i,
                     trial_between(test, lowest, size - 1));
  }
  return indices;
}

// Each is long enough to be shared, and the trial compares that with the whole.
static void build_shared(trial *test) {
  iq_builder *builder = &test->builder;
  iq_shape shape = TEST_SHAPE(3, 11, 29, 31);
  int64_t axis = trial_between(test, 0, 3);
  int64_t choice = trial_between(test, 0, 6);
  iq_type type = choice < 4 ? trial_pick(test, IQ_F32, IQ_I64, IQ_U8) : IQ_F64;
  iq_value *operands[3] = {trial_input(test, type, shape, 0)};
  static const char *const names[] = {"Gather",  "GatherElements", "GatherND",  "Trilu",
                                      "MaxPool", "RoiAlign",       "MaxRoiPool"};
  if (choice < 3) {
    const iq_shape shapes[] = {TEST_SHAPE(70), shape, TEST_SHAPE(3, 2500, 2)};
    operands[1] = some_indices(test, shapes[choice], choice == 2 ? 11 : shape.dims[axis]);
  } else if (choice > 4) {
    operands[1] = trial_input(test, type, TEST_SHAPE(9, choice - 1), 0);
    double *boxes = newest_input(test)->data;
    for (int64_t i = 0; i < 9 * (choice - 1); i++) {
      boxes[i] = choice == 6 && i % 5 == 0 ? (double)(i % 3) : 15 + 15 * boxes[i];
    }
    operands[2] = choice == 5 ? iq_emit_list(builder, 0, 1, 2, 0, 1, 2, 0, 1, 2) : NULL;
  }
  const int64_t sides[] = {5, 4};
  trial_output(test,
               iq_emit_with(builder, names[choice],
                            (iq_values){operands, 1 + !!operands[1] + !!operands[2]},
                            IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_INT("batch_dims", 1),
                                          IQ_INT("output_height", 5), IQ_INT("output_width", 4),
                                          IQ_INTS("pooled_shape", sides, 2),
                                          IQ_INTS("kernel_shape", sides, 2))));
  test->tolerance = 0;
}

static void build_scatter(trial *test) {
  iq_shape shape = TEST_SHAPE(trial_between(test, 1, 90), trial_between(test, 1, 300));
  iq_value *input = trial_input(test, trial_pick(test, IQ_F32, IQ_I64), shape, 1);
  bool by_element = trial_chance(test, 2);
  iq_value *indices =
      some_indices(test, by_element ? shape : TEST_SHAPE(shape.dims[0], 1), shape.dims[0]);
  trial_output(test, iq_emit_with(&test->builder, by_element ? "ScatterElements" : "ScatterND",
                                  IQ_VALUES(iq_emit(&test->builder, "Neg", input), indices, input),
                                  IQ_ATTRIBUTES(IQ_STRING(
                                      "reduction", trial_pick_name(test, "none", "add", "max")))));
  test->tolerance = 0;
  test->expected_kind = "scatter";
}

TEST(shared_evaluations_are_exact) {
  trial_repeat(20, 20, build_scatter);
  trial_repeat(50, 28, build_shared);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(resizing_of_every_kind_agrees),
      cmocka_unit_test(sampling_agrees),
      cmocka_unit_test(other_convolutions_agree),
      cmocka_unit_test(bare_integer_products_are_exact),
      cmocka_unit_test(quantizing_along_an_axis_is_exact),
      cmocka_unit_test(exponential_sums_agree),
      cmocka_unit_test(other_normalizations_agree),
      cmocka_unit_test(padding_and_tiling_are_exact),
      cmocka_unit_test(shared_evaluations_are_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
