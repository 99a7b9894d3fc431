// Convolutions, pools and resizing on every instruction set, against the reference.
#include <math.h>

#include "ops/compose.h"
#include "support/trial.h"

typedef struct window {
  int axes;
  int64_t kernel[2];
  int64_t strides[2];
  int64_t dilations[2];
  int64_t pads[4];
} window;

static window some_window(trial *test) {
  window result = {trial_chance(test, 5) ? 1 : 2};
  for (int axis = 0; axis < result.axes; axis++) {
    result.kernel[axis] = trial_pick(test, 1, 2, 3, 3, 3, 5, 7);
    result.strides[axis] = trial_pick(test, 1, 1, 2, 3);
    result.dilations[axis] = trial_pick(test, 1, 1, 1, 2);
    result.pads[axis] = trial_between(test, 0, result.kernel[axis] - 1);
    result.pads[axis + result.axes] = trial_between(test, 0, result.kernel[axis] - 1);
  }
  return result;
}

static window square(int64_t side, int64_t stride) {
  int64_t pad = side / 2;
  return (window){2, {side, side}, {stride, stride}, {1, 1}, {pad, pad, pad, pad}};
}

#define WINDOW_ATTRIBUTES(w)                                                                       \
  IQ_INTS("kernel_shape", (w)->kernel, (w)->axes), IQ_INTS("strides", (w)->strides, (w)->axes),    \
      IQ_INTS("dilations", (w)->dilations, (w)->axes), IQ_INTS("pads", (w)->pads, 2 * (w)->axes)

static iq_value *image(trial *test, iq_type type, const window *over, int64_t channels) {
  iq_shape shape = {2 + over->axes, {trial_pick(test, 1, 1, 2), channels}};
  for (int axis = 0; axis < over->axes; axis++) {
    shape.dims[2 + axis] =
        (over->kernel[axis] - 1) * over->dilations[axis] + trial_between(test, 1, 14);
  }
  // Long signals are cut into pieces.
  shape.dims[2] += over->axes == 1 && trial_chance(test, 2) ? trial_between(test, 250, 800) : 0;
  return trial_input(test, type, shape, ~2U);
}

// Scaled so that the results stay near 1.
static iq_value *filters(trial *test, iq_type type, const window *over, int64_t first,
                         int64_t second) {
  iq_shape shape = {2 + over->axes, {first, second, over->kernel[0], over->kernel[1]}};
  iq_value *weights = trial_constant(test, type, shape);
  for (int64_t i = 0; type == IQ_F32 && i < iq_shape_count(&shape); i++) {
    ((float *)weights->view.data)[i] *= 2 / sqrtf((float)iq_shape_product(&shape, 1, shape.rank));
  }
  return weights;
}

static iq_value *apply(trial *test, const char *op, iq_values inputs, const window *over,
                       int64_t groups) {
  return iq_emit_with(&test->builder, op, inputs,
                      IQ_ATTRIBUTES(WINDOW_ATTRIBUTES(over), IQ_INT("group", groups)));
}

static iq_value *convolve(trial *test, iq_value *input, window over, int64_t outputs,
                          int64_t groups) {
  iq_value *weights = filters(test, IQ_F32, &over, outputs, input->view.shape.dims[1] / groups);
  iq_value *bias = trial_chance(test, 4) ? NULL : trial_constant(test, IQ_F32, TEST_SHAPE(outputs));
  return apply(test, "Conv", IQ_VALUES(input, weights, bias), &over, groups);
}

// With a residual, a factor for each channel or an activation, or some of them.
static iq_value *add_epilogue(trial *test, iq_value *value, iq_value *residual) {
  if (residual) {
    value = iq_emit(&test->builder, "Add", value, residual);
  }
  if (trial_chance(test, 4)) {
    iq_shape shape = {value->view.shape.rank - 1, {value->view.shape.dims[1], 1, 1}};
    value = iq_emit(&test->builder, "PRelu", value, trial_constant(test, IQ_F32, shape));
  }
  return trial_chance(test, 4) ? value : trial_activation(test, value);
}

static void finish_layer(trial *test, iq_value *input, window over, int64_t outputs,
                         int64_t groups) {
  iq_value *residual = trial_chance(test, 3) ? convolve(test, input, over, outputs, groups) : NULL;
  trial_output(test, add_epilogue(test, convolve(test, input, over, outputs, groups), residual));
  test->tries_bf16 = test->needs_gpu = true;
}

static void build_dense(trial *test) {
  window over = some_window(test);
  int64_t groups = trial_pick(test, 1, 1, 1, 2, 3);
  iq_value *input = image(test, IQ_F32, &over, groups * trial_pick(test, 1, 2, 3, 8, 13));
  finish_layer(test, input, over, groups * trial_pick(test, 2, 8, 19, 24, 70 / groups), groups);
  // A few filters for each single channel make a depthwise layer.
  test->expected_kind = groups > 1 && input->view.shape.dims[1] == groups ? NULL : "conv";
}

