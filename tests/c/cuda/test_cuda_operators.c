// The CUDA device's elementwise, indexing and quantizing operators, against the reference.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "devices/cuda/recover.h"
#include "ops/compose.h"
#include "ops/core/convert.h"
#include "passes/passes.h"
#include "support/gpu_support.h"
#include "support/hard_input.h"
#include "support/trial.h"

#define INTEGER_TYPES IQ_I64, IQ_I32, IQ_I16, IQ_I8, IQ_U64, IQ_U32, IQ_U16, IQ_U8

static iq_type any_type(trial *test) {
  return trial_pick(test, IQ_F32, IQ_F32, IQ_F64, IQ_BOOL, INTEGER_TYPES);
}

static iq_type byte_type(trial *test) {
  return trial_pick(test, IQ_U8, IQ_I8);
}

static const iq_view *newest_input(const trial *test) {
  return &test->inputs[test->builder.graph->input_count - 1]->view;
}

static void finish_exactly(trial *test, iq_value *value) {
  trial_output(test, value);
  test->tolerance = 0;
  test->needs_gpu = true;
}

// ---- Elementwise ----

static void build_typed(trial *test) {
  iq_builder *builder = &test->builder;
  iq_type type = trial_pick(test, IQ_F64, INTEGER_TYPES);
  iq_shape shape = TEST_SHAPE(trial_between(test, 1, 9), 50);
  iq_value *a = hard_input(test, type, shape);
  iq_value *b = hard_input(test, type, shape);
  iq_value *c = hard_input(test, type, TEST_SHAPE(50));
  iq_attributes attributes =
      IQ_ATTRIBUTES(IQ_INT("fmod", trial_chance(test, 2)), IQ_FLOAT("bias", 1.5F));
  trial_output(test, iq_emit_with(builder, "Mod", IQ_VALUES(a, b), attributes));
  trial_output(test, iq_emit_with(builder, "Shrink", IQ_VALUES(a), attributes));
  trial_output(test, iq_emit(builder, trial_pick_name(test, "Div", "PRelu"), a, c));
  trial_output(test, iq_emit(builder, type == IQ_F64 ? "Sub" : "Pow", a, b));
  trial_output(test, iq_emit(builder, trial_pick_name(test, "Min", "Max"), c, a, b, a));
  trial_output(test, iq_emit(builder, trial_pick_name(test, "Abs", "Sign", "Relu", "Floor"), a));
  finish_exactly(test, iq_emit_cast(builder, b, any_type(test)));
}

TEST(every_type_computes_exactly) {
  trial_repeat(120, 120, build_typed);
}

static void build_function(trial *test) {
  static const char *const names[] = {
      "Acos",      "Acosh",     "Asin",  "Asinh",          "Atan",  "Atanh", "Celu",
      "Cosh",      "Elu",       "Erf",   "inferq.ErfInv",  "Expm1", "Gelu",  "HardSigmoid",
      "HardSwish", "LeakyRelu", "Log1p", "Mish",           "Selu",  "Sinh",  "Softplus",
      "Softsign",  "Swish",     "Tan",   "ThresholdedRelu"};
  iq_value *input = hard_input(test, IQ_F64, TEST_SHAPE(300));
  trial_output(test, iq_emit_with(&test->builder, names[test->seed % IQ_COUNT_OF(names)],
                                  IQ_VALUES(input), IQ_ATTRIBUTES(IQ_FLOAT("alpha", 0.25F))));
  // CUDA's functions are good to 5 last places, and some operators combine them.
  test->tolerance = 16 * DBL_EPSILON;
  test->is_relative = test->needs_gpu = true;
}

TEST(functions_of_doubles_agree) {
  trial_repeat(50, 50, build_function);
}

