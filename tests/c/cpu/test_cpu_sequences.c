// The layers of speech, language and generating models on every instruction set, against the
// reference.
#include <math.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "support/trial.h"

// Scaled so that sums of `depth` products stay near 1.
static iq_value *weights_for(trial *test, iq_shape shape, int64_t depth) {
  iq_value *weights = trial_constant(test, IQ_F32, shape);
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    ((float *)weights->view.data)[i] *= 2 / sqrtf((float)depth);
  }
  return weights;
}

static iq_value *maybe_constant(trial *test, iq_shape shape) {
  return trial_chance(test, 3) ? NULL : trial_constant(test, IQ_F32, shape);
}

// With a residual, a factor for each position or for all, an activation, or some of them.
static iq_value *add_epilogue(trial *test, iq_value *value, iq_shape shape, int channel_axis) {
  iq_builder *builder = &test->builder;
  if (trial_chance(test, 2)) {
    value = iq_emit(builder, "Add", value, trial_input(test, IQ_F32, shape, 0));
  }
  if (trial_chance(test, 3)) {
    shape.dims[channel_axis] = 1;
    iq_value *factor = trial_input(test, IQ_F32, trial_chance(test, 2) ? shape : (iq_shape){0}, 0);
    value = iq_emit(builder, trial_chance(test, 2) ? "Mul" : "Add", value, factor);
  }
  return trial_chance(test, 3) ? value : trial_activation(test, value);
}

static void build_line(trial *test) {
  int64_t taps = trial_pick(test, 3, 3, 4, 5, 7, 9, 11);
  int64_t dilation = trial_pick(test, 1, 1, 2, 5);
  int64_t pads[] = {trial_between(test, 0, taps * dilation), trial_between(test, 0, taps)};
  int64_t length = trial_chance(test, 4) ? 310 : trial_between(test, 60, 90);
  // Along the only spatial axis, or along either of two.
  int rank = (int)trial_pick(test, 3, 3, 4);
  int axis = (int)trial_between(test, 2, rank - 1);
  iq_shape shape = {rank, {trial_pick(test, 1, 1, 2), trial_pick(test, 32, 35), 1, 1}};
  iq_shape filters = {rank, {trial_pick(test, 32, 37, 70), shape.dims[1], 1, 1}};
  shape.dims[axis] = length + (taps - 1) * dilation - pads[0] - pads[1];
  filters.dims[axis] = taps;
  int64_t dilations[] = {1, 1};
  int64_t all_pads[4] = {0};
  dilations[axis - 2] = dilation;
  all_pads[axis - 2] = pads[0];
  all_pads[axis + rank - 4] = pads[1];
  iq_value *input = trial_input(test, IQ_F32, shape, 1U | 1U << axis);
  iq_value *result = iq_emit_with(&test->builder, "Conv",
                                  IQ_VALUES(trial_activation(test, input),
                                            weights_for(test, filters, taps * shape.dims[1]),
                                            maybe_constant(test, TEST_SHAPE(filters.dims[0]))),
                                  IQ_ATTRIBUTES(IQ_INTS("dilations", dilations, rank - 2),
                                                IQ_INTS("pads", all_pads, 2 * (rank - 2))));
  shape.dims[1] = filters.dims[0];
  shape.dims[axis] = length;
  trial_output(test, add_epilogue(test, result, shape, 1));
  test->tolerance = 2e-5;
  test->expected_kind = "line winograd";
}

// A length that is not fixed may turn out short, whether or not the plain weights were kept.
static void build_short_line(trial *test) {
  iq_shape filters = TEST_SHAPE(trial_pick(test, 32, 150), 150, 3);
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(1, 150, trial_between(test, 1, 7)), 4);
  trial_output(test, iq_emit_with(&test->builder, "Conv",
                                  IQ_VALUES(input, weights_for(test, filters, 450)),
                                  IQ_ATTRIBUTES(IQ_INTS("pads", ((int64_t[]){1, 1}), 2))));
}

TEST(convolutions_along_a_line_agree) {
  trial_repeat(24, 24, build_line);
  trial_repeat(6, 6, build_short_line);
}

