// The CUDA device's own forks in the road, against the reference. The CPU's trials cover the rest.
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "ops/compose.h"
#include "ops/decoder/rotation.h"
#include "support/gpu_support.h"
#include "support/trial.h"

#define PICK(test, list) (list)[trial_between((test), 0, IQ_COUNT_OF(list) - 1)]

static iq_value *weights(trial *test, iq_shape shape, int64_t depth) {
  iq_value *value = trial_constant(test, IQ_F32, shape);
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    ((float *)value->view.data)[i] *= 2 / sqrtf((float)depth);
  }
  return value;
}

static iq_value *layer(trial *test, iq_value *input, int64_t depth, int64_t columns,
                       bool has_bias) {
  iq_value *product =
      iq_emit(&test->builder, "MatMul", input, weights(test, TEST_SHAPE(depth, columns), depth));
  return iq_emit_sum(&test->builder, product,
                     has_bias ? trial_constant(test, IQ_F32, TEST_SHAPE(columns)) : NULL);
}

// Joined siblings, split depths, sums of two split results, and every kind of epilogue.
static void build_encoder(trial *test) {
  iq_builder *builder = &test->builder;
  int64_t heads = trial_pick(test, 1, 2, 4);
  int64_t width = heads * trial_pick(test, 5, 16, 24);
  iq_shape shape = TEST_SHAPE(trial_pick(test, 1, 1, 2), trial_between(test, 1, 20), width);
  iq_value *input = trial_input(test, IQ_F32, shape, 3);
  iq_value *parts[3];
  for (int i = 0; i < 3; i++) {
    parts[i] = layer(test, input, width, width, test->seed % 5 > (uint64_t)i);
    parts[i] = iq_emit(builder, "Reshape", parts[i], iq_emit_list(builder, 0, 0, heads, -1));
    parts[i] = iq_emit_permuted(builder, parts[i], 0, 2, i == 1 ? 3 : 1, i == 1 ? 1 : 3);
  }
  iq_value *value = iq_emit_with(builder, "inferq.Attention", (iq_values){parts, 3},
                                 IQ_ATTRIBUTES(IQ_FLOAT("scale", 0.25F)));
  value = iq_emit(builder, "Reshape", iq_emit_permuted(builder, value, 0, 2, 1, 3),
                  iq_emit_list(builder, 0, 0, width));
  value = iq_emit(builder, "Add", input, layer(test, value, width, width, true));
  value = iq_emit(builder, "LayerNormalization", value,
                  trial_constant(test, IQ_F32, TEST_SHAPE(width)));
  int64_t wide = trial_pick(test, 40, 132, 640);
  iq_value *hidden = iq_emit(builder, trial_chance(test, 2) ? "Relu" : "Gelu",
                             layer(test, value, width, wide, true));
  iq_value *other =
      layer(test, iq_emit(builder, "Tanh", hidden), wide, width, trial_chance(test, 2));
  trial_output(test, iq_emit(builder, "Sub", other, layer(test, hidden, wide, width, false)));
  test->tolerance = 5e-5;
  test->tries_bf16 = test->needs_gpu = true;
}

TEST(encoders_agree) {
  trial_repeat(30, 30, build_encoder);
}

static iq_value *convolve(trial *test, iq_value *image, iq_shape filters, int64_t stride,
                          int64_t groups) {
  size_t axes = (size_t)filters.rank - 2;
  int64_t pad = filters.dims[2] / 2;
  iq_value *bias = trial_constant(test, IQ_F32, TEST_SHAPE(filters.dims[0]));
  return iq_emit_with(
      &test->builder, "Conv",
      IQ_VALUES(image, weights(test, filters, iq_shape_product(&filters, 1, filters.rank)), bias),
      IQ_ATTRIBUTES(IQ_INTS("pads", ((int64_t[]){pad, pad, pad, pad, pad, pad}), 2 * axes),
                    IQ_INTS("strides", ((int64_t[]){stride, stride, stride}), axes),
                    IQ_INT("group", groups)));
}

// Deep enough for im2col if the image is alone, and with the epilogues that cuDNN takes.
static void build_residual_block(trial *test) {
  iq_builder *builder = &test->builder;
  int rank = (int)trial_pick(test, 3, 4, 4, 5);
  int64_t channels = rank == 5 ? 12 : trial_pick(test, 6, 32, 64);
  iq_shape shape = {rank, {trial_pick(test, 1, 1, 2), channels, 5, trial_between(test, 1, 6), 3}};
  iq_value *input = trial_input(test, IQ_F32, shape, ~2U);
  int64_t side = trial_pick(test, 1, 3, 3);
  int64_t groups = trial_pick(test, 1, 1, 2, channels);
  iq_shape filters = {rank, {channels, channels / groups, side, side, side}};
  iq_value *value =
      iq_emit(builder, "Clip", convolve(test, input, filters, 1, groups),
              iq_emit_scalar(builder, IQ_F32, 0), iq_emit_scalar(builder, IQ_F32, 1.5));
  value = iq_emit(builder, "Relu",
                  iq_emit(builder, "Add", convolve(test, value, filters, 1, groups), input));
  trial_output(test, value);
  trial_output(test, iq_emit(builder, "Relu", convolve(test, value, filters, 2, groups)));
  test->tries_bf16 = test->needs_gpu = true;
}

