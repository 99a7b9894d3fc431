// Fast paths on data that trained networks seldom see: masks, counts, no-data values and denormals.
#include <math.h>

#include "ops/compose.h"
#include "support/trial.h"

// A layer that one of Winograd's methods would take.
typedef struct layer {
  iq_shape input;
  iq_shape filters;
  int64_t dilations[2];
  int64_t pads[4];
} layer;

static layer some_layer(trial *test) {
  int64_t count = trial_pick(test, 1, 1, 2);
  if (trial_chance(test, 2)) {
    int64_t channels = trial_pick(test, 16, 19, 32);
    layer square = {
        TEST_SHAPE(count, channels, trial_between(test, 11, 19), trial_between(test, 11, 19)),
        TEST_SHAPE(trial_pick(test, 16, 21, 70), channels, 3, 3),
        {1, 1}};
    for (int i = 0; i < 4; i++) {
      square.pads[i] = trial_pick(test, 0, 1, 1, 2, 4);
    }
    return square;
  }
  int64_t channels = trial_pick(test, 32, 35);
  int64_t taps = trial_between(test, 3, 11);
  int64_t dilation = trial_pick(test, 1, 1, 3);
  return (layer){TEST_SHAPE(count, channels, taps * dilation + trial_between(test, 40, 70)),
                 TEST_SHAPE(trial_pick(test, 32, 70), channels, taps),
                 {dilation},
                 {trial_between(test, 0, taps * dilation), trial_between(test, 0, taps)}};
}

static iq_value *convolve(trial *test, const layer *own, iq_value *input, iq_value *weights) {
  size_t axes = (size_t)own->input.rank - 2;
  return iq_emit_with(&test->builder, "Conv", IQ_VALUES(input, weights),
                      IQ_ATTRIBUTES(IQ_INTS("dilations", own->dilations, axes),
                                    IQ_INTS("pads", own->pads, 2 * axes)));
}

// With no negative terms nothing cancels, so every result can be held to its own magnitude.
static float *make_positive(const iq_view *view) {
  float *values = view->data;
  for (int64_t i = 0; i < iq_view_count(view); i++) {
    values[i] = fabsf(values[i]) + 0.01F;
  }
  return values;
}

// Sets a random box of the image, in one channel or in all.
static void paint(trial *test, const iq_view *image, int64_t only_channel, float value) {
  int64_t width = image->shape.dims[image->shape.rank - 1];
  int64_t height = iq_shape_product(&image->shape, 2, image->shape.rank - 1);
  int64_t top = trial_between(test, 0, height - 1);
  int64_t left = trial_between(test, 0, width - 1);
  int64_t bottom = top + trial_pick(test, 1, 1, 3, 9);
  int64_t right = left + trial_pick(test, 1, 1, 4, 40);
  for (int64_t i = 0; i < iq_view_count(image); i++) {
    int64_t x = i % width;
    int64_t y = i / width % height;
    int64_t channel = i / width / height % image->shape.dims[1];
    if (x >= left && x < right && y >= top && y < bottom &&
        (only_channel < 0 || channel == only_channel)) {
      ((float *)image->data)[i] = value;
    }
  }
}

static void build_no_data(trial *test) {
  static const float marks[] = {NAN, INFINITY, 3e35F, 1e20F, 65535, 9999, 0, 0, 1e-25F};
  layer own = some_layer(test);
  iq_value *input = trial_input(test, IQ_F32, own.input, ~2U);
  iq_value *weights = trial_constant(test, IQ_F32, own.filters);
  const iq_view *image = &test->inputs[0]->view;
  float *pixels = make_positive(image);
  float *taps = make_positive(&weights->view);
  // The first channel may be in other units, which its weights undo.
  float unit = trial_chance(test, 2) ? 1e6F : 1;
  int64_t plane = iq_shape_product(&own.input, 2, own.input.rank);
  int64_t window = iq_shape_product(&own.filters, 2, own.filters.rank);
  for (int64_t i = 0; i < iq_view_count(image); i++) {
    pixels[i] *= i / plane % own.input.dims[1] == 0 ? unit : 1;
  }
  for (int64_t i = 0; i < iq_shape_count(&own.filters); i++) {
    taps[i] /= i / window % own.input.dims[1] == 0 ? unit : 1;
  }
  for (int i = 0; i < 2; i++) {
    paint(test, image, trial_pick(test, -1, -1, 5),
          marks[trial_between(test, 0, sizeof marks / sizeof *marks - 1)]);
  }
  iq_value *result = convolve(test, &own, input, weights);
  trial_output(test, trial_chance(test, 2) ? result : iq_emit(&test->builder, "Relu", result));
  test->tolerance = 5e-5;
  test->is_relative = true;
  test->expected_kind = own.input.rank == 4 ? "winograd" : "line winograd";
}