TEST(dense_convolutions_agree) {
  trial_repeat(60, 60, build_dense);
}

static void build_depthwise(trial *test) {
  window over = trial_chance(test, 2)
                    ? some_window(test)
                    : square(trial_pick(test, 3, 3, 5, 7), trial_pick(test, 1, 2));
  int64_t channels = trial_pick(test, 2, 8, 16, 21, 48, 135);
  int64_t copies = over.axes == 2 && channels < 30 ? trial_pick(test, 1, 1, 2, 3) : 1;
  finish_layer(test, image(test, IQ_F32, &over, channels), over, copies * channels, channels);
  test->expected_kind = "depthwise";
}

// Windows of three columns with at most a clamp after them, beside every edge.
static void build_sliding(trial *test) {
  window over = square(3, trial_pick(test, 1, 2));
  over.kernel[0] = trial_pick(test, 2, 3, 3);
  for (int i = 0; i < 4; i++) {
    over.pads[i] = trial_between(test, 0, 1);
  }
  int64_t channels = trial_pick(test, 5, 16, 32, 40, 53);
  iq_value *input = image(test, IQ_F32, &over, channels);
  if (trial_chance(test, 2)) {
    const iq_view *view = &test->inputs[0]->view;
    ((float *)view->data)[trial_between(test, 0, iq_view_count(view) - 1)] = NAN;
  }
  iq_value *value = apply(test, "Conv", IQ_VALUES(input, filters(test, IQ_F32, &over, channels, 1)),
                          &over, channels);
  trial_output(test, trial_chance(test, 2) ? iq_emit(&test->builder, "Relu", value) : value);
  test->expected_kind = "depthwise";
}

TEST(depthwise_convolutions_agree) {
  trial_repeat(60, 0, build_sliding);
  trial_repeat(60, 60, build_depthwise);
}

static void build_winograd(trial *test) {
  window over = square(3, 1);
  for (int i = 0; i < 4; i++) {
    over.pads[i] = trial_pick(test, 0, 1, 1, 2);
  }
  iq_shape shape = TEST_SHAPE(trial_pick(test, 1, 2), trial_pick(test, 16, 19, 32),
                              trial_between(test, 11, 23), trial_between(test, 11, 23));
  finish_layer(test, trial_input(test, IQ_F32, shape, ~2U), over, trial_pick(test, 16, 21, 70), 1);
  test->tolerance = 5e-5;
  test->expected_kind = "winograd";
}

TEST(winograd_agrees) {
  trial_repeat(12, 12, build_winograd);
}

static void build_integer(trial *test) {
  window over = some_window(test);
  int64_t groups = trial_pick(test, 1, 1, 2);
  int64_t channels = trial_pick(test, 2, 3, 4, 5, 36);
  iq_value *input = trial_activations(test, image(test, IQ_U8, &over, groups * channels));
  iq_value *weights = filters(test, trial_chance(test, 3) ? IQ_U8 : IQ_I8, &over,
                              groups * trial_pick(test, 3, 16, 35), channels);
  weights = trial_dequantize(test, weights, (int)trial_pick(test, -1, 0));
  iq_value *result = apply(test, "Conv", IQ_VALUES(input, weights), &over, groups);
  trial_output(test, trial_chance(test, 2) ? trial_round(test, result, 0.125) : result);
  test->tolerance = 0;
  test->expected_kind = "conv";
}

static void build_bare_sums(trial *test) {
  window over = some_window(test);
  int64_t groups = trial_pick(test, 1, 1, 2);
  int64_t channels = trial_pick(test, 1, 3, 4, 36);
  int64_t outputs = groups * trial_pick(test, 1, 16, 35);
  iq_value *input = image(test, trial_pick(test, IQ_U8, IQ_I8), &over, groups * channels);
  iq_value *weights = filters(test, trial_pick(test, IQ_U8, IQ_I8), &over, outputs, channels);
  iq_value *left =
      trial_chance(test, 3) ? NULL : trial_input(test, input->view.type, (iq_shape){0}, 0);
  iq_value *right =
      trial_chance(test, 3)
          ? NULL
          : trial_constant(test, weights->view.type, TEST_SHAPE(trial_pick(test, 1, outputs)));
  trial_output(test,
               apply(test, "ConvInteger", IQ_VALUES(input, weights, left, right), &over, groups));
  test->tolerance = 0;
  test->expected_kind = "integer product";
}

TEST(integer_convolutions_are_exact) {
  trial_repeat(40, 40, build_bare_sums);
  trial_repeat(50, 50, build_integer);
}