TEST(residual_blocks_agree) {
  trial_repeat(30, 30, build_residual_block);
}

static void build_vector_product(trial *test) {
  int64_t depth = trial_pick(test, 0, 1, 7, 128);
  iq_shape lefts[] = {TEST_SHAPE(depth), TEST_SHAPE(3, depth), TEST_SHAPE(2, 1, 3, depth),
                      TEST_SHAPE(0, depth)};
  iq_shape rights[] = {TEST_SHAPE(depth), TEST_SHAPE(1, depth, 5), TEST_SHAPE(4, depth, 1)};
  iq_value *left = trial_input(test, IQ_F32, PICK(test, lefts), 0);
  iq_shape shape = PICK(test, rights);
  iq_value *right = trial_chance(test, 2) ? trial_input(test, IQ_F32, shape, 0)
                                          : trial_constant(test, IQ_F32, shape);
  trial_output(test, iq_emit(&test->builder, "MatMul", left, right));
  test->needs_gpu = true;
}

TEST(products_of_vectors_and_of_nothing_agree) {
  trial_repeat(60, 60, build_vector_product);
}

static const iq_type types[] = {IQ_F32, IQ_F64, IQ_F16, IQ_I64, IQ_I32, IQ_I16, IQ_I8, IQ_U8};

static void build_mask(trial *test) {
  static const char *const comparisons[] = {"Equal", "Less", "LessOrEqual", "Greater",
                                            "GreaterOrEqual"};
  static const char *const logic[] = {"And", "Or", "Xor"};
  static const char *const arithmetic[] = {"Add", "Sub", "Mul", "Min", "Max"};
  static const char *const roundings[] = {"Floor", "Ceil", "Round"};
  iq_builder *builder = &test->builder;
  iq_type type = PICK(test, types);
  int64_t length = trial_between(test, 1, 70);
  iq_value *a = trial_input(test, type, TEST_SHAPE(3, length), 2);
  iq_value *b = iq_emit(builder, "Max", a, trial_input(test, type, TEST_SHAPE(3, 1), 0));
  iq_value *mask = iq_emit(builder, "Not", iq_emit(builder, PICK(test, comparisons), b, a));
  mask =
      iq_emit(builder, PICK(test, logic), mask, trial_input(test, IQ_BOOL, TEST_SHAPE(2, 1, 1), 0));
  trial_output(test,
               iq_emit(builder, "Where", mask, iq_emit(builder, PICK(test, arithmetic), a, b), b));
  trial_output(test,
               iq_emit(builder, "Clip", a, trial_input(test, type, (iq_shape){0}, 0),
                       trial_chance(test, 2) ? NULL : trial_constant(test, type, (iq_shape){0})));
  trial_output(test, iq_emit(builder, "CumSum", iq_emit_cast(builder, mask, IQ_I32),
                             iq_emit_scalar(builder, IQ_I64, (double)trial_between(test, -1, 1))));
  iq_value *real = iq_emit_scaled(builder, trial_input(test, IQ_F32, TEST_SHAPE(length), 1), 100);
  trial_output(test, iq_emit_cast(builder, iq_emit(builder, PICK(test, roundings), real),
                                  PICK(test, types)));
  trial_output(test, iq_emit_cast(builder, a, trial_chance(test, 2) ? IQ_BOOL : IQ_F32));
  test->tolerance = 0;
  test->needs_gpu = true;
}

TEST(masks_and_casts_are_exact) {
  trial_repeat(80, 80, build_mask);
}

static void build_lookup(trial *test) {
  static const char *const modes[] = {"constant", "edge", "reflect", "wrap"};
  iq_builder *builder = &test->builder;
  iq_type type = PICK(test, types);
  iq_shape shape = TEST_SHAPE(trial_between(test, 2, 9), 4, trial_between(test, 2, 40));
  iq_value *data = trial_input(test, type, shape, 5);
  int axis = (int)trial_between(test, 0, 2);
  iq_value *indices =
      trial_input(test, trial_chance(test, 2) ? IQ_I64 : IQ_I32, TEST_SHAPE(2, 3), 1);
  for (int i = 0; i < 6; i++) {
    const iq_view *view = &test->inputs[1]->view;
    iq_store_integer(view->type, view->data, i,
                     trial_between(test, -shape.dims[axis], shape.dims[axis] - 1));
  }
  trial_output(test, iq_emit_gather(builder, data, indices, axis));
  iq_value *pads =
      iq_emit_list(builder, trial_between(test, -1, 3), 0, trial_between(test, 0, 50), 1, -1, 2);
  iq_value *filler = trial_chance(test, 2) ? NULL : trial_constant(test, type, (iq_shape){0});
  trial_output(test, iq_emit_with(builder, "Pad", IQ_VALUES(data, pads, filler),
                                  IQ_ATTRIBUTES(IQ_STRING("mode", PICK(test, modes)))));
  trial_output(test, iq_emit(builder, "Tile", data, iq_emit_list(builder, 2, 1, 3)));
  // What follows from the shapes alone is worked out on the host, whatever its operators.
  iq_value *positions = iq_emit_positions(builder, data, 2);
  trial_output(test, iq_emit(builder, "Mod", iq_emit_column(builder, positions, 1),
                             iq_emit_list(builder, 3, 5, 7)));
  test->tolerance = 0;
  test->needs_gpu = true;
}

