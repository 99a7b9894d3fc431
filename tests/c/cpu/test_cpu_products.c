// MatMul and attention on every instruction set, against the reference.
#include <math.h>

#include "ops/compose.h"
#include "support/trial.h"

// Around the edges of tiles, panels, bands and cuts along the depth.
static int64_t some_size(trial *test) {
  return trial_chance(test, 4) ? trial_pick(test, 1, 16, 64, 65, 96, 130)
                               : trial_between(test, 1, 40);
}

static iq_value *add_epilogue(trial *test, iq_value *value, iq_shape shape) {
  iq_builder *builder = &test->builder;
  if (trial_chance(test, 2)) {
    iq_shape columns = TEST_SHAPE(shape.dims[shape.rank - 1]);
    value = iq_emit(builder, "Add", value, trial_constant(test, IQ_F32, columns));
  }
  for (int64_t i = trial_between(test, 0, 3); i > 0; i--) {
    iq_shape other = shape;
    other.dims[trial_between(test, 0, shape.rank - 1)] = trial_chance(test, 2) ? 1 : -1;
    for (int axis = 0; axis < shape.rank; axis++) {
      other.dims[axis] = other.dims[axis] < 0 ? shape.dims[axis] : other.dims[axis];
    }
    value = trial_chance(test, 2) ? trial_activation(test, value)
                                  : iq_emit(builder, trial_chance(test, 3) ? "Mul" : "Add",
                                            trial_input(test, IQ_F32, other, 0), value);
  }
  return value;
}

static void build_float_layer(trial *test) {
  int64_t batch = trial_between(test, 1, 2);
  int64_t rows = some_size(test);
  int64_t depth = trial_chance(test, 12) ? 1100 : some_size(test);
  int64_t columns = some_size(test);
  if (trial_chance(test, 3)) {
    // A few rows take several panels at once.
    batch = 1;
    rows = trial_between(test, 1, 3);
    depth += trial_pick(test, 0, 128, 600);
    columns += 128;
  }
  iq_value *left = trial_input(test, IQ_F32, TEST_SHAPE(batch, rows, depth), 3);
  iq_value *right = trial_constant(test, IQ_F32, TEST_SHAPE(depth, columns));
  iq_value *product = iq_emit(&test->builder, "MatMul", left, right);
  trial_output(test, product);
  product = iq_emit(&test->builder, "MatMul", iq_emit(&test->builder, "Neg", left), right);
  trial_output(test, add_epilogue(test, product, TEST_SHAPE(batch, rows, columns)));
  test->tolerance = 5e-5;
  test->expected_kind = "matmul";
}

TEST(float_layers_agree) {
  trial_repeat(60, 60, build_float_layer);
}

static void build_plain_layer(trial *test) {
  int64_t depth = 2 * some_size(test);
  iq_value *left = trial_input(test, IQ_F32, TEST_SHAPE(some_size(test), depth), 1);
  iq_value *right = trial_constant(test, IQ_F32, TEST_SHAPE(depth, some_size(test)));
  trial_output(test, iq_emit(&test->builder, "MatMul", left, right));
  test->tries_bf16 = true;
}

TEST(bf16_layers_are_close) {
  trial_repeat(20, 20, build_plain_layer);
}

// Random weights cancel. Equal ones give the largest sums.
static void reshape_weights(trial *test, iq_value *weights) {
  int divisor = (int)trial_pick(test, 1, 3, 20);
  int64_t constant = trial_pick(test, 0, 0, INT8_MAX, INT8_MIN);
  int8_t *levels = weights->view.data;
  int centre = weights->view.type == IQ_U8 ? INT8_MIN : 0;
  for (int64_t i = 0; i < iq_view_count(&weights->view); i++) {
    levels[i] = (int8_t)((constant ? constant : levels[i]) / divisor ^ centre);
  }
}

static void build_integer_layer(trial *test) {
  int64_t depth = trial_chance(test, 4) ? 256 : some_size(test);
  iq_value *left = trial_input(test, IQ_U8, TEST_SHAPE(some_size(test), depth), 1);
  iq_value *right = trial_constant(test, trial_chance(test, 3) ? IQ_U8 : IQ_I8,
                                   TEST_SHAPE(depth, some_size(test)));
  reshape_weights(test, right);
  iq_value *product = iq_emit(&test->builder, "MatMul", trial_activations(test, left),
                              trial_dequantize(test, right, (int)trial_pick(test, -1, 1)));
  trial_output(test, trial_chance(test, 3) ? trial_round(test, product, 0.0625) : product);
  test->tolerance = 0;
  test->expected_kind = "matmul";
}

TEST(integer_layers_are_exact) {
  trial_repeat(200, 200, build_integer_layer);
}

static void build_dynamic_quantization(trial *test) {
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(some_size(test), some_size(test)), 3);
  iq_value *outputs[3];
  iq_emit_many(&test->builder, "DynamicQuantizeLinear", IQ_VALUES(input), IQ_NO_ATTRIBUTES, outputs,
               3);
  for (int i = 0; i < 3; i++) {
    trial_output(test, outputs[i]);
  }
  test->tolerance = 0;
  test->expected_kind = "dynamic quantize";
}

TEST(dynamic_quantization_is_exact) {
  trial_repeat(20, 20, build_dynamic_quantization);
}