static void build_transposed(trial *test) {
  window over = some_window(test);
  for (int axis = 0; axis < over.axes; axis++) {
    over.dilations[axis] = 1;
    over.strides[axis] = trial_between(test, 1, over.kernel[axis] > 3 ? 3 : over.kernel[axis]);
  }
  int64_t groups = trial_pick(test, 1, 1, 2);
  int64_t inputs = groups * trial_pick(test, 1, 3, 8);
  int64_t outputs = trial_pick(test, 1, 8, 19);
  iq_value *input = image(test, IQ_F32, &over, inputs);
  iq_value *weights = filters(test, IQ_F32, &over, inputs, outputs);
  iq_value *bias = trial_constant(test, IQ_F32, TEST_SHAPE(groups * outputs));
  iq_value *result = apply(test, "ConvTranspose", IQ_VALUES(input, weights, bias), &over, groups);
  trial_output(test, add_epilogue(test, result, NULL));
  test->needs_gpu = true;
  // A pass rewrites some of those that have very few filters.
  test->expected_kind = outputs > 1 ? "transposed conv" : NULL;
}

static void build_transposed_depthwise(trial *test) {
  window over = some_window(test);
  for (int axis = 0; axis < over.axes; axis++) {
    over.dilations[axis] = 1;
    over.strides[axis] = trial_between(test, 1, over.kernel[axis] > 3 ? 3 : over.kernel[axis]);
  }
  int64_t channels = trial_pick(test, 2, 16, 37);
  iq_value *input = image(test, IQ_F32, &over, channels);
  iq_value *weights = filters(test, IQ_F32, &over, channels, 1);
  iq_value *bias = trial_constant(test, IQ_F32, TEST_SHAPE(channels));
  iq_value *result = apply(test, "ConvTranspose", IQ_VALUES(input, weights, bias), &over, channels);
  trial_output(test, add_epilogue(test, result, NULL));
  test->expected_kind = "transposed conv";
}

TEST(transposed_convolutions_agree) {
  trial_repeat(40, 40, build_transposed_depthwise);
  trial_repeat(30, 30, build_transposed);
}

// Wide enough that the expanded lines pass through a ring, or small enough that they do not.
static void build_block(trial *test) {
  int64_t channels = trial_pick(test, 3, 8, 12);
  int64_t side = trial_pick(test, 6, 37, 58);
  iq_shape shape =
      TEST_SHAPE(trial_pick(test, 1, 2), channels, side - trial_between(test, 0, 3), side);
  iq_value *input = trial_input(test, IQ_F32, shape, ~2U);
  int64_t wide = trial_pick(test, 36, 48);
  int64_t stride = trial_pick(test, 1, 2);
  iq_value *value = convolve(test, input, square(trial_pick(test, 1, 1, 3), 1), wide, 1);
  value = convolve(test, add_epilogue(test, value, NULL), square(trial_pick(test, 3, 5), stride),
                   wide, wide);
  value = add_epilogue(test, value, NULL);
  if (!trial_chance(test, 4)) {
    value = add_epilogue(test, convolve(test, value, square(1, 1), channels, 1),
                         stride == 1 ? input : NULL);
  }
  trial_output(test, value);
  test->tries_bf16 = true;
}

TEST(blocks_agree) {
  trial_repeat(16, 16, build_block);
}

// The tensor between the two layers is just over a megabyte.
static void build_pair(trial *test) {
  int64_t count = trial_pick(test, 1, 3);
  int64_t width = trial_pick(test, 31, 101);
  int64_t channels = trial_pick(test, 3, 6);
  iq_shape shape = TEST_SHAPE(count, channels, 3800 / width / count + 3, width);
  iq_value *input = trial_input(test, IQ_F32, shape, ~2U);
  iq_value *value = convolve(test, input, square(trial_pick(test, 1, 1, 3), 1), 70, 1);
  // Four filters or fewer would make a thin convolution, which joins no chain.
  value = convolve(test, trial_activation(test, value), square(1, 1), 6, 1);
  trial_output(test, add_epilogue(test, value, channels == 6 ? input : NULL));
  test->tries_bf16 = true;
  test->expected_kind = "conv chain";
}

TEST(pairs_agree) {
  trial_repeat(4, 4, build_pair);
}

static iq_value *convolve_levels(trial *test, iq_value *input, window over, int64_t outputs,
                                 int64_t groups) {
  iq_value *weights = filters(test, IQ_I8, &over, outputs, input->view.shape.dims[1] / groups);
  iq_value *result =
      apply(test, "Conv", IQ_VALUES(input, trial_dequantize(test, weights, 0)), &over, groups);
  return trial_round(test, result, 0.03125);
}