TEST(lookups_are_exact) {
  trial_repeat(40, 40, build_lookup);
}

// The device decomposes it, so this also checks the operator's loop against its parts.
static void build_rotation(trial *test) {
  int64_t pairs = trial_pick(test, 1, 4, 19, 32);
  iq_shape heads = TEST_SHAPE(2, trial_pick(test, 1, 5), trial_pick(test, 3, 150),
                              2 * pairs + trial_between(test, 0, 3));
  iq_shape angles =
      TEST_SHAPE(trial_pick(test, 1, 2), 1, trial_pick(test, 1, heads.dims[2]), pairs);
  iq_value *input = trial_input(test, IQ_F32, heads, 4);
  iq_value *cosines = trial_constant(test, IQ_F32, angles);
  iq_value *sines = trial_constant(test, IQ_F32, angles);
  trial_output(test, iq_emit_rotation(&test->builder, input, cosines, sines, test->seed % 4 < 2));
  test->tolerance = 0;
  test->needs_gpu = true;
}

TEST(rotations_are_exact) {
  trial_repeat(20, 20, build_rotation);
}

// Rows around a warp and a block, and maps on both sides of taking four elements at once.
static void build_long_rows(trial *test) {
  static const char *const functions[] = {"Softplus", "Elu",  "Sin", "Cos",
                                          "Softsign", "Selu", "Exp"};
  iq_builder *builder = &test->builder;
  int64_t columns = trial_pick(test, 31, 33, 132, 1024, 1500, 2304);
  iq_value *input =
      trial_input(test, IQ_F32, TEST_SHAPE(trial_pick(test, 3, 70000 / columns), columns), 3);
  iq_value *value = iq_emit(builder, PICK(test, functions), input);
  value = iq_emit(builder, "Mul", value, trial_constant(test, IQ_F32, TEST_SHAPE(columns)));
  trial_output(test, value);
  trial_output(test, iq_emit_scaled(builder, iq_emit(builder, "Softmax", value), (double)columns));
  trial_output(test, iq_emit(builder, "LogSoftmax", input));
  trial_output(test, iq_emit(builder, "LayerNormalization", value,
                             trial_constant(test, IQ_F32, TEST_SHAPE(columns))));
  iq_value *ties = iq_emit(builder, "Round", iq_emit_scaled(builder, input, 3));
  trial_output(test,
               iq_emit_with(builder, "ArgMax", IQ_VALUES(ties),
                            IQ_ATTRIBUTES(IQ_INT("axis", trial_between(test, 0, 1)),
                                          IQ_INT("select_last_index", trial_chance(test, 2)))));
  test->needs_gpu = true;
}

TEST(long_rows_agree) {
  trial_repeat(20, 20, build_long_rows);
}

// An epilogue's Relu must not turn NaN into 0.
TEST(nan_passes_through_epilogues) {
  for (int64_t groups = 0; groups <= 4; groups += 1 + (groups == 2)) {
    trial test = {test_builder()};
    iq_value *input = trial_input(&test, IQ_F32, TEST_SHAPE(2, 4, 8, 8), 0);
    iq_value *value = groups ? convolve(&test, input, TEST_SHAPE(4, 4 / groups, 3, 3), 1, groups)
                             : layer(&test, input, 8, 8, true);
    trial_output(&test, iq_emit(&test.builder, "Relu", value));
    *(float *)test.inputs[0]->view.data = NAN;
    iq_model *model = test_compile(test.builder.graph, "cuda");
    iq_tensor *output = NULL;
    test_run(model, test.inputs, &output);
    if (!isnan(iq_view_float(&output->view, 0))) {
      fail_msg("with %d groups it became %g", (int)groups, iq_view_float(&output->view, 0));
    }
    iq_tensor_release(output);
    iq_tensor_release(test.inputs[0]);
    iq_model_release(model);
    iq_graph_release(test.builder.graph);
  }
}

// An argument is a pattern for the names of the tests to run.
int main(int count, char **arguments) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(encoders_agree),
      cmocka_unit_test(residual_blocks_agree),
      cmocka_unit_test(products_of_vectors_and_of_nothing_agree),
      cmocka_unit_test(masks_and_casts_are_exact),
      cmocka_unit_test(lookups_are_exact),
      cmocka_unit_test(rotations_are_exact),
      cmocka_unit_test(long_rows_agree),
      cmocka_unit_test(nan_passes_through_epilogues),
  };
  cmocka_set_test_filter(count > 1 ? arguments[1] : "*");
  setenv("INFERQ_CUDA_LIBRARY", test_gpu_module(), true);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