static void build_thin(trial *test) {
  int axes = (int)trial_between(test, 1, 2);
  iq_shape shape = {2 + axes, {trial_between(test, 1, 2), trial_pick(test, 16, 21, 40)}};
  iq_shape filters = {2 + axes, {trial_between(test, 1, 4), shape.dims[1]}};
  int64_t strides[2];
  int64_t dilations[] = {axes == 2 ? trial_between(test, 1, 2) : 1, 1};
  int64_t pads[4];
  for (int i = 0; i < axes; i++) {
    filters.dims[2 + i] = trial_pick(test, 1, 2, 3, 7);
    strides[i] = trial_pick(test, 1, 1, 2);
    pads[i] = trial_between(test, 0, filters.dims[2 + i]);
    pads[i + axes] = trial_between(test, 0, filters.dims[2 + i]);
    shape.dims[2 + i] = axes == 1 ? trial_pick(test, 40, 600)
                        : i       ? 40
                                  : trial_between(test, 13, 15);
  }
  iq_value *weights = weights_for(test, filters, iq_shape_product(&filters, 1, filters.rank));
  iq_value *input = trial_input(test, IQ_F32, shape, ~2U);
  trial_output(test, iq_emit_with(&test->builder, "Conv",
                                  IQ_VALUES(input, weights,
                                            maybe_constant(test, TEST_SHAPE(filters.dims[0]))),
                                  IQ_ATTRIBUTES(IQ_INTS("strides", strides, axes),
                                                IQ_INTS("dilations", dilations, axes),
                                                IQ_INTS("pads", pads, 2 * axes))));
  test->expected_kind = filters.dims[0] == 1 ? "thin conv" : NULL;
}

static void build_signal_filter(trial *test) {
  int64_t channels = trial_pick(test, 1, 1, 2, 3);
  int64_t taps = trial_pick(test, 5, 8, 41, 130);
  int64_t strides[] = {trial_pick(test, 1, 2, 3)};
  int64_t pads[] = {trial_between(test, 0, taps), trial_between(test, 0, taps)};
  iq_shape shape = {3, {trial_between(test, 1, 2), channels, trial_pick(test, 200, 1100)}};
  iq_value *weights = weights_for(test, TEST_SHAPE(1, channels, taps), channels * taps);
  iq_value *input = trial_input(test, IQ_F32, shape, ~2U);
  trial_output(
      test, iq_emit_with(&test->builder, "Conv",
                         IQ_VALUES(input, weights, maybe_constant(test, TEST_SHAPE(1))),
                         IQ_ATTRIBUTES(IQ_INTS("strides", strides, 1), IQ_INTS("pads", pads, 2))));
  test->expected_kind = "thin conv";
}

TEST(thin_convolutions_agree) {
  trial_repeat(20, 20, build_signal_filter);
  trial_repeat(30, 30, build_thin);
}

// Bytes, or the levels of four bits that a reader has widened.
static iq_value *some_levels(trial *test, iq_type type, iq_shape shape, bool is_narrow) {
  iq_value *levels = trial_constant(test, type, shape);
  uint8_t *bytes = levels->view.data;
  for (int64_t i = 0; is_narrow && i < iq_shape_count(&shape); i++) {
    bytes[i] = (uint8_t)(bytes[i] % 16 - (type == IQ_I8 ? 8 : 0));
  }
  return levels;
}

static void build_compressed(trial *test) {
  int64_t depth = trial_pick(test, 256, 264, 512);
  int64_t columns = (1 << 16) / depth + trial_between(test, 1, 40);
  int64_t block = trial_pick(test, 0, 0, 8, 32, 256);
  iq_type type = trial_chance(test, 2) ? IQ_U8 : IQ_I8;
  bool is_narrow = trial_chance(test, 2);
  iq_shape shape = block                   ? TEST_SHAPE((depth + block - 1) / block, columns)
                   : trial_chance(test, 3) ? (iq_shape){0}
                                           : TEST_SHAPE(columns);
  iq_value *weights = iq_emit_with(
      &test->builder, "DequantizeLinear",
      IQ_VALUES(some_levels(test, type, TEST_SHAPE(depth, columns), is_narrow),
                weights_for(test, shape, depth * (is_narrow ? 64 : 16384)),
                trial_chance(test, 3) ? NULL : some_levels(test, type, shape, is_narrow)),
      IQ_ATTRIBUTES(IQ_INT("axis", !block), IQ_INT("block_size", block)));
  int64_t rows = trial_chance(test, 12) ? 260 : trial_between(test, 1, 7);
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(1, rows, depth), 3);
  iq_value *result = iq_emit(&test->builder, "MatMul", input, weights);
  iq_value *bias = maybe_constant(test, TEST_SHAPE(columns));
  result = bias ? iq_emit(&test->builder, "Add", result, bias) : result;
  trial_output(test, add_epilogue(test, result, TEST_SHAPE(1, rows, columns), 2));
  test->tolerance = 2e-5;
  test->expected_kind = "compressed matmul";
}

