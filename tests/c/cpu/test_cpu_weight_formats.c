// The formats that keep a layer's weights narrow, against sums of doubles.
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "kernels/kernels.h"
#include "runtime/model.h"
#include "support/poison.h"
#include "support/trial.h"

enum {
  ROWS = 300,
  // The rows repeat after so many, which spares most of the sums.
  DISTINCT_ROWS = 13,
  NAN_ROW = 7,
  ROUNDED_GROUP = 32,
};

typedef struct layer {
  const char *kind;
  iq_type type; // of the levels, or the type whose values the floats have
  int64_t depth;
  int64_t columns;
  int64_t block;
  int levels;
  bool rounds;
  iq_graph *graph;
  float *weights;
  iq_tensor *input;
  double *sums; // these two are for the distinct rows
  double *bounds;
} layer;

static iq_value *emit_levels(layer *own, iq_builder *builder, test_random *random) {
  const iq_shape blocks = TEST_SHAPE(own->depth / own->block, own->columns);
  iq_value *scales = test_random_constant(builder, random, IQ_F32, blocks);
  iq_value *parts[] = {
      test_random_constant(builder, random, own->type, TEST_SHAPE(own->depth, own->columns)),
      test_random_constant(builder, random, own->type, blocks)};
  for (int part = 0; part < 2; part++) {
    const iq_view *view = &parts[part]->view;
    for (int64_t i = 0, count = iq_view_count(view); i < count; i++) {
      int64_t level = (int64_t)test_random_below(random, (uint64_t)own->levels);
      iq_store_integer(own->type, view->data, i, level - (own->type == IQ_I8) * own->levels / 2);
    }
  }
  for (int64_t i = 0; i < own->depth * own->columns; i++) {
    int64_t block = i / own->columns / own->block * own->columns + i % own->columns;
    int64_t level = iq_view_integer(&parts[0]->view, i) - iq_view_integer(&parts[1]->view, block);
    own->weights[i] = (float)level * ((float *)scales->view.data)[block];
  }
  return iq_emit_with(builder, "DequantizeLinear", IQ_VALUES(parts[0], scales, parts[1]),
                      IQ_ATTRIBUTES(IQ_INT("axis", 0), IQ_INT("block_size", own->block)));
}

static iq_value *emit_floats(layer *own, iq_builder *builder, test_random *random) {
  iq_value *floats =
      test_random_constant(builder, random, IQ_F32, TEST_SHAPE(own->depth, own->columns));
  float *data = floats->view.data;
  for (int64_t i = 0; i < own->depth * own->columns; i++) {
    uint16_t narrow = 0;
    iq_store_float(own->type, &narrow, 0, data[i]);
    own->weights[i] = data[i] = (float)iq_load_float(own->type, &narrow, 0);
  }
  return floats;
}