static void build_triangle(trial *test) {
  iq_shape shape = TEST_SHAPE(trial_between(test, 1, 9), trial_between(test, 1, 9), 7);
  shape.rank = (int)trial_between(test, 2, 3);
  iq_value *input = hard_input(test, any_type(test), shape);
  iq_value *k = NULL;
  if (!trial_chance(test, 4)) {
    k = trial_input(test, IQ_I64, (iq_shape){0}, 0);
    iq_store_integer(IQ_I64, newest_input(test)->data, 0,
                     trial_pick(test, -2, -1, 0, 1, 3, INT64_MIN, INT64_MAX));
  }
  finish_exactly(test, iq_emit_with(&test->builder, "Trilu", IQ_VALUES(input, k),
                                    IQ_ATTRIBUTES(IQ_INT("upper", trial_chance(test, 2)))));
}

TEST(triangles_are_exact) {
  trial_repeat(40, 40, build_triangle);
}

// ---- Indices ----

// Element i lies within sizes[i % count]. Signed ones are often negative.
static iq_value *indices_within(trial *test, iq_shape shape, const int64_t *sizes, int64_t count) {
  iq_type type = trial_pick(test, IQ_I64, IQ_I64, IQ_I32, IQ_I8, IQ_U64);
  iq_value *indices = trial_input(test, type, shape, 1);
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    int64_t size = sizes[i % count];
    iq_store_integer(type, newest_input(test)->data, i,
                     trial_between(test, type == IQ_U64 ? 0 : -size, size - 1));
  }
  return indices;
}

static iq_shape some_data(trial *test) {
  iq_shape shape = {(int)trial_between(test, 1, 4)};
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.dims[axis] = trial_pick(test, 1, 2, 3, 7);
  }
  return shape;
}

// Scatters updates of the gathered shape, most of which meet others at their places.
static void gather_and_scatter(trial *test, const char *const names[2], iq_value *data,
                               iq_value *indices, iq_shape dense, iq_attribute layout) {
  const char *reduction = trial_pick_name(test, "none", "none", "add", "add", "mul", "min", "max");
  iq_attributes attributes = IQ_ATTRIBUTES(layout, IQ_STRING("reduction", reduction));
  iq_value *updates = hard_input(test, data->view.type, dense);
  trial_output(test, iq_emit_with(&test->builder, names[0], IQ_VALUES(data, indices), attributes));
  finish_exactly(
      test, iq_emit_with(&test->builder, names[1], IQ_VALUES(data, indices, updates), attributes));
}

static void build_elements(trial *test) {
  iq_shape shape = some_data(test);
  iq_value *data = hard_input(test, any_type(test), shape);
  int axis = (int)trial_between(test, 0, shape.rank - 1);
  iq_shape dense = shape;
  for (int i = 0; i < shape.rank; i++) {
    dense.dims[i] =
        i == axis ? trial_pick(test, 0, 1, 5, 16, 67) : trial_between(test, 1, shape.dims[i]);
  }
  gather_and_scatter(test, (const char *const[]){"GatherElements", "ScatterElements"}, data,
                     indices_within(test, dense, &shape.dims[axis], 1), dense,
                     IQ_INT("axis", trial_chance(test, 2) ? axis : axis - shape.rank));
}

TEST(elements_are_gathered_and_scattered_in_order) {
  trial_repeat(120, 120, build_elements);
}

static void build_tuples(trial *test) {
  iq_shape shape = some_data(test);
  iq_value *data = hard_input(test, any_type(test), shape);
  int batch = trial_chance(test, 2) ? 0 : (int)trial_between(test, 0, shape.rank - 1);
  int depth = (int)trial_between(test, !trial_chance(test, 8), shape.rank - batch);
  iq_shape dense = shape;
  dense.rank = batch;
  for (int64_t more = trial_between(test, 0, 2); more > 0; more--) {
    dense.dims[dense.rank++] = trial_pick(test, 1, 4, 17);
  }
  iq_shape tuples = dense;
  tuples.dims[tuples.rank++] = depth;
  for (int axis = batch + depth; axis < shape.rank; axis++) {
    dense.dims[dense.rank++] = shape.dims[axis];
  }
  gather_and_scatter(test, (const char *const[]){"GatherND", "ScatterND"}, data,
                     indices_within(test, tuples, &shape.dims[batch], depth), dense,
                     IQ_INT("batch_dims", batch));
}