TEST(compressed_weights_agree) {
  trial_repeat(24, 24, build_compressed);
}

static void build_step(trial *test) {
  iq_builder *builder = &test->builder;
  int64_t keys = trial_between(test, 1, 70);
  int64_t depth = trial_pick(test, 5, 16, 64, 80);
  int64_t width = trial_pick(test, 3, 16, 64, 85);
  iq_shape shape = TEST_SHAPE(2, 3, trial_between(test, 1, 4), depth);
  iq_value *queries = trial_input(test, IQ_F32, shape, 4);
  iq_value *turned = iq_emit_permuted(
      builder, trial_input(test, IQ_F32, TEST_SHAPE(2, 3, keys, depth), 0), 0, 1, 3, 2);
  iq_value *values =
      trial_input(test, IQ_F32, TEST_SHAPE(2, trial_pick(test, 1, 3), keys, width), 0);
  iq_value *result = iq_emit(builder, "inferq.Attention", queries, turned, values,
                             maybe_constant(test, TEST_SHAPE(2, 1, 1, keys)));
  trial_output(test, trial_activation(test, result));
  shape.dims[3] = keys;
  iq_value *scores = iq_emit(builder, "MatMul", queries, turned);
  trial_output(test, iq_emit(builder, "MatMul", add_epilogue(test, scores, shape, 3), values));
}

TEST(products_of_few_rows_agree) {
  trial_repeat(40, 40, build_step);
}

static void build_recurrent(trial *test) {
  static const char *const names[] = {"RNN", "GRU", "LSTM"};
  int64_t cell = trial_between(test, 0, 2);
  int64_t size = trial_pick(test, 1, 5, 16, 33, 70);
  int64_t width = size * (int64_t[]){1, 3, 4}[cell];
  int64_t steps = trial_between(test, 1, 5);
  int64_t batch = trial_chance(test, 10) ? 100 : trial_pick(test, 1, 1, 2, 3, 7);
  iq_value *lengths =
      trial_chance(test, 2) ? NULL : trial_constant(test, IQ_I32, TEST_SHAPE(batch));
  for (int64_t i = 0; lengths && i < batch; i++) {
    ((int32_t *)lengths->view.data)[i] = (int32_t)trial_between(test, 0, steps);
  }
  iq_value *inputs[] = {trial_input(test, IQ_F32, TEST_SHAPE(steps, batch, 3), 3),
                        weights_for(test, TEST_SHAPE(2, width, 3), 3),
                        weights_for(test, TEST_SHAPE(2, width, size), size),
                        maybe_constant(test, TEST_SHAPE(2, 2 * width)),
                        lengths,
                        maybe_constant(test, TEST_SHAPE(2, batch, size))};
  iq_value *outputs[2];
  iq_emit_many(&test->builder, names[cell], (iq_values){inputs, 6},
               IQ_ATTRIBUTES(IQ_STRING("direction", "bidirectional"),
                             IQ_INT("linear_before_reset", trial_chance(test, 2))),
               outputs, 2);
  trial_output(test, outputs[0]);
  trial_output(test, outputs[1]);
  test->expected_kind = "recurrence";
}

static void build_quantized_lstm(trial *test) {
  int64_t size = trial_pick(test, 1, 5, 16, 33, 70);
  int64_t steps = trial_between(test, 1, 2);
  int64_t batch = trial_chance(test, 10) ? 100 : trial_pick(test, 1, 1, 2, 7);
  iq_type type = trial_chance(test, 2) ? IQ_I8 : IQ_U8;
  iq_shape levels = trial_chance(test, 2) ? TEST_SHAPE(1) : TEST_SHAPE(1, 4 * size);
  iq_value *inputs[12] = {trial_input(test, IQ_F32, TEST_SHAPE(steps, batch, 3), 3),
                          trial_constant(test, type, TEST_SHAPE(1, 3, 4 * size)),
                          trial_constant(test, type, TEST_SHAPE(1, size, 4 * size)),
                          [5] = trial_constant(test, IQ_F32, TEST_SHAPE(1, batch, size))};
  for (size_t i = 8; i < IQ_COUNT_OF(inputs); i += 2) {
    inputs[i] = trial_constant(test, IQ_F32, levels);
    inputs[i + 1] = trial_constant(test, type, levels);
    for (int64_t j = 0; j < iq_shape_count(&levels); j++) {
      ((float *)inputs[i]->view.data)[j] = (float)trial_between(test, 1, 4) / 2048;
    }
  }
  iq_value *output = NULL;
  iq_emit_many(&test->builder, "com.microsoft.DynamicQuantizeLSTM",
               (iq_values){inputs, IQ_COUNT_OF(inputs)}, IQ_NO_ATTRIBUTES, &output, 1);
  trial_output(test, output);
  // A state that tips to the next level moves the second step of its sequence.
  test->tolerance = steps > 1 ? 0.01 : test->tolerance;
  test->expected_kind = "recurrence";
}