TEST(a_value_touches_only_its_windows) {
  trial_repeat(40, 40, build_no_data);
}

// One filter counts, or copies a tap, among trained ones.
static void build_designed(trial *test) {
  layer own = some_layer(test);
  iq_value *input = trial_input(test, IQ_F32, own.input, ~2U);
  iq_value *weights = trial_constant(test, IQ_F32, own.filters);
  int64_t depth = iq_shape_product(&own.filters, 1, own.filters.rank);
  int64_t chosen = trial_between(test, 0, own.filters.dims[0] - 1);
  float *taps = (float *)weights->view.data + chosen * depth;
  int64_t kind = trial_between(test, 0, 3);
  for (int64_t i = 0; i < depth; i++) {
    const float designs[] = {1, roundf(taps[i] * 2000), roundf(taps[i] * 16) / 64,
                             i == 7 ? 0.3F : 0};
    taps[i] = designs[kind];
  }
  const iq_view *image = &test->inputs[0]->view;
  for (int64_t i = 0; i < iq_view_count(image); i++) {
    ((float *)image->data)[i] = (float)trial_between(test, 0, 1);
  }
  paint(test, image, -1, 0);
  iq_builder *builder = &test->builder;
  trial_output(test, iq_emit_gather(builder, convolve(test, &own, input, weights),
                                    iq_emit_integers(builder, &chosen, 1), 1));
  test->tolerance = 0;
}

TEST(filters_that_count_are_exact) {
  trial_repeat(16, 16, build_designed);
}

// Some columns give no weight to the element that stands out.
static void build_compressed(trial *test) {
  static const float marks[] = {INFINITY, 1e20F, 1e6F, 1};
  const int64_t side = 256;
  iq_builder *builder = &test->builder;
  iq_value *levels = trial_constant(test, IQ_U8, TEST_SHAPE(side, side));
  for (int64_t i = 0; i < side * side; i++) {
    ((uint8_t *)levels->view.data)[i] = (uint8_t)trial_between(test, 7, 15);
  }
  iq_value *weights =
      iq_emit(builder, "DequantizeLinear", levels, iq_emit_scalar(builder, IQ_F32, 0.1),
              iq_emit_scalar(builder, IQ_U8, 7));
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(trial_between(test, 1, 4), side), 1);
  const iq_view *rows = &test->inputs[0]->view;
  float *values = make_positive(rows);
  values[trial_between(test, 0, iq_view_count(rows) - 1)] = marks[test->seed % 4];
  for (int64_t i = 0; marks[test->seed % 4] == 1 && i < iq_view_count(rows); i++) {
    values[i] *= 1e-33F;
  }
  trial_output(test, iq_emit(builder, "MatMul", input, weights));
  test->is_relative = true;
  test->expected_kind = "compressed matmul";
}

TEST(a_weight_of_zero_hides_its_element) {
  trial_repeat(8, 8, build_compressed);
}

// The padding alone fills a window, so empty images have results too.
static void build_padded(trial *test) {
  iq_builder *builder = &test->builder;
  int64_t channels = trial_pick(test, 1, 3, 6, 16, 32);
  int rank = (int)trial_pick(test, 3, 4, 4);
  iq_shape shape = {rank, {1, channels, trial_pick(test, 5, 41), 7}};
  shape.dims[trial_between(test, 2, rank - 1)] = 0;
  int64_t kind = trial_between(test, 0, 5);
  iq_value *value = trial_input(test, kind == 0 ? IQ_U8 : IQ_F32, shape, ~3U);
  value = kind == 0 ? trial_activations(test, value) : value;
  const int64_t pads[] = {2, 3, 2, 3};
  const int64_t sides[] = {3, 3};
  size_t axes = (size_t)rank - 2;
  int64_t groups = kind == 1 ? channels : 1;
  iq_shape filters = {rank, {groups * trial_pick(test, 1, 1, 8, 32), channels / groups, 3, 3}};
  iq_value *weights = kind == 0 ? trial_dequantize(test, trial_constant(test, IQ_I8, filters), -1)
                                : trial_constant(test, IQ_F32, filters);
  if (kind == 2) {
    int64_t all[8] = {0};
    for (int axis = 2; axis < rank; axis++) {
      all[axis] = all[rank + axis] = 2;
    }
    value = iq_emit(builder, "Pad", value, iq_emit_integers(builder, all, 2 * (size_t)rank));
    value = iq_emit_with(builder, trial_pick_name(test, "MaxPool", "AveragePool"), IQ_VALUES(value),
                         IQ_ATTRIBUTES(IQ_INTS("kernel_shape", sides, axes)));
  }
  trial_output(
      test, iq_emit_with(builder, "Conv", IQ_VALUES(value, weights),
                         IQ_ATTRIBUTES(IQ_INTS("pads", pads, 2 * axes), IQ_INT("group", groups))));
  test->tries_bf16 = true;
}