TEST(slices_are_gathered_and_scattered_in_order) {
  trial_repeat(160, 160, build_tuples);
}

// The model must then still serve a good request.
static void check_bad_index(const char *op_name, int64_t bad) {
  trial test = {test_builder()};
  bool by_tuple = strstr(op_name, "ND");
  iq_value *inputs[3] = {trial_input(&test, IQ_F32, TEST_SHAPE(5), 0)};
  inputs[1] = trial_input(&test, IQ_I64, by_tuple ? TEST_SHAPE(3, 1) : TEST_SHAPE(3), 0);
  inputs[2] = trial_input(&test, IQ_F32, TEST_SHAPE(3), 0);
  trial_output(&test,
               iq_emit_with(&test.builder, op_name, (iq_values){inputs, op_name[0] == 'S' ? 3 : 2},
                            IQ_NO_ATTRIBUTES));
  int64_t *indices = memcpy(test.inputs[1]->view.data, (int64_t[]){4, bad, -5}, 3 * sizeof bad);
  iq_input given[3];
  for (size_t i = 0; i < 3; i++) {
    given[i] = test_as_input(NULL, test.inputs[i]);
  }
  iq_model *cpu = test_compile(test.builder.graph, "reference");
  iq_model *gpu = test_compile(test.builder.graph, "cuda");
  iq_tensor *output = NULL;
  iq_status *expected = iq_model_run(cpu, &(iq_job){given, 3}, &output);
  assert_non_null(expected);
  assert_error(iq_model_run(gpu, &(iq_job){given, 3}, &output), IQ_INVALID_ARGUMENT,
               strstr(iq_status_message(expected), "indices element"));
  indices[1] = 0;
  test_run(gpu, test.inputs, &output);
  iq_tensor_release(output);
  iq_status_free(expected);
  iq_model_release(cpu);
  iq_model_release(gpu);
  for (size_t i = 0; i < 3; i++) {
    iq_tensor_release(test.inputs[i]);
  }
  iq_graph_release(test.builder.graph);
}

TEST(bad_indices_give_the_same_error) {
  static const char *const names[] = {"GatherElements", "GatherND", "ScatterElements", "ScatterND"};
  static const int64_t indices[] = {5, -6, INT64_C(1) << 32, INT64_MIN, INT64_MAX};
  for (size_t i = 0; i < IQ_COUNT_OF(names) * IQ_COUNT_OF(indices); i++) {
    check_bad_index(names[i % IQ_COUNT_OF(names)], indices[i / IQ_COUNT_OF(names)]);
  }
}

// ---- Quantization ----

// The shape of the parameters of a tensor, an axis or blocks.
static iq_shape choose_layout(trial *test, iq_shape shape, int64_t *out_axis, int64_t *out_block) {
  int axis = (int)trial_between(test, 0, shape.rank - 1);
  int64_t block = trial_pick(test, 0, 0, 1, 4, 32, 1000);
  *out_axis = trial_chance(test, 2) ? axis : axis - shape.rank;
  *out_block = block;
  if (block == 0) {
    return trial_chance(test, 3) ? (iq_shape){0} : TEST_SHAPE(shape.dims[axis]);
  }
  shape.dims[axis] = iq_divide_up(shape.dims[axis], block);
  return shape;
}