TEST(recurrent_layers_agree) {
  trial_repeat(30, 0, build_recurrent);
  trial_repeat(30, 0, build_quantized_lstm);
}

// A pool of single pixels leaves the channels innermost.
static iq_value *channels_last(trial *test, iq_value *images) {
  size_t axes = (size_t)images->view.shape.rank - 2;
  return iq_emit_with(&test->builder, "MaxPool", IQ_VALUES(images),
                      IQ_ATTRIBUTES(IQ_INTS("kernel_shape", ((int64_t[]){1, 1}), axes)));
}

static void build_norm(trial *test) {
  iq_builder *builder = &test->builder;
  int64_t groups = trial_pick(test, 16, 23, 32);
  bool is_grouped = trial_chance(test, 2);
  int64_t channels = groups * (is_grouped ? trial_between(test, 2, 3) : 1);
  iq_shape shape = {(int)trial_between(test, 3, 4),
                    {trial_between(test, 1, 2), channels, trial_pick(test, 2, 9, 300), 3}};
  // Far from zero, where a mean of squares would lose the variance.
  iq_value *input = iq_emit(builder, "Add", trial_input(test, IQ_F32, shape, 5),
                            iq_emit_scalar(builder, IQ_F32, 20));
  iq_value *result = iq_emit_with(
      builder, is_grouped ? "GroupNormalization" : "InstanceNormalization",
      IQ_VALUES(channels_last(test, input), trial_constant(test, IQ_F32, TEST_SHAPE(channels)),
                trial_constant(test, IQ_F32, TEST_SHAPE(channels))),
      IQ_ATTRIBUTES(IQ_INT("num_groups", groups), IQ_FLOAT("epsilon", 0.1F)));
  trial_output(test, result);
  test->tolerance = 5e-5;
  test->expected_kind = is_grouped || shape.rank == 4 ? "group norm" : "layer norm";
}

TEST(norms_of_channels_agree) {
  trial_repeat(30, 30, build_norm);
}

static void build_pad(trial *test) {
  static const char *const modes[] = {"constant", "edge", "reflect", "wrap"};
  iq_builder *builder = &test->builder;
  iq_type type = (iq_type)trial_pick(test, IQ_F32, IQ_F32, IQ_U8, IQ_I64);
  iq_shape shape = TEST_SHAPE(trial_between(test, 1, 3), 19, trial_pick(test, 3, 9), 20);
  iq_value *input = trial_input(test, type, shape, 13);
  int64_t pads[8] = {0};
  for (int64_t count = trial_between(test, 1, 4); count > 0; count--) {
    pads[trial_between(test, 0, 7)] = trial_between(test, 1, 3);
  }
  pads[3] -= trial_chance(test, 8);
  input = type == IQ_F32 && trial_chance(test, 2) ? channels_last(test, input) : input;
  iq_value *filler = trial_chance(test, 2) ? NULL : trial_input(test, type, (iq_shape){0}, 0);
  iq_value *result =
      iq_emit_with(builder, "Pad", IQ_VALUES(input, iq_emit_integers(builder, pads, 8), filler),
                   IQ_ATTRIBUTES(IQ_STRING("mode", modes[trial_between(test, 0, 3)])));
  trial_output(test,
               type == IQ_F32 && trial_chance(test, 2) ? iq_emit(builder, "Neg", result) : result);
  test->tolerance = 0;
}

TEST(padding_is_exact) {
  trial_repeat(80, 80, build_pad);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(convolutions_along_a_line_agree),
      cmocka_unit_test(thin_convolutions_agree),
      cmocka_unit_test(compressed_weights_agree),
      cmocka_unit_test(products_of_few_rows_agree),
      cmocka_unit_test(recurrent_layers_agree),
      cmocka_unit_test(norms_of_channels_agree),
      cmocka_unit_test(padding_is_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