TEST(padding_shows_nothing_of_the_working_memory) {
  trial_repeat(80, 80, build_padded);
}

// Half of the results are zero, so that an epsilon is all that is left of them.
static iq_value *some_zeros(trial *test) {
  iq_builder *builder = &test->builder;
  iq_value *value = trial_input(test, IQ_F32, TEST_SHAPE(1, 3, 9, 20), ~10U);
  float *pixels = make_positive(&test->inputs[0]->view);
  for (int64_t i = 0; i < iq_view_count(&test->inputs[0]->view); i++) {
    pixels[i] *= i / 20 % 9 < 5 ? 0.0F : 1.0F;
  }
  int64_t kind = trial_between(test, 0, 2);
  if (kind > 0) {
    iq_value *weights =
        trial_constant(test, IQ_F32, kind == 1 ? TEST_SHAPE(20, 20) : TEST_SHAPE(8, 3, 1, 1));
    make_positive(&weights->view);
    value = iq_emit(builder, kind == 1 ? "MatMul" : "Conv", value, weights);
  }
  return trial_chance(test, 2) ? value : iq_emit(builder, "Relu", value);
}

static void build_epsilon(trial *test) {
  iq_builder *builder = &test->builder;
  iq_value *value = some_zeros(test);
  iq_shape shape = trial_chance(test, 2) ? (iq_shape){0} : TEST_SHAPE(20);
  bool is_fed = shape.rank == 0 && trial_chance(test, 3);
  iq_value *epsilon =
      is_fed ? trial_input(test, IQ_F32, shape, 0) : trial_constant(test, IQ_F32, shape);
  for (int64_t i = 0; i < iq_shape_count(&shape); i++) {
    ((float *)(is_fed ? test->inputs[1]->view.data : epsilon->view.data))[i] = 1e-42F;
  }
  iq_value *guarded = iq_emit(builder, trial_pick_name(test, "Add", "Max"), value, epsilon);
  trial_output(test, trial_chance(test, 2) ? iq_emit(builder, "Sqrt", guarded)
                                           : iq_emit(builder, "Div", epsilon, guarded));
  test->is_relative = true;
}

static void build_denormal(trial *test) {
  iq_builder *builder = &test->builder;
  iq_value *value = trial_input(test, IQ_F32, TEST_SHAPE(2, 16, 8, 12), 0);
  float *values = make_positive(&test->inputs[0]->view);
  int64_t kind = trial_between(test, 0, 3);
  for (int64_t i = 0; i < iq_view_count(&test->inputs[0]->view); i++) {
    values[i] = kind == 0 ? -88 - 3 * values[i] : 1e-39F + values[i] * 1e-39F;
  }
  const int64_t window[] = {2, 2};
  if (kind == 0) {
    value = iq_emit(builder, trial_pick_name(test, "Exp", "Softplus"), value);
  } else if (kind == 1) {
    value =
        iq_emit(builder, trial_pick_name(test, "ReduceMax", "ReduceSum", "Relu", "Tanh"), value);
  } else if (kind == 2) {
    value = iq_emit_with(builder, trial_pick_name(test, "MaxPool", "AveragePool"), IQ_VALUES(value),
                         IQ_ATTRIBUTES(IQ_INTS("kernel_shape", window, 2)));
  } else {
    value = iq_emit(builder, "Add", value, iq_emit(builder, "Abs", value));
  }
  trial_output(test, iq_emit(builder, "Log", value));
}

TEST(denormals_keep_their_value) {
  trial_repeat(40, 40, build_epsilon);
  trial_repeat(30, 30, build_denormal);
}

// Whole sums, at a step whose reciprocal is not exact.
static void build_ties(trial *test) {
  iq_value *input = trial_input(test, IQ_F32, TEST_SHAPE(64, 8), 1);
  iq_value *weights = trial_constant(test, IQ_F32, TEST_SHAPE(8, 40));
  const iq_view *views[] = {&test->inputs[0]->view, &weights->view};
  for (int i = 0; i < 2; i++) {
    for (int64_t j = 0; j < iq_view_count(views[i]); j++) {
      ((float *)views[i]->data)[j] = (float)trial_between(test, -30, 30);
    }
  }
  trial_output(test, trial_round(test, iq_emit(&test->builder, "MatMul", input, weights),
                                 (double)trial_pick(test, 6, 14, 22, 82)));
  test->tolerance = 0;
}

TEST(a_layer_quantizes_ties_to_even) {
  trial_repeat(8, 8, build_ties);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_value_touches_only_its_windows),
      cmocka_unit_test(filters_that_count_are_exact),
      cmocka_unit_test(a_weight_of_zero_hides_its_element),
      cmocka_unit_test(padding_shows_nothing_of_the_working_memory),
      cmocka_unit_test(denormals_keep_their_value),
      cmocka_unit_test(a_layer_quantizes_ties_to_even),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