// Whole inputs and the scale 2 give ties. Other scales are 0, tiny, huge, infinite or NaN.
static void build_levels(trial *test) {
  iq_builder *builder = &test->builder;
  iq_type type = trial_pick(test, IQ_U8, IQ_I8, IQ_U16, IQ_I16, IQ_I32, IQ_U4, IQ_I4);
  iq_shape shape = TEST_SHAPE(trial_between(test, 1, 5), 9, trial_between(test, 1, 40));
  int64_t axis = 0;
  int64_t block = 0;
  iq_shape each = choose_layout(test, shape, &axis, &block);
  iq_attributes layout = IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_INT("block_size", block));
  iq_value *reals = hard_input(test, IQ_F32, shape);
  reals = trial_chance(test, 2) ? reals : iq_emit(builder, "Abs", iq_emit(builder, "Neg", reals));
  iq_value *scale = hard_input(test, IQ_F32, each);
  bool is_narrow = type == IQ_U4 || type == IQ_I4;
  iq_value *zero_point =
      is_narrow ? iq_emit_convert(builder, hard_input(test, IQ_F32, each), type, IQ_NO_ATTRIBUTES)
                : hard_input(test, type, each);
  iq_value *levels =
      is_narrow
          ? iq_emit_narrow_quantize(builder, IQ_VALUES(reals, scale, zero_point), layout, type)
          : iq_emit_with(builder, "QuantizeLinear", IQ_VALUES(reals, scale, zero_point), layout);
  trial_output(test,
               is_narrow ? iq_emit_convert(builder, levels, IQ_I32, IQ_NO_ATTRIBUTES) : levels);
  iq_values back = IQ_VALUES(levels, scale, trial_chance(test, 3) ? NULL : zero_point);
  finish_exactly(test, iq_emit_narrow_dequantize(builder, back, layout, IQ_F32));
}

TEST(levels_are_exact) {
  trial_repeat(150, 150, build_levels);
}

static void build_dynamic(trial *test) {
  iq_value *input = hard_input(test, IQ_F32, TEST_SHAPE(trial_pick(test, 1, 3, 50), 21));
  const char *name = trial_pick_name(test, "Identity", "Identity", "Relu", "Abs");
  input = iq_emit(&test->builder, name, input);
  input = trial_chance(test, 2) ? input : iq_emit(&test->builder, "Neg", input);
  iq_value *outputs[3];
  size_t count = (size_t)trial_pick(test, 1, 2, 3, 3, 3);
  iq_emit_many(&test->builder, "DynamicQuantizeLinear", IQ_VALUES(input), IQ_NO_ATTRIBUTES, outputs,
               count);
  for (size_t i = count > 1 && trial_chance(test, 4); i < count; i++) {
    finish_exactly(test, outputs[i]);
  }
}

TEST(dynamic_levels_are_exact) {
  trial_repeat(60, 60, build_dynamic);
}

static void build_fake(trial *test) {
  iq_value *inputs[5] = {hard_input(test, trial_pick(test, IQ_F32, IQ_F64), TEST_SHAPE(6, 30))};
  for (size_t i = 1; i < 5; i++) {
    iq_shape shapes[] = {{0}, TEST_SHAPE(6, 1), TEST_SHAPE(30), TEST_SHAPE(1, 1, 6, 1)};
    inputs[i] = trial_input(test, inputs[0]->view.type, shapes[trial_between(test, 0, 3)], 0);
  }
  int64_t levels = trial_pick(test, 2, 16, 255, 65536, INT64_C(1) << 32);
  finish_exactly(test,
                 iq_emit_with(&test->builder, "org.openvinotoolkit.FakeQuantize",
                              (iq_values){inputs, 5}, IQ_ATTRIBUTES(IQ_INT("levels", levels))));
}

TEST(fake_levels_are_exact) {
  trial_repeat(30, 30, build_fake);
}