// A stack of `rows` by `columns` matrices, which may lie transposed or have its heads interleaved.
static iq_value *stack(trial *test, bool is_quantized, iq_shape shape) {
  static const int64_t orders[][4] = {{0, 1, 2, 3}, {0, 1, 3, 2}, {0, 2, 1, 3}, {0, 2, 3, 1}};
  const int64_t *order = orders[trial_between(test, 0, 3)];
  iq_shape stored = shape;
  for (int axis = 0; axis < 4; axis++) {
    stored.dims[order[axis]] = shape.dims[axis];
  }
  iq_value *value = trial_input(test, is_quantized ? IQ_U8 : IQ_F32, stored, 0);
  value = iq_emit_reordered(&test->builder, value, order, 4);
  return is_quantized ? trial_activations(test, value) : value;
}

static void build_stacks(trial *test) {
  bool is_quantized = trial_chance(test, 2);
  int64_t rows = trial_chance(test, 20) ? 270 : some_size(test);
  int64_t depth = trial_chance(test, 2) ? 4 * trial_between(test, 1, 8) : some_size(test);
  int64_t columns = some_size(test);
  iq_value *left = stack(test, is_quantized, TEST_SHAPE(2, trial_pick(test, 1, 2), rows, depth));
  iq_value *right =
      stack(test, is_quantized, TEST_SHAPE(trial_pick(test, 1, 2), 2, depth, columns));
  iq_value *product = iq_emit(&test->builder, "MatMul", left, right);
  trial_output(test, is_quantized ? product
                                  : add_epilogue(test, product, TEST_SHAPE(2, 2, rows, columns)));
  test->tolerance = is_quantized ? 0 : 5e-5;
  test->needs_gpu = !is_quantized;
  test->expected_kind = "batched matmul";
}

TEST(products_of_stacks_agree) {
  trial_repeat(50, 50, build_stacks);
}

static iq_value *some_mask(trial *test, int64_t queries, int64_t keys) {
  iq_shape shapes[] = {TEST_SHAPE(2, 1, 1, keys),
                       TEST_SHAPE(queries, keys),
                       TEST_SHAPE(queries, 1),
                       TEST_SHAPE(2, 2, queries, keys),
                       {0}};
  iq_value *mask = trial_input(test, IQ_F32, shapes[trial_between(test, 0, 4)], 0);
  const iq_view *view = &test->inputs[test->builder.graph->input_count - 1]->view;
  for (int64_t i = 0; i < iq_view_count(view); i++) {
    ((float *)view->data)[i] -= trial_chance(test, 4) ? INFINITY : 0;
  }
  return mask;
}

static iq_value *some_kept(trial *test, int64_t queries, int64_t keys) {
  iq_value *zero = iq_emit_scalar(&test->builder, IQ_F32, 0);
  return iq_emit(&test->builder, "Greater", some_mask(test, queries, keys), zero);
}

static void build_attention(trial *test) {
  int64_t queries = trial_between(test, 1, 55);
  int64_t keys = some_size(test);
  int64_t depth = trial_pick(test, 5, 8, 32);
  bool is_quantized = trial_chance(test, 2);
  bool has_mask = !trial_chance(test, 4);
  // The mask may repeat a single query or key.
  int64_t own_queries = trial_chance(test, 8) ? 1 : queries;
  int64_t own_keys = has_mask && trial_chance(test, 8) ? 1 : keys;
  iq_value *inputs[5] = {
      stack(test, is_quantized, TEST_SHAPE(2, 2, own_queries, depth)),
      stack(test, is_quantized, TEST_SHAPE(2, trial_pick(test, 1, 2), depth, own_keys)),
      stack(test, is_quantized, TEST_SHAPE(2, 2, keys, trial_pick(test, 3, 16, 40)))};
  inputs[3] = has_mask ? some_mask(test, queries, keys) : NULL;
  inputs[4] = trial_chance(test, 3) ? some_kept(test, queries, keys) : NULL;
  float scores[] = {0.03125F, 100, 0, 255};
  float lowest = trial_chance(test, 2) ? 0 : -128;
  float probabilities[] = {1.0F / 255, lowest, lowest, lowest + 255};
  iq_attribute attributes[] = {
      IQ_FLOAT("scale", 0.5F),
      IQ_INT(trial_chance(test, 2) ? "zero_masked_rows" : "zero_nan_rows", 1),
      IQ_INT("masks_broadcast", 1),
      {"probability_quantization", IQ_ATTRIBUTE_FLOATS, 4, probabilities},
      {"score_quantization", IQ_ATTRIBUTE_FLOATS, 4, scores}};
  size_t count = is_quantized ? (size_t)trial_between(test, 3, 5) : 3;
  iq_value *result = iq_emit_with(&test->builder, "inferq.Attention", (iq_values){inputs, 5},
                                  (iq_attributes){attributes, count});
  if (trial_chance(test, 2)) {
    result = iq_emit_permuted(&test->builder, result, 0, 2, 1, 3);
  }
  trial_output(test, trial_chance(test, 3) ? trial_activation(test, result) : result);
  test->tipping = count > 3 ? 0.05 : 0;
  test->needs_gpu = !is_quantized;
  test->expected_kind = "attention";
}

TEST(attention_agrees) {
  trial_repeat(60, 60, build_attention);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(float_layers_agree),       cmocka_unit_test(bf16_layers_are_close),
      cmocka_unit_test(integer_layers_are_exact), cmocka_unit_test(dynamic_quantization_is_exact),
      cmocka_unit_test(products_of_stacks_agree), cmocka_unit_test(attention_agrees),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