static void build_integer_block(trial *test) {
  iq_value *value =
      trial_activations(test, trial_input(test, IQ_U8, TEST_SHAPE(1, 8, 30, 33), ~2U));
  int64_t wide = trial_pick(test, 30, 32);
  value = convolve_levels(test, value, square(1, 1), wide, 1);
  value = convolve_levels(test, value, square(3, trial_pick(test, 1, 2)), wide, wide);
  trial_output(test, convolve_levels(test, value, square(1, 1), 20, 1));
  test->tolerance = 0;
  test->expected_kind = "conv chain";
}

TEST(integer_blocks_are_exact) {
  trial_repeat(6, 6, build_integer_block);
}

static void build_concatenation(trial *test) {
  window over = square(3, 1);
  iq_value *input = image(test, IQ_F32, &over, 5);
  iq_value *first =
      add_epilogue(test, convolve(test, input, over, trial_pick(test, 3, 16), 1), NULL);
  iq_value *second = convolve(test, first, square(1, 1), trial_pick(test, 7, 8), 1);
  iq_value *pooled = apply(test, "MaxPool", IQ_VALUES(second), &over, 1);
  iq_value *joined = iq_emit_joined(&test->builder, IQ_VALUES(second, input, first, pooled), 1);
  trial_output(test, convolve(test, joined, over, 4, 1));
  trial_output(test, iq_emit(&test->builder, "GlobalAveragePool", joined));
}

TEST(concatenations_agree) {
  trial_repeat(12, 12, build_concatenation);
}

// Half of the time with the channels innermost in memory, where other loops serve.
static iq_value *either_layout(trial *test, iq_type type, const window *over, int64_t channels) {
  iq_value *planes = image(test, type, over, channels);
  if (trial_chance(test, 2)) {
    return planes;
  }
  iq_shape shape = test->inputs[0]->view.shape;
  memmove(shape.dims + 1, shape.dims + 2, (size_t)over->axes * sizeof *shape.dims);
  shape.dims[shape.rank - 1] = channels;
  iq_value *pixels = trial_input(test, type, shape, 0);
  return over->axes == 1 ? iq_emit_permuted(&test->builder, pixels, 0, 2, 1)
                         : iq_emit_permuted(&test->builder, pixels, 0, 3, 1, 2);
}

static void build_pool(trial *test) {
  window over = some_window(test);
  iq_type type = trial_chance(test, 4) ? IQ_U8 : IQ_F32;
  iq_value *input = either_layout(test, type, &over, trial_pick(test, 1, 3, 16, 70));
  const char *op = type == IQ_U8 || trial_chance(test, 2) ? "MaxPool" : "AveragePool";
  int64_t rounds_up = trial_chance(test, 3);
  int64_t counts_padding = trial_chance(test, 2);
  trial_output(test,
               iq_emit_with(&test->builder, op, IQ_VALUES(input),
                            IQ_ATTRIBUTES(WINDOW_ATTRIBUTES(&over), IQ_INT("ceil_mode", rounds_up),
                                          IQ_INT("count_include_pad", counts_padding))));
  test->needs_gpu = type == IQ_F32;
  test->expected_kind = "pool";
}

TEST(pools_agree) {
  trial_repeat(120, 120, build_pool);
}

static void build_resize(trial *test) {
  static const char *const placements[] = {"half_pixel", "align_corners", "asymmetric"};
  window over = some_window(test);
  iq_value *input = either_layout(test, IQ_F32, &over, trial_pick(test, 1, 3, 20));
  iq_shape sizes = test->inputs[0]->view.shape;
  int first = (int)trial_pick(test, 1, 2, 2);
  for (int axis = first; axis < first + over.axes; axis++) {
    sizes.dims[axis] = trial_between(test, 1, 30);
  }
  iq_value *list = iq_emit_integers(&test->builder, sizes.dims, (size_t)sizes.rank);
  const char *mode = trial_chance(test, 2) ? "nearest" : "linear";
  const char *placement = placements[trial_between(test, 0, 2)];
  trial_output(test,
               iq_emit_with(&test->builder, "Resize", IQ_VALUES(input, NULL, NULL, list),
                            IQ_ATTRIBUTES(IQ_STRING("mode", mode),
                                          IQ_STRING("coordinate_transformation_mode", placement))));
  test->needs_gpu = true;
  test->expected_kind = "resize";
}

TEST(resizing_agrees) {
  trial_repeat(80, 80, build_resize);
}

int main(int argc, char **argv) {
  cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(dense_convolutions_agree),
      cmocka_unit_test(depthwise_convolutions_agree),
      cmocka_unit_test(winograd_agrees),
      cmocka_unit_test(integer_convolutions_are_exact),
      cmocka_unit_test(transposed_convolutions_agree),
      cmocka_unit_test(blocks_agree),
      cmocka_unit_test(pairs_agree),
      cmocka_unit_test(integer_blocks_are_exact),
      cmocka_unit_test(concatenations_agree),
      cmocka_unit_test(pools_agree),
      cmocka_unit_test(resizing_agrees),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