// Levels that fill 4 bits, or pass them by one, in an odd or an even number.
static void build_small_weights(trial *test) {
  iq_type type = byte_type(test);
  iq_shape shape = TEST_SHAPE(trial_pick(test, 15, 64, 75), trial_pick(test, 7, 32));
  iq_value *levels = trial_constant(test, type, shape);
  int64_t lowest = type == IQ_I8 ? -8 - trial_chance(test, 4) : 0;
  int64_t highest = (type == IQ_I8 ? 7 : 15) + trial_chance(test, 4);
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    iq_store_integer(type, levels->view.data, i, trial_between(test, lowest, highest));
  }
  int64_t axis = 0;
  int64_t block = 0;
  iq_shape each = choose_layout(test, shape, &axis, &block);
  iq_value *scale = trial_constant(test, IQ_F32, each);
  iq_value *weights =
      iq_emit_with(&test->builder, "DequantizeLinear", IQ_VALUES(levels, scale),
                   IQ_ATTRIBUTES(IQ_INT("axis", axis), IQ_INT("block_size", block)));
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(3, shape.dims[0]), 1);
  trial_output(test, iq_emit(&test->builder, "MatMul", input, weights));
  test->needs_gpu = true;
}

TEST(small_weights_agree) {
  trial_repeat(60, 60, build_small_weights);
}

// Exporters dequantize the weights of all layers first. Those of the first layer fit 4 bits.
static iq_graph *build_quantized_layers(void) {
  trial test = {test_builder()};
  iq_value *weights[3];
  for (size_t i = 0; i < IQ_COUNT_OF(weights); i++) {
    iq_value *levels = trial_constant(&test, IQ_U8, TEST_SHAPE(64, 64));
    for (int64_t j = 0; i == 0 && j < iq_view_count(&levels->view); j++) {
      ((uint8_t *)levels->view.data)[j] &= 15;
    }
    weights[i] = trial_dequantize(&test, levels, 1);
  }
  iq_value *value = test_input(&test.builder, "x", IQ_F32, TEST_SHAPE(2, 64));
  for (size_t i = 0; i < IQ_COUNT_OF(weights); i++) {
    value = i == 1 ? trial_round(&test, value, 0.1) : value;
    value = iq_emit(&test.builder, "MatMul", value, weights[i]);
  }
  trial_output(&test, value);
  return test.builder.graph;
}

TEST(weights_stay_narrow_until_their_layer_runs) {
  iq_graph *graph = build_quantized_layers();
  iq_gpu_program part = {.plan = {&iq_gpu_target}};
  iq_gpu_access access;
  assert_ok(iq_optimize(graph));
  assert_ok(iq_gpu_legalize(graph));
  assert_ok(iq_graph_duplicate(graph, true, &part.plan.graph));
  assert_ok(iq_program_lower(&part.plan));
  assert_ok(iq_gpu_open(test_gpu_module(), 0, &access));
  assert_ok(iq_gpu_upload_constants(access, &part.plan, &part.weights));
  int layers = 0;
  for (const iq_step *step = part.plan.first_step; step->next; step = step->next) {
    if (iq_node_is(step->next->node, "MatMul")) {
      assert_ptr_equal(step->result, step->next->node->inputs[1]);
      const iq_storage *levels = iq_gpu_constants(&part.plan)[step->node->inputs[0]->id];
      assert_int_equal(levels->tensor.type, layers++ == 0 ? IQ_U4 : IQ_U8);
    }
  }
  assert_int_equal(layers, 3);
  access.module->free(access.gpu, IQ_GPU_ON_DEVICE, part.weights);
  iq_graph_release(part.plan.graph);
  iq_graph_release(graph);
}

// Nearly the largest bytes, so that deep sums are odd numbers past 2^24.
static iq_value *large_bytes(trial *test, iq_type type, iq_shape shape, unsigned dynamic) {
  iq_value *input = trial_input(test, type, shape, dynamic);
  uint8_t *bytes = newest_input(test)->data;
  for (int64_t i = 0; test->seed % 4 < 2 && i < iq_shape_count(&shape); i++) {
    bytes[i] |= 0xf0;
  }
  return input;
}