// With rows that are tiny, huge, zero, of one sign, with an outlier and with a NaN.
static iq_tensor *make_input(int64_t depth, test_random *random) {
  static const float factors[DISTINCT_ROWS] = {1, 1e-20F, 1e20F, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  iq_tensor *input = test_random_tensor(random, IQ_F32, TEST_SHAPE(ROWS, depth));
  float *data = input->view.data;
  data[5 * depth + 40] = 1e4F;
  data[NAN_ROW * depth + depth - 1] = NAN;
  for (int64_t i = 0; i < ROWS * depth; i++) {
    data[i] = i >= DISTINCT_ROWS * depth ? data[i - DISTINCT_ROWS * depth]
              : i / depth == 4           ? 1
                                         : data[i] * factors[i / depth];
  }
  return input;
}

// A rounded element is within half a step, and a group's largest is 127.5 steps.
static void find_sums(layer *own) {
  for (int64_t i = 0; i < DISTINCT_ROWS * own->depth; i++) {
    const float *data = own->input->view.data;
    double largest = 0;
    for (int64_t j = 0; own->rounds && j < ROUNDED_GROUP; j++) {
      // GCC 12 for AArch64 crashes on fmax here.
      const double size = fabsf(data[i - i % ROUNDED_GROUP + j]);
      largest = size > largest ? size : largest;
    }
    // Levels are summed before their zero point is taken away.
    const double error = largest / 255 + 2e-5 * fabsf(data[i]);
    const float *weights = own->weights + i % own->depth * own->columns;
    for (int64_t j = 0, first = i / own->depth * own->columns; j < own->columns; j++) {
      own->sums[first + j] += (double)data[i] * weights[j];
      own->bounds[first + j] += error * fabsf(weights[j]) + 1e-6 * fabsf(data[i]) * own->levels;
    }
  }
}

static iq_value *build(layer *own) {
  test_random random = {(uint64_t)own->columns};
  iq_builder builder = test_builder();
  own->weights = test_calloc((size_t)(own->depth * own->columns), sizeof(float));
  own->sums = test_calloc((size_t)(DISTINCT_ROWS * own->columns), sizeof(double));
  own->bounds = test_calloc((size_t)(DISTINCT_ROWS * own->columns), sizeof(double));
  iq_value *x = test_input(&builder, "x", IQ_F32, TEST_SHAPE(IQ_UNKNOWN, own->depth));
  iq_value *weights = (own->levels ? emit_levels : emit_floats)(own, &builder, &random);
  test_output(&builder, "y", iq_emit(&builder, "MatMul", x, weights));
  own->graph = builder.graph;
  own->input = make_input(own->depth, &random);
  find_sums(own);
  return weights;
}

static iq_view rows_of(const layer *own, int64_t first, int64_t count) {
  return (iq_view){IQ_F32, TEST_SHAPE(count, own->depth),
                   (float *)own->input->view.data + first * own->depth};
}

static iq_tensor *multiply(iq_model *model, iq_view rows) {
  iq_tensor *output = NULL;
  test_run(model, &(iq_tensor *){&(iq_tensor){rows}}, &output);
  return output;
}

static bool has_step(const layer *own, iq_model *model) {
  iq_step_report steps[2]; // the product and the output
  iq_input input = {NULL, IQ_F32, 2, (int64_t[]){1, own->depth}, own->input->view.data};
  assert_int_equal(iq_model_step_count(model), IQ_COUNT_OF(steps));
  assert_ok(iq_model_profile(model, &(iq_job){&input, 1}, steps));
  return strcmp(steps[0].kind, own->kind) == 0;
}

static void check_bounds(const layer *own, const iq_tensor *output) {
  for (int64_t i = 0, count = iq_view_count(&output->view); i < count; i++) {
    const int64_t index = i % (DISTINCT_ROWS * own->columns);
    const double ours = ((const float *)output->view.data)[i];
    if (index / own->columns == NAN_ROW ? !isnan(ours)
                                        : !(fabs(ours - own->sums[index]) <= own->bounds[index])) {
      fail_msg("%s on %s: element %d of %s is %.9g, not %.9g", own->kind, getenv("INFERQ_ISA"),
               (int)i, iq_shape_format(&output->view.shape).text, ours, own->sums[index]);
    }
  }
}

// In the first `columns` of each row.
static void check_same(const iq_tensor *a, const iq_tensor *b, int64_t columns) {
  const int64_t width = a->view.shape.dims[1];
  for (int64_t i = 0, count = iq_view_count(&a->view); i < count; i++) {
    const float own = ((const float *)a->view.data)[i];
    const float other = ((const float *)b->view.data)[i];
    if (i % width < columns && own != other && !(isnan(own) && isnan(other))) {
      fail_msg("on %s: element %d of %s is %.9g, not %.9g", getenv("INFERQ_ISA"), (int)i,
               iq_shape_format(&a->view.shape).text, own, other);
    }
  }
}

static void check_lockstep(const layer *own, iq_model *model, trial *test) {
  static const iq_stop never;
  const size_t count = (size_t)trial_between(test, 2, IQ_MAX_LOCKSTEP);
  const bool is_uneven = trial_chance(test, 2);
  iq_view inputs[IQ_MAX_LOCKSTEP];
  iq_tensor *outputs[IQ_MAX_LOCKSTEP] = {NULL};
  iq_run runs[IQ_MAX_LOCKSTEP];
  iq_run *group[IQ_MAX_LOCKSTEP];
  for (size_t i = 0; i < count; i++) {
    inputs[i] = rows_of(own, trial_between(test, 0, DISTINCT_ROWS),
                        is_uneven ? trial_pick(test, 1, 1, 2, 5, 14, 40) : 1);
    runs[i] = (iq_run){&inputs[i], &outputs[i], &never};
    group[i] = &runs[i];
  }
  iq_executable_run(model->executable, group, count);
  for (size_t i = 0; i < count; i++) {
    assert_ok(runs[i].status);
    iq_tensor *alone = multiply(model, inputs[i]);
    check_same(outputs[i], alone, own->columns);
    iq_tensor_release(alone);
    iq_tensor_release(outputs[i]);
  }
}

static void check_rows(const layer *own, iq_model *model, iq_model *other) {
  static const int64_t counts[] = {1, 2, 3, 4, 5, 9, 16, 17, 32, 33, ROWS};
  for (size_t i = 0; i < IQ_COUNT_OF(counts); i++) {
    iq_tensor *output = multiply(model, rows_of(own, 0, counts[i]));
    iq_tensor *again = multiply(other, rows_of(own, 0, counts[i]));
    check_bounds(own, output);
    check_same(output, again, own->columns - !own->levels);
    iq_tensor_release(again);
    iq_tensor_release(output);
  }
}

// The other model has one thread. One of its floats needs all 32 bits, so it keeps them all wide.
static void check_layer(layer own) {
  iq_value *weights = build(&own);
  trial test = {.random = {(uint64_t)own.depth}};
  test_poison_with(TEST_POISON_NAN);
  for (size_t i = 0; iq_kernels_at(i); i++) {
    assert_int_equal(setenv("INFERQ_ISA", iq_kernels_at(i)->name, 1), 0);
    iq_model_options options = {.activation_group = own.rounds ? ROUNDED_GROUP : 0};
    iq_model *models[2];
    assert_ok(iq_model_compile(own.graph, &options, &models[0]));
    const int64_t last = own.depth * own.columns - 1;
    if (!own.levels) {
      ((float *)weights->view.data)[last] = 1.0F / 3;
    }
    options.threads = 1;
    assert_ok(iq_model_compile(own.graph, &options, &models[1]));
    // Not every instruction set can widen f16.
    assert_true(has_step(&own, models[0]) || (own.type == IQ_F16 && !iq_kernels_at(i + 1)));
    assert_true(own.levels || !has_step(&own, models[1]));
    check_rows(&own, models[0], models[1]);
    for (int round = 0; round < 6; round++) {
      check_lockstep(&own, models[0], &test);
    }
    iq_model_release(models[0]);
    iq_model_release(models[1]);
    if (!own.levels) {
      ((float *)weights->view.data)[last] = own.weights[last];
    }
  }
  test_poison_with(TEST_NO_POISON);
  iq_graph_release(own.graph);
  iq_tensor_release(own.input);
  test_free(own.weights);
  test_free(own.sums);
  test_free(own.bounds);
}

TEST(compressed_weights_lose_nothing) {
  check_layer((layer){"compressed matmul", IQ_U8, 256, 261, 32, 16});
  check_layer((layer){"compressed matmul", IQ_I8, 120, 563, 24, 256});
}

TEST(rounded_activations_stay_within_half_a_step) {
  check_layer((layer){"rounded matmul", IQ_U8, 224, 299, 32, 16, true});
  check_layer((layer){"rounded matmul", IQ_I8, 512, 130, 256, 16, true});
}

TEST(halves_give_the_bits_of_floats) {
  check_layer((layer){"16-bit matmul", IQ_BF16, 251, 267});
  check_layer((layer){"16-bit matmul", IQ_F16, 67, 1000});
}

int main(int argc, char **argv) {
  cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(compressed_weights_lose_nothing),
      cmocka_unit_test(rounded_activations_stay_within_half_a_step),
      cmocka_unit_test(halves_give_the_bits_of_floats),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