static void build_integer_product(trial *test) {
  int64_t depth = trial_pick(test, 0, 1, 9, 700);
  iq_shape lefts[] = {TEST_SHAPE(depth), TEST_SHAPE(3, depth), TEST_SHAPE(2, 1, 3, depth)};
  iq_shape rights[] = {TEST_SHAPE(depth), TEST_SHAPE(depth, 5), TEST_SHAPE(4, depth, 5)};
  iq_shape left_zeros[] = {{0}, TEST_SHAPE(3), TEST_SHAPE(2, 1, 3, 1)};
  iq_shape right_zeros[] = {TEST_SHAPE(1), TEST_SHAPE(5), TEST_SHAPE(4, 1, 5)};
  iq_value *inputs[4] = {NULL};
  for (int i = 0; i < 2; i++) {
    int64_t form = trial_between(test, 0, 2);
    inputs[i] = large_bytes(test, byte_type(test), (i ? rights : lefts)[form], 1);
    iq_shape each = (i ? right_zeros : left_zeros)[trial_between(test, 0, form)];
    inputs[2 + i] = trial_chance(test, 2) ? NULL : trial_input(test, inputs[i]->view.type, each, 0);
  }
  finish_exactly(test, iq_emit_with(&test->builder, "MatMulInteger", (iq_values){inputs, 4},
                                    IQ_NO_ATTRIBUTES));
}

TEST(integer_products_are_exact) {
  trial_repeat(120, 120, build_integer_product);
}

static void build_integer_convolution(trial *test) {
  int rank = (int)trial_pick(test, 3, 4, 4, 5);
  int64_t groups = trial_pick(test, 1, 2);
  int64_t channels = trial_pick(test, 1, 3, 90);
  iq_value *inputs[4] = {
      large_bytes(test, byte_type(test), (iq_shape){rank, {2, groups * channels, 6, 3, 2}}, 1)};
  inputs[1] = large_bytes(test, byte_type(test), (iq_shape){rank, {4, channels, 3, 2, 1}}, 0);
  for (int i = 0; i < 2; i++) {
    iq_shape each = i && trial_chance(test, 2) ? TEST_SHAPE(4) : (iq_shape){0};
    inputs[2 + i] = trial_chance(test, 2) ? NULL : trial_input(test, inputs[i]->view.type, each, 0);
  }
  int64_t lists[12];
  for (int i = 0; i < 12; i++) {
    lists[i] = trial_between(test, i >= 6, 2);
  }
  size_t axes = (size_t)rank - 2;
  finish_exactly(
      test, iq_emit_with(&test->builder, "ConvInteger", (iq_values){inputs, 4},
                         IQ_ATTRIBUTES(IQ_INT("group", groups), IQ_INTS("pads", lists, 2 * axes),
                                       IQ_INTS("strides", lists + 6, axes),
                                       IQ_INTS("dilations", lists + 9, axes))));
}

TEST(integer_convolutions_are_exact) {
  trial_repeat(50, 50, build_integer_convolution);
}

// An argument is a pattern for the names of the tests to run.
int main(int count, char **arguments) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_type_computes_exactly),
      cmocka_unit_test(functions_of_doubles_agree),
      cmocka_unit_test(triangles_are_exact),
      cmocka_unit_test(elements_are_gathered_and_scattered_in_order),
      cmocka_unit_test(slices_are_gathered_and_scattered_in_order),
      cmocka_unit_test(bad_indices_give_the_same_error),
      cmocka_unit_test(levels_are_exact),
      cmocka_unit_test(dynamic_levels_are_exact),
      cmocka_unit_test(fake_levels_are_exact),
      cmocka_unit_test(small_weights_agree),
      cmocka_unit_test(weights_stay_narrow_until_their_layer_runs),
      cmocka_unit_test(integer_products_are_exact),
      cmocka_unit_test(integer_convolutions_are_exact),
  };
  cmocka_set_test_filter(count > 1 ? arguments[1] : "*");
  setenv("INFERQ_CUDA_LIBRARY", test_gpu_module(), true);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
